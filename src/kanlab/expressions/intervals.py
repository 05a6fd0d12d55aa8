"""Interval arithmetic: bounds on an expression's values over boxes.

The bounds enclose every finite value, up to rounding. They overestimate the range where a
variable occurs more than once, by an amount that shrinks with the box.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from kanlab.expressions.graph import Expr, sort_topologically
from kanlab.expressions.splines import Spline


class Interval(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    @property
    def contains_zero(self) -> np.ndarray:
        return (self.low <= 0) & (self.high >= 0)


def _compute_hull(*values: np.ndarray) -> Interval:
    stacked = np.stack(np.broadcast_arrays(*values))
    return Interval(np.fmin.reduce(stacked), np.fmax.reduce(stacked))


def _widen_where(condition: np.ndarray, a: Interval, limit: float = math.inf) -> Interval:
    return Interval(np.where(condition, -limit, a.low), np.where(condition, limit, a.high))


def _map_increasing(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., Interval]:
    return lambda a: Interval(function(a.low), function(a.high))


def _bound_product(a: Interval, b: Interval) -> Interval:
    if a is b:
        return _map_increasing(np.square)(_bound_abs(a))
    return _compute_hull(*(np.where((x == 0) | (y == 0), 0, x * y) for x in a for y in b))


def _bound_quotient(a: Interval, b: Interval) -> Interval:
    reciprocal = Interval(
        np.where(b.high == 0, -np.inf, 1 / b.high), np.where(b.low == 0, np.inf, 1 / b.low)
    )
    return _bound_product(a, _widen_where((b.low < 0) & (b.high > 0), reciprocal))


def _bound_abs(a: Interval) -> Interval:
    low, high = _compute_hull(abs(a.low), abs(a.high))
    return Interval(np.where(a.contains_zero, 0, low), high)


def _bound_power(base: Interval, exponent: Interval) -> Interval:
    """A negative base has finite powers only for integer exponents."""
    is_integer = (exponent.low == exponent.high) & (exponent.low % 1 == 0)
    low, high = (np.where(is_integer, end, np.maximum(end, 0)) for end in base)
    bases = low, high, np.clip(0.0, low, high)
    powers = _compute_hull(*(x**y for x in bases for y in exponent))
    has_odd_pole = (low < 0) & (high >= 0) & (exponent.low < 0) & (exponent.low % 2 == 1)
    return _widen_where(has_odd_pole, powers)


def _contains_phase(a: Interval, phase: float, period: float) -> np.ndarray:
    return np.floor((a.high - phase) / period) >= np.ceil((a.low - phase) / period)


def _bound_cos(a: Interval) -> Interval:
    low, high = _compute_hull(np.cos(a.low), np.cos(a.high))
    has_minimum, has_maximum = (_contains_phase(a, phase, math.tau) for phase in (math.pi, 0))
    return Interval(np.where(has_minimum, -1, low), np.where(has_maximum, 1, high))


def _bound_where(condition: Interval, a: Interval, b: Interval) -> Interval:
    is_true, is_false = ~condition.contains_zero, (condition.low == 0) & (condition.high == 0)
    return Interval(
        np.where(is_true, a.low, np.where(is_false, b.low, np.minimum(a.low, b.low))),
        np.where(is_true, a.high, np.where(is_false, b.high, np.maximum(a.high, b.high))),
    )


def _crosses_branch_cut(y: Interval, x: Interval) -> np.ndarray:
    return y.contains_zero & (x.low <= 0)


def _bound_atan2(y: Interval, x: Interval) -> Interval:
    corners = _compute_hull(*(np.atan2(a, b) for a in y for b in x))
    return _widen_where(_crosses_branch_cut(y, x), corners, math.pi)


_RULES: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: Interval(a.low + b.low, a.high + b.high),
    "sub": lambda a, b: Interval(a.low - b.high, a.high - b.low),
    "neg": lambda a: Interval(-a.high, -a.low),
    "mul": _bound_product,
    "truediv": _bound_quotient,
    "pow": _bound_power,
    "abs": _bound_abs,
    "where": _bound_where,
    "atan2": _bound_atan2,
    "minimum": lambda a, b: Interval(*map(np.minimum, a, b, strict=True)),
    "maximum": lambda a, b: Interval(*map(np.maximum, a, b, strict=True)),
    "cos": _bound_cos,
    "sin": lambda a: _bound_cos(Interval(a.low - math.pi / 2, a.high - math.pi / 2)),
    "tan": lambda a: _widen_where(
        _contains_phase(a, math.pi / 2, math.pi), _map_increasing(np.tan)(a)
    ),
    "cosh": lambda a: _map_increasing(np.cosh)(_bound_abs(a)),
    "sqrt": _map_increasing(lambda x: np.sqrt(np.maximum(x, 0))),
    "log": _map_increasing(lambda x: np.log(np.maximum(x, 0))),
    "positive": _map_increasing(lambda x: np.heaviside(x, 0)),
    "nonnegative": _map_increasing(lambda x: np.heaviside(x, 1)),
    "erf": _map_increasing(special.erf),
    "erfc": lambda a: _compute_hull(*map(special.erfc, a)),
    "expi": lambda a: _compute_hull(*map(special.expi, (*a, np.clip(0.0, *a)))),
    **{name: _map_increasing(getattr(np, name)) for name in ("exp", "tanh", "sinh", "sign")},
}


@np.errstate(all="ignore")
def compute_bounds(
    formulas: Sequence[Expr], names: Sequence[str], low: np.ndarray, high: np.ndarray
) -> tuple[list[Interval], np.ndarray]:
    """Bound formulas over the boxes with corners `low` and `high`, each [n, len(names)].

    Returns an interval of arrays [n] for each formula, and for each box whether the first formula
    may be discontinuous in it.
    """
    bounds: dict[Expr, Interval] = {}
    for node in sort_topologically(formulas):
        if node.args:
            arguments = [bounds[argument] for argument in node.args]
            if isinstance(node.op, Spline):
                interval = Interval(
                    *node.op.compute_bounds(*map(list, zip(*arguments, strict=True)))
                )
            else:
                interval = _RULES[node.op](*arguments)
            bounds[node] = Interval(np.fmax(interval.low, -np.inf), np.fmin(interval.high, np.inf))
        elif node.name:
            bounds[node] = Interval(*(ends[:, names.index(node.name)] for ends in (low, high)))
        else:
            bounds[node] = Interval(*np.full((2, len(low)), node.value))
    may_jump = np.zeros(len(low), bool)
    for node in sort_topologically(formulas[:1]):
        if node.op in ("positive", "nonnegative", "sign", "where"):
            switch = bounds[node.args[0]]
            may_jump |= switch.contains_zero & (switch.low < switch.high)
        elif node.op == "atan2":
            may_jump |= _crosses_branch_cut(*(bounds[argument] for argument in node.args))
    return [bounds[formula] for formula in formulas], may_jump
