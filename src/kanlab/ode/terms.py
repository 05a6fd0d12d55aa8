"""Candidate terms of a formula: the user's library, and families with fitted inner constants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kanlab.expressions.graph import Expr, Program
from kanlab.expressions.parser import Scope

# A term's prior cost, in units of deviance, beyond the cost that every term has.
PROPOSAL_COST = 10
_MAX_PROPOSAL_VARIABLES, _MAX_PRODUCT_VARIABLES = 6, 3
_UNKNOWN_FACTORS = (1, 0.1, 0.3, 3, 10)
_EDGE_FACTORS = np.geomspace(0.25, 16, 73)


@dataclass(frozen=True, eq=False)
class Term:
    text: str
    """It identifies the term. Its constants appear by name."""
    formula: Expr
    constants: Mapping[str, float]
    """Initial values, by name."""
    min_steps: Mapping[str, float]
    """A constant changes by at most this plus half of its value in one iteration."""
    family: str = ""
    """For a proposed term, a name that it shares with its special cases. Such a term owns its
    constants, while those of a library term are the problem's `unknowns`."""

    def evaluate(
        self, names: tuple[str, ...], columns: np.ndarray, constants: Sequence[float]
    ) -> list[np.ndarray]:
        """The value, the derivatives by `names`, and those by the constants. Any may be scalar."""
        program = compile_with_gradient(self.formula, (*names, *self.constants))
        return program.evaluate_columns([*columns, *map(np.float64, constants)])


@cache
def find_degree(formula: Expr, names: tuple[str, ...]) -> int | None:
    """The total degree in `names` of a product of their powers. None for any other formula."""
    if formula.variables.isdisjoint(names):
        return 0
    if formula.name:
        return 1
    degrees = [find_degree(argument, names) for argument in formula.args]
    return sum(filter(None, degrees)) if formula.op == "mul" and None not in degrees else None


@cache
def compile_with_gradient(formula: Expr, names: tuple[str, ...]) -> Program:
    return Program([formula, *map(formula.derivative, names)], names)


def create_library_term(text: str, formula: Expr, unknowns: Mapping[str, float]) -> Term:
    constants = {name: value for name, value in unknowns.items() if name in formula.variables}
    min_steps = {name: 0.05 * abs(value) if value else 1 for name, value in constants.items()}
    return Term(text, formula, constants, min_steps)


def vary_unknowns(term: Term) -> list[Term]:
    """Copies of a library term with other initial values, in case the user's are far off."""
    factors = _UNKNOWN_FACTORS if term.constants else [1]
    return [
        replace(term, constants={name: factor * value for name, value in term.constants.items()})
        for factor in factors
    ]


@cache
def _parse_template(text: str, names: tuple[str, ...]) -> Expr:
    return Scope("", [*names, "_a", "_b"], {}).parse("library", text)


def _create_term(names: tuple[str, ...], family: str, text: str, **constants: float) -> Term:
    """`_a` is a scale, which keeps its sign. `_b` is a location, on the scale 1 / `_a`."""
    min_steps = {name: 1 / abs(constants["_a"]) if name == "_b" else 0 for name in constants}
    return Term(text, _parse_template(text, names), constants, min_steps, family)


def _list_shapes(
    z: str, low: float, high: float
) -> Iterator[tuple[str, str, list[dict[str, float]], bool]]:
    """For the variable `z`: the family, the text, the initial constants, and whether the term
    is also offered as a factor of a product."""
    radius, size, centre = (high - low) / 2, max(-low, high), (high + low) / 2
    is_positive, has_both_signs = low > -0.02 * high, low < -0.1 * high and high > -0.1 * low

    def list_scales(*values: float) -> list[dict[str, float]]:
        return [{"_a": value} for value in values]

    for name in ("sin", "cos"):
        if 0.3 < radius < 50:  # The variable may be an angle in radians.
            yield f"{name} {z}", f"{name}({z})", [{}], True
        yield f"{name} {z}", f"{name}(_a*{z})", list_scales(*np.r_[1.5, 2.5, 4, 6] / radius), False
    rates = [rate / radius for rate in (-4, -1.2, 1.2, 4) if abs(rate) * size < 200 * radius]
    yield f"exp {z}", f"exp(_a*{z})", list_scales(*rates), False
    yield f"gaussian {z}", f"exp(_a*{z}**2)", list_scales(*-np.r_[1.5, 6] / size**2), False
    yield f"tanh {z}", f"tanh(_a*{z})", list_scales(*np.r_[1.5, 4, 12] / size), False
    sigmoids = [{"_a": 2 / radius, "_b": centre + shift * radius} for shift in (-0.6, 0, 0.6)]
    yield f"tanh {z}", f"tanh(_a*({z} - _b))", sigmoids, False
    saturations = list_scales(*np.r_[0.05, 0.2, 0.7] * size)
    squares = [{"_a": constants["_a"] ** 2} for constants in saturations]
    yield f"hill {z}", f"{z}**2/(_a + {z}**2)", squares, False
    yield f"inhibition {z}", f"{z}/(_a + {z}**2)", squares, True
    if has_both_signs:
        yield f"drag {z}", f"{z}*abs({z})", [{}], False
    if is_positive:
        yield f"saturation {z}", f"{z}/(_a + {z})", saturations, True
    if low > 0:
        yield f"log {z}", f"{z}*log({z})", [{}], False
        yield f"sqrt {z}", f"sqrt({z})", [{}], False


def _match_edge(term: Term, names: tuple[str, ...], z: np.ndarray, edge: np.ndarray) -> Term:
    """The term with the scale at which it, plus a line, best matches an edge function at `z`."""
    scales = term.constants["_a"] * _EDGE_FACTORS[:, None]
    constants = [scales, *list(term.constants.values())[1:]]
    program = compile_with_gradient(term.formula, (*names, *term.constants))
    shapes = np.nan_to_num(program.evaluate_columns([z] * len(names) + constants)[0], posinf=0)
    basis = np.linalg.qr(np.column_stack([np.ones_like(z), z - z.mean()]))[0]
    shapes = shapes / abs(shapes).max(1, keepdims=True).clip(min=1e-300)
    shapes, edge = (values - values @ basis @ basis.T for values in (shapes, edge))
    best = np.argmax((shapes @ edge) ** 2 / (np.square(shapes).sum(1) + 1e-12))
    return replace(term, constants={**term.constants, "_a": float(scales[best, 0])})


def propose_terms(
    names: tuple[str, ...], columns: np.ndarray, edges: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> list[Term]:
    """Sines, exponentials, saturating and rational terms of each variable.

    Args:
        names: The states and inputs.
        columns: Their values in the data, [len(names), n].
        edges: By variable, points [m] and a KAN's edge functions there, [m, edges]. Each function
            adds the inner constants that match its shape to a coarse default grid.
    """
    terms = []
    for z, values in zip(names, columns, strict=True):
        if len(names) > _MAX_PROPOSAL_VARIABLES or not np.ptp(values):
            continue
        for family, text, grid, is_factor in _list_shapes(z, values.min(), values.max()):
            variants = [_create_term(names, family, text, **constants) for constants in grid]
            if z in edges and variants and variants[0].constants:
                points, functions = edges[z]
                middle = variants[len(variants) // 2]
                variants += [_match_edge(middle, names, points, edge) for edge in functions.T]
            terms += variants
            is_factor &= len(names) <= _MAX_PRODUCT_VARIABLES
            terms += [
                _create_term(names, f"{family} {other}", f"{other}*{text}", **constants)
                for other in names
                for constants in (grid if is_factor and other != z else ())
            ]
    return terms
