"""Adam on selected rows, with the cubic penalty. `Backend.update_rows` describes the arguments."""

import triton
import triton.language as tl

from .by_entity import load_segments, locate_program, sum_pair_gradients
from .formulas import add_to, load_parts


@triton.jit
def _add_l3_gradient(grad: tl.tensor, value: tl.tensor, weight: tl.tensor) -> tuple[tl.tensor, ...]:
    """Return `grad` plus the gradient of weight * |value| ** 3, and that penalty."""
    signed_square = weight * value * tl.abs(value)
    return grad + 3 * signed_square, signed_square * value


@triton.jit
def _apply_adam(
    value: tl.tensor, pair_grad: tl.tensor, weight: tl.tensor, coefficients: tl.tensor,
    table: tl.tensor, exp_avg: tl.tensor, exp_avg_sq: tl.tensor, offsets: tl.tensor,
    grad_pointers: tl.tensor, mask: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Update one part of a tile, clear its gradient, and return its penalties."""
    lr, beta1 = tl.load(coefficients), tl.load(coefficients + 1)
    beta2, epsilon = tl.load(coefficients + 2), tl.load(coefficients + 3)
    stored_grad = tl.load(grad_pointers, mask=mask, other=0.0)
    mean = tl.load(exp_avg + offsets, mask=mask, other=0.0)
    square = tl.load(exp_avg_sq + offsets, mask=mask, other=0.0)
    grad, penalties = _add_l3_gradient(stored_grad + pair_grad, value, weight)
    mean = beta1 * mean + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    tl.store(exp_avg + offsets, mean, mask=mask)
    tl.store(exp_avg_sq + offsets, square, mask=mask)
    tl.store(table + offsets, value - lr * mean / (tl.sqrt(square) + epsilon), mask=mask)
    # Most rows of a dense update have no stored gradient, so this saves a pass over the table.
    tl.store(grad_pointers, 0.0, mask=mask & (stored_grad != 0))
    return penalties


@triton.jit(do_not_specialize=["num_rows", "num_queries", "num_pairs"])
def update_adam(
    table: tl.tensor, exp_avg: tl.tensor, exp_avg_sq: tl.tensor, gradient: tl.tensor,
    row_indices: tl.tensor, weights: tl.tensor, coefficients: tl.tensor, penalties: tl.tensor,
    num_rows: int, grad_terms: tl.tensor,
    packed_queries: tl.tensor, offsets: tl.tensor, pair_queries: tl.tensor,
    num_queries: int, num_pairs: int, scale: float,
    CODE: tl.constexpr, DIM: tl.constexpr, QUERY_PARTS: tl.constexpr, PARTS: tl.constexpr,
    ROWS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr, SLICE_MAJOR: tl.constexpr,
) -> None:  # fmt: skip
    """Unless `grad_terms` is None, the sorted pairs' gradient is added in registers.

    A row index of -1 is skipped.
    """
    slice_index, first_tile, stride = locate_program(DIM, DIMS, SLICE_MAJOR)
    k = slice_index * DIMS + tl.arange(0, DIMS)[None, None, :]
    penalty = tl.zeros((ROWS, 1, DIMS), tl.float32)
    for tile in range(first_tile, tl.cdiv(num_rows, ROWS), stride):
        rows = tile * ROWS + tl.arange(0, ROWS)[:, None, None]
        table_rows = tl.load(row_indices + rows, mask=rows < num_rows, other=-1)
        weight = tl.load(weights + rows, mask=rows < num_rows, other=0.0)
        row_offsets, mask = table_rows * (PARTS * DIM) + k, (table_rows >= 0) & (k < DIM)
        c0, c1, _ = load_parts(table + row_offsets, mask, DIM, PARTS)
        grad0, grad1 = 0.0, 0.0
        if grad_terms is not None:
            starts, stops = load_segments(offsets, rows, num_rows)
            grad0, grad1 = sum_pair_gradients(
                c0, c1, starts, stops, slice_index, grad_terms, packed_queries, pair_queries,
                num_queries, num_pairs, scale, CODE, QUERY_PARTS, ROWS, PAIRS, DIMS,
            )  # fmt: skip
        grad_pointers = gradient + rows.to(tl.int64) * (PARTS * DIM) + k
        penalty += _apply_adam(
            c0, grad0, weight, coefficients, table, exp_avg, exp_avg_sq,
            row_offsets, grad_pointers, mask,
        )  # fmt: skip
        if PARTS > 1:
            penalty += _apply_adam(
                c1, grad1, weight, coefficients, table, exp_avg, exp_avg_sq,
                row_offsets + DIM, grad_pointers + DIM, mask,
            )  # fmt: skip
    tl.store(penalties + tl.program_id(0), tl.sum(penalty))


@triton.jit
def update_lean_adam(
    table: tl.tensor, exp_avg_sq: tl.tensor, gradient: tl.tensor,
    row_indices: tl.tensor, weights: tl.tensor, coefficients: tl.tensor, penalties: tl.tensor,
    DIM: tl.constexpr, PARTS: tl.constexpr, DIMS: tl.constexpr,
) -> None:  # fmt: skip
    """A program updates one part of one row. A row index of -1 is skipped."""
    program = tl.program_id(0).to(tl.int64)
    row, weight = tl.load(row_indices + program // PARTS), tl.load(weights + program // PARTS)
    penalty = tl.zeros((DIMS,), tl.float32)
    if row >= 0:
        lr, beta2 = tl.load(coefficients), tl.load(coefficients + 2)
        part = row * PARTS + program % PARTS
        values, grads = table + part * DIM, gradient + program * DIM
        squares = tl.zeros((DIMS,), tl.float32)
        for start in range(0, DIM, DIMS):
            k = start + tl.arange(0, DIMS)
            value = tl.load(values + k, mask=k < DIM, other=0.0)
            grad = tl.load(grads + k, mask=k < DIM, other=0.0)
            grad, cubes = _add_l3_gradient(grad, value, weight)
            squares += grad * grad
            penalty += cubes
        square = beta2 * tl.load(exp_avg_sq + part) + (1 - beta2) * tl.sum(squares) / DIM
        tl.debug_barrier()  # Every thread reads the old moment before one replaces it.
        tl.store(exp_avg_sq + part, square)
        step_size = lr / (tl.sqrt(square) + tl.load(coefficients + 3))
        for start in range(0, DIM, DIMS):
            k = start + tl.arange(0, DIMS)
            value = tl.load(values + k, mask=k < DIM, other=0.0)
            grad = tl.load(grads + k, mask=k < DIM, other=0.0)
            grad, _ = _add_l3_gradient(grad, value, weight)
            tl.store(values + k, value - step_size * grad, mask=k < DIM)
            tl.store(grads + k, 0.0, mask=k < DIM)
    tl.store(penalties + program, tl.sum(penalty))


@triton.jit(do_not_specialize=["num_ids"])
def add_rows(
    target: tl.tensor, ids: tl.tensor, values: tl.tensor, num_ids: int,
    DIM: tl.constexpr, MAX_IDS: tl.constexpr, PAIRS: tl.constexpr, DIMS: tl.constexpr,
) -> None:  # fmt: skip
    """`target[ids] += values`. The first occurrence of an id adds the rows of all occurrences.

    Comparing up to MAX_IDS ids in every program is faster than sorting them.
    """
    index = tl.program_id(0) % num_ids
    row, indices = tl.load(ids + index), tl.arange(0, MAX_IDS)
    matches = tl.load(ids + indices, mask=indices < num_ids, other=-1) == row
    if tl.min(tl.where(matches, indices, MAX_IDS)) == index:
        k = tl.program_id(0) // num_ids * DIMS + tl.arange(0, DIMS)[None, :]
        total = tl.zeros((PAIRS, DIMS), tl.float32)
        for start in range(index, tl.max(tl.where(matches, indices, 0)) + 1, PAIRS):
            sources = start + tl.arange(0, PAIRS)[:, None]
            mask = (tl.load(ids + sources, mask=sources < num_ids, other=-1) == row) & (k < DIM)
            total += tl.load(values + sources.to(tl.int64) * DIM + k, mask=mask, other=0.0)
        add_to(target + row * DIM + k, tl.sum(total, 0, keep_dims=True), k < DIM)
