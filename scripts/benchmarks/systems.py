"""Discovery on Silverbox and on ODEBench, through the Python interface and beside PySINDy.

Silverbox and ODEBench are not distributed. KANLAB_DATA names a directory (by default, data) with
silverbox.csv and odebench.json; docs/results.md gives their sources.
"""

import io
import json
import os
import time
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy
from harness import MINIMAL_OUTPUT, NOT_INSTALLED, ROOT, Table, create_run_directory, run_script
from scipy.integrate import solve_ivp
from scipy.interpolate import make_interp_spline
from scipy.optimize import least_squares

import kanlab
from kanlab.expressions.parser import Scope
from kanlab.ode.inputs import Interpolation, interpolate_inputs
from kanlab.ode.rollout import Rollout

DATA_DIRECTORY = Path(os.getenv("KANLAB_DATA", ROOT / "data"))
TIMES = np.linspace(0, 10, 512)
CHAOTIC_SYSTEMS = (55, 56, 61)
SILVERBOX_TRAINING = slice(40650, 105712)
SILVERBOX_TESTS = (slice(105712, 127400), slice(100, 40575), slice(100, 32100))
SILVERBOX_WARMUP = 50
_PEER_ROWS = 8192  # The weak form's memory grows with the square of the rows.


def discover(table: pd.DataFrame, **keys: Any) -> tuple[kanlab.Solution | None, float]:
    """The solution, or None if the run failed, and the call's seconds."""
    table.to_csv(path := create_run_directory() / "data.csv", index=False)
    problem = {"defaults": ["dynamics", "_self_"], "data": str(path), **keys}
    start_time = time.perf_counter()
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        try:
            solution = kanlab.solve_problem(problem, MINIMAL_OUTPUT)
        except RuntimeError:
            solution = None
    return solution, time.perf_counter() - start_time


def simulate_rates(
    rates: list[str], start: Any, times: np.ndarray, limit: float = 1e8
) -> np.ndarray:
    """By SymPy and SciPy, for the states x_0, x_1, ... It is NaN once one exceeds `limit`."""
    function = sympy.lambdify([sympy.symbols(f"x_:{len(rates)}")], sympy.sympify(rates))

    def measure_size(_: float, state: np.ndarray) -> float:
        return limit - np.abs(state).max()

    measure_size.terminal = True
    with np.errstate(all="ignore"):
        options = {"t_eval": times, "events": measure_size, "rtol": 1e-10, "atol": 1e-12}
        run = solve_ivp(lambda _, x: function(x), times[[0, -1]], start, "LSODA", **options)
    states = np.full((len(times), len(rates)), np.nan)
    states[: len(run.t)] = np.transpose(run.y).reshape(-1, len(rates))
    return states


def compute_weighted_r2(actual: np.ndarray, expected: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        r2 = 1 - np.square(actual - expected).mean(0).sum() / expected.var(0).sum()
    return float(np.nan_to_num(r2, nan=-np.inf))


class OdeBenchCase(NamedTuple):
    identifier: int
    trajectories: list[np.ndarray]
    """From the first and the second initial state."""
    measurements: np.ndarray


def create_odebench_cases(parity: int, noise: float = 0.05, seed: int = 0) -> list[OdeBenchCase]:
    cases = []
    for system in json.loads((DATA_DIRECTORY / "odebench.json").read_text()):
        if system["id"] % 2 == parity:
            paths = [simulate_rates(system["rates"], x, TIMES) for x in system["initial_states"]]
            draws = np.random.default_rng([seed, system["id"]]).standard_normal(paths[0].shape)
            cases.append(OdeBenchCase(system["id"], paths, paths[0] * (1 + noise * draws)))
    return cases


class OdeBenchOutcome(NamedTuple):
    scores: list[float]
    """R^2 of the reconstruction and of the generalisation."""
    result: dict[str, Any]
    seconds: float


def run_odebench_case(case: OdeBenchCase) -> OdeBenchOutcome:
    names = [f"x_{index}" for index in range(case.measurements.shape[1])]
    table = pd.DataFrame(case.measurements, columns=names).assign(t=TIMES)
    solution, seconds = discover(table, states=names, learn=names)
    if solution is None:
        return OdeBenchOutcome([-np.inf] * 2, {"status": "failed"}, seconds)
    paths = [solution.simulate_trajectory(path[0], TIMES) for path in case.trajectories]
    return OdeBenchOutcome(
        list(map(compute_weighted_r2, paths, case.trajectories, strict=True)),
        solution.result,
        seconds,
    )


def score_silverbox(simulate: Any, table: pd.DataFrame) -> list[float]:
    """Each test's RMSE in mV. `simulate(state, times, u)` gives y.

    The initial state is fitted to the first samples, which are not scored.
    """
    scores = []
    for rows in SILVERBOX_TESTS:
        t, u, y = table[rows][["t", "u", "y"]].to_numpy().T
        first = slice(SILVERBOX_WARMUP)

        def compute_errors(state: np.ndarray, t=t, u=u, y=y, first=first) -> np.ndarray:
            return np.nan_to_num(simulate(state, t[first], u[first]) - y[first], nan=1)

        state = least_squares(compute_errors, [y[0], 0], x_scale=[0.1, 40], diff_step=None).x
        errors = (simulate(state, t, u) - y)[SILVERBOX_WARMUP:]
        scores.append(1e3 * float(np.sqrt(np.mean(errors**2))))
    return scores


def run_pysindy(
    tables: list[np.ndarray], input_count: int
) -> tuple[list[list[list[str]]], float] | None:
    """Each table has t, the states and the inputs. Gives its equations for every setting."""
    np.savez(path := create_run_directory() / "tables.npz", *tables)
    return run_script("peer_sindy_systems.py", path, input_count, environment="python")


def simulate_equations(
    rates: list[str], start: Any, times: np.ndarray, *inputs: np.ndarray
) -> np.ndarray:
    """PySINDy's equations, by the same integrator as kanlab's formulas."""
    names = [f"x_{index}" for index in range(len(rates) + len(inputs))]
    scope, columns = Scope("", names, {}), np.reshape(inputs, (-1, len(times))).T
    functions = interpolate_inputs(times, columns, [Interpolation.CUBIC] * len(inputs))
    rollout = Rollout([scope.parse("", rate) for rate in rates], [*names, "t"])
    return rollout.run(np.array(start), functions, np.ones(len(rates)))


def benchmark_silverbox() -> Table:
    yield "RMSE in mV", "multisine", "arrow", "arrow without extrapolation", "seconds"
    if not (path := DATA_DIRECTORY / "silverbox.csv").exists():
        yield "Skipped: KANLAB_DATA has no silverbox.csv", "", "", "", ""
        return
    training = (table := pd.read_csv(path))[SILVERBOX_TRAINING]
    keys = {"states": ["y", "v"], "inputs": ["u"], "known": {"y": "v"}, "learn": ["v"]}
    solution, seconds = discover(training, **keys)
    yield (
        "kanlab",
        *score_silverbox(lambda *a: solution.simulate_trajectory(*a)[:, 0], table),
        seconds,
    )
    t, u, y = training[["t", "u", "y"]].to_numpy()[:_PEER_ROWS].T
    v = make_interp_spline(t, y, 5)(t, 1)
    if not (answer := run_pysindy([np.column_stack([t, y, v, u])], 1)):
        yield "PySINDy", NOT_INSTALLED, "", "", ""
        return
    rates = max(
        (["x_1", equations[1]] for equations in answer[0][0]),
        key=lambda rates: compute_weighted_r2(
            simulate_equations(rates, [y[0], v[0]], t, u)[:, 0], y
        ),
    )
    yield (
        "PySINDy",
        *score_silverbox(lambda *a: simulate_equations(rates, *a)[:, 0], table),
        answer[1],
    )


def _score_pysindy(case: OdeBenchCase, settings: list[list[str]]) -> list[float]:
    """The setting is chosen by the noise-free reconstruction, which favours PySINDy."""

    def compute_score(rates: list[str], path: np.ndarray) -> float:
        return compute_weighted_r2(simulate_equations(rates, path[0], TIMES), path)

    best = max(settings, key=lambda rates: compute_score(rates, case.trajectories[0]))
    return [compute_score(best, path) for path in case.trajectories]


def benchmark_odebench() -> Table:
    yield (
        "systems",
        "reconstructed",
        "generalised",
        "ok but not reconstructed",
        "median seconds",
        "most seconds",
    )
    if not (DATA_DIRECTORY / "odebench.json").exists():
        yield "Skipped: KANLAB_DATA has no odebench.json", "", "", "", "", ""
        return
    for parity, name in ((1, "odd"), (0, "even")):
        cases = create_odebench_cases(parity)
        outcomes = list(map(run_odebench_case, cases))
        is_success = np.array([outcome.scores for outcome in outcomes]) > 0.9
        wrong = [
            case.identifier
            for case, outcome, flags in zip(cases, outcomes, is_success, strict=True)
            if outcome.result["status"] == "ok"
            and not flags[0]
            and case.identifier not in CHAOTIC_SYSTEMS
        ]
        seconds = [outcome.result.get("train_seconds", outcome.seconds) for outcome in outcomes]
        yield (
            f"{len(cases)} {name}: kanlab",
            *is_success.sum(0),
            wrong or 0,
            np.median(seconds),
            max(seconds),
        )
        if answer := run_pysindy([np.column_stack([TIMES, c.measurements]) for c in cases], 0):
            scores = np.array(list(map(_score_pysindy, cases, answer[0], strict=True)))
            yield f"{len(cases)} {name}: PySINDy", *(scores > 0.9).sum(0), "", answer[1], ""
