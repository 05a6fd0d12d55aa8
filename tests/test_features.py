"""Interval bounds, and the search for features that fall between a grid's nodes."""

import numpy as np
import pytest
from helpers import evaluate_formula

from kanlab.expressions.graph import sort_topologically
from kanlab.expressions.intervals import compute_bounds
from kanlab.expressions.parser import FUNCTIONS, Scope
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain
from kanlab.geometry.features import ScaledFormula, find_features

NAMES = ("x", "y")
SQUARE = Domain(Coordinates.create(NAMES), ((0, 1), (0, 1)))


def parse(text):
    return Scope("domain", NAMES, {}).parse("formula", text)


def create_formula(rng, depth):
    if not depth:
        return str(rng.choice(["x", "y", "x", "y", "2", "(-3)", "0.7"]))
    functions = [name for name in FUNCTIONS if name != "diff"]  # The parser expands diff.
    operator = rng.choice([*functions, *["+", "-", "*", "/", "**", "<", ">=", "=="] * 2])
    arguments = [
        create_formula(rng, rng.integers(depth)) for _ in range(FUNCTIONS.get(operator, 2))
    ]
    if operator in FUNCTIONS:
        return f"{operator}({', '.join(arguments)})"
    return f"({arguments[0]} {operator} {arguments[1]})"


@pytest.mark.parametrize("seed", range(4))
def test_bounds_enclose_random_formulas(seed):
    rng, checked_count = np.random.default_rng(seed), 0
    for _ in range(100):
        formula = parse(text := create_formula(rng, 4))
        low, width = rng.uniform(-3, 3, (30, 2)), 10 ** rng.uniform(-3, 0.7, (30, 2))
        (bounds,), _ = compute_bounds([formula], NAMES, low, low + width)
        points = low + width * rng.random((20, 30, 2))
        values = evaluate_formula(formula, NAMES, points)
        is_defined = np.all(
            [
                np.isfinite(evaluate_formula(n, NAMES, points))
                for n in sort_topologically([formula])
            ],
            0,
        )
        with np.errstate(invalid="ignore"):
            margin = 1e-9 * (1 + abs(values))
            is_enclosed = (bounds.low - margin <= values) & (values <= bounds.high + margin)
        assert is_enclosed[is_defined].all(), text
        checked_count += (is_defined & np.isfinite(bounds).all(0)).sum()
    assert checked_count > 30_000


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "feature",
    [
        "where(r2 < w**2, 0.01, 0)",
        "0.01*exp(-r2/w**2)",
        "max(0.01 - 0.01*sqrt(r2)/w, 0)",
        "0.01*w**2/(r2 + w**2)",
    ],
)
def test_a_low_pin_on_a_steep_slope_is_located(feature, seed):
    rng = np.random.default_rng(seed)
    centre, width = rng.uniform(0.05, 0.95, 2), 10 ** rng.uniform(-9, -3)
    text = feature.replace("r2", f"((x - {centre[0]})**2 + (y - {centre[1]})**2)")
    formula = parse(
        "9*x + sin(3*y) + " + text.replace("w*", f"{width}*").replace("/w", f"/{width}")
    )
    actual = find_features(SQUARE, [ScaledFormula("lower", formula, side=1)], [128, 128], 0)
    assert actual and all(np.linalg.norm(f.point - centre) < 10 * width for f in actual)


def test_a_pin_without_width_is_located():
    (actual, *_) = find_features(
        SQUARE, [ScaledFormula("lower", parse("x == 0.37"), side=1)], [64, 64], 0
    )
    assert actual.point[0] == 0.37


@pytest.mark.parametrize(("amplitude", "is_feature"), [(1e6, True), (-1e6, True), (1, False)])
def test_a_thin_source_counts_by_its_integral(amplitude, is_feature):
    source = ScaledFormula("source", parse(f"where(abs(x + 0.3*y - 0.6) < 1e-7, {amplitude}, 0)"))
    assert bool(find_features(SQUARE, [source], [64, 64], 1e-4)) == is_feature


@pytest.mark.parametrize(
    "text",
    [
        "sin(9*x)*exp(y) - x*y",
        "exp(-((x - 0.4)**2 + (y - 0.5)**2)/0.003)",
        "where((x - 0.5)**2 + (y - 0.5)**2 < 0.04, 1, 0)",
        "min(x, 1 - x, y, 1 - y)",
        "where(x < 0.5, 1, 0) + where(x > 0.5, 1, 0)",
        "atan2(y - 0.5, x - 0.5)",
        "where(x > 0.3, sin(x - 0.3)/(x - 0.3), 1)",
    ],
)
def test_resolved_formulas_have_no_features(text):
    data = [ScaledFormula("lower", parse(text), side=1), ScaledFormula("source", parse(text))]
    assert not find_features(SQUARE, data, [64, 64], 1e-5)
