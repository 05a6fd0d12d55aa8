"""An obstacle problem on one mesh: quadratic elements, at the minimum of the energy.

A trained network can add its `Remainder`. All quantities are dimensionless.
"""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import compile_program
from kanlab.mesh.mesh import Mesh
from kanlab.mesh.quadratic_program import compute_bounded_step
from kanlab.mesh.quadrature import Quadrature, iterate_facets
from kanlab.pde.field import Field
from kanlab.pde.obstacle.base_network import Remainder
from kanlab.pde.obstacle.discrete_bounds import DiscreteBounds
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.reference import Monitor, ReferenceSolverError

_SMOOTHING = 1e-12  # Added to |grad u|^2, so that the energy has second derivatives.
_MAX_ITERATIONS = 200


class _Integrand:
    """The data and the network's remainder at the points of a quadrature."""

    def __init__(
        self, equations: ObstacleEquations, remainder: Remainder, rule: Quadrature
    ) -> None:
        self.rule, (self._values, self._slopes) = rule, remainder.evaluate(rule)
        self.coefficient = equations.domain.coordinates.evaluate(equations.coefficient, rule.points)

    def compute_values(self, w: np.ndarray) -> np.ndarray:
        return self._values + self.rule.interpolate(w[self.rule.dofs])

    def compute_slopes(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """grad u, and its smoothed square."""
        slopes = self._slopes + self.rule.interpolate_gradient(w[self.rule.dofs])
        return slopes, np.einsum("eqi,eqi->eq", slopes, slopes) + _SMOOTHING


class DiscreteProblem(DiscreteBounds):
    """The unknowns `w` are the coefficients of u.

    Args:
        base: A network whose remainder is added, except near an obstacle, where it would decide
            about contact.
        estimate: A guess at `w`, and `margin` is a bound on its error.
    """

    equations: ObstacleEquations

    def __init__(
        self,
        equations: ObstacleEquations,
        mesh: Mesh,
        base: Field | None,
        estimate: np.ndarray,
        margin: float,
    ) -> None:
        # In 3-D, the shorter rule has a negative weight.
        rule = Quadrature(mesh, 6 if len(mesh.domain) == 3 and equations.p != 2 else 4)
        super().__init__(equations, mesh, rule, estimate)
        self.source = self.evaluate(equations.source, self.rule.points)
        is_free = np.ones(len(mesh), bool)
        for side, coefficients in self.obstacles.items():
            is_free &= (side * (estimate[mesh.dofs] - coefficients)).min(1) > margin
        self.remainder = Remainder(mesh, base, is_free)
        self.interior = _Integrand(equations, self.remainder, self.rule)
        self.walls = [
            (flux, _Integrand(equations, self.remainder, rule))
            for face, flux in equations.flux.items()
            for rule in iterate_facets(mesh, face, 4)
        ]

    def compute_values(self, w: np.ndarray) -> np.ndarray:
        return self.interior.compute_values(w)

    def compute_wall_stresses(
        self, w: np.ndarray, p: float
    ) -> list[tuple[Quadrature, np.ndarray, np.ndarray]]:
        """On each part of a wall: the stress that its flux implies, and -d(stress)/du."""
        parts, names = [], (*self.mesh.domain.names, SOLUTION.name)
        for formula, wall in self.walls:
            rule, (slopes, square) = wall.rule, wall.compute_slopes(w)
            arguments = np.dstack([rule.points, wall.compute_values(w)])
            program = compile_program((formula, formula.derivative(SOLUTION.name)), names)
            flux, flux_slope = np.unstack(program(arguments), axis=-1)
            square = (square - np.vecdot(slopes, rule.normals) ** 2).clip(min=_SMOOTHING) + flux**2
            stiffness = wall.coefficient * square ** (p / 2 - 1)
            parts.append(
                (rule, stiffness * flux, stiffness * max(p - 1, 1) * (-flux_slope).clip(min=0))
            )
        return parts

    def compute_stress(self, w: np.ndarray, p: float) -> tuple[np.ndarray, np.ndarray]:
        """The stress, and its ratio to the slope."""
        slopes, square = self.interior.compute_slopes(w)
        stiffness = self.interior.coefficient * square ** (p / 2 - 1)
        return stiffness[..., None] * slopes, stiffness.clip(min=1e-9 * self.interior.coefficient)

    @cached_property
    def _linear_hessian(self) -> sparse.csr_array:
        return self.rule.assemble_stiffness(self.rule.compute_metric(self.interior.coefficient))

    def _assemble_hessian(self, w: np.ndarray, stiffness: np.ndarray, p: float) -> sparse.csr_array:
        if p == 2:
            return self._linear_hessian
        slopes, square = self.interior.compute_slopes(w)
        along = self.rule.compute_metric(max(p - 2, -0.5) * stiffness / square, slopes)
        return self.rule.assemble_stiffness(self.rule.compute_metric(stiffness) + along)

    def _compute_stored_energy(self, w: np.ndarray, p: float) -> float:
        square = self.interior.compute_slopes(w)[1]
        return float((self.rule.weights * self.interior.coefficient * square ** (p / 2)).sum() / p)

    def _compute_newton_step(self, w: np.ndarray, p: float) -> np.ndarray:
        rule, (stress, stiffness) = self.rule, self.compute_stress(w, p)
        load, transfer = rule.integrate_forces(self.source), sparse.csr_array((len(w), len(w)))
        load = rule.assemble_vector(load)
        for wall, wall_stress, density in self.compute_wall_stresses(w, p):
            load += wall.assemble_vector(wall.integrate_forces(wall_stress))
            transfer += wall.assemble_mass(density)
        gradient = load + rule.assemble_vector(rule.integrate_forces(0 * self.source, stress))
        hessian = self._assemble_hessian(w, stiffness, p)
        if not self.equations.boundary:  # Without contact, the level of u is undetermined.
            transfer += sparse.diags_array(1e-12 * hessian.diagonal())
        if not np.isfinite(gradient).all():
            raise ReferenceSolverError("the data are not finite on its mesh")
        lower = self.bounds[1] - w
        upper = self.bounds[-1] - w
        is_iterative = len(self.mesh.domain) == 3
        step = compute_bounded_step(
            hessian + transfer if transfer.nnz else hessian, gradient, lower, upper, is_iterative
        )
        if p != 2:
            energy = self._compute_stored_energy(w, p)
            for _ in range(60):
                trial = self._compute_stored_energy(w + step, p) + step @ (
                    load + transfer @ step / 2
                )
                if trial <= energy * (1 + 1e-14):
                    break
                step /= 2
        return step

    def minimise(self, w: np.ndarray, tolerance: float, monitor: Monitor, p: float) -> np.ndarray:
        """From `w`, until a step's RMS is below `tolerance`. `p` replaces the problem's own."""
        lower, upper = self.bounds[1], self.bounds[-1]
        w = w.clip(lower, upper)
        for iteration in range(_MAX_ITERATIONS):
            monitor.report(f"{len(self.mesh):,} cells, Newton step {iteration + 1}")
            step = self._compute_newton_step(w, p)
            # These tests keep a coefficient exactly on its bound.
            w = np.where(
                step <= lower - w, lower, np.where(step >= upper - w, upper, w + step)
            ).clip(lower, upper)
            if iteration and math.sqrt(np.mean(step**2)) <= tolerance * 2 ** (iteration // 20):
                return w
        raise ReferenceSolverError("its Newton steps did not converge")
