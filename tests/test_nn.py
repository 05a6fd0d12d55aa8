"""The architectures as ordinary torch modules."""

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

import kanlab
from kanlab.models import fusing

MODULES = [kanlab.nn.KAN, kanlab.nn.MLP, kanlab.nn.ResNet]


@pytest.mark.parametrize("order", [1, 3, 5])
def test_a_kan_sums_scipys_splines(order):
    torch.manual_seed(0)
    network, x = kanlab.nn.KAN([2, 3, 1], grid=4, order=order), 2.2 * torch.rand(50, 2) - 1.1
    knots, values = np.arange(-order, 5 + order) / 2 - 1, x.numpy()
    for index, weights in enumerate(network.parameters()):
        torch.nn.init.normal_(weights)
        inputs, edges = np.tanh(values) if index else values, weights.detach()[0].numpy()
        values = sum(BSpline(knots, c.T, order)(z) for c, z in zip(edges, inputs.T, strict=True))
    np.testing.assert_allclose(network(x).detach(), values, atol=1e-4)


@pytest.mark.parametrize("create", MODULES)
def test_it_trains_saves_and_exports(create):
    torch.manual_seed(0)
    network, x = create([2, 6, 1]), 2 * torch.rand(4, 50, 2) - 1
    target, optimizer = (x[..., :1] * x[..., 1:]), torch.optim.Adam(network.parameters(), 3e-2)
    for _ in range(300):
        optimizer.zero_grad()
        (loss := (network(x) - target).square().mean()).backward()
        optimizer.step()
    assert loss < 0.02 * target.var()
    restored = create([2, 6, 1])
    assert not torch.equal(restored(x), network(x))
    restored.load_state_dict(network.state_dict())
    assert torch.equal(restored(x), network(x))
    torch.testing.assert_close(torch.export.export(network, (x,)).module()(x), network(x))


@pytest.mark.parametrize("create", MODULES)
def test_second_derivatives_match_differences(create):
    torch.manual_seed(1)
    network = create([2, 4, 4, 2]).double()
    x = torch.rand(5, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(network, x)
    torch.testing.assert_close(
        torch.func.vmap(torch.func.hessian(lambda z: network(z).sum()))(x)[0],
        torch.autograd.functional.hessian(lambda z: network(z).sum(), x[0]),
    )


@pytest.mark.parametrize("sizes", [[3, 5, 2], [3, 20, 11]])
def test_the_fused_kan_has_the_gradients_of_the_portable_one(sizes, monkeypatch):
    torch.manual_seed(0)
    network, x = kanlab.nn.KAN(sizes).double(), torch.rand(40, 3).double().requires_grad_()
    results = []
    for is_enabled in (True, False):
        monkeypatch.setattr(fusing, "ENABLED", is_enabled)
        inputs = [x, *network.parameters()]
        (slope,) = torch.autograd.grad(network(x).sin().sum(), x, create_graph=True)
        losses = network(x).sin().sum(), slope.square().sum()
        results.append([torch.autograd.grad(loss, inputs) for loss in losses])
        results[-1].append(torch.autograd.functional.jacobian(network, x[0], vectorize=True))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(
    "create",
    [
        lambda: kanlab.nn.KAN([2]),
        lambda: kanlab.nn.KAN([2, 1], order=6),
        lambda: kanlab.nn.KAN([2, 1])(torch.zeros(4, 3)),
        lambda: kanlab.nn.MLP([2, 1], activation="swish"),
        lambda: kanlab.nn.ResNet([2, 3, 4, 1]),
    ],
)
def test_bad_arguments_are_rejected(create):
    with pytest.raises(kanlab.UserError):
        create()
