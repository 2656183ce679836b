"""The Triton kernels behind the back end's interface. Nothing here synchronises with the host."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from ..backend import Backend
from ..distances import Distance, DistanceCode
from ..matmul import MatmulPairwiseDistance
from ..pairwise import GradientBuffer, PairwiseDistance, Pools
from . import losses, row_updates, tiles
from .pairwise_distances import (
    PairGradient,
    TritonPairwiseDistance,
    count_programs,
    get_tile_constants,
)
from .tiles import TILES

_MAX_IDS_PER_LAUNCH = 2048
"""`row_updates.add_rows` is quadratic in its ids, so longer inputs are split."""
_MAX_FUSED_NEGATIVES = 8192
"""The loss kernel holds all of an example's negatives in registers."""


class TritonBackend(Backend):
    def create_pairwise_distance(
        self, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> PairwiseDistance:
        if distance.code is None:
            return super().create_pairwise_distance(distance, queries, table, pools)
        if distance.code == DistanceCode.DOT and len(pools.ids) == 1:
            return MatmulPairwiseDistance(self, distance, queries, table, pools)
        return TritonPairwiseDistance(self, distance, queries, table, pools)

    def compute_sigmoid_loss(
        self,
        positive: Tensor,
        negative: Tensor,
        mask: Tensor,
        positive_weights: Tensor,
        negative_weights: Tensor,
        temperature: float,
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs = positive, negative, mask, positive_weights, negative_weights
        if (num_negatives := negative.shape[1]) > _MAX_FUSED_NEGATIVES:
            return super().compute_sigmoid_loss(*inputs, temperature)
        example_losses, grad_positive = positive.new_empty(2, len(positive))
        grad_negative = negative.new_empty(negative.shape)
        tiles.launch_kernel(
            losses.compute_sigmoid_loss, len(positive),
            *(tensor.contiguous() for tensor in inputs),
            example_losses, grad_positive, grad_negative, float(temperature),
            NUM_NEGATIVES=num_negatives, PAIRS=next_power_of_2(num_negatives),
        )  # fmt: skip
        return example_losses.sum(), grad_positive, grad_negative

    def find_unique_ids(self, ids: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Counting the distinct ids would synchronise, so unused entries hold -1."""
        if len(ids) >= limit:
            return ids.new_full((limit,), -1).scatter_(0, ids, ids), ids
        indices, first_indices = torch.arange(len(ids), device=ids.device), ids.new_empty(limit)
        first_indices = first_indices.scatter_reduce_(0, ids, indices, "amin", include_self=False)
        inverse = first_indices[ids]
        return torch.where(inverse == indices, ids, -1), inverse

    def add_rows(self, target: Tensor, ids: Tensor, values: Tensor) -> None:
        dim = target.shape[1]
        tile = TILES["add_rows"].fit_to_dim(dim)
        chunks = (t.contiguous().split(_MAX_IDS_PER_LAUNCH) for t in (ids.long(), values))
        for chunk_ids, chunk_values in zip(*chunks, strict=True):
            tiles.launch_kernel(
                row_updates.add_rows, len(chunk_ids) * cdiv(dim, tile.dims),
                target, chunk_ids, chunk_values, len(chunk_ids),
                DIM=dim, MAX_IDS=max(512, next_power_of_2(len(chunk_ids))),
                PAIRS=tile.pairs, DIMS=tile.dims, num_warps=tile.num_warps,
            )  # fmt: skip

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
        if exp_avg is None:
            parts = exp_avg_sq.shape[1]
            dim, penalties = table.shape[1] // parts, table.new_empty(len(row_indices) * parts)
            tiles.launch_kernel(
                row_updates.update_lean_adam, len(penalties),
                table, exp_avg_sq, gradient.materialize(),
                row_indices, row_weights, coefficients, penalties,
                DIM=dim, PARTS=parts, DIMS=min(4096, max(512, next_power_of_2(dim))),
            )  # fmt: skip
            return penalties.sum()
        tile = TILES["adam"].fit_to_dim(table.shape[1])
        pair_arguments: tuple[Any, ...] = (None, None, None, None, 0, 0, 0.0)
        constants = {"CODE": 0, "DIM": table.shape[1], "QUERY_PARTS": 1, "PARTS": 1}
        if isinstance(pairs := gradient.deferred, PairGradient):
            tile, pair_arguments, constants = pairs.tile, pairs.arguments, pairs.constants
            gradient.deferred = None
        penalties = table.new_empty(count_programs(tile, len(row_indices), constants["DIM"]))
        tiles.launch_kernel(
            row_updates.update_adam, len(penalties),
            table, exp_avg, exp_avg_sq, gradient.materialize(),
            row_indices, row_weights, coefficients, penalties,
            len(row_indices), *pair_arguments, **constants, **get_tile_constants(tile),
        )  # fmt: skip
        return penalties.sum()
