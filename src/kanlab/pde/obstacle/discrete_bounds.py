"""The bounds that obstacles and boundary values set on the coefficients of quadratic elements."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Boundary
from kanlab.mesh.mesh import Mesh
from kanlab.mesh.quadrature import Quadrature

_MAX_SLOPE = 30


class Constraints(Protocol):
    """Dimensionless formulas of space alone."""

    @property
    def obstacles(self) -> Mapping[int, Expr]: ...

    @property
    def boundary(self) -> Mapping[Boundary, Expr]: ...

    def derive_force(self, side: int) -> Expr: ...


class DiscreteBounds:
    """`estimate` is a guess at the coefficients of u."""

    def __init__(
        self, equations: Constraints, mesh: Mesh, rule: Quadrature, estimate: np.ndarray
    ) -> None:
        self.equations, self.mesh, self.rule = equations, mesh, rule
        self.evaluate = mesh.domain.coordinates.evaluate
        self.value_errors = 1e-8 + _MAX_SLOPE * mesh.boundary_errors
        """Of an obstacle in each cell: rounding, and a kink that an uncurved edge misses."""
        self.bounds = {side: np.full(mesh.dof_count, -side * np.inf) for side in (1, -1)}
        self.obstacles: dict[int, np.ndarray] = {}
        """By side, each cell's own coefficients of the obstacle."""
        self.is_resolved: dict[int, np.ndarray] = {}
        """Whether those are accurate."""
        self.obstacle_errors: dict[int, np.ndarray] = {}
        """Their largest error in each cell."""
        for side, obstacle in equations.obstacles.items():
            self._add_obstacle(side, obstacle, estimate[mesh.dofs])
        self.is_fixed = np.zeros(mesh.dof_count, bool)
        self._fix_boundary_values()

    def _add_obstacle(self, side: int, obstacle: Expr, estimate: np.ndarray) -> None:
        """On a jump, the more restrictive value applies."""
        values = self.evaluate(obstacle, self.mesh.inner_nodes)
        coefficients = values @ self.mesh.element.to_coefficients
        errors = abs(coefficients @ self.rule.basis.T - self.evaluate(obstacle, self.rule.points))
        # The interpolant of an unresolved obstacle would overshoot it.
        is_resolved = errors.max(1) <= 0.1 * np.ptp(values, axis=1) + self.value_errors
        coefficients = np.where(is_resolved[:, None], coefficients, values)
        self.obstacles[side], self.is_resolved[side] = coefficients, is_resolved
        self.obstacle_errors[side] = errors.max(1)
        # Where a crest crosses an edge, the gap's coefficient is negative although the gap is not.
        ends, middles = self.mesh.element.edges.T, slice(len(self.mesh.domain) + 1, None)
        gaps, bounds = side * (estimate - coefficients), coefficients.copy()
        first, second = ((gaps[:, end] - gaps[:, middles]).clip(min=0) for end in ends)
        curvatures = side * (2 * coefficients[:, middles] - coefficients[:, ends].sum(1))
        is_crest = (first + second > curvatures / 2) & (curvatures > 1e-9)
        bounds[:, middles] -= side * np.where(
            is_crest, first * second / (first + second + 1e-300), 0
        )
        (np.fmax if side == 1 else np.fmin).at(self.bounds[side], self.mesh.dofs, bounds)

    def _fix_boundary_values(self) -> None:
        """Where two parts of the boundary disagree, a node gets their mean."""
        mesh, sums, counts = self.mesh, *np.zeros((2, self.mesh.dof_count))
        for face, value in self.equations.boundary.items():
            cells, facets = np.nonzero(mesh.facet_parts == mesh.domain.boundaries.index(face))
            is_on_facet = mesh.element.nodes.T[facets] == 0
            values = np.where(is_on_facet, self.evaluate(value, mesh.nodes[cells]), 0)
            coefficients = values @ mesh.element.to_coefficients
            np.add.at(sums, mesh.dofs[cells][is_on_facet], coefficients[is_on_facet])
            np.add.at(counts, mesh.dofs[cells][is_on_facet], 1)
        self.is_fixed = counts > 0
        for bound in self.bounds.values():
            bound[self.is_fixed] = sums[self.is_fixed] / counts[self.is_fixed]

    def compute_values(self, w: np.ndarray) -> np.ndarray:
        """u at the points of `rule`."""
        return self.rule.interpolate(w[self.rule.dofs])
