"""Matching entities and relations between graphs by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from .homogeneous import create_numbered_names, get_checked_entity_names
from .schema import Ids, Schema


def map_ids(
    source_names: Sequence[Any],
    target_names: Sequence[Any],
    schemas: tuple[Schema, Schema] | None = None,
) -> Ids:
    """Return the index in `target_names` of each of `source_names`, or -1.

    Args:
        schemas: The source's and the target's, if the names are those of their entities. A graph
            writes `Type::name` only while another type shares `name`, so with `schemas` the two
            spellings match within a node type.
    """
    if list(source_names) == list(target_names):
        return np.arange(len(source_names))
    target_ids = dict(zip(target_names, range(len(target_names)), strict=True))
    ids = np.array([target_ids.get(name, -1) for name in source_names], np.int64)
    if schemas is None:
        return ids
    for node_type, nodes in schemas[0].node_slices.items():
        prefix, target_nodes = f"{node_type}::", schemas[1].node_slices.get(node_type, slice(0, 0))
        for entity in (np.flatnonzero(ids[nodes] < 0) + nodes.start).tolist():
            name = source_names[entity].removeprefix(prefix)
            match = target_ids.get(name, -1)
            has_type = target_nodes.start <= match < target_nodes.stop
            ids[entity] = target_ids.get(prefix + name, match if has_type else -1)
    return ids


def map_node_ids(
    g: Any, target_names: Sequence[str] | int, target_schema: Schema | None = None
) -> Ids:
    """Return the index in `target_names` of each node of the DGL graph `g`, or -1.

    `target_names` may be the number of unnamed entities, which then match the nodes by id.
    """
    names, schema = get_checked_entity_names(g), Schema.from_graph(g)
    if isinstance(target_names, int):
        if target_names != g.num_nodes():
            raise InputError(
                f"the model has {target_names:,} unnamed entities, "
                f"but the graph has {g.num_nodes():,} nodes"
            )
        return np.arange(target_names)
    source_names = create_numbered_names(schema) if names is None else names
    if names is None and source_names != list(target_names):
        raise InputError(
            "the graph's nodes have no names to match with the run's entities; "
            "use KnowledgeGraph.from_dgl(g, names).graph"
        )
    return map_ids(source_names, target_names, (schema, target_schema) if target_schema else None)
