"""A model from its settings, and the settings of a model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import Model, get_model_class
from ..models.embeddings import EntityShard
from ..models.registry import check_model_name
from ..models.score_probe import create_score_probe, matches_score_probe
from ..runtime.process_group import SINGLE_PROCESS, DistributedContext
from ..scoring.protocol import Scorer
from ..settings import Settings, validate_settings
from ..storage.sharded_tensors import select_local_shard


def describe_model(model: Model | Scorer, settings: Settings) -> Settings:
    """`settings` with the values from which `create_model` rebuilds `model`."""
    settings = replace(settings, model=type(model).__name__)
    if not isinstance(model, Model):
        return settings
    dim, gamma = int(model.dim), float(model.gamma)
    return replace(settings, dim=dim, gamma=gamma, reciprocal=model.reciprocal)


def check_loadable(model: Model, kg: KnowledgeGraph, settings: Settings) -> None:
    """Refuse to save a model that `load_run` would not rebuild with the same scores."""
    prefix = f"cannot save this {settings.model}"
    validate_settings(vars(settings))
    if list(model.relation_ids) != kg.relations:
        raise InputError(f"{prefix}: its relations differ from kg.relations")
    if model.entity_names is not None and list(model.entity_names) != kg.entities:
        raise InputError(f"{prefix}: its entities differ from kg.entities, or their order does")
    check_model_name(type(model))
    try:
        rebuilt = create_model(kg, settings, model.state_dict(), SINGLE_PROCESS, type(model))
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{prefix}: it cannot be rebuilt from its settings ({error})") from error
    if not matches_score_probe(rebuilt, create_score_probe(model)):
        raise InputError(
            f"{prefix}: its scores depend on a value that is not in its state_dict or settings; "
            "make that value a buffer, a parameter or a class attribute"
        )


def construct_model(
    model_class: type[Model], kg: KnowledgeGraph, settings: Settings, entities: EntityShard
) -> Model:
    options = {name: getattr(settings, name) for name in model_class.options}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = model_class(kg.relations, settings.dim, entities, settings.gamma, **options)
    if settings.reciprocal:
        model.add_reciprocals()
    model.entity_names, model.num_entities = kg.entities, kg.num_entities
    return model.eval()


def assign_state_dict(model: Model, state_dict: Mapping[str, Tensor]) -> None:
    """Use the tensors in place, which avoids initialising and copying a large entity table."""
    row_count = len(model.distributed_context.select_local_rows(range(model.num_entities)))
    model.entity_embedding.data = torch.empty(row_count, model.entity_embedding.shape[1])
    shard = select_local_shard(state_dict, model.distributed_context)
    model.load_state_dict({name: t.contiguous() for name, t in shard.items()}, assign=True)


def create_model(
    kg: KnowledgeGraph,
    settings: Settings,
    state_dict: Mapping[str, Tensor] | None = None,
    distributed_context: DistributedContext = SINGLE_PROCESS,
    model_class: type[Model] | None = None,
) -> Model:
    """Return the local shard of the model: from the full `state_dict`, or else from the seed.

    `model_class` replaces the class that is registered as `settings.model`.
    """
    entities = EntityShard(0 if state_dict else kg.num_entities, distributed_context)
    model = construct_model(model_class or get_model_class(settings.model), kg, settings, entities)
    if state_dict:
        assign_state_dict(model, state_dict)
    else:
        model.entity_embedding.detach().mul_(settings.init_scale)
    return model
