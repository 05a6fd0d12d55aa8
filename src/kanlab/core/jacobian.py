"""Jacobians of residuals that each depend on one point.

Since the points are independent, one backward pass gives every residual's cotangent at every layer.
Each layer computes its columns of the Jacobian from its input and that cotangent.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, groupby
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.func import functional_call

from kanlab.network import Layer, LayerCall

MAX_DENSE_BYTES = 2**28
"""Above this size, a seed's Jacobian with more columns than rows is built layer by layer."""

type _Cotangents = list[tuple[slice, LayerCall, Tensor]]
"""For some rows of the residuals, their gradients with respect to the output of a call."""


class Block(NamedTuple):
    """Some rows of a matrix, in some ranges of its columns."""

    rows: slice
    columns: Sequence[slice]
    build: Callable[[], Tensor]
    """Returns [seeds, rows, the ranges in turn]."""
    multiply: Callable[[Tensor], Tensor] | None = None
    """Returns vector^T block for a vector [seeds, rows], without building the block."""

    def pair_columns(self) -> Iterator[tuple[slice, slice]]:
        """Each range in the whole matrix, and the same range in the block."""
        start = 0
        for columns in self.columns:
            yield columns, slice(start, start := start + columns.stop - columns.start)


class Jacobian(NamedTuple):
    """Zero outside its blocks. Either no two of them share a row, or no two share a column."""

    blocks: list[Block]
    row_count: int
    size: int

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> Self:
        _, row_count, size = matrix.shape
        return cls([Block(slice(0, row_count), [slice(0, size)], lambda: matrix)], row_count, size)

    def build_matrix(self) -> Tensor:
        """[seeds, rows, size]"""
        parts = [block.build() for block in self.blocks]
        if parts[0].shape[1:] == (self.row_count, self.size):
            return parts[0]
        matrix = parts[0].new_zeros((len(parts[0]), self.row_count, self.size))
        for block, part in zip(self.blocks, parts, strict=True):
            for columns, own_columns in block.pair_columns():
                matrix[:, block.rows, columns] = part[..., own_columns]
        return matrix


def flatten(parts: Sequence[Tensor]) -> Tensor:
    """Concatenate tensors [seeds, ...] to [seeds, n]."""
    return torch.cat([part.flatten(1) for part in parts], 1)


def _create_product(layer: Layer, cotangents: _Cotangents) -> Callable[[Tensor], Tensor]:
    """`Block.multiply` for one layer, at a copy of its weights, which trial steps overwrite."""
    weights = {name: w.detach().clone().requires_grad_() for name, w in layer.named_parameters()}
    own = [entry for entry in cotangents if entry[1].layer is layer]
    outputs = [functional_call(layer, weights, (call.input,)).data for _, call, _ in own]

    def multiply(vector: Tensor) -> Tensor:
        if not own:
            return vector.new_zeros((len(vector), layer.size))
        scaled = [cotangent * vector[:, rows, None, None] for rows, _, cotangent in own]
        return flatten(torch.autograd.grad(outputs, [*weights.values()], scaled, retain_graph=True))

    return multiply


def compute_pointwise_jacobian(
    residuals: Sequence[Tensor],
    tape: list[LayerCall],
    layers: Sequence[Layer],
    extra_input: Tensor | None = None,
) -> Jacobian:
    """The Jacobian of `flatten(residuals)` with respect to the weights of `layers`.

    Args:
        residuals: Tensors [seeds, points] or [seeds, points, k].
        tape: The layer calls that computed them.
        layers: The trained layers, in column order.
        extra_input: A tensor that each backward pass also reaches, so that its hooks run.
    """
    calls = [call for call in tape if call.layer in layers]
    outputs = [call.output for call in calls] + ([] if extra_input is None else [extra_input])
    cotangents: _Cotangents = []
    row_count, used_layers = 0, list[tuple[int, set[Layer]]]()
    for group in residuals:
        columns = group.reshape(*group.shape[:2], -1).unbind(2)
        end, first = row_count + group[0].numel(), len(cotangents)
        for k, column in enumerate(columns if group.requires_grad else ()):
            gradients = torch.autograd.grad(
                column.sum(), outputs, retain_graph=True, allow_unused=True
            )
            row_slice = slice(row_count + k, end, len(columns))
            cotangents += [
                (row_slice, *pair)
                for pair in zip(calls, gradients, strict=False)
                if pair[1] is not None
            ]
        row_count = end
        used_layers.append((end, {call.layer for _, call, _ in cotangents[first:]}))

    sizes = {layer: layer.size for layer in layers}
    starts = dict(zip(layers, accumulate(sizes.values(), initial=0), strict=False))

    @torch.no_grad()
    def build_block(rows: slice, selected: Sequence[Layer]) -> Tensor:
        widths = [sizes[layer] for layer in selected]
        matrix = residuals[0].new_zeros((len(residuals[0]), rows.stop - rows.start, sum(widths)))
        parts = dict(zip(selected, matrix.split(widths, 2), strict=True))
        for part, call, cotangent in cotangents:
            if call.layer in parts and rows.start <= part.start < rows.stop:
                own_rows = slice(part.start - rows.start, part.stop - rows.start, part.step)
                call.layer.add_jacobian(call.input, cotangent, parts[call.layer][:, own_rows])
        return matrix

    def create_block(rows: slice, used: set[Layer]) -> Block:
        runs = [list(run) for is_used, run in groupby(layers, used.__contains__) if is_used]
        columns = [slice(starts[run[0]], starts[run[-1]] + sizes[run[-1]]) for run in runs]
        return Block(rows, columns, partial(build_block, rows, [*chain(*runs)]))

    size, blocks = sum(sizes.values()), []
    if size > row_count and size * row_count * residuals[0].element_size() > MAX_DENSE_BYTES:
        for layer in layers:
            block = create_block(slice(0, row_count), {layer})
            blocks.append(block._replace(multiply=_create_product(layer, cotangents)))
    else:  # Neighbouring groups of residuals that use the same layers form one block.
        for used, groups in groupby(used_layers, lambda group: group[1]):
            *_, (end, _) = groups
            blocks.append(create_block(slice(blocks[-1].rows.stop if blocks else 0, end), used))
    return Jacobian(blocks, row_count, size)
