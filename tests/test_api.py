"""The Python interface: solving, the solution's methods, and the LightningModule."""

import logging
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
import yaml
from helpers import (
    ROOT,
    compose_test_config,
    compute_relative_error,
    read_results,
    run_command,
    run_single_seed,
)
from scipy.integrate import solve_ivp

import kanlab

STORED = ROOT / "tests" / "stored" / "format_1"
TINY = ["steps=25", "method.points=200"]
STRING = {
    "defaults": ["obstacle", "_self_"],
    "domain": {"x": (0, np.float64(1))},
    "source": -32,
    "lower": -1,
}


def get_stored_points(name):
    return np.load(STORED / name / "predictions.npz")["points"]


def test_a_name_gives_the_commands_result_and_leaves_nothing(tmp_path, monkeypatch, capsys):
    expected = run_single_seed(compose_test_config("problem=melting", *TINY), tmp_path / "command")[
        "metrics"
    ]
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    capsys.readouterr()

    def get_global_state():
        level = logging.getLogger("pytorch_lightning").level
        return (
            torch.get_num_threads(),
            level,
            signal.getsignal(signal.SIGINT),
            torch.get_rng_state().tolist(),
        )

    before = get_global_state()
    assert kanlab.solve_problem("melting", [*TINY, "threads=1"]).result["metrics"] == expected
    assert get_global_state() == before and not list(tmp_path.glob("empty/*"))
    assert capsys.readouterr() == ("", "")


def test_a_dict_a_path_and_a_thread_give_one_solution(tmp_path):
    path = tmp_path / "eop.yaml"  # A built-in's name.
    path.write_text(yaml.safe_dump(STRING | {"domain": {"x": [0, 1]}}))
    overrides = ["steps=200", "logger=none"]
    from_dict = kanlab.solve_problem(STRING, overrides)
    with ThreadPoolExecutor() as pool:
        from_path = pool.submit(kanlab.solve_problem, path, overrides, tmp_path / "run").result()
    assert (
        from_dict.result["metrics"]
        == from_path.result["metrics"]
        == read_results(tmp_path)[0]["metrics"]
    )
    assert from_dict.get_front() == pytest.approx(np.array([[0.25], [0.75]]), abs=1e-4)
    assert from_dict.compute_gradient([[0.1], [0.5]]) == pytest.approx(
        np.array([[-4.8], [0]]), abs=1e-3
    )


@pytest.mark.parametrize(
    "override", ["model.gird=15", "model.grid=-3", "problem.lower=2", "optimizer=sgd"]
)
def test_bad_input_raises_the_commands_message(override, tmp_path):
    printed = run_command("problem=eop", override, cwd=tmp_path).stderr
    for function in (kanlab.solve_problem, kanlab.create_module):
        with pytest.raises(kanlab.UserError) as raised:
            function("eop", [override])
        assert printed == f"Error: {raised.value}\n"


def test_a_result_that_is_not_ok_warns_or_raises():
    with pytest.warns(RuntimeWarning, match="unconverged.*steps=1"):
        kanlab.solve_problem("melting", ["steps=1"])
    with pytest.raises(RuntimeError, match="diverged"):
        kanlab.solve_problem("melting", ["optimizer=adam", "optimizer.lr=1e200", "steps=9"])


def test_importing_changes_no_global_state():
    script = """
import os, signal, sys, warnings
import kanlab
assert not {"torch", "hydra", "numpy"} & sys.modules.keys()
import torch
def get_state():
    return (dict(os.environ), signal.getsignal(signal.SIGINT), torch.get_num_threads(),
            torch.get_default_dtype(), torch.get_rng_state().tolist())
before = get_state()
kanlab.nn.KAN, kanlab.solve_problem
assert get_state() == before and "numba" not in sys.modules
"""
    finished = run_command("-c", script, program=[sys.executable])
    assert finished.returncode == 0, finished.stderr


EXPORTED = [
    *(
        "obstacle_kan",
        "obstacle_mlp",
        "obstacle_jump",
        "obstacle_p4_stress_network",
        "paper_eop_released",
    ),
    *("stefan_cold_wall_time_first", "stefan_resnet_sudden_start", "shooting_kan", "cell_kan"),
]


@pytest.mark.parametrize("name", EXPORTED)
def test_gradients_match_differences_and_the_exported_module(name):
    solution, points = kanlab.load(STORED / name), get_stored_points(name)
    steps = 1e-7 * np.diag(np.ptp(points, axis=0))
    differences = [(solution(points + s) - solution(points - s)) / (2 * s.sum()) for s in steps]
    gradient = solution.compute_gradient(points)
    assert compute_relative_error(gradient, np.stack(differences, -1)) < 1e-5
    inputs = torch.tensor(points, requires_grad=True)
    values = solution.export_module()(inputs)
    np.testing.assert_allclose(values.detach(), solution(points), rtol=1e-10, atol=1e-12)
    (slopes,) = torch.autograd.grad(values.sum(), inputs)
    assert compute_relative_error(slopes, gradient.reshape(slopes.shape)) < 1e-10


def test_an_exported_module_is_plain_and_twice_differentiable(tmp_path):
    solution = kanlab.load(STORED / "obstacle_mlp")  # Its obstacle is NaN in an unused branch.
    module, points = solution.export_module(), [[0, 0], [1.5, 0.3], [-1, 1.2], [2.5, 0]]
    inputs = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(module(inputs)[:3].sum(), inputs, create_graph=True)
    laplacian = sum(
        torch.autograd.grad(slopes[:, k].sum(), inputs, retain_graph=True)[0][:, k] for k in (0, 1)
    )
    assert laplacian[:3].tolist() == pytest.approx([-2, 0, 0], abs=2e-2)
    program = torch.export.export(
        module, (inputs.detach(),), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    torch.export.save(program, tmp_path / "u.pt2")
    script = (
        "import sys, torch; u = torch.export.load('u.pt2').module();"
        "assert 'kanlab' not in sys.modules;"
        "print(*u(torch.tensor([[1.5, 0.3], [2.5, 0], [0, 0]], dtype=torch.float64)).tolist())"
    )
    printed = run_command("-c", script, program=[sys.executable], cwd=tmp_path).stdout.split()
    assert list(map(float, printed)) == pytest.approx(
        solution([points[1], points[3], points[0]]), nan_ok=True
    )


def test_a_closed_front_is_one_ordered_curve():
    solution = pickle.loads(pickle.dumps(kanlab.load(STORED / "obstacle_kan")))
    (curve,) = solution.get_front_components()
    assert np.linalg.norm(curve - 0.5, axis=1) == pytest.approx(0.2601967, abs=1e-4)
    turns = np.diff(np.unwrap(np.atan2(*(curve - 0.5).T)))
    assert abs(np.sign(turns).mean()) == 1 and abs(turns.sum()) == pytest.approx(
        2 * np.pi, abs=0.05
    )


def test_a_moving_front_is_named_by_its_time():
    solution = kanlab.load(STORED / "stefan_kan")
    x, y = solution.get_front(t=0.4).T
    assert x == pytest.approx(y / 2 + 1, abs=1e-3) and (y[0], y[-1]) == (0, 1)
    for coordinates in ({}, {"t": 2}, {"y": 0.5}):
        with pytest.raises(kanlab.UserError, match="give one t from 0 to 1"):
            solution.get_front(**coordinates)


def test_a_trajectory_follows_the_true_system():
    solution, times = kanlab.load(STORED / "shooting_kan"), np.linspace(1, 9, 30)
    expected = solve_ivp(
        lambda _, s: [s[1], (1 - s[0] ** 2) * s[1] - s[0]],
        (1, 9),
        [1, 0.5],
        t_eval=times,
        rtol=1e-10,
        atol=1e-12,
    )
    assert (
        compute_relative_error(solution.simulate_trajectory([1, 0.5], times), expected.y.T) < 1e-3
    )
    for arguments in (([1], times), ([1, 0], times[::-1]), ([1, 0], times, times)):
        with pytest.raises(kanlab.UserError):
            solution.simulate_trajectory(*arguments)


def create_trainer(directory, **keys):
    return pl.Trainer(
        default_root_dir=directory, accelerator="cpu", enable_progress_bar=False, **keys
    )


def test_a_users_trainer_reaches_the_commands_result_and_logs(tmp_path):
    module = kanlab.create_module("melting", [*TINY, "seed=3"])
    trainer = create_trainer(
        tmp_path, max_steps=200, log_every_n_steps=10, logger=pl.loggers.CSVLogger(tmp_path)
    )
    trainer.fit(module)
    expected = kanlab.solve_problem("melting", [*TINY, "seed=3"]).result
    assert module.get_solution().result["metrics"] == expected["metrics"]
    logged = pd.read_csv(next(tmp_path.rglob("metrics.csv")))
    assert trainer.global_step == 25 and logged["step"].tolist() == [9, 19, 24]
    assert {"loss", "loss/heat", "rel_l2"} <= set(logged) and logged["loss"].is_monotonic_decreasing


@pytest.mark.filterwarnings("ignore:The solution is unconverged")
def test_a_stopped_fit_has_a_solution_and_resumes_from_its_checkpoint(tmp_path):
    overrides = ["steps=60", "model.width=3", "method.points=300"]
    module, trainer = kanlab.create_module("eop", overrides), create_trainer(tmp_path, max_steps=10)
    trainer.fit(module)
    early = module.get_solution().result
    assert early["steps"] == 10 and early["metrics"]["rel_l2"] < 0.2
    path = trainer.checkpoint_callback.best_model_path
    resumed = kanlab.create_module("eop", overrides)
    create_trainer(tmp_path, max_steps=100).fit(resumed, ckpt_path=path)
    assert (
        resumed.get_solution().result["metrics"]
        == kanlab.solve_problem("eop", overrides).result["metrics"]
    )
    with pytest.raises(kanlab.UserError, match="another problem"):
        create_trainer(tmp_path, max_steps=100).fit(
            kanlab.create_module("ball", overrides), ckpt_path=path
        )
