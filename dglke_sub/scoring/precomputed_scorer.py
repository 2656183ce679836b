"""A score for each triple of a graph, looked up by name."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..graph.homogeneous import create_numbered_names, get_entity_names, get_homogeneous_triples
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Schema


@dataclass(eq=False, repr=False)
class ScoredTriples:
    kg: KnowledgeGraph
    scores: Tensor
    """One for each row of `kg.concatenate_splits()`."""

    def get_edge_scores(self, g: Any) -> Tensor:
        """The scores of a DGL graph's edges, in their flat order."""
        schema, kg = Schema.from_graph(g), self.kg
        other = KnowledgeGraph(get_entity_names(g) or create_numbered_names(schema), schema, {})
        edges = get_homogeneous_triples(g, schema)
        rows = kg.schema.find_triples(kg.concatenate_splits(), kg.remap_triples(other, edges))
        if missing_count := len(edges) - int((rows >= 0).sum()):
            raise InputError(
                f"the sub-model comes from another graph: it lacks {missing_count:,} of the edges"
            )
        return self.scores[rows]
