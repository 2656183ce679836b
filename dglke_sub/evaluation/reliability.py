"""How well probabilities match the frequency of held-out answers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph.knowledge_graph import KnowledgeGraph
from ..scoring.protocol import Scorer
from ..scoring.validation import iterate_score_blocks
from ..sides import ANSWER_COLUMN, SIDES
from .evaluator import build_filter_index, mask_true_answers

_NUM_BINS = _NUM_CANDIDATES = 10


class Reliability(NamedTuple):
    """Totals over each query's ten best candidates, in ten equal bins of probability."""

    counts: NDArray[np.float64]
    probability_sums: NDArray[np.float64]
    answer_counts: NDArray[np.float64]

    @property
    def expected_calibration_error(self) -> float:
        return float(np.abs(self.probability_sums - self.answer_counts).sum() / self.counts.sum())


def compute_reliability(scorer: Scorer, kg: KnowledgeGraph, split: str) -> Reliability:
    """`scorer` gives log-odds. Each triple of `split` is a query on each side.

    The answers of the other splits are left out, as they are from ranks, unless they are events.
    """
    triples, totals = kg.splits[split], np.zeros((3, _NUM_BINS))
    known = [rows for name, rows in kg.splits.items() if name != split and not kg.events]
    filter_index = build_filter_index(kg, known or [triples[:0]], triples)
    keys = kg.schema.compute_triple_keys(triples)
    for side in SIDES:
        query_keys = kg.schema.compute_query_keys(triples, side)
        _, rows, repeats = np.unique(query_keys, return_index=True, return_counts=True)
        queries = triples[rows]
        queries[:, ANSWER_COLUMN[side]] = -1
        for block in iterate_score_blocks(scorer, kg.schema, queries, side):
            mask_true_answers(block, filter_index, queries, side)
            top = block.scores.topk(min(_NUM_CANDIDATES, len(block.candidates)))
            scores, columns = top.values.cpu(), top.indices.cpu()
            indices = np.repeat(block.query_indices, columns.shape[1])
            candidates = queries[indices]
            candidates[:, ANSWER_COLUMN[side]] = block.candidates[columns.numpy().ravel()]
            labels = np.isin(kg.schema.compute_triple_keys(candidates), keys)
            probabilities = scores.sigmoid().numpy().ravel()
            weights = repeats[indices] * (probabilities > 0)  # Known answers have exactly 0.
            bins = np.minimum((probabilities * _NUM_BINS).astype(int), _NUM_BINS - 1)
            summands = weights, weights * probabilities, weights * labels
            totals += [np.bincount(bins, values, _NUM_BINS) for values in summands]
    return Reliability(*totals)
