"""Local terms: when they are added, what they achieve, and what they must not depend on."""

import numpy as np
import pytest
import torch
from helpers import (
    CASES,
    compose_own_problem,
    compose_test_config,
    read_results,
    run_single_seed,
)

import kanlab
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain
from kanlab.numerics.jet import Channels, evaluate_formula_jet
from kanlab.pde.gaussian_terms import GaussianTerms
from kanlab.pde.lift import derive_scaled_inputs
from kanlab.sweep.driver import run_single

# A string over forty humps, which are about as wide as the cells of the first mesh.
ARCS = {"domain": {"x": [0, 1]}, "lower": "sin(pi*x)*sin(40*pi*x)**2", "boundary": 0}


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_gaussian_terms_match_their_sum_under_autograd(dimension):
    domain = Domain(Coordinates.create("xyz"[:dimension]), ((0, 1), (1, 3), (0, 1))[:dimension])
    points = torch.tensor(domain.sample_fixed_points(40))
    terms = GaussianTerms.cover_points(domain, points.numpy(), 0.4)
    coefficients = torch.tensor(np.random.default_rng(0).normal(size=terms.size))
    terms.coefficients.copy_(coefficients)
    starts, steps, _ = torch.tensor(terms.axes, dtype=torch.float64).T
    low, size = torch.tensor(domain.low), torch.tensor(domain.size)
    centres = low + size * (starts + steps * terms.indices + 1) / 2

    def compute_sum(point):
        return (-(point - centres).square().sum(1) / 0.8**2).exp() @ coefficients

    channels = Channels.laplacian(dimension)
    inputs = evaluate_formula_jet(
        derive_scaled_inputs(domain), domain.names, points[None], channels
    )
    actual = terms(inputs)
    torch.testing.assert_close(actual.value[0, :, 0], torch.vmap(compute_sum)(points))
    laplacians = torch.vmap(lambda p: torch.func.jacrev(torch.func.jacrev(compute_sum))(p).trace())
    torch.testing.assert_close(actual.second[0, :, 0, 0], laplacians(points))
    cotangent, rows = torch.ones_like(actual.data), points.new_zeros(1, 40, terms.size)
    terms.add_jacobian(inputs, cotangent, rows)
    torch.testing.assert_close(rows @ coefficients, actual.data.sum((2, 3)))


@pytest.mark.slow
def test_a_tight_tolerance_is_met_by_gaussian_terms(tmp_path):
    overrides = "problem=shell", "model.width=3", "steps=110", "tolerance=1e-7"
    result = run_single_seed(compose_test_config(*overrides), tmp_path)
    assert result["status"] == "ok" and result["local_terms"]["kind"] == "gaussian"
    assert result["metrics"]["network_nrmse"] > 10 * result["metrics"]["nrmse"]
    assert result["parameters"] > result["local_terms"]["count"]
    solution, points = kanlab.load(tmp_path), np.random.default_rng(0).random((20, 2))
    np.testing.assert_allclose(solution.export_module()(torch.tensor(points)), solution(points))


@pytest.mark.slow
def test_a_pin_is_resolved_and_the_stored_solution_is_whole(tmp_path):
    result = run_single_seed(
        compose_test_config("problem=pin", "steps=120", search=CASES), tmp_path
    )
    assert result["status"] == "ok" and result["local_terms"]["kind"] == "finite_element"
    assert result["metrics"]["network_nrmse"] > 0.1 and "adapt=false" in " ".join(result["notes"])
    solution, points = kanlab.load(tmp_path), np.random.default_rng(0).uniform(0.1, 0.9, (50, 2))
    assert solution([[0.3, 0.6]]) == pytest.approx([1])
    assert abs(solution.get_front() - [0.3, 0.6]).max() < 5e-3
    steps = 1e-7 * np.eye(2)
    differences = [(solution(points + step) - solution(points - step)) / 2e-7 for step in steps]
    np.testing.assert_allclose(solution.compute_gradient(points).T, differences, atol=1e-5)
    exported = torch.export.export(solution.export_module(), (torch.tensor(points),)).module()
    np.testing.assert_allclose(exported(torch.tensor(points)), solution(points), atol=1e-12)


def test_neither_the_stack_nor_exact_affects_what_is_added(tmp_path):
    values, points = [], np.linspace([0], [1], 300)
    for name, overrides in {"alone": ["seed=1"], "stacked": ["seed=[0,1]", "stack=2"]}.items():
        keys = ARCS | {"exact": "x" if name == "stacked" else None}
        config = compose_own_problem(tmp_path, "obstacle", "steps=80", *overrides, **keys)
        run_single(config, tmp_path / name, "kanlab")
        values.append(kanlab.load(next((tmp_path / name).rglob("seed_1")))(points))
    (result,) = read_results(tmp_path / "alone")
    assert result["status"] == "ok" and result["local_terms"]["refinements"] > 1
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize("override", ["adapt=false", "variant=size_100", "trainer.max_time=0.01"])
def test_nothing_is_added_at_a_fixed_size_or_after_a_time_limit(override, tmp_path):
    config = compose_own_problem(tmp_path, "obstacle", "steps=40", override, **ARCS)
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "unconverged" and "local_terms" not in result
