"""A model is a query and a distance."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from ..errors import InputError, create_unknown_name_error
from ..kernels.autograd import gather_rows
from ..kernels.distances import DOT, Distance
from ..kernels.pairwise import GradientBuffer, IndexedRows
from ..sides import TAIL
from .batch_scores import allow_indexed_rows, build_batch_queries, score_batch_queries
from .embeddings import EntityShard, create_embedding_table
from .registry import check_options, register_model

if TYPE_CHECKING:
    from ..sampling.batch import Batch

_RENAMED_MEMBERS = {
    "finish": "convert_to_scores",
    "fold": "build_indexed_queries",
    "queries": "build_queries",
    "relation_form": "transform_relations",
    "relation_rate": "relation_lr_scale",
    "relation_width": "get_relation_embedding_dim",
    "score": "score_embeddings",
    "vectors": "get_similarity_vectors",
}
"""Members of `Model` in version 0.2. An override under the old name would never be called."""


class Model(nn.Module):
    """Combines an entity and a relation into a query, and compares the query with candidates.

    A subclass sets `distance` and defines `query`. That one definition trains, ranks, predicts
    and serves as a DGL message function. The other overridable methods are `transform_relations`,
    `build_indexed_queries`, `pair`, `convert_to_scores` and `get_similarity_vectors`.

    Args:
        relations: The relations' names, such as a DGL graph's `etypes`.
        dim: The length of each part of an embedding.
        entities: The entities' names, or their number; 0 if an encoder supplies the embeddings.
        gamma: The margin. Embeddings start uniform in ±(gamma + 2) / dim.
    """

    distance: Distance
    entity_parts: ClassVar[int] = 1
    """An entity's embedding has length `entity_parts * dim`."""
    relation_parts: ClassVar[int] = 1
    """A relation's embedding has length `relation_parts * dim`."""
    relation_lr_scale: ClassVar[float] = 1.0
    """Multiplies the learning rate of the relations."""
    options: ClassVar[tuple[str, ...]] = ()
    """Further built-in settings that the constructor takes. Make other values class attributes."""

    # Hints for the presets. A pair has the values for a sparse and for a dense graph.
    preset_gamma: ClassVar[tuple[float, float]] = (5.5, 9.0)
    """The margin of a model whose distance is not `DOT`."""
    preset_lr: ClassVar[tuple[float, float]] = (0.005, 0.0035)
    """The learning rate of such a model, at dim 128 and 5,000 steps."""
    preset_min_lr_scale: ClassVar[float] = 1.0
    """On a small graph, `preset_lr` falls with the number of entities, down to this factor."""
    has_relation_matrices: ClassVar[bool] = False
    """Selects the softmax loss, with the DURA regularizer and fewer negatives."""
    paper_name: ClassVar[str | None] = None
    """The model whose published settings `preset="paper"` uses."""

    def __init_subclass__(cls) -> None:
        for old_name, new_name in _RENAMED_MEMBERS.items():
            if hasattr(cls, old_name):
                raise TypeError(
                    f"{cls.__qualname__} defines {old_name}, but Model.{old_name} is now "
                    f"Model.{new_name}; rename the override"
                )
        check_options(cls.__name__, cls.options)
        register_model(cls)

    def __init__(
        self,
        relations: Sequence[str],
        dim: int,
        entities: Sequence[str] | int | EntityShard = 0,
        gamma: float = 6.0,
    ) -> None:
        super().__init__()
        self.relation_ids = {name: i for i, name in enumerate(sorted(set(relations)))}
        self.entity_names = None if isinstance(entities, int | EntityShard) else entities
        self.dim, self.gamma, self.rho = dim, gamma, (gamma + 2) / dim
        if not isinstance(entities, EntityShard):
            entities = EntityShard(entities if isinstance(entities, int) else len(entities))
        self.num_entities = entities.num_entities
        self.distributed_context = entities.distributed_context
        self.entity_embedding = create_embedding_table(
            self.num_entities, self.entity_parts * dim, self.rho, self.distributed_context
        )
        self.relation_embedding = create_embedding_table(
            len(self.relation_ids), self.get_relation_embedding_dim(dim), self.rho
        )

    def query(self, anchor: Tensor, relation: Tensor, side: int) -> Tensor:
        """Build the vectors that `distance` compares with the candidates on `side`.

        Args:
            anchor: The known entities' embeddings, shape (..., entity_parts * dim).
            relation: The output of `transform_relations` for each anchor.
        """
        raise NotImplementedError

    def transform_relations(self, relation: Tensor, side: int) -> Tensor:
        """Compute the part of `query` that needs no entity, once for each relation in a batch."""
        return relation

    @allow_indexed_rows
    def build_indexed_queries(
        self, anchors: Tensor, representations: Tensor, relation_index: Tensor, side: int
    ) -> Tensor:
        """Call `query` with `representations[relation_index]`, the transformed relations.

        Override this to avoid materialising that tensor, as RESCAL does.
        """
        if isinstance(anchors, IndexedRows):
            return self.query(anchors, IndexedRows(representations, relation_index), side)
        if relation_index.dim() == 1:
            return self.query(anchors, gather_rows(representations, relation_index), side)
        return self.query(anchors, representations[relation_index], side)

    def pair(self, anchor: Tensor, answer: Tensor) -> Tensor:
        """Optional: vectors whose dot product with a transformed relation is the triple's score."""
        raise NotImplementedError

    def convert_to_scores(self, terms: Tensor) -> Tensor:
        """Turn the terms of `distance` into scores. Higher means more plausible."""
        return terms.squeeze(0) if self.distance is DOT else self.gamma - terms.squeeze(0)

    def get_similarity_vectors(self, entities: Tensor) -> Tensor:
        """Map entity embeddings to vectors whose cosine measures the entities' similarity."""
        return entities

    @classmethod
    def get_relation_embedding_dim(cls, dim: int) -> int:
        """Return the length of a relation's embedding."""
        return cls.relation_parts * dim

    @classmethod
    def is_bilinear(cls) -> bool:
        """Whether `distance` is `DOT`."""
        return getattr(cls, "distance", None) is DOT

    @classmethod
    def predicts_relations(cls) -> bool:
        """Whether the class defines `pair`, which `relation_prediction` needs."""
        return cls.pair is not Model.pair

    @property
    def reciprocal(self) -> bool:
        """Whether `add_reciprocals` was called."""
        return len(self.relation_embedding) > len(self.relation_ids)

    def add_reciprocals(self) -> None:
        """Predict heads as the tails of reciprocal relations, whose rows follow the relations'."""
        if not self.reciprocal:
            self.relation_embedding = nn.Parameter(self.relation_embedding.detach().repeat(2, 1))

    def map_to_reciprocal_ids(self, relations: Tensor, side: int) -> tuple[Tensor, int]:
        """Return the rows of `relation_embedding`, and the side, that score these relation ids."""
        if side == TAIL or not self.reciprocal:
            return relations, side
        return relations + len(self.relation_ids), TAIL

    def build_queries(self, anchors: Tensor, relations: Tensor, side: int) -> Tensor:
        """Build query vectors from entity embeddings and relation ids."""
        relations, side = self.map_to_reciprocal_ids(relations, side)
        unique_relations, relation_index = relations.unique(return_inverse=True)
        representations = self.transform_relations(self.relation_embedding[unique_relations], side)
        return self.build_indexed_queries(anchors, representations, relation_index, side)

    def score_embeddings(
        self, heads: Tensor, relations: Tensor, tails: Tensor, side: int = TAIL
    ) -> Tensor:
        """Score triples from entity embeddings and relation ids, in plain torch."""
        anchors, answers = (heads, tails) if side == TAIL else (tails, heads)
        queries = self.build_queries(anchors, relations, side)
        return self.convert_to_scores(self.distance.compute_terms(queries, answers))

    def edge_score(
        self, etype: str | tuple[str, str, str], feature: str = "h", out: str = "score"
    ) -> Callable[[Any], dict[str, Tensor]]:
        """Return the message function for `g.apply_edges(..., etype=etype)`."""
        name = etype if isinstance(etype, str) else etype[1]
        if name not in self.relation_ids:
            raise create_unknown_name_error("relation", name, self.relation_ids)

        def compute_message(edges: Any) -> dict[str, Tensor]:
            heads, tails = edges.src[feature], edges.dst[feature]
            relation = self.relation_embedding[self.relation_ids[name], None]
            representation = self.transform_relations(relation, TAIL)
            relation_index = heads.new_zeros(len(heads), dtype=torch.long)
            queries = self.build_indexed_queries(heads, representation, relation_index, TAIL)
            return {out: self.convert_to_scores(self.distance.compute_terms(queries, tails))}

        return compute_message

    def forward(
        self,
        batch: Batch,
        entities: Tensor | Mapping[str, Tensor] | None = None,
        relations: Tensor | None = None,
        entity_gradient: GradientBuffer | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Score a batch on the fused kernels: positives (batch,) and negatives (batch, n).

        `entities` (by node type, or flat) and `relations` replace the model's own tables. With
        `entity_gradient`, the backward pass accumulates into that buffer.
        """
        if isinstance(entities, Mapping):
            entities = torch.cat([entities[ntype] for ntype in sorted(entities)])
        entities = self.entity_embedding if entities is None else entities
        relations = self.relation_embedding if relations is None else relations
        embedding_dim = self.entity_parts * self.dim
        if entities.shape[1] != embedding_dim or len(entities) < batch.num_entities:
            raise InputError(
                f"expected {batch.num_entities} entities of width {embedding_dim}, "
                f"but got {tuple(entities.shape)}"
            )
        queries = build_batch_queries(self, batch, entities, relations, entity_gradient)
        return score_batch_queries(self, batch, queries, entities, entity_gradient)
