"""Both passes for a few candidates per query, which read whole rows in the pairs' order.

They need no sorting and no copies, which cost `independent` more than a few pairs do.
"""

from functools import reduce
from typing import Any

from numba import prange

from ...runtime.jit import compile_parallel
from .formulas import EXACT_FORMULAS, FORMULAS, Formula, specialize_for
from .intrinsics import Array, Variable, emit_if, emit_range, emit_vector_range
from .packing import add_to_row, get_column_range
from .simd import Value, to_vector

MAX_PARTS_PER_QUERY = 16
"""The number of candidates times their parts, up to which these kernels are the faster ones."""
_PARTS_PER_ITERATION = 4
CODES = {code for code, formula in FORMULAS.items() if not formula.extra_parts}
"""The other formulas would repeat `prepare_parts` for every pair."""


@specialize_for({code: formula for code, formula in FORMULAS.items() if code in CODES})
def _compute_query_terms(
    formula: Formula, queries: Array, table: Array, ids: Array, i: Value, dim: Value, terms: Array
) -> None:
    for j in emit_range(0, ids.shape[1]):
        row, total = ids[i, j], Variable()
        for k, num_lanes in emit_vector_range(0, dim):
            location = k, dim, num_lanes is not None
            query = formula.load_parts(queries, i, formula.query_parts, *location)
            candidate = formula.load_parts(table, row, formula.candidate_parts, *location)
            formula.add_summands([total], query, candidate)
        terms[0, i, j] = formula.convert_total(total.get()).sum()


@compile_parallel
def forward(
    code: int, scale: float, dim: int, queries: Any, table: Any, ids: Any, terms: Any
) -> None:
    for i in prange(len(ids)):
        _compute_query_terms(code, scale, queries, table, ids, i, dim, terms)


@specialize_for({code: formula for code, formula in EXACT_FORMULAS.items() if code in CODES})
def _add_column_gradients(
    formula: Formula,
    queries: Array,
    table: Array,
    ids: Array,
    start: Value,
    stop: Value,
    dim: Value,
    grad_terms: Array,
    grad_queries: Array,
    grad_table: Array,
) -> None:
    def add_pair_gradients(i: Value, columns: list[Value]) -> None:
        rows, grads = [ids[i, j] for j in columns], [grad_terms[0, i, j] for j in columns]
        with emit_if(reduce(Value.__or__, map(Value.is_nonzero, grads))):
            for k, num_lanes in emit_vector_range(start, stop):
                location = k, dim, num_lanes is not None
                query = formula.load_parts(queries, i, formula.query_parts, *location)
                totals = formula.load_parts(grad_queries, i, formula.query_parts, *location)
                for row, grad in zip(rows, grads, strict=True):
                    candidate = formula.load_parts(table, row, formula.candidate_parts, *location)
                    d_query, d_row = formula.compute_gradients([to_vector(grad)], query, candidate)
                    totals = [*map(Value.__add__, totals, d_query)]
                    add_to_row(grad_table, row, k, dim, d_row, num_lanes is not None)
                for p, total in enumerate(totals):
                    grad_queries.store(total, i, p * dim + k, num_lanes=num_lanes)

    # Reading several rows at once hides their cache misses.
    group_size = _PARTS_PER_ITERATION // formula.candidate_parts
    groups_stop = ids.shape[1] - ids.shape[1] % group_size
    for i in emit_range(0, ids.shape[0]):
        for j in emit_range(0, groups_stop, group_size):
            add_pair_gradients(i, [j + n for n in range(group_size)])
        for j in emit_range(groups_stop, ids.shape[1]):
            add_pair_gradients(i, [j])


@compile_parallel
def backward(
    code: int,
    scale: float,
    dim: int,
    num_tasks: int,
    queries: Any,
    table: Any,
    ids: Any,
    grad_terms: Any,
    grad_queries: Any,
    grad_table: Any,
) -> None:
    """Add to both gradients. A task is a range of whole vectors of dimensions, for all pairs."""
    for task in prange(num_tasks):
        start, stop = get_column_range(task, num_tasks, dim)
        _add_column_gradients(
            code, scale, queries, table, ids, start, stop, dim,
            grad_terms, grad_queries, grad_table,
        )  # fmt: skip
