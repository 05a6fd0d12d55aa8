"""Results that a release has stored must open in every later one. Never write them again.

Each `predictions.npz` holds fixed points and the values that the storing release returned there.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, compose_test_config, compute_relative_error, read_results

import kanlab
from kanlab.config.registry import COMPONENTS
from kanlab.config.schema import get_essential_settings
from kanlab.core.solution import restore_solution
from kanlab.expressions.graph import compile_program
from kanlab.expressions.parser import Scope
from kanlab.report.summary import write_summary
from kanlab.support import files

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize(
    "path", sorted(STORED.rglob("predictions.npz")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_stored_solution_reproduces_its_predictions(path):
    with np.load(path) as stored:
        points, expected = stored["points"], stored["values"]
    # The rounding error of float32 depends on the processor, and exceeds 1e-8.
    tolerance = 1e-8 if expected.dtype == np.float64 else 1e-6
    np.testing.assert_allclose(
        kanlab.load(path.parent)(points), expected, rtol=0, atol=tolerance * np.abs(expected).max()
    )


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("plop_1d", [0], [2]), ("melting", [0, 0.5], [0.8, 1]), ("duffing", [-1, -1], [1, 1])],
)
def test_a_stored_solution_is_still_the_solution(name, low, high):
    for directory in [*STORED.glob(f"*/{name}-*")] or pytest.fail("no stored result"):
        solution = kanlab.load(directory)
        problem = solution.result["config"]["problem"]
        scope = Scope("names", solution.columns, problem["let"])
        exact = scope.parse("exact", problem.get("exact") or problem["truth"]["v"])
        points = np.random.default_rng(0).uniform(low, high, (200, len(low)))
        expected = compile_program((exact,), solution.columns)(points)
        assert compute_relative_error(solution(points).ravel(), expected.ravel()) < 1e-3


@pytest.mark.parametrize("directory", sorted(STORED.glob("format_*")), ids=lambda path: path.name)
def test_stored_results_are_summarised_whole(directory, tmp_path):
    rows = write_summary([directory], tmp_path).tables["runs"].rows
    assert len(rows) == len(read_results(directory))


@pytest.mark.parametrize("name", ["obstacle_jump", "stefan_resnet_sudden_start", "shooting_kan"])
def test_format_2_needs_no_problem_method_or_config(name, tmp_path, monkeypatch):
    directory = shutil.copytree(STORED / "format_2" / name, tmp_path / name)
    result = json.loads((directory / "result.json").read_text())
    (directory / "result.json").write_text(json.dumps(result | {"config": {}}))
    for group in ("problem", "method"):
        monkeypatch.setitem(COMPONENTS, group, {})
    with np.load(directory / "predictions.npz") as stored:
        actual = kanlab.load(directory)(stored["points"])
        np.testing.assert_allclose(actual, stored["values"], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("operation", ["save", "load", "__getattribute__"])
def test_a_stored_formula_cannot_name_another_function(operation):
    arrays = files.read_arrays(STORED / "format_2" / "obstacle_jump" / "weights.npz")
    manifest = json.loads(arrays["manifest"].tobytes())
    next(node for node in manifest["nodes"] if node[0] == "mul")[0] = operation
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with pytest.raises(KeyError, match=operation):
        restore_solution(arrays)


@pytest.mark.parametrize("experiment", ["paper_stefan", "paper_eop_released"])
def test_a_format_1_preset_is_the_same_experiment_as_todays(experiment):
    stored = read_results(STORED / "format_1" / experiment)[0]["config"]
    expected = compose_test_config(f"experiment={experiment}")
    migrated = get_essential_settings(stored)
    assert migrated["choices"] == get_essential_settings(expected)["choices"]
    assert migrated["method"].keys() == expected["method"].keys()
    assert migrated["method"]["_target_"] == expected["method"]["_target_"]
