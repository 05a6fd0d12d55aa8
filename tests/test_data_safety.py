"""Nothing that a user has is lost, and nothing private reaches a result."""

import json
import os
import shutil
import sys

import pandas as pd
import pytest
from helpers import (
    CASES,
    QUICK_OVERRIDES,
    ROOT,
    compose_test_config,
    read_results,
    run_command,
    run_single_seed,
)

import kanlab
from kanlab.errors import UserError
from kanlab.pde.stefan.problem import StefanProblem
from kanlab.report.summary import write_summary
from kanlab.support import interrupts
from kanlab.sweep import driver, pool
from kanlab.sweep.plan import Request, create_plan

STORED = ROOT / "tests" / "stored" / "format_1"
TINY = ["problem=melting", "steps=3", "method.points=100"]


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_summary_overwrites_only_its_own_files(tmp_path):
    for name in (
        "runs.csv",
        "summary.csv",
        "summary.md",
        "summary.tex",
        "figures/spread.png",
        "resume.sh",
        ".lock",
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("run,t,angle\n")
    before = read_tree(tmp_path)
    for seed in (0, 1):
        run_single_seed(compose_test_config(*TINY, f"seed={seed}"), tmp_path / str(seed))
        driver.run_single(compose_test_config(*TINY), tmp_path, "kanlab hydra.run.dir=.")
        summary = write_summary([tmp_path], tmp_path)
    assert before.items() <= read_tree(tmp_path).items()
    assert len(pd.read_csv(tmp_path / "runs.kanlab.csv")) == 2
    assert "figures/spread.kanlab.png" in summary.page_path.read_text()


def test_a_format_1_sweep_is_finished_and_widens_in_place(tmp_path):
    shutil.copytree(STORED / "sweep", tmp_path / "sweep")
    before = read_results(tmp_path)
    overrides = [
        "problem=melting",
        "model.width=2",
        "method.points=100",
        "steps=20",
        *QUICK_OVERRIDES,
    ]
    widened = run_command("-m", *overrides, "seed=0,1,2", "hydra.sweep.dir=sweep", cwd=tmp_path)
    assert widened.returncode == 0 and read_results(tmp_path)[:2] == before
    assert pd.read_csv(tmp_path / "sweep" / "summary.csv")["n"][0] == 3
    assert len(list(tmp_path.glob("sweep/melting-*"))) == 1 and not list(
        tmp_path.rglob("*.kanlab.*")
    )


def test_a_result_of_a_newer_format_is_kept(tmp_path):
    result = run_single_seed(compose_test_config(*TINY), tmp_path)
    next(tmp_path.rglob("result.json")).write_text(
        json.dumps(result | {"format": 7, "status": "new"})
    )
    before = read_tree(tmp_path)
    for action in (
        lambda: run_single_seed(compose_test_config(*TINY), tmp_path),
        lambda: kanlab.load(tmp_path),
    ):
        with pytest.raises(UserError, match="format 7, which is newer"):
            action()
    assert read_tree(tmp_path) == before


def test_invalid_input_deletes_no_directory_that_the_user_named(tmp_path):
    (tmp_path / "mine").mkdir()
    assert run_command("+sed=1", "hydra.run.dir=mine", cwd=tmp_path).returncode == 2
    assert (tmp_path / "mine").is_dir()


@pytest.mark.parametrize("damage", ["truncated", "one bit", "another run's"])
def test_damaged_weights_are_found_and_retrained(damage, tmp_path):
    run_single_seed(compose_test_config(*TINY), tmp_path)
    path, expected = next(tmp_path.rglob("weights.npz")), kanlab.load(tmp_path)([[0.2, 0.5]])
    content = bytearray(path.read_bytes())
    content[400] ^= 1
    other = (STORED / "melting-kan-0ea8768c99ea" / "seed_0" / "weights.npz").read_bytes()
    path.write_bytes({"truncated": content[:300], "one bit": content}.get(damage, other))
    with pytest.raises(UserError, match=r"weights\.npz is damaged"):
        kanlab.load(tmp_path)
    run_single_seed(compose_test_config(*TINY), tmp_path)
    assert kanlab.load(tmp_path)([[0.2, 0.5]]) == expected


def interrupt_assessment(config, directory, monkeypatch):
    """Train, then stop as Ctrl-C during the check would. Returns the checkpoint's path."""

    def interrupt(*_):
        raise interrupts.Interrupted(2)

    with monkeypatch.context() as patch, pytest.raises(interrupts.Interrupted):
        patch.setattr(StefanProblem, "assess", interrupt)
        run_single_seed(config, directory)
    return next(directory.rglob("checkpoint.npz"))


def test_only_the_same_runs_checkpoint_is_resumed(tmp_path, monkeypatch):
    expected = run_single_seed(compose_test_config(*TINY), tmp_path / "whole")["metrics"]
    foreign = interrupt_assessment(
        compose_test_config(*TINY, "problem.latent_heat=2"), tmp_path / "a", monkeypatch
    )
    shutil.copy(
        foreign, interrupt_assessment(compose_test_config(*TINY), tmp_path / "b", monkeypatch)
    )
    assert run_single_seed(compose_test_config(*TINY), tmp_path / "b")["metrics"] == expected
    interrupt_assessment(compose_test_config(*TINY), tmp_path / "c", monkeypatch)
    monkeypatch.setattr("kanlab.training.loop.TrainingLoop.take_step", None)
    assert run_single_seed(compose_test_config(*TINY), tmp_path / "c")["metrics"] == expected


def test_changing_the_logger_retrains_nothing(tmp_path):
    run_single_seed(compose_test_config(*TINY), tmp_path)
    assert not create_plan(
        [Request(compose_test_config(*TINY, "logger=wandb", "logger.project=other"))], tmp_path
    ).jobs


def test_a_data_file_edited_during_a_sweep_is_detected(tmp_path):
    path = tmp_path / "data.csv"
    shutil.copy(CASES / "data" / "slash.csv", path)
    columns = "problem.columns={x:angle,v:rate}"
    planned = create_plan(
        [Request(compose_test_config("problem=duffing", f"problem.data={path}", columns))], tmp_path
    )
    path.write_text(path.read_text().replace("0.9689", "0.9690"))
    pool.attempt_job(planned.jobs[0], print)
    (result,) = read_results(tmp_path)
    assert result["status"] == "failed" and "changed after the command started" in result["reason"]


@pytest.mark.parametrize(
    "text",
    [
        (CASES / "problem" / "environment.yaml").read_text(),
        "defaults: [duffing, _self_]\nlet: {a: env, k: '1 # ${oc.${.a}:KANLAB_EXAMPLE}'}",
        "defaults: [duffing, _self_]\nlet: {k: '1 # ${logger.entity}'}",
        "# @package _global_\ndefaults: [duffing@problem]\n"
        "logger: {group: '${oc.env:KANLAB_EXAMPLE}'}",
    ],
    ids=["directly", "by a computed name", "through another key", "into another group"],
)
def test_a_problem_file_cannot_read_the_environment(text, tmp_path):
    (tmp_path / "problem").mkdir()
    (tmp_path / "problem" / "own.yaml").write_text(text)
    refused = run_command(
        "--config-dir", ".", "problem=own", "logger.entity=${oc.env:KANLAB_EXAMPLE}",
        cwd=tmp_path, env=os.environ | {"KANLAB_EXAMPLE": "private-value"},
    )  # fmt: skip
    assert refused.returncode == 2 and "oc.env" in refused.stderr
    assert "private-value" not in refused.stderr and not read_results(tmp_path)


@pytest.mark.parametrize("name", ["bomb", "interp"])
@pytest.mark.parametrize("flags", [[], ["--cfg", "job", "--resolve"]])
def test_an_exponential_expansion_is_rejected(name, flags, tmp_path):
    refused = run_command("--config-dir", CASES, f"problem={name}", *flags, cwd=tmp_path)
    assert refused.returncode == 2 and "limit of 10,000" in refused.stderr


POOL_SCRIPT = """
import multiprocessing, sys
import numpy as np
import kanlab

def evaluate(solution):
    return solution(np.full((20_000, 2), 0.1))[0]

def load_and_evaluate(directory):
    return evaluate(kanlab.load(directory))

if __name__ == "__main__":
    expected = load_and_evaluate(sys.argv[2])
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        assert pool.apply_async(load_and_evaluate, sys.argv[2:]).get(100) == expected
        pool.apply_async(load_and_evaluate, [sys.argv[2].replace("kan_", "mlp_")]).get(100)
        solution = pool.apply_async(kanlab.load, sys.argv[2:]).get(100)
        assert pool.apply_async(evaluate, [solution]).get(100) == expected
"""


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_solutions_load_in_a_pool_and_pass_between_processes(start_method, tmp_path):
    for model in ("kan", "mlp"):
        shutil.copytree(STORED / f"obstacle_{model}", tmp_path / f"{model}_result")
    (tmp_path / "script.py").write_text(POOL_SCRIPT)
    finished = run_command(
        "script.py", start_method, "kan_result",
        program=[sys.executable], cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "2"},
    )  # fmt: skip
    assert finished.returncode == 0, finished.stderr


def test_a_run_needs_no_writable_home_or_package_directory(tmp_path):
    (tmp_path / "file").touch()  # Not even root can create a directory inside a file.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_"))} | {
        "HOME": str(tmp_path / "file" / "home"),
        "TMPDIR": str(tmp_path),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator,UserWideCacheLocator",
    }
    finished = run_command(*TINY, "model=mlp", "threads=1", cwd=tmp_path, env=environment)
    assert finished.returncode == 0 and "ERROR" not in finished.stderr, finished.stderr
    assert list(tmp_path.rglob("solution.png")) and list(tmp_path.glob("kanlab-*/**/*.nbi"))
