"""The enthalpy method on one mesh: lumped linear elements, and BDF2 steps that grow in time.

The unknown is Kirchhoff's potential, conductivity * (u - melting_point), so conduction is linear.
The equations are dimensionless, and have no parameters or unknowns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import ZERO, Expr, compile_program
from kanlab.geometry.domain import Boundary
from kanlab.geometry.sampling import get_sobol_points
from kanlab.mesh.mesh import Mesh
from kanlab.pde.general.refinement import get_backward_difference
from kanlab.pde.phase_change.equations import PHASES, PhaseEquations, derive_mean_material
from kanlab.pde.phase_change.relaxation import MIN_WIDTH, NULL_SLOPE, measure_widths, relax
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.slices import CHECK_COUNT, append_coordinates

_PASS_TOLERANCES = 3e-2, 3e-5  # Of u, for the sum of the iteration errors of all steps.
_SAMPLE_COUNTS = 2, 128  # For the initial state: in any cell, and in those where it varies most.
_MAX_ROUGH_CELLS = 3000


def get_window(count: int) -> np.ndarray:
    """The weights of a smooth mean over `count` equal steps, at the end of each."""
    weights = np.sin(np.pi * np.arange(1, count + 1) / count) ** 2 + 1e-30
    return np.asarray(weights / weights.sum())


@dataclass(frozen=True)
class PhaseSnapshot:
    """At the mesh's vertices."""

    time: float
    solver: EnthalpySolver
    values: np.ndarray
    """The mean of u since the last snapshot. It cancels the oscillation as a front passes nodes."""
    fractions: np.ndarray
    """Of liquid."""

    @property
    def mesh(self) -> Mesh:
        return self.solver.mesh

    def sample_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Nodes, since interpolation across the front's kink is less accurate than they are."""
        points, masses = self.solver.points, self.solver.masses
        shares = (count * (masses / masses.sum() + 4 / len(masses))).clip(max=1)
        is_selected = np.random.default_rng(0).random(len(masses)) < shares
        return points[is_selected], (masses / shares)[is_selected]

    def interpolate(
        self, cells: np.ndarray, basis: np.ndarray, values: np.ndarray | None = None
    ) -> np.ndarray:
        """u, or other `values`, at points that the mesh's locator has found."""
        by_vertex = (self.values if values is None else values)[self.solver.cells[cells]]
        return np.asarray(np.vecdot(by_vertex, basis @ self.mesh.element.nodes))


class _State(NamedTuple):
    potentials: np.ndarray
    fractions: np.ndarray


class EnthalpySolver:
    def __init__(self, equations: PhaseEquations, mesh: Mesh, monitor: Monitor) -> None:
        self.equations, self.mesh, self.monitor = equations, mesh, monitor
        dimension, vertices = len(mesh.domain), mesh.points[mesh.cells]
        representatives = mesh.fitted.triangulation.representatives[mesh.cells]
        nodes, cells = np.unique(representatives, return_inverse=True)
        # Relaxation converges faster, and misses the cache less, with the nodes in order.
        self.cells = np.lexsort(mesh.points[nodes].T).argsort()[cells]
        self.points = np.empty((self.cells.max() + 1, dimension))
        self.points[self.cells] = vertices
        inverses = np.linalg.inv(vertices[:, 1:] - vertices[:, :1]).mT
        self.gradients = np.concatenate([-inverses.sum(1, keepdims=True), inverses], 1)
        """Of each cell's basis functions, [cells, d + 1, d]."""
        parts = self.gradients @ self.gradients.mT * mesh.volumes[:, None, None]
        indices = map(np.ravel, np.broadcast_arrays(self.cells[:, :, None], self.cells[:, None]))
        matrix = sparse.csr_array((parts.ravel(), tuple(indices)))
        self.neighbours, self.diagonal = matrix.copy(), matrix.diagonal()
        self.neighbours.data[:] = 1
        matrix.setdiag(0)
        matrix.data[abs(matrix.data) < 1e-12 * self.diagonal[matrix.indices]] = 0
        matrix.eliminate_zeros()
        self.matrix, self.hat_volumes = (
            matrix,
            self.accumulate(mesh.volumes[:, None] / (dimension + 1)),
        )
        # Voronoi volumes make the scheme exact for |x|^2, however many cells meet at a node.
        squares = np.square(vertices[:, :, None] - vertices[:, None]).sum(3)
        volumes = self.accumulate(-np.vecdot(parts, squares) / (2 * dimension))
        self.masses = volumes.clip(min=self.hat_volumes / 10)
        self.areas = {
            face: self._measure_face(face)
            for face in [*equations.mean.boundary, *equations.mean.flux]
        }
        self.latent_heat, self.melting_point = (
            equations.latent_heat.value,
            equations.melting_point.value,
        )
        materials = [equations.materials.get(phase) for phase in PHASES[::-1]]
        typical = derive_mean_material(equations.materials)
        self.conductivities = np.array([(m or typical).conductivity.value for m in materials])
        self.slopes = np.array(
            [m.heat_capacity.value / m.conductivity.value if m else NULL_SLOPE for m in materials]
        )
        """Of the enthalpy by the potential, in the solid and in the liquid."""
        self.is_present = self.slopes < NULL_SLOPE

    def accumulate(self, parts: np.ndarray) -> np.ndarray:
        """From each cell's vertices to the nodes."""
        return np.bincount(self.cells.ravel(), np.broadcast_to(parts, self.cells.shape).ravel())

    def _measure_face(self, face: Boundary) -> np.ndarray:
        """Each node's share of the face's area."""
        is_facet = self.mesh.facet_parts == self.mesh.domain.boundaries.index(face)
        shares = is_facet * self.mesh.volumes[:, None] * np.linalg.norm(self.gradients, axis=2)
        return self.accumulate(shares.sum(1, keepdims=True) - shares)

    def _evaluate(self, formula: Expr, points: np.ndarray, time: float) -> np.ndarray:
        return self.equations.domain.coordinates.evaluate(
            formula, append_coordinates(points, [time])
        )

    def _to_enthalpies(self, excess: np.ndarray, is_liquid: np.ndarray) -> np.ndarray:
        capacities = self.is_present * self.slopes * self.conductivities
        return np.asarray(self.latent_heat * is_liquid + capacities[is_liquid.astype(int)] * excess)

    def _integrate_initial_state(self, cells: np.ndarray, sample_count: int) -> np.ndarray:
        """The enthalpy, liquid fraction and excess against each hat: [3, cells, vertices]."""
        mesh, equations = self.mesh, self.equations
        samples = np.diff(
            np.sort(get_sobol_points(sample_count, len(mesh.domain))), prepend=0, append=1
        )
        samples = np.vstack([np.roll(samples, shift, 1) for shift in range(samples.shape[1])])
        points = samples @ mesh.points[mesh.cells[cells]]
        is_liquid = self._evaluate(equations.initial_liquid, points, 0) != 0
        excess = self._evaluate(equations.mean.initial or ZERO, points, 0) - self.melting_point
        parts = self._to_enthalpies(excess, is_liquid), is_liquid, excess
        return np.asarray(np.nan_to_num(parts) @ samples / len(samples))

    @cached_property
    def _initial_state(self) -> list[np.ndarray]:
        """The mean enthalpy, liquid fraction and excess temperature around each node."""
        volumes = self.mesh.volumes[:, None]
        parts = self._integrate_initial_state(np.arange(len(volumes)), _SAMPLE_COUNTS[0])
        variations = np.ptp(
            (self.accumulate(volumes * parts[0]) / self.hat_volumes)[self.cells], axis=1
        )
        rough = np.argsort(-variations)[:_MAX_ROUGH_CELLS]
        parts[:, rough] = self._integrate_initial_state(rough, _SAMPLE_COUNTS[1])
        return [self.accumulate(volumes * part) / self.hat_volumes for part in parts]

    @cached_property
    def is_metastable(self) -> tuple[bool, ...]:
        """Whether the solid starts above the melting point, and whether the liquid starts below."""
        _, fractions, excess = self._initial_state
        return tuple(
            bool((sign * excess[abs(fractions - pure) < 1e-9] > 1e-3).any())
            for sign, pure in ((1, 0), (-1, 1))
        )

    @property
    def is_unstable(self) -> bool:
        return len(self.mesh.domain) > 1 and any(self.is_metastable)

    def _find_locked_nodes(self, fractions: np.ndarray) -> np.ndarray:
        """If a phase can pass the melting point, only a node beside the other phase may change."""
        is_locked, threshold = (
            np.zeros(len(fractions), bool),
            0.999 if any(self.is_metastable) else 0.5,
        )
        for pure in (0, 1):
            if self.is_present[pure] and (self.is_metastable[pure] or not self.is_present.all()):
                is_far = self.neighbours @ (abs(fractions - pure) > threshold) == 0
                is_locked |= is_far & (abs(fractions - pure) < 1e-9)
        return is_locked

    def _to_excess(self, potentials: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        return potentials / np.where(fractions > 0.5, *self.conductivities[::-1])

    def _compute_fluxes(self, time: float, state: _State) -> tuple[np.ndarray, np.ndarray]:
        """At each node, the heat through the faces is loads - transfers * potential."""
        mean, (loads, transfers) = self.equations.mean, np.zeros((2, len(self.masses)))
        for face, flux in mean.flux.items():
            nodes, names = np.flatnonzero(self.areas[face]), (*mean.domain.names, SOLUTION.name)
            program = compile_program((flux, flux.derivative(SOLUTION.name)), names)
            points, fractions = (
                append_coordinates(self.points[nodes], [time]),
                state.fractions[nodes],
            )
            excess = self._to_excess(state.potentials[nodes], fractions)
            is_heated = program(append_coordinates(points, [self.melting_point]))[:, 0] > 0
            # However thin a new phase is, the face touches that one.
            is_liquid = np.where(abs(excess) > 1e-9, fractions > 0.5, is_heated)
            excess = np.where(abs(excess) > 1e-9, excess, 1e-9 * (2 * is_liquid - 1))
            values, slopes = program(np.column_stack([points, excess + self.melting_point])).T
            areas, slopes = self.areas[face][nodes], slopes.clip(max=0)
            loads[nodes] += areas * self.conductivities[1 * is_liquid] * (values - slopes * excess)
            transfers[nodes] -= areas * slopes
        return loads, transfers

    def _set_boundary_values(self, time: float, state: _State) -> None:
        """A face at the melting point has the phase of its surroundings."""
        for face, value in self.equations.mean.boundary.items():
            nodes, neighbours = self._boundary_graphs[face]
            excess = self._evaluate(value, self.points[nodes], time) - self.melting_point
            state.potentials[nodes] = excess * self.conductivities[1 * (excess > 0)]
            beside = neighbours @ state.fractions / neighbours.sum(1).clip(min=1)
            is_metastable = np.array(self.is_metastable)[1 * (beside > 0.5)]
            is_neutral = (abs(excess) < 1e-12) | is_metastable
            state.fractions[nodes] = np.where(is_neutral, beside, excess > 0)

    @cached_property
    def _is_free(self) -> np.ndarray:
        return (
            sum((self.areas[face] for face in self.equations.mean.boundary), 0 * self.masses) == 0
        )

    @cached_property
    def _boundary_graphs(self) -> dict[Boundary, tuple[np.ndarray, sparse.csr_array]]:
        """For each face with values, its nodes and their free neighbours."""
        nodes = {face: np.flatnonzero(self.areas[face]) for face in self.equations.mean.boundary}
        return {f: (n, (self.neighbours[n] * self._is_free).tocsr()) for f, n in nodes.items()}

    def _take_step(
        self, time: float, rate: float, history: np.ndarray, state: _State
    ) -> np.ndarray:
        """Update `state`, and return the enthalpies. The widths and fluxes lag by one pass."""
        sources = self._evaluate(self.equations.source, self.points, time)
        masses, is_locked = rate * self.masses, self._find_locked_nodes(state.fractions)
        widths, graph = np.full((len(masses), 2), MIN_WIDTH), self.neighbours
        factors = 2 / (
            1 + np.sqrt(np.outer(2 * masses / self.diagonal, self.slopes) + 1e-5).clip(max=1)
        )
        self._set_boundary_values(time, state)
        unit = self.conductivities.min() * (2 - factors.max()) / (rate * time**0.5)
        for tolerance in _PASS_TOLERANCES:
            if not any(self.is_metastable):
                measure_widths((graph.indptr, graph.indices), *state, np.empty(len(masses)), widths)
            loads, transfers = self._compute_fluxes(time, state)
            loads += self.masses * (
                history + sources * np.interp(state.fractions, [0, 1], self.is_present)
            )
            if not np.isfinite(loads + state.potentials).all():
                raise ReferenceSolverError("the data are not finite on its mesh")
            matrix = (
                self.matrix.indptr,
                self.matrix.indices,
                self.matrix.data,
                self.diagonal + transfers,
            )
            system = loads, masses, widths, is_locked, factors, np.ones(len(loads), bool)
            constants = self.latent_heat, self.slopes, tolerance * unit
            if not relax(matrix, np.flatnonzero(self._is_free), system, constants, *state):
                raise ReferenceSolverError("its iterations did not converge")
        slopes = np.where(state.fractions > 0.5, *self.slopes[::-1])
        return self.latent_heat * state.fractions + slopes * state.potentials

    def solve(self, step_count: int, snapshot_count: int = CHECK_COUNT) -> list[PhaseSnapshot]:
        """At the times (k / snapshot_count)**2, for k from 1."""
        enthalpies, fractions, excess = self._initial_state
        state = _State(excess * np.interp(fractions, [0, 1], self.conductivities), fractions.copy())
        previous, old_potentials, snapshots = enthalpies, state.potentials, []
        window, means = get_window(step_count // snapshot_count), 0 * excess
        for step in range(1, step_count + 1):
            time = (step / step_count) ** 2
            self.monitor.report(f"{len(self.mesh):,} cells, {time:.0%} of the time interval")
            rate, history = get_backward_difference(step, step_count, enthalpies, previous)
            guess, old_potentials = 2 * state.potentials - old_potentials, state.potentials
            state = _State(guess, state.fractions.copy())
            previous, enthalpies = enthalpies, self._take_step(time, rate, history, state)
            means = means + window[(step - 1) % len(window)] * self._to_excess(*state)
            if step % len(window) == 0:
                snapshots.append(
                    PhaseSnapshot(time, self, means + self.melting_point, state.fractions)
                )
                means = 0 * means
        return snapshots
