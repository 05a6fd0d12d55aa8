"""Adam, with decoupled weight decay, a schedule and clipping, all decided per seed."""

import math
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from kanlab.config.validation import Count, NonNegative, Positive
from kanlab.core.stage import Stage
from kanlab.optimizer import Optimizer, Step

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


class Adam(Optimizer):
    """The rate falls by `factor` every `every` steps, or along a cosine to zero at the end."""

    pace = 25

    def __init__(
        self,
        steps: int,
        *,
        lr: Positive = 1e-3,
        schedule: Literal["step", "cosine"] = "step",
        every: Count = 2000,
        factor: Annotated[float, Field(gt=0, le=1)] = 0.5,
        weight_decay: NonNegative = 0,
        clip: Positive | None = None,
    ) -> None:
        super().__init__(steps)
        self.lr, self.schedule, self.every, self.factor = lr, schedule, every, factor
        self.weight_decay, self.clip = weight_decay, clip

    def start(self, stage: Stage) -> None:
        zeros = torch.zeros_like(stage.read())
        self.state = {"mean": zeros, "square": zeros.clone(), "count": zeros[:, :1].clone()}

    def compute_learning_rate(self, step_counts: Tensor) -> Tensor:
        if self.schedule == "cosine":
            return self.lr / 2 * (1 + torch.cos(math.pi / self.steps * step_counts))
        return self.lr * self.factor ** (step_counts // self.every)

    def step(self, stage: Stage, batch: Any, step_counts: Tensor) -> Step:
        terms, gradient = stage.gradient(batch)
        if self.clip is not None:
            gradient *= (self.clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
        count = self.state["count"].add_(1)
        mean = self.state["mean"].lerp_(gradient, 1 - _BETAS[0])
        square = self.state["square"].lerp_(gradient.square_(), 1 - _BETAS[1])
        rate = self.compute_learning_rate(step_counts).unsqueeze(1)
        denominator = (square / (1 - _BETAS[1] ** count)).sqrt_().add_(_EPSILON)
        weights = stage.read().mul_(1 - rate * self.weight_decay)
        update = (mean * (-rate / (1 - _BETAS[0] ** count))).div_(denominator)
        stage.write(weights.add_(stage.precondition(batch, update)))
        return Step(terms, torch.full_like(step_counts, math.nan))
