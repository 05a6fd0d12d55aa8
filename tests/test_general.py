"""Obstacle problems in time, over parameters and in many dimensions, and the checks of them."""

import numpy as np
import pytest
import torch
from helpers import (
    ROOT,
    compose_own_problem,
    compose_test_config,
    get_weights,
    run_single_seed,
    train_loop,
)
from scipy import special

import kanlab
from kanlab.expressions.graph import sort_topologically
from kanlab.factory import ComponentFactory
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain
from kanlab.pde.general.member_check import measure_sampled_distance
from kanlab.pde.general.view import View
from kanlab.pde.obstacle.general.path_bound import bound_errors
from kanlab.pde.obstacle.general.reference import solve_general_reference
from kanlab.pde.reference import Monitor

SMALL = ["model.width=3", "model.depth=2", "model.grid=2", "method.points=500"]
UNIT = {"x": [0, 1], "t": [0, 1]}
# Each `exact` solves its problem, which is stated without it.
EXACT_CASES = {
    "travelling front": {
        "domain": UNIT,
        "let": {"z": "max(0.3 + t/2 - x, 0)", "profile": "4*(exp(z/2) - 1 - z/2)"},
        "source": -1,
        "lower": 0,
        "initial": "profile",
        "boundary": "profile",
        "exact": "profile",
    },
    "sudden start with drift": {
        "domain": {"x": [0, 9], "t": [0, 1]},
        "equation": "diff(u, t) - diff(u, x, x) + diff(u, x)",
        "initial": 0,
        "boundary": {"x_min": 1, "x_max": 0},
        "exact": "(erfc((x - t)/(2*sqrt(t))) + exp(x)*erfc((x + t)/(2*sqrt(t))))/2",
    },
    "mixed derivative and flux": {
        "domain": {"x": [0, 1], "y": [0, 2]},
        "equation": "-diff(u, x, x) - diff(u, x, y) - diff(u, y, y) + u**2"
        " + 0.75*exp(x - y/2) - exp(2*x - y)",
        "boundary": "exp(x - y/2)",
        "flux": {"x_max": "2*exp(1 - y/2) - u"},
        "exact": "exp(x - y/2)",
    },
    "outflow": {
        "domain": UNIT,
        "equation": "diff(u, t) - x*diff(u, x, x) - 2*diff(u, x)",
        "initial": "x**2",
        "outflow": ["x_min"],
        "boundary": "1 + 6*t + 6*t**2",
        "exact": "x**2 + 6*x*t + 6*t**2",
    },
    "periodic": {
        "domain": UNIT,
        "equation": "diff(u, t) - 0.02*diff(u, x, x) + diff(u, x)/2",
        "periodic": ["x"],
        "initial": "sin(2*pi*x)",
        "exact": "exp(-0.08*pi**2*t)*sin(2*pi*(x - t/2))",
    },
    "layered": {
        "domain": UNIT,
        "let": {"profile": "where(x < 0.4, 4*x, 1.2 + x)"},
        "coefficient": "where(x < 0.4, 1, 4)",
        "source": "profile",
        "initial": "profile",
        "boundary": "profile*(1 + t)",
        "exact": "profile*(1 + t)",
    },
    "jump outside the derivative": {
        "domain": {"x": [0, 1]},
        "equation": "-where(x < 0.5, 1, 4)*diff(u, x, x) + 8",
        "let": {"profile": "where(x < 0.5, 4, 1)*(x - 0.5)**2 + x"},
        "boundary": "profile",
        "exact": "profile",
    },
}


def create_problem(tmp_path, **keys):
    return ComponentFactory(compose_own_problem(tmp_path, "obstacle", **keys)).problem


def solve(keys, *overrides, family="obstacle"):
    return kanlab.solve_problem({"defaults": [family, "_self_"], **keys}, overrides)


def create_sphere(dimension):
    names = [f"x{k}" for k in range(dimension)]
    profile = "where(r > a, r**2/(2*d) + a**d*r**(2 - d)/(d*(d - 2)) - a**2/(2*(d - 2)), 0)"
    radius = f"sqrt({' + '.join(f'({name} - 0.1)**2' for name in names)})"
    let = {"d": dimension, "a": "sqrt(d/3)", "r": radius, "profile": profile}
    return {
        "domain": {name: [-1, 1] for name in names},
        "let": let,
        "source": -1,
        "lower": 0,
        "boundary": "profile",
    }


@pytest.mark.parametrize("name", EXACT_CASES)
def test_the_references_uncertainty_covers_its_true_error(name, tmp_path):
    problem = create_problem(tmp_path, **EXACT_CASES[name])
    reference = solve_general_reference(problem.problem_data, 5e-4)
    exact = problem.problem_data.domain.coordinates.evaluate(problem.exact, reference.points)
    assert reference.compute_norm(reference.values - exact) <= reference.uncertainty + 1e-9
    assert reference.uncertainty < 5e-4 * reference.error_scale


@pytest.mark.parametrize("name", EXACT_CASES)
def test_each_kind_of_term_and_face_is_solved_without_its_exact_solution(name, tmp_path):
    keys = dict(EXACT_CASES[name])
    problem, solution = (
        create_problem(tmp_path, **keys),
        solve(keys | {"exact": None}, "steps=70", "method.points=600"),
    )
    points = problem.problem_data.domain.sample_fixed_points(2000)
    exact = problem.problem_data.domain.coordinates.evaluate(problem.exact, points)
    assert solution.result["status"] == "ok"
    assert np.sqrt(np.mean((solution(points) - exact) ** 2)) < 1e-3 * exact.std()


def test_a_put_has_the_published_prices_greeks_and_boundary():
    put = kanlab.solve_problem("american_put", ["method.points=1200"])
    points = np.array([[s, 1.0] for s in (36, 40, 44)])
    assert put.result["status"] == "ok"
    np.testing.assert_allclose(put(points), [4.486674357, 2.319574249, 1.112962122], atol=5e-5)
    assert put.get_front(t=0.5) == pytest.approx(np.array([[33.98579]]), abs=0.01)
    (curve,) = View(put.predictor, None).trace_fronts({})  # The figure's front, as (S, t).
    assert np.interp(0.5, *curve[curve[:, 1].argsort()].T[::-1]) == pytest.approx(
        33.98579, abs=0.01
    )
    np.testing.assert_allclose(put([[30, 0], [40, 0], [50, 0], [30, 1]]), [10, 0, 0, 10], atol=1e-9)
    inputs = torch.tensor(points, requires_grad=True)
    (slopes,) = torch.autograd.grad(put.export_module()(inputs).sum(), inputs, create_graph=True)
    gamma = torch.autograd.grad(slopes[:, 0].sum(), inputs)[0][:, 0].numpy()
    delta, theta = put.compute_gradient(points).T
    spot = points[:, 0]
    np.testing.assert_allclose(
        theta, 0.02 * spot**2 * gamma + 0.06 * (spot * delta - put(points)), atol=1e-3
    )
    with pytest.raises(kanlab.UserError, match="one t from 0 to 1"):
        put.get_front()


def test_a_family_is_judged_by_its_worst_member_and_drawn(tmp_path):
    keys = {
        "domain": {"x": [0, 1]},
        "parameters": {"load": [12, 50]},
        "source": "-load",
        "lower": -1,
    }
    result = run_single_seed(
        compose_own_problem(
            tmp_path, "obstacle", "figures=all", "steps=90", "method.points=600", **keys
        ),
        tmp_path,
    )
    solution, members = kanlab.load(tmp_path), result["members"]
    assert result["status"] == "ok"
    assert {12, 50} <= {member["parameters"]["load"] for member in members}
    assert result["metrics"]["estimated_nrmse"] == max(
        m["metrics"]["estimated_nrmse"] for m in members
    )
    np.testing.assert_allclose(solution.get_front(load=32)[:, 0], [0.25, 0.75], atol=1e-3)
    # Left of the front, u = load x^2 / 2 - sqrt(2 load) x.
    np.testing.assert_allclose(solution.compute_gradient([[0.1, 32]]), [[-4.8, -0.0075]], rtol=2e-3)
    assert next(tmp_path.rglob("family.png")).stat().st_size > 10_000


@pytest.mark.slow
def test_a_stefan_family_gives_neumanns_front_for_each_member(tmp_path):
    keys = {
        "domain": {"x": [0, 2], "t": [0, 1]},
        "parameters": {"melt": [0, 0.5]},
        "diffusivity": "1 + melt",
        "melting_point": "melt",
        "boundary": 1,
        "initial": "melt",
        "initial_front": 0,
    }
    result = run_single_seed(
        compose_own_problem(tmp_path, "stefan", "steps=50", "method.points=600", **keys), tmp_path
    )
    solution = kanlab.load(tmp_path)
    assert result["status"] == "ok"
    for melt in (0, 0.3):
        root = solution.get_front(t=1, melt=melt)[0, 0] / (2 * np.sqrt(1 + melt))
        assert np.sqrt(np.pi) * root * np.exp(root**2) * special.erf(root) == pytest.approx(
            1 - melt, rel=2e-3
        )
        assert solution([[1.9, 1, melt]]) == pytest.approx(melt)


@pytest.mark.parametrize(
    ("keys", "overrides"),
    [
        (create_sphere(4) | {"exact": "profile"}, ["steps=25"]),
        (create_sphere(6) | {"exact": "profile"}, ["steps=70"]),
        (EXACT_CASES["travelling front"], ["steps=40"]),
        (EXACT_CASES["sudden start with drift"], ["steps=20"]),
        (EXACT_CASES["mixed derivative and flux"], ["steps=20"]),
        (EXACT_CASES["outflow"], ["steps=10"]),
    ],
)
def test_the_bound_from_random_paths_covers_the_true_error(keys, overrides, tmp_path):
    config = compose_own_problem(tmp_path, "obstacle", *SMALL, *overrides, **keys)
    problem, method = ComponentFactory(config).problem, train_loop(config).method
    domain = problem.problem_data.domain
    points = domain.sample_fixed_points(8000)
    errors = method.get_predictor().evaluate(points)[0] - domain.coordinates.evaluate(
        problem.exact, points
    )
    bound = bound_errors(method.problem_data, method.select_candidate(), [], Monitor())
    assert 1 < bound.error / np.sqrt(np.mean(errors**2)) < 30


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("changes", "steps", "reason"),
    [
        ({}, 100, None),
        ({}, 6, "It is a bound from the residuals"),
        ({"source": "-1 + 1e4*(abs(x0 + x1 + x2 + x3 - 0.3) < 1e-5)"}, 6, "narrow feature"),
        ({"coefficient": "where(x0 < 0, 1, 2)"}, 6, "cannot check the solution"),
    ],
)
def test_four_dimensions_are_ok_only_with_a_valid_bound(changes, steps, reason):
    result = solve(
        create_sphere(4) | changes, *SMALL, "model.grid=4", "method.points=1000", f"steps={steps}"
    ).result
    assert (result["status"] == "ok") == (reason is None)
    assert (reason or "") in (result.get("reason") or "")


def test_a_ball_in_four_dimensions_is_solved():
    square = "a**2 + b**2 + c**2 + d**2"
    keys = {"domain": dict.fromkeys("abcd", (-1, 1)), "region": f"{square} < 1", "source": 8}
    solution = solve(keys, *SMALL, "steps=40")
    assert solution.result["status"] == "ok"
    np.testing.assert_allclose(
        solution([[0, 0, 0.5, 0.5], [0.9, 0.9, 0, 0]]), [0.5, np.nan], atol=1e-3
    )


def test_twenty_coordinates_need_a_small_graph_and_one_second_channel(tmp_path):
    config = compose_own_problem(tmp_path, "obstacle", *SMALL, "steps=2", **create_sphere(20))
    candidate = train_loop(config).method.global_candidate
    assert len(candidate.equations.operator.channels) == 22
    assert len(sort_topologically(candidate.field.formulas)) < 100
    assert candidate.score.isfinite().all()


def test_a_seed_does_not_depend_on_its_stack():
    config = compose_test_config("problem=american_put", *SMALL, "steps=45")
    np.testing.assert_allclose(
        get_weights(train_loop(config, [3, 1]), 1), get_weights(train_loop(config, [1])), atol=1e-6
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/general/problem").glob("*.yaml")), ids=lambda path: path.stem
)
def test_each_unseen_problem_passes_its_checks(path):
    ComponentFactory(
        compose_test_config(f"problem={path.stem}", search=path.parents[1])
    ).problem.validate()


@pytest.mark.parametrize(("offset", "expected"), [(2e-3, (2e-3, 5e-3)), (0.7, (0.7, 5))])
def test_a_few_tangent_normals_do_not_inflate_the_distance_between_spheres(offset, expected):
    space = Domain(Coordinates.create("abcdef"), ((-1, 1),) * 6)

    def compute_normals(points):
        normals = points.copy()
        normals[::50] = points[::50, [1, 0, 3, 2, 5, 4]] * [1, -1, 1, -1, 1, -1]
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    tests = (lambda p, r=r: np.linalg.norm(p, axis=1) < r for r in (1.4, 1.4 - offset))
    distance = measure_sampled_distance(space, *tests, compute_normals)
    assert 0.999 * expected[0] < distance < expected[1]
