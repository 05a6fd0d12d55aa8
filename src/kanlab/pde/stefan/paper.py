"""The first paper's Algorithm 2, in the problem's own units and on uniform random points."""

from typing import Any

import torch
from torch import Tensor

from kanlab.core.collocation import Sample
from kanlab.core.stage import Residuals, Stage
from kanlab.expressions.graph import ONE
from kanlab.numerics.jet import VALUE, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.lift import derive_distance_product, derive_lift, derive_scaled_inputs
from kanlab.pde.scaling import Scaling
from kanlab.pde.stefan.equations import StefanEquations
from kanlab.pde.stefan.method import StefanMethod, StefanStage


class PaperStefanMethod(StefanMethod):
    """u = lift + mask * network, and s = s0 + network, so the initial front is a loss term."""

    def create_fields(self, problem_data: StefanEquations, front_keys: dict[str, Any]) -> None:
        self.equations, domain = problem_data, problem_data.domain
        self.scaling = Scaling.create_identity(len(domain), problem_data.scaling.level)
        lift, inputs = derive_lift(domain, problem_data.boundary), derive_scaled_inputs(domain)
        mask = derive_distance_product(domain, list(problem_data.boundary))
        network = self.create_network("temperature", len(inputs), 1)
        self.temperature = Field(network, domain.names, inputs, lift, mask)
        network = self.create_network("front", len(inputs) - 1, 1, **front_keys)
        self.front = Field(network, domain.names[1:], inputs[1:], problem_data.initial_front, ONE)

    def create_stages(self) -> list[Stage]:
        return [PaperStefanStage(self)]


class PaperStefanStage(StefanStage):
    def sample_unit_points(self, streams: RandomStreams, count: int) -> Tensor:
        return streams.uniform(count, len(self.domain))

    def prepare_initial(self, points: Tensor) -> Sample:
        initial_front = evaluate_formulas([self.equations.initial_front], self.domain.names, points)
        points[..., :1] = points[..., :1].minimum(initial_front)
        front_jet = self.front.compute_input_jet(points[..., 1:], VALUE)
        return Sample(points, (front_jet, *super().prepare_initial(points).arguments))

    def compute_initial(self, *arguments: Any) -> Residuals:
        front_jet, *others = arguments
        temperature_error = super().compute_initial(*others)["initial"]
        front_error = self.front(front_jet).value - front_jet.value[..., :1]
        return {"initial": torch.cat([temperature_error, front_error], 2)}
