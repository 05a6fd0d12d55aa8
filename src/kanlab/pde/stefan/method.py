"""The networks and residuals that both methods for Stefan problems share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.config.registry import bind_component
from kanlab.config.validation import Count, validate_arguments
from kanlab.core.collocation import CollocationStage, ResidualTerm, Sample
from kanlab.core.method import Method, MethodSetup
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals
from kanlab.expressions.graph import ONE
from kanlab.geometry.domain import Face
from kanlab.geometry.graph_interface import map_below_graph
from kanlab.geometry.sampling import estimate_collocation_count
from kanlab.network import Network
from kanlab.numerics.jet import VALUE, Channels, Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.scaling import Scaling
from kanlab.pde.stefan.equations import StefanEquations
from kanlab.pde.stefan.predictor import StefanPredictor

_FRONT = Face(0, 1)  # Its image under the map to the phase is the front.


class StefanMethod(Method):
    """One field for the temperature u(x, y, t), and one for the front x = s(y, t).

    Args:
        points: Interior collocation points. None chooses them from the model's size.
        edge_points: Points on the front, at the initial time, and on each face with a flux.
        redraw: Steps between batches.
        front: The model's keys that differ for the front's network.
    """

    loss_terms = ("heat", "initial", "interface", "stefan", "flux")
    scaling: Scaling
    equations: StefanEquations
    """In the units of `scaling`."""
    temperature: Field
    front: Field

    def __init__(
        self,
        problem_data: StefanEquations,
        setup: MethodSetup,
        *,
        points: Count | None,
        edge_points: Count | None,
        redraw: Count,
        front: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(setup)
        self.problem_data, self.resample_interval = problem_data, redraw
        self.point_count, self.edge_point_count = points, edge_points
        if front:
            model = bind_component("model", setup.model, Network)
            validate_arguments("method.front", model.func, model.keywords | front)
        self.create_fields(problem_data, front or {})

    def create_fields(self, problem_data: StefanEquations, front_keys: dict[str, Any]) -> None:
        """Set `scaling`, `equations`, `temperature` and `front`."""
        raise NotImplementedError

    def get_predictor(self, seed_index: int = 0) -> StefanPredictor:
        data, offset = self.problem_data, self.problem_data.melting_point - self.scaling.level
        return StefanPredictor(data.domain, self.scaling, self.temperature, self.front, offset)


class StefanStage(CollocationStage):
    name = stream_id = "melt"
    heat_scale = stefan_scale = ONE
    """The typical sizes of those two residuals."""

    def __init__(self, method: StefanMethod) -> None:
        super().__init__(ParameterSet(method), method.seeds)
        self.method, self.resample_interval = method, method.resample_interval
        self.temperature, self.front = method.temperature, method.front
        self.equations, self.domain = method.equations, method.equations.domain
        space, weights = self.equations.space_dimension, method.setup.loss
        dimension = len(self.domain) - 1
        self.laplacian_channels = Channels.laplacian(space + 1, space)
        self.slope_channels = Channels(space)
        default_count = estimate_collocation_count(self.parameters.final_size, dimension) * 2 // 3
        self.point_count = method.point_count or default_count
        default_count = self.point_count // (12 if dimension == 1 else 3) + 1
        self.edge_point_count = method.edge_point_count or default_count
        edge_count = 3 + len(self.equations.flux)
        self.estimated_row_count = self.point_count + edge_count * self.edge_point_count
        terms = [
            (self.sample_heat, self.compute_heat, ["heat"]),
            (self.sample_initial, self.compute_initial, ["initial"]),
            (self._sample_front, self._compute_front, ["interface", "stefan"]),
            *[(self._sample_flux, self._compute_flux, ["flux"])] * bool(self.equations.flux),
        ]
        self.terms = [
            ResidualTerm(sampler, operator, {name: weights[name] for name in names})
            for sampler, operator, names in terms
        ]

    def describe_point(self, point: np.ndarray) -> str:
        return self.domain.coordinates.describe_point(self.method.scaling.unscale_points(point))

    def sample_unit_points(self, streams: RandomStreams, count: int) -> Tensor:
        """Points [seeds, count, d] of the unit cube."""
        raise NotImplementedError

    def compute_time_weights(self, points: Tensor, power: float) -> Tensor:
        """Weights [seeds, n] for a residual that can grow as t^-power."""
        return torch.ones_like(points[..., -1])

    def sample_phase(self, streams: RandomStreams, count: int, face: Face | None = None) -> Tensor:
        """Points [seeds, count, d] in the current phase, or on one of its faces."""
        domain, unit = self.domain, self.sample_unit_points(streams, count)
        if face is not None:
            unit[..., face.axis] = face.side
        points = torch.from_numpy(domain.low) + torch.from_numpy(domain.size) * unit
        points = self.method.to_tensor(points)
        thickness = (self.front.evaluate(points[..., 1:]) - domain.low[0]).nan_to_num()
        return map_below_graph(domain, points, thickness.clamp(0, 2 * domain.size[0]))

    def prepare_heat(self, points: Tensor) -> Sample:
        formulas = self.equations.source, self.equations.diffusivity, self.heat_scale
        source, diffusivity, scale = evaluate_formulas(formulas, self.domain.names, points).unbind(
            2
        )
        input_jet = self.temperature.compute_input_jet(points, self.laplacian_channels)
        weights = self.compute_time_weights(points, 1) / scale
        return Sample(points, (input_jet, source, diffusivity, weights))

    def sample_heat(self, streams: RandomStreams) -> Sample:
        return self.prepare_heat(self.sample_phase(streams, self.point_count))

    def compute_heat(
        self, input_jet: Jet, source: Tensor, diffusivity: Tensor, weights: Tensor
    ) -> Residuals:
        u = self.temperature(input_jet)
        diffusion = diffusivity * u.second[:, :, 0, 0]
        return {"heat": (u.first[:, :, -1, 0] - diffusion - source) * weights}

    def sample_initial(self, streams: RandomStreams) -> Sample:
        face = Face(self.equations.space_dimension, 0)
        return self.prepare_initial(self.sample_phase(streams, self.edge_point_count, face))

    def prepare_initial(self, points: Tensor) -> Sample:
        has_thickness = (points[..., :1] > self.domain.low[0] + 1e-9).to(points.dtype)
        expected = evaluate_formulas([self.equations.initial], self.domain.names, points)
        input_jet = self.temperature.compute_input_jet(points, VALUE)
        return Sample(points, (input_jet, expected, has_thickness))

    def compute_initial(self, *arguments: Any) -> Residuals:
        input_jet, expected, has_thickness = arguments
        return {"initial": (self.temperature(input_jet).value - expected) * has_thickness}

    def _sample_front(self, streams: RandomStreams) -> Sample:
        points = self.sample_phase(streams, self.edge_point_count, _FRONT)
        input_jet = self.front.compute_input_jet(points[..., 1:], self.slope_channels)
        formulas = self.equations.signed_latent_heat, self.equations.diffusivity, self.stefan_scale
        latent_heat, diffusivity, scale = evaluate_formulas(
            formulas, self.domain.names, points
        ).unbind(2)
        weights = self.compute_time_weights(points, 0.5) / scale
        return Sample(points, (points[..., 1:], input_jet, latent_heat, diffusivity, weights))

    def _compute_front(
        self,
        points: Tensor,
        input_jet: Jet,
        latent_heat: Tensor,
        diffusivity: Tensor,
        weights: Tensor,
    ) -> Residuals:
        """`points` are (y, t). The temperature's points depend on the front's weights."""
        s = self.front(input_jet)
        on_front = torch.cat([s.value, points], 2)
        u = self.temperature(self.temperature.compute_input_jet(on_front, self.slope_channels))
        # On the graph x = s: latent_heat s_t + diffusivity (u_x - s_y u_y) = 0.
        conduction = u.first[:, :, 0, 0] - (s.first[:, :, :-1, 0] * u.first[:, :, 1:, 0]).sum(2)
        balance = latent_heat * s.first[:, :, -1, 0] + diffusivity * conduction
        return {"interface": u.value[..., 0], "stefan": balance * weights}

    def _sample_flux(self, streams: RandomStreams) -> Sample:
        all_points, arguments = [], []
        for face, flux in self.equations.flux.items():
            all_points.append(points := self.sample_phase(streams, self.edge_point_count, face))
            expected = evaluate_formulas([flux], self.domain.names, points)[..., 0]
            input_jet = self.temperature.compute_input_jet(points, self.slope_channels)
            arguments.append((face, input_jet, expected))
        return Sample(torch.stack(all_points, 2), tuple(arguments))

    def _compute_flux(self, *faces: tuple[Face, Jet, Tensor]) -> Residuals:
        errors = [
            face.outward * self.temperature(input_jet).first[:, :, face.axis, 0] - expected
            for face, input_jet, expected in faces
        ]
        return {"flux": torch.stack(errors, 2)}
