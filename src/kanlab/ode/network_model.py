"""The known rates plus a network, linearised on the stages of chains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.core.jacobian import compute_pointwise_jacobian
from kanlab.network import Layer, record_calls
from kanlab.ode.formula import Formula
from kanlab.ode.predictor import NetworkPredictor
from kanlab.ode.system import System

_MAX_EDGES = 2  # Of one variable.


def to_numpy(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy(force=True), float)


class LearnedTerms(NamedTuple):
    """The first axes of each are [seeds, n, len(learn)]."""

    values: np.ndarray
    by_variables: np.ndarray
    by_weights: np.ndarray


def linearize_network(
    predictor: NetworkPredictor, points: Tensor, layers: Sequence[Layer] = ()
) -> LearnedTerms:
    """At points [seeds, n, variables], with the derivatives by the weights of `layers`."""
    points, slopes = points.detach().requires_grad_(), list[Tensor]()
    points.register_hook(slopes.append)
    with torch.enable_grad(), record_calls() as tape:
        values = predictor(points)
        jacobian = compute_pointwise_jacobian([values], tape, layers, extra_input=points)
    by_weights = to_numpy(jacobian.build_matrix())
    by_weights = by_weights.reshape(*values.shape, by_weights.shape[-1])
    return LearnedTerms(to_numpy(values), to_numpy(torch.stack(slopes, 2)), by_weights)


def add_terms(
    system: System, rates: np.ndarray, by_states: np.ndarray, terms: LearnedTerms, seed_index: int
) -> None:
    """Add one seed's learned terms to the known `rates` [n, d] and `by_states` [n, d, d]."""
    rates[:, system.learn] += terms.values[seed_index]
    by_states[:, system.learn] += terms.by_variables[seed_index, ..., : len(system.states)]


class NetworkModel:
    """A single seed's trained network, as a `RateModel`. `known` has the fitted unknowns."""

    def __init__(self, known: Formula, predictor: NetworkPredictor) -> None:
        self.system, self.known, self.predictor = known.system, known, predictor

    def linearize(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates, by_states, _ = self.known.linearize(columns)
        points = self.predictor.scale.new_tensor(columns[:-1].T[None])
        add_terms(self.system, rates, by_states, linearize_network(self.predictor, points), 0)
        return rates, by_states

    def evaluate_edges(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each variable, points [m] and the network's edge functions of it, [m, edges].

        They are those of the first layer and of any product nodes, the largest first.
        """
        predictor, grid = self.predictor, np.linspace(-0.95, 0.95, 60)
        layers = predictor.network.evaluate_edges(predictor.scale.new_tensor(grid))
        names, edges = self.system.variables, {}
        inputs = [
            layers[k] for k in {0, len(layers) - 1} if layers and layers[k].shape[2] == len(names)
        ]
        for index, name in enumerate(names if inputs else ()):
            functions = np.hstack([to_numpy(layer[0, :, index]) for layer in inputs])
            largest = np.argsort(-np.ptp(functions, axis=0))[:_MAX_EDGES]
            centre, scale = (float(v[0, 0, index]) for v in (predictor.centre, predictor.scale))
            edges[name] = centre + scale * grid, functions[:, largest]
        return edges
