import errno
import os
import shlex
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pandas as pd
import psutil
import pytest
from filelock import FileLock
from helpers import (
    QUICK_OVERRIDES,
    TRAIN_COMMAND,
    compose_test_config,
    read_results,
    run_command,
    wait_until,
)

from kanlab import cli
from kanlab.errors import UserError
from kanlab.support import files, resources
from kanlab.sweep import driver, plan

SLOW = [
    "problem=melting",
    "optimizer=adam",
    "steps=700",
    "method.points=60",
    "model.width=2",
    "stack=1",
]


def start_command(directory, *arguments):
    return subprocess.Popen(
        [*TRAIN_COMMAND, "-m", *QUICK_OVERRIDES, *arguments],
        cwd=directory,
        stderr=subprocess.PIPE,
        text=True,
    )


def list_workers(run):
    return [
        child
        for child in psutil.Process(run.pid).children()
        if "spawn_main" in " ".join(child.cmdline())
    ]


@pytest.mark.slow
def test_a_sweep_survives_sigterm_and_kill_and_gives_the_uninterrupted_summary(tmp_path):
    arguments = [*SLOW, "seed=range(3)"]
    assert (
        run_command(
            "-m", *QUICK_OVERRIDES, *arguments, "hydra.sweep.dir=whole", cwd=tmp_path
        ).returncode
        == 0
    )
    run = start_command(tmp_path, *arguments)
    wait_until(lambda: list(tmp_path.glob("outputs/**/history.csv")))
    children = psutil.Process(run.pid).children(recursive=True)
    run.terminate()
    error_output = run.communicate()[1]
    assert run.returncode == 143 and "Traceback" not in error_output
    again = shlex.split(error_output.splitlines()[-1])
    run = subprocess.Popen(again, cwd=tmp_path)
    wait_until(lambda: read_results(tmp_path / "outputs"))
    children += psutil.Process(run.pid).children(recursive=True)
    run.kill()
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 10)
    early = read_results(tmp_path / "outputs")
    assert len(early) < 3 and run_command(program=again, cwd=tmp_path).returncode == 0
    (directory,) = tmp_path.glob("outputs/*")
    assert all(result in read_results(directory) for result in early)
    assert (directory / "summary.csv").read_text() == (
        tmp_path / "whole" / "summary.csv"
    ).read_text()


@pytest.fixture
def plan_sweep(tmp_path, monkeypatch):
    """The configs of a sweep's runs, and its resume command."""

    def sweep(*arguments):
        calls = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["kanlab", "-m", *arguments])
        monkeypatch.setattr(driver, "execute_sweep", lambda *arguments: calls.append(arguments))
        cli.main()
        ((requests, _, again, _),) = calls
        return [request.config for request in requests], again

    return sweep


@pytest.mark.parametrize(("steps", "expected"), [("7", [7, 7]), ("${seed}", [3, 4])])
def test_a_key_may_follow_the_seed(steps, expected, plan_sweep):
    configs, _ = plan_sweep("seed=3,4", f"steps={steps}")
    assert [(c["seed"], c["steps"]) for c in configs] == list(zip([3, 4], expected, strict=True))


@pytest.mark.parametrize(
    ("swept", "group", "key", "value"),
    [
        ("problem=duffing,vanderpol", "problem", "noise", 0.01),
        ("model=mlp,resnet", "model", "activation", "sin"),
        ("experiment=paper_eop,paper_plop", "optimizer", "lr", 0.5),
    ],
)
def test_a_sweep_takes_a_key_that_only_its_options_have(swept, group, key, value, plan_sweep):
    arguments = swept, f"{group}.{key}={value}"
    configs, again = plan_sweep(*arguments)
    name, options = swept.split("=")
    assert [c["choices"][name] for c in configs] == options.split(",")
    assert [c[group][key] for c in configs] == [value] * 2
    assert shlex.split(again)[:-1] == ["kanlab", "-m", *arguments]


def test_a_sweep_over_experiments_runs_the_grid_of_each(plan_sweep):
    configs, _ = plan_sweep("experiment=models,grid_width,paper_eop", "seed=0", "model.width=2")
    counts = Counter(config["choices"]["experiment"] for config in configs)
    assert counts == {"models": 27, "grid_width": 12, "paper_eop": 1}


def test_a_crashed_job_is_counted_stops_no_other_and_is_tried_again(tmp_path):
    arguments = ["problem=duffing", "seed=range(4)", "hydra.sweep.dir=sweep"]
    run = start_command(tmp_path, *arguments)
    wait_until(lambda: list_workers(run))
    time.sleep(0.5)
    list_workers(run)[0].send_signal(signal.SIGKILL)
    assert run.wait() == 1
    assert sorted(result["status"] for result in read_results(tmp_path)) == [
        "failed",
        "ok",
        "ok",
        "ok",
    ]
    assert pd.read_csv(tmp_path / "sweep" / "summary.csv").loc[0, ["n", "failed"]].tolist() == [
        3,
        1,
    ]
    before = [result for result in read_results(tmp_path) if result["status"] == "ok"]
    assert (
        run_command("-m", *QUICK_OVERRIDES, *arguments, "seed=range(6)", cwd=tmp_path).returncode
        == 0
    )
    assert len(read_results(tmp_path)) == 6 and all(
        result in read_results(tmp_path) for result in before
    )


def test_a_diverged_seed_stops_no_other(tmp_path):
    arguments = [
        "experiment=paper_discovery",
        "steps=20",
        "optimizer.lr=1e-2,1e30",
        "seed=0,1",
        "model=mlp",
    ]
    run = run_command("-m", *QUICK_OVERRIDES, *arguments, "hydra.sweep.dir=.", cwd=tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv").query("metric == 'discovery_r2'")
    assert run.returncode == 1 and summary[["optimizer.lr", "n", "failed"]].values.tolist() == [
        [0.01, 2, 0],
        [1e30, 0, 2],
    ]


def test_a_full_disk_leaves_no_half_file_and_says_how_to_resume(tmp_path, monkeypatch, capsys):
    config = compose_test_config("problem=melting", "steps=3", "method.points=100")
    files.write_atomically(tmp_path / "old", "whole")

    def raise_disk_full(descriptor):
        if os.fstat(descriptor).st_size > 1000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            files.write_atomically(tmp_path / "old", "x" * 2000)
        with pytest.raises(OSError, match="No space"):
            driver.run_single(config, tmp_path, "the command")
    assert (tmp_path / "old").read_text() == "whole" and not list(tmp_path.rglob("*.part"))
    assert "the command" in capsys.readouterr().err and not read_results(tmp_path)
    driver.run_single(config, tmp_path, "the command")
    assert read_results(tmp_path)[0]["steps"] == 3


def test_two_commands_never_share_a_directory(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(UserError, match="in use"):
        driver.run_single(compose_test_config(), tmp_path, "kanlab")


def create_test_plan(*overrides, directory=Path("nowhere")):
    return plan.create_plan([plan.Request(compose_test_config(*overrides))], directory)


def test_an_edited_data_file_is_another_configuration(tmp_path):
    path, directories = tmp_path / "runs.csv", []
    for last in (1, 2):
        path.write_text(
            "t,x,v\n" + "".join(f"{k},{k % 7},{k % 5}\n" for k in range(40)) + f"40,0,{last}"
        )
        directories += create_test_plan("problem=duffing", f"problem.data={path}").directories
    assert directories[0] != directories[1]


@pytest.mark.parametrize(
    ("cores", "threads", "seeds", "width", "expected"),
    [
        (8, "null", 100, 12, (8, 1)),
        (8, 3, 100, 5, (2, 3)),
        (8, "null", 2, 12, (2, 4)),
        (2, "null", 1, 12, (1, 2)),
        (2, "null", 1, 5, (1, 1)),
    ],
)
def test_cores_are_shared_without_oversubscription(
    cores, threads, seeds, width, expected, monkeypatch
):
    monkeypatch.setattr(resources, "cpu_count", lambda: cores)
    seed_list = f"seed={list(range(seeds))}".replace(" ", "")
    actual = create_test_plan(f"threads={threads}", seed_list, f"model.width={width}")
    assert (actual.worker_count, actual.jobs[0].threads) == expected


def test_small_steps_are_stacked_and_large_ones_are_not(monkeypatch):
    monkeypatch.setattr(resources, "cpu_count", lambda: 2)
    seeds = f"seed={list(range(100))}".replace(" ", "")
    assert [
        len(job.seeds) for job in create_test_plan("experiment=paper_discovery", seeds).jobs
    ] == [50, 50]
    assert len(create_test_plan("problem=stefan", seeds).jobs) == 100


@pytest.mark.parametrize(
    ("study", "arguments", "groups"),
    [
        ("grid_width", ["model.grid=5,10", "model.width=2"], 6),
        ("capacity", ["model.width=2"], 6),
        ("discovery_configs", ["problem=vanderpol"], 8),
        ("discovery_sizes", ["problem=duffing"], 16),
    ],
)
def test_the_papers_studies_are_sweeps(study, arguments, groups, tmp_path, monkeypatch):
    actual = []
    monkeypatch.setattr(
        driver,
        "execute_sweep",
        lambda requests, *_: actual.append(plan.create_plan(requests, tmp_path)),
    )
    monkeypatch.setattr("sys.argv", ["kanlab", f"experiment={study}", "seed=0,1", *arguments])
    cli.main()
    assert len(actual[0].directories) == 2 * groups
    assert all("adam" in job.config["optimizer"]["_target_"] for job in actual[0].jobs)


@pytest.mark.slow
def test_a_launcher_runs_the_stacks(tmp_path):
    arguments = [
        "problem=duffing",
        "seed=range(2)",
        "stack=2",
        "hydra/launcher=submitit_local",
        "hydra.sweep.dir=.",
    ]
    assert run_command("-m", *QUICK_OVERRIDES, *arguments, cwd=tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "runs.csv")["status"].tolist() == ["ok", "ok"]
