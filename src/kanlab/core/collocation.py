"""A stage whose loss is a sum of residual terms, each evaluated at its own points."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.core.jacobian import flatten
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, Stage, weight_residual
from kanlab.numerics.random import RandomStreams

_MAX_RESIDUAL_RATIO = 20


class Sample(NamedTuple):
    points: Tensor
    """[seeds, n, d], or [seeds, n, k, d] if the k residuals of a row have different points."""
    arguments: tuple[Any, ...]
    """The operator's arguments: everything at those points that does not depend on a weight."""
    factors: Mapping[str, Tensor] | None = None
    """Further factors on the residuals, by name."""


@dataclass(frozen=True, eq=False)
class ResidualTerm:
    """An equation, a boundary condition or a set of observations."""

    sampler: Callable[[RandomStreams], Sample | None]
    """Returns None while the term does not apply."""
    operator: Callable[..., Mapping[str, Tensor]]
    """From a sample's arguments to unweighted residuals [seeds, n] or [seeds, n, k], by name."""
    weights: Mapping[str, float]
    """The weight of each name's mean square in the loss."""

    def compute_residuals(self, sample: Sample) -> Residuals:
        residuals = {
            name: weight_residual(values, self.weights[name])
            for name, values in self.operator(*sample.arguments).items()
        }
        return residuals | {name: f * residuals[name] for name, f in (sample.factors or {}).items()}


type Batch = dict[ResidualTerm, Sample]


def sample_terms(terms: Iterable[ResidualTerm], streams: RandomStreams) -> Batch:
    """The terms draw from `streams` in turn, so their order is part of a method's definition."""
    return {term: sample for term in terms if (sample := term.sampler(streams)) is not None}


def limit_outliers(batch: Batch) -> tuple[Batch, Tensor]:
    """Scale down the residuals that far exceed the typical size, of all and of their term.

    Also returns the loss [seeds] that remains.
    """

    def measure_size(values: Tensor, share: float) -> Tensor:
        squares = values.flatten(1).square()
        count = math.ceil(share * squares.shape[1])
        return squares.topk(count, largest=False).values.mean(1, keepdim=True).sqrt() + 1e-30

    residuals = {term: term.compute_residuals(sample) for term, sample in batch.items()}
    overall = measure_size(flatten([v for part in residuals.values() for v in part.values()]), 0.99)
    limited, loss = {}, torch.zeros_like(overall[:, 0])
    for term, part in residuals.items():
        factors = {}
        for name, values in part.items():
            limits = _MAX_RESIDUAL_RATIO * overall.maximum(measure_size(values, 0.97))
            factors[name] = (limits / values.flatten(1).abs()).clamp(max=1).view_as(values)
            loss += (factors[name] * values).square().flatten(1).sum(1)
        limited[term] = batch[term]._replace(factors=factors)
    return limited, loss


class CollocationStage(Stage):
    terms: list[ResidualTerm]
    stream_id: str
    """The name of the stage's random stream. Changing it changes every seed's result."""

    def __init__(self, parameters: ParameterSet, seeds: Sequence[int]) -> None:
        super().__init__(parameters)
        self.seeds = seeds

    def describe_point(self, point: np.ndarray) -> str:
        """A point [d] of a sample, in the user's units."""
        raise NotImplementedError

    def sample_batch(self, step: int) -> Batch:
        return sample_terms(self.terms, RandomStreams(self.seeds, self.stream_id, step))

    def compute_residuals(self, batch: Batch) -> Residuals:
        parts = (term.compute_residuals(sample) for term, sample in batch.items())
        return {name: values for part in parts for name, values in part.items()}

    def describe_residual(self, batch: Batch, term: str, seed_index: int, index: int) -> str:
        points = next(sample.points for key, sample in batch.items() if term in key.weights)
        rows = np.atleast_2d(points[seed_index, index].cpu().numpy())
        return " or ".join(map(self.describe_point, rows))

    def sample_interior_points(self) -> np.ndarray:
        """The first seed's points [n, d] of the first term in the first batch, for figures."""
        return self.sample_batch(0)[self.terms[0]].points[0].cpu().numpy()
