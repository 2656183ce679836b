"""The user's own edge weights, and edge features carried between graphs with the same names."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from .homogeneous import has_feature, set_feature
from .schema import Ids

if TYPE_CHECKING:
    from .knowledge_graph import KnowledgeGraph

WEIGHT_FEATURES = ("pos_weight", "neg_weight")


def read_weight_features(g: Any) -> dict[str, Tensor]:
    """The weight features of a DGL graph, each with shape (edges, 2), in flat edge order.

    An edge type that lacks a feature gets ones.
    """
    features = {}
    for name in (name for name in WEIGHT_FEATURES if has_feature(g, name)):
        parts = []
        for etype in sorted(g.canonical_etypes):
            part = g.edges[etype].data.get(name, torch.ones(g.num_edges(etype)))
            if part.shape[1:] not in ((), (1,), (2,)):
                problem = f"must have shape (edges,) or (edges, 2), not {tuple(part.shape)}"
                raise InputError(f"the edge feature {name!r} {problem}")
            parts.append(torch.column_stack([part.detach().float().cpu()]).expand(-1, 2))
        features[name] = weights = torch.cat(parts)
        if not (weights.isfinite().all() and weights.min() >= 0 and weights.max() > 0):
            problem = "must be finite, non-negative and not all zero"
            raise InputError(f"the edge feature {name!r} {problem}")
    return features


def get_edge_weights(kg: KnowledgeGraph) -> dict[str, Tensor]:
    """The weight features of `kg.graph`. A DGL graph that was never built has none."""
    return read_weight_features(kg.graph) if "graph" in vars(kg) else {}


def compute_weights_hash(kg: KnowledgeGraph) -> str:
    """Identify the weight features of `kg.graph`; the empty string if it has none."""
    features, digest = get_edge_weights(kg), hashlib.sha256()
    for name, weights in features.items():
        digest.update(name.encode())
        digest.update(weights.numpy().tobytes())
    return digest.hexdigest()[:16] if features else ""


def map_edges(source: KnowledgeGraph, target: KnowledgeGraph) -> tuple[Ids, NDArray[np.bool_]]:
    """Find each edge of `target.graph`, or else its reverse, in `source.graph`.

    Returns:
        The flat edge ids in `source.graph`, and a mask of the edges that matched in reverse.
    """
    source_edges = source.train[source.edge_to_train_index]
    edges = source.remap_triples(target, target.train[target.edge_to_train_index])
    edge_ids = source.schema.find_triples(source_edges, edges)
    is_reversed = edge_ids < 0
    edge_ids[is_reversed] = source.schema.find_triples(source_edges, edges[is_reversed, ::-1])
    if missing_count := len(target.train) - int((edge_ids >= 0).sum()):
        problem = "training triples are not edges of kg.graph, so its features do not cover them"
        raise InputError(f"{missing_count:,} {problem}")
    return edge_ids, is_reversed


def copy_edge_weights(source: KnowledgeGraph, target: KnowledgeGraph) -> None:
    """Give the edges of `target.graph` their weights in `source.graph`, if that has any."""
    if features := get_edge_weights(source):
        edge_ids, is_reversed = map(torch.from_numpy, map_edges(source, target))
        for name, source_weights in features.items():
            weights = source_weights[edge_ids]
            # Predicting the tail of a reversed edge is predicting the head of the original.
            weights[is_reversed] = weights[is_reversed].flip(1)
            set_feature(target.graph, name, weights)


def copy_dgl_edge_weights(g: Any, kg: KnowledgeGraph, train_edge_ids: Ids) -> None:
    """Give `kg.graph` the weights of `g`. Each row of `kg.train` has its flat edge id in `g`."""
    for name, weights in read_weight_features(g).items():
        set_feature(kg.graph, name, weights[train_edge_ids[kg.edge_to_train_index]])
