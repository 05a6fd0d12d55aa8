"""The figures that any run has: its history, and a KAN's edge functions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from kanlab.network import Network
from kanlab.support.plotting import create_panels

_MAX_NODES = 8  # Nodes of a layer.


def draw_history(rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, Figure]]:
    names = [
        n
        for n in dict.fromkeys(n for row in rows for n in row)
        if n not in ("stage", "step", "seconds")
    ]
    terms = [name for name in names if name.startswith("loss/")]
    groups = {
        "loss": terms + ["loss"] * (len(terms) > 1),
        "error": [n for n in names if not n.startswith(("loss", "callback/"))],
    }
    groups = {label: group for label, group in groups.items() if group}
    if not groups:
        return
    figure, axes = create_panels(1, len(groups), (3.8, 2.8))
    for ax, (label, group) in zip(axes, groups.items(), strict=True):
        for name in group:
            values = np.array([row.get(name, np.nan) for row in rows])
            style = {"color": "black", "linewidth": 0.8} if name == "loss" else {}
            displayed = "total" if name == "loss" else name.removeprefix("loss/")
            ax.plot(
                [row["step"] for row in rows],
                np.where(values > 0, values, np.nan),
                label=displayed,
                **style,
            )
        for before, row in pairwise(rows):
            if row["stage"] != before["stage"]:
                ax.axvline(before["step"], color="0.7", linestyle=":", linewidth=0.8)
                ax.annotate(
                    f" {row['stage']}",
                    (before["step"], 1.02),
                    xycoords=ax.get_xaxis_transform(),
                    color="0.4",
                    fontsize=8,
                )
        if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
            ax.set_yscale("log")
        ax.set(xlabel="step", ylabel=label)
        ax.legend()
    yield "history", figure


def draw_edges(networks: Sequence[Network]) -> Iterator[tuple[str, Figure]]:
    """A table of curves for each layer: a row for each input, a column for each output."""
    for index, network in enumerate(networks):
        z = np.linspace(-1, 1, 101)
        points = next(network.parameters()).new_tensor(z)
        layers = [layer[0].numpy() for layer in network.evaluate_edges(points)]
        if not layers:
            continue
        displayed = [layer[:, :_MAX_NODES, :_MAX_NODES] for layer in layers]
        widths = [layer.shape[2] for layer in displayed]
        height = max(layer.shape[1] for layer in displayed)
        size = (0.55 * sum(widths) / len(displayed) + 0.7, 0.55 * height + 0.8)
        figure, axes = create_panels(1, len(displayed), size, width_ratios=widths)
        for depth, (ax, layer, complete_layer) in enumerate(
            zip(axes, displayed, layers, strict=True), 1
        ):
            spans = np.ptp(layer, axis=0) + 1e-300
            curves = (layer - layer.min(0)) / spans - 0.5
            cells = list(np.ndindex(spans.shape))
            lines = [
                np.column_stack([o + 1 + 0.42 * z, i + 1 - 0.8 * curves[:, i, o]]) for i, o in cells
            ]
            ax.add_collection(
                LineCollection(lines, alpha=0.25 + 0.75 * (spans / spans.max()).ravel())
            )
            for axis, count in ((ax.xaxis, spans.shape[1]), (ax.yaxis, spans.shape[0])):
                axis.set_ticks(range(1, count + 1))
                axis.set_ticks(np.arange(count + 1) + 0.5, minor=True)
            ax.grid(which="minor", color="0.85")
            ax.tick_params(which="both", length=0)
            part = "" if layer.shape == complete_layer.shape else " (part)"
            ax.set(
                xlim=(0.5, spans.shape[1] + 0.5), ylim=(spans.shape[0] + 0.5, 0.5), aspect="equal"
            )
            ax.set(title=f"layer {depth}{part}", xlabel="to", ylabel="from")
        figure.suptitle("Edge functions on [-1, 1]; fainter ones vary less", fontsize=9)
        yield f"edges_{index + 1}" if index else "edges", figure
