"""Solve the four problems of the README's gallery, and draw docs/results/gallery.png."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

import kanlab
from kanlab.core.solution import Solution
from kanlab.pde.maps import draw_fronts, draw_map
from kanlab.support.plotting import COLOURS, create_panels

ROOT = Path(__file__).parents[1]
FRONT_WIDTH = 1.2


def solve(problem: str | Path, *overrides: str) -> Solution:
    solution = kanlab.solve_problem(problem, overrides)
    assert solution.result["status"] == "ok", solution.result["reason"]
    return solution


def draw_field(ax: Axes, u: Solution, bounds: list, title: str, *others: float, **style) -> None:
    axes = [np.linspace(*ends, 300) for ends in bounds]
    x, y = np.meshgrid(*axes, indexing="ij")
    points = np.stack(np.broadcast_arrays(x, y, *others), -1)
    values = u(points.reshape(x.size, -1)).reshape(x.shape)
    draw_map(ax, u.columns, axes, values, title, **style)


def main() -> None:
    figure, (shaft, put, pipe, oscillator) = create_panels(1, 4, (3.7, 3))
    u = solve(ROOT / "tests/engineering/problem/keyway.yaml")
    draw_field(shaft, u, [(-20, 20)] * 2, "A shaft yields in torsion")
    draw_fronts(shaft, u.get_front_components(), "white", FRONT_WIDTH)

    u, times = solve("american_put"), np.linspace(0.03, 1, 40) ** 2
    draw_field(put, u, [(25, 50), (0, 1)], "An American put is exercised")
    draw_fronts(put, [np.array([[u.get_front(t=t).max(), t] for t in times])], "white", FRONT_WIDTH)

    u = solve(ROOT / "tests/phase_change/problem/buried_pipe.yaml")
    draw_field(pipe, u, [(-0.7, 0.7)] * 2, "Soil freezes around a pipe", 2e5, cmap="coolwarm")
    for t in (2e4, 8e4, 2e5):
        draw_fronts(pipe, u.get_front_components(t=t), "black", FRONT_WIDTH)

    u = solve("vanderpol", "problem.noise=0.05")
    for start, colour in zip(([0.1, 0], [-2.5, 3]), COLOURS, strict=False):
        oscillator.plot(*u.simulate_trajectory(start, np.linspace(0, 20, 1000)).T, color=colour)
    title = f"Found from data with 5% noise:\n{u.result['formula']['v']}"
    oscillator.set(xlabel="$x$", ylabel="$v$", title=title)
    figure.savefig(ROOT / "docs/results/gallery.png", dpi=110)


if __name__ == "__main__":
    main()
