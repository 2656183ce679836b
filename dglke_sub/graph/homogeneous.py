"""A DGL heterograph as flat arrays. Edges are numbered edge type by edge type, in sorted order."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .schema import EdgeType, Ids, Schema

NAMES_ATTRIBUTE = "entity_names"
"""The attribute in which a DGL graph carries the names of its nodes, type by type."""
NAME_INDEX_FEATURE = "_name_index"
"""The node feature that holds 1 + a node's index in `NAMES_ATTRIBUTE`.

DGL copies the attribute unchanged, but it renumbers features with their nodes, and fills those of
an added node with 0.
"""


def get_homogeneous_endpoints(g: Any, schema: Schema, etype: EdgeType) -> tuple[Ids, Ids]:
    """The heads and the tails of one edge type."""
    heads, tails = (nodes.cpu().long().numpy() for nodes in g.edges(etype=etype))
    return heads + schema.node_slices[etype[0]].start, tails + schema.node_slices[etype[2]].start


def get_homogeneous_triples(g: Any, schema: Schema) -> Ids:
    """One (head, relation, tail) row for each edge."""
    triples = np.empty((g.num_edges(), 3), np.int64)
    start = 0
    for etype in schema.edge_types:
        rows = triples[start : start + g.num_edges(etype)]
        rows[:, 0], rows[:, 2] = get_homogeneous_endpoints(g, schema, etype)
        rows[:, 1] = schema.relation_ids[etype[1]]
        start += len(rows)
    return triples


def has_feature(g: Any, name: str) -> bool:
    return any(name in g.edges[etype].data for etype in g.canonical_etypes)


def get_feature(g: Any, name: str) -> Tensor:
    parts = []
    for etype in sorted(g.canonical_etypes):
        if name in (data := g.edges[etype].data):
            parts.append(data[name])
        elif g.num_edges(etype):
            raise InputError(f"the edges of {etype} have no feature {name!r}")
    return torch.cat(parts)


def set_feature(g: Any, name: str, values: Tensor) -> None:
    """Store views of `values`."""
    parts = values.to(g.device).split([g.num_edges(etype) for etype in sorted(g.canonical_etypes)])
    for etype, part in zip(sorted(g.canonical_etypes), parts, strict=True):
        g.edges[etype].data[name] = part


def require_edges(g: Any) -> None:
    if not hasattr(g, "canonical_etypes"):
        raise InputError(f"expected a DGL graph, such as `kg.graph`, not a {type(g).__name__}")
    if not g.num_edges():
        raise InputError("the graph is empty: it has no edges")


def create_numbered_names(schema: Schema) -> list[str]:
    """The names of a graph that has none: `7`, or `drug::7` where there are several types."""
    has_types = len(schema.node_counts) > 1
    return [
        f"{ntype}::{i}" if has_types else str(i)
        for ntype, count in schema.node_counts.items()
        for i in range(count)
    ]


def set_entity_names(g: Any, names: list[str]) -> None:
    """Attach one name to each node of `g`, in flat order."""
    setattr(g, NAMES_ATTRIBUTE, names)
    for ntype, nodes in Schema.from_graph(g).node_slices.items():
        indices = torch.arange(nodes.start + 1, nodes.stop + 1, device=g.device)
        g.nodes[ntype].data[NAME_INDEX_FEATURE] = indices


def get_name_indices(g: Any) -> Tensor:
    """Each node's flat id at the time of `set_entity_names`; -1 for a node added since.

    A graph without `NAME_INDEX_FEATURE` is taken to have kept its numbering.
    """
    parts = [
        g.nodes[ntype].data[NAME_INDEX_FEATURE].cpu().long() - 1
        if NAME_INDEX_FEATURE in g.nodes[ntype].data
        else torch.arange(nodes.start, nodes.stop)
        for ntype, nodes in Schema.from_graph(g).node_slices.items()
    ]
    return torch.cat(parts)


def get_entity_names(g: Any) -> list[str] | None:
    """The name of each node of `g` in flat order, or None unless every node has one."""
    names: list[str] | None = getattr(g, NAMES_ATTRIBUTE, None)
    if names is None:
        return None
    indices = get_name_indices(g)
    if torch.equal(indices, torch.arange(len(names))):
        return names
    is_tracked = all(NAME_INDEX_FEATURE in g.nodes[ntype].data for ntype in g.ntypes)
    if not is_tracked or ((indices < 0) | (indices >= len(names))).any():
        return None
    return [names[index] for index in indices.tolist()]


def get_checked_entity_names(g: Any) -> list[str] | None:
    """`get_entity_names`, with None only for a graph whose node ids still identify its nodes.

    Raises:
        InputError: Nodes were added or renumbered, and the names did not follow them.
    """
    names = get_entity_names(g)
    if names is None and (
        hasattr(g, NAMES_ATTRIBUTE)
        or not torch.equal(get_name_indices(g), torch.arange(g.num_nodes()))
    ):
        raise InputError(
            "the graph has nodes without names, because nodes were added or renumbered after it "
            "was named; name all of them with KnowledgeGraph.from_dgl(g, names)"
        )
    return names
