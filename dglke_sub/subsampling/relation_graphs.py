"""One small DGL graph for each relation. Its nodes are the queries that the relation answers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor

from ..graph.homogeneous import get_homogeneous_endpoints
from ..graph.schema import EdgeType, Schema


def build_relation_graphs(g: Any) -> Iterator[tuple[Tensor | slice, Any]]:
    """Yield the flat ids of each relation's edges, and those edges as a bipartite graph.

    A relation spans every edge type with its name. The graph is compacted, since asking `g`
    itself for degrees would build an index of relations times entities.
    """
    schema = Schema.from_graph(g)
    spans: dict[str, dict[EdgeType, tuple[int, int]]] = defaultdict(dict)
    start = 0
    for etype in filter(g.num_edges, schema.edge_types):
        spans[etype[1]][etype] = start, (start := start + g.num_edges(etype))
    edge_of_node = np.empty(schema.num_entities, np.int32 if start < 2**31 else np.int64)
    for relation_spans in spans.values():
        endpoints = [get_homogeneous_endpoints(g, schema, etype) for etype in relation_spans]
        compact_endpoints = []
        for nodes in map(np.concatenate, zip(*endpoints, strict=True)):
            # A node takes the index of one of its edges, which is compact and needs no sort.
            edge_of_node[nodes] = np.arange(len(nodes), dtype=edge_of_node.dtype)
            compact_endpoints.append(torch.from_numpy(edge_of_node[nodes]).long())
        del endpoints
        bounds, counts = [*relation_spans.values()], dict.fromkeys(("head", "tail"), len(nodes))
        eids = torch.cat([torch.arange(*b) for b in bounds]) if bounds[1:] else slice(*bounds[0])
        yield eids, dgl.heterograph({("head", "relation", "tail"): (*compact_endpoints,)}, counts)
