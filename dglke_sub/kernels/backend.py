"""The primitive operations of training and ranking, in plain torch.

This back end runs any distance on any device, in bounded memory. The compiled ones override it.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from .distances import Distance
from .pairwise import GradientBuffer, PairwiseDistance, Pools

_CHUNK_ELEMENTS = 1 << 22


def _split_into_chunks(rows: Tensor, grad: Tensor, weights: Tensor) -> Iterator[tuple[Tensor, ...]]:
    chunk_size = max(1, _CHUNK_ELEMENTS // grad.shape[1])
    return zip(*(t.split(chunk_size) for t in (rows, grad, weights[:, None])), strict=True)


class Backend:
    def create_pairwise_distance(
        self, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> PairwiseDistance:
        return PairwiseDistance(self, distance, queries, table, pools)

    def compute_sigmoid_loss(
        self,
        positive: Tensor,
        negative: Tensor,
        mask: Tensor,
        positive_weights: Tensor,
        negative_weights: Tensor,
        temperature: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The negative-sampling loss, and its gradients for `positive` and `negative`."""
        logits = (negative * temperature).masked_fill(~mask, -1e30)
        weights = logits.softmax(1) * mask * negative_weights[:, None]
        softplus = torch.nn.functional.softplus
        loss = (positive_weights * softplus(-positive)).sum() + (weights * softplus(negative)).sum()
        return loss, -positive_weights * (-positive).sigmoid(), weights * negative.sigmoid()

    def compute_softmax_loss(
        self,
        positive: Tensor,
        negative: Tensor,
        mask: Tensor,
        weights: Tensor,
        log_weights: Tensor,
        pool_index: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The cross-entropy and its gradients, with `log_weights` of each pool added to scores."""
        logits = log_weights[pool_index].add_(negative).masked_fill_(~mask, -torch.inf)
        log_partition = torch.logaddexp(positive, logits.logsumexp(1))
        grad_negative = logits.sub_(log_partition[:, None]).exp_().mul_(weights[:, None])
        return weights @ (log_partition - positive), -grad_negative.sum(1), grad_negative

    def add_regularizer_gradient(
        self, rows: Tensor, table: Tensor, gradient: Tensor, weight: Tensor, parts: int, power: int
    ) -> Tensor:
        """Penalise the moduli in row `rows[i]`, to the `power` 2 or 3, by `weight[i]`.

        A modulus is the norm of one dimension's `parts` components. Adds to `gradient[i]`, and
        returns the total of the penalties.
        """
        total_penalty = table.new_zeros(())
        for ids, grad, weights in _split_into_chunks(rows, gradient, weight):
            value = table[ids].view(len(ids), parts, -1)
            squares = value.square().sum(1)
            scaled = weights * squares.sqrt() if power == 3 else weights
            total_penalty += (scaled * squares).sum()
            grad.view_as(value).addcmul_(value, scaled[:, None], value=power)
        return total_penalty

    def multiply_complex(self, left: Tensor, right: Tensor, sign: int) -> Tensor:
        """left * right for rows of [real | imaginary], or left * conj(right) for a sign of -1."""
        product = torch.empty_like(left)
        (a, b), (c, d), (real, imaginary) = (x.chunk(2, -1) for x in (left, right, product))
        torch.mul(a, c, out=real).addcmul_(b, d, value=-sign)
        torch.mul(b, c, out=imaginary).addcmul_(a, d, value=sign)
        return product

    def resample_gradients(self, grad_terms: Tensor, pools: Pools) -> tuple[Tensor, Pools]:
        """Resample each query's candidates in proportion to their gradients, without bias.

        A few hard negatives contribute nearly all of the gradient. Systematic resampling always
        selects those, and scales up a random sample of the others.
        """
        num_samples, magnitudes = pools.gradient_samples, grad_terms.abs().sum(0)
        cumulative = magnitudes.cumsum(1)
        stride = cumulative[:, -1:] / num_samples
        # The low bits of the stride serve as a pseudo-random offset that needs no RNG state.
        offset = ((stride.float().view(torch.int32) & 1023) + 0.5) / 1024
        thresholds = (torch.arange(num_samples, device=stride.device) + offset) * stride
        indices = torch.searchsorted(cumulative, thresholds).clamp_(max=magnitudes.shape[1] - 1)
        scale = stride / magnitudes.gather(1, indices).clamp_min_(1e-35)
        sampled = grad_terms.gather(2, indices.expand(len(grad_terms), -1, -1)) * scale
        if (pool_index := pools.pool_index) is None:
            return sampled, Pools(pools.ids.gather(1, indices))
        return sampled, Pools(pools.ids.take(indices + pool_index[:, None] * magnitudes.shape[1]))

    def count_higher_scores(self, scores: Tensor, thresholds: Tensor) -> Tensor:
        """For each row, the scores above its threshold plus half of those equal; NaN with a NaN."""
        halves = (scores > thresholds[:, None]).sum(1) + (scores >= thresholds[:, None]).sum(1)
        return (halves.double() / 2).masked_fill_(scores.isnan().any(1), torch.nan)

    def find_unique_ids(self, ids: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Return the unique values of `ids`, all below `limit`, and `ids` as indices into them.

        If there are `limit` values, each equals its index.
        """
        return ids.unique(return_inverse=True)

    def add_rows(self, target: Tensor, ids: Tensor, values: Tensor) -> None:
        target.index_add_(0, ids, values)

    def update_rows(
        self,
        coefficients: Tensor,
        row_indices: Tensor,
        table: Tensor,
        exp_avg: Tensor | None,
        exp_avg_sq: Tensor,
        gradient: GradientBuffer,
        row_weights: Tensor,
    ) -> Tensor:
        """Apply Adam to distinct `row_indices` of the table and its moments, and zero `gradient`.

        `coefficients` holds (lr, beta1, beta2, epsilon), with the bias corrections included.
        Without `exp_avg` there is no momentum, and `exp_avg_sq` has one column for each part
        of a row. Row `row_indices[i]` has the gradient `gradient[i]` plus that of the penalty
        `row_weights[i] * sum(|row| ** 3)`. Returns the total penalty before the update.
        """
        total_penalty = table.new_zeros(())
        lr, beta1, beta2, epsilon = coefficients.to(table.dtype)
        chunks = _split_into_chunks(row_indices, gradient.materialize(), row_weights)
        for ids, grad, weights in chunks:
            value = table[ids]
            scaled = weights * value * value.abs()
            total_penalty += (scaled * value).sum()
            mean = grad.add_(scaled, alpha=3)
            if exp_avg is not None:
                exp_avg[ids] = mean = exp_avg[ids].lerp_(grad, 1 - beta1)
            shape = len(ids), exp_avg_sq.shape[1], -1
            mean_square = grad.square().view(shape).mean(2)
            exp_avg_sq[ids] = square = exp_avg_sq[ids].lerp_(mean_square, 1 - beta2)
            root = square.sqrt_().add_(epsilon).div_(lr)[..., None]
            value.view(shape).addcdiv_(mean.view(shape), root, value=-1)
            table[ids] = value
        gradient.dense.zero_()
        return total_penalty

    def update_regularized_rows(
        self,
        coefficients: Tensor,
        row_indices: Tensor,
        table: Tensor,
        exp_avg: Tensor | None,
        exp_avg_sq: Tensor,
        gradient: GradientBuffer,
        row_weights: Tensor,
        parts: int,
        power: int,
    ) -> Tensor:
        """`update_rows` with the penalty of `add_regularizer_gradient` instead of its own."""
        arguments = row_indices, table, gradient.dense, row_weights, parts, power
        penalty = self.add_regularizer_gradient(*arguments)
        state = table, exp_avg, exp_avg_sq
        self.update_rows(coefficients, row_indices, *state, gradient, row_weights.zero_())
        return penalty

    def allocate_zeros(self, num_rows: int, dim: int, like: Tensor) -> Tensor:
        """Allocate a zero matrix with the alignment and page size that suit this back end."""
        return like.new_zeros(num_rows, dim)
