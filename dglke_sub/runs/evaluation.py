"""`Run.evaluate`."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError, match_choice
from ..evaluation.metrics import OPTIONAL_RANK_COLUMNS, RANK_COLUMNS, Metrics, evaluate_triples
from ..graph.knowledge_graph import SPLITS, KnowledgeGraph
from ..graph.named_triples import NamedTriples, read_named_triples
from ..graph.schema import Ids
from ..runtime.devices import choose_device
from ..runtime.process_group import get_distributed_context
from ..scoring.embedding_scorer import EmbeddingScorer, create_scorer
from ..scoring.protocol import Scorer
from ..tables.roles import Columns, ReadOptions
from .model_factory import create_model
from .new_entities import find_learned_indices, transfer_run

if TYPE_CHECKING:
    from .run import Run

log = logging.getLogger(__name__)


def _create_model_scorer(run: Run) -> Scorer:
    """With several workers, each scores its shard of the entities."""
    scorer, context = create_scorer(run.model, run.kg.schema), get_distributed_context()
    if isinstance(scorer, EmbeddingScorer) and 1 < context.world_size <= run.kg.num_entities:
        context.check_devices(device := choose_device(run.settings.device))
        model = scorer.model
        shard = create_model(run.kg, run.settings, model.state_dict(), context, type(model))
        return replace(scorer, model=shard.to(device))
    return scorer


def _create_scorers(
    run: Run, model_scorer: Scorer, split: str, baseline: bool
) -> dict[str, Scorer]:
    scorers = {"run": model_scorer}
    if run.second_stage:
        scorers = {"run": run.second_stage.get_reranker(split), "embedding": model_scorer}
    if baseline:
        from ..scoring.baseline_scorer import BaselineScorer  # `predict` does without SciPy.

        scorers["baseline"] = BaselineScorer(run.kg.schema, run.kg.get_history(split))
    return scorers


def _find_leaked_triples(run: Run, split: str, own_triples: Ids | None) -> dict[str, Ids]:
    """Return the triples outside `kg.train` that the run has seen, by the kind of leak."""
    kg = run.kg
    if own_triples is None:
        indices = run.history.get("leaked_indices", {})
        return {"in_earlier_run": kg.splits[split][list(indices.get(split, ()))]}
    trained_run = run.trained_run or run
    own_kg = KnowledgeGraph(kg.entities, kg.schema, {"train": kg.train, "test": own_triples})
    valid = kg.valid[:0] if kg.events else kg.remap_triples(trained_run.kg, trained_run.kg.valid)
    return {
        "in_earlier_run": own_triples[find_learned_indices(trained_run, own_kg).get("test", [])],
        "in_valid": own_triples[kg.schema.find_triples(valid, own_triples) >= 0],
    }


def _is_learned_by_refit(run: Run, kg: KnowledgeGraph, queries: NamedTriples) -> bool:
    """Whether `run` trained on any of `queries`, which index `kg`, and its earlier fit did not."""
    if run.kg.events and queries.times is not None and np.isfinite(queries.times).all():
        return bool(queries.times.min() <= run.kg.events["train"].times[-1])
    triples = run.kg.remap_triples(kg, queries.ids[queries.find_scorable_rows()])
    held_out = [run.get_evaluated_fit(split).kg.splits[split] for split in ("valid", "test")]
    return bool((run.kg.schema.find_triples(np.concatenate(held_out), triples) >= 0).any())


def evaluate_run(
    self: Run,
    split: str = "test",
    relations: Iterable[str] = (),
    *,
    test: Any = None,
    graph: Any = None,
    false_triples: Any = None,
    ranks: str | Path | None = None,
    baseline: bool = True,
    columns: Columns = None,
    types: Any = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: bool | None = None,
    time_column: str | int | None = None,
) -> Metrics:
    """Filtered metrics on a split, or on its triples of some relations.

    After `refit`, they are the earlier fit's, unless `test` or `graph` has only unseen triples.

    Args:
        test: Triples to evaluate instead of the test split: a path, a DataFrame or rows.
        graph: Another graph with the same relations to rank in, as for `with_graph`.
        false_triples: False triples, in any form of `test`, for AUROC, AUPRC and accuracy. A
            directory or a dictionary with `valid` and `test` also gives those for the thresholds.
        ranks: A CSV, TSV or Parquet file to write each query's rank to.
        baseline: Whether to rank with counting rules too, and to warn if they beat the run.
        columns, types, encoding, delimiter, header: As for `load`; `types` is for `graph` only.
        time_column: That of `test` and `graph`, for a run on events. Without it, the triples of
            `test` share one time.
    """
    run = self.get_evaluated_fit(split := match_choice("split", split, SPLITS))
    is_earlier_fit = run is not self
    options = ReadOptions(columns, encoding, delimiter, header)
    if test is not None and split != "test":
        raise InputError(f"`test` replaces the test split, so it cannot go with `split={split}`")
    reads_graph_times = bool(run.kg.events) and not isinstance(graph, KnowledgeGraph | None)
    if time_column is not None and test is None and not reads_graph_times:
        raise InputError("`time_column` is for reading `test` or `graph`, for a run on events")
    if ranks is not None:
        from ..tables.writer import check_output_path

        check_output_path(ranks, RANK_COLUMNS, OPTIONAL_RANK_COLUMNS)
    if graph is not None:
        overrides = {k: v for k, v in vars(options).items() if v != getattr(ReadOptions, k)}
        if reads_graph_times and time_column is not None:
            overrides["time_column"] = time_column
        run = run.with_graph(graph, **overrides, **({} if types is None else {"types": types}))
    elif types is not None:
        raise InputError("`types` is for the entities of `graph`")
    kg = run.kg
    queries = NamedTriples.from_split(kg, split)
    if test is not None:
        queries = read_named_triples(test, kg, replace(options, time_column=time_column), True)
    if relation_ids := kg.get_relation_ids(relations):
        queries = queries.select_rows(np.isin(queries.ids[:, 1], relation_ids))
    if not len(queries.ids):
        scope = " of those relations" if relation_ids else ""
        advice = "; give some as `test`" * (split == "test" and not relation_ids)
        raise InputError(f"there are no {split} triples{scope} to evaluate{advice}")
    # Thresholds for false triples need the validation split, which only the earlier fit has.
    if is_earlier_fit and false_triples is None and not _is_learned_by_refit(self, kg, queries):
        run, is_earlier_fit = self if graph is None else transfer_run(self, kg), False
        kg = run.kg
    task = None
    if false_triples is not None:
        from .false_triples import ClassificationTask

        task = ClassificationTask(kg, queries, false_triples, split, relation_ids, options)

    own_triples = None if test is None else queries.ids[queries.find_scorable_rows()]
    leaked, scorer_split = _find_leaked_triples(run, split, own_triples), split
    if own_triples is not None and len(leaked["in_valid"]):
        scorer_split = "valid"  # The second stage was fitted on them, so it must be out of fold.
    model_scorer = _create_model_scorer(run)
    scorers = _create_scorers(run, model_scorer, scorer_split, baseline)
    results = evaluate_triples(scorers, kg, queries, split, leaked)
    if task:
        validation_scorers = _create_scorers(run, model_scorer, "valid", baseline)
        for name, classification in task.compute_metrics(scorers, validation_scorers).items():
            results[name] = replace(results[name], classification=classification)
    metrics = replace(
        results["run"], embedding=results.get("embedding"), baseline=results.get("baseline")
    )
    metrics = replace(metrics, is_earlier_fit=is_earlier_fit)
    if metrics.baseline and metrics.baseline.mrr > metrics.mrr:
        message = "The counting baseline beats this run on the %s triples: MRR %.4f against %.4f."
        log.warning(message, split, metrics.baseline.mrr, metrics.mrr)
    if ranks is not None and get_distributed_context().is_main_process:
        metrics.save(ranks)
    return metrics
