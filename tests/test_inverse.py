"""Unknown constants and functions of PDEs, fitted to readings."""

import numpy as np
import pandas as pd
import pytest
from helpers import compose_own_problem, compose_test_config, run_single_seed
from scipy import special

import kanlab
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
QUICK = ["steps=120", "model.width=3", "model.depth=2", "method.points=300"]
STRING = {"defaults": ["obstacle", "_self_"], "domain": {"x": [0, 1]}}
X = np.linspace(0.01, 0.99, 99)
NOISE = 1e-3 * np.random.default_rng(0).standard_normal(len(X))


def fit(tmp_path, values, **keys):
    pd.DataFrame({"x": X, "u": values}).to_csv(tmp_path / "readings.csv", index=False)
    return kanlab.solve_problem(STRING | keys | {"data": tmp_path / "readings.csv"}, QUICK)


def test_a_constant_and_its_error_are_those_of_linear_regression(tmp_path):
    shape = X * (1 - X) / 2
    result = fit(tmp_path, values := 3 * shape + NOISE, source="q", unknowns={"q": 1}).result
    expected = shape @ values / (shape @ shape)
    error = np.linalg.norm(values - expected * shape) / np.sqrt(98) / np.linalg.norm(shape)
    assert result["status"] == "ok"
    assert result["unknowns"]["q"]["value"] == pytest.approx(expected, abs=error / 10)
    assert result["unknowns"]["q"]["standard_error"] == pytest.approx(error, rel=0.1)
    assert result["noise"]["u"] == pytest.approx(NOISE.std(), rel=0.05)


def test_a_function_inside_a_derivative_lies_in_its_band(tmp_path):
    unknowns = {"k": {"coordinates": ["x"], "initial_value": 1.2}}
    # (1 + x) u' = 1 - 2 x
    values, keys = 3 * np.log1p(X) - 2 * X, {"boundary": {"x_min": 0}, "flux": {"x_max": "-1/k"}}
    result = fit(
        tmp_path,
        values + NOISE / 10,
        equation="-diff(k*diff(u, x), x) - 2",
        unknowns=unknowns,
        **keys,
    ).result
    curve = result["unknowns"]["k"]
    errors = abs(curve["value"] - (1 + np.array(curve["coordinates"]["x"])))
    assert result["status"] == "ok" and np.median(errors) < 0.01
    assert np.mean(errors < 3 * np.array(curve["standard_error"])) > 0.9


def test_an_obstacles_height_is_found_and_stored(tmp_path):
    values = 16 * np.maximum(0.25 - np.minimum(X, 1 - X), 0) ** 2 - 1
    solution = fit(tmp_path, values, source=-32, lower="floor", unknowns={"floor": -1.3})
    assert solution.result["status"] == "ok"
    assert (
        solution([[0.5]])[0]
        == solution.result["unknowns"]["floor"]["value"]
        == pytest.approx(-1, abs=1e-4)
    )


def test_unknowns_that_act_only_together_get_no_value(tmp_path):
    keys = {"source": "q", "coefficient": "k", "boundary": {"x_min": 0, "x_max": "wall"}}
    result = fit(tmp_path, X * (2 - X), unknowns={"q": 1, "k": 1, "wall": 0.5}, **keys).result
    assert result["status"] == "unconverged" and "do not determine k, q" in result["reason"]
    assert result["unknowns"]["q"] == {"value": None, "standard_error": None}
    assert result["unknowns"]["wall"]["value"] == pytest.approx(1, abs=1e-3)


def test_readings_that_contradict_the_model_are_not_ok(tmp_path):
    values = X * (1 - X) + 0.003 * np.sin(2 * np.pi * X) + NOISE
    result = fit(tmp_path, values, source="q", unknowns={"q": 1}).result
    assert result["status"] == "unconverged" and "contradict the model" in result["reason"]


def test_a_diffusivity_is_found_behind_a_jump_of_the_walls_temperature(tmp_path):
    x, t = (part.ravel() for part in np.meshgrid([0.05, 0.1, 0.2], np.linspace(0.05, 1, 20)))
    values = special.erfc(x / np.sqrt(4 * 0.02 * t)) + NOISE[: len(x)]
    pd.DataFrame({"x": x, "t": t, "u": values}).to_csv(tmp_path / "readings.csv", index=False)
    keys = {
        "domain": {"x": [0, 1], "t": [0, 1]},
        "equation": "diff(u, t) - k*diff(u, x, x)",
        "initial": 0,
        "boundary": {"x_min": 1, "x_max": 0},
        "unknowns": {"k": 0.01},
        "data": tmp_path / "readings.csv",
    }
    result = kanlab.solve_problem(STRING | keys, [*QUICK, "tolerance=0.01"]).result
    assert result["status"] == "ok"
    assert (
        abs(result["unknowns"]["k"]["value"] - 0.02)
        < 3 * result["unknowns"]["k"]["standard_error"]
        < 2e-4
    )


def test_a_stefan_problems_wall_is_recovered_from_noisy_readings(tmp_path):
    overrides = "problem.noise=0.01", "steps=50", "method.points=400", "figures=all"
    result = run_single_seed(compose_test_config("problem=inverse_wall", *overrides), tmp_path)
    assert result["status"] == "ok" and result["metrics"]["unknown_error"] < 0.02
    assert {"unknown_wall.csv", "unknown_wall.png", "readings.png"} < {
        path.name for path in tmp_path.rglob("*")
    }


@pytest.mark.parametrize(
    ("keys", "text", "message"),
    [
        ({"unknowns": {}, "source": 1}, "", "data has no effect without problem.unknowns"),
        ({"source": 1}, "", "no formula of the problem uses it"),
        ({"data": None}, "", "needs readings"),
        ({"parameters": {"a": [0, 1]}}, "", "cannot be fitted over"),
        ({"unknowns": {"q": {"coordinates": ["t"], "initial_value": 1}}}, "", "no coordinate t"),
        ({"unknowns": {"q": {"coordinates": ["x"]}}}, "", "initial_value"),
        ({}, "x,T\n0.5,1\n", "no column 'u'"),
        ({}, "x,u\n0.5,1\n50,2\n", "line 3 is outside the domain"),
        ({}, "x,u\n0.5,1\n,2\n", "line 3 lacks a coordinate"),
        ({}, "x,u\n0.5,1\n", "at least 6 readings"),
    ],
)
def test_bad_input_is_rejected_with_its_cause(keys, text, message, tmp_path):
    (path := tmp_path / "readings.csv").write_text(text)
    keys = {"domain": {"x": [0, 1]}, "source": "q", "unknowns": {"q": 1}, "data": str(path)} | keys
    with pytest.raises(UserError, match=message):
        ComponentFactory(compose_own_problem(tmp_path, "obstacle", **keys))
