"""A Stefan problem as a phase change problem with one phase."""

from kanlab.expressions.graph import ONE, ZERO, Expr, apply, variable, where
from kanlab.geometry.domain import Boundary, Face
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.inverse.unknowns import InverseData
from kanlab.pde.phase_change.equations import (
    Material,
    Phase,
    PhaseEquations,
    create_phase_equations,
)
from kanlab.pde.stefan.equations import WALL, StefanEquations


def _derive_phase_condition(data: StefanEquations, front: Expr) -> Expr:
    return apply("positive", front - variable(data.domain.names[0]))


def derive_whole_field(
    data: StefanEquations, exact: Expr | None, exact_front: Expr | None
) -> Expr | None:
    """`exact` behind the front, and the melting point past it."""
    if exact is None:
        return None
    if exact_front is None:
        return apply("minimum" if data.is_freezing else "maximum", exact, data.melting_point)
    return where(_derive_phase_condition(data, exact_front), exact, data.melting_point)


def convert_to_phase_change(data: StefanEquations, inverse: InverseData) -> PhaseEquations:
    is_active, domain = _derive_phase_condition(data, data.initial_front), data.domain
    # On a face that the front crosses, a formula may continue past the melting point.
    clip = "minimum" if data.is_freezing else "maximum"
    values: dict[Boundary, Expr] = {
        face: data.melting_point + (value if face == WALL else apply(clip, value, 0))
        for face, value in data.boundary.items()
    }
    fluxes: dict[Boundary, Expr] = {**data.flux, Face(0, 1): ZERO}  # type: ignore[dict-item]
    initial = data.melting_point + where(is_active, data.initial, 0)
    conditions = GeneralEquations(
        domain,
        ZERO,
        {},
        values,
        fluxes,
        (),
        (),
        initial,
        inverse=inverse,
        front_value=data.melting_point,
    )
    phase: Phase = "solid" if data.is_freezing else "liquid"
    is_liquid = where(is_active, 0, 1) if data.is_freezing else is_active
    materials = {phase: Material(data.diffusivity, ONE)}
    return create_phase_equations(conditions, materials, data.latent_heat, data.source, is_liquid)
