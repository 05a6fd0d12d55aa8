"""L-BFGS with a backtracking line search, decided per seed (Nocedal and Wright, algorithm 7.4)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from kanlab.core.stage import Stage, sum_losses
from kanlab.optimizer import Optimizer, Step

_MAX_EVALUATIONS = 12
_SUFFICIENT_DECREASE = 1e-4
_MIN_CURVATURE = 1e-10  # Of |s| |y|. A pair with less would make the direction unreliable.


class _Evaluation(NamedTuple):
    batch: Any
    terms: dict[str, Tensor]
    gradient: Tensor


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


class LBFGS(Optimizer):
    """It keeps `history` pairs of a step s and its change of gradient y.

    Both gradients of a pair come from one batch, so redrawing the points does not corrupt it.
    """

    pace = 10

    def __init__(self, steps: int, *, history: Annotated[int, Field(ge=1, le=1000)] = 30) -> None:
        super().__init__(steps)
        self.history = history
        self._last: _Evaluation | None = None
        """At the current weights. It is only a cache."""

    def start(self, stage: Stage) -> None:
        weights, self._last = stage.read(), None
        pairs = weights.new_zeros((len(weights), self.history, weights.shape[1]))
        self.state = {"steps": pairs, "changes": pairs.clone()}

    def _compute_direction(
        self, gradient: Tensor, precondition: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The two-loop recursion. Unused pairs are zero, and the newest is last."""
        steps, changes = self.state["steps"], self.state["changes"]
        curvatures = _dot(steps, changes)
        scaled_steps = torch.where(curvatures > 0, steps / curvatures, 0).unbind(1)
        direction, factors = -gradient, []
        for s, y in zip(scaled_steps[::-1], changes.unbind(1)[::-1], strict=True):
            factors.append(_dot(s, direction))
            direction = direction - factors[-1] * y
        first_scale = 1 / gradient.abs().sum(1, keepdim=True).clamp(min=1)
        scale = curvatures[:, -1] / _dot(changes[:, -1], precondition(changes[:, -1]))
        direction = precondition(direction) * torch.where(curvatures[:, -1] > 0, scale, first_scale)
        scaled_changes = torch.where(curvatures > 0, changes / curvatures, 0).unbind(1)
        for s, y, factor in zip(steps.unbind(1), scaled_changes, factors[::-1], strict=True):
            direction = direction + (factor - _dot(y, direction)) * s
        return direction

    def step(self, stage: Stage, batch: Any, step_counts: Tensor) -> Step:
        last = self._last
        if last is None or last.batch is not batch:
            last = _Evaluation(batch, *stage.gradient(batch))
        start, loss = stage.read(), sum_losses(last.terms).unsqueeze(1)
        move = self._compute_direction(last.gradient, partial(stage.precondition, batch))
        for remaining in reversed(range(_MAX_EVALUATIONS + 1)):
            stage.write(start + move)
            self._last = trial = _Evaluation(batch, *stage.gradient(batch))
            limit = loss + _SUFFICIENT_DECREASE * _dot(move, last.gradient)
            is_rejected = loss.isfinite() & ~(sum_losses(trial.terms).unsqueeze(1) <= limit)
            if not is_rejected.any():
                break
            move = torch.where(is_rejected, move / 4 if remaining > 1 else 0, move)
        change = trial.gradient - last.gradient
        sizes = move.norm(dim=1, keepdim=True) * change.norm(dim=1, keepdim=True)
        is_usable = (_dot(move, change) > _MIN_CURVATURE * sizes).unsqueeze(1)
        has_moved = move.any(1)[:, None, None]  # Otherwise the pairs are dropped.
        for name, newest in (("steps", move), ("changes", change)):
            updated = torch.cat([self.state[name][:, 1:], newest.unsqueeze(1)], 1)
            self.state[name] = torch.where(is_usable, updated, self.state[name] * has_moved)
        return Step(last.terms, torch.full_like(step_counts, math.nan))

    def estimate_memory(self, rows: int, sizes: list[int]) -> int:
        return (8 + 6 * self.history) * sum(sizes)
