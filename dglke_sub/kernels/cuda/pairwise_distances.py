"""Distances between queries and their candidates on the Triton kernels."""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import cdiv

from ..backend import Backend
from ..distances import Distance
from ..pairwise import GradientBuffer, PairwiseDistance, Pools
from . import by_entity, by_query, tiles
from .tiles import TILES, Tile

_MAX_NARROW_CANDIDATES = 8
"""Up to this many candidates a query, a gradient row for each pair costs less than a sort."""
_MIN_UNIFORM_CANDIDATES = 65
"""Smaller pools are taken to be resampled hard negatives, of which a few rows have most pairs."""


class _SortedPairs(NamedTuple):
    order: Tensor
    """The flat index of the pair at each sorted position."""
    offsets: Tensor
    queries: Tensor


def count_programs(tile: Tile, num_rows: int, dim: int) -> int:
    num_slices, num_tiles = cdiv(dim, tile.dims), cdiv(num_rows, tile.rows)
    if tile.persistent:
        num_tiles = min(num_tiles, max(1, tile.persistent // num_slices))
    return num_slices * num_tiles


def get_tile_constants(tile: Tile) -> dict[str, int]:
    sizes = {"ROWS": tile.rows, "PAIRS": tile.pairs, "DIMS": tile.dims}
    return sizes | {"SLICE_MAJOR": tile.slice_major, "num_warps": tile.num_warps}


class TritonPairwiseDistance(PairwiseDistance):
    def __init__(
        self, backend: Backend, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> None:
        super().__init__(backend, distance, queries, table, pools)
        self.dim = self.validate_dim()
        _, self.num_queries, self.num_candidates = self.shape
        self.num_pairs = self.num_queries * self.num_candidates
        self.is_narrow = self.num_candidates <= _MAX_NARROW_CANDIDATES
        is_independent = pools.pool_index is None
        self.is_uniform = is_independent and self.num_candidates >= _MIN_UNIFORM_CANDIDATES
        pool_index = None if pools.pool_index is None else pools.pool_index.long().contiguous()
        ids = pools.ids.long().contiguous()
        self.tensor_arguments = self.queries, self.embedding_table, ids, pool_index
        self.scalar_arguments = self.num_queries, self.num_candidates, float(distance.scale)
        self.constants = {
            "CODE": int(distance.code or 0),
            "DIM": self.dim,
            "QUERY_PARTS": queries.shape[1] // self.dim,
            "PARTS": table.shape[1] // self.dim,
        }
        self._packed_queries: dict[int, Tensor] = {}

    @cached_property
    def sorted_pairs(self) -> _SortedPairs:
        ids, num_rows = self.pools.get_ids_per_query(), len(self.embedding_table)
        # A radix sort takes one pass for each byte of the keys.
        dtype, start = (torch.int16, -(2**15)) if num_rows < 2**16 else (torch.int32, 0)
        keys = torch.add(ids, start, out=ids.new_empty(ids.shape, dtype=dtype))
        keys, order = keys.flatten().sort(stable=True)
        bounds = torch.arange(start, start + num_rows + 1, dtype=dtype, device=ids.device)
        queries = torch.empty_like(order, dtype=torch.int32)
        torch.div(order, self.num_candidates, rounding_mode="trunc", out=queries)
        return _SortedPairs(order, torch.searchsorted(keys, bounds, out_int32=True), queries)

    def get_pair_arguments(self, tile: Tile) -> tuple[Any, ...]:
        """Return the arguments that the kernels of `by_entity` share."""
        if tile.dims not in self._packed_queries:
            parts = self.queries.view(self.num_queries, -1, self.dim)
            parts = torch.nn.functional.pad(parts, (0, -self.dim % tile.dims))
            slices = parts.unflatten(2, (-1, tile.dims)).permute(2, 0, 1, 3)
            self._packed_queries[tile.dims] = slices.contiguous()
        _, offsets, pair_queries = self.sorted_pairs
        sizes = self.num_queries, self.num_pairs, float(self.distance.scale)
        return self._packed_queries[tile.dims], offsets, pair_queries, *sizes

    def compute_distance_terms(self) -> Tensor:
        sums = self.queries.new_empty(self.shape)
        if self.is_uniform and self.num_pairs >= 2 * len(self.embedding_table):
            return self._score_by_entity(sums)
        name = "shared" if len(self.pools.ids) == 1 else "independent"
        tile = TILES["score_narrow" if self.is_narrow else f"score_{name}"].fit_to_dim(self.dim)
        tiles.launch_kernel(
            by_query.score_by_query,
            cdiv(self.num_queries, tile.rows) * cdiv(self.num_candidates, tile.pairs),
            *self.tensor_arguments, sums, *self.scalar_arguments, **self.constants,
            ROWS=tile.rows, PAIRS=tile.pairs, DIMS=tile.dims, num_warps=tile.num_warps,
        )  # fmt: skip
        return sums

    def _score_by_entity(self, sums: Tensor) -> Tensor:
        tile, flat_sums = TILES["score_sorted"].fit_to_dim(self.dim), sums.flatten(1)
        partial_sums = sums.new_empty(cdiv(self.dim, tile.dims), *flat_sums.shape)
        tiles.launch_kernel(
            by_entity.score_by_entity, count_programs(tile, len(self.embedding_table), self.dim),
            self.embedding_table, partial_sums, len(self.embedding_table),
            *self.get_pair_arguments(tile), **self.constants, **get_tile_constants(tile),
        )  # fmt: skip
        sorted_sums = partial_sums.sum(0) if len(partial_sums) > 1 else partial_sums[0]
        flat_sums.index_copy_(1, self.sorted_pairs.order, sorted_sums)
        return sums

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        buffer = GradientBuffer(grad_table)
        self.accumulate_gradients(grad_terms, grad_queries, buffer)
        buffer.materialize()

    def accumulate_gradients(
        self, grad_terms: Tensor, grad_queries: Tensor, buffer: GradientBuffer
    ) -> None:
        grad_terms, grad_candidates = grad_terms.contiguous(), None
        if self.is_narrow:
            grad_candidates = self.queries.new_empty(self.num_pairs, self.embedding_table.shape[1])
        name = "query_gradient_narrow" if self.is_narrow else "query_gradient"
        tile = TILES[name].fit_to_dim(self.dim)
        tiles.launch_kernel(
            by_query.add_query_gradients, self.num_queries * cdiv(self.dim, tile.dims),
            *self.tensor_arguments, grad_terms, grad_queries, grad_candidates,
            *self.scalar_arguments, **self.constants,
            PAIRS=tile.pairs, DIMS=tile.dims, num_warps=tile.num_warps,
        )  # fmt: skip
        if grad_candidates is not None:
            ids = self.pools.get_ids_per_query().flatten()
            self.backend.add_rows(buffer.dense, ids, grad_candidates)
        elif self.num_pairs:
            buffer.defer(PairGradient(self, grad_terms))


class PairGradient:
    """The sorted pairs' gradient for the table, which Adam's kernel computes without storing it."""

    def __init__(self, pairwise: TritonPairwiseDistance, grad_terms: Tensor) -> None:
        name = "entity_gradient" if pairwise.is_uniform else "entity_gradient_skewed"
        self.embedding_table, self.constants = pairwise.embedding_table, pairwise.constants
        self.tile = TILES[name].fit_to_dim(pairwise.dim)
        sorted_grads = grad_terms.flatten(1).index_select(1, pairwise.sorted_pairs.order)
        self.arguments = sorted_grads, *pairwise.get_pair_arguments(self.tile)

    def add_to(self, grad_table: Tensor) -> None:
        num_rows = len(self.embedding_table)
        tiles.launch_kernel(
            by_entity.add_entity_gradients,
            count_programs(self.tile, num_rows, self.constants["DIM"]),
            self.embedding_table, grad_table, num_rows, *self.arguments,
            **self.constants, **get_tile_constants(self.tile),
        )  # fmt: skip
