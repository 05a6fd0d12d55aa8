"""Seeded random systems with known terms, to count wrong formulas and to test intervals.

A sixth have a term outside the library, and another sixth have too little data.
"""

from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sympy
from harness import Table
from systems import discover, simulate_rates

KINDS = ("in the library",) * 4 + ("outside the library", "too little data")
_OUTSIDE_TERMS = (
    "sin({c}*{a})", "tanh({c}*{a})", "{a}/({c} + {a}**2)", "exp(-{c}*{a}**2)",
    "{a}*exp(-{c}*{b}**2)", "{a}*abs({a})", "{b}*cos({c}*{a})", "sqrt({c} + {a}**2)",
    "sin({a}*{b})", "{a}**5",
)  # fmt: skip


class RandomSystem(NamedTuple):
    kind: str
    known: dict[str, str]
    terms: dict[str, dict[str, float]]
    """By learned state, the coefficient of each true term."""
    table: pd.DataFrame


def _draw_terms(rng: np.random.Generator, names: list[str], count: int) -> dict[str, float]:
    monomials = [
        str(sympy.sympify("*".join(factors) or "1"))
        for degree in range(4)
        for factors in combinations_with_replacement(names, degree)
    ]
    values = rng.choice([-1, 1], count) * rng.uniform(0.2, 1.2, count)
    return dict(
        zip(
            rng.choice(monomials, count, replace=False).tolist(),
            values.round(2).tolist(),
            strict=True,
        )
    )


def _draw_system(rng: np.random.Generator, kind: str) -> RandomSystem | None:
    """An oscillator with an unknown force, or 1 to 3 unknown rates. None if it is unbounded."""
    size = rng.choice([1, 2, 2, 2, 3])
    names = [f"x_{index}" for index in range(size)]
    known, learn = {}, names
    if size == 2 and rng.random() < 0.6:
        known, learn = {"x_0": "x_1", "x_1": f"-{rng.uniform(0.5, 2):.2f}*x_0 - 0.1*x_1"}, ["x_1"]
    terms = {name: _draw_terms(rng, names, rng.integers(1, 4 if size < 3 else 3)) for name in learn}
    if kind == "outside the library":
        a, b = rng.choice(names, 2)
        text = rng.choice(_OUTSIDE_TERMS).format(a=a, b=b, c=f"{rng.uniform(0.7, 2.5):.2f}")
        rest = list(terms[learn[-1]].items())[1:]
        terms[learn[-1]] = dict([*rest, (text, float(rng.choice([-1, 1]) * rng.uniform(0.4, 1)))])
    rates = [
        " + ".join([known.get(name, "0"), *(f"{c}*{t}" for t, c in terms.get(name, {}).items())])
        for name in names
    ]
    is_scarce = kind == "too little data"
    times = 0.05 * np.arange(rng.integers(20, 60) if is_scarce else rng.integers(100, 250))
    starts = rng.uniform(-2, 2, (1 if is_scarce else rng.integers(2, 6), size))
    states = np.array([simulate_rates(rates, start, times, limit=6) for start in starts])
    if not np.isfinite(states).all() or states.std(1).mean(0).min() < 0.1:
        return None
    states += 10 ** rng.uniform(-2.7, -1.3) * states.std((0, 1)) * rng.standard_normal(states.shape)
    runs = [pd.DataFrame(run, columns=names).assign(t=times, run=k) for k, run in enumerate(states)]
    return RandomSystem(kind, known, terms, pd.concat(runs))


def create_random_system(seed: int) -> RandomSystem:
    rng = np.random.default_rng([seed, 1])
    while not (system := _draw_system(rng, KINDS[seed % len(KINDS)])):
        pass
    return system


class RandomOutcome(NamedTuple):
    result: dict[str, Any]
    is_printed: bool
    is_right: bool
    """Whether the printed terms are the true ones, with inner constants within 10%."""
    is_covered: list[bool]
    """For each coefficient of a right formula, whether its 95% interval holds the true value."""


def _is_same_term(first: str, second: str) -> bool:
    trees = [list(sympy.preorder_traversal(sympy.sympify(text))) for text in (first, second)]
    return len(trees[0]) == len(trees[1]) and all(
        abs(a - b) <= 0.1 * abs(b)
        if a.is_Number and b.is_Number
        else a.func == b.func and (a.args or a == b)
        for a, b in zip(*trees, strict=True)
    )


def run_random_system(system: RandomSystem) -> RandomOutcome:
    states = [name for name in system.table if name.startswith("x_")]
    solution, _ = discover(
        system.table, states=states, known=system.known, learn=list(system.terms)
    )
    result = solution.result if solution else {"status": "failed"}
    if not result.get("formula"):
        return RandomOutcome(result, False, False, [])
    is_covered = [
        abs(entry["value"] - value) <= 1.96 * entry["standard_error"]
        for state, terms in system.terms.items()
        for expected, value in terms.items()
        for actual, entry in result["coefficients"][state].items()
        if _is_same_term(actual, expected)
    ]
    counts = [sum(map(len, terms.values())) for terms in (system.terms, result["coefficients"])]
    is_right = counts[0] == counts[1] == len(is_covered)
    return RandomOutcome(result, True, is_right, is_covered * is_right)


def benchmark_random_systems() -> Table:
    yield "kind", "systems", "ok", "formulas printed", "wrong", "coverage", "median seconds"
    systems = list(map(create_random_system, range(200)))
    pairs = [(system.kind, run_random_system(system)) for system in systems]
    for name in [*dict.fromkeys(KINDS), "all"]:
        outcomes = [outcome for kind, outcome in pairs if name in (kind, "all")]
        yield (
            name,
            len(outcomes),
            sum(outcome.result["status"] == "ok" for outcome in outcomes),
            sum(outcome.is_printed for outcome in outcomes),
            sum(outcome.is_printed and not outcome.is_right for outcome in outcomes),
            np.mean([flag for outcome in outcomes for flag in outcome.is_covered] or np.nan),
            np.nanmedian([outcome.result.get("train_seconds", np.nan) for outcome in outcomes]),
        )
