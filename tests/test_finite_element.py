"""The finite element solver against closed forms: its meshes, its order and its error estimate."""

import numpy as np
import pytest
from helpers import compose_own_problem, compose_test_config, compute_relative_error
from scipy.spatial import ConvexHull

import kanlab
from kanlab.factory import ComponentFactory
from kanlab.mesh.boundary import sample_boundary
from kanlab.mesh.mesh import create_mesh
from kanlab.mesh.quadrature import Quadrature
from kanlab.pde.obstacle.reference import solve_adaptively
from kanlab.pde.obstacle.refinement import solve_first_level
from kanlab.pde.reference import Monitor

SQUARE, CUBE = ({name: [-1, 1] for name in names} for names in ("xy", "xyz"))
RADIUS = {"r": "sqrt(x**2 + y**2)"}
DOME = "where(r <= a, 1 - r**2, 1 - a**2*(1 + 2*log(r/a)))"


def create_problem(directory, **keys):
    return ComponentFactory(compose_own_problem(directory, "obstacle", **keys)).problem


@pytest.mark.parametrize(
    ("domain", "region", "volume", "area"),
    [
        (SQUARE, "x**2 + y**2 < 1", np.pi, 2 * np.pi),
        (SQUARE, "x < 0 or y > 0", 3, 2),
        (SQUARE, "(x - 0.3)**2 + (y - 0.2)**2 > 1e-6", 4 - 1e-6 * np.pi, 2e-3 * np.pi),
        (SQUARE, "x**2 + y**2 > 1e-6", 4 - 1e-6 * np.pi, 2e-3 * np.pi),
        (SQUARE, "abs(x) + abs(y) < 0.9 and y > -0.3", 1.26, 1.2 + 2.4 * 2**0.5),
        (CUBE, "x**2 + y**2 + z**2 < 0.64", 4 / 3 * np.pi * 0.512, 4 * np.pi * 0.64),
    ],
    ids=["disc", "re-entrant corner", "tiny hole", "tiny hole on a vertex", "polygon", "ball"],
)
def test_a_mesh_has_the_regions_volume_and_boundary(domain, region, volume, area, tmp_path):
    domain = create_problem(tmp_path, domain=domain, region=region).problem_data.domain
    tolerance = 1e-4 if len(domain) == 2 else 1e-3
    mesh = create_mesh(domain, 300)
    assert Quadrature(mesh, 4).weights.sum() == pytest.approx(volume, rel=tolerance)
    points, normals, areas = sample_boundary(domain, "region")
    assert areas.sum() == pytest.approx(area, rel=tolerance)
    assert domain.is_in_region(points - 1e-7 * normals).all()
    assert not domain.is_in_region(points + 1e-7 * normals).any()


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        (
            {
                "region": {"hole": "r > 0.4", "rim": "r < 1"},
                "boundary": {"rim": "x"},
                "flux": {"hole": "x/0.4**3 - 1/0.4 + (x/0.16 + log(0.4) - u)"},
                "exact": "x/r**2 + log(r)",
            },
            2.6,
        ),
        (
            {
                "coefficient": "where(r < 0.5, 10, 1)*exp(x)",
                "source": "-exp(x)*(4 + 2*x)",
                "boundary": "r**2",
                "exact": "where(r < 0.5, r**2/10 + 0.225, r**2)",
            },
            2.6,
        ),
        (
            {
                "boundary": {"x_min": "exp(-1)*cos(y)"},
                "flux": {
                    "x_max": "2*exp(1)*cos(y) - u",
                    "y_min": "-tan(1)*u",
                    "y_max": "-tan(1)*u",
                },
                "exact": "exp(x)*cos(y)",
            },
            2.6,
        ),
        (
            {
                "periodic": ["x"],
                "boundary": {"y_min": "sin(pi*x + 1)*exp(pi)"},
                "flux": {"y_max": "-pi*u"},
                "exact": "sin(pi*x + 1)*exp(-pi*y)",
            },
            2.6,
        ),
        ({"lower": "1 - r**2", "boundary": DOME, "exact": DOME}, 1.7),
        (
            {
                "p": 3,
                "lower": "where(r <= 0.4, 1, -9)",
                "boundary": "1 + sqrt(0.4) - sqrt(r)",
                "exact": "min(1, 1 + sqrt(0.4) - sqrt(r))",
            },
            2.3,
        ),
        (
            {
                "periodic": ["x", "y"],
                "boundary": None,
                "source": "where(cos(pi*(x - 0.1)) < 0, 2*pi**2*cos(2*pi*(x - 0.1)), -12)",
                "lower": 0,
                "exact": "max(-cos(pi*(x - 0.1)), 0)**2",
            },
            1.7,
        ),
    ],
    ids=[
        "annulus with a convective hole",
        "round inclusion",
        "convective walls",
        "periodic strip",
        "dome",
        "round jump, p = 3",
        "torus with contact",
    ],
)
def test_the_order_of_convergence(keys, order, tmp_path):
    """It is 3 for a smooth solution, and at least 2 with a free boundary."""
    problem = create_problem(tmp_path, domain=SQUARE, let=RADIUS | {"a": 0.52}, **keys)
    data, monitor = problem.problem_data, Monitor()
    points = data.domain.sample_fixed_points(4000)
    exact, errors = data.domain.coordinates.evaluate(problem.exact, points), []
    levels = [solve_first_level(data.rescaled, None, 100, monitor)]
    for _ in range(2):
        levels.append(levels[-1].refine(np.full(len(levels[-1].mesh), 2), monitor))
    for level in levels:
        values = level.evaluate(data.scaling.scale_points(points))
        errors.append(compute_relative_error(data.scaling.unscale_values(values), exact))
    assert np.log2(errors[0] / errors[2]) / 2 > order


def test_the_reference_certifies_a_millionth_on_a_curved_domain():
    problem = ComponentFactory(compose_test_config("problem=disk_torsion")).problem
    reference = solve_adaptively(problem.problem_data, 1e-6)[0]
    exact = problem.problem_data.domain.coordinates.evaluate(problem.exact, reference.points)
    error = reference.compute_norm(reference.values - exact)
    assert error < reference.uncertainty < 1e-6 * reference.error_scale


def test_finite_elements_are_a_method_without_a_network():
    solution = kanlab.solve_problem("ellipse", ["method=finite_element"])
    result, (front,) = solution.result, solution.get_front_components()
    assert result["status"] == "ok" and result["metrics"]["nrmse"] < 1e-4
    assert result["steps"] == 0 and result["parameters"] == result["local_terms"]["count"]
    assert abs(np.hypot(*(front / [0.6, 0.3]).T) - 1).max() < 0.02
    with pytest.raises(kanlab.UserError, match="adapt=false"):
        kanlab.solve_problem("ellipse", ["method=finite_element", "adapt=false"])


@pytest.mark.parametrize("hump_count", [23, 40, 47, 61, 96, 130])
def test_no_hump_passes_between_the_samples(hump_count, tmp_path):
    """A string over an obstacle is its concave envelope."""
    lower = f"sin(pi*x)*sin({hump_count}*pi*x)**2"
    data = create_problem(tmp_path, domain={"x": [0, 1]}, lower=lower).problem_data
    x = np.linspace([0], [1], 400_001)
    graph = np.column_stack([x, data.domain.coordinates.evaluate(data.obstacles[1], x)])
    envelope = graph[np.sort(ConvexHull(graph).vertices)]
    for cell_count in (48, 61):
        reference = solve_adaptively(data, 1e-4, cell_count=cell_count)[0]
        errors = reference.values - np.interp(reference.points[:, 0], *envelope.T)
        assert reference.compute_norm(errors) < 2e-4 * reference.error_scale


@pytest.mark.parametrize(("key", "sign"), [("lower", 1), ("upper", -1)])
def test_an_unresolved_oscillation_counts_only_where_its_range_reaches_u(key, sign, tmp_path):
    def solve(amplitude):
        keys = {key: f"{amplitude}*sin(1e7*x)", "source": sign, "boundary": sign}
        data = create_problem(tmp_path, domain={"x": [-1, 1]}, **keys).problem_data
        return solve_first_level(data.rescaled, None, 48, Monitor()).contacts[0].penetrations

    assert not solve(0.999).any()
    assert solve("where(abs(x) < 0.5, 2, 0)").max() > 0


def test_a_front_on_a_jump_needs_few_refinements(tmp_path):
    keys = {"domain": {"x": [0, 1]}, "source": -1, "lower": "where(abs(x - 0.4) < 0.02, 0.3, -1)"}
    reference, level = solve_adaptively(create_problem(tmp_path, **keys).problem_data, 1e-6, 1e-4)
    assert np.sort(reference.fronts[0, :, 0]) == pytest.approx([0.38, 0.42])
    assert reference.front_uncertainty < 1e-4 and level.mesh.sizes.min() > 1e-7


def test_refinement_ends_at_the_smallest_cell_size(tmp_path):
    data = create_problem(tmp_path, domain={"x": [0, 1]}, source="x > 0.4137").problem_data
    mesh = create_mesh(data.domain, 8, [data.source])
    for _ in range(70):
        mesh = mesh.refine(abs(mesh.nodes[..., 0] - 0.4137).min(1) < 1e-12)
    assert mesh.background.lengths.min() > 1e-10


def test_a_small_cavity_is_part_of_the_boundary(tmp_path):
    region = "(x - 0.31)**2 + (y - 0.21)**2 + (z - 0.1)**2 > 0.02**2"
    data = create_problem(tmp_path, domain=CUBE, region=region).problem_data
    assert "region" in data.boundary
    area = sample_boundary(data.domain, "region").areas.sum()
    assert area == pytest.approx(4 * np.pi * 0.02**2, rel=1e-2)
