"""Fluxes that depend on u, periodic faces, and a coefficient that vanishes on a face."""

import numpy as np
import pytest
from helpers import (
    CASES,
    compose_own_problem,
    compose_test_config,
    compute_relative_error,
    run_single_seed,
)

import kanlab


def test_a_cooled_plate_matches_its_series_solution(tmp_path):
    result = run_single_seed(compose_test_config("problem=cooled", search=CASES), tmp_path)
    roots = np.pi * (np.arange(200) + 0.25) / 0.5  # Of k tan(0.5 k) = 12.
    for _ in range(100):
        roots = (np.pi * np.arange(200) + np.arctan(12 / roots)) / 0.5
    points = np.random.default_rng(0).uniform([0, 0.02], [0.5, 0.9], (500, 2))
    x, y = points.T[..., None]
    weights = 2 * np.sin(roots / 2) / (roots / 2 + np.sin(roots / 2) * np.cos(roots / 2))
    reflection = (roots - 12) / (roots + 12)
    decay = np.exp(-roots * y) + reflection * np.exp(-roots * (1.8 - y))
    expected = (weights * np.cos(roots * x) * decay / (1 + reflection * np.exp(-1.8 * roots))).sum(
        1
    )
    assert (
        result["status"] == "ok"
        and compute_relative_error(kanlab.load(tmp_path)(points), expected) < 5e-4
    )


def test_a_radiating_wall_sets_the_level_in_kelvin(tmp_path):
    keys = {
        "domain": {"x": [0, 0.1]},
        "source": 1e4,
        "lower": 0,
        "flux": {"x_min": 0, "x_max": "-5.67e-8/20*(u**4 - 300**4)"},
        "exact": "(300**4 + 2e4/5.67e-8)**0.25 + 5e3*(0.01 - x**2)",
    }
    result = run_single_seed(
        compose_own_problem(tmp_path, "obstacle", "steps=80", **keys), tmp_path / "run"
    )
    assert result["status"] == "ok" and result["metrics"]["nrmse"] < 1e-5


@pytest.mark.slow
def test_a_periodic_bearing_has_its_own_peak(tmp_path):
    overrides = "problem=journal", "+problem.periodic=[angle]", "steps=130"
    result = run_single_seed(compose_test_config(*overrides, search=CASES), tmp_path)
    peak = kanlab.load(tmp_path)(np.outer(np.linspace(0, 2 * np.pi, 2000), [1, 0])).max()
    assert result["status"] == "ok" and peak == pytest.approx(5.513, abs=3e-3)  # Cut open: 5.5025.


def test_the_coefficient_may_vanish_on_a_face(tmp_path):
    result = run_single_seed(
        compose_test_config("problem=polar", "steps=120", search=CASES), tmp_path
    )
    assert result["status"] == "ok" and result["metrics"]["nrmse"] < 1e-5
