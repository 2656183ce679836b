"""A bilinear model and its settings for the softmax loss, from the graph's statistics.

The constants were chosen by validation MRR on WN18RR and FB15k-237, and for small graphs on
CoDEx-S and a dense part of FB15k-237.
"""

import math
from typing import Any

from ..graph.knowledge_graph import KnowledgeGraph
from ..models import get_model_class
from .builder import PresetBuilder, clip

SOFTMAX_GAMMA = 0.0
_SPARSE_DEGREE, _DENSE_DEGREE = 5, 15
_MAX_RESCAL_RELATIONS = 32
"""RESCAL updates a matrix for each relation in a batch, which is too slow for more."""
_RELATION_PREDICTION_RANGE = range(32, 2000)
"""Predicting among fewer relations teaches little, and among more it takes most of the step."""


def is_large_and_sparse(kg: KnowledgeGraph) -> bool:
    """Whether the graph has many entities, and few edges for each and few relations."""
    builder = PresetBuilder(kg, {})
    is_sparse = builder.mean_degree < _SPARSE_DEGREE and kg.num_relations <= _MAX_RESCAL_RELATIONS
    return builder.relative_size == 1 and is_sparse


def is_suited_to_softmax(kg: KnowledgeGraph) -> bool:
    """Whether graphs like this one were predicted better than by RotatE with MIX."""
    return is_large_and_sparse(kg) or PresetBuilder(kg, {}).mean_degree >= _DENSE_DEGREE


def build_softmax_preset(
    kg: KnowledgeGraph, overrides: dict[str, Any], scale_factor: int
) -> dict[str, Any]:
    """`scale_factor` multiplies the dim and the negatives, and raises the steps a little more."""
    builder = PresetBuilder(kg, overrides)
    set_default, interpolate = builder.set_default, builder.interpolate_by_degree
    suits_rescal = kg.num_relations <= _MAX_RESCAL_RELATIONS and builder.mean_degree < _DENSE_DEGREE
    model = "RESCAL" if suits_rescal and not overrides.get("relation_prediction") else "ComplEx"
    model_class = get_model_class(set_default("model", model))
    has_matrices = model_class.has_relation_matrices
    target_dim = scale_factor * clip(math.sqrt(builder.num_triples), 64, 256)
    dim = builder.set_default_dim(target_dim, model_class.entity_parts)
    builder.set_default_steps(scale_factor ** (5 / 3) / 2, min_steps=2000 * scale_factor)

    set_default("loss", "softmax")
    set_default("reciprocal", True)
    set_default("precision", "bfloat16")
    set_default("gamma", SOFTMAX_GAMMA)
    negatives = scale_factor * (512 if has_matrices else 1024)
    has_few_candidates = builder.max_candidates <= negatives
    scores_all = set_default("negatives", negatives) == negatives and has_few_candidates
    set_default("negative_mode", "all" if scores_all else "shared")
    builder.set_default_nearby_negatives(round(interpolate(4, 0)))
    set_default("gradient_samples", 16 * scale_factor)
    set_default("lr", 0.02 * min(1.0, 256 / dim) ** 0.4)
    is_dura = set_default("regularize", "dura" if has_matrices else "n3") == "dura"
    # Among few candidates a fact gains less from being learned, so the penalty must cost less.
    regularization = interpolate(0.15 if is_dura else 0.08, 0.05)
    set_default("regularization", builder.relative_size**0.6 * regularization)
    if model_class.predicts_relations() and kg.num_relations in _RELATION_PREDICTION_RANGE:
        set_default(
            "relation_prediction",
            scale_factor**builder.relative_size * min(2.0, (kg.num_relations / 160) ** 2),
        )
    set_default("subsampling", "none")
    return builder.build_settings()
