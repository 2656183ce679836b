"""Kernels in which a program owns table rows and visits their pairs, sorted by candidate.

Each row is read once. Blocks have the shape (ROWS, PAIRS, DIMS). The pairs of row i have the sorted
positions `offsets[i]:offsets[i + 1]`, and `pair_queries` holds each position's query.
`packed_queries` has the shape (slices, queries, QUERY_PARTS, DIMS), padded with zeros.
"""

import triton
import triton.language as tl

from .formulas import POLAR, add_to, compute_gradients, compute_terms, load_parts


@triton.jit
def locate_program(
    DIM: tl.constexpr, DIMS: tl.constexpr, SLICE_MAJOR: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Return this program's slice of dimensions, its first tile of rows, and the tile stride."""
    num_slices = (DIM + DIMS - 1) // DIMS
    stride = tl.num_programs(0) // num_slices
    if SLICE_MAJOR:
        return tl.program_id(0) // stride, tl.program_id(0) % stride, stride
    return tl.program_id(0) % num_slices, tl.program_id(0) // num_slices, stride


@triton.jit
def load_segments(offsets: tl.tensor, rows: tl.tensor, num_rows: int) -> tuple[tl.tensor, ...]:
    starts = tl.load(offsets + rows, mask=rows < num_rows, other=0)
    return starts, tl.load(offsets + rows + 1, mask=rows < num_rows, other=0)


@triton.jit
def _load_queries(
    query_slice: tl.tensor, pair_queries: tl.tensor, positions: tl.tensor, valid: tl.tensor,
    QUERY_PARTS: tl.constexpr, DIMS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    queries = tl.load(pair_queries + positions, mask=valid, other=0).to(tl.int64)
    pointers = query_slice + queries * (QUERY_PARTS * DIMS) + tl.arange(0, DIMS)[None, None, :]
    return load_parts(pointers, valid, DIMS, QUERY_PARTS)


@triton.jit(do_not_specialize=["num_rows", "num_queries", "num_pairs"])
def score_by_entity(
    table: tl.tensor, partial_sums: tl.tensor, num_rows: int,
    packed_queries: tl.tensor, offsets: tl.tensor, pair_queries: tl.tensor,
    num_queries: int, num_pairs: int, scale: float,
    CODE: tl.constexpr, DIM: tl.constexpr, QUERY_PARTS: tl.constexpr, PARTS: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr, SLICE_MAJOR: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `partial_sums`, of shape (slices, terms, sorted positions)."""
    slice_index, first_tile, stride = locate_program(DIM, DIMS, SLICE_MAJOR)
    k = slice_index * DIMS + tl.arange(0, DIMS)[None, None, :]
    query_slice = packed_queries + slice_index.to(tl.int64) * num_queries * (QUERY_PARTS * DIMS)
    sums = partial_sums + slice_index.to(tl.int64) * num_pairs * (2 if CODE == POLAR else 1)
    for tile in range(first_tile, tl.cdiv(num_rows, ROWS), stride):
        rows = tile * ROWS + tl.arange(0, ROWS)[:, None, None]
        starts, stops = load_segments(offsets, rows, num_rows)
        pointers = table + rows.to(tl.int64) * (PARTS * DIM) + k
        c0, c1, _ = load_parts(pointers, (rows < num_rows) & (k < DIM), DIM, PARTS)
        for index in range(0, tl.max(stops - starts), PAIRS):
            positions = starts + index + tl.arange(0, PAIRS)[None, :, None]
            valid = positions < stops
            q0, q1, q2 = _load_queries(
                query_slice, pair_queries, positions, valid, QUERY_PARTS, DIMS
            )
            terms0, terms1 = compute_terms(q0, q1, q2, c0, c1, scale, CODE)
            tl.store(sums + positions, tl.sum(terms0, 2, keep_dims=True), mask=valid)
            if CODE == POLAR:
                tl.store(
                    sums + num_pairs + positions, tl.sum(terms1, 2, keep_dims=True), mask=valid
                )


@triton.jit
def sum_pair_gradients(
    c0: tl.tensor, c1: tl.tensor, starts: tl.tensor, stops: tl.tensor, slice_index: tl.tensor,
    grad_terms: tl.tensor, packed_queries: tl.tensor, pair_queries: tl.tensor,
    num_queries: int, num_pairs: int, scale: float,
    CODE: tl.constexpr, QUERY_PARTS: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Return the gradients of the parts c0 and c1. `grad_terms` is in sorted order."""
    query_slice = packed_queries + slice_index.to(tl.int64) * num_queries * (QUERY_PARTS * DIMS)
    total0 = tl.zeros((ROWS, 1, DIMS), tl.float32)
    total1 = tl.zeros((ROWS, 1, DIMS), tl.float32)
    for index in range(0, tl.max(stops - starts), PAIRS):
        positions = starts + index + tl.arange(0, PAIRS)[None, :, None]
        valid = positions < stops
        grad0 = tl.load(grad_terms + positions, mask=valid, other=0.0)
        grad1 = grad0
        if CODE == POLAR:
            grad1 = tl.load(grad_terms + num_pairs + positions, mask=valid, other=0.0)
        q0, q1, q2 = _load_queries(query_slice, pair_queries, positions, valid, QUERY_PARTS, DIMS)
        gradients = compute_gradients(q0, q1, q2, c0, c1, grad0, grad1, scale, CODE)
        total0 += tl.sum(gradients[3], 1, keep_dims=True)
        total1 += tl.sum(gradients[4], 1, keep_dims=True)
    return total0, total1


@triton.jit(do_not_specialize=["num_rows", "num_queries", "num_pairs"])
def add_entity_gradients(
    table: tl.tensor, grad_table: tl.tensor, num_rows: int, grad_terms: tl.tensor,
    packed_queries: tl.tensor, offsets: tl.tensor, pair_queries: tl.tensor,
    num_queries: int, num_pairs: int, scale: float,
    CODE: tl.constexpr, DIM: tl.constexpr, QUERY_PARTS: tl.constexpr, PARTS: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr, SLICE_MAJOR: tl.constexpr,
) -> None:  # fmt: skip
    slice_index, first_tile, stride = locate_program(DIM, DIMS, SLICE_MAJOR)
    k = slice_index * DIMS + tl.arange(0, DIMS)[None, None, :]
    for tile in range(first_tile, tl.cdiv(num_rows, ROWS), stride):
        rows = tile * ROWS + tl.arange(0, ROWS)[:, None, None]
        starts, stops = load_segments(offsets, rows, num_rows)
        row_offsets, mask = rows.to(tl.int64) * (PARTS * DIM) + k, (starts < stops) & (k < DIM)
        c0, c1, _ = load_parts(table + row_offsets, mask, DIM, PARTS)
        total0, total1 = sum_pair_gradients(
            c0, c1, starts, stops, slice_index, grad_terms, packed_queries, pair_queries,
            num_queries, num_pairs, scale, CODE, QUERY_PARTS, ROWS, PAIRS, DIMS,
        )  # fmt: skip
        add_to(grad_table + row_offsets, total0, mask)
        if PARTS > 1:
            add_to(grad_table + row_offsets + DIM, total1, mask)
