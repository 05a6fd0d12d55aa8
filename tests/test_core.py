"""The shared abstractions: residual terms, parameter sets, domains and interfaces."""

import numpy as np
import pytest
import torch
from scipy.interpolate import interpn

from kanlab.core.collocation import CollocationStage, ResidualTerm, Sample
from kanlab.core.parameters import Constants, ParameterSet
from kanlab.geometry.coordinates import Coordinates
from kanlab.geometry.domain import Domain
from kanlab.geometry.graph_interface import GraphInterface
from kanlab.geometry.interface import OrientedPoints
from kanlab.geometry.level_set import LevelSetGrid, LevelSetInterface
from kanlab.geometry.sampled_interface import (
    SampledInterface,
    measure_interface_error,
    measure_union,
)
from kanlab.network import NetworkSpec
from kanlab.numerics.jet import Channels, Jet
from kanlab.numerics.random import RandomStreams
from kanlab.optim.levenberg_marquardt import LevenbergMarquardt

DOMAIN = Domain(Coordinates.create("xy"), ((0, 2), (-1, 1)))


def test_observations_identify_a_constant_beside_a_network():
    """u' = -k u, with observations of u = exp(-1.7 x)."""
    seeds, domain = [0, 1], Domain(Coordinates.create("x"), ((-1, 1),))
    network = NetworkSpec("u", 1, 1, {"_target_": "mlp", "width": 8, "depth": 1}).build(seeds)
    constants = Constants([1.0], len(seeds))

    def sample_points(streams):
        points = domain.sample_interior(streams, 50)
        return Sample(points, (points,))

    def compute_equation(x):
        u = network(Jet(torch.stack([x, torch.ones_like(x)], 2), Channels(1)))
        return {"equation": u.first[:, :, 0] + constants.broadcast(x) * u.value}

    def compute_observations(x):
        return {"data": network(Jet.constant(x)).value - (-1.7 * x).exp()}

    stage = CollocationStage(ParameterSet(network, constants), seeds)
    stage.stream_id, optimizer = "test", LevenbergMarquardt(60)
    stage.terms = [
        ResidualTerm(sample_points, compute_equation, {"equation": 1}),
        ResidualTerm(sample_points, compute_observations, {"data": 1}),
    ]
    optimizer.start(stage)
    for step in range(60):
        optimizer.step(stage, stage.sample_batch(step), torch.zeros(2))
    np.testing.assert_allclose(constants.values, 1.7, atol=1e-4)


def test_a_step_along_a_boundary_normal_leaves_the_domain():
    streams = RandomStreams([0, 1], "test")
    points, normals = DOMAIN.sample_boundary(streams, 20, DOMAIN.faces)
    assert points.shape == (2, 80, 2) and DOMAIN.contains_points(points).all()
    assert not DOMAIN.contains_points(points + 1e-5 * normals).any()
    assert DOMAIN.contains_points(DOMAIN.sample_interior(streams, 100)).all()


def create_parabola(kind, offset=0.5):
    """The region x <= offset + y^2 / 2."""
    grid = LevelSetGrid(DOMAIN)

    def compute_level(points):
        return points[:, 0] - offset - points[:, 1] ** 2 / 2

    if kind == "graph":
        return GraphInterface(DOMAIN, lambda y: offset + y[:, 0] ** 2 / 2)
    if kind == "level set":
        return LevelSetInterface(grid, compute_level(grid.nodes).reshape(grid.shape))
    hints = OrientedPoints.create_empty(2)
    return SampledInterface.trace(grid, lambda points: compute_level(points) <= 0, hints)


@pytest.mark.parametrize(
    ("kind", "max_angle"), [("graph", 1e-9), ("level set", 1e-2), ("sampled", 0.5)]
)
def test_every_interface_gives_the_same_geometry(kind, max_angle):
    interface = create_parabola(kind)
    x, y = (points := interface.sample_points()).T
    np.testing.assert_allclose(x, 0.5 + y**2 / 2, atol=1e-4)
    expected_normals = np.column_stack([np.ones_like(y), -y]) / np.hypot(1, y)[:, None]
    np.testing.assert_allclose(interface.compute_normals(points), expected_normals, atol=max_angle)
    assert interface.classify_points(np.array([[0.6, 0.9], [0.6, 0]])).tolist() == [True, False]
    assert measure_union(DOMAIN, [interface]) == pytest.approx(4 / 3, abs=2e-4)
    shifted = create_parabola("graph", 0.51)
    error, _ = measure_interface_error(interface, shifted, LevelSetGrid(DOMAIN))
    assert error == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("is_portable", [False, True])
def test_a_level_set_grid_interpolates_and_extrapolates_like_scipy(dimension, is_portable):
    generator, shape = np.random.default_rng(dimension), (5, 3, 4)[:dimension]
    domain = Domain(Coordinates.create("xyz"[:dimension]), ((-1, 2),) * dimension)
    grid, values = LevelSetGrid(domain, shape), generator.normal(size=(2, 3, *shape))
    points = generator.uniform(-1, 2, (2, 50, dimension))
    actual = grid.interpolate(torch.tensor(values), torch.tensor(points, requires_grad=is_portable))
    axes = [np.unique(column) for column in grid.nodes.T]
    for seed, index in np.ndindex(2, 3):
        expected = interpn(axes, values[seed, index], points[seed], "linear", False, None)
        np.testing.assert_allclose(actual[seed, :, index].detach(), expected, atol=1e-12)
