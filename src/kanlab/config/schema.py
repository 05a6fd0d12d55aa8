"""A run's settings as plain data, their identity, and the directory names derived from it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from kanlab.config.migration import migrate_config
from kanlab.config.trainer import TrainerSettings
from kanlab.config.validation import (
    Count,
    NonNegative,
    NonNegativeInteger,
    Positive,
    validate_arguments,
)
from kanlab.errors import UserError

Config = dict[str, Any]
Seed = Annotated[int, Field(ge=0, lt=2**63)]

_INCIDENTAL_KEYS = ("seed", "threads", "stack", "figures", "labels", "logger", "callbacks")
"""Keys that are not part of an experiment's identity as they are."""

_ORDERED_MAPPINGS = ("domain", "parameters", "let")


@dataclass(frozen=True, kw_only=True)
class LoggerSettings:
    enabled: bool
    backend: Literal["wandb", "csv", "tensorboard"] = "wandb"
    project: str = "kanlab"
    entity: str | None = None
    group: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The top level of the config. conf/config.yaml explains each key."""

    choices: dict[str, str]
    problem: Config
    method: Config
    model: Config
    optimizer: Config
    loss: dict[str, NonNegative]
    trainer: Config
    logger: Config
    seed: Seed | Annotated[list[Seed], Field(min_length=1)]
    steps: NonNegativeInteger
    tolerance: Positive
    front_tolerance: Positive
    adapt: bool
    reference_timeout: Positive
    threads: Count | None
    stack: Count | None
    figures: Literal["first", "all", "none"]
    callbacks: dict[str, Config | None] | None = None
    labels: dict[str, str] | None = None
    inputs: dict[str, str] | None = None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Settings:
        settings = cls(**validate_arguments("", cls, migrate_config(config)))
        TrainerSettings.from_block(settings.trainer)
        project = validate_arguments("logger", LoggerSettings, settings.logger).get("project", "")
        if len(project) > 128 or set(project) & set("/\\#?%:"):
            raise UserError(
                f"logger.project={project}: W&B takes at most 128 characters, "
                "and none of / \\ # ? % :"
            )
        return settings

    @property
    def trainer_settings(self) -> TrainerSettings:
        return TrainerSettings.from_block(self.trainer)


def get_essential_settings(config: Mapping[str, Any]) -> Config:
    """The settings that determine a seed's result."""

    def drop_incidental(block: Mapping[str, Any]) -> Config:
        return {key: value for key, value in block.items() if key not in _INCIDENTAL_KEYS}

    config = migrate_config(config)
    trainer = config.get("trainer", {})
    essential = drop_incidental(config) | {
        "choices": drop_incidental(config.get("choices", {})),
        "trainer": {"precision": trainer.get("precision")},
    }
    # Both can end training. They are omitted if unset, as in a format-1 config.
    if trainer.get("max_time") is not None:
        essential["trainer"]["max_time"] = trainer["max_time"]
    if config.get("callbacks"):
        essential["callbacks"] = config["callbacks"]
    return essential


def compute_json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def _sort_keys(value: Any, is_ordered: bool = False) -> Any:
    if not isinstance(value, Mapping):
        return value
    keys = value if is_ordered else sorted(value, key=str)
    return {key: _sort_keys(value[key], key in _ORDERED_MAPPINGS) for key in keys}


def identify_config(config: Mapping[str, Any]) -> str:
    """A digest that is equal for two configs exactly if they define the same experiment."""
    return compute_json_digest(_sort_keys(get_essential_settings(config)))


def get_directory_label(config: Mapping[str, Any]) -> str:
    """A directory name that is unique to these settings."""
    prefix = "-".join(config["choices"].get(group, group) for group in ("problem", "model"))
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', prefix)[:80]}-{identify_config(config)}"


@dataclass(frozen=True)
class Job:
    """One stack: seeds of one configuration that train together."""

    config: Config
    seeds: tuple[int, ...]
    root: Path
    threads: int = 1
    figure_seeds: tuple[int, ...] = ()
    """The seeds that get figures."""
    directory_name: str | None = None
    """Of the configuration's directory in `root`. The default is its label."""
    worker_index: int = 0
    """It selects one of the GPUs."""
    show_result: Callable[[Any, Path], None] | None = None
    """Receives each seed's `Result` and directory before its figures are drawn."""

    def get_directory(self, seed: int) -> Path:
        return (
            self.root / (self.directory_name or get_directory_label(self.config)) / f"seed_{seed}"
        )
