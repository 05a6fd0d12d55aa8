import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import TRAIN_COMMAND, read_results, run_command, wait_until
from wandb_mock import Server

from kanlab.config.schema import LoggerSettings
from kanlab.report.dashboard import create_workspace
from kanlab.report.summary import Summary
from kanlab.report.tables import Table
from kanlab.report.wandb_tracker import WandbTracker

SWEEP = [
    "-m",
    "problem=melting",
    "steps=6",
    "method.points=100",
    "model=kan,mlp",
    "seed=0,1",
    "hydra.sweep.dir=sweep",
]
ONE = ["problem=melting", "steps=3", "method.points=100", "figures=none"]


@pytest.fixture
def server():
    with Server() as running:
        yield running
        running.shutdown()


def create_environment(url, home, key="k" * 40):
    """An environment whose only server is on loopback."""
    retained = {
        name: value for name, value in os.environ.items() if name not in ("WANDB_MODE", "NETRC")
    }
    return (
        retained
        | {"WANDB_BASE_URL": url, "HOME": str(home)}
        | ({"WANDB_API_KEY": key} if key else {})
    )


def run_tool(name):
    return [str(Path(sys.executable).with_name(name))]


def check_sweep(server, directory):
    seeds = [run for run in server.runs.values() if run["jobType"] == "seed"]
    (summary,) = (run for run in server.runs.values() if run["jobType"] == "summary")
    assert {run["groupName"] for run in server.runs.values()} == {"sweep"}
    logged = {
        (r["config"]["choices"]["value"]["model"], r["config"]["seed"]["value"]): r for r in seeds
    }
    assert len(logged) == len(seeds) == 4
    for result in read_results(directory):
        run = logged[result["config"]["choices"]["model"], result["seed"]]
        assert run["summary"]["rel_l2"] == result["metrics"]["rel_l2"]
        assert [row["step"] for row in run["history"] if "loss" in row] == [1, 5, 6]
    table = json.loads(server.uploads[summary["summary"]["tables/runs"]["path"]])
    assert len(table["data"]) == 4 and "rel_l2" in table["columns"]
    assert server.uploads[summary["summary"]["summary/spread"]["path"]].startswith(b"\x89PNG")
    assert "intervals/model=kan/rel_l2/mean_low" in summary["summary"]


@pytest.mark.slow
def test_online_runs_hold_every_key_that_the_dashboard_shows(server, tmp_path):
    environment = create_environment(server.url, tmp_path)
    assert "W&B" not in run_command(*SWEEP, cwd=tmp_path, env=environment).stderr
    check_sweep(server, tmp_path)
    runs, displayed = server.runs.values(), 0
    logged = {key for run in runs for row in (run["summary"], *run["history"]) for key in row}
    for run in runs:
        for key, entry in run["config"].items():
            logged |= (
                {key, *(f"{key}.{inner}" for inner in entry["value"])}
                if isinstance(entry["value"], dict)
                else {key}
            )
    for section in create_workspace("me", "kanlab", "sweep", "rel_l2").sections:
        for panel in section.panels:
            keys = [
                getattr(panel, name, None)
                for name in ("x", "y", "groupby", "metrics", "media_keys", "table_name")
            ]
            keys += [column.metric for column in getattr(panel, "columns", ())]
            names = {
                getattr(k, "name", k)
                for key in keys
                if key
                for k in (key if isinstance(key, list) else [key])
            }
            assert names and names <= logged
            displayed += 1
    created_files = run_command(
        "--group", "sweep", program=run_tool("kanlab-dashboard"), cwd=tmp_path, env=environment
    )
    assert created_files.returncode == 0 and server.url in created_files.stdout
    sections = server.views[0]["section"]["panelBankConfig"]["sections"]
    assert sum(len(section["panels"]) for section in sections) == displayed


@pytest.mark.slow
def test_without_a_login_it_is_offline_and_syncs_after_a_move(server, tmp_path):
    run = run_command(
        *SWEEP, cwd=tmp_path, env=create_environment(server.url, tmp_path, key=None), input=""
    )
    assert "wandb sync" in run.stdout and not server.runs
    (tmp_path / "sweep").rename(tmp_path / "moved")
    directories = sorted(tmp_path.glob("moved/wandb/offline-run-*"))
    run_command(
        "sync",
        *directories,
        program=run_tool("wandb"),
        cwd=tmp_path,
        env=create_environment(server.url, tmp_path),
        check=True,
    )
    check_sweep(server, tmp_path / "moved")


def test_a_failed_server_costs_no_result(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        run = run_command(
            *ONE,
            cwd=tmp_path,
            env=create_environment(f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path),
        )
    assert (
        run.returncode == 0
        and "Continuing offline" in run.stderr
        and len(read_results(tmp_path)) == 1
    )
    assert list(tmp_path.glob("outputs/*/wandb/offline-run-*/*.wandb"))


@pytest.mark.slow
def test_a_seed_streams_to_one_run_across_an_interruption(server, tmp_path):
    environment = create_environment(server.url, tmp_path) | {
        "WANDB_X_FILE_STREAM_TRANSMIT_INTERVAL": "0.5"
    }
    arguments = ["-m", "problem=melting", "optimizer=adam", "steps=3200", "method.points=60"]
    arguments += ["model.width=2", "figures=none", "threads=1", "hydra.sweep.dir=sweep"]
    process = subprocess.Popen([*TRAIN_COMMAND, *arguments], cwd=tmp_path, env=environment)
    wait_until(lambda: process.poll() or any(run["history"] for run in list(server.runs.values())))
    process.terminate()
    assert (
        process.wait(20) == 143
        and not read_results(tmp_path)
        and list(tmp_path.rglob("history.csv"))
    )
    for _ in range(2):
        assert run_command(*arguments, cwd=tmp_path, env=environment).returncode == 0
    seed, summary = server.runs.values()
    assert (seed["jobType"], summary["jobType"]) == ("seed", "summary")
    expected = pd.read_csv(next(tmp_path.rglob("history.csv")))["step"].tolist()
    assert [row["step"] for row in seed["history"]] == expected


def test_the_environment_chooses_the_destination_and_nothing_blocks_a_later_copy(server, tmp_path):
    arguments = [*ONE, "hydra.run.dir=run"]
    environment = create_environment(server.url, tmp_path, key=None)
    (tmp_path / ".netrc").write_text(f"machine {server.url[7:]} login user password {'k' * 40}")
    run_command(*arguments, cwd=tmp_path, env=environment | {"WANDB_MODE": "disabled"}, check=True)
    assert not server.runs
    for project in ("first", "second"):
        names = {"WANDB_PROJECT": project, "WANDB_ENTITY": "team", "WANDB_RUN_GROUP": "study"}
        server.runs.clear()
        run_command(*arguments, cwd=tmp_path, env=environment | names, check=True)
        (run,) = server.runs.values()
        assert [run["project"], run["entity"], run["groupName"]] == [project, "team", "study"]


@pytest.mark.slow
def test_one_slow_reply_sends_nothing_offline(server, tmp_path):
    server.delays = [7]
    finished = run_command(
        *ONE, "seed=[0,1]", cwd=tmp_path, env=create_environment(server.url, tmp_path)
    )
    assert "offline" not in finished.stdout + finished.stderr and not server.delays
    assert [run["summary"]["steps"] for run in server.runs.values()] == [3, 3]


def test_a_long_table_is_whole(tmp_path):
    table = Table(["seed"], [[seed] for seed in range(10_050)])
    tracker = WandbTracker(LoggerSettings(enabled=True), tmp_path)
    tracker.queue_summary(Summary({"runs": table}, [], [], [], "", tmp_path))
    tracker.wait_until_sent()
    (path,) = tmp_path.glob("wandb/offline-run-*/**/*.table.json")
    assert len(json.loads(path.read_text())["data"]) == 10_050
