"""Fitting the ranker that reads no embedding, on training edges that are hidden in turn."""

from collections.abc import Sequence

import numpy as np
import torch

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from ..sides import ANCHOR_COLUMN, SIDES
from .examples import Examples, Report, concatenate_examples, generate_examples, limit_query_count
from .graph_features import GraphFeatures
from .path_types import PathTypes, assign_edge_folds
from .prior_scorer import PriorScorer
from .shortlist import ShortlistBuilder

_MAX_HIDDEN_EDGES = 24_000
_EVIDENCE_RATES, _MIN_MEAN_DEGREE = (1.0, 1.0, 0.4, 0.15), 3
"""The fraction of the other edges that each fold sees, since new entities have few edges."""


def select_hidden_edges(train: Ids, graph: AdjacencyIndex, rng: np.random.Generator) -> list[Ids]:
    """Return a sample of `train` for each side."""
    size = min(len(train), limit_query_count(_MAX_HIDDEN_EDGES, graph) // len(SIDES))
    samples = (train[rng.choice(len(train), size, replace=False)] for _ in SIDES)
    return [t[np.lexsort((t[:, c], t[:, 1]))] for t, c in zip(samples, ANCHOR_COLUMN, strict=True)]


def fit_graph_ranker(
    builder: ShortlistBuilder,
    train: Ids,
    queries: list[Ids],
    path_types_by_fold: Sequence[PathTypes],
    rng: np.random.Generator,
    report: Report,
) -> None:
    """Fit `builder.graph_ranker` on `queries`, a result of `select_hidden_edges`.

    Each fold has path types that were mined without it, so no edge adds to its own evidence.
    """
    blocks: list[Examples] = []
    sizes = builder.graph.num_entities, builder.graph.num_relations
    min_rate = _MIN_MEAN_DEGREE * sizes[0] / (2 * len(train))
    for fold, path_types in enumerate(path_types_by_fold):
        fold_queries = [triples[assign_edge_folds(triples) == fold] for triples in queries]
        features = builder.graph_features.replace_path_types(path_types)
        if (rate := max(min_rate, _EVIDENCE_RATES[fold])) < 1:
            triples = np.concatenate([train[rng.random(len(train)) < rate], *fold_queries])
            features = GraphFeatures(AdjacencyIndex.from_triples(triples, *sizes), path_types)
        fold_builder = ShortlistBuilder(builder.schema, features, [PriorScorer(features.graph)])
        blocks += generate_examples(fold_builder, None, fold_queries, report)
    examples = concatenate_examples(blocks)
    del blocks
    inputs = examples.features, examples.edges[:, 1], examples.labels
    weights = examples.compute_negative_weights(), examples.compute_sampling_weights()
    assert builder.graph_ranker
    builder.graph_ranker.fit(*inputs, *weights, torch.arange(len(examples.edges)))
    report(len(examples.edges))
