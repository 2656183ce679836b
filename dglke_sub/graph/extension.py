"""Further triples and entities, in the relations and node types of an existing graph."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..sides import ANSWER_COLUMN, SIDES
from .events import Events, create_simultaneous_events
from .id_mapping import map_ids
from .knowledge_graph import SPLITS, KnowledgeGraph
from .query_types import describe_type_mismatches
from .schema import Ids, Schema

log = logging.getLogger(__name__)

_MAX_LISTED_RELATIONS = 5
_TYPE_ADVICE = "write it as Type::name, or pass `types`"


def _map_relations(kg: KnowledgeGraph, other: KnowledgeGraph, used_ids: Ids) -> Ids:
    ids = np.array([kg.find_relation(name) for name in other.relations], np.int64)
    if unknown := [other.relations[i] for i in np.unique(used_ids).tolist() if ids[i] < 0]:
        message = str(kg.create_name_error("relation", unknown[0]))
        if len(unknown) > 1:
            listed = ", ".join(map(repr, unknown[:_MAX_LISTED_RELATIONS]))
            rest = ", ..." * (len(unknown) > _MAX_LISTED_RELATIONS)
            message += f" ({len(unknown):,} are unknown: {listed}{rest})"
        raise InputError(f"the run can only use the relations it was trained on: {message}")
    return ids


def _get_declared_types(kg: KnowledgeGraph, other: KnowledgeGraph) -> Ids:
    """Return the index in `kg` of the node type that `other` gives each entity, or -1."""
    from .encoding import DEFAULT_TYPE

    names = list(other.schema.node_counts)
    if len(kg.schema.node_counts) == 1:
        return np.zeros(other.num_entities, np.int64)
    ids = map_ids(names, list(kg.schema.node_counts))
    for name in (name for name, i in zip(names, ids, strict=True) if i < 0):
        if name != DEFAULT_TYPE:
            choices = ", ".join(kg.schema.node_counts)
            raise InputError(f"unknown node type {name!r}; the run has {choices}")
    ids[np.equal(names, DEFAULT_TYPE)] = -1
    return np.repeat(ids, list(other.schema.node_counts.values()))


def find_prefix_types(schema: Schema, names: Sequence[str]) -> Ids:
    """Return the index of the node type that each name starts with, or -1."""
    type_names = list(schema.node_counts)
    choices = "|".join(map(re.escape, sorted(type_names, key=len, reverse=True)))
    matches = map(re.compile(rf"({choices})[:/|#]").match, names)
    return np.array([type_names.index(match[1]) if match else -1 for match in matches], np.int64)


def _infer_types(kg: KnowledgeGraph, names: Sequence[str], types: Ids, triples: Ids) -> None:
    """Replace each -1 of `types` by the type that prefixes the name, or that its triples allow."""
    type_names = list(kg.schema.node_counts)
    types[types < 0] = find_prefix_types(kg.schema, names)[types < 0]
    allowed = {entity: set(range(len(type_names))) for entity in np.flatnonzero(types < 0).tolist()}
    for side in SIDES:
        column, sets = ANSWER_COLUMN[side], kg.schema.candidate_sets[side]
        for triple in triples[types[triples[:, column]] < 0].tolist():
            options = np.flatnonzero(np.diff(sets.type_starts[sets.candidate_set_index[triple[1]]]))
            if (anchor_type := types[triple[2 - column]]) >= 0:
                options = kg.schema.get_answer_types(triple[1], anchor_type, side)
            allowed[triple[column]] &= set(options.tolist())
    for entity, indices in allowed.items():
        if not indices:
            problem = "its relations and neighbours fit no node type of the run"
            raise InputError(f"{names[entity]!r} gets no type: {problem}; check head and tail")
        if len(indices) > 1:
            listed = " or ".join(repr(type_names[index]) for index in sorted(indices))
            raise InputError(f"{names[entity]!r} could have the type {listed}; {_TYPE_ADVICE}")
        types[entity] = indices.pop()


def _match_entities(
    kg: KnowledgeGraph, other: KnowledgeGraph, triples: Ids
) -> tuple[list[str], Ids]:
    """Return each entity of `other` with its name and node type as `kg` would have them."""
    ids, types = kg.map_entities(other), _get_declared_types(kg, other)
    ids[ids < 0] = [kg.find_entity(other.entities[e]) for e in np.flatnonzero(ids < 0).tolist()]
    known_types = np.where(ids >= 0, kg.schema.get_node_types(ids), -1)
    types = np.where(types < 0, known_types, types)
    if (types < 0).any():
        _infer_types(kg, other.entities, types, triples)
    type_names, names = list(kg.schema.node_counts), [kg.entities[i] for i in ids.tolist()]
    for entity in np.flatnonzero(types != known_types).tolist():
        name = other.entities[entity]
        qualified_name = f"{type_names[types[entity]]}::{name}"
        is_shared = ids[entity] >= 0 or qualified_name in kg.entity_ids
        names[entity] = qualified_name if is_shared else name
    return names, types


def _warn_similar_names(kg: KnowledgeGraph, names: Sequence[str]) -> None:
    if new_names := {name.casefold(): name for name in names if name not in kg.entity_ids}:
        pairs = [(new_names[key], n) for n in kg.entities if (key := n.casefold()) in new_names]
        if pairs:
            message = "%d new entities differ from known ones only in case (%r and %r); %s."
            log.warning(message, len(pairs), *pairs[0], "they stay apart")


def _translate(triples: Ids, entity_ids: Ids, relation_ids: Ids) -> Ids:
    heads, relations, tails = triples.T
    return np.stack([entity_ids[heads], relation_ids[relations], entity_ids[tails]], axis=1)


def _assign_extra_events(kg: KnowledgeGraph, other: KnowledgeGraph) -> dict[str, Events]:
    """Divide the triples of `other` among the periods of `kg`. Without times, they come last."""
    last_times = {split: events.times[-1] for split, events in kg.events.items() if len(events)}
    has_dates, last_time = kg.events["train"].has_dates, max(last_times.values())
    if other.events:
        events = Events.concatenate(other.events.values())
    else:
        events = create_simultaneous_events(other.concatenate_splits(), last_time, has_dates)
    if events.has_dates != has_dates:
        expected = "dates" if has_dates else "numbers"
        raise InputError(f"`time_column` must hold {expected}, as it did for training")
    periods = np.searchsorted(list(last_times.values())[:-1], events.times)
    return {split: events[periods == index] for index, split in enumerate(last_times)}


def _join_graphs(
    empty_kg: KnowledgeGraph, parts: Sequence[tuple[Any, Ids, Ids]], has_events: bool
) -> KnowledgeGraph:
    """Each part is the triples or events by split, with the new ids of entities and relations."""
    joined: dict[str, Any] = {}
    for split in SPLITS:
        sources = [(splits[split], ids) for splits, *ids in parts if split in splits]
        if has_events:
            events = (replace(e, triples=_translate(e.triples, *ids)) for e, ids in sources)
            joined[split] = Events.concatenate(events).deduplicate(empty_kg.schema)
        else:
            rows = np.concatenate([_translate(triples, *ids) for triples, ids in sources])
            keys = empty_kg.schema.compute_triple_keys(rows)
            joined[split] = rows[np.sort(np.unique(keys, return_index=True)[1])]
    return empty_kg.replace_events(joined) if has_events else empty_kg.replace_splits(joined)


def conform_graph(kg: KnowledgeGraph, other: KnowledgeGraph, extend: bool) -> KnowledgeGraph:
    """Return `other` with the relations and the edge types of `kg`, and its spelling of names.

    Args:
        extend: Whether the result also has the entities and triples of `kg`, which come first.

    Raises:
        InputError: A triple has a relation or an edge type that `kg` lacks, or the node type of a
            new entity is ambiguous.
    """
    if kg.events and not (extend or other.events):
        raise InputError("the run was trained on events, so `graph` needs a `time_column`")
    triples = other.concatenate_splits()
    relation_ids = _map_relations(kg, other, triples[:, 1])
    names, types = _match_entities(
        kg, other, _translate(triples, np.arange(other.num_entities), relation_ids)
    )
    _warn_similar_names(kg, names)
    own_types = kg.schema.get_node_types(np.arange(kg.num_entities if extend else 0))
    node_types = dict(zip(kg.entities, own_types.tolist(), strict=False))
    node_types.update(zip(names, types.tolist(), strict=True))
    entities = sorted(node_types, key=node_types.__getitem__)
    counts = np.bincount(list(node_types.values()), minlength=len(kg.schema.node_counts)).tolist()
    schema = Schema(dict(zip(kg.schema.node_counts, counts, strict=True)), kg.schema.edge_types)
    (empty_kg := KnowledgeGraph(entities, schema, {})).display_names = kg.display_names
    triples = _translate(triples, entity_ids := map_ids(names, entities), relation_ids)
    if not (is_valid := schema.has_edge_type(triples)).all():
        mismatch = describe_type_mismatches(empty_kg, triples[~is_valid][:1])[0]
        raise InputError(f"{mismatch.removeprefix('cannot score ')} in the run's graph")
    splits: Any = other.splits
    if kg.events:
        splits = _assign_extra_events(kg, other) if extend else other.events
    parts = [(splits, entity_ids, relation_ids)]
    if extend:
        own_ids = (
            np.arange(len(own_types)) + (schema.type_offsets - kg.schema.type_offsets)[own_types]
        )
        parts.insert(0, (kg.events or kg.splits, own_ids, np.arange(kg.num_relations)))
    return _join_graphs(empty_kg, parts, bool(kg.events))
