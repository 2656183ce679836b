"""The negative-sampling loss. `Backend.compute_sigmoid_loss` describes the arguments."""

import triton
import triton.language as tl


@triton.jit
def _compute_softplus(x: tl.tensor) -> tl.tensor:
    return tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))


@triton.jit
def compute_sigmoid_loss(
    positive: tl.tensor, negative: tl.tensor, mask: tl.tensor,
    positive_weights: tl.tensor, negative_weights: tl.tensor,
    losses: tl.tensor, grad_positive: tl.tensor, grad_negative: tl.tensor, temperature: float,
    NUM_NEGATIVES: tl.constexpr, PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    """A program handles one example, and PAIRS covers all of its negatives."""
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, PAIRS)
    offsets, in_bounds = row * NUM_NEGATIVES + columns, columns < NUM_NEGATIVES
    valid = tl.load(mask + offsets, mask=in_bounds, other=0) != 0
    scores = tl.load(negative + offsets, mask=in_bounds, other=0.0)
    logits = tl.where(valid, scores * temperature, -1e30)
    weights = tl.where(valid, tl.exp(logits - tl.max(logits)), 0.0)
    weights *= tl.load(negative_weights + row) / tl.maximum(tl.sum(weights), 1.0)
    tl.store(grad_negative + offsets, weights / (1 + tl.exp(-scores)), mask=in_bounds)
    score, weight = tl.load(positive + row), tl.load(positive_weights + row)
    tl.store(grad_positive + row, -weight / (1 + tl.exp(score)))
    negative_loss = tl.sum(weights * _compute_softplus(scores))
    tl.store(losses + row, weight * _compute_softplus(-score) + negative_loss)
