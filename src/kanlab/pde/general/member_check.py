"""The parts of a verdict at fixed parameter values that need no reference solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from kanlab.core.problem import Assessment, Criteria
from kanlab.expressions.graph import Expr
from kanlab.geometry.coordinates import Function
from kanlab.geometry.domain import Domain
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid
from kanlab.geometry.sampled_interface import SampledInterface, project_front
from kanlab.pde.family import Member
from kanlab.pde.front_reference import FrontReference
from kanlab.pde.general.equations import GeneralEquations
from kanlab.pde.general.features import find_general_features
from kanlab.pde.general.predictor import LevelSetPredictor
from kanlab.pde.reference import ReferenceSolverError
from kanlab.pde.slices import (
    CHECK_COUNT,
    append_coordinates,
    list_front_checks,
    measure_front_error,
    sample_front,
    trace_interface,
)
from kanlab.pde.verdict import Validator, compute_exact_metrics

_SAMPLE_COUNT, _RETRY_COUNT = 2**15, 64


def _measure_along(
    contains: Function, points: np.ndarray, directions: np.ndarray, diameter: float
) -> np.ndarray:
    """The distances to a set's boundary along unit `directions` of either sign."""
    projections = [
        project_front(contains, OrientedPoints(points, sign * directions), diameter / 20)
        for sign in (1, -1)
    ]
    distances = np.fmin(*np.linalg.norm(np.array(projections) - points, axis=2))
    return np.asarray(np.nan_to_num(distances, nan=diameter))


def measure_sampled_distance(
    space: Domain, actual: Function, expected: Function, compute_normals: Function
) -> float:
    """The largest distance from either set's boundary to the other one's."""
    worst, diameter, dimension = 0.0, float(np.linalg.norm(space.size)), len(space)
    for first, second in ((actual, expected), (expected, actual)):
        if len(points := sample_front(space, first)):
            distances = _measure_along(second, points, compute_normals(points), diameter)
            # Off its own front, a level's gradient can be tangent. Every direction gives an
            # upper bound of the distance, so the farthest points also try the axes.
            farthest = distances.argsort()[-_RETRY_COUNT:]
            starts = points[farthest].repeat(dimension, 0)
            axes = np.tile(np.eye(dimension), (len(farthest), 1))
            along_axes = _measure_along(second, starts, axes, diameter).reshape(-1, dimension)
            distances[farthest] = np.minimum(distances[farthest], along_axes.min(1))
            worst = max(worst, distances.max())
    return worst


@dataclass(frozen=True)
class MemberCheck:
    data: GeneralEquations
    """Without parameters or unknowns, and so is `exact`."""
    exact: Expr | None
    predictor: LevelSetPredictor
    member: Member
    criteria: Criteria

    @cached_property
    def slices(self) -> list[tuple[int, list[float]]]:
        """The index of a level and any time, for each front that is checked."""
        domain, times = self.data.domain, list[list[float]]([[]])
        if domain.has_time:
            times = [
                [domain.low[-1] + domain.size[-1] * (k / CHECK_COUNT) ** 2]
                for k in list_front_checks(domain.space)
            ]
        return [(index, time) for time in times for index in range(len(self.predictor.levels))]

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return self.predictor.evaluate(append_coordinates(points, [*self.member.values()]))[0]

    def evaluate_like_reference(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate(points)

    def _get_test(self, index: int, time: list[float]) -> Function:
        return partial(self.predictor.is_enclosed, index, [*time, *self.member.values()])

    def _measure_fronts(
        self, get_expected: Callable[[int], SampledInterface]
    ) -> tuple[float, np.ndarray]:
        """The largest distance to the interfaces, which are indexed like `slices`."""
        space, errors = self.data.domain.space, [(0.0, self.data.domain.low)]
        for number, (index, time) in enumerate(self.slices):
            # The front is traced between the centres of cells, so no nearer to a face.
            expected, nodes = get_expected(number), LevelSetGrid(space).nodes
            is_traced = (
                (nodes[0] <= expected.front.points) & (expected.front.points <= nodes[-1])
            ).all(1)
            expected = SampledInterface(expected.contains, expected.front.select(is_traced))
            actual = SampledInterface.trace(
                LevelSetGrid(space), self._get_test(index, time), expected.front
            )
            distance, point = measure_front_error(space, [actual], [expected])
            errors.append((distance, np.append(point, time)))
        return max(errors, key=lambda item: item[0])

    def _measure_exact_fronts(self, exact: Expr) -> float:
        space, tests = (
            self.data.domain.space,
            [self.get_exact_test(exact, *s) for s in self.slices],
        )
        if len(space) <= 3:
            return self._measure_fronts(lambda number: trace_interface(space, tests[number]))[0]
        return max(
            measure_sampled_distance(
                space,
                self._get_test(index, time),
                test,
                partial(self.predictor.compute_normals, index, [*time, *self.member.values()]),
            )
            for test, (index, time) in zip(tests, self.slices, strict=True)
        )

    def _find_missed_feature(self) -> str:
        """Neither the network's points nor the checks' would see it. An obstacle's must reach u."""
        data = self.data
        for feature in find_general_features(data.rescaled, self.criteria.tolerance / 100):
            formula, point = feature.scaled_formula, data.scaling.unscale_points(feature.point)
            if formula.side:
                u = self.evaluate(point[None])[0]
                obstacle = data.domain.coordinates.evaluate(
                    data.obstacles[formula.side], point[None]
                )[0]
                if (
                    formula.side * (u - obstacle) > 0
                    or feature.deviation < self.criteria.tolerance / 10
                ):
                    continue
            return feature._replace(point=point).describe(data.domain)
        return ""

    def get_exact_test(self, exact: Expr, index: int, time: list[float]) -> Function:
        """Whether points [n, space] are inside the exact solution's set."""
        raise NotImplementedError

    def measure_errors(self) -> tuple[Assessment, np.ndarray]:
        """The errors against any exact solution, and u at uniformly distributed points."""
        data, assessment = self.data, Assessment({})
        points = data.domain.sample_fixed_points(_SAMPLE_COUNT)
        values = self.evaluate(points)
        if self.exact is not None:
            expected = data.domain.coordinates.evaluate(self.exact, points)
            assessment.metrics = compute_exact_metrics(values, expected, data.scaling.height)
            if self.slices:
                assessment.metrics["front_error"] = self._measure_exact_fronts(self.exact)
        return assessment, values

    def compare(
        self, assessment: Assessment, reference: FrontReference | ReferenceSolverError
    ) -> Validator:
        validator = Validator(self.data.domain, self.criteria, reference, assessment)
        validator.check_field(self.evaluate_like_reference)
        if self.slices and isinstance(reference, FrontReference):
            validator.check_front(*self._measure_fronts(reference.get_interface), "exact")
        elif self.slices:
            validator.check_front(np.nan, self.data.domain.low, "exact")
        return validator

    def check_features(self, validator: Validator) -> None:
        if feature := self._find_missed_feature():
            validator.reject(
                f"{feature}, which the network's points and the check can both miss. "
                "Widen the feature, or solve on a smaller domain."
            )
