"""SIMD vectors of doubles for kernels, which LLVM maps onto the machine's vector registers.

Numba's auto-vectorizer neither vectorizes `exp` nor keeps partial sums in registers across an outer loop. A vector from
`load` supports + - * / with a float or a vector of the same width. Bounds are not checked, so arrays must be padded by
`allocate_tiled`.

A *tiled* array is feature-major: its first axis is the feature or state, and its second axis is time, padded to a
multiple of `TILE_ROWS`.

Kernels in other files inline this module. After changing it, delete their cached `*.nbi` files.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

WIDE_LANES = 32  # Rows per vector: four AVX-512 registers, enough independent work to hide instruction latency.
NARROW_LANES = 8  # States per vector.
TILE_ROWS = 128  # Rows per tile, sized so that their features fit in the L1 cache.


def allocate_tiled(line_count: int, row_count: int) -> NDArray[np.float64]:
    """Return zeros of shape (line_count, more than row_count), padded to whole tiles and aligned to 64 bytes."""
    # The 8 extra columns keep the stride off a power of two, which would cause cache set conflicts.
    width = -(-row_count // TILE_ROWS) * TILE_ROWS + 8
    memory = np.zeros(line_count * width + 8)
    # Several times faster than `memory.ctypes`.
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray((line_count, width), np.float64, memory, -address % 64)


class _Lanes(types.Type):
    """The Numba type of a SIMD vector of `width` doubles."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.vector = ir.VectorType(ir.DoubleType(), width)
        super().__init__(f"Lanes{width}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lane_type: _Lanes) -> None:
        super().__init__(manager, lane_type, lane_type.vector)  # type: ignore[no-untyped-call]


def _broadcast_value(builder: Any, value: Any, lane_type: _Lanes) -> Any:
    """Emit a broadcast of the scalar `value` to all lanes. A vector is returned unchanged."""
    if value.type == lane_type.vector:
        return value
    first = builder.insert_element(lane_type.vector(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, lane_type.width)(None))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any, lane_type: _Lanes) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    index = [context.cast(builder, part, part_type, types.intp) for part, part_type in parts]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, array_type, array, index), lane_type.vector.as_pointer()
    )


def _make_load(lane_type: _Lanes) -> Any:
    def load(_: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(
                _get_vector_pointer(context, builder, signature, values, lane_type), align=8, typ=lane_type.vector
            )

        return lane_type(array, index), emit

    return intrinsic(load)


def _make_broadcast(lane_type: _Lanes) -> Any:
    def broadcast(_: Any, value: Any) -> Any:
        return lane_type(types.float64), lambda context, builder, signature, values: _broadcast_value(
            builder, values[0], lane_type
        )

    return intrinsic(broadcast)


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_vector_pointer(context, builder, signature, values, lanes), align=8)

    return types.void(array, index, lanes), emit


def _sum_lanes(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, width = values[0], lanes.width
        while width := width // 2:
            mask_type = ir.VectorType(cgutils.int32_t, width)
            halves = (
                builder.shuffle_vector(vector, vector, mask_type(list(range(lane, lane + width))))
                for lane in (0, width)
            )
            vector = builder.fadd(*halves)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return types.float64(lanes), emit


def _shift_lanes(_: Any, lanes: Any, shift: Any) -> Any:
    if not isinstance(shift, types.IntegerLiteral):
        return None
    width = lanes.width
    sources = [
        lane if 0 <= lane < width else width for lane in range(-shift.literal_value, width - shift.literal_value)
    ]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shuffle_vector(values[0], lanes.vector(None), ir.VectorType(cgutils.int32_t, width)(sources))

    return lanes(lanes, shift), emit


def _maximum(_: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_broadcast_value(builder, value, first) for value in values)
        return builder.select(builder.fcmp_ordered(">", left, right), left, right)

    return first(first, second), emit


def _multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return builder.fadd(builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"])


def _exp_with_cutoff(_: Any, lanes: Any, cutoff: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def make_constant(value: float) -> Any:
            return lanes.vector([value] * lanes.width)

        # exp(x) = 2^n exp(r). Adding 1.5 * 2^52 rounds x / ln 2 to n, and leaves n + 1023 in the lowest bits.
        x, rounder = values[0], make_constant(1.5 * 2**52 + 1023)
        shifted = _multiply_add(builder, x, make_constant(1 / math.log(2)), rounder)
        n = builder.fsub(shifted, rounder)
        # Cody-Waite reduction: ln 2 is split in two, so that the first product is exact.
        r = _multiply_add(builder, n, make_constant(-0.6931471803691238), x)
        r = _multiply_add(builder, n, make_constant(-1.9082149292705877e-10), r)
        polynomial = make_constant(1 / math.factorial(12))
        for power in range(11, -1, -1):
            polynomial = _multiply_add(builder, polynomial, r, make_constant(1 / math.factorial(power)))
        integer_type = ir.VectorType(ir.IntType(64), lanes.width)
        two_to_n = builder.shl(builder.bitcast(shifted, integer_type), integer_type([52] * lanes.width))
        result = builder.fmul(polynomial, builder.bitcast(two_to_n, lanes.vector))
        return builder.select(
            builder.fcmp_ordered("<", x, _broadcast_value(builder, values[1], lanes)), make_constant(0.0), result
        )

    return lanes(lanes, types.float64), emit


def _log(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def make_constant(value: float) -> Any:
            return lanes.vector([value] * lanes.width)

        def make_integer(value: int) -> Any:
            return integer_type([value] * lanes.width)

        # x = 2^n m with sqrt(1/2) <= m < sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
        integer_type, sqrt_half_bits = ir.VectorType(ir.IntType(64), lanes.width), 0x3FE6A09E667F3BCD
        bits = builder.add(builder.bitcast(values[0], integer_type), make_integer((1023 << 52) - sqrt_half_bits))
        biased = builder.bitcast(
            builder.or_(builder.lshr(bits, make_integer(52)), make_integer(0x433 << 52)), lanes.vector
        )
        n = builder.fsub(biased, make_constant(2.0**52 + 1023))
        m = builder.bitcast(
            builder.add(builder.and_(bits, make_integer(2**52 - 1)), make_integer(sqrt_half_bits)), lanes.vector
        )
        ratio = builder.fdiv(builder.fsub(m, make_constant(1.0)), builder.fadd(m, make_constant(1.0)))
        square, polynomial = builder.fmul(ratio, ratio), make_constant(2 / 19)
        for power in range(17, 0, -2):
            polynomial = _multiply_add(builder, polynomial, square, make_constant(2 / power))
        return _multiply_add(builder, n, make_constant(math.log(2)), builder.fmul(polynomial, ratio))

    return lanes(lanes), emit


def _sqrt(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(lanes.vector, [lanes.vector])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{lanes.width}f64"), values
        )

    return lanes(lanes), emit


def _select_if_negative(_: Any, lanes: Any, negative: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        test, *choices = (_broadcast_value(builder, value, lanes) for value in values)
        return builder.select(builder.fcmp_ordered("<", test, lanes.vector(None)), *choices)

    return lanes(lanes, negative, otherwise), emit


def _allocate_on_stack(_: Any, size: Any) -> Any:
    if not isinstance(size, types.IntegerLiteral):
        return None
    array_type = types.Array(types.float64, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        data = cgutils.alloca_once(builder, ir.DoubleType(), size=size.literal_value)
        length, step = (context.get_constant(types.intp, value) for value in (size.literal_value, 8))
        context.populate_array(array, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return array_type(size), emit


def _register_operator(operation: Callable[..., Any], instruction: str) -> None:
    """Implement the Python `operation` on vectors with the LLVM `instruction`."""

    def infer_result_type(left: Any, right: Any) -> Any:
        lanes, other = (left, right) if isinstance(left, _Lanes) else (right, left)
        return lanes if isinstance(lanes, _Lanes) and other in (lanes, types.float64) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_broadcast_value(builder, value, signature.return_type) for value in values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    type_callable(operation)(lambda context: infer_result_type)
    lower_builtin(operation, _Lanes, _Lanes)(emit)
    lower_builtin(operation, _Lanes, types.Float)(emit)
    lower_builtin(operation, types.Float, _Lanes)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _register_operator(getattr(operator, _name), _instruction)
    _register_operator(getattr(operator, f"i{_name}"), _instruction)

# load(array, index): consecutive values along the last axis, starting at the tuple `index`.
load: Any = _make_load(_Lanes(WIDE_LANES))
load_narrow: Any = _make_load(_Lanes(NARROW_LANES))
load_triple: Any = _make_load(_Lanes(3 * NARROW_LANES))
# broadcast(value): the same float in every lane.
broadcast: Any = _make_broadcast(_Lanes(WIDE_LANES))
broadcast_narrow: Any = _make_broadcast(_Lanes(NARROW_LANES))
broadcast_triple: Any = _make_broadcast(_Lanes(3 * NARROW_LANES))
# store(array, index, lanes): the inverse of `load`.
store: Any = intrinsic(_store)
# sum_lanes(lanes): the horizontal sum. The width must be a power of two, which excludes the triple vectors.
sum_lanes: Any = intrinsic(_sum_lanes)
# shift_lanes(lanes, shift): result[i] = lanes[i - shift], or 0 out of range. `shift` is a compile-time constant.
shift_lanes: Any = intrinsic(prefer_literal=True)(_shift_lanes)
# maximum(lanes, other): element-wise.
maximum: Any = intrinsic(_maximum)
# exp_with_cutoff(lanes, cutoff): exp to rounding error, or 0 where lanes < cutoff. `cutoff` must exceed -708.
exp_with_cutoff: Any = intrinsic(_exp_with_cutoff)
# log(lanes): to rounding error, for positive, finite and normal values only.
log: Any = intrinsic(_log)
sqrt: Any = intrinsic(_sqrt)
# select_if_negative(lanes, negative, otherwise): element-wise. The last two may be floats.
select_if_negative: Any = intrinsic(_select_if_negative)
# allocate_on_stack(size): an uninitialized array that must not outlive its kernel. `size` is a compile-time constant.
allocate_on_stack: Any = intrinsic(prefer_literal=True)(_allocate_on_stack)
