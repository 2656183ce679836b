"""The losses and their gradients, one example at a time."""

from typing import Any

import numpy as np
from numba import prange

from ...runtime.jit import compile_parallel
from .elementary import exp, flush_to_zero, log1p
from .intrinsics import Array, Variable, compile_intrinsic, emit_vector_range
from .simd import Value, maximum, minimum, to_vector, where


def _compute_softplus_and_sigmoid(x: Value) -> tuple[Value, Value]:
    decay = exp(-abs(x))
    return maximum(x, 0.0) + log1p(decay), where(x < 0.0, decay, 1.0) / (decay + 1.0)


@compile_intrinsic
def _compute_example_sigmoid_loss(
    i: Value,
    positive: Array,
    negative: Array,
    mask: Array,
    pos_weight: Value,
    neg_weight: Value,
    temperature: Value,
    losses: Array,
    grad_positive: Array,
    grad_negative: Array,
) -> None:
    count = negative.shape[1]
    max_lanes, weight_sum, loss_sum = Variable(-1e30), Variable(), Variable()
    for j, num_lanes in emit_vector_range(0, count):
        logit = negative.load(i, j, num_lanes=num_lanes) * temperature
        logit = where(mask.load_mask(i, j, num_lanes=num_lanes), logit, -1e30)
        max_lanes.set(maximum(max_lanes.get(), logit))
    max_logit = max_lanes.get().reduce_lanes(maximum)
    for j, num_lanes in emit_vector_range(0, count):
        score = negative.load(i, j, num_lanes=num_lanes)
        is_valid = mask.load_mask(i, j, num_lanes=num_lanes)
        weight = where(is_valid, exp(minimum(score * temperature - max_logit, 0.0)), 0.0)
        softplus, sigmoid = _compute_softplus_and_sigmoid(score)
        weight_sum.add(weight)
        loss_sum.add(weight * softplus)
        grad_negative.store(weight * sigmoid, i, j, num_lanes=num_lanes)
    # The largest weight is 1, so their sum is below 1 only if all negatives are masked.
    scale = neg_weight / maximum(weight_sum.get().sum(), 0.5)
    for j, num_lanes in emit_vector_range(0, count):
        grad = flush_to_zero(grad_negative.load(i, j, num_lanes=num_lanes)) * scale
        grad_negative.store(grad, i, j, num_lanes=num_lanes)
    softplus, sigmoid = _compute_softplus_and_sigmoid(-to_vector(positive[i]))
    losses[i] = softplus.reduce_lanes(maximum) * pos_weight + loss_sum.get().sum() * scale
    grad_positive[i] = -sigmoid.reduce_lanes(maximum) * pos_weight


@compile_parallel
def compute_sigmoid_loss(
    positive: Any,
    negative: Any,
    mask: Any,
    pos_weight: Any,
    neg_weight: Any,
    temperature: float,
    losses: Any,
    grad_positive: Any,
    grad_negative: Any,
) -> None:
    for i in prange(len(positive)):
        _compute_example_sigmoid_loss(
            i, positive, negative, mask, pos_weight[i], neg_weight[i], temperature,
            losses, grad_positive, grad_negative,
        )  # fmt: skip


@compile_intrinsic
def _compute_example_softmax(
    i: Value,
    positive: Value,
    negative: Array,
    mask: Array,
    weight: Value,
    log_weights: Array,
    pool: Value,
    max_logits: Array,
    partitions: Array,
    grad_positive: Array,
    grad_negative: Array,
) -> None:
    count, max_lanes, weight_sum = negative.shape[1], Variable(positive), Variable()

    def load_logits(j: Value, num_lanes: Value | None) -> Value:
        score = negative.load(i, j, num_lanes=num_lanes)
        shifted = score + log_weights.load(pool, j, num_lanes=num_lanes)
        return where(mask.load_mask(i, j, num_lanes=num_lanes), shifted, -1e30)

    for j, num_lanes in emit_vector_range(0, count):
        max_lanes.set(maximum(max_lanes.get(), load_logits(j, num_lanes)))
    max_logit = max_lanes.get().reduce_lanes(maximum)
    for j, num_lanes in emit_vector_range(0, count):
        shifted_logit = load_logits(j, num_lanes) - max_logit
        exponential = where(shifted_logit < -30.0, 0.0, exp(shifted_logit))  # Avoids denormals.
        weight_sum.add(exponential)
        grad_negative.store(exponential, i, j, num_lanes=num_lanes)
    negative_sum = weight_sum.get().sum()
    partition = negative_sum + exp(to_vector(positive - max_logit)).reduce_lanes(maximum)
    scale = weight / partition
    for j, num_lanes in emit_vector_range(0, count):
        grad = grad_negative.load(i, j, num_lanes=num_lanes) * scale
        grad_negative.store(grad, i, j, num_lanes=num_lanes)
    max_logits[i], partitions[i], grad_positive[i] = max_logit, partition, -negative_sum * scale


@compile_parallel
def compute_softmax_loss(
    positive: Any,
    negative: Any,
    mask: Any,
    weight: Any,
    log_weights: Any,
    pool_index: Any,
    losses: Any,
    grad_positive: Any,
    grad_negative: Any,
) -> None:
    max_logits, partitions = np.empty_like(losses), np.empty_like(losses)
    for i in prange(len(positive)):
        _compute_example_softmax(
            i, positive[i], negative, mask, weight[i], log_weights, pool_index[i],
            max_logits, partitions, grad_positive, grad_negative,
        )  # fmt: skip
        losses[i] = weight[i] * (max_logits[i] - positive[i] + np.log(partitions[i]))
