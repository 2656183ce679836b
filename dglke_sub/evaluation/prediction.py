"""Answers by name: the missing part of a triple, scores of triples, and similar entities."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.query_types import describe_type_mismatches
from ..graph.schema import Ids
from ..scoring.embedding_scorer import EmbeddingScorer
from ..scoring.protocol import ScoreBlock, Scorer
from ..scoring.top_k import select_candidates, select_top_k
from ..scoring.validation import compute_triple_scores, iterate_score_blocks, require_finite
from ..sides import ANSWER_COLUMN, HEAD, SIDES, TAIL
from ..tables.values import format_name
from .prediction_filter import get_prediction_filter
from .prediction_results import Explanation, Prediction

log = logging.getLogger(__name__)

Query = Sequence[str | None]
"""(head, relation, tail), with None for the part to predict."""
Explain = Callable[[Ids, Sequence[int]], tuple[Explanation, ...]]
"""Takes an id triple and the sides on which it was scored."""

_MISSING_ID = -1
_MAX_LISTED_MISMATCHES = 20
_MIN_TEXT_PROBABILITY = 0.01
"""A query about an entity with only a text gets a warning if no answer reaches this."""


def _encode_queries(kg: KnowledgeGraph, queries: Iterable[Query]) -> Ids:
    """`queries` may also be a DataFrame, an array or a tensor, with NaN for the part to predict."""
    if hasattr(queries, "columns"):
        from ..datasets.queries import read_queries  # Other queries need no Arrow.

        queries = read_queries(queries, kg)
    encoders, rows = (kg.get_entity_id, kg.get_relation_id, kg.get_entity_id), []
    for query in queries.tolist() if hasattr(queries, "tolist") else queries:
        is_row = isinstance(query, Sized) and not isinstance(query, str)
        names = [format_name(part) for part in query] if is_row else []
        if len(names) != 3 or names.count("") > 1:
            raise InputError(f"give at least two of head, relation and tail; got {query!r}")
        rows.append([f(n) if n else _MISSING_ID for f, n in zip(encoders, names, strict=True)])
    ids = np.array(rows, np.int64).reshape(-1, 3)
    mismatches = describe_type_mismatches(kg, ids) if len(kg.schema.node_counts) > 1 else {}
    if mismatches and len(ids) == 1:
        raise InputError(mismatches[0])
    if mismatches:
        lines = [f"query {row + 1}: {message}" for row, message in mismatches.items()]
        summary = f"{len(lines):,} of {len(ids):,} queries have mismatched node types:"
        raise InputError("\n".join([summary, *lines[:_MAX_LISTED_MISMATCHES]]))
    return ids


def _find_untrained_names(kg: KnowledgeGraph, queries: Ids) -> dict[int, tuple[str, ...]]:
    """The names without a training triple, by row of `queries`. Logs a warning if there are any."""
    masks = kg.is_trained_entity, kg.is_trained_relation, kg.is_trained_entity
    names = kg.entities, kg.relations, kg.entities
    is_untrained = (queries != _MISSING_ID) & ~np.stack(
        [mask[ids] for mask, ids in zip(masks, queries.T, strict=True)], axis=1
    )
    if not is_untrained.any():
        return {}
    untrained = {
        row: tuple(names[c][queries[row, c]] for c in np.flatnonzero(is_untrained[row]).tolist())
        for row in np.flatnonzero(is_untrained.any(axis=1)).tolist()
    }
    summary = f"{len(untrained):,} of {len(queries):,} queries have an untrained name"
    message = "%s, such as %r: it has no training triple, so the scores are arbitrary."
    log.warning(message, summary, next(iter(untrained.values()))[0])
    return untrained


def score_triples(scorer: Scorer, kg: KnowledgeGraph, triples: Iterable[Query]) -> list[float]:
    ids = _encode_queries(kg, triples)
    if (ids == _MISSING_ID).any():
        raise InputError("a triple to score needs a head, a relation and a tail")
    _find_untrained_names(kg, ids)
    return require_finite(compute_triple_scores(scorer, ids, TAIL)).tolist()


def check_top_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"`k` must be a positive integer, not {k!r}")


def find_answer_types(kg: KnowledgeGraph, relations: Ids, side: int) -> NDArray[np.bool_]:
    """Mark the entities of the node types that any of `relations` has as answers on `side`."""
    sets = kg.schema.candidate_sets[side]
    has_type = np.diff(sets.type_starts[np.unique(sets.candidate_set_index[relations])]).any(0)
    return np.repeat(has_type, np.diff(kg.schema.type_offsets))


def check_candidates(kg: KnowledgeGraph, candidates: Ids, has_type: NDArray[np.bool_]) -> None:
    """`has_type` marks the entities whose node type can be an answer."""
    if not has_type[candidates].any():
        raise InputError("none of the `candidates` has a node type that can be an answer here")
    if len(untrained := np.unique(candidates[~kg.is_trained_entity[candidates]])):
        message = "%d of the `candidates`, such as %r, have no training triple and are not ranked."
        log.warning(message, len(untrained), kg.entities[untrained[0]])


def _count_excluded_candidates(
    kg: KnowledgeGraph, queries: Ids, column: int, block: ScoreBlock, candidates: Ids
) -> Ids:
    """Return the numbers of known answers and of other node types, summed over `block`'s queries.

    Args:
        block: Filtered scores for `column` of `queries`.
        candidates: Distinct entity ids.
    """
    side, counts = HEAD if column == ANSWER_COLUMN[HEAD] else TAIL, np.zeros(2, np.int64)
    node_types = kg.schema.get_node_types(candidates)
    anchors, relations = queries[block.query_indices][:, [2 - column, 1]].T
    is_masked = block.scores.isneginf().cpu().numpy()
    for row, anchor_type in enumerate(kg.schema.get_node_types(anchors).tolist()):
        has_type = np.isin(
            node_types, kg.schema.get_answer_types(relations[row], anchor_type, side)
        )
        is_eligible = has_type & kg.is_trained_entity[candidates] & (candidates != anchors[row])
        is_known = np.isin(candidates[is_eligible], block.candidates[is_masked[row]])
        counts += np.array([is_known.sum(), (~has_type).sum()])
    return counts


def _iterate_finite_blocks(
    scorer: Scorer, kg: KnowledgeGraph, queries: Ids, side: int
) -> Iterator[ScoreBlock]:
    if type(scorer) is not EmbeddingScorer:
        yield from iterate_score_blocks(scorer, kg.schema, queries, side, check_finite=True)
        return
    # Its blocks have exactly their queries' candidates, and checking that would slow one query.
    for block in scorer.score_candidates(queries, side):
        require_finite(block.scores)
        yield block


def _iterate_answer_blocks(
    scorer: Scorer, kg: KnowledgeGraph, queries: Ids, include_known: bool
) -> Iterator[tuple[int, ScoreBlock]]:
    """Yield (column to fill, filtered block). In column 1 the candidates are relations."""
    is_complete = (queries != _MISSING_ID).all(axis=1)
    if is_complete.any():
        scores = require_finite(compute_triple_scores(scorer, queries[is_complete], TAIL))
        for index, row in enumerate(np.flatnonzero(is_complete)):
            yield 1, ScoreBlock(np.array([row]), queries[row, 1:2], scores[index].view(1, 1))
    if is_complete.all():
        return
    prediction_filter = get_prediction_filter(kg, queries[~is_complete], include_known)
    for side in SIDES:
        if not len(rows := np.flatnonzero(queries[:, ANSWER_COLUMN[side]] == _MISSING_ID)):
            continue
        for block in _iterate_finite_blocks(scorer, kg, queries[rows], side):
            block = block._replace(query_indices=rows[block.query_indices])
            prediction_filter.mask_scores(block, queries, side)
            yield ANSWER_COLUMN[side], block
    for row in np.flatnonzero(queries[:, 1] == _MISSING_ID):
        head, _, tail = queries[row]
        relations = kg.schema.find_relations_between(head, tail)
        triples = np.stack(np.broadcast_arrays(head, relations, tail), axis=1)
        triples = triples[prediction_filter.is_allowed(triples)]
        scores = require_finite(compute_triple_scores(scorer, triples, TAIL))
        yield 1, ScoreBlock(np.array([row]), triples[:, 1], scores[None])


def create_prediction(
    kg: KnowledgeGraph, triple: Sequence[int], score: float, has_log_odds: bool
) -> Prediction:
    head, tail = kg.entities[triple[0]], kg.entities[triple[2]]
    prediction = Prediction(head, kg.relations[triple[1]], tail, score)
    if has_log_odds:
        prediction.probability = math.exp(min(score, 0)) / (1 + math.exp(-abs(score)))
    if names := kg.display_names:
        prediction.head_name, prediction.tail_name = names.get(head, head), names.get(tail, tail)
    return prediction


def _warn_improbable_answers(
    kg: KnowledgeGraph, queries: Ids, results: list[list[Prediction]]
) -> None:
    """Warn about the anchors that have a text, no edge and no probable answer."""
    is_improbable = np.array(
        [bool(rows) and (rows[0].probability or 0) < _MIN_TEXT_PROBABILITY for rows in results],
        bool,
    )
    endpoints = queries[is_improbable, ::2]
    anchors = endpoints[(endpoints == _MISSING_ID).any(axis=1)].max(axis=1)
    if not len(anchors := anchors[kg.is_trained_entity[anchors]]):
        return
    if len(text_only := np.setdiff1d(anchors, kg.concatenate_splits()[:, ::2])):
        log.warning(
            "No answer reaches a probability of %g for %d entities with only a text, such as %r, "
            "so their answers may be arbitrary; give them `extra_edges`.",
            _MIN_TEXT_PROBABILITY,
            len(text_only),
            kg.entities[text_only[0]],
        )


def predict_answers(
    scorer: Scorer,
    kg: KnowledgeGraph,
    queries: Iterable[Query],
    k: int,
    include_known: bool,
    has_log_odds: bool = False,
    candidates: Ids | None = None,
    explain: Explain | None = None,
    uses_texts: bool = False,
) -> list[list[Prediction]]:
    """Return the best `k` completions of each query. A complete triple gets its score.

    Args:
        uses_texts: Whether `scorer` ranks for an entity without an edge by its text.
    """
    check_top_k(k)
    ids = _encode_queries(kg, queries)
    untrained = _find_untrained_names(kg, ids)
    if candidates is not None:
        if (ids[:, ::2] != _MISSING_ID).all(axis=1).any():
            raise InputError("with `candidates`, each query must leave out its head or tail")
        has_type = np.zeros(kg.num_entities, bool)
        for side in SIDES:
            has_type |= find_answer_types(kg, ids[ids[:, ANSWER_COLUMN[side]] < 0, 1], side)
        check_candidates(kg, candidates, has_type)
    results: list[list[Prediction]] = [[] for _ in ids]
    excluded_counts = np.zeros(2, np.int64)
    for column, block in _iterate_answer_blocks(scorer, kg, ids, include_known):
        if candidates is not None:
            block = select_candidates(block, candidates)
            excluded_counts += _count_excluded_candidates(
                kg, ids, column, block, np.unique(candidates)
            )
        for row, answers, scores in zip(block.query_indices, *select_top_k(block, k), strict=True):
            triple = ids[row].tolist()
            for triple[column], score in zip(answers.tolist(), scores.tolist(), strict=True):
                if triple[column] < 0:
                    continue
                results[row].append(
                    prediction := create_prediction(kg, triple, score, has_log_odds)
                )
                if row in untrained:
                    prediction.untrained = untrained[row]
                if explain:
                    side = HEAD if column == ANSWER_COLUMN[HEAD] else TAIL
                    prediction.explanations = explain(np.array(triple), [side])
    if excluded_counts.any():
        message = "Left out %s of the `candidates` as known answers and %s as another node type%s."
        scope = f", summed over {len(ids):,} queries" * (len(ids) > 1)
        log.info(message, *(f"{count:,}" for count in excluded_counts.tolist()), scope)
    if uses_texts and candidates is None:
        _warn_improbable_answers(kg, ids, results)
    return results


def find_similar_entities(
    scorer: EmbeddingScorer, kg: KnowledgeGraph, name: str, k: int, candidates: Ids | None = None
) -> list[tuple[str, float]]:
    """Return the `k` trained entities of the same type with the most similar embeddings."""
    check_top_k(k)
    entity = kg.get_entity_id(name)
    if not kg.is_trained_entity[entity]:
        raise InputError(f"{name!r} has no training triple, so its embedding is untrained")
    block = scorer.score_similarities(entity)
    if candidates is not None:
        block = select_candidates(block, candidates)
    is_excluded = ~kg.is_trained_entity[block.candidates] | (block.candidates == entity)
    block.scores[:, np.flatnonzero(is_excluded)] = -torch.inf
    entities, cosines = (values[0].tolist() for values in select_top_k(block, k))
    return [(kg.entities[e], cosine) for e, cosine in zip(entities, cosines, strict=True) if e >= 0]
