"""Scores of candidates from the entities' texts."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.schema import Ids
from ..scoring.protocol import ScoreBlock
from .text_model import TextModel
from .text_network import InputTable

_MAX_SCORES_PER_BLOCK, _MAX_QUERIES_PER_BLOCK = 1 << 24, 256
_CHUNK_ROWS = 4096


def _split_indices(count: int, size: int) -> Iterator[Ids]:
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


class TextScorer:
    """`graph` gives the entities' neighbours.

    One of its edges is scored as if it were absent, unless `allows_repeats` is set.
    """

    is_inductive = True
    num_shortlisted = 40

    @torch.no_grad()
    def __init__(
        self,
        model: TextModel,
        entities: list[str],
        graph: AdjacencyIndex,
        allows_repeats: bool = False,
    ) -> None:
        self.model, self.graph, self.text_rows = model, graph, model.find_rows(entities)
        self.known_entities, self._hides_edges = self.text_rows >= 0, not allows_repeats
        self.vectors = model.get_vectors(self.text_rows)
        self._table = InputTable(self.vectors, graph)
        self._states, self._candidates = torch.empty(2, *self.vectors.shape)
        for indices in _split_indices(len(entities), _CHUNK_ROWS):
            inputs = self._table.select(indices)
            self._states[indices] = states = model.network.compute_states(inputs)
            self._candidates[indices] = model.network.build_candidates(inputs, states)

    def _build_queries(self, edges: Ids, is_hidden: bool) -> tuple[Tensor, Tensor]:
        network = self.model.network
        inputs = self._table.select(edges[:, 0], edges if is_hidden else None)
        relations = torch.from_numpy(edges[:, 1])
        return network.build_queries(inputs, network.compute_states(inputs), relations)

    def _group_edges(self, triples: Ids, side: int, size: int) -> Iterator[tuple[Ids, Ids, bool]]:
        """Yield (indices, their directed edges, whether the graph has these edges)."""
        edges = to_directed_edges(triples, side, self.graph.num_relations)
        is_edge = self.graph.contains(edges) & self._hides_edges
        for is_hidden in (False, True):
            rows = np.flatnonzero(is_edge == is_hidden)
            for indices in _split_indices(len(rows), size):
                yield rows[indices], edges[rows[indices]], is_hidden

    def _score_edges(self, edges: Ids, is_hidden: bool) -> Tensor:
        network, reverses = self.model.network, edges[:, ::-1].copy()
        reverses[:, 1] = self.graph.invert_relations(edges[:, 1])
        inputs = self._table.select(edges[:, 2], reverses if is_hidden else None)
        states = network.compute_states(inputs)
        queries, weights = self._build_queries(edges, is_hidden)
        overlaps = self.model.word_overlap.compare_pairs(*self.text_rows[edges[:, ::2].T])
        scores = network.compute_pair_priors(states, torch.from_numpy(edges[:, 1]))
        scores += (queries * network.build_candidates(inputs, states)).sum(1)
        return scores + (weights * overlaps).sum(1)

    @torch.no_grad()
    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        candidates = np.arange(self.graph.num_entities)
        size = int(np.clip(_MAX_SCORES_PER_BLOCK // len(candidates), 1, _MAX_QUERIES_PER_BLOCK))
        for indices, edges, is_hidden in self._group_edges(queries, side, size):
            vectors, weights = self._build_queries(edges, is_hidden)
            scores = self.model.network.compute_priors(self._states, torch.from_numpy(edges[:, 1]))
            scores.addmm_(vectors, self._candidates.T)
            rows = self.text_rows[edges[:, 0]]
            self.model.word_overlap.add_to_scores(scores, weights, rows, self.text_rows)
            if is_hidden:
                scores[np.arange(len(edges)), edges[:, 2]] = self._score_edges(edges, True)
            yield ScoreBlock(indices, candidates, scores)

    @torch.no_grad()
    def score_triples(self, triples: Ids, side: int) -> Tensor:
        scores = torch.empty(len(triples))
        for indices, edges, is_hidden in self._group_edges(triples, side, _CHUNK_ROWS):
            scores[indices] = self._score_edges(edges, is_hidden)
        return scores
