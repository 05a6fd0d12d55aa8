"""Errors against an exact solution, and the verdict on a solution's field and free boundary."""

import math
from dataclasses import dataclass, field

import numpy as np

from kanlab.core.problem import Assessment, Criteria
from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain
from kanlab.pde.reference import Reference, ReferenceSolverError, compute_deviation, get_error_scale

_DISAGREEMENT_FACTOR = 10  # A difference above this many reference uncertainties is significant.


def compute_relative_errors(values: np.ndarray, exact: np.ndarray) -> dict[str, np.ndarray]:
    """Relative errors over the last axis."""
    difference = np.abs(values - exact)
    return {
        "rel_l2": np.linalg.norm(difference, axis=-1)
        / (np.linalg.norm(exact) or len(exact) ** 0.5),
        "rel_linf": difference.max(-1) / (np.abs(exact).max() or 1),
    }


def compute_exact_metrics(
    values: np.ndarray, exact: np.ndarray, height: float, weights: np.ndarray | None = None
) -> dict[str, float]:
    """`rel_l2`, `rel_linf` and `nrmse` of `values` [n], with quadrature `weights` [n].

    `height` is the typical variation of u, for the case that `exact` is constant.
    """
    roots = 1 if weights is None else np.sqrt(weights)
    error = math.sqrt(np.average((values - exact) ** 2, weights=weights))
    return {
        "rel_l2": float(compute_relative_errors(values * roots, exact * roots)["rel_l2"]),
        "rel_linf": float(compute_relative_errors(values, exact)["rel_linf"]),
        "nrmse": error / get_error_scale(compute_deviation(exact, weights), height),
    }


@dataclass
class Validator:
    """Collects the reasons why a solution is not `ok`, and adds estimates to the assessment."""

    domain: Domain
    criteria: Criteria
    reference: Reference | ReferenceSolverError
    assessment: Assessment
    reasons: list[str] = field(default_factory=list)

    def reject(self, reason: str, is_approximation_error: bool = False) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)
        self.assessment.failure_reason = " ".join(self.reasons)
        self.assessment.is_approximation_error |= is_approximation_error

    def _get_limit(self, name: str) -> tuple[float, str]:
        """The largest `nrmse` or `front_error`, as a number and in words."""
        if name == "nrmse":
            return self.criteria.tolerance, f"tolerance={self.criteria.tolerance:g}"
        side, fraction = float(self.domain.space.size.max()), self.criteria.front_tolerance
        return fraction * side, f"{fraction * side:.2g} (front_tolerance={fraction:g} of {side:g})"

    def check_bound(self, name: str, bound: float, location: np.ndarray) -> None:
        """Judge `nrmse` or `front_error` by its true value, or else by a bound on it."""
        metrics, (tolerance, limit) = self.assessment.metrics, self._get_limit(name)
        metrics[f"estimated_{name}"] = bound
        if name in metrics:
            self._check_exact(name, tolerance, limit)
        elif not bound <= tolerance:
            self.reject(
                f"estimated_{name} is {bound:.1e}, above {limit}. It is a bound from the "
                f"residuals, largest near {self.domain.coordinates.describe_point(location)}.",
                is_approximation_error=True,
            )

    def check_field(self, evaluate: Function) -> None:
        """Compare the solution, which `evaluate` computes, with the reference."""
        metrics, reference = self.assessment.metrics, self.reference
        limit = self._get_limit("nrmse")[1]
        if isinstance(reference, ReferenceSolverError):
            self._check_exact("nrmse", self.criteria.tolerance, limit)
            return
        values = evaluate(reference.points)
        metrics |= reference.estimate_errors(values)
        if reference.unresolved_feature:
            self.reject(
                f"{reference.unresolved_feature}, which falls between the points of the network "
                "and of the reference solver. Widen the feature, or solve on a smaller domain."
            )
            return
        location = reference.points[np.argmax(reference.weights * (values - reference.values) ** 2)]
        uncertainty = reference.uncertainty / reference.error_scale
        self._check_error("nrmse", "exact", self.criteria.tolerance, limit, uncertainty, location)
        if self.reasons and reference.narrow_feature:
            self.reject(f"{reference.narrow_feature}, which the network's points can miss.")

    def check_front(self, distance: float, location: np.ndarray, key: str) -> None:
        """`distance` to the reference's front is largest at `location`.

        `key` is the problem's key for the exact front.
        """
        reference, (tolerance, limit) = self.reference, self._get_limit("front_error")
        if isinstance(reference, ReferenceSolverError):
            self._check_exact("front_error", tolerance, limit)
            return
        uncertainty = reference.front_uncertainty
        self.assessment.metrics["estimated_front_error"] = distance + uncertainty
        self.assessment.metrics["reference_front_uncertainty"] = uncertainty
        if reference.degenerate_front and uncertainty > tolerance:
            caveat = (
                f"Contact is degenerate near {reference.degenerate_front}: the front is "
                f"ill-conditioned, with an uncertainty of {distance + uncertainty:.2g}"
            )
            if self.assessment.metrics.get("front_error", math.inf) <= tolerance:
                self.assessment.notes.append(f"{caveat}.")
            else:
                self.reject(f"{caveat}, above {limit}. Raise front_tolerance to accept that.")
        elif not reference.unresolved_feature:
            self._check_error("front_error", key, tolerance, limit, uncertainty, location)

    def _check_exact(self, name: str, tolerance: float, limit: str) -> None:
        """Without a reference, only the metric against the exact solution can decide."""
        error = self.assessment.metrics.get(name)
        if error is None:
            self.reject(f"The reference solver cannot check the solution: {self.reference}.")
        elif not error <= tolerance:
            self.reject(f"{name} is {error:.1e}, above {limit}.", is_approximation_error=True)

    def _check_error(
        self,
        name: str,
        exact_key: str,
        tolerance: float,
        limit: str,
        uncertainty: float,
        location: np.ndarray,
    ) -> None:
        """Use the metric `name` if the problem has an exact solution, else its estimate."""
        assert isinstance(self.reference, Reference)
        metrics, estimated_name = self.assessment.metrics, f"estimated_{name}"
        estimate, name = metrics[estimated_name], name if name in metrics else estimated_name
        statement = f"{name} is {metrics[name]:.1e}, above {limit}."
        if metrics[name] <= tolerance:
            if estimate > 3 * tolerance + _DISAGREEMENT_FACTOR * uncertainty:
                self.reject(
                    f"The solution matches problem.{exact_key}, but {estimated_name} is "
                    f"{estimate:.1e}. Check that problem.{exact_key} solves this problem."
                )
        elif estimate < metrics[name] / 3:
            self.reject(
                f"{statement} The reference solver agrees with the solution, so check "
                f"problem.{exact_key}."
            )
        elif name == estimated_name and uncertainty > estimate / 2:
            remedy = "Smooth the sharpest data, or accept a larger tolerance."
            if self.reference.early_stop:
                remedy = f"Its refinement stopped early: {self.reference.early_stop}."
            self.reject(
                f"{statement} Most of that is the reference solver's own uncertainty, so the "
                f"solution may be better. {remedy}"
            )
        else:
            point = self.domain.coordinates.describe_point(location)
            self.reject(
                f"{statement} The error is largest near {point}.", is_approximation_error=True
            )
