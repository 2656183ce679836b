"""Operations built on `torch.matmul`: shared candidates, and a matrix for each relation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ..runtime.devices import has_bfloat16
from .autograd import gather_rows
from .backend import Backend
from .distances import Distance
from .pairwise import PairwiseDistance, Pools

_CHUNK_FLOATS = {"cpu": 1 << 21}
"""Candidates are copied a chunk at a time. A CPU's chunk stays in its cache."""
_DEFAULT_CHUNK_FLOATS = 1 << 26
_GROUP_SIZE_MULTIPLE = 16
_TILE_ROWS = 64
_PRECISION = ContextVar("matmul_precision", default="float32")


@contextmanager
def use_matmul_precision(precision: str) -> Iterator[None]:
    """Like `torch.autocast`, but only for this module's products and their backward passes."""
    token = _PRECISION.set(precision)
    try:
        yield
    finally:
        _PRECISION.reset(token)


def allows_reduced_precision() -> bool:
    return _PRECISION.get() == "bfloat16"


def get_matmul_dtype(like: Tensor) -> torch.dtype:
    """Return bfloat16 if it is the current precision and the hardware supports it."""
    is_allowed = allows_reduced_precision() and like.dtype == torch.float32
    return torch.bfloat16 if is_allowed and has_bfloat16(like.device) else like.dtype


def _group_indices(index: Tensor) -> list[tuple[int, Tensor]]:
    """Return each value of `index` with its positions. This synchronises with the device."""
    groups = index.argsort(stable=True).split(index.bincount().tolist()) if len(index) else ()
    return [(value, indices) for value, indices in enumerate(groups) if len(indices)]


class MatmulPairwiseDistance(PairwiseDistance):
    """One product for the scores and two for the gradients."""

    def __init__(
        self, backend: Backend, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> None:
        super().__init__(backend, distance, queries, table, pools)
        self.validate_dim()
        self.dtype = get_matmul_dtype(table)

    @cached_property
    def _pool_groups(self) -> list[tuple[slice | Tensor, Tensor, Tensor]]:
        """For each pool: the indices of its queries, those queries, and its candidates."""
        queries, (ids, pool_index, *_) = self.queries.to(self.dtype), self.pools
        if len(ids) == 1:
            return [(slice(None), queries, ids[0])]
        assert pool_index is not None
        return [(rows, queries[rows], ids[pool]) for pool, rows in _group_indices(pool_index)]

    def _iterate_blocks(self) -> Iterator[tuple[slice | Tensor, slice, Tensor, Tensor, Tensor]]:
        max_floats = _CHUNK_FLOATS.get(self.embedding_table.device.type, _DEFAULT_CHUNK_FLOATS)
        chunk_size = max(1, max_floats // self.embedding_table.shape[1])
        for rows, queries, pool in self._pool_groups:
            for start in range(0, len(pool), chunk_size):
                ids = pool[columns := slice(start, start + chunk_size)]
                candidates = self.embedding_table.index_select(0, ids).to(self.dtype)
                yield rows, columns, ids, queries, candidates

    def compute_distance_terms(self) -> Tensor:
        terms = self.queries.new_empty(self.shape)
        for rows, columns, _, queries, candidates in self._iterate_blocks():
            block = queries @ candidates.T
            # Assigning to a slice converts the dtype, and assigning by an index tensor does not.
            terms[0, rows, columns] = block if isinstance(rows, slice) else block.to(terms.dtype)
        return terms

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        for rows, columns, ids, queries, candidates in self._iterate_blocks():
            grad_output = grad_terms[0, rows, columns].to(self.dtype)
            grad_queries[rows] += grad_output @ candidates
            self.backend.add_rows(grad_table, ids, (grad_output.T @ queries).to(grad_table.dtype))


class _GroupedMatmul(Function):
    """Sorts the rows by their matrix once, so that each product reads and writes a slice."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, index: Tensor) -> Tensor:
        dtype, counts = get_matmul_dtype(rows), np.bincount(index.numpy())
        # oneDNN compiles a kernel for each shape, so its groups are padded to a few sizes.
        padding = -counts % (_GROUP_SIZE_MULTIPLE if dtype == torch.bfloat16 else 1)
        keys = np.concatenate([index.numpy(), np.arange(len(counts)).repeat(padding)])
        order = torch.from_numpy(keys.argsort(kind="stable"))
        ctx.sources, ctx.is_padding = order.clamp_max(len(rows) - 1), order >= len(rows)
        ctx.slots = order.argsort()[: len(rows)]
        bounds = [0, *(counts + padding).cumsum().tolist()]
        ctx.groups = [
            (m, slice(bounds[m], bounds[m + 1]), matrices[m].to(dtype))
            for m in counts.nonzero()[0].tolist()
        ]
        ctx.shape, ctx.sorted_rows = matrices.shape, rows.index_select(0, ctx.sources).to(dtype)
        products = torch.empty_like(ctx.sorted_rows)
        for _, group, matrix in ctx.groups:
            torch.mm(ctx.sorted_rows[group], matrix, out=products[group])
        return products.index_select(0, ctx.slots).to(rows.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        grad_rows, uses_all = torch.empty_like(ctx.sorted_rows), len(ctx.groups) == ctx.shape[0]
        grad_matrices = (grad_rows.new_empty if uses_all else grad_rows.new_zeros)(ctx.shape)
        grad_products = grad_output.index_select(0, ctx.sources).to(grad_rows.dtype)
        grad_products.index_fill_(0, ctx.is_padding.nonzero()[:, 0], 0)
        for m, group, matrix in ctx.groups:
            torch.mm(grad_products[group], matrix.T, out=grad_rows[group])
            torch.mm(ctx.sorted_rows[group].T, grad_products[group], out=grad_matrices[m])
        dtype = grad_output.dtype
        return grad_rows.index_select(0, ctx.slots).to(dtype), grad_matrices.to(dtype), None


def _multiply_in_tiles(rows: Tensor, matrices: Tensor, index: Tensor, dtype: torch.dtype) -> Tensor:
    """Pad each matrix's rows to whole tiles, and multiply all tiles in one batched product.

    The number of tiles is an upper bound that depends on shapes alone, so nothing synchronises.
    """
    num_matrices, dim, _ = matrices.shape
    num_tiles = len(rows) // _TILE_ROWS + min(num_matrices, len(rows))
    sorted_index, order = index.sort(stable=True)
    counter = torch.arange(max(len(rows), num_matrices + 1), device=rows.device)
    row_starts = torch.searchsorted(sorted_index, counter[: num_matrices + 1])
    padded_counts = (row_starts.diff() + _TILE_ROWS - 1) // _TILE_ROWS * _TILE_ROWS
    shifts = padded_counts.cumsum(0) - padded_counts - row_starts[:-1]
    slots = torch.empty_like(order).scatter_(0, order, counter[: len(rows)] + shifts[sorted_index])
    tile_index = index.new_zeros(num_tiles).scatter_(0, slots // _TILE_ROWS, index)
    tiles = rows.new_zeros(num_tiles * _TILE_ROWS, dim).index_copy(0, slots, rows)
    tile_matrices = gather_rows(matrices.flatten(1), tile_index).view(-1, dim, dim)
    products = tiles.view(-1, _TILE_ROWS, dim).to(dtype) @ tile_matrices.to(dtype)
    return gather_rows(products.flatten(0, 1).to(rows.dtype), slots)


def multiply_by_indexed_matrices(rows: Tensor, matrices: Tensor, index: Tensor) -> Tensor:
    """`rows[i] @ matrices[index[i]]`, without a copy of the matrix for each row."""
    dtype = get_matmul_dtype(rows)
    if not rows.is_cpu:
        return _multiply_in_tiles(rows, matrices, index, dtype)
    # Loading Numba takes longer than a prediction, so only training uses its kernels.
    is_training = torch.is_grad_enabled() and matrices.requires_grad
    if is_training and dtype == matrices.dtype == torch.float32:
        from .cpu.functions import IndexedMatmul

        return IndexedMatmul.apply(rows, matrices, index)
    return _GroupedMatmul.apply(rows, matrices, index)
