"""Distances between many queries and a shared pool, tiled like a matrix product.

`order` lists the queries pool by pool, and each row of `segments` is (pool, start, stop) in it.
Every output is written by one task, so results do not depend on the number of threads.
"""

from typing import Any

from numba import prange

from ...runtime.jit import compile_parallel
from .formulas import EXACT_FORMULAS, SHARED_POOL_FORMULAS, Dot, Formula, specialize_for
from .intrinsics import Array, Variable, emit_if, emit_mask_cases, emit_range
from .packing import accumulate, add_to_row, allocate_aligned, load_packed, store_packed
from .simd import LANES, Value, minimum, to_vector, transpose

PANEL_WIDTH = 2 * LANES
"""Candidates that are compared at once, one in each lane of two vectors."""

MAX_PARTS = 4
_BLOCK_FLOATS = 1 << 15
"""The size of a task's panels, which stay in L2 while each tile of queries stays in L1."""


def _pack_panel(
    formula: Formula,
    table: Array,
    pools: Array,
    pool: Value,
    first_column: Value,
    dim: Value,
    panels: Array,
    n: Value,
) -> None:
    """Transpose candidates, so that `panels[n, k]` holds dimension k of each, part by part."""
    parts = formula.candidate_parts + formula.extra_parts
    for lane in emit_range(0, PANEL_WIDTH, LANES):
        for k in emit_range(0, dim, LANES):
            for i in emit_range(0, LANES):
                row = pools[pool, minimum(first_column + lane + i, pools.shape[1] - 1)]
                vectors = formula.load_parts(table, row, formula.candidate_parts, k, dim)
                for p, part in enumerate(vectors):
                    panels.store(part, n, k + i, p * PANEL_WIDTH + lane)
            for column in emit_range(lane, parts * PANEL_WIDTH, PANEL_WIDTH):
                square = transpose([panels.load(n, k + i, column) for i in range(LANES)])
                for offset, vector in enumerate(square):
                    panels.store(vector, n, k + offset, column)


@specialize_for(SHARED_POOL_FORMULAS)
def _compute_block_terms(
    formula: Formula,
    packed: Array,
    table: Array,
    pools: Array,
    order: Array,
    segment: Array,
    first_column: Value,
    dim: Value,
    panels: Array,
    terms: Array,
) -> None:
    pool, start, stop = segment[0], segment[1], segment[2]
    query_parts = formula.query_parts + formula.extra_parts
    candidate_parts = formula.candidate_parts + formula.extra_parts
    lanes = range(0, PANEL_WIDTH, LANES)

    def compute_tile(rows: list[Value], n: Value, panel_column: Value) -> None:
        totals = [[[Variable() for _ in range(formula.num_terms)] for _ in lanes] for _ in rows]
        for row in rows:
            terms.prefetch(0, row, panel_column + PANEL_WIDTH - 1)
        for k in emit_range(0, dim):
            candidates = [
                [panels.load(n, k, p * PANEL_WIDTH + lane) for p in range(candidate_parts)]
                for lane in lanes
            ]
            base = k + (k - k % LANES) * (query_parts - 1)
            for row, row_totals in zip(rows, totals, strict=True):
                query = [to_vector(packed[row, base + p * LANES]) for p in range(query_parts)]
                for candidate, lane_totals in zip(candidates, row_totals, strict=True):
                    formula.add_summands(lane_totals, query, candidate)
        for is_masked in emit_mask_cases(pools.shape[1] - panel_column, len(lanes)):
            for row, row_totals in zip(rows, totals, strict=True):
                for lane, lane_totals in zip(lanes, row_totals, strict=True):
                    column = panel_column + lane
                    num_lanes = pools.shape[1] - column if is_masked else None
                    for term, total in enumerate(lane_totals):
                        value = formula.convert_total(total.get())
                        terms.store(value, term, row, column, num_lanes=num_lanes)

    for n in emit_range(0, panels.shape[0]):
        _pack_panel(formula, table, pools, pool, first_column + n * PANEL_WIDTH, dim, panels, n)
    for tile_start in emit_range(start, stop, formula.tile_size):
        # A tile that runs past the end repeats the last query.
        rows = [order[minimum(tile_start + i, stop - 1)] for i in range(formula.tile_size)]
        for n in emit_range(0, panels.shape[0]):
            compute_tile(rows, n, first_column + n * PANEL_WIDTH)


@compile_parallel
def forward(
    code: int,
    scale: float,
    dim: int,
    parts: int,
    packed: Any,
    table: Any,
    pools: Any,
    order: Any,
    segments: Any,
    terms: Any,
    num_threads: int,
) -> None:
    """Fill `terms`. A task is one block of panels against one segment of queries."""
    num_panels, width = (pools.shape[1] + PANEL_WIDTH - 1) // PANEL_WIDTH, parts * PANEL_WIDTH
    num_blocks = num_panels * dim * width // (_BLOCK_FLOATS * num_threads) + 1
    num_blocks = min(num_panels, num_blocks * num_threads)
    for task in prange(num_blocks * len(segments)):
        # Each thread gets a range of blocks, so segments of different lengths do not unbalance it.
        block, segment = task // len(segments), segments[task % len(segments)]
        start, stop = block * num_panels // num_blocks, (block + 1) * num_panels // num_blocks
        shape = stop - start, dim + LANES, width
        panels = allocate_aligned(shape[0] * shape[1], width).reshape(shape)
        _compute_block_terms(
            code, scale, packed, table, pools, order, segment, start * PANEL_WIDTH, dim,
            panels, terms,
        )  # fmt: skip


@specialize_for({code: f for code, f in EXACT_FORMULAS.items() if f is not Dot})
def _add_slab_gradients(
    formula: Formula,
    queries: Array,
    table: Array,
    pools: Array,
    order: Array,
    segment: Array,
    k: Value,
    dim: Value,
    slab: Array,
    grad_slab: Array,
    grad_terms: Array,
    grad_queries: Array,
    grad_table: Array,
) -> None:
    pool, start, stop = segment[0], segment[1], segment[2]
    pool_size, parts = pools.shape[1], formula.candidate_parts
    for j in emit_range(0, pool_size):
        store_packed(slab, 0, j * LANES, formula.load_parts(table, pools[pool, j], parts, k, dim))
        store_packed(grad_slab, 0, j * LANES, [to_vector(0.0)] * parts)

    def accumulate_tile(tile_start: Value, tile_size: int) -> None:
        rows = [order[tile_start + i] for i in range(tile_size)]
        tile = [formula.load_parts(queries, row, formula.query_parts, k, dim) for row in rows]
        totals = [[Variable() for _ in range(formula.query_parts)] for _ in rows]
        for j in emit_range(0, pool_size):
            candidate = load_packed(slab, 0, j * LANES, parts + formula.extra_parts)
            grad_candidate = load_packed(grad_slab, 0, j * LANES, parts)
            for row, query, grad_query in zip(rows, tile, totals, strict=True):
                grads = [to_vector(grad_terms[term, row, j]) for term in range(formula.num_terms)]
                d_query, d_candidate = formula.compute_gradients(grads, query, candidate)
                accumulate(grad_query, d_query)
                grad_candidate = [a + b for a, b in zip(grad_candidate, d_candidate, strict=True)]
            store_packed(grad_slab, 0, j * LANES, grad_candidate)
        for is_masked in emit_mask_cases(dim - k):
            for row, grad_query in zip(rows, totals, strict=True):
                add_to_row(grad_queries, row, k, dim, [x.get() for x in grad_query], is_masked)

    for tile_start in emit_range(start, stop, formula.tile_size):
        with emit_if(tile_start + formula.tile_size < stop + 1):
            accumulate_tile(tile_start, formula.tile_size)
        with emit_if(tile_start + formula.tile_size > stop):
            for query_index in emit_range(tile_start, stop):
                accumulate_tile(query_index, 1)
    for j in emit_range(0, pool_size):
        grad_candidate = load_packed(grad_slab, 0, j * LANES, parts)
        for is_masked in emit_mask_cases(dim - k):
            add_to_row(grad_table, pools[pool, j], k, dim, grad_candidate, is_masked)


@compile_parallel
def backward(
    code: int,
    scale: float,
    dim: int,
    queries: Any,
    table: Any,
    pools: Any,
    order: Any,
    segments: Any,
    grad_terms: Any,
    grad_queries: Any,
    grad_table: Any,
) -> None:
    """Add to both gradients; `products` covers `Dot`. A task is one vector of dimensions."""
    for task in prange((dim + LANES - 1) // LANES):
        slab = allocate_aligned(1, pools.shape[1] * MAX_PARTS * LANES)
        grad_slab = allocate_aligned(1, pools.shape[1] * MAX_PARTS * LANES)
        for s in range(len(segments)):
            _add_slab_gradients(
                code, scale, queries, table, pools, order, segments[s], task * LANES, dim,
                slab, grad_slab, grad_terms, grad_queries, grad_table,
            )  # fmt: skip
