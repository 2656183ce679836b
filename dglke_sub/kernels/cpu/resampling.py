"""Systematic resampling of each query's candidates. `Backend.resample_gradients` describes it."""

from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_inline, compile_parallel
from .intrinsics import Array, Variable, compile_intrinsic, emit_range, emit_vector_range
from .simd import LANES, Value

_NUM_TASKS = 64


@compile_intrinsic
def _accumulate_magnitudes(grads: Array, i: Value, cumulative: Array) -> None:
    """Store running totals lane by lane: lane l sums the candidates l, l + LANES, and so on."""
    total = Variable()
    for j, num_lanes in emit_vector_range(0, grads.shape[2]):
        for term in emit_range(0, grads.shape[0]):
            total.add(abs(grads.load(term, i, j, num_lanes=num_lanes)))
        cumulative.store(total.get(), j)


@compile_inline
def _resample_query(
    grads: Any, i: int, pool: Any, cumulative: Any, out_grads: Any, out_ids: Any
) -> None:
    """Any fixed order of the candidates is unbiased. This one is by lane, then by vector."""
    _accumulate_magnitudes(grads, i, cumulative)
    last_vector, stride = len(cumulative) - LANES, 0.0
    for lane in range(LANES):
        stride += cumulative[last_vector + lane] / out_ids.shape[1]
    threshold = stride * (((np.float32(stride).view(np.int32) & 1023) + 0.5) / 1024)
    lane, previous, slot = 0, -1, -1
    for n in range(out_ids.shape[1]):
        while lane < LANES - 1 and cumulative[last_vector + lane] < threshold:
            threshold -= cumulative[last_vector + lane]
            lane += 1
        j, span = lane, len(cumulative) // LANES
        while span > 1:  # A branch-free search for the first total that reaches `threshold`.
            half = span // 2
            j += half * LANES * (cumulative[np.uint64(j + (half - 1) * LANES)] < threshold)
            span -= half
        j = min(j, len(pool) - 1)
        # Repeated samples share a slot, so the last slots keep a zero gradient and are skipped.
        slot, previous, magnitude = slot + (j != previous), j, 0.0
        for term in range(len(grads)):
            magnitude += abs(grads[term, i, j])
            out_grads[term, i, n] = 0
        for term in range(len(grads)):
            out_grads[term, i, slot] += grads[term, i, j] * stride / max(magnitude, 1e-35)
        out_ids[i, n] = out_ids[i, slot] = pool[j]
        threshold += stride


@compile_parallel
def resample_gradients(grads: Any, ids: Any, pool_index: Any, out_grads: Any, out_ids: Any) -> None:
    num_queries = len(pool_index)
    for task in prange(_NUM_TASKS):
        cumulative = np.empty((ids.shape[1] + LANES - 1) // LANES * LANES, np.float32)
        for i in range(task * num_queries // _NUM_TASKS, (task + 1) * num_queries // _NUM_TASKS):
            _resample_query(grads, i, ids[pool_index[i]], cumulative, out_grads, out_ids)
