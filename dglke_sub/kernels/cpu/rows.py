"""Row-wise kernels: scatter-add, unique ids, rank counts and complex products."""

from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_parallel, compile_serial
from .intrinsics import Array, compile_intrinsic, emit_if, emit_range, emit_vector_range
from .packing import get_column_range
from .simd import Value


@compile_intrinsic
def _add_columns(target: Array, ids: Array, values: Array, start: Value, stop: Value) -> None:
    for i in emit_range(0, ids.shape[0]):
        row = ids[i]
        for k, num_lanes in emit_vector_range(start, stop):
            target.add(values.load(i, k, num_lanes=num_lanes), row, k, num_lanes=num_lanes)


@compile_parallel
def add_rows(target: Any, ids: Any, values: Any, num_tasks: int) -> None:
    """`ids` may repeat, so a task owns columns, not rows."""
    dim = target.shape[1]
    for task in prange(num_tasks):
        start, stop = get_column_range(task, num_tasks, dim)
        _add_columns(target, ids, values, start, stop)


@compile_serial
def find_unique_ids(ids: Any, limit: int) -> tuple[Any, Any]:
    index = np.zeros(limit, np.int32)
    for row in ids:
        index[row] = 1
    rows, num_unique = np.empty(min(limit, len(ids)) + 1, np.int64), 0
    for row in range(limit):
        is_present = index[row]
        rows[num_unique], index[row] = row, num_unique
        num_unique += is_present
    indices = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        indices[i] = index[ids[i]]
    return rows[:num_unique], indices


@compile_serial
def count_higher_scores(scores: Any, thresholds: Any) -> Any:
    counts = np.empty(len(scores), np.float64)
    for i in range(len(scores)):
        row, threshold, halves, num_nans = scores[i], thresholds[i], 0, 0
        for j in range(len(row)):
            halves += (row[j] > threshold) + (row[j] >= threshold)
            num_nans += row[j] != row[j]
        counts[i] = np.nan if num_nans else halves / 2
    return counts


@compile_intrinsic
def _multiply_columns(
    out: Array,
    out_ids: Array,
    left: Array,
    left_ids: Array,
    right: Array,
    right_ids: Array,
    sign: Value,
    accumulates: Value,
    dim: Value,
    start: Value,
    stop: Value,
) -> None:
    for i in emit_range(0, out_ids.shape[0]):
        row, left_row, right_row = out_ids[i], left_ids[i], right_ids[i]
        for k, num_lanes in emit_vector_range(start, stop):
            a, b = (left.load(left_row, j, num_lanes=num_lanes) for j in (k, k + dim))
            c, d = (right.load(right_row, j, num_lanes=num_lanes) for j in (k, k + dim))
            parts = a * c - b * (d * sign), b * c + a * (d * sign)
            for case, write in enumerate((out.store, out.add)):
                with emit_if(accumulates.equals(case)):
                    for part, j in zip(parts, (k, k + dim), strict=True):
                        write(part, row, j, num_lanes=num_lanes)


@compile_parallel
def multiply_complex(
    out: Any,
    out_ids: Any,
    left: Any,
    left_ids: Any,
    right: Any,
    right_ids: Any,
    sign: float,
    accumulates: int,
    num_tasks: int,
) -> None:
    """Store or add the products of the indexed rows. Ids may repeat, so a task owns columns."""
    dim = out.shape[1] // 2
    for task in prange(num_tasks):
        start, stop = get_column_range(task, num_tasks, dim)
        _multiply_columns(
            out, out_ids, left, left_ids, right, right_ids, sign, accumulates, dim, start, stop
        )
