"""Triples and graphs that are Python objects."""

import logging
from collections.abc import Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..errors import InputError
from ..tables.batches import SAMPLE_ROWS, create_line_error, encode_as_text, to_arrow_array
from ..tables.columns import resolve_selectors, select_named_columns, select_optional_columns
from ..tables.header import MEASURE_NAME, NUMBER, find_column
from ..tables.roles import (
    SPLIT_NAMES,
    TRIPLE,
    VALUE_OPTIONS,
    ReadOptions,
    Roles,
    find_named_columns,
    match_column_names,
    normalize_column_name,
    parse_columns,
)
from ..tables.times import TimeParser, format_times
from ..tables.values import format_name
from .edge_markers import MARKER_ROLES, assign_splits
from .encoding import (
    NO_TYPES,
    EncodedGraph,
    NodeTypeSpec,
    build_from_ids,
    check_type_limits,
    create_encoded_graph,
    encode_tables,
    qualify_shared_names,
)
from .homogeneous import (
    create_numbered_names,
    get_entity_names,
    get_homogeneous_triples,
    require_edges,
    set_entity_names,
)
from .schema import Ids, Schema
from .triple_tables import DEFAULT_RELATION, read_splits
from .triple_weights import parse_weights

log = logging.getLogger(__name__)

_EDGE_ROLES = Roles(("relation",), optional=MARKER_ROLES)


def _convert_rows(data: Any, options: ReadOptions, split: str, time_parser: TimeParser) -> Any:
    """Convert a sequence, an array or a tensor of triples. Its strings are not trimmed."""
    rows = data.tolist() if hasattr(data, "tolist") else list(data)
    selectors, names, value_roles = options.get_value_selectors(), list(TRIPLE), {}
    width = len(TRIPLE) + len(selectors)
    for role, selector in selectors.items():
        if (index := find_column(None, width, selector)) is None or index in value_roles:
            option = VALUE_OPTIONS[role]
            raise InputError(
                f"rows have no column names, so `{option}` is a position from 1 to {width}"
            )
        value_roles[index] = role
    for index, role in sorted(value_roles.items()):
        names.insert(index, role)
    lacks_column = bool(rows) and isinstance(rows[0], Sized) and len(rows[0]) == width - 1
    if split != "train" and lacks_column and "weight" in names:
        names.remove("weight")
    for number, row in enumerate(rows, 1):
        if isinstance(row, str | Mapping) or not isinstance(row, Sized) or len(row) != len(names):
            raise InputError(f"row {number} is not a ({', '.join(names)}) triple: {row!r:.80}")
    positions = resolve_selectors(names, len(names), parse_columns(options.columns or TRIPLE))
    table = {"relation": _encode_values([DEFAULT_RELATION] * len(rows))}
    for role, index in positions.items():
        table[role] = column = _encode_values([row[index] for row in rows])
        if (row_index := pc.index(column.dictionary_decode(), "").as_py()) >= 0:
            raise InputError(f"row {row_index + 1} has no {role}")

    def create_error(index: int, problem: str) -> InputError:
        return create_line_error(split, index + 1, problem, "row")

    if "time" in names:
        values = to_arrow_array([row[names.index("time")] for row in rows])
        column = pa.chunked_array([encode_as_text(format_times(values))])
        table["time"] = time_parser.parse_column(column, np.ones(len(rows), bool), create_error)
    if "weight" in names:
        column = _convert_numbers([row[names.index("weight")] for row in rows])
        table["weight"] = parse_weights(column, True, create_error)
    return pa.table(table)


def _convert_numbers(values: Any) -> Any:
    array = to_arrow_array(values)
    return array if pa.types.is_floating(array.type) else _encode_values(values)


def _encode_values(values: Any) -> Any:
    if pa.types.is_nested((array := to_arrow_array(values)).type):  # Tuples are names here.
        array = pa.array(map(format_name, values), pa.string())
    return encode_as_text(array, trim=False)


def encode_triples(
    splits: Mapping[str, Any], options: ReadOptions, types: NodeTypeSpec
) -> EncodedGraph:
    frames = {split: data for split, data in splits.items() if hasattr(data, "columns")}
    tables, time_parser = read_splits(frames, options, read_types=types is None), TimeParser()
    for split, data in splits.items():
        if data is not None and split not in frames:
            parts = [_convert_rows(data, options, split, time_parser)]
            parts += [tables[split]] if split in tables else []
            tables[split] = pa.concat_tables(parts, promote_options="default")
    if isinstance(types, Mapping):
        types = {format_name(name): str(node_type) for name, node_type in types.items()}
    return encode_tables({split: tables[split] for split in splits if split in tables}, types)


def _read_edge_attributes(
    attributes: Mapping[str, Any],
    edge_count: int,
    relation: str | None,
    edge_weight: str | None,
    find_relation: bool = True,
) -> tuple[Any, dict[str, Any], Any]:
    """Return the edges' relations or None, a mask for each split, and the weights or None."""
    for parameter, name in (("relation", relation), ("edge_weight", edge_weight)):
        if name is not None and name not in attributes:
            raise InputError(f"`{parameter}={name!r}` is no edge attribute: {[*attributes]}")
    header = [name for name in attributes if name != edge_weight or name == relation]
    sample = [list(map(format_name, attributes[name][:SAMPLE_ROWS])) for name in header]
    positions = {"relation": header.index(relation)} if relation is not None else {}
    if relation is None and find_relation:
        positions = select_named_columns(header, sample, _EDGE_ROLES, "pass `relation`")
    positions = select_optional_columns(header, sample, _EDGE_ROLES, positions) if header else {}
    names = {role: header[index] for role, index in positions.items()}
    ignored = [
        name
        for name, values in zip(header, sample, strict=True)
        if name not in names.values() and not MEASURE_NAME.fullmatch(name)
        if not any(NUMBER.fullmatch(value) and "." in value for value in values)
    ]
    if find_relation and "relation" not in names and ignored:
        message = "None of the edge attributes %s is read as the relation (`relation` names one)."
        log.warning(message, ignored)
    columns = {role: _encode_values(attributes[name]) for role, name in names.items()}
    table = pa.table({"edge": pa.nulls(edge_count), **columns})
    create_error = partial(create_line_error, "the graph", unit="edge")
    masks, weights = assign_splits(table, names, "the graph", create_error), None
    if edge_weight is not None:
        is_used = np.any(list(masks.values()), axis=0)
        weights = parse_weights(_convert_numbers(attributes[edge_weight]), is_used, create_error)
    return columns.get("relation"), masks, weights


def _get_node_names(
    g: Any, schema: Schema, names: Mapping[str, Sequence[str]] | Sequence[str] | None
) -> list[str]:
    if names is None:
        return get_entity_names(g) or create_numbered_names(schema)
    if isinstance(names, Mapping):
        for ntype, count in schema.node_counts.items():
            if len(names.get(ntype, ())) != count:
                raise InputError(f"`names` needs a name for each of the {count} {ntype!r} nodes")
        names = [name for ntype in schema.node_counts for name in names.get(ntype, ())]
    elif len(schema.node_counts) > 1:
        raise InputError("with several node types, `names` must be a dictionary by type")
    if len(names) != schema.num_entities:
        raise InputError(f"`names` must hold {schema.num_entities} different names, one per node")
    node_types = [ntype for ntype, count in schema.node_counts.items() for _ in range(count)]
    return qualify_shared_names([format_name(name) or str(name) for name in names], node_types)


def _convert_held_out_edges(edges: Any, g: Any, schema: Schema, split: str) -> Ids:
    import dgl

    try:
        if isinstance(edges, Mapping):
            edges = {g.to_canonical_etype(etype): endpoints for etype, endpoints in edges.items()}
        else:
            edges = {etype: edges.edges(etype=etype) for etype in edges.canonical_etypes}
        if unknown := set(edges) - set(schema.edge_types):
            raise InputError(f"{split} has the edge type {unknown.pop()}, which the graph lacks")
        ids = {etype: edges.get(etype, ([], [])) for etype in schema.edge_types}
        ids = {e: tuple(torch.as_tensor(x, dtype=g.idtype).cpu() for x in ids[e]) for e in ids}
        return get_homogeneous_triples(dgl.heterograph(ids, schema.node_counts, g.idtype), schema)
    except dgl.DGLError as error:
        raise InputError(f"the {split} edges do not fit the graph: {error}") from error


def _get_edge_features(g: Any, schema: Schema) -> dict[str, Any]:
    """Return the features with one number for each edge, as NumPy vectors in flat order.

    A feature that only some edge types have is NaN for the others.
    """
    features: dict[str, Any] = {}
    edge_count, start = g.num_edges(), 0
    for etype in schema.edge_types:
        rows = slice(start, start := start + g.num_edges(etype))
        for name, values in g.edges[etype].data.items():
            if name != "_ID" and values.shape[1:] in ((), (1,)):
                if name not in features:
                    features[name] = np.full(edge_count, np.nan)
                features[name][rows] = values.detach().cpu().double().flatten().numpy()
                if len(g.etypes) > 1 and _is_relation_name(name) and len(values.unique()) > 1:
                    message = "The feature %r of %s is not read (`relation` names one)."
                    log.warning(message, name, etype)
            elif _is_relation_name(name):
                log.warning("The edge feature %r is ignored: it has several numbers an edge.", name)
    return features


def _is_relation_name(name: str) -> bool:
    return name != "label" and bool(match_column_names([name], _EDGE_ROLES))


def _find_type_attributes(names: list[str]) -> list[str]:
    groups = find_named_columns(list(map(normalize_column_name, names)), "type")
    return [names[group[0]] for group in groups]


def _read_node_types(g: Any, schema: Schema) -> dict[str, int]:
    """Return the node counts by the types in a feature, as `dgl.to_homogeneous` stores them."""
    for name in _find_type_attributes(list(g.ndata) if len(g.ntypes) == 1 else [])[:1]:
        values = g.ndata[name].cpu().flatten()
        if normalize_column_name(name) in ("label", "class") or len(values.unique()) == 1:
            break
        if len(values) != g.num_nodes() or (values.diff() < 0).any() or values.min() < 0:
            message = (
                "The node types in the feature %r are ignored, since node ids are kept and these "
                "are not sorted by type. dgl.to_heterogeneous makes them the graph's node types."
            )
            log.warning(message, name)
            break
        node_types, counts = (part.tolist() for part in values.long().unique(return_counts=True))
        digit_count = len(str(node_types[-1]))  # Padding keeps their order when sorted as text.
        return {f"{t:0{digit_count}}": n for t, n in zip(node_types, counts, strict=True)}
    return schema.node_counts


def encode_dgl(
    g: Any,
    names: Mapping[str, Sequence[str]] | Sequence[str] | None,
    held_out: Mapping[str, Any],
    relation: str | None,
    edge_weight: str | None,
) -> tuple[EncodedGraph, Ids]:
    """Return the graph, and the flat edge id in `g` of each of its training triples."""
    require_edges(g)
    check_type_limits(len(g.ntypes), len(g.canonical_etypes))
    schema = Schema.from_graph(g)
    entities, triples = _get_node_names(g, schema, names), get_homogeneous_triples(g, schema)
    if names is not None:
        set_entity_names(g, entities)
    splits = {
        split: _convert_held_out_edges(edges, g, schema, split)
        for split, edges in held_out.items()
        if edges is not None
    }
    features, is_homogeneous = _get_edge_features(g, schema), len(schema.edge_types) == 1
    if relation is None and is_homogeneous:  # DGL's own names win over others.
        relation = next((name for name in ("etype", "_TYPE") if name in features), None)
    features = {
        name: values
        for name, values in features.items()
        if not any(name in (f"{n}_mask" for n in SPLIT_NAMES[split]) for split in splits)
    }
    relations, masks, weights = _read_edge_attributes(
        features, len(triples), relation, edge_weight, is_homogeneous
    )
    node_counts, relation_names = _read_node_types(g, schema), schema.relations
    if relations is not None and len(relations.dictionary) == 1 and schema.relations != ["_E"]:
        relations = None  # The name of a single edge type is preferred to its number.
    if relations is not None:
        if splits:
            raise InputError("with relations in a feature, give splits as test_mask and val_mask")
        triples[:, 1] = relations.indices.to_numpy()
        relation_names = relations.dictionary.to_pylist()
    split_weights = {
        split: np.append(weights[mask], np.ones(len(splits.get(split, ())), np.float32))
        for split, mask in masks.items()
        if weights is not None
    }
    splits = {
        split: np.concatenate([triples[mask], splits.get(split, triples[:0])])
        for split, mask in masks.items()
    }
    if relations is not None or node_counts != schema.node_counts:
        encoded = build_from_ids(entities, node_counts, relation_names, splits, split_weights)
    else:
        encoded = create_encoded_graph(entities, schema, splits, split_weights)
    edge_ids = np.flatnonzero(masks["train"])
    if len(encoded.splits["train"]) < len(edge_ids):
        keys = encoded.schema.compute_triple_keys(triples[edge_ids])
        edge_ids = edge_ids[np.sort(np.unique(keys, return_index=True)[1])]
    return encoded, edge_ids


def _find_relation_keys(keys: list[Any]) -> Any:
    """Return a multigraph's keys if they are relations, and None if they are edge ids."""
    if not keys or not all(isinstance(key, str) and not key.isdecimal() for key in keys):
        return None
    is_numbered = len(keys) >= 5 and all(any(map(str.isdigit, key)) for key in keys)
    is_unique = len(set(keys)) == len(keys) and (is_numbered or len(keys) >= 20)
    return None if is_unique else _encode_values(keys)


def _get_networkx_types(graph: Any, node_type: str | None) -> NodeTypeSpec:
    if node_type is None:
        header = sorted({k for data in graph.nodes.values() for k in data if isinstance(k, str)})
        candidates = _find_type_attributes(header) + ["bipartite"] * ("bipartite" in header)
        if not candidates:
            return None
        values = [format_name(value) for _, value in graph.nodes(data=candidates[0])]
        is_usual = normalize_column_name(candidates[0]).endswith(("type", "kind"))
        if candidates[0] != "type" and not (is_usual and all(values)):
            message = "The node attribute %r is not read as the node type (`node_type` names one)."
            log.warning(message, candidates[0])
            return None
        node_type = candidates[0]
    types = {str(node): format_name(value) for node, value in graph.nodes(data=node_type)}
    return NO_TYPES if set(types.values()) == {"entity"} else types


def encode_networkx(
    graph: Any, relation: str | None, node_type: str | None, edge_weight: str | None
) -> EncodedGraph:
    """An undirected edge becomes two triples. A `split` attribute holds an edge out."""
    names = [str(node) for node in graph]
    if len(set(names)) < len(names):
        raise InputError("two nodes have the same name when written as text")
    edges = list(graph.edges(data=True, **({"keys": True} if graph.is_multigraph() else {})))
    keys = [edge[2] for edge in edges if len(edge) == 4]
    header = sorted({name for edge in edges for name in edge[-1] if isinstance(name, str)})
    attributes = {name: [edge[-1].get(name) for edge in edges] for name in header}
    if relation == "key" and keys:
        attributes.setdefault("key", keys)
    relations, masks, weights = _read_edge_attributes(attributes, len(edges), relation, edge_weight)
    if relations is None and (relations := _find_relation_keys(keys)) is None:
        advice = ' Pass relation="key" if the multigraph\'s keys are relations.' * bool(keys)
        message = "The edges have no relation attribute: all of them get the relation %r.%s"
        log.warning(message, DEFAULT_RELATION, advice)
        relations = _encode_values([DEFAULT_RELATION] * len(edges))
    rows = [
        (str(edge[0]), label, str(edge[1]))
        for edge, label in zip(edges, relations.dictionary_decode().to_pylist(), strict=True)
    ]
    tables = {}
    for split, mask in masks.items():
        triples, edge_indices = [], list[int]()
        for index in np.flatnonzero(mask).tolist():
            head, label, tail = row = rows[index]
            if not label:
                raise InputError(f"the edge from {head!r} to {tail!r} lacks the relation attribute")
            triples += [row] if graph.is_directed() or head == tail else [row, row[::-1]]
            edge_indices += [index] * (len(triples) - len(edge_indices))
        tables[split] = _convert_rows(triples, ReadOptions(), split, TimeParser())
        if weights is not None:
            tables[split] = tables[split].append_column("weight", pa.array(weights[edge_indices]))
    return encode_tables(tables, _get_networkx_types(graph, node_type), names)
