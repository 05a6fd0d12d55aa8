"""The part of a solution with many coordinates that its files and figures show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain, create_grid
from kanlab.pde.complementarity import SIDES
from kanlab.pde.general.predictor import LevelSetPredictor
from kanlab.pde.slices import append_coordinates, trace_components
from kanlab.storage import export

_GRID_CELLS = {1: 1024, 2: 192, 3: 48}  # Along each axis.
_FRONT_TIME_COUNT = {1: 64}  # By dimension; otherwise 4.
_UNIT_SQUARE = Domain(Coordinates.create("xy"), ((0, 1), (0, 1)))


@dataclass(frozen=True)
class View:
    predictor: LevelSetPredictor
    exact: Expr | None

    @property
    def domain(self) -> Domain:
        return self.predictor.domain

    @cached_property
    def anchor(self) -> dict[str, float]:
        """For hidden coordinates: a point of the front, the last time, the parameters' centre."""
        domain, dimension = self.domain, len(self.domain.space)
        values = (domain.low + domain.high) / 2
        values[dimension : dimension + domain.has_time] = domain.high[
            dimension : dimension + domain.has_time
        ]
        if dimension > 2:
            parts = self.predictor.get_front_components(
                dict(zip(domain.names[dimension:], values[dimension:], strict=True))
            )
            points = np.vstack(parts or [domain.space.sample_fixed_points(256)])
            offsets = ((points - values[:dimension]) / domain.space.size)[:, 2:]
            values[:dimension] = points[np.linalg.norm(offsets, axis=1).argmin()]
        return dict(zip(domain.names, values.tolist(), strict=True))

    def sample_fields(
        self, axes: Sequence[int], fixed: Mapping[str, float] | None = None, has_mask: bool = False
    ) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        """Fields on a grid along `axes`, and with `has_mask` the label of each node's region."""
        domain, predictor = self.domain, self.predictor
        ticks = domain.select(axes).create_axes([_GRID_CELLS[len(axes)]] * len(axes))
        nodes = create_grid(ticks)
        points = np.tile([*(self.anchor | dict(fixed or {})).values()], (nodes[..., 0].size, 1))
        points[:, axes] = nodes.reshape(-1, len(axes))
        formulas = {SIDES[side]: obstacle for side, obstacle in predictor.obstacles.items()}
        formulas |= {} if self.exact is None else {"exact": self.exact}
        fields = {"u": predictor.evaluate(points)[0]}
        fields |= {name: domain.coordinates.evaluate(f, points) for name, f in formulas.items()}
        for index, value in enumerate(predictor.labels.values() if has_mask else ()):
            is_inside = predictor.evaluate(points, partial(predictor.classify_points, index))[0]
            fields[predictor.mask_name] = fields.get(predictor.mask_name, 0) + value * is_inside
        mask = np.where(domain.contains(points), 1, np.nan)
        return ticks, {
            name: (mask * values).reshape(nodes.shape[:-1]) for name, values in fields.items()
        }

    def trace_fronts(self, fixed: Mapping[str, float]) -> list[np.ndarray]:
        """Curves [n, 2] in the plane of the first two coordinates, with NaN outside the region."""
        plane, values = self.domain.select([0, 1]), [*(self.anchor | dict(fixed)).values()][2:]

        def is_enclosed(index: int, fractions: np.ndarray) -> np.ndarray:
            return self.predictor.is_enclosed(index, values, plane.low + plane.size * fractions)

        curves = [
            plane.low + plane.size * part
            for index in range(len(self.predictor.labels))
            for part in trace_components(_UNIT_SQUARE, partial(is_enclosed, index))
        ]
        for curve in curves:
            curve[~self.domain.contains(append_coordinates(curve, values))] = np.nan
        return curves

    def list_times(self, count: int) -> list[dict[str, float]]:
        """Later than the start, and denser near it. A stationary problem has one empty entry."""
        if not self.domain.has_time:
            return [{}]
        start, end = self.domain.bounds[len(self.domain.space)]
        return [{"t": end - (end - start) * (1 - (k / count) ** 2)} for k in range(1, count + 1)]

    def export_files(self) -> dict[str, bytes]:
        """Up to three coordinates of space and time, and the front, at the parameters' centre."""
        domain, predictor, rows = self.domain, self.predictor, []
        axes = list(range(min(3, len(domain.space) + domain.has_time)))
        for time in self.list_times(_FRONT_TIME_COUNT.get(len(domain.space), 4)):
            values = [(self.anchor | time)[name] for name in domain.names[len(domain.space) :]]
            for index, label in enumerate(predictor.labels):
                parts = trace_components(
                    domain.space, partial(predictor.is_enclosed, index, values)
                )
                rows += [[*point, *values, label] for part in parts for point in part.tolist()]
        ticks, fields = self.sample_fields(axes, has_mask=True)
        files = export.export_fields(domain.names[: len(axes)], ticks, fields)
        return files | {
            "front.csv": export.format_csv([*domain.names, predictor.label_column], rows)
        }
