"""The interface of negative samplers, and the samplers in torch, which never synchronise.

A *position* is an entity's index within a candidate set. For the same key, the samplers in
`negatives_numba` return the same negatives.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..graph.schema import CandidateSets, Ids
from ..kernels.pairwise import Pools
from .answer_index import AnswerIndex
from .counter_rng import derive_keys, sample_uniform

MAX_EXTRA_HOPS, HOP_PROBABILITY = 2, 0.7

Queries = tuple[Tensor, Tensor, Tensor]
"""The anchors, the relations and the true answers of a batch."""


class NegativeSampler(Protocol):
    """Samples the negatives of one side as a pure function of an RNG key."""

    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        """Return the negatives, and a mask that is False for those that must not count."""


def _assign_pools(query_sets: Tensor, num_sets: int) -> tuple[Tensor, Tensor]:
    """From each query's candidate set, return the set of each pool and the pool of each query."""
    if num_sets > len(query_sets):
        return query_sets, torch.arange(len(query_sets), device=query_sets.device)
    # A set that this batch lacks repeats another, so that it activates no further rows.
    return query_sets[:1].repeat(num_sets).scatter_(0, query_sets, query_sets), query_sets


def _map_positions_to_entities(type_starts: Tensor, offsets: Tensor, positions: Tensor) -> Tensor:
    """`type_starts` describes the candidate set of each row of `positions`."""
    if len(offsets) == 2:
        return positions
    types = torch.searchsorted(type_starts, positions, right=True) - 1
    types.clamp_(max=len(offsets) - 2)
    return positions - type_starts.gather(1, types) + offsets[types]


def _map_entities_to_positions(
    type_starts: Tensor, offsets: Tensor, entities: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the positions, and the entities' node types."""
    types = torch.searchsorted(offsets, entities, right=True) - 1
    return entities - offsets[types] + type_starts.gather(1, types), types


@dataclass
class _IndexedSampler:
    """A sampler that masks all training answers. `reverse_index` is that of the other side."""

    index: AnswerIndex
    reverse_index: AnswerIndex
    num_negatives: int

    def __post_init__(self) -> None:
        self.num_entities = len(self.index.anchor_starts) - 1
        self.num_relations = len(self.index.candidate_set_index)

    def _create_range(self, stop: int) -> Tensor:
        return torch.arange(stop, device=self.index.keys.device)

    def _sample_uniform_rows(self, key: int, num_rows: int, num_columns: int) -> Tensor:
        row_keys = derive_keys(key, self._create_range(num_rows))
        return sample_uniform(row_keys[:, None], self._create_range(num_columns))

    def _compute_base_keys(self, queries: Queries) -> Tensor:
        return ((queries[0] * self.num_relations + queries[1]) * self.num_entities)[:, None]

    def _compute_mask(self, queries: Queries, positions: Tensor) -> Tensor:
        keys, query_keys = self.index.keys, self._compute_base_keys(queries) + positions
        return keys[torch.searchsorted(keys, query_keys).clamp_(max=len(keys) - 1)] != query_keys


class IndependentSampler(_IndexedSampler):
    """Samples uniformly among each query's non-answers, without rejection."""

    @cached_property
    def _non_answer_counts(self) -> Tensor:
        """A key minus its index counts the non-answers before it, and is still sorted."""
        return self.index.keys - self._create_range(len(self.index.keys))

    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        index, bases = self.index, self._compute_base_keys(queries)
        start, stop = (torch.searchsorted(index.keys, bases + n) for n in (0, self.num_entities))
        type_starts = index.type_starts[index.candidate_set_index[queries[1]]]
        num_valid = type_starts[:, -1:] - (stop - start)
        nth = (self._sample_uniform_rows(key, len(bases), self.num_negatives) * num_valid).long()
        end = torch.searchsorted(self._non_answer_counts, bases + nth - start, right=True)
        mask = (num_valid > 0).expand(-1, self.num_negatives)
        positions = (nth + end - start) * mask
        return Pools(_map_positions_to_entities(type_starts, index.type_offsets, positions)), mask


class SharedSampler(_IndexedSampler):
    """Samples one pool for each candidate set, with one entity from each of its equal strata."""

    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        index, num_strata = self.index, self.num_negatives
        query_sets = index.candidate_set_index[queries[1]]
        sets, pool_index = _assign_pools(query_sets, len(index.type_starts))
        type_starts, strata = index.type_starts[sets], self._create_range(num_strata)
        set_sizes = type_starts[:, -1:]
        offsets = (sample_uniform(key, sets[:, None] * num_strata + strata) * set_sizes).long()
        positions = (strata * set_sizes + offsets) // num_strata
        ids = _map_positions_to_entities(type_starts, index.type_offsets, positions)
        return Pools(ids, pool_index), self._compute_mask(queries, positions[pool_index])


class RandomWalkSampler(_IndexedSampler):
    """Samples the end of a walk of one to three edges from the anchor, in either direction."""

    def _sample_neighbours(self, nodes: Tensor, uniform: Tensor) -> Tensor:
        indexes = self.index, self.reverse_index
        degrees = [index.anchor_starts[nodes + 1] - index.anchor_starts[nodes] for index in indexes]
        nth, neighbours = (uniform * (degrees[0] + degrees[1])).long(), []
        for index, offset in zip(indexes, (nth, nth - degrees[0]), strict=True):
            keys = index.keys[(index.anchor_starts[nodes] + offset).clamp_(0, len(index.keys) - 1)]
            sets = index.candidate_set_index[keys // self.num_entities % self.num_relations]
            type_starts, positions = index.type_starts[sets], (keys % self.num_entities)[:, None]
            neighbours += [_map_positions_to_entities(type_starts, index.type_offsets, positions)]
        return torch.where(nth < degrees[0], neighbours[0][:, 0], neighbours[1][:, 0])

    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        index, shape = self.index, (len(queries[0]), self.num_negatives)
        nodes = queries[0][:, None].expand(shape).flatten()
        uniforms = self._sample_uniform_rows(key, len(nodes), 2 + MAX_EXTRA_HOPS)
        for hop in range(1 + MAX_EXTRA_HOPS):
            uniform = uniforms[:, hop] / (HOP_PROBABILITY if hop else 1.0)
            nodes = torch.where(uniform < 1, self._sample_neighbours(nodes, uniform), nodes)
        starts = index.type_starts[index.candidate_set_index[queries[1]]]
        positions, types = _map_entities_to_positions(starts, index.type_offsets, nodes.view(shape))
        # A walk that ends at another node type is replaced by a uniform candidate.
        replacements = (uniforms[:, -1].view(shape) * starts[:, -1:]).long()
        positions = torch.where(starts.diff().gather(1, types) == 0, replacements, positions)
        ids = _map_positions_to_entities(starts, index.type_offsets, positions)
        return Pools(ids), self._compute_mask(queries, positions)


class ImportanceSampler:
    """Samples the pools of a softmax on any device, and masks only each query's own answer.

    Frequent answers score highest, and so dominate the partition function. The proposal weight
    of an entity is therefore its count as an answer plus the mean count, and a sample is weighted
    by the inverse of its probability. A `pool_size` of None selects every candidate.
    """

    def __init__(
        self, sets: CandidateSets, answers: Ids, pool_size: int | None, device: torch.device
    ) -> None:
        num_entities = int(sets.type_offsets[-1])
        weights = np.ones(num_entities, np.int64)
        if pool_size:
            # An entity at the cap is in every pool, and a larger weight would only repeat it.
            weights = np.bincount(answers, minlength=num_entities) - (-len(answers) // num_entities)
            weights = np.minimum(weights, max(weights.min(), weights.sum() // pool_size))
        # Here an entity occupies as many consecutive positions as its proposal weight.
        cumulative = np.concatenate([[0], weights.cumsum()])
        offsets, has_type = cumulative[sets.type_offsets], np.diff(sets.type_starts) > 0
        starts = np.pad((has_type * np.diff(offsets)).cumsum(1), ((0, 0), (1, 0)))
        self.cumulative_weights, self.type_offsets, self.type_starts, self.candidate_set_index = (
            torch.from_numpy(array).to(device)
            for array in (cumulative, offsets, starts, sets.candidate_set_index)
        )
        self.is_sampled = pool_size is not None
        self.columns = torch.arange(pool_size or int(starts.max()), device=device)

    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        query_sets, answers = self.candidate_set_index[queries[1]], queries[2][:, None]
        sets, pool_index = _assign_pools(query_sets, len(self.type_starts))
        starts, cumulative = self.type_starts[sets], self.cumulative_weights
        positions, pool_size, set_sizes = self.columns, len(self.columns), starts[:, -1:]
        if self.is_sampled:  # One sample from each of `pool_size` equal strata.
            uniform = sample_uniform(key, sets[:, None] * pool_size + self.columns)
            positions = ((self.columns + uniform) * set_sizes / pool_size).long()
        # A set that is smaller than the pool repeats its last entity.
        positions = positions.minimum(set_sizes - 1)
        points = _map_positions_to_entities(starts, self.type_offsets, positions)
        pools = Pools(ids := torch.searchsorted(cumulative, points, right=True) - 1, pool_index)
        if self.is_sampled:
            expected_counts = (cumulative[ids + 1] - cumulative[ids]) * pool_size / set_sizes
            mask = pools.get_ids_per_query() != answers
            return pools._replace(log_weights=-expected_counts.log()), mask
        types = torch.searchsorted(self.type_offsets, answers, right=True) - 1
        positions = answers - self.type_offsets[types] + starts[pool_index[:, None], types]
        return pools, (self.columns < set_sizes)[pool_index].scatter_(1, positions, False)


TORCH_SAMPLERS = {
    "independent": IndependentSampler,
    "shared": SharedSampler,
    "importance": ImportanceSampler,
    "random_walk": RandomWalkSampler,
}
