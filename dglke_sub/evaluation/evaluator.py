"""Filtered ranks of triples among their candidates."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.events import Times
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids, Schema
from ..kernels import get_backend
from ..scoring.protocol import ScoreBlock, Scorer
from ..scoring.validation import get_shard_context, iterate_score_blocks, require_finite
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .event_filter import build_event_filter


def build_filter_index(kg: KnowledgeGraph, splits: Iterable[Ids], queries: Ids) -> AdjacencyIndex:
    """Index the triples of `splits` that share an anchor with one of `queries`."""
    is_anchor = np.zeros((len(SIDES), kg.num_entities + 1), bool)  # The last column takes id -1.
    for side in SIDES:
        is_anchor[side, queries[:, ANCHOR_COLUMN[side]]] = True
    edges = (
        to_directed_edges(triples[mask[triples[:, column]]], side, kg.num_relations)
        for triples in splits
        for side, column, mask in zip(SIDES, ANCHOR_COLUMN, is_anchor, strict=True)
    )
    return AdjacencyIndex.from_directed_edges(edges, kg.num_entities, kg.num_relations)


def mask_true_answers(block: ScoreBlock, index: AdjacencyIndex, queries: Ids, side: int) -> None:
    """Set the score of every answer in `index` to -inf. `block.query_indices` indexes `queries`."""
    anchors, relations, _ = to_directed_edges(
        queries[block.query_indices], side, index.num_relations
    ).T
    block.scores[block.find_indices(*index.find_answers(anchors, relations))] = -torch.inf


def sample_candidate_mask(schema: Schema, triples: Ids, size: int) -> NDArray[np.bool_] | None:
    """Mark `size` random entities of each type and those of `triples`; None if that is all."""
    mask, rng = np.zeros(schema.num_entities, bool), np.random.default_rng(0)
    for nodes in schema.node_slices.values():
        mask[nodes][rng.permutation(nodes.stop - nodes.start)[:size]] = True
    mask[triples[:, ::2]] = True
    return None if mask.all() else mask


class RankEvaluator:
    """Ranks the answers of `triples`, leaving out the other answers of these and any split.

    With `num_sampled_candidates`, ranks are among the entities of `sample_candidate_mask`. With
    the `times` of events, only the other answers of the same time are left out.
    """

    def __init__(
        self,
        kg: KnowledgeGraph,
        triples: Ids,
        num_sampled_candidates: int = 0,
        times: Times | None = None,
    ) -> None:
        self.schema, self.triples, self.candidate_mask = kg.schema, triples, None
        if num_sampled_candidates:
            self.candidate_mask = sample_candidate_mask(kg.schema, triples, num_sampled_candidates)
        if times is None:
            self.filter_index = build_filter_index(kg, [*kg.splits.values(), triples], triples)
            self.filter_queries = triples
        else:
            self.filter_index, self.filter_queries = build_event_filter(kg, triples, times)

    def compute_ranks(self, scorer: Scorer) -> NDArray[np.float64]:
        """Return an array of shape (triples, 2), by side. Ties take their mean rank."""
        triples, context = self.triples, get_shard_context(scorer)
        ranks = np.empty((len(triples), 2))
        for side in SIDES:
            for block in iterate_score_blocks(
                scorer, self.schema, triples, side, self.candidate_mask
            ):
                answers, scores = triples[block.query_indices, ANSWER_COLUMN[side]], block.scores
                rows, columns = block.find_indices(np.arange(len(answers)), answers)
                answer_scores = scores.new_zeros(len(answers))
                answer_scores[rows] = scores[rows, columns]
                context.all_reduce(answer_scores)
                mask_true_answers(block, self.filter_index, self.filter_queries, side)
                counts = get_backend(scores).count_higher_scores(scores, answer_scores)
                require_finite(context.all_reduce(counts) + answer_scores)
                ranks[block.query_indices, side] = 1 + counts.cpu().numpy()
        return ranks
