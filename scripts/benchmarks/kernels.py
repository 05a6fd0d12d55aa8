"""The main kernels' arithmetic rates, beside the core's peak rate."""

import numpy as np
import torch
from harness import Table, measure_best_time
from numba import njit
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from kanlab.models import fused_spline
from kanlab.models.backends.simd import allocate_registers, load, store
from kanlab.models.bspline import Basis
from kanlab.numerics.jet import Channels, Jet
from kanlab.training.memory import keep_freed_memory

_CHAINS, _ROUNDS = (0,) * 12, 10**6


@njit
def _multiply_add(values: np.ndarray, chains: tuple[int, ...], block: tuple[int, ...]) -> None:
    sums = allocate_registers(values, chains, block)
    for c in range(len(chains)):
        store(sums, (c, 0), load(values, (c, 0), block))
    a, b = load(values, (0, 0), block), load(values, (1, 0), block)
    for _ in range(_ROUNDS):
        for c in range(len(chains)):
            store(sums, (c, 0), load(sums, (c, 0), block) * a + b)
    for c in range(len(chains)):
        store(values, (c, 0), load(sums, (c, 0), block))


def _measure_peak() -> float:
    """In float32 operations a second, at the better of two vector widths."""
    values = np.zeros((len(_CHAINS), 16), np.float32)
    return max(
        2
        * n
        * len(_CHAINS)
        * _ROUNDS
        / measure_best_time(lambda n=n: _multiply_add(values, _CHAINS, (0,) * n))
        for n in (8, 16)
    )


def benchmark_kernels() -> Table:
    yield "kernel", "ms", "GFLOP/s", "% of peak"
    keep_freed_memory()
    torch.set_num_threads(1)
    peak, basis = _measure_peak(), Basis(12, 3, tanh=True).float()
    x = Jet(torch.randn(1, 2048, 4, 48, requires_grad=True), Channels.laplacian(2))
    weights = torch.randn(1, 48, 48, 15, requires_grad=True)
    y, layer = fused_spline.apply_spline(x, weights, basis).data, 2 * 2048 * 48 * 48 * 4 * 4
    matrix = np.random.default_rng(0).standard_normal((1755, 585))
    gram = matrix.T @ matrix
    workspace = [
        (
            "spline layer 48 x 48, forward",
            lambda: fused_spline.apply_spline(x, weights, basis),
            layer,
            peak,
        ),
        (
            "its two gradients",
            lambda: torch.autograd.grad(y, (x.data, weights), y, True),
            2 * layer,
            peak,
        ),
        ("J^T J, 1755 x 585, float64", lambda: matrix.T @ matrix, 1755 * 585**2, peak / 2),
        (
            "its Cholesky factor",
            lambda: lapack.dpotrf(gram.T, lower=1, clean=0),
            585**3 / 3,
            peak / 2,
        ),
    ]
    yield "multiply-add on registers, float32", "", peak / 1e9, 100
    with threadpool_limits(1):
        for name, function, operations, max_count in workspace:
            seconds = measure_best_time(function, 20)
            yield (
                name,
                1e3 * seconds,
                operations / seconds / 1e9,
                100 * operations / seconds / max_count,
            )
