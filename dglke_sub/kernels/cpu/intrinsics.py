"""Arrays and control flow for the vectors of `simd`, and their compilation for Numba.

LLVM does not vectorise loops that store to several arrays, and does not keep a tile of sums in
registers. So the innermost loops are written as `@compile_intrinsic` functions. Such a function
runs once, at compile time, on `Value`s and `Array`s whose operators emit machine code. In it,
Python's `for` and lists unroll and name registers, while `emit_range`, `emit_if` and `Variable`
exist at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from .simd import (
    AVX512,
    BUILDER,
    INDEX,
    INT,
    INT_VECTOR,
    LANES,
    VECTOR,
    Operand,
    Value,
    call_intrinsic,
    convert_operand,
    to_vector,
)


class Variable:
    """A value that changes from one iteration of an `emit_range` to the next."""

    def __init__(self, initial: Operand = 0.0) -> None:
        self._pointer = cgutils.alloca_once(BUILDER.get(), VECTOR)
        self.set(initial)

    def get(self) -> Value:
        return Value(BUILDER.get().load(self._pointer))

    def set(self, value: Operand) -> None:
        BUILDER.get().store(convert_operand(value, VECTOR), self._pointer)

    def add(self, value: Value) -> None:
        self.set(self.get() + value)


class Array:
    """A C-contiguous array. Vectors run along its last axis, and nothing checks bounds."""

    def __init__(self, struct: Any) -> None:
        self._data = struct.data
        self.shape = [Value(size) for size in cgutils.unpack_tuple(BUILDER.get(), struct.shape)]

    def _get_address(self, index: Operand | tuple[Operand, ...]) -> Any:
        offset, indices = Value(INDEX(0)), index if isinstance(index, tuple) else (index,)
        for size, i in zip(self.shape, indices, strict=True):
            offset = offset * size + i
        return BUILDER.get().gep(self._data, [offset.ir])

    def __getitem__(self, index: Operand | tuple[Operand, ...]) -> Value:
        builder = BUILDER.get()
        value = builder.load(self._get_address(index))
        return Value(builder.sext(value, INDEX) if value.type == INT else value)

    def __setitem__(self, index: Operand | tuple[Operand, ...], value: Value) -> None:
        BUILDER.get().store(value.ir, self._get_address(index))

    def _get_vector_address(self, index: tuple[Operand, ...], ir_type: Any = VECTOR) -> Any:
        return BUILDER.get().bitcast(self._get_address(index), ir_type.as_pointer())

    def load(self, *index: Operand, num_lanes: Value | None = None) -> Value:
        """Read a vector. Lanes from `num_lanes` on are zero, and their memory is not touched."""
        address = self._get_vector_address(index)
        if num_lanes is None:
            return Value(BUILDER.get().load(address, align=4))
        name, mask = f"llvm.masked.load.v{LANES}f32.p0", _create_lane_mask(num_lanes)
        return Value(call_intrinsic(name, VECTOR, address, INT(4), mask, to_vector(0.0).ir))

    def store(self, value: Value, *index: Operand, num_lanes: Value | None = None) -> None:
        address = self._get_vector_address(index)
        if num_lanes is None:
            BUILDER.get().store(value.ir, address, align=4)
        else:
            name, mask = f"llvm.masked.store.v{LANES}f32.p0", _create_lane_mask(num_lanes)
            call_intrinsic(name, ir.VoidType(), value.ir, address, INT(4), mask)

    def add(self, value: Value, *index: Operand, num_lanes: Value | None = None) -> None:
        self.store(self.load(*index, num_lanes=num_lanes) + value, *index, num_lanes=num_lanes)

    def load_mask(self, *index: Operand, num_lanes: Value | None) -> Value:
        """Read a vector of booleans; lanes from `num_lanes` on are false."""
        ir_type = ir.VectorType(ir.IntType(8), LANES)
        address, zeros = self._get_vector_address(index, ir_type), convert_operand(0, ir_type)
        if num_lanes is None:
            loaded = BUILDER.get().load(address, align=1)
        else:
            name, mask = f"llvm.masked.load.v{LANES}i8.p0", _create_lane_mask(num_lanes)
            loaded = call_intrinsic(name, ir_type, address, INT(1), mask, zeros)
        return Value(BUILDER.get().icmp_unsigned("!=", loaded, zeros))

    def prefetch(self, *index: Operand) -> None:
        """Prefetch an address into the cache. It may be out of bounds."""
        address = self._get_vector_address(index)
        call_intrinsic("llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))


def _create_lane_mask(num_lanes: Value) -> Any:
    builder = BUILDER.get()
    limit = convert_operand(Value(builder.trunc(num_lanes.ir, INT)), INT_VECTOR)
    return builder.icmp_signed("<", ir.Constant(INT_VECTOR, list(range(LANES))), limit)


def emit_range(start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
    """A run-time `range`. The body of the `for` is emitted once."""
    bounds = [convert_operand(bound, INDEX) for bound in (start, stop, step)]
    with cgutils.for_range_slice(BUILDER.get(), *bounds) as (index, _):
        yield Value(index)


def emit_if(condition: Value) -> AbstractContextManager[Any]:
    """A run-time `if`."""
    return BUILDER.get().if_then(condition.ir)


# Masks are free only with AVX-512. An AVX2 masked store takes a dozen cycles on AMD processors,
# and NEON needs a branch for each lane. So the next two functions emit their body twice.


def emit_vector_range(start: Operand, stop: Value) -> Iterator[tuple[Value, Value | None]]:
    """Yield the index of each vector, and its `num_lanes`, which is None for a full vector."""
    if AVX512:
        yield from ((k, stop - k) for k in emit_range(start, stop, LANES))
        return
    remainder = (stop - start) % LANES
    yield from ((k, None) for k in emit_range(start, stop - remainder, LANES))
    with emit_if(remainder > 0):
        yield stop - remainder, remainder


def emit_mask_cases(num_lanes: Value, num_vectors: int = 1) -> Iterator[bool]:
    """Yield whether `num_vectors` vectors need masks, given the `num_lanes` that are in bounds."""
    if AVX512:
        yield True
        return
    with BUILDER.get().if_else((num_lanes < num_vectors * LANES).ir, likely=False) as branches:
        for branch, is_masked in zip(branches, (True, False), strict=True):
            with branch:
                yield is_masked


def compile_intrinsic(body: Callable[..., None]) -> Callable[..., None]:
    """Make `body` callable from Numba code, with arrays, integers and floats as arguments."""

    def generate_code(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        def wrap_argument(numba_type: Any, value: Any) -> Array | Value:
            if isinstance(numba_type, types.Array):
                if numba_type.layout != "C":
                    raise TypeError(f"{body.__name__} needs contiguous arrays")
                return Array(context.make_array(numba_type)(context, builder, value))
            target = types.float32 if isinstance(numba_type, types.Float) else types.int64
            return Value(context.cast(builder, value, numba_type, target))

        token = BUILDER.set(builder)
        body(*map(wrap_argument, signature.args[0], cgutils.unpack_tuple(builder, packed[0])))
        BUILDER.reset(token)
        return context.get_dummy_value()

    def declare_signature(_context: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), generate_code

    return intrinsic(declare_signature)
