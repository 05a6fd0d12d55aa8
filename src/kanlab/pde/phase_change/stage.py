"""The residuals of both phases and of the front between them, which train all networks at once."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kanlab.core.collocation import Batch, CollocationStage, ResidualTerm, Sample
from kanlab.core.stage import Residuals, compute_losses, sum_losses
from kanlab.geometry.crossings import sample_crossings, select_rows
from kanlab.numerics.jet import VALUE, Channels, Jet, evaluate_formulas
from kanlab.numerics.random import RandomStreams
from kanlab.pde.general.residuals import GeneralStage
from kanlab.pde.inverse.inference import limit_equation_outliers, update_penalties
from kanlab.pde.level_network import SEARCH_COUNT, FrontSample, displace_points
from kanlab.pde.phase_change.equations import Phase, derive_mean_material
from kanlab.pde.phase_change.guide import Guide

_RESTORE_RATIO = 2
_POOL_FACTOR = 4  # Candidates for each point of a phase, which may fill little of the domain.


class PhaseTerms(GeneralStage):
    """The heat equation and the conditions of one phase, wherever the level says that it is."""

    def __init__(self, stage: PhaseStage, phase: Phase, point_count: int | None) -> None:
        method = stage.method
        super().__init__(
            method, method.problem_data.mean, method.models[phase], point_count, stage.loss_weights
        )
        self.level, self.initial_liquid, self.is_liquid = (
            method.level,
            stage.equations.initial_liquid,
            phase == "liquid",
        )

    def get_support_mask(self, points: Tensor) -> Tensor:
        return self.level.contains(points) == self.is_liquid

    def compute_weights(self, points: Tensor) -> Tensor:
        return super().compute_weights(points) * self.formulas.compute_influence(points)

    def get_initial_mask(self, points: Tensor) -> Tensor:
        return (self.inverse.evaluate([self.initial_liquid], points)[..., 0] != 0) == self.is_liquid

    def sample_points(self, streams: RandomStreams, count: int) -> Tensor:
        """As many as possible are in the phase."""
        points = super().sample_points(streams, _POOL_FACTOR * count)
        order = (~self.get_support_mask(points)).to(torch.uint8).argsort(dim=1, stable=True)
        return select_rows(points, order[:, :count])


def _name_residuals(
    phase: str, operator: Callable[..., Mapping[str, Tensor]], *arguments: Any
) -> Residuals:
    return {f"{phase}_{name}": values for name, values in operator(*arguments).items()}


class PhaseStage(CollocationStage):
    """The front is fixed for the first `warmup_steps`. Then its points move with the level."""

    name = stream_id = "melt"
    warmup_steps, plateau_factor = 10, 0.5

    def __init__(self, method: Any) -> None:
        """`method` is a `PhaseChangeMethod`."""
        super().__init__(method.best.parameter_set, method.seeds)
        self.method, self.equations, self.level, self.inverse = (
            method,
            method.equations,
            method.level,
            method.inverse,
        )
        self.domain, self.resample_interval, self.is_moving = (
            self.equations.domain,
            method.resample_interval,
            False,
        )
        loss, self.dimension = method.setup.loss, len(self.domain.space)
        if method.formulas.sampler.layers:  # No reference confirms the digits below that.
            self.loss_floor_factor, self.plateau_factor = 1e7, 0.5 if self.dimension == 1 else 1
        else:
            self.loss_floor_factor = 3e3 if len(self.domain) == 2 else 1e6
        if method.follows_guess:
            self.plateau_factor = 1
        self.loss_floor_factor *= method.setup.loss_floor_scale
        self.loss_floor_factor /= 30 if self.inverse.unknowns else 1
        self.loss_weights = {
            "pde": loss["heat"],
            "front": 30 * loss["interface"],
            "initial": 100 * loss["initial"],
            "flux": loss["flux"] / 10,
            "seam": 1,
        }
        self.parts = {phase: PhaseTerms(self, phase, method.point_count) for phase in method.models}
        self.terms = [
            ResidualTerm(
                term.sampler,
                partial(_name_residuals, phase, term.operator),
                {f"{phase}_{name}": w for name, w in term.weights.items()},
            )
            for phase, part in self.parts.items()
            for term in part.terms
        ]
        self.front_count = method.edge_point_count or 2 * max(
            part.surface_point_count for part in self.parts.values()
        )
        front_weights = {f"{phase}_interface": self.loss_weights["front"] for phase in self.parts}
        front_weights["stefan"] = 40 * loss["stefan"]
        self.front_term = ResidualTerm(self._sample_front, self._compute_front, front_weights)
        self.guide = Guide(method)
        self.terms += [
            self.front_term,
            ResidualTerm(
                self._sample_initial_front,
                self._compute_initial_front,
                {"initial_front": self.loss_weights["front"]},
            ),
            *self.inverse.create_terms(self._predict_values),
        ]
        self.estimated_row_count = (
            sum(part.estimated_row_count for part in self.parts.values()) + 4 * self.front_count
        )

    def describe_point(self, point: np.ndarray) -> str:
        return next(iter(self.parts.values())).describe_point(point)

    def sample_points(self, streams: RandomStreams, count: int) -> Tensor:
        return self.method.to_tensor(self.method.formulas.sampler.sample_interior(streams, count))

    def initialize(self) -> None:
        self.guide.trace_level(self.front_count)

    def update_state(self, step: int) -> None:
        self.is_moving = step >= self.warmup_steps
        self.inverse.reduce_weight(step / self.warmup_steps)
        update_penalties(self, self.inverse, step)

    def _predict_values(self, points: Tensor) -> Tensor:
        melting_point = self.inverse.evaluate([self.equations.melting_point], points)[..., 0]
        liquid, solid = (
            self.parts[p].field.evaluate(points) if p in self.parts else melting_point
            for p in ("liquid", "solid")
        )
        return torch.where(self.level.contains(points), liquid, solid)

    def _sample_front(self, streams: RandomStreams) -> Sample:
        points, weights = self.level.find_zeros(
            self.sample_points(streams, SEARCH_COUNT), self.front_count
        )
        weights = weights * self.domain.contains_points(points.cpu().double()).to(points)
        points = points.clamp(*map(self.method.to_tensor, (self.domain.low, self.domain.high)))
        weights = weights * self.method.formulas.compute_influence(points)
        weights = weights * ~self.guide.find_false_zeros(points)
        field, directions = self.level.field, self.level.compute_normals(points)[1]
        input_jet = field.compute_input_jet(points, Channels(self.dimension + 1))
        gradient = field(input_jet).first[..., 0]
        slopes = (gradient[..., :-1] * directions).sum(2).clamp(min=1e-30)
        lengths, mean = directions.norm(dim=2) + 1e-30, self.equations.mean
        durations = self.inverse.evaluate(
            [mean.freeze(mean.operator.capacity) / self.method.rate], points
        )[..., 0]
        # Where a piece vanishes, the front is too fast for a position in space to describe it.
        weights = weights * (slopes / slopes.hypot(gradient[..., -1] * durations / 3))
        formulas = (
            self.equations.latent_heat,
            derive_mean_material(self.equations.materials).conductivity,
        )
        latent_heat, conductivity = self.inverse.evaluate(formulas, points).unbind(2)
        scales = latent_heat * lengths / durations + conductivity / lengths
        directions = directions / slopes.unsqueeze(2) * (weights > 0).unsqueeze(2)
        return Sample(
            points,
            (
                points,
                field.compute_input_jet(points, VALUE),
                directions,
                weights,
                scales,
                self.is_moving,
            ),
        )

    def _compute_front(
        self,
        points: Tensor,
        input_jet: Jet,
        directions: Tensor,
        weights: Tensor,
        scales: Tensor,
        is_moving: bool,
    ) -> Residuals:
        """One Newton step along `directions` carries the points to the level's current zeros."""
        field, equations, origins = self.level.field, self.equations, points
        if is_moving:
            points = displace_points(points, -field(input_jet).value[..., 0], directions)
        channels, materials = Channels(self.dimension + 1), equations.materials
        formulas = [
            equations.melting_point,
            equations.latent_heat,
            *(m.conductivity for m in materials.values()),
        ]
        melting_point, latent_heat, *conductivities = self.inverse.evaluate(
            formulas, origins
        ).unbind(2)
        inputs = field.compute_input_jet(points, channels)
        gradient = field(inputs).first[..., 0]
        norms = (gradient[..., :-1].square().sum(2) + 1e-30).sqrt()
        balance, residuals = -latent_heat * gradient[..., -1], {}
        for (phase, part), conductivity in zip(self.parts.items(), conductivities, strict=True):
            u = part.field(part.field.compute_input_jet(points, Channels(self.dimension)))
            flux = conductivity * (u.first[..., 0] * gradient[..., :-1]).sum(2)
            balance = balance + (flux if phase == "liquid" else -flux)
            residuals[f"{phase}_interface"] = (u.value[..., 0] - melting_point) * weights
        return residuals | ({"stefan": balance / norms / scales * weights} if is_moving else {})

    @cached_property
    def _initial_front(self) -> Tensor:
        """Fixed points [m, d] of it, but none on an initial layer, whose inputs jump there."""
        points = torch.from_numpy(self.domain.sample_fixed_points(4096))
        points[:, self.dimension] = 0
        condition, names = self.equations.nominal.initial_liquid, self.domain.names
        points = sample_crossings(
            lambda x: evaluate_formulas([condition], names, x)[..., 0] != 0, points, 2048
        )
        layers = evaluate_formulas(
            [layer.similarity for layer in self.method.formulas.sampler.layers], names, points
        )
        return points[(layers.abs() > 1e6).all(1) & self.domain.contains_points(points)]

    def _sample_initial_front(self, streams: RandomStreams) -> Sample | None:
        if not len(pool := self._initial_front):
            return None
        points = self.method.to_tensor(
            pool[(streams.uniform(self.front_count // 3) * len(pool)).long()]
        )
        gradient = self.level.field(
            self.level.field.compute_input_jet(points, Channels(self.dimension))
        ).first
        weights = 3 / gradient[..., 0].norm(dim=2).clamp(min=0.1)
        return Sample(points, (self.level.field.compute_input_jet(points, VALUE), weights))

    def _compute_initial_front(self, input_jet: Jet, weights: Tensor) -> Residuals:
        return {"initial_front": self.level.field(input_jet).value[..., 0] * weights}

    def _compute_score(self, batch: Batch) -> Tensor:
        """The loss on new points, with any outliers and false zeros of the level."""
        false_share = self.guide.find_false_zeros(batch[self.front_term].points).float().mean(1)
        return sum_losses(compute_losses(self.compute_residuals(batch))) + false_share

    def finalize(self) -> None:
        """Near a singularity in 2-D or 3-D, the last steps can be far worse than earlier ones."""
        if (best := self.method.best).score.isfinite().any():
            self.is_moving = True
            best.restore(self._compute_score(super().sample_batch(0)) / _RESTORE_RATIO)

    def sample_batch(self, step: int) -> Batch:
        batch = super().sample_batch(step)
        if self.is_moving and self.dimension > 1 and not self.inverse.unknowns:
            self.method.best.record(self._compute_score(batch))
        # A point that the level gives to the wrong phase would otherwise dominate the step.
        batch, loss = limit_equation_outliers(batch)
        points, (*_, weights, _, _), _ = batch[self.front_term]
        streams = RandomStreams(self.seeds, "guide", step)
        return batch | self.guide.sample_batch(streams, FrontSample(points, weights), loss)
