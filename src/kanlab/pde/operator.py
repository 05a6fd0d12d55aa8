"""A second-order differential operator, evaluated on the fewest jet channels that it needs."""

from collections.abc import Sequence
from functools import cache, cached_property

import torch
from torch import Tensor

from kanlab.expressions.derivatives import SOLUTION, get_derivative, list_derivatives
from kanlab.expressions.graph import (
    ZERO,
    Expr,
    apply,
    find_switching_functions,
    sort_topologically,
    variable,
)
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import Channels, Jet, evaluate_formula_jet, evaluate_formulas
from kanlab.pde.inverse.unknowns import list_unknown_variables

_GENERATOR = variable("<generator>")


class StateFormula:
    """A formula of the coordinates and of a state, such as u and its derivatives.

    The parts that depend on the coordinates alone are evaluated once for each batch.
    """

    def __init__(self, formula: Expr, names: Sequence[str], state_names: Sequence[str]) -> None:
        self.names, columns = names, dict[Expr, Expr]()
        dynamic = {variable(name): variable(name) for name in state_names}

        def convert(node: Expr) -> Expr:
            if node in dynamic or node.op == "constant":
                return dynamic.get(node, node)
            return columns.setdefault(node, variable(f"<column {len(columns)}>"))

        for node in sort_topologically([formula]):
            if any(argument in dynamic for argument in node.args):
                dynamic[node] = apply(node.op, *map(convert, node.args))
        self._formula, self._columns = convert(formula), list(columns)
        self._arguments = [*(column.name for column in columns.values()), *state_names]

    def prepare(self, points: Tensor) -> Tensor:
        """The first argument of `evaluate` at points [seeds, n, d]."""
        return evaluate_formulas(self._columns, self.names, points)

    def evaluate(self, columns: Tensor, state: Tensor) -> Tensor:
        """Values [seeds, n], for a state [seeds, n, len(state_names)]."""
        arguments = torch.cat([columns, state], 2)
        return evaluate_formulas([self._formula], self._arguments, arguments)[..., 0]


def list_state_names(names: Sequence[str], channels: Channels) -> list[str]:
    """The variable of each channel of u. Every second channel must be a single derivative."""
    first = [(name,) for name in names[: channels.first]]
    second = [(names[i], names[j]) for ((i, j),) in channels.second]
    return [get_derivative(*part).name for part in [(), *first, *second]]


class Operator:
    """capacity u_t - diffusion : hessian(u) + remainder(u, grad u), from its formula.

    If the coefficients do not depend on u, one channel carries all linear derivative terms. With
    diffusion = L L^T, the chain rule for that channel needs only the channels L^T grad u.
    """

    def __init__(self, domain: Domain, formula: Expr) -> None:
        self.domain, self.formula, self.space_names = domain, formula, domain.space.names
        names, occurring = self.space_names, list_derivatives([formula])
        self.capacity = self._differentiate("t")
        self.drift, self.reaction = list(map(self._differentiate, names)), self._differentiate()
        self.diffusion = [
            [self._differentiate(i, j) * (-1 if i == j else -0.5) for j in names] for i in names
        ]
        principal = [part for part in occurring if len(part) == 2 or part == ("t",)]
        self.remainder = formula.substitute({get_derivative(*p).name: 0 for p in principal})
        coefficients = [self.capacity, *(entry for row in self.diffusion for entry in row)]
        self.is_quasilinear = not all(map(self._is_fixed, coefficients))
        switches = list_derivatives(find_switching_functions([formula]))
        self._gradient_axes = [
            axis
            for axis, name in enumerate(names)
            if (name,) in switches or not self._is_fixed(self.drift[axis])
        ]
        self._diffusion_axes = [k for k, row in enumerate(self.diffusion) if row[k] is not ZERO]
        if self.is_quasilinear:
            pairs = [(names.index(p[0]), names.index(p[1])) for p in principal if len(p) == 2]
            self.channels = Channels(len(names) + domain.has_time, tuple((p,) for p in pairs))
            self.state_names = list_state_names(domain.names, self.channels)
        else:
            rank = len(self._diffusion_axes)
            self.channels = Channels.laplacian(rank + len(self._gradient_axes), rank)
            slopes = [get_derivative(names[axis]).name for axis in self._gradient_axes]
            directions = [f"<direction {k}>" for k in range(rank)]
            self.state_names = [SOLUTION.name, *directions, *slopes, _GENERATOR.name]
            carried = {get_derivative(name).name for name in names} - {*slopes}
            formula = self.remainder.substitute(dict.fromkeys(carried, 0)) - _GENERATOR
        self.unknown_names = list_unknown_variables([formula])
        self.residual = StateFormula(formula, domain.names, self.state_names + self.unknown_names)
        """The operator's value, from the channels of u and then the unknowns."""

    def _differentiate(self, *names: str) -> Expr:
        return self.formula.derivative(get_derivative(*names).name)

    def _is_fixed(self, formula: Expr) -> bool:
        return formula.variables <= {*self.domain.names}

    @cached_property
    def is_linear(self) -> bool:
        switches = list_derivatives(find_switching_functions([self.formula]))
        is_fixed = all(map(self._is_fixed, [self.reaction, *self.drift]))
        return is_fixed and not (self.is_quasilinear or switches)

    def derive_generator(self, formula: Expr) -> Expr:
        """The second channel of a formula of the coordinates."""
        total = -(self.capacity * formula.derivative("t"))
        for axis, name in enumerate(self.space_names):
            slope, row = formula.derivative(name), self.diffusion[axis]
            total -= ZERO if axis in self._gradient_axes else self.drift[axis] * slope
            for other in range(axis + 1):
                if row[other] is not ZERO:
                    factor = row[other] * (1 if other == axis else 2)
                    total += factor * slope.derivative(self.space_names[other])
        return total

    def compute_jet(self, formulas: Sequence[Expr], points: Tensor) -> Jet:
        """The formulas at points [seeds, n, d], on `channels`."""
        names, axes = self.domain.names, self._diffusion_axes
        if self.is_quasilinear:
            return evaluate_formula_jet(formulas, names, points, self.channels)
        rows = evaluate_formulas(_list_channel_formulas(self, tuple(formulas)), names, points)
        rows = rows.unflatten(2, (-1, len(formulas)))
        matrix = evaluate_matrix(
            [[self.diffusion[i][j] for j in axes] for i in axes], names, points
        )
        directions = factorize_diffusion(matrix).mT @ rows[:, :, 1:][:, :, axes]
        parts = (
            rows[:, :, :1],
            directions,
            rows[:, :, 1:][:, :, self._gradient_axes],
            rows[:, :, -1:],
        )
        return Jet(torch.cat(parts, 2), self.channels)


@cache
def _list_channel_formulas(operator: Operator, formulas: tuple[Expr, ...]) -> list[Expr]:
    slopes = [formula.derivative(name) for name in operator.space_names for formula in formulas]
    return [*formulas, *slopes, *map(operator.derive_generator, formulas)]


def evaluate_matrix(rows: Sequence[Sequence[Expr]], names: Sequence[str], points: Tensor) -> Tensor:
    """A square matrix of formulas at points [..., d], as [..., len(rows), len(rows)]."""
    entries = evaluate_formulas([entry for row in rows for entry in row], names, points)
    return entries.unflatten(-1, (len(rows), len(rows)))


def factorize_diffusion(matrices: Tensor) -> Tensor:
    """L such that L L^T equals each positive semidefinite matrix [..., d, d], up to rounding."""
    limits, diagonals = torch.finfo(matrices.dtype), matrices.diagonal(dim1=-2, dim2=-1)
    shifts = 100 * limits.eps * diagonals.abs() + limits.tiny**0.5
    return torch.linalg.cholesky_ex(matrices + shifts.diag_embed())[0]
