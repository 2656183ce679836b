"""Scores from counts of the training triples, which a learned model should beat."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..graph.adjacency import expand_ranges, to_directed_edges
from ..graph.schema import Ids, Schema
from ..runtime.jit import compile_serial
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .protocol import ScoreBlock

_MAX_SCORES_PER_BLOCK, _MIN_QUERIES_PER_BLOCK = 1 << 21, 4
_MAX_RULE_TRIPLES = 100_000
"""Of a larger graph, the precisions are counted on the edges of a sample of the entities."""
_PRIOR_COUNT = 3
"""Added to the denominator of each precision, so that a single coincidence is no rule."""


@compile_serial
def _fill_scores(
    scores: Any, edges: Any, columns: Any, shares: Any, precisions: Any, links: Any
) -> None:
    """The last three are CSR matrices as (indptr, indices, data). `edges` is sorted by relation."""
    num_directed = len(precisions[0]) - 1
    prior, weights = np.zeros(scores.shape[1], np.float32), np.zeros(num_directed, np.float32)
    for row in range(len(edges)):
        anchor, relation, row_scores = edges[row, 0], edges[row, 1], scores[row]
        if row == 0 or relation != edges[row - 1, 1]:
            prior[:], weights[:] = 0, 0
            for i in range(shares[0][relation], shares[0][relation + 1]):
                if columns[shares[1][i]] >= 0:
                    prior[columns[shares[1][i]]] = shares[2][i]
            for i in range(precisions[0][relation], precisions[0][relation + 1]):
                weights[precisions[1][i]] = precisions[2][i]
        for column in range(len(prior)):
            row_scores[column] = prior[column]
        for i in range(links[0][anchor], links[0][anchor + 1]):
            neighbour, link_relation = divmod(links[1][i], num_directed)
            if columns[neighbour] >= 0:
                row_scores[columns[neighbour]] += links[2][i] * weights[link_relation]


def _get_csr_arrays(matrix: Any) -> tuple[Any, Any, Any]:
    """Fixed types keep the kernel to one compilation."""
    indptr, indices = (array.astype(np.int64) for array in (matrix.indptr, matrix.indices))
    return indptr, indices, matrix.data.astype(np.float32)


def _lookup_values(matrix: Any, rows: Ids, columns: Ids) -> NDArray[np.float32]:
    """SciPy returns a sparse array for empty indices."""
    return np.asarray(matrix[rows, columns] if len(rows) else [], np.float32).ravel()


class BaselineScorer:
    """Scores a candidate by the sum of three counting rules.

    They are how often the triple itself occurred, how often another relation joined the same two
    entities, and the candidate's share of the relation's answers. The first two are weighted by
    their precision in `triples`: the share of such pairs that (again) have the query's relation.

    Args:
        triples: The training triples. A row that repeats is counted each time.
    """

    def __init__(self, schema: Schema, triples: Ids) -> None:
        self.schema, self.triples = schema, triples
        self._num_directed = 2 * (num_relations := len(schema.relations))
        relations, shape = triples[:, 1], (num_relations, schema.num_entities)
        shares = (1 / np.bincount(relations).clip(1)).astype(np.float32)[relations]
        by_side = [
            sparse.csr_array((shares, (relations, triples[:, column])), shape)
            for column in ANSWER_COLUMN
        ]
        self._shares = sparse.vstack(by_side, "csr")
        self._precisions = self._compute_precisions()

    def _count_links(self, anchors: Ids) -> Any:
        """Return a CSR matrix: anchor by (neighbour, directed relation), for `anchors` only."""
        num_entities, triples = self.schema.num_entities, self.triples
        is_anchor = np.zeros(num_entities, bool)
        is_anchor[anchors] = True
        by_side = [
            to_directed_edges(triples[is_anchor[triples[:, column]]], side, self._num_directed // 2)
            for side, column in zip(SIDES, ANCHOR_COLUMN, strict=True)
        ]
        rows, relations, neighbours = np.concatenate(by_side).T
        indices = rows, neighbours * self._num_directed + relations
        shape = num_entities, num_entities * self._num_directed
        return sparse.csr_array((np.ones(len(rows), np.float32), indices), shape)

    def _compute_precisions(self) -> Any:
        """Return a CSR matrix: the query's directed relation by that of an edge to a candidate."""
        rate = _MAX_RULE_TRIPLES / max(1, len(self.triples))
        is_sampled = np.random.default_rng(0).random(self.schema.num_entities) < rate
        links, size = self._count_links(np.flatnonzero(is_sampled)).tocoo(), self._num_directed
        neighbours, relations = np.divmod(links.col, size)
        pairs = np.cumsum(
            (np.diff(neighbours, prepend=-1) != 0) | (np.diff(links.row, prepend=-1) != 0)
        )
        shape = len(pairs) + 1, size
        by_pair = sparse.csr_array((np.ones(len(pairs)), (pairs, relations)), shape)
        single_counts = np.bincount(relations[links.data == 1], minlength=size).astype(float)
        hits = by_pair.T @ by_pair - sparse.diags_array(single_counts)
        totals = np.bincount(relations, minlength=size) + _PRIOR_COUNT
        return (hits @ sparse.diags_array(1 / totals)).tocsr()

    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        edges = to_directed_edges(queries, side, self._num_directed // 2)
        matrices = self._shares, self._precisions, self._count_links(edges[:, 0])
        tables = list(map(_get_csr_arrays, matrices))
        candidate_sets, order = self.schema.candidate_sets[side], np.argsort(queries[:, 1])
        set_indices = candidate_sets.candidate_set_index[queries[order, 1]]
        for set_index in np.unique(set_indices).tolist():
            candidates = candidate_sets.get_members(set_index)
            columns = np.full(self.schema.num_entities, -1)
            columns[candidates] = np.arange(len(candidates))
            size = max(_MIN_QUERIES_PER_BLOCK, _MAX_SCORES_PER_BLOCK // max(1, len(candidates)))
            set_queries = order[set_indices == set_index]
            for start in range(0, len(set_queries), size):
                query_indices = set_queries[start : start + size]
                scores = np.empty((len(query_indices), len(candidates)), np.float32)
                _fill_scores(scores, np.ascontiguousarray(edges[query_indices]), columns, *tables)
                yield ScoreBlock(query_indices, candidates, torch.from_numpy(scores))

    def score_links(self, triples: Ids, side: int) -> NDArray[np.float32]:
        """Return the part of each triple's score that edges between its two entities give."""
        anchors, relations, answers = to_directed_edges(triples, side, self._num_directed // 2).T
        links, num_entities = self._count_links(anchors).tocoo(), self.schema.num_entities
        neighbours, link_relations = np.divmod(links.col, self._num_directed)
        pair_keys = links.row.astype(np.int64) * num_entities + neighbours
        keys = anchors * num_entities + answers
        starts, stops = (pair_keys.searchsorted(keys, end) for end in ("left", "right"))
        rows, indices = expand_ranges(starts, stops)
        weights = _lookup_values(self._precisions, relations[rows], link_relations[indices])
        return np.bincount(rows, weights * links.data[indices], len(triples)).astype(np.float32)

    def score_triples(self, triples: Ids, side: int) -> Tensor:
        _, relations, answers = to_directed_edges(triples, side, self._num_directed // 2).T
        shares = _lookup_values(self._shares, relations, answers)
        return torch.from_numpy(shares + self.score_links(triples, side))
