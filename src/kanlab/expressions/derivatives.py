"""The solution of a PDE and its derivatives, as variables of a formula."""

from collections.abc import Callable, Iterable
from functools import reduce

from kanlab.expressions.graph import ZERO, Expr, variable

SOLUTION = variable("<u>")
"""The variable that `u` denotes. No coordinate can have its name."""


def get_derivative(*names: str) -> Expr:
    """The variable for the derivative of u by these coordinates."""
    return variable(":".join([SOLUTION.name, *sorted(names)]))


def list_derivatives(formulas: Iterable[Expr]) -> list[tuple[str, ...]]:
    """The coordinates of each derivative of u that occurs. For u itself there are none."""
    parts = {tuple(name.split(":")) for formula in formulas for name in formula.variables}
    return sorted(part[1:] for part in parts if part[0] == SOLUTION.name)


def derive_total_derivative(formula: Expr, name: str) -> Expr:
    """The derivative by a coordinate, on which u and its derivatives depend too."""
    terms = (
        formula.derivative(get_derivative(*names).name) * get_derivative(*names, name)
        for names in list_derivatives([formula])
    )
    return formula.derivative(name) + sum(terms, ZERO)


def replace_derivatives(formula: Expr, get_value: Callable[[tuple[str, ...]], Expr]) -> Expr:
    """Replace u and each of its derivatives. `get_value` receives the derivative's coordinates."""
    occurring = list_derivatives([formula])
    return formula.substitute(
        {get_derivative(*names).name: get_value(names) for names in occurring}
    )


def substitute_solution(formula: Expr, solution: Expr) -> Expr:
    """The formula's value if u is `solution`."""
    return replace_derivatives(formula, lambda names: reduce(Expr.derivative, names, solution))
