"""The files, figures and fitted unknowns of a solution without a grid."""

from collections.abc import Mapping
from itertools import chain

from kanlab.core.problem import Assessment, Criteria
from kanlab.expressions.graph import Expr
from kanlab.pde.general.view import View
from kanlab.pde.inverse.estimates import Estimates, add_estimates
from kanlab.pde.verdict import compute_exact_metrics
lazy from kanlab.pde.general.figures import draw_general_figures


def add_outputs(
    assessment: Assessment,
    view: View,
    estimates: Estimates | None,
    truth: Mapping[str, Expr],
    criteria: Criteria,
) -> None:
    assessment.files |= view.export_files()
    draw_others = assessment.figures
    assessment.figures = lambda: chain(draw_general_figures(view), draw_others())
    if estimates is None:
        return
    add_estimates(assessment, estimates, view.domain, truth, criteria.tolerance)
    if view.exact is not None:
        points = view.domain.sample_fixed_points(2**15)
        pair = (
            view.predictor.evaluate(points)[0],
            view.domain.coordinates.evaluate(view.exact, points),
        )
        assessment.metrics |= compute_exact_metrics(*pair, view.predictor.scaling.height)
