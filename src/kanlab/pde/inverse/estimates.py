"""The fitted unknowns with their errors, and the verdict on the fit to the readings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree

from kanlab.config.schema import compute_json_digest
from kanlab.core.collocation import CollocationStage
from kanlab.core.problem import Assessment, Criteria
from kanlab.expressions.graph import Expr, compile_program
from kanlab.geometry.domain import Domain, create_grid
from kanlab.pde.inverse.inference import linearize_seeds
from kanlab.pde.inverse.model import InverseModel
from kanlab.pde.inverse.unknowns import Unknown
from kanlab.pde.scaling import Scaling
from kanlab.pde.verdict import compute_relative_errors
from kanlab.storage import export
lazy from kanlab.pde.inverse.figures import draw_inverse_figures

_GRID_CELLS = {1: 200, 2: 40, 3: 12}
_MAX_CORRELATION = 4.5  # Of neighbouring misfits, in standard errors.
_MAX_NOISE = 0.5  # Of the readings' standard deviation.


@dataclass(frozen=True)
class Curve:
    """An unknown on a grid of its coordinates, in the user's units."""

    unknown: Unknown
    points: np.ndarray
    values: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Estimates:
    """In the user's units."""

    formulas: dict[str, Expr]
    curves: dict[str, Curve]
    undetermined: set[str]
    points: np.ndarray
    readings: np.ndarray
    misfits: np.ndarray
    noise: float


def estimate_unknowns(stage: CollocationStage, model: InverseModel, scaling: Scaling) -> Estimates:
    """For a single seed."""
    (regression,), penalties = linearize_seeds(stage, model, 0), model.penalties[0].double().numpy()
    covariance = regression.compute_covariance(penalties)
    curves, domain = {}, model.domain
    for name, unknown in model.unknowns.items():
        axes, points = [domain.names.index(c) for c in unknown.coordinates], domain.low[None]
        if axes:
            nodes = create_grid(
                domain.select(axes).create_axes([_GRID_CELLS[len(axes)]] * len(axes))
            )
            points = points.repeat(nodes[..., 0].size, 0)
            points[:, axes] = nodes.reshape(-1, len(axes))
        basis = model.compute_basis(name, points)
        values = model.convert_change(name, basis @ regression.weights, np.exp)
        slopes = values if unknown.is_positive else model.get_scale(name)
        errors = slopes * np.sqrt(abs(np.vecdot(basis @ covariance, basis)))
        curves[name] = Curve(unknown, scaling.unscale_points(points)[:, axes], values, errors)
    return Estimates(
        model.derive_values(scaling),
        curves,
        regression.find_undetermined(),
        scaling.unscale_points(model.data.points),
        scaling.unscale_values(model.readings[0].numpy()),
        scaling.height * regression.misfits,
        scaling.height * regression.estimate_noise(penalties),
    )


def _find_contradiction(estimates: Estimates, domain: Domain, tolerance: float) -> str:
    """Noise is independent between neighbouring readings, and the error of a wrong model is not."""
    misfits, spread = estimates.misfits, float(estimates.readings.std())
    scaled = estimates.points / domain.size
    neighbours = KDTree(scaled).query(scaled, 2)[1]
    indices = np.arange(len(misfits))
    others = np.where(neighbours[:, 0] == indices, neighbours[:, 1], neighbours[:, 0])
    first, second = np.unique(np.sort([indices, others], 0), axis=1)
    covariance = float(np.mean(misfits[first] * misfits[second]))
    is_systematic = covariance * math.sqrt(len(first)) > _MAX_CORRELATION * np.mean(misfits**2)
    location = domain.coordinates.describe_point(estimates.points[abs(misfits).argmax()])
    if is_systematic and math.sqrt(covariance) > tolerance * spread:
        cause = f"their misfit has a systematic part of {math.sqrt(covariance):.2g}"
    elif estimates.noise > _MAX_NOISE * spread > 0:
        cause = f"their misfit of {estimates.noise:.2g} is most of their variation"
    else:
        return ""
    return (
        f"The readings contradict the model: {cause}, and is largest at {location}. Check the "
        "model, the sensors' positions and the units, or try other initial values."
    )


def _describe_curve(curve: Curve, is_determined: bool) -> tuple[dict[str, Any], str]:
    name, coordinates = curve.unknown.name, curve.unknown.coordinates
    if not is_determined:
        return {"value": None, "standard_error": None}, f"{name} = undetermined"
    if not coordinates:
        value, error = float(curve.values[0]), float(curve.errors[0])
        digits = int(np.clip(2 + math.log10(abs(value) / error + 1), 2, 12))
        return {
            "value": value,
            "standard_error": error,
        }, f"{name} = {value:.{digits}g} +/- {error:.2g}"
    entry = {
        "coordinates": dict(zip(coordinates, curve.points.T.tolist(), strict=True)),
        "value": curve.values.tolist(),
        "standard_error": curve.errors.tolist(),
    }
    limits = f"{curve.values.min():.4g} to {curve.values.max():.4g}"
    return entry, f"{name} = {limits}, typically +/- {np.median(curve.errors):.2g}"


def separate_references(criteria: Criteria, estimates: Estimates | None) -> Criteria:
    """Each fit needs a reference of its own."""
    if estimates is None:
        return criteria
    digest = compute_json_digest([curve.values.tolist() for curve in estimates.curves.values()])
    return replace(
        criteria, cache_path=criteria.cache_path.with_stem(f"{criteria.cache_path.stem}-{digest}")
    )


def add_estimates(
    assessment: Assessment,
    estimates: Estimates,
    domain: Domain,
    truth: Mapping[str, Expr],
    tolerance: float,
) -> None:
    """To the fitted forward problem's assessment. `truth` reaches only the metrics."""
    entries, statement, errors = {}, [], []
    for name, curve in estimates.curves.items():
        entries[name], line = _describe_curve(curve, name not in estimates.undetermined)
        statement.append(line)
        if (coordinates := curve.unknown.coordinates) and name not in estimates.undetermined:
            rows = np.column_stack([curve.points, curve.values, curve.errors]).tolist()
            assessment.files[f"unknown_{name}.csv"] = export.format_csv(
                [*coordinates, name, "standard_error"], rows
            )
        if name in truth:
            expected = compile_program((truth[name],), coordinates)(curve.points)[:, 0]
            errors.append(float(compute_relative_errors(curve.values, expected)["rel_l2"]))
    assessment.extras |= {
        "unknowns": entries,
        "noise": {"u": estimates.noise},
        "statement": statement,
    }
    assessment.metrics |= {"misfit": math.sqrt(np.mean(estimates.misfits**2))}
    assessment.metrics |= {"unknown_error": max(errors)} if errors else {}
    reasons = [_find_contradiction(estimates, domain, tolerance), assessment.failure_reason]
    if estimates.undetermined:
        reasons.append(
            f"The readings do not determine {', '.join(sorted(estimates.undetermined))}. Give a "
            "value to each unknown that acts only together with another one, or add sensors."
        )
    assessment.failure_reason = " ".join(filter(None, reasons)) or None
    draw_others = assessment.figures
    assessment.figures = lambda: chain(draw_others(), draw_inverse_figures(estimates, domain))
