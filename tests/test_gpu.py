"""The GPU path: on a mock device, in Triton's interpreter, and on a real GPU if there is one."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_mock import CUDA, use_mock_gpu
from helpers import (
    compose_test_config,
    create_loop,
    finish_loop,
    get_weights,
    read_results,
    run_command,
)

from kanlab.config.schema import Job
from kanlab.errors import UserError
from kanlab.sweep.plan import Request, create_plan
from kanlab.training import run
from kanlab.training.loop import TrainingLoop

TINY = "model.width=2", "model.depth=1", "method.points=60"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_mock_rejects_what_a_gpu_rejects():
    with use_mock_gpu() as gpu:
        x = torch.ones(3).to(CUDA) * 2
        for call in (x.numpy, lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()]):
            with pytest.raises(AssertionError):
                call()
        assert x.sum().item() == 6 and gpu.counts["reads"] == 1


@pytest.mark.parametrize(
    "overrides",
    [
        ("problem=eop", "steps=9", *TINY),
        ("problem=melting", "steps=2", *TINY),
        ("problem=vanderpol", "steps=2", "problem.simulation.runs=2"),
        ("problem=disk_torsion", "steps=4", "model=mlp", "optimizer=lbfgs", *TINY),
        pytest.param(("problem=american_put", "steps=6", *TINY), marks=pytest.mark.slow),
        pytest.param(("problem=inverse_wall", "steps=12", *TINY), marks=pytest.mark.slow),
    ],
    ids=lambda overrides: overrides[0],
)
def test_training_keeps_to_the_devices_rules_and_agrees_with_the_cpu(overrides):
    on_cpu, on_gpu = (create_loop(compose_test_config(*overrides), [0, 1]) for _ in range(2))
    with use_mock_gpu():
        on_gpu.method.to(CUDA)
        finish_loop(on_gpu).create_snapshot()
    np.testing.assert_allclose(
        get_weights(on_gpu, 1), get_weights(finish_loop(on_cpu), 1), atol=1e-4
    )


@pytest.mark.parametrize(
    ("overrides", "limits"),
    [
        (["experiment=paper_eop"], {"reads": 1, "uploads": 8, "launches": 1000}),
        (["problem=stefan"], {"reads": 37, "uploads": 40, "launches": 25_000}),
    ],
)
def test_a_steps_reads_and_launches_are_bounded_for_any_stack(overrides, limits):
    config = compose_test_config(*overrides, "model.width=2", "method.points=60")
    loop = create_loop(config, range(4))
    with use_mock_gpu() as gpu:
        loop.method.to(CUDA)
        loop.start(), loop.take_step(), gpu.counts.clear(), loop.take_step()
    assert all(0 < gpu.counts[name] <= limit for name, limit in limits.items()), gpu.counts


@pytest.mark.parametrize("mode", ["interpret", "compile", pytest.param("cuda", marks=needs_gpu)])
def test_the_triton_kernels_compile_and_match_the_portable_path(mode, tmp_path):
    pytest.importorskip("triton")
    variables = {"TRITON_INTERPRET": str(int(mode == "interpret")), "TRITON_HOME": str(tmp_path)}
    script = Path(__file__).with_name("triton_check.py")
    subprocess.run([sys.executable, script, mode], env=os.environ | variables, check=True)


def test_a_stack_that_exhausts_the_memory_resumes_in_halves(tmp_path, monkeypatch):
    config, take_step = (
        compose_test_config("problem=melting", "steps=8", *TINY),
        TrainingLoop.take_step,
    )
    run.run_job(Job(config, (2,), tmp_path / "alone"), lambda *_: None)

    def take_limited_step(loop):
        if len(loop.method.seeds) > 1 and loop.state.phase_step == 6:
            raise torch.OutOfMemoryError
        take_step(loop)

    monkeypatch.setattr(TrainingLoop, "take_step", take_limited_step)
    run.run_job(Job(config, (0, 1, 2), tmp_path / "stack"), lambda *_: None)
    (expected,), results = (read_results(tmp_path / name) for name in ("alone", "stack"))
    assert [result["steps"] for result in results] == [8] * 3
    assert results[2]["metrics"] == pytest.approx(expected["metrics"])


def test_a_sweep_is_shared_among_the_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (10**12, 10**12))

    def plan(devices):
        config = compose_test_config("trainer.accelerator=gpu", f"trainer.devices={devices}", *TINY)
        return create_plan([Request(config | {"seed": [*range(12)]})], tmp_path)

    for devices, count in (("null", 1), ("[1,3]", 2), (3, 3), ("auto", 4)):
        planned = plan(devices)
        assert planned.worker_count == count
        assert [len(job.seeds) for job in planned.jobs] == [12 // count] * count
    with pytest.raises(UserError, match="finds only 4"):
        plan("[4]")


@needs_gpu
@pytest.mark.parametrize("problem", ["eop", "stefan", "two_phase", "american_put", "duffing"])
def test_the_command_solves_each_family_on_a_gpu(problem, tmp_path):
    arguments = f"problem={problem}", "seed=[0,1]", "trainer.accelerator=gpu", "logger=none"
    assert run_command(*arguments, "figures=none", f"hydra.run.dir={tmp_path}").returncode == 0
    assert [result["status"] for result in read_results(tmp_path)] == ["ok", "ok"]
