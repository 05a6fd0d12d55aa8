"""Figures of a discovered term: its surface, and its free runs on held-out data."""

import numpy as np
from matplotlib.figure import Figure

from kanlab.core.problem import Figures
from kanlab.geometry.coordinates import Function
from kanlab.ode.method import Discovery
from kanlab.ode.system import System
from kanlab.ode.truth import GroundTruth
from kanlab.support.plotting import create_panels

_MAX_PANELS = 4  # Terms, states and runs that are drawn.


def draw_discovery_figures(
    system: System, learned: Function, truth: GroundTruth | None, discovery: Discovery
) -> Figures:
    if system.learn:
        yield "surface", _draw_surface(system, learned, truth, discovery.points)
    yield "free_run", _draw_free_runs(system, discovery)


def _draw_surface(
    system: System, learned: Function, truth: GroundTruth | None, training_states: np.ndarray
) -> Figure:
    names, low, high = system.variables, training_states.min(0), training_states.max(0)
    middle = training_states.mean(0)
    displayed_states = training_states[:: 1 + len(training_states) // 3000]
    if truth is not None:
        low, high = np.minimum(low, truth.low), np.maximum(high, truth.high)
    sides = np.linspace(low, high, 101)
    # Each term is drawn over the two states along which it varies most, the rest at their mean.
    lines = [
        np.where(np.arange(len(names)) == k, sides, displayed_states[len(displayed_states) // 3])
        for k in range(len(names))
    ]
    variation = np.array([learned(line).std(0) for line in lines])
    terms = system.learn[:_MAX_PANELS]
    figure, axes = create_panels(len(terms), 1 if truth is None else 3, (3.3, 2.8))
    for k, row in enumerate(axes.reshape(len(terms), -1)):
        displayed_axes = sorted(np.argsort(-variation[:, k])[:2])
        grid = np.meshgrid(*sides.T[displayed_axes])
        points = np.tile(middle, (grid[0].size, 1))
        points[:, displayed_axes] = np.reshape(grid, (len(displayed_axes), -1)).T
        views = {f"learned term of {names[terms[k]]}'": learned(points)[:, k]}
        if truth is not None:
            views["true term"] = truth.evaluate(points)[:, k]
            views["learned - true"] = np.subtract(*views.values())
        for ax, (title, values) in zip(row, views.items(), strict=True):
            ax.set(title=title, xlabel=names[displayed_axes[0]])
            if len(displayed_axes) == 1:
                ax.plot(grid[0], values)
                continue
            shared = views.get("true term", values) if title != "learned - true" else values
            limit = np.nanmax(np.abs(shared)) or 1
            image = ax.pcolormesh(
                *grid,
                values.reshape(grid[0].shape),
                cmap="RdBu_r",
                vmin=-limit,
                vmax=limit,
                rasterized=True,
            )
            figure.colorbar(image).ax.yaxis.set_offset_position("left")
            ax.locator_params(nbins=5)
            ax.plot(
                *displayed_states[:, displayed_axes].T,
                ".",
                color="black",
                markersize=1.2,
                markeredgewidth=0,
                alpha=0.5,
            )
            ax.set_ylabel(names[displayed_axes[1]])
    figure.suptitle("Dots are the visited states.\nElsewhere the term is extrapolated.", fontsize=8)
    return figure


def _draw_free_runs(system: System, discovery: Discovery) -> Figure:
    names, validation_runs, paths = system.states, discovery.validation_runs, discovery.paths
    low, high = discovery.points.min(0), discovery.points.max(0)
    displayed, states = validation_runs[:_MAX_PANELS], names[:_MAX_PANELS]
    figure, axes = create_panels(
        len(states), len(displayed), (max(2.6, 5 / len(displayed)), 1.8), sharex="col"
    )
    for (i, j), ax in np.ndenumerate(axes.reshape(len(states), -1)):
        run = displayed[j]
        ax.plot(run.times, run.states[:, i], ".", color="0.6", markersize=3, label="held-out data")
        for (label, runs), style in zip(paths.items(), ("-", "--"), strict=False):
            margin = high[i] - low[i]
            ax.plot(
                run.times,
                runs[j][:, i].clip(low[i] - margin, high[i] + margin),
                style,
                linewidth=1,
                label=f"free run of the {label}",
            )
        ax.set(xlabel="t" if i == len(states) - 1 else None, ylabel=states[i] if j == 0 else None)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
