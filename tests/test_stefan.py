import numpy as np
import pytest
import torch
from helpers import (
    compose_own_problem,
    compose_test_config,
    compute_relative_error,
    get_weights,
    run_single_seed,
    train_loop,
)

import kanlab
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory
from kanlab.pde.stefan import front_fixing, reference

CATALOGUE = ["stefan", "melting", "parabola"]
SLAB = {
    "domain": {"x": [0, 1.2], "t": [0, 1]},
    "boundary": "exp(t) - 1",
    "initial": 0,
    "initial_front": 0,
}


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_reference_converges_faster_than_second_order_and_bounds_its_error(name):
    problem = ComponentFactory(compose_test_config(f"problem={name}")).problem
    problem_data = problem.problem_data
    scaling = problem.problem_data.scaling
    exact = problem.formulas["exact"]
    errors = []
    for degree in (4, 8):
        points, u, _ = front_fixing.solve_with_fixed_front(
            problem_data.rescaled, degree, (np.arange(24) + 0.5) / 24
        )
        errors.append(
            compute_relative_error(
                scaling.height * u,
                problem_data.domain.coordinates.evaluate(
                    exact, scaling.origin + scaling.lengths * points
                ),
            )
        )
    assert errors[1] < errors[0] / 8
    actual = reference.solve_stefan_reference(problem_data, 1e-5)
    error = actual.compute_norm(
        actual.values - problem_data.domain.coordinates.evaluate(exact, actual.points)
    ) / actual.compute_norm(actual.values)
    assert error / 3 < actual.estimate_errors(actual.values)["estimated_rel_l2"] < 2e-4


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("stefan", 1e-7),
        pytest.param("melting", 1e-6, marks=pytest.mark.slow),
        pytest.param("parabola", 1e-5, marks=pytest.mark.slow),
    ],
)
def test_the_defaults_reach_their_targets(name, target, tmp_path):
    result = run_single_seed(compose_test_config(f"problem={name}", "figures=all"), tmp_path)
    assert result["status"] == "ok" and result["metrics"]["rel_l2"] < target
    assert result["metrics"]["front_error"] < 100 * target
    assert {"solution", "front", "points"} < {path.stem for path in tmp_path.rglob("*.png")}


@pytest.mark.parametrize(
    "keys",
    [
        {"exact": "exp(t - x) - 1", "exact_front": "t"},
        {
            "boundary": None,
            "flux": {"x_min": "exp(t)"},
            "exact": "exp(t - x) - 1",
            "exact_front": "t",
        },
        {
            "domain": {"x": [0, 1.5], "t": [0, 1]},
            "boundary": 1,
            "let": {"l": 0.6200626333135955},
            "exact": "1 - erf(x/(2*sqrt(t + 1e-30)))/erf(l)",
            "exact_front": "2*l*sqrt(t)",
        },
        {
            "boundary": "t + 0.1",
            "source": 1,
            "initial": "0.1 - x",
            "initial_front": 0.1,
            "exact": "t + 0.1 - x",
            "exact_front": "t + 0.1",
        },
    ],
    ids=["from nothing", "flux", "sudden start", "source"],
)
def test_other_starts_and_walls(keys, tmp_path):
    metrics = run_single_seed(
        compose_own_problem(tmp_path, "stefan", "steps=60", **SLAB | keys), tmp_path / "run"
    )["metrics"]
    assert metrics["rel_l2"] < 1e-4 and metrics["rel_l2"] / 3 < metrics["estimated_rel_l2"] < 2e-4


@pytest.mark.parametrize("seed", range(3))
def test_a_thin_phase_does_not_grow_into_the_wall(seed, tmp_path):
    result = run_single_seed(
        compose_test_config("problem=wall", "steps=50", f"seed={seed}"), tmp_path
    )
    assert result["metrics"]["estimated_rel_l2"] < 1e-2


def test_a_users_problem_inherits_nothing_from_the_example(tmp_path):
    problem = compose_own_problem(tmp_path, "stefan", **SLAB)["problem"]
    assert problem["exact"] is None and list(problem["domain"]) == ["x", "t"]


def test_columns_follow_the_order_of_the_domain(tmp_path):
    run_single_seed(
        compose_own_problem(
            tmp_path, "stefan", "steps=25", **SLAB | {"domain": {"t": [0, 1], "x": [0, 1.2]}}
        ),
        tmp_path / "run",
    )
    assert kanlab.load(tmp_path / "run")([[0.8, 0.3], [0.3, 0.8]]) == pytest.approx(
        [np.expm1(0.5), 0], abs=1e-4
    )


def test_exact_and_the_boundarys_interior_never_reach_training():
    base = ["problem=stefan", "steps=4", "method.points=200"]
    changes = [
        "problem.exact=x",
        "problem.exact_front=1",
        'problem.boundary="exp(1.25*t - x + y/2 + 0.5) - 1 + x*y*(1 - y)"',
    ]
    np.testing.assert_array_equal(
        get_weights(train_loop(compose_test_config(*base))),
        get_weights(train_loop(compose_test_config(*base, *changes))),
    )


@pytest.mark.parametrize("seed", range(3))
def test_units_do_not_matter(seed, tmp_path):
    solutions = []
    for metre, second, kelvin in (
        [1, 1, 1],
        (10 ** np.random.default_rng(seed).uniform(-4, 4, 3)).tolist(),
    ):
        config = compose_own_problem(
            tmp_path, "stefan", "steps=5", "method.points=300",
            domain={"x": [metre, 4 * metre], "t": [second, 2 * second]},
            diffusivity=0.7 * metre**2 / second,
            latent_heat=2 * kelvin,
            source=0.2 * kelvin / second,
            boundary=f"{kelvin}*t/{second}",
            initial=f"{kelvin}*(3 - 2*x/{metre})",
            initial_front=1.5 * metre,
        )  # fmt: skip
        points = torch.tensor((1 + np.random.default_rng(0).random((1, 50, 2))) * [metre, second])
        solutions.append(train_loop(config).method.get_predictor()(points).numpy() / kelvin)
    assert compute_relative_error(*solutions) < 1e-6


def test_a_front_that_leaves_the_domain_is_not_ok(tmp_path):
    config = compose_own_problem(
        tmp_path, "stefan", "steps=30", **SLAB | {"domain": {"x": [0, 0.8], "t": [0, 1]}}
    )
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "unconverged" and "leaves the domain" in result["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"domain": {"x": [0, 1]}}, "Give x and t"),
        ({"initial_front": 2}, "outside the domain"),
        ({"initial_front": "x"}, "depends on x"),
        ({"latent_heat": 0}, "problem.latent_heat=0"),
        ({"boundary": {"x_min": 1, "x_max": 0}}, "x_max has no effect"),
        (
            {"domain": {"x": [0, 1], "y": [0, 1], "t": [0, 1]}, "boundary": 1},
            "not 0 where the front",
        ),
    ],
)
def test_bad_problems_are_rejected_by_name(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ComponentFactory(compose_own_problem(tmp_path, "stefan", **SLAB | keys)).problem.validate()
