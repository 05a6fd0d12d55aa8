"""Free runs of formulas by RK4. A compiled interpreter keeps Python out of the steps."""

import itertools
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.integrate import LSODA
from scipy.interpolate import PPoly

from kanlab.expressions.graph import Expr, Program
from kanlab.support.compiled import inline, kernel

OPERATIONS = (
    "add", "sub", "mul", "truediv", "neg", "pow", "where", "positive", "nonnegative", "minimum",
    "maximum", "abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sinh", "cosh",
    "erf", "atan2",
)  # fmt: skip
_TOLERANCE = 1e-7
_MAX_SUBSTEPS = 256  # In one interval. A system that needs more is stiff, or is blowing up.
_MAX_EVALUATIONS = 20_000


@inline
def _apply_operation(code: int, a: float, b: float, c: float) -> float:
    """The operation with this index in OPERATIONS."""
    if code < 5:
        return (a + b, a - b, a * b, a / b, -a)[code]
    if code == 5:
        return a**b
    if code < 14:
        selected = b if a != 0 else c
        return (
            selected,
            1.0 * (a > 0),
            1.0 * (a >= 0),
            min(a, b),
            max(a, b),
            abs(a),
            np.sign(a),
            np.sqrt(a),
        )[code - 6]
    if code < 16:
        return np.exp(a) if code == 14 else np.log(a)
    if code < 19:
        return np.sin(a) if code == 16 else np.cos(a) if code == 17 else np.tan(a)
    if code < 22:
        return np.tanh(a) if code == 19 else np.sinh(a) if code == 20 else np.cosh(a)
    return math.erf(a) if code == 22 else np.arctan2(a, b)


@inline
def run_program(program: Any) -> None:
    """`values` holds the arguments, the constants, then a slot for each operation."""
    code, _, values = program
    first = len(values) - len(code)
    for k in range(len(code)):
        a, b, c = values[code[k, 1]], values[code[k, 2]], values[code[k, 3]]
        values[first + k] = _apply_operation(code[k, 0], a, b, c)


def encode_program(formulas: Sequence[Expr], names: Sequence[str]) -> tuple[np.ndarray, ...]:
    """The code, the outputs' slots and the values, for `run_program`."""
    program = Program(formulas, names)
    lines = [[OPERATIONS.index(op), *args, 0, 0][:4] for op, args in program.steps]
    values = np.hstack([np.zeros(len(names)), program.constants, np.zeros(len(lines))])
    return np.array(lines, np.uintp).reshape(-1, 4), np.array(program.outputs, np.uintp), values


@inline
def _evaluate_rates(program: Any, pieces: Any, n: int, start: float, time: float, out: Any) -> None:
    """The program's arguments are the states, the inputs and t."""
    _, outputs, values = program
    size = len(outputs)
    for j in range(pieces.shape[2]):
        value = 0.0
        for power in range(len(pieces)):
            value = value * time + pieces[power, n, j]
        values[size + j] = value
    values[size + pieces.shape[2]] = start + time
    run_program(program)
    for i in range(size):
        out[i] = values[outputs[i]]


@kernel
def _integrate(
    program: Any, pieces: Any, times: Any, force: Any, substeps: int, tolerances: Any,
    workspace: Any, states: Any,
) -> int:  # fmt: skip
    """Fill `states`, and return how many rows are valid. `pieces` are the inputs' polynomials.

    If `substeps` is 0, step doubling keeps each interval's error within `tolerances`.
    """
    size, values = states.shape[1], program[2]
    x, slope, change, coarse = workspace[0], workspace[1], workspace[2], workspace[3]
    count = max(substeps, 1)
    for n in range(len(times) - 1):
        for attempt in range(64):
            h = (times[n + 1] - times[n]) / count
            for i in range(size):
                coarse[i], x[i], slope[i] = x[i], states[n, i], 0.0
            for substep in range(count):
                for stage in range(4):
                    lead, weight = (0.0, 0.5, 0.5, 1.0)[stage] * h, (1.0, 2.0, 2.0, 1.0)[stage] / 6
                    for i in range(size):
                        values[i] = x[i] + lead * slope[i]
                    _evaluate_rates(program, pieces, n, times[n], substep * h + lead, slope)
                    for i in range(size):
                        slope[i] += force[n, i]
                        change[i] = weight * h * slope[i] + (change[i] if stage else 0.0)
                for i in range(size):
                    x[i] += change[i]
            is_accurate = attempt > 0
            for i in range(size):
                is_accurate &= abs(x[i] - coarse[i]) <= tolerances[i] + _TOLERANCE * abs(x[i])
            if substeps or is_accurate:
                break
            if (count := 2 * count) > _MAX_SUBSTEPS:
                return n + 1
        count = substeps or max(1, count // 4)
        for i in range(size):
            states[n + 1, i] = x[i]
    return len(times)


@kernel
def _compute_rates(program: Any, pieces: Any, n: int, start: float, time: float, out: Any) -> None:
    _evaluate_rates(program, pieces, n, start, time, out)


class Rollout:
    """state' = rates(states, inputs, t), with `names` in that order."""

    def __init__(self, rates: Sequence[Expr], names: Sequence[str]) -> None:
        self.program = encode_program(rates, names)

    def run_fixed_steps(
        self, start: np.ndarray, times: np.ndarray, substeps: int, force: np.ndarray | None = None
    ) -> np.ndarray:
        """The states [len(times), d] of a system without inputs. `force` is added to the rates."""
        states, workspace = np.tile(start.astype(float), (len(times), 1)), np.zeros((4, len(start)))
        force, pieces = np.zeros_like(states) if force is None else force, np.empty((1, 1, 0))
        times = np.array(times, float)
        _integrate(self.program, pieces, times, force, substeps, states[0], workspace, states)
        return states

    def run(self, start: np.ndarray, inputs: PPoly, scales: np.ndarray) -> np.ndarray:
        """The states at the breakpoints of `inputs`. After a blow-up they are NaN.

        The error is controlled relative to each state's value plus a small part of `scales`.
        """
        times, pieces = np.array(inputs.x, float), np.ascontiguousarray(inputs.c)
        states, workspace = np.tile(start.astype(float), (len(times), 1)), np.zeros((4, len(start)))
        force, tolerances = np.zeros_like(states), _TOLERANCE * 1e-3 * scales
        count = _integrate(self.program, pieces, times, force, 0, tolerances, workspace, states)
        states[count:] = np.nan
        if count < len(times) and (abs(states[count - 1]) < 1e3 * (abs(start) + scales)).all():
            self._continue_implicitly(pieces, times, tolerances, states, count - 1)
        return states

    @np.errstate(all="ignore")
    def _continue_implicitly(
        self,
        pieces: np.ndarray,
        times: np.ndarray,
        atol: np.ndarray,
        states: np.ndarray,
        first: int,
    ) -> None:
        """For a stiff system, fill the rows after `first` with LSODA."""
        size, evaluation_counts = states.shape[1], itertools.count()

        def compute_rates(t: float, state: np.ndarray) -> np.ndarray:
            is_exhausted = next(evaluation_counts) > _MAX_EVALUATIONS + 100 * len(times)
            if is_exhausted or not (abs(state) < 1e15 * atol + 1e4 * abs(states[first])).all():
                raise OverflowError
            n, rates = min(int(times.searchsorted(t, "right")), len(times) - 1) - 1, np.empty(size)
            self.program[2][:size] = state
            _compute_rates(self.program, pieces, n, times[n], t - times[n], rates)
            return rates

        max_step = np.diff(times).max() if pieces.size else np.inf
        solver = LSODA(
            compute_rates,
            times[first],
            states[first],
            times[-1],
            None,
            0,
            max_step,
            _TOLERANCE,
            atol,
        )
        with suppress(OverflowError), warnings.catch_warnings(action="ignore"):
            while solver.status == "running" and solver.step() is None:
                rows = slice(*times.searchsorted([solver.t_old, solver.t], "right"))
                states[rows] = solver.dense_output()(times[rows]).T
