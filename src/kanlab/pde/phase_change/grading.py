"""A mesh for the enthalpy method whose cells have similar errors over the whole time interval."""

from collections.abc import Sequence

import numpy as np

from kanlab.mesh.mesh import Mesh, create_mesh
from kanlab.pde.phase_change.enthalpy import EnthalpySolver, PhaseSnapshot
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.reference import Monitor
from kanlab.pde.slices import CHECK_COUNT

_INITIAL_BOXES = {1: 64, 2: 16**2, 3: 6**3}
_MAX_ROUNDS, _REFINED_SHARE = 16, 0.2


def _estimate_cell_errors(snapshots: Sequence[PhaseSnapshot]) -> np.ndarray:
    """Squared errors of interpolation, from each cell's slope and the mean slopes at its nodes."""
    solver, mesh, errors = snapshots[0].solver, snapshots[0].mesh, np.zeros(len(snapshots[0].mesh))
    for snapshot in snapshots:
        for slopes in np.vecmat(snapshot.values[solver.cells], solver.gradients).T:
            means = solver.accumulate((mesh.volumes * slopes)[:, None]) / solver.hat_volumes
            deviations = means[solver.cells] / solver.cells.shape[1] - slopes[:, None]
            errors += snapshot.time**0.5 * np.square(deviations).sum(1)
    return errors * mesh.volumes * mesh.sizes**2


def create_graded_mesh(equations: PhaseEquations, cell_count: int, monitor: Monitor) -> Mesh:
    """Bisect the cells with the largest errors, until there are `cell_count` cells."""
    space = equations.domain.space
    mesh = create_mesh(space, _INITIAL_BOXES[len(space)], (), equations.mean.periodic_axes)
    for _ in range(_MAX_ROUNDS):
        if len(mesh) >= cell_count:
            break
        errors = _estimate_cell_errors(
            EnthalpySolver(equations, mesh, monitor).solve(2 * CHECK_COUNT)
        )
        mesh = mesh.refine(1 * (errors >= np.quantile(errors, 1 - _REFINED_SHARE)))
    return mesh
