"""Jobs under Hydra's launchers: Slurm arrays through submitit, or any launcher's `launch`."""

import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import submitit
from hydra.core.utils import JobStatus
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf
from submitit.core.utils import FailedJobError, FailedSubmissionError

from kanlab.config.schema import Job
from kanlab.errors import UserError
from kanlab.storage.results import RESULT_FILE, record_failure
from kanlab.support import interrupts
from kanlab.support.resources import Allocation, get_local_allocation
from kanlab.sweep import pool
from kanlab.sweep.plan import Plan, replan_job

_DEFAULT_MAX_ARRAY_SIZE = 1001
_QUEUE_POLL_SECONDS = 5
_MEMORY_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def _get_executor_name(launcher: Any) -> str | None:
    """`slurm` or `local` for the submitit launchers, and None for any other."""
    return getattr(launcher, "_EXECUTOR", None)


def _parse_memory_bytes(key: str, value: object) -> int:
    """A size in Slurm's notation, where the default unit is M."""
    if not (match := re.fullmatch(r"(\d+)([KMGT]?)B?", str(value).upper())):
        raise UserError(f"hydra.launcher.{key}={value}: give a size such as 4G or 500M.")
    return int(match[1]) * _MEMORY_UNITS[match[2] or "M"]


def get_allocation(launcher: Any) -> Allocation:
    """What each of the launcher's jobs gets. Unless it is Slurm, that is this machine."""
    local = get_local_allocation()
    if _get_executor_name(launcher) != "slurm":
        return local
    parameters = launcher.params
    core_count = parameters["cpus_per_gpu"] or parameters["cpus_per_task"] or 1
    memory_bytes = int((parameters["mem_gb"] or 0) * _MEMORY_UNITS["G"])
    for key, count in (("mem_per_cpu", core_count), ("mem_per_gpu", 1)):
        if parameters[key]:
            memory_bytes = count * _parse_memory_bytes(key, parameters[key])
    return Allocation(core_count, memory_bytes or local.memory_bytes, is_remote=True)


def run_launched_jobs(jobs: Sequence[Job]) -> None:
    """Run jobs in the process that a launcher started."""
    try:
        with interrupts.defer_signals():
            for job in jobs:
                pool.attempt_job(job, lambda steps, status: None)
    except interrupts.Interrupted:
        if "SLURM_JOB_ID" in os.environ:
            # Slurm kills the job next. Ending first would report a requeued job as failed.
            time.sleep(600)
        raise


class _Task(submitit.helpers.Checkpointable):
    """What a node runs. submitit calls it again after a requeue, and it resumes."""

    def __call__(self, job: Job) -> None:
        run_launched_jobs(replan_job(job))


def _query_slurm(*arguments: str) -> str | None:
    """A Slurm command's output, or None if it failed."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(arguments, text=True, timeout=30, stderr=subprocess.DEVNULL)
    return None


def _get_max_array_size() -> int:
    """The largest array that Slurm accepts. With arrays disabled, jobs go one at a time."""
    settings = _query_slurm("scontrol", "show", "config") or ""
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", settings)
    return max(1, min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE) - 1)


def _create_executor(launcher: Any) -> submitit.AutoExecutor:
    name, parameters = _get_executor_name(launcher), dict(launcher.params)
    if parameters.get("mem_per_cpu") or parameters.get("mem_per_gpu"):
        parameters["mem_gb"] = None  # sbatch rejects --mem beside either of them.
    common_keys = {field.name for field in fields(BaseQueueConf)}
    parameters = {k if k in common_keys else f"{name}_{k}": v for k, v in parameters.items()}
    constructor_keys = parameters.keys() & {"slurm_max_num_timeout"}
    try:
        executor = submitit.AutoExecutor(
            parameters.pop("submitit_folder"),
            name,
            **{key: parameters.pop(key) for key in constructor_keys},
        )
    except RuntimeError as error:
        raise UserError(f"hydra/launcher: {error}") from None
    executor.update_parameters(**parameters)
    return executor


def _record_missing_results(job: Job, reason: str, details: str) -> None:
    missing = [seed for seed in job.seeds if not (job.get_directory(seed) / RESULT_FILE).exists()]
    record_failure(job, missing, f"its job ended without a result: {reason}", details)


@dataclass
class _Submission:
    job: Job
    handle: submitit.Job[None]
    absence_count: int = 0
    """Consecutive polls in which `squeue` did not list it."""

    def has_ended(self) -> bool:
        return self.absence_count > 1 or self.handle.paths.result_pickle.exists()

    def record_outcome(self) -> None:
        handle, paths = self.handle, self.handle.paths
        if paths.result_pickle.exists():
            details = str(handle.exception() or "")  # It does not wait, since the result exists.
            reason = "".join(re.findall(r"^[\w.]+(?:Error|Exception)\b.*", details, re.M)[-1:])
        else:
            details, reason = (handle.stderr() or "")[-10_000:], "it was killed or cancelled"
        _record_missing_results(
            self.job, f"{reason or 'see error.txt'} (job {handle.job_id})", details
        )


def _count_absences(submissions: Sequence[_Submission]) -> None:
    """The queue shows that a killed job has ended, also on a cluster without accounting."""
    queue = _query_slurm("squeue", "--me", "--all", "-r", "-h", "-o", "%i")
    queued_ids = set((queue or "").split())
    for submission in submissions:
        handle = submission.handle
        is_absent = handle.done() if queue is None else handle.job_id not in queued_ids
        submission.absence_count = is_absent * (submission.absence_count + 1)


def _run_with_submitit(jobs: Sequence[Job], launcher: Any, listener: pool.Listener) -> None:
    executor, is_slurm = _create_executor(launcher), _get_executor_name(launcher) == "slurm"
    array_size = _get_max_array_size() if is_slurm else len(jobs)
    arrays = deque(jobs[start : start + array_size] for start in range(0, len(jobs), array_size))
    running: list[_Submission] = []
    is_throttled, next_poll = False, time.monotonic() + _QUEUE_POLL_SECONDS
    try:
        while arrays or running:
            interrupts.raise_if_interrupted()
            if arrays and not (is_throttled and running):
                try:
                    handles = executor.map_array(_Task(), arrays[0])
                    running += map(_Submission, arrays.popleft(), handles, strict=True)
                    is_throttled = False
                    continue
                except (FailedJobError, FailedSubmissionError) as error:
                    interrupts.raise_if_interrupted()  # Ctrl-C also ends sbatch.
                    if not running:
                        raise UserError(f"Slurm refused the submission: {error}") from None
                    is_throttled = True  # A limit on queued jobs may clear when these end.
            time.sleep(0.5)
            if is_slurm and time.monotonic() > next_poll:
                _count_absences(running)
                for submission in running:
                    if submission.handle.paths.stdout.exists():
                        listener.report_progress(
                            submission.job, 0, f"job {submission.handle.job_id} runs"
                        )
                next_poll = time.monotonic() + _QUEUE_POLL_SECONDS
            for ended in [s for s in running if (s.has_ended() if is_slurm else s.handle.done())]:
                ended.record_outcome()
                running.remove(ended)
                listener.report_completion(ended.job)
    finally:
        if is_slurm and running:
            job_ids = {submission.handle.job_id.partition("_")[0] for submission in running}
            if _query_slurm("scancel", *job_ids) is None:
                print(
                    f"Could not cancel the jobs. Run: scancel {' '.join(job_ids)}", file=sys.stderr
                )
        for submission in () if is_slurm else running:
            submission.handle.cancel(check=False)


def _run_with_hydra(plan: Plan, launcher: Any) -> None:
    """Each job composes its config again from overrides, and calls `driver.run_launched`."""
    job_overrides = []
    for job, overrides in zip(plan.jobs, plan.overrides, strict=True):
        figures = "first" if job.figure_seeds else "none"
        job_overrides.append(
            [
                *overrides,
                f"seed=[{','.join(map(str, job.seeds))}]",
                f"stack={len(job.seeds)}",
                f"threads={job.threads}",
                f"figures={'all' if job.config['figures'] == 'all' else figures}",
                *(f"+inputs.{k}='{v}'" for k, v in job.config.get("inputs", {}).items()),
            ]
        )
    with interrupts.raise_on_signals():
        returns = launcher.launch(job_overrides, initial_job_idx=0)
    for job, returned in zip(plan.jobs, returns, strict=True):
        error = returned._return_value if returned.status == JobStatus.FAILED else None
        _record_missing_results(job, repr(error), repr(error))


def launch_jobs(plan: Plan, launcher: Any, listener: pool.Listener) -> None:
    """Run the plan's jobs through a Hydra launcher, and wait until each has a result."""
    print(f"Launching {len(plan.jobs)} jobs", file=sys.stderr)
    for job in plan.jobs:  # An earlier failure must not be read as this attempt's result.
        for seed in job.seeds:
            (job.get_directory(seed) / RESULT_FILE).unlink(missing_ok=True)
    if _get_executor_name(launcher):
        _run_with_submitit(plan.jobs, launcher, listener)
    else:
        _run_with_hydra(plan, launcher)
