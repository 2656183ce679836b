"""Adam and the penalties on selected rows. `Backend` describes the arguments."""

from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_parallel
from .elementary import flush_to_zero
from .intrinsics import Array, Variable, compile_intrinsic, emit_if, emit_range, emit_vector_range
from .simd import CACHE_LINE_FLOATS, Value, minimum, to_vector

_MAX_PREFETCH_FLOATS = 256
"""After this many, the processor prefetches the rest of a row itself."""


def _add_l3_gradient(value: Value, grad: Value, weight: Value, l3_terms: Variable) -> Value:
    signed_square = value * abs(value)
    l3_terms.add(signed_square * value)
    return grad + signed_square * (weight * 3.0)


@compile_intrinsic
def _update_adam_row(
    i: Value,
    row: Value,
    table: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    gradient: Array,
    weight: Value,
    coeffs: Array,
    l3_terms: Array,
) -> None:
    lr, beta1, beta2, epsilon = (to_vector(coeffs[n]) for n in range(4))
    width, total = table.shape[1], Variable()
    for k, num_lanes in emit_vector_range(0, width):
        value = table.load(row, k, num_lanes=num_lanes)
        grad = _add_l3_gradient(value, gradient.load(i, k, num_lanes=num_lanes), weight, total)
        mean, square = (x.load(row, k, num_lanes=num_lanes) for x in (exp_avg, exp_avg_sq))
        mean = flush_to_zero(mean * beta1 + grad * (1.0 - beta1))
        square = flush_to_zero(square * beta2 + grad * grad * (1.0 - beta2))
        value = value - lr * mean / (square.apply_intrinsic("sqrt") + epsilon)
        table.store(value, row, k, num_lanes=num_lanes)
        exp_avg.store(mean, row, k, num_lanes=num_lanes)
        exp_avg_sq.store(square, row, k, num_lanes=num_lanes)
        gradient.store(to_vector(0.0), i, k, num_lanes=num_lanes)
    l3_terms[i] += total.get().sum() * weight


@compile_intrinsic
def _update_lean_adam_row(
    i: Value,
    row: Value,
    table: Array,
    exp_avg_sq: Array,
    gradient: Array,
    dim: Value,
    inverse_dim: Value,
    weight: Value,
    coeffs: Array,
    l3_terms: Array,
) -> None:
    lr, beta2, epsilon, total = coeffs[0], coeffs[2], coeffs[3], Variable()
    for part in emit_range(0, exp_avg_sq.shape[1]):
        start, stop, squares = part * dim, part * dim + dim, Variable()
        for k, num_lanes in emit_vector_range(start, stop):
            value = table.load(row, k, num_lanes=num_lanes)
            grad = gradient.load(i, k, num_lanes=num_lanes)
            grad = _add_l3_gradient(value, grad, weight, total)
            gradient.store(grad, i, k, num_lanes=num_lanes)
            squares.add(grad * grad)
        square = exp_avg_sq[row, part] * beta2 + squares.get().sum() * inverse_dim * (1.0 - beta2)
        exp_avg_sq[row, part] = square
        step_size = lr / (to_vector(square).apply_intrinsic("sqrt") + epsilon)
        for k, num_lanes in emit_vector_range(start, stop):
            grad = gradient.load(i, k, num_lanes=num_lanes)
            table.add(-step_size * grad, row, k, num_lanes=num_lanes)
            gradient.store(to_vector(0.0), i, k, num_lanes=num_lanes)
    l3_terms[i] += total.get().sum() * weight


@compile_intrinsic
def _regularize_row(
    i: Value,
    row: Value,
    table: Array,
    gradient: Array,
    dim: Value,
    weight: Value,
    power: Value,
    penalties: Array,
) -> None:
    width, total = table.shape[1], Variable()
    for k, num_lanes in emit_vector_range(0, dim):
        squares, scale = Variable(), Variable(weight)
        for start in emit_range(k, width, dim):
            value = table.load(row, start, num_lanes=num_lanes)
            squares.add(value * value)
        with emit_if(power > 2.0):
            scale.set(squares.get().apply_intrinsic("sqrt") * weight)
        total.add(scale.get() * squares.get())
        for start in emit_range(k, width, dim):
            value = table.load(row, start, num_lanes=num_lanes)
            gradient.add(value * scale.get() * power, i, start, num_lanes=num_lanes)
    penalties[i] = total.get().sum()


@compile_intrinsic
def _prefetch_row(table: Array, row: Value) -> None:
    for k in emit_range(0, minimum(table.shape[1], _MAX_PREFETCH_FLOATS), CACHE_LINE_FLOATS):
        table.prefetch(row, k)


@compile_parallel
def update_rows(
    coeffs: Any,
    rows: Any,
    table: Any,
    exp_avg: Any,
    exp_avg_sq: Any,
    gradient: Any,
    weights: Any,
    parts: int,
    power: float,
    penalties: Any,
) -> None:
    """An empty `exp_avg` selects the lean update, and a `power` of 0 the L3 penalty."""
    dim, lean_dim = table.shape[1] // parts, table.shape[1] // exp_avg_sq.shape[1]
    for i in prange(len(rows)):
        row, l3_weight = rows[i], 0.0 if power else weights[i]
        penalties[i] = 0
        if power and weights[i]:
            _regularize_row(i, row, table, gradient, dim, weights[i], power, penalties)
        if len(exp_avg):
            _update_adam_row(
                i, row, table, exp_avg, exp_avg_sq, gradient, l3_weight, coeffs, penalties
            )
        else:
            next_row = rows[min(np.int64(i) + 2, len(rows) - 1)]
            _prefetch_row(table, next_row)
            _prefetch_row(exp_avg_sq, next_row)
            _update_lean_adam_row(
                i, row, table, exp_avg_sq, gradient, lean_dim, 1 / lean_dim, l3_weight,
                coeffs, penalties,
            )  # fmt: skip
