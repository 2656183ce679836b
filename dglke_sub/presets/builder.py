"""What the presets share: a graph's statistics, and settings filled in one by one."""

import math
from typing import Any

from ..graph.knowledge_graph import KnowledgeGraph

_MAX_TABLE_FLOATS = 1 << 29
"""2 GB. Past this, more entities mean a smaller dim."""
_LARGE_GRAPH_ENTITIES = 14_000


def clip(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))


def round_to_multiple(value: float, unit: int) -> int:
    return unit * max(1, round(value / unit))


class PresetBuilder:
    """Fills in the settings that `overrides` lacks. Each default may depend on earlier values."""

    def __init__(self, kg: KnowledgeGraph, overrides: dict[str, Any]) -> None:
        self.num_triples, self.num_entities = len(kg.train), kg.num_entities
        self.mean_degree, self.values = 2 * self.num_triples / self.num_entities, dict(overrides)
        self.relative_size = min(1.0, self.num_entities / _LARGE_GRAPH_ENTITIES)
        """1 for a large graph, and in proportion to the entities for a smaller one."""
        self.max_candidates = max(int(sets.type_starts.max()) for sets in kg.schema.candidate_sets)
        """The most entities that can answer a query. Further negatives would only repeat them."""

    def set_default(self, name: str, value: Any) -> Any:
        rounded = float(f"{value:.3g}") if isinstance(value, float) else value
        return self.values.setdefault(name, rounded)

    def interpolate_by_degree(self, sparse: float, dense: float) -> float:
        """`sparse` up to a mean degree of 4, and `dense` from 40."""
        return sparse + (dense - sparse) * clip(math.log10(self.mean_degree / 4), 0, 1)

    def set_default_dim(self, target_dim: float, entity_parts: int) -> int:
        max_dim = _MAX_TABLE_FLOATS / (self.num_entities * entity_parts)
        return int(self.set_default("dim", round_to_multiple(min(target_dim, max_dim), 64)))

    def set_default_steps(self, scale: float, min_steps: int = 1000) -> int:
        """`scale` multiplies the number of examples. Only a tiny graph gets under `min_steps`."""
        triples = self.num_triples
        batch_size = min(triples, self.set_default("batch_size", 512 if triples < 50_000 else 1024))
        examples = min(scale * (150 * self.num_entities + 25 * triples), max(30e6, 4 * triples))
        steps = round_to_multiple(max(examples / batch_size, min(min_steps, 200 + triples)), 100)
        return int(self.set_default("steps", steps))

    def set_default_nearby_negatives(self, count: int) -> None:
        # Where a walk reaches most of the graph, its end is no harder than any other negative.
        is_dense = self.mean_degree > self.num_entities / 4
        scores_all = self.values.get("negative_mode") == "all"
        self.set_default("nearby_negatives", 0 if is_dense or scores_all else count)

    def build_settings(self) -> dict[str, Any]:
        """Add the defaults that both losses share, and return all values."""
        steps = self.values["steps"]
        self.set_default("optimizer", "lean")
        # On a large, dense graph, MIX gains by tempering CBS with almost uniform weights.
        mix_alpha = round(self.interpolate_by_degree(0.5, 0.5 - 0.4 * self.relative_size), 1)
        self.set_default("alpha", 0.5 if self.values["subsampling"] == "mbs" else mix_alpha)
        self.set_default("sub_dim", min(64, self.values["dim"]))
        self.set_default("sub_steps", max(1, steps // 5))
        self.set_default("validate_every", max(1, steps // 4))
        self.set_default("validation_triples", 5000)
        self.set_default("validation_candidates", 50_000 if self.num_entities > 200_000 else 0)
        self.set_default("checkpoint_every", int(clip(steps // 4, 1000, 10_000)))
        return self.values
