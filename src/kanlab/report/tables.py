"""Tables as CSV, Markdown and LaTeX. A user's text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\~{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


def format_number(value: float) -> str:
    if not math.isfinite(value):
        return "-"
    if 0.99 < value < 1:  # An R^2 needs digits after its leading nines.
        return f"{value:.{min(2 - math.floor(math.log10(1 - value)), 10) - 1}f}"
    if abs(value) >= 1e6 or 0 < abs(value) < 0.01:
        return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.2e}")
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_interval(estimate: Sequence[float]) -> str:
    value, low, high = estimate
    return (
        f"{format_number(value)} [{format_number(low)}, {format_number(high)}]"
        if math.isfinite(low)
        else format_number(value)
    )


def escape_markdown(text: object) -> str:
    return re.sub(
        r"([\\`*|<>&!#~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\()", r"\\\1", " ".join(str(text).split())
    )


def _escape_latex(text: object) -> str:
    escaped = re.sub(
        r"[\\^~<>|&%$#_{}]", lambda m: _LATEX_ESCAPES.get(m[0], "\\" + m[0]), str(text)
    )
    return re.sub(r"(?<![\w.])(-?\d\.\d\d)e(-?\d+)\b", r"$\1\\times10^{\2}$", escaped)


def _escape_csv_cell(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return ""
    # A spreadsheet would run such a cell as a formula.
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        else value
    )


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows(map(_escape_csv_cell, row) for row in (self.header, *self.rows))
        return text.getvalue()

    def to_markdown(self) -> str:
        rows: list[Iterable[Any]] = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows)

    def to_latex(self) -> str:
        header, *body = (
            "{}" + " & ".join(map(_escape_latex, row)) + r" \\" for row in (self.header, *self.rows)
        )
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join(
            [begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
        )

    def to_text(self) -> str:
        rows = [list(map(str, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows
        )
