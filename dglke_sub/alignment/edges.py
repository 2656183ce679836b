"""The aligned vectors of a graph's edges, and the soft count of each edge."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..graph.schema import Ids
from .corpus import Corpus
from .text_view import Projection

TEMPERATURE = 0.1
"""An edge at cosine c counts as exp((c - 1) / TEMPERATURE) of an identical one."""

_MAX_COMPARED_EDGES = 2048
_EDGES_PER_CHUNK = 1024


class EdgeVectors:
    """The projection is linear, so it is applied once to each text and not to each edge."""

    @torch.no_grad()
    def __init__(self, projection: Projection, span_embeddings: Tensor, span_indices: Ids) -> None:
        head_weight, tail_weight = projection.weight.chunk(2, dim=1)
        self.head_projections = span_embeddings @ head_weight.T + projection.bias
        self.tail_projections = span_embeddings @ tail_weight.T
        self.span_indices = torch.from_numpy(span_indices)

    def __getitem__(self, samples: Ids) -> Tensor:
        heads, tails = self.span_indices[samples].T
        vectors = self.head_projections.index_select(0, heads)
        return normalize(vectors + self.tail_projections.index_select(0, tails))

    def compute_cosines(self, samples: Ids, vector: Tensor) -> Tensor:
        return torch.cat([self[chunk] @ vector for chunk in _split_into_chunks(samples)])


def _split_into_chunks(samples: Ids) -> list[Ids]:
    return np.split(samples, range(_EDGES_PER_CHUNK, len(samples), _EDGES_PER_CHUNK))


def compute_log_soft_counts(vectors: EdgeVectors, corpus: Corpus) -> Tensor:
    """For each triple, log(1 + the soft count of the other training edges of its relation).

    In a large relation, the sum is estimated from a random sample. A triple with several
    sentences gets their mean, and one without text the median of the rest.
    """
    relations, train_count = corpus.triples[:, 1], len(corpus.splits["train"])
    order, rng = np.argsort(relations, kind="stable"), np.random.default_rng(0)
    logs = np.empty(len(order))
    for members in np.split(order, np.flatnonzero(np.diff(relations[order])) + 1):
        train_samples = members[members < train_count]
        compared = rng.permutation(train_samples)[:_MAX_COMPARED_EDGES]
        keys = vectors[compared].T / TEMPERATURE
        for chunk in _split_into_chunks(members):
            is_self = np.isin(chunk, compared)
            sums = (vectors[chunk] @ keys).sub_(1 / TEMPERATURE).exp_().sum(1).numpy()
            scale = (len(train_samples) - (chunk < train_count)) / np.maximum(
                1, len(compared) - is_self
            )
            logs[chunk] = np.log1p(np.maximum(0, sums - is_self) * scale)
    row_count = sum(map(len, corpus.kg.splits.values()))
    sums, counts = (
        np.bincount(corpus.triple_indices, weights, row_count) for weights in (logs, None)
    )
    scores = np.where(counts, sums / np.maximum(1, counts), np.median(logs[:train_count]))
    return torch.from_numpy(scores).float()
