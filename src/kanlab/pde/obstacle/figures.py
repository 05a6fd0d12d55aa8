"""Figures of an obstacle problem. In three dimensions they show slices through the middle."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from kanlab.core.problem import Figures
from kanlab.geometry.domain import Domain, create_grid
from kanlab.pde.complementarity import SIDES
from kanlab.pde.maps import draw_map
from kanlab.support.plotting import COLOURS, create_panels

_TITLES = {
    "u": "solution",
    "exact": "exact solution",
    "lower": "lower obstacle",
    "upper": "upper obstacle",
}


def _extend_range(values: np.ndarray, fraction: float) -> tuple[float, float]:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = fraction * (high - low) or 1
    return low - margin, high + margin


def _select_slice(values: np.ndarray, axis: int) -> int:
    """The slice that halves the region, or the nearest one that intersects it."""
    return int(np.quantile(np.nonzero(np.isfinite(values))[axis], 0.5, method="nearest"))


def _draw_slices(domain: Domain, axes: list[np.ndarray], u: np.ndarray, front: np.ndarray) -> Any:
    figure, panels = create_panels(1, 3, (3.3, 2.7))
    for normal, ax in enumerate(panels):
        index, others = _select_slice(u, normal), [k for k in range(3) if k != normal]
        names, position = [domain.names[k] for k in others], axes[normal][index]
        title = f"solution at {domain.names[normal]} = {position:.3g}"
        limits = {"vmin": np.nanmin(u), "vmax": np.nanmax(u)}
        draw_map(ax, names, [axes[k] for k in others], u.take(index, normal), title, **limits)
        is_near = abs(front[:, normal] - position) < domain.size[normal] / 50
        ax.plot(*front[is_near][:, others].T, "w.", markersize=1.2, scalex=False, scaley=False)
    return figure


def draw_obstacle_figures(
    domain: Domain,
    axes: list[np.ndarray],
    fields: dict[str, np.ndarray],
    front: np.ndarray,
    points: np.ndarray,
    difference: tuple[np.ndarray, np.ndarray] | None,
) -> Figures:
    """`difference` holds the reference's points, and the absolute difference from it there."""
    nodes = create_grid(axes)
    location = ""
    if len(domain) == 3:
        yield "slices", _draw_slices(domain, axes, fields["u"], front)
        middle = _select_slice(fields["u"], 2)
        fields = {name: values[..., middle] for name, values in fields.items()}
        front = front[np.abs(front[:, 2] - axes[2][middle]) < domain.size[2] / 50]
        nodes, location = nodes[:, :, middle], f" at {domain.names[2]} = {axes[2][middle]:.3g}"
    error, title = None, "|error|"
    if "exact" in fields:
        error = np.abs(fields["u"] - fields["exact"])
    elif difference is not None:
        error = difference[1][KDTree(difference[0]).query(nodes)[1]]
        title = "|difference from the reference|"
        error[np.isnan(fields["u"])] = np.nan
    if len(domain) == 1:
        yield from _draw_one_dimensional(
            domain.names[0], axes[0], fields, front[:, 0], points[:, 0], error, title
        )
        return

    def draw_front(ax: Any, colour: str) -> None:
        ax.plot(
            *front[:, :2].T,
            ".",
            color=colour,
            markersize=1.2,
            markeredgewidth=0,
            label="free boundary",
        )
        ax.set(xlim=domain.bounds[0], ylim=domain.bounds[1])

    figure, grid = create_panels(1, len(fields), (3.3, 2.7))
    for ax, (name, values) in zip(grid, fields.items(), strict=True):
        draw_map(ax, domain.names, axes, values, _TITLES[name] + location)
    draw_front(grid[0], "white")
    yield "solution", figure

    figure, (ax,) = create_panels(
        size=(4.2, 3.3), subplot_kw={"projection": "3d", "computed_zorder": False}
    )
    floor, ceiling = _extend_range(fields["u"], 0.2)
    x, y = nodes[..., 0], nodes[..., 1]
    for name in fields.keys() & {"lower", "upper"}:
        ax.plot_surface(
            x,
            y,
            fields[name].clip(floor, ceiling),
            color=COLOURS[4],
            alpha=0.8,
            linewidth=0,
            rcount=40,
            ccount=40,
        )
    ax.plot_wireframe(x, y, fields["u"], color=COLOURS[0], linewidth=0.4, rcount=24, ccount=24)
    ax.set(
        xlabel=domain.names[0],
        ylabel=domain.names[1],
        title=f"solution (mesh){' and obstacle' * bool(fields.keys() & SIDES.values())}{location}",
    )
    ax.locator_params(nbins=4)
    yield "obstacle", figure

    if error is not None:
        figure, (ax,) = create_panels(size=(3.6, 3))
        draw_map(ax, domain.names, axes, error, title + location, cmap="magma")
        draw_front(ax, "cyan")
        yield "error", figure

    figure, (ax,) = create_panels(size=(3.2, 3.3))
    ax.plot(
        *points[:, :2].T,
        ".",
        color=COLOURS[2],
        markersize=2,
        markeredgewidth=0,
        label="collocation points or cells",
    )
    draw_front(ax, "black")
    ax.set(xlabel=domain.names[0], ylabel=domain.names[1])
    figure.legend(loc="outside upper center", ncols=2, markerscale=3)
    yield "points", figure


def _draw_one_dimensional(
    name: str, x: np.ndarray, fields: dict[str, np.ndarray], front: np.ndarray,
    points: np.ndarray, error: np.ndarray | None, title: str,
) -> Figures:  # fmt: skip
    def create_panel(label: str) -> tuple[Any, Any]:
        figure, (ax,) = create_panels(size=(4, 2.8))
        for k, position in enumerate(front):
            ax.axvline(position, color="0.6", linestyle=":", label=None if k else "free boundary")
        ax.set(xlabel=name, ylabel=label)
        return figure, ax

    figure, ax = create_panel("u")
    for key, values in fields.items():
        ax.plot(x, values, "-" if key == "u" else "--", label=_TITLES[key])
    ax.set_ylim(np.clip(ax.get_ylim(), *_extend_range(fields["u"], 0.3)))
    ax.legend()
    yield "solution", figure
    if error is not None:
        figure, ax = create_panel(title)
        ax.plot(x, error)
        yield "error", figure
    figure, ax = create_panel("collocation points")
    ax.hist(points, 60, color=COLOURS[2])
    yield "points", figure
