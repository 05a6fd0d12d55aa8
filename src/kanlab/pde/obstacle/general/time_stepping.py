"""A general obstacle problem on one mesh: quadratic elements, and BDF2 steps that grow in time.

The equations are dimensionless, and have no parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from kanlab.expressions.derivatives import SOLUTION, derive_total_derivative, get_derivative
from kanlab.expressions.graph import ZERO, Expr, Program, variable
from kanlab.geometry.domain import Boundary
from kanlab.mesh.mesh import Mesh
from kanlab.mesh.quadratic_program import solve_complementarity
from kanlab.mesh.quadrature import Quadrature, iterate_facets
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.refinement import get_backward_difference
from kanlab.pde.obstacle.discrete_bounds import DiscreteBounds
from kanlab.pde.obstacle.discrete_contact import DiscreteContact
from kanlab.pde.operator import Operator
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.slices import CHECK_COUNT, append_coordinates

_MAX_NEWTON_STEPS = 40
_TOLERANCE = {1: 1e-11, 2: 3e-9, 3: 3e-8}  # Of a coefficient, by dimension.
_RATE, _HISTORY = variable("<rate>"), variable("<history>")  # u_t = rate * u - history


class _Slice(NamedTuple):
    """The constraints at one time."""

    obstacles: dict[int, Expr]
    boundary: dict[Boundary, Expr]
    forces: dict[int, Expr]

    def derive_force(self, side: int) -> Expr:
        return self.forces[side]


class WeakForm:
    """The integrands in the interior and on each face without a value, and their derivatives."""

    def __init__(self, equations: GeneralEquations) -> None:
        self.equations, names = equations, equations.domain.space.names
        operator = Operator(equations.domain, equations.equation / equations.weak_form_scale)
        gradient, normals = (
            [get_derivative(n) for n in names],
            [variable(f"<normal {n}>") for n in names],
        )
        self._state = [part.name for part in (SOLUTION, *gradient)]
        self._arguments = (
            *names,
            *self._state,
            *(n.name for n in normals),
            _HISTORY.name,
            _RATE.name,
            "t",
        )

        def multiply(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
            return sum(map(mul, first, second, strict=True), ZERO)

        load = operator.capacity * (_RATE * SOLUTION - _HISTORY) + operator.remainder
        for name, row in zip(names, operator.diffusion, strict=True):
            load += multiply([derive_total_derivative(entry, name) for entry in row], gradient)
        self.interior = self._compile(
            [load, *(multiply(row, gradient) for row in operator.diffusion)]
        )
        self.walls = {}
        for face in [*equations.flux, *equations.outflow]:
            slope = multiply(gradient, normals)
            excess = equations.flux.get(face, slope) - slope
            slopes = [
                part + excess * normal for part, normal in zip(gradient, normals, strict=True)
            ]
            stress = [multiply(row, slopes) for row in operator.diffusion]
            self.walls[face] = self._compile([-multiply(stress, normals)])

    def _compile(self, terms: Sequence[Expr]) -> Program:
        slopes = (term.derivative(name) for term in terms for name in self._state)
        return Program([*terms, *slopes], self._arguments)

    def assemble(
        self,
        program: Program,
        rule: Quadrature,
        w: np.ndarray,
        history: np.ndarray,
        rate: float,
        time: float,
    ) -> tuple[np.ndarray, sparse.csr_array]:
        normals = getattr(rule, "normals", rule.points)
        parts = (
            rule.points,
            rule.interpolate_state(w),
            normals,
            rule.interpolate(history[rule.dofs]),
        )
        values = program(append_coordinates(np.dstack(parts), [rate, time]))
        count = values.shape[2] // (1 + len(self._state))
        slopes = values[..., count:].reshape(*values.shape[:2], count, -1)
        return rule.assemble_form(values[..., :count], slopes)


@dataclass(frozen=True)
class Snapshot:
    """The solution at one time, which is 1 if the problem is stationary."""

    time: float
    bounds: DiscreteBounds
    w: np.ndarray

    @property
    def mesh(self) -> Mesh:
        return self.bounds.mesh

    def sample_points(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.mesh.sample_points(count)

    def interpolate(self, cells: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """At points that the mesh's locator has found."""
        return np.asarray(np.vecdot(self.w[self.bounds.mesh.dofs[cells]], basis))

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.interpolate(*self.bounds.mesh.locator.find_cells(points))

    @cached_property
    def contacts(self) -> list[DiscreteContact]:
        return [DiscreteContact(self.bounds, side, self.w) for side in self.bounds.obstacles]


class TimeStepper:
    def __init__(self, form: WeakForm, mesh: Mesh, monitor: Monitor) -> None:
        self.form, self.equations, self.mesh, self.monitor = form, form.equations, mesh, monitor
        self.rule = Quadrature(mesh, 6 if len(mesh.domain) == 3 else 4)
        self.walls = [
            (program, rule)
            for face, program in form.walls.items()
            for rule in iterate_facets(mesh, face, 4)
        ]

    def _create_bounds(self, time: float, estimate: np.ndarray) -> DiscreteBounds:
        equations = self.equations
        forces = {side: equations.derive_force(side) for side in equations.obstacles}
        parts: list[Any] = [
            {key: formula.substitute({"t": time}) for key, formula in formulas.items()}
            for formulas in (equations.obstacles, equations.boundary, forces)
        ]
        return DiscreteBounds(_Slice(*parts), self.mesh, self.rule, estimate)

    def _to_coefficients(self, values: np.ndarray) -> np.ndarray:
        """From each cell's values at its nodes. On a jump, a node gets the cells' mean."""
        weights = np.broadcast_to(self.mesh.volumes[:, None], values.shape)
        coefficients = values @ self.mesh.element.to_coefficients
        return self.rule.assemble_vector(weights * coefficients) / self.rule.assemble_vector(
            weights
        )

    def _solve(self, time: float, w: np.ndarray, history: np.ndarray, rate: float) -> Snapshot:
        """By Newton's method from the guess `w`."""
        bounds = self._create_bounds(time, w)
        lower, upper = bounds.bounds[1], bounds.bounds[-1]
        for _ in range(_MAX_NEWTON_STEPS):
            self.monitor.report(f"{len(self.mesh):,} cells, {time:.0%} of the time interval")
            w = w.clip(lower, upper)
            parts = [
                self.form.assemble(program, rule, w, history, rate, time)
                for program, rule in [(self.form.interior, self.rule), *self.walls]
            ]
            residual, matrix = (reduce(add, column) for column in zip(*parts, strict=True))
            if not np.isfinite(residual).all():
                raise ReferenceSolverError("the data are not finite on its mesh")
            is_iterative = len(self.mesh.domain) == 3
            step = solve_complementarity(
                matrix,
                residual,
                lower - w,
                upper - w,
                _TOLERANCE[len(self.mesh.domain)],
                is_iterative,
            )
            if step is None:
                break
            # These tests keep a coefficient exactly on its bound.
            w = np.where(step <= lower - w, lower, np.where(step >= upper - w, upper, w + step))
            if (self.equations.operator.is_linear and not self.equations.has_nonlinear_flux) or abs(
                step
            ).max() < 1e-6:
                return Snapshot(time, bounds, w)
        raise ReferenceSolverError("its Newton steps did not converge")

    def solve(self, step_count: int, coarse: Sequence[Snapshot]) -> list[Snapshot]:
        """`step_count` is a multiple of `CHECK_COUNT`. `coarse` is the last mesh's solution."""
        mesh, initial = self.mesh, self.equations.initial
        if initial is None:
            nodes = mesh.nodes.reshape(-1, len(mesh.domain))
            values = coarse[0].evaluate(nodes) if coarse else np.zeros(len(nodes))
            w = self._to_coefficients(values.reshape(mesh.dofs.shape))
            return [self._solve(1, w, w, 0)]
        w = previous = self._to_coefficients(
            mesh.domain.coordinates.evaluate(initial, mesh.inner_nodes)
        )
        snapshots = []
        for k in range(1, step_count + 1):
            rate, history = get_backward_difference(k, step_count, w, previous)
            snapshot = self._solve((k / step_count) ** 2, 2 * w - previous, history, rate)
            previous, w = w, snapshot.w
            snapshots += [snapshot] * (k % (step_count // CHECK_COUNT) == 0)
        return snapshots
