"""Entities' texts with their vectors, which a run stores so that it needs no encoder."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from .encoder import TextEncoder
from .passages import create_single_span_passage


def _encode_texts(encoder: TextEncoder, texts: Mapping[str, str], progress: bool) -> Tensor:
    passages = list(map(create_single_span_passage, texts.values()))
    return encoder.encode_with_cache(passages, progress).half()


@dataclass(frozen=True, eq=False)
class EncodedTexts:
    texts: dict[str, str]
    """By entity name."""
    vectors: Tensor
    """A float16 row for each of `texts`."""
    encoder_name: str
    encoder_hash: str

    @classmethod
    def encode(cls, texts: dict[str, str], encoder: TextEncoder, progress: bool) -> EncodedTexts:
        vectors = _encode_texts(encoder, texts, progress)
        return cls(texts, vectors, encoder.name, encoder.compute_hash())

    def merge(
        self, texts: Mapping[str, str], encoder_name: str | Path | None, device: str, progress: bool
    ) -> EncodedTexts:
        """Add or replace `texts`. The encoder is loaded only if any of them differs."""
        if not (changed := {name: t for name, t in texts.items() if self.texts.get(name) != t}):
            return self
        encoder = TextEncoder(encoder_name or self.encoder_name, device)
        if encoder.compute_hash() != self.encoder_hash:
            raise InputError(
                f"{encoder.name!r} is not the encoder that the run was trained with; "
                f"pass as `encoder` the model that was {self.encoder_name!r}"
            )
        kept = {name: text for name, text in self.texts.items() if name not in changed}
        is_kept = torch.tensor([name in kept for name in self.texts])
        vectors = torch.cat([self.vectors[is_kept], _encode_texts(encoder, changed, progress)])
        return replace(self, texts=kept | changed, vectors=vectors)

    def state_dict(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The texts are JSON in a byte tensor, since the size of a file's metadata is limited."""
        texts = torch.frombuffer(bytearray(json.dumps(self.texts).encode()), dtype=torch.uint8)
        metadata = {
            "encoder": self.encoder_name,
            "hash": self.encoder_hash,
            "texts": len(self.texts),
        }
        return {"text.texts": texts, "text.vectors": self.vectors}, {"text": metadata}

    @classmethod
    def from_state(cls, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> EncodedTexts:
        """Read the result of `state_dict`, which may be part of a larger state."""
        texts, encoder = json.loads(tensors["text.texts"].numpy().tobytes()), metadata["text"]
        return cls(texts, tensors["text.vectors"], encoder["encoder"], encoder["hash"])
