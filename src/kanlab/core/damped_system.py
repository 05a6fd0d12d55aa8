"""The linear least-squares problem of a Gauss-Newton step, for a stack of seeds."""

from functools import reduce
from itertools import product

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from kanlab.core.jacobian import Jacobian


def compute_gram(matrix: Tensor) -> Tensor:
    """matrix^T matrix for each seed."""
    if not matrix.is_cpu:
        return matrix.mT @ matrix
    gram = matrix.new_empty((len(matrix), matrix.shape[2], matrix.shape[2]))
    for part, out in zip(matrix.numpy(), gram.numpy(), strict=True):
        np.matmul(part.T, part, out=out)  # NumPy uses a symmetric kernel.
    return gram


def multiply(vector: Tensor, matrix: Tensor) -> Tensor:
    """vector^T matrix for each seed."""
    if matrix.is_cpu:  # NumPy's is three times as fast.
        return torch.from_numpy(vector.numpy()[:, None] @ matrix.numpy())[:, 0]
    return (vector.unsqueeze(1) @ matrix)[:, 0]


def _factorize_in_place(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Each seed's Cholesky factor in a lower triangle, and a mask [seeds] of successes."""
    if not matrices.is_cpu:
        lower, failures = torch.linalg.cholesky_ex(matrices.mT)
        return lower, failures == 0
    factorize = lapack.get_lapack_funcs("potrf", [matrices.numpy()])  # Twice as fast as torch's.
    codes = [factorize(m.T, lower=True, clean=False, overwrite_a=True)[1] for m in matrices.numpy()]
    return matrices.mT, torch.tensor(codes) == 0


class DampedSystem:
    """min |r + J v|^2 + mu |v|^2, in coordinates that give the smaller of two normal systems."""

    gram: Tensor
    mean_curvature: Tensor

    def factorize(self, damping: Tensor) -> Tensor:
        """Factorise with mu = damping * (mean curvature). Returns a mask [seeds] of successes."""
        self.shift, shifted = (damping * self.mean_curvature).unsqueeze(1), self.gram.clone()
        shifted.diagonal(dim1=1, dim2=2).add_(self.shift)
        self.lower, is_solvable = _factorize_in_place(shifted)
        return is_solvable

    def compute_correction(self, residual: Tensor, coordinates: Tensor | float = 0) -> Tensor:
        """The change of coordinates to the minimum, from a step at which r + J v is `residual`."""
        vector = (self._project(residual) + self.shift * coordinates).unsqueeze(2)
        half = torch.linalg.solve_triangular(self.lower, vector, upper=False)
        return -torch.linalg.solve_triangular(self.lower.mT, half, upper=True).squeeze(2)

    def solve(self, residual: Tensor) -> Tensor:
        """The step v."""
        return self.to_step(self.compute_correction(residual))

    def _project(self, residual: Tensor) -> Tensor:
        raise NotImplementedError

    def to_step(self, coordinates: Tensor) -> Tensor:
        raise NotImplementedError

    def predict_decrease(self, residual: Tensor, solution: Tensor) -> Tensor:
        """|r|^2 - |r + J v|^2, given the coordinates of the minimum."""
        raise NotImplementedError


class _TallSystem(DampedSystem):
    """The coordinates are v, and the matrix is J^T J."""

    def __init__(self, jacobian: Jacobian) -> None:
        self.parts = [(block, block.build()) for block in jacobian.blocks]
        grams = [(block, compute_gram(matrix)) for block, matrix in self.parts if block.columns]
        index = next((k for k, (_, g) in enumerate(grams) if g.shape[1] == jacobian.size), None)
        like, shape = self.parts[0][1], (jacobian.size, jacobian.size)
        self.gram = like.new_zeros((len(like), *shape)) if index is None else grams.pop(index)[1]
        for block, gram in grams:
            for (rows, own_rows), (columns, own) in product(block.pair_columns(), repeat=2):
                self.gram[:, rows, columns] += gram[:, own_rows, own]

    def _project(self, residual: Tensor) -> Tensor:
        gradient = torch.zeros_like(self.gram[:, 0])
        for block, matrix in self.parts:
            part = multiply(residual[:, block.rows], matrix)
            for columns, own_columns in block.pair_columns():
                gradient[:, columns] += part[:, own_columns]
        return gradient

    def to_step(self, coordinates: Tensor) -> Tensor:
        return coordinates

    def predict_decrease(self, residual: Tensor, solution: Tensor) -> Tensor:
        return (solution * (multiply(solution, self.gram) + 2 * self.shift * solution)).sum(1)


class _WideSystem(DampedSystem):
    """The coordinates are y, with v = J^T y, and the matrix is J J^T."""

    def __init__(self, jacobian: Jacobian) -> None:
        is_by_rows = len(jacobian.blocks) == 1 or jacobian.blocks[1].rows.start > 0
        self.blocks = (
            Jacobian.from_matrix(jacobian.build_matrix()) if is_by_rows else jacobian
        ).blocks
        self.gram = reduce(Tensor.add_, (compute_gram(b.build().mT) for b in self.blocks))

    def _project(self, residual: Tensor) -> Tensor:
        return residual

    def to_step(self, coordinates: Tensor) -> Tensor:
        parts = [
            block.multiply(coordinates) if block.multiply else multiply(coordinates, block.build())
            for block in self.blocks
        ]
        return torch.cat(parts, 1)

    def predict_decrease(self, residual: Tensor, solution: Tensor) -> Tensor:
        return residual.square().sum(1) - (self.shift * solution).square().sum(1)


def create_damped_system(jacobian: Jacobian, prior_row_count: int = 0) -> DampedSystem:
    """The last `prior_row_count` rows are a stiff prior, which must not set the trust region."""
    system = (_TallSystem if jacobian.size <= jacobian.row_count else _WideSystem)(jacobian)
    total = system.gram.diagonal(dim1=1, dim2=2).sum(1)
    if prior_row_count:
        total = total - jacobian.build_matrix()[:, -prior_row_count:].square().sum((1, 2))
    system.mean_curvature = total / jacobian.size
    return system
