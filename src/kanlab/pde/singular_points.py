"""Points near which a solution varies on every scale: small holes, and events in time."""

import math
from operator import mul
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.graph import (
    ZERO,
    Expr,
    apply,
    find_switching_functions,
    to_expression,
    variable,
    where,
)
from kanlab.geometry.domain import Domain
from kanlab.mesh.boundary import sample_boundary
from kanlab.numerics.jet import evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.smoothing import derive_normal_distribution

_MAX_HOLE_RADIUS = 0.1  # Of the domain's longest side.
MAX_SINGULAR_POINTS = 4


def _normalize(domain: Domain, formulas: list[Expr]) -> list[Expr]:
    points = domain.sample_fixed_points(4096)
    limits = (np.quantile(domain.coordinates.evaluate(f, points), [0, 1]) for f in formulas)
    return [
        (2 * f - low - high) / (high - low) for f, (low, high) in zip(formulas, limits, strict=True)
    ]


class SingularPoint(NamedTuple):
    """In a dimensionless domain."""

    centre: np.ndarray
    directions: np.ndarray
    """Orthonormal rows. Along all other directions the point extends, as a line or a plane."""
    size: float
    """The smallest scale."""
    time: float = math.inf
    diffusivity: float = 0
    """From `time` on, the singularity diffuses."""
    approach: tuple[float, float] = (0, 1)
    """Before that, its squared width is approach[0] * (time - t)**approach[1]."""

    def _derive_offsets(self, domain: Domain) -> list[Expr]:
        offsets = [
            variable(name) - float(c) for name, c in zip(domain.names, self.centre, strict=False)
        ]
        return [sum(map(mul, offsets, row, strict=True), ZERO) for row in self.directions.tolist()]

    def _derive_variance(self) -> Expr:
        if math.isinf(self.time):
            return ZERO
        age, (factor, power) = variable("t") - self.time, self.approach
        return self.size**2 + where(
            apply("positive", age), 2 * self.diffusivity * age, factor * (-age) ** power
        )

    def derive_square(self, domain: Domain) -> Expr:
        """The squared distance in space and, by diffusion, in time."""
        return sum((offset**2 for offset in self._derive_offsets(domain)), self._derive_variance())

    def derive_inputs(self, domain: Domain) -> list[Expr]:
        offsets, width = self._derive_offsets(domain), self._derive_variance() ** 0.5
        inputs = []
        if len(offsets) == 1:  # A diffusing kink, and a diffusing jump.
            probability, density = derive_normal_distribution(offsets[0] / width)
            step = 2 * probability - 1
            inputs += [offsets[0] * step + 2 * width * density, step]
        elif math.isinf(self.time):
            inputs += [apply("log", self.derive_square(domain))]
        else:  # A diffusing logarithm, and the core's size before and after the event.
            square = sum((offset**2 for offset in offsets), to_expression(self.size**2 / 100))
            ratio, age = square / (2 * width**2), (variable("t") - self.time) / width**2
            inputs += [apply("log", square) - apply("expi", -ratio)]
            return [
                *_normalize(domain, inputs),
                *(
                    apply("exp", -ratio) * f
                    for f in (apply("tanh", self.diffusivity * age), apply("log", width) / 3)
                ),
            ]
        return _normalize(domain, inputs)

    def attract_points(self, domain: Domain, streams: RandomStreams, points: Tensor) -> Tensor:
        """Points [seeds, n, d] at all scales around this one. They may leave the domain."""
        count, dimension, moved = points.shape[1], len(self.centre), points.clone()
        if math.isinf(self.time):
            radii = self.size * (0.3 / self.size) ** streams.uniform(count, 1)
        else:
            moved[..., dimension] = self.time + streams.symmetric(count) ** 3 / 2
            radii = 2 * evaluate_formulas([self._derive_variance()], domain.names, moved).sqrt()
        directions = torch.from_numpy(self.directions)
        offsets = (points[..., :dimension] - torch.from_numpy(self.centre)) @ directions.T
        moved[..., :dimension] += (
            radii * streams.normal(count, len(directions)) - offsets
        ) @ directions
        return moved


def find_holes(domain: Domain) -> list[SingularPoint]:
    """The parts of a region's boundary that are close to small spheres, seen from outside."""
    space, holes = domain.space, []
    for name, condition in space.region if len(space) > 1 else ():
        points, normals, _ = sample_boundary(space, name)
        for level in find_switching_functions([condition]):
            slopes = np.linalg.norm(space.coordinates.evaluate_gradient(level, points), axis=1)
            is_zero = abs(space.coordinates.evaluate(level, points)) < 1e-6 * slopes
            if is_zero.sum() < 4:
                continue
            offsets, turns = (a[is_zero] - a[is_zero].mean(0) for a in (points, normals))
            radius = -np.sum(offsets * turns) / (np.sum(turns**2) + 1e-12)
            centres = (points + radius * normals)[is_zero]
            variances, axes = np.linalg.eigh(np.cov(centres.T))
            directions = axes.T[variances < (radius / 2) ** 2]
            if 0 < radius < _MAX_HOLE_RADIUS * space.size.max() and len(directions) > 1:
                holes.append(SingularPoint(centres.mean(0), directions, float(radius)))
    return holes
