"""The candidate solutions of the default method, with each seed's status and score."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor, nn

from kanlab.core.method import Method, register_seed_buffer
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid, LevelSetInterface
from kanlab.numerics.jet import Channels, evaluate_formula_jet
from kanlab.pde.obstacle.equations import ObstacleEquations
from kanlab.pde.obstacle.predictor import ContactLevelSets, ObstaclePredictor
from kanlab.pde.obstacle.trial_solution import TrialFormulas, TrialSolution

_NETWORK_IDS = ("rough", "smooth")  # Of the global and the sharp candidate. They are stored.


class CandidateStatus(IntEnum):
    UNTRAINED = 0
    TRAINING = 1
    SCORED = 2
    DISCARDED = 3


class Candidate(nn.Module):
    """A trial solution in dimensionless units. Each buffer is [seeds]."""

    status: Tensor
    score: Tensor
    """The loss on validation points. It is defined only while the status is SCORED."""

    def __init__(
        self, problem_data: ObstacleEquations, trial_solution: TrialSolution, seed_count: int
    ) -> None:
        super().__init__()
        self.problem_data, self.trial_solution = problem_data, trial_solution
        self.equations = trial_solution.equations
        self.register_buffer("status", torch.full([seed_count], CandidateStatus.UNTRAINED.value))
        register_seed_buffer(self, "score", 0, seed_count)

    def has_status(self, status: CandidateStatus) -> Tensor:
        return self.status == status.value

    def set_status(self, status: CandidateStatus, mask: Tensor) -> None:
        self.status.masked_fill_(mask, status.value)

    def record_score(self, score: Tensor, mask: Tensor) -> None:
        """A non-finite score discards the candidate."""
        self.score.copy_(torch.where(mask, score, self.score))
        self.set_status(CandidateStatus.SCORED, mask)
        self.set_status(CandidateStatus.DISCARDED, mask & ~score.isfinite())

    def is_scored_at_most(self, limit: Tensor | float) -> Tensor:
        return self.has_status(CandidateStatus.SCORED) & (self.score <= limit)

    def is_scored_above(self, limit: float) -> Tensor:
        return self.has_status(CandidateStatus.SCORED) & (self.score > limit)

    def get_predictor(self) -> ObstaclePredictor:
        data, field = self.problem_data, self.trial_solution.field
        return ObstaclePredictor(data.domain, data.scaling, field, data.obstacles)

    def classify_contact(self, points: Tensor) -> Tensor:
        """Whether u is on each obstacle at points [seeds, n, d], as [seeds, n, obstacles]."""
        raise NotImplementedError


class GlobalCandidate(Candidate):
    """One smooth network over the whole domain, which only approximates u at the free boundary."""

    gap_stiffness: float
    """The force that is equivalent to a unit gap."""

    def classify_contact(self, points: Tensor) -> Tensor:
        """In contact, the force exceeds the weighted gap."""
        trial_solution = self.trial_solution
        data = trial_solution.prepare_data(points)
        u, force, _ = trial_solution.compute_force(data)
        gaps = (u.value - data.obstacles) * self.gap_stiffness
        excess = (force * trial_solution.compute_compliance(data)).unsqueeze(2) - gaps
        return excess * points.new_tensor(list(self.equations.obstacles)) > 0


class SharpCandidate(Candidate):
    """The obstacle inside a level set, and a smooth network outside it."""

    distances: Tensor
    """To each obstacle's contact set: [seeds, obstacles, *grid.shape]."""

    def __init__(
        self, problem_data: ObstacleEquations, trial_solution: TrialSolution, seed_count: int
    ) -> None:
        super().__init__(problem_data, trial_solution, seed_count)
        self.grid = LevelSetGrid(self.equations.domain)
        shape = len(problem_data.obstacles), *self.grid.shape
        register_seed_buffer(self, "distances", np.ones(shape), seed_count)

    def get_predictor(self) -> ObstaclePredictor:
        predictor = super().get_predictor()
        predictor.level_sets = ContactLevelSets(self.grid, self.distances)
        return predictor

    def get_interfaces(self, obstacle_index: int) -> list[LevelSetInterface]:
        """Each seed's interface on one obstacle."""
        distances = self.distances[:, obstacle_index].double().cpu().numpy()
        return [LevelSetInterface(self.grid, values) for values in distances]

    def compute_distances(self, points: Tensor) -> Tensor:
        """From points [seeds, n, d] to each contact set: [seeds, n, obstacles]."""
        return self.grid.interpolate(self.distances, points)

    def is_exposed(self, distances: Tensor) -> Tensor:
        """Whether points with these distances are near the free side, as [seeds, n].

        Deep inside a contact set, the network is arbitrary.
        """
        return (distances > -2 * self.grid.cell).all(2)

    def _compute_gap_slope(self, obstacle_index: int, points: Tensor, normals: Tensor) -> Tensor:
        """The derivative of the gap to one obstacle along `normals`: [seeds, n]."""
        side, obstacle = list(self.equations.obstacles.items())[obstacle_index]
        field, names = self.trial_solution.field, self.equations.domain.names
        channels = Channels(len(names))
        u = field(field.compute_input_jet(points, channels))
        gap = u.first - evaluate_formula_jet([obstacle], names, points, channels).first
        return side * (gap[..., 0] * normals).sum(2)

    def compute_interface_displacement(
        self, obstacle_index: int, fronts: Sequence[OrientedPoints]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step along the normals to the gap's minimum, and the gap's slope.

        `fronts` has one entry per seed. Both results are [seeds, the largest number of points].
        """
        point_count = max(1, *(len(front.points) for front in fronts))
        padded = np.zeros((2, len(fronts), point_count, len(self.equations.domain)))
        for seed_index, front in enumerate(fronts):
            padded[:, seed_index, : len(front.points)] = front
        points, normals = self.distances.new_tensor(padded)
        step, limit = self.grid.cell / 8, self.grid.max_displacement

        def compute_slope(offset: float) -> np.ndarray:
            slopes = self._compute_gap_slope(obstacle_index, points + offset * normals, normals)
            return slopes.double().nan_to_num().cpu().numpy()

        backward, central, forward = map(compute_slope, (-step, 0, step))
        curvature = np.maximum((forward - backward) / (2 * step), 1e-12)
        return np.clip(-central / curvature, -limit, limit), central

    def classify_contact(self, points: Tensor) -> Tensor:
        """Within a cell of the level set, the gap's minimum locates the front more accurately."""
        distances, measure = self.compute_distances(points), self.compute_distances
        steps = points.new_tensor(np.diag(self.grid.spacing / 2))
        differences = [(measure(points + s) - measure(points - s)) / s.sum() for s in steps]
        slopes = [
            self._compute_gap_slope(index, points, normals)
            for index, normals in enumerate(torch.stack(differences, 3).unbind(2))
        ]
        is_exposed = self.is_exposed(distances).unsqueeze(2)
        slopes_near = torch.where(is_exposed, torch.stack(slopes, 2), 1)
        return torch.where(distances.abs() < self.grid.cell, slopes_near, distances) < 0


class CandidatePair(nn.Module):
    """The two candidates of one formulation. The global one initialises the sharp one's front."""

    def __init__(
        self,
        method: Method,
        problem_data: ObstacleEquations,
        formulas: TrialFormulas,
        is_mixed: bool,
    ) -> None:
        super().__init__()
        self.is_mixed, seed_count = is_mixed, len(method.seeds)
        first, second = (TrialSolution(method, id_, formulas, is_mixed) for id_ in _NETWORK_IDS)
        self.global_candidate = GlobalCandidate(problem_data, first, seed_count)
        self.global_candidate.gap_stiffness = method.setup.loss["obstacle"] ** 0.5
        self.sharp_candidate = SharpCandidate(problem_data, second, seed_count)

    @property
    def candidates(self) -> tuple[Candidate, Candidate]:
        return self.global_candidate, self.sharp_candidate
