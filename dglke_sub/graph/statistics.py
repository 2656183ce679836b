"""Statistics of a graph: sizes, sparsity, components and leaks."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse

from ..sides import SIDES
from .inverse_relations import InverseEdgeIndex
from .knowledge_graph import KnowledgeGraph

_MANY_ANSWERS_THRESHOLD = 1.5
"""Answers per query from which a side counts as "many" (Bordes et al. 2013)."""


def _count_reverse_leakage(kg: KnowledgeGraph) -> dict[str, dict[str, int]]:
    """Count held-out (h, r, t) with (t, s, h) in training: for any s, and for r's inverses."""
    index, leaks = InverseEdgeIndex(kg.train, kg.schema), {}
    inverses = index.find_inverse_relations()
    for split in ("valid", "test"):
        reverse_relations = index.find_reverse_relations(kg.splits[split])
        through_inverse = reverse_relations.multiply(inverses[kg.splits[split][:, 1]])
        leaks[split] = {
            "reversed_in_train": int(np.count_nonzero(reverse_relations.sum(axis=1))),
            "inverse_in_train": int(np.count_nonzero(through_inverse.sum(axis=1))),
        }
    return leaks


def _count_components(kg: KnowledgeGraph) -> dict[str, int]:
    endpoints = kg.train[:, 0], kg.train[:, 2]
    adjacency = sparse.coo_array((np.ones(len(kg.train), bool), endpoints), (kg.num_entities,) * 2)
    count, labels = sparse.csgraph.connected_components(adjacency, directed=False)
    return {"components": int(count), "largest_component": int(np.bincount(labels).max())}


def inspect(kg: KnowledgeGraph) -> dict[str, Any]:
    """Describe a graph. Sparsity, cardinality and components are those of its training triples."""
    sizes = {s: np.bincount(t[:, 1], minlength=kg.num_relations) for s, t in kg.splits.items()}
    queries = [
        np.unique(kg.schema.compute_query_keys(kg.train, side), return_counts=True)
        for side in SIDES
    ]
    answers = np.concatenate([counts for _, counts in queries])
    tails, heads = (
        sizes["train"]
        / np.maximum(1, np.bincount(keys % kg.num_relations, minlength=kg.num_relations))
        for keys, _ in queries
    )
    per_relation = {
        name: {
            **{split: int(counts[r]) for split, counts in sizes.items()},
            "tails_per_head": round(float(tails[r]), 2),
            "heads_per_tail": round(float(heads[r]), 2),
            "cardinality": "-".join(
                "N" if means[r] >= _MANY_ANSWERS_THRESHOLD else "1" for means in (heads, tails)
            ),
        }
        for r, name in enumerate(kg.relations)
    }
    keys = np.sort(kg.schema.compute_triple_keys(kg.concatenate_splits()))
    return {
        "entities": kg.num_entities,
        "relations": kg.num_relations,
        "triples": 1 + int(np.count_nonzero(np.diff(keys))),
        **{split: len(triples) for split, triples in kg.splits.items()},
        "mean_degree": 2 * len(kg.train) / kg.num_entities,
        "queries": len(answers),
        "queries_seen_once": float((answers == 1).mean()),
        **_count_components(kg),
        "node_types": dict(kg.schema.node_counts),
        "cardinalities": dict(Counter(record["cardinality"] for record in per_relation.values())),
        "held_out": {
            split: kg.count_leakage(kg.splits[split]) | leaks
            for split, leaks in _count_reverse_leakage(kg).items()
        },
        "per_relation": per_relation,
    }
