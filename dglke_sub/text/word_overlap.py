"""Lexical evidence: the rare words that two texts share."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..graph.schema import Ids

NUM_OVERLAPS = 4

_WORD = re.compile(r"[^\W_]+")
_NAME_END = re.compile(r"[,;:(]|\. | - | is ")
_MAX_NAME_WORDS, _MAX_WORDS, _STEM_LENGTH = 5, 200, 6
_MAX_FREQUENCY, _COUNT_LIMITS = 0.01, (20, 2000)
"""A word in more texts than this fraction, clipped to these counts, is ignored. This keeps the
products sparse, and the encoder represents such words well."""


def _find_stems(text: str, limit: int) -> list[str]:
    return [word.removesuffix("s")[:_STEM_LENGTH] for word in _WORD.findall(text.lower())[:limit]]


def _build_matrix(documents: Sequence[Sequence[str]], vocabulary: dict[str, int]) -> Any:
    rows = [
        sorted({vocabulary[word] for word in words if word in vocabulary}) for words in documents
    ]
    columns = np.array([column for row in rows for column in row], np.int32)
    offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    values = np.ones(len(columns), np.float32)
    return csr_array((values, columns, offsets), (len(rows), len(vocabulary)))


def _scale(matrix: Any, factors: Any) -> Any:
    return csr_array(matrix * factors.astype(np.float32))


class WordOverlap:
    """Compares texts by words, and by their names, which are the words up to the first comma."""

    def __init__(self, texts: Sequence[str]) -> None:
        words = [_find_stems(text, _MAX_WORDS) for text in texts]
        names = [_find_stems(_NAME_END.split(text, 1)[0], _MAX_NAME_WORDS) for text in texts]
        distinct = dict.fromkeys(word for document in words for word in document)
        vocabulary = dict(zip(distinct, range(len(distinct)), strict=True))
        in_text, in_name = _build_matrix(words, vocabulary), _build_matrix(names, vocabulary)
        counts = in_text.sum(axis=0)
        idf = np.log((len(texts) + 1) / counts)
        is_rare = counts <= np.clip(_MAX_FREQUENCY * len(texts), *_COUNT_LIMITS)

        def normalize(matrix: Any, power: int) -> Any:
            norms = (matrix @ idf**power) ** (1 / power)
            weighted = _scale(_scale(matrix, idf * is_rare), 1 / norms.clip(min=1e-6)[:, None])
            weighted.eliminate_zeros()
            return weighted

        tf_idf, name_fractions = normalize(in_text, 2), normalize(in_name, 1)
        name_tf_idf = normalize(in_name, 2)
        self._factors = [
            (tf_idf, tf_idf),
            (name_tf_idf, name_tf_idf),
            (in_text, name_fractions),  # How much of the second name is in the first text.
            (name_fractions, in_text),
        ]

    def add_to_scores(self, scores: Tensor, weights: Tensor, first: Ids, second: Ids) -> None:
        """Add to `scores[i, j]` the overlaps of `first[i]` and `second[j]`, times `weights[i]`."""
        indices, values = [], []
        for column, (left, right) in enumerate(self._factors):
            matrix = (left[first] @ right[second].T).tocoo()
            rows, columns = (torch.from_numpy(ids).long() for ids in (matrix.row, matrix.col))
            indices.append(rows * len(second) + columns)
            values.append(weights[:, column].gather(0, rows) * torch.from_numpy(matrix.data))
        scores.view(-1).index_add_(0, torch.cat(indices), torch.cat(values))

    def compare_pairs(self, first: Ids, second: Ids) -> Tensor:
        """Return the overlaps of `first[i]` and `second[i]`, with shape (pairs, NUM_OVERLAPS)."""
        sums = [(left[first] * right[second]).sum(axis=1) for left, right in self._factors]
        return torch.from_numpy(np.stack(sums, axis=1)).float()
