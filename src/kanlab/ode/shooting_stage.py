"""The training of a network and of unknowns by multiple shooting, with a prior from the data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kanlab.core.damped_system import compute_gram, multiply
from kanlab.core.jacobian import Jacobian
from kanlab.core.method import register_seed_buffer
from kanlab.core.parameters import Constants, ParameterSet
from kanlab.core.stage import Residuals, Stage, Termination, compute_losses
from kanlab.ode.chain import Chain
from kanlab.ode.formula import Formula, compute_standard_errors, estimate_inflation
from kanlab.ode.network_model import NetworkModel, add_terms, linearize_network, to_numpy
from kanlab.ode.predictor import KnownDynamics, NetworkPredictor
from kanlab.ode.preparation import estimate_min_variances, estimate_without_terms
from kanlab.ode.radau import STAGE_COUNT
from kanlab.ode.search import compute_column_basis
from kanlab.ode.smoother import Estimate, LinearisedChain, Noise
from kanlab.ode.smoothing import MAX_SMOOTHING, Prior, estimate_prior
from kanlab.ode.system import System
from kanlab.ode.validation import TrainedNetwork

_STIFF_STEPS, _MAX_BATCH_STEPS = 15, 10
_INITIAL_SHRINKAGE, _WEAK_RIDGE_BATCHES = 9, 4
_PRIOR_WEIGHTS_PER_STEP = 500  # The prior's update is cubic in the weights, so more make it rarer.


class ShootingState(nn.Module):
    trajectories: Tensor
    """[seeds, nodes, 3, states]"""
    noise: Tensor
    """[seeds, 3, states], as `Noise` defines it."""
    smoothing: Tensor
    """Relative to the data's mean curvature."""
    shrinkage: Tensor
    is_adaptive: Tensor
    degrees_of_freedom: Tensor
    """The network's effective number of weights."""

    def __init__(self, system: System, predictor: NetworkPredictor | None, seed_count: int) -> None:
        super().__init__()
        self.system, self.predictor, state_count = system, predictor, len(system.states)
        # Each is an unknown's change from its initial value, relative to that value.
        self.constants = Constants([0] * len(system.known_unknowns), seed_count)
        register = partial(register_seed_buffer, self, seed_count=seed_count)
        register("trajectories", np.zeros((0, STAGE_COUNT, state_count)))
        register("noise", np.ones((len(Noise._fields), state_count)))
        register("smoothing", MAX_SMOOTHING)
        register("shrinkage", [_INITIAL_SHRINKAGE] * len(self.weight_group_sizes))
        register("is_adaptive", 0)
        register("degrees_of_freedom", 0)

    @property
    def weight_group_sizes(self) -> list[int]:
        """The sizes of the weight groups that share a shrinkage: edges, or a matrix's rows."""
        weights = self.predictor.parameters() if self.predictor else ()
        return [w.shape[-1] for w in weights for _ in range(w.shape[1:-1].numel())]

    @cached_property
    def unknown_scales(self) -> np.ndarray:
        return np.array([abs(self.system.unknowns[n]) or 1 for n in self.system.known_unknowns])

    def get_known_formulas(self) -> list[Formula]:
        """Each seed's known rates, with the current values of the unknowns."""
        empty, changes = Formula.create_empty(self.system), to_numpy(self.constants.values)
        return [empty.replace_values(empty.get_values() + self.unknown_scales * c) for c in changes]

    def get_estimate(self, seed_index: int) -> Estimate:
        noise = Noise(*to_numpy(self.noise[seed_index]).copy())
        return Estimate(to_numpy(self.trajectories[seed_index]).copy(), noise)

    def set_estimate(self, seed_index: int, estimate: Estimate) -> None:
        self.trajectories[seed_index] = self.noise.new_tensor(estimate.trajectory)
        self.noise[seed_index] = self.noise.new_tensor(np.array(estimate.noise))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.trajectories.resize_(state[f"{prefix}trajectories"].shape)
        super()._load_from_state_dict(state, prefix, *rest)


@dataclass
class ShootingBatch:
    """Each seed's chain, linearised at the current weights. Axis 0 of the arrays is the seeds."""

    columns: np.ndarray
    points: Tensor
    """The network's arguments: `columns` without t, transposed."""
    rates: np.ndarray
    chains: list[LinearisedChain]
    matrix: np.ndarray
    """The residuals, then their Jacobian."""
    penalty: Tensor
    preconditioner: Tensor | None = None
    """Computed at its first use."""


class ShootingStage(Stage):
    name, plateau_factor, prior_term = "shoot", math.inf, "roughness"
    stiff_steps = _STIFF_STEPS
    """The most steps before the prior adapts."""

    def __init__(
        self, state: ShootingState, chains: Sequence[Chain], loss: Mapping[str, float]
    ) -> None:
        super().__init__(ParameterSet(state))
        self.state, self.system, self.chains, self.loss = state, state.system, chains, loss
        self.estimated_row_count = STAGE_COUNT * chains[0].measurements.size

    def set_pace(self, pace: int) -> None:
        """A batch costs ten times as much as a gradient, so short steps share one."""
        super().set_pace(pace)
        self.stiff_steps = _STIFF_STEPS * pace
        self.resample_interval = min(pace, _MAX_BATCH_STEPS)

    def _to_tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(self.state.noise)

    @cached_property
    def min_variances(self) -> list[np.ndarray]:
        return list(map(estimate_min_variances, self.chains))

    def initialize(self) -> None:
        """Estimate the states without a learned term, and take the network's units from them."""
        state, predictor = self.state, self.state.predictor
        estimates = [estimate_without_terms(self.system, chain) for chain in self.chains]
        state.trajectories = self._to_tensor(np.array([e.trajectory for e in estimates]))
        state.noise = self._to_tensor(np.array([e.noise for e in estimates]))
        if predictor is not None:
            predictor.fit_scaling(self._to_tensor(self._get_columns()[:, :-1].mT))
            frequency = self.chains[0].discretisation.frequency
            predictor.gain.copy_(predictor.scale[..., list(self.system.learn)] * frequency)

    def _get_columns(self) -> np.ndarray:
        pairs = zip(self.chains, to_numpy(self.state.trajectories), strict=True)
        return np.array([chain.get_columns(trajectory) for chain, trajectory in pairs])

    def _linearize_rates(
        self, columns: np.ndarray, points: Tensor
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """For each seed: the rates, and their derivatives by states, weights and unknowns."""
        state, layers = self.state, self.parameters.layers[:-1]
        terms = state.predictor and linearize_network(state.predictor, points, layers)
        for index, known in enumerate(state.get_known_formulas()):
            rates, by_states, by_unknowns = known.linearize(columns[index])
            if terms:
                add_terms(self.system, rates, by_states, terms, index)
            by_weights = terms.by_weights[index] if terms else np.empty((len(rates), 0, 0))
            yield rates, by_states, by_weights, by_unknowns * state.unknown_scales

    def _whiten(
        self, chain: LinearisedChain, by_weights: np.ndarray, by_unknowns: np.ndarray
    ) -> np.ndarray:
        parts = (
            chain.propagate_terms(by_weights, self.system.learn),
            chain.propagate_rates(by_unknowns),
        )
        return chain.whiten_columns(*parts)

    def sample_batch(self, step: int) -> ShootingBatch:
        """Linearise about the trajectories, and update them for the next step."""
        state, columns, parts = self.state, self._get_columns(), []
        points = self._to_tensor(columns[:, :-1].mT.copy())
        for index, (rates, by_states, *slopes) in enumerate(self._linearize_rates(columns, points)):
            chain = LinearisedChain(self.chains[index], state.get_estimate(index), rates, by_states)
            unchanged, exponents = 0 * rates, np.zeros(rates.shape[1])
            for _ in range(3):
                chain.update_noise(unchanged, exponents, self.min_variances[index])
            state.set_estimate(index, Estimate(chain.update_trajectory(unchanged), chain.noise))
            parts.append((rates, chain, self._whiten(chain, *slopes)))
        all_rates, chains, matrices = zip(*parts, strict=True)
        matrix = np.array(matrices)
        penalty = self._build_penalty(matrix, step)
        return ShootingBatch(columns, points, np.array(all_rates), list(chains), matrix, penalty)

    def _build_penalty(self, matrix: np.ndarray, step: int) -> Tensor:
        """The prior's residuals as a matrix. It adapts once the stiffest fit has converged."""
        state, weights = self.state, self.read()
        if state.predictor is None:
            return weights.new_zeros((len(weights), 1, weights.shape[1]))
        sizes, roughness = state.weight_group_sizes, state.predictor.network.get_roughness_matrix()
        count = sum(sizes)
        roughness = weights.new_zeros((0, count)) if roughness is None else roughness
        data, by_unknowns = matrix[..., : 1 + count], matrix[..., 1 + count :]
        curvatures = np.einsum("snk,snk->s", data[..., 1:], data[..., 1:]) / count
        is_due = step // self.resample_interval % (1 + count // _PRIOR_WEIGHTS_PER_STEP) == 0
        is_adaptive = (state.is_adaptive > 0).cpu().numpy() & np.isfinite(curvatures)
        for s in np.flatnonzero(is_adaptive & is_due):
            projections = compute_column_basis(by_unknowns[s]).T @ data[s]
            gram = data[s].T @ data[s] - projections.T @ projections
            prior = Prior(float(state.smoothing[s]), to_numpy(state.shrinkage[s]))
            with suppress(np.linalg.LinAlgError):  # The last prior remains.
                prior = estimate_prior(
                    gram, to_numpy(roughness), to_numpy(weights[s, :count]), prior, sizes
                )
                state.smoothing[s], state.shrinkage[s], state.degrees_of_freedom[s] = map(
                    self._to_tensor, prior
                )
        stiffness = (state.smoothing * self._to_tensor(curvatures)).sqrt()[:, None, None]
        ridge = state.shrinkage.repeat_interleave(self._to_tensor(sizes).long(), 1)
        # While the noise is overestimated, a full ridge draws an MLP to the saddle at zero weights.
        if not len(roughness):
            factor = 4.0 ** min(0, step // self.resample_interval - _WEAK_RIDGE_BATCHES)
            ridge = torch.where(state.is_adaptive.unsqueeze(1) > 0, ridge, factor * ridge)
        penalty = torch.cat([stiffness * roughness, ridge.sqrt().diag_embed()], 1)
        return nn.functional.pad(penalty, (0, weights.shape[1] - count))

    def _build_residuals(self, data: np.ndarray, penalty: Tensor) -> Residuals:
        roughness = (penalty @ self.read().unsqueeze(2)).squeeze(2)
        return {
            "data": self._to_tensor(data) * self.loss["data"] ** 0.5,
            "roughness": roughness * self.loss["roughness"] ** 0.5,
        }

    def compute_residuals(self, batch: ShootingBatch) -> Residuals:
        state, system = self.state, self.system
        pairs = zip(state.get_known_formulas(), batch.columns, strict=True)
        rates = np.array([known.compute_known_rates(columns) for known, columns in pairs])
        if state.predictor is not None:
            rates[..., system.learn] += to_numpy(state.predictor(batch.points))
        changes = zip(batch.chains, rates - batch.rates, strict=True)
        data = np.array([chain.compute_residuals(change) for chain, change in changes])
        return self._build_residuals(data, batch.penalty)

    def describe_residual(
        self, batch: ShootingBatch, term: str, seed_index: int, index: int
    ) -> str:
        if term != "data":
            return super().describe_residual(batch, term, seed_index, index)
        node_index = index // len(self.system.states)
        point = batch.columns[seed_index, :, STAGE_COUNT * (node_index + 1) - 1]
        return self.system.coordinates.describe_point(point)

    def linearize(self, batch: ShootingBatch) -> tuple[Residuals, Jacobian]:
        """At the weights for which the batch was made."""
        matrix = batch.matrix
        residuals = self._build_residuals(matrix[..., 0], batch.penalty)
        penalty = batch.penalty * self.loss["roughness"] ** 0.5
        jacobian = torch.cat([self._to_tensor(matrix[..., 1:]), penalty], 1)
        jacobian[:, : matrix.shape[1]] *= self.loss["data"] ** 0.5
        return residuals, Jacobian.from_matrix(jacobian)

    def gradient(self, batch: ShootingBatch) -> tuple[dict[str, Tensor], Tensor]:
        """With the batch's Jacobian, which is exact at its first step."""
        residuals = self.compute_residuals(batch)
        data, roughness = (residuals[name] * self.loss[name] ** 0.5 for name in residuals)
        by_data = multiply(data, self._to_tensor(batch.matrix))[:, 1:]
        return compute_losses(residuals), 2 * (by_data + multiply(roughness, batch.penalty))

    def precondition(self, batch: ShootingBatch, vector: Tensor) -> Tensor:
        """The prior can be 1e5 times as stiff as the data, whose mean curvature is used."""
        if batch.preconditioner is None:
            curvature = self._to_tensor(batch.matrix[..., 1:]).square().mean(2).sum(1)
            matrix = compute_gram(batch.penalty) * self.loss["roughness"] / curvature[:, None, None]
            matrix.diagonal(dim1=1, dim2=2).add_(1)
            batch.preconditioner = torch.linalg.inv_ex(matrix)[0]
        return multiply(vector, batch.preconditioner)

    def check_termination(self, step: int, gain: Tensor) -> Mapping[Termination, Tensor]:
        """The residuals have unit variance, so `gain` is a chi-square statistic."""
        is_adaptive, count = self.state.is_adaptive, self.chains[0].measurements.size
        is_converged = (gain < count * 2e-4 * 2 ** (step / 15)) & (step > 3)
        is_converged &= (gain > 0) | (step > 2 * _STIFF_STEPS)  # A rejected step is no evidence.
        has_ended = is_converged & (is_adaptive > 0)
        is_adaptive.masked_fill_(is_converged | (step >= self.stiff_steps), 1)
        return {Termination.NOISE_LEVEL: has_ended}

    @np.errstate(all="ignore")
    def get_trained_network(self) -> TrainedNetwork | None:
        """The single seed's network, if a term is learned."""
        state, (chain,) = self.state, self.chains
        if state.predictor is None:
            return None
        batch, (known,) = self.sample_batch(1), state.get_known_formulas()
        kinds = chain.discretisation.interpolations
        state.predictor.known = KnownDynamics(known.derive_known_rates(), self.system.learn, kinds)
        residuals, jacobian = batch.matrix[0, :, 0], batch.matrix[0, :, 1:]
        deviance = float(residuals @ residuals) + batch.chains[0].compute_log_determinant()
        unknowns = {}
        if count := len(known.values):
            errors = compute_standard_errors(np.vstack([jacobian, to_numpy(batch.penalty[0])]))
            errors = errors[-count:] * state.unknown_scales
            errors *= math.sqrt(estimate_inflation(residuals, jacobian[:, -count:]))
            estimates = zip(known.values.values(), errors.tolist(), strict=True)
            unknowns = dict(zip(self.system.known_unknowns, estimates, strict=True))
        model, freedom = NetworkModel(known, state.predictor), float(state.degrees_of_freedom[0])
        return TrainedNetwork(model, chain, state.get_estimate(0), deviance, freedom, unknowns)
