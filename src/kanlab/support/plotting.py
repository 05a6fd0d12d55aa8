"""The style and the file formats of all figures."""

import io
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.cbook import is_math_text
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from kanlab.errors import UserError
from kanlab.support import files

COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.limits": (-3, 4),
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.3,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts.
}
_FORMATS: dict[str, tuple[dict[str, Any], bytes]] = {
    "png": (
        {"metadata": {"Software": "kanlab"}, "pil_kwargs": {"compress_level": 3}},
        rb"(?s).{,200}Software\0kanlab",
    ),
    "pdf": ({"metadata": {"Creator": "kanlab"}}, rb"(?s)%PDF.*/Creator \(kanlab\)"),
}
"""By suffix, the options of `savefig` and the signature that they leave in a file."""


def create_panels(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (3.4, 2.7), **keys: Any
) -> tuple[Figure, Any]:
    """A figure and its axes as a flat array. `size` is one panel's, in inches."""
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **keys).ravel()


def escape_math(text: str) -> str:
    """A user's text, which matplotlib must not read as mathematics."""
    return text.replace("$", r"\$")


def check_labels(labels: Mapping[str, str]) -> None:
    for name, text in labels.items():
        try:
            if is_math_text(text):
                MathTextParser("path").parse(text)
        except ValueError:
            raise UserError(f"labels.{name}={text}: Matplotlib cannot typeset this.") from None


def _replace_labels(figure: Figure, labels: Mapping[str, str]) -> None:
    """Replace each text that is a name in `labels`, such as a coordinate's or a state's."""
    for text in figure.findobj(Text) if labels else ():
        text.set_text(labels.get(text.get_text().strip("$"), text.get_text()))


def _fix_layout(figure: Figure) -> None:
    """With a layout engine, even the one named none, each `savefig` draws the figure twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def save_figures(
    figures: Iterable[tuple[str, Figure]],
    directory: Path,
    own_files: Container[str] = (),
    labels: Mapping[str, str] | None = None,
) -> list[Path]:
    """Draw figures as directory/name.png and .pdf. They must be made lazily to get the style.

    An existing file is replaced only if its metadata name kanlab or it is among `own_files`.
    Returns the paths of the PNG files.
    """
    paths = []
    with matplotlib.rc_context(_STYLE):
        for name, figure in figures:
            _replace_labels(figure, labels or {})
            _fix_layout(figure)
            for suffix, (options, signature) in _FORMATS.items():
                image, path = io.BytesIO(), directory / f"{name}.{suffix}"
                figure.savefig(image, format=suffix, **options)
                if path.name not in own_files:
                    path = files.select_output_path(path, signature)
                files.write_atomically(path, image.getvalue())
                paths += [path] * (suffix == "png")
    return paths
