"""operator(u) = 0 wherever lower < u < upper; it is positive on lower and negative on upper."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kanlab.expressions.derivatives import (
    SOLUTION,
    derive_total_derivative,
    get_derivative,
    list_derivatives,
    replace_derivatives,
    substitute_solution,
)
from kanlab.expressions.graph import (
    ONE,
    ZERO,
    Expr,
    apply,
    find_switching_functions,
    to_expression,
    variable,
)
from kanlab.geometry.discontinuities import Discontinuity, sample_discontinuities
from kanlab.geometry.domain import Boundary, Domain
from kanlab.pde.inverse.unknowns import (
    InverseData,
    list_unknown_variables,
    parse_variable_name,
    substitute_unknowns,
)
from kanlab.pde.operator import Operator
from kanlab.pde.points import sample_face
from kanlab.pde.scaling import Scaling

MIN_JUMP = 1e-6
"""Of a dimensionless formula or its slope."""


class DivergenceForm(NamedTuple):
    """-div(coefficient |grad u|^(p-2) grad u) = source"""

    p: Expr
    coefficient: Expr
    source: Expr

    def derive_conductivity(self, domain: Domain) -> Expr:
        """The ratio of the stress to the gradient."""
        square = sum((get_derivative(name) ** 2 for name in domain.space.names), ZERO)
        return self.coefficient * (square + 1e-100) ** (self.p / 2 - 1)

    def derive_equation(self, domain: Domain) -> Expr:
        conductivity = self.derive_conductivity(domain)
        terms = (
            derive_total_derivative(conductivity * get_derivative(name), name)
            for name in domain.space.names
        )
        return (get_derivative("t") if domain.has_time else ZERO) - sum(terms, self.source)


@dataclass(frozen=True, eq=False)
class GeneralEquations:
    """The obstacles and the conditions on the faces are as in `ObstacleEquations`."""

    domain: Domain
    equation: Expr
    obstacles: dict[int, Expr]
    boundary: dict[Boundary, Expr]
    flux: dict[Boundary, Expr]
    periodic_axes: tuple[int, ...]
    outflow: tuple[Boundary, ...]
    """The faces without a condition."""
    initial: Expr | None
    conductivity: Expr = ONE
    """Its product with the normal derivative is continuous."""
    divergence_form: DivergenceForm | None = None
    """The data from which `equation` was derived, if the user gave those."""
    inverse: InverseData = field(default_factory=InverseData)
    front_value: Expr | None = None
    """The value of u on a front between phases."""

    def substitute_unknowns(self, values: Mapping[str, Expr]) -> GeneralEquations:
        convert = partial(substitute_unknowns, values=values)
        return replace(
            self._transform(self.domain, convert, convert),
            inverse=replace(self.inverse, unknowns=()),
        )

    @cached_property
    def nominal(self) -> GeneralEquations:
        """With the unknowns at their initial values."""
        values = {u.name: to_expression(u.initial_value) for u in self.inverse.unknowns}
        return self.substitute_unknowns(values) if values else self

    @cached_property
    def operator(self) -> Operator:
        return Operator(self.domain, self.equation)

    @cached_property
    def points(self) -> np.ndarray:
        """Fixed points for estimates of size."""
        return self.domain.sample_fixed_points(4096)

    def evaluate(self, formula: Expr, face: Boundary | None = None) -> np.ndarray:
        """At `points`, or at the fixed points of a face."""
        points = self.points if face is None else sample_face(self.domain, face)[0]
        return self.domain.coordinates.evaluate(self.inverse.freeze(formula), points)

    def derive_force(self, side: int) -> Expr:
        """The force that the obstacle of this side exerts where u lies on it."""
        return substitute_solution(self.equation, self.obstacles[side])

    @cached_property
    def _data_values(self) -> np.ndarray:
        """Values that u takes, or is likely to."""
        values = [self.evaluate(value, face) for face, value in self.boundary.items()]
        values += [self.evaluate(f) for f in (self.initial, self.front_value) if f is not None]
        values += [self.inverse.values] if len(self.inverse.values) else []
        bounds = [np.median(self.evaluate(psi), keepdims=True) for psi in self.obstacles.values()]
        return np.hstack(values or bounds or [np.zeros(1)])

    def freeze(self, formula: Expr) -> Expr:
        """A coefficient at typical values of u, its gradient and the unknowns."""
        height, size = np.ptp(self._data_values) or 1, self.domain.space.size.min()
        values = self._data_values.mean(), height / size, 0
        return replace_derivatives(
            self.inverse.freeze(formula), lambda names: to_expression(values[len(names)])
        )

    @cached_property
    def diffusion(self) -> list[list[Expr]]:
        """At typical values of u."""
        return [list(map(self.freeze, row)) for row in self.operator.diffusion]

    @cached_property
    def spatial_rate(self) -> Expr:
        """The ratio of a smooth residual to the steady error that it causes."""
        rate = apply("abs", self.freeze(self.operator.reaction))
        for axis, side in enumerate(self.domain.space.size):
            rate += self.diffusion[axis][axis] * (10 / side**2)
            rate += apply("abs", self.freeze(self.operator.drift[axis])) * (2 / side)
        return rate + 0.01 * float(np.median(self.evaluate(rate)))

    @cached_property
    def rate(self) -> Expr:
        """The same for the error that a residual has caused since the initial time."""
        if not self.domain.has_time:
            return self.spatial_rate
        start, end = self.domain.bounds[len(self.domain.space)]
        age = variable("t") - start + 1e-12 * (end - start)
        return self.spatial_rate + self.freeze(self.operator.capacity) / age

    def estimate_correction(self, guess: Expr) -> float:
        """The size of u - guess, from the residuals of `guess`."""
        change = -self.evaluate(substitute_solution(self.equation, guess) / self.rate)
        for side, obstacle in self.obstacles.items():
            change = side * np.maximum(side * change, side * self.evaluate(obstacle - guess))
        changes = [change, *(self.evaluate(g - guess, face) for face, g in self.boundary.items())]
        for face, flux in self.flux.items():
            axis = getattr(face, "axis", 0)
            length = apply("sqrt", self.diffusion[axis][axis] / self.rate)
            transfer = apply("abs", flux.derivative(SOLUTION.name))
            rise = substitute_solution(flux * length / (1 + transfer * length), guess)
            changes.append(self.evaluate(rise, face))
        return max(float(np.quantile(abs(np.nan_to_num(part)), 0.99)) for part in changes)

    def _balance_level(self) -> float:
        """The constant u whose residuals balance, by Newton's method."""
        level = float(self._data_values.mean())
        constant = partial(replace_derivatives, get_value=lambda n: ZERO if n else SOLUTION)
        terms: list[tuple[Expr, Boundary | None]] = [(constant(self.equation / self.rate), None)]
        terms += [
            (flux * -self.domain.space.size.min() / 4, face) for face, flux in self.flux.items()
        ]
        for _ in range(0 if self.boundary or self.domain.has_time else 30):
            value, slope = (
                sum(
                    self.evaluate(substitute_solution(f, to_expression(level)), face).mean()
                    for f, face in part
                )
                for part in (terms, [(f.derivative(SOLUTION.name), face) for f, face in terms])
            )
            if not (slope > 0 and abs(value) > 1e-9 * slope * abs(level)):
                break
            level -= float(value / slope)
        return level

    @cached_property
    def scaling(self) -> Scaling:
        """Each side as its own unit, unless a region, a conductivity or a front needs normals."""
        domain, level = self.domain, self._balance_level()
        lengths = domain.size.copy()
        if domain.region or self.conductivity.variables or self.front_value:
            lengths[: len(domain.space)] = domain.space.size.max()
        correction = self.estimate_correction(self.initial or to_expression(level))
        height = max(float(np.ptp(self._data_values)), correction)
        if height <= 1e-12 * abs(level):
            height = abs(level) or 1
        return Scaling(domain.low, lengths, level, height)

    def _transform(
        self, domain: Domain, convert: Callable[[Expr], Expr], convert_value: Callable[[Expr], Expr]
    ) -> GeneralEquations:
        """`convert_value` applies to the formulas for u itself."""
        return replace(
            self,
            domain=domain,
            equation=convert(self.equation),
            obstacles={side: convert_value(psi) for side, psi in self.obstacles.items()},
            boundary={face: convert_value(value) for face, value in self.boundary.items()},
            flux={face: convert(flux) for face, flux in self.flux.items()},
            initial=self.initial and convert_value(self.initial),
            front_value=self.front_value and convert_value(self.front_value),
            conductivity=convert(self.conductivity),
            divergence_form=self.divergence_form
            and DivergenceForm(*map(convert, self.divergence_form)),
        )

    def fix_parameters(self, values: Mapping[str, float]) -> GeneralEquations:
        convert = partial(Expr.substitute, values=values)
        return self._transform(self.domain.remove_coordinates(values), convert, convert)

    def release_faces(self, faces: Sequence[Boundary]) -> GeneralEquations:
        """Without the conditions on these faces."""
        boundary, flux = (
            {face: formula for face, formula in part.items() if face not in faces}
            for part in (self.boundary, self.flux)
        )
        return replace(self, boundary=boundary, flux=flux, outflow=(*self.outflow, *faces))

    def scale_variables(self, formula: Expr) -> Expr:
        """The same value, as a formula of the dimensionless coordinates and u."""
        scaling, lengths = (
            self.scaling,
            dict(zip(self.domain.names, self.scaling.lengths, strict=True)),
        )
        substitution = scaling.derive_substitution(self.domain.coordinates)
        for name in list_unknown_variables([formula]):
            substitution[name] = variable(name) / math.prod(
                map(lengths.__getitem__, parse_variable_name(name)[1])
            )

        def unscale_derivative(names: tuple[str, ...]) -> Expr:
            factor = scaling.height / math.prod(map(lengths.__getitem__, names))
            return get_derivative(*names) * factor + (0 if names else scaling.level)

        return replace_derivatives(formula.substitute(substitution), unscale_derivative)

    @cached_property
    def rescaled(self) -> GeneralEquations:
        """The same problem in the units of `scaling`, with a median `rate` of 1."""
        domain, scaling, convert = self.domain, self.scaling, self.scale_variables
        scaled = self._transform(
            scaling.scale_domain(domain),
            convert,
            lambda f: (convert(f) - scaling.level) / scaling.height,
        )
        return replace(
            scaled,
            equation=scaled.equation
            / (scaling.height * float(np.median(self.evaluate(self.rate)))),
            flux={
                face: flux * (scaling.lengths[getattr(face, "axis", 0)] / scaling.height)
                for face, flux in scaled.flux.items()
            },
            divergence_form=None,
            inverse=self.inverse.rescale(scaling),
        )

    @cached_property
    def has_nonlinear_flux(self) -> bool:
        slopes = [flux.derivative(SOLUTION.name) for flux in self.flux.values()]
        return bool(list_derivatives([*slopes, *find_switching_functions(self.flux.values())]))

    def has_jump(self, formula: Expr) -> bool:
        """Whether a formula jumps somewhere in space."""
        size = abs(self.evaluate(frozen := self.freeze(formula))).max()
        return any(
            (abs(surface.compute_jump(frozen)) > MIN_JUMP * size).any()
            for surface in sample_discontinuities(self.domain, [frozen])
            if surface.level.variables & {*self.domain.space.names}
        )

    @cached_property
    def weak_form_scale(self) -> Expr:
        """A divisor that removes a jump of the diffusion where grad u is continuous."""
        trace = sum((row[k] for k, row in enumerate(self.diffusion)), ZERO)
        return trace if self.conductivity is ONE and self.has_jump(trace) else ONE

    @cached_property
    def discontinuities(self) -> list[Discontinuity]:
        """Where the equation or an obstacle jumps, or an obstacle has a ridge, if dimensionless."""
        coefficients = [*self.operator.drift, self.operator.reaction, self.operator.capacity]
        coefficients += [self.operator.remainder, *(row[k] for k, row in enumerate(self.diffusion))]
        formulas = [*map(self.freeze, coefficients), *self.obstacles.values()]
        surfaces = []
        for surface in sample_discontinuities(self.domain, formulas):
            mask = np.any([abs(surface.compute_jump(f)) > MIN_JUMP for f in formulas], 0)
            for side, obstacle in self.obstacles.items():
                mask |= side * surface.compute_slope_jump(obstacle) < -MIN_JUMP
            surfaces += [surface.select(mask)] if mask.any() else []
        return surfaces
