"""-div(coefficient |grad u|^(p-2) grad u) = source, wherever lower < u < upper."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import ZERO, Expr, Operand
from kanlab.geometry.discontinuities import Discontinuity, find_discontinuities, select_jumps
from kanlab.geometry.domain import Boundary, Domain
from kanlab.geometry.features import ScaledFormula, list_face_formulas
from kanlab.mesh.boundary import sample_boundary
from kanlab.pde.complementarity import SIDES
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.scaling import Scaling


@cache
def _derive_force(u: Expr, coefficient: Expr, p: float, names: tuple[str, ...]) -> Expr:
    """-div(coefficient |grad u|^(p-2) grad u)"""
    slopes = [u.derivative(name) for name in names]
    stiffness = coefficient * (sum((s * s for s in slopes), ZERO) + 1e-100) ** (p / 2 - 1)
    pairs = zip(slopes, names, strict=True)
    return -sum(((stiffness * slope).derivative(name) for slope, name in pairs), ZERO)


@dataclass(frozen=True, eq=False)
class ObstacleEquations:
    domain: Domain
    p: float
    coefficient: Expr
    source: Expr
    obstacles: dict[int, Expr]
    """By side, 1 for lower and -1 for upper, so that each gap is side * (u - obstacle)."""
    boundary: dict[Boundary, Expr]
    flux: dict[Boundary, Expr]
    """These may depend on `SOLUTION`."""
    periodic_axes: tuple[int, ...] = ()

    def get_flux(self, u: Operand) -> dict[Boundary, Expr]:
        """The fluxes as formulas of the coordinates alone, for a given u."""
        return {face: flux.substitute({SOLUTION.name: u}) for face, flux in self.flux.items()}

    def get_transfer(self, u: Operand) -> dict[Boundary, Expr]:
        """-d(flux)/du for a given u: each face's transfer coefficient."""
        return {
            face: -flux.derivative(SOLUTION.name).substitute({SOLUTION.name: u})
            for face, flux in self.flux.items()
        }

    def evaluate_on_boundary(self, formula: Expr, face: Boundary) -> np.ndarray:
        """At the fixed points of one part of the boundary."""
        return self.domain.coordinates.evaluate(formula, sample_boundary(self.domain, face).points)

    def integrate_flux(self, fluxes: dict[Boundary, Expr]) -> float:
        """The stress that these fluxes apply for p = 2, per unit volume of the domain."""
        total = sum(
            self.evaluate_on_boundary(self.coefficient * flux, face)
            @ sample_boundary(self.domain, face).areas
            for face, flux in fluxes.items()
        )
        return float(total / (self.domain.size.prod() * self.domain.volume_fraction))

    def _balance_level(self, level: float) -> float:
        """From `level`, by Newton's method, the constant u whose fluxes balance the source."""
        load = float(
            self.domain.coordinates.evaluate(
                self.source, self.domain.sample_fixed_points(4096)
            ).mean()
        )
        for _ in range(100 if any(SOLUTION.name in f.variables for f in self.flux.values()) else 0):
            imbalance = load + self.integrate_flux(self.get_flux(level))
            transfer = self.integrate_flux(self.get_transfer(level))
            step = imbalance / transfer if transfer > 0 else np.sign(imbalance) * (1 + abs(level))
            level += float(step)
            if abs(step) <= 1e-6 * abs(level):
                break
        return level

    @cached_property
    def scaling(self) -> Scaling:
        """The shortest side as the length, and the level and range of u from the data."""
        domain, points = self.domain, self.domain.sample_fixed_points(4096)
        length = float(domain.size.min())
        faces = [self.evaluate_on_boundary(value, face) for face, value in self.boundary.items()]
        bounds = {
            side: domain.coordinates.evaluate(obstacle, points)
            for side, obstacle in self.obstacles.items()
        }
        level = float(
            np.hstack(
                faces or [np.median(bound) for bound in bounds.values()] or [np.zeros(1)]
            ).mean()
        )
        level = level if faces else self._balance_level(level)
        # The deflection of a string under this load, limited by the obstacles.
        load = domain.coordinates.evaluate(self.source / self.coefficient, points)
        q = self.p / (self.p - 1)
        deflection = np.sign(load) * np.abs(load / len(domain)) ** (q - 1) * (length / 2) ** q / q
        limit = np.sqrt(np.mean(deflection**2))
        guess = np.clip(
            level + deflection.clip(-limit, limit), bounds.get(1, -np.inf), bounds.get(-1, np.inf)
        )
        # A flux that falls with u changes it by at most flux / transfer.
        transfers = self.get_transfer(level)
        slopes = [
            abs(self.evaluate_on_boundary(flux / (1 + transfers[face] * (length / 2)), face)).max()
            * length
            / 2
            for face, flux in self.get_flux(level).items()
        ]
        height = max([np.ptp(np.hstack([*faces, guess, level])), *slopes])
        if height <= 1e-12 * abs(level):
            height = abs(level) or 1
        return Scaling(domain.low, np.full(len(domain), length), level, float(height))

    @cached_property
    def stiffness(self) -> float:
        """The coefficient's typical value."""
        return float(
            np.median(
                self.domain.coordinates.evaluate(
                    self.coefficient, self.domain.sample_fixed_points(4096)
                )
            )
        )

    @cached_property
    def force_scale(self) -> float:
        """The factor that makes a source or a force dimensionless."""
        slope = self.scaling.height / self.scaling.length
        return self.scaling.length / self.stiffness / slope ** (self.p - 1)

    def derive_force(self, side: int) -> Expr:
        """The force density that the obstacle of this side exerts where u lies on it."""
        return (
            _derive_force(self.obstacles[side], self.coefficient, self.p, self.domain.names)
            - self.source
        )

    def list_scaled_formulas(self) -> list[ScaledFormula]:
        """The formulas in which a narrow feature could change the solution."""
        return [
            *(ScaledFormula(SIDES[side], psi, side=side) for side, psi in self.obstacles.items()),
            ScaledFormula("source", self.source * self.force_scale),
            ScaledFormula("coefficient", self.coefficient / self.stiffness),
            ScaledFormula("coefficient", self.stiffness / self.coefficient),
            *list_face_formulas({}, self.get_transfer(self.scaling.level), 1, self.scaling.length),
            *list_face_formulas(
                self.boundary,
                self.get_flux(self.scaling.level),
                self.scaling.height,
                self.scaling.length,
            ),
        ]

    @cached_property
    def rescaled(self) -> ObstacleEquations:
        """The same problem in the dimensionless units of `scaling`."""
        domain, scaling = self.domain, self.scaling
        slope = scaling.height / scaling.length
        substitution = scaling.derive_substitution(domain.coordinates)
        substitution[SOLUTION.name] = SOLUTION * scaling.height + scaling.level

        def scale_values(formula: Expr) -> Expr:
            return (formula.substitute(substitution) - scaling.level) / scaling.height

        return ObstacleEquations(
            scaling.scale_domain(domain),
            self.p,
            self.coefficient.substitute(substitution) / self.stiffness,
            self.source.substitute(substitution) * self.force_scale,
            {side: scale_values(obstacle) for side, obstacle in self.obstacles.items()},
            {face: scale_values(value) for face, value in self.boundary.items()},
            {face: flux.substitute(substitution) / slope for face, flux in self.flux.items()},
            self.periodic_axes,
        )

    @cached_property
    def discontinuities(self) -> list[Discontinuity]:
        """The surfaces on which u may not be smooth. The equations must be dimensionless.

        There the coefficient, the source or an obstacle jumps, or an obstacle has a ridge. A kink
        of the opposite sign cannot be in contact.
        """
        data = [self.coefficient, self.source]
        discontinuities = find_discontinuities(self.domain, [*data, *self.obstacles.values()])
        jumps = select_jumps(discontinuities, [*data, *self.obstacles.values()])
        sides = self.obstacles.items()
        return [
            discontinuity
            for discontinuity in discontinuities
            if discontinuity in jumps
            or any(
                (side * discontinuity.compute_slope_jump(psi) < -1e-6).any() for side, psi in sides
            )
        ]


def to_stationary(data: GeneralEquations) -> ObstacleEquations | None:
    """The same problem without parameters or unknowns, if the adaptive finite elements solve it."""
    if data.divergence_form is None or data.domain.has_time or len(data.domain) > 3:
        return None
    p, coefficient, source = data.divergence_form
    conditions = data.obstacles, data.boundary, data.flux, data.periodic_axes
    return ObstacleEquations(data.domain, p.value, coefficient, source, *conditions)
