"""The default method for obstacle problems on which no mesh is built."""

import copy
from collections.abc import Callable

from torch import nn

from kanlab.config.validation import Count
from kanlab.core.least_squares import STEP_OFFSET, continue_training, take_damped_step
from kanlab.core.method import Method, MethodSetup
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Stage
from kanlab.numerics.random import RandomStreams
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.trial_solution import TrialFormulas
from kanlab.pde.inverse.estimates import Estimates, estimate_unknowns
from kanlab.pde.obstacle.general.candidates import Candidate
from kanlab.pde.obstacle.general.predictor import GeneralPredictor
from kanlab.pde.obstacle.general.stages import (
    CandidateStage,
    FinishStage,
    LocateStage,
    SharpenStage,
)
from kanlab.pde.obstacle.sharp import SharpFrontMethod
from kanlab.pde.reference import get_error_scale
from kanlab.support import interrupts

_GRID_FACTORS, _MAX_REFINED_SIZE, _MIN_REFINEMENT_STEPS = (3, 2), 2300, 13
_POLISH_SCORE, _POLISH_COUNT, _POLISH_STEPS = 3e-6, 16_000, 5
_SHARP_PREFERENCE = 4  # A global candidate's score understates its front's error.
_ERROR_FACTOR = 0.015  # Of the RMS residual. The true ratio is from 0.005 to 0.05.


class LevelNetworkMethod(Method):
    """As `SharpFrontMethod`, with a network instead of each level set's grid."""

    loss_terms = SharpFrontMethod.loss_terms
    refined_grid: int | None = None
    estimates: Estimates | None = None

    def __init__(
        self,
        problem_data: GeneralEquations,
        setup: MethodSetup,
        *,
        points: Count | None,
        redraw: Count,
    ) -> None:
        super().__init__(setup)
        self.problem_data, self.point_count, self.resample_interval = problem_data, points, redraw
        formulas = TrialFormulas(problem_data.rescaled)
        self.global_candidate = Candidate(self, "global", problem_data, formulas)
        self.sharp_candidate = Candidate(self, "sharp", problem_data, formulas)

    def create_stages(self) -> list[Stage]:
        pair = self.global_candidate, self.sharp_candidate
        stages: list[Stage] = [
            LocateStage(self, *pair, self.point_count),
            SharpenStage(self, *pair[::-1], self.point_count),
            FinishStage(self, *pair, self.point_count),
        ]
        for stage in stages:
            stage.resample_interval = self.resample_interval
        return stages

    def select_candidate(self, seed_index: int = 0) -> Candidate:
        smooth, sharp = self.global_candidate, self.sharp_candidate
        is_sharp = sharp.score[seed_index] < _SHARP_PREFERENCE * smooth.score[seed_index]
        return sharp if is_sharp else smooth

    def adapt(self, report_progress: Callable[[str], None]) -> None:
        """Continue on finer spline grids while the residual suggests an error above `tolerance`."""
        grid = max([self.setup.model.get("grid", 0), *self.setup.model.get("refine", ())])
        step_count = 2 * (self.setup.max_refinements or 0) // 3
        candidate = self.select_candidate()
        for factor in _GRID_FACTORS if grid and step_count >= _MIN_REFINEMENT_STEPS else ():
            grid *= factor
            if not self._estimate_error(candidate) > self.setup.tolerance:
                break
            previous = copy.deepcopy(candidate.state_dict())
            candidate.field.network.refine(grid)
            if (size := ParameterSet(candidate.field).final_size) <= _MAX_REFINED_SIZE:
                report_progress(f"refining: model.grid={grid}")
                self._train_further(candidate, self.point_count or 3 * size, step_count)
            if not candidate.score < previous["score"]:
                candidate.load_state_dict(previous)
                break
            self.refined_grid = grid
        if step_count >= _MIN_REFINEMENT_STEPS and candidate.score > _POLISH_SCORE:
            self._polish(candidate)

    def _polish(self, candidate: Candidate) -> None:
        """A few steps on one large, uniform batch remove the error that small batches cause."""
        previous, stage = (
            copy.deepcopy(candidate.state_dict()),
            self._create_last_stage(candidate, _POLISH_COUNT),
        )
        stage.update_state(STEP_OFFSET)
        batch = stage.sample_uniform_batch(RandomStreams(self.seeds, "polish"), _POLISH_COUNT)
        damping = self.to_tensor([1e-6])
        for _ in range(_POLISH_STEPS):
            interrupts.raise_if_interrupted()
            damping = take_damped_step(stage, batch, damping).damping
        self._create_last_stage(candidate, self.point_count).finalize()
        if not candidate.score < previous["score"]:
            candidate.load_state_dict(previous)

    def _estimate_error(self, candidate: Candidate) -> float:
        """A rough `nrmse`."""
        data = self.problem_data
        deviation = self._create_predictor(candidate).evaluate(data.points).std()
        error = (
            _ERROR_FACTOR
            * candidate.score.sqrt()
            * candidate.formulas.amplitude
            * data.scaling.height
        )
        return float(error) / get_error_scale(float(deviation), data.scaling.height)

    def _train_further(self, candidate: Candidate, point_count: int, step_count: int) -> None:
        stage = self._create_last_stage(candidate, point_count)
        stage.resample_interval = 2 * self.resample_interval
        continue_training(stage, step_count)

    def postprocess(self) -> None:
        if (candidate := self.select_candidate()).inverse.unknowns:
            stage = self._create_last_stage(candidate, self.point_count)
            stage.update_state(0)
            self.estimates = estimate_unknowns(stage, candidate.inverse, self.problem_data.scaling)

    def _create_last_stage(self, candidate: Candidate, point_count: int | None) -> CandidateStage:
        if candidate is self.sharp_candidate:
            return SharpenStage(self, candidate, self.global_candidate, point_count)
        return FinishStage(self, candidate, self.sharp_candidate, point_count)

    def list_notes(self) -> list[str]:
        note = f"The grid was refined to {self.refined_grid}. To compare models, set adapt=false."
        return [note] if self.refined_grid else []

    def _create_predictor(self, candidate: Candidate) -> GeneralPredictor:
        data = self.problem_data
        return GeneralPredictor(
            data.domain,
            data.scaling,
            candidate.field,
            (
                data.substitute_unknowns(self.estimates.formulas)
                if self.estimates
                else data.nominal
            ).obstacles,
            [level.field for level in candidate.levels],
            [
                level.field
                for level in self.global_candidate.levels
                if candidate is self.sharp_candidate
            ],
        )

    def get_predictor(self, seed_index: int = 0) -> GeneralPredictor:
        return self._create_predictor(self.select_candidate(seed_index))

    def get_stage_predictor(self, stage: Stage) -> GeneralPredictor:
        assert isinstance(stage, CandidateStage)
        return self._create_predictor(stage.candidate)

    def get_solution_modules(self) -> list[nn.Module]:
        return [self.select_candidate()]
