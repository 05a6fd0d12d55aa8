"""A fitted formula as text: for kanlab's parser, for SymPy and for LaTeX."""

import ast
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

lazy import sympy

from kanlab.expressions.graph import Expr, sort_topologically

_MAX_DIGITS = 12
_MAX_TREE_SIZE = 5000  # Operations in an equation, with shared parts written out.


def format_number(value: float, resolution: float) -> str:
    """Rounded to the second digit of `resolution`, and to at least three digits."""
    digits = 4
    if value and 0 < resolution < math.inf:
        digits = 2 + math.floor(math.log10(abs(value))) - math.floor(math.log10(resolution))
    return f"{value:.{min(max(digits, 3), _MAX_DIGITS)}g}"


def substitute_constants(text: str, numbers: Mapping[str, str]) -> str:
    """Write each constant's number in a term's text."""
    for name, number in numbers.items():
        pattern = rf"(?<![\w.]){re.escape(name)}(?!\w)"
        if number.startswith("-"):
            text = re.sub(rf"- {pattern}(?=\))", f"+ {number[1:]}", text)
            text = re.sub(rf"(?<=\(){pattern}(?!\s*\*\*)", number, text)
            number = f"({number})"
        text = re.sub(pattern, number, text)
    return text


def _format_factor(term: str) -> str:
    """What follows a coefficient: nothing for 1, and brackets where a product needs them."""
    if term == "1":
        return ""
    tree = ast.parse(term, mode="eval").body
    is_product = isinstance(getattr(tree, "op", None), ast.Mult | ast.Div | ast.Pow)
    return f"*{term}" if is_product or isinstance(tree, ast.Name | ast.Call) else f"*({term})"


def format_sum(terms: Sequence[tuple[str, str]]) -> str:
    """From each term's coefficient and text."""
    text = "".join(
        f" {'-' if number[0] == '-' else '+'} {number.removeprefix('-')}{_format_factor(term)}"
        for number, term in terms
    )
    return ("-" if text.startswith(" -") else "") + text[3:] or "0"


def _apply_sympy(op: str, *args: Any) -> Any:
    match op:
        case "add" | "sub" | "mul" | "truediv" | "pow" | "neg":
            return getattr(operator, op)(*args)
        case "positive" | "nonnegative":
            return sympy.Piecewise(
                (1, args[0] > 0 if op == "positive" else args[0] >= 0), (0, True)
            )
        case "where":
            condition = sympy.piecewise_fold(sympy.Ne(args[0], 0))
            return sympy.Piecewise((args[1], condition), (args[2], True))
    return getattr(sympy, {"minimum": "Min", "maximum": "Max", "abs": "Abs"}.get(op, op))(*args)


def format_equation(state: str, rate: Expr) -> tuple[str, str] | None:
    """The rate as text that SymPy reads, and the equation in LaTeX. None if it is too large."""
    nodes, sizes = sort_topologically([rate]), dict[Expr, int]()
    for node in nodes:
        sizes[node] = 1 + sum(sizes[argument] for argument in node.args)
    if sizes[rate] > _MAX_TREE_SIZE:
        return None
    converted: dict[Expr, Any] = {}
    for node in nodes:
        if node.args:
            converted[node] = _apply_sympy(str(node.op), *(converted[arg] for arg in node.args))
        elif node.name:
            converted[node] = sympy.Symbol(node.name)
        else:
            is_integer = node.value.is_integer() and abs(node.value) < 1e6
            converted[node] = (
                sympy.Integer(int(node.value)) if is_integer else sympy.Float(node.value)
            )
    derivative = rf"\frac{{d\,{sympy.latex(sympy.Symbol(state))}}}{{dt}}"
    latex = sympy.latex(converted[rate], mul_symbol=r"\,")
    return sympy.sstr(converted[rate], full_prec=False), f"{derivative} = {latex}"
