"""The first paper's Algorithm 1: a penalty on each of the three conditions."""

import numpy as np
from torch import Tensor

from kanlab.config.validation import Count
from kanlab.core.collocation import CollocationStage, ResidualTerm, Sample
from kanlab.core.method import MethodSetup
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, Stage
from kanlab.errors import UserError
from kanlab.expressions.parser import Formula, Scope
from kanlab.numerics.jet import Channels, Jet, evaluate_formula_jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.lift import derive_distance_product, derive_lift, derive_scaled_inputs
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.predictor import ObstaclePredictor
from kanlab.pde.obstacle.trial_solution import compute_p_laplacian, get_second_order_channels
from kanlab.pde.scaling import Scaling


class PenaltyMethod(ObstacleMethod):
    """u = lift + mask * network, in the problem's own units, on new random points every step.

    `lift` replaces the blend of the boundary values with a formula over the coordinates and
    `let`. The paper's released code puts the exact solution there.
    """

    loss_terms = ("pde", "obstacle", "complementarity")

    def __init__(
        self,
        problem_data: ObstacleEquations,
        setup: MethodSetup,
        *,
        points: Count,
        lift: Formula | None = None,
        let: dict[str, Formula] | None = None,
    ) -> None:
        super().__init__(setup)
        is_box = not (problem_data.domain.region or problem_data.periodic_axes)
        if problem_data.flux or not is_box or len(problem_data.obstacles) != 1:
            raise UserError(
                "method=obstacle_paper handles one obstacle, and no region, flux or periodic face. "
                "Use the default method for this problem."
            )
        self.problem_data, self.point_count, domain = problem_data, points, problem_data.domain
        self.has_given_lift = lift is not None
        self.channels = get_second_order_channels(problem_data)
        ((self.side, self.obstacle),) = problem_data.obstacles.items()
        lift_formula = derive_lift(
            domain, {face: problem_data.boundary[face] for face in domain.faces}
        )
        if lift is not None:
            lift_formula = Scope("problem.domain", domain.names, let or {}).parse("lift", lift)
        network = self.create_network("field", len(domain), 1)
        self.field = Field(
            network,
            domain.names,
            derive_scaled_inputs(domain),
            lift_formula,
            derive_distance_product(domain, domain.faces),
        )

    def list_notes(self) -> list[str]:
        if not self.has_given_lift:
            return []
        return [
            "As in the paper's released code, training started from the exact solution "
            "(method.lift), so the errors do not measure a solver."
        ]

    def create_stages(self) -> list[Stage]:
        return [PenaltyStage(self)]

    def prepare_sample(self, points: Tensor) -> Sample:
        data, names = self.problem_data, self.problem_data.domain.names
        input_jet = self.field.compute_input_jet(points, self.channels)
        coefficient = evaluate_formula_jet([data.coefficient], names, points, Channels(len(names)))
        source, obstacle = evaluate_formulas([data.source, self.obstacle], names, points).unbind(2)
        return Sample(points, (input_jet, coefficient, source, obstacle))

    def compute_violations(
        self, input_jet: Jet, coefficient: Jet, source: Tensor, obstacle: Tensor
    ) -> Residuals:
        u = self.field(input_jet)
        force = self.side * (-compute_p_laplacian(u, coefficient, self.problem_data.p) - source)
        gap = self.side * (u.value[..., 0] - obstacle)
        return {"pde": (-force).relu(), "obstacle": (-gap).relu(), "complementarity": gap * force}

    def get_predictor(self, seed_index: int = 0) -> ObstaclePredictor:
        domain, obstacles = self.problem_data.domain, self.problem_data.obstacles
        return ObstaclePredictor(
            domain, Scaling.create_identity(len(domain)), self.field, obstacles
        )

    def classify_contact(self, points: Tensor) -> Tensor:
        # Only the gap is used: the force is noisy, and zero for the paper's piecewise linear edges.
        obstacle = evaluate_formulas([self.obstacle], self.problem_data.domain.names, points)
        gap = self.side * (self.field.evaluate(points).unsqueeze(2) - obstacle)
        return gap < 1e-4 * self.problem_data.scaling.height

    def sample_collocation_points(self) -> np.ndarray:
        return PenaltyStage(self).sample_interior_points()


class PenaltyStage(CollocationStage):
    name, stream_id = "penalise", "penalise"

    def __init__(self, method: PenaltyMethod) -> None:
        super().__init__(ParameterSet(method), method.seeds)
        self.method, self.domain = method, method.problem_data.domain
        self.estimated_row_count = 3 * method.point_count
        self.terms = [ResidualTerm(self._sample, method.compute_violations, method.setup.loss)]

    def _sample(self, streams: RandomStreams) -> Sample:
        points = self.domain.sample_interior(streams, self.method.point_count, "uniform")
        return self.method.prepare_sample(self.method.to_tensor(points))

    def describe_point(self, point: np.ndarray) -> str:
        return self.domain.coordinates.describe_point(point)
