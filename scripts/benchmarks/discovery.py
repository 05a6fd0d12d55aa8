"""Discovery: the paper's protocol against the baseline, and the default against PySINDy."""

import numpy as np
from harness import (
    MINIMAL_OUTPUT,
    NOT_INSTALLED,
    Table,
    TrainingResult,
    create_run_directory,
    run_script,
    run_training,
)

from kanlab.expressions.graph import compile_program
from kanlab.factory import ComponentFactory

_EXTRA = 'problem.library.extra=["sin(2*x)","v*abs(v)","tanh(3*v)"]'
_CASES = [
    *(
        (f"{name}, noise {noise}", 30, [f"problem={name}", f"problem.noise={noise}"])
        for name in ("duffing", "vanderpol")
        for noise in (0, 0.01, 0.05)
    ),
    *(
        (
            f"{term}, noise 0.01",
            20,
            [f'problem.truth.v="{term}"', _EXTRA, "problem=duffing", "problem.noise=0.01"],
        )
        for term in ("-0.5*sin(2*x)", "-0.3*v*abs(v)", "-0.3*tanh(3*v)")
    ),
    *(
        (
            f"{name}, forcing 0.1",
            20,
            [f"problem={name}", "problem.forcing=0.1", "problem.noise=0.01"],
        )
        for name in ("duffing", "vanderpol")
    ),
]


def benchmark_cell() -> Table:
    yield "100 seeds of paper_discovery", "epochs", "kanlab, s", "baseline, s", "times as fast"
    for name, window, epochs in (("teacher forcing", 2, 100), ("BPTT", 20, 10)):
        arguments = [f"method.window={window}", f"steps={81 * epochs}", "method.patience=100"]
        kanlab_seconds = run_training(
            "-m", "experiment=paper_discovery", "seed=range(100)", *arguments, *MINIMAL_OUTPUT
        ).training_seconds
        peer_seconds = 100 * 81 * epochs * run_script("baseline.py", "cell", window)
        yield name, epochs, kanlab_seconds, peer_seconds, peer_seconds / kanlab_seconds


def _run_pysindy(run: TrainingResult) -> list[float | str]:
    """PySINDy on the same runs, with the same candidates."""
    truth = ComponentFactory(run.results[0]["config"]).problem.truth
    system, true, points = truth.system, truth.project_onto_library()[:, 0], truth.create_points(10)
    library = compile_program(tuple(system.library.values()), system.states)
    known = np.linalg.lstsq(library(points), compile_program(system.known, system.states)(points))[
        0
    ][:, 1]
    seeds = [*range(len(run.results)), *range(1000, 1008)]
    features = [[library(one.states) for one in truth.get_measurements(seed)] for seed in seeds]
    path = create_run_directory() / "runs.npz"
    np.savez(
        path, times=truth.get_measurements(0)[0].times, features=features, known=known, true=true
    )
    if not (answer := run_script("peer_sindy.py", path, environment="python")):
        return [NOT_INSTALLED, "", ""]
    found, seconds = np.array(answer[0]), answer[1]
    right = ((found != 0) == (true != 0)).all(1)
    errors = np.linalg.norm(found - true, axis=1) / np.linalg.norm(true)
    return [int(right.sum()), float(np.median(errors)), seconds]


def benchmark_sindy() -> Table:
    scores = ("right terms", "coefficient error", "seconds")
    yield "data", "seeds", "mean R2", "worst R2", *scores, *(f"PySINDy: {s}" for s in scores)
    for name, seeds, arguments in _CASES:
        run = run_training("-m", f"seed=range({seeds})", *arguments, *MINIMAL_OUTPUT)
        r2, right = run.get_values("discovery_r2"), int(run.get_values("terms_right").sum())
        error = float(np.median(np.nan_to_num(run.get_values("coefficient_error"), nan=np.inf)))
        kanlab_seconds = [
            f"{r2.mean():.5f}",
            f"{r2.min():.5f}",
            right,
            error,
            run.training_seconds / seeds,
        ]
        yield name, seeds, *kanlab_seconds, *_run_pysindy(run)
