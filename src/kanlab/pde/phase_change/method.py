"""The method for phase change: a network for each phase, and one whose zero set is the front."""

from typing import Any

from torch import nn

from kanlab.config.validation import Count
from kanlab.core.best_weights import BestWeights
from kanlab.core.method import Method, MethodSetup
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Stage
from kanlab.expressions.graph import ONE
from kanlab.pde.field import Field
from kanlab.pde.general.field_model import FieldModel
from kanlab.pde.general.trial_solution import TrialFormulas
from kanlab.pde.inverse.estimates import Estimates, estimate_unknowns
from kanlab.pde.inverse.model import InverseModel
from kanlab.pde.level_network import LevelNetwork
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.initial_guess import compute_guess
from kanlab.pde.phase_change.predictor import PhasePredictor
from kanlab.pde.phase_change.stage import PhaseStage


class PhaseChangeMethod(Method):
    """Each phase's field continues smoothly through the front.

    Args:
        points: Interior collocation points in each phase. None chooses them from the model's size.
        edge_points: Points on the front.
        redraw: Steps between batches.
        front: The model's keys that differ for the front's network.
    """

    loss_terms = ("heat", "initial", "interface", "stefan", "flux")
    estimates: Estimates | None = None

    def __init__(
        self,
        problem_data: PhaseEquations,
        setup: MethodSetup,
        *,
        points: Count | None,
        edge_points: Count | None,
        redraw: Count,
        front: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(setup)
        self.problem_data, self.equations = problem_data, (equations := problem_data.rescaled)
        self.point_count, self.edge_point_count, self.resample_interval = (
            points,
            edge_points,
            redraw,
        )
        self.guess, events = compute_guess(equations.nominal), []
        if self.can_follow_guess and self.guess.events:
            self.guess = self.guess.refined
            events = self.guess.events
        self.follows_guess = bool(events and setup.max_refinements)
        self.formulas = formulas = TrialFormulas(equations.mean, events)
        self.inverse = InverseModel(equations.mean.inverse, equations.domain, self.seeds)
        self.models: Any = nn.ModuleDict(
            {
                phase: FieldModel(
                    self, phase, equations.get_heat_equations(phase), formulas, self.inverse
                )
                for phase in equations.materials
            }
        )
        self.rate = equations.mean.rate * formulas.rate_factor
        metric = [[entry / self.rate for entry in row] for row in equations.mean.diffusion]
        network = self.create_network("front", len(formulas.inputs), 1, **(front or {}))
        field = Field(network, equations.domain.names, formulas.inputs, ONE, ONE)
        self.level = LevelNetwork(field, metric, formulas.importance, len(self.seeds))
        fields: list[Any] = [model.field for model in self.models.values()]
        self.best = BestWeights(ParameterSet(*fields, self.level.field, self.inverse))

    def create_stages(self) -> list[Stage]:
        return [PhaseStage(self)]

    @property
    def can_follow_guess(self) -> bool:
        """Unknowns or an unstable front make the guess a solution of another problem."""
        return not (self.equations.mean.inverse.unknowns or self.guess.is_unstable)

    def postprocess(self) -> None:
        if self.inverse.unknowns:
            stage = PhaseStage(self)
            stage.is_moving = True
            self.estimates = estimate_unknowns(stage, self.inverse, self.problem_data.mean.scaling)

    def get_fitted_data(self) -> PhaseEquations:
        data = self.problem_data
        return data.substitute_unknowns(self.estimates.formulas) if self.estimates else data.nominal

    def get_predictor(self, seed_index: int = 0) -> PhasePredictor:
        fields = {phase: model.field for phase, model in self.models.items()}
        melting_point, mean = self.get_fitted_data().melting_point, self.problem_data.mean
        return PhasePredictor(mean.domain, mean.scaling, fields, self.level.field, melting_point)

    def list_notes(self) -> list[str]:
        if self.follows_guess:
            return [
                "A piece of a phase appears or vanishes, so the networks were also fitted to an "
                "enthalpy solution. To compare models, set adapt=false."
            ]
        return ["The networks started from a coarse enthalpy solution."]
