"""Distances between queries and pools of candidates, and their gradients, in plain torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import torch
from torch import Tensor

from .distances import PARTS_BY_DISTANCE, Distance

if TYPE_CHECKING:
    from .backend import Backend

_CHUNK_ELEMENTS = 1 << 22


class Pools(NamedTuple):
    """The candidates of each query, as row ids of a table."""

    ids: Tensor
    """Shape (pools, candidates)."""
    pool_index: Tensor | None = None
    """The pool of each query. None gives query i pool i."""
    gradient_samples: int = 0
    """If positive, the number of candidates per query that the backward pass resamples."""
    log_weights: Tensor | None = None
    """Like `ids`: the logarithm of each candidate's importance weight in a sampled softmax."""

    def get_ids_per_query(self) -> Tensor:
        """The ids with shape (queries, candidates)."""
        if self.pool_index is None:
            return self.ids
        if len(self.ids) == 1:
            return self.ids.expand(len(self.pool_index), -1)
        return self.ids[self.pool_index]


class DeferredGradient(Protocol):
    """A contribution to a table's gradient that has not been computed yet."""

    def add_to(self, grad_table: Tensor) -> None: ...


@dataclass
class GradientBuffer:
    """A table's gradient: `dense`, plus a contribution that `update_rows` may compute itself."""

    dense: Tensor
    deferred: DeferredGradient | None = None

    def defer(self, contribution: DeferredGradient) -> None:
        self.materialize()
        self.deferred = contribution

    def materialize(self) -> Tensor:
        """Return the complete gradient. The table must not have changed since the backward pass."""
        if self.deferred is not None:
            self.deferred.add_to(self.dense)
            self.deferred = None
        return self.dense


class IndexedRows(NamedTuple):
    """`table[ids]`, not yet gathered. With a `buffer`, the table's gradient is added to it."""

    table: Tensor
    ids: Tensor
    buffer: GradientBuffer | None = None


class PairwiseDistance:
    """The terms of a distance between queries and their candidates, and their gradients."""

    def __init__(
        self, backend: Backend, distance: Distance, queries: Tensor, table: Tensor, pools: Pools
    ) -> None:
        self.backend, self.distance, self.pools = backend, distance, pools
        self.queries = queries.detach().contiguous()
        self.embedding_table = table.detach().contiguous()
        self.shape = (distance.num_terms, len(queries), pools.ids.shape[1])

    def validate_dim(self) -> int:
        """Return the length of a part. Compiled kernels check no bounds, so shapes must match."""
        assert self.distance.code is not None
        query_parts, parts = PARTS_BY_DISTANCE[self.distance.code]
        query_dim, row_dim = self.queries.shape[1], self.embedding_table.shape[1]
        if (query_dim, row_dim) != ((dim := row_dim // parts) * query_parts, dim * parts):
            raise ValueError(f"queries of width {query_dim} do not fit rows of width {row_dim}")
        ids, pool_index = self.pools.ids, self.pools.pool_index
        if len(self.queries) != len(ids if pool_index is None else pool_index):
            raise ValueError("each query needs one pool of candidates")
        return dim

    def _iterate_chunks(self) -> Iterator[tuple[slice, slice, Tensor]]:
        """Yield slices of queries and candidates, with row ids that broadcast over the block."""
        ids = self.pools.get_ids_per_query()
        max_pairs = max(1, _CHUNK_ELEMENTS // self.queries.shape[1])
        num_columns = min(max_pairs, ids.shape[1])
        num_rows = max(1, max_pairs // num_columns)
        for i in range(0, ids.shape[0], num_rows):
            for j in range(0, ids.shape[1], num_columns):
                block = slice(i, i + num_rows), slice(j, j + num_columns)
                yield *block, ids[block][:1] if len(self.pools.ids) == 1 else ids[block]

    def compute_distance_terms(self) -> Tensor:
        """Shape (terms, queries, candidates)."""
        terms = self.queries.new_empty(self.shape)
        for rows, columns, ids in self._iterate_chunks():
            terms[:, rows, columns] = self.distance.compute_terms(
                self.queries[rows, None], self.embedding_table[ids]
            )
        return terms

    def add_gradients(self, grad_terms: Tensor, grad_queries: Tensor, grad_table: Tensor) -> None:
        """Add the gradients that follow from `grad_terms` to the last two arguments."""
        self.add_gradients_by_autograd(grad_terms, grad_queries, grad_table, {})

    def add_gradients_by_autograd(
        self,
        grad_terms: Tensor,
        grad_queries: Tensor,
        grad_table: Tensor,
        grad_parameters: dict[Tensor, Tensor | None],
    ) -> None:
        """Also add to `grad_parameters`, where a parameter that the distance ignores keeps None."""
        for rows, columns, ids in self._iterate_chunks():
            inputs = (
                self.queries[rows, None].requires_grad_(),
                self.embedding_table[ids].requires_grad_(),
            )
            with torch.enable_grad():
                terms = self.distance.compute_terms(*inputs)
            grad_query, grad_candidates, *gradients = torch.autograd.grad(
                terms, (*inputs, *grad_parameters), grad_terms[:, rows, columns], allow_unused=True
            )
            for (parameter, total), gradient in zip(
                grad_parameters.items(), gradients, strict=True
            ):
                if gradient is not None:
                    grad_parameters[parameter] = gradient if total is None else total + gradient
            grad_queries[rows] += grad_query[:, 0]
            self.backend.add_rows(grad_table, ids.flatten(), grad_candidates.flatten(0, 1))

    def accumulate_gradients(
        self, grad_terms: Tensor, grad_queries: Tensor, buffer: GradientBuffer
    ) -> None:
        """Like `add_gradients`, but the table's gradient may be deferred."""
        self.add_gradients(grad_terms, grad_queries, buffer.dense)
