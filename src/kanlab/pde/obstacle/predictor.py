"""The stored solution of an obstacle problem."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.core.predictor import Predictor
from kanlab.errors import UserError
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Domain
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.numerics.jet import evaluate_formulas
from kanlab.pde.field import Field
from kanlab.pde.scaling import Scaling
lazy from kanlab.mesh.locator import Locator

_TERM_KEYS = ("coefficients", "sides", "uses_field")


class ContactLevelSets(NamedTuple):
    """In dimensionless units."""

    grid: LevelSetGrid
    distances: Tensor
    """[seeds, obstacles, *grid.shape], negative in contact."""


class LocalTerms(NamedTuple):
    """One seed's finite elements, in dimensionless units."""

    locator: Locator
    coefficients: Tensor
    """[cells, nodes], in the Bernstein basis."""
    sides: Tensor
    """For each cell, the side of the obstacle that u equals there, or else 0."""
    uses_field: Tensor
    """For each cell, whether the terms are added to the network's field, or replace it."""

    def add_to(self, field_values: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """u and the cell's side at points [1, n, d], each [1, n]."""
        cells, basis = self.locator.locate(points[0].double())
        values = (self.coefficients[cells] * basis).sum(1)
        values = values + torch.where(self.uses_field[cells], field_values, 0)
        return values.to(points), self.sides[cells][None]

    def to_record(self, archive: ArchiveWriter) -> Record:
        arrays = self.locator.arrays | {key: getattr(self, key).numpy() for key in _TERM_KEYS}
        return {key: archive.add_array(f"mesh/{key}", values) for key, values in arrays.items()}

    @classmethod
    def from_record(cls, record: Record, archive: ArchiveReader) -> Self:
        arrays = {name: archive.get_array(key).copy() for name, key in record.items()}
        tensors = [torch.from_numpy(arrays.pop(key)) for key in _TERM_KEYS]
        return cls(Locator(**arrays), *tensors)


class ObstaclePredictor(Predictor):
    """The field plus any local terms, or the obstacle where they or `level_sets` have contact.

    The result is clipped to the obstacles.
    """

    identifier = "obstacle"

    def __init__(
        self,
        domain: Domain,
        scaling: Scaling,
        field: Field | None,
        obstacles: Mapping[int, Expr],
        level_sets: ContactLevelSets | None = None,
        local_terms: LocalTerms | None = None,
    ) -> None:
        super().__init__(domain)
        self.scaling, self.field, self.obstacles = scaling, field, obstacles
        self.level_sets, self.local_terms = level_sets, local_terms
        self.register_buffer("_template", torch.zeros(1, dtype=torch.float64), persistent=False)
        self.front_components: list[np.ndarray] = []
        """The free boundary as the assessment traced and verified it."""

    def forward(self, points: Tensor) -> Tensor:
        scaled_points = self.scaling.scale_points(points)
        field, terms, sides = self.field, self.local_terms, None
        u = torch.zeros_like(points[..., 0]) if field is None else field.evaluate(scaled_points)
        if terms is not None:
            u, sides = terms.add_to(u, scaled_points)
        u = self.scaling.unscale_values(u)
        if not self.obstacles:
            return u
        obstacles = evaluate_formulas(list(self.obstacles.values()), self.domain.names, points)
        if self.level_sets is not None:
            distances = self.level_sets.grid.interpolate(self.level_sets.distances, scaled_points)
            for index in range(len(self.obstacles)):
                u = torch.where(distances[..., index] < 0, obstacles[..., index], u)
        for index, side in enumerate(self.obstacles):
            is_replaced = side * u < side * obstacles[..., index]
            if sides is not None:
                is_replaced |= sides == side
            u = torch.where(is_replaced, obstacles[..., index], u)
        return u

    def get_front_components(self, coordinates: Mapping[str, float]) -> list[np.ndarray]:
        if coordinates:
            names = ", ".join(coordinates)
            raise UserError(f"get_front: this problem is stationary, so give no {names}.")
        return self.front_components

    def to_record(self, archive: ArchiveWriter) -> Record:
        points = np.vstack([np.empty((0, len(self.domain))), *self.front_components])
        record: Record = {
            "scaling": self.scaling.to_record(),
            "field": self.field and self.field.to_record(archive),
            "sides": list(self.obstacles),
            "obstacles": archive.add_formulas(list(self.obstacles.values())),
            "front": archive.add_array("front", points),
            "front_sizes": list(map(len, self.front_components)),
        }
        if self.level_sets is not None:
            grid, distances = self.level_sets
            record["level_set_bounds"] = grid.domain.bounds
            record["level_sets"] = archive.add_array("level_sets", distances.numpy(force=True))
        if self.local_terms is not None:
            record["local_terms"] = self.local_terms.to_record(archive)
        return record

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        level_sets = None
        if "level_sets" in record:
            distances = torch.tensor(archive.get_array(record["level_sets"]))
            bounds = tuple(map(tuple, record["level_set_bounds"]))
            grid = LevelSetGrid(Domain(domain.coordinates, bounds), distances.shape[2:])
            level_sets = ContactLevelSets(grid, distances)
        predictor = cls(
            domain,
            Scaling.from_record(record["scaling"]),
            record["field"] and Field.from_record(record["field"], archive),
            dict(zip(record["sides"], archive.get_formulas(record["obstacles"]), strict=True)),
            level_sets,
            LocalTerms.from_record(record["local_terms"], archive)
            if "local_terms" in record
            else None,
        )
        ends = np.cumsum(record["front_sizes"], dtype=int)
        predictor.front_components = np.split(archive.get_array(record["front"]), ends)[:-1]
        return predictor
