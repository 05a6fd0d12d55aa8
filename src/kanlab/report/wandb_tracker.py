"""W&B gets each seed's history as it grows, then its result. It cannot delay or harm training."""

import math
import os
import secrets
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

lazy import wandb

from kanlab.config.schema import (
    Config,
    Job,
    LoggerSettings,
    compute_json_digest,
    get_directory_label,
)
from kanlab.report.tracker import Tracker
from kanlab.storage.results import HISTORY_FILE, Result, read_history
from kanlab.support import files
lazy from kanlab.report.summary import Summary
lazy from kanlab.report.tables import Table

_MARKER_FILE = "wandb.txt"  # Holds a digest of the result and its destination, once it is copied.
_MAX_FAILURES = 2  # After this many runs in a row cannot go online, the others do not try.
_SETTINGS: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "init_timeout": 15,
    "finish_timeout": 20,
    "finish_timeout_raises": True,
}


def is_logged_in() -> bool:
    """Whether W&B finds credentials for its server. This sends no request."""
    return wandb.login(prompt=False, verify=False)


class WandbTracker(Tracker):
    def __init__(self, logger: LoggerSettings, root: Path) -> None:
        super().__init__()
        self.logger, self.root, self.group = logger, root, logger.group or root.name
        self.enabled, self.mode = True, ""
        self.failure_count, self.has_offline_runs, self.owns_service = 0, False, False
        self.open_runs: dict[Path, Any] = {}
        self.failed_runs: set[object] = set()

    def send_result(self, directory: Path) -> None:
        self._copy_with_fallback(directory, partial(self._copy_seed, directory))

    def send_summary(self, summary: Summary) -> None:
        self._copy_with_fallback("summary", partial(self._copy_summary, summary))

    def close(self) -> None:
        super().close()
        if self.enabled and self.has_offline_runs:
            directory = shlex.quote(str(self.root / "wandb"))
            print(f"W&B: offline. To upload: wandb sync {directory}/offline-run-*")

    def finish(self) -> None:
        if self.mode and self.owns_service:
            with suppress(Exception):
                wandb.teardown()

    @cached_property
    def _directory_id(self) -> str:
        """Random, so that an equal sweep in another directory has its own runs."""
        if not (path := self.root / "wandb" / "kanlab_id.txt").exists():
            files.write_atomically(path, secrets.token_hex(8))
        return path.read_text()

    def _connect(self) -> None:
        if self.mode:
            return
        if not os.access(Path.home(), os.W_OK):  # W&B's service would log to the terminal.
            os.environ.setdefault("WANDB_CACHE_DIR", str(self.root / "wandb" / "cache"))
        self.owns_service = wandb.run is None  # A Python caller may have a run of its own.
        settings = wandb.setup(wandb.Settings(root_dir=str(self.root), **_SETTINGS)).settings
        self.mode = mode = settings.mode
        if mode == "online" and not is_logged_in():
            self.mode = "offline"
            if self.owns_service:  # Otherwise W&B's client still sends its own usage metrics.
                settings.mode = "offline"
        self.enabled = mode != "disabled"

    def _copy_with_fallback(self, name: object, copy: Callable[[str], None]) -> None:
        try:
            if self.enabled:
                self._connect()
            if self.enabled and not self._try_online(name, copy):
                copy("offline")
        except Exception as error:
            self.enabled = False
            _report_failure(error, "The results are safe on disk.")

    def _try_online(self, name: object, send: Callable[[str], None]) -> bool:
        """A run that fails once stays offline, since W&B's service keeps its id in use."""
        if self.mode != "online" or name in self.failed_runs:
            return False
        try:
            send("online")
        except Exception as error:
            self.failed_runs.add(name)
            self.failure_count += 1
            self.mode = "offline" if self.failure_count >= _MAX_FAILURES else "online"
            _report_failure(
                error, f"Continuing offline{' for this run' * (self.mode == 'online')}."
            )
            return False
        self.failure_count = 0
        return True

    def _start_run(self, name: str, mode: str, **keys: Any) -> Any:
        """The run with this name. It has the same id in every command on this directory."""
        is_fallback = mode == "offline" and bool(self.failed_runs)
        run = wandb.init(
            id=compute_json_digest([self._directory_id, self.group, name])
            + "-offline" * is_fallback,
            name=name,
            project=self.logger.project,
            entity=self.logger.entity,
            group=self.group,
            dir=self.root,
            mode=mode,  # type: ignore[arg-type]
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            **keys,
        )
        self.has_offline_runs |= mode == "offline"
        return run

    def _send_history(self, directory: Path, config: Config, mode: str) -> Any:
        """Log the rows that the seed's run lacks, and return that run."""
        name = f"{get_directory_label(config)}/seed_{config['seed']}"
        run = self.open_runs.pop(directory, None)
        run = run or self._start_run(name, mode, job_type="seed", config=config)
        next_step = run.step
        for row in read_history(directory) if (directory / HISTORY_FILE).exists() else ():
            if row["step"] >= next_step:
                run.log(row, step=int(row["step"]), commit=True)
        return run

    def send_histories(self, job: Job) -> None:
        def send_history(seed: int, mode: str) -> None:
            directory, config = job.get_directory(seed), job.config | {"seed": seed}
            self.open_runs[directory] = self._send_history(directory, config, mode)

        for seed in job.seeds:
            if self.enabled and (job.get_directory(seed) / HISTORY_FILE).exists():
                self._connect()  # If this fails, the final copy reports it.
                self._try_online(job.get_directory(seed), partial(send_history, seed))

    def _copy_seed(self, directory: Path, mode: str) -> None:
        result, marker_path, logger = Result.read(directory), directory / _MARKER_FILE, self.logger
        identity = compute_json_digest(
            [logger.project, logger.entity, self.group, result.model_dump()]
        )
        if marker_path.exists() and marker_path.read_text() == identity:
            return
        run = self._send_history(directory, result.config, mode)
        if images := {
            f"figures/{p.stem}": wandb.Image(p) for p in sorted(directory.glob("figures/*.png"))
        }:
            run.log(images)
        summary_fields = result.model_dump(
            include={"status", "reason", "parameters", "steps", "train_seconds", "formula"}
        )
        run.tags = (result.status,)
        run.summary.update(summary_fields | result.metrics | {"not_ok": int(result.status != "ok")})
        run.finish(int(result.has_no_solution))
        files.write_atomically(marker_path, identity)

    def _copy_summary(self, summary: Summary, mode: str) -> None:
        run = self._start_run("summary", mode, job_type="summary")
        logged: dict[str, Any] = {
            f"summary/{path.stem}": wandb.Image(path) for path in summary.figures
        }
        for name, table in summary.tables.items():
            logged[f"tables/{name}"] = _attach_table(run, name, table)
        run.log(logged)
        intervals = {
            f"intervals/{line.group.name}/{line.metric}/{statistic}_{part}": value
            for line in summary.primary_summaries
            for statistic, estimate in line.estimates.items()
            for part, value in estimate._asdict().items()
            if math.isfinite(value)
        }
        run.summary.update(intervals | {"comparisons": summary.sentences})
        run.finish()


def _report_failure(error: Exception, consequence: str) -> None:
    cause = (str(error) or repr(error)).splitlines()[0].rstrip(".")
    print(f"W&B failed: {cause}. {consequence}", file=sys.stderr)


def _attach_table(run: Any, name: str, table: Table) -> dict[str, Any]:
    """A table as a file of the run. Logged plainly, it would point outside the run's directory."""
    rows = [[None if cell != cell else cell for cell in row] for row in table.rows]
    wandb.Table.MAX_ROWS = max(wandb.Table.MAX_ROWS, len(rows))  # Past it, rows are dropped.
    media = wandb.Table(list(table.header), rows, allow_mixed_types=True)
    media.bind_to_run(run, f"tables/{name}", 0)
    return dict(media.to_json(run))
