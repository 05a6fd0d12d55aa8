"""The Levenberg-Marquardt optimiser, and its stopping rules."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from kanlab.config.validation import Count, NonNegative, Positive
from kanlab.core.jacobian import MAX_DENSE_BYTES
from kanlab.core.least_squares import take_damped_step
from kanlab.core.stage import Stage, Termination, compute_losses
from kanlab.optimizer import Optimizer, Step


class LevenbergMarquardt(Optimizer):
    """A seed stops at `floor`, or when `patience` steps leave its loss above `gain` * its best.

    `damping` is the initial mu, relative to the mean curvature.
    """

    needs_jacobian = True

    def __init__(
        self,
        steps: int,
        *,
        damping: Positive = 1e-2,
        geodesic: bool = True,
        patience: Count = 30,
        gain: Annotated[float, Field(gt=0, le=1)] = 0.7,
        floor: NonNegative = 1e-13,
    ) -> None:
        super().__init__(steps)
        self.damping, self.geodesic, self.patience, self.gain = damping, geodesic, patience, gain
        self.floor = floor

    def start(self, stage: Stage) -> None:
        initial_values = {
            "damping": self.damping,
            "log_loss": 0,
            "best": 0,
            "wait_count": -1 - stage.warmup_steps,
        }
        like = stage.read()[:, 0]
        self.state = {name: torch.full_like(like, value) for name, value in initial_values.items()}

    def step(self, stage: Stage, batch: Any, step_counts: Tensor) -> Step:
        step = take_damped_step(stage, batch, self.state["damping"], self.geodesic)
        self.state["damping"] = step.damping
        return Step(
            compute_losses(step.residuals),
            step.initial_loss - step.final_loss,
            self._check_termination(step.initial_loss, stage),
        )

    def _check_termination(self, loss: Tensor, stage: Stage) -> dict[Termination, Tensor]:
        """Test a moving average of log(loss), since the loss varies between batches."""
        state, log = self.state, loss.clamp(min=torch.finfo(loss.dtype).tiny).log()
        is_warmup = state["wait_count"] < 0
        state["log_loss"] = torch.where(is_warmup, log, state["log_loss"].lerp(log, 0.2))
        has_improved = ~is_warmup & (state["log_loss"] < state["best"] + math.log(self.gain))
        state["best"] = torch.where(has_improved | is_warmup, state["log_loss"], state["best"])
        state["wait_count"] = torch.where(has_improved, 0, state["wait_count"] + 1)
        floor, max_wait = self.floor * stage.loss_floor_factor, self.patience * stage.plateau_factor
        return {
            Termination.LOSS_FLOOR: ~is_warmup & (state["log_loss"].exp() < floor),
            Termination.LOSS_PLATEAU: state["wait_count"] >= max_wait,
        }

    def estimate_memory(self, rows: int, sizes: list[int]) -> int:
        size = sum(sizes)
        columns = size if size <= rows or 8 * rows * size <= MAX_DENSE_BYTES else max(sizes)
        return rows * columns + 4 * min(rows, size) ** 2 + 10 * size

    def estimate_multiplications(self, rows: int, size: int) -> int:
        return rows * size * min(rows, size) // 2
