"""The spline layer on a GPU: Triton kernels that touch only the non-zero basis functions.

Arrays are contiguous and shaped as in `spline_kernels`, and weights are [seeds, inputs, outputs,
basis functions]. A name that ends in `_lanes` is a size rounded up to a power of two.
"""

import triton
import triton.language as tl


@triton.jit
def _evaluate_basis(
    z: tl.tensor, knots: tl.tensor, table: tl.tensor, edge_row: tl.tensor, knot_count: tl.constexpr,
    span: tl.constexpr, span_lanes: tl.constexpr, is_uniform: tl.constexpr, has_tanh: tl.constexpr,
) -> tuple:  # fmt: skip
    """The non-zero functions' indices, their values and three derivatives: [points, span_lanes]."""
    if is_uniform:
        position = (z + 1) * (0.5 * (knot_count - 2 * span + 1)) + span
        cell = tl.where(position > 0, tl.minimum(position, knot_count), 0).to(tl.int32)
    else:
        knots += edge_row * knot_count
        table += edge_row * (knot_count + 1) * span * span
        cell = tl.zeros(z.shape, tl.int32)
        for knot in range(knot_count):
            cell += (tl.load(knots + knot) <= z).to(tl.int32)
    t, k = (
        (z - tl.load(knots + tl.maximum(cell - 1, 0)))[:, None],
        tl.arange(0, span_lanes)[None, :],
    )
    table += cell[:, None] * span * span + k
    b0 = tl.load(table + (span - 1) * span, k < span, 0)
    b1, b2, b3 = tl.zeros_like(b0), tl.zeros_like(b0), tl.zeros_like(b0)
    for step in tl.static_range(2, span + 1):
        b3, b2, b1 = b3 * t + b2, b2 * t + b1, b1 * t + b0
        b0 = b0 * t + tl.load(table + (span - step) * span, k < span, 0)
    b2, b3 = 2 * b2, 6 * b3
    if has_tanh:
        z1 = 1 - z[:, None] * z[:, None]
        z2 = -2 * z[:, None] * z1
        b3 = b3 * z1 * z1 * z1 + 3 * b2 * z1 * z2 - 2 * b1 * (z[:, None] * z2 + z1 * z1)
        b2, b1 = b2 * z1 * z1 + b1 * z2, b1 * z1
    first = tl.minimum(tl.maximum(cell - span, 0), knot_count - 2 * span)
    return first[:, None] + k, b0, b1, b2, b3


@triton.jit
def _load_term(
    terms: tl.tensor, index: tl.tensor, row: tl.tensor, input_count: tl.constexpr
) -> tuple:
    """A term's channels c, a and b, and the values of a and b at the points of `row`."""
    c, a, b = (
        tl.load(terms + 3 * index),
        tl.load(terms + 3 * index + 1),
        tl.load(terms + 3 * index + 2),
    )
    return c, a, b, tl.load(row + a * input_count)[:, None], tl.load(row + b * input_count)[:, None]


@triton.jit
def _load_factors(
    row: tl.tensor, terms: tl.tensor, channels: tl.tensor, input_count: tl.constexpr,
    channel_count: tl.constexpr, term_count: tl.constexpr,
) -> tuple:  # fmt: skip
    """What an edge's first and second derivatives multiply in each channel: [points, channels]."""
    slopes = tl.load(
        row[:, None] + channels * input_count, (channels > 0) & (channels < channel_count), 0
    )
    products = tl.zeros_like(slopes)
    for index in range(term_count):
        c, _a, _b, x_a, x_b = _load_term(terms, index, row, input_count)
        products += tl.where(channels == c, x_a * x_b, 0)
    return slopes, products


@triton.jit
def forward(
    x: tl.tensor, z: tl.tensor, knots: tl.tensor, table: tl.tensor, terms: tl.tensor,
    weights: tl.tensor, y: tl.tensor, point_count: tl.tensor, input_count: tl.constexpr,
    output_count: tl.constexpr, channel_count: tl.constexpr, term_count: tl.constexpr,
    knot_count: tl.constexpr, span: tl.constexpr, is_uniform: tl.constexpr, has_tanh: tl.constexpr,
    point_lanes: tl.constexpr, output_lanes: tl.constexpr, channel_lanes: tl.constexpr,
    span_lanes: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is (blocks of points, seeds). A lane past the last point repeats that point."""
    seed, n = (
        tl.program_id(1).to(tl.int64),
        tl.program_id(0) * point_lanes + tl.arange(0, point_lanes),
    )
    points = seed * point_count + tl.minimum(n, point_count - 1)
    o, channels = tl.arange(0, output_lanes)[None, None, :], tl.arange(0, channel_lanes)[None, :]
    is_weight = (tl.arange(0, span_lanes) < span)[None, :, None] & (o < output_count)
    sums = tl.zeros((point_lanes, channel_lanes, output_lanes), y.dtype.element_ty)
    for i in range(input_count):
        edge_row, row = seed * input_count + i, x + points * channel_count * input_count + i
        indices, b0, b1, b2, _ = _evaluate_basis(
            tl.load(z + points * input_count + i), knots, table, edge_row, knot_count, span,
            span_lanes, is_uniform, has_tanh,
        )  # fmt: skip
        offsets = (edge_row * output_count + o) * (knot_count - span) + indices[:, :, None]
        w = tl.load(weights + offsets, is_weight, 0)
        slopes, products = _load_factors(
            row, terms, channels, input_count, channel_count, term_count
        )
        sums += tl.where(channels[:, :, None] == 0, tl.sum(w * b0[:, :, None], 1)[:, None, :], 0)
        sums += slopes[:, :, None] * tl.sum(w * b1[:, :, None], 1)[:, None, :]
        sums += products[:, :, None] * tl.sum(w * b2[:, :, None], 1)[:, None, :]
    is_output = ((n < point_count)[:, None] & (channels < channel_count))[:, :, None] & (
        o < output_count
    )
    tl.store(
        y + (points[:, None] * channel_count + channels)[:, :, None] * output_count + o,
        sums,
        is_output,
    )


@triton.jit
def backward(
    x: tl.tensor, z: tl.tensor, knots: tl.tensor, table: tl.tensor, terms: tl.tensor,
    weights: tl.tensor, cotangent: tl.tensor, dx: tl.tensor, out: tl.tensor, point_count: tl.tensor,
    seed_stride: tl.tensor, slot_stride: tl.tensor, by_x: tl.constexpr, by_weights: tl.constexpr,
    input_count: tl.constexpr, output_count: tl.constexpr, channel_count: tl.constexpr,
    term_count: tl.constexpr, knot_count: tl.constexpr, span: tl.constexpr,
    is_uniform: tl.constexpr, has_tanh: tl.constexpr, point_lanes: tl.constexpr,
    output_lanes: tl.constexpr, channel_lanes: tl.constexpr, span_lanes: tl.constexpr,
) -> None:  # fmt: skip
    """Fill dx, and add the points' gradients to out [seeds, slots, inputs, outputs, functions].

    The grid is (blocks of slots, seeds, inputs). Point n goes to slot n modulo the number of slots.
    No two lanes share a slot, so the sums need no atomic operation, and are reproducible.
    """
    seed, i = tl.program_id(1).to(tl.int64), tl.program_id(2)
    slots = tl.program_id(0).to(tl.int64) * point_lanes + tl.arange(0, point_lanes)
    o, channels = tl.arange(0, output_lanes)[None, None, :], tl.arange(0, channel_lanes)[None, :]
    is_weight = (tl.arange(0, span_lanes) < span)[None, :, None] & (o < output_count)
    for start in range(0, point_count, tl.num_programs(0) * point_lanes):
        is_point = (start + slots < point_count)[:, None]
        points = seed * point_count + tl.minimum(start + slots, point_count - 1)
        edge_row, row = seed * input_count + i, x + points * channel_count * input_count + i
        indices, b0, b1, b2, b3 = _evaluate_basis(
            tl.load(z + points * input_count + i), knots, table, edge_row, knot_count, span,
            span_lanes, is_uniform, has_tanh,
        )  # fmt: skip
        slopes, products = _load_factors(
            row, terms, channels, input_count, channel_count, term_count
        )
        rows = points[:, None] * channel_count + channels
        parts = tl.load(
            cotangent + rows[:, :, None] * output_count + o,
            (channels < channel_count)[:, :, None] & (o < output_count),
            0,
        )
        # The cotangents of an edge's value and of its first two derivatives.
        g0 = tl.sum(tl.where(channels[:, :, None] == 0, parts, 0), 1)[:, None, :]
        g1 = tl.sum(parts * slopes[:, :, None], 1)[:, None, :]
        g2 = tl.sum(parts * products[:, :, None], 1)[:, None, :]
        offsets = (i * output_count + o) * (knot_count - span) + indices[:, :, None]
        if by_weights:
            targets, mask = (
                out + seed * seed_stride + slots[:, None, None] * slot_stride + offsets,
                is_weight & is_point[:, :, None],
            )
            gradients = b0[:, :, None] * g0 + b1[:, :, None] * g1 + b2[:, :, None] * g2
            tl.store(targets, tl.load(targets, mask, 0) + gradients, mask)
            tl.debug_barrier()  # Another thread may add to these addresses next.
        if by_x:
            w = tl.load(
                weights + seed * input_count * output_count * (knot_count - span) + offsets,
                is_weight,
                0,
            )
            by_value = w * (b1[:, :, None] * g0 + b2[:, :, None] * g1 + b3[:, :, None] * g2)
            by_slope = tl.sum(parts * tl.sum(w * b1[:, :, None], 1)[:, None, :], 2)
            by_product = tl.sum(parts * tl.sum(w * b2[:, :, None], 1)[:, None, :], 2)
            total = tl.where(channels == 0, tl.sum(tl.sum(by_value, 2), 1)[:, None], by_slope)
            for index in range(term_count):
                c, a, b, x_a, x_b = _load_term(terms, index, row, input_count)
                factor = tl.sum(tl.where(channels == c, by_product, 0), 1)[:, None]
                total += factor * (
                    tl.where(channels == a, x_b, 0) + tl.where(channels == b, x_a, 0)
                )
            tl.store(dx + rows * input_count + i, total, is_point & (channels < channel_count))
