"""Measured runs from a data file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from kanlab.ode.runs import Run
from kanlab.tables import TableError
from kanlab.tables.reader import Columns, read_columns, translate_table_errors

MIN_ROWS, MIN_RUN_ROWS = 8, 2


class MeasuredTable(NamedTuple):
    runs: list[Run]
    unused: list[str]
    """Columns that are not among the problem's variables."""
    description: str
    """Which column became which variable."""
    digest: str
    """Of the bytes that were parsed."""


def _create_run(name: str, rows: pd.DataFrame, states: Sequence[str], inputs: Sequence[str]) -> Run:
    times, lines = rows["t"].to_numpy(), rows.index
    if len(rows) < MIN_RUN_ROWS:
        raise TableError(
            f"{name}, from line {lines[0]}, has too few rows: {len(rows)}. "
            f"Each run needs {MIN_RUN_ROWS}: extend or remove it."
        )
    for k in np.flatnonzero(np.diff(times) <= 0)[:1]:
        what = (
            "repeats the time"
            if times[k + 1] == times[k]
            else f"goes backward from {times[k]:.10g}"
        )
        raise TableError(
            f"line {lines[k + 1]}: in {name}, t = {times[k + 1]:.10g} {what} on line {lines[k]}. "
            "Times must increase within a run; a column named run tells runs apart."
        )
    for input_name in inputs:
        if input_name not in rows or rows[input_name].isna().all():
            raise TableError(
                f"{name}, from line {lines[0]}, has no value of the input '{input_name}'. Add that "
                "column, or give its name in problem.columns."
            )
    parts = (rows.reindex(columns=list(names)).to_numpy(float) for names in (states, inputs))
    return Run(times, next(parts), next(parts), lines.to_numpy())


def _split_runs(columns: Columns, states: Sequence[str], inputs: Sequence[str]) -> list[Run]:
    cells = columns.cells
    if len(cells) < MIN_ROWS:
        raise TableError(f"too few rows: {len(cells)} after the header. It needs {MIN_ROWS}.")
    if (has_no_time := cells["t"].isna()).any():
        raise TableError(f"line {has_no_time.idxmax()} has no t. Give it one, or remove the line.")
    if "run" in cells and "run" not in (*states, *inputs):
        groups = cells.groupby(cells["run"].str.normalize("NFKC").str.casefold(), sort=False)
        runs = [
            _create_run(f"run '{rows['run'].iloc[0]}'", rows, states, inputs) for _, rows in groups
        ]
    else:
        runs = [_create_run("the file's one run", cells, states, inputs)]
    if columns.has_timestamps:
        return [run._replace(times=(run.times - run.times[0]).round(9)) for run in runs]
    return runs


def _describe_columns(columns: Columns, run_count: int) -> str:
    sources = {name: f"{name} = column '{header}'" for name, header in columns.headers.items()}
    if columns.has_timestamps:
        sources["t"] += " (in seconds since each run's first row)"
    unused = f" Not used: {', '.join(columns.unused[:30])}." if columns.unused else ""
    runs = "1 run" if run_count == 1 else f"{run_count} runs"
    return f"{', '.join(sources.values())}; {len(columns.cells)} rows in {runs}.{unused}"


def read_table(
    path: Path,
    states: Sequence[str],
    column_names: Mapping[str, str] | None = None,
    inputs: Sequence[str] = (),
) -> MeasuredTable:
    """`column_names` gives the file's name for t, run, a state or an input, where that differs."""
    label = "" if "run" in (*states, *inputs) else "run"
    with translate_table_errors(f"problem.data={path}"):
        columns = read_columns(
            path, ["t", *states, *inputs, *filter(None, [label])], column_names or {}, label
        )
        runs = _split_runs(columns, states, inputs)
    return MeasuredTable(
        runs, columns.unused, _describe_columns(columns, len(runs)), columns.digest
    )
