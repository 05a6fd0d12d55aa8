"""The quadratic Bernstein element on a simplex, in scikit-fem's node order.

Its basis functions are non-negative, so bounds on the coefficients are bounds on the function.
"""

from functools import cache
from typing import Any

import numpy as np
import skfem
from skfem.quadrature import get_quadrature

MESH_TYPES: dict[int, Any] = {1: skfem.MeshLine1, 2: skfem.MeshTri1, 3: skfem.MeshTet1}
_ELEMENT_TYPES: dict[int, Any] = {
    1: skfem.ElementLineP2,
    2: skfem.ElementTriP2,
    3: skfem.ElementTetP2,
}


def _to_barycentric(points: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - points.sum(1), points])


class Element:
    """Points are barycentric, [..., d + 1]. The nodes are the vertices, then the edges' middles."""

    def __init__(self, dimension: int) -> None:
        self.dimension, self.lagrange = dimension, _ELEMENT_TYPES[dimension]()
        self.nodes = _to_barycentric(self.lagrange.doflocs)
        self.edges = np.array([np.flatnonzero(node) for node in self.nodes[dimension + 1 :]])
        """The two vertices of each edge."""
        vertices = set(range(dimension + 1))
        self.facet_order = np.argsort(
            [(vertices - {*f}).pop() for f in self.lagrange.refdom.facets]
        )
        """scikit-fem's index of the facet that is opposite each vertex."""
        self.to_coefficients = np.linalg.inv(self.evaluate_basis(self.nodes)).T
        """From values at the nodes to coefficients, as a right factor."""

    def evaluate_basis(self, points: np.ndarray) -> np.ndarray:
        """[..., nodes]"""
        first, second = np.unstack(points[..., self.edges], axis=-1)
        return np.concatenate([points**2, 2 * first * second], -1)

    def _to_reference_gradient(self, by_ends: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """From derivatives [n, k, 2] by the barycentric coordinates `ends` [k, 2]."""
        slopes = np.vstack([-np.ones(self.dimension), np.eye(self.dimension)])
        return np.asarray(np.einsum("nke,ked->nkd", by_ends, slopes[ends]))

    def evaluate_gradients(self, points: np.ndarray) -> np.ndarray:
        """At points [n, d + 1], by the reference coordinates: [n, nodes, d]."""
        ends = np.vstack([np.arange(self.dimension + 1).repeat(2).reshape(-1, 2), self.edges])
        factors = np.where(ends[:, :1] == ends[:, 1:], 1, 2)
        return self._to_reference_gradient(factors * points[:, ends[:, ::-1]], ends)

    def evaluate_cubics(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each edge, the odd cubic with a maximum of 1: [n, edges], and its gradient."""
        a, b = np.unstack(points[:, self.edges], axis=-1)
        by_ends, scale = np.stack([2 * a * b - b * b, a * a - 2 * a * b], -1), 6 * np.sqrt(3)
        return scale * a * b * (a - b), scale * self._to_reference_gradient(by_ends, self.edges)

    def get_rule(self, order: int, facet: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Quadrature points and weights, in the cell or on the facet opposite a vertex."""
        domain = self.lagrange.refdom if facet is None else self.lagrange.refdom.brefdom
        points, weights = get_quadrature(domain, order)
        points = _to_barycentric(points.T)
        return (points if facet is None else np.insert(points, facet, 0, 1)), weights


get_element = cache(Element)
