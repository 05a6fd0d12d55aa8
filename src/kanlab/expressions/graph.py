"""Expressions as a shared graph: built once, differentiated symbolically, evaluated on arrays.

Equal subexpressions are one object, so identity is equality and nothing is computed twice.
A condition is a number, 0 or 1, and every comparison is `positive(h)` or `nonnegative(h)`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np
lazy from scipy import special

from kanlab.expressions.exponential_integral import compute_expi
from kanlab.expressions.splines import Spline

type Operation = str | Spline


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    op: Operation
    args: tuple[Expr, ...] = ()
    name: str = ""
    value: float = math.nan

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("truediv", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("truediv", other, self)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def substitute(self, values: Mapping[str, Operand]) -> Expr:
        """This expression with variables replaced, all at once."""
        substituted: dict[Expr, Expr] = {}
        for node in sort_topologically([self]):
            if node.args:
                substituted[node] = apply(node.op, *(substituted[arg] for arg in node.args))
            else:
                substituted[node] = to_expression(values.get(node.name, node))
        return substituted[self]

    def derivative(self, name: str) -> Expr:
        """The partial derivative, taken piece by piece: a jump contributes nothing."""
        slope: dict[Expr, Expr] = {}
        for node in sort_topologically([self]):
            slopes = [slope[arg] for arg in node.args]
            if all(part is ZERO for part in slopes):
                slope[node] = ONE if node.name == name else _differentiate_function(node, name)
            else:
                slope[node] = apply_chain_rule(node.op, node, node.args, slopes)
        return slope[self]

    @property
    def variables(self) -> set[str]:
        return {node.name for node in sort_topologically([self]) if node.name}


Operand = Expr | float


@cache
def intern_node(
    op: Operation, args: tuple[Expr, ...] = (), name: str = "", value: float = math.nan
) -> Expr:
    return Expr(op, args, name, value)


def variable(name: str) -> Expr:
    return intern_node("variable", name=name)


def _differentiate_function(node: Expr, name: str) -> Expr:
    """A variable named f(x,y) is a function of those coordinates, and f(x,y):x its derivative."""
    function, *orders = node.name.split(":")
    if name not in function.partition("(")[2].removesuffix(")").split(","):
        return ZERO
    return variable(":".join([function, *sorted([*orders, name])]))


def to_expression(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else intern_node("constant", value=float(value) + 0.0)


ZERO, ONE = to_expression(0), to_expression(1)


def apply(op: Operation, *operands: Operand) -> Expr:
    """An operation on expressions, with constants folded and trivial cases removed."""
    args = tuple(to_expression(operand) for operand in operands)
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return to_expression(_get_operation(op, np)(*(np.float64(arg.value) for arg in args)))
    a, b = args[0], args[-1]
    if op == "where" and (a.op == "constant" or args[1] is b):
        return args[1] if a.value else b
    if (op == "mul" and ZERO in args) or (op == "truediv" and a is ZERO):
        return ZERO
    if (op in ("add", "sub") and b is ZERO) or (op in ("mul", "truediv", "pow") and b is ONE):
        return a
    if (op == "add" and a is ZERO) or (op == "mul" and a is ONE):
        return b
    if op == "sub" and a is b:
        return ZERO
    if op == "pow" and b.value in range(9):
        return _expand_integer_power(a, int(b.value))
    return intern_node(op, args)


def _expand_integer_power(base: Expr, power: int) -> Expr:
    # Products are many times faster than pow, and r**2 stays smooth where r = sqrt(...) is 0.
    if power < 2:
        return base if power else ONE
    square = base.args[0] if base.op == "sqrt" else base * base
    return _expand_integer_power(square, power // 2) * _expand_integer_power(base, power % 2)


def sort_topologically(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under the roots, once, each after its arguments."""
    seen: dict[Expr, None] = {}
    stack = [(root, False) for root in roots]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            seen[node] = None
        elif node not in seen:
            stack += [(node, True), *((arg, False) for arg in node.args)]
    return list(seen)


def find_switching_functions(roots: Iterable[Expr]) -> list[Expr]:
    """The functions whose change of sign can give the roots a jump or a kink."""
    functions = []
    for node in sort_topologically(roots):
        if node.op in ("positive", "nonnegative", "abs", "sign"):
            functions.append(node.args[0])
        elif node.op in ("minimum", "maximum"):
            functions.append(node.args[0] - node.args[1])
    return list(dict.fromkeys(functions))


def where(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return apply("where", condition, then, otherwise)


def apply_chain_rule(op: Operation, y: Expr, args: Sequence[Expr], slopes: Sequence[Expr]) -> Expr:
    """The derivative of y = op(*args), given the `slopes` of the arguments."""
    if isinstance(op, Spline):
        partials = (apply(op.differentiate(k), *args) for k in range(len(slopes)))
        return sum(map(operator.mul, partials, slopes, strict=True), ZERO)
    return _DERIVATIVES[op](y, *args, *slopes)


def _differentiate_power(y: Expr, a: Expr, b: Expr, da: Expr, db: Expr) -> Expr:
    return b * a ** (b - 1) * da + y * apply("log", a) * db


_DERIVATIVES: dict[str, Callable[..., Expr]] = {
    "add": lambda y, a, b, da, db: da + db,
    "sub": lambda y, a, b, da, db: da - db,
    "mul": lambda y, a, b, da, db: da * b + a * db,
    "truediv": lambda y, a, b, da, db: (da - y * db) / b,
    "pow": _differentiate_power,
    "neg": lambda y, a, da: -da,
    "where": lambda y, c, a, b, dc, da, db: where(c, da, db),
    "minimum": lambda y, a, b, da, db: where(apply("positive", a - b), db, da),
    "maximum": lambda y, a, b, da, db: where(apply("positive", a - b), da, db),
    "atan2": lambda y, a, b, da, db: (b * da - a * db) / (a * a + b * b),
    "abs": lambda y, a, da: apply("sign", a) * da,
    "sqrt": lambda y, a, da: da * (0.5 / y),
    "exp": lambda y, a, da: y * da,
    "log": lambda y, a, da: da / a,
    "sin": lambda y, a, da: apply("cos", a) * da,
    "cos": lambda y, a, da: -apply("sin", a) * da,
    "tan": lambda y, a, da: (1 + y * y) * da,
    "tanh": lambda y, a, da: (1 - y * y) * da,
    "sinh": lambda y, a, da: apply("cosh", a) * da,
    "cosh": lambda y, a, da: apply("sinh", a) * da,
    "erf": lambda y, a, da: 2 / math.sqrt(math.pi) * apply("exp", -(a * a)) * da,
    "erfc": lambda y, a, da: -2 / math.sqrt(math.pi) * apply("exp", -(a * a)) * da,
    "expi": lambda y, a, da: apply("exp", a) / a * da,
    **dict.fromkeys(("sign", "positive", "nonnegative"), lambda y, a, da: ZERO),
}
OPERATIONS = frozenset(_DERIVATIVES)


@cache
def _get_operation(op: Operation, xp: Any) -> Callable[..., Any]:
    """An operation in `xp`, which is numpy or torch."""
    if isinstance(op, Spline):
        return partial(op.evaluate, xp)
    if op == "where":
        return lambda condition, a, b: xp.where(condition != 0, a, b)
    if op in ("positive", "nonnegative"):
        test = operator.gt if op == "positive" else operator.ge
        return lambda a: xp.asarray(test(a, 0), dtype=a.dtype)
    if op in ("erf", "erfc") and xp is np:
        return getattr(special, op)
    if op == "expi":
        return special.expi if xp is np else partial(compute_expi, xp)
    elementary = op in ("add", "sub", "mul", "truediv", "pow", "neg")
    return getattr(operator if elementary else xp, op)


class Program:
    """Expressions as one function of points: [..., len(names)] -> [..., len(outputs)]."""

    def __init__(self, outputs: Iterable[Expr], names: Sequence[str]) -> None:
        outputs = list(outputs)
        nodes = sort_topologically(outputs)
        leaves = [variable(name) for name in names]
        constants = [node for node in nodes if node.op == "constant"]
        operations = [node for node in nodes if node.args]
        slot = {node: i for i, node in enumerate([*leaves, *constants, *operations])}
        self.constants = [node.value for node in constants]
        self.steps = [(node.op, [slot[arg] for arg in node.args]) for node in operations]
        self.outputs = [slot[node] for node in outputs]
        last_uses = {arg: index for index, (_, args) in enumerate(self.steps) for arg in args}
        self._expired_slots: list[list[int]] = [[] for _ in self.steps]
        for arg in last_uses.keys() - self.outputs:
            self._expired_slots[last_uses[arg]].append(arg)

    def __call__(self, points: Any, xp: Any = np) -> Any:
        """Evaluate on an array of `xp`, numpy or torch, keeping its type and device."""
        like = {"dtype": points.dtype, "device": points.device}
        arguments = [points[..., k] for k in range(points.shape[-1])]
        result = xp.empty((*points.shape[:-1], len(self.outputs)), **like)
        constants = list(xp.asarray(self.constants, **like))
        for column, values in enumerate(self._run_steps(arguments + constants, xp)):
            result[..., column] = values
        return result

    def evaluate_columns(self, arguments: Sequence[Any]) -> list[Any]:
        """One output per formula, from one NumPy array or scalar per name. Neither is stacked."""
        return self._run_steps([*arguments, *np.array(self.constants)], np)

    def _run_steps(self, values: list[Any], xp: Any) -> list[Any]:
        with np.errstate(all="ignore"):
            for (op, args), expired_slots in zip(self.steps, self._expired_slots, strict=True):
                values.append(_get_operation(op, xp)(*[values[arg] for arg in args]))
                for slot in expired_slots:
                    values[slot] = None
        return [values[slot] for slot in self.outputs]

    def evaluate_with_autograd(self, points: Any, xp: Any) -> Any:
        """Evaluate in torch, so that autograd gives finite derivatives of any order.

        Autograd multiplies an unused branch's infinite slope by zero, which gives NaN. So where an
        operation is singular, it gets harmless arguments and its value passes no gradient.
        """
        values = [*points.unbind(-1), *(points.new_full((), value) for value in self.constants)]
        for op, slots in self.steps:
            function, arguments = _get_operation(op, xp), [values[slot] for slot in slots]
            if op in ("positive", "nonnegative"):
                values.append(
                    (arguments[0] > 0 if op == "positive" else arguments[0] >= 0).to(points.dtype)
                )
            elif op in ("add", "sub", "neg", "where", "sign") or isinstance(op, Spline):
                values.append(function(*arguments))
            else:
                value = function(*arguments).detach()
                is_regular = reduce(operator.and_, map(xp.isfinite, [value, *arguments]))
                if op in ("sqrt", "pow", "atan2"):
                    is_regular &= sum(map(abs, arguments[: 1 + (op == "atan2")])) != 0
                guarded = function(*(xp.where(is_regular, argument, 1) for argument in arguments))
                values.append(xp.where(is_regular, guarded, value))
        return xp.stack([values[slot].expand(points.shape[:-1]) for slot in self.outputs], -1)


@cache
def compile_program(outputs: tuple[Expr, ...], names: tuple[str, ...]) -> Program:
    return Program(outputs, names)
