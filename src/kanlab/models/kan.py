"""The Kolmogorov-Arnold network."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add, mul
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from kanlab.config.validation import Depth, NonNegative, Width
from kanlab.errors import UserError
from kanlab.models.bspline import Basis
from kanlab.models.dense import Linear, activate
from kanlab.models.spline import Spline
from kanlab.network import Network
from kanlab.numerics.jet import Jet
from kanlab.numerics.random import RandomStreams

MAX_GRID, MAX_ORDER = 1000, 5
_MIN_EDGE_SIZE = 1e-20
Grid = Annotated[int, Field(ge=1, le=MAX_GRID)]


def _draw_smooth_coefficients(
    basis: Basis, streams: RandomStreams, inputs: int, outputs: int, scale: float
) -> Tensor:
    """Coefficients of a random linear function plus a small quadratic one."""
    centres = basis.knots[0, 0, 1:-1].unfold(0, basis.order, 1).mean(-1)
    streams.reserve(inputs, outputs, len(basis) - 2)
    line, curvature = streams.normal(inputs, outputs, 1), streams.normal(inputs, outputs, 1)
    return scale * (line * centres + 0.2 * curvature * (centres**2 - 1 / 3))


def create_spline(
    streams: RandomStreams, sizes: Sequence[int], index: int, grid: int, order: int
) -> Spline:
    """The layer from sizes[index] to sizes[index + 1] nodes. The last layer starts small."""
    basis, (inputs, outputs) = Basis(grid, order, tanh=index > 0), sizes[index : index + 2]
    scale = 1 / math.sqrt(inputs) * (0.1 if index == len(sizes) - 2 else 1)
    return Spline(basis, _draw_smooth_coefficients(basis, streams, inputs, outputs, scale))


class EdgeLayer(nn.Module):
    """One layer of edge functions: a spline, beside a base branch in the papers' variants."""

    def __init__(
        self, spline: Spline, base: Linear | None = None, silu: bool = False, sigmoid: bool = False
    ) -> None:
        super().__init__()
        self.spline, self.base, self.silu, self.sigmoid = spline, base, silu, sigmoid

    def get_base_input(self, z: Jet) -> Jet:
        return activate("silu", z) if self.silu else z

    def forward(self, x: Jet) -> Jet:
        x = activate("sigmoid", x) if self.sigmoid else x
        y = self.spline(x)
        return y if self.base is None else y + self.base(self.get_base_input(x))

    def evaluate_edges(self, z: Tensor) -> Tensor:
        values = self.spline.evaluate_edges(z)
        if self.base is None:
            return values
        base = self.get_base_input(Jet.constant(z.to(values)[None, :, None])).value
        return values + base.unsqueeze(-1) * self.base.matrix.unsqueeze(1)


class KAN(Network):
    """`depth` hidden layers of `width` nodes, with a B-spline of `order` on every edge.

    `edge` chooses what an edge is:

    - `spline`: the spline alone, with tanh between layers to keep values on the grid.
    - `affine`: a clamped spline plus a line, with a sigmoid between layers.
    - `silu`: a scaled spline plus a multiple of silu, with knots that can follow the data.

    `products` adds that many nodes a_1(x_1) * ... * a_d(x_d) to each output.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        streams: RandomStreams,
        *,
        width: Width,
        depth: Depth,
        grid: Grid,
        order: Annotated[int, Field(ge=1, le=MAX_ORDER)] = 3,
        refine: tuple[Grid, ...] = (),
        products: Annotated[int, Field(ge=0, le=100)] = 0,
        edge: Literal["spline", "affine", "silu"] = "spline",
        base_scale: NonNegative = 1,
    ) -> None:
        super().__init__()
        if any(fine % coarse or fine == coarse for coarse, fine in pairwise((grid, *refine))):
            raise UserError(
                f"model.refine={list(refine)}: each grid must be a multiple of the one before, "
                f"so that the function is kept. After grid {grid}, try [{2 * grid},{4 * grid}]."
            )
        self.refinements, self.products = refine, products
        self.growth = (max((grid, *refine)) + order) / (grid + order)
        self.layers: Any = nn.ModuleList()
        sizes = [inputs, *[width] * depth, outputs]
        for index, (i, o) in enumerate(pairwise(sizes)):
            bound, hidden = 1 / math.sqrt(i), index > 0
            if edge == "spline":
                layer = EdgeLayer(create_spline(streams, sizes, index, grid, order))
            elif edge == "affine":
                basis = Basis(grid, order, outside="constant")
                spline = Spline(basis, 0.05 * streams.normal(i, o, len(basis)))
                layer = EdgeLayer(spline, Linear.random(i, o, streams, "fan_in"), sigmoid=hidden)
            else:
                basis = Basis(grid, order, outside="zero", knot_shape=(len(streams), i))
                noise = 0.05 / grid * streams.symmetric(i, o, len(basis))
                spline = Spline(basis, noise, bound * streams.symmetric(i, o))
                base = math.sqrt(6 / (1 + 5 * base_scale**2)) * bound * streams.symmetric(i, o)
                layer = EdgeLayer(spline, Linear(base), silu=True)
            self.layers.append(layer)
        basis = Basis(grid, order)
        self.factors: Any = nn.ModuleList(
            Spline(
                basis,
                0.3 * streams.normal(1, count, 1)
                + _draw_smooth_coefficients(basis, streams, 1, count, 0.3),
            )
            for count in [products * outputs] * (inputs if products else 0)
        )

    @property
    def splines(self) -> list[Spline]:
        return [module for module in self.modules() if isinstance(module, Spline)]

    def forward(self, x: Jet) -> Jet:
        y = x
        for layer in self.layers:
            y = layer(y)
        if not self.products:
            return y
        nodes = reduce(mul, (factor(x[i : i + 1]) for i, factor in enumerate(self.factors)))
        parts = nodes.data.chunk(self.products, -1)  # torch sums a short axis slowly.
        return Jet(reduce(add, parts, y.data), x.channels)

    def refine(self, grid: int) -> None:
        for spline in self.splines:
            spline.refine(grid)

    def adapt(self, x: Jet) -> None:
        for layer in self.layers:
            if not layer.spline.basis.uniform:
                layer.spline.adapt(x.value)
            x = layer(x)

    def get_roughness_matrix(self) -> Tensor | None:
        """Each edge's differences of order + 1, which vanish where it is one polynomial."""
        blocks = []
        for name, weights in self.named_parameters():
            if not name.endswith("coefficients") or self.splines[0].basis.grid == 1:
                return None
            differences = torch.eye(weights.shape[-1]).diff(
                n=self.splines[0].basis.order + 1, dim=0
            )
            blocks += [differences.to(weights)] * weights.shape[1:-1].numel()
        return torch.block_diag(*blocks)

    def compute_entropy(self) -> Tensor:
        sizes = [spline.coefficients.abs().mean(-1).flatten(1) for spline in self.splines]
        # The derivative of the entropy is infinite at an edge that a refit has set to zero.
        sizes = [size.clamp(min=_MIN_EDGE_SIZE) for size in sizes]
        shares = [size / size.sum(1, keepdim=True) for size in sizes]
        return torch.stack([torch.special.entr(share).sum(1) for share in shares]).sum(0)

    def evaluate_edges(self, x: Tensor) -> list[Tensor]:
        layers = [layer.evaluate_edges(x) for layer in self.layers]
        if self.products:
            layers.append(torch.cat([factor.evaluate_edges(x) for factor in self.factors], 2))
        return layers
