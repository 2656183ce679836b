"""Features of a shortlist from the texts of the anchor, the candidate and their neighbours."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from ..runtime.jit import compile_serial
from .text_scorer import TextScorer
from .word_overlap import NUM_OVERLAPS

_NUM_COSINE_FEATURES = 9
_MAX_SAMPLED_NEIGHBOURS = 24
"""Of more, an evenly spaced sample is read, which bounds the work beside a hub."""


@compile_serial
def _compare_with_neighbours(
    vectors: Any, entity: int, neighbours: Any, hidden: int, features: Any
) -> None:
    """Write the maximum and the mean cosine of `entity` and the other `neighbours`."""
    count, highest, total = 0, 0.0, 0.0
    for neighbour in neighbours[:: 1 + len(neighbours) // _MAX_SAMPLED_NEIGHBOURS]:
        if neighbour != entity and neighbour != hidden:
            cosine = np.dot(vectors[entity], vectors[neighbour])
            count, highest, total = count + 1, max(highest, cosine), total + cosine
    features[0], features[1] = highest, total / max(1, count)


@compile_serial
def _compute_cosines(
    graph: AdjacencyIndex, vectors: Any, pairs: Any, starts: Any, stops: Any, features: Any
) -> None:
    """`pairs` are (anchor, candidate, hidden answer), and the ranges are of their neighbours."""
    for row in range(len(pairs)):
        anchor, candidate, hidden = pairs[row]
        features[row, -1] = np.dot(vectors[anchor], vectors[candidate])
        for index in range(starts.shape[1]):
            neighbours = graph.neighbours[starts[row, index] : stops[row, index]]
            entity, excluded = (anchor, -1) if index % 2 else (candidate, hidden)
            _compare_with_neighbours(
                vectors, entity, neighbours, excluded, features[row, 2 * index :]
            )


class TextFeatures:
    """Compares each end of a candidate triple with the other end and with its neighbours.

    The neighbours are those under the query's relation, such as a category's known members, and
    those under any relation.
    """

    num_features = _NUM_COSINE_FEATURES + NUM_OVERLAPS

    def __init__(self, scorer: TextScorer) -> None:
        self.scorer = scorer

    def compute(self, edges: Ids, entities: Ids) -> Tensor:
        """Return (query, column, feature) for the shortlists `entities` of the queries `edges`."""
        scorer, graph = self.scorer, self.scorer.graph
        rows, columns = np.nonzero(entities >= 0)
        (anchors, relations, hidden), candidates = edges[rows].T, entities[rows, columns]
        offsets = graph.group_offsets[graph.entity_offsets]
        ranges = [
            graph.find_ranges(anchors, relations),
            graph.find_ranges(candidates, graph.invert_relations(relations)),
            *((offsets[ends], offsets[ends + 1]) for ends in (anchors, candidates)),
        ]
        starts, stops = (np.stack(bounds, axis=1) for bounds in zip(*ranges, strict=True))
        pairs = np.stack([anchors, candidates, hidden], axis=1)
        cosines = torch.empty(len(rows), _NUM_COSINE_FEATURES)
        _compute_cosines(graph, scorer.vectors.numpy(), pairs, starts, stops, cosines.numpy())
        overlaps = scorer.model.word_overlap.compare_pairs(*scorer.text_rows[pairs[:, :2].T])
        features = torch.zeros(*entities.shape, self.num_features)
        features[rows, columns] = torch.cat([cosines, overlaps], 1)
        return features
