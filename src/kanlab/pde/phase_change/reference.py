"""A phase change problem's reference: the enthalpy method on ever finer meshes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain
from kanlab.geometry.interface import OrientedPoints
from kanlab.pde.front_reference import DiscreteFront, FrontReference, describe_fronts
from kanlab.pde.general.refinement import refine_until_accurate
from kanlab.pde.phase_change.enthalpy import (
    EnthalpySolver,
    PhaseSnapshot,
    get_window,
)
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.grading import create_graded_mesh
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.slices import CHECK_COUNT, list_front_checks

_INITIAL_CELLS = {1: 64, 2: 1800, 3: 3500}
_INITIAL_STEPS = {1: 128, 2: 32, 3: 32}
_MAX_WORK = {1: 1e7, 2: 8e7, 3: 8e7}  # Cells times steps.
_WINDOW_STEPS = 10
_MAX_RATIO = 3.3  # The order of convergence is just below 2.
_MIN_VARIATION = 0.03  # Of u in a cell, over the RMS. A cell with less is not refined.


def _select_cells(snapshots: Sequence[PhaseSnapshot]) -> np.ndarray:
    """Those in which u varies at some time, or which a front passes."""
    solver = snapshots[0].solver
    fractions = np.array([snapshot.fractions for snapshot in snapshots])
    is_selected = (
        fractions.max(0)[solver.cells].max(1) - fractions.min(0)[solver.cells].min(1) > 0.01
    )
    for snapshot in snapshots:
        variations = np.ptp(snapshot.values[solver.cells], axis=1)
        is_selected |= variations > _MIN_VARIATION * math.sqrt(
            np.average(variations**2, weights=solver.mesh.volumes)
        )
    return np.asarray(is_selected | (not is_selected.any()))


def _iterate_solutions(
    equations: PhaseEquations, monitor: Monitor
) -> Iterator[list[PhaseSnapshot]]:
    dimension = len(equations.domain.space)
    mesh, step_count = (
        create_graded_mesh(equations, _INITIAL_CELLS[dimension], monitor),
        _INITIAL_STEPS[dimension],
    )
    for level in itertools.count():
        solver = EnthalpySolver(equations, mesh, monitor)
        if solver.is_unstable:
            raise ReferenceSolverError(
                "an undercooled or superheated phase has an unstable front, on which errors grow"
            )
        yield (snapshots := solver.solve(step_count))
        counts, step_count = dimension * _select_cells(snapshots), 2 * step_count
        if level > 1 and (2**counts).sum() * step_count > _MAX_WORK[dimension]:
            return
        mesh = mesh.refine(counts)


def _trace_front(snapshot: PhaseSnapshot) -> DiscreteFront:
    """Where the liquid fraction is a half. A smoothed fraction gives the normals."""
    solver, mesh = snapshot.solver, snapshot.mesh
    smoothed = snapshot.fractions
    for _ in range(4):
        smoothed = solver.accumulate(
            mesh.volumes[:, None] * smoothed[solver.cells].mean(1, keepdims=True)
        )
        smoothed /= solver.hat_volumes * solver.cells.shape[1]
    ends = snapshot.fractions[solver.cells[:, mesh.element.edges]] - 0.5
    cells, edges = np.nonzero((ends[..., 0] > 0) != (ends[..., 1] > 0))
    first, second = ends[cells, edges].T[..., None]
    vertices = mesh.points[mesh.cells[cells[:, None], mesh.element.edges[edges]]]
    points = (vertices[:, 0] * second - vertices[:, 1] * first) / (second - first)
    along_edges = (vertices[:, 1] - vertices[:, 0]) * np.sign(first)
    normals = -np.vecmat(smoothed[solver.cells[cells]], solver.gradients[cells])
    normals = np.where(np.vecdot(normals, along_edges)[:, None] > 0, normals, along_edges)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return DiscreteFront(OrientedPoints(points, normals), mesh.sizes[cells])


def _count_parts(snapshot: PhaseSnapshot) -> tuple[int, ...]:
    """Of the liquid and of the solid."""
    masks = snapshot.fractions > 0.5, snapshot.fractions <= 0.5
    return tuple(connected_components(snapshot.solver.neighbours[m][:, m])[0] for m in masks)


def _describe_phases(
    data: PhaseEquations, fine: Sequence[PhaseSnapshot], coarse: Sequence[PhaseSnapshot]
) -> dict[str, Any]:
    checks = list_front_checks(data.domain.space)
    fronts, uncertainties = [], list[tuple[float, None]]()
    for check in checks:
        new, old = _trace_front(fine[check - 1]), _trace_front(coarse[check - 1])
        fronts.append(new)
        shifts = new.samples.measure_distance(old.samples.points, float(new.sizes.max(initial=0)))
        shift = np.minimum(shifts, old.sizes).max(initial=0)
        uncertainties.append((max(shift / 2, new.sizes.max(initial=0) / 8), None))
    space, counts = data.domain.space, np.array(list(map(_count_parts, fine)))
    scaling = data.mean.scaling.select(slice(len(space)))
    fields: dict[str, Any] = {
        "centres": scaling.unscale_points(fine[0].solver.points),
        "masks": np.array([fine[check - 1].fractions > 0.5 for check in checks]),
    }
    for index in np.flatnonzero(np.diff(counts, axis=0).any(1))[:1]:
        start, end = (
            data.domain.low[-1] + data.domain.size[-1] * s.time for s in fine[index : index + 2]
        )
        fields["singularity"] = (
            f"Between t = {start:.3g} and {end:.3g}, fronts appear, vanish, merge or split"
        )
    return fields | describe_fronts(scaling, space, fronts, uncertainties)


def average_in_time(domain: Domain, evaluate: Function, points: np.ndarray) -> np.ndarray:
    """The means of a solution that a reference holds for its `points`."""
    roots, total = (
        np.sqrt((points[:, -1] - domain.low[-1]) / domain.size[-1]),
        np.zeros(len(points)),
    )
    for step, weight in enumerate(get_window(_WINDOW_STEPS)[:-1], 1):
        times = (
            domain.low[-1]
            + domain.size[-1] * (roots - (1 - step / _WINDOW_STEPS) / CHECK_COUNT) ** 2
        )
        total += weight * evaluate(np.column_stack([points[:, :-1], times]))
    return total


def solve_phase_reference(
    data: PhaseEquations,
    accuracy: float,
    front_accuracy: float = math.inf,
    monitor: Monitor | None = None,
) -> FrontReference:
    solutions = _iterate_solutions(data.rescaled, monitor or Monitor())
    describe = partial(_describe_phases, data)
    return refine_until_accurate(
        data.mean, solutions, describe, accuracy, front_accuracy, _MAX_RATIO
    )
