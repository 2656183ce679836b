"""A model's differentiable scores of a training batch, on the fused kernels.

`entities` and `relations` are embedding tables. With an `entity_gradient`, the backward pass
accumulates into that buffer instead of allocating a gradient for `entities`.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import starmap
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from ..kernels.autograd import compute_pairwise_terms, gather_rows
from ..kernels.distances import DOT
from ..kernels.pairwise import GradientBuffer, IndexedRows, Pools

if TYPE_CHECKING:
    from ..sampling.batch import Batch
    from .base import Model


_Method = TypeVar("_Method")


def allow_indexed_rows(method: _Method) -> _Method:
    """Let training pass `IndexedRows` for embeddings. An override of `method` gets tensors."""
    vars(method)["accepts_indexed_rows"] = True
    return method


def _accepts_indexed_rows(*methods: Any) -> bool:
    return all(hasattr(method, "accepts_indexed_rows") for method in methods)


def map_to_reciprocal_relations(model: Model, batch: Batch) -> Batch:
    """Return `batch` with the rows of the relation table, and the side, that `model` scores."""
    relations, side = model.map_to_reciprocal_ids(batch.relations, batch.side)
    return batch if side == batch.side else replace(batch, relations=relations, side=side)


def build_batch_queries(
    model: Model,
    batch: Batch,
    entities: Tensor,
    relations: Tensor,
    entity_gradient: GradientBuffer | None,
) -> Tensor:
    batch = map_to_reciprocal_relations(model, batch)
    representations = model.transform_relations(relations, batch.side)
    anchors: Any = IndexedRows(entities, batch.anchors, entity_gradient)
    if not _accepts_indexed_rows(model.query, model.build_indexed_queries):
        anchors = gather_rows(*anchors)
    return model.build_indexed_queries(anchors, representations, batch.relations, batch.side)


def score_batch_queries(
    model: Model,
    batch: Batch,
    queries: Tensor,
    entities: Tensor,
    entity_gradient: GradientBuffer | None,
) -> tuple[Tensor, Tensor]:
    """Return the scores of the positives, (batch,), and of the negatives, (batch, n)."""
    pools = Pools(batch.get_per_example_candidates()), batch.pools
    terms = compute_pairwise_terms(
        model.distance, queries, entities, pools, entity_gradient, model.parameters()
    )
    per_example_scores, negative_scores = map(model.convert_to_scores, terms)
    if batch.random_walk_negatives is not None:
        negative_scores = torch.cat([negative_scores, per_example_scores[:, 1:]], dim=1)
    return per_example_scores[:, 0], negative_scores


def score_relations(
    model: Model,
    batch: Batch,
    entities: Tensor,
    relations: Tensor,
    entity_gradient: GradientBuffer | None,
) -> Tensor:
    """Score each example's two entities under every row of `relations`."""
    representations = model.transform_relations(relations, batch.side)
    rows: Any = [
        IndexedRows(entities, ids, entity_gradient) for ids in (batch.anchors, batch.answers)
    ]
    pairs = model.pair(*(rows if _accepts_indexed_rows(model.pair) else starmap(gather_rows, rows)))
    all_rows = torch.arange(len(relations), device=relations.device)[None]
    pools = Pools(all_rows, torch.zeros_like(batch.anchors), batch.pools.gradient_samples)
    return compute_pairwise_terms(DOT, pairs, representations, [pools])[0].squeeze(0)
