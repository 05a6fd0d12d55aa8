"""`problem.tables`: interpolation, bounds, messages, and solutions that outlive their files."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import compose_own_problem, read_results, run_single_seed

import kanlab
from kanlab.expressions.graph import compile_program
from kanlab.expressions.intervals import compute_bounds
from kanlab.factory import ComponentFactory
from kanlab.pde.tables import read_table
from kanlab.sweep.driver import run_single

RNG = np.random.default_rng(0)


def compute_height(x, y):
    return np.sin(2 * x + 1) * np.exp(y)


def create_grid_table(count):
    x, y = (a.ravel() for a in np.meshgrid(*[np.linspace(0, 1, count)] * 2))
    return pd.DataFrame({"x": x, "y": y, "h": compute_height(x, y)})


def read_formula(table, directory):
    table.to_csv(directory / "h.csv", index=False)
    return read_table("h", directory / "h.csv", ["x", "y"], {}).formula


def evaluate(formula, points):
    return compile_program((formula,), ("x", "y"))(points)[:, 0]


def test_a_grid_is_interpolated_to_fourth_order_in_any_row_order(tmp_path):
    points, errors = RNG.random((2000, 2)), []
    for count in (11, 41):
        formula = read_formula(create_grid_table(count).sample(frac=1, random_state=0), tmp_path)
        errors.append(abs(evaluate(formula, points) - compute_height(*points.T)).max())
    assert np.log2(errors[0] / errors[1]) / 2 > 3.6
    curvature = evaluate(formula.derivative("x").derivative("x"), points)
    np.testing.assert_allclose(curvature, -4 * compute_height(*points.T), atol=0.05)
    assert np.isnan(evaluate(formula, np.array([[1.01, 0.5], [0.5, np.nan]]))).all()


@pytest.mark.parametrize("count", [600, 4000])
def test_scattered_points_are_interpolated(count, tmp_path):
    x, y = np.random.default_rng(count).uniform(-0.05, 1.05, (2, count))
    formula = read_formula(pd.DataFrame({"y": y, "x": x, "h": compute_height(x, y)}), tmp_path)
    points = RNG.random((2000, 2))
    np.testing.assert_allclose(evaluate(formula, points), compute_height(*points.T), atol=5e-3)


@pytest.mark.parametrize("seed", range(3))
def test_steps_do_not_overshoot(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x, levels = np.sort(rng.random(15)), rng.uniform(0.01, 100, 5).repeat(3)
    formula = read_formula(pd.DataFrame({"x": x, "h": levels}), tmp_path)
    values = evaluate(formula, np.linspace([x[0], 0], [x[-1], 0], 5000))
    assert levels.min() - 1e-9 < values.min() and values.max() < levels.max() + 1e-9
    np.testing.assert_allclose(evaluate(formula, np.column_stack([x, x])), levels)


@pytest.mark.parametrize("width", [0.5, 0.03, 1e-4])
def test_bounds_enclose_the_values_and_shrink(width, tmp_path):
    formula = read_formula(create_grid_table(12).assign(h=RNG.normal(size=144)), tmp_path)
    formulas, low = [formula, formula.derivative("y")], RNG.uniform(0, 1 - width, (300, 2))
    bounds = compute_bounds(formulas, ("x", "y"), low, low + width)[0]
    for part, (lower, upper) in zip(formulas, bounds, strict=True):
        values = np.array([evaluate(part, low + width * shift) for shift in RNG.random((30, 2))])
        assert (lower <= values + 1e-12).all() and (values <= upper + 1e-12).all()
    assert (bounds[0].high - bounds[0].low).max() < 500 * width


def test_a_stored_solution_needs_no_file_and_the_content_names_the_run(tmp_path):
    path, x = tmp_path / "floor.csv", np.linspace(0, 1, 9)
    keys = {"domain": {"x": [0, 1]}, "tables": {"floor": str(path)}, "lower": "floor"}
    keys |= {"columns": {"x": "position"}, "source": -32}
    config = compose_own_problem(tmp_path, "obstacle", "steps=60", **keys)
    for depth in (1, 0.25):
        table = pd.DataFrame({"Position (m)": x, "Floor (m)": -depth + 0 * x})
        table.to_csv(path, sep=";", decimal=",", index=False)
        run_single(config, tmp_path / "run", "kanlab")
    path.unlink()
    assert [result["status"] for result in read_results(tmp_path / "run")] == ["ok"] * 2
    solutions = map(kanlab.load, (tmp_path / "run").glob("*/seed_0"))
    for solution, depth in zip(sorted(solutions, key=lambda u: u([[0.5]])), (1, 0.25), strict=True):
        expected = 16 * (abs(x - 0.5) - 0.5 + depth**0.5 / 4).clip(0) ** 2 - depth
        np.testing.assert_allclose(solution(x[:, None]), expected, atol=1e-4)
    exported = solution.export_module()(torch.tensor(x[:, None]))
    np.testing.assert_allclose(exported, solution(x[:, None]), atol=1e-12)


def test_a_wall_history_drives_a_stefan_problem(tmp_path):
    times = np.linspace(0, 1, 21)
    pd.DataFrame({"Time": times, "wall": np.expm1(times + 0.2)}).to_csv(tmp_path / "wall.csv")
    keys = {
        "domain": {"x": [0, 2], "t": [0, 1]},
        "tables": {"wall": str(tmp_path / "wall.csv")},
        "boundary": "wall",
        "initial": "exp(0.2 - x) - 1",
        "initial_front": 0.2,
        "exact": "exp(t + 0.2 - x) - 1",
        "exact_front": "t + 0.2",
    }
    config = compose_own_problem(tmp_path, "stefan", "steps=40", **keys)
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "ok" and result["metrics"]["rel_l2"] < 1e-4


GRID = create_grid_table(11)
IS_IN_DISC = (GRID.x - 0.5) ** 2 + (GRID.y - 0.5) ** 2 < 0.2501
SCATTERED = pd.DataFrame(RNG.random((3000, 3)), columns=["x", "y", "h"])
RECORD = pd.DataFrame({"x": np.linspace(0, 1, 201)}).eval("h = x")


def validate_table(table, directory, **keys):
    table.to_csv(directory / "h.csv", index=False)
    keys = {"domain": {"x": [0, 1], "y": [0, 1]}, "source": "h"} | keys
    config = compose_own_problem(
        directory, "obstacle", tables={"h": str(directory / "h.csv")}, **keys
    )
    problem = ComponentFactory(config).problem
    problem.validate()
    return problem.describe_inputs()[0]


def test_data_are_needed_only_where_they_are_used(tmp_path):
    region = "(x - 0.5)**2 + (y - 0.5)**2 < 0.24"
    assert "grid of 11 x 11" in validate_table(GRID[IS_IN_DISC], tmp_path, region=region)
    source = "where(x < 0.5, h, 0)"
    assert "grid of 6 x 11" in validate_table(GRID[GRID.x < 0.55], tmp_path, source=source)


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (GRID.drop(index=25), {}, "a gap inside the domain, with no value at x = 0.3, y = 0.2"),
        (GRID.assign(h=GRID.h.mask(GRID.index == 25)), {}, "no value at x = 0.3, y = 0.2"),
        (GRID[GRID.x < 0.85], {}, r"no data at x = 0\.[89].*span x = 0 to 0.8 and y = 0 to 1"),
        (
            GRID[GRID.x < 0.85],
            {"source": 0, "boundary": {"x_min": 0, "x_max": "h", "y_min": 0, "y_max": 0}},
            "no data at x = 1",
        ),
        (SCATTERED.query("(x - 0.5)**2 + (y - 0.5)**2 > 0.04"), {}, r"no data at x = 0\.[3-6]"),
        (RECORD.query("x < 0.301 or x > 0.699"), {}, "a gap .* x = 0.5"),
        (GRID.rename(columns={"y": "north"}), {}, "lines 2 and 13 .* If north is a coordinate"),
        (GRID.rename(columns={"h": "z"}), {}, "has no column 'h'"),
        (GRID.assign(x=GRID.x.mask(GRID.index == 3)), {}, "line 5 lacks a coordinate"),
        (GRID[GRID.y == 0], {}, "two or more values of y"),
        (GRID[GRID.x == GRID.y], {}, "do not span x and y"),
        (GRID, {"columns": {"hh": "h"}}, "problem.columns.hh: no table has that variable"),
        (GRID, {"let": {"h": 1}}, "already taken"),
    ],
)
def test_bad_tables_are_rejected_by_name(table, keys, message, tmp_path):
    with pytest.raises(kanlab.UserError, match=message):
        validate_table(table, tmp_path, **keys)
