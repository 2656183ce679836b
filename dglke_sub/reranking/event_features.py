"""A shortlist's evidence from events: how often and how recently its parts occurred."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import to_directed_edges
from ..graph.events import Events
from ..graph.schema import Ids, Schema
from ..sides import SIDES

_HALF_LIVES = np.array([np.inf, 1 / 8, 1 / 32, 1 / 128])
"""In units of age, which is the fraction of all events that came later."""
_MIN_COUNT, _MIN_AGE, _ABSENT_AGE = 0.03, 1 / 512, 2.0
"""The first two set the resolution of the logarithms near 0."""
_NUM_PROPOSALS = 60
_NUM_STATISTICS = len(_HALF_LIVES) + 1

Floats = NDArray[np.float32]


class _OccurrenceTable:
    """For each key, the logarithms of its decayed counts and of the age of its last event."""

    def __init__(self, keys: Ids, ages: Floats) -> None:
        distinct_keys, rows = np.unique(keys, return_inverse=True)
        self._keys = np.append(distinct_keys, np.iinfo(np.int64).max)  # The row of absent keys.
        self._values = np.empty((len(self._keys), _NUM_STATISTICS), np.float32)
        for column, half_life in enumerate(_HALF_LIVES):
            counts = np.bincount(rows, np.exp2(-ages / half_life), len(self._keys))
            self._values[:, column] = np.log(counts + _MIN_COUNT)
        last_ages = np.full(len(self._keys), _ABSENT_AGE, np.float32)
        np.minimum.at(last_ages, rows, ages)
        self._values[:, -1] = np.log(last_ages + _MIN_AGE)

    def find_values(self, keys: Ids) -> Floats:
        rows = self._keys.searchsorted(keys)
        return self._values[np.where(self._keys[rows] == keys, rows, -1)]


class _RecentAnswers:
    """For each key, its answers in falling order of their decayed count."""

    def __init__(self, keys: Ids, answers: Ids, ages: Floats, num_entities: int) -> None:
        pairs, rows = np.unique(keys * num_entities + answers, return_inverse=True)
        keys, answers = np.divmod(pairs, num_entities)
        order = np.lexsort((-np.bincount(rows, np.exp2(-ages / _HALF_LIVES[2])), keys))
        self._keys, self._answers = keys, answers[order]

    def find_answers(self, keys: Ids) -> Ids:
        """Return (key, column), with -1 after a key's last answer."""
        rows = self._keys.searchsorted(keys)[:, None] + np.arange(_NUM_PROPOSALS)
        is_answer = rows < self._keys.searchsorted(keys, side="right")[:, None]
        return np.where(is_answer, self._answers.take(rows, mode="clip"), -1)


class EventFeatures:
    """A `FeatureExtractor` over the history `events`, for queries about the time after it.

    Ages count events and not time units, so they depend on neither the unit nor outlying times.
    """

    num_features = 8 * _NUM_STATISTICS

    def __init__(self, events: Events, schema: Schema) -> None:
        self._schema, self._num_relations = schema, len(schema.relations)
        later_counts = len(events) - events.times.searchsorted(events.times, side="right")
        ages = (later_counts / len(events)).astype(np.float32)
        heads, _, tails = events.triples.T
        self._triples = _OccurrenceTable(schema.compute_triple_keys(events.triples), ages)
        self._pairs = _OccurrenceTable(heads * schema.num_entities + tails, ages)
        edges = [to_directed_edges(events.triples, side, self._num_relations) for side in SIDES]
        anchors, relations, answers = np.concatenate(edges).T
        ages = np.tile(ages, len(SIDES))
        queries = anchors * 2 * self._num_relations + relations
        self._queries, self._entities = (_OccurrenceTable(k, ages) for k in (queries, anchors))
        self._query_answers, self._partners = (
            _RecentAnswers(keys, answers, ages, schema.num_entities) for keys in (queries, anchors)
        )

    def propose_candidates(self, edges: Ids) -> list[Ids]:
        """Return each query's recent answers, and its anchor's recent partners in any relation."""
        queries = edges[:, 0] * 2 * self._num_relations + edges[:, 1]
        return [self._query_answers.find_answers(queries), self._partners.find_answers(edges[:, 0])]

    def compute(self, edges: Ids, entities: Ids) -> Tensor:
        """Return (query, column, feature) for the queries `edges` and their shortlists."""
        anchors, relations, _ = edges.T[:, :, None]
        candidates, num_directed = entities.clip(0), 2 * self._num_relations
        sides, base_relations = np.divmod(relations, self._num_relations)
        heads, tails = np.where(sides, candidates, anchors), np.where(sides, anchors, candidates)
        inverses = (relations + self._num_relations) % num_directed
        parts = []
        for first, second in ((heads, tails), (tails, heads)):
            triples = np.stack(np.broadcast_arrays(first, base_relations, second), 2)
            keys = self._schema.compute_triple_keys(triples.reshape(-1, 3))
            parts.append(self._triples.find_values(keys.reshape(entities.shape)))
            parts.append(self._pairs.find_values(first * self._schema.num_entities + second))
        for ids, directed_relations in ((anchors, relations), (candidates, inverses)):
            parts.append(self._queries.find_values(ids * num_directed + directed_relations))
            parts.append(self._entities.find_values(ids))
        return torch.from_numpy(np.concatenate(np.broadcast_arrays(*parts), 2))
