"""A sweep's summary files, rebuilt from its results alone."""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kanlab.errors import UserError
from kanlab.report import plots
from kanlab.report.comparison import Comparison, compare_groups
from kanlab.report.groups import (
    Group,
    collect_groups,
    get_primary_metric,
    group_by_task,
    is_score_metric,
)
from kanlab.report.labels import Labels
from kanlab.report.statistics import (
    STATISTICS,
    Estimate,
    describe_sample,
    explain_missing_intervals,
)
from kanlab.report.tables import Table, escape_markdown, format_interval, format_number
from kanlab.support import files, plotting

_MAX_TERMINAL_ROWS, _MAX_TERMINAL_COMPARISONS = 24, 4  # Lines.
_SIGNATURES = {
    "runs.csv": rb"[^\n]*seed,status,parameters,steps,train_seconds,[^\n]*formula,reason,folder\n",
    "summary.csv": rb"[^\n]*metric,n,failed,mean,median,ci_low,ci_high\n",
    "statistics.csv": rb"[^\n]*metric,n,failed,unconverged,mean,mean_low,",
    "comparisons.csv": rb"first,second,metric,pairs,wins,difference,difference_low,",
    "summary.tex": rb"\\begin\{tabular\}\{l+\}\n\\hline\n\{\}group & metric & seeds & failed & ",
    "summary.md": rb"# Summary\n\nBrackets are 95% intervals\. ",
}
"""How each file starts if kanlab wrote it. No other file is overwritten."""


class MetricSummary(NamedTuple):
    """One metric of one group."""

    group: Group
    metric: str
    n: int
    estimates: dict[str, Estimate]
    worst: float
    worst_seed: int | None

    @property
    def counts(self) -> list[int]:
        return [self.n, len(self.group.runs) - self.n]


@dataclass(frozen=True)
class Summary:
    tables: dict[str, Table]
    primary_summaries: list[MetricSummary]
    sentences: list[str]
    figures: list[Path]
    text: str
    page_path: Path


def _summarise_metrics(group: Group, metrics: Sequence[str]) -> list[MetricSummary]:
    columns, lines = np.array([group.get_values(metric) for metric in metrics]), []
    described = map(
        describe_sample, columns, [is_score_metric(metric) for metric in metrics], strict=True
    )
    for metric, values, estimates in zip(metrics, columns, described, strict=True):
        n, worst, seed = int(np.isfinite(values).sum()), np.nan, None
        if n:
            index = np.nanargmin(values) if is_score_metric(metric) else np.nanargmax(values)
            worst, seed = float(values[index]), group.runs[index].result.seed
        lines.append(MetricSummary(group, metric, n, estimates, worst, seed))
    return lines


def _create_run_table(groups: Sequence[Group], out: Path) -> Table:
    metrics = list(dict.fromkeys(metric for group in groups for metric in group.metrics))
    fields = ["seed", "status", "parameters", "steps", "train_seconds"]
    rows = [
        [
            *group.keys.values(),
            *(getattr(result, field) for field in fields),
            *map(result.metrics.get, metrics),
            _format_formulas(result.formula),
            result.reason,
            os.path.relpath(directory, out),
        ]
        for group in groups
        for directory, result in group.runs
    ]
    return Table([*groups[0].keys, *fields, *metrics, "formula", "reason", "folder"], rows)


def _format_formulas(formula: dict[str, str] | None) -> str:
    return "; ".join(f"{state}: {text}" for state, text in (formula or {}).items())


def _create_statistics_tables(
    lines: Sequence[MetricSummary], comparisons: Sequence[Comparison]
) -> dict[str, Table]:
    keys = [*lines[0].group.keys, "metric", "n", "failed"]
    starts = [[*line.group.keys.values(), line.metric, *line.counts] for line in lines]
    brief_rows, full_rows = [], []
    for start, line in zip(starts, lines, strict=True):
        mean, median = line.estimates["mean"], line.estimates["median"]
        brief_rows.append([*start, mean.value, median.value, mean.low, mean.high])
        numbers = [part for estimate in line.estimates.values() for part in estimate]
        full_rows.append(
            [*start, line.group.count_status("unconverged"), *numbers, line.worst, line.worst_seed]
        )

    def expand_columns(*names: str) -> list[str]:
        return [name + end for name in names for end in ("", "_low", "_high")]

    pairing, paired = ["first", "second", "metric", "pairs", "wins"], []
    for c in comparisons:
        start = [c.first.name, c.second.name, c.metric, c.pairs, c.wins]
        paired.append([*start, *c.difference, *c.probability, *c.ratio])
    return {
        "summary": Table([*keys, "mean", "median", "ci_low", "ci_high"], brief_rows),
        "statistics": Table(
            [*keys, "unconverged", *expand_columns(*STATISTICS), "worst", "worst_seed"], full_rows
        ),
        "comparisons": Table(
            [*pairing, *expand_columns("difference", "probability", "ratio")], paired
        ),
    }


def _get_name_with_problem(group: Group) -> str:
    problem = "" if "problem" in group.keys else f"problem={group.get_choice('problem')}"
    return f"{problem} {group.format_keys()}".strip()


def _create_overview(lines: Sequence[MetricSummary]) -> Table:
    header = [
        "group",
        "metric",
        "seeds",
        "failed",
        "unconverged",
        "median",
        "mean",
        "worst",
        "parameters",
        "seconds",
    ]
    rows = [
        [
            _get_name_with_problem(line.group),
            line.metric,
            len(line.group.runs),
            line.counts[1],
            line.group.count_status("unconverged"),
            format_interval(line.estimates["median"]),
            format_interval(line.estimates["mean"]),
            format_number(line.worst),
            format_number(line.group.get_median("parameters")),
            format_number(line.group.get_median("train_seconds")),
        ]
        for line in lines
    ]
    return Table(header, rows)


def _create_detail_table(lines: Sequence[MetricSummary]) -> Table:
    rows = [
        [
            line.group.name,
            line.metric,
            *line.counts,
            *map(format_interval, line.estimates.values()),
            f"{format_number(line.worst)} (seed {line.worst_seed})" if line.n else "-",
        ]
        for line in lines
    ]
    return Table(
        [
            "group",
            "metric",
            "n",
            "failed",
            "mean",
            "median",
            "std",
            "interquartile mean",
            "geometric mean",
            "worst",
        ],
        rows,
    )


def _list_remarks(groups: Sequence[Group]) -> list[str]:
    """The results' notes, the terms that seeds found, and the seeds that are not ok."""
    results = [(group, run.result) for group in groups for run in group.runs]
    remarks = list(dict.fromkeys(note for _, result in results for note in result.notes))
    found = Counter((group.name, result.terms) for group, result in results if result.terms)
    remarks += [f"{name}: {n} seeds found {terms}." for (name, terms), n in found.most_common(20)]
    rejected_runs = [
        f"{g.name}, seed {r.seed}: {r.status}: {r.reason}" for g, r in results if r.status != "ok"
    ]
    return (
        remarks
        + rejected_runs[:20]
        + [f"runs.csv lists {len(rejected_runs) - 20} more."] * (len(rejected_runs) > 20)
    )


def _list_figures(page_path: Path) -> list[str]:
    """The files in figures/ that an earlier summary page shows."""
    page = page_path.read_text(errors="replace") if page_path.exists() else ""
    return re.findall(r"^!\[[^\]]*\]\(figures/([\w.]+)\)$", page, re.M)


def write_summary(
    directories: Sequence[Path], out: Path, labels: Mapping[str, str] | None = None
) -> Summary:
    """`labels` add to those of the first result's config."""
    groups, damaged = collect_groups(directories)
    for line in damaged:
        print(line, file=sys.stderr)
    if not groups:
        raise UserError(f"no readable result.json under {', '.join(map(str, directories))}.")
    labels = {**(groups[0].runs[0].result.config.get("labels") or {}), **(labels or {})}
    plotting.check_labels(labels)
    main = {
        task: get_primary_metric(task_groups) for task, task_groups in group_by_task(groups).items()
    }
    lines = [
        line
        for g in groups
        for line in _summarise_metrics(g, list(dict.fromkeys([main[g.task], *g.metrics])))
    ]
    primary_summaries = [line for line in lines if line.metric == main[line.group.task]]
    comparisons, overview = compare_groups(groups), _create_overview(primary_summaries)
    tables = {
        "runs": _create_run_table(groups, out),
        **_create_statistics_tables(lines, comparisons),
    }
    paths = {
        name: files.select_output_path(out / name, start) for name, start in _SIGNATURES.items()
    }
    for name, path in paths.items():
        if path.name != name:
            print(
                f"{out / name} is not kanlab's file, so kanlab writes {path.name}.", file=sys.stderr
            )
    for name, table in tables.items():
        files.write_atomically(paths[f"{name}.csv"], table.to_csv())
    files.write_atomically(paths["summary.tex"], overview.to_latex())
    with warnings.catch_warnings(action="ignore"):  # Such as a log axis with nothing above zero.
        figures = plotting.save_figures(
            plots.draw_summary_figures(groups, Labels(labels)),
            out / "figures",
            _list_figures(paths["summary.md"]),
        )
    sentences = [comparison.sentence for comparison in comparisons]
    caveats = explain_missing_intervals(
        [line.n for line in primary_summaries] + [c.pairs for c in comparisons]
    )

    def format_bullets(title: str, items: Sequence[str]) -> list[str]:
        return (
            [f"## {title}", "\n".join(f"- {escape_markdown(item)}" for item in items)]
            if items
            else []
        )

    page = [
        "# Summary",
        "Brackets are 95% intervals. Every seed with a finite value counts, however bad; `failed` "
        "counts the rest. Parameters and seconds of training are medians.",
        *caveats,
        overview.to_markdown(),
        *format_bullets("Comparisons", sentences),
        *format_bullets("Remarks", damaged + _list_remarks(groups)),
        *(f"![{path.stem.replace('_', ' ')}](figures/{path.name})" for path in figures),
        "## Every metric",
        _create_detail_table(lines).to_markdown(),
    ]
    files.write_atomically(paths["summary.md"], "\n\n".join(page) + "\n")
    displayed = Table(overview.header, overview.rows[:_MAX_TERMINAL_ROWS]).to_text()
    return Summary(
        tables,
        primary_summaries,
        sentences,
        figures,
        "\n".join(
            [
                displayed,
                *caveats,
                *(
                    comparison.short_sentence
                    for comparison in comparisons[:_MAX_TERMINAL_COMPARISONS]
                ),
            ]
        ),
        paths["summary.md"],
    )
