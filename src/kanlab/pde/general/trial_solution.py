"""The lift, the mask and the network inputs. Only the initial condition holds for any weights."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from kanlab.expressions.derivatives import substitute_solution
from kanlab.expressions.graph import ONE, ZERO, Expr, apply, find_switching_functions, variable
from kanlab.geometry.discontinuities import MAX_KINKS, Discontinuity, sample_discontinuities
from kanlab.geometry.domain import Boundary, Face
from kanlab.numerics.jet import evaluate_formulas
from kanlab.pde.general.equations import MIN_JUMP, GeneralEquations
from kanlab.pde.inverse.unknowns import list_unknown_variables
from kanlab.pde.lift import derive_scaled_inputs
from kanlab.pde.points import PointSampler, sample_face
from kanlab.pde.singular_points import MAX_SINGULAR_POINTS, SingularPoint, find_holes
from kanlab.pde.smoothing import HeatKernel, InitialLayer, derive_normal_distribution

_MIN_TIME, _EARLY_TIME = 1e-24, 1e-3
_SMOOTH_START = 0.1  # Of the time interval.
_EVENT_RADIUS, _EARLY_INFLUENCE = 0.1, 0.01
_MIN_AMPLITUDE = 0.01
_MIN_MISMATCH = 1e-4


class TrialFormulas:
    """u = lift + mask * network(inputs), for dimensionless `equations`.

    The initial data are the lift, unless they span several phases, or they or a face's condition
    depend on an unknown. Then a residual imposes them.
    """

    def __init__(self, equations: GeneralEquations, events: Sequence[SingularPoint] = ()) -> None:
        conditions = [
            equations.initial or ZERO,
            *equations.boundary.values(),
            *equations.flux.values(),
        ]
        self.lifts_initial = not (equations.front_value or list_unknown_variables(conditions))
        self._knows_diffusion = not equations.operator.is_quasilinear
        self.equations, self.domain = (equations := equations.nominal), equations.domain
        self.surfaces = equations.discontinuities[:MAX_KINKS]
        self.inputs = derive_scaled_inputs(self.domain)
        self.lift, self.mask, self.sampler = ZERO, ONE, PointSampler(self.domain)
        self.importance = self._influence = ONE
        self.rate_factor = ONE
        """On the equations' `rate`. It grows near singular points."""
        if equations.initial is not None:
            self._add_initial_condition(equations.initial)
        self.inputs += [surface.derive_kink_input() for surface in self.surfaces]
        self._add_singular_points([*find_holes(self.domain), *events][:MAX_SINGULAR_POINTS])
        self.amplitude = max(equations.estimate_correction(self.lift), _MIN_AMPLITUDE)
        """The size of u - lift, and the unit of all residuals."""
        if equations.inverse.values.size or not self.lifts_initial:
            self.amplitude = max(self.amplitude, 0.5) if self.lifts_initial else 0.5
        self.mask *= self.amplitude

    def _add_singular_points(self, points: Sequence[SingularPoint]) -> None:
        equations = self.equations
        for point in points:
            self.inputs += point.derive_inputs(self.domain)
            self.rate_factor += equations.diffusion[0][0] / (
                point.derive_square(self.domain) * equations.rate
            )
            if math.isfinite(point.time):
                self._influence /= apply(
                    "sqrt", 1 + _EVENT_RADIUS**2 / point.derive_square(self.domain)
                )
        self.sampler = replace(self.sampler, singular_points=points)

    def compute_influence(self, points: Tensor) -> Tensor:
        """Weights [seeds, n] that fall towards events and a singular start.

        An error there stays small in extent, but no network removes it.
        """
        return evaluate_formulas([self._influence], self.domain.names, points)[..., 0]

    def _add_initial_condition(self, initial: Expr) -> None:
        equations, time = self.equations, variable("t") + _MIN_TIME
        capacity = equations.freeze(equations.operator.capacity)
        # The time in which diffusion crosses the domain. Then u and the layers stop growing.
        delay = float(np.median(equations.evaluate(capacity / equations.spatial_rate)))
        age = time / apply("sqrt", 1 + (time / delay) ** 2) / capacity
        covariance = [[2 * age * entry for entry in row] for row in equations.diffusion]
        covariance = self._average_along_drift(covariance, age)
        self._layers: list[InitialLayer] = []
        self._has_jump = False
        self._smooth_kinks(initial, covariance)
        for face in [*equations.boundary, *equations.flux]:
            kernel = self._create_kernel(covariance, sample_face(self.domain, face)[0])
            for level in (levels := self._list_levels(kernel, face)):
                self._add_wall_layer(initial, kernel, face, level, len(levels) == 1)
        progress = time * (1 + delay) / (time + delay)
        is_singular = self._has_jump or len(self._layers) > 1
        self.mask = apply("sqrt", progress) if is_singular else progress
        if self._layers and not self._knows_diffusion:  # The lift's layers have other widths.
            profiles = (1 - layer.derive_input() ** 2 for layer in self._layers)
            self.mask = sum(profiles if self._has_jump else (), apply("sqrt", progress))
        self.importance = progress**0.5
        self.inputs[len(self.domain.space)] = 2 * time**0.5 - 1
        self.inputs += [2 * apply("sqrt", progress) - 1] * (delay < 0.1)
        self.inputs += [layer.derive_input() for layer in self._layers[:MAX_KINKS]]
        self.sampler = PointSampler(self.domain, self._layers, covariance)
        if not self.lifts_initial:
            self.lift, self.mask = ZERO, ONE
            # Noisy readings would draw heat through residuals of low weight.
            if self._layers and not equations.inverse.values.size:
                self._influence = apply("sqrt", time / (time + _EARLY_INFLUENCE))
            if not self._layers:  # Then nothing happens on a shorter time scale.
                self.inputs[len(self.domain.space)], self.importance = 2 * time - 1, ONE
                self.rate_factor = (time + 1e-12) / (time + _SMOOTH_START * min(1, delay))

    def _average_along_drift(self, covariance: list[list[Expr]], time: Expr) -> list[list[Expr]]:
        """Where diffusion vanishes on a face, the drift carries the data from farther inside."""
        equations = self.equations
        for face in (face for face in equations.outflow if isinstance(face, Face)):
            speed = (
                self.domain.restrict(equations.freeze(equations.operator.drift[face.axis]), face)
                * face.outward
            )
            if equations.evaluate(speed, face).min() > MIN_JUMP:
                name, side = self.domain.names[face.axis], self.domain.size[face.axis]
                level = self._derive_level(face)
                shift = (side - level) * speed * time / (2 * side + speed * time)
                moved = {name: variable(name) - face.outward * shift}
                covariance = [[entry.substitute(moved) for entry in row] for row in covariance]
                self.inputs[face.axis] = 2 * apply("sqrt", (level + shift) / side) - 1
        return covariance

    def _create_kernel(self, covariance: list[list[Expr]], points: np.ndarray) -> HeatKernel:
        """A width must be smooth, so piecewise coefficients are taken at the first point."""
        names = self.domain.space.names
        levels = find_switching_functions(entry for row in covariance for entry in row)
        if len(points) and any(level.variables & {*names} for level in levels):
            values = dict(zip(names, points[0].tolist(), strict=False))
            covariance = [[entry.substitute(values) for entry in row] for row in covariance]
        return HeatKernel(self.domain, covariance)

    def _match_surface(
        self, level: Expr, surfaces: Sequence[Discontinuity]
    ) -> Discontinuity | None:
        """The first of the surfaces on which `level` is zero."""
        limit, evaluate = (
            1e-9 * abs(self.equations.evaluate(level)).max(),
            self.domain.coordinates.evaluate,
        )
        return next((s for s in surfaces if abs(evaluate(level, s.points)).max() < limit), None)

    def _find_kinks(self, initial: Expr) -> tuple[list[Discontinuity], list[Discontinuity]]:
        """The kinks and jumps that diffuse, and the kinks on a ridge or a material's edge."""
        kinks, fixed_kinks = list[Discontinuity](), list[Discontinuity]()
        for kink in sample_discontinuities(self.domain, [initial]):
            has_jump = abs(kink.compute_jump(initial)) > MIN_JUMP
            slope_jumps = kink.compute_slope_jump(initial)
            is_fixed = (
                abs(kink.compute_jump(self.equations.freeze(self.equations.conductivity))) > 0
            )
            for side, obstacle in self.equations.obstacles.items():
                gaps = self.domain.coordinates.evaluate(initial - obstacle, kink.points)
                is_fixed |= (side * slope_jumps < -MIN_JUMP) & (abs(gaps) < MIN_JUMP)
            is_fixed &= bool(self._match_surface(kink.level, self.surfaces)) & ~has_jump
            mask = has_jump | (abs(slope_jumps) > MIN_JUMP)
            if (value := self.equations.front_value) is not None:  # A front keeps its kink.
                mask &= has_jump | (
                    abs(self.domain.coordinates.evaluate(initial - value, kink.points))
                    > _MIN_MISMATCH
                )
            if mask.any():
                (fixed_kinks if is_fixed[mask].all() else kinks).append(kink.select(mask))
            self._has_jump |= bool((has_jump | is_fixed).any())
        return kinks, fixed_kinks

    def _smooth_kinks(self, initial: Expr, covariance: list[list[Expr]]) -> None:
        """Where a kink meets a face that keeps the initial values, its width tapers to zero."""
        (kinks, fixed_kinks), dimension = self._find_kinks(initial), len(self.domain.space)
        kernel = self._create_kernel(covariance, (kinks[0] if kinks else self.equations).points)
        for kink in fixed_kinks:
            similarity = apply("abs", kink.level) / kernel.derive_width(kink.level)
            self._layers.append(InitialLayer(similarity, kink.points, kink.normals[:, :dimension]))

        def is_smoothed(level: Expr) -> bool:
            """Also a kink that cancels in the initial data, since it would not in their widths."""
            return self._match_surface(level, fixed_kinks) is None

        kernel.smooth(initial, is_smoothed)
        kernel.similarities = {
            f: z for f, z in kernel.similarities.items() if self._match_surface(f, kinks)
        }
        if (taper := self._derive_taper(initial, kernel)) is not ONE:
            distances = (apply("tanh", z) ** 2 for z in kernel.similarities.values())
            self.rate_factor /= taper**2 + (1 - taper**2) * math.prod(distances, start=ONE) + 1e-6
            self.inputs.append(2 * taper - 1)
            kernel = HeatKernel(
                self.domain, [[c * taper**2 for c in row] for row in kernel.covariance]
            )
        self.lift = kernel.smooth(initial, is_smoothed)
        by_kink = {self._match_surface(level, kinks): z for level, z in kernel.similarities.items()}
        for kink in kinks:
            normals = kink.normals[:, :dimension]
            self._layers += [InitialLayer(by_kink[kink], kink.points, normals)] * (kink in by_kink)

    def _derive_taper(self, initial: Expr, kernel: HeatKernel) -> Expr:
        """It falls linearly from 1 to 0 towards each face that holds a kink of the initial data."""
        evaluate, total = self.equations.evaluate, ONE
        for face, value in self.equations.boundary.items():
            distances = (z.substitute({"t": _EARLY_TIME}) for z in kernel.similarities.values())
            is_met = any(abs(evaluate(z, face)).min() < 1 for z in distances)
            if (
                isinstance(face, Face)
                and is_met
                and abs(evaluate(value - initial, face)).max() < MIN_JUMP
            ):
                level = self._derive_level(face)
                total += (
                    1 / (apply("tanh", level / kernel.derive_width(level)) ** 2 + _MIN_TIME) - 1
                )
        return 1 / apply("sqrt", total)

    def _derive_level(self, face: Face) -> Expr:
        """The distance to a face of the box."""
        position = variable(self.domain.names[face.axis])
        return (self.domain.bounds[face.axis][face.side] - position) * face.outward

    def _list_levels(self, kernel: HeatKernel, face: Boundary) -> list[Expr]:
        """For each smooth part of a face, a function that is zero on it and grows inward."""
        if isinstance(face, Face):
            return [self._derive_level(face)]
        levels, (points, normals) = [], sample_face(self.domain, face)
        for level in find_switching_functions([dict(self.domain.region)[face]]):
            slopes = self.domain.coordinates.evaluate_gradient(level, points)[:, : normals.shape[1]]
            slopes = np.vecdot(slopes, normals)
            is_zero = abs(self.domain.coordinates.evaluate(level, points)) < 1e-6 * abs(slopes)
            if is_zero.mean() > 0.02:
                levels.append(
                    kernel.smooth(level, lambda _: True) * -np.sign(slopes[is_zero].sum())
                )
        return levels

    def _add_wall_layer(
        self, initial: Expr, kernel: HeatKernel, face: Boundary, level: Expr, is_whole: bool
    ) -> None:
        """Add the half-space solution if the face's condition contradicts the initial data."""
        equations, domain = self.equations, self.domain
        points, normals = sample_face(domain, face)
        points[:, len(domain.space)] = 0
        points[:, : len(domain.space)] -= 1e-9 * normals
        slopes = [level.derivative(name) for name in domain.space.names]
        norm = apply("sqrt", sum((slope * slope for slope in slopes), level * level + 1e-30))
        width = kernel.derive_width(level)
        tail, density = derive_normal_distribution(-level / width)
        if has_value := face in equations.boundary:
            data = equations.boundary[face]
            smooth_data = kernel.smooth(data, lambda f: bool(f.variables & {*domain.space.names}))
            mismatch, term = data - initial, (smooth_data - self.lift) * 2 * tail
        else:
            data = substitute_solution(equations.flux[face], initial)
            pairs = zip(slopes, domain.space.names, strict=True)
            mismatch = data + sum((s * initial.derivative(name) for s, name in pairs), ZERO) / norm
            term = domain.restrict(mismatch / norm, face) * 2 * (width * density - level * tail)
        if np.nanmax(abs(domain.coordinates.evaluate(mismatch, points))) > _MIN_MISMATCH:
            self._has_jump |= has_value
            self._layers.append(InitialLayer(level / width, points, normals))
            # Only the values on the boundary may be used.
            is_varying = (
                isinstance(face, str) and has_value and data.variables & {*domain.space.names}
            )
            if is_whole and not is_varying:
                self.lift += term
