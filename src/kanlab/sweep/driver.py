"""A command from start to end: plan, run, log, summarise and set the exit status."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kanlab.config.schema import Config, Job, LoggerSettings
from kanlab.errors import UserError
from kanlab.report.file_tracker import FileTracker
from kanlab.report.tracker import Tracker
from kanlab.report.wandb_tracker import WandbTracker
from kanlab.storage.results import Result
from kanlab.support import files, interrupts
from kanlab.sweep import display, pool
from kanlab.sweep.plan import Plan, Request, create_plan
lazy from kanlab.report.summary import write_summary
lazy from kanlab.sweep import launchers

_RESUME_HEADER = "# Resumes a kanlab command.\n"
# Format 1's script has no header, but ends with the directory's override.
_RESUME_SIGNATURE = _RESUME_HEADER.encode() + rb"|cd .*\n.*hydra\.(run|sweep)\.dir=.*\n\Z"


class _Listener(display.Progress):
    def __init__(self, plan: Plan, tracker: Tracker) -> None:
        total, remaining_count = len(plan.directories), sum(len(job.seeds) for job in plan.jobs)
        steps = plan.jobs[0].config["steps"] if total == remaining_count == 1 else None
        super().__init__(total, total - remaining_count, steps)
        self.tracker = tracker

    def report_progress(self, job: Job, steps: int, status: str) -> None:
        super().report_progress(job, steps, status)
        self.tracker.queue_histories(job)

    def report_completion(self, job: Job) -> None:
        super().report_completion(job)
        self.tracker.queue_results(map(job.get_directory, job.seeds))


def _create_tracker(logger: LoggerSettings, root: Path) -> Tracker:
    if not logger.enabled:
        return Tracker()
    return WandbTracker(logger, root) if logger.backend == "wandb" else FileTracker(logger.backend)


@contextmanager
def _lock_directory(root: Path, config: Config) -> Iterator[Tracker]:
    """Lock the directory against other commands, defer signals, and start the tracker."""
    root.mkdir(parents=True, exist_ok=True)
    lock = FileLock(files.select_output_path(root / ".lock", rb"\Z"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(f"{root} is in use by another command. Wait, or choose another.") from None
    try:
        with (
            interrupts.defer_signals(),
            closing(_create_tracker(LoggerSettings(**config["logger"]), root)) as tracker,
        ):
            yield tracker
            tracker.wait_until_sent()
    finally:
        lock.release()


@contextmanager
def _run_resumably(root: Path, config: Config, command: str) -> Iterator[Tracker]:
    """Lock the directory, and print the resume command if the work is interrupted."""
    try:
        with _lock_directory(root, config) as tracker:
            script_path = files.select_output_path(root / "resume.sh", _RESUME_SIGNATURE)
            files.write_atomically(
                script_path, f"{_RESUME_HEADER}cd {shlex.quote(os.getcwd())}\n{command}\n"
            )
            yield tracker
    except interrupts.Interrupted, OSError:
        print(f"\nStopped. Nothing finished is lost. To resume, run:\n{command}", file=sys.stderr)
        raise


def _exit_on_failure(results: dict[Path, Result]) -> None:
    if any(result.has_no_solution for result in results.values()):
        sys.exit(1)


def run_single(config: Config, root: Path, command: str) -> None:
    """Run a command without -m. `command` is the text that resumes it."""
    plan = create_plan([Request(config)], root)
    with _run_resumably(root, config, command) as tracker:
        shown_seeds = set[int]()

        def show_result(result: Result, directory: Path) -> None:
            shown_seeds.add(result.seed)
            with suppress(BrokenPipeError):  # The result is not yet written.
                listener.print_text(display.format_result(result, directory))

        with closing(_Listener(plan, tracker)) as listener:
            for job in plan.jobs:
                pool.attempt_job(
                    replace(job, show_result=show_result), partial(listener.report_progress, job)
                )
                listener.report_completion(job)
        results = {directory: Result.read(directory) for directory in plan.directories}
        for directory, result in results.items():
            if result.seed not in shown_seeds or result.status == "failed":
                print(display.format_result(result, directory), flush=True)
        tracker.queue_results(plan.directories)
    _exit_on_failure(results)


def run_quietly(config: Config, root: Path) -> Path:
    """One seed for a Python caller, without a progress bar or a table. Returns its directory."""
    plan = create_plan([Request(config)], root)
    try:
        with _lock_directory(root, config) as tracker:
            for job in plan.jobs:
                pool.attempt_job(job, lambda *_, job=job: tracker.queue_histories(job))
            tracker.queue_results(plan.directories)
    except interrupts.Interrupted as interruption:
        signal.raise_signal(interruption.number)  # The caller's own handler is back in place.
        raise KeyboardInterrupt from None
    return plan.directories[0]


def execute_sweep(
    requests: Sequence[Request], root: Path, command: str, launcher: Any = None
) -> None:
    """Run a command with -m: through the Hydra `launcher`, or else on this machine's cores."""
    plan = create_plan(requests, root, launcher and launchers.get_allocation(launcher))
    print(f"Sweep directory: {root}", file=sys.stderr)
    with _run_resumably(root, requests[0].config, command) as tracker:
        with closing(_Listener(plan, tracker)) as listener:
            if launcher is None:
                pool.run_jobs(plan.jobs, plan.worker_count, listener)
            elif plan.jobs:
                launchers.launch_jobs(plan, launcher, listener)
        tracker.queue_results(plan.directories)
        results = {directory: Result.read(directory) for directory in plan.directories}
        summary = write_summary([root], root, requests[0].config.get("labels"))
        print(
            summary.text,
            display.format_status_counts(results),
            f"Summary: {summary.page_path}",
            sep="\n",
        )
        tracker.queue_summary(summary)
    _exit_on_failure(results)


def run_launched(config: Config, root: Path) -> None:
    """One stack of a sweep, in a job that a launcher started."""
    launchers.run_launched_jobs(create_plan([Request(config)], root).jobs)
