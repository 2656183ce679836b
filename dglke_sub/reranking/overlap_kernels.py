"""Numba kernels for evidence from the contexts, or (relation, neighbour), that entities share."""

from typing import Any

import numpy as np

from ..graph.adjacency import AdjacencyIndex
from ..runtime.jit import compile_serial
from .path_kernels import get_hidden_neighbour, get_neighbours

NUM_OVERLAP_FEATURES = 11
_MAX_SAMPLED_NEIGHBOURS = 128
"""Of more, an evenly spaced sample is read, which bounds the work beside a hub."""
MAX_TOUCHED_ENTITIES = 4 * _MAX_SAMPLED_NEIGHBOURS * (_MAX_SAMPLED_NEIGHBOURS + 2)


@compile_serial
def _get_stride(size: int) -> int:
    return 1 + (size - 1) // _MAX_SAMPLED_NEIGHBOURS if size else 1


@compile_serial
def spread_similarity(
    graph: AdjacencyIndex,
    reverse_groups: Any,
    edge: Any,
    entity: int,
    similarity: Any,
    touched: Any,
) -> int:
    """Add to the entities that share a context with `entity`. Rare contexts count more."""
    first = graph.group_offsets[graph.entity_offsets[entity]]
    last, num_touched = graph.group_offsets[graph.entity_offsets[entity + 1]], 0
    stride = _get_stride(last - first)
    for index in range(first, last, stride):
        group = reverse_groups[index]
        neighbour, relation = graph.neighbours[index], graph.group_relations[group]
        if edge[2] >= 0 and get_hidden_neighbour(graph, edge, neighbour, relation) == entity:
            continue
        members = graph.neighbours[graph.group_offsets[group] : graph.group_offsets[group + 1]]
        member_stride = _get_stride(len(members) // 4)
        for member in members[::member_stride]:
            touched[num_touched] = member
            num_touched += similarity[member] == 0
            similarity[member] += stride * member_stride / len(members) ** 0.75
    similarity[entity] = 0
    return num_touched


@compile_serial
def _collect_context_precisions(
    graph: AdjacencyIndex, reverse_groups: Any, edge: Any, columns: Any, features: Any
) -> None:
    """For each context of the anchor, find how many of its other members have each candidate."""
    first = graph.group_offsets[graph.entity_offsets[edge[0]]]
    last, counts = graph.group_offsets[graph.entity_offsets[edge[0] + 1]], np.zeros(len(features))
    for index in range(first, last, _get_stride(last - first)):
        group = reverse_groups[index]
        if (
            get_hidden_neighbour(graph, edge, graph.neighbours[index], graph.group_relations[group])
            == edge[0]
        ):
            continue
        members = graph.neighbours[graph.group_offsets[group] : graph.group_offsets[group + 1]]
        num_members, num_answered = 0, 0
        for member in members[:: _get_stride(2 * len(members))]:
            if member != edge[0]:
                answers = get_neighbours(graph, member, edge[1])
                num_members, num_answered = num_members + 1, num_answered + (len(answers) > 0)
                for answer in answers[:_MAX_SAMPLED_NEIGHBOURS]:
                    if columns[answer] >= 0:
                        counts[columns[answer]] += 1
        for column in range(len(features) if num_answered else 0):
            precision = counts[column] / (num_answered + 3)
            features[column, 0] = max(features[column, 0], precision)
            features[column, 1] += precision**3
            features[column, 2] += precision / (last - first)
            counts[column] = 0


@compile_serial
def collect_overlap_evidence(
    graph: AdjacencyIndex, reverse_groups: Any, edges: Any, shortlists: Any, features: Any
) -> None:
    """Fill `features` (query, column, kind) from the edges that entities have in common.

    `reverse_groups` holds the group of each edge's inverse, which identifies its context. The kinds
    are: the anchor's cosine with the candidate (0), and with the candidate's known anchors (1-4);
    the contexts that the candidate shares with the known answers (5-7); and how often the anchor's
    contexts imply the candidate (8-10).
    """
    similarity = np.zeros(len(graph.entity_offsets), np.float32)
    context_counts = np.zeros(len(graph.group_keys), np.float32)
    touched = np.empty(MAX_TOUCHED_ENTITIES, np.int64)
    contexts = np.empty(_MAX_SAMPLED_NEIGHBOURS**2, np.int64)
    columns = np.full(len(graph.entity_offsets), -1, np.int16)
    entity_starts = graph.group_offsets[graph.entity_offsets]
    for query, edge in enumerate(edges):
        inverse = (edge[1] + graph.num_relations) % (2 * graph.num_relations)
        num_touched = spread_similarity(graph, reverse_groups, edge, edge[0], similarity, touched)
        anchor_norm = np.sqrt(1.0 + entity_starts[edge[0] + 1] - entity_starts[edge[0]])
        answers, num_contexts, num_answers = get_neighbours(graph, edge[0], edge[1]), 0, 0
        for answer in answers[:: _get_stride(len(answers))]:
            if answer != edge[2]:
                first, last = entity_starts[answer], entity_starts[answer + 1]
                stride, num_answers = _get_stride(last - first), num_answers + 1
                for index in range(first, last, stride):
                    context, num_contexts = reverse_groups[index], num_contexts + 1
                    contexts[num_contexts - 1] = context
                    context_counts[context] += stride
        for column, candidate in enumerate(shortlists[query]):
            if candidate < 0:
                break
            cell, columns[candidate] = features[query, column], column
            first, last = entity_starts[candidate], entity_starts[candidate + 1]
            candidate_norm, stride = np.sqrt(1.0 + last - first), _get_stride(last - first)
            cell[0] = similarity[candidate] / (anchor_norm * candidate_norm)
            anchors = get_neighbours(graph, candidate, inverse)
            anchor_stride = _get_stride(len(anchors) // 4)
            for index in range(0, len(anchors), anchor_stride):
                other = anchors[index]
                if similarity[other] > 0:
                    degree = entity_starts[other + 1] - entity_starts[other]
                    cosine = similarity[other] / (anchor_norm * np.sqrt(1.0 + degree))
                    cell[1] += anchor_stride * cosine
                    cell[2] = max(cell[2], cosine)
                    cell[3] += anchor_stride * cosine * cosine
            cell[4] = cell[1] / (1 + len(anchors) - (candidate == edge[2]))
            for index in range(first, last if num_answers else 0, stride):
                context = reverse_groups[index]
                count = context_counts[context]
                if count > 0 and graph.neighbours[index] != edge[0]:
                    size = graph.group_offsets[context + 1] - graph.group_offsets[context]
                    cell[5] += stride * count / (size * candidate_norm)
                    cell[6] += stride * count / (np.sqrt(size) * candidate_norm * num_answers)
                    cell[7] = max(cell[7], min(count, size) / (size + 2))
        _collect_context_precisions(graph, reverse_groups, edge, columns, features[query, :, 8:])
        for candidate in shortlists[query]:
            columns[candidate] = -1
        similarity[touched[:num_touched]] = 0
        context_counts[contexts[:num_contexts]] = 0
