"""The Numba kernels behind the back end's interface."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backend import Backend
from ..pairwise import GradientBuffer, Pools
from . import losses, resampling, row_updates
from . import rows as row_kernels
from .pairwise import count_column_tasks, create_pairwise_distance, to_numpy


def _sum_to_tensor(values: Any) -> Tensor:
    return torch.from_numpy(np.asarray(values.sum()))


def _run_loss_kernel(kernel: Any, positive: Any, negative: Any, *inputs: Any) -> Any:
    losses, grad_positive = np.empty((2, len(positive)), np.float32)
    grad_negative = np.empty(negative.shape, np.float32)
    kernel(positive, negative, *inputs, losses, grad_positive, grad_negative)
    return _sum_to_tensor(losses), *map(torch.from_numpy, (grad_positive, grad_negative))


class NumbaBackend(Backend):
    def __init__(self) -> None:
        # glibc keeps freed memory up to twice the largest block it has seen freed. After this
        # block, a step reuses its temporaries instead of faulting their pages in again.
        np.empty(24 << 20, np.uint8)

    create_pairwise_distance = create_pairwise_distance

    def compute_sigmoid_loss(
        self,
        positive: Tensor,
        negative: Tensor,
        mask: Tensor,
        positive_weights: Tensor,
        negative_weights: Tensor,
        temperature: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = map(to_numpy, (positive, negative, mask, positive_weights, negative_weights))
        return _run_loss_kernel(losses.compute_sigmoid_loss, *inputs, float(temperature))

    def compute_softmax_loss(
        self,
        positive: Tensor,
        negative: Tensor,
        mask: Tensor,
        weights: Tensor,
        log_weights: Tensor,
        pool_index: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = map(to_numpy, (positive, negative, mask, weights, log_weights, pool_index))
        return _run_loss_kernel(losses.compute_softmax_loss, *inputs)

    def multiply_complex(self, left: Tensor, right: Tensor, sign: int) -> Tensor:
        if left.dim() != 2 or left.shape[1] % 2 or right.dtype != left.dtype:
            return super().multiply_complex(left, right, sign)
        product = left.new_empty(left.shape)
        ids, num_tasks = np.arange(len(left)), count_column_tasks(left.shape[1])
        arrays = product.numpy(), ids, to_numpy(left), ids, to_numpy(right), ids
        row_kernels.multiply_complex(*arrays, float(sign), 0, num_tasks)
        return product

    def resample_gradients(self, grad_terms: Tensor, pools: Pools) -> tuple[Tensor, Pools]:
        num_terms, num_queries, _ = grad_terms.shape
        sampled = np.empty((num_terms, num_queries, pools.gradient_samples), np.float32)
        sampled_ids = np.empty(sampled.shape[1:], np.int64)
        pool_index = torch.arange(num_queries) if pools.pool_index is None else pools.pool_index
        inputs = map(to_numpy, (grad_terms, pools.ids, pool_index))
        resampling.resample_gradients(*inputs, sampled, sampled_ids)
        return torch.from_numpy(sampled), Pools(torch.from_numpy(sampled_ids))

    def count_higher_scores(self, scores: Tensor, thresholds: Tensor) -> Tensor:
        counts = row_kernels.count_higher_scores(to_numpy(scores), to_numpy(thresholds))
        return torch.from_numpy(counts)

    def find_unique_ids(self, ids: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        if limit > 64 * len(ids):  # A pass over the whole table would cost more than a sort.
            return super().find_unique_ids(ids, limit)
        rows, indices = row_kernels.find_unique_ids(ids.numpy(), limit)
        return torch.from_numpy(rows), torch.from_numpy(indices)

    def add_rows(self, target: Tensor, ids: Tensor, values: Tensor) -> None:
        num_tasks = count_column_tasks(target.shape[1])
        row_kernels.add_rows(target.numpy(), to_numpy(ids), to_numpy(values), num_tasks)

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
        state = coefficients, row_indices, table, exp_avg, exp_avg_sq, gradient, row_weights
        return self.update_regularized_rows(*state, table.shape[1], 0)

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
        """A `power` of 0 selects the penalty of `update_rows`."""
        penalties = np.empty(len(row_indices), np.float32)
        moments = exp_avg_sq[:0] if exp_avg is None else exp_avg, exp_avg_sq
        tensors = coefficients, row_indices, table, *moments, gradient.materialize(), row_weights
        row_updates.update_rows(*(t.numpy() for t in tensors), parts, float(power), penalties)
        return _sum_to_tensor(penalties)

    def allocate_zeros(self, num_rows: int, dim: int, like: Tensor) -> Tensor:
        # NumPy asks Linux for huge pages and torch does not; scattered rows then miss the TLB less.
        memory = np.zeros(num_rows * dim + 16, np.float32)
        offset = -memory.ctypes.data % 64 // 4
        return torch.from_numpy(memory[offset : offset + num_rows * dim].reshape(num_rows, dim))
