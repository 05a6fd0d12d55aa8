"""The complementarity residuals of a general equation, in units of the errors that they cause."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kanlab.core.collocation import Batch, CollocationStage, ResidualTerm, Sample, sample_terms
from kanlab.core.method import Method
from kanlab.core.parameters import ParameterSet
from kanlab.core.stage import Residuals, compute_losses, sum_losses
from kanlab.expressions.derivatives import SOLUTION
from kanlab.expressions.graph import ZERO, Expr
from kanlab.geometry.domain import Boundary, Face
from kanlab.geometry.sampling import (
    CANDIDATE_FACTOR,
    estimate_collocation_count,
    select_by_residual,
)
from kanlab.numerics.jet import VALUE, Channels, Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.complementarity import apply_obstacles
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.field_model import FieldModel
from kanlab.pde.inverse.model import PRIOR, READINGS
from kanlab.pde.inverse.unknowns import list_unknown_variables
from kanlab.pde.operator import StateFormula, evaluate_matrix, list_state_names
from kanlab.pde.points import VALIDATION_COUNT, evaluate_by_face

RATE_FACTOR = 20  # The `rate` of the Laplacian in a unit square, for which `loss` is made.
_BOUNDARY_WEIGHT = 10  # Relative to the front.


class _Side(NamedTuple):
    """The data on one side of a surface."""

    points: Tensor
    input_jet: Jet
    columns: Tensor


class GeneralStage(CollocationStage):
    """At every point, the force and the gap are non-negative, and one of them is zero.

    Args:
        problem_data: The equations in the user's units.
    """

    def __init__(
        self,
        method: Method,
        problem_data: GeneralEquations,
        model: FieldModel,
        point_count: int | None,
        loss: Mapping[str, float],
    ) -> None:
        super().__init__(ParameterSet(model.field, model.inverse), method.seeds)
        self.to_tensor, self.loss_weights, self.problem_data = method.to_tensor, loss, problem_data
        self.model, self.field, self.formulas, self.inverse = (
            model,
            model.field,
            model.formulas,
            model.inverse,
        )
        self.equations, self.domain = (equations := model.equations), equations.domain
        self.sampler, dimension = self.formulas.sampler, len(self.domain)
        self.point_count = point_count or estimate_collocation_count(
            self.parameters.final_size, dimension
        )
        self.surface_point_count = max(
            8, round(2.5 * self.point_count ** min(1 - 1 / dimension, 0.7))
        )
        self.estimated_row_count = (
            self.point_count + 4 * self.surface_point_count + len(equations.inverse.values)
        )
        self.slope_channels = Channels(len(self.domain.space))
        self._unknown_names = list_unknown_variables([equations.conductivity])
        state_names = list_state_names(self.domain.names, self.slope_channels) + self._unknown_names
        self._conductivity = StateFormula(equations.conductivity, self.domain.names, state_names)
        value_weight = _BOUNDARY_WEIGHT * loss["front"]
        self.terms = [
            ResidualTerm(self._sample_interior, self._compute_interior, {"pde": loss["pde"]})
        ]
        if equations.boundary:
            self._add_term(self._sample_values, self._compute_values, boundary=value_weight)
        if equations.initial and not self.formulas.lifts_initial:
            self._add_term(
                self._sample_initial,
                self._compute_initial,
                initial=loss.get("initial", value_weight),
            )
        if equations.flux:
            self._add_term(self._sample_flux, self._compute_flux, flux=loss["flux"])
        if self.formulas.surfaces:
            self._add_term(self._sample_surfaces, self._compute_surfaces, seam=loss["seam"])
        if equations.periodic_axes:
            weights = {"periodic_flux": loss["seam"], "periodic_value": loss["front"]}
            self._add_term(self._sample_periodic, self._compute_periodic, **weights)

    def _add_term(
        self,
        sampler: Callable[[RandomStreams], Sample | None],
        operator: Callable[..., Residuals],
        **weights: float,
    ) -> None:
        self.terms.append(ResidualTerm(sampler, operator, weights))

    def describe_point(self, point: np.ndarray) -> str:
        data = self.problem_data
        return data.domain.coordinates.describe_point(data.scaling.unscale_points(point))

    def get_initial_mask(self, points: Tensor) -> Tensor:
        """Where the initial data apply, as [seeds, n]."""
        return torch.ones_like(points[..., 0], dtype=torch.bool)

    def get_support_mask(self, points: Tensor) -> Tensor:
        """Where the residuals apply, as [seeds, n]."""
        return torch.ones_like(points[..., 0], dtype=torch.bool)

    def apply_constraints(self, force: Tensor, u: Jet, obstacles: Tensor) -> Tensor:
        """A residual that vanishes where the obstacles can supply `force`."""
        return apply_obstacles(force, u, obstacles, self.equations.obstacles, self.loss_weights)

    def compute_weights(self, points: Tensor) -> Tensor:
        """The weight [seeds, n] of an error in u. It is zero where the residuals do not apply."""
        return self.get_support_mask(points).to(points) / self.formulas.amplitude

    def evaluate_rate(self, points: Tensor) -> Tensor:
        return evaluate_formulas([self.model.rate], self.domain.names, points)[..., 0]

    def evaluate_obstacles(self, points: Tensor) -> Tensor:
        return self.inverse.evaluate(list(self.equations.obstacles.values()), points)

    def sample_points(self, streams: RandomStreams, count: int) -> Tensor:
        return self.to_tensor(self.sampler.sample_interior(streams, count))

    def _prepare_interior(self, points: Tensor) -> Sample:
        weights = RATE_FACTOR / self.evaluate_rate(points), self.compute_weights(points)
        return Sample(points, (self.model.prepare_operator(points), *weights))

    def _sample_interior(self, streams: RandomStreams) -> Sample:
        points = self.sample_points(streams, CANDIDATE_FACTOR * self.point_count)
        is_eligible = self.get_support_mask(points)
        magnitudes = self._compute_interior(*self._prepare_interior(points).arguments)["pde"].abs()
        return self._prepare_interior(
            select_by_residual(points, magnitudes, self.point_count, streams, is_eligible)
        )

    def _compute_interior(
        self, data: tuple[Tensor, Jet, Tensor], compliance: Tensor, weights: Tensor
    ) -> Residuals:
        u, force = self.model.apply_operator(*data)
        obstacles = self.evaluate_obstacles(data[0])
        return {"pde": weights * self.apply_constraints(force * compliance, u, obstacles)}

    def _sample_initial(self, streams: RandomStreams) -> Sample:
        points = self.sample_points(streams, 3 * self.surface_point_count)
        points[..., len(self.domain.space)] = 0
        weights = self.get_initial_mask(points) / self.formulas.amplitude
        return Sample(points, (points, self.field.compute_input_jet(points, VALUE), weights))

    def _compute_initial(self, points: Tensor, input_jet: Jet, weights: Tensor) -> Residuals:
        errors = self.field(input_jet).value - self.inverse.evaluate(
            [self.equations.initial or ZERO], points
        )
        return {"initial": weights * errors[..., 0]}

    def _evaluate_by_face(self, formulas: Collection[Expr], points: Tensor, u: Tensor) -> Tensor:
        """Each formula at its equal share of the points and of u [seeds, n, 1], as [seeds, n]."""
        names = list_unknown_variables(formulas) if self.inverse.unknowns else []
        state = self.inverse.append_variables(names, points, torch.cat([points, u], 2))
        return evaluate_by_face(formulas, [*self.domain.names, SOLUTION.name, *names], state)[
            ..., 0
        ]

    def _sample_faces(
        self, streams: RandomStreams, faces: Collection[Boundary]
    ) -> tuple[Tensor, Tensor]:
        count = math.ceil(self.surface_point_count * min(len(faces), 4) / len(faces) / 2)
        points, normals = self.sampler.sample_faces(streams, count, faces)
        return self.to_tensor(points), self.to_tensor(normals)

    def _sample_values(self, streams: RandomStreams) -> Sample:
        points = self._sample_faces(streams, self.equations.boundary)[0]
        return Sample(
            points,
            (points, self.field.compute_input_jet(points, VALUE), self.compute_weights(points)),
        )

    def _compute_values(self, points: Tensor, input_jet: Jet, weights: Tensor) -> Residuals:
        u = self.field(input_jet).value
        expected = self._evaluate_by_face(self.equations.boundary.values(), points, u.detach())
        return {"boundary": weights * (u[..., 0] - expected)}

    def _prepare_side(self, points: Tensor) -> _Side:
        input_jet = self.field.compute_input_jet(points, self.slope_channels)
        return _Side(points, input_jet, self._conductivity.prepare(points))

    def _compute_traction(self, side: _Side, normals: Tensor) -> tuple[Jet, Tensor]:
        u = self.field(side.input_jet)
        state = self.inverse.append_variables(self._unknown_names, side.points, u.data[..., 0])
        return u, self._conductivity.evaluate(side.columns, state) * (
            u.first[..., 0] * normals
        ).sum(2)

    def _prepare_surface(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """The factor that makes an error in the normal slope a force, and the points' weights."""
        diffusion = evaluate_matrix(self.equations.diffusion, self.domain.names, points)
        along = (normals.unsqueeze(2) @ diffusion @ normals.unsqueeze(3))[..., 0, 0].clamp(min=0)
        lengths = (along / self.evaluate_rate(points)).sqrt() + 1e-3
        return 2 * RATE_FACTOR * lengths, self.compute_weights(points)

    def _sample_flux(self, streams: RandomStreams) -> Sample:
        points, normals = self._sample_faces(streams, self.equations.flux)
        return Sample(
            points, (self._prepare_side(points), normals, *self._prepare_surface(points, normals))
        )

    def _compute_flux(
        self, side: _Side, normals: Tensor, lengths: Tensor, weights: Tensor
    ) -> Residuals:
        u = self.field(side.input_jet)
        flux = self._evaluate_by_face(self.equations.flux.values(), side.points, u.value)
        force = lengths * ((u.first[..., 0] * normals).sum(2) - flux)
        return {
            "flux": weights * self.apply_constraints(force, u, self.evaluate_obstacles(side.points))
        }

    def _prepare_sides(self, near: Tensor, far: Tensor, normals: Tensor) -> Sample:
        """`normals` point from the near side of a surface to the far one."""
        frozen = [self.equations.freeze(self.equations.conductivity)]
        scales = torch.maximum(
            *(evaluate_formulas(frozen, self.domain.names, p) for p in (near, far))
        )
        lengths, weights = self._prepare_surface(near, normals)
        sides = self._prepare_side(near), self._prepare_side(far)
        return Sample(near, (*sides, normals / scales, lengths, weights))

    def _compute_jumps(
        self, near: _Side, far: _Side, normals: Tensor, lengths: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The residual of the surface force, and the jump of u."""
        (u, traction), (far_u, far_traction) = (
            self._compute_traction(side, normals) for side in (near, far)
        )
        signs = normals.new_tensor(list(self.equations.obstacles))
        obstacles = signs * torch.maximum(
            *(signs * self.evaluate_obstacles(side.points) for side in (near, far))
        )
        force = self.apply_constraints(lengths * (traction - far_traction), u, obstacles)
        return weights * force, weights * (u.value - far_u.value)[..., 0]

    def _sample_surfaces(self, streams: RandomStreams) -> Sample:
        pool = np.hstack(
            [np.stack([*s.get_side_points(), s.normals]) for s in self.formulas.surfaces]
        )
        indices = (streams.uniform(self.surface_point_count) * pool.shape[1]).long()
        near, far, normals = self.to_tensor(pool[:, indices.numpy()])
        offset = 30 * torch.finfo(near.dtype).eps * normals
        return self._prepare_sides(
            near - offset, far + offset, normals[..., : len(self.domain.space)]
        )

    def _compute_surfaces(self, *arguments: Any) -> Residuals:
        return {"seam": self._compute_jumps(*arguments)[0]}

    def _sample_periodic(self, streams: RandomStreams) -> Sample:
        points, normals = self._sample_faces(
            streams, [Face(k, 1) for k in self.equations.periodic_axes]
        )
        opposite = points.clone()
        opposite[..., : normals.shape[2]] -= normals * self.to_tensor(self.domain.space.size)
        return self._prepare_sides(points, opposite, normals)

    def _compute_periodic(self, *arguments: Any) -> Residuals:
        return dict(
            zip(("periodic_flux", "periodic_value"), self._compute_jumps(*arguments), strict=True)
        )

    def sample_uniform_batch(self, streams: RandomStreams, count: int) -> Batch:
        """A batch whose `count` interior points do not depend on the residual."""
        interior, *others = self.terms
        return {
            interior: self._prepare_interior(self.sample_points(streams, count))
        } | sample_terms(others, streams)

    def compute_score(self) -> Tensor:
        """The loss [seeds] on points that training has not used. The readings do not count."""
        batch = self.sample_uniform_batch(RandomStreams(self.seeds, "score"), VALIDATION_COUNT)
        losses = compute_losses(self.compute_residuals(batch))
        return sum_losses(
            {name: loss for name, loss in losses.items() if name not in (READINGS, PRIOR)}
        )
