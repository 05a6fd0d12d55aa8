"""A front as the zero set of a network, which is fitted to points on the front."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kanlab.core.least_squares import take_damped_step
from kanlab.core.method import register_seed_buffer
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, Stage
from kanlab.expressions.graph import Expr
from kanlab.geometry.crossings import bisect_segments, bracket_boundary, select_rows
from kanlab.numerics.jet import VALUE, Channels, Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.operator import evaluate_matrix

_BISECTIONS, _NEWTON_STEPS = 8, 4
_TRACE_COUNT, _ANCHOR_COUNT = 6000, 1000
_TRACE_WEIGHTS = (
    1e-1,
    1e-2,
    1e-3,
)  # Of the distance to the front, in each round of a first fit.
_TRACE_STEPS, _UPDATE_STEPS = 8, 2
# Of the level's previous values, far from the front and near it. Without the second, a level that
# is flat there would fit scattered points best.
_ANCHOR_WEIGHT, _OFFSET_WEIGHT = 1e-4, 1e-2
_MAX_OFFSET = 0.3
SEARCH_COUNT = 12_000
"""Points between which a front is searched."""


class FrontSample(NamedTuple):
    points: Tensor
    """[seeds, n, d]"""
    weights: Tensor
    """[seeds, n], zero for a point that is not on the front."""


class _Targets(NamedTuple):
    """Values [seeds, n] that the level should take."""

    points: Tensor
    values: Tensor
    weights: Tensor
    """Of each residual."""
    margins: Tensor
    """Unless this is zero, the level is also penalised for being nearer to zero, or past it."""


class _LevelFit(Stage):
    def __init__(self, field: Field) -> None:
        super().__init__(ParameterSet(field))
        self.field = field

    def compute_residuals(self, batch: tuple[Jet, Tensor, _Targets]) -> Residuals:
        input_jet, importance, targets = batch
        values, signs = self.field(input_jet).value[..., 0], targets.margins.sign()
        violations = signs * (signs * (targets.margins - values)).relu()
        return {"level": importance * (targets.weights * (values - targets.values) - violations)}


def displace_points(points: Tensor, lengths: Tensor, directions: Tensor) -> Tensor:
    """`directions` [seeds, n, space] have only the spatial coordinates."""
    padding = 0, points.shape[2] - directions.shape[2]
    return points + nn.functional.pad(lengths.unsqueeze(2) * directions, padding)


class LevelNetwork(nn.Module):
    """Negative inside a set. Levenberg-Marquardt fits it, whatever optimiser trains the solution.

    Args:
        metric: A step dx in space has the squared length dx . inverse(metric) dx.
    """

    damping: Tensor

    def __init__(
        self, field: Field, metric: Sequence[Sequence[Expr]], importance: Expr, seed_count: int
    ) -> None:
        super().__init__()
        self.field, self.metric, self.importance = field, metric, importance
        register_seed_buffer(self, "damping", 1e-2, seed_count)

    def contains(self, points: Tensor) -> Tensor:
        return self.field.evaluate(points) < 0

    def compute_normals(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The linearised distance [seeds, n] to the front, and the outward step of unit length."""
        level = self.field(self.field.compute_input_jet(points, Channels(len(self.metric))))
        metric = evaluate_matrix(self.metric, self.field.names, points)
        directions = (metric @ level.first)[..., 0]
        slopes = (directions * level.first[..., 0]).sum(2, keepdim=True).sqrt()
        distances = (level.value / slopes)[..., 0]
        return distances.nan_to_num(1e9), (directions / slopes).nan_to_num(0, 0, 0)

    def find_zeros(self, points: Tensor, count: int) -> FrontSample:
        """By Newton's method in space, from the `count` nearest of the points [seeds, n, d]."""
        indices = self.compute_normals(points)[0].abs().topk(count, largest=False).indices
        points = select_rows(points, indices)
        for _ in range(_NEWTON_STEPS):
            distances, directions = self.compute_normals(points)
            points = displace_points(points, -distances.clamp(-0.6, 0.6), directions)
        return FrontSample(points, (distances.abs() < 0.02).to(points))

    def _fit(self, front: FrontSample, groups: Sequence[_Targets], step_count: int) -> None:
        zeros = torch.zeros_like(front.weights)
        groups = [_Targets(front.points, zeros, front.weights, zeros), *groups]
        targets = _Targets(*(torch.cat(parts, 1) for parts in zip(*groups, strict=True)))
        importance = evaluate_formulas([self.importance], self.field.names, targets.points)[..., 0]
        batch = self.field.compute_input_jet(targets.points, VALUE), importance, targets
        for _ in range(step_count):
            step = take_damped_step(_LevelFit(self.field), batch, self.damping)
            self.damping.copy_(step.damping.clamp(1e-7, 1))

    def _compute_inputs(self, points: Tensor) -> Tensor:
        return self.field.compute_input_jet(points, VALUE).value[..., 2:]

    def measure_distances(self, points: Tensor, front: FrontSample) -> Tensor:
        """From points [seeds, n, d] to the front, in the network's inputs, and saturating at 1."""
        distances = torch.cdist(self._compute_inputs(points), self._compute_inputs(front.points))
        return distances.masked_fill(front.weights.unsqueeze(1) == 0, torch.inf).amin(2).tanh()

    def trace(
        self,
        contains: Callable[[Tensor], Tensor],
        sample_points: Callable[[RandomStreams, int], Tensor],
        front_count: int,
        seeds: Sequence[int],
    ) -> None:
        """Fit the level to a set, as the distance to its boundary in the network's inputs."""
        for count, weight in enumerate(_TRACE_WEIGHTS):
            points = sample_points(streams := RandomStreams(seeds, "trace", count), _TRACE_COUNT)
            inner, outer, is_valid = bracket_boundary(
                points, self._compute_inputs(points), contains(points), front_count, streams
            )
            front = FrontSample(
                bisect_segments(contains, inner, outer, _BISECTIONS), is_valid.to(points)
            )
            points = torch.cat(
                [inner[:, ::2], outer[:, ::2], points[:, : 3 * _ANCHOR_COUNT // 2]], 1
            )
            values = self.measure_distances(points, front)
            values = torch.where(contains(points), -values, values)
            targets = _Targets(points, values, torch.full_like(values, weight**0.5), values / 20)
            self._fit(front, [targets], _TRACE_STEPS)

    def move(self, origins: Tensor, front: FrontSample, points: Tensor, margins: Tensor) -> None:
        """Carry the level from `origins` on its front to a new front, and keep it at `points`.

        Where `margins` [seeds, n] are not zero, the level must lie beyond them at `points`.
        """
        values = self.field.evaluate(points)
        is_violated = margins * values < margins.square() / 2
        priorities = torch.arange(points.shape[1], 0, -1).to(points) + 1e6 * is_violated
        indices = priorities.topk(_ANCHOR_COUNT).indices
        points, values, margins = (select_rows(part, indices) for part in (points, values, margins))
        anchors = _Targets(points, values, torch.full_like(values, _ANCHOR_WEIGHT**0.5), margins)
        origins, (points, weights) = origins[:, ::2], (part[:, ::2] for part in front)
        directions, reach = self.compute_normals(origins)[1], torch.full_like(weights, _MAX_OFFSET)
        ahead, behind = (
            self.field.evaluate(displace_points(origins, end, directions))
            for end in (reach, -reach)
        )
        # The mean slope over the whole reach replaces any flat or folded part near the front.
        fractions = torch.arange(origins.shape[1]).to(points).mul(2.4).sin() ** 3
        values = (fractions * (ahead - behind) / 2).nan_to_num()
        weights = weights * _OFFSET_WEIGHT**0.5 * 0.3 / (fractions.abs() + 0.05)
        offsets = _Targets(
            displace_points(points, fractions * reach, directions), values, weights, 0 * values
        )
        self._fit(front, [anchors, offsets], _UPDATE_STEPS)
