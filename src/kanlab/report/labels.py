"""Readable names for metrics and keys in a summary's figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kanlab.report.groups import Group, is_score_metric
from kanlab.support.plotting import escape_math

_DEFAULTS = {
    "rel_l2": "relative $L^2$ error",
    "estimated_rel_l2": "bound on the relative $L^2$ error",
    "discovery_r2": "$R^2$",
    "free_run_error": "free-run error",
    "test_mse": "one-step MSE",
    "contact_size": "size of the contact set",
    "final_front": "final front position",
    "parameters": "number of weights",
    "train_seconds": "training time (s)",
    "kan": "KAN",
    "mlp": "MLP",
    "resnet": "ResNet",
    "lm": "LM",
    "adam": "Adam",
    "lbfgs": "L-BFGS",
}


@dataclass(frozen=True)
class Labels:
    """`overrides` is the config's `labels`. Only its values may hold mathematics."""

    overrides: Mapping[str, str] = field(default_factory=dict)

    def get(self, name: object) -> str:
        """For a metric, a key or an option. A key goes by its last part."""
        text = str(name)
        short = text.rpartition(".")[2] if text.startswith(("problem.", "model.")) else text
        return self.overrides.get(text) or _DEFAULTS.get(text) or escape_math(short)

    def get_error(self, metric: str) -> str:
        return (
            f"1 \N{MINUS SIGN} {self.get(metric)}" if is_score_metric(metric) else self.get(metric)
        )

    def describe_group(self, group: Group, keys: list[str]) -> str:
        """The group's values of `keys`. A choice among options needs no key."""
        parts = []
        for key in keys:
            if (value := group.keys[key]) is not None:
                is_choice = "." not in key and isinstance(value, str)
                parts.append(
                    self.get(value) if is_choice else f"{self.get(key)} = {escape_math(str(value))}"
                )
        return ", ".join(parts)
