"""Held-out queries with their shortlists and labels, on which the ranker is fitted."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids, Schema, count_occurrences
from ..graph.splits import compute_pair_keys
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDES
from .shortlist import ShortlistBuilder, Shortlists

_MIN_QUERIES, _MAX_SCORES = 2000, 4e9
"""On a large graph, the queries times the entities stay below `_MAX_SCORES`."""
_MIN_LINKED_RATIO = 0.3
"""Drawing whole pairs at random gives about 1, and filtering linked pairs out gives about 0."""

Report = Callable[[int], None]
"""Takes the number of further queries whose shortlists are built, or whose network is fitted."""


class Examples(NamedTuple):
    """A row for each distinct query."""

    edges: Tensor
    features: Tensor
    """On the builder's device. The other fields are on the host."""
    scores: Tensor
    """Those of the first scorer, with -inf for an unused column."""
    graph_scores: Tensor
    other_scores: Tensor
    labels: Tensor
    """Whether each column is a held-out answer."""
    num_known_answers: Tensor
    num_held_out_answers: Tensor
    """Including those outside the shortlist."""

    def compute_negative_weights(self) -> Tensor:
        """Return 1 for each used column that is not an answer, and 0 for the others."""
        return (self.scores.isfinite() & ~self.labels).float()

    def compute_sampling_weights(self) -> Tensor:
        """Favour the columns that a scorer or the graph ranker puts first."""
        all_scores = self.scores, self.graph_scores, *self.other_scores.unbind(2)
        orders = (s.argsort(dim=1, descending=True, stable=True) for s in all_scores)
        weights = torch.zeros(self.scores.shape)
        for order in orders:
            weights.scatter_add_(
                1, order, (1 / (3 + torch.arange(order.shape[1]))).expand_as(order)
            )
        return weights * self.scores.isfinite()


def concatenate_examples(blocks: Iterable[Examples]) -> Examples:
    return Examples(*map(torch.cat, zip(*blocks, strict=True)))


def limit_query_count(count: float, graph: AdjacencyIndex) -> int:
    return int(min(count, max(_MAX_SCORES / graph.num_entities, _MIN_QUERIES)))


def select_queries(
    triples: Ids, graph: AdjacencyIndex, limit: int, rng: np.random.Generator
) -> list[Ids]:
    """Return the distinct queries of each side, or a sample of them, with -1 as their answers."""
    queries = []
    for side in SIDES:
        keys = triples[:, 1] * graph.num_entities + triples[:, ANCHOR_COLUMN[side]]
        queries.append(triples[np.unique(keys, return_index=True)[1]])
        queries[side][:, ANSWER_COLUMN[side]] = -1
    rate = limit_query_count(limit, graph) / max(1, sum(map(len, queries)))
    return [part[rng.random(len(part)) < rate] for part in queries]


def _label_shortlists(
    shortlists: Shortlists, graph: AdjacencyIndex, held_out: AdjacencyIndex | None
) -> Examples:
    anchors, relations, hidden = shortlists.edges.T
    rows, answers = (
        held_out.find_answers(anchors, relations) if held_out else (np.arange(len(hidden)), hidden)
    )
    stride = graph.num_entities + 1  # Keeps the -1 of an unused column from matching.
    keys = np.arange(len(anchors))[:, None] * stride + shortlists.entities
    labels = np.isin(keys, rows * stride + answers)
    counts = graph.count_answers(anchors, relations), np.bincount(rows, minlength=len(anchors))
    features = shortlists.features.clamp(-6e4, 6e4).half()
    scores = shortlists.scores, shortlists.graph_scores, shortlists.other_scores
    arrays = shortlists.edges, features, *scores, labels, *counts
    return Examples(*map(torch.as_tensor, arrays))


def generate_examples(
    builder: ShortlistBuilder,
    triples: Ids | None,
    queries: list[Ids],
    report: Report,
) -> Iterator[Examples]:
    """`triples` are the held-out answers. Without them, each query is a known edge to hide.

    `report` gets the number of queries of each block.
    """
    graph, held_out = builder.graph, None
    if triples is not None:
        held_out = AdjacencyIndex.from_triples(triples, graph.num_entities, graph.num_relations)
    for side in SIDES:
        for shortlists in builder.build(queries[side], side):
            yield _label_shortlists(shortlists, graph, held_out)
            report(len(shortlists.edges))


def split_linked_triples(
    train: Ids, held_out: Ids, schema: Schema, rng: np.random.Generator
) -> tuple[Ids, Ids] | None:
    """If triples between the same two entities were held out together, separate them again.

    Such a split never asks for a missing mirror, although that is often the best prediction.
    Returns one triple of each such pair to ask for, and the others to add to the evidence; None
    if more held-out triples share their pair with a training triple than with each other, or if
    they share it far less often than training triples do.
    """
    held_out = rng.permutation(held_out)
    train_keys, held_out_keys = (compute_pair_keys(t[:, ::2], schema) for t in (train, held_out))
    pairs, first_indices, inverse, counts = np.unique(
        held_out_keys, return_index=True, return_inverse=True, return_counts=True
    )
    is_linked = counts[inverse] > 1
    train_pairs, train_counts = np.unique(train_keys, return_counts=True)
    min_linked = _MIN_LINKED_RATIO * len(held_out) * (1 - (train_counts == 1).sum() / len(train))
    if is_linked.sum() <= max(min_linked, counts @ count_occurrences(train_pairs, pairs)):
        return None
    is_first = first_indices[inverse] == np.arange(len(held_out))
    return held_out[is_linked & is_first], held_out[is_linked & ~is_first]
