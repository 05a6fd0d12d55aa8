"""The driver's thread that sends stored histories and results to a logger."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from kanlab.config.schema import Job
from kanlab.support import interrupts
lazy from kanlab.report.summary import Summary

_STREAM_SECONDS = 1


class Tracker:
    """Reads only stored files, so a logger needs no worker and cannot delay or fail one.

    A subclass implements the `send_` methods and `finish`, which run in the tracker's thread. This
    class sends nothing, which is `logger=none`.
    """

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._streams: dict[Path, tuple[Future[None], float]] = {}
        """By each job's first directory, its last streaming task and when that was queued."""

    def send_histories(self, job: Job) -> None:
        """Send the new rows of the running seeds' histories."""

    def send_result(self, directory: Path) -> None:
        """Send a finished seed, unless that has been done."""

    def send_summary(self, summary: Summary) -> None:
        """Send a sweep's statistics and figures."""

    def finish(self) -> None:
        """Release the logger's resources."""

    def queue_histories(self, job: Job) -> None:
        """Calls within `_STREAM_SECONDS` of the last one for this job are ignored."""
        key, now = job.get_directory(job.seeds[0]), time.monotonic()
        task, queued_time = self._streams.get(key, (None, -math.inf))
        if now > queued_time + _STREAM_SECONDS and (task is None or task.done()):
            self._streams[key] = self._executor.submit(self.send_histories, job), now

    def queue_results(self, directories: Iterable[Path]) -> None:
        for directory in directories:
            self._executor.submit(self.send_result, directory)

    def queue_summary(self, summary: Summary) -> None:
        self._executor.submit(self.send_summary, summary)

    def wait_until_sent(self) -> None:
        last_task = self._executor.submit(self.finish)
        while not wait([last_task], 0.2).done:
            interrupts.raise_if_interrupted()

    def close(self) -> None:
        """Drop the queued tasks without waiting. A rerun sends their results."""
        self._executor.shutdown(wait=False, cancel_futures=True)
