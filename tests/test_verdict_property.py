"""No `ok` result is wrong. KANLAB_RANDOM_CASES=200 tries more problems than the default."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import compose_own_problem, run_single_seed
from random_problems import create_case

import kanlab


def solve_case(seed, directory, *overrides):
    """The status, and the true errors as multiples of their tolerances."""
    case = create_case(seed)
    result = run_single_seed(
        compose_own_problem(directory, case.family, *overrides, **case.keys), directory / "run"
    )
    error = np.sqrt(np.mean((kanlab.load(directory / "run")(case.points) - case.values) ** 2))
    front = pd.read_csv(next(directory.rglob("front.csv")))[list(case.keys["domain"])]
    return (
        result["status"],
        error / case.values.std() / result["config"]["tolerance"],
        case.measure_front_error(front.to_numpy(float)) / result["config"]["front_tolerance"],
    )


@pytest.mark.parametrize("seed", range(int(os.getenv("KANLAB_RANDOM_CASES", "10"))))
def test_an_ok_result_is_within_three_times_each_tolerance(seed, tmp_path):
    rng = np.random.default_rng([seed, 1])
    max_steps = 500 if create_case(seed).points.shape[1] == 1 else 130
    overrides = [
        f"seed={seed}",
        f"steps={round(max_steps * 10 ** rng.uniform(-1.2, 0))}",
        f"model={rng.choice(['kan', 'mlp', 'resnet'])}",
        f"tolerance={rng.choice([1e-2, 1e-3, 1e-3, 1e-4])}",
        f"front_tolerance={rng.choice([2e-2, 5e-3, 5e-3, 1e-3])}",
    ]
    status, field_error, front_error = solve_case(seed, tmp_path, *overrides)
    print(f"case {seed}: {status} {field_error:.3g} {front_error:.3g}")
    assert status != "ok" or max(field_error, front_error) <= 3


@pytest.mark.parametrize("seed", [1, 2])
def test_sufficient_steps_solve_these_problems(seed, tmp_path):
    """Otherwise a verdict that rejected everything would pass."""
    status, *errors = solve_case(seed, tmp_path, "steps=120")
    assert status == "ok" and max(errors) < 1
