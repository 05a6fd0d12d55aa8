"""The steps and stage transitions of a stack of seeds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.core.method import Method
from kanlab.core.stage import Stage, Termination, sum_losses
from kanlab.geometry.coordinates import Function
from kanlab.optimizer import Optimizer, Step
from kanlab.support.compiled import read_training_clock
from kanlab.training.state import Snapshot, TrainingState

type MetricFunction = Callable[[Function], Mapping[str, np.ndarray]]

# A stack is split once a long last phase has ended for this fraction of its seeds.
_MIN_SPLIT_STEPS, _MAX_ACTIVE_FRACTION = 500, 0.7


class Phase(NamedTuple):
    """A stage on one spline grid."""

    stage: Stage
    grid: int | None
    """None for the stage's first phase, which keeps the current grid."""
    remaining_grid_count: int


def _list_phases(stages: Sequence[Stage]) -> list[Phase]:
    phases = []
    for stage in stages:
        networks = stage.parameters.networks if stage.uses_refinement else []
        grids = (None, *(networks[0].refinements if networks else ()))
        phases += [Phase(stage, grid, len(grids) - 1 - k) for k, grid in enumerate(grids)]
    return phases


class TrainingLoop:
    """Call `start`, then `take_step` and `update_phase` in turn until `is_finished`.

    The seeds share each phase. When it ends for a seed, that seed's state is copied, and restored
    when it has ended for all. So no stage or optimiser masks seeds, and no seed affects another.

    Args:
        compute_validation_metrics: Errors for the history. They never affect training.
    """

    def __init__(
        self, method: Method, optimizer: Optimizer, compute_validation_metrics: MetricFunction
    ) -> None:
        self.method, self.optimizer = method, optimizer
        self._compute_validation_metrics = compute_validation_metrics
        stages = method.create_stages()
        for stage in stages:
            stage.set_pace(optimizer.pace)
        self.phases, self.state = _list_phases(stages), TrainingState.create(len(method.seeds))
        self.losses: Mapping[str, Tensor] = {}
        """The loss terms before the last step."""
        self.extra_metrics: dict[str, float] = {}
        """More columns for the next row of the history."""
        self._final_state: dict[str, Tensor] = {}
        self._batch: Any = None

    @property
    def is_finished(self) -> bool:
        return self.state.phase_index == len(self.phases)

    @property
    def stage(self) -> Stage:
        return self.phases[self.state.phase_index].stage

    @property
    def is_between_batches(self) -> bool:
        """A snapshot holds no batch, so only one taken now resumes bit for bit."""
        state = self.state
        is_running = state.has_started and not self.is_finished
        return is_running and state.phase_step % self.stage.resample_interval == 0

    @property
    def should_split(self) -> bool:
        """Whether the active seeds would finish sooner in a stack of their own."""
        state = self.state
        is_late = state.phase_index == len(self.phases) - 1 and state.phase_step >= _MIN_SPLIT_STEPS
        if not (is_late and self.is_between_batches):
            return False
        return bool(state.counters["is_active"].mean() <= _MAX_ACTIVE_FRACTION)

    def _add_training_time(self, seconds: float, mask: np.ndarray) -> None:
        self.state.counters["seconds"][mask] += seconds / max(1, mask.sum())

    @torch.no_grad()
    @np.errstate(all="ignore")  # A seed that overflows is marked as diverged.
    def take_step(self) -> None:
        state, stage, start_time = self.state, self.stage, read_training_clock()
        counters, is_active = state.counters, state.counters["is_active"].copy()
        if self._batch is None or state.phase_step % stage.resample_interval == 0:
            stage.update_state(state.phase_step)
            self._batch = stage.sample_batch(state.phase_step)
        step_counts = self.method.to_tensor(counters["step_count"].copy())
        previous_weights = stage.read()
        step = self.optimizer.step(stage, self._batch, step_counts)
        state.phase_step += 1
        counters["step_count"] += is_active
        self.losses, terminations = step.losses, self._check_terminations(step)
        self._add_training_time(read_training_clock() - start_time, is_active)
        has_ended = is_active & np.any(list(terminations.values()), 0)
        interval = max(5, 10 ** len(str(state.phase_step)) // 50)
        is_due = state.phase_step == 1 or state.phase_step % interval == 0
        if is_due or has_ended.any():
            self._record_history(is_active if is_due else has_ended)
        if has_ended.any():
            is_invalid = has_ended & terminations[Termination.NON_FINITE_LOSS]
            counters["is_participating"] &= ~is_invalid
            if is_invalid.any() and not stage.is_optional:
                counters["has_diverged"] |= is_invalid
                self._locate_failures(is_invalid, previous_weights)
            for termination, mask in terminations.items():
                self._end_phase(mask & counters["is_active"], termination)

    def _check_terminations(self, step: Step) -> dict[Termination, np.ndarray]:
        """A mask [seeds] for each reason, in order of precedence."""
        state, stage = self.state, self.stage
        criteria = {**step.terminations, **stage.check_termination(state.phase_step, step.gain)}
        is_capped = state.phase_step >= stage.max_steps
        limit = Termination.STAGE_LIMIT if is_capped else Termination.STEP_BUDGET
        masks = {Termination.NON_FINITE_LOSS: ~sum_losses(step.losses).isfinite(), **criteria}
        rows = torch.stack(list(masks.values())).cpu().numpy()  # A GPU is waited for only once.
        return {
            **dict(zip(masks, rows, strict=True)),
            limit: state.counters["step_count"] >= state.counters["step_limit"],
        }

    def _end_phase(self, mask: np.ndarray, termination: Termination) -> None:
        if not mask.any():
            return
        state, indices = self.state, np.flatnonzero(mask)
        outcome = {"name": self.stage.name, "steps": state.phase_step, "termination": termination}
        for index in indices:
            state.logs[index].stages.append(outcome)
        state.counters["is_active"][indices] = False
        for name, values in self.method.state_dict().items():
            self._final_state[name][indices.tolist()] = values[indices.tolist()]

    def _locate_failures(self, mask: np.ndarray, weights: Tensor) -> None:
        """Find the largest residual at the `weights` that gave a non-finite loss."""
        stage, current_weights = self.stage, self.stage.read()
        stage.write(weights)
        residuals = stage.compute_residuals(self._batch)
        for k in np.flatnonzero(mask & weights.isfinite().all(1).cpu().numpy()).tolist():
            sizes = {name: part[k].abs().nan_to_num(torch.inf) for name, part in residuals.items()}
            term = max(sizes, key=lambda name: float(sizes[name].max()))
            index = int(np.unravel_index(int(sizes[term].argmax()), sizes[term].shape)[0])
            location = stage.describe_residual(self._batch, term, k, index)
            self.state.logs[k].failure = f"the loss term '{term}' was not finite for {location}"
        stage.write(current_weights)

    def get_loss_metrics(self) -> dict[str, np.ndarray]:
        """`loss` and each `loss/<term>` before the last step, as [seeds]."""
        terms = {f"loss/{name}": values.cpu().numpy() for name, values in self.losses.items()}
        return {"loss": sum_losses(self.losses).cpu().numpy(), **terms}

    def compute_validation_metrics(self) -> dict[str, np.ndarray]:
        """The current stage's errors [seeds], if the problem has an exact solution."""
        predictor = self.method.get_stage_predictor(self.stage)
        return dict(self._compute_validation_metrics(predictor.evaluate))

    def _record_history(self, mask: np.ndarray) -> None:
        counters = self.state.counters
        columns = {"step": counters["step_count"], "seconds": counters["seconds"]}
        columns |= self.get_loss_metrics() | self.compute_validation_metrics()
        for index in np.flatnonzero(mask):
            row = {name: column[index].item() for name, column in columns.items()}
            self.state.logs[index].history.append(
                {"stage": self.stage.name, **row, **self.extra_metrics}
            )
        self.extra_metrics = {}

    def start(self) -> None:
        """Begin the first phase that has an active seed."""
        self._change_phase(np.ones(len(self.state.logs), bool))

    def update_phase(self) -> None:
        """If the phase has ended for every seed, begin the next one that has an active seed."""
        if not (self.is_finished or self.state.counters["is_active"].any()):
            self._change_phase(self.state.counters["is_participating"].copy())

    def stop(self, termination: Termination) -> None:
        """End training now. The remaining stages are finalised without any step."""
        if not self.state.has_started:
            self.start()
        if not self.is_finished:
            self._end_phase(self.state.counters["is_active"], termination)
            self._change_phase(self.state.counters["is_participating"].copy(), is_stopping=True)

    @torch.no_grad()
    @np.errstate(all="ignore")
    def _change_phase(self, charged_seeds: np.ndarray, is_stopping: bool = False) -> None:
        """The time that this takes is divided among `charged_seeds`."""
        state, start_time = self.state, read_training_clock()
        while not (self.is_finished or state.counters["is_active"].any()):
            if state.has_started:
                self.method.load_state_dict(self._final_state)
                if not self.phases[state.phase_index].remaining_grid_count:
                    self.stage.finalize()
                state.phase_index, state.phase_step = state.phase_index + 1, 0
            state.has_started = True
            if not self.is_finished:
                self._begin_phase()
                state.counters["is_active"] &= not is_stopping
        self._add_training_time(read_training_clock() - start_time, charged_seeds)

    def _begin_phase(self) -> None:
        counters = self.state.counters
        stage, grid, remaining_grid_count = self.phases[self.state.phase_index]
        if grid is None:
            mask = stage.initialize()
            counters["is_participating"] = True if mask is None else mask.cpu().numpy()
        else:
            for network in stage.parameters.networks:
                network.refine(grid)
        remaining_steps = self.optimizer.steps - counters["step_count"]
        budget = np.ceil(remaining_steps * stage.budget_fraction / (1 + remaining_grid_count))
        counters["step_limit"] = counters["step_count"] + budget.clip(max=stage.max_steps)
        can_train = ~counters["has_diverged"] & (remaining_steps > 0)
        counters["is_active"] = counters["is_participating"] & can_train
        self._start_optimizer()

    def _start_optimizer(self, state: Mapping[str, Tensor] | None = None) -> None:
        """The optimiser's state is made contiguous, whether it is new or comes from a snapshot.

        torch selects a scalar or a vectorised kernel by a tensor's strides, even on axes of size
        1, and the two round differently. A snapshot does not record strides.
        """
        self._final_state = {name: v.clone() for name, v in self.method.state_dict().items()}
        self.optimizer.start(self.stage)
        self.optimizer.state = {
            name: values.clone(memory_format=torch.contiguous_format)
            for name, values in (self.optimizer.state if state is None else state).items()
        }

    def create_snapshot(self) -> Snapshot:
        is_active, snapshot = self.state.counters["is_active"], self.state.to_arrays()
        for name, values in self.method.state_dict().items():
            merged = (values if self.is_finished else self._final_state[name]).cpu().numpy().copy()
            merged[is_active] = values.cpu().numpy()[is_active]
            snapshot[f"method/{name}"] = merged
        for name, values in self.optimizer.state.items():
            snapshot[f"optimizer/{name}"] = values.cpu().numpy().copy()
        return snapshot

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        def select_tensors(prefix: str) -> dict[str, Tensor]:
            keys = [key for key in snapshot if key.startswith(prefix)]
            return {key.removeprefix(prefix): self.method.to_tensor(snapshot[key]) for key in keys}

        self.state = TrainingState.from_arrays(snapshot)
        self.method.load_state_dict(select_tensors("method/"))
        self._batch, self.optimizer.state = None, {}
        if not self.is_finished:
            self._start_optimizer(select_tensors("optimizer/"))
