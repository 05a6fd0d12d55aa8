"""The default method for obstacle problems: locate the contact set, then sharpen its front."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanlab.config.validation import Count
from kanlab.core.method import MethodSetup
from kanlab.core.stage import Stage
from kanlab.pde.obstacle.candidates import Candidate, CandidatePair, CandidateStatus
from kanlab.pde.obstacle.contact import trace_contact
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.mesh_solution import solve_on_mesh
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.predictor import ObstaclePredictor
from kanlab.pde.obstacle.reference import NETWORK_CELLS, ObstacleReference, find_narrow_features
from kanlab.pde.obstacle.smooth_correction import add_gaussian_terms
from kanlab.pde.obstacle.stages import FinishStage, LocateStage, PairStage, SharpenStage
from kanlab.pde.obstacle.trial_solution import TrialFormulas
from kanlab.pde.reference import ReferenceSolverError
from kanlab.pde.slices import measure_front_error

# Thresholds on the RMS residual. The error is from a hundredth of it to about as large.
_FLOOR_RESIDUAL = 4e-4  # A network below it has reached its loss floor, and did not stall.
_RESOLVED_RESIDUAL = 1e-3  # Below it, the contact set is found and u has no singularity.
_SMOOTH_RESIDUAL = 0.1  # Above it, u has features that Gaussian terms cannot resolve.
_MIN_ACCURACY = {1: 1e-10, 2: 3e-7, 3: 1e-5}  # By dimension. The largest mesh is no better.


class SharpFrontMethod(ObstacleMethod):
    """Trains a global and a sharp candidate. A seed's solution is its lowest-scored candidate.

    For p != 2, a second pair in the mixed formulation serves the seeds that the first one fails.

    Args:
        points: Interior collocation points. None chooses them from the model's size.
        redraw: Steps between batches.
    """

    loss_terms = ("pde", "obstacle", "front", "stress", "seam", "flux")

    def __init__(
        self,
        problem_data: ObstacleEquations,
        setup: MethodSetup,
        *,
        points: Count | None,
        redraw: Count,
    ) -> None:
        super().__init__(setup)
        self.problem_data, self.scaling = problem_data, problem_data.scaling
        self.point_count = points
        self.resample_interval = redraw
        formulas = TrialFormulas(problem_data.rescaled)
        self.pairs: Any = nn.ModuleList(
            CandidatePair(self, problem_data, formulas, is_mixed)
            for is_mixed in ([False] if problem_data.p == 2 else [False, True])
        )

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for pair in self.pairs for candidate in pair.candidates]

    def create_stages(self) -> list[Stage]:
        stages: list[Stage] = []
        earlier_candidates: tuple[Candidate, ...] = ()
        for pair in self.pairs:
            arguments = self, pair, self.point_count
            locate = LocateStage(*arguments, earlier_candidates, pair is not self.pairs[-1])
            stages += [locate, SharpenStage(*arguments), FinishStage(*arguments)]
            earlier_candidates += pair.candidates
        for stage in stages:
            stage.resample_interval = self.resample_interval
        return stages

    def select_candidate(self, seed_index: int = 0) -> Candidate:
        """The scored candidate with the lowest score, or the first one if none is scored."""
        scored = [c for c in self.candidates if c.has_status(CandidateStatus.SCORED)[seed_index]]
        return min(scored, key=lambda c: float(c.score[seed_index]), default=self.candidates[0])

    def adapt(self, report_progress: Callable[[str], None]) -> None:
        """Add Gaussian terms if the solution is smooth, and finite elements if it needs them."""
        data = self.problem_data
        tolerance = self.setup.tolerance
        candidate = self.select_candidate()
        if (self.setup.max_refinements or 0) < 2:
            return
        pair = next(pair for pair in self.pairs if candidate in pair.candidates)
        is_scored = candidate.has_status(CandidateStatus.SCORED)
        residual = math.sqrt(candidate.score) if is_scored else math.inf
        is_accurate = residual <= tolerance / 3
        is_smooth = min(_FLOOR_RESIDUAL, 10 * tolerance) < residual < _SMOOTH_RESIDUAL
        if is_smooth and not pair.is_mixed and candidate.score.dtype == torch.float64:
            for change in add_gaussian_terms(self, pair, candidate, report_progress):
                self.network_error = self.network_error or change
                if change <= tolerance:
                    is_accurate |= residual < _RESOLVED_RESIDUAL
                    break
        cell_count = NETWORK_CELLS[len(data.domain)]
        if not is_accurate or find_narrow_features(data.rescaled, cell_count, tolerance / 100):
            with suppress(ReferenceSolverError):  # The verdict then judges the network alone.
                self._add_finite_elements(pair, report_progress)

    def _add_finite_elements(
        self, pair: CandidatePair, report_progress: Callable[[str], None]
    ) -> None:
        """A sharp network is arbitrary inside the contact set, so the global one is the base."""
        data = self.problem_data
        setup = self.setup
        base = pair.global_candidate.trial_solution.field
        solution = solve_on_mesh(
            data, setup, report_progress, base, _MIN_ACCURACY[len(data.domain)]
        )
        samples = solution.samples
        errors = self.get_predictor().evaluate(samples.points)[0] - samples.values
        error = samples.compute_norm(errors) / samples.error_scale
        limit = max(setup.tolerance / 8, 1.5 * samples.uncertainty / samples.error_scale)
        if not (error <= limit and self._matches_front(samples)):
            self.mesh_solution, self.network_error = solution, max(error, self.network_error or 0)

    def _matches_front(self, samples: ObstacleReference) -> bool:
        data, indices = self.problem_data, range(len(self.problem_data.obstacles))
        actual = [trace_contact(data, index, self, samples).interface for index in indices]
        expected = list(map(samples.get_interface, indices))
        distance = measure_front_error(data.domain, actual, expected)[0]
        limit = self.setup.front_tolerance * data.domain.size.max()
        return bool(distance <= np.clip(1.5 * samples.front_uncertainty, limit / 3, limit / 1.5))

    def describe_local_terms(self) -> dict[str, Any] | None:
        gaussians = self.select_candidate().trial_solution.field.gaussians
        if self.mesh_solution or gaussians is None:
            return super().describe_local_terms()
        return {"kind": "gaussian", "count": gaussians.size}

    def get_predictor(self, seed_index: int = 0) -> ObstaclePredictor:
        if self.mesh_solution:
            return self.mesh_solution.predictor
        return self.select_candidate(seed_index).get_predictor()

    def get_stage_predictor(self, stage: Stage) -> ObstaclePredictor:
        assert isinstance(stage, PairStage)
        return stage.candidate.get_predictor()

    def get_solution_modules(self) -> list[nn.Module]:
        return [self.select_candidate()]

    def classify_contact(self, points: Tensor) -> Tensor:
        return self.select_candidate().classify_contact(self.scaling.scale_points(points))

    def sample_collocation_points(self) -> np.ndarray:
        selected = self.select_candidate()
        stages = [stage for stage in self.create_stages() if isinstance(stage, PairStage)]
        stage = [stage for stage in stages if stage.candidate is selected][-1]
        return self.scaling.unscale_points(stage.sample_interior_points())
