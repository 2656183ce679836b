"""The penalties that the setting `regularize` selects."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..kernels.pairwise import GradientBuffer
from ..sampling.batch import Batch
from .losses import normalize_positive_weights
from .optimizer import RowAdam

RowUsage = tuple[Tensor, Tensor | slice]
"""The active row of each use of a table, and the index of that use among the batch's examples
repeated twice, as anchors and as answers."""


@dataclass(frozen=True)
class Regularizer:
    """The L3 penalty on the embeddings of the positive triples, averaged over the batch."""

    weight: float
    penalizes_relations: ClassVar[bool] = True
    penalizes_queries: ClassVar[bool] = False

    def compute_example_weights(self, batch: Batch, full_batch: Batch) -> Tensor:
        return torch.full_like(batch.pos_weight, self.weight / len(full_batch.eids))

    def compute_row_weights(
        self, optimizer: RowAdam, num_rows: int, batch: Batch, usage: RowUsage
    ) -> Tensor:
        """Return the regularization weight of each of `num_rows` active rows."""
        row_weights, (indices, uses) = optimizer.embedding_table.new_zeros(num_rows, 1), usage
        weights = torch.cat([self.compute_example_weights(batch, batch)] * 2)[uses]
        optimizer.backend.add_rows(row_weights, indices, weights[:, None].to(row_weights.dtype))
        return row_weights[:, 0]

    def update_rows(
        self, adam: RowAdam, coefficients: Tensor, ids: Tensor, grad: GradientBuffer, weight: Tensor
    ) -> Tensor:
        """Update the rows `ids` with a regularization `weight` each; return the penalty."""
        return adam.update_rows(coefficients, ids, grad, weight)


class TableRegularizer(Regularizer):
    """The L3 penalty on every updated row, as in the paper."""

    def compute_row_weights(
        self, optimizer: RowAdam, num_rows: int, batch: Batch, usage: RowUsage
    ) -> Tensor:
        return optimizer.embedding_table.new_full((num_rows,), self.weight)


class N3Regularizer(Regularizer):
    """The cubed moduli of the positive triples' embeddings (Lacroix et al. 2018)."""

    power: ClassVar[int] = 3

    def compute_example_weights(self, batch: Batch, full_batch: Batch) -> Tensor:
        return self.weight * normalize_positive_weights(batch, full_batch)

    def update_rows(
        self, adam: RowAdam, coefficients: Tensor, ids: Tensor, grad: GradientBuffer, weight: Tensor
    ) -> Tensor:
        state = adam.embedding_table, adam.exp_avg, adam.exp_avg_sq
        return adam.backend.update_regularized_rows(
            coefficients, ids, *state, grad, weight, adam.num_parts, self.power
        )


class DuraRegularizer(N3Regularizer):
    """The squared norms of the positive triples' entities and queries (Zhang et al. 2020)."""

    power, penalizes_relations, penalizes_queries = 2, False, True


_REGULARIZERS = {
    "batch": Regularizer,
    "tables": TableRegularizer,
    "n3": N3Regularizer,
    "dura": DuraRegularizer,
}
NO_REGULARIZER: Regularizer = TableRegularizer(0.0)


def create_regularizer(name: str, weight: float) -> Regularizer:
    return _REGULARIZERS[name](weight) if weight else NO_REGULARIZER
