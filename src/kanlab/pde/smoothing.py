"""Initial data after a short time of diffusion: each kink and jump smoothed by the heat kernel.

A trial solution that keeps a kink can have zero loss and be wrong, since the kink's point force
falls between the collocation points.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import NamedTuple

import numpy as np

from kanlab.expressions.graph import (
    ONE,
    ZERO,
    Expr,
    apply,
    apply_chain_rule,
    compile_program,
    sort_topologically,
    to_expression,
)
from kanlab.geometry.domain import Domain

_MIN_VARIANCE = 1e-24
_INPUT_WIDTH = 3  # In standard deviations.


class InitialLayer(NamedTuple):
    """A surface from which the solution departs as a function of distance / sqrt(t)."""

    similarity: Expr
    """The signed distance, in standard deviations of the heat kernel."""
    points: np.ndarray
    normals: np.ndarray
    """In space."""

    def derive_input(self) -> Expr:
        return apply("tanh", self.similarity / _INPUT_WIDTH)


class _Smoothed(NamedTuple):
    value: Expr
    slopes: list[Expr]
    """The gradient in space, without the variation of the widths."""

    def subtract(self, other: _Smoothed) -> _Smoothed:
        slopes = [a - b for a, b in zip(self.slopes, other.slopes, strict=True)]
        return _Smoothed(self.value - other.value, slopes)


def derive_normal_distribution(z: Expr) -> tuple[Expr, Expr]:
    """The standard normal distribution function, and its density."""
    density = apply("exp", z * z * -0.5) / math.sqrt(math.tau)
    return apply("erfc", z * -math.sqrt(0.5)) / 2, density


@dataclass
class HeatKernel:
    """Diffusion from the time 0 of a dimensionless domain, with frozen coefficients."""

    domain: Domain
    covariance: Sequence[Sequence[Expr]]
    """2 t diffusion / capacity"""
    similarities: dict[Expr, Expr] = field(default_factory=dict)
    """By switching function, for those that `smooth` has met."""

    def _derive_product(self, first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
        rows = (sum(map(mul, row, second, strict=True), ZERO) for row in self.covariance)
        return sum(map(mul, first, rows, strict=True), ZERO)

    def derive_width(self, level: Expr, slopes: Sequence[Expr] | None = None) -> Expr:
        """The standard deviation of `level`. It stays positive where a curved level is flat."""
        slopes = slopes or [level.derivative(name) for name in self.domain.space.names]
        variance = self._derive_product(slopes, slopes) + _MIN_VARIANCE
        # Where the slope is well below that on the zero set, the level's own size replaces it.
        values = compile_program((level, *slopes), self.domain.names)(
            self.domain.sample_fixed_points(2048)
        )
        sizes, squares = abs(values[:, 0]), np.square(values[:, 1:]).sum(1)
        typical = np.median(squares[np.argsort(sizes)[:100]])
        if (is_flat := squares < typical / 9).any():
            trace = sum((row[k] for k, row in enumerate(self.covariance)), ZERO)
            factor = float(typical / np.median(sizes[is_flat]) ** 2 / len(slopes))
            variance += level * level * trace * factor
        return apply("sqrt", variance)

    def _blend(self, weight: _Smoothed, then: _Smoothed, otherwise: _Smoothed) -> _Smoothed:
        """where(condition, then, otherwise). The last term is exact for a kink between planes."""
        excess = then.subtract(otherwise)
        value = otherwise.value + weight.value * excess.value
        slopes = [
            a + weight.value * b for a, b in zip(otherwise.slopes, excess.slopes, strict=True)
        ]
        return _Smoothed(value + self._derive_product(weight.slopes, excess.slopes), slopes)

    def smooth(self, formula: Expr, is_smoothed: Callable[[Expr], bool]) -> Expr:
        """`is_smoothed` selects among the formula's switching functions."""
        names = self.domain.space.names

        def create_constant(value: Expr | float) -> _Smoothed:
            return _Smoothed(to_expression(value), [ZERO] * len(names))

        def smooth_step(key: Expr, level: _Smoothed) -> _Smoothed:
            width = self.derive_width(*level)
            self.similarities[key] = z = level.value / width
            probability, density = derive_normal_distribution(z)
            return _Smoothed(probability, [density / width * slope for slope in level.slopes])

        nodes: dict[Expr, _Smoothed] = {}
        conditions: Collection[Expr] = ()
        for node in sort_topologically([formula]):
            args, op = [nodes[argument] for argument in node.args], node.op
            if not args:
                nodes[node] = _Smoothed(node, [ONE if node.name == n else ZERO for n in names])
            elif op in ("maximum", "minimum") and is_smoothed(key := node.args[0] - node.args[1]):
                weight = smooth_step(key, args[0].subtract(args[1]))
                nodes[node] = self._blend(weight, *(args if op == "maximum" else args[::-1]))
            elif op in ("abs", "sign", "positive", "nonnegative") and is_smoothed(node.args[0]):
                nodes[node] = weight = smooth_step(node.args[0], args[0])
                if op in ("abs", "sign"):
                    branch = args[0] if op == "abs" else create_constant(1)
                    nodes[node] = self._blend(weight, branch, create_constant(0).subtract(branch))
                conditions = {*conditions, node} if op != "abs" else conditions
            elif op == "where" and node.args[0] in conditions:
                nodes[node], conditions = self._blend(*args), {*conditions, node}
            else:
                value = apply(op, *(values := [argument.value for argument in args]))
                by_axis = zip(*(argument.slopes for argument in args), strict=True)
                slopes = [
                    apply_chain_rule(op, value, values, part) if {*part} != {ZERO} else ZERO
                    for part in by_axis
                ]
                nodes[node] = _Smoothed(value, slopes)
        return nodes[formula].value
