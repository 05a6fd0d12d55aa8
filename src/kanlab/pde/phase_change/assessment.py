"""The metrics, verdict and output files of a phase change problem's solution."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from kanlab.core.problem import Assessment, Criteria
from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Function
from kanlab.pde.family import Member, assess_members
from kanlab.pde.front_reference import FrontReference
from kanlab.pde.general.member_check import MemberCheck
from kanlab.pde.general.outputs import add_outputs
from kanlab.pde.general.view import View
from kanlab.pde.inverse.estimates import separate_references
from kanlab.pde.phase_change.balance import compute_balance
from kanlab.pde.phase_change.equations import PhaseEquations
from kanlab.pde.phase_change.method import PhaseChangeMethod
from kanlab.pde.phase_change.reference import average_in_time, solve_phase_reference
from kanlab.pde.reference import get_reference
from kanlab.pde.slices import append_coordinates
from kanlab.storage import export
lazy from kanlab.pde.phase_change.figures import draw_balance

_ACCURACY = {1: 0.4, 2: 0.4, 3: 0.5}  # Of the reference, over `tolerance`, by dimension.
_FRONT_ACCURACY = 0.4
_ACCURACY_WITH_EXACT = 3e-3  # The reference then only has to confirm the problem's statement.


@dataclass(frozen=True)
class _PhaseCheck(MemberCheck):
    phases: PhaseEquations

    def evaluate_like_reference(self, points: np.ndarray) -> np.ndarray:
        return average_in_time(self.data.domain, self.evaluate, points)

    def get_exact_test(self, exact: Expr, index: int, time: list[float]) -> Function:
        """With one phase, that phase is wherever `exact` is not the melting point."""
        domain, materials = self.data.domain, self.phases.materials
        rounding_error = 1e-13 * (self.data.scaling.height + abs(self.data.scaling.level))

        def is_liquid(points: np.ndarray) -> np.ndarray:
            points = append_coordinates(points, time).clip(domain.low, domain.high)
            excess = domain.coordinates.evaluate(exact - self.phases.melting_point, points)
            if len(materials) == 2:
                return excess > rounding_error
            return (abs(excess) > rounding_error) == ("liquid" in materials)

        return is_liquid

    def assess(self) -> Assessment:
        (assessment, _), criteria = self.measure_errors(), self.criteria
        accuracies = (
            _ACCURACY[len(self.data.domain.space)] * criteria.tolerance,
            _FRONT_ACCURACY * criteria.front_tolerance,
        )
        if self.exact is not None:
            accuracies = max(accuracies[0], _ACCURACY_WITH_EXACT), np.inf
        reference = get_reference(
            FrontReference, partial(solve_phase_reference, self.phases, *accuracies), criteria
        )
        validator = self.compare(assessment, reference)
        if validator.reasons and isinstance(reference, FrontReference) and reference.singularity:
            validator.reject(f"{reference.singularity}, which a smooth network resolves poorly.")
        self.check_features(validator)
        is_liquid = partial(self.predictor.is_enclosed, 0, [*self.member.values()])
        balance = compute_balance(self.phases, self.evaluate, is_liquid)
        assessment.metrics |= {
            "liquid_volume": float(balance.liquid_volumes[-1]),
            "energy_imbalance": balance.compute_imbalance(self.phases.latent_heat.value),
        }
        header = "t", "liquid_volume", "stored_energy", "supplied_energy"
        assessment.files["balance.csv"] = export.format_csv(header, np.transpose(balance).tolist())
        assessment.figures = lambda: draw_balance(balance)
        return assessment


def assess_phase_solution(
    exact: Expr | None, truth: Mapping[str, Expr], method: PhaseChangeMethod, criteria: Criteria
) -> Assessment:
    data, predictor, estimates = method.get_fitted_data(), method.get_predictor(), method.estimates

    def assess(member: Member, own_criteria: Criteria) -> Assessment:
        # With unknowns, the fitted problem is not the one that `exact` solves.
        phases, own_exact = (
            data.fix_parameters(member),
            None if estimates or exact is None else exact.substitute(member),
        )
        return _PhaseCheck(phases.mean, own_exact, predictor, member, own_criteria, phases).assess()

    assessment = assess_members(data.domain, separate_references(criteria, estimates), assess)
    add_outputs(assessment, View(predictor, exact), estimates, truth, criteria)
    return assessment
