"""A field drawn over two coordinates."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def draw_map(
    ax: Any,
    names: Sequence[str],
    axes: Sequence[np.ndarray],
    values: np.ndarray,
    title: str,
    **style: Any,
) -> None:
    """NaN is left blank. The aspect is true unless the box is long and thin."""
    extent = (axes[0][0], axes[0][-1], axes[1][0], axes[1][-1])
    ratio = np.ptp(axes[1]) / np.ptp(axes[0])
    style = {"aspect": "equal" if 0.3 < ratio < 3 else "auto"} | style
    image = ax.imshow(values.T, origin="lower", extent=extent, interpolation="nearest", **style)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes([1.04, 0, 0.05, 1]))
    bar.ax.yaxis.set_offset_position("left")
    ax.set(xlabel=f"${names[0]}$" if len(names[0]) == 1 else names[0], title=title)
    ax.set_ylabel(f"${names[1]}$" if len(names[1]) == 1 else names[1])


def draw_fronts(ax: Any, curves: Sequence[np.ndarray], colour: Any, width: float = 1) -> None:
    """Draw curves [n, 2] without changing the axes' limits."""
    for curve in curves:
        ax.plot(*curve.T, color=colour, linewidth=width, scalex=False, scaley=False)
