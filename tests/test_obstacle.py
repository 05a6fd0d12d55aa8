import csv
import io

import numpy as np
import pytest
import torch
from helpers import (
    compose_own_problem,
    compose_test_config,
    compute_relative_error,
    create_loop,
    get_weights,
    run_single_seed,
    train_loop,
)

import kanlab
from kanlab.errors import UserError
from kanlab.factory import ComponentFactory
from kanlab.numerics.jet import Channels, evaluate_formula_jet
from kanlab.pde.obstacle.reference import solve_adaptively
from kanlab.pde.obstacle.trial_solution import compute_p_laplacian

CATALOGUE = [
    *(
        [f"problem={name}"]
        for name in ("eop", "plop", "plop_1d", "plop_radial", "ball", "shell", "shell_3d", "wedge")
    ),
    ["problem=wedge", "problem.p=1.5"],
]
SQUARE = {"x": [0, 1], "y": [0, 1]}


@pytest.mark.parametrize("overrides", CATALOGUE, ids=" ".join)
def test_the_exact_solution_solves_the_problem_and_a_perturbed_one_does_not(overrides):
    problem = ComponentFactory(compose_test_config(*overrides)).problem
    problem_data = problem.problem_data
    domain = problem.problem_data.domain
    points = problem.problem_data.domain.sample_fixed_points(500)

    def compute_violation(u):
        jets = [
            evaluate_formula_jet(
                [f], domain.names, torch.tensor(points)[None], Channels.hessian(len(domain))
            )
            for f in (u, problem_data.coefficient)
        ]
        force = -compute_p_laplacian(*jets, problem_data.p)[
            0
        ].numpy() - domain.coordinates.evaluate(problem_data.source, points)
        return np.abs(
            np.minimum(force, domain.coordinates.evaluate(u - problem_data.obstacles[1], points))
        ).max()

    assert compute_violation(problem.exact) < 1e-8
    assert compute_violation(problem.exact + 0.01 * domain.derive_fraction(0) ** 2) > 1e-3
    for value, face in ((value, face) for face, value in problem_data.boundary.items()):
        assert (
            np.abs(
                domain.coordinates.evaluate(
                    value - problem.exact, domain.sample_fixed_points(20, face)
                )
            ).max()
            < 1e-12
        )


@pytest.mark.parametrize(
    "overrides",
    [pytest.param(o, marks=[pytest.mark.slow] * ("problem=shell_3d" in o)) for o in CATALOGUE],
    ids=" ".join,
)
def test_the_estimate_is_never_under_a_third_of_the_error(overrides):
    problem = ComponentFactory(compose_test_config(*overrides)).problem
    accuracy = 2e-4 if len(problem.problem_data.domain) < 3 else 8e-3
    actual = solve_adaptively(problem.problem_data, accuracy)[0]
    exact = problem.problem_data.domain.coordinates.evaluate(problem.exact, actual.points)
    # The worst case: a solution that errs exactly as the reference does.
    error = actual.compute_norm(actual.values - exact) / actual.compute_norm(exact)
    assert (
        error / 3 - 1e-11
        < actual.estimate_errors(actual.values)["estimated_rel_l2"]
        < 2.5 * accuracy
    )


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("mismatch", [False, True])
def test_boundary_values_hold_exactly_before_any_training(dimension, mismatch, tmp_path):
    names, smooth = "xyz"[:dimension], "sin(3*" + "*".join("xyz"[:dimension]) + " + x)"
    faces = [f"{name}_{end}" for name in names for end in ("min", "max")]
    boundary = {face: f"{smooth} + {k * mismatch}" for k, face in enumerate(faces)}
    config = compose_own_problem(
        tmp_path, "obstacle", domain={n: [1, 3] for n in names}, lower=-9, boundary=boundary
    )
    factory = ComponentFactory(config)
    problem_data, method = factory.problem.problem_data, factory.create_method([0])
    for face, value in problem_data.boundary.items():
        points = problem_data.domain.sample_fixed_points(50, face)
        actual = method.get_predictor()(torch.tensor(points)[None])[0]
        np.testing.assert_allclose(
            actual, problem_data.domain.coordinates.evaluate(value, points), atol=1e-12
        )


@pytest.mark.parametrize("base", [["problem=eop"], ["experiment=paper_eop"]], ids=str)
def test_neither_exact_nor_the_boundarys_interior_reaches_training(base):
    base = [*base, "steps=15", "model.width=3", "method.points=300"]
    plain = get_weights(train_loop(compose_test_config(*base)))
    for change in (
        "problem.exact=null",
        "problem.exact=x*y",
        'problem.boundary="outer + 7*x*(1 - x)*y*(1 - y)*abs(x - y)"',
        'problem.boundary="where(0 < x < 1 and 0 < y < 1, 5, outer)"',
    ):
        np.testing.assert_array_equal(
            get_weights(train_loop(compose_test_config(*base, change))), plain
        )


def test_a_run_is_accurate_and_leaves_its_files(tmp_path):
    result = run_single_seed(
        compose_test_config("problem=eop", "steps=170", "figures=all"), tmp_path
    )
    metrics, radius = result["metrics"], 0.2601967341094977
    assert result["status"] == "ok"
    assert metrics["rel_l2"] < 2e-6 and metrics["front_error"] < 2e-5
    assert metrics["rel_l2"] / 3 < metrics["estimated_rel_l2"] < 1e-4
    assert metrics["contact_size"] == pytest.approx(np.pi * radius**2, abs=1e-5)
    directory = next(tmp_path.rglob("result.json")).parent
    drawn = {path.stem for path in directory.glob("figures/*.png")}
    assert drawn == {"solution", "obstacle", "error", "points", "history", "edges"}
    front = np.array(
        [
            [row["x"], row["y"]]
            for row in csv.DictReader(io.StringIO((directory / "front.csv").read_text()))
        ],
        float,
    )
    # The exact gap is quadratic, so its rounding moves the metric's front by up to 1e-7.
    file_error = np.abs(np.linalg.norm(front - 0.5, axis=1) - radius).max()
    assert file_error == pytest.approx(metrics["front_error"], rel=0.05, abs=1e-7)
    field = np.load(directory / "field.npz")
    assert (field["u"] >= field["lower"]).all()
    point = [[field["axis_x"][9], field["axis_y"][70]]]
    assert kanlab.load(directory)(point) == pytest.approx([field["u"][9, 70]], abs=1e-14)
    stored = (directory / "field.vtk").read_bytes().split(b"LOOKUP_TABLE default\n")[1]
    assert np.frombuffer(stored, ">f8", 257**2)[9 + 257 * 70] == field["u"][9, 70]


@pytest.mark.parametrize(
    ("overrides", "target"),
    [
        (["problem=plop"], 1e-8),
        (["problem=plop_1d", "steps=200"], 1e-4),
        pytest.param(["problem=wedge", "problem.p=1.5", "steps=250"], 1e-4, marks=pytest.mark.slow),
        (["problem=shell", "steps=100"], 1e-5),
        pytest.param(["problem=dam", "steps=100"], 1e-3, marks=pytest.mark.slow),
        pytest.param(["problem=punch"], 1e-3, marks=pytest.mark.slow),
        (["problem=layered", "steps=120"], 1e-3),
        (["problem=dome", "problem.p=1.5", "problem.source=-0.3", "steps=170"], 1e-3),
        pytest.param(["problem=dome", "problem.p=6", "steps=250"], 1e-3, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_short_runs_reach_their_targets(overrides, target, tmp_path):
    metrics = run_single_seed(compose_test_config(*overrides, "adapt=false"), tmp_path)["metrics"]
    assert metrics.get("rel_l2", metrics["estimated_rel_l2"]) < target


@pytest.mark.parametrize(
    ("keys", "exact", "contact"),
    [
        ({"source": 2, "lower": -1}, "x*(1 - x)", 0),
        (
            {"source": -8, "lower": 0, "boundary": {"x_min": 1}, "flux": {"x_max": 0}},
            "max(1 - 2*x, 0)**2",
            0.5,
        ),
        ({"source": "where(x < 0.5, 32, -32)", "lower": -0.25, "upper": 0.25}, None, None),
        ({"source": -1, "lower": 0}, "0", 1),
        (
            {"source": "where(x < 0.7, -8, 0)", "lower": 0, "boundary": "x < 0.5"},
            "max(1 - 2*x, 0)**2",
            0.5,
        ),
        ({"lower": "where(abs(x - 0.5) < 0.1, 1, 0)"}, "min(1, 2.5*x, 2.5 - 2.5*x)", 0.2),
    ],
    ids=[
        "no contact",
        "contact up to a flux face",
        "both obstacles",
        "contact everywhere",
        "contact partly without force",
        "a flat top without force, above a floor that is not touched",
    ],
)
def test_kinds_of_contact(keys, exact, contact, tmp_path):
    config = compose_own_problem(
        tmp_path, "obstacle", "steps=120", domain={"x": [0, 1]}, exact=exact, **keys
    )
    result = run_single_seed(config, tmp_path / "run")
    assert result["status"] == "ok"
    assert result["metrics"].get("rel_l2", result["metrics"]["estimated_rel_l2"]) < 1e-5
    if contact is None:  # Parabolas of curvature 32 rise by 1/4 over 1/8, four times over.
        contact = 0.5
    assert result["metrics"]["contact_size"] == pytest.approx(contact, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_units_do_not_matter(seed, tmp_path):
    rng = np.random.default_rng(seed)
    length, height, stiffness = (10 ** rng.uniform(-4, 4, 3)).tolist()
    p, solutions = [2, 2, 3][seed], []
    for size, scale, k, level in ((1, 1, 1, 0), (length, height, stiffness, 30 * height)):
        config = compose_own_problem(
            tmp_path, "obstacle", "steps=6", "method.points=400", "model.width=3",
            domain={"x": [3 * size, 4 * size], "y": [0, 1.5 * size]},
            let={"a": f"x/{size} - 3", "b": f"y/{size}"},
            p=p,
            coefficient=f"{k}*(1 + a)",
            source=-k * scale ** (p - 1) / size**p,
            lower=f"{level} + {scale}*(0.8 - 6*(a - 0.5)**2 - 4*(b - 0.7)**2)",
            boundary=f"{level} + {scale}*a*b",
            flux={"y_max": 0.3 * scale / size},
        )  # fmt: skip
        points = size * (
            torch.tensor([3, 0]) + torch.tensor(np.random.default_rng(0).random((1, 50, 2)))
        )
        solutions.append(
            (train_loop(config).method.get_predictor()(points).numpy() - level) / scale
        )
    assert compute_relative_error(*solutions) < 1e-6


def test_a_sharp_candidate_keeps_its_own_front_when_the_mixed_pair_loses():
    method = create_loop(compose_test_config("problem=plop_1d"), seeds=(0, 1)).method
    first, second = (pair.sharp_candidate for pair in method.pairs)
    first.distances[:] = distances = method.to_tensor(np.linspace(-1, 1, *first.grid.shape))
    first.record_score(torch.tensor([1e-4, 1e-4]), torch.tensor([True, True]))
    locate = method.create_stages()[3]
    assert locate.initialize().all()
    locate.finalize()
    second.record_score(torch.tensor([1e-3, 1e-5]), torch.tensor([True, True]))
    assert [method.select_candidate(index) for index in (0, 1)] == [first, second]
    assert torch.equal(method.get_predictor(0).level_sets.distances[0, 0], distances)
    assert not torch.equal(method.get_predictor(1).level_sets.distances[1, 0], distances)


def test_a_poor_solution_is_unconverged_without_an_exact_solution(tmp_path):
    result = run_single_seed(
        compose_test_config("problem=ball", "problem.exact=null", "steps=2"), tmp_path
    )
    assert result["status"] == "unconverged"
    assert "steps=2" in result["reason"] and "rel_l2" not in result["metrics"]


@pytest.mark.parametrize("name", ["eop", "plop"])
def test_only_the_released_presets_start_from_the_solution_and_they_say_so(name, tmp_path, capsys):
    arguments = ["steps=3", "model.width=4"]
    released = run_single_seed(
        compose_test_config(f"experiment=paper_{name}_released", *arguments), tmp_path / "a"
    )
    assert "exact solution" in released["notes"][0] and "exact solution" in capsys.readouterr().out
    assert (
        run_single_seed(
            compose_test_config(f"experiment=paper_{name}", *arguments), tmp_path / "b"
        )["notes"]
        == []
    )


def test_the_papers_loss_terms_by_plain_autograd(monkeypatch):
    monkeypatch.setattr("kanlab.models.fusing.ENABLED", False)
    method = ComponentFactory(
        compose_test_config(
            "experiment=paper_plop", "trainer.precision=64-true", "model=mlp", "method.points=50"
        )
    ).create_method([0])
    (stage,) = method.create_stages()
    x = torch.tensor(stage.sample_interior_points())[None].requires_grad_()
    # The lift is piecewise, so its own derivatives come from its jet.
    lift = method.field.compute_input_jet(x.detach(), Channels.hessian(2))[:1]
    correction = (x * (2 - x)).prod(2) * method.field.network(type(lift).constant(x - 1)).value[
        ..., 0
    ]
    shift = x - x.detach()
    u = (
        correction
        + lift.value[..., 0]
        + (lift.first[..., 0] * shift).sum(2)
        + lift.second[:, :, 0, 0] * shift[..., 0] ** 2 / 2
    )
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    stress = slope.square().sum(2, keepdim=True) * slope
    force = 1 - sum(
        torch.autograd.grad(stress[..., k].sum(), x, retain_graph=True)[0][..., k] for k in (0, 1)
    )
    gap = u - ((x[..., 0] - 1).abs() <= 0.5).double()
    monkeypatch.undo()
    expected = {
        "pde": (-force).relu(),
        "obstacle": 5 * (-gap).relu(),
        "complementarity": gap * force,
    }
    torch.testing.assert_close(
        stage.compute_residuals(stage.sample_batch(0)),
        {k: v / 50**0.5 for k, v in expected.items()},
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"domain": {"x": [1, 1]}}, r"problem.domain.x=\[1, 1\].*empty"),
        ({"domain": {}}, "problem.domain has no coordinate of space"),
        ({"lower": "log(x - 0.5) - 9"}, r"problem.lower: .*not finite at x ="),
        ({"lower": 0.5}, "problem.boundary: on x_min it is below the obstacle"),
        ({"upper": "where(abs(x - 0.5) < 0.1, -2, 1)"}, "above problem.upper"),
        ({"p": 1}, "problem.p=1"),
        ({"coefficient": "x - 0.5"}, "not positive"),
        ({"boundary": "1/x"}, "on x_min it is not finite"),
        ({"boundary": {"x_min": 0}}, "x_max has neither"),
        ({"flux": {"left": 0}}, "problem.flux.left: no such face"),
        ({"domain": {"x": [0, 1]}, "flux": {"x_min": 1, "x_max": 1}}, "no single solution"),
        ({"let": {"x": 1}}, "already taken"),
        ({"let": {"a": "min(x", "y)": None}}, "problem.let.a.*in quotes"),
        ({"sorce": 1}, "problem.sorce=1: unknown key. Did you mean 'source'"),
    ],
)
def test_bad_problems_are_rejected_by_name(keys, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ComponentFactory(
            compose_own_problem(tmp_path, "obstacle", **{"domain": SQUARE, "lower": -1} | keys)
        ).problem.validate()


def test_no_point_of_a_thick_contact_sets_front_is_the_references(tmp_path):
    result = run_single_seed(compose_test_config("problem=ball"), tmp_path)
    assert result["metrics"]["front_error"] < 5e-6
