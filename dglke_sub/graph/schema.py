"""Node types and edge types, and the flat numbering of entities that follows from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES

Ids = NDArray[np.int64]
Weights = NDArray[np.float32]
EdgeType = tuple[str, str, str]


@dataclass(frozen=True)
class CandidateSets:
    """The entities that can answer a query on one side: the node types its relation reaches.

    Relations that reach the same types share a set. Within a set, entities have *positions*.
    """

    candidate_set_index: Ids
    """The set of each relation."""
    type_starts: Ids
    """(sets, types + 1): the first position of each type. An absent type has an empty range."""
    type_offsets: Ids

    def map_entities_to_positions(self, relations: Ids, entities: Ids) -> Ids:
        if len(self.type_offsets) == 2:
            return entities
        types = self.type_offsets.searchsorted(entities, side="right") - 1
        starts = self.type_starts[self.candidate_set_index[relations], types]
        return entities - self.type_offsets[types] + starts

    def get_members(self, candidate_set: int) -> Ids:
        """The entity at each position."""
        starts = self.type_starts[candidate_set]
        shifts = np.repeat(self.type_offsets[:-1] - starts[:-1], np.diff(starts))
        return np.arange(starts[-1]) + shifts


@dataclass(frozen=True)
class Schema:
    """Entities are numbered type by type. Types and relations are sorted by name."""

    node_counts: dict[str, int]
    edge_types: list[EdgeType]

    def __post_init__(self) -> None:
        if self.num_entities**2 * max(1, len(self.relations)) >= 2**63:
            raise InputError(
                f"{self.num_entities:,} entities and {len(self.relations):,} relations are beyond "
                "the limit: entities squared times relations must stay below 9e18"
            )

    @classmethod
    def from_graph(cls, g: Any) -> Schema:
        """The schema of a DGL graph. Its own types may be in any order, as after `dgl.reverse`."""
        node_counts = {ntype: g.num_nodes(ntype) for ntype in sorted(g.ntypes)}
        return cls(node_counts, sorted(g.canonical_etypes))

    @cached_property
    def relations(self) -> list[str]:
        return sorted({relation for _, relation, _ in self.edge_types})

    @cached_property
    def relation_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.relations)}

    @cached_property
    def type_offsets(self) -> Ids:
        """The first entity of each node type, then the number of entities."""
        return np.cumsum([0, *self.node_counts.values()], dtype=np.int64)

    @cached_property
    def node_slices(self) -> dict[str, slice]:
        """The entities of each node type."""
        bounds = self.type_offsets.tolist()
        return {ntype: slice(*bounds[i : i + 2]) for i, ntype in enumerate(self.node_counts)}

    @property
    def num_entities(self) -> int:
        return int(self.type_offsets[-1])

    @cached_property
    def _edge_type_ids(self) -> Ids:
        types = {name: i for i, name in enumerate(self.node_counts)}
        rows = [(types[s], self.relation_ids[r], types[t]) for s, r, t in self.edge_types]
        return np.array(rows, np.int64).reshape(-1, 3)

    def get_node_types(self, entities: Ids) -> Ids:
        return self.type_offsets.searchsorted(entities, side="right") - 1

    def _compute_edge_type_keys(self, triples: Ids) -> tuple[Ids, Ids]:
        """An ascending key for each of `edge_types`, and the key of each triple's edge type."""
        shape = len(self.node_counts), len(self.relations), len(self.node_counts)
        head_types, tail_types = (self.get_node_types(triples[:, column]) for column in (0, 2))
        schema_keys = np.ravel_multi_index(tuple(self._edge_type_ids.T), shape)
        return schema_keys, np.ravel_multi_index((head_types, triples[:, 1], tail_types), shape)

    def get_edge_types(self, triples: Ids) -> Ids:
        """The index in `edge_types` of each triple."""
        if len(self.node_counts) == 1:
            return triples[:, 1]
        return np.searchsorted(*self._compute_edge_type_keys(triples))

    def has_edge_type(self, triples: Ids) -> NDArray[np.bool_]:
        """Whether each triple's relation joins the types of its head and its tail."""
        return count_occurrences(*self._compute_edge_type_keys(triples)) > 0

    def get_answer_types(self, relation: int, anchor_type: int, side: int) -> Ids:
        """The node types that `relation` joins to `anchor_type`, as answers on `side`."""
        edge_types = self._edge_type_ids[self._edge_type_ids[:, 1] == relation]
        return edge_types[edge_types[:, ANCHOR_COLUMN[side]] == anchor_type, ANSWER_COLUMN[side]]

    def find_relations_between(self, head: int, tail: int) -> Ids:
        """The relations that join the types of these two entities."""
        types = self.get_node_types(np.array([head, tail]))
        return self._edge_type_ids[(self._edge_type_ids[:, ::2] == types).all(axis=1), 1]

    def compute_query_keys(self, triples: Ids, side: int) -> Ids:
        """One integer for the query that each triple answers on `side`."""
        return triples[:, ANCHOR_COLUMN[side]] * len(self.relations) + triples[:, 1]

    def compute_triple_keys(self, triples: Ids) -> Ids:
        """One integer for each triple."""
        return self.compute_query_keys(triples, 0) * self.num_entities + triples[:, 2]

    def find_triples(self, triples: Ids, queries: Ids) -> Ids:
        """The first row of `triples` that equals each row of `queries`; -1 for none."""
        if not len(triples):
            return np.full(len(queries), -1)
        keys, rows = np.unique(self.compute_triple_keys(triples), return_index=True)
        query_keys = self.compute_triple_keys(queries)
        indices = keys.searchsorted(query_keys).clip(max=len(keys) - 1)
        return np.where(keys[indices] == query_keys, rows[indices], -1)

    @cached_property
    def candidate_sets(self) -> list[CandidateSets]:
        """By side."""
        sides = []
        for side in SIDES:
            mask = np.zeros((len(self.relations), len(self.node_counts)), bool)
            mask[self._edge_type_ids[:, 1], self._edge_type_ids[:, ANSWER_COLUMN[side]]] = True
            sets, set_index = np.unique(mask, axis=0, return_inverse=True)
            starts = np.pad(np.cumsum(sets * np.diff(self.type_offsets), axis=1), ((0, 0), (1, 0)))
            sides.append(CandidateSets(set_index.reshape(-1), starts, self.type_offsets))
        return sides


def count_occurrences(sorted_keys: Ids, keys: Ids) -> Ids:
    """How often each of `keys` occurs in `sorted_keys`."""
    return sorted_keys.searchsorted(keys, side="right") - sorted_keys.searchsorted(keys)


def find_unique_keys(keys: Ids) -> Ids:
    """`np.unique`, which since NumPy 2.3 hashes integers, many times slower than this sort."""
    keys = np.sort(keys)
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]
