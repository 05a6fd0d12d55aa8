"""The Slurm launcher against mock commands. test_slurm.py checks it against a real Slurm."""

import signal
import subprocess
from types import SimpleNamespace

import pytest
import slurm_mock
import torch
from helpers import ROOT, TRAIN_COMMAND, compose_test_config, read_results, run_command, wait_until

from kanlab.errors import UserError
from kanlab.support.resources import get_local_allocation
from kanlab.sweep.launchers import get_allocation
from kanlab.sweep.plan import Request, create_plan

SWEEP = [
    *("-m", "hydra/launcher=slurm", "hydra.sweep.dir=sweep", "logger=none", "figures=none"),
    *("problem=melting", "steps=3", "method.points=100", "stack=1"),
]


@pytest.mark.slow
def test_a_failed_job_fails_alone_and_arrays_stay_below_the_limit(tmp_path):
    environment = slurm_mock.install(tmp_path / "slurm", faults="1_0")
    run = run_command(*SWEEP, "seed=range(4)", cwd=tmp_path, env=environment)
    statuses = [result["status"] for result in read_results(tmp_path)]
    assert run.returncode == 1 and statuses == ["failed", *["unconverged"] * 3], run.stderr
    assert "job 1_0" in read_results(tmp_path)[0]["reason"] and "accounting" not in run.stderr
    assert len(list(tmp_path.glob("slurm/*.sbatch"))) == 2


def test_a_rejected_submission_records_no_seed(tmp_path):
    environment = slurm_mock.install(tmp_path / "slurm", faults="refuse")
    run = run_command(*SWEEP, "seed=0,1", cwd=tmp_path, env=environment)
    assert run.returncode == 2 and "Slurm refused" in run.stderr and not read_results(tmp_path)
    assert "Invalid partition" in run.stderr and "Traceback" not in run.stderr


def test_ctrl_c_cancels_the_jobs(tmp_path):
    environment = slurm_mock.install(tmp_path / "slurm", faults="pend")
    arguments = [*TRAIN_COMMAND, *SWEEP, "seed=range(3)", "hydra.launcher.mem_per_cpu=2G"]
    run = subprocess.Popen(arguments, cwd=tmp_path, env=environment)
    wait_until(lambda: len(list(tmp_path.glob("slurm/*.queued"))) == 3)
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130 and not list(tmp_path.glob("slurm/*.queued"))
    script = (tmp_path / "slurm" / "1.sbatch").read_text()
    assert "--mem-per-cpu=2G" in script and "--mem=" not in script and not read_results(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_job_is_submitted_and_its_nodes_exception_is_kept(tmp_path):
    environment = slurm_mock.install(tmp_path / "slurm")
    overrides = ["trainer.accelerator=gpu", "hydra.launcher.gpus_per_node=1"]
    run = run_command(*SWEEP, *overrides, cwd=tmp_path, env=environment)
    assert run.returncode == 1 and "finds no GPU" in read_results(tmp_path)[0]["reason"]
    assert "--gpus-per-node=1" in (tmp_path / "slurm" / "1.sbatch").read_text()
    details = next(tmp_path.rglob("error.txt")).read_text()
    assert "Traceback" in details and "finds no GPU" in details


def plan_for_slurm(*overrides, **resources):
    unset = dict.fromkeys(("cpus_per_task", "cpus_per_gpu", "mem_gb", "mem_per_cpu", "mem_per_gpu"))
    launcher = SimpleNamespace(_EXECUTOR="slurm", params=unset | resources)
    return create_plan(
        [Request(compose_test_config("threads=null", *overrides))],
        ROOT / "nowhere",
        get_allocation(launcher),
    )


def test_jobs_are_sized_for_their_allocation_and_not_for_the_login_node():
    overrides = "experiment=paper_discovery", f"seed={list(range(100))}".replace(" ", "")
    (job,) = plan_for_slurm(*overrides, cpus_per_task=6, mem_gb=3).jobs
    assert len(job.seeds) == 100
    assert plan_for_slurm("model.width=20", cpus_per_task=6, mem_gb=30).jobs[0].threads == 6
    assert len(plan_for_slurm(*overrides, cpus_per_task=2, mem_per_cpu="5M").jobs) > 1
    with pytest.raises(UserError, match=r"hydra\.launcher\.mem_gb"):
        plan_for_slurm("model.width=150", mem_gb=1)
    assert plan_for_slurm("model.width=150", mem_gb=500).jobs


def test_inside_a_job_the_allocation_limits_cores_and_memory(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    allocation = get_local_allocation()
    assert (allocation.core_count, allocation.memory_bytes) == (1, 2**29)
