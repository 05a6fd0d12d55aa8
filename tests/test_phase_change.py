"""Melting and freezing with one or two phases, and the enthalpy method that checks them."""

from functools import partial

import numpy as np
import pytest
from helpers import (
    ROOT,
    compose_own_problem,
    compose_test_config,
    get_weights,
    run_single_seed,
    train_loop,
)
from scipy import optimize, special

import kanlab
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory
from kanlab.mesh.mesh import create_mesh
from kanlab.pde.phase_change.balance import compute_balance
from kanlab.pde.phase_change.enthalpy import EnthalpySolver
from kanlab.pde.phase_change.reference import average_in_time, solve_phase_reference
from kanlab.pde.reference import Monitor, ReferenceSolverError
from kanlab.pde.singular_points import find_holes
from kanlab.pde.slices import append_coordinates

PROBLEMS = ROOT / "tests" / "phase_change"
SLAB = {"domain": {"x": [0, 1], "t": [0, 1]}, "boundary": {"x_min": 1, "x_max": -1}, "initial": -1}


@pytest.mark.parametrize(
    ("name", "accuracy"),
    [("two_phase", 1e-3), ("melting_cylinder", 1e-2), ("line_source", 1e-2)],
)
def test_the_enthalpy_methods_uncertainty_covers_its_true_error(name, accuracy):
    problem = ComponentFactory(compose_test_config(f"problem={name}")).problem
    reference = solve_phase_reference(problem.problem_data, accuracy)
    domain = problem.problem_data.domain
    exact = average_in_time(
        domain, partial(domain.coordinates.evaluate, problem.exact), reference.points
    )
    assert (
        reference.compute_norm(reference.values - exact)
        < reference.uncertainty
        < accuracy * reference.error_scale
    )


def test_the_enthalpy_method_is_of_nearly_second_order():
    problem = ComponentFactory(compose_test_config("problem=two_phase")).problem
    data, errors = problem.problem_data, []
    for count in (32, 256):
        solver = EnthalpySolver(
            data.rescaled, create_mesh(data.rescaled.domain.space, count), Monitor()
        )
        points = data.mean.scaling.unscale_points(append_coordinates(solver.points, [1]))
        exact = average_in_time(
            data.domain, partial(data.domain.coordinates.evaluate, problem.exact), points
        )
        errors.append(
            np.std(data.mean.scaling.unscale_values(solver.solve(2 * count)[-1].values) - exact)
        )
    assert errors[1] < errors[0] / 8**1.6


def test_a_pipe_is_found_as_a_hole_and_its_shell_is_not():
    data = ComponentFactory(compose_test_config("problem=line_source")).problem.problem_data
    (hole,) = find_holes(data.rescaled.domain)
    np.testing.assert_allclose([*hole.centre, hole.size], [0.5, 0.5, 0.2 / 6], atol=1e-3)


@pytest.mark.slow
def test_ice_melts_away_when_and_where_two_travelling_waves_meet():
    """Each front moves at a speed of 1, from 0.1 and from 0.7, until t = 0.3."""
    problem = {
        "defaults": ["phase_change", "_self_"],
        "domain": {"x": [0, 1], "t": [0, 0.4]},
        "let": {"wave": "max(exp(t - 0.3 + abs(x - 0.4)) - 1, 0)"},
        "solid": None,
        "boundary": "wave",
        "initial": "wave",
    }
    (event,) = kanlab.create_module(problem).method.guess.events
    np.testing.assert_allclose([*event.centre, event.time], [0.4, 0.75], atol=2e-3)
    solution = kanlab.solve_problem(problem, ["steps=70"])
    assert solution.result["status"] == "ok" and "vanishes" in solution.result["notes"][0]
    np.testing.assert_allclose(solution.get_front(t=0.2), [[0.3], [0.5]], atol=1e-3)
    assert solution.get_front(t=0.35).size == 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fronts_that_merge_are_named_as_the_cause_of_a_failure():
    problem = {
        "defaults": ["phase_change", "_self_"],
        "domain": {"x": [-1, 1], "y": [-0.7, 0.7], "t": [0, 0.25]},
        "region": "(abs(x) - 0.4)**2 + y**2 > 0.15**2",
        "solid": None,
        "latent_heat": 3,
        "boundary": {"region": 1, "x_min": 0, "x_max": 0, "y_min": 0, "y_max": 0},
        "initial": 0,
    }
    overrides = ["steps=1", "model.width=2", "tolerance=0.05", "front_tolerance=0.03"]
    result = kanlab.solve_problem(problem, overrides).result
    assert result["status"] == "unconverged" and "merge or split" in result["reason"]


def test_an_unstable_front_has_no_reference():
    data = ComponentFactory(compose_test_config("problem=frank_disk")).problem.problem_data
    with pytest.raises(ReferenceSolverError, match="unstable"):
        solve_phase_reference(data, 1e-2)


def test_the_exact_solution_balances_its_energy_and_a_wrong_latent_heat_does_not():
    for latent_heat, limits in ((1, (0, 1e-3)), (2, (0.1, 1))):
        problem = ComponentFactory(
            compose_test_config("problem=two_phase", f"problem.latent_heat={latent_heat}")
        ).problem

        def evaluate(points, problem=problem):
            return problem.problem_data.domain.coordinates.evaluate(problem.exact, points)

        balance = compute_balance(problem.problem_data, evaluate, lambda x: evaluate(x) > 0)
        assert limits[0] < balance.compute_imbalance(latent_heat) < limits[1]
    np.testing.assert_allclose(
        balance.liquid_volumes, 0.81502 * np.sqrt(2 * balance.times), atol=3e-4
    )


def test_a_lake_freezes_from_no_thickness_as_neumann_found(tmp_path):
    config = compose_test_config(
        "problem=lake",
        "problem.domain.x=[0,1]",
        "steps=30",
        "method.points=400",
        "figures=all",
        search=PROBLEMS,
    )
    result, ice, water = run_single_seed(config, tmp_path), 2.2 / 1.9e6, 0.6 / 4.2e6

    def compute_excess_heat(rate):
        out = 2.2 * 10 * np.exp(-(rate**2) / ice) / special.erf(rate / ice**0.5) / ice**0.5
        return (
            out
            - 0.6 * 4 / special.erfcx(rate / water**0.5) / water**0.5
            - 3.06e8 * rate * np.pi**0.5
        )

    expected = 2 * optimize.brentq(compute_excess_heat, 1e-6, 1e-3) * 86400**0.5
    assert result["status"] == "ok" and result["metrics"]["energy_imbalance"] < 0.01
    assert kanlab.load(tmp_path).get_front(t=86400) == pytest.approx(
        np.array([[expected]]), rel=2e-3
    )
    assert {"balance.csv", "front.csv", "balance.png", "solution.png"} < {
        path.name for path in tmp_path.rglob("*")
    }
    field = np.load(next(tmp_path.rglob("field.npz")))
    depths, is_liquid = field["axis_x"], field["liquid"][:, -1]
    is_far = abs(depths - expected) > 0.01 * expected
    assert np.array_equal(is_liquid[is_far], depths[is_far] > expected)


def test_a_seed_does_not_depend_on_its_stack():
    config = compose_test_config(
        "problem=inverse_conductivity",
        "problem.noise=0.01",
        "model.width=2",
        "method.points=100",
        "steps=14",
    )
    np.testing.assert_allclose(
        get_weights(train_loop(config, [3, 1]), 1), get_weights(train_loop(config, [1])), atol=1e-6
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"liquid": None, "solid": None}, "both null"),
        ({"solid": None}, "solid is null, but .* is not the melting point"),
        ({"liquid": {"conductivity": 0}}, "liquid.conductivity=0.0: give a number above 0"),
        ({"liquid": {"conductivity": "1 + x"}}, "not a finite constant"),
        ({"liquid": {"conductivty": 2}}, "conductivity"),
        ({"initial_liquid": "x"}, "no condition"),
        ({"boundary": {"x_min": 1}}, "x_max has neither a value nor a flux"),
        ({"domain": {"x": [0, 1]}}, "Give t"),
    ],
)
def test_an_ill_posed_problem_is_rejected_with_its_cause(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ComponentFactory(
            compose_own_problem(tmp_path, "phase_change", **SLAB | keys)
        ).problem.validate()


@pytest.mark.parametrize(
    "path", sorted(PROBLEMS.glob("problem/*.yaml")), ids=lambda path: path.stem
)
def test_each_unseen_problem_passes_its_checks(path, monkeypatch):
    monkeypatch.chdir(PROBLEMS)
    ComponentFactory(
        compose_test_config(f"problem={path.stem}", search=PROBLEMS)
    ).problem.validate()
