"""The metrics, verdict and output files of a general obstacle problem's solution."""

import math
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
from kanlab.pde.obstacle.assessment import choose_accuracies
from kanlab.pde.obstacle.equations import to_stationary
from kanlab.pde.obstacle.general.method import LevelNetworkMethod
from kanlab.pde.obstacle.general.reference import can_use_mesh, solve_general_reference
from kanlab.pde.obstacle.reference import ObstacleReference, solve_adaptively
from kanlab.pde.reference import (
    Monitor,
    ReferenceSolverError,
    compute_deviation,
    get_error_scale,
    get_reference,
    run_monitored,
)
from kanlab.pde.slices import append_coordinates
from kanlab.pde.verdict import Validator
lazy from kanlab.pde.obstacle.general.path_bound import bound_errors

_TIME_ACCURACY = {1: 10, 2: 3, 3: 1}  # By dimension, a factor on the reference's error in time.


@dataclass(frozen=True)
class _ObstacleCheck(MemberCheck):
    method: LevelNetworkMethod

    def get_exact_test(self, exact: Expr, index: int, time: list[float]) -> Function:
        data, domain = self.data, self.data.domain
        side, obstacle = list(data.obstacles.items())[index]
        rounding_error = 1e-13 * (data.scaling.height + abs(data.scaling.level))

        def contains(points: np.ndarray) -> np.ndarray:
            points = append_coordinates(points, time).clip(domain.low, domain.high)
            gaps = side * domain.coordinates.evaluate(exact - obstacle, points)
            forces = side * domain.coordinates.evaluate(data.derive_force(side) / data.rate, points)
            return (gaps <= rounding_error) & (forces > rounding_error)

        return contains

    def _check_by_reference(self, assessment: Assessment) -> Validator:
        data, dimension = self.data, len(self.data.domain.space)
        accuracy, front_accuracy = choose_accuracies(self.criteria, dimension, bool(self.exact))
        if stationary := to_stationary(data):

            def solve(monitor: Monitor) -> ObstacleReference:
                return solve_adaptively(stationary, accuracy, front_accuracy, monitor)[0]

            return self.compare(assessment, get_reference(ObstacleReference, solve, self.criteria))
        accuracy = max(accuracy * _TIME_ACCURACY[dimension], 1e-5 * bool(self.exact))
        solve_in_time = partial(solve_general_reference, data, accuracy, 1.5 * front_accuracy)
        return self.compare(assessment, get_reference(FrontReference, solve_in_time, self.criteria))

    def _check_by_bound(self, assessment: Assessment, values: np.ndarray) -> Validator:
        criteria, domain, method = self.criteria, self.data.domain, self.method
        solve = partial(
            bound_errors, method.problem_data, method.select_candidate(), [*self.member.values()]
        )
        try:
            bound = run_monitored(solve, criteria.report_progress, criteria.reference_timeout)
        except ReferenceSolverError as failure:
            return self.compare(assessment, failure)
        validator = Validator(domain, criteria, ReferenceSolverError("it has no mesh"), assessment)
        error_scale = get_error_scale(compute_deviation(values), self.data.scaling.height)
        assessment.metrics["estimated_rel_l2"] = bound.error / (math.sqrt(np.mean(values**2)) or 1)
        validator.check_bound("nrmse", bound.error / error_scale, bound.location[: len(domain)])
        if self.slices:
            validator.check_bound(
                "front_error", bound.front_error, bound.front_location[: len(domain)]
            )
        return validator

    def assess(self) -> Assessment:
        assessment, values = self.measure_errors()
        if to_stationary(self.data):  # That reference resolves narrow features.
            self._check_by_reference(assessment)
        elif can_use_mesh(self.data):
            self.check_features(self._check_by_reference(assessment))
        else:
            self.check_features(self._check_by_bound(assessment, values))
        return assessment


def assess_general_solution(
    exact: Expr | None, truth: Mapping[str, Expr], method: LevelNetworkMethod, criteria: Criteria
) -> Assessment:
    predictor, estimates = method.get_predictor(), method.estimates
    data = (
        method.problem_data.substitute_unknowns(estimates.formulas)
        if estimates
        else method.problem_data
    )

    def assess(member: Member, own_criteria: Criteria) -> Assessment:
        # With unknowns, the fitted problem is not the one that `exact` solves.
        own_exact = None if estimates or exact is None else exact.substitute(member)
        return _ObstacleCheck(
            data.fix_parameters(member), own_exact, predictor, member, own_criteria, method
        ).assess()

    assessment = assess_members(data.domain, separate_references(criteria, estimates), assess)
    add_outputs(assessment, View(predictor, exact), estimates, truth, criteria)
    return assessment
