"""A summary's figures, chosen from what varied. Each has a panel for each task."""

import re
import textwrap
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from kanlab.report.groups import Group, convert_to_error, get_primary_metric
from kanlab.report.labels import Labels
from kanlab.report.statistics import MIN_MEDIAN_SEEDS, estimate_median
from kanlab.storage.results import read_history, read_stage_ends
from kanlab.support import files
from kanlab.support.plotting import COLOURS, create_panels

_MAX_PANELS, _MAX_LINES, _MAX_SPREADS, _MAX_CURVES = 6, 12, 24, 100
_MODEL_COLOURS = {"kan": COLOURS[0], "mlp": COLOURS[1], "resnet": COLOURS[2]}
_MARKERS, _LINE_STYLES = "os^Dv<>phP*X", ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
_PHYSICAL_METRICS = ("contact_size", "final_front")
_INTERVALS = f"95% intervals of the median over seeds, given {MIN_MEDIAN_SEEDS} or more"


def _get_colour(group: Group) -> str:
    """A model has one colour in every figure."""
    model = group.get_choice("model")
    return _MODEL_COLOURS.get(model, COLOURS[3 + zlib.crc32(model.encode()) % (len(COLOURS) - 3)])


def _get_values(group: Group, metric: str) -> np.ndarray:
    values = group.get_values(metric)
    return convert_to_error(values, metric)[np.isfinite(values)]


def _is_task_key(key: str) -> bool:
    return key.startswith(("problem", "inputs"))


def _set_scale(ax: Any, axis_name: str, values: Sequence[float]) -> None:
    """Logarithmic if the values span a decade. Within one, its ticks would crowd."""
    axis, positive = getattr(ax, f"{axis_name}axis"), [x for x in values if x > 0]
    if positive and max(positive) > 12 * min(positive):
        ax.set(**{f"{axis_name}scale": "log"})
        axis.set_minor_formatter(NullFormatter())
        axis.get_major_locator().set_params(numticks=6)
    else:
        axis.set_major_locator(MaxNLocator(5))


@dataclass
class _Panel:
    ax: Any
    groups: list[Group]
    keys: list[str]
    """The keys that distinguish the groups."""
    labels: Labels

    def _create_styles(self, groups: Sequence[Group]) -> Iterator[dict[str, Any]]:
        """Lines of one model differ in their dashes and markers."""
        counts = Counter[str]()
        for colour in map(_get_colour, groups):
            index, counts[colour] = counts[colour], counts[colour] + 1
            line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
            yield {"color": colour, "linestyle": line_style, "marker": _MARKERS[index]}

    def draw_trend(self, x_name: str, series_key: str | None, metric: str | None = None) -> None:
        """The median against a key or a cost. A line's groups differ in `series_key` alone."""
        metric = metric or get_primary_metric(self.groups)
        keys = [k for k in self.keys if k != series_key]
        series: dict[str, list[Group]] = defaultdict(list)
        for group in self.groups:
            if len(_get_values(group, metric)) and group.keys.get(x_name, 0) is not None:
                series[self.labels.describe_group(group, keys)].append(group)
        displayed, points = list(series.items())[:_MAX_LINES], []
        styles = self._create_styles([groups[0] for _, groups in displayed])
        for (name, groups), style in zip(displayed, styles, strict=True):
            if series_key == "variant":  # Variants are a series only if each has its own size.
                groups.sort(key=lambda group: group.get_median("parameters"))
                if len({group.get_median("parameters") for group in groups}) < len(groups):
                    style["linestyle"] = "none"
            rows = [
                [
                    group.keys[x_name] if x_name in group.keys else group.get_median(x_name),
                    *estimate_median(_get_values(group, metric)),
                ]
                for group in groups
            ]
            x, median, low, high = np.transpose(rows)
            bars = [median - low, high - median]
            self.ax.errorbar(x, median, bars, markersize=3.5, capsize=2, label=name, **style)
            points += rows
        positions = sorted({row[0] for row in points})
        if positions and positions[0] > 0:
            _set_scale(self.ax, "x", positions)
        _set_scale(self.ax, "y", [row[1] for row in points])
        self.ax.set(xlabel=self.labels.get(x_name), ylabel=self.labels.get_error(metric))
        are_apart = (np.diff(positions) > 0.15 * np.ptp(positions or [0])).all()
        if x_name in self.groups[0].keys and are_apart and self.ax.get_xscale() != "log":
            self.ax.set_xticks(positions)

    def draw_spread(self) -> None:
        displayed, metric, points = self.groups[:_MAX_SPREADS], get_primary_metric(self.groups), []
        for row, group in enumerate(displayed):
            if len(errors := _get_values(group, metric)):
                heights = row + np.linspace(-0.2, 0.2, len(errors))
                self.ax.plot(
                    errors, heights, ".", color=_get_colour(group), alpha=0.6, markeredgewidth=0
                )
                self.ax.vlines(np.median(errors), row - 0.35, row + 0.35, color="black")
                points += errors.tolist()
        names = [
            _wrap_text(self.labels.describe_group(group, self.keys), 36) for group in displayed
        ]
        self.ax.set_yticks(range(len(displayed)), names, fontsize=7)
        self.ax.set(xlabel=self.labels.get_error(metric), ylim=(len(displayed) - 0.5, -0.5))
        _set_scale(self.ax, "x", points)

    def draw_curves(self) -> None:
        """The median over seeds with its band. A seed that has stopped keeps its last value."""
        displayed = self.groups[:_MAX_LINES]
        metric = get_primary_metric(self.groups)
        name = "loss"
        points = []
        for group, style in zip(displayed, self._create_styles(displayed), strict=True):
            curves, stage_ends = [], defaultdict(list)
            for run in group.runs[:_MAX_CURVES]:
                with suppress(IndexError, *files.READ_ERRORS):
                    rows = read_history(run.directory)
                    name = metric if metric in rows[0] else "loss"
                    curves.append(
                        np.array([[row["step"], row[name]] for row in rows if name in row]).T
                    )
                    for stage, step in read_stage_ends(run.directory).items():
                        stage_ends[stage].append(step)
            if curves := [curve for curve in curves if curve.size]:
                steps = np.linspace(1, max(curve[0, -1] for curve in curves), 200)
                values = np.array([np.interp(steps, *curve) for curve in curves]).T
                median, low, high = estimate_median(convert_to_error(values, name)).T
                label = self.labels.describe_group(group, self.keys)
                self.ax.plot(steps, median, label=label, **style | {"marker": None})
                self.ax.fill_between(steps, low, high, color=style["color"], alpha=0.2, linewidth=0)
                for ends in stage_ends.values():
                    self.ax.axvline(np.median(ends), color=style["color"], linewidth=0.5, alpha=0.5)
                points += median.tolist()
        self.ax.set(xlabel=self.labels.get("step"), ylabel=self.labels.get_error(name))
        _set_scale(self.ax, "y", points)


def _wrap_text(text: str, width: int) -> str:
    """Text with mathematics stays whole, since a break inside it would not parse."""
    return text if "$" in text.replace(r"\$", "") else textwrap.fill(text, width, max_lines=3)


def _add_legends(figure: Figure, columns: int) -> None:
    """One above the panels, clear of the data, unless the panels have different lines."""
    handles, names = figure.axes[0].get_legend_handles_labels()
    if any(ax.get_legend_handles_labels()[1] != names for ax in figure.axes):
        for ax in figure.axes:
            if ax.get_legend_handles_labels()[0]:
                ax.legend(fontsize=7)
    elif names:
        column_count = max(1, 60 * columns // (8 + max(map(len, names))))
        figure.legend(handles, names, loc="outside upper center", fontsize=7, ncols=column_count)


def _create_figure(
    groups: Sequence[Group],
    labels: Labels,
    draw_panel: Callable[[_Panel], None],
    caption: str,
    swept_key: str | None = None,
) -> Figure | None:
    """A panel for each task. Tasks that differ in `swept_key` alone share one."""
    task_keys = [key for key in groups[0].keys if _is_task_key(key) and key != swept_key]
    keys = [key for key in groups[0].keys if key not in task_keys]
    tasks = defaultdict(list)
    for group in groups:
        tasks[tuple(group.keys[key] for key in task_keys)].append(group)
    displayed = [
        task_groups
        for task_groups in tasks.values()
        if any(
            (_get_values(group, get_primary_metric(task_groups)) > 0).any() for group in task_groups
        )
    ][:_MAX_PANELS]
    if not displayed:
        return None
    columns, size = min(len(displayed), 3), (4.0, 3.1)
    if draw_panel is _Panel.draw_spread:
        size = (4.8, max(2.2, 1.1 + 0.24 * min(max(map(len, displayed)), _MAX_SPREADS)))
    figure, axes = create_panels(-(-len(displayed) // columns), columns, size)
    for ax, task_groups in zip(axes, displayed, strict=False):
        draw_panel(_Panel(ax, task_groups, keys, labels))
        problem = (
            [] if "problem" in task_keys else [labels.get(task_groups[0].get_choice("problem"))]
        )
        title = ", ".join(
            filter(None, [*problem, labels.describe_group(task_groups[0], task_keys)])
        )
        ax.set_title(_wrap_text(title, 40))
    for ax in axes[len(displayed) :]:
        ax.remove()
    _add_legends(figure, columns)
    figure.supxlabel(textwrap.fill(caption, 75 * columns), fontsize=7, color="0.3")
    return figure


def draw_summary_figures(groups: Sequence[Group], labels: Labels) -> Iterator[tuple[str, Figure]]:
    numeric = [
        key
        for key in groups[0].keys
        if all(type(group.keys[key]) in (int, float, type(None)) for group in groups)
    ]
    keys = [key for key in groups[0].keys if not _is_task_key(key)]
    settings = sorted((key for key in numeric if key in keys), key=lambda key: key != "model.grid")
    sizes = [key for key in settings if key.startswith("model.")] + ["variant"] * (
        "variant" in keys
    )
    trends: dict[str, tuple[str, str | None, str | None]] = {}
    for key in [*settings[:1], *[key for key in numeric if _is_task_key(key)][:2]]:
        suffix = re.sub(r"[^A-Za-z0-9]", "_", key.rpartition(".")[2])
        trends[f"error_by_{suffix}"] = key, key, None
        for metric in _PHYSICAL_METRICS if _is_task_key(key) else ():
            if any(metric in group.metrics for group in groups):
                trends[f"{metric}_by_{suffix}"] = key, key, metric
    if sizes or "model" in keys:
        trends["error_by_parameters"] = "parameters", next(iter(sizes), None), None
    if keys:
        trends["error_by_time"] = "train_seconds", next(iter(settings + sizes), None), None
    for name, (x_name, series_key, metric_name) in trends.items():
        draw_trend = partial(
            _Panel.draw_trend, x_name=x_name, series_key=series_key, metric=metric_name
        )
        if figure := _create_figure(groups, labels, draw_trend, f"Bars are {_INTERVALS}.", x_name):
            yield name, figure
    for name, draw_panel, caption in (
        ("spread", _Panel.draw_spread, "Dots are seeds, and bars their medians."),
        (
            "curves",
            _Panel.draw_curves,
            f"Bands are {_INTERVALS}. Vertical lines mark the stages' median ends.",
        ),
    ):
        if figure := _create_figure(groups, labels, draw_panel, caption):
            yield name, figure
