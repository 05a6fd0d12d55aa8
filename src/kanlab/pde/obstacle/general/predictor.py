"""The stored solution: a field, and the obstacle wherever a level set says that u is on it."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import evaluate_formulas
from kanlab.pde.complementarity import SIDES
from kanlab.pde.field import Field
from kanlab.pde.general.predictor import LevelSetPredictor
from kanlab.pde.scaling import Scaling

CLEAR_LEVEL = 0.25
"""A level below its negative is deep in contact."""


class GeneralPredictor(LevelSetPredictor):
    """`levels` has one field for each obstacle, which is negative in contact.

    So has `guides`, if given. Where one is clearly negative, the level cannot open a spurious hole.
    """

    identifier = "general_obstacle"
    label_column, mask_name = "obstacle", "contact"

    def __init__(
        self,
        domain: Domain,
        scaling: Scaling,
        field: Field,
        obstacles: Mapping[int, Expr],
        levels: Sequence[Field],
        guides: Sequence[Field],
    ) -> None:
        super().__init__(domain, scaling, levels)
        self.field, self.obstacles = field, obstacles
        self.guides: Any = nn.ModuleList(guides)
        self.labels = {SIDES[side]: side for side in obstacles}

    def classify_points(self, index: int, points: Tensor) -> Tensor:
        is_inside = super().classify_points(index, points)
        for guide in self.guides[index : index + 1]:
            is_inside |= guide.evaluate(self.scaling.scale_points(points)) < -CLEAR_LEVEL
        return is_inside

    def forward(self, points: Tensor) -> Tensor:
        u = self.scaling.unscale_values(self.field.evaluate(self.scaling.scale_points(points)))
        for index, (side, obstacle) in enumerate(self.obstacles.items()):
            bound = evaluate_formulas([obstacle], self.domain.names, points)[..., 0]
            is_replaced = self.classify_points(index, points)
            if self.domain.has_time:  # The initial values are exact.
                time_axis = len(self.domain.space)
                is_replaced &= points[..., time_axis] > self.domain.low[time_axis]
            u = torch.where(is_replaced | (side * u < side * bound), bound, u)
        return u

    def to_record(self, archive: ArchiveWriter) -> Record:
        return {
            "scaling": self.scaling.to_record(),
            "field": self.field.to_record(archive),
            "sides": list(self.obstacles),
            "obstacles": archive.add_formulas(list(self.obstacles.values())),
            "levels": [level.to_record(archive) for level in self.levels],
            "guides": [guide.to_record(archive) for guide in self.guides],
        }

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        return cls(
            domain,
            Scaling.from_record(record["scaling"]),
            Field.from_record(record["field"], archive),
            dict(zip(record["sides"], archive.get_formulas(record["obstacles"]), strict=True)),
            [Field.from_record(level, archive) for level in record["levels"]],
            [Field.from_record(guide, archive) for guide in record["guides"]],
        )
