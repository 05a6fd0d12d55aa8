"""The verdict on a family of problems: the worst of its members at sampled parameter values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from kanlab.core.problem import Assessment, Criteria
from kanlab.geometry.domain import Domain
from kanlab.geometry.sampling import get_sobol_points

type Member = dict[str, float]
"""A value for each parameter."""

_MAX_CORNERS = 16
_DESCRIPTIVE_METRICS = (
    "contact_size",
    "final_front",
    "liquid_volume",
)  # No errors, so the centre's are reported.


def list_members(domain: Domain) -> list[Member]:
    """The centre, the corners, and points between. Without parameters, one empty member."""
    if not (count := len(domain.parameter_axes)):
        return [{}]
    box = domain.select(domain.parameter_axes)
    corners = np.array(list(product((0, 1), repeat=count)) if 2**count <= _MAX_CORNERS else [])
    if not len(corners):
        corners = get_sobol_points(_MAX_CORNERS // 2, count).round()
        corners = np.vstack([corners, 1 - corners])
    fractions = np.vstack([np.full(count, 0.5), corners, get_sobol_points(4, count)])
    values = box.low * (1 - fractions) + box.high * fractions
    return [dict(zip(box.names, row, strict=True)) for row in values.tolist()]


def describe_member(member: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in member.items())


def assess_members(
    domain: Domain, criteria: Criteria, assess: Callable[[Member, Criteria], Assessment]
) -> Assessment:
    """The files and figures are those of the first member, which is the centre."""
    members = list_members(domain)
    if len(members) == 1:
        return assess({}, criteria)
    parts = []
    for index, member in enumerate(members):
        path = criteria.cache_path.with_stem(f"{criteria.cache_path.stem}-{index}")
        criteria.report_progress(f"checking {describe_member(member)}")
        parts.append(assess(member, replace(criteria, cache_path=path)))
    assessment = replace(parts[0], metrics=dict(parts[0].metrics), extras=dict(parts[0].extras))
    for name in {name for part in parts for name in part.metrics} - {*_DESCRIPTIVE_METRICS}:
        assessment.metrics[name] = float(np.max([part.metrics.get(name, np.nan) for part in parts]))
    assessment.notes = list(dict.fromkeys(note for part in parts for note in part.notes))[:5]
    assessment.extras["members"] = [
        {
            "parameters": member,
            "ok": part.failure_reason is None,
            "metrics": {name: v if np.isfinite(v) else None for name, v in part.metrics.items()},
        }
        for member, part in zip(members, parts, strict=True)
    ]
    failures = [pair for pair in zip(members, parts, strict=True) if pair[1].failure_reason]
    if failures:
        member, worst = max(failures, key=lambda pair: pair[1].metrics.get("estimated_nrmse", 0))
        assessment.failure_reason = (
            f"{len(failures)} of {len(members)} sampled members fail. "
            f"For {describe_member(member)}: {worst.failure_reason}"
        )
        assessment.is_approximation_error = worst.is_approximation_error
    return assessment


def insert_members(domain: Domain, points: np.ndarray) -> np.ndarray:
    """Some of the points get the parameter values at which the family is checked."""
    members, points = (
        np.array([[*member.values()] for member in list_members(domain)]),
        points.copy(),
    )
    points[: len(points) // 2, domain.parameter_axes] = members[
        np.arange(len(points) // 2) % len(members)
    ]
    return points
