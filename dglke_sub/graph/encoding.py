"""From tables of names to numbered entities, a schema and distinct triples."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.reader import MAX_DISTINCT_VALUES, MAX_NAME_BYTES
from ..tables.roles import TYPE_ROLES
from .events import Events, check_time_order, derive_splits
from .homogeneous import create_numbered_names
from .id_mapping import map_ids
from .schema import Ids, Schema, Weights
from .triple_weights import merge_duplicate_weights

log = logging.getLogger(__name__)

MAX_EDGE_TYPES = MAX_DISTINCT_VALUES["relation"]
MAX_NODE_TYPES = MAX_DISTINCT_VALUES["head_type"]
DEFAULT_TYPE = "entity"
TYPE_SEPARATOR = "::"
NO_TYPES = "none"
_CHUNK_ROWS = 1 << 20

NodeTypeSpec = Mapping[str, str] | str | None
"""A type for each name, the separator after a type prefix, "none", or None to detect them."""


class EncodedGraph(NamedTuple):
    entities: list[str]
    schema: Schema
    splits: dict[str, Ids]
    triple_weights: dict[str, Weights]
    events: dict[str, Events] | None = None


def _merge_dictionaries(dictionaries: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return the distinct names of `dictionaries`, none of them empty, and their indices there."""
    chunks = pa.chunked_array(dictionaries, pa.string()).dictionary_encode().chunks
    return chunks[-1].dictionary, [chunk.indices.to_numpy() for chunk in chunks]


def _encode_column(chunks: list[Any]) -> tuple[Any, Any]:
    """Return the names that `chunks` use, in order of appearance, and the rows' indices of them.

    `chunks` is emptied, which frees their strings.
    """
    names, id_maps = _merge_dictionaries([chunk.dictionary for chunk in chunks])
    indices = [chunk.indices.to_numpy() for chunk in chunks]
    chunks.clear()
    pa.default_memory_pool().release_unused()
    ids, start, last_id, is_ordered = np.empty(sum(map(len, indices)), np.int32), 0, -1, True
    for id_map, rows in zip(id_maps, indices, strict=True):
        ids[start : start + len(rows)] = part = id_map[rows]
        last_ids = np.maximum(np.maximum.accumulate(part), last_id)
        is_ordered &= np.diff(last_ids, prepend=last_id).max() <= 1
        start, last_id = start + len(rows), last_ids[-1]
    if is_ordered and last_id == len(names) - 1:
        return names, ids
    # After filtering, the dictionaries hold unused names, and the others in another order.
    encoded = pa.array(ids).dictionary_encode()
    return names.take(encoded.dictionary), encoded.indices.to_numpy()


def _encode_columns(columns: list[Any], initial_names: Sequence[str] = ()) -> tuple[Any, list[Any]]:
    """Return the distinct names in order of appearance, and each column as indices of them.

    `columns` is emptied, which frees their strings.
    """
    chunks = [[c.dictionary_encode() for c in column.chunks if len(c)] for column in columns]
    columns.clear()
    pa.default_memory_pool().release_unused()
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        dictionaries, ids = map(list, zip(*pool.map(_encode_column, chunks), strict=True))
    initial = [pa.array(initial_names, pa.string())] if len(initial_names) else []
    names, id_maps = _merge_dictionaries(initial + dictionaries)
    for index, id_map in enumerate(id_maps[len(initial) :]):
        ids[index] = id_map.astype(np.min_scalar_type(len(names)))[ids[index]]
    longest = int(np.argmax(pc.binary_length(names).to_numpy()))
    if len((name := names[longest].as_py()).encode()) > MAX_NAME_BYTES:
        raise InputError(f"{name[:40]!r}... is beyond the limit of {MAX_NAME_BYTES:,} bytes")
    return names, ids


def _warn_confusable_names(label: str, names: Any) -> None:
    """Names are literal, so `treats` and `Treats` stay apart, but that is often a typo."""
    folded = pc.utf8_lower(names)
    if not pc.all(pc.string_is_ascii(names)).as_py():
        folded = pc.utf8_normalize(folded, "NFKC")
    elif folded.equals(names):
        return
    groups = folded.dictionary_encode().indices.to_numpy()
    if len(similar := np.flatnonzero(np.bincount(groups)[groups] > 1)):
        pair = names.filter(groups == groups[similar[0]])[:2].to_pylist()
        message = "%d %s differ only in case or Unicode composition (%r and %r); they stay apart."
        log.warning(message, len(similar), label, *pair)


def _warn_float_ids(names: Any) -> None:
    floats = names.filter(pc.ends_with(names, ".0"))
    floats = floats.filter(pc.match_substring_regex(floats, r"^-?\d+\.0$"))
    integers = pc.utf8_slice_codeunits(floats, 0, -2)
    if len(floats) and len(pairs := names.filter(pc.is_in(names, integers))):
        message = "%d pairs of names differ only by a trailing .0 (%r and %r); they stay apart. %s"
        advice = "If a column of ids became floats, write it as integers."
        log.warning(message, len(pairs), pairs[0].as_py(), pairs[0].as_py() + ".0", advice)


def _rank_names(names: Sequence[str]) -> tuple[list[str], Ids]:
    ordered = sorted(set(names))
    rank = {name: i for i, name in enumerate(ordered)}
    return ordered, np.array([rank[name] for name in names], np.int64)


def _infer_node_types(names: list[str], types: NodeTypeSpec) -> list[str] | None:
    if types == NO_TYPES:
        return None
    if isinstance(types, Mapping):
        node_types = [types.get(name) or types.get(f"<{name}>", "") for name in names]
    elif types is None and 4 * sum(TYPE_SEPARATOR in name for name in names) < 3 * len(names):
        return None
    else:
        node_types = [name[: max(0, name.find(types or TYPE_SEPARATOR))] for name in names]
    if types is None:
        # Names such as `std::vector` have the separator too, but few names for each prefix.
        if (
            not 1
            < (type_count := len(set(node_types) - {""}))
            <= min(MAX_NODE_TYPES, len(names) // 2)
        ):
            return None
        log.warning("Read %d node types from name prefixes (not with `types='none'`).", type_count)
        if "" in node_types:
            message = "%d names have no Type:: prefix, such as %r; they get the type %r."
            log.warning(message, node_types.count(""), names[node_types.index("")], DEFAULT_TYPE)
        return [node_type or DEFAULT_TYPE for node_type in node_types]
    if "" in node_types:
        rule = "the given types" if isinstance(types, Mapping) else f"a prefix before {types!r}"
        raise InputError(f"entity {names[node_types.index('')]!r} gets no type from {rule}")
    return node_types


def _apply_type_columns(
    names: list[str], endpoints: list[Ids], type_columns: list[Any]
) -> tuple[list[str], list[str], list[Ids]]:
    """An entity is a name with a type. A name that several types use gets a prefix."""
    type_names, type_ids = _encode_columns(type_columns)
    _warn_confusable_names("node types", type_names)
    keys = np.concatenate(endpoints).astype(np.int64) * len(type_names) + np.concatenate(type_ids)
    distinct, ids = np.unique(keys, return_inverse=True)
    node_types = type_names.take(distinct % len(type_names)).to_pylist()
    names = [names[i] for i in (distinct // len(type_names)).tolist()]
    bounds = np.cumsum(list(map(len, endpoints)))[:-1]
    return qualify_shared_names(names, node_types), node_types, np.split(ids, bounds)


def qualify_shared_names(names: list[str], node_types: Sequence[str]) -> list[str]:
    """Write each name that occurs with several types as `Type::name`."""
    if not (shared := {name for name, count in Counter(names).items() if count > 1}):
        return names
    names = [
        f"{node_type}{TYPE_SEPARATOR}{name}" if name in shared else name
        for node_type, name in zip(node_types, names, strict=True)
    ]
    if len(set(names)) < len(names):
        raise InputError("the entities of one type need different names, also as Type::name")
    log.warning("%d names occur with several types; each is now written Type::name.", len(shared))
    return names


def check_type_limits(num_ntypes: int, num_etypes: int) -> None:
    if num_ntypes > MAX_NODE_TYPES:
        raise InputError(f"{num_ntypes:,} node types are beyond the limit of {MAX_NODE_TYPES:,}")
    if num_etypes > MAX_EDGE_TYPES:
        raise InputError(
            f"{num_etypes:,} relations (edge types) are beyond the limit of {MAX_EDGE_TYPES:,}; "
            "if the relation is in another column, pass `columns`"
        )


def create_encoded_graph(
    names: list[str], schema: Schema, splits: dict[str, Ids], weights: Mapping[str, Weights]
) -> EncodedGraph:
    """Drop the duplicates within each split. A triple keeps the largest of its `weights`."""
    if weights and not weights["train"].any():
        raise InputError("`edge_weight` is 0 for every training triple")
    merged = {
        split: merge_duplicate_weights(schema.compute_triple_keys(splits[split]), values)
        for split, values in weights.items()
    }
    splits = {split: _drop_duplicates(triples, schema, split) for split, triples in splits.items()}
    pa.default_memory_pool().release_unused()
    return EncodedGraph(names, schema, splits, merged)


def _drop_duplicates(triples: Ids, schema: Schema, split: str) -> Ids:
    """Keep the first of each repeated triple. This overwrites `triples`, to need no copy."""
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(triples), _CHUNK_ROWS)]
    keys = np.empty(len(triples), np.int64)
    for chunk in chunks:
        keys[chunk] = schema.compute_triple_keys(triples[chunk])
    keys.sort()
    repeated = pa.array(np.unique(keys[1:][keys[1:] == keys[:-1]]))
    if not len(repeated):
        return triples
    for chunk in chunks:
        keys[chunk] = schema.compute_triple_keys(triples[chunk])
    keep, count = ~pc.is_in(keys, repeated).to_numpy(zero_copy_only=False), 0
    duplicate_rows = np.flatnonzero(~keep)
    keep[duplicate_rows[np.unique(keys[duplicate_rows], return_index=True)[1]]] = True
    del keys
    for chunk in chunks:
        rows = triples[chunk].compress(keep[chunk], axis=0)
        triples[count : count + len(rows)] = rows
        count += len(rows)
    message = "Dropped %s duplicate triples from %s; each counts once."
    log.warning(message, f"{len(triples) - count:,}", split)
    return triples[:count].copy() if 2 * count < len(triples) else triples[:count]


def encode_tables(
    tables: dict[str, Any],
    types: NodeTypeSpec = None,
    entities: Sequence[str] = (),
    relations: Sequence[str] = (),
) -> EncodedGraph:
    """Number the names in one Arrow table for each split. `tables` is emptied to free memory.

    A table has the columns head, relation and tail, and optionally head_type, tail_type, weight
    and time.
    `entities` come first, in their order; they and `relations` need not occur in a triple.
    """
    if not len(tables.get("train", ())):
        raise InputError("the graph is empty: there are no training triples")
    split_names = [split for split, table in tables.items() if len(table)]
    relation_columns, endpoint_columns, type_columns = (
        [tables[s][role] for s in split_names for role in roles if role in tables[s].column_names]
        for roles in (("relation",), ("head", "tail"), TYPE_ROLES if types is None else ())
    )
    weights = {
        split: tables[split]["weight"].fill_null(1).to_numpy()
        for split in split_names
        if "weight" in tables[split].column_names
    }
    times = {s: tables[s]["time"] for s in split_names if "time" in tables[s].column_names}
    tables.clear()
    if len(type_columns) not in (0, len(endpoint_columns)) or any(
        c.null_count for c in type_columns
    ):
        raise InputError("some splits have type columns and others have none; see `types`")
    relation_names, relation_ids = _encode_columns(relation_columns, relations)
    check_type_limits(1, len(relation_names))
    relations, relation_rank = _rank_names(relation_names.to_pylist())
    distinct, endpoints = _encode_columns(endpoint_columns, entities)
    if times and not len(entities):  # The ids must not depend on the order of later events.
        order = pc.sort_indices(distinct).to_numpy()
        distinct, new_ids = distinct.take(order), np.argsort(order)
        endpoints = [new_ids[ids] for ids in endpoints]
    _warn_confusable_names("relations", relation_names)
    _warn_confusable_names("entities", distinct)
    _warn_float_ids(distinct)
    pa.default_memory_pool().release_unused()  # Arrow would hold on to it throughout training.
    names: list[str] = distinct.to_pylist()

    node_types: list[str] | None
    if type_columns:
        names, node_types, endpoints = _apply_type_columns(names, endpoints, type_columns)
    else:
        node_types = _infer_node_types(names, types)
    splits = {}
    for split in split_names:
        splits[split] = np.empty((len(endpoints[0]), 3), np.int64)
        splits[split][:, 0] = endpoints.pop(0)
        splits[split][:, 2] = endpoints.pop(0)
        splits[split][:, 1] = relation_rank.astype(np.int16)[relation_ids.pop(0)]
    if node_types is None:
        edge_types = [(DEFAULT_TYPE, relation, DEFAULT_TYPE) for relation in relations]
        schema = Schema({DEFAULT_TYPE: len(names)}, edge_types)
    else:
        names, schema = _group_by_type(names, node_types, relations, splits)
    if times:
        return _create_event_graph(names, schema, splits, weights, times)
    return create_encoded_graph(names, schema, splits, weights)


def _create_event_graph(
    names: list[str],
    schema: Schema,
    splits: dict[str, Ids],
    weights: Mapping[str, Weights],
    times: Mapping[str, Any],
) -> EncodedGraph:
    """Drop the events of weight 0, and those that repeat a triple at the same time."""
    if len({column.type for column in times.values()}) > 1:
        raise InputError("`time_column` holds dates in one split and numbers in another")
    events, has_dates = {}, pa.types.is_timestamp(times["train"].type)
    for split, triples in splits.items():
        values = times[split].to_numpy()
        values = values.astype(np.int64) / 1e6 if has_dates else values
        part = Events(
            triples, values, weights.get(split, np.ones(len(values), np.float32)), has_dates
        )
        if zero_count := int((part.weights == 0).sum()):
            log.warning("Left out %s %s events of weight 0.", f"{zero_count:,}", split)
        events[split] = part[part.weights > 0].deduplicate(schema)
        if count := len(part) - zero_count - len(events[split]):
            message = "Dropped %s events from %s that repeat a triple at the same time."
            log.warning(message, f"{count:,}", split)
    if not len(events["train"]):
        raise InputError("`edge_weight` is 0 for every training triple")
    check_time_order(events)
    splits, merged_weights = derive_splits(events, schema)
    return EncodedGraph(names, schema, splits, merged_weights if weights else {}, events)


def build_from_ids(
    names: list[str] | None,
    node_counts: dict[str, int],
    relations: list[str],
    splits: dict[str, Ids],
    weights: Mapping[str, Weights],
) -> EncodedGraph:
    """Encode triples that index `relations`, and entities numbered type by type in sorted order."""
    relations, relation_rank = _rank_names(relations)
    check_type_limits(len(node_counts), len(relations))
    names = names or create_numbered_names(Schema(node_counts, []))
    for triples in splits.values():
        triples[:, 1] = relation_rank[triples[:, 1]]
    node_types = [node_type for node_type, count in node_counts.items() for _ in range(count)]
    names, schema = _group_by_type(names, node_types, relations, splits)
    return create_encoded_graph(names, schema, splits, weights)


def _group_by_type(
    names: list[str], node_types: list[str], relations: list[str], splits: dict[str, Ids]
) -> tuple[list[str], Schema]:
    """Renumber `splits` in place so that each type's entities are consecutive."""
    ntypes, type_ids = _rank_names(node_types)
    check_type_limits(len(ntypes), 0)
    shape = len(ntypes), len(relations), len(ntypes)
    codes = [
        np.ravel_multi_index((type_ids[t[:, 0]], t[:, 1], type_ids[t[:, 2]]), shape)
        for t in splits.values()
    ]
    used = np.transpose(np.unravel_index(np.unique(np.concatenate(codes)), shape))
    check_type_limits(0, len(used))
    edge_types = [(ntypes[s], relations[r], ntypes[t]) for s, r, t in used.tolist()]
    schema = Schema(dict(zip(ntypes, np.bincount(type_ids).tolist(), strict=True)), edge_types)
    order = np.argsort(type_ids, kind="stable")
    new_entity = np.argsort(order)
    new_relation = map_ids(relations, schema.relations)
    for triples in splits.values():
        triples[:, ::2], triples[:, 1] = new_entity[triples[:, ::2]], new_relation[triples[:, 1]]
    return [names[i] for i in order.tolist()], schema
