"""A general obstacle problem's reference: refine the mesh and time steps, and estimate errors."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from kanlab.expressions.derivatives import list_derivatives
from kanlab.expressions.graph import ZERO, apply, find_switching_functions
from kanlab.mesh.mesh import Mesh, create_mesh
from kanlab.pde.front_reference import DiscreteFront, FrontReference, describe_fronts
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.refinement import refine_until_accurate
from kanlab.pde.obstacle.discrete_contact import ROUNDING, DiscreteContact
from kanlab.pde.obstacle.general.time_stepping import Snapshot, TimeStepper, WeakForm
from kanlab.pde.obstacle.reference import estimate_front_uncertainty
from kanlab.pde.reference import (
    Monitor,
)
from kanlab.pde.slices import CHECK_COUNT, FIRST_FRONT_CHECK, list_front_checks

_INITIAL_CELLS = {1: 64, 2: 12**2, 3: 4**3}
_MAX_WORK = {1: 2e7, 2: 4e6, 3: 3e6}  # Cells times steps. A stationary problem counts as 16 steps.
_MIN_CURVATURE = 0.1  # Of the RMS. A cell with less is not refined.


def can_use_mesh(data: GeneralEquations) -> bool:
    """Whether the elements have a weak form, which diffusion that depends on grad u lacks."""
    coefficients = [entry for row in data.operator.diffusion for entry in row]
    return len(data.domain.space) <= 3 and not any(list_derivatives(coefficients))


def _create_first_mesh(equations: GeneralEquations) -> Mesh:
    """It follows the jumps and kinks that do not move."""
    space = equations.domain.space
    data = [equations.equation, equations.initial or ZERO, *equations.obstacles.values()]
    levels = [
        level for level in find_switching_functions(data) if level.variables <= {*space.names}
    ]
    formulas = [apply("abs", level) for level in levels]
    return create_mesh(space, _INITIAL_CELLS[len(space)], formulas, equations.periodic_axes)


def _select_cells(snapshots: Sequence[Snapshot]) -> np.ndarray:
    """Those in which u is curved at some time, or which a front passes."""
    mesh = snapshots[0].bounds.mesh
    is_selected = np.zeros(len(mesh), bool)
    for snapshot in snapshots:
        w = snapshot.w[mesh.dofs]
        curvatures = abs(w[:, len(mesh.domain) + 1 :] - w[:, mesh.element.edges].mean(2)).max(1)
        for contact in snapshot.contacts:
            curvatures[contact.is_covered] = 0
            is_selected |= contact.is_on_front & (contact.forces > ROUNDING)
        is_selected |= curvatures > _MIN_CURVATURE * math.sqrt(
            np.average(curvatures**2, weights=mesh.volumes)
        )
    return is_selected | (not is_selected.any())


def _select_early_cells(snapshots: Sequence[Snapshot]) -> np.ndarray:
    """Those around the front at the first check, when the solution has the thinnest layers."""
    snapshot = snapshots[FIRST_FRONT_CHECK - 1]
    dofs = snapshot.bounds.mesh.dofs
    parts = [
        dofs[contact.is_on_front & (contact.forces > ROUNDING)] for contact in snapshot.contacts
    ]
    return np.asarray(np.isin(dofs, np.vstack([dofs[:0], *parts])).any(1))


def _trace_front(contact: DiscreteContact, snapshot: Snapshot) -> tuple[np.ndarray, DiscreteFront]:
    """Only contact that needs a force and has a thickness counts."""
    mask = contact.is_covered & (contact.signed_forces.mean(1) > ROUNDING)
    samples, sizes = contact.trace_front(mask, snapshot.evaluate)
    distances = KDTree(snapshot.bounds.mesh.nodes[mask].mean(1)).query(samples.points)[0]
    return mask, DiscreteFront(samples.select(distances < 2 * sizes), sizes[distances < 2 * sizes])


def _describe_contact(
    data: GeneralEquations, fine: Sequence[Snapshot], coarse: Sequence[Snapshot]
) -> dict[str, Any]:
    """The contact fields of a `FrontReference`, by checked time and then by obstacle."""
    space, centres = data.domain.space, fine[0].bounds.mesh.nodes.mean(1)
    masks, fronts, uncertainties = [], [], []
    for check in list_front_checks(space) if data.domain.has_time else [1]:
        new, old = fine[check - 1], coarse[check - 1]
        changes = abs(new.evaluate(centres) - old.evaluate(centres))
        for contact, coarse_contact in zip(new.contacts, old.contacts, strict=True):
            (mask, front), coarse_front = (
                _trace_front(contact, new),
                _trace_front(coarse_contact, old)[1],
            )
            uncertainties.append(
                estimate_front_uncertainty(contact, mask, front, coarse_front, changes)
            )
            masks.append(mask)
            fronts.append(front)
    scaling = data.scaling.select(slice(len(space)))
    arrays = {
        "centres": scaling.unscale_points(centres),
        "masks": np.array(masks),
    }
    return arrays | describe_fronts(scaling, space, fronts, uncertainties)


def _iterate_solutions(equations: GeneralEquations, monitor: Monitor) -> Iterator[list[Snapshot]]:
    """Halve the cells and the time steps, up to the largest problem."""
    form, mesh, step_count = WeakForm(equations), _create_first_mesh(equations), CHECK_COUNT
    dimension, snapshots = len(mesh.domain), list[Snapshot]()
    for level in itertools.count():
        yield (snapshots := TimeStepper(form, mesh, monitor).solve(step_count, snapshots))
        counts = dimension * _select_cells(snapshots)
        if equations.domain.has_time:
            step_count *= 2 if level or dimension == 1 else 1
            counts += dimension * _select_early_cells(snapshots) * (level == (dimension == 2))
        if level > 1 and (2**counts).sum() * step_count > _MAX_WORK[dimension]:
            return
        mesh = mesh.refine(counts)


def solve_general_reference(
    data: GeneralEquations,
    accuracy: float,
    front_accuracy: float = math.inf,
    monitor: Monitor | None = None,
) -> FrontReference:
    solutions = _iterate_solutions(data.rescaled, monitor or Monitor())
    describe = partial(_describe_contact, data)
    return refine_until_accurate(data, solutions, describe, accuracy, front_accuracy)
