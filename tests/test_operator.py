"""`diff`, the operator's channels, the smoothing of initial data, and the types of equations."""

import numpy as np
import pytest
import torch
from helpers import compose_own_problem, evaluate_formula
from scipy import special, stats

from kanlab.errors import UserError
from kanlab.expressions.derivatives import substitute_solution
from kanlab.expressions.graph import compile_program, variable
from kanlab.expressions.parser import Scope
from kanlab.factory import ComponentFactory
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain
from kanlab.network import NetworkSpec
from kanlab.pde.operator import Operator
from kanlab.pde.smoothing import HeatKernel

NAMES = ("x", "y", "t")
DOMAIN = Domain(Coordinates.create(NAMES, time="t"), ((0.1, 1),) * 3)
HEAT = {"domain": {"x": [0, 1], "t": [0, 1]}, "initial": "x*(1 - x)", "lower": -1}
PLANE = {"domain": {"x": [0, 1], "y": [0, 1]}, "lower": -1}


def parse(text):
    return Scope("key", NAMES, {}, has_solution=True).parse("key", text)


@pytest.mark.parametrize(
    ("equation", "channel_count"),
    [
        ("diff(u, t) - diff(u, x, x) - diff(u, y, y)", 4),
        ("x*diff(u, t) - x*y*diff(u, x, x) + t*diff(u, y) + 2*u - x", 3),
        ("diff(u, t) - 2*diff(u, x, x) - x*diff(u, x, y) - diff(u, y, y) - y*diff(u, x)", 4),
        ("diff(u, t) - diff(u, x, x) - 2*diff(u, x, y) - diff(u, y, y)", 4),
        ("diff(u, t) - diff((1 + x)*diff(u, x), x) + u*abs(diff(u, y)) + exp(u)", 4),
        ("diff(u, t) - diff((1 + u**2)*diff(u, x), x) - diff(u, y, y)", 6),
    ],
)
def test_the_operator_matches_autograd_with_the_fewest_channels(equation, channel_count):
    operator, inputs = Operator(DOMAIN, parse(equation)), [parse(f) for f in ("x*t", "sin(y + x)")]
    model = {"_target_": "mlp", "width": 5, "depth": 2, "output_scale": 1}
    network, points = (
        NetworkSpec("u", 2, 1, model).build([0]),
        torch.tensor(DOMAIN.sample_fixed_points(9)),
    )
    state = network(operator.compute_jet(inputs, points[None])).data[..., 0]
    actual = operator.residual.evaluate(operator.residual.prepare(points[None]), state)[0]
    x, y, t = (column.clone().requires_grad_() for column in points.T)

    def diff(values, *coordinates):
        for coordinate in coordinates:
            (values,) = torch.autograd.grad(values.sum(), coordinate, create_graph=True)
        return values

    u = torch.stack([x * t, (y + x).sin()], 1)
    for layer in network.hidden:
        u = (u @ layer.matrix[0] + layer.bias[0]).tanh()
    u = (u @ network.last.matrix[0] + network.last.bias[0])[:, 0]
    expected = eval(equation, {"diff": diff, "exp": torch.exp, "u": u, "x": x, "y": y, "t": t})
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-11)
    assert len(operator.channels) == channel_count


def test_diff_applies_the_product_and_chain_rules():
    formula = substitute_solution(parse("diff(x*u**2, x, y)"), parse("x*y"))
    assert evaluate_formula(formula, NAMES, np.array([[2.0, 5, 0]])) == pytest.approx(6 * 4 * 5)


def test_a_new_functions_name_can_still_name_a_value():
    assert (
        Scope("key", [], {"diff": 2, "erfc": "diff*3"}).parse_number("key", "erfc + erfc(0)") == 7
    )


@pytest.mark.parametrize("name", ["erfc", "expi"])
def test_special_functions_agree_between_numpy_and_torch(name):
    x = np.outer([-1, 1], np.geomspace(1e-6, 90, 300)).reshape(-1, 1)
    formula = Scope("key", ["x"], {}).parse("key", f"{name}(x)")
    program, expected = compile_program((formula,), ("x",)), getattr(special, name)(x)
    np.testing.assert_allclose(program(torch.tensor(x), torch), expected, rtol=1e-11, atol=1e-15)
    slopes = (program(x * (1 + 1e-6)) - program(x * (1 - 1e-6))) / (2e-6 * x)
    np.testing.assert_allclose(
        evaluate_formula(formula.derivative("x"), ["x"], x), slopes[:, 0], rtol=1e-4, atol=1e-9
    )


@pytest.mark.parametrize(
    ("initial", "kink", "step"),
    [
        ("max(x + 2*y - 1, 0)", 1, 0),
        ("-min(1 - x - 2*y, 0)", 1, 0),
        ("(abs(x + 2*y - 1) + x + 2*y - 1)/2", 1, 0),
        ("where(x + 2*y > 1, 3*(x + 2*y - 1) + 5, 0)", 3, 5),
        ("1 + sign(x + 2*y - 1)", 0, 2),
    ],
)
def test_smoothing_a_plane_kink_or_jump_gives_the_heat_equations_solution(initial, kink, step):
    t, points = variable("t"), DOMAIN.sample_fixed_points(50)
    smoothed = HeatKernel(DOMAIN, [[0.2 * t, 0.05 * t], [0.05 * t, 0.1 * t]]).smooth(
        parse(initial), lambda level: True
    )
    level, width = points @ [1, 2, 0] - 1, np.sqrt(0.8 * points[:, 2])
    probability = stats.norm.cdf(level / width)
    expected = (
        kink * (level * probability + width * stats.norm.pdf(level / width)) + step * probability
    )
    np.testing.assert_allclose(evaluate_formula(smoothed, NAMES, points), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (HEAT | {"equation": "diff(u, t) + diff(u, x, x)"}, "runs backward in time"),
        (HEAT | {"equation": "-diff(u, t) - diff(u, x, x)"}, "runs backward in time"),
        (HEAT | {"equation": "diff(u, x, x) - diff(u, t)"}, "Multiply it by -1"),
        (HEAT | {"equation": "diff(u, t, t) - diff(u, x, x)"}, r"not elliptic or parabolic.*t, t"),
        (HEAT | {"equation": "diff(u, t) + diff(u, x)"}, "no second derivative"),
        (HEAT | {"equation": "diff(u, t) + diff(u, x, x, x, x)"}, "not elliptic or parabolic"),
        (HEAT | {"equation": "diff(u, t) - (x - 0.3)*diff(u, x, x)"}, "change sign at x = 0.[012]"),
        (HEAT | {"equation": "diff(u, t) - diff(u, x, x)**3"}, "must be linear"),
        (HEAT | {"equation": "diff(u, t) - max(diff(u, x, x), 0)"}, "must be linear"),
        (HEAT | {"equation": "-diff(u, x, x)"}, r"has no diff\(u, t\)"),
        (HEAT | {"equation": "diff(u, t) - diff(u, x, x)", "source": 1}, "equation replaces it"),
        (HEAT | {"equation": "diff(u, t) - diff(where(x < 0.5, 1, 2)*diff(u, x), x)"}, "jumps"),
        (HEAT | {"equation": "diff(u, t) - diff(u, x, x)", "lower": "u - 1"}, "lower depends on u"),
        (HEAT | {"equation": "diff(u, t) - diff(u, 2)"}, "diff needs a formula, then coordinates"),
        (HEAT | {"initial": None}, "time is called t, and needs `initial`"),
        (HEAT | {"lower": "0.4 - 8*(x - 0.5)**2"}, "initial.* is below the obstacle"),
        (
            HEAT | {"initial": "where(x > 0.5, sqrt(x - 0.5) + x - 0.5, 0)"},
            "not finite past its kink",
        ),
        (HEAT | {"outflow": ["x_min"]}, "x_min needs a condition"),
        (HEAT | {"outflow": ["t_max"]}, "no face t_max"),
        (HEAT | {"region": "x < 1 - t/2"}, "depends on t"),
        (PLANE | {"initial": 0}, "needs the time t"),
        (PLANE | {"equation": "diff(u, y, y) - diff(u, x, x)"}, "indefinite"),
        (PLANE | {"equation": "-diff(u, x, x) - 2.1*diff(u, x, y) - diff(u, y, y)"}, "indefinite"),
        (PLANE | {"parameters": {"x": [0, 1]}}, "problem.domain has that name"),
        (PLANE | {"parameters": {"a": [1, 1]}}, r"parameters.a=\[1, 1\]: the interval is empty"),
        (PLANE | {"parameters": {"a": [0, 1]}, "region": "x < a"}, "depends on a"),
        (PLANE | {"parameters": {"a": [0, 1]}, "source": "1/a"}, "not finite at .*a = 0"),
        (PLANE | {"parameters": {"a": [0, 1]}, "equation": "-diff(u, a, a)"}, "by a parameter"),
        (PLANE | {"parameters": {"a": [-2, 1]}, "lower": "a"}, "is below the obstacle"),
        ({"domain": {f"x{k}": [0, 1] for k in range(21)}}, "21 coordinates. Give at most 20"),
    ],
)
def test_an_ill_posed_problem_is_rejected_with_its_cause(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ComponentFactory(compose_own_problem(tmp_path, "obstacle", **keys)).problem.validate()
