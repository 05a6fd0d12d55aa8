"""The parts of discovery, each against an independent calculation."""

import numpy as np
import pytest
from helpers import compute_relative_error, evaluate_formula
from scipy.linalg import expm

from kanlab.expressions.parser import Scope
from kanlab.ode.chain import Chain, Discretisation
from kanlab.ode.formatting import format_sum, substitute_constants
from kanlab.ode.inputs import Interpolation, interpolate_inputs
from kanlab.ode.radau import linearize_steps
from kanlab.ode.runs import FOLD_COUNT, Run, split_runs
from kanlab.ode.selection import Candidates, SubsetSearch
from kanlab.ode.smoother import Estimate, LinearisedChain, Noise

MATRIX = np.array([[0, 1], [-2, -0.3]])


def create_run(times, states):
    return Run(times, states, np.empty((len(times), 0)), np.arange(len(times)))


def compute_transition(matrix, step):
    states, jacobians = np.zeros((1, 3, 2)), np.tile(matrix, (1, 3, 1, 1)).astype(float)
    return linearize_steps(np.array([step]), states, states, jacobians)[1][0, -2:]


def test_the_collocation_step_has_order_5_and_damps_stiff_modes():
    errors = [
        compute_relative_error(
            np.linalg.matrix_power(compute_transition(MATRIX, 1 / n), n), expm(MATRIX)
        )
        for n in (5, 10)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.15)
    assert abs(compute_transition(-1e8 * np.eye(2), 1.0)).max() < 1e-7


def test_the_smoother_agrees_with_the_dense_gaussian_model():
    rng, count = np.random.default_rng(0), 12
    times, measurements = rng.uniform(0.02, 0.06, count).cumsum(), rng.normal(size=(count, 2))
    measurements[rng.random(measurements.shape) < 0.3] = np.nan
    chain = Chain([create_run(times, measurements)], Discretisation(1, np.ones(2), ()))
    noise = Noise(np.array([3.0, 8.0]), np.array([0.2, 0.5]), np.zeros(2))
    estimate = Estimate(np.zeros((count, 3, 2)), noise)
    linearised = LinearisedChain(
        chain, estimate, np.zeros((3 * count, 2)), np.tile(MATRIX, (3 * count, 1, 1))
    )
    # The states are linear in the initial state and in one constant force for each step.
    mapping = np.zeros((count, 2, 2 * count))
    mapping[0, :, :2] = np.eye(2)
    for n, step in enumerate(np.diff(times), 1):
        mapping[n] = expm(step * MATRIX) @ mapping[n - 1]
        mapping[n, :, 2 * n : 2 * n + 2] = np.linalg.solve(MATRIX, expm(step * MATRIX) - np.eye(2))
    mapping, is_measured = mapping.reshape(2 * count, -1), np.isfinite(measurements.ravel())
    prior = mapping * np.hstack([chain.priors, np.tile(noise.process, count - 1)]) @ mapping.T
    covariance = (prior + np.diag(np.tile(noise.constant, count)))[is_measured][:, is_measured]
    weights = np.linalg.solve(covariance, measurements.ravel()[is_measured])
    unchanged = np.zeros((3 * count, 2))
    np.testing.assert_allclose(
        linearised.smooth(unchanged)[0].ravel(), prior[:, is_measured] @ weights, atol=1e-7
    )
    assert np.square(linearised.compute_residuals(unchanged)).sum() == pytest.approx(
        measurements.ravel()[is_measured] @ weights
    )
    assert linearised.compute_log_determinant() == pytest.approx(np.linalg.slogdet(covariance)[1])


@pytest.mark.parametrize("seed", range(5))
def test_subset_selection_finds_planted_columns(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(60, 12)) + rng.normal(size=(60, 1))
    planted = rng.choice(12, 3, replace=False)
    target = matrix[:, planted].sum(1) + 0.01 * rng.normal(size=60)
    candidates = Candidates(
        target, matrix, matrix[:, :0], np.arange(0), np.full(12, 10.0), np.arange(12)
    )
    search = SubsetSearch(candidates, 60, 1e-12)
    search.search(list(range(12)), frozenset(), 8)
    assert search.rank(1, 8) == [set(planted)]


@pytest.mark.parametrize("fold", range(FOLD_COUNT))
def test_a_fifth_of_the_samples_is_held_out(fold):
    runs = [create_run(np.arange(n) + 1000.0 * n, np.zeros((n, 1))) for n in (50, 40, 99, 100, 161)]
    training, validation = split_runs(runs, fold)
    trained = np.hstack([run.times for run in training])
    tested = np.hstack([run.times[1:] for run in validation])
    assert len({*trained, *tested}) == len(trained) + len(tested) >= 450 - len(runs)
    assert 0.18 < len(tested) / 450 < 0.22


@pytest.mark.parametrize("interpolation", Interpolation)
def test_an_interpolation_reproduces_polynomials_of_its_degree(interpolation):
    rng = np.random.default_rng(0)
    times, polynomial = (
        np.sort(rng.random(20)),
        np.poly1d(rng.normal(size=interpolation.degree + 1)),
    )
    values, probes = polynomial(times), np.linspace(times[0], times[-1], 50)
    values[7] = np.nan
    function = interpolate_inputs(times, values[:, None], [interpolation])
    np.testing.assert_allclose(function(probes)[:, 0], polynomial(probes), atol=1e-9)


def test_a_printed_formula_means_what_its_coefficients_say():
    library = ["1", "x + v", "x/v", "-x", "x > v", "x**2*v", "exp(k*x)*(v - k)*k**2"]
    coefficients = np.array([-1, 2, 3, -4, 5, 1e-7, -6])
    scope, points = Scope("", "xv", {"k": -0.5}), np.array([[1.5, 0.5], [-2, 3]])
    terms = [substitute_constants(text, {"k": "-0.5"}) for text in library]
    printed = Scope("", "xv", {}).parse(
        "", format_sum(list(zip(map(str, coefficients), terms, strict=True)))
    )
    expected = coefficients @ [
        evaluate_formula(scope.parse("", text), "xv", points) for text in library
    ]
    assert evaluate_formula(printed, "xv", points) == pytest.approx(expected, rel=1e-12)
