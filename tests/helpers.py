"""Test helpers that run kanlab in this process, or as a command."""

import json
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np
import torch
import yaml
from hydra import compose, initialize_config_dir

from kanlab.config.compose import CONFIG_DIRECTORY, resolve_config
from kanlab.factory import ComponentFactory
from kanlab.geometry.coordinates import Coordinates
from kanlab.sweep import driver
from kanlab.training.loop import TrainingLoop

ROOT = Path(__file__).parents[1]
UNSEEN = ROOT / "tests" / "unseen"
CASES = ROOT / "tests" / "cases"
TRAIN_COMMAND = [sys.executable, str(ROOT / "src" / "train.py")]
QUICK_OVERRIDES = ["logger=none", "figures=none", "threads=1"]


def list_options(group, directory=CONFIG_DIRECTORY):
    return sorted(path.stem for path in (directory / group).glob("*.yaml"))


def compose_test_config(*overrides, search=UNSEEN):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        arguments = [*QUICK_OVERRIDES, f"hydra.searchpath=[file://{search}]", *overrides]
        composed = compose("config", arguments, return_hydra_config=True)
    return resolve_config(composed, composed.hydra.runtime)


def compose_own_problem(directory, family, *overrides, **keys):
    """The config of a problem file as a user would write it."""
    (directory / "problem").mkdir(parents=True, exist_ok=True)
    text = yaml.safe_dump({"defaults": [family, "_self_"], **keys}, sort_keys=False)
    (directory / "problem" / "mine.yaml").write_text(text)
    return compose_test_config("problem=mine", *overrides, search=directory)


def create_loop(config, seeds=(0,)):
    factory = ComponentFactory(config)
    method, optimizer = factory.create_method(seeds), factory.create_optimizer()
    return TrainingLoop(method, optimizer, factory.problem.compute_validation_metrics)


def iterate_steps(loop):
    """Train without Lightning or files, and yield after each step."""
    if not loop.state.has_started:
        loop.start()
    while not loop.is_finished:
        loop.take_step()
        loop.update_phase()
        yield


def finish_loop(loop):
    deque(iterate_steps(loop), maxlen=0)
    return loop


def train_loop(config, seeds=(0,)):
    return finish_loop(create_loop(config, seeds))


def evaluate_formula(formula, names, points):
    return Coordinates.create(names).evaluate(formula, points)


def get_weights(loop, k=0):
    return torch.cat([w[k].flatten() for w in loop.method.parameters()]).numpy()


def read_results(directory):
    return [json.loads(path.read_text()) for path in sorted(Path(directory).rglob("result.json"))]


def run_single_seed(config, directory):
    """A whole single run. Returns its result.json."""
    driver.run_single(config, directory, "kanlab")
    (result,) = read_results(directory)
    return result


def run_command(*arguments, program=TRAIN_COMMAND, **keys):
    return subprocess.run(
        [*program, *map(str, arguments)], capture_output=True, text=True, timeout=500, **keys
    )


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def compute_relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual) - expected) / np.linalg.norm(expected)
