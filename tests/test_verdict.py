"""`ok` means that the field and the free boundary are right, and a reason names the cause."""

import re
import signal
import subprocess
import time

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    CASES,
    QUICK_OVERRIDES,
    TRAIN_COMMAND,
    compose_own_problem,
    compose_test_config,
    read_results,
    run_single_seed,
    wait_until,
)
from scipy.special import erf

import kanlab
from kanlab.errors import UserError
from kanlab.training.loop import TrainingLoop

LINE = {"x": [0, 1]}
SLAB = {"domain": {"x": [0, 2], "t": [0, 1]}, "boundary": 1, "initial_front": 0.5}


def solve_case(name, directory, *overrides):
    return run_single_seed(
        compose_test_config(f"problem={name}", *overrides, search=CASES), directory
    )


def solve_own(directory, family, *overrides, **keys):
    return run_single_seed(
        compose_own_problem(directory, family, *overrides, **keys), directory / "run"
    )


def read_front(directory):
    return pd.read_csv(next(directory.rglob("front.csv")))


def get_location(reason, phrase):
    """The coordinates that follow `phrase` in a reason."""
    text = re.search(phrase + r" ((?:\w+ = [-\d.e]*\d(?:, )?)+)", reason)[1]
    return [float(part.split(" = ")[1]) for part in text.strip(", ").split(", ")]


@pytest.mark.parametrize("exact", [False, True])
def test_an_offset_changes_no_verdict(exact, tmp_path):
    actual = []
    for level in (0, 30_000):
        keys = {"source": -32, "lower": level - 1, "boundary": level}
        keys["exact"] = f"{level} - 1 + 16*max(abs(x - 0.5) - 0.25, 0)**2" if exact else None
        actual.append(solve_own(tmp_path / str(level), "obstacle", "steps=3", domain=LINE, **keys))
    name = "nrmse" if exact else "estimated_nrmse"
    assert [result["status"] for result in actual] == ["unconverged"] * 2
    assert actual[1]["metrics"][name] == pytest.approx(actual[0]["metrics"][name], rel=1e-3)
    assert actual[1]["metrics"][name.replace("nrmse", "rel_l2")] < 1e-4


def test_a_right_field_with_a_wrong_front_is_not_ok(tmp_path):
    result = solve_case(
        "round", tmp_path, "steps=30", "adapt=false", "tolerance=0.1", "problem.exact=null"
    )
    front = read_front(tmp_path).query("obstacle == 'upper'")
    assert abs(np.hypot(front["x"], front["y"]) - 0.5).max() > 0.01
    assert result["status"] == "unconverged" and result["reason"].startswith(
        "estimated_front_error"
    )


def test_pinched_obstacles_have_both_fronts_and_an_accurate_size(tmp_path):
    # With fewer points, most seeds end with finite elements, whose front is within 1e-3.
    result = solve_case("round", tmp_path, "method.points=3000")
    front = read_front(tmp_path)
    radii = front["obstacle"].map({"upper": 0.5, "lower": 1})
    error = abs(np.hypot(front["x"], front["y"]) - radii).max()
    assert result["status"] == "ok" and set(radii) == {0.5, 1} and error < 2e-5
    # The exact gap is 2 (r - 0.5)^2, so a rounding error of 3e-13 moves the metric's front by 4e-7.
    assert result["metrics"]["front_error"] == pytest.approx(error, rel=0.05, abs=4e-7)
    assert result["metrics"]["contact_size"] == pytest.approx(4 - np.pi / 4, abs=1e-5)


def test_a_degenerate_front_is_one_point_with_its_uncertainty(tmp_path):
    result = solve_case("sextic_blind", tmp_path, "steps=150")
    (position,) = read_front(tmp_path)["x"]
    assert abs(position) < result["metrics"]["estimated_front_error"] < 0.5
    assert result["status"] == "unconverged" and "degenerate" in result["reason"]
    assert "model.width" not in result["reason"]


def test_no_contact_is_reported_where_the_gap_is_positive(tmp_path):
    result = solve_case("plate", tmp_path, "steps=10", "tolerance=0.01")
    assert result["metrics"]["contact_size"] == 0 and read_front(tmp_path).empty


def test_contact_on_a_ridge_is_one_point(tmp_path):
    result = solve_own(tmp_path, "obstacle", "steps=60", domain=LINE, lower="1 - 5*abs(x - 0.3)")
    assert result["status"] == "ok" and read_front(tmp_path)["x"].tolist() == pytest.approx([0.3])


def test_a_missed_pin_is_located(tmp_path):
    result = solve_case("pin", tmp_path, "steps=5", "tolerance=0.5")
    assert result["status"] == "unconverged"
    assert get_location(result["reason"], "problem.lower has a narrow feature at") == pytest.approx(
        [0.3, 0.6], abs=1e-3
    )


@pytest.mark.parametrize(
    ("key", "formula"),
    [
        ("source", "1 + 1e8*exp(-(x - 0.3137)**2/1e-16)"),
        ("coefficient", "where(abs(x - 0.3137) < 1e-7, 1e-7, 1)"),
        ("upper", "where(x == 0.3137, 0, 1)"),
    ],
)
def test_a_narrow_feature_of_any_formula_is_located(key, formula, tmp_path):
    keys = {"source": 1, "lower": -1, key: formula}
    result = solve_own(tmp_path, "obstacle", "steps=30", "adapt=false", domain=LINE, **keys)
    location = get_location(result["reason"], f"problem.{key} has a narrow feature at")
    assert result["status"] == "unconverged" and location == pytest.approx([0.3137])


def test_a_thin_insulating_layer_is_resolved(tmp_path):
    keys = {"coefficient": "where(abs(x - 0.3137) < 1e-7, 2e-7, 1)", "boundary": "x"}
    result = solve_own(tmp_path, "obstacle", "steps=40", domain=LINE, **keys)
    assert result["status"] == "ok"  # The layer has half of the resistance.
    assert kanlab.load(tmp_path / "run")([[0.2], [0.8]]) == pytest.approx([0.1, 0.9], abs=1e-5)


def test_a_pin_below_the_membrane_is_harmless(tmp_path):
    lower = "where(abs(x - 0.3137) < 1e-7, 0.05, -1)"
    result = solve_own(tmp_path, "obstacle", "steps=60", domain=LINE, source=1, lower=lower)
    assert result["status"] == "ok"


def test_the_reference_resolves_a_pulse_in_time(tmp_path):
    result = solve_case("pulse", tmp_path, "steps=20")
    metrics, reason = result["metrics"], result["reason"]
    assert result["status"] == "unconverged"
    assert metrics["estimated_front_error"] == pytest.approx(
        1.439 - metrics["final_front"], abs=2e-3
    )
    assert get_location(reason, "narrow feature at") == pytest.approx([0, 0.53], abs=1e-3)


def test_a_point_source_in_a_phase_is_located(tmp_path):
    keys = {"initial": "1 - x/0.5", "source": "where(abs(x - 0.2137) < 1e-4, 5000, 0)"}
    result = solve_own(tmp_path, "stefan", "steps=10", **SLAB | keys)
    assert get_location(result["reason"], "narrow feature at")[0] == pytest.approx(0.2137, abs=1e-4)


def test_an_exact_solution_of_another_problem_is_no_certificate(tmp_path):
    keys = {"source": "where(abs(x - 0.31372) < 1e-5, 1e4, 2)", "exact": "x*(1 - x)"}
    result = solve_own(tmp_path, "obstacle", "steps=60", domain=LINE, lower=-1, **keys)
    assert result["status"] == "unconverged"


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("time_axis", [], "time is called t, and needs `initial`"),
        ("wax", [], "problem.melting_point=0 on the front"),
        ("wax", ["problem.melting_point=300"], "problem.melting_point=300 on the front"),
        ("twophase2", [], "second phase.*past the front"),
        ("twophase2", ["problem.initial='max(1 - x/0.1, -0.5)'"], "second phase"),
        ("freeze", ["problem.initial=4"], "problem.melting_point=0 on the front"),
        ("polar", ["problem.flux.r_min=1"], "problem.flux.r_min cannot act"),
        ("cooled", ["problem.flux.x_max='12*u'"], "problem.flux.x_max grows with u"),
        ("journal", ["problem.periodic=[angel]"], "Did you mean 'angle'"),
        ("pin", ["problem.upper=0.5"], "above problem.upper at x = 0.(3|299)"),
    ],
)
def test_contradictory_or_unused_data_are_rejected(name, overrides, message, tmp_path):
    with pytest.raises(UserError, match=message):
        solve_case(name, tmp_path, *overrides)
    assert not read_results(tmp_path)


@pytest.mark.parametrize(
    ("name", "overrides", "expected"),
    [
        ("wax", ["problem.melting_point=301"], 0.0724912),
        ("freeze", [], 0.0220900),
        ("melting", ["problem.domain.t=[0,1]"], 2 * 0.6200626333135955),
    ],
)
def test_melting_and_freezing_reach_neumanns_front(name, overrides, expected, tmp_path):
    result = solve_case(name, tmp_path, "steps=60", *overrides)
    problem = result["config"]["problem"]
    assert result["status"] == "ok"
    assert result["metrics"]["final_front"] == pytest.approx(expected, rel=2e-5)
    (_, side), (_, duration) = problem["domain"].values()
    root = expected / (2 * np.sqrt(problem["diffusivity"] * duration))
    stefan_number = abs(problem["boundary"] - problem["melting_point"]) / problem["latent_heat"]
    assert np.sqrt(np.pi) * root * np.exp(root**2) * erf(root) == pytest.approx(
        stefan_number, rel=1e-5
    )
    assert kanlab.load(tmp_path)([[0, duration], [side, duration]]) == pytest.approx(
        [problem["boundary"], problem["melting_point"]]
    )


def test_a_supercooled_liquid_recedes_and_its_end_is_named(tmp_path):
    keys = {"boundary": -1, "initial": "x/0.5 - 1", "latent_heat": 2, "phase": "liquid"}
    result = solve_own(tmp_path, "stefan", "steps=5", **SLAB | keys)
    assert result["status"] == "unconverged" and "shrinks to nothing" in result["reason"]


def test_a_solution_is_nan_outside_its_domain():
    solution = kanlab.load(CASES.parent / "stored" / "format_1" / "stefan_cold_wall_time_first")
    inside, outside = [[0, 0], [0.2, 1.5], [0.1 + 0.1, 1.5 + 1e-15]], [[0.3, 0.1], [0.1, -1e-3]]
    values = solution([*inside, *outside, [np.nan, 0], [0, np.inf]])
    assert np.isnan(values).tolist() == [False] * 3 + [True] * 4


def test_a_non_finite_loss_names_its_term_and_point(tmp_path):
    with pytest.raises(SystemExit, match="1"):
        # The value is finite everywhere, and the slope is 0/0 on the right half.
        keys = {"coefficient": "1 + sqrt(max(7 - x, 0)*(x - 3))", "source": 1, "lower": -1}
        solve_own(tmp_path, "obstacle", domain={"x": [5, 9]}, **keys)
    (result,) = read_results(tmp_path)
    (position,) = get_location(result["reason"], "the loss term 'pde' was not finite for")
    assert result["status"] == "diverged" and 7 <= position <= 9


@pytest.mark.parametrize(
    ("overrides", "term", "name"),
    [
        (["problem=stefan"], "heat", "t"),
        (["experiment=paper_eop", "model.width=3"], "pde", "y"),
        (["problem=duffing", "problem.simulation.runs=2"], "data", "v"),
        (["experiment=paper_discovery"], "state", "v"),
    ],
)
def test_every_method_locates_an_overflow(overrides, term, name, tmp_path, monkeypatch):
    take_step = TrainingLoop.take_step

    def take_step_with_large_weights(loop):
        weights = loop.stage.read()
        loop.stage.write(torch.full_like(weights, torch.finfo(weights.dtype).max ** 0.9))
        take_step(loop)

    monkeypatch.setattr(TrainingLoop, "take_step", take_step_with_large_weights)
    with pytest.raises(SystemExit, match="1"):
        run_single_seed(compose_test_config(*overrides), tmp_path)
    assert re.search(
        f"term '{term}' was not finite for .*{name} = ", read_results(tmp_path)[0]["reason"]
    )


def test_advice_fits_the_settings_and_a_used_budget_is_stated(tmp_path):
    limited_run = run_single_seed(
        compose_test_config("problem=melting", "model=mlp", "steps=2"), tmp_path / "a"
    )
    assert limited_run["reason"].endswith("Training used all of steps=2. Try more steps.")
    accepted = run_single_seed(compose_test_config("problem=melting", "steps=25"), tmp_path / "b")
    assert (accepted["status"], accepted["notes"]) == ("ok", ["Training used all of steps=25."])
    overrides = "problem=melting", "model=mlp", "model.width=1", "optimizer.patience=3"
    small = run_single_seed(compose_test_config(*overrides), tmp_path / "c")
    assert small["reason"].endswith("Try a larger model.width, or another seed.")


def test_the_reference_has_a_timeout(tmp_path):
    result = run_single_seed(
        compose_test_config("problem.exact=null", "steps=2", "reference_timeout=1e-6"), tmp_path
    )
    assert result["status"] == "unconverged" and "reference_timeout=1e-06" in result["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_reference_and_keeps_the_training(number, tmp_path):
    overrides = [
        "problem=shell_3d",
        "steps=2",
        "tolerance=1e-9",
        "hydra.run.dir=run",
        *QUICK_OVERRIDES,
    ]
    log_path = tmp_path / "log"
    with log_path.open("w") as log:
        run = subprocess.Popen([*TRAIN_COMMAND, *overrides], cwd=tmp_path, stderr=log)
    wait_until(lambda: "reference solver: " in log_path.read_text())
    run.send_signal(number)
    signal_time = time.monotonic()
    assert run.wait(60) == 128 + number and time.monotonic() - signal_time < 2
    assert not read_results(tmp_path) and "Traceback" not in log_path.read_text()
    assert np.load(next(tmp_path.rglob("checkpoint.npz")))["counters"]["step_count"] == 2
