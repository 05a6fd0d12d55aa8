"""Whole sweeps, and every kind of work at its usual size and at ten times that."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from harness import (
    MINIMAL_OUTPUT,
    Table,
    TrainingResult,
    create_run_directory,
    measure_baseline_step,
    run_process,
    run_training,
)
from scipy.integrate import solve_ivp


def benchmark_sweeps() -> Table:
    yield "whole command", "seconds", "B", "% of the cores' time not training", "seeds a minute"
    for problem, seeds, cores in (("vanderpol", 100, 2), ("stefan", 100, 2), ("stefan", 50, 1)):
        run = run_training("-m", f"problem={problem}", f"seed=range({seeds})", cores=cores)
        rest = 100 * (1 - run.training_seconds / cores / run.seconds)
        work = f"{seeds} seeds of {problem} on {cores} cores"
        yield (
            work,
            run.seconds,
            run.seconds / measure_baseline_step(),
            rest,
            60 * seeds / run.seconds,
        )


def _write_measurements(rows: int) -> Path:
    """One long, noisy run of Van der Pol's oscillator."""
    times = 0.02 * np.arange(rows)
    path = solve_ivp(
        lambda _, s: [s[1], (1 - s[0] ** 2) * s[1] - s[0]],
        (0, times[-1]), [0.1, 0], "DOP853", times, rtol=1e-8,
    ).y  # fmt: skip
    noisy = path + 0.01 * np.random.default_rng(0).standard_normal(path.shape)
    file = create_run_directory() / "runs.csv"
    np.savetxt(file, np.vstack([times, noisy]).T, "%.9g", ",", header="t,x,v", comments="")
    return file


def _copy_results(run: TrainingResult, count: int) -> Path:
    """A sweep's directory of this many results, 100 seeds to a group."""
    top = create_run_directory()
    rng = np.random.default_rng(0)
    (source,) = run.directory.rglob("history.csv")
    result = run.results[0]
    for k in range(count):
        (location := top / str(k)).mkdir()
        result["config"]["model"] |= {"grid": 1 + k // 100 % 10, "width": 1 + k // 1000}
        metrics = {name: value * rng.lognormal() for name, value in result["metrics"].items()}
        (location / "result.json").write_text(
            json.dumps(result | {"seed": k % 100, "metrics": metrics})
        )
        shutil.copy(source, location)
    return top


_SCALING_CASES = [
    ("problem=ball steps=20 method.points={}", 1700),
    ("problem=ball steps=20 model=mlp method.points={}", 1700),
    ("problem=shell_3d steps=20 model=resnet method.points={}", 2000),
    ("problem=parabola steps=20 method.points={}", 1500),
    ("problem=ball steps=20 model.grid={}", 4),
    ("problem=ball steps=10 model.width={}", 5),
    ("problem=ball optimizer=adam steps=300 method.points={}", 1700),
    ("problem=ball optimizer=adam steps=300 model.grid={}", 4),
    ("problem=parabola optimizer=adam steps=300 model=mlp method.points={}", 1500),
    ("problem=shell optimizer=adam steps=300 model=resnet method.points={}", 1700),
    ("problem=lorenz problem.simulation.runs={}", 8),
    ("problem=duffing model.grid={}", 20),
    ("-m problem=duffing model=mlp seed=range({})", 2),
]


def benchmark_scaling() -> Table:
    yield "work", "n", "seconds at n", "at 10 n", "GB at n", "at 10 n"
    for arguments, size in _SCALING_CASES:
        runs = [
            run_training(*arguments.format(n).split(), "adapt=false", *MINIMAL_OUTPUT)
            for n in (size, 10 * size)
        ]
        yield (
            f"training `{arguments.format('n')}`",
            size,
            *(r.training_seconds for r in runs),
            *(r.gigabytes for r in runs),
        )
    runs = [
        run_training("problem=vanderpol", f"problem.data={_write_measurements(n)}")
        for n in (10**5, 10**6)
    ]
    yield (
        "whole command on a CSV of n rows",
        10**5,
        *(r.seconds for r in runs),
        *(r.gigabytes for r in runs),
    )
    run = run_training("steps=100", *MINIMAL_OUTPUT)
    report = Path(sys.executable).with_name("kanlab-report")
    done = [run_process(report, _copy_results(run, n)) for n in (1000, 10_000)]
    yield (
        "kanlab-report on n results",
        1000,
        *(d.seconds for d in done),
        *(d.gigabytes for d in done),
    )


def benchmark_gpu() -> Table:
    yield "100 seeds", "2 cores, s", "GPU, s", "times as fast"
    if not torch.cuda.is_available():
        yield "skipped: torch finds no GPU", "", "", ""
        return
    for arguments in ("problem=stefan steps=30", "experiment=paper_eop model.width=8 steps=300"):
        cpu, cuda = (
            run_training(
                "-m",
                "seed=range(100)",
                *arguments.split(),
                f"trainer.accelerator={device}",
                *MINIMAL_OUTPUT,
                cores=2,
            ).seconds
            for device in ("cpu", "gpu")
        )
        yield arguments, cpu, cuda, cpu / cuda
