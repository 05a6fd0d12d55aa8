"""A solution method: its networks, and the stages that train them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from kanlab.core.predictor import Predictor
from kanlab.core.stage import Stage
from kanlab.errors import UserError, suggest_name
from kanlab.network import Network, NetworkSpec


@dataclass(frozen=True)
class MethodSetup:
    """The arguments of every method, besides the problem's data and the method's own keys."""

    model: Mapping[str, Any]
    seeds: Sequence[int]
    loss: Mapping[str, float]
    tolerance: float = 1e-3
    front_tolerance: float = 5e-3
    max_refinements: int | None = None
    """The limit for `Method.adapt`. None in a comparison at a fixed size."""

    @property
    def loss_floor_scale(self) -> float:
        """Below a `tolerance` of 3e-5, a stage trains to a loss that is lower by this factor."""
        return min(1, self.tolerance / 3e-5) ** 2


class Method(nn.Module):
    """Trains a stack of seeds. The first axis of every entry of its state is the seed axis.

    A subclass is built as `cls(problem.problem_data, setup, **keys)`, from its keyword-only keys.
    """

    loss_terms: ClassVar[tuple[str, ...]]
    """The keys of `loss`."""

    def __init__(self, setup: MethodSetup) -> None:
        super().__init__()
        for name, value in setup.loss.items():
            if name not in self.loss_terms:
                advice = suggest_name(name, self.loss_terms)
                raise UserError(f"loss.{name}={value}: unknown term. {advice}")
        if missing := [name for name in self.loss_terms if name not in setup.loss]:
            raise UserError(
                f"loss.{missing[0]} is missing. Choose the `loss` made for this method."
            )
        self.setup, self.seeds = setup, setup.seeds

    def create_stages(self) -> list[Stage]:
        raise NotImplementedError

    def adapt(self, report_progress: Callable[[str], None]) -> None:
        """Add capacity until the tolerances are met.

        Called once, on a single-seed copy, unless a time limit or a callback stopped training.
        """

    def postprocess(self) -> None:
        """Fit and select among models after training. Called once, on a single-seed copy."""

    def get_predictor(self, seed_index: int = 0) -> Predictor:
        """The function that is this seed's solution. It shares the method's weights."""
        raise NotImplementedError

    def get_stage_predictor(self, stage: Stage) -> Predictor:
        """The function that `stage` trains, for the errors in the history."""
        return self.get_predictor()

    def validate(self, needs_jacobian: bool) -> None:
        """Reject settings that cannot be trained. `needs_jacobian` describes the optimiser."""

    def get_solution_modules(self) -> list[nn.Module]:
        """The modules whose weights count as the first seed's `parameters`."""
        return [self]

    def count_parameters(self) -> int:
        """The first seed's `parameters`."""
        return sum(w.numel() for module in self.get_solution_modules() for w in module.parameters())

    def list_notes(self) -> list[str]:
        """Facts about the training protocol that a reader of the result must know."""
        return []

    def create_network(
        self, identifier: str, input_count: int, output_count: int, **overrides: Any
    ) -> Network:
        """A network of the configured model, with `overrides` replacing some of its keys."""
        model = {**self.setup.model, **overrides}
        return NetworkSpec(identifier, input_count, output_count, model).build(self.seeds)

    def to_tensor(self, values: Any) -> Tensor:
        """Numbers on the method's device and in its precision."""
        like = next(self.parameters())
        return torch.as_tensor(values).to(like.device, like.dtype)


def register_seed_buffer(module: nn.Module, name: str, values: Any, seed_count: int) -> None:
    """Register a buffer [seed_count, ...] that starts with the same values for every seed."""
    initial = torch.as_tensor(values, dtype=torch.float64)
    module.register_buffer(name, initial.expand(seed_count, *initial.shape).clone())
