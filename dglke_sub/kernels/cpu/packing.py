"""Copies of rows, prepared and laid out in the order in which a kernel reads them."""

from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_inline, compile_parallel, compile_serial
from .formulas import EXACT_FORMULAS, Formula, Parts, specialize_for
from .intrinsics import Array, Variable, emit_vector_range
from .simd import LANES, Operand, Value


@compile_inline
def get_column_range(task: int, num_tasks: int, dim: int) -> tuple[int, int]:
    """Split `dim` columns at multiples of 16, so that tasks share no vector and no cache line."""
    num_lines = (dim + 15) // 16
    return task * num_lines // num_tasks * 16, min((task + 1) * num_lines // num_tasks * 16, dim)


@compile_serial
def allocate_aligned(num_rows: int, dim: int) -> Any:
    """An uninitialised float32 matrix that starts on a cache line."""
    memory = np.empty(num_rows * dim + 16, np.float32)
    offset = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[offset : offset + num_rows * dim].reshape(num_rows, dim)


def store_packed(packed: Array, row: Operand, k: Operand, parts: Parts) -> None:
    """A packed row holds, for each vector of dimensions, its parts side by side."""
    for p, part in enumerate(parts):
        packed.store(part, row, k * len(parts) + p * LANES)


def load_packed(packed: Array, row: Operand, k: Operand, parts: int) -> Parts:
    return [packed.load(row, k * parts + p * LANES) for p in range(parts)]


def accumulate(totals: list[Variable], values: Parts) -> None:
    for total, value in zip(totals, values, strict=True):
        total.add(value)


def add_to_row(
    table: Array, row: Operand, k: Value, dim: Value, parts: Parts, is_masked: bool
) -> None:
    """Add to the vector at dimension `k` of each part of an unpacked row."""
    for p, part in enumerate(parts):
        table.add(part, row, p * dim + k, num_lanes=dim - k if is_masked else None)


@specialize_for(EXACT_FORMULAS)
def _pack_query(formula: Formula, queries: Array, row: Value, dim: Value, packed: Array) -> None:
    for k, num_lanes in emit_vector_range(0, dim):
        parts = formula.load_parts(queries, row, formula.query_parts, k, dim, num_lanes is not None)
        store_packed(packed, row, k, parts)


@compile_parallel
def pack_queries(code: int, scale: float, queries: Any, dim: int, packed: Any) -> None:
    for row in prange(len(queries)):
        _pack_query(code, scale, queries, row, dim, packed)
