"""RESCAL (Nickel et al. 2011)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..kernels.distances import DOT
from ..kernels.matmul import multiply_by_indexed_matrices
from ..sides import TAIL
from .base import Model
from .embeddings import EntityShard


class RESCAL(Model):
    """h^T M_r t. A relation's row is its dim x dim matrix, which starts near half the identity."""

    distance = DOT
    relation_lr_scale = 0.125
    has_relation_matrices = True

    def __init__(
        self,
        relations: Sequence[str],
        dim: int,
        entities: Sequence[str] | int | EntityShard = 0,
        gamma: float = 6.0,
    ) -> None:
        super().__init__(relations, dim, entities, gamma)
        matrices = self.relation_embedding.detach().view(-1, dim, dim)
        matrices.mul_(self.relation_lr_scale).add_(torch.eye(dim), alpha=0.5)

    @classmethod
    def get_relation_embedding_dim(cls, dim: int) -> int:
        return dim * dim

    def build_indexed_queries(
        self, anchors: Tensor, representations: Tensor, relation_index: Tensor, side: int
    ) -> Tensor:
        matrices = representations.view(-1, self.dim, self.dim)
        matrices = matrices if side == TAIL else matrices.mT
        indices = relation_index.expand(anchors.shape[:-1]).flatten()
        queries = multiply_by_indexed_matrices(anchors.reshape(-1, self.dim), matrices, indices)
        return queries.view_as(anchors)
