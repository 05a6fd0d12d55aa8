"""The position and the records of a stack in training, apart from its weights."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from kanlab.core.stage import Termination

Snapshot = dict[str, np.ndarray]
"""Everything that is needed to resume. The first axis of each entry is the seed axis."""

_COUNTERS = np.dtype(
    [
        ("step_count", int),
        ("step_limit", int),  # The `step_count` at which the current phase ends.
        ("seconds", float),
        ("is_participating", bool),  # In the current stage.
        ("is_active", bool),  # The current phase has not ended for this seed.
        ("has_diverged", bool),
    ]
)


@dataclass
class SeedLog:
    history: list[dict[str, Any]] = field(default_factory=list)
    """The rows of history.csv."""
    stages: list[dict[str, Any]] = field(default_factory=list)
    """The `stages` of result.json."""
    failure: str = ""
    """For a diverged seed, the loss term that was not finite and its location."""

    def has_termination(self, *terminations: Termination) -> bool:
        return any(stage["termination"] in terminations for stage in self.stages)


@dataclass
class TrainingState:
    counters: np.ndarray
    """One record for each seed."""
    logs: list[SeedLog]
    phase_index: int = 0
    phase_step: int = 0
    has_started: bool = False

    @classmethod
    def create(cls, seed_count: int) -> Self:
        return cls(np.zeros(seed_count, _COUNTERS), [SeedLog() for _ in range(seed_count)])

    def to_arrays(self) -> Snapshot:
        return {
            "counters": self.counters.copy(),
            "position": np.tile([self.phase_index, self.phase_step], (len(self.logs), 1)),
            "logs": np.array([json.dumps(vars(log)).encode() for log in self.logs]),
        }

    @classmethod
    def from_arrays(cls, snapshot: Snapshot) -> Self:
        logs = [SeedLog(**json.loads(text)) for text in snapshot["logs"]]
        phase_index, phase_step = snapshot["position"][0].tolist()
        return cls(snapshot["counters"].copy(), logs, phase_index, phase_step, has_started=True)
