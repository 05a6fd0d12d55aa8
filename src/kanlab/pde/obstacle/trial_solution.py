"""The trial solution of an obstacle problem, and the forces on it."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn

from kanlab.core.method import Method
from kanlab.expressions.graph import ZERO, Expr, apply
from kanlab.geometry.discontinuities import MAX_KINKS, find_discontinuities
from kanlab.geometry.domain import Face
from kanlab.mesh.boundary import sample_boundary
from kanlab.numerics.jet import Channels, Jet, evaluate_formula_jet, evaluate_formulas
from kanlab.pde.field import Field
from kanlab.pde.lift import derive_face_distance, derive_lift, derive_mask, derive_scaled_inputs
from kanlab.pde.obstacle.equations import ObstacleEquations

_MIN_SLOPE = 0.3  # Regularises the p-Laplacian's stiffness in the residual weights.
_TYPICAL_SLOPE = 3  # Dimensionless. The stress at this slope is the stress network's unit.


def get_second_order_channels(equations: ObstacleEquations) -> Channels:
    dimension = len(equations.domain)
    return Channels.laplacian(dimension) if equations.p == 2 else Channels.hessian(dimension)


def compute_p_laplacian(u: Jet, coefficient: Jet, p: float) -> Tensor:
    """div(coefficient |grad u|^(p-2) grad u), as [seeds, points]."""
    slope, second = u.first[..., 0], u.second[..., 0]
    k, drift = coefficient.value[..., 0], (coefficient.first[..., 0] * slope).sum(2)
    if len(u.channels.second) == 1 and p == 2:
        return k * second[..., 0] + drift
    square = slope.square().sum(2) + torch.finfo(k.dtype).tiny ** 0.4
    along, trace = torch.zeros_like(k), torch.zeros_like(k)
    for ((i, j),), part in zip(u.channels.second, second.unbind(2), strict=True):
        along = along + (1 if i == j else 2) * slope[..., i] * slope[..., j] * part
        trace = trace + part if i == j else trace
    return square ** (p / 2 - 1) * (k * (trace + (p - 2) * along / square) + drift)


@dataclass(frozen=True)
class CollocationData:
    """Points [seeds, n, d], and the values at them that do not depend on the weights."""

    points: Tensor
    input_jet: Jet
    coefficient: Jet
    source: Tensor
    obstacles: Tensor
    """[seeds, n, obstacles]"""
    stress_inputs: Jet | None


def _select_lifted_values(equations: ObstacleEquations) -> dict[Face, Expr]:
    """The boundary values that the lift takes. It would use a formula on all of a face."""
    domain = equations.domain

    def is_whole(face: Face) -> bool:
        area = domain.size.prod() / domain.size[face.axis]
        return bool(sample_boundary(domain, face).areas.sum() > (1 - 1e-9) * area)

    return {
        face: value
        for face, value in equations.boundary.items()
        if isinstance(face, Face) and (not value.variables or is_whole(face))
    }


def _derive_corner_terms(equations: ObstacleEquations, faces: Collection[Face], lift: Expr) -> Expr:
    """The r log r singularities where a face that exchanges heat meets a face with a value.

    With x and y the distances to those faces, Im(z log z) is harmonic, vanishes for y = 0, and
    has the slope pi / 2 for x = 0. A copy of it, shifted by the transfer's length, cancels its
    growth.
    """
    domain, terms = equations.domain, ZERO
    transfers = equations.get_transfer(lift)
    for (face, flux), fixed in product(equations.get_flux(lift).items(), faces):
        if isinstance(face, str) or fixed.axis == face.axis or transfers[face] is ZERO:
            continue
        slope = face.outward * lift.derivative(domain.names[face.axis])
        mismatch, transfer = (
            domain.restrict(domain.restrict(f, face), fixed)
            for f in (slope - flux, transfers[face])
        )
        x, y = (derive_face_distance(domain, f) * domain.size[f.axis] for f in (face, fixed))
        near, far = (
            y * apply("log", s * s + y * y + 1e-30) / 2 + s * apply("atan2", y, s)
            for s in (x, x + 1 / (1 + transfer))
        )
        # The term must vanish on every face with a value.
        others = (derive_face_distance(domain, f) for f in faces if f != fixed)
        terms += math.prod(others, start=mismatch * (near - far) * (2 / math.pi))
    return terms


class TrialFormulas:
    """The trial solution's lift and mask, and network inputs with a kink at each discontinuity."""

    def __init__(self, equations: ObstacleEquations) -> None:
        self.equations, domain = equations, equations.domain
        values = _select_lifted_values(equations)
        self.lift, self.mask = derive_lift(domain, values), derive_mask(domain, list(values))
        self.penalised_values = {f: v for f, v in equations.boundary.items() if f not in values}
        """The boundary values that a residual imposes."""
        # The lift extends the kinks of the boundary data inward, and the network must cancel them.
        sources = [*find_discontinuities(domain, [self.lift]), *equations.discontinuities]
        kinks = find_discontinuities(domain, [apply("abs", source.level) for source in sources])
        self.lift += _derive_corner_terms(equations, values, self.lift)
        self.discontinuities = kinks = kinks[:MAX_KINKS]
        coordinates = derive_scaled_inputs(domain)
        self.inputs = [*coordinates, *(kink.derive_kink_input() for kink in kinks)]
        self.stress_inputs = [*coordinates, *(apply("sign", kink.level) for kink in kinks)]


class TrialSolution(nn.Module):
    """u = lift + mask * network. The mixed formulation adds a second network, for the stress.

    Where grad u vanishes and p != 2, u has no second derivatives, but its stress is smooth. The
    mixed formulation needs only first derivatives, at three times the cost.
    """

    def __init__(
        self, method: Method, identifier: str, formulas: TrialFormulas, is_mixed: bool
    ) -> None:
        super().__init__()
        self.equations, self.formulas = formulas.equations, formulas
        self.p, domain = self.equations.p, self.equations.domain
        network = method.create_network(identifier, len(formulas.inputs), 1)
        self.field = Field(network, domain.names, formulas.inputs, formulas.lift, formulas.mask)
        self.stress, self.stress_scale = None, _TYPICAL_SLOPE ** (self.p - 1)
        self.channels = get_second_order_channels(self.equations)
        if is_mixed:
            sizes = len(formulas.stress_inputs), len(domain)
            self.stress = method.create_network(f"{identifier} stress", *sizes)
            self.channels = Channels(len(domain))

    def prepare_data(self, points: Tensor, channels: Channels | None = None) -> CollocationData:
        equations, names = self.equations, self.equations.domain.names
        channels, stress_inputs = channels or self.channels, None
        values = evaluate_formulas([equations.source, *equations.obstacles.values()], names, points)
        if self.stress is not None:
            formulas = self.formulas.stress_inputs
            stress_inputs = evaluate_formula_jet(formulas, names, points, channels)
        return CollocationData(
            points,
            self.field.compute_input_jet(points, channels),
            evaluate_formula_jet([equations.coefficient], names, points, Channels(len(names))),
            values[..., 0],
            values[..., 1:],
            stress_inputs,
        )

    def compute_force(self, data: CollocationData) -> tuple[Jet, Tensor, Tensor | None]:
        """u; the contact force -div(stress) - source [seeds, n]; any stress network's values."""
        u = self.field(data.input_jet)
        if self.stress is None:
            return u, -compute_p_laplacian(u, data.coefficient, self.p) - data.source, None
        stress = self.stress(data.stress_inputs)
        divergence = self.stress_scale * stress.first.diagonal(dim1=2, dim2=3).sum(2)
        return u, -divergence - data.source, self.stress_scale * stress.value

    def compute_traction(self, data: CollocationData, normals: Tensor) -> tuple[Jet, Tensor]:
        """u, and the stress along the normals [seeds, n, d], as [seeds, n]."""
        u = self.field(data.input_jet)
        if self.stress is None:
            stress = data.coefficient.value * compute_signed_power(u.first[..., 0], self.p)
        else:
            stress = self.stress_scale * self.stress(data.stress_inputs).value
        return u, (stress * normals).sum(2)

    def compute_compliance(self, data: CollocationData) -> Tensor:
        """The change of slope per unit of stress [seeds, n], which is a force residual's weight."""
        square: Tensor | float = 1
        if self.p != 2:
            square = self.field(data.input_jet).first[..., 0].square().sum(2) + _MIN_SLOPE**2
        coefficient = data.coefficient.value[..., 0]
        # Where the coefficient vanishes on a face, so does the stress: no condition applies.
        return torch.where(coefficient == 0, 0, square ** (1 - self.p / 2) / coefficient)

    def compute_stress_error(
        self, data: CollocationData, u: Jet, stress: Tensor, compliance: Tensor
    ) -> Tensor:
        """The stress network's difference from the stress of u, as a slope [seeds, n, d]."""
        slope, coefficient = u.first[..., 0], data.coefficient.value
        if self.p < 2:  # In both branches the exponent exceeds 1, so the error is smooth at zero.
            return compute_signed_power(stress / coefficient, self.p / (self.p - 1)) - slope
        error = stress - coefficient * compute_signed_power(slope, self.p)
        return error * compliance.unsqueeze(2)


def compute_signed_power(vector: Tensor, p: float) -> Tensor:
    """|v|^(p-2) v"""
    if p == 2:
        return vector
    return (vector.square().sum(-1, keepdim=True) + 1e-30) ** (p / 2 - 1) * vector
