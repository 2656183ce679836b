"""The other edges at each endpoint of an edge."""

from typing import Any

import numpy as np
from scipy import sparse

from ..graph.schema import Ids


class NeighbourIndex:
    """Indexes a graph's edges by (endpoint, other endpoint).

    The neighbours of (h, t) at h are h's edges to anything but t. That excludes the edge itself,
    its inverse and its parallel edges, each of which would leak its relation. `AdjacencyIndex`
    orders by relation and keeps no edge indices, so it cannot skip them as one range.
    """

    def __init__(self, edges: Ids, num_entities: int) -> None:
        self._num_entities = num_entities
        sources, targets = np.concatenate([edges[:, ::2], edges[:, ::-2]]).T
        order = np.argsort(keys := sources * num_entities + targets, kind="stable")
        is_incoming, self._edge_indices = np.divmod(order, len(edges))
        self._keys, self._labels = keys[order], 2 * edges[self._edge_indices, 1] + is_incoming
        self._offsets = self._keys.searchsorted(np.arange(num_entities + 1) * num_entities)

    def _find_bounds(self, triples: Ids) -> Ids:
        """For each endpoint, the start and stop of its edges, then of those to the other one."""
        endpoints = triples[:, ::2]
        keys = (endpoints * self._num_entities + triples[:, ::-2]).ravel()
        order, pair_bounds = np.argsort(keys), np.empty((2, len(keys)), np.int64)
        # Searching in ascending order avoids most cache misses.
        pair_bounds[:, order] = self._keys.searchsorted(keys[order] + np.arange(2)[:, None])
        bounds = self._offsets[endpoints], self._offsets[endpoints + 1]
        return np.stack([*bounds, *pair_bounds.reshape(2, *endpoints.shape)])

    def count_neighbours(self, triples: Ids) -> Ids:
        """Shape (triples, 2)."""
        start, stop, pair_start, pair_stop = self._find_bounds(triples)
        return stop - start - (pair_stop - pair_start)

    def sample_neighbours(self, triples: Ids, max_neighbours: int) -> Ids:
        """Shape (triples, 2, max_neighbours): evenly spaced rows of `edges`, padded with -1."""
        start, stop, pair_start, pair_stop = self._find_bounds(triples)[..., None]
        degrees, ranks = stop - start - (pair_stop - pair_start), np.arange(max_neighbours)
        indices = start + ranks * np.maximum(degrees, max_neighbours) // max_neighbours
        indices += (indices >= pair_start) * (pair_stop - pair_start)
        return np.where(ranks < degrees, self._edge_indices.take(indices, mode="clip"), -1)

    def count_labels(self, num_relations: int) -> list[Any]:
        """Sparse counts of (relation, direction) by entity, and by a pair's first edge index."""
        ones, keys = np.ones(len(self._keys), np.float32), self._keys
        rows = keys // self._num_entities, keys.searchsorted(keys)
        shape = max(self._num_entities, len(keys) + 1), 2 * num_relations
        return [sparse.csr_array((ones, (ids, self._labels)), shape) for ids in rows]

    def find_pair_indices(self, triples: Ids) -> Ids:
        """Shape (triples, 2): the pairs' rows in `count_labels`; an empty row without an edge."""
        _, _, pair_start, pair_stop = self._find_bounds(triples)
        return np.where(pair_stop > pair_start, pair_start, len(self._keys))
