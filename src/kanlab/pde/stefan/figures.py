"""Figures of a Stefan problem."""

import numpy as np
from matplotlib import colormaps

from kanlab.core.problem import Figures
from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain, create_grid
from kanlab.pde.family import describe_member, list_members
from kanlab.pde.maps import draw_map
from kanlab.pde.stefan.predictor import StefanPredictor
from kanlab.support.plotting import COLOURS, create_panels

_SNAPSHOT_FRACTIONS = (0.2, 0.4, 0.6, 0.8, 1)


def draw_stefan_figures(
    domain: Domain,
    temperature: Function,
    position: Function,
    exact: Expr | None,
    exact_front: Expr | None,
    collocation: np.ndarray,
) -> Figures:
    def evaluate_front(points: np.ndarray) -> np.ndarray:
        return position(points.reshape(-1, len(domain))[:, 1:]).reshape(points.shape[:-1])

    def compute_fields(points: np.ndarray) -> dict[str, np.ndarray]:
        """The fields at points [x, n, d], blank past the front."""
        phase = np.where(points[..., 0] <= evaluate_front(points[:1]), 1, np.nan)
        fields = {
            "solution": phase * temperature(points.reshape(-1, len(domain))).reshape(phase.shape)
        }
        if exact is not None:
            fields["exact solution"] = phase * domain.coordinates.evaluate(exact, points)
            fields["|error|"] = np.abs(fields["solution"] - fields["exact solution"])
        return fields

    axes = domain.create_axes([256, *[128] * (len(domain) - 1)])
    plane = create_grid([axes[0][:1], *axes[1:]])[0]
    front = evaluate_front(plane)
    axes[0] = np.linspace(
        domain.low[0], min(domain.high[0], front.max() + 0.1 * (front.max() - domain.low[0])), 257
    )
    times = domain.low[-1] + domain.size[-1] * np.array(_SNAPSHOT_FRACTIONS)
    slices = (
        {"": create_grid(axes)}
        if len(domain) == 2
        else {f", t = {t:.3g}": create_grid([*axes[:2], np.array([t])])[:, :, 0] for t in times[:4]}
    )
    columns = 1 if exact is None else 3
    figure, grid = create_panels(len(slices), columns, (3.3, 2.7 if len(domain) == 2 else 1.8))
    for row, (time_label, points) in zip(grid.reshape(-1, columns), slices.items(), strict=True):
        for ax, (title, values) in zip(row, compute_fields(points).items(), strict=True):
            draw_map(
                ax,
                domain.names,
                axes,
                values,
                title + time_label,
                cmap="magma" if title == "|error|" else "viridis",
                aspect="auto",
            )
            ax.plot(evaluate_front(points[0]), axes[1], color="black", linewidth=0.8)
    yield "solution", figure

    if len(domain) == 2:
        figure, (ax,) = create_panels(size=(4, 2.8))
        profiles = compute_fields(create_grid([axes[0], times]))["solution"]
        ax.plot(axes[0], profiles, label=[f"t = {t:.3g}" for t in times])
        ax.set(xlabel=domain.names[0], ylabel="u")
        ax.legend()
        yield "snapshots", figure

    fronts = {"front": front}
    if exact_front is not None:
        fronts["exact front"] = domain.coordinates.evaluate(exact_front, plane)
        fronts["|error|"] = np.abs(front - fronts["exact front"])
    figure, grid = create_panels(1, len(fronts), (3.3, 2.7))
    for ax, (title, values) in zip(grid, fronts.items(), strict=True):
        if len(domain) == 2:
            ax.plot(axes[1], values)
            ax.set(xlabel="t", title=title)
        else:
            draw_map(
                ax,
                domain.names[1:],
                axes[1:],
                values,
                title,
                cmap="magma" if title == "|error|" else "viridis",
                aspect="auto",
            )
    yield "front", figure

    figure, (ax,) = create_panels(size=(3.4, 3))
    ax.plot(
        collocation[:, 0],
        collocation[:, -1],
        ".",
        color=COLOURS[2],
        markersize=2,
        markeredgewidth=0,
    )
    ax.set(xlabel=domain.names[0], ylabel="t", title="collocation points")
    yield "points", figure


def draw_family(predictor: StefanPredictor) -> Figures:
    """The front in time, averaged over y, for the members at which the family is checked."""
    figure, (ax,) = create_panels(size=(5.2, 3))
    members = sorted(list_members(predictor.domain)[:9], key=lambda member: [*member.values()])
    for member, colour in zip(
        members, colormaps["viridis"](np.linspace(0, 0.9, len(members))), strict=True
    ):
        fixed = predictor.fix_parameters(member)
        axes = fixed.domain.create_axes([128] * len(fixed.domain))[1:]
        positions = fixed.evaluate_front(create_grid(axes).reshape(-1, len(axes)))
        ax.plot(
            axes[-1],
            positions.reshape(-1, len(axes[-1])).mean(0),
            color=colour,
            label=describe_member(member),
        )
    ax.set(xlabel="t", ylabel=predictor.domain.names[0], title="front")
    figure.legend(loc="outside right upper", fontsize=7)
    yield "family", figure
