"""From settings to objects: the problem, a method for any seeds, and an optimiser."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_type_hints

import torch

from kanlab.config.registry import bind_component
from kanlab.config.schema import Settings
from kanlab.core.method import Method, MethodSetup
from kanlab.core.problem import Problem
from kanlab.errors import UserError
from kanlab.network import Network
from kanlab.optimizer import Optimizer
from kanlab.support.resources import Allocation, get_local_allocation

_STEPS_PER_REFINEMENT = 10  # So that a trial with a few steps stays short.


class StepCost(NamedTuple):
    """An estimate for one seed's step."""

    bytes: int
    multiplications: int
    """In one pass of the network."""


class ComponentFactory:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.settings = settings = Settings.from_config(config)
        self.problem: Problem = bind_component("problem", settings.problem, Problem)()
        bind_component("model", settings.model, Network)
        target = self.problem.resolve_method(str(settings.method.get("_target_", "")))
        self._create_method = bind_component(
            "method", settings.method | {"_target_": target}, Method
        )
        data_type = get_type_hints(self._create_method.func.__init__)["problem_data"]
        if not isinstance(self.problem.problem_data, data_type):
            method, problem = (settings.choices.get(group) for group in ("method", "problem"))
            raise UserError(
                f"method={method} cannot solve problem={problem}, which is of another family. "
                "Drop the method, or the experiment that chose it."
            )
        self.dtype = torch.float64 if settings.trainer["precision"] == "64-true" else torch.float32

    def create_method(self, seeds: Sequence[int]) -> Method:
        settings = self.settings
        tolerances = settings.tolerance, settings.front_tolerance
        max_refinements = settings.steps // _STEPS_PER_REFINEMENT if settings.adapt else None
        setup = MethodSetup(settings.model, seeds, settings.loss, *tolerances, max_refinements)
        return self._create_method(self.problem.problem_data, setup).to(self.dtype)

    def create_optimizer(self) -> Optimizer:
        return bind_component("optimizer", self.settings.optimizer, Optimizer)(self.settings.steps)

    def extract_seed(self, method: Method, seed_index: int) -> Method:
        """A single-seed copy of one seed of a stack, on the CPU."""
        copy, state = self.create_method([method.seeds[seed_index]]), method.state_dict()
        copy.load_state_dict({name: state[name][seed_index : seed_index + 1] for name in state})
        return copy

    def list_gpus(self) -> list[int]:
        """The indices of the GPUs to train on. It is empty for the CPU."""
        trainer = self.settings.trainer_settings
        if trainer.accelerator in ("gpu", "cuda") and not torch.cuda.is_available():
            raise UserError(
                f"trainer.accelerator={trainer.accelerator}: torch finds no GPU. Use cpu or auto."
            )
        if trainer.accelerator == "cpu" or not torch.cuda.is_available():
            return []
        count = torch.cuda.device_count()
        indices = (
            trainer.devices
            if isinstance(trainer.devices, tuple)
            else range(trainer.device_count or (1 if trainer.devices is None else count))
        )
        if max(indices) >= count:
            raise UserError(f"trainer.devices={trainer.devices}: torch finds only {count} GPUs.")
        return list(dict.fromkeys(indices))

    def estimate_step_cost(self, allocation: Allocation | None = None) -> StepCost:
        """Build everything once, and reject a model that the allocation's memory cannot hold."""
        allocation = allocation or get_local_allocation()
        optimizer, memory = self.create_optimizer(), allocation.memory_bytes
        try:
            method = self.create_method([0])
        except MemoryError:
            raise self._create_size_error("a network has over 100 million weights") from None
        method.validate(optimizer.needs_jacobian)
        costs = []
        for stage in method.create_stages():
            sizes, row_count = stage.parameters.final_sizes, stage.estimated_row_count
            activation_count = row_count * sum(20 + 12 * math.isqrt(size) for size in sizes)
            float_count = optimizer.estimate_memory(row_count, sizes) + activation_count
            multiplications = optimizer.estimate_multiplications(row_count, sum(sizes))
            byte_count = float_count * self.dtype.itemsize
            costs.append(StepCost(byte_count, multiplications // stage.sequential_passes))
        if (cost := max(costs, default=StepCost(1, 10**9))).bytes > 0.8 * memory:
            limit = "hydra.launcher.mem_gb gives a job" if allocation.is_remote else "there are"
            raise self._create_size_error(
                f"a step needs {cost.bytes / 1e9:,.1f} GB, and {limit} {memory / 1e9:.1f}"
            )
        return cost

    def _create_size_error(self, cause: str) -> UserError:
        keys = [key for key in ("width", "depth", "grid") if key in self.settings.model]
        sizes = " ".join(f"model.{key}={self.settings.model[key]}" for key in keys)
        return UserError(f"{sizes}: too large for memory: {cause}. Use fewer weights or points.")
