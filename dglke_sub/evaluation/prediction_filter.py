"""The triples that are never predicted. Ranking does not use this: it keeps the usual protocol."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..graph.adjacency import to_directed_edges
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids, count_occurrences
from ..scoring.protocol import ScoreBlock
from ..scoring.validation import mask_node_types
from ..sides import TAIL
from .evaluator import build_filter_index

_MAX_STRAY_FRACTION = 0.02
"""Up to this fraction of a relation, its self-loops or mirrored pairs count as data errors."""
_MAX_STRAY_SELF_LOOPS = 10
"""More self-loops are compared with the relation's heads, since each head has at most one."""
_MIN_SYMMETRIC_FRACTION = 0.9
"""From this fraction of mirrored pairs, a relation counts as symmetric."""
_MAX_CACHED_TRIPLES = 3_000_000


def _compute_mirrored_fractions(kg: KnowledgeGraph, triples: Ids) -> NDArray[np.float64]:
    """Return the fraction of each relation's pairs that `triples` lists in both directions."""
    triples = triples[triples[:, 0] != triples[:, 2]]
    keys, reverse_keys = (
        np.sort(kg.schema.compute_triple_keys(t)) for t in (triples, triples[:, ::-1])
    )
    relations = keys // kg.num_entities % kg.num_relations
    is_mirrored = count_occurrences(reverse_keys, keys) > 0
    mirrored_counts = np.bincount(relations[is_mirrored], minlength=kg.num_relations) / 2
    pair_counts = np.bincount(relations, minlength=kg.num_relations) - mirrored_counts
    return mirrored_counts / pair_counts.clip(1)


def _find_reflexive_relations(
    triples: Ids, self_loops: Ids, num_relations: int
) -> NDArray[np.bool_]:
    """Return whether each relation has too many `self_loops` for them to be data errors."""
    loop_counts = np.bincount(self_loops[:, 1], minlength=num_relations)
    limits = _MAX_STRAY_FRACTION * np.bincount(triples[:, 1], minlength=num_relations)
    for relation in np.flatnonzero((loop_counts > _MAX_STRAY_SELF_LOOPS) & (loop_counts <= limits)):
        heads = triples[triples[:, 1] == relation, 0]
        limits[relation] = _MAX_STRAY_FRACTION * np.count_nonzero(np.bincount(heads))
    return loop_counts > limits


class PredictionFilter:
    """Excludes answers that are known, or that the data gives no precedent for.

    Always excluded are a new self-loop of a relation that has almost none, types that the relation
    does not join, and an entity or relation without a training triple. Unless `include_known` is
    set, so are the triples of any split, and their reverses if the relation has almost no pair in
    both directions. Known triples of events are never excluded, since they may occur again.

    Args:
        queries: Id triples, with -1 for the part to predict; None for any query of `relations`.
        relations: None for all.

    Attributes:
        implies_reverse: For each of `relations`, whether a triple settles its reverse, since
            almost no pair, or almost every pair, is listed in both directions.
    """

    def __init__(
        self,
        kg: KnowledgeGraph,
        queries: Ids | None,
        include_known: bool,
        relations: Ids | None = None,
    ) -> None:
        self._schema, triples = kg.schema, kg.concatenate_splits()
        self._is_trained_relation = kg.is_trained_relation
        self._untrained_entities = np.flatnonzero(~kg.is_trained_entity)
        if relations is not None:
            triples = triples[np.isin(triples[:, 1], relations)]
        self_loops = triples[triples[:, 0] == triples[:, 2]]
        self._is_reflexive = _find_reflexive_relations(triples, self_loops, kg.num_relations)
        self._self_loop_keys = np.sort(kg.schema.compute_query_keys(self_loops, TAIL))
        known = triples[:0] if include_known or kg.events else triples
        if queries is not None:
            known = known[np.isin(known[:, ::2], queries[:, ::2]).any(axis=1)]
        reverses = known[:, ::-1][kg.schema.has_edge_type(known[:, ::-1])]
        fractions = _compute_mirrored_fractions(kg, triples[np.isin(triples[:, 1], reverses[:, 1])])
        is_one_way = fractions <= _MAX_STRAY_FRACTION
        is_symmetric = fractions >= _MIN_SYMMETRIC_FRACTION
        self.implies_reverse = (is_one_way | is_symmetric) & (not kg.events)
        known = np.concatenate([known, reverses[is_one_way[reverses[:, 1]]]])
        self._known_keys = np.sort(kg.schema.compute_triple_keys(known))
        self._filter_index = build_filter_index(kg, [known], known if queries is None else queries)

    def _allows_self_loop(self, triples: Ids, side: int) -> NDArray[np.bool_]:
        keys = self._schema.compute_query_keys(triples, side)
        return self._is_reflexive[triples[:, 1]] | (
            count_occurrences(self._self_loop_keys, keys) > 0
        )

    def mask_scores(self, block: ScoreBlock, queries: Ids, side: int) -> None:
        """Set the scores of excluded entities to -inf. `block.query_indices` indexes `queries`."""
        schema, scores, queries = self._schema, block.scores, queries[block.query_indices]
        anchors, relations, _ = to_directed_edges(queries, side, len(schema.relations)).T
        rows, answers = self._filter_index.find_answers(anchors, relations)
        loop_rows = np.flatnonzero(~self._allows_self_loop(queries, side))
        indices = block.find_indices(
            np.append(rows, loop_rows), np.append(answers, anchors[loop_rows])
        )
        values = scores.numpy() if scores.is_cpu else scores  # NumPy indexes with less overhead.
        values[indices] = -np.inf
        if len(untrained := self._untrained_entities):
            values[:, block.find_indices(untrained, untrained)[1]] = -np.inf

        # The candidates span all edge types of a relation, including those of other anchor types.
        type_starts = block.candidates.searchsorted(schema.type_offsets)
        if len(type_starts) > 2 and np.count_nonzero(np.diff(type_starts)) > 1:
            is_allowed = np.zeros((len(queries), len(schema.node_counts)), bool)
            for row, anchor_type in enumerate(schema.get_node_types(anchors).tolist()):
                is_allowed[row, schema.get_answer_types(queries[row, 1], anchor_type, side)] = True
            mask_node_types(scores, type_starts, is_allowed)

    def is_allowed(self, triples: Ids) -> NDArray[np.bool_]:
        """Whether each triple may answer a query for the relation between its two entities."""
        keys = self._schema.compute_triple_keys(triples)
        is_new = count_occurrences(self._known_keys, keys) == 0
        has_precedent = (triples[:, 0] != triples[:, 2]) | self._allows_self_loop(triples, TAIL)
        return is_new & has_precedent & self._is_trained_relation[triples[:, 1]]


_CACHED_FILTERS = WeakKeyDictionary[KnowledgeGraph, dict[bool, PredictionFilter]]()


def get_prediction_filter(
    kg: KnowledgeGraph, queries: Ids, include_known: bool
) -> PredictionFilter:
    """The first call indexes only what `queries` need, since it may be the only one."""
    if kg not in _CACHED_FILTERS or len(kg.train) > _MAX_CACHED_TRIPLES:
        _CACHED_FILTERS[kg] = {}
        relations = queries[:, 1] if (queries[:, 1] >= 0).all() else None
        return PredictionFilter(kg, queries, include_known, relations)
    if include_known not in (filters := _CACHED_FILTERS[kg]):
        filters[include_known] = PredictionFilter(kg, None, include_known)
    return filters[include_known]
