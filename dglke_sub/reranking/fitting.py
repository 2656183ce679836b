"""Fitting the rankers and their calibration."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids, Schema
from ..runtime.progress import show_progress_bar
from ..scoring.protocol import Scorer
from .calibration import Calibrator, compute_calibration_inputs, find_null_score
from .examples import (
    Examples,
    Report,
    concatenate_examples,
    generate_examples,
    select_queries,
    split_linked_triples,
)
from .graph_features import GraphFeatures, decode_direct_precision
from .graph_ranker import fit_graph_ranker, select_hidden_edges
from .path_types import mine_path_types_by_fold
from .ranker import RankerNetwork, assign_folds
from .regression import fit_entity_regressions
from .reranker import INDUCTIVE, TRANSDUCTIVE, Evidence, Reranker, create_builders
from .shortlist import ShortlistBuilder
from .shortlist_model import ShortlistModel, get_base_scores

log = logging.getLogger(__name__)

_MAX_QUERIES = 30_000
"""Their features take about 14 KB each."""
_MAX_CALIBRATION_QUERIES = 3000
"""Where only the calibration is fitted."""
_MIN_QUERIES = 30
"""Fewer cannot show that the ranker beats the embedding."""
_CALIBRATION_RANKS = torch.tensor([*range(24), 30, 40, 60, 79])
"""The positions in a shortlist that calibration is fitted on; users mostly read the first ten.

The further ones lower the variance for the few queries with hundreds of answers.
"""


def _fit_folds(
    model: ShortlistModel, examples: Examples, negative_weights: Tensor, report: Report
) -> Tensor:
    """Return each query's scores from the network that was not fitted on it."""
    folds, scores = assign_folds(examples.edges), torch.empty_like(examples.scores)
    inputs, labels = (examples.features, examples.edges[:, 1]), examples.labels
    weights = negative_weights, examples.compute_sampling_weights()
    for fold, network in enumerate(model.folds):
        assert isinstance(network, RankerNetwork)
        network.fit(*inputs, labels, *weights, (folds != fold).nonzero()[:, 0])
        rows = (folds == fold).nonzero()[:, 0]
        fold_scores = network.score_rows(*inputs, rows)
        model.null_scores[fold] = find_null_score(fold_scores, labels[rows])
        scores[rows] = fold_scores - model.null_scores[fold]
        report(len(rows))
    return scores.where(examples.scores.isfinite(), examples.scores)


def _sum_reciprocal_ranks(scores: Tensor, labels: Tensor, negative_weights: Tensor) -> Tensor:
    """Return the sum over each query's shortlisted answers."""
    sorted_scores, order = scores.sort(dim=1, descending=True, stable=True)
    ranks = 1 + negative_weights.gather(1, order).cumsum(1)
    return ((labels.gather(1, order) & sorted_scores.isfinite()) / ranks).sum(1)


def _is_better_order(
    scores: Tensor, base_scores: Tensor, examples: Examples, negative_weights: Tensor
) -> bool:
    """Whether the gain of `scores` on held-out queries exceeds two standard errors."""
    ranker_sums, base_sums = (
        _sum_reciprocal_ranks(each, examples.labels, negative_weights)
        for each in (scores, base_scores)
    )
    gains = ranker_sums - base_sums
    return len(scores) >= _MIN_QUERIES and bool(gains.sum() > 2 * gains.norm())


def _fit_calibrator(
    calibrator: Calibrator,
    scores: Tensor,
    examples: Examples,
    negative_weights: Tensor,
    has_hidden_answers: bool,
) -> None:
    """A query counts once for each of its held-out answers, as it does in an evaluation."""
    log_odds, query_features = compute_calibration_inputs(scores, examples.num_known_answers)
    counts = examples.num_held_out_answers[:, None].float()
    positive_weights = examples.labels.float()
    if has_hidden_answers:
        # Test answers stand among the negatives here, but predictions leave them out. They are as
        # frequent as the labelled answers beside the one that gave the query, so subtract those.
        negative_weights = negative_weights - positive_weights * (1 - 1 / counts)
    query_weights = scores.isfinite() * counts / counts.mean()
    columns = scores.argsort(dim=1, descending=True, stable=True)[:, _CALIBRATION_RANKS]
    inputs = log_odds, positive_weights * query_weights, negative_weights * query_weights
    calibrator.fit(
        query_features, examples.edges[:, 1], *(tensor.gather(1, columns) for tensor in inputs)
    )


def _needs_ranker(builder: ShortlistBuilder) -> bool:
    """Whether the shortlists have features that the graph ranker has not read."""
    return builder.has_embedding or len(builder.scorers) + len(builder.extractors) > 1


def _fit_model(
    builder: ShortlistBuilder,
    examples: Examples,
    has_linked_triples: bool,
    has_hidden_answers: bool,
    report: Report,
) -> ShortlistModel:
    negative_weights = examples.compute_negative_weights()
    if has_linked_triples:
        # The split could not hold out a candidate that an edge links to the anchor, so that
        # candidate is a negative only as far as the training graph says so.
        negative_weights *= (1 - decode_direct_precision(examples.features).cpu()).clamp_(0, 1)
    summary: dict[str, Any] = {
        "uses_ranker": _needs_ranker(builder),
        "queries": len(negative_weights),
        "shortlist_recall": int(examples.labels.sum()) / int(examples.num_held_out_answers.sum()),
    }
    model = ShortlistModel(builder, summary)
    base_scores = get_base_scores(builder, examples.scores, examples.graph_scores)
    scores = _fit_folds(model, examples, negative_weights, report)
    summary["uses_ranker"] &= _is_better_order(scores, base_scores, examples, negative_weights)
    if not summary["uses_ranker"]:
        model = ShortlistModel(builder, summary)
        model.null_scores[-1] = find_null_score(base_scores, examples.labels)
        scores = base_scores - model.null_scores[-1]
    _fit_calibrator(model.calibrator, scores, examples, negative_weights, has_hidden_answers)
    return model


def _list_sources(
    builder: ShortlistBuilder, train: Ids, held_out: Ids, rng: np.random.Generator
) -> list[tuple[ShortlistBuilder, Ids, list[Ids]]]:
    """Return the arguments of `generate_examples`: for `held_out`, and for its linked triples."""
    graph, limit = builder.graph, _MAX_QUERIES
    if not _needs_ranker(builder):
        limit = _MAX_CALIBRATION_QUERIES
    sources = [(builder, held_out, select_queries(held_out, graph, limit, rng))]
    linked = split_linked_triples(train, held_out, builder.schema, rng)
    if linked and not builder.allows_repeats:
        sizes = graph.num_entities, graph.num_relations
        extended_graph = AdjacencyIndex.from_triples(np.concatenate([train, linked[1]]), *sizes)
        features = GraphFeatures(extended_graph, builder.graph_features.path_types)
        limit = limit * len(linked[0]) // len(held_out) + _MIN_QUERIES
        queries = select_queries(linked[0], graph, limit, rng)
        sources.append((replace(builder, graph_features=features), linked[0], queries))
    return sources


def fit_reranker(
    scorers: Sequence[Scorer],
    schema: Schema,
    evidence: Evidence,
    held_out: Ids,
    has_hidden_answers: bool,
    seed: int = 0,
    progress: bool = False,
) -> Reranker:
    """Fit on the triples `held_out`, which neither the scorers nor `evidence` have seen.

    Args:
        held_out: May be empty if there are no scorers. The scores are then not calibrated.
        has_hidden_answers: Whether a test split, taken to be as large as `held_out`, exists too.
    """
    rng, train = np.random.default_rng(seed), evidence.triples
    graph = AdjacencyIndex.from_triples(train, schema.num_entities, len(schema.relations))
    path_types, path_types_by_fold = mine_path_types_by_fold(graph, seed)
    features = GraphFeatures(graph, path_types)
    regressions = fit_entity_regressions(features) if scorers else None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        graph_ranker = RankerNetwork(features.num_features, 2 * graph.num_relations)
        builders = create_builders(scorers, schema, evidence, features, graph_ranker, regressions)
        hidden_edges = select_hidden_edges(train, graph, rng)
        models = {INDUCTIVE: ShortlistModel(builders[INDUCTIVE], {"uses_ranker": False})}
        sources = {
            n: _list_sources(b, train, held_out, rng) for n, b in builders.items() if len(held_out)
        }
        all_queries = [hidden_edges, *(s[2] for each in sources.values() for s in each)]
        total = 2 * sum(len(queries) for by_side in all_queries for queries in by_side)
        with show_progress_bar("second stage", 0, total, progress) as report:
            num_done = 0

            def advance(count: int) -> None:
                nonlocal num_done
                report(num_done := num_done + count, "fitting")

            fit_graph_ranker(
                builders[INDUCTIVE], train, hidden_edges, path_types_by_fold, rng, advance
            )
            for name, each in sources.items():
                blocks = (block for source in each for block in generate_examples(*source, advance))
                flags = len(each) > 1, has_hidden_answers
                models[name] = _fit_model(
                    builders[name], concatenate_examples(blocks), *flags, advance
                )
            advance(total - num_done)
    if scorers and not (summary := models[TRANSDUCTIVE].summary)["uses_ranker"]:
        log.warning(
            "The second stage does not beat the embedding on %s held-out queries, so the run "
            "keeps the embedding's order and only adds probabilities.",
            f"{summary['queries']:,}",
        )
    return Reranker(builders, models, regressions)
