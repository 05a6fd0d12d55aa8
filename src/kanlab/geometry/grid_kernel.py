"""Multilinear interpolation as one kernel. `LevelSetGrid` has the portable path."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.support.compiled import kernel


@kernel
def _interpolate(values: Any, shape: Any, origin: Any, factors: Any, points: Any, out: Any) -> None:
    """`values` is [nodes], and `factors` are the inverse spacings."""
    for n in range(len(points)):
        total = 0.0
        for corner in range(1 << len(shape)):
            weight, index = 1.0, 0
            for axis in range(len(shape)):
                position = (points[n, axis] - origin[axis]) * factors[axis]
                node = int(min(position if position > 0 else 0.0, shape[axis] - 2))
                side = corner >> axis & 1
                weight *= position - node if side else node + 1 - position
                index = index * shape[axis] + node + side
            total += weight * values[np.uintp(index)]
        out[n] = total


def interpolate_grid(
    values: Tensor, origin: np.ndarray, spacing: np.ndarray, points: Tensor
) -> Tensor:
    """Values [seeds, k, *shape] at points [seeds, n, d], as [seeds, n, k]."""
    grids, shape = values.flatten(2).double().contiguous().numpy(), tuple(values.shape[2:])
    locations = np.ascontiguousarray(points.numpy(force=True), float)
    out = np.empty((*grids.shape[:2], points.shape[1]))
    for s, k in np.ndindex(grids.shape[:2]):
        _interpolate(grids[s, k], shape, origin, 1 / spacing, locations[s], out[s, k])
    return torch.from_numpy(out).mT.to(points.dtype)
