"""The loss of an Euler cell's windows and its gradient, in one kernel, for `model.edge=silu`.

A vector's lanes hold different windows, so every basis function is evaluated, which suits the
coarse grids of the second paper. A node is an input, a hidden node or an output of the network.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.core.jacobian import flatten
from kanlab.models import fusing
from kanlab.models.backends import simd
from kanlab.models.backends.simd import load, store, sum_lanes, zeros
from kanlab.models.backends.spline_basis import compute_tanh
from kanlab.models.bspline import Basis
from kanlab.models.fusing import Array, to_numpy
from kanlab.models.kan import KAN
from kanlab.ode.predictor import NetworkPredictor
from kanlab.ode.rollout import encode_program, run_program
from kanlab.ode.system import System
from kanlab.support.compiled import inline, kernel

_LANES = (0,) * 16
_MAX_GRID = 24


class _Workspace(NamedTuple):
    """For one seed. The last axis is the lanes, except in the first two."""

    edges: Array
    """[edges, functions]: the factors of the basis functions, then that of silu."""
    inverse_spans: Array
    """[nodes, order, knots]"""
    edge_gradients: Array
    functions: Array
    """[steps, nodes, 2, knots]: the values and slopes that `edges` multiplies.

    Without a gradient, it holds one step.
    """
    nodes: Array
    """Their values in the forward pass, and their cotangents in the backward pass."""
    tanhs: Array
    """[nodes]: tanh(value / 2), which gives the sigmoid."""
    rates: Array
    """[steps, states + states^2]: the known rates and their Jacobian, times the step."""
    steps: Array
    errors: Array
    """[steps, states]"""
    states: Array
    """Their values in the forward pass, and their cotangents in the backward pass."""


@inline
def _add(array: Array, index: Any, lanes: Any) -> None:
    store(array, index, load(array, index, _LANES) + lanes)


@inline
def _evaluate_functions(work: _Workspace, knots: Array, node: int, out: Array) -> None:
    """Cox-de Boor's recursion in place in out[0], with the slopes in out[1]. Then silu."""
    z, order, count = load(work.nodes, (node, 0), _LANES), work.inverse_spans.shape[1], len(knots)
    for j in range(count - 1):
        store(out, (0, j, 0), (z >= knots[j]) - (z >= knots[j + 1]))
    for degree in range(1, order + 1):
        left = load(out, (0, 0, 0), _LANES) * work.inverse_spans[node, degree - 1, 0]
        for j in range(count - degree - 1):
            right = load(out, (0, j + 1, 0), _LANES) * work.inverse_spans[node, degree - 1, j + 1]
            store(out, (0, j, 0), (z - knots[j]) * left - (z - knots[j + degree + 1]) * right)
            if degree == order:
                store(out, (1, j, 0), (left - right) * order)
            left = right
    sigmoid = load(work.tanhs, (node, 0), _LANES) * 0.5 + 0.5
    silu = z * sigmoid
    store(out, (0, count - order - 1, 0), silu)
    store(out, (1, count - order - 1, 0), sigmoid + silu - silu * sigmoid)


@inline
def _apply_network(work: _Workspace, bounds: Array, knots: Array, functions: Array) -> None:
    """From the input nodes to all others. Layer k has the inputs bounds[k] to bounds[k + 1]."""
    nodes, edge = work.nodes, 0
    for layer in range(len(bounds) - 2):
        first, middle, end = bounds[layer], bounds[layer + 1], bounds[layer + 2]
        for i in range(first, middle):
            store(work.tanhs, (i, 0), load(nodes, (i, 0), _LANES) * 0.5)
        compute_tanh(simd.flatten(work.tanhs[first:middle]))
        for o in range(middle, end):
            store(nodes, (o, 0), zeros(nodes, _LANES))
        for i in range(first, middle):
            _evaluate_functions(work, knots[i], i, functions[i])
            for o in range(middle, end):
                total, factors = zeros(nodes, _LANES), work.edges[edge]
                for b in range(len(factors)):
                    total = total + load(functions, (i, 0, b, 0), _LANES) * factors[b]
                _add(nodes, (o, 0), total)
                edge += 1


@inline
def _backpropagate_network(work: _Workspace, bounds: Array, functions: Array) -> None:
    """From the output nodes' cotangents to all others, adding to `edge_gradients`."""
    nodes, edge = work.nodes, len(work.edges)
    for layer in range(len(bounds) - 3, -1, -1):
        for i in range(bounds[layer + 1] - 1, bounds[layer] - 1, -1):
            total = zeros(nodes, _LANES)
            for o in range(bounds[layer + 2] - 1, bounds[layer + 1] - 1, -1):
                edge -= 1
                cotangent, slope = load(nodes, (o, 0), _LANES), zeros(nodes, _LANES)
                factors = work.edges[edge]
                for b in range(len(factors)):
                    value = load(functions, (i, 0, b, 0), _LANES)
                    _add(work.edge_gradients, (edge, b, 0), value * cotangent)
                    slope = slope + load(functions, (i, 1, b, 0), _LANES) * factors[b]
                total = total + slope * cotangent
            store(nodes, (i, 0), total)


@inline
def _run_windows(
    work: _Workspace, cell: Any, knots: Array, scaling: Array, samples: Array, starts: Array
) -> float:
    """The sum of squared errors of at most one window for each lane."""
    (program, bounds, learn), states, size = cell, work.states, len(work.states)
    _, slots, values = program
    total = zeros(states, _LANES)
    for lane in range(len(_LANES)):
        for i in range(size):
            states[i, lane] = samples[starts[min(lane, len(starts) - 1)], i]
    for k in range(len(work.steps)):
        for lane in range(len(_LANES)):
            row = starts[min(lane, len(starts) - 1)] + k
            for i in range(size):
                values[i], work.errors[k, i, lane] = states[i, lane], samples[row + 1, i]
                if lane >= len(starts):  # An unused lane stands still, at no error.
                    work.errors[k, i, lane] = states[i, lane]
            values[size] = samples[row, size]
            step = work.steps[k, lane] = samples[row, size + 1] if lane < len(starts) else 0
            run_program(program)
            for j in range(len(slots)):
                work.rates[k, j, lane] = step * values[slots[j]]
        for i in range(size):
            offset = load(states, (i, 0), _LANES) - scaling[i]
            store(work.nodes, (i, 0), offset * scaling[size + i])
        _apply_network(work, bounds, knots, work.functions[k % len(work.functions)])
        for j in range(len(learn)):
            term = load(work.nodes, (bounds[-2] + j, 0), _LANES) * scaling[2 * size + j]
            _add(states, (learn[j], 0), term * load(work.steps, (k, 0), _LANES))
        for i in range(size):
            _add(states, (i, 0), load(work.rates, (k, i, 0), _LANES))
            error = load(states, (i, 0), _LANES) - load(work.errors, (k, i, 0), _LANES)
            error = error * scaling[size + i]
            store(work.errors, (k, i, 0), error)
            total = total + error * error
    return sum_lanes(total)


@inline
def _backpropagate_windows(work: _Workspace, cell: Any, scaling: Array) -> None:
    (_, bounds, learn), nodes, states, size = cell, work.nodes, work.states, len(work.states)
    for i in range(size):
        store(states, (i, 0), zeros(states, _LANES))
    for k in range(len(work.steps) - 1, -1, -1):
        for i in range(size):
            _add(states, (i, 0), load(work.errors, (k, i, 0), _LANES) * (2 * scaling[size + i]))
        for j in range(len(learn)):
            term = load(states, (learn[j], 0), _LANES) * load(work.steps, (k, 0), _LANES)
            store(nodes, (bounds[-2] + j, 0), term * scaling[2 * size + j])
        _backpropagate_network(work, bounds, work.functions[k])
        for j in range(size):
            change = load(nodes, (j, 0), _LANES) * scaling[size + j]
            for i in range(size):
                slope = load(work.rates, (k, size + i * size + j, 0), _LANES)
                change = change + slope * load(states, (i, 0), _LANES)
            store(nodes, (j, 0), change)
        for j in range(size):
            _add(states, (j, 0), load(nodes, (j, 0), _LANES))


@kernel
def _compute_losses(
    work: _Workspace, cell: Any, positions: Array, weights: Array, knots: Array, scaling: Array,
    samples: Array, starts: Array, losses: Array, gradients: Array,
) -> None:  # fmt: skip
    """Fill `losses`, and `gradients` unless it is empty. From `weights` on, axis 0 is the seeds.

    `positions` [edges, 3] locates each edge's coefficients, scale and silu factor in `weights`.
    `scaling` has the states' centres, their inverse scales and the terms' gains.
    """
    count = work.edges.shape[1] - 1
    for s in range(len(weights)):
        for edge in range(len(positions)):
            first, scale, base = positions[edge, 0], positions[edge, 1], positions[edge, 2]
            work.edges[edge, count] = weights[s, base]
            for b in range(count):
                work.edges[edge, b] = weights[s, first + b] * weights[s, scale]
            for b in range(count + 1):
                store(work.edge_gradients, (edge, b, 0), zeros(weights, _LANES))
        for node in range(knots.shape[1]):
            for k in range(work.inverse_spans.shape[1]):
                for j in range(knots.shape[2] - k - 1):
                    span = knots[s, node, np.uintp(j + k + 1)] - knots[s, node, j]
                    work.inverse_spans[node, k, j] = knots.dtype.type(1) / span
        losses[s] = 0
        for start in range(0, starts.shape[1], len(_LANES)):
            batch = starts[s, start : start + len(_LANES)]
            losses[s] += _run_windows(work, cell, knots[s], scaling[s], samples[s], batch)
            if len(gradients):
                _backpropagate_windows(work, cell, scaling[s])
        for edge in range(len(positions) if len(gradients) else 0):
            first, scale, base = positions[edge, 0], positions[edge, 1], positions[edge, 2]
            gradients[s, base] = sum_lanes(load(work.edge_gradients, (edge, count, 0), _LANES))
            by_scale = weights.dtype.type(0)
            for b in range(count):
                by_factor = sum_lanes(load(work.edge_gradients, (edge, b, 0), _LANES))
                gradients[s, first + b] = by_factor * weights[s, scale]
                by_scale += by_factor * weights[s, first + b]
            gradients[s, scale] = by_scale


def can_fuse_cell(predictor: NetworkPredictor) -> bool:
    network = predictor.network
    if not (fusing.ENABLED and predictor.scale.is_cpu and type(network) is KAN):
        return False
    layer = network.layers[0]
    return layer.silu and layer.spline.basis.grid <= _MAX_GRID and not network.products


class FusedCell:
    """For the network's present grid and precision."""

    def __init__(
        self, system: System, predictor: NetworkPredictor, window: int, with_gradient: bool
    ) -> None:
        self.with_gradient = with_gradient
        self.predictor, self.window, size = predictor, window, len(system.states)
        self.tensors = list(predictor.network.parameters())
        self.bases = [module for module in predictor.modules() if isinstance(module, Basis)]
        slopes = [rate.derivative(name) for rate in system.known for name in system.states]
        widths = [size, *(tensor.shape[2] for tensor in self.tensors[::3])]
        program = encode_program([*system.known, *slopes], system.names)
        self.cell = program, np.cumsum([0, *widths]), np.array(system.learn)
        counts, basis = [tensor[0].numel() for tensor in self.tensors], self.bases[0]
        indices = np.split(np.arange(sum(counts)), np.cumsum(counts)[:-1])
        firsts, scales, bases = (np.hstack(indices[k::3]) for k in range(3))
        self.positions = np.column_stack([firsts[:: len(basis)], scales, bases])
        edges, knot_count = (len(scales), len(basis) + 1), basis.knots.shape[2]
        node_count, step_count, lanes = sum(widths), window - 1, len(_LANES)
        shapes = [
            edges,
            (node_count, basis.order, knot_count),
            (*edges, lanes),
            (step_count if with_gradient else 1, node_count, 2, knot_count, lanes),
            (node_count, lanes),
            (node_count, lanes),
            (step_count, size + size**2, lanes),
            (step_count, lanes),
            (step_count, size, lanes),
            (size, lanes),
        ]
        self.workspace = _Workspace(*(predictor.scale.new_empty(s).numpy() for s in shapes))

    def compute_loss(self, samples: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean square of `CellMethod.compute_window_errors`, and any gradient."""
        predictor, weights = self.predictor, flatten(self.tensors)
        scaling = torch.cat([predictor.centre, 1 / predictor.scale, predictor.gain], 2)[:, 0]
        knots = torch.cat([basis.knots for basis in self.bases], 1)
        losses = weights.new_empty(len(weights))
        gradients = torch.empty_like(weights if self.with_gradient else weights[:0])
        arrays = map(to_numpy, (weights, knots, scaling, samples, starts, losses, gradients))
        _compute_losses(self.workspace, self.cell, self.positions, *arrays)
        count = starts.shape[1] * (self.window - 1) * (samples.shape[2] - 2)
        return losses / count, gradients.div_(count)

    def simulate_run(self, samples: Tensor) -> np.ndarray:
        """One seed's free run [window, states], from the first row of `samples`."""
        self.compute_loss(samples[None], torch.zeros((1, 1), dtype=torch.int64))
        path = samples[:, :-2].numpy().astype(float)
        path[1:] += self.workspace.errors[..., 0] * self.predictor.scale[0].numpy()
        return path
