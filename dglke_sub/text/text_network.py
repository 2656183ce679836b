"""A bi-encoder over frozen text vectors, and its inputs from a graph."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import dropout, embedding, normalize

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from .word_overlap import NUM_OVERLAPS

_DROPOUT = 0.2
_INITIAL_SCALE, _INITIAL_NEIGHBOUR_WEIGHT = 20.0, 0.3
_DEGREE_SCALE = _OVERLAP_SCALE = 4.0
"""These inputs are sparse, so their weights would otherwise move too slowly."""


class EntityInputs(NamedTuple):
    """A row for each entity."""

    vectors: Tensor
    neighbour_vectors: Tensor
    """The direction of the sum of the neighbours' vectors."""
    log_degrees: Tensor
    """By directed relation."""


class InputTable:
    def __init__(self, vectors: Tensor, graph: AdjacencyIndex) -> None:
        """`vectors` has zeros for an entity without a text."""
        self.vectors, self.graph, size = vectors, graph, graph.num_entities
        ones = np.ones(len(graph.neighbours), np.float32)
        offsets = graph.group_offsets[graph.entity_offsets]
        self.edge_counts = csr_array((ones, graph.neighbours, offsets), (size, size), copy=True)
        self.edge_counts.sum_duplicates()
        self._sums = torch.from_numpy(self.edge_counts.sign() @ vectors.numpy())
        degrees = np.diff(graph.group_offsets).astype(np.float32)
        arrays = degrees, graph.group_relations, graph.entity_offsets
        self._degrees = csr_array(arrays, (size, 2 * graph.num_relations))

    def select(self, entities: Ids, hidden_edges: Ids | None = None) -> EntityInputs:
        """`hidden_edges` has an edge from each entity to leave out, with its neighbour's text."""
        sums, degrees = self._sums[entities], self._degrees[entities].toarray()
        if hidden_edges is not None:
            sums -= self.vectors[hidden_edges[:, 2]]
            degrees[np.arange(len(entities)), hidden_edges[:, 1]] -= 1
        # `eps` keeps the rounding error of an empty sum from being scaled up.
        directions = normalize(sums, eps=0.1)
        return EntityInputs(self.vectors[entities], directions, torch.from_numpy(degrees).log1p_())


class TextNetwork(nn.Module):
    """A score is query vector x candidate vector + the candidate's prior + weighted word overlaps.

    Both vectors start as the text's own, so a few training triples cannot make them much worse.
    """

    def __init__(self, dim: int, num_directed_relations: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(2 * dim + num_directed_relations, dim)
        self.candidate_layer = nn.Linear(dim, dim)
        self.relation_layer = nn.Linear(dim, dim)
        self.query_layer = nn.Linear(dim, dim)
        self.prior_layer = nn.Linear(dim, num_directed_relations)
        self._relation_sizes, self._scale = [dim, dim, dim, 1, 1, NUM_OVERLAPS, 1], dim**0.5
        shape = num_directed_relations, sum(self._relation_sizes)
        self.relation_parameters = nn.Parameter(torch.zeros(shape))
        self.neighbour_weight = nn.Parameter(torch.full((1,), _INITIAL_NEIGHBOUR_WEIGHT))
        for layer in (self.candidate_layer, self.query_layer, self.prior_layer):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def compute_states(self, inputs: EntityInputs) -> Tensor:
        vectors, neighbour_vectors, log_degrees = inputs
        parts = vectors * self._scale, neighbour_vectors * self._scale, log_degrees * _DEGREE_SCALE
        return dropout(self.input_layer(torch.cat(parts, 1)).relu(), _DROPOUT, self.training)

    def build_candidates(self, inputs: EntityInputs, states: Tensor) -> Tensor:
        context = self.neighbour_weight * inputs.neighbour_vectors
        return normalize(inputs.vectors + context + self.candidate_layer(states) / self._scale)

    def build_queries(
        self, inputs: EntityInputs, states: Tensor, relations: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the query vectors, and the weights of the word overlaps."""
        parameters = embedding(relations, self.relation_parameters).split(self._relation_sizes, 1)
        gate, bias, text_gate, text_weight, neighbour_weight, overlaps, log_scale = parameters
        states = (self.relation_layer(states) * (1 + gate) + bias).relu()
        vectors = (
            inputs.vectors * (1 + text_gate + text_weight)
            + inputs.neighbour_vectors * (_INITIAL_NEIGHBOUR_WEIGHT + neighbour_weight)
            + self.query_layer(dropout(states, _DROPOUT, self.training)) / self._scale
        )
        scales = _INITIAL_SCALE * log_scale.exp()
        return normalize(vectors) * scales, 1 + _OVERLAP_SCALE * overlaps

    def compute_priors(self, states: Tensor, relations: Tensor) -> Tensor:
        """Return an array of shape (len(relations), len(states))."""
        distinct, index = relations.unique(return_inverse=True)
        weight, bias = self.prior_layer.weight[distinct], self.prior_layer.bias[distinct, None]
        return torch.addmm(bias, weight, states.T).index_select(0, index)

    def compute_pair_priors(self, states: Tensor, relations: Tensor) -> Tensor:
        """Return the prior of `states[i]` under `relations[i]`."""
        weights = embedding(relations, self.prior_layer.weight)
        return (weights * states).sum(1) + self.prior_layer.bias.gather(0, relations)
