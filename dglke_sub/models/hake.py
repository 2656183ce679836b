"""HAKE (Zhang et al. 2020)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..kernels.distances import create_polar_distance, safe_sqrt
from ..sides import TAIL
from .base import Model
from .embeddings import EntityShard


class HAKE(Model):
    """gamma - w_p sum_k |sin((h_p + r_p - t_p) pi / 2 rho)| - w_m ||h_m (m + b) - t_m (1 - b)||_2.

    An entity is [phase | modulus] and a relation [phase | modulus | bias], with m = |modulus|
    and b the bias clipped to [-m, 1]. The weights w_p and w_m are learned.
    """

    entity_parts, relation_parts = 2, 3
    options = ("phase_weight", "modulus_weight")
    paper_name = "HAKE"
    preset_gamma, preset_lr = (6.0, 8.5), (0.002, 0.0025)
    preset_min_lr_scale = 0.4  # At the full rate, a small graph's anchors become their own answers.

    def __init__(
        self,
        relations: Sequence[str],
        dim: int,
        entities: Sequence[str] | int | EntityShard = 0,
        gamma: float = 6.0,
        phase_weight: float = 0.5,
        modulus_weight: float = 0.5,
    ) -> None:
        super().__init__(relations, dim, entities, gamma)
        self.distance = create_polar_distance(math.pi / (2 * self.rho))
        self.phase_weight = nn.Parameter(torch.tensor([[phase_weight * self.rho]]))
        self.modulus_weight = nn.Parameter(torch.tensor([[float(modulus_weight)]]))
        _, modulus, bias = self.relation_embedding.detach().chunk(3, dim=-1)
        modulus.fill_(1.0)
        bias.zero_()

    def transform_relations(self, relation: Tensor, side: int) -> Tensor:
        phase, modulus, bias = relation.chunk(3, dim=-1)
        modulus = modulus.abs()
        bias = torch.where(bias < -modulus, -modulus, bias.clamp(max=1.0))
        head_scale, tail_scale = modulus + bias, 1 - bias
        if side == TAIL:
            return torch.cat([phase, head_scale, tail_scale], dim=-1)
        return torch.cat([-phase, tail_scale, head_scale], dim=-1)

    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        phase, modulus = anchor.chunk(2, dim=-1)
        phase_shift, anchor_scale, candidate_scale = relation.chunk(3, dim=-1)
        return torch.cat([phase + phase_shift, modulus * anchor_scale, candidate_scale], dim=-1)

    def convert_to_scores(self, terms: Tensor) -> Tensor:
        sines, squares = terms
        phase_term = self.phase_weight.squeeze() * sines
        return self.gamma - phase_term - self.modulus_weight.squeeze() * safe_sqrt(squares)

    def get_similarity_vectors(self, entities: Tensor) -> Tensor:
        phase, modulus = entities.chunk(2, dim=-1)
        angle = 2 * self.distance.scale * phase
        return torch.cat([angle.cos(), angle.sin(), modulus / self.rho], dim=-1)
