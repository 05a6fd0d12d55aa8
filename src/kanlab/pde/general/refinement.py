"""A reference from solutions in time on ever finer meshes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from kanlab.mesh.mesh import Mesh
from kanlab.pde.front_reference import FrontReference
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.reference import (
    ReferenceSolverError,
    compute_deviation,
    estimate_discretisation_error,
    get_error_scale,
)
from kanlab.pde.slices import append_coordinates

_SAMPLE_COUNT = 4000


class MeshSnapshot(Protocol):
    """A dimensionless solution at one time, which is 1 if the problem is stationary."""

    @property
    def time(self) -> float: ...

    @property
    def mesh(self) -> Mesh: ...

    def sample_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Where finer solutions are compared: at least about `count` points, and their weights."""
        ...

    def interpolate(self, cells: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """At points that the mesh's locator has found."""
        ...


def _sample_solutions(
    *solutions: Sequence[MeshSnapshot],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points [n, d] on the last solution's mesh, their weights, and each solution's values."""
    positions, volumes = solutions[-1][0].sample_points(_SAMPLE_COUNT)
    values = []
    for snapshots in solutions:
        location = snapshots[0].mesh.locator.find_cells(positions)
        values.append(np.hstack([snapshot.interpolate(*location) for snapshot in snapshots]))
    times = np.array([snapshot.time for snapshot in solutions[0]])
    edges = np.hstack([0, (times[1:] + times[:-1]) / 2, 1])
    points = np.vstack([append_coordinates(positions, [time]) for time in times])
    return points, np.outer(np.diff(edges), volumes).ravel(), np.array(values)


@np.errstate(all="ignore")
def refine_until_accurate[T: MeshSnapshot](
    data: GeneralEquations,
    solutions: Iterator[Sequence[T]],
    describe: Callable[[Sequence[T], Sequence[T]], dict[str, Any]],
    accuracy: float,
    front_accuracy: float,
    max_ratio: float = 4,
) -> FrontReference:
    """Take `solutions`, of which there are at least three, until both accuracies are met.

    Args:
        describe: From a solution and the one before, the fields of a `FrontReference` for fronts.
        accuracy: Of u, relative to its standard deviation.
        front_accuracy: Relative to the domain's longest side.
        max_ratio: The largest factor by which the error falls in a refinement.
    """
    scaling, changes, reference = data.scaling, list[float](), None
    try:
        for coarse, fine in pairwise(solutions):
            points, weights, (values, old_values) = _sample_solutions(fine, coarse)
            changes.append(math.sqrt(np.average((values - old_values) ** 2, weights=weights)))
            if len(changes) < 2:
                continue
            deviation = scaling.height * compute_deviation(values, weights)
            reference = FrontReference(
                points=scaling.unscale_points(points[:, : len(data.domain)]),
                values=scaling.unscale_values(values),
                weights=weights,
                uncertainty=scaling.height * estimate_discretisation_error(changes, max_ratio),
                error_scale=get_error_scale(deviation, scaling.height),
                **describe(fine, coarse),
            )
            is_accurate = reference.uncertainty <= accuracy * reference.error_scale
            side = data.domain.space.size.max()
            if is_accurate and reference.front_uncertainty <= front_accuracy * side:
                break
    except ReferenceSolverError as failure:
        if reference is None:
            raise
        return replace(reference, early_stop=str(failure))
    assert reference is not None
    return reference


def get_backward_difference(
    step: int, step_count: int, latest: np.ndarray, previous: np.ndarray
) -> tuple[float, np.ndarray]:
    """The rate and the history in u_t = rate * u - history, at the time (step / step_count)**2.

    It is BDF2 in s = sqrt(t), in which the steps are equal, and u_t = u_s / (2 s).
    """
    factor = step_count**2 / (2 * step)
    if step == 1:
        return 2 * factor, 2 * factor * latest
    return 1.5 * factor, factor * (2 * latest - previous / 2)
