"""Optimisers, stacks and resuming, for every family."""

import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import (
    compose_test_config,
    create_loop,
    finish_loop,
    get_weights,
    iterate_steps,
    list_options,
    read_results,
    train_loop,
)
from numba.core import event

from kanlab.config.schema import Job
from kanlab.core import jacobian
from kanlab.core.stage import compute_losses, sum_losses
from kanlab.factory import ComponentFactory
from kanlab.support import compiled
from kanlab.training import run

SMALL = ["model.width=3", "method.points=200"]
CASES = [
    ["problem=eop", "steps=24", *SMALL],
    ["problem=wedge", "steps=12", "model.refine=[12]", "model.grid=4", *SMALL],
    ["problem=stefan", "steps=8", *SMALL],
    ["problem=melting", "optimizer=lbfgs", "steps=14", *SMALL],
    ["problem=plop", "optimizer=adam", "steps=20", "model=resnet", *SMALL],
    [
        "experiment=paper_stefan",
        "steps=10",
        "trainer.precision=64-true",
        "method.front.width=3",
        *SMALL,
    ],
    ["problem=vanderpol", "problem.noise=0.02", "problem.simulation.runs=3"],
    ["experiment=paper_discovery", "variant=kan_e", "steps=170", "trainer.precision=64-true"],
]


@pytest.mark.parametrize("overrides", CASES, ids=" ".join)
def test_a_seed_is_the_same_alone_in_a_stack_and_beside_a_nan(overrides):
    config = compose_test_config(*overrides)
    stack = create_loop(config, [3, 7, 5])
    for values in stack.method.parameters():
        values[2] = torch.nan
    alone, stack = train_loop(config, [7]), finish_loop(stack)
    assert stack.state.counters["has_diverged"].tolist() == [False, False, True]
    assert stack.state.counters["step_count"][1] == alone.state.counters["step_count"][0] > 1
    for name, values in alone.method.named_parameters():
        if "factors" not in name:  # Only their product is determined, and the solution has that.
            np.testing.assert_allclose(stack.method.get_parameter(name)[1], values[0], atol=1e-5)
    points = np.random.default_rng(0).random((100, len(ComponentFactory(config).problem.columns)))
    solutions = [
        stack.method.get_predictor(1).evaluate(points),
        alone.method.get_predictor().evaluate(points),
    ]
    np.testing.assert_allclose(solutions[0][1], solutions[1][0], atol=1e-5)
    assert np.abs(get_weights(stack, 0) - get_weights(alone)).max() > 0.01


@pytest.mark.parametrize("overrides", CASES, ids=" ".join)
def test_resuming_from_any_snapshot_gives_the_same_bits(overrides):
    config = compose_test_config(*overrides)
    complete, snapshots = create_loop(config, [1]), []
    for _ in iterate_steps(complete):
        if complete.is_between_batches:
            snapshots.append(complete.create_snapshot())
    for snapshot in (snapshots[len(snapshots) // 2], snapshots[-1]):
        resumed = create_loop(config, [1])
        resumed.restore_snapshot(snapshot)
        np.testing.assert_array_equal(get_weights(finish_loop(resumed)), get_weights(complete))


def test_a_hundred_seeds_start_differently():
    method = ComponentFactory(compose_test_config()).create_method(range(100))
    assert len(next(method.parameters()).flatten(1).unique(dim=0)) == 100


@pytest.mark.parametrize("optimizer", list_options("optimizer"))
@pytest.mark.parametrize("model", list_options("model"))
@pytest.mark.parametrize("problem", ["eop", "melting", "duffing"])
def test_every_model_learns_under_every_optimizer(problem, model, optimizer):
    steps = {"lm": 6}.get(optimizer, 40)
    arguments = [f"problem={problem}", f"model={model}", f"optimizer={optimizer}", f"steps={steps}"]
    size = "problem.simulation.runs=2" if problem == "duffing" else "method.points=400"
    history = train_loop(compose_test_config(*arguments, size)).state.logs[0].history
    first = [row for row in history if row["stage"] == history[0]["stage"]]
    if problem == "duffing":  # Its loss is in units of the noise, which it estimates as it goes.
        untrained = (
            train_loop(compose_test_config(*arguments, size, "steps=1")).state.logs[0].history
        )
        assert first[-1]["discovery_r2"] > min(untrained[0]["discovery_r2"], 0.999)
    else:
        assert first[-1]["loss"] < first[0]["loss"]


def test_adam_is_torchs_adamw_with_its_schedule_and_clipping():
    arguments = ["optimizer.every=3", "optimizer.clip=0.5", "optimizer.weight_decay=0.1", "steps=8"]
    config = compose_test_config(
        "experiment=paper_eop", "trainer.precision=64-true", *SMALL, *arguments
    )
    method = ComponentFactory(config).create_method([0]).requires_grad_()
    (stage,) = method.create_stages()
    adam = torch.optim.AdamW(method.parameters(), lr=1e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(adam, 3, 0.2)
    for step in range(8):
        adam.zero_grad()
        sum_losses(compute_losses(stage.compute_residuals(stage.sample_batch(step)))).backward()
        torch.nn.utils.clip_grad_norm_(method.parameters(), 0.5)
        adam.step()
        schedule.step()
    np.testing.assert_allclose(
        get_weights(train_loop(config)), stage.read().detach()[0], atol=1e-10
    )


def test_lbfgs_takes_the_step_of_the_dense_bfgs_update():
    factory = ComponentFactory(
        compose_test_config("problem=melting", "optimizer=lbfgs", "optimizer.history=3", *SMALL)
    )
    (stage,), optimizer = factory.create_method([0]).create_stages(), factory.create_optimizer()
    optimizer.start(stage)
    batch, points, gradients, totals = stage.sample_batch(0), [], [], []
    for _ in range(8):
        points.append(stage.read()[0])
        gradients.append(stage.gradient(batch)[1][0])
        totals.append(sum_losses(optimizer.step(stage, batch, torch.zeros(1)).losses).item())
    steps, changes = (torch.stack(values).diff(dim=0)[-3:] for values in (points, gradients))
    identity = torch.eye(steps.shape[1]).double()
    inverse = identity * (steps[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for s, y in zip(steps, changes, strict=True):
        projection = identity - s.outer(y) / (s @ y)
        inverse = projection @ inverse @ projection.T + s.outer(s) / (s @ y)
    torch.testing.assert_close(stage.read()[0], points[-1] - inverse @ gradients[-1])
    assert (np.diff(totals) < 0).all()


@pytest.mark.parametrize(("points", "limit"), [(400, 2**28), (30, 2**28), (30, 0)])
def test_lm_takes_the_damped_gauss_newton_step_in_each_of_its_forms(points, limit, monkeypatch):
    arguments = [
        "problem=melting",
        "model.width=3",
        f"method.points={points}",
        "optimizer.geodesic=false",
    ]
    factory = ComponentFactory(compose_test_config(*arguments, "optimizer.damping=1e4"))
    method, optimizer = factory.create_method([0]), factory.create_optimizer()
    (stage,) = method.create_stages()
    batch, before = stage.sample_batch(0), stage.read()[0]
    rows, blocks = stage.linearize(batch)
    matrix, residual = blocks.build_matrix()[0], jacobian.flatten(list(rows.values()))[0]
    damped = (
        matrix.T @ matrix
        + 1e4 * matrix.square().sum() / len(before) * torch.eye(len(before)).double()
    )
    monkeypatch.setattr(jacobian, "MAX_DENSE_BYTES", limit)
    assert all(b.rows.start == 0 for b in stage.linearize(batch)[1].blocks) == (limit == 0)
    optimizer.start(stage)
    optimizer.step(stage, batch, torch.zeros(1))
    torch.testing.assert_close(
        stage.read()[0], before - torch.linalg.solve(damped, matrix.T @ residual)
    )


@pytest.mark.parametrize("model", ["model=kan", "model.edge=silu", "model=mlp", "model=resnet"])
@pytest.mark.parametrize("problem", ["layered", "melting"])
def test_a_layers_product_is_its_blocks_and_ignores_later_weights(problem, model, monkeypatch):
    config = compose_test_config(f"problem={problem}", model, "model.width=20", "method.points=32")
    stage = ComponentFactory(config).create_method([0, 1]).create_stages()[0]
    stage.initialize()
    generator = torch.Generator().manual_seed(0)
    stage.write(stage.read() + 0.01 * torch.randn(stage.read().shape, generator=generator))
    monkeypatch.setattr(jacobian, "MAX_DENSE_BYTES", 0)
    blocks = stage.linearize(stage.sample_batch(0))[1]
    vector = torch.randn((2, blocks.row_count), generator=generator).double()
    expected = torch.einsum("sr,srw->sw", vector, blocks.build_matrix())
    stage.write(2 * stage.read())
    for _ in range(2):
        actual = torch.cat([block.multiply(vector) for block in blocks.blocks], 1)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("problem", ["melting", "laser", "layered", "glacier", "vanderpol"])
def test_a_stages_jacobian_predicts_the_change_in_its_rows(problem):
    method = ComponentFactory(compose_test_config(f"problem={problem}")).create_method([0])
    stage = method.create_stages()[-1]
    stage.initialize()
    batch, before = stage.sample_batch(0), stage.read()
    matrix, direction = stage.linearize(batch)[1].build_matrix()[0], torch.randn_like(before)
    sides = []
    for sign in (1, -1):
        stage.write(before + sign * 1e-7 * direction)
        sides.append(jacobian.flatten(list(stage.compute_residuals(batch).values()))[0])
    predicted = matrix @ direction[0]
    assert ((sides[0] - sides[1]) / 2e-7 - predicted).norm() < 1e-5 * predicted.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("overrides", CASES, ids=" ".join)
def test_a_gpu_agrees_with_the_cpu(overrides):
    on_cpu, on_gpu = (create_loop(compose_test_config(*overrides), [0, 1]) for _ in range(2))
    on_gpu.method.cuda()
    finish_loop(on_cpu), finish_loop(on_gpu).method.cpu()
    np.testing.assert_allclose(get_weights(on_gpu, 1), get_weights(on_cpu, 1), atol=1e-4)


@pytest.mark.parametrize(
    "experiment", ["paper_eop", "paper_plop", "paper_stefan", "paper_discovery"]
)
def test_every_tensor_of_a_step_follows_the_device(experiment, monkeypatch):
    """On torch's meta device, a tensor left on the CPU raises, and so does reading a value.

    LM reads one Boolean for each of its 4 attempts and of their 8 corrections, and Adam reads none.
    """
    reads, read_boolean = [], torch.Tensor.__bool__
    monkeypatch.setattr(
        torch.Tensor, "__bool__", lambda x: not reads.append(x) if x.is_meta else read_boolean(x)
    )
    factory = ComponentFactory(
        compose_test_config(f"experiment={experiment}", "model.width=3", "optimizer=lm")
    )
    method = factory.create_method([0, 1]).to("meta")
    (stage,) = method.create_stages()
    adam = ComponentFactory(compose_test_config("optimizer=adam")).create_optimizer()
    for optimizer, read_count in ((factory.create_optimizer(), 36), (adam, 0)):
        reads.clear()
        optimizer.start(stage)
        step = optimizer.step(stage, stage.sample_batch(0), method.to_tensor([0, 0]))
        assert {value.device.type for value in (*step.losses.values(), stage.read())} == {"meta"}
        assert len(reads) == read_count


def test_the_training_clock_pauses_while_kernels_compile():
    wall, clock = time.perf_counter(), compiled.read_training_clock()
    with event.trigger_event("numba:compiler_lock"), event.trigger_event("numba:compiler_lock"):
        time.sleep(0.2)
    assert 0 < compiled.read_training_clock() - clock < time.perf_counter() - wall - 0.19


def test_a_cached_kernel_is_compiled_again_after_its_helper_changes(tmp_path):
    header = "from kanlab.support.compiled import inline, kernel\n"
    source = "from helper import get_number\n@kernel\ndef run(): return get_number()\nprint(run())"
    (tmp_path / "main.py").write_text(header + source)
    for number in (1, 22):
        (tmp_path / "helper.py").write_text(f"{header}@inline\ndef get_number(): return {number}")
        assert int(subprocess.check_output([sys.executable, tmp_path / "main.py"])) == number


def test_seeds_that_stop_early_leave_the_stack_and_no_result_changes(tmp_path, monkeypatch):
    keys = "method.patience=1", "method.batch=512", "method.adapt_every=1", "steps=90"
    config = compose_test_config("experiment=paper_discovery", "trainer.precision=64-true", *keys)
    stacks, create_module = [], run.ProblemModule

    def record_stack_size(config, seeds, snapshot):
        stacks.append(len(seeds))
        return create_module(config, seeds, snapshot)

    monkeypatch.setattr(run, "ProblemModule", record_stack_size)
    for step_count in (1000, 1):
        monkeypatch.setattr("kanlab.training.loop._MIN_SPLIT_STEPS", step_count)
        run.run_job(Job(config, (0, 1, 2, 3), tmp_path / str(step_count)), lambda *_: None)
    assert stacks[:2] == [4, 4] and stacks[2] + stacks[3] == 4
    for complete, split in zip(
        read_results(tmp_path / "1000"), read_results(tmp_path / "1"), strict=True
    ):
        assert complete["steps"] == split["steps"]
        assert complete["metrics"] == pytest.approx(split["metrics"], rel=1e-6)
