"""The second paper's protocol: an Euler cell, trained on batches of windows."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kanlab.config.validation import Count
from kanlab.core.method import MethodSetup
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, Stage, Termination, weight_residual
from kanlab.errors import UserError
from kanlab.expressions.graph import compile_program
from kanlab.numerics.jet import evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.ode.chain import Chain, Discretisation
from kanlab.ode.formula import Formula, Key, Slot, solve_step
from kanlab.ode.free_runs import check_short_term_error, compute_relative_error, simulate_formula
from kanlab.ode.fused_cell import FusedCell, can_fuse_cell
from kanlab.ode.method import Discovery, DiscoveryMethod, EstimatedFormula, create_scoring_points
from kanlab.ode.predictor import NetworkPredictor
from kanlab.ode.runs import Run, estimate_frequency
from kanlab.ode.system import System
from kanlab.ode.terms import create_library_term

_STREAM_ID = "epochs"
_TRAINING_FRACTION = 0.8
_MIN_IMPROVEMENT = 1e-7


def _tabulate_run(run: Run) -> np.ndarray:
    steps = np.diff(run.times)
    return np.column_stack([run.states, run.times, [*steps, steps[-1]]])


class CellMethod(DiscoveryMethod):
    """Windows of 2 samples are teacher forcing; longer ones, backpropagation through time.

    Args:
        window: Samples in a window.
        batch: Windows in a batch.
        joined: Whether a window may span two runs.
        patience: Epochs without a decrease of the test loss before training stops.
        adapt_every: Epochs between updates of the knots to the quantiles of the data.
    """

    loss_terms = ("state", "entropy")
    best: Tensor
    """The lowest test loss, and the epochs since."""

    def __init__(
        self,
        problem_data: System,
        setup: MethodSetup,
        *,
        window: Count,
        batch: Count,
        joined: bool,
        patience: Count | None,
        adapt_every: Count | None,
    ) -> None:
        super().__init__(problem_data, setup)
        if problem_data.inputs or problem_data.unknowns:
            raise UserError("method=cell takes no inputs or unknowns. Use the default method.")
        self.window, self.batch, self.joined = window, batch, joined
        self.patience, self.adapt_every = patience, adapt_every
        self.predictor = self.create_network_predictor()
        self.register_seed_buffer("best", [math.inf, 0])

    def validate(self, needs_jacobian: bool) -> None:
        if not self.samples[0].isfinite().all():
            raise UserError("method=cell needs every state in every row. Use the default method.")
        if self.window < 2 or not all(len(starts) for starts in self.window_starts):
            raise UserError(
                f"method.window={self.window}: give 2 or more, and fewer than the test data has."
            )
        if self.setup.loss["entropy"] and (
            needs_jacobian or self.predictor.network.compute_entropy() is None
        ):
            raise UserError(
                f"loss.entropy={self.setup.loss['entropy']}: the entropy penalty needs model=kan "
                "and optimizer=adam. Set it to 0."
            )

    def list_notes(self) -> list[str]:
        caveats = ["joined its trajectories end to end"] * self.joined
        caveats += ["stopped on the test data"] * bool(self.patience)
        return [f"As in the paper's protocol, training {' and '.join(caveats)}."] * bool(caveats)

    def create_stages(self) -> list[Stage]:
        return [EpochStage(self)]

    def get_predictor(self, seed_index: int = 0) -> NetworkPredictor:
        return self.predictor

    def get_network_predictor(self) -> NetworkPredictor:
        return self.predictor

    def step(self, x: Tensor, t: Tensor, h: Tensor) -> Tensor:
        """One Euler step from x [seeds, n, states]. t and h are [seeds, n, 1]."""
        rates = evaluate_formulas(self.system.known, self.system.names, torch.cat([x, t], 2))
        indices = torch.tensor(self.system.learn, device=x.device)
        return x + h * rates.index_add(2, indices, self.predictor(x))

    @cached_property
    def samples(self) -> Tensor:
        """[seeds, samples, states + 2]: the states, t, and the step to the next sample."""
        all_runs = map(self.system.measurements, self.seeds)
        return self.to_tensor(
            np.array([np.vstack([*map(_tabulate_run, runs)]) for runs in all_runs])
        )

    @cached_property
    def run_indices(self) -> np.ndarray:
        runs = self.system.measurements(self.seeds[0])
        return np.repeat(np.arange(len(runs)), [len(run.times) for run in runs])

    @property
    def training_sample_count(self) -> int:
        return int(_TRAINING_FRACTION * len(self.run_indices))

    @cached_property
    def window_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """The start indices of the training windows and of the test windows."""
        last, starts = self.window - 1, np.arange(len(self.run_indices) - self.window + 1)
        starts = starts[self.joined | (self.run_indices[starts] == self.run_indices[starts + last])]
        return starts[starts + last < self.training_sample_count], starts[
            starts >= self.training_sample_count
        ]

    def compute_window_errors(self, starts: Tensor) -> Tensor:
        """The scaled errors of windows that begin at starts [seeds, n]: [seeds, n, k]."""
        seeds, ahead = (torch.arange(n, device=starts.device) for n in (len(starts), self.window))
        index = ahead[:, None, None] + starts + self.samples.shape[1] * seeds[:, None]
        rows = self.samples.flatten(0, 1).index_select(0, index.flatten()).unflatten(0, index.shape)
        states, times, steps = rows[..., :-2].contiguous(), rows[..., -2:-1], rows[..., -1:]
        path = [states[0]]
        for t, h in zip(times[:-1], steps, strict=False):
            path.append(self.step(path[-1], t, h))
        errors = (torch.stack(path[1:]) - states[1:]) / self.predictor.scale
        return errors.permute(1, 2, 0, 3).flatten(2)

    def compute_test_loss(self) -> Tensor:
        starts = (
            torch.from_numpy(self.window_starts[1]).to(self.best.device).expand(len(self.seeds), -1)
        )
        if can_fuse_cell(self.predictor):
            cell = self.create_fused_cell(self.window, with_gradient=False)
            return cell.compute_loss(self.samples, starts)[0]
        return self.compute_window_errors(starts).square().mean((1, 2))

    def create_fused_cell(self, window: int, with_gradient: bool) -> FusedCell:
        return FusedCell(self.system, self.predictor, window, with_gradient)

    def get_training_states(self) -> Tensor:
        return self.samples[:, : self.training_sample_count, :-2]

    def _simulate_runs(self, runs: Sequence[Run]) -> list[np.ndarray]:
        """The cell's free run from each run's first sample."""
        if can_fuse_cell(self.predictor):
            tables = (self.to_tensor(_tabulate_run(run)) for run in runs)
            return [self.create_fused_cell(len(t), False).simulate_run(t) for t in tables]
        length = max(len(run.times) for run in runs)
        times = [np.pad(run.times, (0, length - len(run.times)), "edge") for run in runs]
        grid = self.to_tensor(np.array(times)).T[:, None, :, None]
        states = [self.to_tensor(np.array([run.states[0] for run in runs]))[None]]
        for t, h in zip(grid[:-1], grid.diff(dim=0), strict=True):
            states.append(self.step(states[-1], t, h))
        paths = torch.cat(states).transpose(0, 1).double().numpy()
        return [path[: len(run.times)] for path, run in zip(paths, runs, strict=True)]

    def _fit_library(self, states: np.ndarray) -> EstimatedFormula:
        """Least squares of the whole library to the learned surface, over the states' range."""
        system, low, high = self.system, states.min(0), states.max(0)
        points = (low + high) / 2 + (high - low) / 2 * create_scoring_points(len(low), 50)
        columns = compile_program(tuple(system.library.values()), system.states)(points)
        columns = np.nan_to_num(columns, posinf=0, neginf=0)
        terms, values = {}, dict[Key, float]()
        for index, surface in zip(system.learn, self.predictor.evaluate(points)[0].T, strict=True):
            coefficients = solve_step(columns, -surface, np.full(len(system.library), np.inf))
            for (text, formula), value in zip(system.library.items(), coefficients, strict=True):
                terms[Slot(index, text)] = create_library_term(text, formula, {})
                values[Slot(index, text)] = float(value)
        errors = dict.fromkeys(values, math.nan)
        return EstimatedFormula(Formula(system, terms, values), errors, errors)

    def postprocess(self) -> None:
        system = self.system
        first = self.training_sample_count
        states = self.get_training_states()[0]
        rows, indices = self.samples[0, first:].double().numpy(), self.run_indices[first:]
        parts = [rows[indices == index] for index in np.unique(indices)]
        runs = [Run(p[:, -2], p[:, :-2], p[:, :0], np.arange(len(p))) for p in parts if len(p) > 1]
        points = states.double().numpy()
        scales, candidate = np.where(points.std(0) > 0, points.std(0), 1), self._fit_library(points)
        frequency = estimate_frequency(system.measurements(self.seeds[0]))
        chain = Chain(runs, Discretisation(frequency, scales, ()))
        starts = np.array([run.states[0] for run in runs])
        paths = {
            "network": self._simulate_runs(runs),
            "formula": simulate_formula(candidate.formula, chain, starts),
        }
        metrics = {
            "test_mse": float(self.compute_test_loss()),
            "free_run_error": compute_relative_error(runs, paths["network"], scales),
            "formula_free_run_error": compute_relative_error(runs, paths["formula"], scales),
        }
        error = compute_relative_error(runs, paths["network"], scales, math.pi / frequency)
        reason = check_short_term_error(error, 0)
        self.discovery = Discovery(
            points, runs, paths, metrics, candidates=[candidate], failure_reason=reason
        )


class EpochStage(Stage):
    name, plateau_factor = "epochs", math.inf

    def __init__(self, method: CellMethod) -> None:
        super().__init__(ParameterSet(method.predictor.network))
        self.method, self.estimated_row_count = method, method.batch * method.window
        self.sequential_passes = method.window - 1
        self.order: tuple[int, Tensor] | None = None
        self._fused_cells: dict[int, FusedCell] = {}
        """By the number of weights, which a finer grid changes."""

    @cached_property
    def batch_count(self) -> int:
        return math.ceil(len(self.method.window_starts[0]) / self.method.batch)

    def initialize(self) -> None:
        self.method.predictor.fit_scaling(self.method.get_training_states())

    def update_state(self, step: int) -> None:
        method, interval = self.method, self.method.adapt_every
        if step and interval and step % (interval * self.batch_count) == 0:
            states = method.get_training_states()
            method.predictor.network.adapt(method.predictor.scale_points(states))

    def sample_batch(self, step: int) -> Tensor:
        method, (epoch, index) = self.method, divmod(step, self.batch_count)
        if self.order is None or self.order[0] != epoch:
            streams = RandomStreams(method.seeds, _STREAM_ID, epoch)
            starts = streams.draw_per_seed(lambda rng: rng.permutation(method.window_starts[0]))
            self.order = epoch, starts.to(method.best.device)
        return self.order[1][:, index * method.batch : (index + 1) * method.batch]

    def _compute_penalty(self) -> Residuals:
        weight = self.method.setup.loss["entropy"]
        if not weight or (entropy := self.method.predictor.network.compute_entropy()) is None:
            return {}
        return {"entropy": weight_residual((entropy + 1e-12).sqrt().unsqueeze(1), weight)}

    def compute_residuals(self, batch: Tensor) -> Residuals:
        errors, weight = self.method.compute_window_errors(batch), self.method.setup.loss["state"]
        state = weight_residual(errors / math.sqrt(errors.shape[2]), weight)
        return {"state": state, **self._compute_penalty()}

    def gradient(self, batch: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        method, weights = self.method, self.method.setup.loss
        if not can_fuse_cell(method.predictor):
            return super().gradient(batch)
        size = sum(tensor.numel() for tensor in self.parameters.tensors)
        if size not in self._fused_cells:
            self._fused_cells[size] = method.create_fused_cell(method.window, with_gradient=True)
        loss, gradient = self._fused_cells[size].compute_loss(method.samples, batch)
        losses, gradient = {"state": weights["state"] * loss}, gradient.mul_(weights["state"])
        if not weights["entropy"]:
            return losses, gradient
        penalty, penalty_gradient = self.differentiate_loss(self._compute_penalty)
        return losses | penalty, gradient + penalty_gradient

    def describe_residual(self, batch: Tensor, term: str, seed_index: int, index: int) -> str:
        sample = self.method.samples[seed_index, batch[seed_index, index], :-1]
        location = self.method.system.coordinates.describe_point(sample.tolist())
        return f"the window that starts at {location}"

    def check_termination(self, step: int, gain: Tensor) -> Mapping[Termination, Tensor]:
        method = self.method
        if step % self.batch_count or not method.patience:
            return {}
        loss, (best, wait_count) = method.compute_test_loss(), method.best.T
        has_improved = loss < best - _MIN_IMPROVEMENT
        best.copy_(torch.where(has_improved, loss, best))
        wait_count.copy_(torch.where(has_improved, 0, wait_count + 1))
        return {Termination.VALIDATION_PLATEAU: wait_count >= method.patience}
