"""A `Model` as a `Scorer`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from ..graph.homogeneous import get_checked_entity_names
from ..graph.id_mapping import map_node_ids
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids, Schema
from ..kernels import TORCH_BACKEND, get_backend
from ..kernels.distances import DOT
from ..kernels.pairwise import Pools
from ..models import Model
from ..models.embeddings import lookup_embeddings
from ..runtime.process_group import DistributedContext
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN
from .protocol import ScoreBlock, Scorer

# On a CPU a block or chunk must fit in the cache. On a GPU it must amortise the kernel launches.
_CPU_BLOCK_LIMITS, _GPU_BLOCK_LIMITS = (1 << 23, 256), (1 << 26, 4096)
"""The maximum number of distance terms and of queries in a block."""
_CPU_CHUNK_FLOATS, _GPU_CHUNK_FLOATS = 1 << 18, 1 << 24
"""The size of the anchor embeddings in a chunk of triples."""
_MIN_ELEMENTS_FOR_JIT = 1 << 26
"""Below this many queries times table elements, torch finishes before Numba has loaded."""
_MAX_UNCOUNTED_ELEMENTS = 1 << 18
"""With a table up to this size, a query takes torch little longer than a loaded kernel."""
_MAX_MATMUL_QUERIES = 128
"""Up to this many predictions, a product on a view of the table beats packing it for a kernel."""

_torch_element_count = 0


def _needs_jit(table: Tensor, num_predictions: int) -> bool:
    """Predictions use torch until the process has spent on them what loading Numba costs."""
    global _torch_element_count
    element_count = num_predictions * table.numel()
    if table.numel() > _MAX_UNCOUNTED_ELEMENTS:
        element_count = _torch_element_count = _torch_element_count + element_count
    return not num_predictions or element_count >= _MIN_ELEMENTS_FOR_JIT


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """Scores with the current parameters of `model`.

    If the entity table is sharded, every rank must make the same calls, and a block has only the
    candidates of the local shard.
    """

    model: Model
    schema: Schema
    candidate_mask: NDArray[np.bool_] | None = None
    """The entities to score as candidates; None for all."""

    @property
    def distributed_context(self) -> DistributedContext:
        return self.model.distributed_context

    @property
    def score_device(self) -> torch.device:
        return self.model.entity_embedding.device

    def _lookup_entities(self, ids: Tensor) -> Tensor:
        return lookup_embeddings(self.model.entity_embedding, ids, self.distributed_context)

    def _compute_distance_terms(self, vectors: Tensor, rows: Ids, num_predictions: int) -> Tensor:
        """`num_predictions` is the number of queries in the whole call; 0 for ranking."""
        distance, table = self.model.distance, self.model.entity_embedding
        is_range = rows[-1] - rows[0] == len(rows) - 1
        if distance is DOT and is_range and 0 < num_predictions <= _MAX_MATMUL_QUERIES:
            return (table[rows[0] : rows[-1] + 1] @ vectors.T).T.contiguous()[None]
        backend = get_backend(table) if _needs_jit(table, num_predictions) else TORCH_BACKEND
        pool_index = torch.zeros(len(vectors), dtype=torch.int64, device=table.device)
        pools = Pools(torch.from_numpy(rows)[None].to(table.device), pool_index)
        pairs = backend.create_pairwise_distance(distance, vectors, table, pools)
        return pairs.compute_distance_terms()

    @torch.no_grad()
    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        model, table, context = self.model, self.model.entity_embedding, self.distributed_context
        num_predictions = len(queries) if (queries[:, ANSWER_COLUMN[side]] < 0).all() else 0
        # `min_queries` amortises a pass over the table, with scores a quarter of its size.
        min_queries = min(64, max(16, table.shape[1] // 4))
        max_terms, max_queries = _CPU_BLOCK_LIMITS if table.is_cpu else _GPU_BLOCK_LIMITS
        candidate_sets = self.schema.candidate_sets[side]
        set_indices = candidate_sets.candidate_set_index[queries[:, 1]]
        for set_index in np.unique(set_indices).tolist():
            candidates = candidate_sets.get_members(set_index)
            if self.candidate_mask is not None:
                candidates = candidates[self.candidate_mask[candidates]]
            term_count = max(1, model.distance.num_terms * len(candidates))
            size = min(max(min_queries, max_terms * context.world_size // term_count), max_queries)
            local_rows = candidates
            if context.is_distributed:
                candidates = candidates[context.is_local(candidates)]
                local_rows = candidates // context.world_size
            set_queries = np.flatnonzero(set_indices == set_index)
            for start in range(0, len(set_queries), size):
                query_indices = set_queries[start : start + size]
                ids = torch.from_numpy(queries[query_indices]).to(table.device)
                anchors = self._lookup_entities(ids[:, ANCHOR_COLUMN[side]])
                vectors, scores = model.build_queries(anchors, ids[:, 1], side), anchors[:, :0]
                if len(candidates):
                    terms = self._compute_distance_terms(vectors, local_rows, num_predictions)
                    scores = model.convert_to_scores(terms)
                yield ScoreBlock(query_indices, candidates, scores)

    @torch.no_grad()
    def score_triples(self, triples: Ids, side: int) -> Tensor:
        table = self.model.entity_embedding
        size = max(1, (_CPU_CHUNK_FLOATS if table.is_cpu else _GPU_CHUNK_FLOATS) // table.shape[1])
        scores = table.new_empty(len(triples))
        for start in range(0, len(triples), size):
            ids = torch.from_numpy(triples[start : start + size].copy()).to(table.device)
            heads, tails = self._lookup_entities(ids[:, 0]), self._lookup_entities(ids[:, 2])
            scores[start : start + size] = self.model.score_embeddings(
                heads, ids[:, 1], tails, side
            )
        return scores

    @torch.no_grad()
    def score_similarities(self, entity: int) -> ScoreBlock:
        """Return one row: the cosine between `entity` and each entity of its type."""
        nodes = next(nodes for nodes in self.schema.node_slices.values() if entity < nodes.stop)
        vectors = self.model.get_similarity_vectors(self.model.entity_embedding[nodes])
        norms, row = vectors.norm(dim=1).clamp_min(1e-20), entity - nodes.start
        cosines = vectors @ vectors[row] / (norms * norms[row])
        return ScoreBlock(np.arange(1), np.arange(nodes.start, nodes.stop), cosines[None])


def map_nodes_to_entities(g: Any, source: Model | Scorer, kg: KnowledgeGraph | None) -> Ids:
    """Return the id that `source` has for each node of the DGL graph `g`, or -1.

    The names are the model's own, or else those of `kg`. Without names, the ids are those of `g`.
    """
    if isinstance(source, Model) and (names := source.entity_names) is not None:
        return map_node_ids(g, names, kg.schema if kg and names is kg.entities else None)
    if kg and get_checked_entity_names(g):
        return map_node_ids(g, kg.entities, kg.schema)
    if isinstance(source, Model):
        return map_node_ids(g, len(source.entity_embedding))
    return map_node_ids(g, kg.num_entities if kg else g.num_nodes())


def create_scorer(source: Any, schema: Schema) -> Scorer:
    """Wrap a `Model` in an `EmbeddingScorer`, and return a `Scorer` unchanged."""
    if isinstance(source, Model):
        return EmbeddingScorer(source, schema)
    if isinstance(source, Scorer) and not isinstance(source, type):
        return source
    raise InputError(
        "expected a Model or a Scorer, which has the methods score_candidates and score_triples, "
        f"but got a {type(source).__name__}"
    )
