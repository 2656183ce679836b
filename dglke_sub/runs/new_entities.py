"""A run on further edges or on another graph, without training."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ..graph.extension import conform_graph
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import count_occurrences
from ..graph.symmetry import add_reverse_edges
from ..scoring.embedding_scorer import create_scorer
from ..scoring.mapped_scorer import MappedScorer, create_new_entity_error

if TYPE_CHECKING:
    from .run import Run

log = logging.getLogger(__name__)

_MAX_LISTED_ENTITIES = 5


def _read_graph(run: Run, data: Any, options: dict[str, Any]) -> KnowledgeGraph:
    if isinstance(data, KnowledgeGraph):
        if options:
            raise InputError(f"a KnowledgeGraph is already read, so it takes no `{min(options)}`")
        return data
    if len(run.kg.schema.node_counts) == 1:
        options = {"types": "none"} | options
    if isinstance(data, str | os.PathLike):
        from ..datasets.loading import load

        return load(data, **options)
    return KnowledgeGraph.from_triples(data, **options)


def find_learned_indices(trained_run: Run, kg: KnowledgeGraph) -> dict[str, list[int]]:
    """Return the held-out rows of `kg` that `trained_run` has learned, and `kg.train` lacks."""
    source_kg, earlier = trained_run.kg, trained_run.history.get("leaked_indices", {})
    if not kg.has_splits:
        return {}
    learned = [source_kg.train, *(source_kg.splits[s][rows] for s, rows in earlier.items())]
    keys = kg.schema.compute_triple_keys
    learned_keys = np.sort(keys(kg.remap_triples(source_kg, np.concatenate(learned))))
    train_keys, masks = np.sort(keys(kg.train)), {}
    for split in ("valid", "test"):
        is_learned = count_occurrences(learned_keys, split_keys := keys(kg.splits[split])) > 0
        masks[split] = is_learned & (count_occurrences(train_keys, split_keys) == 0)
    return {split: np.flatnonzero(mask).tolist() for split, mask in masks.items() if mask.any()}


def transfer_run(run: Run, kg: KnowledgeGraph) -> Run:
    """Return `run` on `kg`, a result of `conform_graph`."""
    trained_run = run.trained_run or run
    source_kg, stage = trained_run.kg, run.second_stage
    kg = add_reverse_edges(kg, run.settings.symmetric)
    source_ids = source_kg.map_entities(kg)
    is_known = (source_ids >= 0) & source_kg.is_trained_entity[source_ids]
    if not stage and not is_known.any():
        raise create_new_entity_error(kg.entities[0])
    # Predictions exclude the entities and relations for which nothing gives evidence.
    kg.is_trained_entity = is_known | kg.is_trained_entity if stage else is_known
    kg.is_trained_relation = source_kg.is_trained_relation
    mapping = source_kg.schema, kg.schema, source_ids, is_known, None if stage else kg.entities
    model = MappedScorer(create_scorer(trained_run.model, source_kg.schema), *mapping)
    if stage:
        from ..reranking.regression import EntityRegressions

        stage = trained_run.second_stage or stage
        tensors, scorers = dict(stage.tensors), [MappedScorer(s, *mapping) for s in stage.scorers]
        if regressions := EntityRegressions.pop_from_state(tensors):
            tensors |= regressions.remap_entities(source_ids).state_dict()
        stage = replace(stage, kg=kg, scorers=scorers, tensors=tensors)
        if kg.events:  # Extra events join the held-out splits if they are recent.
            kg.is_trained_entity[kg.concatenate_splits()[:, ::2]] = True
        if stage.text_model:
            kg.is_trained_entity |= stage.text_model.find_rows(kg.entities) >= 0
    history = trained_run.history | {"leaked_indices": find_learned_indices(trained_run, kg)}
    changes: dict[str, Any] = {
        "history": history,
        "second_stage": stage,
        "trained_run": trained_run,
        "earlier_fit": None,
    }
    return replace(trained_run, model=model, kg=kg, sub_scores=None, **changes)


def _count_edges(kg: KnowledgeGraph) -> int:
    """Extra events may join any split, and other extra edges join the training split."""
    return sum(map(len, kg.events.values())) if kg.events else len(kg.train)


def _log_additions(kg: KnowledgeGraph, extended_kg: KnowledgeGraph) -> None:
    names = [name for name in extended_kg.entities if name not in kg.entity_ids]
    listed = ", ".join(map(repr, names[:_MAX_LISTED_ENTITIES]))
    listed += ", ..." * (len(names) > _MAX_LISTED_ENTITIES)
    counts = (f"{count:,}" for count in (_count_edges(extended_kg) - _count_edges(kg), len(names)))
    log.info("Added %s edges and %s entities%s.", *counts, f" ({listed})" if names else "")


def with_extra_edges(self: Run, edges: Any, **reading_options: Any) -> Run:
    """Return this run with further edges as evidence, without training. They may name new entities.

    Args:
        edges: A path, a DataFrame, (head, relation, tail) triples or a KnowledgeGraph.
        reading_options: Those of `load`, or of `KnowledgeGraph.from_triples`. The node type of a
            new entity comes from `types`, from its prefix or from its relations.
    """
    from ..graph.triple_tables import suppress_split_warning

    if not isinstance(edges, str) and hasattr(edges, "__len__") and not len(edges):
        return self
    with suppress_split_warning():
        extra_kg = _read_graph(self, edges, reading_options).merge_splits()
    kg = conform_graph(self.kg, extra_kg, True)
    _log_additions(self.kg, kg)
    if self.kg.events and not extra_kg.events:
        log.warning("Without `time_column`, the extra edges occur at the run's latest time.")
    if not self.second_stage:
        log.warning("Without a second stage, extra edges are only left out of the answers.")
    return transfer_run(self, kg)


def with_graph(self: Run, graph: Any, **reading_options: Any) -> Run:
    """Return this run on another graph with the same relations, without training.

    Entities whose names the run knows keep their embeddings, and `graph` keeps its splits.

    Args:
        graph, reading_options: As for `with_extra_edges`.
    """
    trained_kg = (self.trained_run or self).kg
    kg = conform_graph(trained_kg, _read_graph(self, graph, reading_options), False)
    num_known = int((trained_kg.map_entities(kg) >= 0).sum())
    log.info("The run knows %s of the %s entities.", f"{num_known:,}", f"{kg.num_entities:,}")
    return transfer_run(self, kg)
