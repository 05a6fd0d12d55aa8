"""Fixed points on the parts of a domain's boundary, with their normals and areas."""

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.graph import find_switching_functions
from kanlab.geometry.discontinuities import bisect_level
from kanlab.geometry.domain import Boundary, Domain, Face
from kanlab.numerics.random import RandomStreams
lazy from kanlab.mesh.fitting import project_points
lazy from kanlab.mesh.mesh import Mesh, create_mesh, label_components
lazy from kanlab.mesh.quadrature import Quadrature

_BOUNDARY_POINT_COUNT = 4096
_BOUNDARY_CELLS = {1: 256, 2: 48**2, 3: 12**3}


class BoundaryPoints(NamedTuple):
    points: np.ndarray
    """[n, d]"""
    normals: np.ndarray
    """Outward unit vectors."""
    areas: np.ndarray


@cache
def create_outline_mesh(domain: Domain) -> Mesh:
    """A mesh that is coarse, but resolves the domain's shape."""
    return create_mesh(domain, _BOUNDARY_CELLS[len(domain)])


def _sample_without_mesh(domain: Domain, boundary: Boundary) -> BoundaryPoints:
    """The points get equal areas, which sum to 1."""
    box = domain.select(range(len(domain)))
    if isinstance(boundary, Face):
        points, normals, _ = sample_boundary(box, boundary)
    else:
        condition = dict(domain.region)[boundary]
        inner = domain.sample_fixed_points(4 * _BOUNDARY_POINT_COUNT)
        rng = np.random.default_rng(0)
        outer = box.low + box.size * rng.random((4 * len(inner), len(box)))
        outer = outer[box.coordinates.evaluate(condition, outer) == 0][: len(inner)]
        points = bisect_level(box, condition, inner[: len(outer)], outer)
        levels = find_switching_functions([condition])
        slopes = np.array([box.coordinates.evaluate_gradient(level, points) for level in levels])
        lengths = np.linalg.norm(slopes, axis=2).clip(min=1e-300)
        distances = abs(np.array([box.coordinates.evaluate(f, points) for f in levels])) / lengths
        normals = (slopes / lengths[..., None])[distances.argmin(0), np.arange(len(points))]
        normals *= np.sign(np.vecdot(normals, outer - points))[:, None]
    is_inside = domain.is_in_region(points - 1e-9 * domain.size * normals)
    areas = np.ones(len(points)) / max(1, is_inside.sum())
    return BoundaryPoints(points[is_inside], normals[is_inside], areas[is_inside])


@cache
def sample_boundary(domain: Domain, boundary: Boundary) -> BoundaryPoints:
    """Fixed points on one part of the boundary: denser where it is curved, none if it is empty."""
    if not domain.region:
        assert isinstance(boundary, Face)
        points = domain.sample_fixed_points(_BOUNDARY_POINT_COUNT, boundary)
        normals = np.tile(boundary.outward * np.eye(len(domain))[boundary.axis], (len(points), 1))
        area = domain.size.prod() / domain.size[boundary.axis]
        return BoundaryPoints(points, normals, np.full(len(points), area / len(points)))
    if len(domain) > 3:
        return _sample_without_mesh(domain, boundary)
    mesh, empty = create_outline_mesh(domain), np.empty((0, len(domain)))
    parts, fitted = [BoundaryPoints(empty, empty, np.empty(0))], mesh.fitted
    for facet in range(len(domain) + 1):
        cells = np.flatnonzero(mesh.facet_parts[:, facet] == domain.boundaries.index(boundary))
        rule = Quadrature(mesh, {2: 19}.get(len(domain), 4), cells, facet)
        masks = (
            fitted.is_on_level[np.delete(mesh.cells[cells], facet, 1)]
            .all(1)
            .repeat(len(rule.basis), 0)
        )
        with np.errstate(all="ignore"):
            points = project_points(
                domain, fitted.levels, rule.points.reshape(-1, len(domain)), masks
            )
        normals = rule.normals.reshape(points.shape)
        for index, level in enumerate(fitted.levels):  # The level's own normal is more accurate.
            slopes = domain.coordinates.evaluate_gradient(level, points[masks[:, index]])
            slopes *= np.sign(np.vecdot(slopes, normals[masks[:, index]]))[:, None]
            normals[masks[:, index]] = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
        parts.append(BoundaryPoints(points, normals, rule.weights.ravel()))
    return BoundaryPoints(*map(np.concatenate, zip(*parts, strict=True)))


def draw_boundary_points(
    domain: Domain, streams: RandomStreams, count: int, boundaries: Collection[Boundary]
) -> tuple[Tensor, Tensor]:
    """`count` random points on each part in turn, and their normals: [seeds, parts * count, d]."""
    if not domain.region:
        return domain.sample_boundary(
            streams, count, [b for b in boundaries if isinstance(b, Face)]
        )
    parts = []
    for boundary in boundaries:
        points, normals, areas = sample_boundary(domain, boundary)
        # Stratified: half by area, and half in proportion to the mesh's density.
        shares = np.cumsum(areas.clip(min=0) / areas.clip(min=0).sum() + 1 / len(areas))
        positions = (np.arange(count) + streams.uniform(count).numpy()) * shares[-1] / count
        parts.append(np.stack([points, normals])[:, np.searchsorted(shares[:-1], positions)])
    points, normals = np.concatenate(parts, 2)
    return torch.from_numpy(points), torch.from_numpy(normals)


def find_other_components(domain: Domain, points: np.ndarray) -> np.ndarray:
    """If the domain has several connected parts, a point of each that has none of the `points`."""
    mesh = create_outline_mesh(domain)
    labels = label_components(mesh.cells, np.ones(mesh.cells.shape, bool))
    unique_labels, cells = np.unique(labels, return_index=True)
    is_other = ~np.isin(unique_labels, labels[mesh.locator.find_cells(points)[0]])
    return np.asarray(mesh.nodes[cells[is_other & (len(cells) > 1)]].mean(1))
