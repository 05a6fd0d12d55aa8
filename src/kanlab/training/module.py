"""The LightningModule that the command line and a user's own Trainer both fit."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule
from threadpoolctl import ThreadpoolController
from torch import Tensor

from kanlab.config.schema import Config, Job, identify_config
from kanlab.core.solution import Solution
from kanlab.core.stage import Termination
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory
from kanlab.loading.solutions import open_new_solution
from kanlab.support import files
from kanlab.training.loop import TrainingLoop
from kanlab.training.outputs import write_results
from kanlab.training.state import Snapshot
from kanlab.training.threads import limit_threads

_SNAPSHOT_KEY = "kanlab_snapshot"
_EPOCH_STEPS = 10  # Times the optimiser's `pace`.


class _ClosureOptimizer(torch.optim.Optimizer):
    """Lightning counts this optimiser's steps. The closure updates the weights."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__([{"params": list(parameters)}], {})  # The list may be empty.

    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        assert closure is not None
        closure()


class ProblemModule(LightningModule):
    """A problem and an architecture. It samples its own batches, and stops the Trainer when done.

    `loss` and each `loss/<term>` go to callbacks and loggers. Errors against an exact solution go
    to loggers only, so that no callback can stop on them. Both describe the first seed.

    Args:
        config: A resolved config.
        seeds: The stack. The default is the config's seed alone.
        snapshot: A training state to resume from.
    """

    def __init__(
        self, config: Config, seeds: Sequence[int] | None = None, snapshot: Snapshot | None = None
    ) -> None:
        super().__init__()
        self.save_hyperparameters({"config": config})
        self.automatic_optimization = False
        self.config, self.factory, self._snapshot = config, ComponentFactory(config), snapshot
        self.loop = self._create_loop(seeds or [config["seed"]])
        self.method = self.loop.method
        self._thread_controller = ThreadpoolController()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # Set twice per hook; torch's checks cost 3% of a fast step.
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def _create_loop(self, seeds: Sequence[int]) -> TrainingLoop:
        factory = self.factory
        method, optimizer = factory.create_method(seeds), factory.create_optimizer()
        return TrainingLoop(method, optimizer, factory.problem.compute_validation_metrics)

    def _limit_threads(self) -> AbstractContextManager[None]:
        return limit_threads(self.config["threads"], self._thread_controller)

    def train_dataloader(self) -> range:
        return range(_EPOCH_STEPS * self.loop.optimizer.pace)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return _ClosureOptimizer(self.parameters())

    def on_train_start(self) -> None:
        trainer, loop = self.trainer, self.loop
        if trainer.world_size > 1:
            raise UserError(
                f"Trainer(devices={trainer.world_size}): one seed trains on one device."
            )
        if trainer.precision not in ("32-true", "64-true"):
            raise UserError(
                f"Trainer(precision={trainer.precision}): set trainer.precision in overrides."
            )
        self.method.to(self.factory.dtype)
        # The weights are on their device only now, and the rest of the state must follow them.
        if self._snapshot is not None:
            loop.restore_snapshot(self._snapshot)
            self._snapshot = None
        elif not loop.state.has_started:
            with self._limit_threads():
                loop.start()
        elif self.device.type != "cpu":
            loop.restore_snapshot(loop.create_snapshot())

    def on_train_batch_start(self, *_: Any) -> int | None:
        self.trainer.should_stop |= self.loop.is_finished
        return -1 if self.loop.is_finished else None

    def training_step(self, batch: int, batch_index: int) -> None:
        loop, trainer = self.loop, self.trainer
        with self._limit_threads():
            self.optimizers().step(closure=loop.take_step)  # type: ignore[union-attr]
            self._log_metrics()
            loop.update_phase()
        trainer.should_stop |= loop.is_finished or loop.should_split

    def _log_metrics(self) -> None:
        """Logging costs more than a small network's step, so most steps skip it."""
        loop, trainer, step = self.loop, self.trainer, self.global_step
        is_due = step % max(1, trainer.log_every_n_steps) == 0  # type: ignore[attr-defined]
        is_due |= step == trainer.max_steps or not loop.state.counters["is_active"].any()
        if not (is_due or step == 1 or trainer.is_last_batch):
            return
        metrics = {name: float(values[0]) for name, values in loop.get_loss_metrics().items()}
        for name, value in metrics.items():
            self.log(name, value, prog_bar=name == "loss", logger=False, batch_size=1)
        if is_due and self.loggers:
            metrics |= {name: float(v[0]) for name, v in loop.compute_validation_metrics().items()}
            for logger in self.loggers:
                logger.log_metrics(metrics | {"epoch": self.current_epoch}, step - 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.loop.state.has_started:
            content = bytearray(files.serialize_arrays(self.loop.create_snapshot()))
            checkpoint[_SNAPSHOT_KEY] = torch.frombuffer(content, dtype=torch.uint8).clone()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored_config = checkpoint["hyper_parameters"]["config"]
        if identify_config(stored_config) != identify_config(self.config):
            raise UserError(
                "ckpt_path: the checkpoint belongs to another problem or other settings."
            )
        if _SNAPSHOT_KEY in checkpoint:
            content = checkpoint[_SNAPSHOT_KEY].cpu().numpy().tobytes()
            self.loop.restore_snapshot(files.parse_arrays(content))

    def get_solution(self) -> Solution:
        """The verified solution at the current weights, as `solve_problem` returns it.

        Training can continue afterwards.
        """
        seed = self.method.seeds[0]
        with tempfile.TemporaryDirectory() as directory, self._limit_threads():
            loop, job = self._create_loop([seed]), Job(self.config, (seed,), Path(directory))
            if self.loop.state.has_started:
                loop.restore_snapshot(self.loop.create_snapshot())
            loop.stop(Termination.TRAINER_STOP)
            write_results(job, self.factory, loop, lambda step_count, status: None)
            return open_new_solution(job.get_directory(seed))
