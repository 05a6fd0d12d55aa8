import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    QUICK_OVERRIDES,
    ROOT,
    compose_own_problem,
    compose_test_config,
    compute_relative_error,
    get_weights,
    run_single_seed,
    train_loop,
)
from scipy.integrate import solve_ivp

import kanlab
from kanlab.errors import UserError
from kanlab.expressions.graph import compile_program
from kanlab.expressions.parser import Scope
from kanlab.factory import ComponentFactory
from kanlab.ode.fused_cell import can_fuse_cell

OSCILLATOR = {"states": ["x", "v"], "known": {"x": "v", "v": "-x - 0.2*v"}, "learn": ["v"]}
PENDULUM = ROOT.parent / "shared" / "data"


def simulate_duffing(times, start):
    def rates(t, y):
        return [y[1], -y[0] - 0.2 * y[1] - 0.3 * y[0] ** 3]

    return solve_ivp(rates, times[[0, -1]], start, "DOP853", times, rtol=1e-12, atol=1e-13).y.T


def create_measurements(noise=0.0):
    """Three runs of different lengths, at uneven times."""
    rng, frames = np.random.default_rng(0), []
    for run, count in enumerate([300, 420, 150]):
        times = rng.uniform(0.02, 0.08, count).cumsum()
        x, v = (simulate_duffing(times, [2 - run, run]) + noise * rng.standard_normal((count, 2))).T
        frames.append(pd.DataFrame({"run": run, "t": times, "x": x, "v": v}))
    return pd.concat(frames, ignore_index=True)


def compose_file_config(frame, directory, *overrides, **keys):
    frame.to_csv(directory / "runs.csv", index=False)
    return compose_own_problem(
        directory, "dynamics", *overrides, data=str(directory / "runs.csv"), **OSCILLATOR | keys
    )


def test_the_simulation_is_accurate():
    run = ComponentFactory(
        compose_test_config("problem=duffing")
    ).problem.problem_data.measurements(0)[0]
    assert compute_relative_error(run.states, simulate_duffing(run.times, run.states[0])) < 1e-9


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["method.window=7", "method.batch=21", "model.depth=2", "model.order=2", "loss.state=3"],
        ["problem=vanderpol", "method.window=3", "model.order=1", "loss.entropy=0.1"],
        ["problem=lorenz", "problem.library.extra=[x]", "method.window=4", "model.depth=0"],
    ],
    ids=" ".join,
)
def test_the_fused_cell_matches_autograd(overrides, monkeypatch):
    keys = "experiment=paper_discovery", "trainer.precision=64-true", "steps=3"
    loop = train_loop(compose_test_config(*keys, *overrides), [0, 1])
    method, stage = loop.method, loop.phases[0].stage
    states = 0.5 * method.get_training_states()  # So that some points are beyond the knots.
    method.predictor.network.adapt(method.predictor.scale_points(states))
    batch = stage.sample_batch(0)
    assert can_fuse_cell(method.predictor)
    actual = *stage.gradient(batch), method.compute_test_loss()
    monkeypatch.setattr("kanlab.models.fusing.ENABLED", False)
    expected = *stage.gradient(batch), method.compute_test_loss()
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-14)


def test_the_fused_cells_free_runs_match_the_portable_ones(monkeypatch):
    config = compose_test_config(
        "experiment=paper_discovery", "trainer.precision=64-true", "steps=3"
    )
    method, paths = train_loop(config).method, []
    for is_fused in (True, False):
        monkeypatch.setattr("kanlab.models.fusing.ENABLED", is_fused)
        method.postprocess()
        paths.append(np.vstack(method.discovery.paths["network"]))
    np.testing.assert_allclose(*paths, atol=1e-9)


@pytest.mark.parametrize(
    "overrides", ["model=mlp", "optimizer=adam steps=1000", "optimizer=lbfgs steps=300"]
)
def test_other_models_and_optimisers_learn_the_surface(overrides):
    config = compose_test_config("problem=vanderpol", "problem.noise=0.01", *overrides.split())
    predictor = train_loop(config).method.get_network_predictor()
    x, v = np.random.default_rng(0).uniform(-2, 2, (2, 500))
    expected = (1 - x**2) * v
    errors = predictor.evaluate(np.column_stack([x, v]))[0, :, 0] - expected
    assert np.mean(errors**2) < 0.01 * expected.var()


@pytest.mark.parametrize("method", ["shooting", "cell"])
def test_held_out_samples_do_not_reach_the_network(method, tmp_path):
    frame, weights = create_measurements(0.003).query("run == 0"), []
    overrides = ["steps=5"] if method == "shooting" else ["experiment=paper_discovery", "steps=20"]
    for factor in (1, 1.5):
        frame.loc[241:, ["x", "v"]] *= factor
        config = compose_file_config(frame, tmp_path, *overrides, "problem=mine")
        predictor = train_loop(config).method.get_network_predictor()
        weights.append(predictor(torch.ones(1, 1, 2).to(predictor.scale)).item())
    assert weights[0] == weights[1]


@pytest.mark.parametrize(
    ("overrides", "min_r2", "max_error"),
    [
        (["problem=duffing"], 0.99999, 1e-5),
        (["problem=vanderpol", "figures=all"], 0.99999, 1e-5),
        (["problem=vanderpol", "problem.noise=0.05"], 0.99, 5e-3),
        (["problem=vanderpol", "problem.noise=0.01", "problem.forcing=0.1"], 0.99, 3e-2),
        (["problem=duffing", "model=mlp", "problem.noise=0.01"], 0.9, 2e-3),
        (["problem=lorenz", "figures=all"], 0.9999, 1e-4),
        (
            [
                "problem=duffing",
                'problem.truth.v="-0.3*tanh(3*v)"',
                'problem.library.extra=["tanh(3*v)"]',
            ],
            0.99,
            1e-3,
        ),
    ],
    ids=str,
)
def test_the_default_finds_the_right_terms(overrides, min_r2, max_error, tmp_path):
    result = run_single_seed(compose_test_config(*overrides), tmp_path)
    metrics = result["metrics"]
    assert result["status"] == "ok" and metrics["terms_right"] == 1
    assert metrics["discovery_r2"] > min_r2 and metrics["coefficient_error"] < max_error
    assert ("figures=all" in overrides) == (
        {"surface", "free_run"} < {p.stem for p in tmp_path.rglob("*.png")}
    )


@pytest.mark.slow
def test_standard_errors_have_the_right_size():
    overrides = ["problem.noise=0.05", "problem.simulation.runs=2", "problem.library.propose=false"]
    scores = []
    for seed in range(16):
        result = kanlab.solve_problem(
            "duffing", [*QUICK_OVERRIDES, *overrides, f"seed={seed}"]
        ).result
        cubic = result["coefficients"]["v"]["x**3"]
        scores.append((cubic["value"] + 0.3) / cubic["standard_error"])
    assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.6


@pytest.mark.parametrize(("term", "noise"), [("sin(2*x)", 0), ("-0.3*tanh(3*v)", 0.01)])
@pytest.mark.parametrize("proposes", [False, True])
def test_a_term_outside_the_library_is_proposed_or_left_to_the_network(
    term, noise, proposes, tmp_path, capsys
):
    overrides = [
        f'problem.truth.v="{term}"',
        f"problem.noise={noise}",
        f"problem.library.propose={proposes}",
    ]
    result = run_single_seed(compose_test_config("problem=duffing", *overrides), tmp_path)
    assert result["status"] == "ok" and result["metrics"]["discovery_r2"] > 0.99
    if proposes:
        assert len(result["coefficients"]["v"]) == 1 and result["metrics"]["formula_r2"] > 0.99999
    else:
        assert result["formula"] == {} and "No formula" in capsys.readouterr().out
        assert result["model"] == "network"


def test_the_truth_reaches_training_only_through_the_data(tmp_path):
    simulated = compose_test_config("problem=duffing", "problem.noise=0.01")
    factory = ComponentFactory(simulated)
    runs = factory.problem.problem_data.measurements(0)
    frames = [
        pd.DataFrame({"run": k, "t": r.times, "x": r.states[:, 0], "v": r.states[:, 1]})
        for k, r in enumerate(runs)
    ]
    measured = compose_file_config(pd.concat(frames), tmp_path, truth={"v": "99*v"})
    np.testing.assert_allclose(
        get_weights(train_loop(measured)), get_weights(train_loop(simulated)), atol=1e-6
    )


@pytest.mark.parametrize("missing", ["nothing", "cells", "v", "a long stretch"])
def test_a_users_measurements_give_the_formula(missing, tmp_path):
    frame = create_measurements(noise=0.003)
    if missing == "cells":
        frame[["x", "v"]] = frame[["x", "v"]].mask(
            np.random.default_rng(1).random((len(frame), 2)) < 0.2
        )
    frame = (
        frame.drop(columns="v")
        if missing == "v"
        else frame.drop(range(320, 480))
        if missing == "a long stretch"
        else frame
    )
    result = run_single_seed(compose_file_config(frame, tmp_path), tmp_path / "run")
    assert result["status"] == "ok" and result["terms"] == "v: x**3"
    assert result["coefficients"]["v"]["x**3"]["value"] == pytest.approx(-0.3, rel=5e-3)
    assert (
        result["metrics"]["formula_free_run_error"] < 0.02
        and "discovery_r2" not in result["metrics"]
    )
    assert ("estimated" in "".join(result["notes"])) == (missing == "v")
    (tmp_path / "runs.csv").unlink()  # A result needs its data no more.
    assert kanlab.load(tmp_path / "run")([[1.0, 0.0]]) == pytest.approx(
        np.array([[-0.3]]), abs=0.02
    )


def test_units_do_not_matter_and_the_formula_uses_all_rows(tmp_path):
    frame = create_measurements(noise=0.003) * [1, 1e-3, 1e4, 1e7]
    config = compose_file_config(
        frame, tmp_path, "method.samples=400", known={"x": "v", "v": "-1e6*x - 200*v"}
    )
    assert run_single_seed(config, tmp_path / "run")["coefficients"]["v"]["x**3"][
        "value"
    ] == pytest.approx(-3e-3, rel=2e-3)


def test_wrong_known_physics_is_not_ok(tmp_path):
    result = run_single_seed(
        compose_file_config(create_measurements(0.003), tmp_path, known={"x": "-v", "v": "-x"}),
        tmp_path / "run",
    )
    assert result["status"] == "unconverged" and "problem.known" in result["reason"]


def test_random_forcing_does_not_hide_the_term(tmp_path):
    arguments = ["problem=vanderpol", "problem.forcing=0.1", "problem.noise=0.01", "seed=14"]
    assert (
        run_single_seed(compose_test_config(*arguments), tmp_path)["metrics"]["discovery_r2"] > 0.99
    )


@pytest.mark.skipif(not PENDULUM.exists(), reason="the pendulum's recordings are not distributed")
@pytest.mark.slow
def test_a_real_pendulum_beats_the_published_model(tmp_path):
    library = {"degree": 3, "extra": ["sin(theta)", "sign(omega)", "omega*abs(omega)"]}
    keys = {
        "states": ["theta", "omega"],
        "known": {"theta": "omega"},
        "learn": ["omega"],
        "library": library,
    }
    result = run_single_seed(
        compose_own_problem(tmp_path, "dynamics", data=str(PENDULUM / "pendulum_fit.csv"), **keys),
        tmp_path / "run",
    )
    term = compile_program(
        (Scope("", keys["states"], {}).parse("", result["formula"]["omega"]),), ("theta", "omega")
    )
    for (_, run), published in zip(
        pd.read_csv(PENDULUM / "pendulum_check.csv").groupby("run"), (0.0147, 0.0205), strict=True
    ):
        start, times = run[["theta", "omega"]].iloc[0], run["t"].to_numpy()
        free = solve_ivp(
            lambda t, y: [y[1], term(y)[0]],
            times[[0, -1]],
            start,
            t_eval=times,
            rtol=1e-8,
            atol=1e-8,
        )
        assert np.sqrt(np.mean((free.y[0] - run["theta"]) ** 2)) < published / 2


@pytest.mark.parametrize(
    ("variant", "count"),
    list(
        zip(
            [
                "kan_very_small",
                "kan_small",
                "kan_wide",
                "kan_deep",
                "mlp_tiny",
                "mlp_small",
                "mlp_medium",
                "mlp_large",
            ],
            [120, 240, 480, 880, 105, 337, 1185, 4417],
            strict=True,
        )
    ),
)
def test_the_published_parameter_counts(variant, count):
    method = ComponentFactory(
        compose_test_config("experiment=paper_discovery", f"variant={variant}")
    ).create_method([0])
    assert sum(w.numel() for w in method.parameters()) == count


def test_the_papers_protocol_has_its_pairs_and_reports_its_caveats(tmp_path):
    joined = ComponentFactory(compose_test_config("experiment=paper_discovery")).create_method([0])
    apart = ComponentFactory(
        compose_test_config(
            "experiment=paper_discovery", "method.joined=false", "method.patience=null"
        )
    ).create_method([0])
    assert (len(joined.window_starts[0]), len(apart.window_starts[0]), apart.list_notes()) == (
        2565,
        2559,
        [],
    )
    arguments = ["experiment=paper_discovery", "variant=kan_c", "method.window=20", "steps=30"]
    result = run_single_seed(compose_test_config(*arguments), tmp_path)
    assert "joined" in result["notes"][0] and "test data" in result["notes"][0]
    assert result["terms"] == "v: x, v, x**3, x*v, x**2*v"
    assert {"discovery_r2", "discovery_r2_wide", "test_mse"} < set(result["metrics"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learn": ["w"]}, "'w' is not a state"),
        ({"known": {"v": "-x"}}, "no rate for 'x'"),
        ({"truth": None}, "problem.data is missing"),
        ({"truth": {"v": "5*x**3"}}, "simulated runs are not finite"),
        ({"truth": {"v": "t"}}, "depends on t"),
        ({"library": {"extra": ["log(x)"]}}, "log.*not finite at x"),
        ({"library": {"degre": 2}}, "Did you mean 'degree'"),
        ({"data": "absent.csv"}, "problem.data=absent.csv: No such file"),
    ],
)
def test_bad_problems_are_rejected_by_name(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ComponentFactory(
            compose_own_problem(tmp_path, "dynamics", **OSCILLATOR | {"truth": {"v": 0}} | keys)
        ).problem.validate()


def test_a_state_that_nothing_determines_is_rejected(tmp_path):
    config = compose_file_config(
        create_measurements().drop(columns="x"), tmp_path, learn=["x", "v"]
    )
    with pytest.raises(UserError, match="column 'x' is missing"):
        ComponentFactory(config).problem.validate()
