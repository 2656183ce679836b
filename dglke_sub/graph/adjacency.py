"""Triples as compressed sparse rows by (entity, relation), with an inverse for each relation."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .schema import Ids


def to_directed_edges(triples: Ids, side: int, num_relations: int) -> Ids:
    """Return (anchor, directed relation, answer) rows. The inverse of r is r + `num_relations`."""
    edges = triples[:, [ANCHOR_COLUMN[side], 1, ANSWER_COLUMN[side]]]
    edges[:, 1] += side * num_relations
    return edges


def expand_ranges(starts: Ids, stops: Ids) -> tuple[Ids, Ids]:
    """Return every index of the ranges `starts[i]:stops[i]`, as (i, index)."""
    rows = np.repeat(np.arange(len(starts)), stops - starts)
    return rows, np.arange(len(rows)) + (stops - np.cumsum(stops - starts))[rows]


class AdjacencyIndex(NamedTuple):
    """A group is the sorted neighbours of one entity under one directed relation.

    It is a tuple of arrays, so Numba kernels take it as it is.
    """

    num_relations: int
    """Without the inverses."""
    entity_offsets: Ids
    """The groups of entity e are `entity_offsets[e]:entity_offsets[e + 1]`."""
    group_keys: Ids
    """entity * 2 * num_relations + directed relation, in ascending order."""
    group_relations: Ids
    group_offsets: Ids
    """The neighbours of group g are `neighbours[group_offsets[g]:group_offsets[g + 1]]`."""
    neighbours: Ids

    @classmethod
    def from_triples(cls, triples: Ids, num_entities: int, num_relations: int) -> AdjacencyIndex:
        edges = (to_directed_edges(triples, side, num_relations) for side in SIDES)
        return cls.from_directed_edges(edges, num_entities, num_relations)

    @classmethod
    def from_directed_edges(
        cls, edges: Iterable[Ids], num_entities: int, num_relations: int
    ) -> AdjacencyIndex:
        """`edges` yields results of `to_directed_edges`. No inverse is added."""
        num_directed = 2 * num_relations
        strides = np.array([num_directed * num_entities, num_entities, 1], np.uint64)
        keys = np.concatenate([part.view(np.uint64) @ strides for part in edges])
        keys.sort()
        keys = keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
        groups, neighbours = (part.view(np.int64) for part in np.divmod(keys, strides[1]))
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        group_keys = groups[starts]
        return cls(
            num_relations,
            group_keys.searchsorted(np.arange(num_entities + 1) * num_directed),
            group_keys,
            group_keys % num_directed,
            np.append(starts, len(keys)),
            neighbours,
        )

    @property
    def num_entities(self) -> int:
        return len(self.entity_offsets) - 1

    def compute_degrees(self) -> Ids:
        return np.diff(self.group_offsets[self.entity_offsets])

    def invert_relations(self, relations: Ids) -> Ids:
        return (relations + self.num_relations) % (2 * self.num_relations)

    def get_edges(self, indices: Ids) -> Ids:
        """Return (anchor, directed relation, answer) for each index into `neighbours`."""
        groups = self.group_offsets.searchsorted(indices, side="right") - 1
        anchors, relations = np.divmod(self.group_keys[groups], 2 * self.num_relations)
        return np.stack([anchors, relations, self.neighbours[indices]], axis=1)

    def contains(self, edges: Ids) -> NDArray[np.bool_]:
        """Return whether each (anchor, directed relation, answer) is an edge."""
        low, high = self.find_ranges(edges[:, 0], edges[:, 1])
        is_found = np.zeros(len(edges), bool)
        while len(rows := np.flatnonzero((low < high) & ~is_found)):  # Bisects all groups at once.
            middle = (low[rows] + high[rows]) // 2
            differences = self.neighbours[middle] - edges[rows, 2]
            is_found[rows] = differences == 0
            low[rows] = np.where(differences < 0, middle + 1, low[rows])
            high[rows] = np.where(differences < 0, high[rows], middle)
        return is_found

    def find_ranges(self, anchors: Ids, relations: Ids) -> tuple[Ids, Ids]:
        """Return the range in `neighbours` of each query (anchor, directed relation)."""
        keys = anchors * (2 * self.num_relations) + relations
        starts, stops = (self.group_keys.searchsorted(keys, side) for side in ("left", "right"))
        return self.group_offsets[starts], self.group_offsets[stops]

    def find_answers(self, anchors: Ids, relations: Ids) -> tuple[Ids, Ids]:
        """Return every answer of the queries (anchor, directed relation), as (query, entity)."""
        queries, indices = expand_ranges(*self.find_ranges(anchors, relations))
        return queries, self.neighbours[indices]

    def count_answers(self, anchors: Ids, relations: Ids) -> Ids:
        starts, stops = self.find_ranges(anchors, relations)
        return stops - starts
