"""What a second stage stores about text: the encoded texts and the trained network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..graph.id_mapping import map_ids
from ..graph.schema import Ids
from .encoded_texts import EncodedTexts
from .text_network import TextNetwork
from .word_overlap import WordOverlap

_NETWORK_PREFIX = "text.network."


@dataclass(frozen=True, eq=False)
class TextModel:
    """It is keyed by entity name, so it applies to any graph with the same relations."""

    texts: EncodedTexts
    network: TextNetwork
    mean_vector: Tensor
    """Of the texts at training time. Subtracting it spreads the cosines of any encoder."""

    @cached_property
    def word_overlap(self) -> WordOverlap:
        """Its last row, and so the row -1, is an empty text."""
        return WordOverlap([*self.texts.texts.values(), ""])

    def find_rows(self, entities: list[str]) -> Ids:
        """Return the row of each entity's text, or -1."""
        return map_ids(entities, list(self.texts.texts))

    def get_vectors(self, rows: Ids) -> Tensor:
        """Return centred unit vectors, and zeros for the row -1."""
        return pad(normalize(self.texts.vectors.float() - self.mean_vector), (0, 0, 0, 1))[rows]

    def add_to_state(
        self, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the state of a second stage with this model in it, replacing an earlier one."""
        own_tensors, own_metadata = self.texts.state_dict()
        own_tensors |= self.network.state_dict(prefix=_NETWORK_PREFIX)
        return {**tensors, **own_tensors, "text.mean": self.mean_vector}, {
            **metadata,
            **own_metadata,
        }

    @classmethod
    def from_state(cls, tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> TextModel:
        """Read the result of `add_to_state`."""
        names = [name for name in tensors if name.startswith(_NETWORK_PREFIX)]
        parameters = {name.removeprefix(_NETWORK_PREFIX): tensors[name] for name in names}
        with torch.random.fork_rng(devices=[]):
            network = TextNetwork(len(tensors["text.mean"]), len(parameters["relation_parameters"]))
        network.load_state_dict(parameters)
        return cls(EncodedTexts.from_state(tensors, metadata), network.eval(), tensors["text.mean"])
