import numpy as np
import pytest
import torch
from helpers import compose_test_config, list_options
from scipy.interpolate import BSpline

from kanlab.config.registry import bind_component
from kanlab.core.jacobian import compute_pointwise_jacobian
from kanlab.expressions.graph import variable
from kanlab.models import fusing
from kanlab.models.bspline import Basis
from kanlab.models.fused_spline import prepare_inputs
from kanlab.models.kan import KAN, create_spline
from kanlab.network import Layer, Network, record_calls
from kanlab.numerics.jet import Channels, Jet, evaluate_formula_jet
from kanlab.numerics.random import RandomStreams

MODELS = [
    *([f"model={name}"] for name in list_options("model")),
    *([f"model.order={order}"] for order in (1, 2, 3, 4)),
    ["model.width=19", "model.depth=1"],
    ["model.depth=0", "model.products=2"],
    ["model.edge=affine", "model.order=1"],
    ["model.edge=silu", "model.order=3"],
    ["model=mlp", "model.width=3"],
    *(["model=mlp", f"model.activation={name}"] for name in ("relu", "sigmoid", "silu", "sin")),
]
POINTS = 1.2 * RandomStreams([0, 1], "points").symmetric(7, 2)  # Some are off the grid.


def build_network(overrides):
    network = bind_component("model", compose_test_config(*overrides)["model"], Network)(
        2, 2, RandomStreams([0, 1], "test")
    )
    for weights in network.parameters():
        weights += 0.1 * RandomStreams([0, 1], "bumps").normal(*weights.shape[1:])
    return network


def create_coordinate_jet(points, channels):
    return evaluate_formula_jet([variable("x"), variable("y")], "xy", points, channels)


def compute_slopes(values, points):
    return torch.autograd.grad(values.sum(), points, create_graph=True, materialize_grads=True)[0]


@pytest.mark.parametrize("overrides", MODELS, ids=" ".join)
def test_jets_and_their_gradients_match_plain_autograd(overrides, monkeypatch):
    network, points = build_network(overrides).requires_grad_(), POINTS.clone().requires_grad_()
    monkeypatch.setattr(fusing, "ENABLED", False)
    u = network(Jet.constant(points)).value[..., 1]
    first = compute_slopes(u, points)
    by_x, by_y = (compute_slopes(first[..., k] + 0 * points[..., k], points) for k in (0, 1))
    expected = torch.stack([u, *first.unbind(2), by_x[..., 0], by_y[..., 0], by_y[..., 1]], 2)
    gradients = torch.autograd.grad(expected.square().sum(), list(network.parameters()))
    for fuse in (False, True):
        monkeypatch.setattr(fusing, "ENABLED", fuse)
        jet = network(create_coordinate_jet(POINTS, Channels.hessian(2))).data[..., 1]
        torch.testing.assert_close(jet, expected, rtol=1e-9, atol=1e-10)
        actual = torch.autograd.grad(jet.square().sum(), list(network.parameters()))
        torch.testing.assert_close(actual, gradients, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("width", [1, 3, 9])
def test_values_alone_have_the_same_gradients_fused_or_not(width, monkeypatch):
    network, actual = build_network([f"model.width={width}"]).requires_grad_(), []
    for fuse in (False, True):
        monkeypatch.setattr(fusing, "ENABLED", fuse)
        u = network(Jet.constant(POINTS)).value
        actual.append([u, *torch.autograd.grad(u.square().sum(), list(network.parameters()))])
    torch.testing.assert_close(*actual)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_fused_tanh_is_accurate_to_rounding(dtype):
    sizes = torch.cat([torch.logspace(-20, 3, 5000), torch.tensor([0, torch.inf, torch.nan])])
    x = torch.cat([sizes, -sizes]).to(dtype)
    z = prepare_inputs(Jet(x.view(1, -1, 1, 1)), Basis(4, 3, tanh=True).to(dtype)).z
    eps = torch.finfo(dtype).eps
    torch.testing.assert_close(
        torch.tensor(z[:, 0]), x.tanh(), rtol=4 * eps, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("seed", range(6))
def test_fused_layers_of_any_size_match_the_portable_path(seed, monkeypatch):
    generator, streams = np.random.default_rng(seed), RandomStreams([seed, 9], "test")
    inputs, outputs, grid, point_count = generator.integers(1, (40, 20, 30, 300)).tolist()
    layer = create_spline(streams, [1, inputs, outputs], 1, grid, 5).requires_grad_()
    x = Jet(streams.normal(point_count, 6, inputs).requires_grad_(), Channels.hessian(2))
    cotangent, actual = streams.normal(point_count, 6, outputs), []
    for fuse in (False, True):
        monkeypatch.setattr(fusing, "ENABLED", fuse)
        y, jacobian = layer(x).data, cotangent.new_zeros((2, point_count, layer.size))
        with torch.no_grad():
            layer.add_jacobian(x, cotangent, jacobian)
        gradients = torch.autograd.grad(y, [x.data, layer.coefficients], cotangent)
        actual.append([y, jacobian, *gradients])
    torch.testing.assert_close(*actual)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("overrides", MODELS, ids=" ".join)
def test_the_jacobian_matches_autograd_row_by_row(overrides, fuse, monkeypatch):
    monkeypatch.setattr(fusing, "ENABLED", fuse)
    network = build_network(overrides)
    layers = [module for module in network.modules() if isinstance(module, Layer)]

    def compute_rows():
        jet = network(create_coordinate_jet(POINTS, Channels.hessian(2)))
        return jet.second.sum(2) * jet.value + jet.first[:, :, 0]

    with record_calls() as tape:
        block = compute_pointwise_jacobian([compute_rows()], tape, layers).build_matrix
    weights = [weights.requires_grad_() for layer in layers for weights in layer.parameters()]
    expected = [
        torch.cat(
            [g.flatten(1) for g in torch.autograd.grad(row.sum(), weights, retain_graph=True)], 1
        )
        for row in compute_rows().flatten(1).T
    ]
    torch.testing.assert_close(block(), torch.stack(expected, 1), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("model", list_options("model"))
def test_a_fused_path_rejects_the_second_derivative_that_it_would_get_wrong(model):
    points = POINTS.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="twice"):
        compute_slopes(build_network([f"model={model}"])(Jet.constant(points)).value, points)


def test_a_laplacian_channel_is_the_hessians_trace():
    network = build_network([])
    hessian, laplacian = (
        network(create_coordinate_jet(POINTS, c(2))) for c in (Channels.hessian, Channels.laplacian)
    )
    torch.testing.assert_close(laplacian.second[:, :, 0], hessian.second[:, :, [0, 2]].sum(2))


@pytest.mark.parametrize("order", range(1, 6))
@pytest.mark.parametrize("grid", [1, 4])
def test_the_basis_is_scipys_on_and_off_the_grid(order, grid):
    z = np.linspace(-4, 4, 203)

    def values(outside):
        return Basis(grid, order, outside=outside).evaluate(torch.tensor(z)[None, :, None])[0][
            0, :, 0
        ]

    knots = Basis(grid, order).knots[0, 0].numpy()
    splines = BSpline(knots, np.eye(grid + order), order)
    elements = [
        BSpline.basis_element(knots[k : k + order + 2], False)(z) for k in range(grid + order)
    ]
    np.testing.assert_allclose(values("extend"), splines(z), atol=1e-9)
    np.testing.assert_allclose(values("constant"), splines(z.clip(-1, 1)), atol=1e-12)
    np.testing.assert_allclose(values("zero"), np.nan_to_num(elements).T, atol=1e-12)


@pytest.mark.parametrize("order", range(1, 6))
def test_refinement_keeps_the_function_and_survives_saving(order):
    network, fresh = (build_network([f"model.order={order}", "model.grid=3"]) for _ in range(2))
    before, size = network(Jet.constant(POINTS)).value, sum(w.numel() for w in network.parameters())
    network.refine(9)
    fresh.load_state_dict(network.state_dict())
    assert sum(w.numel() for w in fresh.parameters()) == size * (9 + order) // (3 + order)
    torch.testing.assert_close(fresh(Jet.constant(POINTS)).value, before, rtol=0, atol=1e-8)


def test_a_grid_update_moves_the_knots_and_keeps_the_function():
    network = KAN(2, 1, RandomStreams([0], "test"), width=8, depth=1, grid=5, edge="silu")
    for spline in network.splines:  # Strong, smooth splines, under scales that are not 1.
        spline.coefficients.copy_(torch.linspace(-1, 1, 8) ** 2 - torch.linspace(-1, 1, 8) ** 3)
    data = Jet.constant(0.2 + 0.3 * RandomStreams([0], "data").normal(2000, 2).clamp(-2.5, 2.5))
    before, knots = network(data).value, network.splines[0].basis.knots.clone()
    network.adapt(data)
    assert (network.splines[0].basis.knots - knots).abs().max() > 0.2
    assert (network(data).value - before).norm() < 1e-4 * before.norm()


def test_nan_and_infinity_pass_through_the_kernels():
    points = torch.tensor([[[torch.nan, 0], [torch.inf, -torch.inf], [0.5, 0.5]]] * 2).double()
    values = build_network([])(Jet.constant(points)).value
    assert values.isfinite().all(2).tolist() == [[False, False, True]] * 2


@pytest.mark.parametrize("zero_count", [1, 2])
def test_edges_of_zero_leave_the_entropys_gradient_finite(zero_count):
    network = KAN(2, 1, RandomStreams([0], "test"), width=3, depth=1, grid=5, edge="silu").float()
    first, last = (spline.coefficients.fill_(1) for spline in network.splines)
    first[:, :zero_count] = 0
    entropy = network.requires_grad_().compute_entropy()
    assert torch.autograd.grad(entropy.sum(), first)[0].isfinite().all()
    assert entropy.item() == pytest.approx(np.log(3 * zero_count) + np.log(last.shape[1]))
