"""The stored solution of a Stefan problem."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.core.predictor import Predictor
from kanlab.expressions.graph import ZERO, Expr
from kanlab.geometry.coordinates import Role
from kanlab.geometry.domain import Domain
from kanlab.geometry.graph_interface import GraphInterface
from kanlab.numerics.jet import evaluate_formulas
from kanlab.pde.family import Member
from kanlab.pde.field import Field
from kanlab.pde.scaling import Scaling
from kanlab.pde.slices import select_slice


class StefanPredictor(Predictor):
    """The temperature field for x <= s(y, t), and the melting point past that front.

    `offset` is the melting point's difference from the scaling's level, if that has parameters.
    """

    identifier = "stefan"

    def __init__(
        self,
        domain: Domain,
        scaling: Scaling,
        temperature: Field,
        front: Field,
        offset: Expr = ZERO,
    ) -> None:
        super().__init__(domain)
        self.scaling, self.temperature, self.front = scaling, temperature, front
        self.offset = offset

    def forward(self, points: Tensor) -> Tensor:
        scaled_points = self.scaling.scale_points(points)
        wall = self.scaling.scale_points(self.domain.low)[0]
        position = self.front.evaluate(scaled_points[..., 1:]).clamp(min=wall)
        excess = self.temperature.evaluate(scaled_points)
        u = self.scaling.unscale_values(excess.masked_fill(scaled_points[..., 0] > position, 0))
        return u + evaluate_formulas([self.offset], self.domain.names, points)[..., 0]

    def fix_parameters(self, member: Member) -> StefanPredictor:
        domain, count = self.domain.remove_coordinates(member), len(self.domain) - len(member)
        scaled = self.scaling.scale_points(np.append(domain.low, [*member.values()]))
        values = dict(zip(member, scaled[count:].tolist(), strict=True))
        temperature, front = (f.fix_coordinates(values) for f in (self.temperature, self.front))
        return StefanPredictor(
            domain,
            self.scaling.select(slice(count)),
            temperature,
            front,
            self.offset.substitute(member),
        )

    def evaluate_front(self, points: np.ndarray) -> np.ndarray:
        """The first seed's front s [n] at points [n, d - 1] of (y, t)."""
        scaling = self.scaling.select(slice(1, None))
        positions = self.evaluate(points, lambda x: self.front.evaluate(scaling.scale_points(x)))
        return self.scaling.origin[0] + self.scaling.length * positions[0]

    def get_interface(self, time: float) -> GraphInterface:
        def evaluate_position(points: np.ndarray) -> np.ndarray:
            return self.evaluate_front(np.column_stack([points, np.full(len(points), time)]))

        space = self.domain.select(self.domain.coordinates.get_axes(Role.SPACE))
        return GraphInterface(space, evaluate_position)

    def get_front_components(self, coordinates: Mapping[str, float]) -> list[np.ndarray]:
        time, *values = select_slice(self.domain, coordinates)
        member = dict(zip(self.domain.names[len(self.domain.space) + 1 :], values, strict=True))
        return [self.fix_parameters(member).get_interface(time).sample_points()]

    def to_record(self, archive: ArchiveWriter) -> Record:
        return {
            "scaling": self.scaling.to_record(),
            "temperature": self.temperature.to_record(archive),
            "front": self.front.to_record(archive),
            "offset": archive.add_formulas([self.offset]),
        }

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        fields = (Field.from_record(record[key], archive) for key in ("temperature", "front"))
        offsets = archive.get_formulas(record.get("offset", ()))
        arguments: list[Any] = [*fields, *offsets]
        return cls(domain, Scaling.from_record(record["scaling"]), *arguments)
