import math

import numpy as np
import pytest
import torch
from helpers import evaluate_formula

from kanlab.errors import UserError
from kanlab.expressions.graph import Program
from kanlab.expressions.parser import FUNCTIONS, Scope
from kanlab.numerics.jet import Channels, evaluate_formula_jet, evaluate_formulas
from kanlab.ode.rollout import OPERATIONS, Rollout

SCOPE = Scope("problem.domain", "xy", {"r": "sqrt(x**2 + y**2)", "q": "2*r"})
POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
PYTHON = {name: getattr(math, name) for name in FUNCTIONS if hasattr(math, name)} | {
    "where": lambda c, a, b: a if c else b,
    "sign": lambda a: float(np.sign(a)),
    "pi": math.pi,
}
FORMULAS = [
    "-x**3 + 2/y - (x - y)**-2 + x**y",
    "where(0.3 <= x < 0.7 and not y > 0.6 or x == y, exp(x*y), log(y))",
    "min(x, y, 0.5)*max(x, y) + abs(x - y)*sign(0.5 - x) + 3*(x != y)",
    "sin(pi*x)*cos(y) + tan(x) + tanh(y) + sinh(x)/cosh(y) + erf(x - y) + atan2(y, x)*sqrt(x)",
]


def create_random_formula(rng, depth):
    if not depth:
        return str(rng.choice(["x", "y", "0", "1", "2.5"]))
    a, b = (create_random_formula(rng, depth - 1) for _ in range(2))
    shapes = ["({}+{})", "({}-{})", "{}*{}", "{}/(2+sin({}))", "max({},{}+0.01)", "tanh({})**2*{}"]
    return str(rng.choice(shapes)).format(a, b)


RANDOM = [create_random_formula(np.random.default_rng(seed), 4) for seed in range(15)]


@pytest.mark.parametrize("text", FORMULAS + RANDOM)
def test_values_are_pythons_and_slopes_are_finite_differences(text):
    formula = SCOPE.parse("lower", text)
    expected = [eval(text, PYTHON | {"x": x, "y": y}) for x, y in POINTS]
    assert evaluate_formula(formula, "xy", POINTS) == pytest.approx(expected, rel=1e-11, abs=1e-14)
    on_torch = Program([formula], "xy")(torch.from_numpy(POINTS), torch)[:, 0]
    assert on_torch.numpy() == pytest.approx(expected, rel=1e-11, abs=1e-14)
    for name, step in zip("xy", 1e-7 * np.eye(2), strict=True):
        rise = evaluate_formula(formula, "xy", POINTS + step) - evaluate_formula(
            formula, "xy", POINTS - step
        )
        slope = evaluate_formula(formula.derivative(name), "xy", POINTS)
        assert slope == pytest.approx(rise / 2e-7, rel=1e-5, abs=1e-6)


def test_the_compiled_interpreter_agrees_on_every_operation():
    seen = set()
    for text in FORMULAS:
        formula = SCOPE.parse("known", text)
        seen |= {op for op, _ in Program([formula], "xy").steps}
        # With x and y constant, z increases by the formula's value per unit time.
        rollout = Rollout([formula * 0, formula * 0, formula], ["x", "y", "z", "t"])
        rises = [rollout.run_fixed_steps(np.r_[point, 0], [0, 1], 1)[1, 2] for point in POINTS]
        assert rises == pytest.approx(evaluate_formula(formula, "xy", POINTS))
    assert seen == set(OPERATIONS)


def test_let_builds_on_earlier_names_and_a_squared_radius_is_smooth_at_zero():
    jet = evaluate_formula_jet(
        [SCOPE.parse("lower", "r**2")], "xy", torch.zeros(1, 1, 2), Channels.laplacian(2)
    )
    assert jet.data.flatten().tolist() == [0, 0, 0, 4]
    assert evaluate_formula(SCOPE.parse("lower", "q"), "xy", np.array([3.0, 4.0])) == 10


def test_a_branch_not_taken_leaks_no_nan_into_gradients():
    points = torch.tensor([[[-1.0, 0.0]]], requires_grad=True)
    evaluate_formulas(
        [SCOPE.parse("lower", "where(x > 0, sqrt(x), 3*x)")], "xy", points
    ).sum().backward()
    assert points.grad.flatten().tolist() == [3, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 - z**2", "unknown name 'z'.*Available: x, y, r"),
        ("x^2", r"Write \*\*"),
        ("__import__('os').system('true')", "not allowed"),
        ("np.sin(x)", "Did you mean 'sin'|not allowed"),
        ("x.real", "not allowed"),
        ("'text'", "not allowed"),
        ("[x for x in y]", "not allowed"),
        ("sin(x, y)", "It takes 1"),
        ("min(x", "put it in quotes"),
        ("2x", "Python arithmetic"),
        ("-" * 1000 + "x", "nested"),
        ("x+" * 20_000 + "x", "characters"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_the_key_and_the_remedy(text, message):
    with pytest.raises(UserError, match=f"problem.lower: .*({message})"):
        SCOPE.parse("lower", text)


def test_a_tower_of_powers_is_infinite_at_once():
    assert SCOPE.parse("lower", "9**9**9**9").value == math.inf
