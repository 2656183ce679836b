"""DistMult (Yang et al. 2015)."""

from torch import Tensor

from ..kernels.distances import DOT
from .base import Model


class DistMult(Model):
    """sum_k h_k r_k t_k."""

    distance = DOT
    paper_name = "DistMult"

    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        return anchor * relation

    def pair(self, anchor: Tensor, answer: Tensor) -> Tensor:
        return anchor * answer
