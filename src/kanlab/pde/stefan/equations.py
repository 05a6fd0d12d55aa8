"""u_t = diffusivity Lap u + source for x < s; u = 0 and latent_heat V = -diffusivity du/dn on s."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kanlab.expressions.graph import ZERO, Expr
from kanlab.geometry.domain import Domain, Face
from kanlab.geometry.graph_interface import map_below_graph
from kanlab.pde.family import Member, list_members
from kanlab.pde.scaling import Scaling

WALL = Face(0, 0)
"""The fixed face x_min, from which the front moves away."""


@dataclass(frozen=True, eq=False)
class StefanEquations:
    """The domain's coordinates are (x, t) or (x, y, t), under the user's names.

    Any parameters follow. The three material constants may depend on those alone.

    u is the temperature's excess over `melting_point`, in `boundary` and `initial` too.
    """

    domain: Domain
    diffusivity: Expr
    latent_heat: Expr
    source: Expr
    boundary: dict[Face, Expr]
    flux: dict[Face, Expr]
    initial: Expr
    initial_front: Expr
    melting_point: Expr = ZERO
    is_freezing: bool = False
    """Whether the phase behind the front is the solid."""

    @property
    def signed_latent_heat(self) -> Expr:
        """A solid phase grows by losing heat, so its Stefan condition has the opposite sign."""
        return -self.latent_heat if self.is_freezing else self.latent_heat

    @property
    def space_dimension(self) -> int:
        return len(self.domain.space)

    def transform(self, convert: Callable[[Expr], Expr]) -> StefanEquations:
        keys = "diffusivity", "latent_heat", "source", "initial", "initial_front", "melting_point"
        changes: dict[str, Any] = {key: convert(getattr(self, key)) for key in keys}
        for key in ("boundary", "flux"):
            changes[key] = {face: convert(formula) for face, formula in getattr(self, key).items()}
        return replace(self, **changes)

    def fix_parameters(self, member: Member) -> StefanEquations:
        fixed = self.transform(lambda formula: formula.substitute(member))
        return replace(fixed, domain=self.domain.remove_coordinates(member))

    def sample_initial_phase(self, count: int, face: Face | None = None) -> np.ndarray:
        """Points [count, d] between the wall and the initial front, at all times."""
        domain, points = self.domain, self.domain.sample_fixed_points(count, face)
        thickness = domain.coordinates.evaluate(self.initial_front, points) - domain.low[0]
        return map_below_graph(domain, points, thickness)

    @cached_property
    def scaling(self) -> Scaling:
        """The front's largest possible distance, the duration, and the largest possible |u|."""
        domain, points = self.domain, self.sample_initial_phase(1024)
        if axes := domain.parameter_axes:
            scalings = [self.fix_parameters(member).scaling for member in list_members(domain)]
            lengths = np.append(np.max([part.lengths for part in scalings], 0), domain.size[axes])
            return Scaling(domain.low, lengths, scalings[0].level, max(p.height for p in scalings))
        duration, kappa = domain.size[-1], self.diffusivity.value

        def compute_max_magnitude(*formulas: Expr) -> float:
            return max(
                (float(np.abs(domain.coordinates.evaluate(f, points)).max()) for f in formulas),
                default=0,
            )

        initial_thickness = compute_max_magnitude(self.initial_front - domain.low[0])
        flux = compute_max_magnitude(*self.flux.values())
        source = compute_max_magnitude(self.source)
        max_distance = float(domain.size[0])
        for _ in range(20):  # The height and the reach bound each other.
            diffusion_length = min(max_distance, float(np.sqrt(kappa * duration)))
            height = max(
                compute_max_magnitude(self.initial, *self.boundary.values()),
                flux * diffusion_length,
            )
            height = max(height, source * diffusion_length**2 / kappa) or 1
            # A steady profile melts the most, up to the limit that diffusion itself sets.
            squared_growth = 2 * kappa * duration * min(height / self.latent_heat.value, 10)
            max_distance = min(
                max_distance, 1.1 * float(np.sqrt(initial_thickness**2 + squared_growth))
            )
        lengths = np.array([*[max_distance] * self.space_dimension, duration])
        return Scaling(domain.low, lengths, self.melting_point.value, height)

    @cached_property
    def rescaled(self) -> StefanEquations:
        """The same problem in the units of `scaling`, in a domain of length 1 in x and in t."""
        scaling = self.scaling
        length, duration, height = (
            scaling.length,
            scaling.lengths[self.space_dimension],
            scaling.height,
        )
        substitution = scaling.derive_substitution(self.domain.coordinates)
        moved = self.transform(lambda formula: formula.substitute(substitution))
        sides = [1, *(self.domain.size / scaling.lengths)[1:]]
        return StefanEquations(
            Domain(self.domain.coordinates, tuple((0.0, float(side)) for side in sides)),
            moved.diffusivity * duration / length**2,
            moved.latent_heat / height,
            moved.source * (duration / height),
            {face: value / height for face, value in moved.boundary.items()},
            {face: flux * (length / height) for face, flux in moved.flux.items()},
            moved.initial / height,
            (moved.initial_front - scaling.origin[0]) / length,
            is_freezing=self.is_freezing,
        )
