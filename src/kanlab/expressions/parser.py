"""The parser of users' formulas. No user's text is evaluated as Python."""

import ast
import copy
import keyword
import math
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import pairwise

from kanlab.errors import UserError, suggest_name
from kanlab.expressions.derivatives import SOLUTION, derive_total_derivative, list_derivatives
from kanlab.expressions.graph import Expr, apply, sort_topologically, to_expression, variable, where

Formula = float | str

MAX_LENGTH = 20_000
MAX_DEPTH = 300

_UNARY = ("abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sinh", "cosh", "erf")
_RESERVED = {"where": 3, "min": 2, "max": 2, "atan2": 2, **dict.fromkeys(_UNARY, 1)}
FUNCTIONS = {**_RESERVED, "erfc": 1, "expi": 1, "diff": 2}
"""The number of arguments by name. Only the reserved names cannot also name a value."""
_MAX_DIFFERENTIATED_NODES = 5_000
_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"}


class Scope:
    """The names that a problem's formulas may use: its variables, tables, `let` and pi."""

    def __init__(
        self,
        key: str,
        variables: Iterable[str],
        let: Mapping[str, Formula],
        tables: Mapping[str, Expr] | None = None,
        unknowns: Mapping[str, Expr] | None = None,
        has_solution: bool = False,
    ) -> None:
        self.names: dict[str, Expr] = {"u": SOLUTION} if has_solution else {}
        self.differentiated: list[tuple[Expr, str]] = []
        """Each formula that `diff` has differentiated, with the variable."""
        for name in variables:
            self._define(key, name, variable(name))
        for name, value in (tables or {}).items():
            self._define("problem.tables", name, value)
        for name, value in (unknowns or {}).items():
            self._define("problem.unknowns", name, value)
        for name, formula in let.items():
            self._define("problem.let", name, self.parse(f"let.{name}", formula))

    def _define(self, key: str, name: str, value: Expr) -> None:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise UserError(f"{key}: '{name}' cannot be a name in a formula. Choose another.")
        if name in self.names or name in _RESERVED or name == "pi":
            raise UserError(f"{key}: the name '{name}' is already taken. Choose another.")
        self.names[name] = value

    def extend(self, name: str, value: Expr) -> Scope:
        """A scope with one more name, unless the user has defined that name."""
        extended = copy.copy(self)
        extended.names = {name: value} | self.names
        return extended

    def parse(self, key: str, formula: Formula) -> Expr:
        """Parse `formula`. `key` is its path under `problem`, for error messages."""
        if not isinstance(formula, str):
            return to_expression(formula)
        text = " ".join(formula.split())
        displayed = text if len(text) <= 120 else f"{text[:117]}..."
        try:
            return self._convert(_parse_syntax(text), MAX_DEPTH)
        except _FormulaError as failure:
            cause, remedy = failure.args
            raise UserError(f'problem.{key}: {cause} in "{displayed}". {remedy}') from None

    def parse_number(self, key: str, formula: Formula) -> float:
        """Parse a formula that must be a finite constant."""
        value = self.parse(key, formula).value
        if not math.isfinite(value):
            raise UserError(
                f'problem.{key}: "{formula}" is not a finite constant. '
                "Give a number, or a formula without variables."
            )
        return value

    def _convert(self, node: ast.expr, remaining_depth: int) -> Expr:
        if not remaining_depth:
            raise _FormulaError(f"more than {MAX_DEPTH} nested operations", "Name parts in `let`.")

        def convert(child: ast.expr) -> Expr:
            return self._convert(child, remaining_depth - 1)

        match node:
            case ast.Constant(value=int() | float() as value):
                return to_expression(float(value) if abs(value) < 1e308 else math.inf)
            case ast.Name(id="pi"):
                return to_expression(math.pi)
            case ast.Name(id=name) if name in self.names:
                return self.names[name]
            case ast.Name(id=name):
                raise _FormulaError(
                    f"unknown name '{name}'", suggest_name(name, [*self.names, "pi"])
                )
            case ast.BinOp(op=ast.BitXor()):
                raise _FormulaError("'^' is not a power", "Write ** for a power.")
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return apply(_ARITHMETIC[type(op)], convert(left), convert(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -convert(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return convert(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return where(convert(operand), 0, 1)
            case ast.BoolOp(ast.And(), values):
                return _combine_with_and(map(convert, values))
            case ast.BoolOp(ast.Or(), values):
                return reduce(lambda a, b: where(a, 1, where(b, 1, 0)), map(convert, values))
            case ast.Compare(left, ops, rest):
                pairs = pairwise(map(convert, [left, *rest]))
                return _combine_with_and(
                    _convert_comparison(op, *pair) for op, pair in zip(ops, pairs, strict=True)
                )
            case ast.Call(ast.Name(id="diff"), args, []):
                return self._convert_derivative(list(map(convert, args)))
            case ast.Call(ast.Name(id=name), args, []) if name in FUNCTIONS:
                return _convert_call(name, list(map(convert, args)))
            case ast.Call(func, _, []):
                name = ast.unparse(func)
                raise _FormulaError(
                    f"the call '{name}' is not allowed", suggest_name(name, FUNCTIONS)
                )
        raise _FormulaError(
            f"'{ast.unparse(node)[:60]}' is not allowed",
            f"Use numbers, + - * / **, comparisons, and, or, and {' '.join(FUNCTIONS)}.",
        )

    def _convert_derivative(self, args: list[Expr]) -> Expr:
        if len(args) < 2 or any(not arg.name or list_derivatives([arg]) for arg in args[1:]):
            raise _FormulaError(
                "diff needs a formula, then coordinates", "Write diff(u, x) or diff(u, x, x)."
            )
        formula = args[0]
        for coordinate in args[1:]:
            if len(sort_topologically([formula])) > _MAX_DIFFERENTIATED_NODES:
                raise _FormulaError(
                    f"diff of more than {_MAX_DIFFERENTIATED_NODES:,} operations", "Simplify it."
                )
            self.differentiated.append((formula, coordinate.name))
            formula = derive_total_derivative(formula, coordinate.name)
        return formula


class _FormulaError(Exception):
    """A cause and its remedy, still without the formula's key."""


def _parse_syntax(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise _FormulaError(f"more than {MAX_LENGTH} characters", "Name parts in `let`.")
    if text.count("(") > text.count(")"):
        raise _FormulaError(
            "a bracket is never closed",
            "Inside YAML's { } or [ ] a comma splits a formula in two: put it in quotes.",
        )
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", error)
        raise _FormulaError(cause, "Write Python arithmetic, such as 2*x**2.") from None
    except RecursionError, MemoryError:
        raise _FormulaError("too many nested operations", "Name parts in `let`.") from None


def _combine_with_and(conditions: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: where(a, where(b, 1, 0), 0), conditions)


def _convert_comparison(op: ast.cmpop, a: Expr, b: Expr) -> Expr:
    match op:
        case ast.Gt() | ast.Lt():
            return apply("positive", a - b if isinstance(op, ast.Gt) else b - a)
        case ast.GtE() | ast.LtE():
            return apply("nonnegative", a - b if isinstance(op, ast.GtE) else b - a)
        case ast.Eq():
            return where(a - b, 0, 1)
        case ast.NotEq():
            return where(a - b, 1, 0)
    raise _FormulaError("'in' and 'is' are not allowed", "Compare with < <= > >= == or !=.")


def _convert_call(name: str, args: list[Expr]) -> Expr:
    if name in ("min", "max") and len(args) >= 2:
        return reduce(lambda a, b: apply(f"{name}imum", a, b), args)
    if len(args) != FUNCTIONS[name]:
        raise _FormulaError(f"{name} has {len(args)} arguments", f"It takes {FUNCTIONS[name]}.")
    return apply(name, *args)
