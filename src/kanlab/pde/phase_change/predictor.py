"""The stored solution of a phase change problem."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import evaluate_formulas
from kanlab.pde.field import Field
from kanlab.pde.general.predictor import LevelSetPredictor
from kanlab.pde.scaling import Scaling


class PhasePredictor(LevelSetPredictor):
    """The level is negative in the liquid. A phase without a field is at the melting point."""

    identifier = "phase_change"
    label_column, mask_name = "phase", "liquid"

    def __init__(
        self,
        domain: Domain,
        scaling: Scaling,
        fields: Mapping[str, Field],
        level: Field,
        melting_point: Expr,
    ) -> None:
        super().__init__(domain, scaling, [level])
        self.fields: Any = nn.ModuleDict(fields)
        self.melting_point, self.labels = melting_point, {"liquid": 1}

    def forward(self, points: Tensor) -> Tensor:
        liquid, solid = (
            self.scaling.unscale_values(
                self.fields[phase].evaluate(self.scaling.scale_points(points))
            )
            if phase in self.fields
            else evaluate_formulas([self.melting_point], self.domain.names, points)[..., 0]
            for phase in ("liquid", "solid")
        )
        return torch.where(self.classify_points(0, points), liquid, solid)

    def to_record(self, archive: ArchiveWriter) -> Record:
        return {
            "scaling": self.scaling.to_record(),
            "fields": {phase: field.to_record(archive) for phase, field in self.fields.items()},
            "level": self.levels[0].to_record(archive),
            "melting_point": archive.add_formulas([self.melting_point]),
        }

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        return cls(
            domain,
            Scaling.from_record(record["scaling"]),
            {phase: Field.from_record(part, archive) for phase, part in record["fields"].items()},
            Field.from_record(record["level"], archive),
            archive.get_formulas(record["melting_point"])[0],
        )
