"""The interface between the training loop and an optimiser."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from kanlab.core.stage import Stage, Termination


class Step(NamedTuple):
    """The outcome of one step. Each tensor is [seeds]."""

    losses: dict[str, Tensor]
    """The loss terms before the step."""
    gain: Tensor
    """The decrease of the loss, or NaN if the optimiser does not measure it."""
    terminations: Mapping[Termination, Tensor] = {}
    """For each reason, a mask of the seeds whose stage it ends."""


class Optimizer:
    """Updates each seed's weights independently. A subclass is built as `cls(steps, **keys)`."""

    needs_jacobian = False
    pace = 1
    """Its steps per Levenberg-Marquardt step, the unit of `max_steps` and `warmup_steps`."""
    state: dict[str, Tensor]
    """Everything that persists between steps. The first axis of each entry is the seed axis."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def start(self, stage: Stage) -> None:
        """Initialise `state` for a new stage."""
        raise NotImplementedError

    def step(self, stage: Stage, batch: Any, step_counts: Tensor) -> Step:
        """Take one step. `step_counts` [seeds] counts the earlier steps of all stages."""
        raise NotImplementedError

    def estimate_memory(self, row_count: int, sizes: list[int]) -> int:
        """The number of floats that one seed's step holds, given the size of each layer."""
        return 8 * sum(sizes)

    def estimate_multiplications(self, row_count: int, size: int) -> int:
        """The approximate number of multiplications in one seed's step."""
        return 3 * row_count * size
