"""A stage of training: a least-squares problem over one parameter set."""

import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kanlab.core.jacobian import Jacobian, compute_pointwise_jacobian, flatten
from kanlab.core.parameters import ParameterSet
from kanlab.network import record_calls

Residuals = dict[str, Tensor]
"""Weighted residuals by loss term, each [seeds, points] or [seeds, points, k].

The loss is the sum of their squares.
"""


class Termination(StrEnum):
    """Why a stage ended for a seed. docs/configuration.md defines the values."""

    LOSS_FLOOR = "loss_floor"
    LOSS_PLATEAU = "loss_plateau"
    NOISE_LEVEL = "noise_level"
    VALIDATION_PLATEAU = "validation_plateau"
    CONSTRAINT_VIOLATION = "constraint_violation"
    STAGE_LIMIT = "stage_limit"
    STEP_BUDGET = "step_budget"
    TIME_LIMIT = "time_limit"
    TRAINER_STOP = "trainer_stop"
    NON_FINITE_LOSS = "non_finite_loss"


def weight_residual(residual: Tensor, weight: float) -> Tensor:
    """Scale [seeds, points, ...] so that its sum of squares is `weight` times the mean by point."""
    return residual * (weight / residual.shape[1]) ** 0.5


def compute_losses(residuals: Residuals) -> dict[str, Tensor]:
    """Each term's sum of squares, as [seeds]."""
    return {name: values.square().flatten(1).sum(1) for name, values in residuals.items()}


def sum_losses(losses: Mapping[str, Tensor]) -> Tensor:
    return torch.stack(list(losses.values())).sum(0)


class Stage:
    """All state that must survive a checkpoint is in the buffers of the stage's method."""

    name: str
    """The label in histories and results."""
    estimated_row_count: int
    """The approximate number of residuals in a batch, for estimates of time and memory."""
    sequential_passes = 1
    """The number of network evaluations in sequence per batch. Each has Python's overhead."""
    resample_interval = 1
    """Steps between batches."""
    budget_fraction = 1.0
    """The largest fraction of a seed's remaining steps that the stage may use."""
    max_steps = math.inf
    warmup_steps = 0
    """Steps during which the loss is still being redefined, so that no plateau is detected."""
    plateau_factor = 1.0
    """A factor on the optimiser's plateau length. Infinite if `check_termination` decides."""
    loss_floor_factor = 1.0
    """A factor on the loss at which the optimiser stops."""
    prior_term: str | None = None
    """The last loss term, if it is a penalty on the weights themselves."""
    uses_refinement = True
    """Whether the stage is repeated on each of the networks' finer grids."""
    is_optional = False
    """Whether the method still has a solution if this stage diverges."""

    def __init__(self, parameters: ParameterSet) -> None:
        self.parameters = parameters

    def set_pace(self, pace: int) -> None:
        """Adapt to an optimiser that needs `pace` steps for the progress of one step of LM."""
        self.max_steps *= pace
        self.warmup_steps *= pace

    def initialize(self) -> Tensor | None:
        """Prepare the stage. Returns a mask [seeds] of the participating seeds, or None for all."""
        return None

    def update_state(self, step: int) -> None:
        """Update the state that the optimiser does not train. Called before each new batch."""

    def sample_batch(self, step: int) -> Any:
        """The batch for this step. It depends only on the seeds and the method's state."""
        raise NotImplementedError

    def compute_residuals(self, batch: Any) -> Residuals:
        raise NotImplementedError

    def describe_residual(self, batch: Any, term: str, seed_index: int, index: int) -> str:
        """The location of `compute_residuals(batch)[term][seed_index, index]`, in user's units."""
        return f"residual {index}"

    def check_termination(self, step: int, gain: Tensor) -> Mapping[Termination, Tensor]:
        """Masks [seeds] of the seeds that end after a step that decreased the loss by `gain`."""
        return {}

    def finalize(self) -> None:
        """Called once, after the stage has ended for every seed."""

    def linearize(self, batch: Any) -> tuple[Residuals, Jacobian]:
        """The residuals and their Jacobian. Override this if one depends on several points."""
        with torch.enable_grad(), record_calls() as tape:
            residuals = self.compute_residuals(batch)
            groups = list(residuals.values())
            jacobian = compute_pointwise_jacobian(groups, tape, self.parameters.layers)
        return {name: values.detach() for name, values in residuals.items()}, jacobian

    def gradient(self, batch: Any) -> tuple[dict[str, Tensor], Tensor]:
        """The loss terms, each [seeds], and the gradient of their sum as [seeds, size]."""
        return self.differentiate_loss(partial(self.compute_residuals, batch))

    def differentiate_loss(
        self, compute_residuals: Callable[[], Residuals]
    ) -> tuple[dict[str, Tensor], Tensor]:
        tensors = [tensor.requires_grad_() for tensor in self.parameters.tensors]
        with torch.enable_grad():
            losses = compute_losses(compute_residuals())
            parts = torch.autograd.grad(sum_losses(losses).sum(), tensors, materialize_grads=True)
        for tensor in tensors:
            tensor.requires_grad_(False)
        return {name: loss.detach() for name, loss in losses.items()}, flatten(parts)

    def precondition(self, batch: Any, vector: Tensor) -> Tensor:
        """Divide `vector` [seeds, size] by any stiff part of the curvature that is known."""
        return vector

    def read(self) -> Tensor:
        """The trained values, as [seeds, size]."""
        return self.parameters.read()

    def write(self, values: Tensor) -> None:
        self.parameters.write(values)
