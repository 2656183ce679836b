"""The training answers of each query, in the form that the negative samplers search."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from ..graph.schema import Ids, Schema
from ..sides import ANSWER_COLUMN


class AnswerIndex(NamedTuple):
    """One side's `CandidateSets` and answers, as tensors or, for Numba, as NumPy arrays."""

    candidate_set_index: Any
    type_starts: Any
    type_offsets: Any
    keys: Any
    """One sorted integer for each triple: its query, then its answer's position in the set."""
    anchor_starts: Any
    """The index of each anchor's first key."""

    @classmethod
    def from_triples(cls, schema: Schema, triples: Ids, side: int, device: Any) -> AnswerIndex:
        sets, num_entities = schema.candidate_sets[side], schema.num_entities
        keys = schema.compute_query_keys(triples, side) * num_entities
        keys += sets.map_entities_to_positions(triples[:, 1], triples[:, ANSWER_COLUMN[side]])
        keys.sort()
        duplicates = np.flatnonzero(keys[1:] == keys[:-1])
        keys = np.delete(keys, duplicates) if len(duplicates) else keys
        keys_per_anchor = len(schema.relations) * num_entities
        starts = keys.searchsorted(np.arange(num_entities + 1) * keys_per_anchor)
        arrays = sets.candidate_set_index, sets.type_starts, sets.type_offsets, keys, starts
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    def to_numpy(self) -> AnswerIndex:
        return AnswerIndex(*(tensor.numpy() for tensor in self))
