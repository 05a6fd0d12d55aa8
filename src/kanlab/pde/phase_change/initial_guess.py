"""An enthalpy solution from which the networks start. Its meshes are not the reference's."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from scipy import ndimage, sparse
from torch import Tensor

from kanlab.pde.family import list_members
from kanlab.pde.phase_change.enthalpy import EnthalpySolver, PhaseSnapshot
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.events import find_events
from kanlab.pde.phase_change.grading import create_graded_mesh
from kanlab.pde.reference import Monitor
from kanlab.pde.singular_points import SingularPoint

_CELLS = {1: 100, 2: 2500, 3: 6000}
_STEPS = {1: 128, 2: 64, 3: 32}
_MAX_MEMBERS = 9
_SMOOTHING = 0.08  # At the last time, in units of the domain's longest side.
_FINE_LEVELS = {1: 2, 2: 2, 3: 1}  # Each halves the cells and the steps.


def _remove_dendrites(snapshot: PhaseSnapshot) -> PhaseSnapshot:
    """An unstable front grows them from the mesh. Diffusion of the fractions smooths it."""
    solver, fractions = snapshot.solver, snapshot.fractions
    variance = _SMOOTHING**2 * snapshot.time
    matrix = (
        sparse.diags_array(solver.masses + variance / 8 * solver.diagonal)
        + variance / 8 * solver.matrix
    )
    solve = sparse.linalg.factorized(matrix.tocsc())
    for _ in range(4):
        fractions = solve(solver.masses * fractions)
    return replace(snapshot, fractions=fractions)


def _solve_member(equations: PhaseEquations) -> list[PhaseSnapshot]:
    dimension = len(equations.domain.space)
    mesh = create_graded_mesh(equations, _CELLS[dimension], Monitor())
    solver = EnthalpySolver(equations, mesh, Monitor())
    snapshots = solver.solve(_STEPS[dimension], _STEPS[dimension])
    return list(map(_remove_dendrites, snapshots)) if solver.is_unstable else snapshots


@dataclass(frozen=True)
class Guess:
    """Dimensionless, for some members of a family."""

    equations: PhaseEquations
    members: np.ndarray
    solutions: list[list[PhaseSnapshot]]
    """With a snapshot for each step."""

    @property
    def is_unstable(self) -> bool:
        return self.solutions[0][0].solver.is_unstable

    @cached_property
    def events(self) -> list[SingularPoint]:
        return [] if self.members.size or self.is_unstable else find_events(*self.solutions)

    @cached_property
    def refined(self) -> Guess:
        ((first, *others),) = self.solutions
        mesh, dimension = first.mesh, len(first.mesh.domain)
        for _ in range(_FINE_LEVELS[dimension]):
            mesh = mesh.refine(np.full(len(mesh), dimension))
        count = (1 + len(others)) * (4 if dimension == 1 else 2)
        solver = EnthalpySolver(first.solver.equations, mesh, Monitor())
        return Guess(self.equations, self.members, [solver.solve(count, count)])

    def snap_to_members(self, points: Tensor) -> Tensor:
        """Give each of the points [seeds, n, d] the parameters of a member."""
        indices = np.arange(points.shape[1]) % len(self.members)
        points[..., self.equations.domain.parameter_axes] = points.new_tensor(self.members[indices])
        return points

    @cached_property
    def _tables(self) -> list[dict[str, np.ndarray]]:
        tables = []
        for snapshots in self.solutions:
            fractions = np.array([snapshot.fractions for snapshot in snapshots])
            shares = ndimage.uniform_filter1d(fractions, 5, 0, mode="nearest").T
            neighbours = snapshots[0].solver.neighbours
            for _ in range(2):
                shares = neighbours @ shares / neighbours.sum(1)[:, None]
            values = np.array([snapshot.values for snapshot in snapshots])
            tables.append({"fractions": fractions, "values": values, "blurred": shares.T})
        return tables

    def _interpolate(self, index: int, name: str, points: np.ndarray) -> np.ndarray:
        solver, table = self.solutions[index][0].solver, self._tables[index][name]
        mesh, dimension = solver.mesh, len(solver.mesh.domain)
        cells, basis = mesh.locator.find_cells(points[:, :dimension])
        positions = (points[:, dimension].clip(0) ** 0.5 * len(table) - 1).clip(
            0, len(table) - 1.001
        )
        first, weights = positions.astype(int)[:, None], (positions % 1)[:, None]
        before, after = (table[k, solver.cells[cells]] for k in (first, first + 1))
        return np.asarray(
            np.vecdot(before + weights * (after - before), basis @ mesh.element.nodes)
        )

    def evaluate(self, name: Literal["fractions", "values", "blurred"], points: Tensor) -> Tensor:
        """A field of the snapshots at points [seeds, n, d], in the nearest member."""
        array = points.flatten(0, 1).double().numpy(force=True)
        parameters = array[:, None, self.equations.domain.parameter_axes]
        nearest, values = (
            np.linalg.norm(parameters - self.members, axis=2).argmin(1),
            array[:, 0].copy(),
        )
        for index in np.unique(nearest):
            values[nearest == index] = self._interpolate(index, name, array[nearest == index])
        return points.new_tensor(values).view(points.shape[:2])

    def is_far_from_front(self, points: Tensor) -> Tensor:
        """By more than two cells and two steps."""
        return (self.evaluate("blurred", points) - 0.5).abs() > 0.4999

    def is_liquid(self, points: Tensor) -> Tensor:
        return self.evaluate("fractions", points) > 0.5


@lru_cache(2)
def compute_guess(equations: PhaseEquations) -> Guess:
    members = list_members(equations.domain)[:_MAX_MEMBERS]
    solutions = [_solve_member(equations.fix_parameters(member)) for member in members]
    return Guess(equations, np.array([[*member.values()] for member in members]), solutions)
