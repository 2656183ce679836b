"""Kernels in which a program owns queries and gathers their candidates' rows."""

import triton
import triton.language as tl

from .formulas import POLAR, add_to, compute_gradients, compute_terms, load_parts


@triton.jit
def _find_pool(
    ids: tl.tensor, pool_index: tl.tensor, query: tl.tensor, num_candidates: int
) -> tl.tensor:
    """Return a pointer to the query's candidates. Without `pool_index`, query i has pool i."""
    pool = query
    if pool_index is not None:
        pool = tl.load(pool_index + query)
    return ids + pool * num_candidates


@triton.jit(do_not_specialize=["num_queries", "num_candidates"])
def score_by_query(
    queries: tl.tensor, table: tl.tensor, ids: tl.tensor, pool_index: tl.tensor, sums: tl.tensor,
    num_queries: int, num_candidates: int, scale: float,
    CODE: tl.constexpr, DIM: tl.constexpr, QUERY_PARTS: tl.constexpr, PARTS: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr,
) -> None:  # fmt: skip
    """Fill a (ROWS, PAIRS) tile of `sums`. ROWS > 1 requires a single pool.

    Consecutive programs read the same candidates, which therefore stay in L2.
    """
    program, num_tiles = tl.program_id(0).to(tl.int64), tl.cdiv(num_queries, ROWS)
    first_query = program % num_tiles * ROWS
    rows = first_query + tl.arange(0, ROWS)[:, None, None]
    columns = program // num_tiles * PAIRS + tl.arange(0, PAIRS)[None, :, None]
    pool = _find_pool(ids, pool_index, first_query, num_candidates)
    entities = tl.load(pool + columns, mask=columns < num_candidates, other=0)
    query_rows = queries + tl.minimum(rows, num_queries - 1) * (QUERY_PARTS * DIM)
    total0 = tl.zeros((ROWS, PAIRS, DIMS), tl.float32)
    total1 = tl.zeros((ROWS, PAIRS, DIMS), tl.float32)
    for start in range(0, DIM, DIMS):
        k = start + tl.arange(0, DIMS)[None, None, :]
        q0, q1, q2 = load_parts(query_rows + k, k < DIM, DIM, QUERY_PARTS)
        c0, c1, _ = load_parts(table + entities * (PARTS * DIM) + k, k < DIM, DIM, PARTS)
        terms0, terms1 = compute_terms(q0, q1, q2, c0, c1, scale, CODE)
        total0 += terms0
        total1 += terms1
    mask = (rows < num_queries) & (columns < num_candidates)
    tl.store(sums + rows * num_candidates + columns, tl.sum(total0, 2, keep_dims=True), mask=mask)
    if CODE == POLAR:
        offsets = (num_queries + rows) * num_candidates + columns
        tl.store(sums + offsets, tl.sum(total1, 2, keep_dims=True), mask=mask)


@triton.jit(do_not_specialize=["num_queries", "num_candidates"])
def add_query_gradients(
    queries: tl.tensor, table: tl.tensor, ids: tl.tensor, pool_index: tl.tensor,
    grad_terms: tl.tensor, grad_queries: tl.tensor, grad_candidates: tl.tensor,
    num_queries: int, num_candidates: int, scale: float,
    CODE: tl.constexpr, DIM: tl.constexpr, QUERY_PARTS: tl.constexpr, PARTS: tl.constexpr,
    PAIRS: tl.constexpr, DIMS: tl.constexpr,
) -> None:  # fmt: skip
    """Add to DIMS dimensions of one query's gradient.

    Consecutive programs have the same dimensions, so that slice of the table stays in L2.
    `grad_candidates`, unless None, receives one gradient row for each (query, candidate) pair.
    """
    program = tl.program_id(0).to(tl.int64)
    query = program % num_queries
    k = (tl.program_id(0) // num_queries) * DIMS + tl.arange(0, DIMS)[None, :]
    query_offsets = query * (QUERY_PARTS * DIM) + k
    q0, q1, q2 = load_parts(queries + query_offsets, k < DIM, DIM, QUERY_PARTS)
    pool = _find_pool(ids, pool_index, query, num_candidates)
    grad0_row = grad_terms + query * num_candidates
    grad1_row = grad_terms + (query + num_queries) * num_candidates
    total0 = tl.zeros((PAIRS, DIMS), tl.float32)
    total1 = tl.zeros((PAIRS, DIMS), tl.float32)
    total2 = tl.zeros((PAIRS, DIMS), tl.float32)
    for start in range(0, num_candidates, PAIRS):
        columns = start + tl.arange(0, PAIRS)[:, None]
        valid = columns < num_candidates
        entities = tl.load(pool + columns, mask=valid, other=0)
        grad0 = tl.load(grad0_row + columns, mask=valid, other=0.0)
        grad1 = grad0
        if CODE == POLAR:
            grad1 = tl.load(grad1_row + columns, mask=valid, other=0.0)
        mask = valid & (k < DIM)
        c0, c1, _ = load_parts(table + entities * (PARTS * DIM) + k, mask, DIM, PARTS)
        gradients = compute_gradients(q0, q1, q2, c0, c1, grad0, grad1, scale, CODE)
        total0 += gradients[0]
        total1 += gradients[1]
        total2 += gradients[2]
        if grad_candidates is not None:
            pointers = grad_candidates + (query * num_candidates + columns) * (PARTS * DIM) + k
            tl.store(pointers, gradients[3], mask=mask)
            if PARTS > 1:
                tl.store(pointers + DIM, gradients[4], mask=mask)
    add_to(grad_queries + query_offsets, tl.sum(total0, 0, keep_dims=True), k < DIM)
    if QUERY_PARTS > 1:
        add_to(grad_queries + query_offsets + DIM, tl.sum(total1, 0, keep_dims=True), k < DIM)
    if QUERY_PARTS > 2:
        add_to(grad_queries + query_offsets + 2 * DIM, tl.sum(total2, 0, keep_dims=True), k < DIM)
