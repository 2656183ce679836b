"""Selects the kernels for a distance and its pools, and prepares their arguments."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..backend import Backend
from ..distances import Distance, DistanceCode
from ..matmul import MatmulPairwiseDistance, allows_reduced_precision, get_matmul_dtype
from ..pairwise import PairwiseDistance, Pools
from . import independent, products, quantized, shared, unsorted
from .formulas import ESTIMATED_MODULI, EXACT_FORMULAS, INT16_DOT
from .packing import allocate_aligned, pack_queries
from .simd import AVX2, AVX512, HAS_INTEGER_VECTORS, LANES

_SEGMENT_QUERIES = 512
"""Queries in one task of the shared forward pass; enough to amortise transposing its panels."""


def to_numpy(tensor: Tensor) -> Any:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def to_index_array(ids: Tensor, num_rows: int) -> Any:
    """Return `ids` as int64, after the bounds check that the kernels omit."""
    array = to_numpy(ids).astype(np.int64, copy=False)
    if array.size and array.view(np.uint64).max() >= num_rows:
        raise IndexError(f"an id is not among the table's {num_rows} rows")
    return array


def count_column_tasks(num_columns: int) -> int:
    return max(1, min(torch.get_num_threads(), num_columns // 32))


class _NumbaPairwiseDistance(PairwiseDistance):
    def __init__(
        self, backend: Backend, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> None:
        super().__init__(backend, distance, queries, table, pools)
        assert distance.code is not None
        code = int(distance.code)
        is_estimated = code == DistanceCode.MODULI and pools.gradient_samples and (AVX2 or AVX512)
        self.formula = formula = EXACT_FORMULAS[code]
        self.dim = self.validate_dim()
        self.ids = to_index_array(pools.ids, len(table))
        self.formula_arguments = code, float(distance.scale), self.dim
        forward_code = ESTIMATED_MODULI if is_estimated else code
        self.forward_arguments = forward_code, *self.formula_arguments[1:]
        self.query_parts = formula.query_parts + formula.extra_parts

    def create_packed_queries(self) -> Any:
        padded_dim = -(-self.dim // LANES) * LANES
        if self.query_parts == 1 and padded_dim == self.dim:  # Packing would only copy.
            return self.queries.numpy()
        packed = allocate_aligned(len(self.queries), padded_dim * self.query_parts)
        pack_queries(*self.formula_arguments[:2], self.queries.numpy(), self.dim, packed)
        return packed


class SharedPoolDistance(_NumbaPairwiseDistance):
    @cached_property
    def query_order(self) -> Any:
        return np.argsort(np.asarray(self.pools.pool_index), kind="stable")

    def _create_segments(self, max_queries: int) -> Any:
        queries_per_pool = np.bincount(np.asarray(self.pools.pool_index)).tolist()
        if len(queries_per_pool) > len(self.ids):
            raise IndexError("`pool_index` exceeds the number of pools")
        segments, stop = [], 0
        for pool, num_queries in enumerate(queries_per_pool):
            starts = range(stop, stop := stop + num_queries, max_queries)
            segments += [(pool, start, min(start + max_queries, stop)) for start in starts]
        return np.array(segments, np.int64).reshape(-1, 3)

    def compute_distance_terms(self) -> Tensor:
        terms = np.empty(self.shape, np.float32)
        shared.forward(
            *self.forward_arguments, self.formula.candidate_parts + self.formula.extra_parts,
            self.create_packed_queries(), self.embedding_table.numpy(), self.ids,
            self.query_order, self._create_segments(_SEGMENT_QUERIES), terms,
            torch.get_num_threads(),
        )  # fmt: skip
        return torch.from_numpy(terms)

    def add_dot_gradient(self, grad_terms: Tensor, target: Tensor, is_for_table: bool) -> None:
        """Add to the gradient of either the table or the queries, if the distance is `DOT`."""
        segments, pool_size = self._create_segments(len(self.query_order) + 1), self.shape[2]
        order, columns = self.query_order, np.tile(np.arange(pool_size), len(self.ids))
        pool_ranges = (segments[:, :1] + (0, 1)) * pool_size
        sides = (  # Each side's matrix, its rows, their offsets in `grad_terms`, and their groups.
            (self.queries, order, order * pool_size, segments[:, 1:]),
            (self.embedding_table, self.ids.ravel(), columns, pool_ranges),
        )
        _, *targets, target_ranges = sides[is_for_table]
        source, *sources, source_ranges = sides[not is_for_table]
        products.add_products(
            to_numpy(grad_terms).ravel(), target.numpy(), *targets, source.numpy(), *sources,
            np.hstack([target_ranges, source_ranges]), torch.get_num_threads(),
        )  # fmt: skip

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        if self.distance.code == DistanceCode.DOT:
            self.add_dot_gradient(grad_terms, grad_queries, is_for_table=False)
            self.add_dot_gradient(grad_terms, grad_table, is_for_table=True)
            return
        shared.backward(
            *self.formula_arguments, self.queries.numpy(), self.embedding_table.numpy(), self.ids,
            self.query_order, self._create_segments(len(self.query_order) + 1),
            to_numpy(grad_terms), grad_queries.numpy(), grad_table.numpy(),
        )  # fmt: skip


class _QuantizedDistance(SharedPoolDistance):
    def compute_distance_terms(self) -> Tensor:
        code, table = self.formula_arguments[0], self.embedding_table.numpy()
        rows, ids = np.arange(len(table)), self.ids
        if ids.size < len(table):
            rows, ids = ids.ravel(), np.arange(ids.size).reshape(ids.shape)
        inputs = quantized.quantize_rows(code, self.dim, self.queries.numpy(), table, rows)
        if inputs is None:
            return super().compute_distance_terms()
        terms, segments = np.empty(self.shape, np.float32), self._create_segments(_SEGMENT_QUERIES)
        scale, queries, table = inputs
        arrays = queries, table, ids, self.query_order, segments, terms
        if code == DistanceCode.DOT:
            shared.forward(INT16_DOT, scale, table.shape[1], 1, *arrays, torch.get_num_threads())
        else:
            quantized.compute_moduli(scale, *arrays)
        return torch.from_numpy(terms)


class _FewCandidatesDistance(_NumbaPairwiseDistance):
    def compute_distance_terms(self) -> Tensor:
        terms, table = np.empty(self.shape, np.float32), self.embedding_table.numpy()
        unsorted.forward(*self.forward_arguments, self.queries.numpy(), table, self.ids, terms)
        return torch.from_numpy(terms)

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        unsorted.backward(
            *self.formula_arguments, count_column_tasks(self.dim),
            self.queries.numpy(), self.embedding_table.numpy(), self.ids,
            to_numpy(grad_terms), grad_queries.numpy(), grad_table.numpy(),
        )  # fmt: skip


class _IndependentPoolDistance(_NumbaPairwiseDistance):
    @cached_property
    def buckets(self) -> tuple[Any, ...]:
        return independent.sort_into_buckets(self.ids, len(self.embedding_table))

    def compute_distance_terms(self) -> Tensor:
        *pairs, sorted_indices = self.buckets
        ordered = np.empty((self.shape[0], self.ids.size), np.float32)
        packed, table = self.create_packed_queries(), self.embedding_table.numpy()
        independent.forward(*self.forward_arguments, packed, table, *pairs, ordered)
        terms = np.empty(self.shape, np.float32)
        independent.restore_pair_order(ordered, sorted_indices, terms)
        return torch.from_numpy(terms)

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        *pairs, sorted_indices = self.buckets
        ordered = np.empty((self.shape[0], self.ids.size), np.float32)
        independent.apply_bucket_order(to_numpy(grad_terms), sorted_indices, ordered)
        independent.backward(
            *self.formula_arguments, independent.get_slab_width(self.formula), self.query_parts,
            self.queries.numpy(), self.embedding_table.numpy(), *pairs,
            ordered, grad_queries.numpy(), grad_table.numpy(),
        )  # fmt: skip


def _is_quantized(distance: Distance, table: Tensor, pools: Pools) -> bool:
    if distance.code == DistanceCode.DOT:  # With AVX-512, float32 products are as fast.
        return AVX2 and allows_reduced_precision()
    is_sampled = 0 < pools.gradient_samples < pools.ids.shape[1]
    is_long = table.shape[1] >= 2 * quantized.MIN_MODULI_DIM
    return distance.code == DistanceCode.MODULI and HAS_INTEGER_VECTORS and is_sampled and is_long


def create_pairwise_distance(
    backend: Backend, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
) -> PairwiseDistance:
    if distance.code is None:
        return PairwiseDistance(backend, distance, queries, table, pools)
    if pools.pool_index is None:
        num_parts = pools.ids.shape[1] * EXACT_FORMULAS[distance.code].candidate_parts
        if num_parts <= unsorted.MAX_PARTS_PER_QUERY and distance.code in unsorted.CODES:
            return _FewCandidatesDistance(backend, distance, queries, table, pools)
        return _IndependentPoolDistance(backend, distance, queries, table, pools)
    if distance.code == DistanceCode.DOT and get_matmul_dtype(table) != table.dtype:
        return MatmulPairwiseDistance(backend, distance, queries, table, pools)
    if _is_quantized(distance, table, pools):
        return _QuantizedDistance(backend, distance, queries, table, pools)
    return SharedPoolDistance(backend, distance, queries, table, pools)
