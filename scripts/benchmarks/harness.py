"""Running kanlab and its peers as whole commands, on a given number of cores."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SCRIPT_DIRECTORY = Path(__file__).parent
ROOT = SCRIPT_DIRECTORY.parents[1]
PEERS = ROOT / ".peers"
TRAIN = (sys.executable, ROOT / "src" / "train.py")
MINIMAL_OUTPUT = ("logger=none", "figures=none")
NOT_INSTALLED = "not installed"

Table = Iterator[Sequence[Any]]
"""A header, then the rows."""


@cache
def _get_output_directory() -> str:
    (ROOT / "outputs").mkdir(exist_ok=True)
    return tempfile.mkdtemp(prefix="benchmark_", dir=ROOT / "outputs")


def create_run_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=_get_output_directory()))


def measure_best_time(work: Callable[[], Any], repeats: int = 5) -> float:
    """The minimum duration of several calls in seconds, after one warm-up call."""
    ticks = []
    for _ in range(repeats + 1):
        work()
        ticks.append(time.perf_counter())
    return float(np.diff(ticks).min())


class ProcessResult(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak resident memory of any one process."""
    output: str


def run_process(*arguments: Any, cores: int = 1, directory: Path | None = None) -> ProcessResult:
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores))
    done = subprocess.run(
        [sys.executable, "-S", SCRIPT_DIRECTORY / "measure_process.py", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=directory or _get_output_directory(),
        env=os.environ | threads | {"WANDB_MODE": "offline", "PYTHONPATH": str(ROOT / "src")},
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{done.stderr[-3000:]}")
    seconds, gigabytes = map(float, done.stdout.split())
    return ProcessResult(seconds, gigabytes, done.stderr)


class TrainingResult(NamedTuple):
    seconds: float
    gigabytes: float
    directory: Path
    results: list[dict[str, Any]]

    def get_values(self, name: str) -> np.ndarray:
        return np.array([(r | r["metrics"]).get(name) for r in self.results], float)

    def get_median(self, name: str) -> float:
        return float(np.median(self.get_values(name)))

    @property
    def training_seconds(self) -> float:
        return float(self.get_values("train_seconds").sum())


def run_training(*arguments: str, cores: int = 1, directory: Path | None = None) -> TrainingResult:
    location = create_run_directory()
    done = run_process(
        *TRAIN, *arguments, f"hydra.run.dir={location}", cores=cores, directory=directory
    )
    results = [json.loads(path.read_text()) for path in location.rglob("result.json")]
    return TrainingResult(
        done.seconds, done.gigabytes, location, sorted(results, key=lambda r: r["seed"])
    )


def run_script(name: str, *arguments: Any, environment: str | None = None) -> Any:
    """What a script of this directory prints last, as JSON. None if its peer is not installed."""
    python = PEERS / environment / "bin" / "python" if environment else Path(sys.executable)
    if not python.exists():
        return None
    return json.loads(
        run_process(python, SCRIPT_DIRECTORY / name, *arguments).output.splitlines()[-1]
    )


@cache
def measure_baseline_step() -> float:
    """B: the baseline's Adam step on eop at width 48."""
    run_training("steps=2", *MINIMAL_OUTPUT)  # No later timing includes the kernels' compilation.
    return run_script("baseline.py", "step", "eop", 48)
