"""How often each query occurs in training."""

from typing import Any

import torch

from ..graph.homogeneous import require_edges, set_feature
from .relation_graphs import build_relation_graphs


def add_counts(g: Any) -> None:
    """Store the edge feature "count", with shape (edges, 2).

    For an edge (h, r, t), column 0 counts the answers to (h, r, ?), which is h's out-degree in
    relation r. Column 1 counts those to (?, r, t), which is t's in-degree.
    """
    require_edges(g)
    counts = torch.empty(g.num_edges(), 2, dtype=torch.int64)
    for eids, relation in build_relation_graphs(g):
        heads, tails = relation.edges()
        counts[eids] = torch.stack([relation.out_degrees()[heads], relation.in_degrees()[tails]], 1)
    set_feature(g, "count", counts)
