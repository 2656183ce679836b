"""A shortlist's evidence from the graph: paths, shared neighbours and degrees."""

from copy import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from ..runtime.jit import map_in_threads
from . import overlap_kernels, path_kernels
from .overlap_kernels import NUM_OVERLAP_FEATURES
from .path_kernels import NUM_LENGTH_FEATURES
from .path_types import MIN_MASS, PathTypes

_PATH_SCALES = torch.tensor([1, 100, 1000, 1000, 100, 100, 100])
"""Each path feature is multiplied by its scale before log1p, which sets its resolution near 0."""
DIRECT_PRECISION_FEATURE = 6
"""The index of the feature that `decode_direct_precision` reads."""


def decode_direct_precision(features: Tensor) -> Tensor:
    """Return the best precision of a single edge between the anchor and each candidate."""
    scale = _PATH_SCALES[DIRECT_PRECISION_FEATURE]
    return features[..., DIRECT_PRECISION_FEATURE].float().expm1() / scale


class GraphFeatures:
    def __init__(self, graph: AdjacencyIndex, path_types: PathTypes) -> None:
        self.graph, self.path_types = graph, path_types
        num_directed = 2 * graph.num_relations
        self.degrees = graph.compute_degrees()
        # Sorted by (neighbour, inverse relation), the edges fall in the groups of their inverses.
        sizes = np.diff(graph.group_offsets)
        inverses = np.repeat(graph.invert_relations(graph.group_relations), sizes)
        self._relation_sizes = np.bincount(graph.group_relations, sizes, num_directed)
        order = np.argsort(graph.neighbours * num_directed + inverses)
        self.reverse_groups = np.empty(len(order), np.int64)
        self.reverse_groups[order] = np.repeat(np.arange(len(sizes)), sizes)

    def replace_path_types(self, path_types: PathTypes) -> "GraphFeatures":
        features = copy(self)
        features.path_types = path_types
        return features

    @property
    def num_features(self) -> int:
        num_sums = 4 + NUM_OVERLAP_FEATURES
        return self.path_types.max_length * NUM_LENGTH_FEATURES + 2 * num_sums + 9

    def sum_path_evidence(self, features: Tensor) -> Tensor:
        """Return the feature that grows with the sum of precision times mass over all paths."""
        return features[..., self.path_types.max_length * NUM_LENGTH_FEATURES].clone()

    def compute(self, edges: Ids, shortlists: Ids, is_candidate: NDArray[np.bool_]) -> Tensor:
        """Complete `shortlists` in place by path evidence, and return (query, column, feature).

        Args:
            edges: (anchor, directed relation, hidden answer or -1) of each query.
            shortlists: Entities, followed by -1 for each free entry.
            is_candidate: Which entities may be added.
        """
        graph, (max_length, *tables) = self.graph, self.path_types
        paths = np.zeros((*shortlists.shape, max_length, NUM_LENGTH_FEATURES), np.float32)
        overlaps = np.zeros((*shortlists.shape, NUM_OVERLAP_FEATURES), np.float32)

        def collect_evidence(rows: slice) -> None:
            path_kernels.collect_path_evidence(
                graph, edges[rows], max_length, MIN_MASS, *tables, is_candidate,
                shortlists[rows], paths[rows],
            )  # fmt: skip
            overlap_kernels.collect_overlap_evidence(
                graph, self.reverse_groups, edges[rows], shortlists[rows], overlaps[rows]
            )

        size = max(16, -(-len(edges) // (2 * torch.get_num_threads())))
        map_in_threads(collect_evidence, [slice(i, i + size) for i in range(0, len(edges), size)])
        by_length = torch.from_numpy(paths)
        totals = by_length[..., [2, 5]].sum(2), by_length[..., [4, 6]].amax(2)
        sums = torch.cat([*totals, torch.from_numpy(overlaps)], 2)
        parts = (
            (by_length * _PATH_SCALES).flatten(2).log1p(),
            (100 * sums).log1p(),
            sums / (sums.amax(1, keepdim=True) + 1e-9),
            self._compute_degree_features(edges, shortlists.clip(0)),
        )
        return torch.cat(parts, 2)

    def _compute_degree_features(self, edges: Ids, candidates: Ids) -> Tensor:
        anchors, relations, hidden = edges.T[:, :, None]
        inverses = self.graph.invert_relations(relations)
        is_hidden, has_hidden = candidates == hidden, hidden >= 0
        counts = np.broadcast_arrays(
            self.graph.count_answers(anchors, relations) - has_hidden,
            self.graph.count_answers(anchors, inverses),
            self.degrees[anchors] - has_hidden,
            self.graph.count_answers(candidates, inverses) - is_hidden,
            self.graph.count_answers(candidates, relations),
            self.degrees[candidates] - is_hidden,
            candidates == anchors,
        )
        features = torch.from_numpy(np.stack(counts, 2, dtype=np.float32)).log1p()
        # Shares of the relation's edges and of all edges mean the same in a graph of another size.
        totals = np.broadcast_arrays(
            self._relation_sizes[relations] - has_hidden,
            len(self.graph.neighbours) - 2 * has_hidden,
        )
        log_totals = torch.from_numpy(np.stack(totals, 2, dtype=np.float32)).log1p()
        return torch.cat([features, features[..., [3, 5]] - log_totals], 2)
