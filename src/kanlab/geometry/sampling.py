"""Low-discrepancy, random and residual-weighted sampling for a stack of seeds."""

from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kanlab.numerics.random import RandomStreams

Sampling = Literal["sobol", "uniform"]

_PRIMES = [n for n in range(2, 200) if all(n % k for k in range(2, n))]

CANDIDATE_FACTOR = 3
"""Candidates for each point that `select_by_residual` selects."""


@cache
def _generate_sobol_points(dimension: int, power: int) -> np.ndarray:
    # Unscrambled, since format-1 results depend on these points. The shift avoids round numbers.
    points = torch.quasirandom.SobolEngine(dimension).draw(2**power, dtype=torch.float64)
    return (points.numpy() + np.sqrt(_PRIMES[:dimension])) % 1


def get_sobol_points(count: int, dimension: int) -> np.ndarray:
    """Deterministic low-discrepancy points [count, dimension] of the unit cube."""
    return _generate_sobol_points(dimension, (count - 1).bit_length())[:count]


def sample_unit_cube(
    streams: RandomStreams, count: int, dimension: int, sampling: Sampling = "sobol"
) -> Tensor:
    """Points [seeds, count, dimension]. Each seed applies a random shift to the Sobol points."""
    if sampling == "uniform":
        return streams.uniform(count, dimension)
    shift = streams.uniform(1, dimension)
    return (torch.from_numpy(get_sobol_points(count, dimension)) + shift).frac()


def select_by_residual(
    candidates: Tensor,
    magnitudes: Tensor,
    count: int,
    streams: RandomStreams,
    is_eligible: Tensor | None = None,
) -> Tensor:
    """Select collocation points: half uniformly, and half in proportion to the residual.

    Args:
        candidates: Uniformly distributed points [seeds, n, d].
        magnitudes: The residual's magnitude at each, [seeds, n].
        count: The number of points to select.
        streams: The seeds' random generators.
        is_eligible: A mask [seeds, n]. Other candidates are selected only if too few are eligible.

    Returns:
        Points [seeds, count, d].
    """
    if is_eligible is None:
        is_eligible = torch.ones_like(magnitudes, dtype=torch.bool)
    is_uniform = is_eligible & (is_eligible.cumsum(1) <= count // 2)
    # The largest keys are a weighted sample without replacement (Efraimidis and Spirakis, 2006).
    exponentials = -streams.uniform(magnitudes.shape[1]).to(magnitudes).log()
    keys = (magnitudes.nan_to_num(0, 0) + 1e-30) / exponentials
    keys = torch.where(is_uniform, torch.inf, torch.where(is_eligible, keys, -1))
    index = keys.topk(count, sorted=False).indices.sort().values
    return candidates[torch.arange(len(index), device=index.device).unsqueeze(1), index]


def estimate_collocation_count(weight_count: int, dimension: int) -> int:
    """The number of residuals that prevents a network of this size from overfitting them."""
    count = max((1 + dimension) * weight_count, 400 * dimension)
    return min(count, {1: 1000, 2: 3000}.get(dimension, 4000))
