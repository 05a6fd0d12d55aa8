"""The callbacks of a command's run: kanlab's own, and those of the `callbacks` config group."""

import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from kanlab.config.registry import resolve_component
from kanlab.config.schema import Config, Job
from kanlab.errors import UserError
from kanlab.storage.results import write_history
from kanlab.support import interrupts
from kanlab.training.checkpoints import write_checkpoints
from kanlab.training.loop import TrainingLoop
from kanlab.training.outputs import ProgressCallback
from kanlab.training.state import Snapshot

_SNAPSHOT_SECONDS, _SAVE_SECONDS, _HISTORY_SECONDS, _PROGRESS_SECONDS = 0.5, 5, 1, 0.2


class _Schedule:
    """Runs a task at most every `interval` seconds, and for at most `max_load` of the time."""

    def __init__(self, interval: float, max_load: float, is_due_at_start: bool = False) -> None:
        self.interval, self.max_load = interval, max_load
        self.due_time = -math.inf if is_due_at_start else time.monotonic() + interval

    def run_if_due(self, task: Callable[[], None]) -> None:
        if (now := time.monotonic()) > self.due_time:
            task()
            self.due_time = now + max(self.interval, (time.monotonic() - now) / self.max_load)


class SignalCheck(Callback):
    def on_train_batch_start(self, *_: Any) -> None:
        interrupts.raise_if_interrupted()


class CheckpointWriter(Callback):
    """Keeps a recent snapshot in memory, and saves it periodically and on any exception."""

    def __init__(self, job: Job, loop: TrainingLoop) -> None:
        self.job, self.loop = job, loop
        self.snapshot: Snapshot | None = None
        self.snapshots = _Schedule(_SNAPSHOT_SECONDS, 0.01, is_due_at_start=True)
        self.saves = _Schedule(_SAVE_SECONDS, 0.01)

    def _update_snapshot(self) -> None:
        self.snapshot = self.loop.create_snapshot()

    def _save_snapshot(self) -> None:
        if self.snapshot is not None:
            write_checkpoints(self.job, self.snapshot)

    def on_train_batch_end(self, *_: Any) -> None:
        if self.loop.is_between_batches:
            self.snapshots.run_if_due(self._update_snapshot)
            self.saves.run_if_due(self._save_snapshot)

    def on_exception(self, *_: Any) -> None:
        self._save_snapshot()


class HistoryWriter(Callback):
    """Rewrites each history.csv during training. The driver streams those files to its logger."""

    def __init__(self, job: Job, loop: TrainingLoop) -> None:
        self.job, self.loop, self.schedule = job, loop, _Schedule(_HISTORY_SECONDS, 0.02)

    def _write_histories(self) -> None:
        for seed, log in zip(self.job.seeds, self.loop.state.logs, strict=True):
            write_history(self.job.get_directory(seed), log.history)

    def on_train_batch_end(self, *_: Any) -> None:
        self.schedule.run_if_due(self._write_histories)


class ProgressReporter(Callback):
    def __init__(self, loop: TrainingLoop, report_progress: ProgressCallback) -> None:
        self.loop, self.report_progress = loop, report_progress
        self.schedule = _Schedule(_PROGRESS_SECONDS, 1, is_due_at_start=True)

    def _report(self) -> None:
        loop, counters = self.loop, self.loop.state.counters
        loss = loop.get_loss_metrics()["loss"][counters["is_active"].argmax()]
        status = f"{loop.stage.name}, loss {loss:.1e}"
        self.report_progress(int(counters["step_count"].max()), status)

    def on_train_batch_end(self, *_: Any) -> None:
        if not self.loop.is_finished:
            self.schedule.run_if_due(self._report)


class HistoryLogger(Logger):
    """Adds what a user's callbacks log to the history's next row, as `callback/<name>`."""

    name, version = "history", ""

    def __init__(self, loop: TrainingLoop) -> None:
        super().__init__()
        self.loop = loop

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if "loss" not in metrics:  # The module's own metrics are in the history already.
            names = metrics.keys() - {"epoch"}
            self.loop.extra_metrics |= {f"callback/{n}": float(metrics[n]) for n in sorted(names)}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """result.json holds the config."""


def create_user_callbacks(blocks: Mapping[str, Config | None] | None) -> list[Callback]:
    """Instantiate the `callbacks` block. A null entry disables that callback."""
    callbacks, enabled = [], {name: block for name, block in (blocks or {}).items() if block}
    targets = (str(block.get("_target_")) for block in enabled.values())
    has_own_metrics = any(not target.startswith("pytorch_lightning.") for target in targets)
    for name, block in enabled.items():
        key, arguments = f"callbacks.{name}", dict(block)
        create = resolve_component(key, str(arguments.pop("_target_", "")), Callback)
        monitor = arguments.get("monitor")
        if monitor and not has_own_metrics and not re.fullmatch(r"loss(/\w+)?", str(monitor)):
            raise UserError(
                f"{key}.monitor={monitor}: monitor loss or loss/<term>. There is no validation "
                "loop, and errors against an exact solution never affect training."
            )
        try:
            callbacks.append(create(**arguments))
        except (TypeError, ValueError, ImportError, MisconfigurationException) as error:
            raise UserError(f"{key}: {error}") from None
    return callbacks
