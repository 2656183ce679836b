"""Initialising a model from an earlier run, whose graph may differ."""

import logging
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.id_mapping import map_ids
from ..graph.knowledge_graph import KnowledgeGraph
from ..runs.model_factory import create_model
from ..runs.run import Run
from ..settings import SCORE_SETTINGS, Settings

log = logging.getLogger(__name__)


def get_inherited_settings(
    source_run: Run, kg: KnowledgeGraph, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Embeddings keep their meaning only under the same `SCORE_SETTINGS`. The rest may change."""
    stored = source_run.settings
    requested = {name: overrides[name] for name in SCORE_SETTINGS if name in overrides}
    if changes := stored.describe_changes(requested):
        raise InputError(f"cannot start from the `init_from` run: {changes}")
    inherited = {name: getattr(stored, name) for name in (*SCORE_SETTINGS, "loss", "rerank")}
    return inherited | {"symmetric": tuple(n for n in stored.symmetric if n in kg.relations)}


def build_initial_state(
    source_run: Run, kg: KnowledgeGraph, settings: Settings
) -> dict[str, Tensor]:
    """Copy the embedding rows whose names both graphs have, and every other parameter."""
    source_kg, source_state = source_run.kg, source_run.model.state_dict()
    state = create_model(kg, settings).state_dict()
    for key in state.keys() - {"entity_embedding", "relation_embedding"}:
        state[key].copy_(source_state[key])
    for table, source_ids, source_count in (
        ("entity", source_kg.map_entities(kg), source_kg.num_entities),
        ("relation", map_ids(kg.relations, source_kg.relations), source_kg.num_relations),
    ):
        key, rows = f"{table}_embedding", torch.from_numpy(source_ids)
        if not (is_shared := rows >= 0).any():
            raise InputError(f"the `init_from` run shares no {table} with this graph")
        # Reciprocal relations are a second block of rows.
        blocks = state[key].split(len(rows)), source_state[key].cpu().split(source_count)
        for block, source_block in zip(*blocks, strict=True):
            block[is_shared] = source_block[rows[is_shared]]
        log.info("Took %d of %d %s rows from the earlier run.", is_shared.sum(), len(rows), table)
    return state
