"""Measurements as users bring them. Each file was simulated from the expected terms."""

import warnings
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import CASES, QUICK_OVERRIDES, compute_relative_error
from scipy.integrate import solve_ivp

import kanlab

HEATER = ["problem.states=[x]", "problem.inputs=[u]"]
DRAG = {"rate": {"rate*abs(rate)": -0.1}}


@pytest.fixture(autouse=True)
def change_directory(monkeypatch):
    monkeypatch.chdir(CASES)


def solve_case(name, *overrides, output_directory=None):
    return kanlab.solve_problem(
        f"problem/{name}.yaml", [*QUICK_OVERRIDES, *overrides], output_directory
    )


def solve_table(frame, directory, *overrides, **keys):
    frame.to_csv(directory / "data.csv", index=False)
    problem = {"defaults": ["dynamics", "_self_"], "data": str(directory / "data.csv"), **keys}
    return kanlab.solve_problem(problem, [*QUICK_OVERRIDES, *overrides], directory / "run")


def assert_terms(result, expected):
    """Exactly these terms, each within 4 standard errors and 2%."""
    assert result["status"] == "ok" and result["model"] == "formula"
    assert {s: set(terms) for s, terms in result["coefficients"].items()} == {
        s: set(terms) for s, terms in expected.items()
    }
    for state, terms in expected.items():
        for text, value in terms.items():
            entry = result["coefficients"][state][text]
            assert abs(entry["value"] - value) < min(4 * entry["standard_error"], 0.02 * abs(value))


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("cohort", [], {"a": {"a": -0.4, "b": 0.3}, "b": {"1": 0.5, "a*b": -0.25}}),
        (
            "stiff",
            [],
            {
                "A": {"A": -0.05, "B*C": 1.5e4},
                "B": {"A": 0.05, "B*C": -1.5e4, "B**2": -2e7},
                "C": {"B**2": 2e7},
            },
        ),
        ("hill", [], {"f": {"1": 0.9, "f": -0.4}, "m": {"m": -0.15, "f**2/(2.25 + f**2)": 3}}),
        (
            "yearly",
            ["problem.columns={t: Year}"],
            {
                "prey": {"prey": 0.6, "prey*hunter": -0.03},
                "hunter": {"hunter": -0.75, "prey*hunter": 0.022},
            },
        ),
        (
            "phone",
            ["problem.columns={w: 'Gyroscope z (rad/s)'}"],
            {"w": {"sin(angle)": -20, "w": -0.12}},
        ),
        ("pendulum", ["problem.data=data/coarse08.csv"], DRAG),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_true_terms_are_found(name, overrides, expected):
    assert_terms(solve_case(name, *overrides).result, expected)


def test_a_conserved_sum_is_reported_and_hides_no_term():
    result = solve_case("epidemic").result
    assert_terms(result, {"S": {"S*I": -6e-8}, "I": {"S*I": 6e-8, "I": -0.1}, "R": {"I": 0.1}})
    assert result["conserved"] == {"S + I + R": [pytest.approx(5e6, rel=0.01)]}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clipped", "saturates at 2"),
        ("sentinel", "line 702"),
        ("wrapped", "period of 2 pi"),
        ("offset01", "has an offset of 0.0099"),
    ],
)
def test_a_sensors_fault_is_corrected_and_named(name, message):
    result = solve_case("pendulum", f"problem.data=data/{name}.csv").result
    assert_terms(result, DRAG)
    assert message in " ".join(result["notes"] + result["statement"])


def test_times_in_other_units_are_rejected():
    with pytest.raises(kanlab.UserError, match="same units"):
        solve_case("pendulum", "problem.data=data/millis.csv")


@pytest.mark.parametrize(("name", "true_term"), [("short", "rate*abs(rate)"), ("outlib", "tanh(")])
def test_rival_structures_are_listed_in_place_of_a_formula(name, true_term):
    result = solve_case("pendulum", f"problem.data=data/{name}.csv").result
    candidates = [candidate["rate"] for candidate in result["formula_candidates"]]
    assert result["formula"] == {} and "would separate them" in result["formula_ambiguity"]
    assert len(candidates) > 1 and any(true_term in text for text in candidates)


@pytest.mark.parametrize("model", ["best", "network"])
def test_a_driven_system_is_stored_and_simulated(model, tmp_path):
    overrides = [*HEATER, f"method.solution={model}", "figures=all"]
    result = solve_case("heater", *overrides, output_directory=tmp_path).result
    assert result["terms"] == "x: x, u" and result["model"] == {"best": "formula"}.get(model, model)
    solution, times = kanlab.load(tmp_path), np.linspace(0, 10, 50)
    assert solution([[1, 1]]) == pytest.approx(np.array([[0.3]]), abs=0.01)
    actual = solution.simulate_trajectory([1], times, np.ones((50, 1)))
    assert compute_relative_error(actual[:, 0], 1.6 - 0.6 * np.exp(-0.5 * times)) < 0.01
    with pytest.raises(kanlab.UserError, match="finite values of u"):
        solution.simulate_trajectory([1], times)


@pytest.mark.parametrize("interpolation", ["hold", "linear"])
def test_the_inputs_interpolation_comes_from_the_data(interpolation, tmp_path):
    rng, times, x = np.random.default_rng(0), 0.3 * np.arange(200), [0.0]
    u = rng.normal(size=200)
    for start, end in pairwise(u):
        slope = (end - start) / 0.3 * (interpolation == "linear")
        run = solve_ivp(
            lambda t, x, a, b: -x + 2 * (a + b * t),
            (0, 0.3),
            x[-1:],
            args=(start, slope),
            rtol=1e-9,
        )
        x.append(run.y[0, -1])
    frame = pd.DataFrame({"t": times, "u": u, "x": x + 0.01 * rng.normal(size=200)})
    result = solve_table(
        frame,
        tmp_path,
        states=["x"],
        inputs=["u"],
        known={"x": "k*u"},
        unknowns={"k": 1},
        learn=["x"],
    ).result
    assert_terms(result, {"x": {"x": -1}})
    assert result["interpolation"] == {"u": interpolation}
    assert result["unknowns"]["k"]["value"] == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize(
    "overrides",
    [
        ["+problem.unknowns={K: 1}", "problem.library.extra=['s/(K + s)']"],
        [
            "+problem.unknowns={K: 1, a: 1, b: 1}",
            "problem.learn=[]",
            "+problem.known={s: 'a - b*s/(K + s)'}",
            "figures=all",
        ],
    ],
    ids=["in the library", "in known"],
)
def test_an_unknown_inside_a_function_is_estimated(overrides, tmp_path):
    result = solve_case("enzyme", *overrides, output_directory=tmp_path).result
    entry = result["unknowns"]["K"]
    assert (
        result["status"] == "ok" and abs(entry["value"] - 0.4) < 2 * entry["standard_error"] < 0.04
    )
    rate = sympy.lambdify(sympy.Symbol("s"), sympy.sympify(result["equations"]["s"]))
    assert rate(2) == pytest.approx(0.5 - 1.8 * 2 / 2.4, rel=0.01)
    assert result["equations_latex"]["s"].startswith(r"\frac{d\,s}{dt} = ")


def test_unknowns_that_act_only_together_get_no_value():
    overrides = [
        "+problem.unknowns={a: 1, b: 1}",
        "problem.learn=[]",
        "+problem.known={s: '0.5 - a*b*s/(0.4 + s)'}",
    ]
    with pytest.warns(match="do not determine a, b"):
        result = solve_case("enzyme", *overrides).result
    assert result["status"] == "unconverged" and result["unknowns"]["a"]["value"] is None


def test_a_flat_held_out_tail_does_not_make_a_wrong_model_ok(tmp_path):
    """x settles after a damped oscillation, which no equation in x alone can reproduce."""
    t = np.linspace(0, 40, 400)
    x = np.exp(-0.3 * t) * np.cos(2 * t) + 0.002 * np.random.default_rng(0).normal(size=400)
    with pytest.warns(match="unconverged"):
        result = solve_table(
            pd.DataFrame({"t": t, "x": x}), tmp_path, states=["x"], learn=["x"]
        ).result
    assert result["status"] == "unconverged" and result["formula"] == {}


def test_a_formula_that_holds_only_on_the_measured_orbit_is_not_ok(tmp_path):
    """On one closed orbit, the energy ties v**2 to x. Off it, a fit with x*v**2 is unstable."""
    t = np.linspace(0, 10, 512)
    orbit = solve_ivp(
        lambda _, y: [y[1], (np.cos(y[0]) - 0.93) * np.sin(y[0])],
        (0, 10),
        [2.1, 0],
        t_eval=t,
        rtol=1e-9,
    ).y.T
    noise = 0.05 * np.random.default_rng([0, 34]).standard_normal(orbit.shape)
    frame = pd.DataFrame(orbit * (1 + noise), columns=["x", "v"]).assign(t=t)
    with warnings.catch_warnings(action="ignore"):
        solution = solve_table(frame, tmp_path, states=["x", "v"], learn=["x", "v"])
    error = compute_relative_error(solution.simulate_trajectory(orbit[0], t), orbit)
    assert (solution.result["status"] == "ok") == (error < 0.3)


def test_noise_that_grows_with_the_signal_does_not_bias_the_formula(tmp_path):
    t = np.linspace(0, 12, 300)
    x = 100 / (1 + 999 * np.exp(-t)) * (1 + 0.05 * np.random.default_rng(0).normal(size=300))
    result = solve_table(pd.DataFrame({"t": t, "x": x}), tmp_path, states=["x"], learn=["x"]).result
    assert_terms(result, {"x": {"x": 1, "x**2": -0.01}})
