"""TransE (Bordes et al. 2013)."""

from torch import Tensor

from ..kernels.distances import L1
from ..sides import TAIL
from .base import Model


class TransE(Model):
    """gamma - ||h + r - t||_1."""

    distance = L1
    paper_name = "TransE"
    preset_gamma, preset_lr = (4.0, 7.5), (0.0025, 0.0035)

    def transform_relations(self, relation: Tensor, side: int) -> Tensor:
        return relation if side == TAIL else -relation

    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        return anchor + relation
