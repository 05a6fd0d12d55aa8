"""Lightning's `trainer` keys, callbacks and loggers, and the termination reasons in a result."""

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from helpers import compose_test_config, read_results, run_single_seed
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kanlab
from kanlab.config.compose import compose_config
from kanlab.config.schema import identify_config
from kanlab.sweep.plan import Request, create_plan

SMALL = ["problem=melting", "model.width=3", "method.points=200"]


class StepCounter(pl.Callback):
    def __init__(self, factor):
        self.factor = factor

    def on_train_batch_end(self, trainer, *_):
        trainer.logger.log_metrics({"scaled_step": self.factor * trainer.global_step})


def list_terminations(result):
    return [(stage["name"], stage["termination"]) for stage in result["stages"]]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([*SMALL, "steps=4"], [("melt", "step_budget")]),
        ([*SMALL, "optimizer.floor=1e-3"], [("melt", "loss_floor")]),
        ([*SMALL, "optimizer.patience=2", "optimizer.gain=1e-9"], [("melt", "loss_plateau")]),
        ([*SMALL, "trainer.max_time=00:00:00:00"], [("melt", "time_limit")]),
        ([*SMALL, "steps=4", "model.refine=[4]"], [("melt", "step_budget")] * 2),
        (["problem=duffing", "problem.simulation.runs=2"], [("shoot", "noise_level")]),
    ],
    ids=str,
)
def test_each_stage_records_its_termination(overrides, expected, tmp_path):
    result = run_single_seed(compose_test_config(*overrides), tmp_path)
    assert list_terminations(result) == expected
    assert sum(stage["steps"] for stage in result["stages"]) == result["steps"]


@pytest.mark.parametrize(
    ("lightning_overrides", "overrides"),
    [
        (["trainer.max_steps=7"], ["steps=7"]),
        (["+trainer.max_steps=-1", "+trainer.devices=2", "callbacks=none"], []),
        (["trainer.precision=32"], ["trainer.precision=32-true"]),
        (["optimizer=adam", "trainer.gradient_clip_val=2"], ["optimizer=adam", "optimizer.clip=2"]),
    ],
    ids=str,
)
def test_a_trainer_key_is_the_same_experiment_as_its_equivalent(lightning_overrides, overrides):
    configs = compose_config("eop", lightning_overrides), compose_config("eop", overrides)
    assert identify_config(configs[0]) == identify_config(configs[1])
    assert identify_config(configs[0]) != identify_config(compose_config("eop", ["steps=8"]))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.max_epochs=3"], "set steps"),
        (["+trainer.max_epochs=3"], "set steps"),
        (["+trainer.strategy=ddp"], "hydra/launcher=slurm"),
        (["trainer.gradient_clip_val=1"], "optimizer=adam"),
        (["trainer.precision=16"], "trainer.precision=16.*32-true"),
        (["trainer.max_time=soon"], "trainer.max_time=soon"),
        (["+callbacks.x._target_=os.system"], "subclass of .*Callback"),
        (["callbacks=early_stopping", "+callbacks.early_stopping.delay=3"], "delay"),
        (["callbacks=early_stopping", "callbacks.early_stopping.monitor=rel_l2"], "exact solution"),
        (["callbacks=early_stopping", "callbacks.early_stopping.monitor=val_loss"], "loss/"),
    ],
    ids=str,
)
def test_an_unsupported_setting_names_its_replacement(overrides, message):
    with pytest.raises(kanlab.UserError, match=message):
        kanlab.solve_problem("melting", overrides)


def test_devices_limit_the_workers_and_callbacks_get_one_seed_each(tmp_path):
    def create_test_plan(*overrides):
        config = compose_test_config("problem=duffing", "seed=[0,1,2,3]", "stack=4", *overrides)
        return create_plan([Request(config)], tmp_path)

    plan = create_test_plan("trainer.devices=1")
    assert plan.worker_count == 1 and [job.seeds for job in plan.jobs] == [(0, 1, 2, 3)]
    assert len(create_test_plan("callbacks=early_stopping").jobs) == 4


def test_configured_callbacks_stop_save_and_log(tmp_path):
    config = compose_test_config(
        *SMALL,
        "callbacks=[early_stopping,model_checkpoint]",
        "callbacks.early_stopping.min_delta=1e9",
        "callbacks.early_stopping.patience=1",
        "+callbacks.counter={_target_:test_lightning.StepCounter,factor:2}",
    )
    result = run_single_seed(config, tmp_path)
    assert result["steps"] == 20 and list_terminations(result) == [("melt", "trainer_stop")]
    history = pd.read_csv(next(tmp_path.rglob("history.csv"))).set_index("step")
    assert history["callback/scaled_step"][10] == 2 * 9
    (path,) = tmp_path.rglob("*.ckpt")
    assert torch.load(path)["global_step"] == 20


def test_a_users_callback_cannot_stop_on_an_exact_error(tmp_path):
    module = kanlab.create_module("melting", SMALL[1:])
    stopping = pl.callbacks.EarlyStopping("loss", min_delta=1e9, patience=1)
    trainer = pl.Trainer(default_root_dir=tmp_path, callbacks=[stopping], accelerator="cpu")
    trainer.fit(module)
    assert trainer.global_step == 20 and "loss/heat" in trainer.callback_metrics
    assert "rel_l2" not in trainer.callback_metrics


def read_logged_losses(directory, backend):
    if backend == "csv":
        table = pd.read_csv(directory / "csv" / "metrics.csv")
        return table["loss"].dropna().tolist(), table["final/rel_l2"].dropna().item()
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    (final,) = events.Scalars("final/rel_l2")
    return [event.value for event in events.Scalars("loss")], final.value


@pytest.mark.parametrize("backend", ["csv", "tensorboard"])
def test_a_file_logger_holds_the_history_once_after_a_rerun(backend, tmp_path):
    for _ in range(2):
        run_single_seed(compose_test_config(*SMALL, "steps=12", f"logger={backend}"), tmp_path)
    directory = next(tmp_path.rglob("result.json")).parent
    losses, final_error = read_logged_losses(directory, backend)
    assert losses == pytest.approx(pd.read_csv(directory / "history.csv")["loss"].tolist())
    assert final_error == pytest.approx(read_results(tmp_path)[0]["metrics"]["rel_l2"])
