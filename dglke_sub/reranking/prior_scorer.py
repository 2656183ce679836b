"""A Scorer that needs no table, so that it orders the entities of any graph."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.schema import Ids
from ..scoring.protocol import ScoreBlock

_MAX_SCORES_PER_BLOCK, _QUERIES_PER_BLOCK = 1 << 22, (32, 256)
"""The lower limit of queries amortises the feature kernels' arrays, which have the graph's size."""
_DEGREE_WEIGHT = 0.03
"""Small enough that the logarithm of a degree only breaks ties."""


class PriorScorer:
    """Scores an entity by how often it answers the query's relation, without a hidden edge."""

    def __init__(self, graph: AdjacencyIndex) -> None:
        self.graph, self._degrees = graph, graph.compute_degrees()
        self._degree_scores = _compute_scores(0, self._degrees)

    @cached_property
    def _scores(self) -> Any:
        from scipy.sparse import csr_array  # Predictions for known entities do without SciPy.

        graph, num_directed = self.graph, 2 * self.graph.num_relations
        inverses = graph.invert_relations(graph.group_relations)
        entities = graph.group_keys // num_directed
        scores = _compute_scores(np.diff(graph.group_offsets), 0)
        return csr_array((scores, (inverses, entities)), (num_directed, graph.num_entities))

    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        candidates = np.arange(self.graph.num_entities)
        size = int(np.clip(_MAX_SCORES_PER_BLOCK // len(candidates), *_QUERIES_PER_BLOCK))
        for start in range(0, len(queries), size):
            indices = np.arange(start, min(start + size, len(queries)))
            edges = to_directed_edges(queries[indices], side, self.graph.num_relations)
            scores = torch.from_numpy(self._scores[edges[:, 1]].toarray())
            scores += torch.from_numpy(self._degree_scores)
            rows = np.flatnonzero(self.graph.contains(edges))
            scores[rows, edges[rows, 2]] = self.score_triples(queries[indices[rows]], side)
            yield ScoreBlock(indices, candidates, scores)

    def score_triples(self, triples: Ids, side: int) -> Tensor:
        edges = to_directed_edges(triples, side, self.graph.num_relations)
        is_hidden, inverses = self.graph.contains(edges), self.graph.invert_relations(edges[:, 1])
        counts = self.graph.count_answers(edges[:, 2], inverses) - is_hidden
        return torch.from_numpy(_compute_scores(counts, self._degrees[edges[:, 2]] - is_hidden))


def _compute_scores(counts: Ids | int, degrees: Ids | int) -> NDArray[np.float32]:
    return np.asarray(np.log1p(counts) + _DEGREE_WEIGHT * np.log1p(degrees), np.float32)
