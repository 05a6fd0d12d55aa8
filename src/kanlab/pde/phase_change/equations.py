"""heat_capacity u_t = conductivity Lap u + source in each phase, with latent heat on the front."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

from kanlab.expressions.derivatives import get_derivative
from kanlab.expressions.graph import ONE, ZERO, Expr
from kanlab.geometry.domain import Domain
from kanlab.pde.family import Member
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.inverse.unknowns import substitute_unknowns

type Phase = Literal["liquid", "solid"]
PHASES: tuple[Phase, Phase] = "liquid", "solid"


class Material(NamedTuple):
    conductivity: Expr
    heat_capacity: Expr
    """Per unit volume."""

    def derive_equation(self, domain: Domain, source: Expr) -> Expr:
        laplacian = sum((get_derivative(name, name) for name in domain.space.names), ZERO)
        return self.heat_capacity * get_derivative("t") - self.conductivity * laplacian - source


def derive_mean_material(materials: Mapping[Phase, Material]) -> Material:
    """The geometric mean."""
    columns = zip(*materials.values(), strict=True)
    return Material(*(math.prod(column, start=ONE) ** (1 / len(materials)) for column in columns))


@dataclass(frozen=True, eq=False)
class PhaseEquations:
    mean: GeneralEquations
    """The domain, the conditions and the melting point, with the mean material's equation."""
    materials: dict[Phase, Material]
    """A phase without one stays at the melting point."""
    latent_heat: Expr
    source: Expr
    initial_liquid: Expr
    """A condition."""

    @property
    def domain(self) -> Domain:
        return self.mean.domain

    @property
    def melting_point(self) -> Expr:
        return self.mean.front_value or ZERO

    def get_heat_equations(self, phase: Phase) -> GeneralEquations:
        equation = self.materials[phase].derive_equation(self.domain, self.source)
        return replace(self.mean, equation=equation)

    def _transform(self, mean: GeneralEquations, convert: Callable[[Expr], Expr]) -> PhaseEquations:
        materials = {phase: Material(*map(convert, part)) for phase, part in self.materials.items()}
        others = map(convert, (self.latent_heat, self.source, self.initial_liquid))
        return PhaseEquations(mean, materials, *others)

    def fix_parameters(self, member: Member) -> PhaseEquations:
        return self._transform(
            self.mean.fix_parameters(member), partial(Expr.substitute, values=member)
        )

    def substitute_unknowns(self, values: Mapping[str, Expr]) -> PhaseEquations:
        return self._transform(
            self.mean.substitute_unknowns(values), partial(substitute_unknowns, values=values)
        )

    @cached_property
    def nominal(self) -> PhaseEquations:
        """With the unknowns at their initial values."""
        return self._transform(self.mean.nominal, self.mean.inverse.freeze)

    @cached_property
    def rescaled(self) -> PhaseEquations:
        """In the units of the mean's `scaling`. The heat capacities keep their values."""
        scaling, moved = (
            self.mean.scaling,
            self._transform(self.mean.rescaled, self.mean.scale_variables),
        )
        duration = scaling.lengths[len(self.domain.space)]
        return replace(
            moved,
            materials={
                phase: Material(conductivity * (duration / scaling.length**2), capacity)
                for phase, (conductivity, capacity) in moved.materials.items()
            },
            latent_heat=moved.latent_heat / scaling.height,
            source=moved.source * (duration / scaling.height),
        )


def create_phase_equations(
    conditions: GeneralEquations,
    materials: dict[Phase, Material],
    latent_heat: Expr,
    source: Expr,
    initial_liquid: Expr,
) -> PhaseEquations:
    """`conditions` need no equation. An unknown that is a material's constant is kept positive."""
    constants = {latent_heat, *(value for material in materials.values() for value in material)}
    unknowns = tuple(
        u._replace(is_positive=u.variable in constants) for u in conditions.inverse.unknowns
    )
    mean = replace(
        conditions,
        equation=derive_mean_material(materials).derive_equation(conditions.domain, source),
        inverse=replace(conditions.inverse, unknowns=unknowns),
    )
    return PhaseEquations(mean, materials, latent_heat, source, initial_liquid)
