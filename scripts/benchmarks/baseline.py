"""A KAN as it is usually written: dense Cox-de Boor bases, a matrix product, nested autograd.

As a script it prints the seconds of one piece of work. It shares no code with kanlab.
"""

import sys
from collections.abc import Callable
from itertools import pairwise

import torch
from harness import measure_best_time
from torch import Tensor, nn

POINTS, GRID = 2048, 12


class Layer(nn.Module):
    def __init__(self, inputs: int, outputs: int, grid: int, base: bool) -> None:
        super().__init__()
        self.knots = torch.arange(-3, grid + 4) * 2 / grid - 1
        self.spline = nn.Linear(inputs * (grid + 3), outputs, bias=False)
        self.base = nn.Linear(inputs, outputs, bias=False) if base else None

    def forward(self, x: Tensor) -> Tensor:
        z, t = x.unsqueeze(-1), self.knots
        b = ((z >= t[:-1]) & (z < t[1:])).float()
        for k in (1, 2, 3):
            rising = (z - t[: -k - 1]) / (t[k:-1] - t[: -k - 1])
            falling = (t[k + 1 :] - z) / (t[k + 1 :] - t[1:-k])
            b = rising * b[..., :-1] + falling * b[..., 1:]
        y = self.spline(b.flatten(1))
        return y if self.base is None else y + self.base(nn.functional.silu(x))


def create_kan(sizes: list[int], grid: int = GRID, base: bool = False) -> nn.Module:
    between = nn.Identity if base else nn.Tanh
    layers = [part for pair in pairwise(sizes) for part in (Layer(*pair, grid, base), between())]
    return nn.Sequential(*layers[:-1])


def compute_slope(u: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(u.sum(), x, create_graph=True)[0]


def compute_divergence(flux: Tensor, x: Tensor) -> Tensor:
    return sum(compute_slope(flux[:, i], x)[:, i] for i in range(2))


def compute_obstacle_loss(network: nn.Module, p: int) -> Tensor:
    """The terms of Algorithm 1. The lift is left out, to the baseline's gain."""
    x = torch.rand(POINTS, 2, requires_grad=True)
    u = (x * (1 - x)).prod(1) * network(2 * x - 1)[:, 0]
    flux = compute_slope(u, x)
    force = -compute_divergence(flux if p == 2 else flux * flux.square().sum(1, keepdim=True), x)
    gap = u - (1 - 4 * (x - 0.5).square().sum(1)).relu()
    return ((-force).relu() ** 2 + 20 * (-gap).relu() ** 2 + (gap * force) ** 2).mean()


def compute_stefan_loss(network: nn.Module, front: nn.Module) -> Tensor:
    """The terms of Algorithm 2, likewise."""

    def temperature(x: Tensor) -> Tensor:
        return x[:, 0] * x[:, 1] * (1 - x[:, 1]) * network(x - 0.5)[:, 0]

    with torch.no_grad():
        x = torch.rand(POINTS, 3)
        x[:, :1] *= 0.5 + front(x[:, 1:])
    flux = compute_slope(temperature(x.requires_grad_()), x)
    edge = torch.rand(POINTS // 4, 2, requires_grad=True)
    start = torch.rand(POINTS // 4, 3) * torch.tensor([1, 1, 0])
    s = 0.5 + front(edge)
    on = torch.cat([s, edge], 1)
    u = temperature(on)
    ds, du = compute_slope(s, edge), compute_slope(u, on)
    balance = ds[:, 1] + du[:, 0] - ds[:, 0] * du[:, 1]
    heat = flux[:, 2] - compute_divergence(flux, x)
    rows = (heat, temperature(start), front(start[:, 1:]), u, balance)
    return sum(row.square().mean() for row in rows)


def time_adam_step(loss: Callable[[], Tensor], *networks: nn.Module, clip: bool = False) -> float:
    weights = list(nn.ModuleList(networks).parameters())
    optimizer = torch.optim.Adam(weights)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        if clip:
            nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()

    return measure_best_time(step, 100 if clip else 4)


def time_pde_step(problem: str, width: str) -> float:
    hidden = [int(width)] * 3
    if problem == "stefan":
        network, front = create_kan([3, *hidden, 1]), create_kan([2, 32, 32, 1])
        return time_adam_step(lambda: compute_stefan_loss(network, front), network, front)
    network = create_kan([2, *hidden, 1])
    return time_adam_step(
        lambda: compute_obstacle_loss(network, 2 if problem == "eop" else 4), network
    )


def time_cell_step(window: str) -> float:
    """A step of the second paper's protocol, without its grid updates and test losses."""
    network, samples = create_kan([2, 8, 1], 5, base=True), torch.rand(int(window), 32, 2)

    def loss() -> Tensor:
        state, path = samples[0], []
        for _ in samples[1:]:
            x, v = state.unbind(1)
            state = state + 0.05 * torch.stack([v, network(state)[:, 0] - x - 0.2 * v], 1)
            path.append(state)
        return (torch.stack(path) - samples[1:]).square().mean()

    return time_adam_step(loss, network, clip=True)


@torch.no_grad()
def time_forward_pass(width: str, grid: str) -> float:
    """For a million points, from a few chunks of the size that is fastest."""
    network = create_kan([2, *[int(width)] * 3, 1], int(grid))
    chunks = (torch.rand(count, 2) for count in (256, 1024, 4096))
    return min(measure_best_time(lambda x=x: network(x)) / len(x) for x in chunks) * 1e6


if __name__ == "__main__":
    print(
        {"step": time_pde_step, "cell": time_cell_step, "forward": time_forward_pass}[sys.argv[1]](
            *sys.argv[2:]
        )
    )
