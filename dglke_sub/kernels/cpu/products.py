"""Grouped matrix products on indexed rows, for the gradients of dot products with a shared pool.

For each group, and each i and k in its two ranges:
`target[target_rows[i]] += weights[target_offsets[i] + source_offsets[k]] * source[source_rows[k]]`.
The offsets express both a matrix of weights and its transpose.
"""

from typing import Any

from numba import prange

from ...runtime.jit import compile_parallel
from .intrinsics import Array, Variable, compile_intrinsic, emit_if, emit_mask_cases, emit_range
from .packing import accumulate, allocate_aligned, get_column_range
from .simd import LANES, Value, minimum, to_vector

_TILE_ROWS, _PANEL_WIDTH = 6, 2 * LANES
"""A tile's 12 vectors of sums stay in registers."""
_BLOCK_ROWS, _BLOCK_WIDTH = 192, 256
"""A packed block of the source stays in L2."""


@compile_intrinsic
def _add_group_products(
    weights: Array,
    target: Array,
    target_rows: Array,
    target_offsets: Array,
    source: Array,
    source_rows: Array,
    source_offsets: Array,
    group: Array,
    start: Value,
    stop: Value,
    block: Array,
    tile: Array,
) -> None:
    lanes, tile_rows = range(0, _PANEL_WIDTH, LANES), range(_TILE_ROWS)

    def add_tile_products(first_i: Value, first_k: Value, num_sources: Value) -> None:
        indices = [minimum(first_i + i, group[1] - 1) for i in tile_rows]
        rows, offsets = ([array[i] for i in indices] for array in (target_rows, target_offsets))
        for k in emit_range(0, num_sources):
            source_offset = source_offsets[first_k + k]
            for i in tile_rows:
                tile[k, i] = weights[offsets[i] + source_offset]
        for column in emit_range(start, stop, _PANEL_WIDTH):
            totals = [[Variable() for _ in lanes] for _ in rows]
            for row in rows:
                target.prefetch(row, column + _PANEL_WIDTH - 1)
            for k in emit_range(0, num_sources):
                vectors = [block.load(k, (column - start) * _BLOCK_ROWS + lane) for lane in lanes]
                for i in tile_rows:
                    accumulate(totals[i], [to_vector(tile[k, i]) * vector for vector in vectors])
            for is_masked in emit_mask_cases(stop - column, len(lanes)):
                for i in tile_rows:
                    with emit_if(first_i + i < group[1]):
                        for lane, total in zip(lanes, totals[i], strict=True):
                            num_lanes = stop - column - lane if is_masked else None
                            target.add(total.get(), rows[i], column + lane, num_lanes=num_lanes)

    for first_k in emit_range(group[2], group[3], _BLOCK_ROWS):
        num_sources = minimum(group[3] - first_k, _BLOCK_ROWS)
        for k in emit_range(0, num_sources):
            row = source_rows[first_k + k]
            for column in emit_range(start, stop, _PANEL_WIDTH):
                for lane in lanes:
                    vector = source.load(row, column + lane, num_lanes=stop - column - lane)
                    block.store(vector, k, (column - start) * _BLOCK_ROWS + lane)
        for first_i in emit_range(group[0], group[1], _TILE_ROWS):
            add_tile_products(first_i, first_k, num_sources)


@compile_parallel
def add_products(
    weights: Any,
    target: Any,
    target_rows: Any,
    target_offsets: Any,
    source: Any,
    source_rows: Any,
    source_offsets: Any,
    groups: Any,
    num_threads: int,
) -> None:
    """A row of `groups` is the start and stop of i, then of k. A task is a range of columns."""
    dim = target.shape[1]
    num_tasks = ((dim - 1) // (_BLOCK_WIDTH * num_threads) + 1) * num_threads
    num_tasks = min(num_tasks, (dim + _PANEL_WIDTH - 1) // _PANEL_WIDTH)
    for task in prange(num_tasks):
        start, stop = get_column_range(task, num_tasks, dim)
        block = allocate_aligned(_BLOCK_ROWS * _BLOCK_WIDTH // _PANEL_WIDTH, _PANEL_WIDTH)
        tile = allocate_aligned(_BLOCK_ROWS, _TILE_ROWS)
        for g in range(len(groups)):
            _add_group_products(
                weights, target, target_rows, target_offsets, source, source_rows, source_offsets,
                groups[g], start, stop, block, tile,
            )  # fmt: skip
