"""Numba kernels that regress an entity's contexts on those of its most similar entities."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..graph.adjacency import AdjacencyIndex
from ..runtime.jit import compile_serial
from .overlap_kernels import MAX_TOUCHED_ENTITIES, spread_similarity
from .path_kernels import extend_shortlist, get_neighbours

_MAX_DEGREE_RATIO, _DEGREE_OFFSET = 16, 32
"""Bound a regressor's degree by the entity's, so that the total work is linear in the edges."""
_MAX_READ_ANSWERS = 2048
"""Of more, an evenly spaced sample is read."""
_count_trailing_zeros: Any = trailing_zeros


@compile_serial
def select_regressors(
    graph: AdjacencyIndex, reverse_groups: Any, degrees: Any, entities: Any, regressors: Any
) -> None:
    """Fill each row of `regressors`, which starts as -1, with the most similar entities."""
    similarity, columns = np.zeros(len(degrees), np.float32), np.full(len(degrees), -1, np.int16)
    touched, no_edge = np.empty(MAX_TOUCHED_ENTITIES, np.int64), np.full(3, -1)
    for row, entity in enumerate(entities):
        others = touched[
            : spread_similarity(graph, reverse_groups, no_edge, entity, similarity, touched)
        ]
        cosines = np.zeros(len(others), np.float32)
        for index, other in enumerate(others):
            if degrees[other] < _MAX_DEGREE_RATIO * (degrees[entity] + _DEGREE_OFFSET):
                cosines[index] = similarity[other] / np.sqrt(degrees[other] + _DEGREE_OFFSET)
            similarity[other] = 0
        extend_shortlist(regressors[row], others, cosines, columns)
        columns[regressors[row]] = -1


@compile_serial
def compute_gram_matrices(
    graph: AdjacencyIndex, reverse_groups: Any, context_weights: Any, members: Any, grams: Any
) -> None:
    """Add to `grams[row, i, j]` the weights of the contexts that `members[row, [i, j]]` share.

    A row has at most 64 members, and ends at the first -1. Only j <= i is written.
    """
    masks, contexts = (
        np.zeros(len(context_weights), np.uint64),
        np.empty(len(context_weights) + 1, np.int64),
    )
    indices = np.empty(64, np.uint64)
    for row, gram in enumerate(grams):
        num_contexts = 0
        for index, member in enumerate(members[row]):
            if member < 0:
                break
            first, last = graph.entity_offsets[member], graph.entity_offsets[member + 1]
            for context in reverse_groups[graph.group_offsets[first] : graph.group_offsets[last]]:
                contexts[num_contexts] = context
                num_contexts += masks[context] == 0
                masks[context] |= np.uint64(1) << np.uint64(index)
        for context in contexts[:num_contexts]:
            mask, weight, count = masks[context], context_weights[context], 0
            masks[context] = 0
            while mask:
                indices[count] = bit = _count_trailing_zeros(mask)
                mask, count = mask & (mask - np.uint64(1)), count + 1
                for earlier in range(count):
                    gram[bit, indices[earlier]] += weight


@compile_serial
def collect_regression_evidence(
    graph: AdjacencyIndex, regressors: Any, weights: Any, edges: Any, shortlists: Any, features: Any
) -> None:
    """Fill `features` (query, column, 2) with the edge's estimate from each of its ends."""
    estimates, is_answer = (
        np.zeros(len(regressors), np.float32),
        np.zeros(len(regressors), np.bool_),
    )
    for query, (anchor, relation, hidden) in enumerate(edges):
        shortlist, known_answers = shortlists[query], get_neighbours(graph, anchor, relation)
        estimates[shortlist] = 0
        for index, regressor in enumerate(regressors[anchor]):
            answers = get_neighbours(graph, regressor, relation)
            stride = 1 + len(answers) // _MAX_READ_ANSWERS
            for answer in answers[::stride]:
                estimates[answer] += stride * weights[anchor, index]
        for answer in known_answers:
            is_answer[answer] = answer != hidden
        for column, candidate in enumerate(shortlist):
            total = np.float32(0)
            for index, regressor in enumerate(regressors[candidate]):
                total += weights[candidate, index] * is_answer[regressor]
            features[query, column, 0], features[query, column, 1] = estimates[candidate], total
        is_answer[known_answers] = False
