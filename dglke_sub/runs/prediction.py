"""`Run.predict` and `Run.predict_many`."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from inspect import Parameter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import InputError
from ..evaluation import prediction
from ..evaluation.prediction import Explain, Query
from ..evaluation.prediction_results import (
    Explanation,
    Prediction,
    PredictionList,
    check_predictions_path,
)
from ..graph.adjacency import AdjacencyIndex
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids
from ..tables.values import format_name

if TYPE_CHECKING:
    from ..reranking.explanations import Explainer
    from .run import Run

log = logging.getLogger(__name__)

_Function = TypeVar("_Function", bound=Callable[..., Any])
_MINED_EVIDENCE = WeakKeyDictionary[KnowledgeGraph, Any]()
"""The index and the path types of each graph whose run has no second stage."""


def _create_explainer(run: Run) -> Explainer:
    from ..reranking.explanations import Explainer
    from ..reranking.path_types import mine_path_types

    kg, stage = run.kg, run.second_stage
    if stage:
        builder = stage.reranker.builder
        return Explainer(kg, builder.graph, builder.graph_features.path_types)
    if kg not in _MINED_EVIDENCE:
        triples = kg.concatenate_splits()
        graph = AdjacencyIndex.from_triples(triples, kg.num_entities, kg.num_relations)
        _MINED_EVIDENCE[kg] = graph, mine_path_types(graph, run.settings.seed)
    return Explainer(kg, *_MINED_EVIDENCE[kg])


def _create_explain_function(run: Run) -> Explain:
    """The function warns once, at the first triple whose score uses no paths."""
    from ..reranking.shortlist import get_known_entities

    explainer, stage = _create_explainer(run), run.second_stage
    if stage and stage.metadata["summary"]["uses_ranker"]:
        return explainer.explain
    # The scores of new entities always use paths.
    is_known = get_known_entities(stage.reranker.builder.scorers[0]) if stage else None
    scope = "" if is_known is None or is_known.all() else " between trained entities"
    has_warned = False

    def explain_triple(triple: Ids, sides: Sequence[int]) -> tuple[Explanation, ...]:
        nonlocal has_warned
        if not has_warned and (is_known is None or is_known[triple[::2]].all()):
            has_warned = True
            message = "This run's scores%s use no paths: the explanations are evidence, not causes."
            log.warning(message, scope)
        return explainer.explain(triple, sides)

    return explain_triple


def encode_candidates(kg: KnowledgeGraph, candidates: Any) -> Ids | None:
    """`candidates` are names, a path or a DataFrame; None stands for all entities."""
    if candidates is None:
        return None
    if isinstance(candidates, str | os.PathLike) or hasattr(candidates, "columns"):
        from ..graph.entity_tables import read_candidates

        return read_candidates(candidates, kg)
    if not (ids := [kg.get_entity_id(format_name(name)) for name in candidates]):
        raise InputError("`candidates` is empty")
    return np.array(ids)


class PredictOptions(TypedDict, total=False):
    """The keywords that `predict` and `predict_many` share."""

    candidates: Any
    explain: bool
    out: str | Path | None
    graph: Any
    extra_edges: Any
    entity_text: Any
    text_encoding: str
    text_delimiter: str | None


_DEFAULTS: Any = dict.fromkeys(PredictOptions.__annotations__)
_DEFAULTS |= {"explain": False, "text_encoding": "utf-8"}


def _expand_signature(function: _Function) -> _Function:
    """Make `help` and `inspect.signature` list the `PredictOptions` in place of `**options`."""
    *parameters, _ = (signature := inspect.signature(function)).parameters.values()
    parameters += [Parameter(n, Parameter.KEYWORD_ONLY, default=v) for n, v in _DEFAULTS.items()]
    vars(function)["__signature__"] = signature.replace(parameters=parameters)
    return function


def _prepare_run(run: Run, k: int, options: PredictOptions) -> tuple[Run, Ids | None]:
    """Check the arguments, and return the run to query and the ids of the candidates."""
    for name in sorted(options.keys() - _DEFAULTS.keys()):
        raise TypeError(f"unexpected keyword argument {name!r}; expected {', '.join(_DEFAULTS)}")
    prediction.check_top_k(k)
    options = _DEFAULTS | options
    if options["out"] is not None:
        check_predictions_path(options["out"])
    if options["graph"] is not None:
        run = run.with_graph(options["graph"])
    if options["extra_edges"] is not None:
        run = run.with_extra_edges(options["extra_edges"])
    if options["entity_text"] is not None:
        run = run.with_entity_text(
            options["entity_text"],
            text_encoding=options["text_encoding"],
            text_delimiter=options["text_delimiter"],
        )
    return run, encode_candidates(run.kg, options["candidates"])


def _collect_predictions(items: list[Any], out: str | Path | None) -> PredictionList[Any]:
    predictions = PredictionList(items)
    if out is not None:
        predictions.save(out)
    return predictions


def _predict_pairs(
    run: Run, relation: str, k: int, include_known: bool, candidates: Ids | None, explain: bool
) -> list[Prediction]:
    from ..evaluation.prediction_pairs import predict_pairs

    if include_known and not run.kg.events:
        raise InputError("`include_known` needs a `head` or a `tail`; audit ranks known triples")
    return predict_pairs(
        run.scorer,
        run.kg,
        run.kg.get_relation_id(relation),
        k,
        has_log_odds=bool(run.second_stage),
        fitted_kg=(run.trained_run or run).get_evaluated_fit("valid").kg,
        candidates=candidates,
        explain=_create_explain_function(run) if explain else None,
    )


def _predict_answers(
    run: Run,
    queries: Iterable[Query],
    k: int,
    include_known: bool,
    candidates: Ids | None,
    explain: bool,
) -> list[list[Prediction]]:
    scorer, stage = run.scorer, run.second_stage
    if stage and include_known and not run.kg.events:
        # The known answers among the candidates need not be among the best k of all.
        count = k if candidates is None else run.kg.num_entities
        scorer = replace(stage.reranker, num_known_answers=count)
    explainer = _create_explain_function(run) if explain else None
    uses_texts = bool(
        stage and "text" in stage.metadata and stage.metadata["inductive_summary"]["uses_ranker"]
    )
    options = include_known, bool(stage), candidates, explainer, uses_texts
    return prediction.predict_answers(scorer, run.kg, queries, k, *options)


@_expand_signature
def predict(
    self: Run,
    head: str | None = None,
    relation: str | None = None,
    tail: str | None = None,
    k: int = 10,
    include_known: bool = False,
    **options: Unpack[PredictOptions],
) -> PredictionList[Prediction]:
    """Fill in the part that is left out, best first. Given all three, score that triple.

    Given only `relation`, return its best new pairs.

    Args:
        candidates: Names, a file or a DataFrame with the only entities to rank.
        explain: Whether each prediction gets `explanations`: the paths that support it.
        out: A .csv, .tsv or .parquet file to write the predictions to.
        graph, extra_edges, entity_text: Passed to `with_graph`, `with_extra_edges` and
            `with_entity_text`. For repeated queries, call those once.
        text_encoding, text_delimiter: Those of the file `entity_text`.
    """
    run, candidates = _prepare_run(self, k, options)
    arguments = k, include_known, candidates, options.get("explain", False)
    if head is None and tail is None and relation is not None:
        rows = _predict_pairs(run, format_name(relation), *arguments)
    else:
        [rows] = _predict_answers(run, [(head, relation, tail)], *arguments)
    return _collect_predictions(rows, options.get("out"))


@_expand_signature
def predict_many(
    self: Run,
    queries: Iterable[Query],
    k: int = 10,
    include_known: bool = False,
    **options: Unpack[PredictOptions],
) -> PredictionList[list[Prediction]]:
    """`predict` for each (head, relation, tail), with None for the part to fill in."""
    run, candidates = _prepare_run(self, k, options)
    arguments = k, include_known, candidates, options.get("explain", False)
    return _collect_predictions(_predict_answers(run, queries, *arguments), options.get("out"))
