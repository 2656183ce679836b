"""The weights that a run trains with: subsampling, times the weight of each triple."""

import hashlib
import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..graph.edge_features import (
    WEIGHT_FEATURES,
    compute_weights_hash,
    copy_edge_weights,
    map_edges,
)
from ..graph.homogeneous import get_feature, set_feature
from ..graph.knowledge_graph import KnowledgeGraph
from ..settings import Settings
from ..subsampling.weights import create_weighted_view

log = logging.getLogger(__name__)


def build_weighted_graph(kg: KnowledgeGraph, settings: Settings, sub_scores: Tensor | None) -> Any:
    """Return a view of `kg.graph` with "pos_weight" and "neg_weight"."""
    if settings.has_weight_function:  # `kg.graph` has the features that it wrote.
        settings = replace(settings, subsampling="none")
    g = create_weighted_view(kg.graph, settings, sub_scores)
    if kg.triple_weights:
        factors = torch.from_numpy(kg.triple_weights["train"][kg.edge_to_train_index])
        for name in WEIGHT_FEATURES:
            set_feature(g, name, get_feature(g, name) * factors[:, None])
    return g


def drop_zero_weight_triples(kg: KnowledgeGraph) -> KnowledgeGraph:
    """Remove the training triples of weight 0.

    Weighting their loss by 0 would not be enough: they would still be counted, penalised, walked
    and exempt from being negatives.
    """
    if not kg.triple_weights or (is_kept := kg.triple_weights["train"] > 0).all():
        return kg
    log.warning(f"Left out {len(kg.train) - is_kept.sum():,} training triples of weight 0.")
    reduced_kg = kg.replace_splits(kg.splits | {"train": kg.train[is_kept]})
    copy_edge_weights(kg, reduced_kg)
    return reduced_kg


def restore_zero_weight_edges(kg: KnowledgeGraph, reduced_kg: KnowledgeGraph, g: Any) -> Any:
    """Return a view of `kg.graph` with the weights of `g`, a view of `reduced_kg.graph`, or 0."""
    if len(reduced_kg.train) == len(kg.train):
        return g
    view, edge_ids = kg.graph.local_var(), torch.from_numpy(map_edges(kg, reduced_kg)[0])
    for name in WEIGHT_FEATURES:
        weights = torch.zeros(len(kg.train), 2).index_copy_(0, edge_ids, get_feature(g, name))
        set_feature(view, name, weights)
    return view


def compute_edge_weights_hash(kg: KnowledgeGraph) -> str:
    """Identify the weight features and the triples' weights; empty if `kg` has neither."""
    features_hash = compute_weights_hash(kg)
    if not kg.triple_weights:
        return features_hash
    content = features_hash.encode() + kg.triple_weights["train"].tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
