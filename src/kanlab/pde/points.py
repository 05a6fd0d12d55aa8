"""Collocation points in space, time and parameters, without a grid."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import Boundary, Domain
from kanlab.geometry.sampling import Sampling, get_sobol_points, sample_unit_cube
from kanlab.mesh.boundary import draw_boundary_points, sample_boundary
from kanlab.numerics.jet import evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.operator import evaluate_matrix
from kanlab.pde.singular_points import SingularPoint
from kanlab.pde.smoothing import InitialLayer

VALIDATION_COUNT = 8192
_LAYER_SHARE, _SINGULAR_SHARE = 0.4, 0.4  # Of the points.
_TIME_OVERSHOOT = 1.02  # The excess lies at the last time, where a network would extrapolate.
_LAYER_WIDTH = 2  # In standard deviations of the heat kernel.


def sample_face(domain: Domain, face: Boundary) -> tuple[np.ndarray, np.ndarray]:
    """Fixed points [n, d] of a spatial face at any time and parameters, and normals in space."""
    points, normals, _ = sample_boundary(domain.space, face)
    indices = np.resize(np.arange(len(points)), max(len(points), 1024) * bool(len(points)))
    others = domain.low + domain.size * get_sobol_points(len(indices), len(domain))
    return np.hstack([points[indices], others[:, len(domain.space) :]]), normals[indices]


def warp_parameters(domain: Domain, points: Tensor) -> Tensor:
    """In the unit cube. A family is checked at the ends of its ranges, so those get more points."""
    values = points[..., domain.parameter_axes]
    points[..., domain.parameter_axes] = (1 - (torch.pi * values).cos()) / 2
    return points


@dataclass(frozen=True)
class PointSampler:
    """For a dimensionless domain. Points are [seeds, count, d] in float64, denser early on."""

    domain: Domain
    layers: Sequence[InitialLayer] = ()
    covariance: Sequence[Sequence[Expr]] = ()
    """Of the heat kernel, which gives the layers' widths."""
    singular_points: Sequence[SingularPoint] = ()

    def _warp(self, points: Tensor) -> Tensor:
        if self.domain.has_time:
            roots = _TIME_OVERSHOOT * points[..., len(self.domain.space)]
            points[..., len(self.domain.space)] = roots.clamp(max=1) ** 2
        return warp_parameters(self.domain, points)

    def sample_interior(self, streams: RandomStreams, count: int) -> Tensor:
        points = self._warp(self.domain.sample_interior(streams, count))
        if not (self.layers or self.singular_points):
            return points
        if self.layers:
            start = round(count * (1 - _LAYER_SHARE))
            points[:, start:] = self._move_to_layers(streams, points[:, start:])
        share = round(count * _SINGULAR_SHARE / max(2, len(self.singular_points)))
        for part, point in zip(points.split(max(1, share), 1), self.singular_points, strict=False):
            moved = point.attract_points(self.domain, streams, part)
            part.copy_(torch.where(self.domain.contains_points(moved).unsqueeze(2), moved, part))
        return points[:, np.random.default_rng(0).permutation(count)]

    def _move_to_layers(self, streams: RandomStreams, points: Tensor) -> Tensor:
        """A point that would leave the domain stays where it is."""
        dimension, count = len(self.domain.space), points.shape[1]
        pool = np.vstack(
            [
                np.resize(
                    np.hstack([layer.points, layer.normals]), (1024, len(self.domain) + dimension)
                )
                for layer in self.layers
            ]
        )
        rows = torch.from_numpy(pool)[(streams.uniform(count) * len(pool)).long()]
        moved, normals = rows.split([len(self.domain), dimension], 2)
        moved[..., dimension] = points[..., dimension]
        shifts = (
            evaluate_matrix(self.covariance, self.domain.names, moved) * normals[:, :, None]
        ).sum(3)
        shifts *= (_LAYER_WIDTH * streams.normal(count) / (shifts * normals).sum(2).sqrt())[
            ..., None
        ]
        for sign in (-1, 1):
            candidates = torch.cat(
                [moved[..., :dimension] + sign * shifts, moved[..., dimension:]], 2
            )
            is_inside = self.domain.contains_points(candidates).unsqueeze(2)
            points = torch.where(is_inside, candidates, points)
        return points

    def sample_faces(
        self, streams: RandomStreams, count: int, faces: Collection[Boundary]
    ) -> tuple[Tensor, Tensor]:
        """`count` points on each face in turn, and their normals in space."""
        domain = self.domain
        positions, normals = draw_boundary_points(domain.space, streams, count, faces)
        sampling: Sampling = "sobol" if domain.region or len(domain.space) == 1 else "uniform"
        points = self._warp(sample_unit_cube(streams, count, len(domain), sampling))
        points = points.repeat(1, len(faces), 1)
        points[..., : len(domain.space)] = positions
        return points, normals


def evaluate_by_face(formulas: Collection[Expr], names: Sequence[str], points: Tensor) -> Tensor:
    """Each formula at its equal share of the points [seeds, n, d], as [seeds, n, 1]."""
    pairs = zip(formulas, points.chunk(len(formulas), 1), strict=True)
    return torch.cat([evaluate_formulas([formula], names, part) for formula, part in pairs], 1)
