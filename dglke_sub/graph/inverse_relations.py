"""Reverse edges, and pairs of relations that are inverses of each other."""

from typing import Any

import numpy as np
from scipy import sparse

from .schema import Ids, Schema, count_occurrences

_MIN_INVERSE_FRACTION = 0.8


class InverseEdgeIndex:
    """Looks up which relations join a triple's tail to its head."""

    def __init__(self, triples: Ids, schema: Schema) -> None:
        self._num_entities = schema.num_entities
        self._pair_keys, pair_index = np.unique(
            triples[:, 0] * self._num_entities + triples[:, 2], return_inverse=True
        )
        # One row for each pair of entities. The last row is empty, for pairs without an edge.
        shape = len(self._pair_keys) + 1, len(schema.relations)
        self._pair_relations = sparse.csr_array(
            (np.ones(len(triples), np.int32), (pair_index, triples[:, 1])), shape
        )

    def _find_reverse_relations_by_pair(self, heads: Ids, tails: Ids) -> Any:
        keys = tails * self._num_entities + heads
        order = np.argsort(keys)  # Sorted look-ups stay in the cache.
        rows, keys = np.empty_like(keys), keys[order]
        rows[order] = np.where(
            count_occurrences(self._pair_keys, keys) > 0,
            self._pair_keys.searchsorted(keys),
            len(self._pair_keys),
        )
        rows[heads == tails] = len(self._pair_keys)
        return self._pair_relations[rows]

    def find_reverse_relations(self, triples: Ids) -> Any:
        """A sparse (triples, relations) matrix."""
        return self._find_reverse_relations_by_pair(triples[:, 0], triples[:, 2])

    def find_inverse_relations(self) -> Any:
        """A sparse matrix, true at (r, s) if s holds the reverse of at least 80% of r's triples."""
        overlaps = self._pair_relations[:-1].T @ self._find_reverse_relations_by_pair(
            *np.divmod(self._pair_keys, self._num_entities)
        )
        sizes = np.maximum(1, self._pair_relations.sum(axis=0))
        return overlaps.multiply(1 / sizes[:, None]).tocsr() >= _MIN_INVERSE_FRACTION
