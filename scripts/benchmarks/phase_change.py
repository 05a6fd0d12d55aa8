"""Melting and freezing, and inverse problems beside SciPy's least squares around a solver."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from harness import MINIMAL_OUTPUT, ROOT, Table, TrainingResult, run_training
from scipy import optimize

from kanlab.config.compose import compose_config
from kanlab.expressions.graph import to_expression
from kanlab.factory import ComponentFactory
from kanlab.mesh.mesh import Mesh
from kanlab.pde.phase_change.enthalpy import EnthalpySolver
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.grading import create_graded_mesh
from kanlab.pde.phase_change.initial_guess import Guess
from kanlab.pde.reference import Monitor

_PROBLEMS = ROOT / "tests" / "phase_change"
_INVERSE_PROBLEMS = "inverse_conductivity", "inverse_wall", "inverse_load"


def _train(problem: str, seed_count: int, *arguments: str) -> TrainingResult:
    seeds = f"seed={list(range(seed_count))}"
    return run_training(
        *arguments, f"problem={problem}", seeds, *MINIMAL_OUTPUT, directory=_PROBLEMS
    )


def _summarise(run: TrainingResult, *metrics: str) -> Iterator[str | float]:
    yield f"{sum(result['status'] == 'ok' for result in run.results)} of {len(run.results)}"
    yield from map(run.get_median, (*metrics, "train_seconds"))
    yield run.seconds / len(run.results)


def benchmark_targets() -> Table:
    yield "problem", "ok", "rel_l2", "front_error", "seconds of training", "in all"
    for problem in ("two_phase", "melting_cylinder", "frank_disk", "line_source"):
        yield problem, *_summarise(_train(problem, 5), "rel_l2", "front_error")


def benchmark_unseen() -> Table:
    yield (
        "problem",
        "ok",
        "estimated_nrmse",
        "estimated_front_error",
        "seconds of training",
        "in all",
    )
    for path in sorted(_PROBLEMS.glob("problem/*.yaml")):
        run = _train(path.stem, 1, "--config-dir", str(_PROBLEMS))
        yield path.stem, *_summarise(run, "estimated_nrmse", "estimated_front_error")


def benchmark_inverse() -> Table:
    yield "problem", "noise", "ok", "unknown_error", "seconds of training", "in all"
    for problem in _INVERSE_PROBLEMS:
        for noise in (0, 0.01):
            run = _train(problem, 5, f"problem.noise={noise}")
            yield problem, noise, *_summarise(run, "unknown_error")


def benchmark_coverage() -> Table:
    """A failed seed counts as a miss."""
    yield "unknown", "ok", "95% intervals that hold the true value"
    for problem in _INVERSE_PROBLEMS:
        run = _train(problem, 50, "problem.noise=0.01")
        for name, truth in run.results[0]["config"]["problem"]["truth"].items():
            hits = []
            for result in run.results:
                entry = result["unknowns"][name] if result["status"] == "ok" else {}
                value, error = (np.array(entry.get(k), float) for k in ("value", "standard_error"))
                hits.append(np.mean(abs(value - truth) <= 1.96 * error))
            yield name, next(_summarise(run)), f"{np.mean(hits):.0%}"


def _compute_misfits(
    values: np.ndarray, data: PhaseEquations, readings: np.ndarray, mesh: Mesh, step_count: int
) -> np.ndarray:
    inverse = data.mean.inverse
    fitted = data.substitute_unknowns(
        {u.name: to_expression(v) for u, v in zip(inverse.unknowns, values, strict=True)}
    )
    scaling, equations = fitted.mean.scaling, fitted.rescaled
    snapshots = EnthalpySolver(equations, mesh, Monitor()).solve(step_count, step_count)
    points = torch.from_numpy(scaling.scale_points(inverse.points))[None]
    guess = Guess(equations, np.empty((1, 0)), [snapshots])
    return scaling.unscale_values(guess.evaluate("values", points)[0].numpy()) - readings


def benchmark_scipy() -> Table:
    """Each mesh starts from the fit on the one before, so its seconds include those."""
    yield "noise", "route", "unknown_error", "seconds"
    for noise in (0, 0.01):
        run = _train("inverse_conductivity", 1, f"problem.noise={noise}")
        yield noise, "kanlab", *map(run.get_median, ("unknown_error", "train_seconds"))
        factory = ComponentFactory(
            compose_config("inverse_conductivity", [f"problem.noise={noise}"])
        )
        data = factory.problem.problem_data
        readings = data.mean.scaling.unscale_values(
            factory.create_method([0]).inverse.readings[0].numpy()
        )
        truth = [factory.problem.truth[u.name].value for u in data.mean.inverse.unknowns]
        values, start_time = (
            np.array([u.initial_value for u in data.mean.inverse.unknowns]),
            time.process_time(),
        )
        mesh = create_graded_mesh(data.nominal.rescaled, 64, Monitor())
        for step_count in (64, 128, 256, 512, 1024)[: 2 if noise else None]:
            values = optimize.least_squares(
                _compute_misfits,
                values,
                args=(data, readings, mesh, step_count),
                diff_step=1e-3,
                xtol=1e-6,
                ftol=1e-2,
            ).x
            yield (
                noise,
                f"SciPy, {len(mesh)} cells",
                abs(values / truth - 1).max(),
                time.process_time() - start_time,
            )
            mesh = mesh.refine(np.ones(len(mesh)))
