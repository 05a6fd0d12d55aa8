"""A classical solver for Stefan problems: front fixing, Lobatto collocation and BDF in time.

With xi = x / s(y, t) the phase becomes a fixed box. Everything here is in dimensionless units.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre
from scipy.integrate import solve_ivp
from scipy.interpolate import BarycentricInterpolator

from kanlab.expressions.graph import Expr
from kanlab.geometry.domain import create_grid
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.stefan.equations import WALL, StefanEquations

_MIN_THICKNESS = 1e-6  # The initial thickness of a phase that has none.
_SAMPLE_COUNT = 24
MAX_TIME_STEP = 1 / 100
TIME_TOLERANCE = 1e-8
"""Of the steps in time, which no change of degree would reveal."""


def _create_lobatto_grid(degree: int, length: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Nodes on [0, length], their differentiation matrix, and the end nodes' quadrature weight."""
    polynomial = legendre.Legendre.basis(degree)
    nodes = np.hstack([-1, polynomial.deriv().roots().real, 1])
    values = polynomial(nodes)
    matrix = values[:, None] / values / (nodes[:, None] - nodes + np.eye(degree + 1))
    matrix -= np.diag(matrix.sum(1))
    return (nodes + 1) * length / 2, matrix * 2 / length, length / (degree * (degree + 1))


class _FixedFront:
    """The state is U [xi, y] with s [y] in place of its last row, where U is zero."""

    def __init__(self, equations: StefanEquations, degree: int) -> None:
        self.equations, self.domain = equations, equations.domain
        self.xi, self.by_xi, xi_weight = _create_lobatto_grid(degree, 1)
        self.y, self.by_y, y_weight = np.zeros(1), np.zeros((1, 1)), 1.0
        if equations.space_dimension == 2:
            self.y, self.by_y, y_weight = _create_lobatto_grid(degree, self.domain.size[1])
        self.end_weights = (xi_weight, y_weight)
        self.shape = (len(self.xi), len(self.y))
        self.slopes = {
            face: [value.derivative(self.domain.names[axis]) for axis in (0, -1)]
            for face, value in equations.boundary.items()
        }

    def get_points(self, s: np.ndarray, t: float) -> np.ndarray:
        """[..., xi, y, coordinates], for fronts [..., 1, y]."""
        x, y, time = np.broadcast_arrays(self.xi[:, None] * s, self.y, t)
        return np.stack([x, y, time] if self.equations.space_dimension == 2 else [x, time], -1)

    def evaluate(self, formula: Expr, points: np.ndarray) -> np.ndarray:
        return self.domain.coordinates.evaluate(formula, points)

    def get_initial_state(self) -> np.ndarray:
        s = self.evaluate(self.equations.initial_front, self.get_points(np.zeros(1), 0))[:1]
        state = np.where(
            s > _MIN_THICKNESS, self.evaluate(self.equations.initial, self.get_points(s, 0)), 0
        )
        state[-1] = s.clip(min=_MIN_THICKNESS)
        return state.ravel()

    def unpack_state(
        self, state: np.ndarray, t: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """U with its boundary values, s, and the points, for states [k, size]."""
        u = state.reshape(-1, *self.shape).copy()
        s = u[:, -1:].copy()
        points = self.get_points(s, t)
        for face, value in self.equations.boundary.items():
            u[_index_face(face.axis, face.side)] = self.evaluate(
                value, points[_index_face(face.axis, face.side)]
            )
        u[:, -1] = 0
        return u, s, points

    def compute_rate(self, t: float, states: np.ndarray) -> np.ndarray:
        equations, kappa = self.equations, self.equations.diffusivity.value
        u, s, points = self.unpack_state(states.T, t)
        s_y, xi = s @ self.by_y.T, self.xi[:, None]

        def compute_gradient(f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            f_x = self.by_xi @ f / s
            return f_x, f @ self.by_y.T - xi * s_y * f_x

        slopes = compute_gradient(u)
        speed = -kappa / equations.signed_latent_heat.value * slopes[0][:, -1:] * (1 + s_y**2)
        for face, (by_x, by_t) in self.slopes.items():
            if face != WALL:  # There the front is where the face's values reach zero.
                corner = points[:, -1:, -face.side] - [_MIN_THICKNESS / 1000, 0, 0]
                space_slope, time_slope = self.evaluate(by_x, corner), self.evaluate(by_t, corner)
                end = speed[:, :, -face.side]
                np.divide(-time_slope, space_slope, out=end, where=np.abs(space_slope) > 1e-9)
        rate = kappa * (compute_gradient(slopes[0])[0] + compute_gradient(slopes[1])[1])
        rate += self.evaluate(equations.source, points) + xi * speed * slopes[0]
        for face, flux in equations.flux.items():  # The weak form's boundary term.
            index = _index_face(face.axis, face.side)
            excess = face.outward * slopes[face.axis][index] - self.evaluate(flux, points[index])
            rate[index] -= (
                kappa * excess / self.end_weights[face.axis] / (s[:, 0] if face == WALL else 1)
            )
        for face in equations.boundary:
            rate[_index_face(face.axis, face.side)] = 0
        rate[:, -1:] = speed
        return rate.reshape(len(u), -1).T


def _index_face(axis: int, side: int) -> tuple[slice | int, ...]:
    return (*[slice(None)] * (axis + 1), -side)


def _integrate(
    system: _FixedFront, times: np.ndarray, breakpoints: Sequence[float], monitor: Monitor
) -> np.ndarray:
    """The states [len(times), size]. A step ends on each breakpoint, so none passes over it."""

    def compute_rate(t: float, states: np.ndarray) -> np.ndarray:
        monitor.report(f"degree {len(system.xi) - 1}, {t:.0%} of the time interval")
        return system.compute_rate(t, states)

    def measure_thickness(t: float, state: np.ndarray) -> float:
        return float(state.reshape(system.shape)[-1].min()) - _MIN_THICKNESS / 2

    measure_thickness.terminal = True  # type: ignore[attr-defined]
    state, states = system.get_initial_state(), np.empty((len(times), np.prod(system.shape)))
    for start, end in pairwise(np.unique([0, *breakpoints, 1])):
        try:
            run = solve_ivp(
                compute_rate, (start, end), state, "BDF", events=measure_thickness,
                dense_output=True, vectorized=True,
                rtol=TIME_TOLERANCE, atol=1e-10, max_step=MAX_TIME_STEP,
            )  # fmt: skip
        except ValueError as error:  # SciPy's reaction to a Jacobian that is not finite.
            raise ReferenceSolverError(f"its time steps failed: {error}") from None
        if run.status:
            cause = "the phase shrinks to nothing" if run.success else "its time steps failed"
            raise ReferenceSolverError(f"{cause} after {run.t[-1]:.0%} of the time interval")
        if (is_covered := (start <= times) & (times <= end)).any():
            states[is_covered] = run.sol(times[is_covered]).T
        state = run.y[:, -1]
    return states


@np.errstate(all="ignore")
def solve_with_fixed_front(
    equations: StefanEquations,
    degree: int,
    times: np.ndarray,
    breakpoints: Sequence[float] = (),
    monitor: Monitor | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points [n, d] at fixed xi and y, by time; u there; and the front that belongs to each."""
    system = _FixedFront(equations, degree)
    middles = (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT
    packed = _integrate(system, times, breakpoints, monitor or Monitor())
    states = [system.unpack_state(state, t) for t, state in zip(times, packed, strict=True)]
    u, s = (np.concatenate([state[k] for state in states]) for k in (0, 1))
    u, s = BarycentricInterpolator(system.xi, u, axis=1, rng=0)(middles), s.repeat(_SAMPLE_COUNT, 1)
    axes = [times, middles]
    if equations.space_dimension == 2:
        axes.append(middles * equations.domain.size[1])
        u, s = (BarycentricInterpolator(system.y, f, axis=2, rng=0)(axes[2]) for f in (u, s))
    points = np.roll(create_grid(axes).reshape(-1, len(axes)), -1, 1)
    points[:, 0] *= s.ravel()
    return points, u.ravel(), s.ravel()
