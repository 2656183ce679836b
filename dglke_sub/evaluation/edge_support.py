"""The evidence for every edge of a graph, counted without that edge, in time linear in the graph.

A context of an entity is a (relation, neighbour) that it has, which is a group of the adjacency
index. An answer fits its query as far as entities with the same contexts answer that query too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..graph.adjacency import AdjacencyIndex, expand_ranges
from ..graph.schema import Ids, Schema
from ..runtime.jit import compile_serial, map_in_threads
from ..scoring.baseline_scorer import BaselineScorer
from ..sides import ANCHOR_COLUMN, SIDES

_MAX_CONTEXTS = 96
"""Of an entity with more, an evenly spaced sample is read."""
_NUM_PATH_TYPES = 1 << 18
"""Pairs of directed relations share these counters if there are more than 256 relations."""
_SCALES = np.array([100, 1000, 300, 1, 1, 1, 1, 1, 30, 1, 1, 10, 3, 1, 300, 300, 3000], np.float32)
"""Each feature is multiplied by its scale before arcsinh, which sets its resolution near 0."""
_FIRST_PATH_FEATURE = 12
_VISITED = -2
"""In `first_steps`, an entity that only an earlier anchor reached."""
_MAX_FACTORS = 32
"""This many lifts are multiplied before one logarithm; each is from 2**-31 to 2**31."""


class _Contexts(NamedTuple):
    """The sampled contexts of entity e are the range `offsets[e]:offsets[e + 1]` of the others.

    Each context repeats the fields of its group, so that the kernels read them sequentially.
    """

    offsets: Ids
    groups: NDArray[np.uint32]
    anchors: NDArray[np.uint32]
    relations: NDArray[np.uint32]
    inverse_root_sizes: NDArray[np.float32]


@compile_serial
def _add_context_counts(contexts: _Contexts, entities: Any, counts: Any, increment: int) -> None:
    offsets, groups = contexts.offsets, contexts.groups
    for entity in entities:
        for index in range(offsets[entity], offsets[entity + 1]):
            counts[groups[np.uint64(index)]] += increment


@compile_serial
def _count_context_support(
    graph: AdjacencyIndex,
    contexts: _Contexts,
    groups: Any,
    answers: Any,
    twin_relation: int,
    is_needed: Any,
    counts: Any,
    features: Any,
) -> None:
    """Fill the rows of `features` for the edges in `groups`, which have one directed relation.

    Args:
        answers: The distinct answers of that relation.
        twin_relation: The relation of each edge's own mirror, which is no evidence; or -1.
        is_needed: Whether to fill each row.
        counts: Two zeros for each group, which are left as zeros.
    """
    offsets, context_groups, context_anchors, context_relations, inverse_root_sizes = contexts
    _, _, group_keys, _, group_offsets, neighbours = graph
    relation_counts, query_counts = counts[:, 0], counts[:, 1]
    zero, one = np.float32(0), np.float32(1)
    _add_context_counts(contexts, answers, relation_counts, np.int64(1))
    for group in groups:
        anchor, relation = divmod(group_keys[group], 2 * graph.num_relations)
        start, stop = group_offsets[group], group_offsets[group + 1]
        prior = np.float32((stop - start - 0.5) / len(answers))
        # A single answer shares its contexts with no other, so it needs no `query_counts`.
        members = neighbours[start : stop if stop - start > 1 else start]
        is_counted = False
        for row in range(start, stop):
            if not is_needed[row]:
                continue
            if not is_counted:
                _add_context_counts(contexts, members, query_counts, np.int64(1))
                is_counted = True
            member, cell, count = neighbours[row], features[row], 0
            best = cubes = precisions = weighted_hits = coverage = zero
            max_lift = min_lift = one
            own_lift = other_lift = 1.0
            for index in range(offsets[member], offsets[member + 1]):
                i = np.uint64(index)  # An unsigned index needs no check for wraparound.
                context, context_relation = context_groups[i], context_relations[i]
                is_mirror = context_relation == twin_relation and context_anchors[i] == anchor
                if context == group or is_mirror:
                    continue
                # Both counts include `member` itself.
                hits = np.float32(query_counts[context] - 1) if len(members) else zero
                trials = np.float32(relation_counts[context] - 1)
                precision = hits / (trials + np.float32(3))
                lift, weight = (hits + one) / (trials * prior + one), inverse_root_sizes[i]
                count += 1
                best, precisions = max(best, precision), precisions + precision
                cubes += precision * precision * precision
                weighted_hits += hits * weight
                max_lift, min_lift = max(max_lift, lift), min(min_lift, lift)
                is_own = context_relation == relation
                own_lift *= float(lift if is_own else one)
                other_lift *= float(one if is_own else lift)
                coverage += zero if is_own else trials * weight * weight
                if count % _MAX_FACTORS == 0:
                    cell[4], cell[5] = cell[4] + np.log(own_lift), cell[5] + np.log(other_lift)
                    own_lift = other_lift = 1.0
            cell[0], cell[1], cell[2] = best, cubes, precisions / (count + 1)
            cell[3], cell[4] = weighted_hits, cell[4] + np.log(own_lift)
            cell[5], cell[6], cell[7] = cell[5] + np.log(other_lift), max_lift - 1, 1 / min_lift - 1
            cell[8], cell[9] = coverage / (count + 1), count
            cell[10], cell[11] = stop - start - 1, cell[2] / prior
        if is_counted:
            _add_context_counts(contexts, members, query_counts, np.int64(-1))
    _add_context_counts(contexts, answers, relation_counts, np.int64(-1))


@compile_serial
def _count_path_support(
    graph: AdjacencyIndex,
    contexts: _Contexts,
    groups: Any,
    is_needed: Any,
    step_counts: Any,
    first_steps: Any,
    features: Any,
) -> None:
    """Fill `features` from the paths of two edges between each edge's anchor and answer.

    The first pass counts how often each pair of relations leads to an answer, and the second
    reads these precisions. `step_counts` has a zero for each group, `first_steps` has -1 for each
    entity, and both are left so.
    """
    offsets, context_groups, context_anchors, context_relations, inverse_root_sizes = contexts
    _, entity_offsets, group_keys, group_relations, group_offsets, neighbours = graph
    num_directed = 2 * graph.num_relations
    num_types, type_mask = min(_NUM_PATH_TYPES, num_directed**2), _NUM_PATH_TYPES - 1
    hits, trials = np.zeros(num_types, np.float32), np.zeros(num_types, np.float32)
    middles, num_middles = np.empty(len(first_steps) + 1, np.uint32), 0
    matches = np.empty(_MAX_CONTEXTS, np.uint64)
    # The loops over contexts count instead of branching, since their conditions are unpredictable.
    for is_counting in (True, False):
        unmarked = _VISITED if is_counting else -1
        for group in groups:
            anchor, is_marked = group_keys[group] // num_directed, False
            first, last = np.uint64(offsets[anchor]), np.uint64(offsets[anchor + 1])
            for row in range(group_offsets[group], group_offsets[group + 1]):
                if not (is_counting or (is_needed[row] and features[row, 1])):
                    continue
                for i in range(last if is_marked else first, last):
                    middle = context_anchors[i]
                    previous, first_type = first_steps[middle], context_relations[i] * num_directed
                    is_first = (previous < 0) & (middle != anchor)
                    first_steps[middle] = first_type if is_first else previous
                    if is_counting:
                        step_counts[context_groups[i]] += is_first
                        middles[num_middles] = middle
                        num_middles += is_first & (previous != _VISITED)
                member, num_matches, is_marked = neighbours[row], 0, True
                for i in range(np.uint64(offsets[member]), np.uint64(offsets[member + 1])):
                    matches[num_matches], middle = i, context_anchors[i]
                    num_matches += (first_steps[middle] >= 0) & (middle != member)
                total = weighted_total = best = np.float32(0)
                for match in range(num_matches):
                    i = matches[match]
                    path_type = (first_steps[context_anchors[i]] + context_relations[i]) & type_mask
                    weight = inverse_root_sizes[i]
                    if is_counting:
                        hits[path_type] += 1
                        total += weight
                    else:
                        precision = np.float32((hits[path_type] - 1) / (trials[path_type] + 3))
                        best, total = max(best, precision), total + precision
                        weighted_total += precision * weight * weight
                if is_counting:
                    features[row, 0], features[row, 1] = total, num_matches
                else:
                    features[row, 2], features[row, 3] = best, total
                    features[row, 4] = weighted_total
            for i in range(first if is_marked else last, last):
                if context_anchors[i] != anchor:
                    first_steps[context_anchors[i]] = unmarked
        # Anchors that share a first step have the same second steps, which are added once.
        for middle in middles[: num_middles if is_counting else 0]:
            first_steps[middle] = -1
            start, stop = entity_offsets[middle], entity_offsets[middle + 1]
            for step in range(start, stop):
                count, step_counts[step] = np.float32(step_counts[step]), 0
                first_type = group_relations[step] * num_directed
                for other in range(start, stop if count else start):
                    size = group_offsets[np.uint64(other + 1)] - group_offsets[np.uint64(other)]
                    path_type = (first_type + group_relations[np.uint64(other)]) & type_mask
                    trials[path_type] += count * np.float32(size)


def _sample_contexts(graph: AdjacencyIndex, inverse_indices: Ids) -> _Contexts:
    sizes, degrees = np.diff(graph.group_offsets), graph.compute_degrees()
    num_sampled = np.minimum(degrees, _MAX_CONTEXTS)
    offsets = np.append(0, num_sampled.cumsum())
    entities, indices = expand_ranges(np.zeros_like(num_sampled), num_sampled)
    indices = indices * degrees[entities] // num_sampled[entities]
    indices += (degrees.cumsum() - degrees)[entities]
    groups = np.repeat(np.arange(len(sizes)), sizes)[inverse_indices[indices]]
    columns = groups, *np.divmod(graph.group_keys[groups], 2 * graph.num_relations)
    groups, anchors, relations = (column.astype(np.uint32) for column in columns)
    return _Contexts(offsets, groups, anchors, relations, (sizes**-0.5).astype(np.float32)[groups])


def _count_directed_features(
    graph: AdjacencyIndex, contexts: _Contexts, symmetric: Sequence[int], indices: Ids
) -> NDArray[np.float32]:
    """Return a row for each of `indices` into `graph.neighbours`."""
    features = np.zeros((len(graph.neighbours), len(_SCALES)), np.float32)
    is_needed, num_directed = np.zeros(len(features), bool), 2 * graph.num_relations
    is_needed[indices] = True
    group_counts = np.bincount(graph.group_relations, minlength=num_directed)
    groups = np.split(np.argsort(graph.group_relations, kind="stable"), group_counts.cumsum()[:-1])
    # Threads take the next relation from this iterator, the largest first.
    relations = iter(np.argsort(-group_counts).tolist())

    def count_relations(_thread: int) -> None:
        counts = np.zeros((len(graph.group_keys), 2), np.int32)
        path_buffers = counts[:, 0], np.full(graph.num_entities, -1, np.int32)
        path_features = features[:, _FIRST_PATH_FEATURE:]
        for relation in relations:
            inverse = (relation + graph.num_relations) % num_directed
            twin = inverse if min(relation, inverse) in symmetric else -1
            answers = graph.group_keys[groups[inverse]] // num_directed
            inputs = graph, contexts, groups[relation]
            _count_context_support(*inputs, answers, twin, is_needed, counts, features)
            _count_path_support(*inputs, is_needed, *path_buffers, path_features)

    map_in_threads(count_relations, range(torch.get_num_threads()))
    features = features.take(indices, axis=0)
    return np.arcsinh(np.multiply(features, _SCALES, out=features), out=features)


def compute_support_features(
    schema: Schema, triples: Ids, symmetric: Sequence[int] = (), rows: Ids | slice = slice(None)
) -> NDArray[np.float32]:
    """Return the features of each of `triples[rows]`, from the other `triples`, which are distinct.

    Args:
        symmetric: Relations whose edges hold both ways; `triples` has one direction of each.
    """
    mirrors = triples[np.isin(triples[:, 1], symmetric), ::-1]
    edges, num_relations = np.concatenate([triples, mirrors]), len(schema.relations)
    graph = AdjacencyIndex.from_triples(edges, schema.num_entities, num_relations)
    relations = np.repeat(graph.group_relations, np.diff(graph.group_offsets))
    inverse_keys = graph.neighbours * 2 * num_relations + graph.invert_relations(relations)
    inverse_indices = np.argsort(inverse_keys, kind="stable")
    # The entries of the forward relations are in the order of their triples' keys.
    key_ranks = np.unique(schema.compute_triple_keys(edges), return_inverse=True)[1]
    indices = np.flatnonzero(relations < num_relations)[key_ranks[: len(triples)][rows]]
    indices = np.stack([indices, inverse_indices[indices]], 1)
    contexts, baseline = _sample_contexts(graph, inverse_indices), BaselineScorer(schema, triples)
    features = _count_directed_features(graph, contexts, symmetric, indices.ravel())
    selected, links = triples[rows], np.empty((len(indices), len(SIDES)), np.float32)
    for side in SIDES:
        order = np.argsort(selected[:, ANCHOR_COLUMN[side]])  # Searches for close keys are faster.
        links[order, side] = baseline.score_links(selected[order], side)
    return np.hstack([features.reshape(-1, 2 * len(_SCALES)), np.arcsinh(100 * links)])
