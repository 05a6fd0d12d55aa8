"""The stages: locate the contact set, sharpen its front, or finish without a sharp front."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from kanlab.core.collocation import Batch, ResidualTerm, Sample
from kanlab.core.method import Method
from kanlab.core.stage import Residuals
from kanlab.numerics.jet import VALUE, Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.general.residuals import RATE_FACTOR, GeneralStage
from kanlab.pde.inverse.inference import limit_equation_outliers, update_penalties
from kanlab.pde.level_network import SEARCH_COUNT, FrontSample, displace_points
from kanlab.pde.obstacle.general.candidates import Candidate
from kanlab.pde.obstacle.general.predictor import CLEAR_LEVEL
from kanlab.pde.points import VALIDATION_COUNT

_SMOOTH_SCORE = 1e-8  # A global candidate below this needs no more training.
_GAP_ERROR = 0.01  # Over the RMS residual and the mask.
_MIN_FORCE = 1e-12  # Where contact needs less, u solves the equation and counts as free.
_MAX_DISPLACEMENT = 0.25  # Of a front in one update, in diffusion lengths.
_CLEAR_GAP = 0.3  # Over the force. The front is then most of a diffusion length away.
_MARGIN = 0.01
_FINAL_MOVES = 4
_MAX_DELAY = 0.1


class CandidateStage(GeneralStage):
    warmup_steps = 10

    def __init__(
        self, method: Method, candidate: Candidate, rival: Candidate, point_count: int | None
    ) -> None:
        super().__init__(method, candidate.problem_data, candidate, point_count, method.setup.loss)
        self.candidate, self.rival = candidate, rival
        self.terms += self.inverse.create_terms(self.predict_values)
        if method.setup.max_refinements is not None:  # A comparison of models has no such floor.
            self.loss_floor_factor = 3e5 * method.setup.loss_floor_scale

    def predict_values(self, points: Tensor) -> Tensor:
        return self.field.evaluate(points)

    def update_state(self, step: int) -> None:
        update_penalties(self, self.inverse, step)

    def estimate_gap_error(self, candidate: Candidate, points: Tensor) -> Tensor:
        mask = evaluate_formulas([self.formulas.mask], self.domain.names, points)[..., 0]
        return _GAP_ERROR * candidate.score.sqrt().unsqueeze(1) * mask

    def _classify_by_force(self, index: int, points: Tensor) -> Tensor:
        """A smooth network's force rises gradually at the front, where it has half its value."""
        side = list(self.equations.obstacles)[index]
        u, force = self.candidate.apply_operator(*self.candidate.prepare_operator(points))
        expected = self.candidate.evaluate_force(index, points)
        gap = side * (u.value[..., 0] - self.evaluate_obstacles(points)[..., index])
        is_pressed = (2 * side * force / self.evaluate_rate(points) > expected) & (
            gap < expected / 10
        )
        # Soon after the start, the force can be smaller than the residual.
        noise = self.estimate_gap_error(self.candidate, points)
        is_flat = (gap < noise) & (expected < 100 * noise)
        return (expected > _MIN_FORCE) & (is_pressed | is_flat)

    @contextmanager
    def _change_levels(self, mask: Tensor) -> Iterator[None]:
        """Afterwards, restore the levels of the seeds that are not in `mask`."""
        previous = copy.deepcopy(self.candidate.levels.state_dict())
        yield
        for name, values in self.candidate.levels.state_dict().items():
            values[~mask] = previous[name][~mask]

    def trace_contact(self, mask: Tensor) -> None:
        """For the seeds in `mask`, fit the levels to the contact set of a global network."""
        with self._change_levels(mask):
            for index, level in enumerate(self.candidate.levels):
                contains = partial(self._classify_by_force, index)
                level.trace(contains, self.sample_points, 2 * self.surface_point_count, self.seeds)


class LocateStage(CandidateStage):
    """A short run of the global candidate, which gives the initial contact set."""

    name = stream_id = "locate"
    budget_fraction, max_steps, plateau_factor, uses_refinement = 0.3, 100, 0.6, False

    def __init__(
        self, method: Method, candidate: Candidate, rival: Candidate, point_count: int | None
    ) -> None:
        super().__init__(method, candidate, rival, point_count)
        self.loss_floor_factor = 3e9

    def update_state(self, step: int) -> None:
        self.inverse.reduce_weight(step / self.warmup_steps)
        super().update_state(step)

    def finalize(self) -> None:
        self.inverse.reduce_weight(math.inf)
        self.candidate.score.copy_(self.compute_score())
        self.trace_contact(self.candidate.score.isfinite())


class SharpenStage(CandidateStage):
    """The equation on the free side of each level, and u = obstacle on the front.

    The free side has a smooth continuation, whose gap has a minimum of zero on the front. So before
    each batch, points of the front move to that minimum, and the level is fitted to them. An error
    in their positions causes only its square in u.
    """

    name = stream_id = "sharpen"
    budget_fraction, plateau_factor, is_optional = 0.85, 1.5, True

    def __init__(
        self, method: Method, candidate: Candidate, rival: Candidate, point_count: int | None
    ) -> None:
        super().__init__(method, candidate, rival, point_count)
        self.fronts: list[FrontSample] = []
        weights = {"front": self.loss_weights["front"]}
        self.terms.append(ResidualTerm(self._prepare_front, self._compute_front, weights))

    def _is_eligible(self) -> Tensor:
        points = self.sample_points(RandomStreams(self.seeds, "score"), VALIDATION_COUNT)
        return ~self.rival.classify_free(points).all(1) & (self.rival.score > _SMOOTH_SCORE)

    def initialize(self) -> Tensor:
        self.candidate.levels.load_state_dict(self.rival.levels.state_dict())
        self.field.load_state_dict(self.rival.field.state_dict())
        self.inverse.load_state_dict(self.rival.inverse.state_dict())
        return self._is_eligible()

    def get_support_mask(self, points: Tensor) -> Tensor:
        return self.candidate.classify_free(points)

    def apply_constraints(self, force: Tensor, u: Jet, obstacles: Tensor) -> Tensor:
        return force

    def predict_values(self, points: Tensor) -> Tensor:
        u, obstacles = self.field.evaluate(points), self.evaluate_obstacles(points)
        for level, obstacle in zip(self.candidate.levels, obstacles.unbind(2), strict=True):
            u = torch.where(level.contains(points), obstacle, u)
        return u

    def _sample_front(self, index: int, zeros: FrontSample, is_moving: bool) -> FrontSample:
        """The level's `zeros`, or else the gap's minimum next to each."""
        points, weights = zeros
        if is_moving:
            state = self.candidate.compute_front_state(index, points)
            shifts = state.displacements.nan_to_num(0) / _MAX_DISPLACEMENT
            points = displace_points(
                points, _MAX_DISPLACEMENT * shifts.clamp(-1, 1), state.directions
            )
            if self.domain.has_time:
                delays = state.delays.clamp(-_MAX_DELAY, _MAX_DELAY)
                points[..., len(self.domain.space)] += delays * state.durations
            weights = weights * (1 / (1 + shifts.square())).clamp(min=0.01)
        weights = weights * (self._find_margins(index, points) == 0)
        is_inside = self.domain.contains_points(points.cpu().double()).to(points.device)
        points = points.clamp(*map(self.to_tensor, (self.domain.low, self.domain.high)))
        return FrontSample(points, weights * is_inside)

    def _find_margins(self, index: int, points: Tensor) -> Tensor:
        """Positive where the global candidate is clearly free, negative in contact, else 0."""
        forces = self.candidate.evaluate_force(index, points)
        gaps = self._compute_gaps(self.rival, points)[..., index]
        noise = self.estimate_gap_error(self.rival, points)
        is_free = gaps > _CLEAR_GAP * forces.abs() + 3 * noise
        is_deep = self.rival.levels[index].field.evaluate(points) < -CLEAR_LEVEL
        return _MARGIN * torch.where(is_free | (forces <= _MIN_FORCE), 1, -is_deep.to(points))

    def _update_fronts(self, streams: RandomStreams, is_moving: bool, moves_levels: bool) -> None:
        """A level may gain zeros far from the front. Those are removed, and never imposed."""
        points, self.fronts = self.sample_points(streams, SEARCH_COUNT), []
        for index, level in enumerate(self.candidate.levels):
            zeros = level.find_zeros(points, 2 * self.surface_point_count)
            self.fronts.append(front := self._sample_front(index, zeros, is_moving))
            if moves_levels:
                anchors = torch.cat([points, front.points], 1)
                level.move(zeros.points, front, anchors, self._find_margins(index, anchors))

    def _is_early(self, step: int) -> bool:
        return step < 4 * self.warmup_steps

    def update_state(self, step: int) -> None:
        """The front is fixed for `warmup_steps`. Once it has settled, the levels lag behind."""
        is_moving, is_early = step >= self.warmup_steps, self._is_early(step)
        interval = max(1, self.warmup_steps // self.resample_interval // 2) * (1 if is_early else 3)
        is_due = step // self.resample_interval % interval == 0
        self._update_fronts(
            RandomStreams(self.seeds, "front", step), is_moving, is_moving and is_due
        )
        super().update_state(step)

    def sample_batch(self, step: int) -> Batch:
        """Early outliers show where the front is wrong. Late ones lie in slivers beside it."""
        batch = super().sample_batch(step)
        return batch if self._is_early(step) else limit_equation_outliers(batch)[0]

    def _compute_gaps(self, candidate: Candidate, points: Tensor) -> Tensor:
        """[seeds, n, obstacles]"""
        gaps = candidate.field.evaluate(points).unsqueeze(2) - candidate.inverse.evaluate(
            [*self.equations.obstacles.values()], points
        )
        return gaps * gaps.new_tensor(list(self.equations.obstacles))

    def _prepare_front(self, streams: RandomStreams) -> Sample | None:
        if not self.fronts:
            return None
        points, trust = (torch.cat(parts, 1) for parts in zip(*self.fronts, strict=True))
        weights = trust / self.formulas.amplitude
        return Sample(points, (points, self.field.compute_input_jet(points, VALUE), weights))

    def _compute_front(self, points: Tensor, input_jet: Jet, weights: Tensor) -> Residuals:
        parts = self.evaluate_obstacles(points).chunk(len(self.equations.obstacles), 1)
        obstacles = torch.cat([part[..., index] for index, part in enumerate(parts)], 1)
        return {"front": weights * (self.field(input_jet).value[..., 0] - obstacles)}

    def _compute_violation(self) -> Tensor:
        """The loss of penetrating an obstacle on the free side, and of being pulled in contact."""
        points = self.sample_points(RandomStreams(self.seeds, "violation"), VALIDATION_COUNT)
        depths = self._compute_gaps(self.candidate, points) * self.get_support_mask(
            points
        ).unsqueeze(2)
        total = self.loss_weights["obstacle"] * depths.clamp(max=0).square().sum(2)
        for index, level in enumerate(self.candidate.levels):
            forces = self.candidate.evaluate_force(index, points) * level.contains(points)
            total += (RATE_FACTOR * forces.clamp(max=0)).square()
        return total.mean(1) / self.formulas.amplitude**2

    def finalize(self) -> None:
        if not (is_trained := self._is_eligible()).any():
            return
        with self._change_levels(is_trained):
            for count in range(_FINAL_MOVES + 1):
                self._update_fronts(
                    RandomStreams(self.seeds, "score", count), True, count < _FINAL_MOVES
                )
        score = self.compute_score() + self._compute_violation()
        self.candidate.score.copy_(torch.where(is_trained & score.isfinite(), score, torch.inf))


class FinishStage(CandidateStage):
    """More steps of the global candidate, unless the sharp one is better."""

    name = stream_id = "finish"
    plateau_factor = 1.0

    def initialize(self) -> Tensor:
        score = self.candidate.score
        return (score > _SMOOTH_SCORE) & (self.rival.score > score)

    def finalize(self) -> None:
        if (is_trained := self.initialize()).any():
            self.candidate.score.copy_(self.compute_score())
            self.trace_contact(is_trained)
