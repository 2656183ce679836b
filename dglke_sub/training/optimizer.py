"""Adam on selected rows of an embedding table."""

import math

import torch
from torch import Tensor, nn

from ..kernels import get_backend
from ..kernels.pairwise import GradientBuffer

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class RowAdam:
    """Adam's moments for one parameter, viewed as a matrix, and reusable buffers.

    With `is_lean`, there is no first moment, and one second moment for each of a row's
    `num_parts` parts. With `is_dense`, a step updates every row, also those outside the batch.
    """

    def __init__(self, tensor: nn.Parameter, num_parts: int, is_lean: bool, is_dense: bool) -> None:
        self.backend, self.num_parts, self.is_dense = get_backend(tensor), num_parts, is_dense
        dim = tensor.shape[-1] if tensor.dim() else 1
        num_rows, allocate_zeros = tensor.numel() // dim, self.backend.allocate_zeros
        self.embedding_table = allocate_zeros(num_rows, dim, tensor)
        tensor.data = self.embedding_table.view(tensor.shape).copy_(tensor.detach())
        self.exp_avg = None if is_lean else allocate_zeros(num_rows, dim, tensor)
        self.exp_avg_sq = allocate_zeros(num_rows, num_parts if is_lean else dim, tensor)
        self.all_row_indices = torch.arange(num_rows, device=tensor.device)
        self.buffers: dict[str, Tensor] = {}

    def get_buffer(self, name: str, num_rows: int) -> Tensor:
        """Return rows that start as zeros. Reusing them at every step avoids page faults."""
        if name not in self.buffers or len(self.buffers[name]) < num_rows:
            table = self.embedding_table
            capacity = max(num_rows, min(num_rows + num_rows // 4, len(table)))
            self.buffers[name] = self.backend.allocate_zeros(capacity, table.shape[1], table)
        return self.buffers[name][:num_rows]

    def get_gradient_buffer(self, num_rows: int) -> GradientBuffer:
        """Return zeros for the gradient of `num_rows` rows. `update_rows` zeroes them again."""
        return GradientBuffer(self.get_buffer("gradient", num_rows))

    def compute_coefficients(self, lr: float, adam_step: int) -> tuple[float, ...]:
        """Return (lr, beta1, beta2, epsilon), with the bias corrections included."""
        beta1 = 0.0 if self.exp_avg is None else _BETA1
        root = math.sqrt(1 - _BETA2 ** (adam_step + 1))
        return lr * root / (1 - beta1 ** (adam_step + 1)), beta1, _BETA2, _EPSILON * root

    def update_rows(
        self, coefficients: Tensor, row_indices: Tensor, grad: GradientBuffer, l3_weights: Tensor
    ) -> Tensor:
        state = self.embedding_table, self.exp_avg, self.exp_avg_sq
        return self.backend.update_rows(coefficients, row_indices, *state, grad, l3_weights)
