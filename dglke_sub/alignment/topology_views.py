"""The topological views: the similarity of the training edges adjacent to two edges."""

import math

import dgl
import numpy as np
import torch
from dgl.nn import GraphConv
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..graph.homogeneous import get_homogeneous_triples
from ..graph.schema import Ids
from .corpus import Corpus
from .neighbour_index import NeighbourIndex
from .text_view import SimilarityView


class TopologyView(SimilarityView):
    def __init__(self, corpus: Corpus, edges: Ids) -> None:
        super().__init__()
        self.triples = corpus.triples
        self.neighbour_index = NeighbourIndex(edges, corpus.kg.num_entities)

    def find_isolated_samples(self, samples: Ids) -> Ids:
        counts = self.neighbour_index.count_neighbours(self.triples[samples])
        return samples[counts.sum(axis=1) == 0]


class HistogramView(TopologyView):
    """Counts (relation, direction) at each endpoint. It reads labels, so it is supervised."""

    def __init__(self, corpus: Corpus) -> None:
        kg = corpus.kg
        super().__init__(corpus, get_homogeneous_triples(kg.graph, kg.schema))
        self.entity_counts, self.pair_counts = self.neighbour_index.count_labels(kg.num_relations)

    def embed_samples(self, samples: Ids) -> Tensor:
        triples = self.triples[samples]
        endpoints, pairs = triples[:, ::2].ravel(), self.neighbour_index.find_pair_indices(triples)
        counts = self.entity_counts[endpoints] - self.pair_counts[pairs.ravel()]
        log_counts = torch.from_numpy(counts.toarray()).log1p()
        return normalize(normalize(log_counts).view(len(samples), -1))


class _NeighbourTextView(TopologyView):
    """Uses the frozen text vectors of the neighbouring samples, and no label."""

    def __init__(self, corpus: Corpus, embeddings: Tensor, max_neighbours: int) -> None:
        super().__init__(corpus, corpus.triples[corpus.splits["train"]])
        self.span_embeddings, self.span_indices = embeddings, corpus.span_indices
        self.max_neighbours = max_neighbours

    def get_neighbours(self, samples: Ids) -> Ids:
        return self.neighbour_index.sample_neighbours(self.triples[samples], self.max_neighbours)

    def get_text_vectors(self, samples: Ids) -> Tensor:
        return self.span_embeddings[self.span_indices[samples]].flatten(-2) / math.sqrt(2)


class GCNView(_NeighbourTextView):
    """One trained graph convolution over an endpoint's neighbours, initialized to their mean."""

    def __init__(self, corpus: Corpus, embeddings: Tensor, max_neighbours: int) -> None:
        super().__init__(corpus, embeddings, max_neighbours)
        dim = 2 * embeddings.shape[1]
        self.layer = GraphConv(dim, dim, "right", bias=False, allow_zero_in_degree=True)
        nn.init.eye_(self.layer.weight)

    def embed_samples(self, samples: Ids) -> Tensor:
        neighbours = self.get_neighbours(samples).reshape(-1, self.max_neighbours)
        is_valid = neighbours >= 0
        sources, index = np.unique(neighbours[is_valid], return_inverse=True)
        edges = torch.from_numpy(index), torch.from_numpy(np.nonzero(is_valid)[0].copy())
        block = dgl.create_block(edges, len(sources), len(neighbours))
        inputs = self.get_text_vectors(sources), torch.empty(len(neighbours), 0)
        return normalize(normalize(self.layer(block, inputs)).view(len(samples), -1))


class WassersteinView(_NeighbourTextView):
    """Minus the mean, over both endpoints, of the 1-Wasserstein distance between the neighbours.

    An endpoint without neighbours counts as `mean_distance`.
    """

    def __init__(self, corpus: Corpus, embeddings: Tensor, max_neighbours: int) -> None:
        super().__init__(corpus, embeddings, max_neighbours)
        train = corpus.splits["train"]
        samples = np.random.default_rng(0).choice(train, (2, 1, 64))
        self.mean_distance = self._compute_distances(*samples).nanmean().nan_to_num().item()

    def forward(self, first: Ids, second: Ids) -> Tensor:
        return -self._compute_distances(first, second).nan_to_num(self.mean_distance).mean(0)

    def _compute_distances(self, first: Ids, second: Ids) -> Tensor:
        """(endpoints, groups, m, n), with NaN where either side has no neighbour."""
        (groups, m), n, k = first.shape, second.shape[1], self.max_neighbours
        distances = np.full((2, groups, m, n), np.nan, np.float32)
        ids = [self.get_neighbours(x.ravel()).reshape(groups, -1, 2, k) for x in (first, second)]
        for side in (0, 1):
            left, right = (x[:, :, side] for x in ids)
            sources, targets = (self.get_text_vectors(x.reshape(groups, -1)) for x in (left, right))
            costs = torch.cdist(sources, targets).view(groups, m, k, n, k).numpy()
            shapes = (left >= 0).sum(-1)[:, :, None] * (k + 1) + (right >= 0).sum(-1)[:, None]
            for shape in np.unique(shapes).tolist():
                row_count, column_count = divmod(shape, k + 1)
                if row_count and column_count:
                    g, i, j = np.nonzero(shapes == shape)
                    block = costs[g, i, :row_count, j, :column_count]
                    distances[side, g, i, j] = compute_wasserstein_distances(block)
        return torch.from_numpy(distances)


def compute_wasserstein_distances(costs: np.ndarray) -> np.ndarray:
    """The exact cost of transport between uniform distributions, for costs (pairs, m, n).

    With each point repeated until both sides are equally many, an assignment is optimal.
    """
    _, m, n = costs.shape
    if min(m, n) == 1:
        return costs.mean(axis=(1, 2))
    point_count = math.lcm(m, n)
    square = costs.repeat(point_count // m, axis=1).repeat(point_count // n, axis=2)
    columns = np.array([linear_sum_assignment(matrix)[1] for matrix in square])
    return np.take_along_axis(square, columns[..., None], axis=2).mean(axis=(1, 2))
