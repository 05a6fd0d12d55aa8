"""These tests need a running Slurm: `scripts/test -m slurm`."""

import signal
import subprocess

import pytest
from helpers import (
    QUICK_OVERRIDES,
    TRAIN_COMMAND,
    compose_test_config,
    read_results,
    run_single_seed,
    wait_until,
)

pytestmark = pytest.mark.slurm


def slurm(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def test_a_sweep_with_a_requeued_job(tmp_path):
    arguments = [
        "experiment=paper_eop",
        "model.width=4",
        "method.points=100",
        "steps=10000",
        "stack=1",
    ]
    launch = ["-m", "seed=0,1", "hydra/launcher=slurm", "hydra.sweep.dir=sweep"]
    run = subprocess.Popen([*TRAIN_COMMAND, *launch, *QUICK_OVERRIDES, *arguments], cwd=tmp_path)
    wait_until(lambda: list(tmp_path.glob("sweep/*/seed_0/checkpoint.npz")))
    job = next(tmp_path.glob("sweep/.submitit/*_0")).name
    slurm("scontrol", "requeue", job)
    wait_until(lambda: "PENDING" in slurm("squeue", "-h", "-j", job, "-o", "%T"))
    slurm("scontrol", "update", f"jobid={job}", "starttime=now")
    wait_until(lambda: "RUNNING" in slurm("squeue", "-h", "-j", job, "-o", "%T"))
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert run.wait(400) == 0 and (tmp_path / "sweep" / "summary.md").exists()
    assert (
        read_results(tmp_path / "sweep")[0]["metrics"]
        == run_single_seed(compose_test_config(*arguments), tmp_path / "whole")["metrics"]
    )


def start_sweep(directory, *overrides):
    launch = ["-m", "hydra/launcher=slurm", "hydra.sweep.dir=sweep", "stack=1", *QUICK_OVERRIDES]
    training = ["experiment=paper_eop", "model.width=4", "method.points=100", "steps=5000"]
    arguments = [*TRAIN_COMMAND, *launch, *training, *overrides]
    return subprocess.Popen(arguments, cwd=directory, stderr=subprocess.PIPE, text=True)


def test_a_cancelled_job_fails_alone(tmp_path):
    run = start_sweep(tmp_path, "seed=0,1")
    wait_until(lambda: list(tmp_path.glob("sweep/*/seed_0/checkpoint.npz")))
    slurm("scancel", next(tmp_path.glob("sweep/.submitit/*_0")).name)
    run.communicate(timeout=400)
    assert [result["status"] for result in read_results(tmp_path)] == ["failed", "unconverged"]
    assert "CANCELLED" in next(tmp_path.rglob("error.txt")).read_text()


def test_a_sweep_above_the_default_array_size_is_submitted_and_ctrl_c_cancels_it(tmp_path):
    run = start_sweep(tmp_path, "seed=range(1100)")

    def list_jobs():
        return slurm("squeue", "--me", "-h", "-r", "-n", "kanlab", "-t", "PD,R").splitlines()

    wait_until(lambda: len(list_jobs()) == 1100)
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=60)
    assert run.returncode == 130 and not list_jobs() and not read_results(tmp_path)


def test_a_rejected_submission_records_no_seed(tmp_path):
    run = start_sweep(tmp_path, "seed=0,1", "hydra.launcher.partition=absent")
    assert "Slurm refused" in run.communicate(timeout=100)[1]
    assert run.returncode == 2 and not read_results(tmp_path)
