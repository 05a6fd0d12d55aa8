"""The default method for Stefan problems, in dimensionless units."""

from typing import Any

import numpy as np
from torch import Tensor

from kanlab.core.collocation import ResidualTerm, Sample
from kanlab.core.stage import Residuals, Stage
from kanlab.expressions.graph import ZERO, Expr, apply, variable
from kanlab.geometry.discontinuities import find_discontinuities, sample_discontinuities
from kanlab.geometry.sampling import CANDIDATE_FACTOR, sample_unit_cube, select_by_residual
from kanlab.numerics.jet import VALUE, Jet
from kanlab.numerics.random import RandomStreams
from kanlab.pde.field import Field
from kanlab.pde.lift import derive_lift, derive_mask, derive_scaled_inputs
from kanlab.pde.points import warp_parameters
from kanlab.pde.stefan.equations import WALL, StefanEquations
from kanlab.pde.stefan.method import StefanMethod, StefanStage

_EPSILON = 1e-12
_TRANSIENT_TIME = 1e-4  # Of the time interval. Nothing earlier is resolved.


def _has_singular_start(equations: StefanEquations) -> bool:
    """Whether the wall's condition and the initial state are incompatible at the initial time."""
    domain, initial = equations.domain, equations.initial
    evaluate, corner = domain.coordinates.evaluate, domain.sample_fixed_points(64, WALL)
    corner[:, equations.space_dimension] = 0
    has_thickness = evaluate(equations.initial_front, corner) > _EPSILON
    if WALL in equations.boundary:
        initial_values = np.where(has_thickness, evaluate(initial, corner), 0)
        mismatch = evaluate(equations.boundary[WALL], corner) - initial_values
    else:
        slope = initial.derivative(domain.names[0])
        mismatch = evaluate(equations.flux[WALL] + slope, corner) * has_thickness
    return bool((np.abs(mismatch) > 1e-6).any())


def _has_transient_at_front(equations: StefanEquations) -> bool:
    """Whether the initial state would not stay at the melting point on the front as that moves."""
    domain, initial = equations.domain, equations.initial
    points = domain.sample_fixed_points(64)
    points[:, equations.space_dimension] = 0
    points[:, 0] = domain.coordinates.evaluate(equations.initial_front, points)
    slopes = {name: initial.derivative(name) for name in domain.space.names}
    terms = (
        s.derivative(name) - s * s / equations.signed_latent_heat for name, s in slopes.items()
    )
    change = equations.diffusivity * sum(terms, ZERO) + equations.source
    return bool((abs(domain.coordinates.evaluate(change, points)) > 1e-3).any())


class MovingFrontMethod(StefanMethod):
    """u = lift + mask * network(x, y, t), and s = s0 + t * (c + network(y, t))."""

    def create_fields(self, problem_data: StefanEquations, front_keys: dict[str, Any]) -> None:
        self.scaling, self.equations = problem_data.scaling, problem_data.rescaled
        equations, domain = self.equations, self.equations.domain
        self.has_singular_start = _has_singular_start(equations)
        lift, inputs = derive_lift(domain, equations.boundary), derive_scaled_inputs(domain)
        mask, layer_inputs = derive_mask(domain, list(equations.boundary)), []
        time = domain.derive_fraction(equations.space_dimension)
        if self.has_singular_start:
            # The boundary layer's thickness grows as sqrt(t), so that replaces t as an input.
            time = apply("sqrt", time + _EPSILON**2)
            thickness = 2 * equations.diffusivity**0.5 * time
            layer = apply("erf", variable(domain.names[0]) / thickness)
            inputs[equations.space_dimension], layer_inputs = 2 * time - 1, [2 * layer - 1]
            if WALL in equations.boundary:
                mask = layer * derive_mask(domain, [f for f in equations.boundary if f != WALL])
        formulas = [lift, equations.source, *equations.flux.values()]
        find = sample_discontinuities if domain.parameter_axes else find_discontinuities
        inputs += [
            discontinuity.derive_kink_input()
            for discontinuity in find(domain, formulas)
            if discontinuity.level.variables.isdisjoint(domain.space.names)
        ]
        positions = domain.coordinates.evaluate(
            equations.initial_front, domain.sample_fixed_points(64)
        )
        inputs = self.extend_inputs(inputs, positions)
        network = self.create_network("temperature", len(inputs) + len(layer_inputs), 1)
        self.temperature = Field(network, domain.names, inputs + layer_inputs, lift, mask)
        # The front starts away from the wall.
        front_lift = equations.initial_front + time * max(0.0, 0.5 - float(positions.mean()))
        network = self.create_network("front", len(inputs) - 1, 1, **front_keys)
        self.front = Field(network, domain.names[1:], inputs[1:], front_lift, time)

    def extend_inputs(self, inputs: list[Expr], positions: np.ndarray) -> list[Expr]:
        """For the initial front's transient and shape. `positions` are samples of that front."""
        equations, inputs = self.equations, inputs.copy()
        if not self.has_singular_start and _has_transient_at_front(equations):
            time = equations.domain.derive_fraction(equations.space_dimension)
            inputs[equations.space_dimension] = 2 * apply("sqrt", time + _TRANSIENT_TIME) - 1
        if (span := np.ptp(positions)) > 1e-3:
            inputs.append(2 * (equations.initial_front - positions.min()) / span - 1)
        return inputs

    def create_stages(self) -> list[Stage]:
        return [MovingFrontStage(self)]


class MovingFrontStage(StefanStage):
    def __init__(self, method: MovingFrontMethod) -> None:
        super().__init__(method)
        self.has_singular_start = method.has_singular_start
        self.loss_floor_factor = 10 * method.setup.loss_floor_scale
        is_smooth = not (self.has_singular_start or _has_transient_at_front(self.equations))
        self.plateau_factor = 0.6 if is_smooth else 1.2
        self.heat_scale = apply("maximum", 1, self.equations.diffusivity)
        self.stefan_scale = apply("maximum", self.equations.latent_heat, self.equations.diffusivity)
        self.terms.append(
            ResidualTerm(self._sample_thickness, self._compute_thickness, {"thickness": 1e4})
        )

    def _sample_thickness(self, streams: RandomStreams) -> Sample:
        points = self.sample_phase(streams, 32, WALL)
        return Sample(points, (self.front.compute_input_jet(points[..., 1:], VALUE),))

    def _compute_thickness(self, input_jet: Jet) -> Residuals:
        """A mirror image of the solution lies behind the wall."""
        return {"thickness": self.front(input_jet).value[..., 0].clamp(max=0)}

    def sample_unit_points(self, streams: RandomStreams, count: int) -> Tensor:
        points, time_axis = (
            sample_unit_cube(streams, count, len(self.domain)),
            self.equations.space_dimension,
        )
        # The excess lies on the faces, where a network would extrapolate.
        points[..., 1:time_axis] = (1.06 * points[..., 1:time_axis] - 0.03).clamp(0, 1)
        # Without the square, u could jump before the first point.
        points[..., time_axis] = (1.03 * points[..., time_axis]).clamp(max=1) ** 2
        return warp_parameters(self.domain, points)

    def compute_time_weights(self, points: Tensor, power: float) -> Tensor:
        if self.has_singular_start:
            return points[..., self.equations.space_dimension] ** power
        return super().compute_time_weights(points, power)

    def sample_heat(self, streams: RandomStreams) -> Sample:
        points = self.sample_phase(streams, CANDIDATE_FACTOR * self.point_count)
        magnitudes = self.compute_heat(*self.prepare_heat(points).arguments)["heat"].abs()
        return self.prepare_heat(select_by_residual(points, magnitudes, self.point_count, streams))
