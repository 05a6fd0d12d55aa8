"""A candidate solution: a field, a level network for each obstacle, and a score."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kanlab.core.method import Method, register_seed_buffer
from kanlab.expressions.derivatives import substitute_solution
from kanlab.expressions.graph import ONE
from kanlab.numerics.jet import Channels
from kanlab.pde.field import Field
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.field_model import FieldModel
from kanlab.pde.general.trial_solution import TrialFormulas
from kanlab.pde.inverse.model import InverseModel
from kanlab.pde.level_network import LevelNetwork

_MIN_TIME_SLOPE = 0.3  # Over the force.


class FrontState(NamedTuple):
    """At points near a front, each [seeds, n]. Lengths are in diffusion lengths."""

    gaps: Tensor
    slopes: Tensor
    """Of the gap, towards the free side."""
    forces: Tensor
    """The contact force, which is also the gap's curvature on the free side."""
    directions: Tensor
    """The displacement [seeds, n, space] of a unit length towards the free side."""
    time_slopes: Tensor
    """Of the gap, in units of `durations`."""
    durations: Tensor
    """The time in which diffusion covers a unit length."""

    @property
    def delays(self) -> Tensor:
        """To the time at which the gap's minimum is zero, if it falls as at a first touch."""
        minima, slopes = (
            self.gaps + self.slopes * self.displacements / 2,
            self.time_slopes.clamp(max=0),
        )
        return (
            -minima * slopes / (slopes.square() + (_MIN_TIME_SLOPE * self.forces).square())
        ).nan_to_num(0, 0, 0)

    @property
    def displacements(self) -> Tensor:
        """To the gap's minimum. Where contact would pull, they lead far into the contact set."""
        is_pressed = self.forces > 0
        return torch.where(is_pressed, -self.slopes / self.forces, -torch.inf)


class Candidate(FieldModel):
    score: Tensor
    """The loss on new points, which is infinite before training."""

    def __init__(
        self,
        method: Method,
        identifier: str,
        problem_data: GeneralEquations,
        formulas: TrialFormulas,
    ) -> None:
        equations = problem_data.rescaled
        inverse = InverseModel(equations.inverse, equations.domain, method.seeds)
        super().__init__(method, identifier, equations, formulas, inverse)
        self.problem_data, names, inputs = problem_data, equations.domain.names, formulas.inputs
        self.levels: Any = nn.ModuleList()
        for side, obstacle in self.equations.obstacles.items():
            metric = [
                [
                    equations.inverse.freeze(substitute_solution(entry, obstacle)) / self.rate
                    for entry in row
                ]
                for row in self.equations.operator.diffusion
            ]
            network = method.create_network(f"{identifier} level {side}", len(inputs), 1)
            field = Field(network, names, inputs, ONE, ONE)
            self.levels.append(LevelNetwork(field, metric, formulas.importance, len(method.seeds)))
        self.forces = [
            side * self.equations.derive_force(side) / self.rate
            for side in self.equations.obstacles
        ]
        """For each obstacle, in units of u. Positive where u can lie on it."""
        register_seed_buffer(self, "score", torch.inf, len(method.seeds))

    def classify_free(self, points: Tensor) -> Tensor:
        """Whether u is on no obstacle at points [seeds, n, d], as [seeds, n]."""
        is_free = torch.ones_like(points[..., 0], dtype=torch.bool)
        for level in self.levels:
            is_free &= ~level.contains(points)
        return is_free

    def evaluate_force(self, index: int, points: Tensor) -> Tensor:
        return self.inverse.evaluate([self.forces[index]], points)[..., 0]

    def compute_front_state(self, index: int, points: Tensor) -> FrontState:
        equations: GeneralEquations = self.equations
        names, dimension = equations.domain.names, len(equations.domain.space)
        channels = Channels(dimension + equations.domain.has_time)
        side, obstacle = list(equations.obstacles.items())[index]
        u = self.field(self.field.compute_input_jet(points, channels))
        obstacle_slopes = map(obstacle.derivative, names[: channels.first])
        gap = side * (u.data[..., 0] - self.inverse.evaluate([obstacle, *obstacle_slopes], points))
        directions = self.levels[index].compute_normals(points)[1]
        slopes = (directions * gap[..., 1 : 1 + dimension]).sum(2)
        duration = equations.freeze(equations.operator.capacity) / self.rate
        forces, durations = self.inverse.evaluate([self.forces[index], duration], points).unbind(2)
        return FrontState(
            gap[..., 0], slopes, forces, directions, gap[..., -1] * durations, durations
        )
