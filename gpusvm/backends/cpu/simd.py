"""Explicit SIMD vectors for Numba.

From a scalar loop, LLVM neither keeps a tile of sums in registers nor vectorises exp or an arg-max. A
`Vector` spans several of the processor's widest registers. It supports +, −, × and ÷, also with scalars, and
the functions below. Each function's Python body defines its semantics, and runs when the JIT is off.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model, type_callable

from gpusvm.utils.arrays import Array
from gpusvm.utils.jit import REGISTER_BYTES

type Vector = Any

REGISTER_COUNT = 16 if REGISTER_BYTES == 32 else 32


class VectorType(types.Type):
    def __init__(self, dtype: types.Float, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


class Emitter:
    """Emits the LLVM instructions of one call, whose arguments are `values`."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any, values: tuple) -> None:
        self.context = context
        self.builder = builder
        self.signature = signature
        self.values = values
        candidates = (signature.return_type, *signature.args)
        self.vector: Any = next(
            (numba_type for numba_type in candidates if isinstance(numba_type, VectorType)), None
        )
        self.type: Any = self.vector and context.get_value_type(self.vector)

    def get_operand(self, index: int) -> ir.Value:
        """Return argument `index` as a vector, broadcast if it is a scalar."""
        value = self.values[index]
        numba_type = self.signature.args[index]
        if isinstance(numba_type, VectorType) or self.vector is None:
            return value
        scalar = self.context.cast(self.builder, value, numba_type, self.vector.dtype)
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, cgutils.int32_t(0))
        return self.shuffle_lanes(first, [0] * self.vector.count)

    def get_address(self, pointee: Any = None) -> ir.Value:
        """Return the address of `array[index]`, where `array` and `index` are the first two arguments."""
        array = self.context.make_array(self.signature.args[0])(self.context, self.builder, self.values[0])
        index = self.context.cast(self.builder, self.values[1], self.signature.args[1], types.intp)
        address = self.builder.gep(array.data, [index], inbounds=True)
        return self.builder.bitcast(address, pointee.as_pointer()) if pointee else address

    def shuffle_lanes(self, vector: ir.Value, lanes: Any) -> ir.Value:
        return self.builder.shuffle_vector(
            vector, vector, ir.VectorType(cgutils.int32_t, len(lanes))(list(lanes))
        )

    def select_by_comparison(self, comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
        return self.builder.select(self.builder.fcmp_ordered(comparison, a, b), a, b)

    def reduce_lanes(self, combine: Callable) -> ir.Value:
        vector = self.values[0]
        count = self.vector.count
        while count := count // 2:
            vector = combine(
                self.shuffle_lanes(vector, range(count)), self.shuffle_lanes(vector, range(count, 2 * count))
            )
        return self.builder.extract_element(vector, cgutils.int32_t(0))


def compiled_as(infer_type: Callable, emit: Callable[[Emitter], Any]) -> Callable[[Callable], Any]:
    """Register a function as an intrinsic. `infer_type` gives its return type, and `emit` its LLVM IR."""

    def decorate(definition: Callable) -> Any:
        class Typing(AbstractTemplate):
            key = definition
            prefer_literal = True

            def generic(self, arguments: tuple, _: dict) -> Any:
                return infer_type(*arguments)(*arguments)

        infer_global(definition, types.Function(Typing))
        lower_builtin(definition, types.VarArg(types.Any))(lambda *call: emit(Emitter(*call)))
        return definition

    return decorate


def _get_lane_count(array: Any, registers: Any) -> int:
    return registers.literal_value * REGISTER_BYTES * 8 // array.dtype.bitwidth


def _infer_vector_type(array: Any, *arguments: Any) -> VectorType:
    return VectorType(array.dtype, _get_lane_count(array, arguments[-1]))


def _find_vector_type(*arguments: Any) -> VectorType | None:
    return next((numba_type for numba_type in arguments if isinstance(numba_type, VectorType)), None)


def _get_element_type(*arguments: Any) -> Any:
    return arguments[0].dtype


@compiled_as(lambda *_: types.intp, lambda emitter: cgutils.intp_t(_get_lane_count(*emitter.signature.args)))
def count_lanes(array: Array, registers: int) -> int:
    """Return the number of elements of `array` that fit in `registers` registers."""
    return registers * REGISTER_BYTES // array.itemsize


@compiled_as(_get_element_type, lambda emitter: emitter.builder.load(emitter.get_address()))
def load_scalar(array: Array, index: int) -> Any:
    """Return `array[index]` without Numba's check for a negative index."""
    return array[index]


@compiled_as(
    _infer_vector_type, lambda emitter: emitter.builder.load(emitter.get_address(emitter.type), align=1)
)
def load(array: Array, index: int, registers: int) -> Vector:
    return array[index : index + count_lanes(array, registers)].copy()


@compiled_as(_infer_vector_type, lambda emitter: emitter.get_operand(1))
def broadcast(array: Array, value: float, registers: int) -> Vector:
    """Return a vector of the dtype of `array`, with `value` in every lane."""
    return np.full(count_lanes(array, registers), value, array.dtype)


@compiled_as(
    _infer_vector_type, lambda emitter: emitter.type([float(lane) for lane in range(emitter.vector.count)])
)
def make_lane_indices(array: Array, registers: int) -> Vector:
    return np.arange(count_lanes(array, registers), dtype=array.dtype)


def _emit_store(emitter: Emitter) -> Any:
    emitter.builder.store(emitter.values[2], emitter.get_address(emitter.type), align=1)
    return emitter.context.get_dummy_value()


@compiled_as(lambda *_: types.none, _emit_store)
def store(array: Array, index: int, vector: Vector) -> None:
    array[index : index + len(vector)] = vector


@compiled_as(
    lambda a, b: _find_vector_type(a, b) or a,
    lambda emitter: emitter.select_by_comparison(">", emitter.get_operand(0), emitter.get_operand(1)),
)
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the elementwise maximum. Also for scalars, where NaN handling in `max` blocks vectorisation."""
    return np.maximum(a, b)


@compiled_as(
    lambda a, b: _find_vector_type(a, b) or a,
    lambda emitter: emitter.select_by_comparison("<", emitter.get_operand(0), emitter.get_operand(1)),
)
def minimum(a: Vector, b: Vector) -> Vector:
    return np.minimum(a, b)


def _emit_where_greater(emitter: Emitter) -> ir.Value:
    return emitter.builder.select(
        emitter.builder.fcmp_ordered(">", emitter.get_operand(0), emitter.get_operand(1)),
        emitter.get_operand(2),
        emitter.get_operand(3),
    )


@compiled_as(_find_vector_type, _emit_where_greater)
def where_greater(a: Vector, b: Vector, then: Vector, otherwise: Vector) -> Vector:
    return np.where(a > b, then, otherwise)


@compiled_as(_get_element_type, lambda emitter: emitter.reduce_lanes(emitter.builder.fadd))
def reduce_sum(vector: Vector) -> float:
    return vector.sum()


@compiled_as(
    _get_element_type, lambda emitter: emitter.reduce_lanes(partial(emitter.select_by_comparison, ">"))
)
def reduce_max(vector: Vector) -> float:
    return vector.max()


def _emit_exp2(emitter: Emitter) -> ir.Value:
    """Emit 2ⁿ · 2ʳ for the nearest integer n: a Taylor series in r, then n added to the exponent bits."""
    builder = emitter.builder
    bits = emitter.vector.dtype.bitwidth
    # Flushing to zero well above the subnormal range keeps later products out of it, where they are slow.
    mantissa, degree, floor = (23, 6, -80.0) if bits == 32 else (52, 12, -900.0)
    integers = ir.VectorType(ir.IntType(bits), emitter.vector.count)
    rounder = emitter.type(1.5 * 2**mantissa)  # adding this leaves n in the low bits
    power = emitter.values[0]
    rounded = builder.fadd(power, rounder)
    remainder = builder.fsub(power, builder.fsub(rounded, rounder))
    series, *coefficients = (
        emitter.type(math.log(2) ** k / math.factorial(k)) for k in range(degree, -1, -1)
    )
    for coefficient in coefficients:
        series = builder.fadd(
            builder.fmul(series, remainder, flags=["contract"]), coefficient, flags=["contract"]
        )
    exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
    result = builder.bitcast(builder.add(builder.bitcast(series, integers), exponent), emitter.type)
    return builder.select(builder.fcmp_ordered(">", power, emitter.type(floor)), result, emitter.type(0.0))


@compiled_as(_find_vector_type, _emit_exp2)
def exp2(vector: Vector) -> Vector:
    """Return 2 ** vector. The result must not overflow."""
    return np.exp2(vector)


def _emit_prefetch(emitter: Emitter) -> Any:
    address = emitter.get_address(cgutils.int8_t)
    int32 = cgutils.int32_t
    signature = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
    function = cgutils.get_or_insert_function(emitter.builder.module, signature, "llvm.prefetch.p0")
    emitter.builder.call(function, [address, int32(0), int32(2), int32(1)])  # read, L2 cache, data
    return emitter.context.get_dummy_value()


@compiled_as(lambda *_: types.none, _emit_prefetch)
def prefetch(array: Array, index: int) -> None:
    """Prefetch `array[index]` into the L2 cache."""


def _emit_fetch_add(emitter: Emitter) -> ir.Value:
    amount = emitter.context.cast(
        emitter.builder, emitter.values[2], emitter.signature.args[2], emitter.signature.return_type
    )
    return emitter.builder.atomic_rmw("add", emitter.get_address(), amount, "monotonic")


@compiled_as(_get_element_type, _emit_fetch_add)
def fetch_add(array: Array, index: int, amount: int) -> int:
    """Atomically add `amount` to `array[index]`, and return the previous value."""
    array[index] += amount
    return array[index] - amount


def _define_operator(function: Callable, instruction: str) -> None:
    def generate(*call: Any) -> ir.Value:
        emitter = Emitter(*call)
        return getattr(emitter.builder, instruction)(
            emitter.get_operand(0), emitter.get_operand(1), flags=["contract"]
        )

    type_callable(function)(lambda _: lambda a, b: _find_vector_type(a, b))
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operands)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
