"""The best new pairs of a relation, over all of its queries.

A query's scores say which answer is missing, but not whether one is. Each side therefore multiplies
an answer's probability by a prior that its anchor lacks an answer, and a pair gets the mean of
its two sides.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from ..graph.adjacency import to_directed_edges
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids, find_unique_keys
from ..scoring.protocol import ScoreBlock, Scorer
from ..scoring.top_k import select_top_k_overall
from ..scoring.validation import iterate_score_blocks
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .prediction import Explain, check_candidates, create_prediction, find_answer_types
from .prediction_filter import PredictionFilter
from .prediction_results import Prediction

Floats = NDArray[np.float64]

_MIN_PAIRS_PER_SIDE, _PAIRS_PER_RESULT = 1000, 4
"""Each side proposes this many pairs, which the other side then scores."""
_MIN_ANCHORS, _MAX_ANCHORS, _MAX_SCORES = 512, 4096, 2e8
"""On a large graph, a side's anchors times its candidates stay below `_MAX_SCORES`."""
_ANCHORS_PER_BATCH = 256
_CPU_CHUNK_SCORES = 1 << 17
"""The temporaries of a chunk of this many scores stay in the cache."""
_PSEUDO_COUNT = 5.0
"""In entities. With few entities of one answer count, the estimate stays near that count."""
_DEFAULT_HELD_OUT_RATIO = 0.05


def compute_held_out_ratio(kg: KnowledgeGraph) -> float:
    """Return the validation triples for each training triple of the same relations."""
    train = kg.events["train"].triples if kg.events else kg.train
    train_count = np.isin(train[:, 1], kg.valid[:, 1]).sum()
    return len(kg.valid) / train_count if train_count else _DEFAULT_HELD_OUT_RATIO


def estimate_missing_answers(kg: KnowledgeGraph, relation: int) -> Floats:
    """Return (side, entity): the expected number of missing answers, up to a common factor.

    This is the Good-Turing estimate (n + 1) f(n + 1) / f(n), where f(n) anchors have n answers. It
    is near 0 after one answer if no anchor has two. For n = 0 it is taken among the entities that
    share each of the entity's relations, so it is near 0 if their kind never has this relation.
    Events repeat, so an anchor that has some gets their number.
    """
    triples, num_directed = kg.concatenate_splits(), 2 * kg.num_relations
    strides = np.array([num_directed, 1, 0])
    keys = [to_directed_edges(triples, side, kg.num_relations) @ strides for side in SIDES]
    entities, relations = np.divmod(find_unique_keys(np.concatenate(keys)), num_directed)
    relation_counts = np.bincount(entities, minlength=kg.num_entities)
    if kg.events:
        triples = np.concatenate([events.triples for events in kg.events.values()])
    edges, estimates = triples[triples[:, 1] == relation], []
    if not kg.events:
        edges = edges[np.unique(kg.schema.compute_triple_keys(edges), return_index=True)[1]]
    for side in SIDES:
        counts = np.bincount(edges[:, ANCHOR_COLUMN[side]], minlength=kg.num_entities)
        frequencies = np.bincount(counts, minlength=counts.max() + 2)
        estimate = (counts + 1) * frequencies[counts + 1] + _PSEUDO_COUNT * counts
        estimate = counts if kg.events else estimate / (frequencies[counts] + _PSEUDO_COUNT)
        without, with_one = (np.bincount(relations, counts[entities] == n) for n in (0, 1))
        overall = (frequencies[1] + 1) / (frequencies[0] + 1)
        log_ratios = np.log((with_one + min(overall, 1)) / (without + 1))
        sums = np.bincount(entities, log_ratios[relations], kg.num_entities)
        estimates.append(np.where(counts, estimate, np.exp(sums / relation_counts.clip(1))))
    return np.stack(estimates)


@dataclass(frozen=True)
class PairScorer:
    """Gives each side's log-probability that a pair of `relation` is missing."""

    scorer: Scorer
    kg: KnowledgeGraph
    relation: int
    prediction_filter: PredictionFilter
    has_log_odds: bool
    """Otherwise a softmax over a query's new answers stands in for their probabilities."""
    log_priors: Floats
    """(side, anchor)."""

    @classmethod
    def create(
        cls,
        scorer: Scorer,
        kg: KnowledgeGraph,
        relation: int,
        has_log_odds: bool,
        held_out_ratio: float,
        include_known: bool = False,
    ) -> "PairScorer":
        """`held_out_ratio` is the number of missing triples for each known one."""
        rates = held_out_ratio * estimate_missing_answers(kg, relation)
        # Calibration counts a query once for each held-out answer. If their number is Poisson,
        # that multiplies an answer's share by 1 + rate, where its true probability has `rate`.
        log_priors = np.log(rates / (1 + rates) if has_log_odds else rates)
        prediction_filter = PredictionFilter(kg, None, include_known, np.array([relation]))
        return cls(scorer, kg, relation, prediction_filter, has_log_odds, log_priors)

    def _create_triples(self, anchors: Ids, answers: Ids | int, side: int) -> Ids:
        triples = np.full((len(anchors), 3), self.relation)
        triples[:, ANCHOR_COLUMN[side]], triples[:, ANSWER_COLUMN[side]] = anchors, answers
        return triples

    def _iterate_raw_blocks(self, anchors: Ids, side: int) -> Iterator[tuple[ScoreBlock, Tensor]]:
        """Yield the scorer's masked scores, and a column of offsets for `_convert_scores`."""
        queries = self._create_triples(anchors, -1, side)
        for block in iterate_score_blocks(
            self.scorer, self.kg.schema, queries, side, check_finite=True
        ):
            self.prediction_filter.mask_scores(block, queries, side)
            scores, priors = block.scores, self.log_priors[side, anchors[block.query_indices], None]
            offsets = torch.from_numpy(priors).to(scores.dtype)
            if not self.has_log_odds:
                size = 1 + _CPU_CHUNK_SCORES // scores.shape[1] if scores.is_cpu else len(scores)
                totals = torch.cat([chunk.logsumexp(1, True) for chunk in scores.split(size)])
                offsets -= totals.nan_to_num(neginf=0.0).cpu()
            yield block, offsets

    def _convert_scores(self, scores: Tensor, offsets: Tensor) -> Tensor:
        """Return log-probabilities on the CPU. Within a row they keep the order of `scores`."""
        if self.has_log_odds:
            scores = torch.nn.functional.logsigmoid(scores)
        return scores.cpu() + offsets

    def iterate_blocks(self, anchors: Ids, side: int) -> Iterator[ScoreBlock]:
        """Yield log-probabilities on the CPU, with -inf for the pairs that are never predicted."""
        for block, offsets in self._iterate_raw_blocks(anchors, side):
            yield block._replace(scores=self._convert_scores(block.scores, offsets))

    def select_anchors(self, is_allowed: NDArray[np.bool_], side: int, min_count: int) -> Ids:
        """Return the allowed anchors with the highest priors, in falling order."""
        anchors = np.flatnonzero(is_allowed)
        num_candidates = find_answer_types(self.kg, np.array([self.relation]), side).sum()
        limit = int(np.clip(_MAX_SCORES / num_candidates, _MIN_ANCHORS, _MAX_ANCHORS))
        order = np.argsort(-self.log_priors[side, anchors], kind="stable")
        return anchors[order[: max(limit, min_count)]]

    def propose_pairs(
        self, anchors: Ids, is_answer: NDArray[np.bool_], side: int, count: int
    ) -> tuple[Ids, Floats]:
        """Return this side's best `count` triples and their scores. The priors must be falling."""
        triples, scores, threshold = np.empty((0, 3), np.int64), np.empty(0), -np.inf
        for start in range(0, len(anchors), _ANCHORS_PER_BATCH):
            batch = anchors[start : start + _ANCHORS_PER_BATCH]
            if self.log_priors[side, batch[0]] <= threshold:  # No pair exceeds its prior.
                break
            for block, offsets in self._iterate_raw_blocks(batch, side):
                block.scores[:, np.flatnonzero(~is_answer[block.candidates])] = -torch.inf
                highest = self._convert_scores(block.scores.amax(1, True), offsets)
                kept = np.flatnonzero(highest.numpy() > threshold)
                converted = self._convert_scores(block.scores[kept], offsets[kept])
                best_rows = ScoreBlock(block.query_indices[kept], block.candidates, converted)
                rows, answers, values = select_top_k_overall(best_rows, count, threshold)
                triples = np.concatenate(
                    [triples, self._create_triples(batch[rows], answers, side)]
                )
                scores = np.concatenate([scores, values])
                best = np.argsort(-scores, kind="stable")[:count]
                triples, scores = triples[best], scores[best]
                threshold = scores[-1] if len(scores) == count else -np.inf
        return triples, scores

    def score_pairs(self, triples: Ids, side: int) -> Floats:
        """Score `triples` with one query for each distinct anchor."""
        anchors, queries = np.unique(triples[:, ANCHOR_COLUMN[side]], return_inverse=True)
        scores = np.full(len(triples), -np.inf)
        for block, offsets in self._iterate_raw_blocks(anchors, side):
            block_rows = np.full(len(anchors), -1)
            block_rows[block.query_indices] = np.arange(len(block.query_indices))
            indices = np.flatnonzero(block_rows[queries] >= 0)
            indices, columns = block.find_indices(indices, triples[indices, ANSWER_COLUMN[side]])
            rows = block_rows[queries[indices]]
            converted = self._convert_scores(block.scores[rows, columns], offsets[rows, 0])
            scores[indices] = converted.numpy()
        return scores


def find_allowed_ends(pair_scorer: PairScorer, candidates: Ids | None = None) -> NDArray[np.bool_]:
    """Return (side, entity): whether the entity may be the anchor on that side.

    `candidates` restrict the ends at which any of them fits: by type if the two ends have other
    types, and otherwise by having a known edge there. Failing that, the higher prior decides.
    """
    kg, relation = pair_scorer.kg, pair_scorer.relation
    has_type = np.stack([find_answer_types(kg, np.array([relation]), 1 - s) for s in SIDES])
    is_allowed = has_type & kg.is_trained_entity
    if candidates is not None:
        check_candidates(kg, candidates, np.logical_or(*has_type))
        fits = np.count_nonzero(has_type[:, candidates], axis=1) > 0
        if np.array_equal(*has_type):
            triples = kg.concatenate_splits()
            fits[:] = np.isin(triples[triples[:, 1] == relation, ::2], candidates).any(0)
            fits[pair_scorer.log_priors[:, candidates].mean(1).argmax()] |= not fits.any()
        is_allowed[fits] &= np.isin(np.arange(kg.num_entities), candidates)
    return is_allowed


def find_best_pairs(
    pair_scorer: PairScorer, k: int, candidates: Ids | None = None
) -> tuple[Ids, Floats]:
    """Return the best `k` triples, and the logarithms of their estimated probabilities."""
    kg, count = pair_scorer.kg, max(_MIN_PAIRS_PER_SIDE, _PAIRS_PER_RESULT * k)
    is_allowed, proposals = find_allowed_ends(pair_scorer, candidates), []
    for side in SIDES:
        anchors = pair_scorer.select_anchors(is_allowed[side], side, k)
        proposals.append(pair_scorer.propose_pairs(anchors, is_allowed[1 - side], side, count))
    triples = np.unique(np.concatenate([proposed for proposed, _ in proposals]), axis=0)
    scores = np.empty((len(SIDES), len(triples)))
    for side, (proposed, proposed_scores) in zip(SIDES, proposals, strict=True):
        rows = kg.schema.find_triples(proposed, triples)
        scores[side, rows >= 0] = proposed_scores[rows[rows >= 0]]
        scores[side, rows < 0] = pair_scorer.score_pairs(triples[rows < 0], side)
    means = np.logaddexp(*scores) - np.log(2)
    order = np.argsort(-means, kind="stable")
    if pair_scorer.prediction_filter.implies_reverse[pair_scorer.relation]:
        pairs = np.sort(triples[order, ::2], axis=1)
        order = order[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]
    return triples[order[:k]], means[order[:k]]


def predict_pairs(
    scorer: Scorer,
    kg: KnowledgeGraph,
    relation: int,
    k: int,
    *,
    has_log_odds: bool,
    fitted_kg: KnowledgeGraph,
    candidates: Ids | None = None,
    explain: Explain | None = None,
) -> list[Prediction]:
    """`fitted_kg` has the validation split on which the probabilities were calibrated."""
    if not kg.is_trained_relation[relation]:
        raise InputError(f"{kg.relations[relation]!r} has no training triple to predict from")
    pair_scorer = PairScorer.create(
        scorer, kg, relation, has_log_odds, compute_held_out_ratio(fitted_kg)
    )
    triples, scores = find_best_pairs(pair_scorer, k, candidates)
    if has_log_odds:
        scores = scores - np.log1p(-np.exp(scores))
    predictions = []
    for triple, score in zip(triples, scores.tolist(), strict=True):
        predictions.append(create_prediction(kg, triple.tolist(), score, has_log_odds))
        if explain:
            predictions[-1].explanations = explain(triple, SIDES)
    return predictions
