"""Explicit vectors, whose operators emit machine code within a function of `intrinsics`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config

_CPU_FEATURES = vars(config)["CPU_FEATURES"]
if _CPU_FEATURES is None:
    _CPU_FEATURES = codegen.get_host_cpu_features()
AVX512 = "+avx512f" in _CPU_FEATURES
AVX2 = "+avx2" in _CPU_FEATURES and not AVX512
"""AVX2 is the widest instruction set."""
HAS_INTEGER_VECTORS = AVX2 or "+avx512bw" in _CPU_FEATURES
"""Whether `add_int16_products` and `add_uint8_distances` compile."""
LANES = 16 if AVX512 else 8
CACHE_LINE_FLOATS = 16

FLOAT, INDEX, INT = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR, INT_VECTOR = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
BUILDER: ContextVar[Any] = ContextVar("builder")


def call_intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    builder = BUILDER.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffle_lanes(first: Any, second: Any, lanes: list[int]) -> Any:
    return BUILDER.get().shuffle_vector(first, second, ir.Constant(INT_VECTOR, lanes))


def convert_operand(value: Operand, ir_type: Any) -> Any:
    """Give `value` the LLVM type `ir_type`, repeating a scalar over a vector's lanes."""
    if not isinstance(value, Value):
        return ir.Constant(
            ir_type, [value] * LANES if isinstance(ir_type, ir.VectorType) else value
        )
    if value.ir.type == ir_type:
        return value.ir
    single = BUILDER.get().insert_element(ir.Constant(ir_type, ir.Undefined), value.ir, INT(0))
    return _shuffle_lanes(single, single, [0] * LANES)


def _unify_types(first: Operand, second: Operand) -> tuple[Any, Any]:
    ir_types = [value.ir.type for value in (first, second) if isinstance(value, Value)]
    ir_type = VECTOR if VECTOR in ir_types or not ir_types else ir_types[0]
    return convert_operand(first, ir_type), convert_operand(second, ir_type)


def _create_arithmetic_operator(name: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply_operator(self: Value, other: Operand) -> Value:
        left, right = _unify_types(other, self) if swap else _unify_types(self, other)
        if left.type == INDEX:
            return Value(getattr(BUILDER.get(), name)(left, right))
        # "contract" allows fused multiply-adds and nothing else: NaN still propagates.
        return Value(getattr(BUILDER.get(), "f" + name)(left, right, flags=["contract"]))

    return apply_operator


def _create_comparison_operator(symbol: str) -> Callable[[Value, Operand], Value]:
    def apply_operator(self: Value, other: Operand) -> Value:
        left, right = _unify_types(self, other)
        builder = BUILDER.get()
        compare = builder.icmp_signed if left.type == INDEX else builder.fcmp_ordered
        return Value(compare(symbol, left, right))

    return apply_operator


class Value:
    """An integer, a float32, a vector of `LANES` float32, or the result of comparing them."""

    def __init__(self, value: Any) -> None:
        self.ir = value

    __add__ = _create_arithmetic_operator("add")
    __radd__ = _create_arithmetic_operator("add", swap=True)
    __sub__ = _create_arithmetic_operator("sub")
    __rsub__ = _create_arithmetic_operator("sub", swap=True)
    __mul__ = _create_arithmetic_operator("mul")
    __rmul__ = _create_arithmetic_operator("mul", swap=True)
    __truediv__ = _create_arithmetic_operator("div")
    __rtruediv__ = _create_arithmetic_operator("div", swap=True)
    __lt__, __gt__ = _create_comparison_operator("<"), _create_comparison_operator(">")
    equals, not_equals = _create_comparison_operator("=="), _create_comparison_operator("!=")

    def __mod__(self, divisor: int) -> Value:
        """The remainder of a non-negative integer."""
        return Value(BUILDER.get().urem(self.ir, INDEX(divisor)))

    def __or__(self, other: Value) -> Value:
        return Value(BUILDER.get().or_(self.ir, other.ir))

    def is_nonzero(self) -> Value:
        """Unlike `not_equals(0.0)`, this holds for NaN."""
        return Value(BUILDER.get().fcmp_unordered("!=", *_unify_types(self, 0.0)))

    def __neg__(self) -> Value:
        return Value(BUILDER.get().fneg(self.ir))

    def __abs__(self) -> Value:
        return self.apply_intrinsic("fabs")

    def apply_intrinsic(self, name: str) -> Value:
        """Apply one of LLVM's functions to each lane: fabs, sqrt, rint."""
        return Value(call_intrinsic(f"llvm.{name}.v{LANES}f32", VECTOR, self.ir))

    def reduce_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce the lanes to one float."""
        value, half = self, LANES // 2
        while half:
            upper = _shuffle_lanes(value.ir, value.ir, [(i + half) % LANES for i in range(LANES)])
            value, half = combine(value, Value(upper)), half // 2
        return value.get_lane(0)

    def get_lane(self, index: int) -> Value:
        return Value(BUILDER.get().extract_element(self.ir, INT(index)))

    def sum(self) -> Value:
        return self.reduce_lanes(Value.__add__)

    def flip_sign(self, other: Value) -> Value:
        """Negate the lanes in which `other` is negative."""
        builder = BUILDER.get()
        bits, other_bits = (builder.bitcast(x.ir, INT_VECTOR) for x in (self, other))
        sign = builder.and_(other_bits, convert_operand(-(2**31), INT_VECTOR))
        return Value(builder.bitcast(builder.xor(bits, sign), VECTOR))

    def exp2(self) -> Value:
        """2 ** lane, for integers from -126 to 127."""
        builder = BUILDER.get()
        biased = builder.fptosi((self + 127.0).ir, INT_VECTOR)
        bits = builder.shl(biased, convert_operand(23, INT_VECTOR))
        return Value(builder.bitcast(bits, VECTOR))

    def estimate_rsqrt(self) -> Value:
        """1 / sqrt(lane): to 14 bits with AVX-512, to 11 bits with AVX2, and otherwise exact."""
        if AVX2:
            return Value(call_intrinsic("llvm.x86.avx.rsqrt.ps.256", VECTOR, self.ir))
        if not AVX512:
            return 1.0 / self.apply_intrinsic("sqrt")
        name, all_lanes = "llvm.x86.avx512.rsqrt14.ps.512", ir.IntType(16)(-1)
        return Value(call_intrinsic(name, VECTOR, self.ir, self.ir, all_lanes))


Operand = Value | float


def to_vector(value: Operand) -> Value:
    return Value(convert_operand(value, VECTOR))


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return Value(BUILDER.get().select(condition.ir, *_unify_types(if_true, if_false)))


def minimum(first: Value, second: Operand) -> Value:
    return where(first > second, second, first)


def maximum(first: Value, second: Operand) -> Value:
    return where(first < second, second, first)


def sum_each(vectors: list[Value]) -> Value:
    """Return a vector whose lane i is the sum of `vectors[i]`, for `LANES` vectors."""
    # Pairs within 128-bit blocks come first, because shuffles across blocks are slower.
    for distance in (2**level for level in range(LANES.bit_length() - 1)):
        kept = [lane + LANES * bool(lane & distance) for lane in range(LANES)]
        swapped = [index ^ distance for index in kept]
        vectors = [
            Value(_shuffle_lanes(a.ir, b.ir, kept)) + Value(_shuffle_lanes(a.ir, b.ir, swapped))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def transpose(rows: list[Value]) -> list[Value]:
    """Transpose a square of `LANES` vectors by interleaving its halves log2(LANES) times."""
    half = LANES // 2
    low = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
    for _ in range(half.bit_length()):
        rows = [
            Value(_shuffle_lanes(rows[i].ir, rows[i + half].ir, [lane + shift for lane in low]))
            for i in range(half)
            for shift in (0, half)
        ]
    return rows
