"""`problem.tables`: files of measured values, as functions of the coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kanlab.errors import UserError
from kanlab.expressions.graph import Expr, apply, variable
from kanlab.expressions.splines import Spline
from kanlab.geometry.domain import Domain
from kanlab.tables import TableError
from kanlab.tables.interpolation import arrange_on_grid, fit_spline
from kanlab.tables.reader import Columns, read_columns, translate_table_errors

MAX_ROWS = 1_100_000
_GAP_FACTOR = 20  # In one dimension, an interval this much longer than the others is a gap.


@dataclass(frozen=True)
class Table:
    subject: str
    """The key and the path, with which each message starts."""
    names: list[str]
    """The coordinates that it depends on."""
    formula: Expr
    ranges: np.ndarray
    gaps: np.ndarray
    """The points [n, len(names)] without a value."""
    description: str
    digest: str

    def _describe_point(self, point: np.ndarray) -> str:
        return ", ".join(f"{name} = {x:.6g}" for name, x in zip(self.names, point, strict=True))

    def require_no_gaps(self, domain: Domain) -> None:
        axes = [domain.names.index(name) for name in self.names]
        box = domain if len(axes) == len(domain) else domain.select(sorted(axes))
        for point in self.gaps[box.contains(self.gaps[:, np.argsort(axes)])][:1]:
            remedy = "Fill it in" + ", or delete an empty row" * (len(axes) == 1)
            raise UserError(
                f"{self.subject}: a gap inside the domain, with no value at "
                f"{self._describe_point(point)}. {remedy}."
            )

    def require_coverage(self, domain: Domain, point: np.ndarray) -> None:
        """At a point [d] of the domain."""
        if not np.isfinite(domain.coordinates.evaluate(self.formula, point[None])).all():
            ranges = zip(self.names, self.ranges, strict=True)
            raise UserError(
                f"{self.subject}: it has no data at {domain.coordinates.describe_point(point)}, "
                "where the problem needs them. Its rows span "
                f"{' and '.join(f'{n} = {low:.6g} to {high:.6g}' for n, (low, high) in ranges)}. "
                "Add rows, or make the domain smaller."
            )


def _select_rows(columns: Columns, name: str, names: list[str]) -> pd.DataFrame:
    """One row for each point. Its value may be missing."""
    rows = columns.cells
    if len(rows) > MAX_ROWS:
        raise TableError(f"it has {len(rows):,} rows. Keep at most {MAX_ROWS:,}.")
    for line in rows.index[rows[names].isna().any(axis=1)][:1]:
        raise TableError(f"line {line} lacks a coordinate. Fill it in, or delete the row.")
    rows = rows.drop_duplicates()
    for line in rows.index[rows.duplicated(names)][:1]:
        first = rows.index[(rows[names] == rows.loc[line, names]).all(axis=1)][0]
        unused = f" If {', '.join(columns.unused)} is a coordinate, name it in problem.columns."
        raise TableError(
            f"lines {first} and {line} give two values of {name} at one {' and '.join(names)}."
            + (unused if columns.unused else " Keep one. Write a jump with where(...).")
        )
    for coordinate in names:
        if rows.dropna()[coordinate].nunique() < 2:
            raise TableError(f"it needs values of {name} for two or more values of {coordinate}.")
    return rows


def _find_long_intervals(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The middle [n, 1] of each interval in which an otherwise dense record changes unobserved."""
    steps = np.pad(np.diff(x), 1)
    typical = np.maximum(np.maximum(steps[:-2], steps[2:]), np.median(steps[1:-1]))
    is_gap = (steps[1:-1] > _GAP_FACTOR * typical) & (np.diff(values) != 0) & (len(x) > _GAP_FACTOR)
    return np.asarray((x[:-1] + x[1:])[is_gap, None] / 2)


def read_table(
    name: str, path: Path, coordinates: Sequence[str], column_names: Mapping[str, str]
) -> Table:
    """The table depends on those `coordinates` that its header has."""
    subject = f"problem.tables.{name}={path}"
    own_names = {k: v for k, v in column_names.items() if k == name or k in coordinates}
    with translate_table_errors(subject):
        columns = read_columns(path, [name, *coordinates], own_names, "", optional=coordinates)
        names = [coordinate for coordinate in coordinates if coordinate in columns.headers]
        rows = _select_rows(columns, name, names)
        points, values = rows.dropna()[names].to_numpy(float), rows.dropna()[name].to_numpy(float)
        try:
            grid = arrange_on_grid(points, values, is_isotropic="t" not in names)
        except np.linalg.LinAlgError, ValueError:
            raise TableError(f"its points do not span {' and '.join(names)}. Add rows.") from None
    gaps = [rows[names][rows[name].isna()].to_numpy(float), grid.missing_points]
    gaps += [_find_long_intervals(grid.axes[0], grid.values)] if len(names) == 1 else []
    is_scattered = not np.isin(points[:, 0], grid.axes[0]).all()
    layout = (
        "scattered" if is_scattered else "on a grid of " + " x ".join(map(str, grid.values.shape))
    )
    headers = ", ".join(f"{key} from '{header}'" for key, header in columns.headers.items())
    if columns.has_timestamps:
        headers += ", with t in seconds from the first row"
    return Table(
        subject,
        names,
        apply(Spline(*fit_spline(grid)), *map(variable, names)),
        np.column_stack([points.min(0), points.max(0)]),
        np.vstack(gaps),
        f"{path}: {len(points):,} values, {layout}; {headers}.",
        columns.digest,
    )
