"""Results from directories, grouped by the settings that varied."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kanlab.config.schema import get_essential_settings, identify_config
from kanlab.storage.results import RESULT_FILE, NewerFormatError, Result
from kanlab.support import files

_CHOICES = ("model", "variant", "optimizer", "experiment")
_DEPENDENT_CHOICES = ("method", "loss")  # Usually implied by the other choices.
PRIMARY_METRICS = ("rel_l2", "estimated_rel_l2", "discovery_r2", "free_run_error", "test_mse")
"""The metrics by which groups are compared: the first of these that they have."""


def is_score_metric(metric: str) -> bool:
    return "_r2" in metric or metric == "terms_right"


def convert_to_error(values: np.ndarray, metric: str) -> np.ndarray:
    """Convert a score to an error, which is 0 at best and suits a logarithmic scale."""
    return 1 - values if is_score_metric(metric) else values


class StoredRun(NamedTuple):
    directory: Path
    result: Result


@dataclass
class Group:
    """The seeds of one configuration."""

    keys: dict[str, Any]
    """Its values of the keys that varied."""
    runs: list[StoredRun]

    @property
    def name(self) -> str:
        return self.format_keys() or "all runs"

    def format_keys(self, *hidden: str) -> str:
        displayed = {k: v for k, v in self.keys.items() if k not in hidden and v is not None}
        return " ".join(f"{key}={value}" for key, value in displayed.items())

    @property
    def task(self) -> str:
        """The problem and its data. Only groups with the same task are compared."""
        return self.format_keys(
            *(key for key in self.keys if not key.startswith(("problem", "inputs")))
        )

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.result.metrics))

    def get_values(self, name: str) -> np.ndarray:
        """A metric, `parameters` or `train_seconds` for each seed: NaN where it is not finite."""
        collected = [
            run.result.metrics.get(name, getattr(run.result, name, None)) for run in self.runs
        ]
        values = np.array(collected, dtype=float)
        return np.where(np.isfinite(values), values, np.nan)

    def get_median(self, name: str) -> float:
        values = self.get_values(name)
        return float(np.nanmedian(values)) if np.isfinite(values).any() else np.nan

    def get_choice(self, name: str) -> str:
        """The option of a config group, whether or not it varied."""
        return str(self.runs[0].result.config.get("choices", {}).get(name, ""))

    def count_status(self, *statuses: str) -> int:
        return sum(run.result.status in statuses for run in self.runs)


def get_primary_metric(groups: Sequence[Group]) -> str:
    """The first metric that every group with any metrics has."""
    metric_lists = [group.metrics for group in groups if group.metrics]
    names = [*PRIMARY_METRICS, *(name for metrics in metric_lists for name in metrics)]
    return next(
        (name for name in names if all(name in metrics for metrics in metric_lists)), names[0]
    )


def group_by_task(groups: Sequence[Group]) -> dict[str, list[Group]]:
    collected = defaultdict(list)
    for group in groups:
        collected[group.task].append(group)
    return collected


def _flatten(block: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in block.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value) if isinstance(value, list) else value


def _find_varied_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The choices that vary on one problem, then each key that varies beyond those."""

    def count_distinct(*keys: str) -> int:
        return len({tuple(values.get(key) for key in keys) for values in settings})

    def add_distinguishing_keys(candidates: Iterable[str], known: list[str]) -> list[str]:
        for key in candidates:
            known = [*known, key] if count_distinct(*known, key) > count_distinct(*known) else known
        return known

    all_keys = sorted(dict.fromkeys(chain(*settings)), key=lambda key: key.count("."))
    choices = add_distinguishing_keys(["problem"], [])
    choices += [key for key in _CHOICES if count_distinct(*choices, key) > count_distinct(*choices)]
    choices = add_distinguishing_keys(_DEPENDENT_CHOICES, choices)
    independent_keys = dict[Any, str]()
    for key in all_keys:  # Of a key and its copies, such as problem.p and problem.let.p, the first.
        if not key.startswith("inputs") and count_distinct(*choices, key) > count_distinct(
            *choices
        ):
            independent_keys.setdefault(
                (key.rpartition(".")[2], *(v.get(key) for v in settings)), key
            )
    return add_distinguishing_keys(all_keys, [*choices, *independent_keys.values()])


def _get_sort_key(group: Group) -> list[tuple[float, str]]:
    return [
        (v, "") if isinstance(v, int | float) else (np.inf, str(v)) for v in group.keys.values()
    ]


def collect_groups(directories: Sequence[Path]) -> tuple[list[Group], list[str]]:
    """The groups, and a line about each file that could not be read."""
    seeds: dict[str, dict[int, StoredRun]] = defaultdict(dict)
    damaged = []
    for path in sorted(
        {path.absolute() for directory in directories for path in directory.rglob(RESULT_FILE)}
    ):
        try:
            result = Result.read(path.parent)
        except NewerFormatError as error:
            damaged.append(f"Left out: {error}")
            continue
        except files.READ_ERRORS as error:
            damaged.append(f"{path} is damaged and was left out: {error}")
            continue
        known = seeds[identify_config(result.config)]
        if result.seed not in known or known[result.seed].result.status == "failed":
            known[result.seed] = StoredRun(path.parent, result)
    settings = []
    for runs in seeds.values():
        config = get_essential_settings(next(iter(runs.values())).result.config)
        choices = config.pop("choices", {})
        settings.append(dict(_flatten(config)) | choices)
    keys = _find_varied_keys(settings)
    groups = [
        Group({key: values.get(key) for key in keys}, [runs[seed] for seed in sorted(runs)])
        for values, runs in zip(settings, seeds.values(), strict=True)
    ]
    return sorted(groups, key=_get_sort_key), damaged
