"""Distances between each query and its own pool of candidates.

The pairs are sorted by candidate, so a row of the large table is read once. Bucket b is table
row `rows[b]`; its pairs are `starts[b]` to `starts[b + 1]`, and `query_ids` their queries.
"""

from itertools import product
from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_parallel, compile_serial
from .formulas import EXACT_FORMULAS, FORMULAS, Formula, specialize_for
from .intrinsics import Array, Variable, emit_mask_cases, emit_range
from .packing import accumulate, add_to_row, allocate_aligned, load_packed, store_packed
from .simd import CACHE_LINE_FLOATS, LANES, Value, minimum, to_vector

_NUM_TASKS = 64
_PAIRS_PER_ITERATION = 4
_PREFETCH_DISTANCE = 4


@compile_serial
def sort_into_buckets(ids: Any, num_rows: int) -> tuple[Any, Any, Any, Any]:
    """Counting-sort a matrix of row ids. Return rows, starts, query_ids and each pair's index."""
    cursor = np.zeros(num_rows, np.int32)
    for row in ids.flat:
        cursor[row] += 1
    rows = np.empty(min(num_rows, ids.size), np.int32)
    starts = np.zeros(len(rows) + 1, np.int32)
    num_buckets = 0
    for row in range(num_rows):
        if cursor[row]:
            rows[num_buckets], starts[num_buckets + 1] = row, starts[num_buckets] + cursor[row]
            cursor[row] = starts[num_buckets]
            num_buckets += 1
    query_ids, sorted_indices = np.empty(ids.size, np.int32), np.empty(ids.shape, np.int32)
    for i in range(ids.shape[0]):
        for j in range(ids.shape[1]):
            index = cursor[ids[i, j]]
            cursor[ids[i, j]] = index + 1
            query_ids[index], sorted_indices[i, j] = i, index
    return rows[:num_buckets], starts[: num_buckets + 1], query_ids, sorted_indices


@compile_serial
def restore_pair_order(values: Any, sorted_indices: Any, out: Any) -> None:
    for term in range(len(values)):
        for i in range(sorted_indices.shape[0]):
            for j in range(sorted_indices.shape[1]):
                out[term, i, j] = values[term, sorted_indices[i, j]]


@compile_serial
def apply_bucket_order(values: Any, sorted_indices: Any, out: Any) -> None:
    for term in range(len(values)):
        for i in range(sorted_indices.shape[0]):
            for j in range(sorted_indices.shape[1]):
                out[term, sorted_indices[i, j]] = values[term, i, j]


@specialize_for(FORMULAS)
def _compute_bucket_terms(
    formula: Formula,
    packed: Array,
    table: Array,
    rows: Array,
    starts: Array,
    query_ids: Array,
    b: Value,
    dim: Value,
    prepared: Array,
    terms: Array,
) -> None:
    parts, extra = formula.candidate_parts, formula.extra_parts
    row, next_row, stop = rows[b], rows[minimum(b + 1, rows.shape[0] - 1)], starts[b + 1]
    for k in emit_range(0, dim, LANES):
        store_packed(prepared, 0, k, formula.load_parts(table, row, parts, k, dim))
        for p in range(parts):
            table.prefetch(next_row, p * dim + k)
    for first_pair in emit_range(starts[b], stop, _PAIRS_PER_ITERATION):
        pairs = [minimum(first_pair + i, stop - 1) for i in range(_PAIRS_PER_ITERATION)]
        queries = [query_ids[pair] for pair in pairs]
        totals = [[Variable() for _ in range(formula.num_terms)] for _ in pairs]
        for k in emit_range(0, dim, LANES):
            candidate = load_packed(prepared, 0, k, parts + extra)
            for query_id, pair_totals in zip(queries, totals, strict=True):
                query = load_packed(packed, query_id, k, formula.query_parts + extra)
                formula.add_summands(pair_totals, query, candidate)
        for pair, pair_totals in zip(pairs, totals, strict=True):
            for term, total in enumerate(pair_totals):
                terms[term, pair] = formula.convert_total(total.get()).sum()


@compile_parallel
def forward(
    code: int,
    scale: float,
    dim: int,
    packed: Any,
    table: Any,
    rows: Any,
    starts: Any,
    query_ids: Any,
    terms: Any,
) -> None:
    """Fill `terms` in the sorted order. A task is a range of buckets."""
    for task in prange(_NUM_TASKS):
        prepared = allocate_aligned(1, packed.shape[1])
        for b in range(task * len(rows) // _NUM_TASKS, (task + 1) * len(rows) // _NUM_TASKS):
            _compute_bucket_terms(
                code, scale, packed, table, rows, starts, query_ids, b, dim, prepared, terms
            )


def get_slab_width(formula: type[Formula] | Formula) -> int:
    """Dimensions in a slab: few enough that it fits in L2 for 512 queries, with its gradient."""
    return LANES * 8 // formula.candidate_parts


@specialize_for(EXACT_FORMULAS)
def _add_slab_gradients(
    formula: Formula,
    queries: Array,
    table: Array,
    rows: Array,
    starts: Array,
    query_ids: Array,
    start: Value,
    dim: Value,
    slab: Array,
    grad_slab: Array,
    grad_terms: Array,
    grad_queries: Array,
    grad_table: Array,
) -> None:
    query_parts = formula.query_parts
    parts = formula.candidate_parts
    width = get_slab_width(formula)
    offsets = range(0, width, LANES)

    def prefetch_slab(array: Array, row: Value, num_parts: int) -> None:
        for p, k in product(range(num_parts), (*range(0, width, CACHE_LINE_FLOATS), width - 1)):
            array.prefetch(row, p * dim + start + k)

    for i in emit_range(0, queries.shape[0]):
        prefetch_slab(queries, i + 2 * _PREFETCH_DISTANCE, query_parts)
        for k in emit_range(0, width, LANES):
            store_packed(slab, i, k, formula.load_parts(queries, i, query_parts, start + k, dim))
            store_packed(grad_slab, i, k, [to_vector(0.0)] * query_parts)
    for b in emit_range(0, rows.shape[0]):
        row, prefetch_row = rows[b], rows[minimum(b + _PREFETCH_DISTANCE, rows.shape[0] - 1)]
        prefetch_slab(table, prefetch_row, parts)
        prefetch_slab(grad_table, prefetch_row, parts)
        prepared = [formula.load_parts(table, row, parts, start + k, dim) for k in offsets]
        totals = [[Variable() for _ in range(parts)] for _ in offsets]
        for pair in emit_range(starts[b], starts[b + 1]):
            query_id = query_ids[pair]
            grads = [to_vector(grad_terms[term, pair]) for term in range(formula.num_terms)]
            for offset, candidate, grad_candidate in zip(offsets, prepared, totals, strict=True):
                query = load_packed(slab, query_id, offset, query_parts + formula.extra_parts)
                d_query, d_candidate = formula.compute_gradients(grads, query, candidate)
                grad_query = load_packed(grad_slab, query_id, offset, query_parts)
                store_packed(
                    grad_slab, query_id, offset, [*map(Value.__add__, grad_query, d_query)]
                )
                accumulate(grad_candidate, d_candidate)
        for is_masked in emit_mask_cases(dim - start, len(offsets)):
            for offset, grad_candidate in zip(offsets, totals, strict=True):
                grads = [x.get() for x in grad_candidate]
                add_to_row(grad_table, row, start + offset, dim, grads, is_masked)
    for i in emit_range(0, queries.shape[0]):
        prefetch_slab(grad_queries, i + 2 * _PREFETCH_DISTANCE, query_parts)
        for k in emit_range(0, width, LANES):
            grads = load_packed(grad_slab, i, k, query_parts)
            for is_masked in emit_mask_cases(dim - start - k):
                add_to_row(grad_queries, i, start + k, dim, grads, is_masked)


@compile_parallel
def backward(
    code: int,
    scale: float,
    dim: int,
    width: int,
    parts: int,
    queries: Any,
    table: Any,
    rows: Any,
    starts: Any,
    query_ids: Any,
    grad_terms: Any,
    grad_queries: Any,
    grad_table: Any,
) -> None:
    """Add to both gradients. A task is one slab of `width` dimensions, for all pairs."""
    for task in prange((dim + width - 1) // width):
        slab = allocate_aligned(len(queries), parts * width)
        grad_slab = allocate_aligned(len(queries), parts * width)
        _add_slab_gradients(
            code, scale, queries, table, rows, starts, query_ids, task * width, dim,
            slab, grad_slab, grad_terms, grad_queries, grad_table,
        )  # fmt: skip
