"""RotatE (Sun et al. 2019)."""

import math

import torch
from torch import Tensor

from ..kernels.autograd import multiply_complex
from ..kernels.distances import MODULI
from ..sides import TAIL
from .base import Model
from .batch_scores import allow_indexed_rows


class RotatE(Model):
    """gamma - sum_k |h_k exp(i theta_k) - t_k|, with theta = r pi / rho."""

    distance = MODULI
    entity_parts = 2
    paper_name = "RotatE"

    def transform_relations(self, relation: Tensor, side: int) -> Tensor:
        angle = relation * ((math.pi if side == TAIL else -math.pi) / self.rho)
        return torch.cat([angle.cos(), angle.sin()], dim=-1)

    @allow_indexed_rows
    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        return multiply_complex(anchor, relation)
