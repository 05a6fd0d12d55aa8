"""Named coordinates with their roles, and the evaluation of formulas at points."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from kanlab.expressions.graph import Expr, compile_program

Function = Callable[[np.ndarray], np.ndarray]
"""A function of points [n, d]."""


class Role(StrEnum):
    """What a coordinate represents. The values are stored in results."""

    SPACE = "space"
    TIME = "time"
    PARAMETER = "parameter"
    STATE = "state"
    INPUT = "input"


@dataclass(frozen=True)
class Coordinates:
    """The meaning of each column of an array of points [..., d]."""

    names: tuple[str, ...]
    roles: tuple[Role, ...]

    @classmethod
    def create(
        cls, names: Iterable[str], role: Role = Role.SPACE, time: str | None = None
    ) -> Coordinates:
        """Give every name the same `role`, except for the one that is `time`."""
        names = tuple(names)
        return cls(names, tuple(Role.TIME if name == time else role for name in names))

    def __len__(self) -> int:
        return len(self.names)

    def get_axes(self, role: Role) -> list[int]:
        return [axis for axis, other in enumerate(self.roles) if other is role]

    def select(self, axes: Sequence[int]) -> Coordinates:
        return Coordinates(tuple(self.names[k] for k in axes), tuple(self.roles[k] for k in axes))

    def evaluate(self, formula: Expr, points: np.ndarray) -> np.ndarray:
        """A formula at points [..., d], as [...]."""
        return compile_program((formula,), self.names)(points)[..., 0]

    def evaluate_gradient(self, formula: Expr, points: np.ndarray) -> np.ndarray:
        """A formula's partial derivatives at points [..., d], as [..., d]."""
        return compile_program(tuple(map(formula.derivative, self.names)), self.names)(points)

    def describe_point(self, point: Iterable[float]) -> str:
        return ", ".join(f"{name} = {x:.6g}" for name, x in zip(self.names, point, strict=True))
