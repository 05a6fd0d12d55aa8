"""A classical solver's solution and its error estimate, which only the verdict uses."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from kanlab.core.problem import Criteria
from kanlab.support import files, interrupts


class ReferenceSolverError(Exception):
    """The reference solver failed."""


class Monitor:
    """Carries a solver's progress out of its thread, and stops the solver at its timeout."""

    def __init__(self, timeout: float = math.inf) -> None:
        self.timeout, self.status, self.is_cancelled = timeout, "waiting for another job", False
        self.restart_clock()

    def restart_clock(self) -> None:
        self.deadline = time.monotonic() + self.timeout

    def report(self, status: str) -> None:
        self.status = status
        if self.is_cancelled or time.monotonic() > self.deadline:
            raise ReferenceSolverError(
                f"it reached reference_timeout={self.timeout:g} seconds at {status}"
            )


def estimate_discretisation_error(changes: Sequence[float], max_ratio: float = 4) -> float:
    """The finest solution's error, from the changes between refinements (Richardson).

    The observed ratio of successive changes is capped at `max_ratio`. 4 is second order.
    """
    ratio = np.clip(changes[-2] / changes[-1], 1.5, max_ratio) if changes[-1] else max_ratio
    return 1.25 * changes[-1] / float(ratio - 1)


def _compute_relative_error(error: float, size: float) -> float:
    """An error relative to the solution's norm, or the absolute error if that is zero."""
    return float(error / size if size else error)


def compute_deviation(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The weighted standard deviation."""
    return math.sqrt(
        np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
    )


def get_error_scale(deviation: float, height: float) -> float:
    """The denominator of `nrmse`: the solution's standard deviation, which no offset changes.

    A constant solution has none, so its error is absolute, or relative to a `height` below 1.
    """
    return deviation if deviation > 1e-8 * height else min(height, 1)


@dataclass(frozen=True, kw_only=True)
class Reference:
    """In the user's units."""

    points: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    uncertainty: float
    """Of the values, as a root mean square."""
    error_scale: float
    front_uncertainty: float
    unresolved_feature: str = ""
    """A feature of the data that the solver's grid can miss. It voids the uncertainties."""
    narrow_feature: str = ""
    """A feature that the solver resolves, but a network's collocation points can miss."""
    degenerate_front: str = ""
    """Where the front is ill-conditioned, if that dominates its uncertainty."""
    early_stop: str = ""
    """Why refinement ended before the requested accuracy or the finest grid."""

    def compute_norm(self, values: np.ndarray) -> float:
        return math.sqrt(np.average(values**2, weights=self.weights))

    def estimate_errors(self, values: np.ndarray) -> dict[str, float]:
        """Bounds on the error of `values` at `points`: their distance plus the uncertainty."""
        bound = self.compute_norm(values - self.values) + self.uncertainty
        size = self.compute_norm(self.values)
        return {
            "estimated_rel_l2": _compute_relative_error(bound, size),
            "estimated_nrmse": bound / self.error_scale,
            "reference_uncertainty": _compute_relative_error(self.uncertainty, size),
        }


def _read_or_solve(
    path: Path, solve: Callable[[Monitor], Reference], monitor: Monitor
) -> dict[str, Any]:
    """A failure is cached too, so that a sweep waits for each timeout only once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return {k: v if v.ndim else v.item() for k, v in files.read_arrays(path).items()}
        except files.READ_ERRORS:
            monitor.restart_clock()
        try:
            fields = asdict(solve(monitor))
        except ReferenceSolverError as failure:
            fields = {"failure": str(failure)}
        if not monitor.is_cancelled:
            files.write_atomically(path, files.serialize_arrays(fields))
        return fields


def run_monitored[T](
    solve: Callable[[Monitor], T], report_progress: Callable[[str], None], timeout: float = math.inf
) -> T:
    """Run a solver in its own thread, so that a long factorisation delays no signal."""
    monitor, future = Monitor(timeout), Future[T]()

    def run_solver() -> None:
        try:
            future.set_result(solve(monitor))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_solver, daemon=True).start()
    try:
        while not wait([future], 0.2).done:
            interrupts.raise_if_interrupted()
            report_progress(monitor.status)
    finally:
        monitor.is_cancelled = True
    return future.result()


def get_reference[T: Reference](
    kind: type[T], solve: Callable[[Monitor], T], criteria: Criteria
) -> T | ReferenceSolverError:
    """Solve once for all the seeds and workers that share the criteria's cache."""
    fields = run_monitored(
        partial(_read_or_solve, criteria.cache_path, solve),
        lambda status: criteria.report_progress(f"reference solver: {status}"),
        criteria.reference_timeout,
    )
    return ReferenceSolverError(fields["failure"]) if "failure" in fields else kind(**fields)
