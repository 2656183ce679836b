"""Approximate distances to a shared pool, from rows that are quantized to small integers.

Only training's negatives are scored this way. Gradients and ranks use the float32 rows.

- `DOT`: rows become int16, which is more precise than bfloat16.
- `MODULI`: |z| is pi / 2 times the mean of |Re(z exp(-i angle))| over all angles. With four angles,
  the distance is an L1 distance between bytes. One modulus is then off by 2.3% on average, but
  without bias, so the error of the sum falls with the square root of the dim.

A quantized row is stored as float32 words whose bits hold the integers.
"""

import math
from itertools import product
from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_parallel
from ..distances import DistanceCode
from .integer_vectors import add_uint8_distances, convert_int32_lanes, pack_integers
from .intrinsics import (
    Array,
    Variable,
    compile_intrinsic,
    emit_if,
    emit_mask_cases,
    emit_range,
    emit_vector_range,
)
from .packing import allocate_aligned
from .simd import LANES, Value, maximum, minimum, sum_each

_DOT, _MODULI = int(DistanceCode.DOT), int(DistanceCode.MODULI)
_TILE_QUERIES, _TILE_CANDIDATES = 4, LANES // 4
_BLOCK_CANDIDATES = 64
"""The candidates of one task, which stay in L2 while its queries pass."""
_MAX_NORM = 32000
"""Of a quantized row of `DOT`, so that no dot product overflows an int32."""
_MAX_MODULUS = 126
_MAX_MODULI_ERROR = 0.05
"""The limit on the standard deviation of a distance that rounding to bytes may cause."""
MIN_MODULI_DIM = 128


@compile_intrinsic
def _measure_row(code: Value, table: Array, row: Value, dim: Value, out: Array, i: Value) -> None:
    total, largest = Variable(), Variable()
    for k, num_lanes in emit_vector_range(0, dim):
        square = Variable()
        for column in emit_range(k, table.shape[1], dim):
            value = table.load(row, column, num_lanes=num_lanes)
            square.add(value * value)
        total.add(square.get())
        largest.set(maximum(largest.get(), square.get()))
    out[i] = total.get().sum()
    with emit_if(code.equals(_MODULI)):  # `maximum` drops a NaN, and the product restores it.
        out[i] = largest.get().reduce_lanes(maximum) + out[i] * 0.0


@compile_intrinsic
def _quantize_row(
    code: Value,
    table: Array,
    row: Value,
    dim: Value,
    factor: Value,
    dither: Array,
    out: Array,
    i: Value,
) -> None:
    with emit_if(code.equals(_DOT)):
        for k in emit_range(0, out.shape[1], LANES):
            for is_masked in emit_mask_cases(dim - 2 * k, 2):
                columns = 2 * k, 2 * k + LANES
                pair = [
                    table.load(row, j, num_lanes=dim - j if is_masked else None) for j in columns
                ]
                out.store(pack_integers([value * factor for value in pair]), i, k)
    with emit_if(code.equals(_MODULI)):
        for k, num_lanes in emit_vector_range(0, dim):
            x, y = (table.load(row, j, num_lanes=num_lanes) * factor for j in (k, k + dim))
            projections = x, y, (x + y) * math.sqrt(0.5), (x - y) * math.sqrt(0.5)
            out.store(pack_integers([value + dither.load(k) for value in projections]), i, k)


@compile_parallel
def _process_rows(
    code: int, table: Any, rows: Any, dim: int, factor: float, dither: Any, out: Any, squares: Any
) -> None:
    """With a `factor` of 0, fill `squares`; otherwise fill `out`. One kernel compiles faster."""
    for i in prange(len(rows)):
        if factor == 0:
            _measure_row(code, table, rows[i], dim, squares, i)
        else:
            _quantize_row(code, table, rows[i], dim, factor, dither, out, i)


def quantize_rows(
    code: int, dim: int, queries: Any, table: Any, rows: Any
) -> tuple[float, Any, Any] | None:
    """Return the distance per integer unit, and the quantized `queries` and `table[rows]`.

    Returns None if a value is not finite, or if the result would be too imprecise.
    """
    num_words = -(-dim // (LANES * (2 if code == _DOT else 1))) * LANES
    # With an offset that varies by dimension, rounding is unbiased even for tiny values.
    dither = (127.5 + np.arange(num_words) * 0.618034 % 1).astype(np.float32)
    inputs = [(queries, np.arange(len(queries))), (table, rows)]
    outputs = [
        (allocate_aligned(len(ids), num_words), np.empty(len(ids), np.float32)) for _, ids in inputs
    ]
    for source, output in zip(inputs, outputs, strict=True):
        _process_rows(code, *source, dim, 0.0, dither, *output)
    maxima = np.sqrt([float(squares.max(initial=1e-30)) for _, squares in outputs])
    if code == _DOT:
        units = maxima / _MAX_NORM
        scale, is_precise = units.prod(), np.isfinite(units).all()
    else:
        units = np.full(2, maxima.max() / _MAX_MODULUS)
        scale = units[0] * math.pi / 8
        is_precise = scale * math.sqrt(4 * dim / 6) < _MAX_MODULI_ERROR
    if not is_precise:
        return None
    for source, output, unit in zip(inputs, outputs, units, strict=True):
        _process_rows(code, *source, dim, 1 / unit, dither, *output)
    return float(scale), outputs[0][0], outputs[1][0]


@compile_intrinsic
def _compute_block_terms(
    scale: Value,
    queries: Array,
    table: Array,
    pools: Array,
    order: Array,
    segment: Array,
    first_column: Value,
    terms: Array,
) -> None:
    pool, start, stop = segment[0], segment[1], segment[2]
    column_stop = minimum(first_column + _BLOCK_CANDIDATES, pools.shape[1])
    for tile_start in emit_range(start, stop, _TILE_QUERIES):
        # A tile that runs past the end repeats the last query or candidate.
        rows = [order[minimum(tile_start + i, stop - 1)] for i in range(_TILE_QUERIES)]
        for column in emit_range(first_column, column_stop, _TILE_CANDIDATES):
            columns = [minimum(column + j, column_stop - 1) for j in range(_TILE_CANDIDATES)]
            ids, totals = [pools[pool, j] for j in columns], [Variable() for _ in range(LANES)]
            for k in emit_range(0, queries.shape[1], LANES):
                vectors = [queries.load(i, k) for i in rows], [table.load(j, k) for j in ids]
                for total, pair in zip(totals, product(*vectors), strict=True):
                    total.set(add_uint8_distances(total.get(), *pair))
            sums = sum_each([convert_int32_lanes(total.get()) for total in totals]) * scale
            for lane, (row, j) in enumerate(product(rows, columns)):
                terms[0, row, j] = sums.get_lane(lane)


@compile_parallel
def compute_moduli(
    scale: float,
    queries: Any,
    table: Any,
    pools: Any,
    order: Any,
    segments: Any,
    terms: Any,
) -> None:
    """Like `shared.forward`. A task is one block of candidates against one segment of queries."""
    num_blocks = (pools.shape[1] + _BLOCK_CANDIDATES - 1) // _BLOCK_CANDIDATES
    for task in prange(num_blocks * len(segments)):
        segment, first_column = segments[task // num_blocks], task % num_blocks * _BLOCK_CANDIDATES
        _compute_block_terms(scale, queries, table, pools, order, segment, first_column, terms)
