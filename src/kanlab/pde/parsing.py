"""The keys that every PDE family shares: `domain`, `boundary` and `flux`, and their validation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kanlab.errors import UserError, suggest_name
from kanlab.expressions.graph import Expr
from kanlab.expressions.parser import Formula, Scope
from kanlab.geometry.coordinates import Coordinates, Role
from kanlab.geometry.domain import Boundary, Domain
from kanlab.mesh.boundary import sample_boundary
from kanlab.pde.family import list_members
from kanlab.pde.inverse.unknowns import InverseData, Unknown, list_unknown_variables

DomainSpec = dict[str, tuple[Formula, Formula]]

RegionSpec = str | dict[str, str] | None
MIN_VOLUME_FRACTION = 0.002
MAX_COORDINATES = 20


def _parse_region(region: RegionSpec, scope: Scope, box: Domain) -> tuple[tuple[str, Expr], ...]:
    texts = region if isinstance(region, dict) else {} if region is None else {"region": region}
    conditions, points = [], box.sample_fixed_points(4096)
    for name, text in texts.items():
        key = f"region.{name}" if isinstance(region, dict) else "region"
        if name in map(box.get_face_name, box.space.faces):
            raise UserError(f"problem.{key}: a face of the box has that name. Choose another.")
        conditions.append((name, condition := scope.parse(key, text)))
        for other in sorted(condition.variables - {*box.space.names}):
            raise UserError(
                f'problem.{key}: "{text}" depends on {other.strip("<>")}. A region may depend on '
                "the coordinates of space alone."
            )
        if not np.isin(box.coordinates.evaluate(condition, points), (0, 1)).all():
            raise UserError(
                f'problem.{key}: "{text}" is no condition. Compare, as in x**2 + y**2 < 1.'
            )
    return tuple(conditions)


def list_coordinates(
    domain: DomainSpec, parameters: DomainSpec | None, has_time: bool, first: str | None = None
) -> Coordinates:
    """Space, beginning with any coordinate named `first`, then time, then the parameters."""
    parameters = parameters or {}
    for name in parameters.keys() & domain.keys():
        raise UserError(f"problem.parameters.{name}: problem.domain has that name. Choose another.")
    if (count := len(domain) + len(parameters)) > MAX_COORDINATES:
        raise UserError(
            f"problem.domain and problem.parameters have {count} coordinates. "
            f"Give at most {MAX_COORDINATES}."
        )
    if "t" in parameters:
        raise UserError("problem.parameters.t: t is time. Move it to problem.domain, or rename it.")
    names = sorted(domain, key=lambda name: (has_time and name == "t", name != first))
    roles = [Role.TIME if has_time and name == "t" else Role.SPACE for name in names]
    return Coordinates((*names, *parameters), (*roles, *[Role.PARAMETER] * len(parameters)))


def parse_domain(
    intervals: DomainSpec, coordinates: Coordinates, scope: Scope, region: RegionSpec = None
) -> Domain:
    """`problem.domain` and `problem.region`, with the axes in the order of `coordinates`."""
    bounds = []
    for name, role in zip(coordinates.names, coordinates.roles, strict=True):
        key = f"{'parameters' if role is Role.PARAMETER else 'domain'}.{name}"
        low, high = (scope.parse_number(key, end) for end in intervals[name])
        if not low < high:
            raise UserError(
                f"problem.{key}=[{low:g}, {high:g}]: the interval is empty. "
                "Give [lower, upper] with lower < upper."
            )
        bounds.append((low, high))
    box = Domain(coordinates, tuple(bounds))
    domain = replace(box, region=_parse_region(region, scope, box))
    if domain.volume_fraction < MIN_VOLUME_FRACTION:
        raise UserError(
            f"problem.region fills {domain.volume_fraction:.2%} of problem.domain, and must fill "
            f"{MIN_VOLUME_FRACTION:.1%}. Check the condition, or give a box that just contains it."
        )
    return domain


def parse_constant(
    scope: Scope,
    domain: Domain,
    key: str,
    text: Formula,
    unknowns: tuple[Unknown, ...],
    is_positive: bool = False,
) -> Expr:
    """A formula that may depend on the parameters, but on no other coordinate."""
    formula = scope.parse(key, text)
    frozen = (
        InverseData(unknowns).freeze(formula)
        if all(n.endswith("()") for n in list_unknown_variables([formula]))
        else formula
    )
    values = [frozen.substitute(member).value for member in list_members(domain)]
    if not np.isfinite(values).all():
        raise UserError(
            f'problem.{key}: "{text}" is not a finite constant. '
            "Give a number, or a formula of parameters and unknown constants."
        )
    if is_positive and min(values) <= 0:
        raise UserError(f"problem.{key}={text}: give a number above 0.")
    return formula


def parse_faces[T: Boundary](
    domain: Domain,
    faces: Sequence[T],
    scope: Scope,
    boundary: Formula | Mapping[str, Formula] | None,
    flux: Mapping[str, Formula],
    flux_scope: Scope | None = None,
) -> tuple[dict[T, Expr], dict[T, Expr]]:
    """The Dirichlet values and the fluxes of `faces`, each restricted to its face."""
    named_faces = {domain.get_face_name(face): face for face in faces}

    def parse_conditions(
        key: str, texts: Mapping[str, Formula], is_by_face: bool, scope: Scope = scope
    ) -> dict[T, Expr]:
        for name in texts:
            if name not in named_faces and name in map(
                domain.get_face_name, domain.space.boundaries
            ):
                raise UserError(
                    f"problem.{key}.{name} has no effect: {name} does not bound the domain, or is "
                    f"periodic or in outflow. Its boundary is {', '.join(named_faces) or 'empty'}."
                )
            if name not in named_faces:
                advice = suggest_name(name, named_faces)
                raise UserError(f"problem.{key}.{name}: no such face. {advice}")
        return {
            face: domain.restrict(
                scope.parse(f"{key}.{name}" if is_by_face else key, texts[name]), face
            )
            for name, face in named_faces.items()
            if name in texts
        }

    fluxes = parse_conditions("flux", flux, is_by_face=True, scope=flux_scope or scope)
    if isinstance(boundary, Mapping):
        values = parse_conditions("boundary", boundary, is_by_face=True)
    else:
        names = [name for name in named_faces if name not in flux]
        texts = {} if boundary is None else dict.fromkeys(names, boundary)
        values = parse_conditions("boundary", texts, is_by_face=False)
    for name, face in named_faces.items():
        if (face in values) == (face in fluxes):
            cause = "both a value and a flux" if face in values else "neither a value nor a flux"
            raise UserError(f"problem.boundary: the face {name} has {cause}. Give it exactly one.")
    return values, fluxes


def require_everywhere(
    domain: Domain, is_valid: np.ndarray, points: np.ndarray, message: str, remedy: str
) -> None:
    """Raise a `UserError` that names the first of the points [n, d] where `is_valid` is False."""
    if not is_valid.all():
        location = domain.coordinates.describe_point(points[~is_valid][0])
        raise UserError(f"{message} at {location}. {remedy}")


def parse_periodic(domain: Domain, names: Sequence[str]) -> tuple[int, ...]:
    for name in names:
        if name not in domain.space.names:
            advice = suggest_name(name, domain.space.names)
            raise UserError(f"problem.periodic: '{name}' is not a coordinate of space. {advice}")
    return tuple(axis for axis, name in enumerate(domain.names) if name in names)


def list_open_faces(domain: Domain, periodic_axes: Collection[int]) -> list[Boundary]:
    """The faces that bound the domain in space, and are not joined to another."""
    return [
        face
        for face in domain.space.boundaries
        if getattr(face, "axis", None) not in periodic_axes
        and len(sample_boundary(domain.space, face).points)
    ]


def require_matching_faces(space: Domain, periodic_axes: Collection[int]) -> None:
    for face in (f for f in space.faces if f.axis in periodic_axes):
        points, normals, _ = sample_boundary(space, face)
        message = f"problem.periodic: {space.get_face_name(face)} has no opposite point"
        remedy = "problem.region must meet both faces alike."
        require_everywhere(
            space, space.contains(points - normals * space.size), points, message, remedy
        )
