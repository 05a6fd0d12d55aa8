"""The unknowns and the readings of an inverse problem, as data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from kanlab.expressions.graph import Expr, to_expression, variable
from kanlab.pde.scaling import Scaling


class Unknown(NamedTuple):
    name: str
    initial_value: float
    coordinates: tuple[str, ...] = ()
    """None for a constant."""
    is_positive: bool = False

    @property
    def variable(self) -> Expr:
        return variable(f"{self.name}({','.join(self.coordinates)})")


def list_unknown_variables(formulas: Iterable[Expr]) -> list[str]:
    """The names of the variables that stand for unknowns and their derivatives."""
    return sorted({name for formula in formulas for name in formula.variables if "(" in name})


def parse_variable_name(name: str) -> tuple[str, list[str]]:
    """The unknown's name, and the coordinates by which it is differentiated."""
    function, *orders = name.split(":")
    return function.partition("(")[0], orders


def substitute_unknowns(formula: Expr, values: Mapping[str, Expr]) -> Expr:
    """`values` has a formula for each unknown's name."""
    parts = {name: parse_variable_name(name) for name in list_unknown_variables([formula])}
    substitution = {
        name: reduce(Expr.derivative, orders, values[key]) for name, (key, orders) in parts.items()
    }
    return formula.substitute(substitution) if substitution else formula


@dataclass(frozen=True, eq=False)
class InverseData:
    unknowns: tuple[Unknown, ...] = ()
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The readings of u at `points`."""
    simulated_noise: float = 0
    """The standard deviation of the noise that each seed adds to simulated readings."""

    def freeze(self, formula: Expr) -> Expr:
        """With the unknowns at their initial values."""
        values = {unknown.name: to_expression(unknown.initial_value) for unknown in self.unknowns}
        return substitute_unknowns(formula, values) if values else formula

    def rescale(self, scaling: Scaling) -> InverseData:
        """The unknowns keep their units."""
        if not len(self.values):
            return self
        points, values = (
            scaling.scale_points(self.points),
            (self.values - scaling.level) / scaling.height,
        )
        return InverseData(self.unknowns, points, values, self.simulated_noise / scaling.height)
