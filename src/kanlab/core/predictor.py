"""The function that a result stores, with every data-dependent choice already resolved."""

import itertools
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from kanlab.core.archive import ArchiveReader, ArchiveWriter, Record
from kanlab.errors import UserError
from kanlab.geometry.domain import Domain

_CHUNK_SIZE, _STACK_CHUNK_SIZE = 2**15, 2**13  # Points per evaluation, which bound the memory.


class Predictor(nn.Module):
    """Maps points [seeds, n, d] of `domain` to the solution, both in the problem's units.

    It holds scales and formulas as data, so no later change to a heuristic changes its values.
    """

    identifier: ClassVar[str]
    """Its key in the registry."""

    def __init__(self, domain: Domain) -> None:
        super().__init__()
        self.domain = domain

    def _get_first_tensor(self) -> Tensor:
        return next(itertools.chain(self.parameters(), self.buffers()))

    @property
    def dtype(self) -> torch.dtype:
        return self._get_first_tensor().dtype

    def to_record(self, archive: ArchiveWriter) -> Record:
        """Add a single seed's state to `archive`, and return what `from_record` needs."""
        raise NotImplementedError

    @classmethod
    def from_record(cls, domain: Domain, record: Record, archive: ArchiveReader) -> Self:
        raise NotImplementedError

    @torch.no_grad()
    def evaluate(
        self, points: np.ndarray, function: Callable[[Tensor], Tensor] | None = None
    ) -> np.ndarray:
        """The solution, or another `function` of the stack, at points [n, d]: [seeds, n, ...]."""
        if not len(points):
            return self.evaluate(np.zeros((1, points.shape[1])), function)[:, :0]
        like, parts = self._get_first_tensor(), []
        size = _CHUNK_SIZE if len(like) == 1 else _STACK_CHUNK_SIZE
        for start in range(0, len(points), size):
            chunk = torch.from_numpy(points[start : start + size].copy()).to(like)
            parts.append((function or self)(chunk.expand(len(like), -1, -1)).cpu().numpy())
        return np.concatenate(parts, 1)

    def get_front_components(self, coordinates: Mapping[str, float]) -> list[np.ndarray]:
        """The connected parts of the free boundary at the named time, each as [m, space]."""
        raise UserError("get_front: this problem has no free boundary.")

    def simulate_trajectory(
        self, initial_state: np.ndarray, times: np.ndarray, inputs: np.ndarray | None
    ) -> np.ndarray:
        raise UserError("simulate_trajectory: this problem is a PDE, and has no trajectories.")
