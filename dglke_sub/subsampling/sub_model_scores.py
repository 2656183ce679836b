"""A sub-model's score for every edge of a graph."""

from collections.abc import Mapping
from typing import Any

import dgl
import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..graph.homogeneous import get_entity_names, get_homogeneous_endpoints, require_edges
from ..graph.id_mapping import map_ids
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Schema
from ..models import Model
from ..runtime.process_group import SINGLE_PROCESS, DistributedContext
from ..scoring.embedding_scorer import create_scorer, map_nodes_to_entities
from ..scoring.precomputed_scorer import ScoredTriples
from ..scoring.protocol import Scorer
from ..scoring.validation import compute_triple_scores
from ..sides import TAIL

_EDGES_PER_CALL = 1 << 16
"""Bounds the id triples of one `score_triples` call."""


def score_edges(g: Any, sub_model: Any, context: DistributedContext = SINGLE_PROCESS) -> Tensor:
    """Score the edges in flat order. See `add_model_frequencies` for `sub_model`."""
    require_edges(g)
    kg = getattr(sub_model, "kg", None)
    source = sub_model if isinstance(sub_model, Scorer) else getattr(sub_model, "model", sub_model)
    if isinstance(source, Model | Scorer):
        scores = _compute_scores(source, kg if isinstance(kg, KnowledgeGraph) else None, g, context)
    elif isinstance(source, ScoredTriples):
        scores = source.get_edge_scores(g)
    elif isinstance(source, Mapping):
        scores = _concatenate_scores(source, g)
    else:
        raise InputError(
            "a sub-model is a Run, a model, a Scorer, an aligner or {edge type: scores}, "
            f"not a {type(source).__name__}"
        )
    if invalid_count := int((~scores.isfinite()).sum()):
        raise InputError(f"{invalid_count:,} of the sub-model's scores are NaN or infinite")
    return scores


def _concatenate_scores(scores_by_type: Mapping[Any, Any], g: Any) -> Tensor:
    try:
        by_type = {g.to_canonical_etype(etype): scores for etype, scores in scores_by_type.items()}
    except dgl.DGLError as error:
        raise InputError(f"the sub-model's scores do not fit the graph: {error}") from error
    parts = []
    for etype in sorted(g.canonical_etypes):
        scores = torch.as_tensor(by_type.get(etype, []), dtype=torch.float64).detach().flatten()
        if len(scores) != g.num_edges(etype):
            raise InputError(f"{etype} has {g.num_edges(etype):,} edges but {len(scores):,} scores")
        parts.append(scores.cpu())
    return torch.cat(parts)


def _compute_scores(
    source: Model | Scorer, kg: KnowledgeGraph | None, g: Any, context: DistributedContext
) -> Tensor:
    """`kg` names the ids of `source`. The ranks score the chunks round-robin."""
    schema, offset = Schema.from_graph(g), 0
    source_schema = kg.schema if kg else schema
    scorer, entity_ids = create_scorer(source, source_schema), map_nodes_to_entities(g, source, kg)
    relations = list(source.relation_ids) if isinstance(source, Model) else source_schema.relations
    relation_ids = map_ids([etype[1] for etype in schema.edge_types], relations)
    scores = torch.zeros(g.num_edges(), dtype=torch.float32)
    for etype, relation in zip(schema.edge_types, relation_ids.tolist(), strict=True):
        nodes = np.stack(get_homogeneous_endpoints(g, schema, etype), axis=1)
        entities = entity_ids[nodes]
        missing = [f"entity {(get_entity_names(g) or [])[n]!r}" for n in nodes[entities < 0][:1]]
        if len(nodes) and (missing or relation < 0):
            name = missing[0] if missing else f"relation {etype[1]!r}"
            raise InputError(f"the sub-model comes from another graph: it lacks the {name}")
        for start in context.select_local_rows(range(0, len(nodes), _EDGES_PER_CALL)):
            triples = np.insert(entities[start : start + _EDGES_PER_CALL], 1, relation, axis=1)
            scores[offset + start :][: len(triples)] = compute_triple_scores(scorer, triples, TAIL)
        offset += len(nodes)
    return context.all_reduce(scores)
