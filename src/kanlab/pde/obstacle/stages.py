"""The default method's stages: locate the contact set, sharpen its front, or finish without."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from kanlab.core.collocation import ResidualTerm, Sample
from kanlab.core.method import Method
from kanlab.core.stage import Residuals, Termination
from kanlab.numerics.jet import VALUE, Jet
from kanlab.numerics.random import RandomStreams
from kanlab.pde.lift import derive_face_distance
from kanlab.pde.obstacle.candidates import Candidate, CandidatePair, CandidateStatus
from kanlab.pde.obstacle.residuals import ComplementarityStage
from kanlab.pde.points import VALIDATION_COUNT

# Thresholds on scores. The dicts are by dimension.
_SMOOTH_THRESHOLD = 1e-8  # A global candidate below this has no front to sharpen.
_SHARP_THRESHOLD = 1e-6  # A sharp candidate below this replaces the global one.
_ACCEPT_THRESHOLD = {1: 1e-6, 2: 0.03, 3: 0.03}  # Below this, skip the mixed formulation.
_DISCARD_THRESHOLD = {1: 0.01, 2: 1, 3: 1}  # Above this, train only the mixed formulation.
_DECISIVE_RATIO = 100  # A sharp candidate that is better by this factor ends training.
_SHARP_PREFERENCE = 10  # Divides a sharp score, since a global loss understates the front's error.
_MAX_PENETRATION = 3  # Of the weighted mean squared penetration, eight warm-up periods in.


class PairStage(ComplementarityStage):
    """A stage that trains one candidate of `pair`."""

    def __init__(
        self, method: Method, pair: CandidatePair, candidate: Candidate, point_count: int | None
    ) -> None:
        super().__init__(method, candidate, point_count)
        self.global_candidate, self.sharp_candidate = pair.global_candidate, pair.sharp_candidate
        if pair.is_mixed:
            self.name += " (split)"
            self.stream_id += " (split)"


class LocateStage(PairStage):
    """A short run of the global candidate, which gives the initial contact set."""

    name, stream_id = "locate", "locate"
    budget_fraction, max_steps, plateau_factor, uses_refinement = 0.3, 50, 0.4, False

    def __init__(
        self,
        method: Method,
        pair: CandidatePair,
        point_count: int | None,
        earlier_candidates: Sequence[Candidate],
        has_fallback: bool,
    ) -> None:
        super().__init__(method, pair, pair.global_candidate, point_count)
        self.earlier_candidates, self.has_fallback = earlier_candidates, has_fallback
        if self.equations.p == 2 and len(self.domain) > 1:  # The next stage moves the front.
            self.loss_floor_factor = 3e11

    def initialize(self) -> Tensor:
        """Select the seeds without an acceptable earlier candidate."""
        is_eligible = self.candidate.has_status(CandidateStatus.UNTRAINED)
        for candidate in self.earlier_candidates:
            is_eligible &= ~candidate.is_scored_at_most(_ACCEPT_THRESHOLD[len(self.domain)])
        self.candidate.set_status(CandidateStatus.TRAINING, is_eligible)
        return is_eligible

    def _find_lifted_nodes(self) -> np.ndarray:
        """The nodes next to a face whose flux lifts u off an obstacle: [obstacles, nodes].

        The free strip there can be too thin for the global candidate to resolve.
        """
        domain, grid, obstacles = self.domain, self.sharp_candidate.grid, self.equations.obstacles
        evaluate = domain.coordinates.evaluate
        is_lifted = np.zeros((len(obstacles), len(grid.nodes)), bool)
        for index, (side, obstacle) in enumerate(obstacles.items()):
            for face, flux in self.equations.get_flux(obstacle).items():
                if isinstance(face, str):
                    continue
                distances = evaluate(derive_face_distance(domain, face), grid.nodes)
                slope = domain.restrict(obstacle.derivative(domain.names[face.axis]), face)
                excess = evaluate(domain.restrict(flux, face) - face.outward * slope, grid.nodes)
                is_lifted[index] |= (distances * grid.shape[face.axis] < 1) & (side * excess > 1e-9)
        return is_lifted

    def _find_pinched_nodes(self) -> np.ndarray:
        """Where the obstacles coincide, u lies on both."""
        grid, obstacles = self.sharp_candidate.grid, self.equations.obstacles
        if len(obstacles) < 2:
            return np.zeros(len(grid.nodes), bool)
        clearance = self.domain.coordinates.evaluate(obstacles[1] - obstacles[-1], grid.nodes)
        return abs(clearance) < 1e-12

    def finalize(self) -> None:
        candidate, grid = self.candidate, self.sharp_candidate.grid
        if not (is_trained := candidate.has_status(CandidateStatus.TRAINING)).any():
            return
        candidate.record_score(self.compute_score(), is_trained)
        chunks = self.to_tensor(grid.nodes).expand(len(self.seeds), -1, -1).split(8192, 1)
        in_contact = torch.cat(list(map(candidate.classify_contact, chunks)), 1).cpu().numpy()
        is_lifted, is_pinched = self._find_lifted_nodes(), self._find_pinched_nodes()
        for seed_index in np.flatnonzero(is_trained.cpu().numpy()):
            masks = in_contact[seed_index].T & ~is_lifted | is_pinched
            distances = np.reshape(list(map(grid.compute_distances, masks)), (-1, *grid.shape))
            self.sharp_candidate.distances[seed_index] = self.to_tensor(distances)
        if self.has_fallback:
            is_poor = candidate.is_scored_above(_DISCARD_THRESHOLD[len(self.domain)])
            candidate.set_status(CandidateStatus.DISCARDED, is_poor)


class SharpenStage(PairStage):
    """The equation on the free side of the interface, and u = obstacle on it.

    u'' jumps at the interface, which no smooth network can represent. But the free side has a
    smooth continuation, whose gap has a minimum of zero there. So the interface moves to the
    gap's minimum before each batch, and the residuals drive that minimum to zero.
    """

    name, stream_id = "sharpen", "sharpen"
    budget_fraction, plateau_factor, is_optional = 0.7, 1.5, True
    warmup_steps = 5  # Keep the interface fixed for the first `warmup_steps`.

    def __init__(self, method: Method, pair: CandidatePair, point_count: int | None) -> None:
        super().__init__(method, pair, pair.sharp_candidate, point_count)
        if method.setup.max_refinements is not None:  # A comparison of models has no such floor.
            self.loss_floor_factor = 1e6 * method.setup.loss_floor_scale
        self.mean_squared_gap_slope: Tensor | None = None
        """On the interface. As a constant residual, it prevents a stop while the front moves."""
        weights = {"front": self.loss_weights["front"]}
        self.terms += [
            ResidualTerm(self._sample_front, self._compute_front, weights),
            ResidualTerm(self._sample_gap_slope, lambda slope: {"slope": slope}, {"slope": 0.1}),
        ]

    def initialize(self) -> Tensor:
        has_contact = (self.sharp_candidate.distances < 0).flatten(1).any(1)
        is_eligible = has_contact & self.global_candidate.is_scored_above(_SMOOTH_THRESHOLD)
        self.candidate.set_status(CandidateStatus.TRAINING, is_eligible)
        self.trial_solution.load_state_dict(self.global_candidate.trial_solution.state_dict())
        return is_eligible

    def get_support_mask(self, points: Tensor) -> Tensor:
        return (self.sharp_candidate.compute_distances(points) > 0).all(2)

    def apply_constraints(self, force: Tensor, u: Jet, obstacles: Tensor) -> Tensor:
        return force

    def update_state(self, step: int) -> None:
        self.mean_squared_gap_slope = self._move_interfaces() if step >= self.warmup_steps else None

    def _is_exposed(self, seed_index: int, points: np.ndarray) -> np.ndarray:
        """For one seed's points [n, d] of an interface."""
        candidate = self.sharp_candidate
        distances = candidate.grid.interpolate(
            candidate.distances[seed_index, None], self.to_tensor(points[None])
        )
        return candidate.is_exposed(distances)[0].cpu().numpy()

    def _move_interfaces(self) -> Tensor:
        """Move each interface to the gap's minimum. Returns the mean squared slope before that."""
        candidate, totals = self.sharp_candidate, np.zeros(len(self.seeds))
        is_training = candidate.has_status(CandidateStatus.TRAINING).cpu().numpy()
        for index in range(len(self.equations.obstacles)):
            interfaces = candidate.get_interfaces(index)
            fronts = [interface.sample_oriented_points() for interface in interfaces]
            displacements, slopes = candidate.compute_interface_displacement(index, fronts)
            for s in np.flatnonzero(is_training).tolist():
                indices = np.flatnonzero(~self._is_exposed(s, fronts[s].points))
                displacements[s, indices] = slopes[s, indices] = 0
                distances = interfaces[s].displace(fronts[s], displacements[s])
                candidate.distances[s, index] = self.to_tensor(distances)
                totals[s] += np.square(slopes[s]).sum() / max(1, len(fronts[s].points))
        return self.to_tensor(totals)

    def _sample_gap_slope(self, streams: RandomStreams) -> Sample | None:
        if (square := self.mean_squared_gap_slope) is None:
            return None
        origin = square.new_zeros((len(square), 1, len(self.domain)))
        return Sample(origin, (square.sqrt().unsqueeze(1),))

    def _list_front_points(self, obstacle_index: int) -> list[np.ndarray]:
        """Each seed's points of one interface."""
        parts = (
            part.sample_points() for part in self.sharp_candidate.get_interfaces(obstacle_index)
        )
        return [points[self._is_exposed(index, points)] for index, points in enumerate(parts)]

    def _sample_front(self, streams: RandomStreams) -> Sample:
        """Seeds with fewer interface points are padded with rows of zero weight."""
        candidate, count = self.sharp_candidate, 2 * self.surface_point_count
        table = np.tile([*candidate.grid.nodes[0], 0, 0], (len(streams), count, 1))
        by_obstacle = map(self._list_front_points, range(len(self.equations.obstacles)))
        for rows, rng, *parts in zip(table, streams.generators, *by_obstacle, strict=True):
            labelled = [np.hstack([p, np.tile([k, 1], (len(p), 1))]) for k, p in enumerate(parts)]
            selected = rng.permutation(np.vstack(labelled))[:count]
            rows[: len(selected)] = selected
        points, obstacle_index, is_used = self.to_tensor(table).split([len(self.domain), 1, 1], 2)
        data = self.trial_solution.prepare_data(points, VALUE)
        weights = is_used * (count / is_used.sum(1, keepdim=True).clamp(min=1)).sqrt()
        obstacle = data.obstacles.gather(2, obstacle_index.long())
        return Sample(points, (data.input_jet, obstacle, weights))

    def _compute_front(self, input_jet: Jet, obstacle: Tensor, weights: Tensor) -> Residuals:
        return {"front": (self.trial_solution.field(input_jet).value - obstacle) * weights}

    def _compute_penetration(self) -> Tensor:
        """The free side's mean squared penetration of the obstacles, weighted as a loss."""
        streams = RandomStreams(self.seeds, "crossing")
        points = self.to_tensor(self.domain.sample_interior(streams, VALIDATION_COUNT))
        data = self.trial_solution.prepare_data(points, VALUE)
        sides = points.new_tensor(list(self.equations.obstacles))
        gaps = (self.trial_solution.field(data.input_jet).value - data.obstacles) * sides
        penetration = gaps.clamp(max=0) * self.get_support_mask(points).unsqueeze(2)
        return penetration.square().sum(2).mean(1) * self.loss_weights["obstacle"]

    def check_termination(self, step: int, gain: Tensor) -> Mapping[Termination, Tensor]:
        """Stop where the gap has no minimum, as for an interface on a jump of the obstacle."""
        if step != 8 * self.warmup_steps or not gain.isfinite().any():
            return {}
        return {Termination.CONSTRAINT_VIOLATION: self._compute_penetration() > _MAX_PENETRATION}

    def finalize(self) -> None:
        if not (is_trained := self.candidate.has_status(CandidateStatus.TRAINING)).any():
            return
        self.mean_squared_gap_slope = None
        score = self._move_interfaces() + self.compute_score() + self._compute_penetration()
        preferred_score = torch.where(score < 1, score / _SHARP_PREFERENCE, score)
        self.candidate.record_score(preferred_score, is_trained)
        is_accurate = is_trained & (score < _SHARP_THRESHOLD)
        self.global_candidate.set_status(CandidateStatus.DISCARDED, is_accurate)


class FinishStage(PairStage):
    """More steps of the global candidate, unless the sharp one is decisively better."""

    name, stream_id, plateau_factor = "finish", "finish", 1.0

    def __init__(self, method: Method, pair: CandidatePair, point_count: int | None) -> None:
        super().__init__(method, pair, pair.global_candidate, point_count)

    def initialize(self) -> Tensor:
        is_beaten = self.sharp_candidate.is_scored_at_most(self.candidate.score / _DECISIVE_RATIO)
        return self.candidate.is_scored_above(_SMOOTH_THRESHOLD**1.5) & ~is_beaten

    def finalize(self) -> None:
        if (is_scored := self.candidate.has_status(CandidateStatus.SCORED)).any():
            self.candidate.record_score(self.compute_score(), is_scored)
