"""Points on the boundary of a set that is known by a membership test, in any dimension."""

from collections.abc import Callable

import torch
from torch import Tensor

from kanlab.numerics.random import RandomStreams

_NEIGHBOUR_COUNT = 12


def select_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Each seed's rows of `values` [seeds, n, ...] at its own `indices` [seeds, m]."""
    return values[torch.arange(len(values), device=values.device).unsqueeze(1), indices]


def bracket_boundary(
    points: Tensor, features: Tensor, is_inside: Tensor, count: int, streams: RandomStreams
) -> tuple[Tensor, Tensor, Tensor]:
    """Short segments that cross the boundary. Half start from each side, however small it is.

    Args:
        points: Samples [seeds, n, d].
        features: The coordinates [seeds, n, k] in which a segment is short.
        is_inside: [seeds, n]
        count: The number of segments, at most n.
        streams: The seeds' random generators.

    Returns:
        The inner and the outer ends [seeds, count, d], and a mask [seeds, count] of valid segments.
    """
    keys = streams.uniform(points.shape[1]).to(points)
    inside_share = is_inside.to(points).mean(1, keepdim=True)
    starts = (keys * torch.where(is_inside, inside_share, 1 - inside_share)).argsort(1)[:, :count]
    starts_inside = select_rows(is_inside, starts)
    # The last feature puts points of the same side far apart.
    offsets = 1e3 * is_inside.unsqueeze(2).to(features)
    targets = torch.cat([features, offsets], 2)
    sources = select_rows(torch.cat([features, 1e3 - offsets], 2), starts)
    neighbours = torch.cdist(sources, targets).topk(_NEIGHBOUR_COUNT, largest=False).indices
    counts = select_rows(is_inside, neighbours.flatten(1)).view_as(neighbours)
    counts = (counts != starts_inside.unsqueeze(2)).sum(2, keepdim=True)
    choices = (streams.uniform(count, 1).to(points) * counts).long()
    ends = neighbours.gather(2, choices)[..., 0]
    inner, outer = (
        torch.where(starts_inside, starts, ends),
        torch.where(starts_inside, ends, starts),
    )
    return select_rows(points, inner), select_rows(points, outer), counts[..., 0] > 0


def bisect_segments(
    contains: Callable[[Tensor], Tensor], inner: Tensor, outer: Tensor, step_count: int
) -> Tensor:
    """The point [..., d] at which each segment leaves the set."""
    for _ in range(step_count):
        is_inside = contains(middle := (inner + outer) / 2).unsqueeze(-1)
        inner, outer = torch.where(is_inside, middle, inner), torch.where(is_inside, outer, middle)
    return (inner + outer) / 2


def sample_crossings(
    contains: Callable[[Tensor], Tensor], points: Tensor, count: int, step_count: int = 52
) -> Tensor:
    """Up to `count` fixed points [m, d] of the boundary, between `points` [n, d] of a box."""
    features = points / points.std(0).clamp(min=1e-300)
    streams, is_inside = RandomStreams([0], "crossings"), contains(points)
    if is_inside.all() or not is_inside.any():
        return points[:0]
    inner, outer, is_valid = bracket_boundary(
        points[None], (features - features.mean(0))[None], is_inside[None], count, streams
    )
    return bisect_segments(contains, inner[is_valid], outer[is_valid], step_count)
