"""ComplEx (Trouillon et al. 2016)."""

import torch
from torch import Tensor

from ..kernels.autograd import multiply_complex
from ..kernels.distances import DOT
from ..sides import TAIL
from .base import Model
from .batch_scores import allow_indexed_rows


class ComplEx(Model):
    """Re sum_k h_k r_k conj(t_k)."""

    distance = DOT
    entity_parts = relation_parts = 2
    paper_name = "ComplEx"

    def transform_relations(self, relation: Tensor, side: int) -> Tensor:
        if side == TAIL:
            return relation
        real, imaginary = relation.chunk(2, dim=-1)
        return torch.cat([real, -imaginary], dim=-1)

    @allow_indexed_rows
    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        return multiply_complex(anchor, relation)

    @allow_indexed_rows
    def pair(self, anchor: Tensor, answer: Tensor) -> Tensor:
        return multiply_complex(answer, anchor, conjugate=True)
