"""Settings for negative sampling, from the graph's size and mean degree and never its identity.

The constants were chosen by validation MRR on WN18RR, FB15k-237 and UMLS, and HAKE's learning rate
on small graphs also on CoDEx-S.
"""

import math
from typing import Any

from ..graph.knowledge_graph import KnowledgeGraph
from ..models import get_model_class
from .builder import PresetBuilder, clip, round_to_multiple


def build_negative_sampling_preset(
    kg: KnowledgeGraph, overrides: dict[str, Any], scale_factor: int
) -> dict[str, Any]:
    """`scale_factor` multiplies the dim."""
    builder = PresetBuilder(kg, overrides)
    set_default, interpolate = builder.set_default, builder.interpolate_by_degree
    model_class = get_model_class(set_default("model", "RotatE"))
    max_dim = 512 / model_class.entity_parts if model_class.is_bilinear() else 768
    target_dim = clip(interpolate(0.85, 1.5) * math.sqrt(builder.num_triples), 128, max_dim)
    dim = builder.set_default_dim(scale_factor * target_dim, model_class.entity_parts)
    steps = builder.set_default_steps(1)
    negatives = min(2 ** interpolate(8, 10), builder.max_candidates)
    set_default("negatives", round_to_multiple(negatives, 64))
    builder.set_default_nearby_negatives(round(interpolate(2, 1)))
    set_default("subsampling", "mix")

    if model_class.is_bilinear():
        set_default("gradient_samples", 32)
        set_default("regularization", interpolate(0.01, 0.005))
        set_default("lr", interpolate(0.025, 0.015))
        set_default("mix", 0.3)
    else:
        lr_scale = (128 / dim) ** interpolate(0.6, 1) * (5000 / max(steps, 1000)) ** 0.25
        lr_scale *= max(model_class.preset_min_lr_scale, builder.relative_size)
        set_default("gradient_samples", 16)
        set_default("gamma", interpolate(*model_class.preset_gamma))
        set_default("temperature", interpolate(0.5, 1))
        set_default("lr", interpolate(*model_class.preset_lr) * lr_scale)
        set_default("mix", interpolate(0.5, 0.7))
    set_default("phase_weight", 1.0)
    set_default("modulus_weight", 3.5)
    return builder.build_settings()
