"""The complementarity residuals: in the interior, on discontinuities, and on faces."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.core.collocation import Batch, CollocationStage, ResidualTerm, Sample, sample_terms
from kanlab.core.method import Method
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, compute_losses, sum_losses
from kanlab.expressions.derivatives import SOLUTION
from kanlab.geometry.domain import Boundary, Face
from kanlab.geometry.sampling import (
    CANDIDATE_FACTOR,
    estimate_collocation_count,
    select_by_residual,
)
from kanlab.mesh.boundary import draw_boundary_points
from kanlab.numerics.jet import VALUE, Channels, Jet
from kanlab.numerics.random import RandomStreams
from kanlab.pde.complementarity import apply_obstacles
from kanlab.pde.obstacle.candidates import Candidate
from kanlab.pde.obstacle.trial_solution import CollocationData, compute_signed_power
from kanlab.pde.points import VALIDATION_COUNT, evaluate_by_face

_BOUNDARY_WEIGHT = 10  # Relative to the front, which moves and so tolerates less.
_SURFACE_WEIGHT = 10  # A surface force counts as a volume force in a tenth of the domain.


class ComplementarityStage(CollocationStage):
    """At every point, the force and the gap are non-negative, and one of them is zero."""

    def __init__(self, method: Method, candidate: Candidate, point_count: int | None) -> None:
        super().__init__(ParameterSet(candidate.trial_solution), method.seeds)
        self.to_tensor, self.loss_weights = method.to_tensor, method.setup.loss
        self.candidate, self.trial_solution = candidate, candidate.trial_solution
        self.equations, self.domain = candidate.equations, candidate.equations.domain
        dimension = len(self.domain)
        rows_per_point = 1 + (self.trial_solution.stress is not None) * dimension
        row_count = estimate_collocation_count(self.parameters.final_size, dimension)
        self.point_count = point_count or row_count // rows_per_point
        self.surface_point_count = max(8, round(2.5 * self.point_count ** (1 - 1 / dimension)))
        self.estimated_row_count = rows_per_point * self.point_count + 4 * self.surface_point_count
        self.terms = self._create_terms()

    def _create_terms(self) -> list[ResidualTerm]:
        loss = self.loss_weights
        weights = {"pde": loss["pde"], "stress": loss["stress"]}
        terms = [ResidualTerm(self._sample_interior, self._compute_interior, weights)]
        if self.trial_solution.formulas.discontinuities:
            sampler, weights = self._sample_discontinuities, {"seam": loss["seam"]}
            terms.append(ResidualTerm(sampler, self._compute_discontinuities, weights))
        if self.equations.flux:
            terms.append(
                ResidualTerm(self._sample_flux, self._compute_flux, {"flux": loss["flux"]})
            )
        if self.equations.periodic_axes:
            weights = {"periodic_flux": loss["seam"], "periodic_value": loss["front"]}
            terms.append(ResidualTerm(self._sample_periodic, self._compute_periodic, weights))
        if self.trial_solution.formulas.penalised_values:
            weights = {"boundary": _BOUNDARY_WEIGHT * loss["front"]}
            terms.append(ResidualTerm(self._sample_values, self._compute_values, weights))
        return terms

    def describe_point(self, point: np.ndarray) -> str:
        data = self.candidate.problem_data
        return data.domain.coordinates.describe_point(data.scaling.unscale_points(point))

    def get_support_mask(self, points: Tensor) -> Tensor:
        """Where the residuals apply, as [seeds, n]."""
        return torch.ones_like(points[..., 0], dtype=torch.bool)

    def apply_constraints(self, force: Tensor, u: Jet, obstacles: Tensor) -> Tensor:
        """A residual that vanishes where the obstacles can supply `force`."""
        return apply_obstacles(force, u, obstacles, self.equations.obstacles, self.loss_weights)

    def _prepare_sample(self, points: Tensor, channels: Channels | None = None) -> Sample:
        """Its arguments are the data, and point weights that stay fixed for the batch."""
        data = self.trial_solution.prepare_data(points, channels)
        weights = self.trial_solution.compute_compliance(data) * self.get_support_mask(points)
        return Sample(points, (data, weights))

    def _sample_interior(self, streams: RandomStreams) -> Sample:
        count = CANDIDATE_FACTOR * self.point_count
        points = self.to_tensor(self.domain.sample_interior(streams, count))
        parts = self.terms[0].compute_residuals(self._prepare_sample(points)).values()
        magnitudes = torch.cat([part.reshape(*part.shape[:2], -1) for part in parts], 2).norm(dim=2)
        is_eligible = self.get_support_mask(points)
        return self._prepare_sample(
            select_by_residual(points, magnitudes, self.point_count, streams, is_eligible)
        )

    def _compute_interior(self, data: CollocationData, weights: Tensor) -> Residuals:
        u, force, stress = self.trial_solution.compute_force(data)
        residuals = {"pde": self.apply_constraints(force * weights, u, data.obstacles)}
        if stress is not None:
            error = self.trial_solution.compute_stress_error(data, u, stress, weights)
            residuals["stress"] = error * (weights > 0).unsqueeze(2)
        return residuals

    def _prepare_sides(self, near_points: Tensor, far_points: Tensor, normals: Tensor) -> Sample:
        """The two sides of a surface. `normals` point from the near side to the far one."""
        (near, near_weights), (far, far_weights) = (
            self._prepare_sample(points, Channels(len(self.domain))).arguments
            for points in (near_points, far_points)
        )
        return Sample(near_points, (near, far, near_weights.minimum(far_weights), normals))

    def _compute_jumps(
        self, near: CollocationData, far: CollocationData, weights: Tensor, normals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual of the surface force, and the jump of u."""
        u, traction = self.trial_solution.compute_traction(near, normals)
        far_u, far_traction = self.trial_solution.compute_traction(far, normals)
        force = _SURFACE_WEIGHT * ((traction - far_traction) * weights)
        sides = force.new_tensor(list(self.equations.obstacles))
        obstacles = (sides * near.obstacles).maximum(sides * far.obstacles) * sides
        return self.apply_constraints(force, u, obstacles), (u.value - far_u.value)[..., 0]

    def _sample_discontinuities(self, streams: RandomStreams) -> Sample:
        surfaces = self.trial_solution.formulas.discontinuities
        pool = np.hstack([np.stack([*s.get_side_points(), s.normals]) for s in surfaces])
        count = min(pool.shape[1], self.surface_point_count * min(len(surfaces), 4))
        index = streams.draw_per_seed(lambda rng: rng.choice(pool.shape[1], count, replace=False))
        near, far, normals = self.to_tensor(pool[:, index.numpy()])
        offset = 30 * torch.finfo(near.dtype).eps * normals  # float32 needs a wider separation.
        return self._prepare_sides(near - offset, far + offset, normals)

    def _compute_discontinuities(self, *arguments: Any) -> Residuals:
        return {"seam": self._compute_jumps(*arguments)[0]}

    def _sample_faces(
        self, streams: RandomStreams, faces: Collection[Boundary]
    ) -> tuple[Tensor, Tensor]:
        points, normals = draw_boundary_points(
            self.domain, streams, self.surface_point_count, faces
        )
        return self.to_tensor(points), self.to_tensor(normals)

    def _sample_values(self, streams: RandomStreams) -> Sample:
        values = self.trial_solution.formulas.penalised_values
        count = math.ceil(3 * self.surface_point_count / min(len(values), 3))
        points = draw_boundary_points(self.domain, streams, count, values)[0]
        expected = self.to_tensor(evaluate_by_face(values.values(), self.domain.names, points))
        points = self.to_tensor(points)
        return Sample(
            points, (self.trial_solution.field.compute_input_jet(points, VALUE), expected)
        )

    def _compute_values(self, input_jet: Jet, expected: Tensor) -> Residuals:
        return {"boundary": self.trial_solution.field(input_jet).value - expected}

    def _sample_periodic(self, streams: RandomStreams) -> Sample:
        faces = [Face(axis, 1) for axis in self.equations.periodic_axes]
        points, normals = self._sample_faces(streams, faces)
        opposite_points = points - normals * self.to_tensor(self.domain.size)
        return self._prepare_sides(points, opposite_points, normals)

    def _compute_periodic(
        self, near: CollocationData, far: CollocationData, weights: Tensor, normals: Tensor
    ) -> Residuals:
        force, jump = self._compute_jumps(near, far, weights, normals)
        return {"periodic_flux": force, "periodic_value": jump * (weights > 0)}

    def _sample_flux(self, streams: RandomStreams) -> Sample:
        points, normals = self._sample_faces(streams, list(self.equations.flux))
        arguments = self._prepare_sample(points, Channels(len(self.domain))).arguments
        return Sample(points, (*arguments, normals))

    def _compute_flux(self, data: CollocationData, weights: Tensor, normals: Tensor) -> Residuals:
        u, traction = self.trial_solution.compute_traction(data, normals)
        names, arguments = (*self.domain.names, SOLUTION.name), torch.cat([data.points, u.value], 2)
        flux = evaluate_by_face(self.equations.flux.values(), names, arguments)
        slope = u.first[..., 0]
        expected_slope = slope + (flux - (slope * normals).sum(2, keepdim=True)) * normals
        stress = data.coefficient.value * compute_signed_power(expected_slope, self.equations.p)
        force = _SURFACE_WEIGHT * (traction - (stress * normals).sum(2)) * weights
        return {"flux": self.apply_constraints(force, u, data.obstacles)}

    def sample_uniform_batch(self, points: Tensor, streams: RandomStreams) -> Batch:
        """A batch with the given interior points [seeds, n, d]."""
        interior, *others = self.terms
        return {interior: self._prepare_sample(points)} | sample_terms(others, streams)

    def compute_score(self) -> Tensor:
        """The loss [seeds] on uniformly distributed points that training has not used."""
        streams = RandomStreams(self.seeds, "score")
        points = self.to_tensor(self.domain.sample_interior(streams, VALIDATION_COUNT))
        return sum_losses(
            compute_losses(self.compute_residuals(self.sample_uniform_batch(points, streams)))
        )
