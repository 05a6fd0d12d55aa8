"""The `trainer` block: the keys of Lightning's Trainer that have a meaning in kanlab."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from kanlab.config.validation import (
    Count,
    NonNegative,
    NonNegativeInteger,
    Positive,
    validate_arguments,
)
from kanlab.errors import UserError

_REPLACEMENTS = {
    "min_steps min_epochs": "optimizer.patience decides when a stage has converged",
    "max_epochs limit_train_batches overfit_batches": "set steps, or trainer.max_steps",
    "fast_dev_run": "set steps=1",
    "accumulate_grad_batches": "set method.points, or method.batch",
    "gradient_clip_algorithm": "trainer.gradient_clip_val always clips the norm",
    "strategy num_nodes sync_batchnorm use_distributed_sampler plugins": (
        "distribute seeds with -m, and on a cluster with hydra/launcher=slurm"
    ),
    "default_root_dir": "set hydra.run.dir, or hydra.sweep.dir",
    "logger log_every_n_steps": "set logger=wandb, csv, tensorboard or none",
    "callbacks enable_checkpointing enable_progress_bar enable_model_summary": "set callbacks",
    "deterministic benchmark": "set seed, which determines every result",
    "check_val_every_n_epoch val_check_interval limit_val_batches limit_test_batches "
    "limit_predict_batches num_sanity_val_steps": "set tolerance, which is checked after training",
    "reload_dataloaders_every_n_epochs": "set method.redraw",
    "detect_anomaly": "a non-finite loss always ends its seed, with its location in `reason`",
}
_ADVICE = {key: advice for keys, advice in _REPLACEMENTS.items() for key in keys.split()}
_PRECISIONS = {"32": "32-true", "64": "64-true"}

type _TimeUnit = Literal["weeks", "days", "hours", "minutes", "seconds"]
type _Clock = Annotated[str, Field(pattern=r"^\d{1,4}(:\d{1,4}){3}$")]
type _DeviceIndices = Annotated[tuple[NonNegativeInteger, ...], Field(min_length=1)]
type _Duration = Annotated[NonNegative, Field(le=10**8)]


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """conf/config.yaml explains each key."""

    accelerator: Literal["cpu", "gpu", "cuda", "auto"]
    precision: Literal["32-true", "64-true"]
    devices: Count | _DeviceIndices | Literal["auto", -1] | None = None
    max_steps: NonNegativeInteger | Literal[-1] | None = None
    max_time: _Duration | _Clock | dict[_TimeUnit, _Duration] | None = None
    gradient_clip_val: Positive | Literal[0] | None = None

    @classmethod
    def from_block(cls, block: Mapping[str, Any]) -> TrainerSettings:
        for key, value in block.items():
            reject_unsupported_key(f"trainer.{key}={value}")
        return cls(**validate_arguments("trainer", cls, block))

    @property
    def time_limit(self) -> timedelta | None:
        match self.max_time:
            case None:
                return None
            case str():
                days, hours, minutes, seconds = map(int, self.max_time.split(":"))
                return timedelta(days, seconds, hours=hours, minutes=minutes)
            case dict():
                return timedelta(**{str(unit): count for unit, count in self.max_time.items()})
        return timedelta(seconds=self.max_time)

    @property
    def device_count(self) -> int | None:
        """None if it is automatic."""
        if isinstance(self.devices, tuple):
            return len(self.devices)
        return self.devices if isinstance(self.devices, int) and self.devices > 0 else None


def reject_unsupported_key(override: str) -> None:
    """For a Trainer key without a meaning here, as in `trainer.key=value`, name its replacement."""
    if (match := re.match(r"trainer\.(\w+)=", override)) and match[1] in _ADVICE:
        raise UserError(f"{override}: kanlab does not use this key; {_ADVICE[match[1]]}.")


def apply_trainer_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Move each `trainer` key that has a kanlab equivalent to that key.

    Both spellings of a setting then identify the same experiment.
    """
    if not isinstance(trainer := config.get("trainer"), dict):
        return config
    precision = trainer.get("precision")
    trainer = trainer | {"precision": _PRECISIONS.get(str(precision), precision)}
    settings = TrainerSettings.from_block(trainer)
    config = config | {"trainer": trainer}
    if settings.max_steps not in (None, -1):
        config["steps"] = settings.max_steps
    if settings.gradient_clip_val:
        if "clip" not in config["optimizer"]:
            raise UserError(
                f"trainer.gradient_clip_val={settings.gradient_clip_val:g}: it sets "
                "optimizer.clip, which this optimizer lacks, since it controls its own step size. "
                "Drop the key, or add optimizer=adam."
            )
        config["optimizer"] = config["optimizer"] | {"clip": trainer["gradient_clip_val"]}
    return config
