"""A seed's directory: result.json and the files beside it."""

import csv
import io
import math
import platform
import traceback
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import metadata
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from kanlab.config.schema import Job
from kanlab.errors import UserError
from kanlab.support import files
from kanlab.version import __version__

FORMAT = 2
RESULT_FILE = "result.json"
WEIGHTS_FILE = "weights.npz"
HISTORY_FILE = "history.csv"
CHECKPOINT_FILE = "checkpoint.npz"

Status = Literal["ok", "unconverged", "diverged", "failed"]


class NewerFormatError(UserError):
    """A result that a later version of kanlab wrote. It must not be overwritten."""


class StageResult(BaseModel):
    """One stage of a seed's training, on one spline grid."""

    name: str
    steps: int
    termination: str


class Result(BaseModel):
    """The content of result.json. docs/configuration.md defines each key."""

    model_config = ConfigDict(extra="allow")

    format: Literal[1, 2] = 2
    status: Status
    reason: str | None = None
    seed: int
    parameters: int | None = None
    steps: int = 0
    stages: list[StageResult] = []
    train_seconds: float | None = None
    metrics: dict[str, float | None] = {}
    notes: list[str] = []
    formula: dict[str, str] | None = None
    terms: str | None = None
    config: dict[str, Any] = {}
    versions: dict[str, str] = {}
    weights_digest: str | None = None

    @property
    def has_no_solution(self) -> bool:
        return self.status in ("diverged", "failed")

    def write(self, directory: Path) -> None:
        """Call this last: the presence of result.json marks the directory as complete."""
        optional = ("reason", "formula", "terms", "weights_digest")
        absent = {name for name in optional if getattr(self, name) is None}
        files.write_atomically(
            directory / RESULT_FILE, self.model_dump_json(indent=1, exclude=absent)
        )

    @classmethod
    def read(cls, directory: Path) -> Result:
        try:
            return cls.model_validate_json((directory / RESULT_FILE).read_bytes())
        except ValidationError as error:
            first = error.errors()[0]
            version = first["input"]
            if first["loc"] == ("format",) and type(version) is int and version > FORMAT:
                raise NewerFormatError(
                    f"{directory / RESULT_FILE} has format {version}, which is newer than this "
                    "version of kanlab reads. Upgrade kanlab, or use another directory."
                ) from None
            raise ValueError(" ".join([*map(str, first["loc"]), first["msg"]])) from None

    def read_weights(self, directory: Path) -> dict[str, Any]:
        """The stored arrays, verified to be the ones that this result describes."""
        path = directory / WEIGHTS_FILE
        weights = files.read_arrays(path)
        if self.weights_digest not in (None, files.compute_digest(path.read_bytes())):
            raise ValueError(f"{WEIGHTS_FILE} is damaged: it differs from the file that was stored")
        return weights


def read_finished_result(directory: Path) -> Result | None:
    """The directory's result, unless it failed or is damaged, so that its seed must run again."""
    try:
        result = Result.read(directory)
        result.read_weights(directory)
    except NewerFormatError:
        raise
    except files.READ_ERRORS:
        return None
    return result if result.status != "failed" else None


@cache
def get_versions() -> dict[str, str]:
    names = ("torch", "pytorch-lightning", "hydra-core", "numpy", "scipy", "numba")
    versions = {name: metadata.version(name) for name in names}
    return {"kanlab": __version__, "python": platform.python_version(), **versions}


def write_history(directory: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    files.write_atomically(directory / HISTORY_FILE, text.getvalue())


def read_history(directory: Path) -> list[dict[str, float]]:
    """The finite numbers of each logged step."""
    with (directory / HISTORY_FILE).open(newline="") as file:
        rows = [
            {k: float(v) for k, v in row.items() if v and k != "stage"}
            for row in csv.DictReader(file)
        ]
    return [{name: value for name, value in row.items() if math.isfinite(value)} for row in rows]


def read_stage_ends(directory: Path) -> dict[str, int]:
    """The last step of each stage that another one follows."""
    with (directory / HISTORY_FILE).open(newline="") as file:
        rows = pairwise(csv.DictReader(file))
        return {
            row["stage"]: int(row["step"]) for row, after in rows if row["stage"] != after["stage"]
        }


def record_failure(
    job: Job, seeds: Iterable[int], error: Exception | str, details: str = ""
) -> None:
    """Mark seeds as failed. A disk that cannot be written stops everything instead.

    error.txt gets the exception's traceback, or else `details`.
    """
    if isinstance(error, OSError):
        raise error
    reason = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
    if isinstance(error, Exception):
        details = "".join(traceback.format_exception(error))
    for seed in seeds:
        directory, config = job.get_directory(seed), job.config | {"seed": seed}
        if read_finished_result(directory):
            continue
        files.write_atomically(directory / "error.txt", details or f"{reason}\n")
        Result(
            status="failed", reason=reason, seed=seed, config=config, versions=get_versions()
        ).write(directory)
