"""Terms that keep the networks near a sensible solution while the loss is large.

Their weights follow the loss of the equations, so they do not limit the final accuracy.
"""

from typing import Any

import torch
from torch import Tensor

from kanlab.core.collocation import Batch, ResidualTerm, Sample
from kanlab.core.stage import Residuals
from kanlab.geometry.crossings import select_rows
from kanlab.numerics.jet import VALUE, Jet
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.inverse.inference import GUIDE
from kanlab.pde.level_network import FrontSample

_POINT_COUNT = 1000
_FIRST_GUESS = 0.003  # Of the time interval. The coarse mesh resolves no thinner initial layer.
_LEVEL_FACTOR, _GUESS_FACTOR, _MAX_WEIGHT = 100, 1e4, 1e3  # The factors are on the loss.
_LINE_WEIGHT = 1e4  # In 1-D, where the guess has a smaller discretisation error.
_CLEAR_LEVEL, _MIN_LEVEL, _SIGN_WEIGHT = 0.1, 0.02, 100  # A clear sign keeps this margin.


class Guide:
    """Only the level's zeros are determined, so elsewhere it is held near the distance to them.

    The fields and the level's sign are drawn to the coarse enthalpy solution, unless unknowns or
    an unstable front make that a solution of another problem.
    """

    def __init__(self, method: Any) -> None:
        """`method` is a `PhaseChangeMethod`."""
        self.method, self.level, self.guess = method, method.level, method.guess
        names = [GUIDE, *(f"{phase}_{GUIDE}" for phase in method.models)]
        self.term = ResidualTerm(lambda _: None, self._compute_residuals, dict.fromkeys(names, 1))

    def _sample_points(self, streams: RandomStreams, count: int) -> Tensor:
        sampler, domain = self.method.formulas.sampler, self.method.equations.domain
        points = sampler.sample_interior(streams, count)
        if faces := [*self.guess.equations.mean.boundary, *self.guess.equations.mean.flux]:
            on_faces = sampler.sample_faces(streams, count // 5 // len(faces), faces)[0]
            points = torch.cat([points[:, on_faces.shape[1] :], on_faces], 1)
        points = self.guess.snap_to_members(points)
        if sampler.layers:
            points[..., len(domain.space)].mul_(1 - _FIRST_GUESS).add_(_FIRST_GUESS)
        return self.method.to_tensor(points)

    def trace_level(self, front_count: int) -> None:
        self.level.trace(self.guess.is_liquid, self._sample_points, front_count, self.method.seeds)

    def find_false_zeros(self, points: Tensor) -> Tensor:
        """Which zeros [seeds, n, d] of the level cannot be on the front."""
        if self.method.can_follow_guess and not self.guess.members.size:
            return self.guess.is_far_from_front(points)
        return torch.zeros_like(points[..., 0], dtype=torch.bool)

    def sample_batch(self, streams: RandomStreams, front: FrontSample, loss: Tensor) -> Batch:
        method, points = self.method, self._sample_points(streams, _POINT_COUNT)
        is_false = self.find_false_zeros(front.points)
        indices = (~is_false).to(torch.uint8).argsort(dim=1, stable=True)[:, : _POINT_COUNT // 5]
        is_false, zeros = (select_rows(part, indices) for part in (is_false, front.points))
        head = points[:, : indices.shape[1]]
        head.copy_(torch.where(is_false.unsqueeze(2), zeros, head))
        influence = method.formulas.compute_influence(points)
        level_weights, guess_weights = (
            (factor * loss).clamp(max=_MAX_WEIGHT).sqrt().unsqueeze(1) * influence
            for factor in (_LEVEL_FACTOR, _GUESS_FACTOR)
        )
        if method.follows_guess:
            is_line = len(method.equations.domain.space) == 1
            guess_weights = (
                _LINE_WEIGHT * influence if is_line else _MAX_WEIGHT * influence**2
            ).sqrt()
        distances = self.level.measure_distances(points, front)
        targets = distances * self.level.field.evaluate(points).sign()
        margins = _MIN_LEVEL * targets.sign() * (distances > _CLEAR_LEVEL)
        sign_weights, guesses = _SIGN_WEIGHT**0.5 * influence, []
        if method.can_follow_guess:
            is_liquid, values = self.guess.is_liquid(points), self.guess.evaluate("values", points)
            signs = 1 - 2 * is_liquid.to(points)
            is_clear = self.guess.is_far_from_front(points)
            targets, margins = signs * distances, signs * distances / 4
            sign_weights = guess_weights.maximum(sign_weights * is_clear)
            for phase, model in method.models.items():
                weights = guess_weights * (is_liquid == (phase == "liquid"))
                guesses.append(
                    (model.field, model.field.compute_input_jet(points, VALUE), values, weights)
                )
        input_jet = self.level.field.compute_input_jet(points, VALUE)
        arguments = input_jet, targets, level_weights, margins, sign_weights, guesses
        return {self.term: Sample(points, arguments)}

    def _compute_residuals(
        self,
        input_jet: Jet,
        targets: Tensor,
        weights: Tensor,
        margins: Tensor,
        sign_weights: Tensor,
        guesses: list[tuple[Field, Jet, Tensor, Tensor]],
    ) -> Residuals:
        values, signs = self.level.field(input_jet).value[..., 0], margins.sign()
        violations = signs * (signs * (margins - values)).relu()
        residuals = {GUIDE: weights * (values - targets) - sign_weights * violations}
        for phase, (field, jet, expected, factors) in zip(
            self.method.models, guesses, strict=False
        ):
            residuals[f"{phase}_{GUIDE}"] = factors * (field(jet).value[..., 0] - expected)
        return residuals
