"""The residual of a force that only an obstacle can supply."""

from collections.abc import Iterable, Mapping

from torch import Tensor

from kanlab.numerics.jet import Jet

SIDES = {1: "lower", -1: "upper"}


def compute_fischer_burmeister(a: Tensor, b: Tensor) -> Tensor:
    """Zero exactly where a >= 0, b >= 0 and ab = 0; approximately min(a, b) elsewhere."""
    return a + b - (a * a + b * b + 1e-36).sqrt()


def apply_obstacles(
    force: Tensor,
    u: Jet,
    obstacles: Tensor,
    sides: Iterable[int],
    loss_weights: Mapping[str, float],
) -> Tensor:
    """A residual that vanishes where `obstacles` [seeds, n, sides] can supply `force`."""
    for index, side in enumerate(sides):
        gap = side * loss_weights["obstacle"] ** 0.5 * (u.value[..., 0] - obstacles[..., index])
        force = side * compute_fischer_burmeister(side * force, gap)
    return force
