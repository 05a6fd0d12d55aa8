"""Worker processes that are isolated from each other's crashes and exit with the driver.

In the standard pools, one killed worker breaks the pool, and workers outlive a killed parent.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from kanlab.config.schema import Job
from kanlab.storage.results import record_failure
from kanlab.support import interrupts
lazy from kanlab.training.run import run_job

_SHUTDOWN_TIMEOUT = 10  # Seconds for a worker to save, before it is killed.


class Listener(Protocol):
    def report_progress(self, job: Job, steps: int, status: str) -> None: ...

    def report_completion(self, job: Job) -> None: ...


def attempt_job(job: Job, report: Callable[[int, str], None]) -> None:
    """Run a job in this process. If it raises, its seeds have failed."""
    try:
        run_job(job, report)
    except Exception as error:
        record_failure(job, job.seeds, error)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    wait([parent.sentinel])
    os._exit(1)


def _run_worker(connection: Connection) -> None:
    gc.set_threshold(20_000)  # As in `cli.main`.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(interrupts.Interrupted, EOFError, BrokenPipeError), interrupts.defer_signals():
        while job := connection.recv():
            try:
                attempt_job(job, lambda steps, status: connection.send((steps, status)))
                connection.send(None)
            except OSError as error:
                connection.send(error)
    os._exit(0)  # Everything is written, and unloading torch would take a second.


class _Worker:
    def __init__(self, job: Job, index: int) -> None:
        self.index = index
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        self.process = context.Process(target=_run_worker, args=(child_connection,), daemon=True)
        # The child inherits the ignored SIGINT, so one cannot kill it during start-up.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        self.process.start()
        signal.signal(signal.SIGINT, handler)
        child_connection.close()
        self.submit_job(job)

    def submit_job(self, job: Job) -> None:
        self.job = job
        with suppress(BrokenPipeError):  # `receive_message` detects the exit.
            self.connection.send(replace(job, worker_index=self.index))

    def receive_message(self) -> Any:
        """A progress tuple, None for a finished job, an OSError, or a description of the exit."""
        try:
            return self.connection.recv()
        except EOFError, ConnectionError:
            self.process.join()
            return (
                f"its process ended with status {self.process.exitcode}; -9 often means no memory"
            )


def run_jobs(jobs: Sequence[Job], worker_count: int, listener: Listener) -> None:
    pending = list(reversed(jobs))
    active_workers: dict[Any, _Worker] = {}
    try:
        while pending or active_workers:
            while pending and len(active_workers) < worker_count:
                free_indices = {*range(worker_count)} - {w.index for w in active_workers.values()}
                worker = _Worker(pending.pop(), min(free_indices))
                active_workers[worker.connection] = worker
            ready = wait(list(active_workers), timeout=0.2)
            interrupts.raise_if_interrupted()
            for worker in [active_workers[connection] for connection in ready]:
                job, message = worker.job, worker.receive_message()
                if isinstance(message, tuple):
                    listener.report_progress(job, *message)
                    continue
                if message is not None:
                    record_failure(job, job.seeds, message)
                if message is None and pending:
                    worker.submit_job(pending.pop())
                else:
                    active_workers.pop(worker.connection).connection.close()
                listener.report_completion(job)
    finally:
        for worker in active_workers.values():
            worker.process.terminate()
        for process in multiprocessing.active_children():
            process.join(_SHUTDOWN_TIMEOUT)
            process.kill()
