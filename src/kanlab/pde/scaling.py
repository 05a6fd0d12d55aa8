"""The affine map between a problem's units and the dimensionless ones in which it is solved."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from kanlab.expressions.graph import Expr, variable
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain


def _convert_like(values: np.ndarray, points: Any) -> Any:
    return points.new_tensor(values) if isinstance(points, Tensor) else values


@dataclass(frozen=True)
class Scaling:
    """point = origin + lengths * (scaled point), and u = level + height * (scaled u)."""

    origin: np.ndarray
    lengths: np.ndarray
    level: float
    height: float

    @classmethod
    def create_identity(cls, dimension: int, level: float = 0) -> Scaling:
        return cls(np.zeros(dimension), np.ones(dimension), level, 1)

    @property
    def length(self) -> float:
        """The unit of length, which all spatial axes share."""
        return float(self.lengths[0])

    def select(self, axes: slice) -> Scaling:
        return Scaling(self.origin[axes], self.lengths[axes], self.level, self.height)

    def scale_points[T: (np.ndarray, Tensor)](self, points: T) -> T:
        """From the problem's units to dimensionless points [..., d]."""
        return (points - _convert_like(self.origin, points)) / _convert_like(self.lengths, points)

    def unscale_points[T: (np.ndarray, Tensor)](self, points: T) -> T:
        return _convert_like(self.origin, points) + _convert_like(self.lengths, points) * points

    def unscale_values[T: (np.ndarray, Tensor)](self, values: T) -> T:
        return self.level + self.height * values

    def derive_substitution(self, coordinates: Coordinates) -> dict[str, Expr]:
        """Each coordinate as a formula of the dimensionless one with the same name."""
        axes = zip(coordinates.names, self.origin, self.lengths, strict=True)
        return {name: variable(name) * length + origin for name, origin, length in axes}

    def scale_domain(self, domain: Domain) -> Domain:
        substitution = self.derive_substitution(domain.coordinates)
        return Domain(
            domain.coordinates,
            tuple((0.0, float(side)) for side in domain.size / self.lengths),
            tuple((name, condition.substitute(substitution)) for name, condition in domain.region),
        )

    def to_record(self) -> dict[str, Any]:
        return {
            "origin": self.origin.tolist(),
            "lengths": self.lengths.tolist(),
            "level": self.level,
            "height": self.height,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Scaling:
        origin, lengths = (np.array(record[key], float) for key in ("origin", "lengths"))
        return cls(origin, lengths, record["level"], record["height"])
