"""The PDEs: a step, a whole run, the classical solver, and a loaded solution."""

import sys

import numpy as np
from harness import (
    MINIMAL_OUTPUT,
    NOT_INSTALLED,
    TRAIN,
    Table,
    measure_baseline_step,
    measure_best_time,
    run_process,
    run_script,
    run_training,
)

import kanlab


def benchmark_steps() -> Table:
    yield "Adam step", "width", "kanlab, ms", "against", "its ms", "times as fast"
    for problem in ("eop", "plop", "stefan"):
        for width, count in ((48, 300), (8, 1500)):
            arguments = [f"experiment=paper_{problem}", f"model.width={width}", *MINIMAL_OUTPUT]
            arguments += ["model.grid=12", "method.points=2048"]
            *_, short, long = (
                run_training(*arguments, f"steps={n}").seconds for n in (1, 1, 1 + count)
            )
            kanlab_seconds = (long - short) / count
            others = {"baseline": run_script("baseline.py", "step", problem, width)}
            for peer in ("pykan", "PINA") if problem == "eop" else ():
                others[peer] = run_script("peer_kans.py", peer, width, environment="python")
            for name, peer_seconds in others.items():
                measured = (
                    (1e3 * peer_seconds, peer_seconds / kanlab_seconds)
                    if peer_seconds
                    else (NOT_INSTALLED, "")
                )
                yield problem, width, 1e3 * kanlab_seconds, name, *measured


def benchmark_layers() -> Table:
    peers = "efficient-kan, in kan-gpt", "pykan", "PINA"
    yield "sizes", "points", "kanlab, ms", *(f"times as fast as {peer}" for peer in peers)
    for point_count, sizes in ((128, [2, 5, 1]), (4096, [2, 16, 16, 1]), (256, [784, 64, 10])):
        own, *others = (
            run_script("peer_layers.py", name, point_count, *sizes, environment="python")
            for name in ("kanlab", *peers)
        )
        if own:
            yield sizes, point_count, 1e3 * own, *(seconds / own for seconds in others)


def benchmark_defaults() -> Table:
    yield "work", "seconds", "B", "rel_l2"
    for problem in ("eop", "ball", "stefan"):
        run = run_training(f"problem={problem}", "seed=[0,1,2,3,4]", *MINIMAL_OUTPUT)
        seconds = run.get_median("train_seconds")
        yield (
            f"training {problem}, median of 5",
            seconds,
            seconds / measure_baseline_step(),
            run.get_median("rel_l2"),
        )
    runs = [run_training("problem=eop") for _ in range(3)]
    seconds = float(np.median([run.seconds - run.training_seconds for run in runs]))
    yield "all else in a run of eop, median of 3", seconds, seconds / measure_baseline_step(), ""
    for arguments in ("problem=eop", "problem=ball model.width=8 steps=20 adapt=false"):
        for cores in (1, 2):
            run = run_training(*arguments.split(), f"threads={cores}", *MINIMAL_OUTPUT, cores=cores)
            seconds = run.training_seconds
            yield f"{arguments} threads={cores}", seconds, seconds / measure_baseline_step(), ""
    seconds = run_process(*TRAIN, "--help").seconds
    yield "--help", seconds, seconds / measure_baseline_step(), ""


def benchmark_ball() -> Table:
    yield "solver", "seconds", "max error"
    curve = run_script("peer_petsc.py", environment="petsc") or [(NOT_INSTALLED, "")]
    for level, point in enumerate(curve):
        yield f"PETSc, {128 * 2**level + 1} nodes a side", *point
    for arguments in ("model.width=3 steps=45 adapt=false", "steps=40 adapt=false", "steps=600"):
        run = run_training(
            "problem=ball", *arguments.split(), "seed=[0,1,2,3,4]", *MINIMAL_OUTPUT
        )  # The solution's maximum is 1.
        yield (
            f"kanlab {arguments}, median of 5",
            run.get_median("train_seconds"),
            run.get_median("rel_linf"),
        )


def benchmark_evaluation() -> Table:
    yield "a million points", "kanlab, s", "GB in all", "baseline, s", "times as fast"
    for arguments in (["experiment=paper_eop", "steps=1"], ["problem=eop"]):
        run = run_training(*arguments, *MINIMAL_OUTPUT)
        model = run.results[0]["config"]["model"]
        done = run_process(sys.executable, __file__, run.directory)
        kanlab_seconds = float(done.output)
        peer_seconds = run_script("baseline.py", "forward", model["width"], model["grid"])
        yield (
            arguments[0],
            kanlab_seconds,
            done.gigabytes,
            peer_seconds,
            peer_seconds / kanlab_seconds,
        )


if __name__ == "__main__":
    solution, points = kanlab.load(sys.argv[1]), np.random.default_rng(0).random((10**6, 2))
    print(measure_best_time(lambda: solution(points), 3))
