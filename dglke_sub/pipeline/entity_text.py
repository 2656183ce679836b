"""A run's texts: encoded before training, and kept until its second stage is fitted."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..runs.run_directory import RunDirectory
from ..runtime.jit import limit_threads
from ..settings import AlignSettings, Settings
from ..storage.tensor_files import load_tensors
from ..text.encoded_texts import EncodedTexts
from ..text.encoder import TextEncoder, resolve_encoder_name
from ..text.entity_texts import load_entity_texts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextInput:
    """The keywords of `train` and `rerank` that concern text."""

    entity_text: Any
    encoder: str | Path | None
    text_encoding: str
    text_delimiter: str | None

    def __post_init__(self) -> None:
        if self.entity_text is None and self.encoder is not None:
            raise InputError("`encoder` is for the texts of `entity_text`; give both or neither")

    def add_implied_settings(self, keywords: dict[str, Any]) -> dict[str, Any]:
        if self.entity_text is None:
            return keywords
        if keywords.get("rerank") not in (None, True):
            raise InputError("`entity_text` is read by the second stage, so it needs `rerank`")
        return keywords | {"rerank": True}

    def _read_texts(self, kg: KnowledgeGraph) -> dict[str, str]:
        options = {"encoding": self.text_encoding, "delimiter": self.text_delimiter}
        texts = load_entity_texts(self.entity_text, kg, False, **options)
        if not (known_texts := {name: texts[name] for name in kg.entities if name in texts}):
            raise InputError(f"`entity_text` has no entity's text, such as {kg.entities[0]!r}")
        counts = (f"{count:,}" for count in (len(known_texts), kg.num_entities))
        log.info("Read texts for %s of %s entities.", *counts)
        if unknown := [name for name in texts if name not in known_texts]:
            message = "Ignored the texts of %s names that the graph lacks, such as %r; %s."
            log.warning(message, f"{len(unknown):,}", unknown[0], "case matters")
        return known_texts

    def encode(self, kg: KnowledgeGraph, settings: Settings, progress: bool) -> EncodedTexts | None:
        if self.entity_text is None:
            return None
        texts = self._read_texts(kg)
        with limit_threads(settings.threads):
            encoder = TextEncoder(self.encoder or AlignSettings.encoder, settings.device)
            return EncodedTexts.encode(texts, encoder, progress)

    def restore(self, kg: KnowledgeGraph, directory: RunDirectory) -> EncodedTexts | None:
        """Return the texts that the run in `directory` started with. Given ones must equal them."""
        stored = None
        if directory.texts_path.exists():
            stored = EncodedTexts.from_state(*load_tensors(directory.texts_path))
        elif self.entity_text is not None and directory.second_stage_path.exists():
            tensors, metadata = load_tensors(directory.second_stage_path)
            if "text" in (metadata := metadata["reranker"] or {}):
                stored = EncodedTexts.from_state(tensors, metadata)
        if self.entity_text is None:
            return stored
        if not stored:
            raise InputError(
                "cannot resume with `entity_text`: the run has none; add it with rerank"
            )
        if self._read_texts(kg) != stored.texts:
            raise InputError(
                "cannot resume with changed `entity_text`; omit it to use the stored one"
            )
        if self.encoder and resolve_encoder_name(self.encoder) != stored.encoder_name:
            raise InputError(f"cannot resume with another `encoder` than {stored.encoder_name!r}")
        return stored
