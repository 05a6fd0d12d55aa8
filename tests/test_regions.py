"""Curved and re-entrant domains: their conditions, their files and their messages."""

import meshio
import numpy as np
import pytest
from helpers import (
    compose_own_problem,
    compose_test_config,
    get_weights,
    run_single_seed,
    train_loop,
)

import kanlab
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory

SQUARE = {"x": [-1, 1], "y": [-1, 1]}
DISC = "x**2 + y**2 < 1"


def read_mesh(directory, name):
    mesh = meshio.read(next(directory.rglob(name)))
    return mesh, mesh.points[mesh.cells[0].data]


def test_a_round_bar_is_solved_by_the_network_and_its_files_follow_the_region(tmp_path):
    result = run_single_seed(compose_test_config("problem=disk_torsion", "figures=all"), tmp_path)
    assert result["status"] == "ok" and result["metrics"]["rel_l2"] < 2e-6
    assert "local_terms" not in result and len(list(tmp_path.rglob("*.png"))) == 6
    solution = kanlab.load(tmp_path)
    assert solution([[0.6, 0.8], [0.8, 0.8]]) == pytest.approx([0, np.nan], abs=1e-5, nan_ok=True)
    mesh, triangles = read_mesh(tmp_path, "field.vtk")
    sides = triangles[:, 1:, :2] - triangles[:, :1, :2]
    assert abs(np.linalg.det(sides)).sum() / 2 == pytest.approx(np.pi, rel=1e-3)
    np.testing.assert_allclose(mesh.point_data["u"], mesh.point_data["exact"], atol=1e-5)
    assert np.isnan(np.load(next(tmp_path.rglob("field.npz")))["u"][0, 0])
    mesh, segments = read_mesh(tmp_path, "front.vtk")
    radius = np.linalg.norm(mesh.points, axis=1).mean()
    length = np.linalg.norm(np.diff(segments, axis=1), axis=2).sum()
    assert length == pytest.approx(2 * np.pi * radius, rel=1e-3)


def test_a_pipe_with_a_convective_wall_needs_no_obstacle(tmp_path):
    keys = {
        "region": {"bore": "x**2 + y**2 > 0.25", "skin": DISC},
        "boundary": {"bore": 400},
        "flux": {"skin": "-2*(u - 300)"},
        "exact": "400 - 100*log(2*sqrt(x**2 + y**2))/(log(2) + 0.5)",
    }
    config = compose_own_problem(tmp_path, "obstacle", "steps=80", domain=SQUARE, **keys)
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "ok" and result["metrics"]["nrmse"] < 2e-4
    assert not len(kanlab.load(tmp_path / "run").get_front())


@pytest.mark.parametrize("names", ["x", "xy"])
def test_every_figure_is_drawn_without_an_obstacle_or_an_exact_solution(names, tmp_path, capsys):
    keys = {"domain": {name: [-1, 1] for name in names}, "region": "abs(x) > 0.2", "source": 1}
    config = compose_own_problem(
        tmp_path, "obstacle", "method=finite_element", "figures=all", **keys
    )
    assert run_single_seed(config, tmp_path / "run")["status"] == "ok"
    assert "could not be drawn" not in capsys.readouterr().err
    assert {"solution", "error", "points"} <= {path.stem for path in tmp_path.rglob("*.png")}


@pytest.mark.slow
def test_a_front_in_a_ball_is_a_closed_surface(tmp_path):
    overrides = "method=finite_element", "tolerance=0.02", "front_tolerance=0.05", "figures=all"
    keys = {
        "domain": SQUARE | {"z": [-1, 1]},
        "let": {"r": "sqrt(x**2 + y**2 + z**2)", "outer": "r**2 + 0.25/r - 0.75"},
        "region": "r < 1",
        "source": -6,
        "lower": 0,
        "boundary": 0.5,
        "exact": "where(r > 0.5, outer, 0)",
    }
    config = compose_own_problem(tmp_path, "obstacle", *overrides, "steps=20", **keys)
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "ok" and any(tmp_path.rglob("slices.png"))
    assert result["metrics"]["contact_size"] == pytest.approx(np.pi / 6, rel=0.1)
    _, triangles = read_mesh(tmp_path, "front.vtk")
    # By the divergence theorem. A hole or a reversed triangle would change it.
    assert np.linalg.det(triangles + 1).sum() / 6 == pytest.approx(np.pi / 6, rel=0.1)


@pytest.mark.parametrize("region", [DISC, "x < 0 or y > 0"])
def test_only_values_on_the_boundary_reach_training(region, tmp_path):
    def train(boundary):
        overrides = "steps=4", "model.width=3", "method.points=300"
        keys = {"domain": SQUARE, "region": region, "lower": -9, "boundary": boundary}
        return get_weights(
            train_loop(compose_own_problem(tmp_path, "obstacle", *overrides, **keys))
        )

    elsewhere = "(x + 0.4)**2 + (y - 0.3)**2 < 0.04 or (x > 0.8 and y < -0.8)"
    np.testing.assert_allclose(train(f"where({elsewhere}, 7, x*y)"), train("x*y"), atol=1e-9)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"region": "x**2 + y**2 - 1"}, "is no condition"),
        ({"region": "x**2 + y**2 < -1"}, "fills 0.00% of problem.domain"),
        ({"region": {"x_min": DISC}}, "a face of the box has that name"),
        ({"region": DISC, "flux": {"x_min": 0}}, "x_min has no effect"),
        ({"region": "x < y", "boundary": {"x_min": 0, "y_max": 0}}, "region has neither"),
        ({"region": DISC, "boundary": "1/(x > 0)"}, "on region it is not finite"),
        ({"region": "y > x/2", "periodic": ["x"]}, "x_min has no opposite point"),
        ({"region": DISC, "lower": 1}, "on region it is below the obstacle"),
        ({"region": DISC, "source": 1, "flux": {"region": 0}}, "no single solution"),
        (
            {"region": "abs(x) > 0.3", "boundary": {"x_min": 0}, "source": 1}
            | {"flux": dict.fromkeys(["x_max", "y_min", "y_max", "region"], 0)},
            r"near x = (0\.|1).*no single solution",
        ),
    ],
)
def test_bad_regions_are_rejected_by_name(keys, message, tmp_path):
    config = compose_own_problem(tmp_path, "obstacle", domain=SQUARE, **keys)
    with pytest.raises(kanlab.UserError, match=message):
        ComponentFactory(config).problem.validate()


def test_a_region_with_too_many_tiny_holes_is_rejected(tmp_path):
    keys = {"domain": {"x": [0, 1], "y": [0, 1]}, "region": "sin(201*x) + sin(203*y) < 1.999999"}
    with pytest.raises(UserError, match="a hole could be missed"):
        ComponentFactory(compose_own_problem(tmp_path, "obstacle", **keys))
