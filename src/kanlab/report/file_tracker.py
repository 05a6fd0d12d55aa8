"""Lightning's CSV and TensorBoard loggers, with one log in each seed's directory."""

import sys
from pathlib import Path
from typing import Literal

lazy from lightning_fabric.loggers import CSVLogger, Logger, TensorBoardLogger

from kanlab.config.schema import Job
from kanlab.report.tracker import Tracker
from kanlab.storage.results import HISTORY_FILE, Result, read_history

_OUTPUT_PATTERNS = {"csv": "metrics.csv", "tensorboard": "events.out.tfevents.*"}


class _OpenLog:
    def __init__(self, logger: Logger) -> None:
        self.logger, self.next_step = logger, 0


class FileTracker(Tracker):
    """A log is derived from history.csv and result.json, so each command rewrites it whole."""

    def __init__(self, backend: Literal["csv", "tensorboard"]) -> None:
        super().__init__()
        self.backend = backend
        self._open_logs: dict[Path, _OpenLog] = {}
        self._finished_directories: set[Path] = set()

    def _open_log(self, directory: Path) -> _OpenLog:
        for path in (directory / self.backend).glob(_OUTPUT_PATTERNS[self.backend]):
            path.unlink()
        if self.backend == "csv":
            return _OpenLog(CSVLogger(directory, self.backend, "", flush_logs_every_n_steps=10**9))
        return _OpenLog(TensorBoardLogger(directory, self.backend, "", default_hp_metric=False))

    def _send_history(self, directory: Path) -> _OpenLog:
        if directory not in self._open_logs:
            self._open_logs[directory] = self._open_log(directory)
        log = self._open_logs[directory]
        for row in read_history(directory) if (directory / HISTORY_FILE).exists() else ():
            if (step := int(row.pop("step"))) >= log.next_step:
                log.logger.log_metrics(row, step)
                log.next_step = step + 1
        return log

    def send_histories(self, job: Job) -> None:
        for directory in map(job.get_directory, job.seeds):
            if (directory / HISTORY_FILE).exists():
                self._send_history(directory).logger.save()

    def send_result(self, directory: Path) -> None:
        if directory in self._finished_directories:
            return
        self._finished_directories.add(directory)
        try:
            result, logger = Result.read(directory), self._send_history(directory).logger
            metrics = {f"final/{k}": v for k, v in result.metrics.items() if v is not None}
            logger.log_metrics(metrics | {"final/not_ok": int(result.status != "ok")}, result.steps)
            logger.finalize(result.status)
            del self._open_logs[directory]
        except Exception as error:
            print(f"logger={self.backend} failed: {error}. {directory} is intact.", file=sys.stderr)
