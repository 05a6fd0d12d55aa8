"""Adaptive finite elements without a network, as a method to compare with."""

from collections.abc import Callable
from dataclasses import replace

from kanlab.core.method import MethodSetup
from kanlab.core.stage import Stage
from kanlab.errors import UserError
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.mesh_solution import solve_on_mesh
from kanlab.pde.obstacle.method import ObstacleMethod
from kanlab.pde.obstacle.predictor import ObstaclePredictor


class FiniteElementMethod(ObstacleMethod):
    """It has no weights and no stages, and every seed has the same result."""

    loss_terms = ()

    def __init__(self, problem_data: ObstacleEquations, setup: MethodSetup) -> None:
        super().__init__(replace(setup, loss={}))
        self.problem_data = problem_data
        if setup.max_refinements is None:
            raise UserError("adapt=false: method=finite_element always adapts its mesh.")

    def create_stages(self) -> list[Stage]:
        return []

    def adapt(self, report_progress: Callable[[str], None]) -> None:
        self.mesh_solution = solve_on_mesh(self.problem_data, self.setup, report_progress)

    def get_predictor(self, seed_index: int = 0) -> ObstaclePredictor:
        assert self.mesh_solution is not None
        return self.mesh_solution.predictor
