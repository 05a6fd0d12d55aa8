"""The non-zero basis functions of a spline layer's inputs, for `spline_kernels`.

A `Length` is a tuple that matters only by its length, which is a constant of the compiled code.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kanlab.models.backends.simd import fix_shape, flatten, load, store
from kanlab.models.fusing import Array
from kanlab.support.compiled import inline, kernel

Length = tuple[int, ...]

_DOUBLINGS, _MAX_TANH_ARGUMENT = 4, 20
# Pade's approximant of tanh is the odd part of this polynomial over its even part.
_PADE = [math.perm(10, k) / math.perm(20, k) * 2**k / math.factorial(k) for k in range(11)]
_NUMERATOR, _DENOMINATOR = tuple(_PADE[9::-2]), tuple(_PADE[::-2])


class Inputs(NamedTuple):
    """A layer's inputs and their cells. A row is one point of one seed."""

    x: Array
    """[rows, channels, inputs]"""
    z: Array
    """[rows, inputs], like the next three: the splines' arguments."""
    offsets: Array
    """z minus the origin of its cell."""
    cells: Array
    """Indices of `table`."""
    firsts: Array
    """The index of the first basis function that is not zero."""
    table: Array
    """`Basis.table` as [cells of all knot vectors, powers, functions]."""
    tanh: bool
    terms: Array
    """`Channels.terms`"""
    span: Length
    """order + 1"""
    channels: Length
    first_order: Length
    """The channels that come before the second derivatives."""


@inline
def compute_tanh(z: Array) -> None:
    """In place, on one axis. Unlike libm's, this loop is vectorised."""
    number, limit = z.dtype.type, z.dtype.type(_MAX_TANH_ARGUMENT)
    for k in range(len(z)):
        x = (limit if z[k] > limit else -limit if z[k] < -limit else z[k]) * number(0.5**_DOUBLINGS)
        odd, even = number(_NUMERATOR[0]), number(_DENOMINATOR[0])
        for factor in _NUMERATOR[1:]:
            odd = odd * (x * x) + number(factor)
        for factor in _DENOMINATOR[1:]:
            even = even * (x * x) + number(factor)
        odd *= x
        for _ in range(_DOUBLINGS):
            odd, even = (odd + odd) * even, odd * odd + even * even
        z[k] = odd / even


@inline
def find_first_function(cell: Any, grid: int, order: int) -> Any:
    return min(max(np.int32(cell - order - 1), np.int32(0)), np.int32(grid - 1))


@kernel
def locate_inputs(
    x: Array, knots: Array, order: int, is_uniform: bool, tanh: bool, numbers: Array, indices: Array
) -> None:
    """Fill `numbers` with z and offsets, and `indices` with cells and firsts, as in `Inputs`."""
    z, offsets = flatten(numbers[0]), flatten(numbers[1])
    cells, firsts = flatten(indices[0]), flatten(indices[1])
    number, count, width = z.dtype.type, knots.shape[2], x.shape[2]
    grid = count - 2 * order - 1
    for n in range(len(x)):
        for i in range(width):
            numbers[0, n, i] = x[n, 0, i]
    if tanh:
        compute_tanh(z)
    if is_uniform:
        for k in range(len(z)):
            position = (z[k] + number(1)) * number(grid / 2) + number(order + 1)
            position = position if position > number(0) else number(0)  # NaN falls in cell 0
            cells[k] = np.int32(position if position < number(count) else number(count))
            firsts[k] = find_first_function(cells[k], grid, order)
        for k in range(len(z)):
            offsets[k] = z[k] - knots[0, 0, np.uintp(max(cells[k] - 1, 0))]
        return
    point_count = len(x) // len(knots)
    for s in range(len(knots)):
        for i in range(width):
            for n in range(point_count):
                index, cell = np.uintp((s * point_count + n) * width + i), 0
                for knot in range(count):
                    cell += knots[s, i, knot] <= z[index]
                offsets[index] = z[index] - knots[s, i, np.uintp(max(cell - 1, 0))]
                cells[index] = (s * width + i) * (count + 1) + cell
                firsts[index] = find_first_function(cell, grid, order)


@inline
def evaluate_polynomial(table: Array, cell: Any, t: Any, span: Length, lanes: Length) -> Any:
    """The polynomials table[cell] [powers, lanes] at t, and their first three derivatives."""
    order = len(span) - 1
    f0 = f1 = f2 = f3 = load(table, (cell, order, 0), lanes)
    for power in range(order - 1, -1, -1):
        f3 = f3 * t + f2 if power < order - 3 else f3
        f2 = f2 * t + f1 if power < order - 2 else f2
        f1 = f1 * t + f0 if power < order - 1 else f1
        f0 = f0 * t + load(table, (cell, power, 0), lanes)
    return f0, f1, f2 * (2 if order > 1 else 0), f3 * (6 if order > 2 else 0)


@inline
def evaluate_pieces(inputs: Inputs, table: Array, cell: Any, n: Any, i: int, lanes: Length) -> Any:
    """As `evaluate_polynomial` at input i of row n, with derivatives by x."""
    f0, f1, f2, f3 = evaluate_polynomial(table, cell, inputs.offsets[n, i], inputs.span, lanes)
    if inputs.tanh:
        z = inputs.z[n, i]
        z1 = table.dtype.type(1) - z * z
        z2 = -(z + z) * z1
        z3 = -(z + z) * z2 - (z1 + z1) * z1
        f3 = f3 * (z1 * z1 * z1) + f2 * (z1 * z2 * table.dtype.type(3)) + f1 * z3
        f2, f1 = f2 * (z1 * z1) + f1 * z2, f1 * z1
    return f0, f1, f2, f3


@inline
def compute_products(inputs: Inputs, start: int, count: int, out: Array) -> None:
    """out[n, c, i]: the products of first derivatives that f'' multiplies in row start + n."""
    x, terms = inputs.x, inputs.terms
    for term in range(len(terms)):
        c, a, b = terms[term, 0], terms[term, 1], terms[term, 2]
        is_first_term = term == 0 or terms[term - 1, 0] != c
        for n in range(count):
            row = np.uintp(start + n)
            for i in range(x.shape[2]):
                product = x[row, a, i] * x[row, b, i]
                out[n, c, i] = product if is_first_term else out[n, c, i] + product


@inline
def apply_chain_rule(inputs: Inputs, c: int, f1: Any, x: Any, f2: Any, product: Any) -> Any:
    """Channel c > 0 of f(x), from f' and f''."""
    return f1 * x if c < len(inputs.first_order) else f1 * x + f2 * product


@inline
def compute_features(inputs: Inputs, start: int, count: int, products: Array, out: Array) -> None:
    """out[n, i, c]: channel c of the non-zero basis functions of input i in row start + n."""
    x, span = inputs.x, inputs.span
    table, out = fix_shape(inputs.table, span, span), fix_shape(out, inputs.channels, span)
    compute_products(inputs, start, count, products)
    for n in range(count):
        row = np.uintp(start + n)
        for i in range(x.shape[2]):
            b0, b1, b2, _ = evaluate_pieces(inputs, table, inputs.cells[row, i], row, i, span)
            store(out, (n, i, 0, 0), b0)
            for c in range(1, len(inputs.channels)):
                part = apply_chain_rule(inputs, c, b1, x[row, c, i], b2, products[n, c, i])
                store(out, (n, i, c, 0), part)
