"""The spline layer on a CPU: fused kernels that touch only the non-zero basis functions.

Each works through a seed's rows in tiles, with one short loop for each part of the work. A single
long loop is half as fast, since the processor cannot overlap its iterations. The arguments
`products` [tile, channels, inputs], which must start as zeros, and `features` [tile, inputs,
channels, span] are workspace.
"""

import numpy as np

from kanlab.models.backends.simd import (
    allocate_registers,
    fix_shape,
    load,
    store,
    sum_lanes,
    zeros,
)
from kanlab.models.backends.spline_basis import (
    Inputs,
    Length,
    apply_chain_rule,
    compute_features,
    compute_products,
    evaluate_pieces,
    find_first_function,
)
from kanlab.models.fusing import Array
from kanlab.support.compiled import inline, kernel


@inline
def _store_outputs(sums: Array, block: Length, y: Array, row: int, column: int) -> None:
    """Copy sums [channels, block] to y[row, :, column:], as far as y goes."""
    spill = allocate_registers(y, (0,), block)
    for c in range(len(sums)):
        if column + len(block) <= y.shape[2]:
            store(y, (row, c, column), load(sums, (c, 0), block))
        else:
            store(spill, (0, 0), load(sums, (c, 0), block))
            for o in range(len(block)):
                if column + o < y.shape[2]:
                    y[row, c, np.uintp(column + o)] = spill[0, o]


@kernel
def forward(
    inputs: Inputs, products: Array, features: Array, block: Length, weights: Array, y: Array
) -> None:
    """Fill y [rows, channels, outputs].

    `weights` is [seeds, inputs, basis functions, outputs padded to whole blocks].
    """
    span, channels, point_count = inputs.span, inputs.channels, len(y) // len(weights)
    features, sums = fix_shape(features, channels, span), allocate_registers(y, channels, block)
    for s in range(len(weights)):
        for start in range(s * point_count, (s + 1) * point_count, len(features)):
            count = min(len(features), (s + 1) * point_count - start)
            compute_features(inputs, start, count, products, features)
            for column in range(0, y.shape[2], len(block)):
                for n in range(count):
                    row = np.uintp(start + n)
                    for c in range(len(channels)):
                        store(sums, (c, 0), zeros(y, block))
                    for i in range(weights.shape[1]):
                        first = np.intp(inputs.firsts[row, i])
                        if len(channels) == 1:  # An edge is summed apart, for a shorter chain.
                            edge = (
                                load(weights, (s, i, first, column), block) * features[n, i, 0, 0]
                            )
                            for k in range(1, len(span)):
                                w = load(weights, (s, i, first + k, column), block)
                                edge = edge + w * features[n, i, 0, k]
                            store(sums, (0, 0), load(sums, (0, 0), block) + edge)
                            continue
                        for k in range(len(span)):
                            w = load(weights, (s, i, first + k, column), block)
                            for c in range(len(channels)):
                                part = load(sums, (c, 0), block) + w * features[n, i, c, k]
                                store(sums, (c, 0), part)
                    _store_outputs(sums, block, y, row, column)


@kernel
def forward_narrow(
    inputs: Inputs, products: Array, block: Length, weights: Array, pieces: Array, y: Array
) -> None:
    """As `forward`, for uniform knots and one block of outputs, without any basis function.

    `weights` is [seeds, inputs, outputs, basis functions]. Each edge becomes one polynomial for
    each cell, in `pieces` [inputs * cells, powers, block], which must start as zeros.
    """
    x, table, span, channels = inputs.x, inputs.table, inputs.span, inputs.channels
    pieces, sums = fix_shape(pieces, span, block), allocate_registers(y, channels, block)
    order, point_count = len(span) - 1, len(y) // len(weights)
    for s in range(len(weights)):
        for cell in range(len(table)):
            first = np.uintp(find_first_function(cell, weights.shape[3] - order, order))
            for i in range(x.shape[2]):
                for o in range(y.shape[2]):
                    edge = load(weights, (s, i, o, first), span)
                    for power in range(len(span)):
                        total = sum_lanes(load(table, (cell, power, 0), span) * edge)
                        pieces[np.uintp(i * len(table) + cell), power, o] = total
        for start in range(s * point_count, (s + 1) * point_count, len(products)):
            count = min(len(products), (s + 1) * point_count - start)
            compute_products(inputs, start, count, products)
            for n in range(count):
                row = np.uintp(start + n)
                for c in range(len(channels)):
                    store(sums, (c, 0), zeros(y, block))
                for i in range(x.shape[2]):
                    cell = i * len(table) + inputs.cells[row, i]
                    f0, f1, f2, _ = evaluate_pieces(inputs, pieces, cell, row, i, block)
                    store(sums, (0, 0), load(sums, (0, 0), block) + f0)
                    for c in range(1, len(channels)):
                        part = apply_chain_rule(inputs, c, f1, x[row, c, i], f2, products[n, c, i])
                        store(sums, (c, 0), load(sums, (c, 0), block) + part)
                _store_outputs(sums, block, y, row, 0)


@kernel
def add_weight_gradient(
    inputs: Inputs, products: Array, features: Array, block: Length, dy: Array, dw: Array
) -> None:
    """The outputs of dy [rows, channels, outputs] and of dw are padded, as in `forward`."""
    span, channels, point_count = inputs.span, inputs.channels, len(dy) // len(dw)
    features, parts = fix_shape(features, channels, span), allocate_registers(dy, channels, block)
    for s in range(len(dw)):
        for start in range(s * point_count, (s + 1) * point_count, len(features)):
            count = min(len(features), (s + 1) * point_count - start)
            compute_features(inputs, start, count, products, features)
            for column in range(0, dy.shape[2], len(block)):
                for n in range(count):
                    row = np.uintp(start + n)
                    for c in range(len(channels)):
                        store(parts, (c, 0), load(dy, (row, c, column), block))
                    for i in range(dw.shape[1]):
                        first = np.intp(inputs.firsts[row, i])
                        for k in range(len(span)):
                            total = load(dw, (s, i, first + k, column), block)
                            for c in range(len(channels)):
                                total = total + load(parts, (c, 0), block) * features[n, i, c, k]
                            store(dw, (s, i, first + k, column), total)


@inline
def _compute_feature_gradient(
    inputs: Inputs, start: int, count: int, group: Length, lanes: Length, weights: Array,
    dy: Array, out: Array,
) -> None:  # fmt: skip
    """Fill out [tile, channels, inputs padded to whole groups, span], for one seed's weights.

    A vector holds the non-zero basis functions of a group of inputs, so no lanes are summed.
    """
    span, channels, width = inputs.span, inputs.channels, len(weights)
    sums, edges = allocate_registers(dy, channels, lanes), allocate_registers(dy, (0,), lanes)
    positions = allocate_registers(inputs.firsts, (0,), group)
    for first_input in range(0, width, len(group)):
        for n in range(count):
            row = np.uintp(start + n)
            for c in range(len(channels)):
                store(sums, (c, 0), zeros(dy, lanes))
            for j in range(len(group)):
                i = np.uintp(min(first_input + j, width - 1))
                positions[0, j] = np.intp(i) * weights[0].size + inputs.firsts[row, i]
            for o in range(weights.shape[1]):
                for j in range(len(group)):
                    store(edges, (0, j * len(span)), load(weights, (0, o, positions[0, j]), span))
                for c in range(len(channels)):
                    part = load(sums, (c, 0), lanes) + load(edges, (0, 0), lanes) * dy[row, c, o]
                    store(sums, (c, 0), part)
            for c in range(len(channels)):
                store(out, (n, c, first_input, 0), load(sums, (c, 0), lanes))


@kernel
def compute_input_gradient(
    inputs: Inputs, products: Array, by_feature: Array, by_product: Array, group: Length,
    lanes: Length, weights: Array, dy: Array, dx: Array,
) -> None:  # fmt: skip
    """Fill dx. `weights` is [seeds, inputs, outputs, basis functions].

    `by_feature` and `by_product` are workspace, and `lanes` is as long as `group` times `span`.
    """
    x, span, terms, point_count = inputs.x, inputs.span, inputs.terms, len(dy) // len(weights)
    table = fix_shape(inputs.table, span, span)
    for s in range(len(weights)):
        for start in range(s * point_count, (s + 1) * point_count, len(products)):
            count = min(len(products), (s + 1) * point_count - start)
            compute_products(inputs, start, count, products)
            _compute_feature_gradient(
                inputs, start, count, group, lanes, weights[s], dy, by_feature
            )
            for n in range(count):
                row = np.uintp(start + n)
                for i in range(x.shape[2]):
                    cell = inputs.cells[row, i]
                    _, b1, b2, b3 = evaluate_pieces(inputs, table, cell, row, i, span)
                    by_value = b1 * load(by_feature, (n, 0, i, 0), span)
                    for c in range(1, len(inputs.channels)):
                        part = load(by_feature, (n, c, i, 0), span)
                        slope = apply_chain_rule(inputs, c, b2, x[row, c, i], b3, products[n, c, i])
                        by_value = by_value + part * slope
                        dx[row, c, i] = sum_lanes(part * b1)
                        if c >= len(inputs.first_order):
                            by_product[n, c, i] = sum_lanes(part * b2)
                    dx[row, 0, i] = sum_lanes(by_value)
            for term in range(2 * len(terms)):
                c, side = terms[term // 2, 0], term % 2
                a, b = terms[term // 2, 1 + side], terms[term // 2, 2 - side]
                for n in range(count):
                    row = np.uintp(start + n)
                    for i in range(x.shape[2]):
                        dx[row, a, i] += by_product[n, c, i] * x[row, b, i]


@kernel
def add_jacobian(inputs: Inputs, products: Array, features: Array, dy: Array, out: Array) -> None:
    """Add each point's gradient to out [seeds, points, inputs, outputs, basis functions]."""
    span, channels, point_count = inputs.span, inputs.channels, out.shape[1]
    features = fix_shape(features, channels, span)
    for s in range(len(out)):
        for start in range(0, point_count, len(features)):
            count = min(len(features), point_count - start)
            compute_features(inputs, s * point_count + start, count, products, features)
            for n in range(count):
                row = np.uintp(s * point_count + start + n)
                for i in range(out.shape[2]):
                    first = inputs.firsts[row, i]
                    for o in range(out.shape[3]):
                        total = load(out, (s, start + n, i, o, first), span)
                        for c in range(len(channels)):
                            total = total + load(features, (n, i, c, 0), span) * dy[row, c, o]
                        store(out, (s, start + n, i, o, first), total)
