"""One job: fit a stack under a Lightning Trainer, then write each seed's result."""

import gc
import itertools
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from operator import getitem

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint, ProgressBar, Timer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from threadpoolctl import ThreadpoolController

from kanlab.config.schema import Job
from kanlab.core.problem import Problem
from kanlab.core.stage import Termination
from kanlab.errors import UserError
from kanlab.support import interrupts
from kanlab.training.callbacks import (
    CheckpointWriter,
    HistoryLogger,
    HistoryWriter,
    ProgressReporter,
    SignalCheck,
    create_user_callbacks,
)
from kanlab.training.checkpoints import read_snapshot, write_checkpoints
from kanlab.training.memory import keep_freed_memory
from kanlab.training.module import ProblemModule
from kanlab.training.outputs import ProgressCallback, write_results
from kanlab.training.threads import limit_threads


def _check_inputs(job: Job, problem: Problem) -> None:
    """The digests name the job's directory, so it must not train on other content."""
    for key, digest in problem.get_input_digests().items():
        if job.config.get("inputs", {}).get(key, digest) != digest:
            path = reduce(getitem, key.split("."), job.config["problem"])
            raise UserError(
                f"problem.{key}={path}: the file changed after the command "
                "started. Restore it, or run the command again to train on its new content."
            )


@contextmanager
def _silence_lightning() -> Iterator[None]:
    with warnings.catch_warnings(), ExitStack() as stack:
        for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        yield


def _create_trainer(
    job: Job, module: ProblemModule, timer: Timer, report_progress: ProgressCallback
) -> Trainer:
    settings, loop, gpus = module.factory.settings, module.loop, module.factory.list_gpus()
    callbacks = create_user_callbacks(settings.callbacks)
    return Trainer(
        accelerator="cuda" if gpus else "cpu",
        devices=[gpus[job.worker_index % len(gpus)]] if gpus else 1,
        precision=settings.trainer_settings.precision,
        max_epochs=-1,
        default_root_dir=job.get_directory(job.seeds[0]),
        callbacks=[
            SignalCheck(),
            CheckpointWriter(job, loop),
            ProgressReporter(loop, report_progress),
            HistoryWriter(job, loop),
            *[timer] * (timer.time_remaining() is not None),
            *callbacks,
        ],
        plugins=[LightningEnvironment()],  # On Slurm, only submitit may requeue.
        logger=HistoryLogger(loop) if callbacks else False,
        enable_checkpointing=any(isinstance(item, ModelCheckpoint) for item in callbacks),
        enable_progress_bar=any(isinstance(item, ProgressBar) for item in callbacks),
        enable_model_summary=False,
    )


def _fit_module(job: Job, module: ProblemModule, report_progress: ProgressCallback) -> None:
    """Train until the stack is finished or should be split."""
    loop, timer = module.loop, Timer(module.factory.settings.trainer_settings.time_limit)
    with _silence_lightning():
        try:
            _create_trainer(job, module, timer, report_progress).fit(module)
        except SIGTERMException:  # Lightning would exit with status 0.
            interrupts.raise_if_interrupted()
            raise
    if not loop.should_split:
        is_timed_out = (remaining := timer.time_remaining()) is not None and remaining <= 0
        loop.stop(Termination.TIME_LIMIT if is_timed_out else Termination.TRAINER_STOP)


def _run_stack(job: Job, report_progress: ProgressCallback) -> list[Sequence[int]]:
    """Returns the smaller stacks in which the seeds must resume from their checkpoints."""
    module = ProblemModule(job.config | {"threads": None}, job.seeds, read_snapshot(job))
    _check_inputs(job, module.factory.problem)
    try:
        _fit_module(job, module, report_progress)
    except torch.OutOfMemoryError:
        if len(job.seeds) == 1:
            raise
        return list(itertools.batched(job.seeds, math.ceil(len(job.seeds) / 2), strict=False))
    if (loop := module.loop).is_finished:
        write_results(job, module.factory, loop, report_progress)
        return []
    write_checkpoints(job, loop.create_snapshot())
    is_active = loop.state.counters["is_active"]
    return [list(itertools.compress(job.seeds, mask)) for mask in (~is_active, is_active)]


def run_job(job: Job, report_progress: ProgressCallback) -> None:
    keep_freed_memory()
    with limit_threads(job.threads, ThreadpoolController()):
        stacks = _run_stack(job, report_progress)
    for seeds in stacks:
        gc.collect()  # The Trainer's cycles hold the last stack's memory.
        run_job(replace(job, seeds=tuple(seeds)), report_progress)
