"""Gaussian terms that remove most of a trained candidate's error, where that error is smooth."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from kanlab.core.damped_system import create_damped_system
from kanlab.core.jacobian import flatten
from kanlab.core.method import Method
from kanlab.core.parameters import ParameterSet
from kanlab.numerics.random import RandomStreams
from kanlab.pde.gaussian_terms import GaussianTerms
from kanlab.pde.obstacle.candidates import Candidate, CandidatePair
from kanlab.pde.obstacle.stages import FinishStage, PairStage, SharpenStage
from kanlab.pde.reference import compute_deviation, get_error_scale
from kanlab.support import interrupts

# By dimension, the approximate number of centres inside the support in each attempt.
_TERM_COUNTS = {1: (60, 120, 240), 2: (900, 1500, 2400, 3800), 3: (500, 1100)}
_POINTS_PER_TERM = 8
_VALUE_FACTOR = 300  # On the weights of conditions on u itself, which a linear solver can meet.
_DAMPINGS = (1e-14, 1e-12, 1e-10)


class _ExactFrontStage(SharpenStage):
    def _list_front_points(self, obstacle_index: int) -> list[np.ndarray]:
        """At the gap's minimum, which the level set only approximates."""
        (interface,) = self.sharp_candidate.get_interfaces(obstacle_index)
        front = interface.sample_oriented_points()
        shifts = self.sharp_candidate.compute_interface_displacement(obstacle_index, [front])[0]
        return [front.shift(shifts[0, : len(front.points)]).points]


def _fit_terms(stage: PairStage, terms: GaussianTerms, points: torch.Tensor) -> None:
    """Gauss-Newton steps on the coefficients alone. One is exact if the equation is linear."""
    stage.trial_solution.field.gaussians, stage.parameters = terms, ParameterSet(terms)
    batch = stage.sample_uniform_batch(points, RandomStreams(stage.seeds, "gaussians"))
    for _ in range(1 if stage.equations.p == 2 else 2):
        rows, jacobian = stage.linearize(batch)
        residual = flatten(list(rows.values()))
        system = create_damped_system(jacobian)
        if any(system.factorize(residual.new_tensor([damping])) for damping in _DAMPINGS):
            stage.write(stage.read() + system.solve(residual))


def _create_stage(
    method: Method, pair: CandidatePair, candidate: Candidate, point_count: int
) -> PairStage:
    stage_type = _ExactFrontStage if candidate is pair.sharp_candidate else FinishStage
    stage = stage_type(method, pair, point_count)
    for index, term in enumerate(stage.terms):
        names = term.weights.keys() & {"front", "boundary", "periodic_value"}
        weights = {name: _VALUE_FACTOR * term.weights[name] for name in names}
        stage.terms[index] = replace(term, weights={**term.weights, **weights})
    return stage


def add_gaussian_terms(
    method: Method,
    pair: CandidatePair,
    candidate: Candidate,
    report_progress: Callable[[str], None],
) -> Iterator[float]:
    """Give a single seed's candidate more terms in each attempt, while its validation loss falls.

    Yields:
        The change of u in each attempt, relative to its standard deviation. That is the error
        before the attempt.
    """
    field, domain = candidate.trial_solution.field, candidate.equations.domain
    streams = RandomStreams(method.seeds, "gaussians")
    for count in _TERM_COUNTS[len(domain)]:
        interrupts.raise_if_interrupted()
        report_progress(f"refining: about {count} Gaussian terms")
        stage = _create_stage(method, pair, candidate, _POINTS_PER_TERM * count)
        points = domain.sample_interior(streams, 20 * stage.point_count)
        is_supported = stage.get_support_mask(points)[0]
        if is_supported.sum() < stage.point_count:
            return
        volume = domain.size.prod() * domain.volume_fraction * float(is_supported.double().mean())
        points = points[:, is_supported][:, : stage.point_count]
        spacing = (volume / count) ** (1 / len(domain))
        previous_terms, previous_values = field.gaussians, field.evaluate(points)
        previous_score = stage.compute_score()
        _fit_terms(stage, GaussianTerms.cover_points(domain, points[0].numpy(), spacing), points)
        if not stage.compute_score() < previous_score:
            field.gaussians = previous_terms
            return
        values = field.evaluate(points)
        change = math.sqrt((values - previous_values).square().mean())
        yield change / get_error_scale(compute_deviation(values.numpy()), 1)
