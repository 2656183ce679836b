"""Undirected relations: both directions of each edge."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .edge_features import copy_edge_weights
from .events import Events
from .knowledge_graph import KnowledgeGraph
from .schema import Schema

log = logging.getLogger(__name__)


def _add_reverse_events(events: Events, relation_ids: list[int], schema: Schema) -> Events:
    selected = events[np.isin(events.triples[:, 1], relation_ids)]
    reverses = replace(selected, triples=selected.triples[:, ::-1])
    return Events.concatenate([events, reverses]).deduplicate(schema)


def add_reverse_edges(kg: KnowledgeGraph, relations: Iterable[str]) -> KnowledgeGraph:
    """Return `kg` with the reverse of each triple of `relations`, in that triple's split.

    A reverse that any split already holds is not added, so no held-out triple enters training.
    """
    if not (relation_ids := kg.get_relation_ids(relations)):
        return kg
    names = {kg.relations[relation] for relation in relation_ids}
    reverse_types = {etype[::-1] for etype in kg.schema.edge_types if etype[1] in names}
    schema = Schema(kg.schema.node_counts, sorted({*kg.schema.edge_types, *reverse_types}))
    if kg.events:
        events = {s: _add_reverse_events(e, relation_ids, schema) for s, e in kg.events.items()}
        copy_edge_weights(kg, undirected := kg.replace_events(events, schema))
        return undirected
    all_triples, splits = kg.concatenate_splits(), {}
    for split, triples in kg.splits.items():
        reverses = triples[np.isin(triples[:, 1], relation_ids), ::-1]
        is_new = schema.find_triples(all_triples, reverses) < 0
        splits[split] = np.concatenate([triples, reverses[is_new]])
        if split != "train" and (leaks := (schema.find_triples(kg.train, reverses) >= 0).sum()):
            message = "%s %s triples of symmetric relations are training triples in reverse; %s."
            log.warning(message, f"{leaks:,}", split, "they inflate the result")
    undirected = kg.replace_splits(splits, schema)
    copy_edge_weights(kg, undirected)
    return undirected
