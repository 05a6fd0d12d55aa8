"""Short SIMD vectors for numba.

The spline kernels' inner loops are 4 to 16 numbers long, too short for LLVM's loop vectoriser,
so they name their vectors. A vector's length is given as the length of a tuple, which numba
knows when it compiles. LLVM maps the vectors to whatever the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Its type stub omits numba's own first argument.


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _get_address(context: Any, builder: Any, signature: Any, args: Any, lanes: Lanes) -> Any:
    kind, index_kinds = signature.args[:2]
    index = [
        context.cast(builder, value, index_kind, types.intp)
        for value, index_kind in zip(
            cgutils.unpack_tuple(builder, args[1]), index_kinds, strict=True
        )
    ]
    array = context.make_array(kind)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any, length: Any) -> Any:
    """The len(length) numbers that start at array[index]."""
    lanes = Lanes(array.dtype, len(length))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, args, lanes), align=4)

    return lanes(array, index, length), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write a vector, starting at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_address(context, builder, signature, args, lanes), align=4)

    return types.void(array, index, lanes), emit


@intrinsic
def zeros(_: Any, like: Any, length: Any) -> Any:
    lanes = Lanes(like.dtype, len(length))
    return lanes(like, length), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def sum_lanes(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,), count = args, lanes.count
        while count > 1:  # Index `count` selects a lane of `padding`.
            half, padding = 1 << (count - 1).bit_length() - 1, vector.type(-0.0)
            halves = ([min(start + k, count) for k in range(half)] for start in (0, half))
            masks = map(ir.VectorType(cgutils.int32_t, half), halves)
            vector = builder.fadd(*(builder.shuffle_vector(vector, padding, m) for m in masks))
            count = half
        return builder.extract_element(vector, cgutils.int32_t(0))

    return lanes.dtype(lanes), emit


@intrinsic
def fix_shape(_: Any, array: Any, rows: Any, columns: Any) -> Any:
    """A contiguous array [..., len(rows), len(columns)], with those two sizes as constants."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        constants = [cgutils.intp_t(len(length)) for length in (rows, columns)]
        shape = [*cgutils.unpack_tuple(builder, view.shape)[:-2], *constants]
        view.shape = cgutils.pack_array(builder, shape)
        return view._getvalue()

    return array(array, rows, columns), emit


@intrinsic
def flatten(_: Any, array: Any) -> Any:
    """A view of a contiguous array on one axis. numba's `reshape` needs reference counting."""
    kind = array.copy(ndim=1)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        view = context.make_array(kind)(context, builder)
        context.populate_array(
            view,
            data=source.data,
            shape=[source.nitems],
            strides=[source.itemsize],
            itemsize=source.itemsize,
            meminfo=None,
        )
        return view._getvalue()

    return kind(array), emit


@intrinsic
def allocate_registers(_: Any, like: Any, rows: Any, columns: Any) -> Any:
    """An array [len(rows), len(columns)] on the stack, which LLVM is free to keep in registers."""
    kind, shape = types.Array(like.dtype, 2, "C"), (len(rows), len(columns))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element, size = context.get_value_type(like.dtype), like.dtype.bitwidth // 8
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=cgutils.alloca_once(builder, element, size=shape[0] * shape[1]),
            shape=[cgutils.intp_t(length) for length in shape],
            strides=[cgutils.intp_t(shape[1] * size), cgutils.intp_t(size)],
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()

    return kind(like, rows, columns), emit


def _define_operator(function: Any, instruction: str) -> None:
    """Define `lanes op lanes` and `lanes op number`. A comparison gives ones and zeros."""

    @intrinsic
    def combine(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b = args
            if not isinstance(right, Lanes):
                number = context.cast(builder, b, right, left.dtype)
                b = builder.insert_element(a.type(None), number, cgutils.int32_t(0))
                b = builder.shuffle_vector(b, b, ir.VectorType(cgutils.int32_t, left.count)(None))
            if function is operator.ge:
                return builder.select(builder.fcmp_ordered(instruction, a, b), a.type(1), a.type(0))
            return getattr(builder, instruction)(a, b, flags=["contract"])

        return left(left, right), emit

    @overload(function)
    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        return (lambda left, right: combine(left, right)) if isinstance(left, Lanes) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.ge, ">=")
