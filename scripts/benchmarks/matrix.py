"""Every family with every model and optimiser, and through both interfaces, at two sizes."""

import logging
import sys
import time
import warnings

from harness import MINIMAL_OUTPUT, ROOT, Table, run_process, run_training
from pytorch_lightning import Trainer
from torch import set_num_threads

import kanlab

# By family: a problem, the key that sets its size, and the usual size.
_CASES = {
    "obstacle": ("tests/unseen/problem/two_bumps.yaml", "method.points", 1700),
    "obstacle in time": ("tests/general/problem/oxygen.yaml", "method.points", 1700),
    "stefan": ("tests/unseen/problem/ice.yaml", "method.points", 1000),
    "phase change": ("tests/phase_change/problem/lake.yaml", "method.points", 1000),
    "discovery": ("conf/problem/lorenz.yaml", "problem.simulation.runs", 8),
}
_STEPS = {"lm": 5, "lbfgs": 15, "adam": 20}


def _time_step(path: str, optimizer: str, *overrides: str) -> float:
    """The wall-clock milliseconds of a step under a user's Trainer, after the first two."""
    module = kanlab.create_module(ROOT / path, [f"optimizer={optimizer}", *overrides])
    for step_count in (2, _STEPS[optimizer]):
        options = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = Trainer(max_steps=step_count, enable_model_summary=False, **options)
        start_time = time.perf_counter()
        trainer.fit(module)
    return 1e3 * (time.perf_counter() - start_time) / trainer.global_step


def benchmark_matrix() -> Table:
    yield "ms a step, at n and 10 n", "n", "model", *_STEPS
    set_num_threads(1)
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    for family, (path, key, size) in _CASES.items():
        for model in ("kan", "mlp", "resnet"):
            cells = (
                ", ".join(
                    f"{_time_step(path, optimizer, f'model={model}', f'{key}={n}'):.0f}"
                    for n in (size, 10 * size)
                )
                for optimizer in _STEPS
            )
            yield family, size, model, *cells


def benchmark_interfaces() -> Table:
    yield "whole run, s", "n", "command", "of which training", "solve_problem, with its imports"
    for family, (path, key, size) in _CASES.items():
        file = ROOT / path
        for n in (size, 10 * size):
            arguments = "--config-dir", str(file.parents[1]), f"problem={file.stem}", f"{key}={n}"
            run = run_training(*arguments, *MINIMAL_OUTPUT)
            api_seconds = run_process(sys.executable, __file__, file, f"{key}={n}").seconds
            yield family, n, run.seconds, run.training_seconds, api_seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    kanlab.solve_problem(sys.argv[1], sys.argv[2:])
