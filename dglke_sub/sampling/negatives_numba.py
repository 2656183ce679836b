"""The samplers of `negatives` as Numba kernels, for the CPU."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from ..kernels.pairwise import Pools
from ..runtime.jit import compile_inline, compile_parallel, compile_serial
from .answer_index import AnswerIndex
from .counter_rng import SPLITMIX_CONSTANTS
from .negatives import HOP_PROBABILITY, MAX_EXTRA_HOPS, ImportanceSampler, Queries

_MAX_SCANNED_ANSWERS = 64
"""Up to this many, a vectorised pass for each answer is faster than a binary search."""


@compile_inline
def _derive_key(key: int, counter: int) -> Any:
    """Return the 64 random bits at index `counter` of the SplitMix64 stream `key`."""
    z = np.uint64(key) + np.uint64(counter + 1) * np.uint64(SPLITMIX_CONSTANTS[0])
    z = (z ^ (z >> np.uint64(30))) * np.uint64(SPLITMIX_CONSTANTS[1])
    z = (z ^ (z >> np.uint64(27))) * np.uint64(SPLITMIX_CONSTANTS[2])
    return np.int64(z ^ (z >> np.uint64(31)))


@compile_inline
def _sample_uniform(key: int, counter: int) -> float:
    """Return `_derive_key` as a float in [0, 1)."""
    return (_derive_key(key, counter) & (2**53 - 1)) * 2.0**-53


@compile_inline
def _count_up_to(values: Any, limit: int, slope: int = 0) -> int:
    """Count the i with `values[i] - slope * i <= limit`, by binary search."""
    start, span = 0, len(values)
    while span > 1:
        half = span // 2
        middle = start + half - 1
        start += half * (values[np.uint64(middle)] - slope * middle <= limit)
        span -= half
    return start + (span > 0 and values[np.uint64(start)] - slope * start <= limit)


@compile_inline
def _map_position_to_entity(starts: Any, offsets: Any, position: int) -> int:
    node_type = 0 if len(starts) == 2 else _count_up_to(starts, position) - 1
    return position - starts[node_type] + offsets[node_type]


@compile_inline
def _find_answer_keys(index: AnswerIndex, anchor: int, relation: int) -> tuple[int, int, int]:
    """Return the start and stop of a query's answers in `index.keys`, and the key of position 0."""
    num_entities, first = index.type_offsets[-1], index.anchor_starts[anchor]
    base = (anchor * len(index.candidate_set_index) + relation) * num_entities
    keys = index.keys[first : index.anchor_starts[anchor + 1]]
    stop = first + _count_up_to(keys, base + num_entities - 1)
    return first + _count_up_to(keys, base - 1), stop, base


@compile_inline
def _is_negative(answers: Any, key: int) -> bool:
    return answers[max(_count_up_to(answers, key) - 1, 0)] != key


@compile_inline
def _sample_query_negatives(
    key: int, index: AnswerIndex, anchor: int, relation: int, ids: Any, mask: Any
) -> None:
    starts, offsets = index.type_starts[index.candidate_set_index[relation]], index.type_offsets
    start, stop, base = _find_answer_keys(index, anchor, relation)
    answers, num_valid = index.keys[start:stop], starts[-1] - (stop - start)
    for j in range(len(ids)):
        ids[j], mask[j] = int(_sample_uniform(key, j) * num_valid), num_valid > 0
    # The n-th non-answer follows each answer that has at most n non-answers before it.
    if num_valid and len(answers) <= _MAX_SCANNED_ANSWERS:
        for answer in answers:
            for j in range(len(ids)):
                ids[j] += answer - base <= ids[j]
    elif num_valid:
        for j in range(len(ids)):
            ids[j] += _count_up_to(answers, base + ids[j], 1)
    if len(starts) > 2:
        for j in range(len(ids)):
            ids[j] = _map_position_to_entity(starts, offsets, ids[j])


@compile_parallel
def _sample_independent(
    key: int, index: AnswerIndex, anchors: Any, relations: Any, mask: Any, ids: Any
) -> None:
    for i in prange(len(anchors)):
        query_key = _derive_key(key, i)
        _sample_query_negatives(query_key, index, anchors[i], relations[i], ids[i], mask[i])


@compile_serial
def _sample_pools(key: int, pool_size: int, index: AnswerIndex, sets: Any) -> tuple[Any, Any]:
    """Return one stratified pool for each of `sets`, as entities and as positions.

    Stratification leaves every entity as likely as under independent sampling, repeats fewer,
    and gives the column of an answer without a search.
    """
    positions = np.empty((len(sets), pool_size), np.int64)
    ids = np.empty((len(sets), pool_size), np.int64)
    for pool in range(len(sets)):
        starts, offsets = index.type_starts[sets[pool]], index.type_offsets
        set_size = starts[-1]
        for j in range(pool_size):
            offset = int(_sample_uniform(key, sets[pool] * pool_size + j) * set_size)
            positions[pool, j] = (j * set_size + offset) // pool_size
            ids[pool, j] = _map_position_to_entity(starts, offsets, positions[pool, j])
    return ids, positions


@compile_inline
def _mask_query(index: AnswerIndex, anchor: int, relation: int, pool: Any, mask: Any) -> None:
    start, stop, base = _find_answer_keys(index, anchor, relation)
    answers = index.keys[start:stop]
    if len(answers) > 8 * len(pool):
        for j in range(len(pool)):
            mask[j] = _is_negative(answers, base + pool[j])
        return
    strata_per_position = len(pool) / index.type_starts[index.candidate_set_index[relation], -1]
    for answer in answers:
        position = answer - base
        # The margin covers rounding at the border of a stratum.
        last = min(int((position + 1) * strata_per_position + 1e-6), len(pool) - 1)
        for j in range(int(position * strata_per_position - 1e-6), last + 1):
            mask[j] &= pool[j] != position


@compile_parallel
def _mask_answers(
    index: AnswerIndex, anchors: Any, relations: Any, mask: Any, positions: Any, pool_index: Any
) -> None:
    """Clear the mask where a query's pool contains one of its answers."""
    for i in prange(len(anchors)):
        _mask_query(index, anchors[i], relations[i], positions[pool_index[i]], mask[i])


@compile_inline
def _sample_neighbour(forward: AnswerIndex, reverse: AnswerIndex, node: int, uniform: float) -> int:
    """Return the other endpoint of a uniformly chosen edge of `node`, in either direction."""
    start, reverse_start = forward.anchor_starts[node], reverse.anchor_starts[node]
    degree = forward.anchor_starts[node + 1] - start
    nth = int(uniform * (degree + reverse.anchor_starts[node + 1] - reverse_start))
    # Loading both keys lets the choice between them compile without a branch.
    keys = (
        forward.keys[start + min(nth, degree - 1)],
        reverse.keys[reverse_start + max(nth - degree, -1)],
    )
    query, position = divmod(keys[0] if nth < degree else keys[1], forward.type_offsets[-1])
    if len(forward.type_offsets) == 2:
        return position
    index = forward if nth < degree else reverse
    candidate_set = index.candidate_set_index[query - node * len(index.candidate_set_index)]
    return _map_position_to_entity(index.type_starts[candidate_set], index.type_offsets, position)


@compile_inline
def _sample_query_walks(
    key: int,
    i: int,
    index: AnswerIndex,
    reverse: AnswerIndex,
    anchor: int,
    relation: int,
    ids: Any,
    mask: Any,
) -> None:
    """The walks advance together, so that their cache misses overlap."""
    for hop in range(1 + MAX_EXTRA_HOPS):
        for j in range(len(ids)):
            uniform = _sample_uniform(_derive_key(key, i * len(ids) + j), hop)
            node, uniform = (ids[j], uniform / HOP_PROBABILITY) if hop else (anchor, uniform)
            neighbour = _sample_neighbour(index, reverse, node, uniform * (uniform < 1))
            ids[j] = neighbour if uniform < 1 else node
    starts, offsets = index.type_starts[index.candidate_set_index[relation]], index.type_offsets
    start, stop, base = _find_answer_keys(index, anchor, relation)
    for j in range(len(ids)):
        node_type = _count_up_to(offsets, ids[j]) - 1
        position = ids[j] - offsets[node_type] + starts[node_type]
        if starts[node_type] == starts[node_type + 1]:  # Not a candidate, so sample one uniformly.
            uniform = _sample_uniform(_derive_key(key, i * len(ids) + j), 1 + MAX_EXTRA_HOPS)
            position = int(uniform * starts[-1])
        ids[j] = _map_position_to_entity(starts, offsets, position)
        mask[j] = _is_negative(index.keys[start:stop], base + position)


@compile_parallel
def _sample_walks(
    key: int, index: AnswerIndex, anchors: Any, relations: Any, mask: Any, ids: Any, reverse: Any
) -> None:
    for i in prange(len(anchors)):
        anchor, relation = anchors[i], relations[i]
        _sample_query_walks(key, np.int64(i), index, reverse, anchor, relation, ids[i], mask[i])


@compile_serial
def _sample_importance_pools(
    key: int, type_starts: Any, offsets: Any, cumulative: Any, sets: Any, ids: Any, log_weights: Any
) -> None:
    pool_size = ids.shape[1]
    for pool in range(len(sets)):
        starts = type_starts[sets[pool]]
        set_size = starts[-1]
        for j in range(pool_size):
            uniform = _sample_uniform(key, sets[pool] * pool_size + j)
            position = min(int((j + uniform) * set_size / pool_size), set_size - 1)
            point = _map_position_to_entity(starts, offsets, position)
            ids[pool, j] = entity = _count_up_to(cumulative, point) - 1
            weight = cumulative[entity + 1] - cumulative[entity]
            log_weights[pool, j] = np.log(set_size / (weight * pool_size))


@compile_serial
def _mask_own_answers(ids: Any, pool_index: Any, answers: Any, mask: Any) -> None:
    """A stratified pool is sorted, so the copies of an answer are adjacent."""
    for i in range(len(answers)):
        pool = ids[pool_index[i]]
        for j in range(_count_up_to(pool, answers[i] - 1), _count_up_to(pool, answers[i])):
            mask[i, j] = False


def _assign_pools(query_sets: Any) -> tuple[Any, Any]:
    """Return the candidate sets that occur in `query_sets`, and each query's index into them."""
    is_present = np.bincount(query_sets) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[query_sets]


class NumbaImportanceSampler(ImportanceSampler):
    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        if not self.is_sampled:
            return super().sample_negatives(key, queries)
        sets, pool_index = _assign_pools(self.candidate_set_index.numpy()[queries[1].numpy()])
        ids = np.empty((len(sets), len(self.columns)), np.int64)
        log_weights = np.empty(ids.shape, np.float32)
        mask = np.ones((len(pool_index), ids.shape[1]), bool)
        tensors = self.type_starts, self.type_offsets, self.cumulative_weights
        _sample_importance_pools(key, *(t.numpy() for t in tensors), sets, ids, log_weights)
        _mask_own_answers(ids, pool_index, queries[2].numpy(), mask)
        pools = Pools(torch.from_numpy(ids), torch.from_numpy(pool_index))
        return pools._replace(log_weights=torch.from_numpy(log_weights)), torch.from_numpy(mask)


class _NumbaSampler:
    def __init__(self, index: AnswerIndex, reverse_index: AnswerIndex, num_negatives: int) -> None:
        self.index, self.reverse_index = index.to_numpy(), reverse_index.to_numpy()
        self.num_negatives = num_negatives

    def _create_kernel_arguments(self, queries: Queries) -> tuple[Any, ...]:
        """Return the index, the anchors, the relations, and a mask for the kernel to clear."""
        mask = np.ones((len(queries[0]), self.num_negatives), bool)
        return self.index, queries[0].numpy(), queries[1].numpy(), mask


class NumbaIndependentSampler(_NumbaSampler):
    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        *inputs, mask = self._create_kernel_arguments(queries)
        ids = queries[0].new_empty(mask.shape)
        _sample_independent(key, *inputs, mask, ids.numpy())
        return Pools(ids), torch.from_numpy(mask)


class NumbaSharedSampler(_NumbaSampler):
    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        index, anchors, relations, mask = self._create_kernel_arguments(queries)
        sets, pool_index = _assign_pools(index.candidate_set_index[relations])
        ids, positions = _sample_pools(key, self.num_negatives, index, sets)
        _mask_answers(index, anchors, relations, mask, positions, pool_index)
        return Pools(torch.from_numpy(ids), torch.from_numpy(pool_index)), torch.from_numpy(mask)


class NumbaRandomWalkSampler(_NumbaSampler):
    def sample_negatives(self, key: int, queries: Queries) -> tuple[Pools, Tensor]:
        *inputs, mask = self._create_kernel_arguments(queries)
        ids = queries[0].new_empty(mask.shape)
        _sample_walks(key, *inputs, mask, ids.numpy(), self.reverse_index)
        return Pools(ids), torch.from_numpy(mask)


NUMBA_SAMPLERS = {
    "independent": NumbaIndependentSampler,
    "shared": NumbaSharedSampler,
    "importance": NumbaImportanceSampler,
    "random_walk": NumbaRandomWalkSampler,
}
