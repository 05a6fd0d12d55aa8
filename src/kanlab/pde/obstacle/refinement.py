"""Finite element solutions on a sequence of meshes, each refined where the last one errs most."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch

from kanlab.expressions.derivatives import SOLUTION
from kanlab.geometry.features import Feature
from kanlab.mesh.boundary import sample_boundary
from kanlab.mesh.mesh import Mesh, create_mesh
from kanlab.pde.field import Field
from kanlab.pde.obstacle.base_network import evaluate_network
from kanlab.pde.obstacle.discrete_contact import ROUNDING, DiscreteContact
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.finite_element import DiscreteProblem
from kanlab.pde.obstacle.predictor import LocalTerms, ObstaclePredictor
from kanlab.pde.reference import (
    Monitor,
    compute_deviation,
    estimate_discretisation_error,
    get_error_scale,
)
from kanlab.pde.scaling import Scaling

_GROWTH = {1: 2, 2: 2, 3: 2.2}  # Of the cell count, before the splits for conformity.
_MIN_MARGIN, _INITIAL_MARGIN = 2e-3, 0.05  # Gaps below which a cell is near an obstacle.
_SAMPLE_COUNT = 8000
_FRONT_ERROR = 0.01  # In a cell on the front, over force * size^2 / stiffness.
_SOFT_FRONT_ERROR = 0.002  # Likewise over force * size / stiffness.


class Level:
    """The solution on one mesh, in dimensionless units.

    Args:
        previous: The solution on the mesh before, from which this one starts.
    """

    def __init__(
        self,
        equations: ObstacleEquations,
        mesh: Mesh,
        base: Field | None,
        previous: Level | None,
        monitor: Monitor,
    ) -> None:
        self.equations, self.mesh, w = equations, mesh, np.zeros(mesh.dof_count)
        nodes = np.empty((len(w), len(mesh.domain)))
        nodes[mesh.dofs] = mesh.nodes
        exponents = np.linspace(2, equations.p, 2 * math.ceil(abs(equations.p - 2)) + 1)
        values, tolerance, margin = w, 1e-7, _INITIAL_MARGIN
        if previous is not None:
            values, exponents = previous.evaluate_unclipped(nodes), exponents[-1:]
            tolerance = 0.05 * min([5 * previous.local_error, *previous.changes[-1:]])
            margin = np.clip(100 * tolerance, _MIN_MARGIN, _INITIAL_MARGIN)
        elif base is not None:
            values = evaluate_network(base, nodes)[:, 0]
        w[mesh.dofs] = values[mesh.dofs] @ mesh.element.to_coefficients
        self.problem = DiscreteProblem(equations, mesh, base, w, margin)
        for p in exponents:
            w = self.problem.minimise(w, max(tolerance * (len(mesh.domain) > 1), 1e-11), monitor, p)
        self.w = w
        self.contacts = [DiscreteContact(self.problem, side, w) for side in equations.obstacles]
        sides, remainder = np.zeros(len(mesh), np.int8), self.problem.remainder
        for contact in self.contacts:
            sides[contact.is_covered] = contact.side
        arrays = w[mesh.dofs] - remainder.interpolant, sides, remainder.mask
        self.local_terms = LocalTerms(mesh.locator, *map(torch.from_numpy, arrays))
        self._create_predictor = partial(
            ObstaclePredictor,
            mesh.domain,
            Scaling.create_identity(len(mesh.domain)),
            base,
            local_terms=self.local_terms,
        )
        points, weights = mesh.sample_points(_SAMPLE_COUNT)
        values = self.evaluate(points)
        self.scale = get_error_scale(compute_deviation(values, weights), 1)
        self.changes: list[float] = []
        """The RMS change of u in each refinement so far."""
        if previous is not None:
            squares = (values - previous.evaluate(points)) ** 2
            self.changes = [*previous.changes, math.sqrt(np.average(squares, weights=weights))]

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(
            self._create_predictor(self.equations.obstacles).evaluate(points)[0], float
        )

    def evaluate_unclipped(self, points: np.ndarray) -> np.ndarray:
        """u at points [n, d], without the obstacles' own formulas."""
        return np.asarray(self._create_predictor({}).evaluate(points)[0], float)

    def _compute_surpluses(self) -> tuple[np.ndarray, np.ndarray]:
        """The amplitude of the best cubic on each cell's edges, and each cell's stiffness."""
        problem, mesh, element = self.problem, self.mesh, self.mesh.element
        rule, (stress, stiffness) = problem.rule, problem.compute_stress(self.w, self.equations.p)
        cubics = element.evaluate_cubics(rule.barycentric)
        forces = rule.integrate_forces(problem.source, stress, cubics)
        for wall, wall_stress, _ in problem.compute_wall_stresses(self.w, self.equations.p):
            forces[wall.cells] += wall.integrate_forces(
                wall_stress, None, element.evaluate_cubics(wall.barycentric)
            )
        # For p > 2 a flat cell has no stiffness, but it has that of the slope that its load causes.
        coefficient, p = problem.interior.coefficient.mean(1), self.equations.p
        slopes = (abs(problem.source).mean(1) * mesh.sizes / coefficient) ** (1 / (p - 1))
        floor = np.maximum(slopes ** (p - 2), 1e-3) if p > 2 else 1e-3
        stiffness = np.maximum(stiffness.mean(1), floor * coefficient)
        metric = rule.compute_metric(stiffness[:, None])
        diagonal = np.tensordot(metric, np.einsum("qak,qal->qkla", cubics[1], cubics[1]), 3)
        first, second = np.unstack(mesh.dofs[:, element.edges], axis=-1)
        edges = mesh.dofs[:, len(mesh.domain) + 1 :]
        sums, weights = (
            np.bincount(edges.ravel(), part.ravel())
            for part in (forces * np.sign(first - second), diagonal)
        )
        is_free = (problem.bounds[1] < self.w) & (self.w < problem.bounds[-1])
        return (abs(sums[edges]) / abs(weights[edges]) * is_free[edges]).max(1), stiffness

    @cached_property
    def cell_errors(self) -> np.ndarray:
        """An estimate of the largest error that each cell causes."""
        problem, mesh = self.problem, self.mesh
        errors, stiffness = self._compute_surpluses()
        slopes = np.sqrt(problem.interior.compute_slopes(self.w)[1].mean(1))
        errors = errors + slopes * mesh.boundary_errors
        compliance = _FRONT_ERROR * mesh.sizes**2 / stiffness
        for contact in self.contacts:
            at_front = compliance * contact.forces * contact.is_on_front
            tension = compliance * (-contact.signed_forces).max(1).clip(min=0)
            if_uncovered = contact.penetrations + np.minimum(at_front, 0.05 * contact.gaps.max(1))
            # Beside contact without force, nothing stops an excess force from lifting u.
            errors += (
                _SOFT_FRONT_ERROR
                * mesh.sizes
                / stiffness
                * contact.forces
                * contact.is_on_soft_front
            )
            errors += np.where(contact.is_covered, at_front + tension, if_uncovered)
        for face, value in self.equations.boundary.items():
            if isinstance(face, str):  # No search for features covers such a boundary.
                points = sample_boundary(mesh.domain, face).points
                misfits = problem.evaluate(value, points) - self.evaluate_unclipped(points)
                np.maximum.at(errors, mesh.locator.find_cells(points)[0], abs(misfits))
        return errors

    @cached_property
    def local_error(self) -> float:
        """The RMS error of interpolation, which leaves out the effect of one cell on the others."""
        return 0.3 * math.sqrt(np.average(self.cell_errors**2, weights=self.mesh.volumes))

    def estimate_error(self) -> float:
        """The RMS error of u. It needs two refinements."""
        return (
            max(estimate_discretisation_error(self.changes), self.local_error)
            if len(self.changes) > 1
            else math.inf
        )

    def measure_features(self, features: Sequence[Feature]) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's cell, and the error in u that missing the feature may cause."""
        points = np.reshape([feature.point for feature in features], (-1, len(self.mesh.domain)))
        cells = self.mesh.locator.find_cells(points)[0]
        u = self.evaluate_unclipped(points)
        errors = np.zeros(len(points))
        for scaled_formula in {feature.scaled_formula for feature in features}:
            rows = np.array([feature.scaled_formula == scaled_formula for feature in features])
            values = self.problem.evaluate(scaled_formula.formula, points[rows])
            side = scaled_formula.side
            if side:
                is_covered = self.local_terms.sides.numpy()[cells[rows]] == side
                expected = self.problem.obstacles[side][cells[rows]] @ self.problem.rule.basis.T
                margins = is_covered * np.ptp(expected, axis=1)
                errors[rows] = (side * (values - u[rows]) - margins).clip(min=0)
            else:
                means = self.problem.evaluate(
                    scaled_formula.formula, self.problem.rule.points[cells[rows]]
                ).mean(1)
                deviations = np.array([feature.deviation for feature in features])[rows]
                errors[rows] = np.where(abs(values - means) > deviations / 4, np.inf, 0)
        return cells, errors

    def count_bisections(self, features: Sequence[Feature], accuracy: float) -> np.ndarray:
        """For each cell, so that the errors in energy become nearly equal.

        The narrow `features` are resolved to `accuracy` times the variation of u.
        """
        mesh, dimension = self.mesh, len(self.mesh.domain)
        indicators = (self.cell_errors + 1e-15 * mesh.sizes**2) * mesh.sizes ** (dimension / 2 - 1)
        excess = np.log2(indicators / indicators.max()) * 2 * dimension / (dimension + 3)
        low, high = excess.min() - 4, 0.0
        for _ in range(30):
            counts = np.ceil(excess - (middle := (low + high) / 2)).clip(0, 3 * dimension)
            low, high = (middle, high) if np.mean(2**counts) > _GROWTH[dimension] else (low, middle)
        counts = np.ceil(excess - low).clip(0, 3 * dimension)
        cells, errors = self.measure_features(features)
        np.maximum.at(counts, cells[errors > accuracy * self.scale], 3 * dimension)
        return counts

    def count_front_bisections(self, size: float) -> np.ndarray:
        """For each cell, so that those which can hold a front approach `size`, by half at most."""
        is_selected = np.zeros(len(self.mesh), bool)
        for contact in self.contacts:
            hides_gap = contact.is_covered & (contact.signed_forces.min(1) < -ROUNDING)
            hides_contact = ~contact.is_covered & (contact.penetrations > ROUNDING)
            is_selected |= (contact.is_on_front | hides_gap | hides_contact) & (contact.forces > 0)
            # Beside a jump, a free cell has a node in contact without touching its own obstacle.
            is_held = np.isin(self.mesh.dofs, self.mesh.dofs[contact.is_active]).any(1)
            is_selected |= is_held & ~contact.is_active.any(1) & (contact.gaps.min(1) > ROUNDING)
        dimension = len(self.mesh.domain)
        counts = np.ceil(dimension * np.log2(self.mesh.sizes / size)).clip(0, dimension)
        return np.asarray(counts * is_selected)

    def refine(self, counts: np.ndarray, monitor: Monitor) -> Level:
        """The solution after each cell is bisected `counts` times."""
        return Level(
            self.equations, self.mesh.refine(counts), self.problem.remainder.field, self, monitor
        )


def solve_first_level(
    equations: ObstacleEquations, base: Field | None, cell_count: int, monitor: Monitor
) -> Level:
    """On a grid of about `cell_count` boxes that follows the dimensionless `equations`' jumps."""
    formulas = [*equations.obstacles.values(), equations.coefficient, equations.source]
    formulas += [value for face, value in equations.boundary.items() if not isinstance(face, str)]
    formulas += [flux for flux in equations.flux.values() if SOLUTION.name not in flux.variables]
    mesh = create_mesh(equations.domain, cell_count, formulas, equations.periodic_axes)
    return Level(equations, mesh, base, None, monitor)
