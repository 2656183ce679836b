"""A run with further texts, which may be those of new entities."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..graph.extension import conform_graph, find_prefix_types
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Schema
from .new_entities import transfer_run

if TYPE_CHECKING:
    from .run import Run

log = logging.getLogger(__name__)


def _add_entities(kg: KnowledgeGraph, names: list[str]) -> KnowledgeGraph:
    """Add those of `names` whose node type is clear."""
    from ..graph.encoding import DEFAULT_TYPE

    if len(kg.schema.node_counts) > 1:
        has_type = dict(zip(names, find_prefix_types(kg.schema, names) >= 0, strict=True))
        if untyped := [name for name in names if not has_type[name]]:
            message = "Ignored the texts of %s new entities without a node type, such as %r; %s."
            advice = "write them as Type::name, or give them an edge"
            log.warning(message, f"{len(untyped):,}", untyped[0], advice)
        names = [name for name in names if has_type[name]]
    if names:
        log.info("Added %s entities with only a text, such as %r.", f"{len(names):,}", names[0])
    return conform_graph(
        kg, KnowledgeGraph(names, Schema({DEFAULT_TYPE: len(names)}, []), {}), True
    )


def with_entity_text(
    self: Run,
    entity_text: Any,
    *,
    encoder: str | Path | None = None,
    text_encoding: str = "utf-8",
    text_delimiter: str | None = None,
    progress: bool = True,
) -> Run:
    """Return this run with further or changed texts, without training. A name may be new.

    Args:
        entity_text: A file or DataFrame of names and texts, or a mapping.
        encoder: The run's encoder, if it has moved. It is loaded only for a text that differs.
        text_encoding, text_delimiter: Those of the file `entity_text`.
    """
    from ..text.entity_texts import load_entity_texts

    if not ((stage := self.second_stage) and (model := stage.text_model)):
        raise InputError(
            "the run was trained without text, so it cannot use `entity_text`; "
            "give `entity_text` to train or to rerank first"
        )
    options = {"encoding": text_encoding, "delimiter": text_delimiter}
    texts = load_entity_texts(entity_text, self.kg, True, **options)
    kg = _add_entities(self.kg, [name for name in texts if name not in self.kg.entity_ids])
    has_new_entities = kg.num_entities > self.kg.num_entities
    if has_new_entities and not stage.metadata["inductive_summary"]["uses_ranker"]:
        log.warning(
            "This run does not use texts for new entities, since they did not help on validation. "
            "The answers for an entity with only a text are arbitrary; give it `extra_edges`."
        )
    texts = {name: text for name, text in texts.items() if name in kg.entity_ids}
    model = replace(model, texts=model.texts.merge(texts, encoder, "auto", progress))
    tensors, metadata = model.add_to_state(stage.tensors, stage.metadata)
    stage = replace(stage, tensors=tensors, metadata=metadata)
    return transfer_run(replace(self, second_stage=stage), kg)
