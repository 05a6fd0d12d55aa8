"""A bound on a candidate's error that needs no mesh: the maximum principle, by Monte Carlo.

The error solves the linearised equation with the residuals as its data. So it is the mean, over
paths of the equation's diffusion, of the residuals along each path and the misfit where it ends
(Feynman and Kac). A path ends at the initial time, on a face with a value, or in contact. The
paths' noise only raises the mean square, and all quantities are dimensionless.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import Expr
from kanlab.geometry.crossings import bisect_segments
from kanlab.geometry.domain import Boundary, Face
from kanlab.numerics.jet import Channels, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.inverse.unknowns import list_unknown_variables
from kanlab.pde.level_network import displace_points
from kanlab.pde.obstacle.general.candidates import Candidate
from kanlab.pde.operator import evaluate_matrix, factorize_diffusion
from kanlab.pde.points import sample_face
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.slices import CHECK_COUNT, FIRST_FRONT_CHECK

_POINT_COUNT, _START_COUNT, _PATHS_PER_START = 2**15, 2048, 3
_STEP = 0.04  # Of the time in which the diffusion crosses the domain, or reaches t = 0.
_MAX_STEPS = 1500
_MIN_DISCOUNT = 1e-3  # A path that weighs less is dropped.
_SAFETY_FACTOR = 1.5  # For the time steps and the linearisation.
_BISECTIONS = 16
_MAX_MISPLACEMENT = 0.3  # In diffusion lengths. A larger one shows in the front's bound.
_FRONT_POINT_COUNT = 512


class ErrorBound(NamedTuple):
    """In the user's units."""

    error: float
    """The root mean square."""
    location: np.ndarray
    front_error: float
    front_location: np.ndarray


class _Paths:
    """Tensors are [1, paths, ...], and hold the paths that have not ended."""

    def __init__(self, candidate: Candidate, starts: Tensor, streams: RandomStreams) -> None:
        self.candidate, self.equations, self.streams = candidate, candidate.equations, streams
        self.domain, self.dimension = self.equations.domain, len(self.equations.domain.space)
        self.points, self.indices = starts, torch.arange(starts.shape[1])
        self.discounts = torch.ones_like(starts[..., 0])
        self.sums, self.penetrations = torch.zeros(2, starts.shape[1], dtype=starts.dtype)
        self._keep(candidate.classify_free(starts))

    def _keep(self, mask: Tensor) -> None:
        self.points, self.discounts = self.points[:, mask[0]], self.discounts[:, mask[0]]
        self.indices = self.indices[mask[0]]

    def _add(self, values: Tensor, mask: Tensor) -> None:
        """`values` are those of the paths in `mask`."""
        self.sums[self.indices[mask[0]]] += (self.discounts[:, mask[0]] * values)[0]

    def _evaluate(self, formulas: Sequence[Expr], points: Tensor) -> Tensor:
        return self.candidate.inverse.evaluate(formulas, points)

    def _satisfies(self, condition: Expr, points: Tensor) -> Tensor:
        return self._evaluate([condition], points)[..., 0] != 0

    def _is_free(self, index: int, points: Tensor) -> Tensor:
        return ~self.candidate.levels[index].contains(points)

    def _propose_step(self) -> Tensor:
        """Add the residual of one step, and return the points after it."""
        candidate, operator, points = self.candidate, self.equations.operator, self.points
        u, residual = candidate.apply_operator(*candidate.prepare_operator(points))
        names, state = (
            [*self.domain.names, *operator.state_names],
            torch.cat([points, u.data[..., 0]], 2),
        )
        formulas = [
            operator.reaction,
            operator.capacity,
            self.equations.spatial_rate,
            *operator.drift,
        ]
        unknown_names = list_unknown_variables([operator.formula])
        names += unknown_names
        state = candidate.inverse.append_variables(unknown_names, points, state)
        values = evaluate_formulas(formulas, names, state)
        reaction, capacity, rate = values[..., :3].unbind(2)
        time = points[..., self.dimension] if self.domain.has_time else torch.ones_like(rate)
        duration = (_STEP / (rate + capacity / time.sqrt())).minimum(time / capacity)
        self._add(-residual * duration, torch.ones_like(rate, dtype=torch.bool))
        for side in self.equations.obstacles:
            depths = (
                side * (self._evaluate([self.equations.obstacles[side]], points) - u.value)[..., 0]
            )
            self.penetrations[self.indices] = self.penetrations[self.indices].maximum(
                (depths * self.discounts)[0]
            )
        self.discounts = self.discounts * (-reaction * duration).exp()
        noise = self.streams.normal(points.shape[1], self.dimension, 1).to(points)
        noise = (factorize_diffusion(evaluate_matrix(operator.diffusion, names, state)) @ noise)[
            ..., 0
        ]
        shifts = noise * (2 * duration).sqrt().unsqueeze(2) - values[..., 3:] * duration.unsqueeze(
            2
        )
        if self.domain.has_time:
            shifts = torch.cat([shifts, -(capacity * duration).unsqueeze(2)], 2)
        return displace_points(points, torch.ones_like(rate), shifts)

    def _end_on_face(self, face: Boundary, points: Tensor, mask: Tensor) -> None:
        """`points` are those of the paths in `mask`."""
        misfits = self._evaluate([self.equations.boundary[face]], points)[
            ..., 0
        ] - self.candidate.field.evaluate(points)
        self._add(misfits * self.candidate.classify_free(points), mask)

    def _reflect(self, face: Face, points: Tensor, mask: Tensor, depths: Tensor) -> None:
        """A path that is pushed back by `depths` collects the misfit of the flux."""
        field, flux = self.candidate.field, self.equations.flux[face]
        u = field(field.compute_input_jet(points, Channels(self.dimension)))
        formulas = [flux, flux.derivative(SOLUTION.name)]
        expected, slope = self.candidate.inverse.evaluate(formulas, points, u.value).unbind(2)
        self._add((expected - face.outward * u.first[:, :, face.axis, 0]) * depths, mask)
        self.discounts[:, mask[0]] *= (slope * depths).exp()

    def _find_exits(
        self, contains: Callable[[Tensor], Tensor], following: Tensor, is_alive: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A mask of the paths that leave a set in this step, and their points on its boundary."""
        mask = is_alive & ~contains(following)
        is_alive &= ~mask
        return mask, bisect_segments(
            contains, self.points[:, mask[0]], following[:, mask[0]], _BISECTIONS
        ) if mask.any() else following[:, :0]

    def take_step(self) -> None:
        domain, following = self.domain, self._propose_step()
        for axis in self.equations.periodic_axes:
            following[..., axis] %= domain.size[axis]
        clipped = following.clamp(*map(following.new_tensor, (domain.low, domain.high)))
        is_alive, overshoots = self.discounts > _MIN_DISCOUNT, following - clipped
        for name, condition in domain.region:
            mask, points = self._find_exits(partial(self._satisfies, condition), clipped, is_alive)
            if mask.any():
                self._end_on_face(name, points, mask)
        for index, side in enumerate(self.equations.obstacles):
            mask, points = self._find_exits(partial(self._is_free, index), clipped, is_alive)
            if mask.any():  # If the true front lies behind this one, u has risen from the obstacle.
                state = self.candidate.compute_front_state(index, points)
                lengths = state.displacements.nan_to_num(0).clamp(-1, 1)
                self._add(side * (state.forces.abs() * lengths.square() / 2 - state.gaps), mask)
        for face in domain.space.faces:
            depths = face.outward * overshoots[..., face.axis]
            if (mask := is_alive & (depths > 0)).any() and face in self.equations.boundary:
                self._end_on_face(face, clipped[:, mask[0]], mask)
                is_alive &= ~mask
            elif mask.any() and face in self.equations.flux:
                self._reflect(face, clipped[:, mask[0]], mask, depths[:, mask[0]])
        if domain.has_time:
            is_alive &= clipped[..., self.dimension] > 1e-12
        self.points = clipped
        self._keep(is_alive)


def _require_smooth_data(equations: GeneralEquations) -> None:
    space_names = {*equations.domain.space.names}
    if any(surface.level.variables & space_names for surface in equations.discontinuities):
        raise ReferenceSolverError("without a mesh, it needs data without jumps or ridges in space")
    if any(
        name not in equations.boundary and len(sample_face(equations.domain, name)[0])
        for name, _ in equations.domain.region
    ):
        raise ReferenceSolverError("without a mesh, it needs a value on the region's boundary")


def _bound_root_mean_square(errors: Tensor) -> float:
    squares = errors.square()
    return math.sqrt(squares.mean() + 2 * squares.std() / math.sqrt(len(squares)))


def _measure_contact_errors(candidate: Candidate, points: Tensor) -> Tensor:
    """The errors [n] of contact that pulls, and of lying between a level and the gap's minimum."""
    errors = torch.zeros_like(points[..., 0])
    for index, level in enumerate(candidate.levels):
        state, distances = (
            candidate.compute_front_state(index, points),
            level.compute_normals(points)[0],
        )
        lengths = state.displacements.clamp(-_MAX_MISPLACEMENT, _MAX_MISPLACEMENT)
        is_misplaced = (distances.abs() < _MAX_MISPLACEMENT) & (distances * state.slopes < 0)
        errors += is_misplaced * (state.forces * lengths.square() / 2).minimum(state.gaps).abs()
        errors -= (distances < 0) * state.forces.clamp(max=0)
    return errors[0]


def _bound_front_error(
    candidate: Candidate, points: Tensor, error: float, lengths: np.ndarray
) -> tuple[float, np.ndarray]:
    """The distance to the gap's minimum, plus the distance over which the gap is within `error`."""
    worst, domain = (0.0, points[0, 0].numpy()), candidate.equations.domain
    for index, level in enumerate(candidate.levels):
        front = level.find_zeros(points, _FRONT_POINT_COUNT)
        state = candidate.compute_front_state(index, front.points)
        steps = state.displacements.abs() + (2 * (error + state.gaps.abs()) / state.forces).sqrt()
        distances = steps * (state.directions * front.points.new_tensor(lengths)).norm(dim=2)
        is_valid = (front.weights > 0) & domain.contains_points(front.points.double())
        # Contact that pulls, or a free point far below the obstacle, is not near any front.
        side, obstacle = list(candidate.equations.obstacles.items())[index]
        forces = candidate.evaluate_force(index, points)
        depths = side * (
            candidate.inverse.evaluate([obstacle], points)[..., 0]
            - candidate.field.evaluate(points)
        )
        is_wrong = torch.where(
            level.contains(points), forces < -1e-9, (forces > 0) & (depths > 30 * error)
        )
        distances = torch.cat(
            [torch.where(is_valid, distances, 0), torch.where(is_wrong, torch.inf, 0)], 1
        )
        distances = distances[0].nan_to_num(torch.inf, torch.inf)
        if (distance := float(distances.max())) > worst[0]:
            worst = distance, torch.cat([front.points, points], 1)[0, distances.argmax()].numpy()
    return worst


@torch.no_grad()
def bound_errors(
    data: GeneralEquations,
    candidate: Candidate,
    parameter_values: Sequence[float],
    monitor: Monitor,
) -> ErrorBound:
    """For a single-seed `candidate`, at fixed parameters in the user's units."""
    domain, scaling, streams = candidate.equations.domain, data.scaling, RandomStreams([0], "paths")
    _require_smooth_data(candidate.equations.nominal)
    points, axes = domain.sample_interior(streams, _POINT_COUNT), domain.parameter_axes
    points[..., axes] = torch.from_numpy(
        (np.array(parameter_values) - scaling.origin[axes]) / scaling.lengths[axes]
    )
    points = points.to(candidate.score)
    paths = _Paths(candidate, points[:, :_START_COUNT].repeat(1, _PATHS_PER_START, 1), streams)
    for step in range(_MAX_STEPS):
        monitor.report(f"step {step + 1} of {len(paths.indices):,} random paths")
        if not len(paths.indices):
            break
        paths.take_step()
    else:
        raise ReferenceSolverError("its random paths do not reach a boundary value")
    sums, penetrations = (
        part.view(_PATHS_PER_START, -1).mean(0) for part in (paths.sums, paths.penetrations)
    )
    errors = sums.abs() + penetrations
    local_errors = _measure_contact_errors(candidate, points)
    error = _SAFETY_FACTOR * (
        _bound_root_mean_square(errors) + _bound_root_mean_square(local_errors)
    )
    location = scaling.unscale_points(points[0, errors.argmax()].numpy())
    if domain.has_time:
        start = (FIRST_FRONT_CHECK / CHECK_COUNT) ** 2
        points[..., len(domain.space)] = start + (1 - start) * points[..., len(domain.space)]
    distance, point = _bound_front_error(
        candidate, points, error, scaling.lengths[: len(domain.space)]
    )
    distance = min(distance, float(np.linalg.norm(data.domain.space.size)))
    return ErrorBound(scaling.height * error, location, distance, scaling.unscale_points(point))
