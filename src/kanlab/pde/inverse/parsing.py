"""The keys `unknowns`, `data`, `noise` and `truth` of a PDE."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kanlab.config.validation import validate_arguments
from kanlab.errors import UserError, suggest_name
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Domain
from kanlab.numerics.random import RandomStreams
from kanlab.pde.inverse.unknowns import Unknown
from kanlab.tables import TableError
lazy from kanlab.tables.reader import read_columns, translate_table_errors

MAX_READINGS = 5000
MAX_UNKNOWNS = 50
_SIMULATED_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class FunctionSpec:
    coordinates: list[str]
    initial_value: float


UnknownsSpec = dict[str, float | dict[str, Any]] | None


class Readings(NamedTuple):
    points: np.ndarray
    values: np.ndarray
    description: str = ""
    digest: str = ""


def parse_unknowns(specs: UnknownsSpec, names: Sequence[str]) -> tuple[Unknown, ...]:
    """`names` are the coordinates."""
    if len(specs or {}) > MAX_UNKNOWNS:
        raise UserError(f"problem.unknowns: give at most {MAX_UNKNOWNS}.")
    unknowns = []
    for name, spec in (specs or {}).items():
        key = f"problem.unknowns.{name}"
        keys: dict[str, Any] = {"initial_value": spec, "coordinates": []}
        function = FunctionSpec(
            **validate_arguments(key, FunctionSpec, spec if isinstance(spec, dict) else keys)
        )
        for other in set(function.coordinates) - {*names}:
            raise UserError(
                f"{key}.coordinates: no coordinate {other}. {suggest_name(other, names)}"
            )
        if len(coordinates := tuple(dict.fromkeys(function.coordinates))) > 3:
            raise UserError(f"{key}.coordinates: give at most 3.")
        unknowns.append(Unknown(name, function.initial_value, coordinates))
    return tuple(unknowns)


def read_readings(path: Path, domain: Domain, column_names: Mapping[str, str]) -> Readings:
    """A row without a value of u is skipped. A long file is thinned to `MAX_READINGS` rows."""
    names = [*domain.names, "u"]
    with translate_table_errors(f"problem.data={path}"):
        columns = read_columns(
            path, names, {k: v for k, v in column_names.items() if k in names}, ""
        )
        for name in (name for name in names if name not in columns.headers):
            raise TableError(f"it has no column '{name}'. Add one, or name it in problem.columns.")
        rows = columns.cells.dropna(subset="u")[names]
        for line in rows.index[rows.isna().any(axis=1)][:1]:
            raise TableError(f"line {line} lacks a coordinate. Fill it in, or delete the row.")
        points, values = rows[names[:-1]].to_numpy(float), rows["u"].to_numpy(float)
        for index in np.flatnonzero(~domain.contains(points))[:1]:
            raise TableError(
                f"line {rows.index[index]} is outside the domain, at "
                f"{domain.coordinates.describe_point(points[index])}. Check the units."
            )
    headers = ", ".join(f"{name} from '{header}'" for name, header in columns.headers.items())
    headers += ", with t in seconds from the first row" * columns.has_timestamps
    description = f"{path}: {len(values):,} readings; {headers}."
    if len(values) > MAX_READINGS:
        description += f" A fixed random {MAX_READINGS:,} of them are used."
    # The order of the rows must not matter.
    order = np.lexsort([values, *points.T])
    selected = order[np.sort(np.random.default_rng(0).permutation(len(order))[:MAX_READINGS])]
    return Readings(
        points[selected].clip(domain.low, domain.high),
        values[selected],
        description,
        columns.digest,
    )


def simulate_readings(exact: Expr, domain: Domain) -> Readings:
    points = domain.sample_interior(RandomStreams([0], "readings"), _SIMULATED_COUNT, "uniform")[
        0
    ].numpy()
    return Readings(points, domain.coordinates.evaluate(exact, points))
