"""Terminal output: one progress bar, then a short table."""

import sys
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from tqdm import tqdm

from kanlab.config.schema import Job
from kanlab.storage.results import Result


class _Bar(tqdm):
    _lock = threading.RLock()  # tqdm's default is a semaphore, which an interrupted exit leaks.


class Progress:
    """Counts steps for one run and seeds for many."""

    def __init__(self, total: int, finished_count: int, steps: int | None) -> None:
        self.counts_steps, self.is_solving_reference = steps is not None, False
        counts = "{n:.0f}/{total} " + ("steps at most" if self.counts_steps else "seeds")
        self.bar = _Bar(
            total=steps if self.counts_steps else total,
            initial=finished_count,
            bar_format="{bar:24}| " + counts + " [{elapsed}{postfix}]",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            miniters=0,
            leave=False,
        )

    def report_progress(self, job: Job, steps: int, status: str) -> None:
        self.bar.set_postfix_str(
            status if self.counts_steps or not steps else f"step {steps}, {status}", refresh=False
        )
        self.bar.update(steps - self.bar.n if self.counts_steps else 0)
        if status.startswith("reference") and not self.is_solving_reference:
            self.is_solving_reference = True  # Its start shows at once, in a log file too.
            self.bar.refresh()

    def report_completion(self, job: Job) -> None:
        self.bar.update(0 if self.counts_steps else len(job.seeds))

    def print_text(self, text: str) -> None:
        with self.bar.external_write_mode():
            print(text, flush=True)

    def close(self) -> None:
        self.bar.close()


def format_result(result: Result, directory: Path) -> str:
    rows: list[tuple[str, str]] = [("status", result.status)]
    rows += [
        (name, "-" if value is None else f"{value:.6g}" if abs(value) > 0.1 else f"{value:.2e}")
        for name, value in result.metrics.items()
    ]
    if result.parameters is not None:
        rows.append(("parameters", str(result.parameters)))
        rows.append(("training", f"{result.steps} steps in {result.train_seconds:.1f} s"))
    width = max(len(name) for name, _ in rows)
    lines = [f"{name:<{width}}  {value}" for name, value in rows]
    lines += (result.model_extra or {}).get("statement", [])
    lines += [f"Note: {note}" for note in result.notes]
    if result.reason:
        lines.append(f"Why {result.status}: {result.reason}")
    return "\n".join([*lines, f"Directory: {directory}"])


def format_status_counts(results: Mapping[Path, Result]) -> str:
    counts = Counter(result.status for result in results.values())
    lines = [f"{len(results)} seeds: " + ", ".join(f"{n} {status}" for status, n in counts.items())]
    lines += dict.fromkeys(f"Note: {note}" for result in results.values() for note in result.notes)
    failures = [
        (directory, result) for directory, result in results.items() if result.has_no_solution
    ]
    lines += [f"{directory} {result.status}: {result.reason}" for directory, result in failures[:5]]
    return "\n".join(lines)
