"""Obstacle problems in time, over parameters and in many dimensions, beside their peers."""

import time
from functools import cache

import numpy as np
from harness import (
    MINIMAL_OUTPUT,
    NOT_INSTALLED,
    ROOT,
    Table,
    TrainingResult,
    measure_best_time,
    run_script,
    run_training,
)

import kanlab
from kanlab.config.compose import compose_config
from kanlab.core.solution import Solution
from kanlab.factory import ComponentFactory
from kanlab.pde.family import list_members
from kanlab.pde.obstacle.equations import to_stationary
from kanlab.pde.obstacle.reference import solve_adaptively

_TARGETS = (
    "american_put",
    "put_family",
    "heston_put",
    "max_call",
    "ellipse_family",
    "sphere_5d",
    "sphere_10d",
)
_SEEDS = "seed=[0,1,2]"
# Published values, confirmed by independent solvers: to 1e-5 for Heston's put (Clarke and Parrott's
# test), and to 2e-4 for the call (Broadie and Glasserman's, with continuous exercise).
_PUT_PRICES = [4.486674357, 3.257196498, 2.319574249, 1.621155281, 1.112962122]
_HESTON_PRICES = [
    2,
    1.107621,
    0.520030,
    0.213677,
    0.082044,
    2.078364,
    1.333632,
    0.795977,
    0.448273,
    0.242810,
]
_PRICES = {
    "american_put": ([[s, 1] for s in range(36, 45, 2)], _PUT_PRICES),
    "heston_put": ([[s, v, 0.25] for v in (0.0625, 0.25) for s in range(8, 13)], _HESTON_PRICES),
    "max_call": ([[s, s, 3] for s in (90, 100, 110)], [8.2858, 14.2345, 21.8025]),
}
_EXERCISE_BOUNDARY = {0.1: 36.25406, 0.5: 33.98579, 1: 32.91466}


@cache
def _get_put_prices() -> np.ndarray:
    return np.array(
        run_script("peer_quantlib.py", "puts", environment="python") or np.full((800, 5), np.nan)
    )


def measure_errors(problem: str, solution: Solution) -> dict[str, float]:
    """The first is the one that compares models."""
    if problem == "put_family":
        table = _get_put_prices()[400:]
        return {"price": abs(solution(table[:, :4]) - table[:, 4]).max()}
    if problem not in _PRICES:
        return {name: solution.result["metrics"][name] for name in ("rel_l2", "front_error")}
    points, expected = _PRICES[problem]
    errors = {"price": abs(solution(points) - expected).max()}
    if problem == "american_put":
        table = _get_put_prices()[:400]
        errors["rel_l2"] = np.linalg.norm(solution(table[:, :2]) - table[:, 4]) / np.linalg.norm(
            table[:, 4]
        )
        errors["boundary"] = max(
            abs(solution.get_front(t=t) - s).max(initial=0) for t, s in _EXERCISE_BOUNDARY.items()
        )
    return errors


@cache
def _train(problem: str, *arguments: str) -> TrainingResult:
    return run_training(*arguments, f"problem={problem}", *MINIMAL_OUTPUT)


def _load_solutions(run: TrainingResult) -> list[Solution]:
    return [kanlab.load(path.parent) for path in sorted(run.directory.rglob("weights.npz"))]


def _summarise(problem: str, run: TrainingResult) -> tuple[str, str, float]:
    errors = [measure_errors(problem, solution) for solution in _load_solutions(run)]
    medians = (
        f"{name} {np.median(values := [e[name] for e in errors]):.1e} (worst {max(values):.1e})"
        for name in errors[0]
    )
    count = sum(result["status"] == "ok" for result in run.results)
    return f"{count} of {len(run.results)}", ", ".join(medians), run.get_median("train_seconds")


def benchmark_targets() -> Table:
    yield "problem", "ok", "median errors", "seconds"
    for problem in _TARGETS:
        yield problem, *_summarise(problem, _train(problem, _SEEDS))


def benchmark_models() -> Table:
    yield "problem", "model", "weights", "ok", "errors", "seconds"
    for problem in ("american_put", "sphere_5d", "sphere_10d"):
        for model in ("kan", "mlp", "resnet"):
            run = _train(problem, f"model={model}")
            yield problem, model, int(run.get_median("parameters")), *_summarise(problem, run)


def benchmark_unseen() -> Table:
    yield "problem", "status", "estimated_nrmse", "estimated_front_error", "seconds"
    for path in sorted((ROOT / "tests" / "general" / "problem").glob("*.yaml")):
        run = _train(path.stem, "--config-dir", str(path.parents[1]))
        metrics = map(run.get_median, ("estimated_nrmse", "estimated_front_error", "train_seconds"))
        yield path.stem, run.results[0]["status"], *metrics


def time_classical_solves(errors: list[float]) -> float:
    """The mean seconds of adaptive elements that match each member's error of ellipse_family."""
    problem, seconds = ComponentFactory(compose_config("ellipse_family")).problem, []
    for member, error in zip(list_members(problem.problem_data.domain), errors, strict=True):
        data = to_stationary(problem.problem_data.fix_parameters(member))
        for accuracy in error * 2.0 ** np.arange(6, -4, -1):  # Only the last solve is timed.
            start_time = time.process_time()
            reference = solve_adaptively(data, accuracy)[0]
            elapsed = time.process_time() - start_time
            exact = data.domain.coordinates.evaluate(
                problem.exact.substitute(member), reference.points
            )
            if reference.compute_norm(reference.values - exact) <= error * reference.compute_norm(
                exact
            ):
                break
        seconds.append(elapsed)
    return float(np.mean(seconds))


def benchmark_break_even() -> Table:
    yield (
        "peer",
        "its error",
        "its seconds a solve",
        "kanlab's seconds for 1,000",
        "break-even count",
    )

    def compare(problem: str, seconds: float, point_count: int) -> tuple[float, float, float]:
        run = _train(problem, _SEEDS)
        solution, training_seconds = _load_solutions(run)[0], run.get_median("train_seconds")
        points = solution.predictor.domain.sample_fixed_points(100 * point_count)
        each = measure_best_time(lambda: solution(points), 1) / 100
        total = training_seconds + 1000 * each
        return seconds, total, training_seconds / (seconds - each) if seconds > each else np.inf

    errors = [
        member["metrics"]["rel_l2"]
        for member in _train("ellipse_family", _SEEDS).results[0]["members"]
    ]
    yield (
        "ellipse_family: adaptive elements",
        max(errors),
        *compare("ellipse_family", time_classical_solves(errors), 10_000),
    )
    timings = run_script("peer_quantlib.py", "timings", environment="python")
    if timings is None:
        yield "QuantLib", NOT_INSTALLED, "", "", ""
    for name, seconds, prices in timings or ():
        problem = name.partition(":")[0]
        expected = _PUT_PRICES if problem == "american_put" else _HESTON_PRICES[5:8:2]
        yield name, abs(np.subtract(prices, expected)).max(), *compare(problem, seconds, 1)
