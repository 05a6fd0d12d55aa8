"""A discovery's entries in result.json, and its metrics against any true term."""

import math
from functools import partial
from typing import Any

import numpy as np

from kanlab.core.problem import Assessment, Figures
from kanlab.core.solution import Solution
from kanlab.expressions.parser import Scope
from kanlab.ode.formatting import format_equation, format_number, format_sum, substitute_constants
from kanlab.ode.formula import Formula, Slot, get_constant_key
from kanlab.ode.identification import evaluate_learned_terms
from kanlab.ode.method import Discovery, DiscoveryMethod, EstimatedFormula
from kanlab.ode.system import System, add_learned_terms
from kanlab.ode.truth import GroundTruth
lazy from kanlab.ode.figures import draw_discovery_figures

_MIN_R2 = 0.9


def _format_term(estimate: EstimatedFormula, slot: Slot, is_brief: bool = False) -> str:
    """With numbers in place of its constants: three digits if `is_brief`."""
    formula, term = estimate.formula, estimate.formula.terms[slot]
    numbers = {
        name: format_number(value, abs(value) if is_brief else estimate.resolutions[key])
        for name, value in formula.get_constants(slot).items()
        for key in [get_constant_key(slot, term, name)]
    }
    return substitute_constants(term.text, numbers)


def _list_slots(formula: Formula) -> dict[str, list[Slot]]:
    """By learned state: the library's terms in its order, then the proposed ones."""
    system, order = formula.system, {text: k for k, text in enumerate(formula.system.library)}
    slots = sorted(formula.terms, key=lambda slot: (order.get(slot.text, len(order)), slot.text))
    return {system.states[k]: [s for s in slots if s.state_index == k] for k in system.learn}


def format_formula(estimate: EstimatedFormula, with_errors: bool = False) -> dict[str, str]:
    """Each learned state's term."""

    def format_coefficient(slot: Slot) -> str:
        value, error = estimate.formula.values[slot], estimate.standard_errors[slot]
        if with_errors and error > 0:
            return f"{'-' * (value < 0)}({format_number(abs(value), error)} +/- {error:.2g})"
        return format_number(value, estimate.resolutions[slot])

    return {
        state: format_sum([(format_coefficient(s), _format_term(estimate, s)) for s in slots])
        for state, slots in _list_slots(estimate.formula).items()
    }


def _describe_estimate(value: float, error: float) -> dict[str, float | None]:
    """A value without a finite standard error is not determined, and is not given."""
    is_determined = math.isfinite(error)
    return {
        "value": value if is_determined else None,
        "standard_error": error if is_determined else None,
    }


def _describe_formula(estimate: EstimatedFormula, scope: Scope) -> dict[str, Any]:
    (formula, errors, resolutions), texts = estimate, format_formula(estimate)
    system, slots = formula.system, _list_slots(formula)

    def describe_term(slot: Slot) -> dict[str, Any]:
        term = formula.terms[slot]
        entry = {"value": formula.values[slot], "standard_error": errors[slot]}
        keys = [(slot, name) for name in term.constants if term.family]
        constants = [_describe_estimate(formula.values[key], errors[key]) for key in keys]
        return entry | ({"constants": constants} if constants else {})

    def get_label(slot: Slot, is_brief: bool) -> str:
        return _format_term(estimate, slot, is_brief) if formula.terms[slot].family else slot.text

    unknowns = {
        n: float(format_number(formula.values[n], resolutions[n])) for n in system.known_unknowns
    }
    known = [rate.substitute(unknowns) for rate in system.known]
    terms = [scope.parse("formula", text) for text in texts.values()]
    rates = zip(system.states, add_learned_terms(known, system.learn, terms), strict=True)
    equations = {state: pair for state, rate in rates if (pair := format_equation(state, rate))}
    offsets = {
        system.states[slot.state_index]: _describe_estimate(formula.values[slot], errors[slot])
        for slot in formula.structure - formula.terms.keys()
    }
    statement = [f"{s}' = known + [{text}]" for s, text in format_formula(estimate, True).items()]
    statement += [
        f"The sensor of {s} has an offset of {_format_estimate(e)}." for s, e in offsets.items()
    ]
    return {
        "formula": texts,
        "coefficients": {
            state: {get_label(s, False): describe_term(s) for s in slots[state]} for state in slots
        },
        "terms": "; ".join(
            f"{state}: {', '.join(get_label(s, True) for s in slots[state]) or 'nothing'}"
            for state in slots
        ),
        "equations": {state: text for state, (text, _) in equations.items()},
        "equations_latex": {state: latex for state, (_, latex) in equations.items()},
        "sensor_offsets": offsets,
        "statement": statement,
    }


def _format_estimate(entry: dict[str, Any]) -> str:
    value, error = entry["value"], entry["standard_error"]
    return "undetermined" if value is None else f"{format_number(value, error)} +/- {error:.2g}"


def _describe_discovery(system: System, scope: Scope, discovery: Discovery) -> dict[str, Any]:
    entries: dict[str, Any] = {"model": discovery.model, "formula_candidates": []}
    if discovery.ambiguity and system.learn:
        candidates = list(map(format_formula, discovery.candidates))
        lines = ["; ".join(f"{s}' = known + [{text}]" for s, text in c.items()) for c in candidates]
        statement = [f"No formula is given. {discovery.ambiguity}"]
        statement += [f"Candidate {number}: {line}" for number, line in enumerate(lines, 1)]
        entries |= {"formula": {}, "terms": "no formula", "formula_candidates": candidates}
        entries |= {"formula_ambiguity": discovery.ambiguity, "statement": statement}
    else:
        entries |= _describe_formula(discovery.candidates[0], scope)
    estimates = {
        name: discovery.unknowns.get(name, (math.nan, math.nan)) for name in system.unknowns
    }
    entries["unknowns"] = {name: _describe_estimate(*pair) for name, pair in estimates.items()}
    entries["statement"] += [f"{n} = {_format_estimate(e)}" for n, e in entries["unknowns"].items()]
    for text, values in discovery.extras.get("conserved", {}).items():
        value = (
            f" at {values[0]:.4g}" if np.ptp(values) <= 0.01 * abs(values[0]) else " in each run"
        )
        entries["statement"].append(f"{text} is conserved{value}.")
    return entries | {"noise": discovery.noise} | discovery.extras


def _compare_with_truth(truth: GroundTruth, method: DiscoveryMethod) -> dict[str, float]:
    discovery, system, metrics = method.discovery, method.system, {}
    if network := method.get_network_predictor():
        metrics["discovery_r2"] = float(truth.compute_r2(network.evaluate, side=50)[0])
        wide_r2 = truth.compute_r2(network.evaluate, side=100, factor=1.25)
        metrics["discovery_r2_wide"] = float(wide_r2[0])
    formula = None if discovery.ambiguity else discovery.candidates[0].formula
    if formula:
        predict = partial(evaluate_learned_terms, formula)
        metrics["formula_r2"] = float(truth.compute_r2(predict, side=50))
    if (expected := truth.project_onto_library()) is not None:
        slots = [Slot(index, text) for text in system.library for index in system.learn]
        true_structure = {slot for slot, value in zip(slots, expected.flat, strict=True) if value}
        metrics["terms_right"] = float(formula is not None and formula.structure == true_structure)
        values = [formula.values.get(slot, 0) if formula else math.nan for slot in slots]
        error = np.linalg.norm(values - expected.ravel()) / (np.linalg.norm(expected) or 1)
        metrics["coefficient_error"] = float(error)
    return metrics


def assess_discovery(
    scope: Scope, truth: GroundTruth | None, method: DiscoveryMethod, solution: Solution
) -> Assessment:
    system, discovery = method.system, method.discovery
    metrics = (_compare_with_truth(truth, method) if truth else {}) | discovery.metrics
    extras, reason = _describe_discovery(system, scope, discovery), discovery.failure_reason
    if undetermined := [n for n in system.known_unknowns if extras["unknowns"][n]["value"] is None]:
        reason = reason or (
            f"the data do not determine {', '.join(undetermined)}. Give a value to each unknown "
            "that acts only together with another one."
        )
    if truth and not reason and not (r2 := truth.compute_r2(solution, side=50)) >= _MIN_R2:
        reason = (
            f"its R^2 against problem.truth is {r2:.2f}: the term is wrong away from the visited "
            "states. Try more runs, or less noise."
        )

    def draw_figures() -> Figures:
        return draw_discovery_figures(system, solution, truth, discovery)

    return Assessment(metrics, reason, notes=discovery.notes, extras=extras, figures=draw_figures)
