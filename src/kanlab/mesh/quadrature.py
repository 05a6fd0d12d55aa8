"""Integrals over a mesh's cells and boundary facets, for the assembly of finite elements."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from kanlab.geometry.domain import Boundary
from kanlab.mesh.mesh import Mesh


def _invert(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of [..., d, d] and their determinants. LAPACK's overhead would dominate."""
    if (size := matrices.shape[-1]) == 3:
        adjugates = np.cross(matrices.mT[..., [1, 2, 0], :], matrices.mT[..., [2, 0, 1], :])
    elif size == 2:
        adjugates = matrices[..., ::-1, ::-1].mT * [[1, -1], [-1, 1]]
    else:
        adjugates = np.ones_like(matrices)
    determinants = np.vecdot(adjugates[..., 0, :], matrices[..., :, 0])
    return adjugates / determinants[..., None, None], determinants


class Quadrature:
    """Fields are arrays [cells, points], or [cells, points, d] for vectors.

    Args:
        order: The polynomial degree that is integrated exactly.
        cells: The indices of the cells.
        facet: If given, integrate over the facet opposite this vertex of each cell.
    """

    def __init__(
        self,
        mesh: Mesh,
        order: int,
        cells: np.ndarray | slice = slice(None),
        facet: int | None = None,
    ) -> None:
        self.cells, self.dofs, self.dof_count = cells, mesh.dofs[cells], mesh.dof_count
        self.barycentric, weights = mesh.element.get_rule(order, facet)
        self.basis = mesh.element.evaluate_basis(self.barycentric)
        self.gradients = mesh.element.evaluate_gradients(self.barycentric)
        controls = mesh.controls[cells]
        self.points = self.basis @ controls
        # Relative to a vertex, so that a small cell far from the origin loses no digits.
        jacobians = np.tensordot(controls - controls[:, :1], self.gradients, (1, 1)).swapaxes(1, 2)
        self._inverses, determinants = _invert(jacobians)
        self.weights = weights * abs(determinants)
        if facet is not None:
            normals = self._inverses.sum(2) if facet == 0 else -self._inverses[:, :, facet - 1]
            lengths = np.linalg.norm(normals, axis=2)
            self.normals, self.weights = normals / lengths[..., None], self.weights * lengths

    def interpolate(self, coefficients: np.ndarray) -> np.ndarray:
        """From each cell's coefficients, [cells, nodes]."""
        return np.asarray(coefficients @ self.basis.T)

    def interpolate_gradient(self, coefficients: np.ndarray) -> np.ndarray:
        reference = np.tensordot(coefficients, self.gradients, (1, 1))
        return np.asarray(np.einsum("eqk,eqki->eqi", reference, self._inverses))

    def integrate_forces(
        self,
        load: np.ndarray,
        stress: np.ndarray | None = None,
        functions: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Each cell's integrals of stress . grad v - load v, for the basis or other `functions`."""
        values, gradients = functions or (self.basis, self.gradients)
        forces = -(self.weights * load) @ values
        if stress is not None:
            reference = np.einsum("eqki,eqi->eqk", self._inverses, stress * self.weights[..., None])
            forces += np.tensordot(reference, gradients, ((1, 2), (0, 2)))
        return np.asarray(forces)

    def compute_metric(
        self, stiffness: np.ndarray, directions: np.ndarray | None = None
    ) -> np.ndarray:
        """In reference coordinates, the weighted form stiffness * (a . n) (b . n), or a . b."""
        factors = (
            self._inverses
            if directions is None
            else np.matvec(self._inverses, directions)[..., None]
        )
        return np.asarray(
            np.einsum(
                "eqki,eqli->eqkl", factors * (self.weights * stiffness)[..., None, None], factors
            )
        )

    def assemble_vector(self, parts: np.ndarray) -> np.ndarray:
        return np.bincount(self.dofs.ravel(), parts.ravel(), self.dof_count)

    def _assemble_matrix(self, parts: np.ndarray) -> sparse.csr_array:
        indices = np.broadcast_arrays(
            *(d.astype(np.int32) for d in (self.dofs[:, :, None], self.dofs[:, None]))
        )
        return sparse.csr_array(
            (parts.ravel(), tuple(map(np.ravel, indices))), (self.dof_count,) * 2
        )

    def assemble_stiffness(self, metric: np.ndarray) -> sparse.csr_array:
        products = np.einsum("qak,qbl->qklab", self.gradients, self.gradients)
        return self._assemble_matrix(np.tensordot(metric, products, 3))

    @cached_property
    def _features(self) -> np.ndarray:
        """Each basis function's value and gradient: [cells, points, 1 + d, nodes]."""
        gradients = (self.gradients @ self._inverses).mT
        values = np.broadcast_to(self.basis[:, None], gradients[:, :, :1].shape)
        return np.concatenate([values, gradients], 2)

    def interpolate_state(self, w: np.ndarray) -> np.ndarray:
        """u and its gradient, [cells, points, 1 + d], from all coefficients."""
        return np.asarray(np.matvec(self._features, w[self.dofs][:, None]))

    def assemble_form(
        self, terms: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray, sparse.csr_array]:
        """The integrals of terms . (v, grad v), and their Jacobian.

        Args:
            terms: [cells, points, k], for the first k of v and its derivatives.
            slopes: Their derivatives by u and grad u, [cells, points, k, 1 + d].
        """
        tests = self._features[:, :, : terms.shape[2]] * self.weights[..., None, None]
        tests = tests.reshape(len(tests), -1, tests.shape[3])
        vector = self.assemble_vector(np.vecmat(terms.reshape(len(tests), -1), tests))
        return vector, self._assemble_matrix(
            tests.mT @ (slopes @ self._features).reshape(tests.shape)
        )

    def assemble_mass(self, density: np.ndarray) -> sparse.csr_array:
        products = self.basis[:, :, None] * self.basis[:, None]
        return self._assemble_matrix(np.tensordot(self.weights * density, products, 1))


def iterate_facets(mesh: Mesh, boundary: Boundary, order: int) -> Iterator[Quadrature]:
    """Quadratures that together cover one part of the boundary."""
    for facet, parts in enumerate(mesh.facet_parts.T):
        if len(cells := np.flatnonzero(parts == mesh.domain.boundaries.index(boundary))):
            yield Quadrature(mesh, order, cells, facet)
