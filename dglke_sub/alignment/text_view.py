"""The linguistic view: the similarity of the edges' texts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..graph.schema import Ids
from ..text.encoder import TextEncoder
from ..text.passages import Passage

SIMILARITY_SCALE = 2.0
"""The squared length of an edge's vector. It keeps the sigmoid of a product from saturating."""


class SimilarityView(nn.Module):
    """A similarity function on samples."""

    def embed_samples(self, samples: Ids) -> Tensor:
        """A unit vector for each sample."""
        raise NotImplementedError

    def prepare_inference(self, samples: Ids) -> None:
        """Called before comparing `samples` without gradients."""

    def forward(self, first: Ids, second: Ids) -> Tensor:
        """The similarities (groups, m, n) of samples (groups, m) to samples (groups, n)."""
        samples, index = np.unique(np.concatenate([first, second], axis=1), return_inverse=True)
        vectors = self.embed_samples(samples)[index.reshape(len(first), -1)]
        left, right = vectors.split([first.shape[1], second.shape[1]], dim=1)
        return torch.sigmoid(SIMILARITY_SCALE * left @ right.mT)


class Projection(nn.Linear):
    """A linear map of an edge's two concatenated vectors, initialized to the identity."""

    def __init__(self, embedding_dim: int) -> None:
        super().__init__(2 * embedding_dim, 2 * embedding_dim)

    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, endpoints: Tensor) -> Tensor:
        return normalize(super().forward(endpoints.flatten(-2)), dim=-1)


class TextView(SimilarityView):
    """Projects the frozen `embeddings`, or with `encoder` re-encodes `passages`."""

    def __init__(
        self,
        embeddings: Tensor,
        span_indices: Ids,
        encoder: TextEncoder | None = None,
        passages: Sequence[Passage] = (),
    ) -> None:
        super().__init__()
        self.span_indices, self.encoder, self.passages = span_indices, encoder, passages
        self.span_embeddings = embeddings if encoder is None else embeddings.clone()
        self.projection = Projection(embeddings.shape[1])

    def _encode_spans(self, encoder: TextEncoder, samples: Ids) -> Tensor:
        span_count = len(self.span_embeddings) // len(self.passages)
        passage_ids, offsets = np.divmod(self.span_indices[samples], span_count)
        unique_ids, index = np.unique(passage_ids, return_inverse=True)
        embeddings = encoder([self.passages[i] for i in unique_ids])
        return embeddings[index.reshape(offsets.shape) * span_count + offsets]

    def prepare_inference(self, samples: Ids) -> None:
        if self.encoder is not None:
            embeddings = self._encode_spans(self.encoder, samples := np.unique(samples))
            self.span_embeddings[self.span_indices[samples]] = embeddings

    def embed_samples(self, samples: Ids) -> Tensor:
        if self.encoder is not None and torch.is_grad_enabled():
            return self.projection(self._encode_spans(self.encoder, samples))
        return self.projection(self.span_embeddings[self.span_indices[samples]])
