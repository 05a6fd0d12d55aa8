"""The formulas that make a field satisfy its Dirichlet conditions exactly."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kanlab.expressions.graph import ONE, ZERO, Expr, apply
from kanlab.geometry.domain import Domain, Face


def derive_face_distance(domain: Domain, face: Face) -> Expr:
    """The distance to a face, as a fraction of the side's length."""
    return 1 - domain.derive_fraction(face.axis) if face.side else domain.derive_fraction(face.axis)


def derive_mask(domain: Domain, faces: Sequence[Face]) -> Expr:
    """Zero on the faces, positive inside, and 1 at its largest."""
    doubled = sum(Face(face.axis, 1 - face.side) in faces for face in faces)
    return math.prod((derive_face_distance(domain, face) for face in faces), start=ONE) * 2**doubled


def derive_distance_product(domain: Domain, faces: Sequence[Face]) -> Expr:
    """The product of the distances to the faces: the first paper's mask."""
    return math.prod(
        (derive_face_distance(domain, face) * domain.size[face.axis] for face in faces), start=ONE
    )


def _have_conflicting_values(domain: Domain, values: Mapping[Face, Expr], a: Face, b: Face) -> bool:
    """Whether two faces give different values along the edge where they meet."""
    points = domain.sample_fixed_points(64)
    size = max(
        np.abs(np.nan_to_num(domain.coordinates.evaluate(value, points))).max()
        for value in values.values()
    )
    jump = domain.restrict(values[a], b) - domain.restrict(values[b], a)
    return bool((np.abs(domain.coordinates.evaluate(jump, points)) > 1e-9 * size).any())


def derive_lift(domain: Domain, values: Mapping[Face, Expr]) -> Expr:
    """The transfinite (Coons) interpolant of the faces' values, built an axis at a time.

    Where two faces disagree at their edge, the angle between them carries the jump, as it does
    in the solution of Laplace's equation.
    """
    lift = ZERO
    for axis in range(len(domain)):
        before = lift
        for face in (face for face in values if face.axis == axis):
            opposite = Face(axis, 1 - face.side)
            weight = derive_face_distance(domain, opposite) if opposite in values else ONE
            for other in values:
                if other.axis < axis and _have_conflicting_values(domain, values, face, other):
                    far, near = (
                        derive_face_distance(domain, f) * domain.size[f.axis] for f in (other, face)
                    )
                    weight *= apply("atan2", far, near) * (2 / math.pi)
            lift += (values[face] - domain.restrict(before, face)) * weight
    return lift


def derive_scaled_inputs(domain: Domain) -> list[Expr]:
    """The coordinates, each scaled to [-1, 1]."""
    return [2 * domain.derive_fraction(axis) - 1 for axis in range(len(domain))]
