"""Numba kernels that enumerate paths and count evidence on an `AdjacencyIndex`.

A path type is the hash of a sequence of directed relations. Hash tables use open addressing, have a
power of two as their size, and mark an empty slot with the key 0.
"""

from typing import Any

import numpy as np

from ..graph.adjacency import AdjacencyIndex
from ..runtime.jit import compile_serial

MAX_PATHS = _MAX_SCANNED_GROUPS = 1 << 16
"""These bound the work of one walk on any graph."""
_MAX_FIRST_STEP_NEIGHBOURS = 4096
"""A direct link is strong evidence, so the first step takes this many whatever their mass."""

NUM_LENGTH_FEATURES = 7


@compile_serial
def _extend_path_type(key: int, relation: int) -> Any:
    mixed = (np.uint64(key) ^ np.uint64(relation + 1)) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64((mixed ^ (mixed >> np.uint64(29))) | np.uint64(1 << 63))


@compile_serial
def find_slot(keys: Any, key: int) -> int:
    slot = key & (len(keys) - 1)
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@compile_serial
def build_hash_table(keys: Any, table_keys: Any) -> Any:
    """Insert `keys`, and return their slots."""
    slots = np.empty(len(keys), np.int64)
    for index in range(len(keys)):
        slots[index] = find_slot(table_keys, keys[index])
        table_keys[slots[index]] = keys[index]
    return slots


@compile_serial
def get_neighbours(graph: AdjacencyIndex, entity: int, relation: int) -> Any:
    first, last = graph.entity_offsets[entity], graph.entity_offsets[entity + 1]
    group = first + np.searchsorted(graph.group_relations[first:last], relation)
    is_present = group < last and graph.group_relations[group] == relation
    return graph.neighbours[graph.group_offsets[group] : graph.group_offsets[group + is_present]]


@compile_serial
def get_hidden_neighbour(graph: AdjacencyIndex, edge: Any, entity: int, relation: int) -> int:
    """Return the neighbour that the hidden `edge` or its inverse gives this group; -1 for none."""
    if entity == edge[0] and relation == edge[1]:
        return edge[2]
    if entity == edge[2] and abs(relation - edge[1]) == graph.num_relations:
        return edge[0]
    return -1


@compile_serial
def allocate_paths() -> tuple[Any, Any, Any, Any, Any, Any]:
    """The end and the previous entity of each path; the start, type and mass of each bundle.

    A bundle is the consecutive paths that differ in their last entity alone. The last array has
    the path that each bundle extends, and the directed relation of that step.
    """
    return (
        np.empty(MAX_PATHS, np.int64),
        np.empty(MAX_PATHS, np.int64),
        np.empty(MAX_PATHS + 1, np.int64),
        np.empty(MAX_PATHS, np.int64),
        np.empty(MAX_PATHS, np.float32),
        np.empty((MAX_PATHS, 2), np.int32),
    )


@compile_serial
def walk_paths(
    graph: AdjacencyIndex, edge: Any, max_length: int, min_mass: float, paths: Any
) -> Any:
    """Walk from `edge[0]` without the edge (anchor, relation, answer); an answer of -1 hides none.

    A path's mass divides evenly within each group, and a path never steps straight back.
    Returns offsets: the bundles of length n are `offsets[n]:offsets[n + 1]`.
    """
    ends, previous, starts, types, masses, origins = paths
    ends[0], previous[0], starts[0], starts[1], types[0], masses[0] = edge[0], -1, 0, 1, 0, 1.0
    offsets, num_paths, num_bundles = np.zeros(max_length + 2, np.int64), 1, 1
    num_scanned_groups = 0
    for length in range(1, max_length + 1):
        offsets[length] = num_bundles
        for bundle in range(offsets[length - 1], offsets[length]):
            max_size = masses[bundle] / min_mass if length > 1 else _MAX_FIRST_STEP_NEIGHBOURS
            for path in range(starts[bundle], starts[bundle + 1] if max_size >= 1 else 0):
                entity = ends[path]
                if num_scanned_groups > _MAX_SCANNED_GROUPS:
                    break
                num_scanned_groups += (
                    graph.entity_offsets[entity + 1] - graph.entity_offsets[entity]
                )
                for group in range(graph.entity_offsets[entity], graph.entity_offsets[entity + 1]):
                    first, last = graph.group_offsets[group], graph.group_offsets[group + 1]
                    relation = graph.group_relations[group]
                    hidden = (
                        get_hidden_neighbour(graph, edge, entity, relation) if edge[2] >= 0 else -1
                    )
                    size = last - first - (hidden >= 0)
                    if size > max_size or num_paths + size >= MAX_PATHS:
                        continue
                    for index in range(first, last):
                        neighbour = graph.neighbours[index]
                        ends[num_paths], previous[num_paths] = neighbour, entity
                        num_paths += (neighbour != hidden) & (neighbour != previous[path])
                    if num_paths > starts[num_bundles]:
                        types[num_bundles] = _extend_path_type(types[bundle], relation)
                        masses[num_bundles] = masses[bundle] / size
                        origins[num_bundles, 0], origins[num_bundles, 1] = path, relation
                        num_bundles += 1
                        starts[num_bundles] = num_paths
    offsets[max_length + 1] = num_bundles
    return offsets


@compile_serial
def count_path_types(
    graph: AdjacencyIndex, edges: Any, folds: Any, max_length: int, min_mass: float,
    keys: Any, totals: Any,
) -> int:  # fmt: skip
    """Hide each edge in turn, and total its paths by type in the hash table `keys`.

    `totals[slot, fold]` gets the mass and the number of the paths that reach the hidden answer, and
    then of those that reach anything but another known answer. Returns the number of paths.
    """
    paths, is_known = allocate_paths(), np.zeros(len(graph.entity_offsets), np.bool_)
    ends, _, starts, types, masses, _ = paths
    num_free_slots, num_paths = len(keys) * 3 // 4, 0
    for index, edge in enumerate(edges):
        answers = get_neighbours(graph, edge[0], edge[1])
        is_known[answers] = True
        is_known[edge[2]] = False
        num_bundles = walk_paths(graph, edge, max_length, min_mass, paths)[-1]
        for bundle in range(1, num_bundles):
            slot = find_slot(keys, types[bundle])
            if keys[slot] == 0:
                if num_free_slots == 0:
                    continue
                keys[slot], num_free_slots = types[bundle], num_free_slots - 1
            num_hits, num_unknown = 0, 0
            for path in range(starts[bundle], starts[bundle + 1]):
                num_hits += ends[path] == edge[2]
                num_unknown += not is_known[ends[path]]
            totals[slot, folds[index], 0] += num_hits * masses[bundle]
            totals[slot, folds[index], 1] += num_hits
            totals[slot, folds[index], 2] += num_unknown * masses[bundle]
            totals[slot, folds[index], 3] += num_unknown
        is_known[answers] = False
        num_paths += starts[num_bundles]
    return num_paths


@compile_serial
def extend_shortlist(shortlist: Any, entities: Any, evidence: Any, columns: Any) -> None:
    """Fill the shortlist's free entries (-1) with the `entities` of most evidence."""
    size = 0
    while size < len(shortlist) and shortlist[size] >= 0:
        columns[shortlist[size]] = size
        size += 1
    first, best = size, np.zeros(len(shortlist), np.float32)
    for index in range(len(entities) if first < len(shortlist) else 0):
        if evidence[index] > best[-1] and columns[entities[index]] < 0:
            column = min(size, len(shortlist) - 1)
            size = column + 1
            while column > first and best[column - 1] < evidence[index]:
                best[column], shortlist[column] = best[column - 1], shortlist[column - 1]
                column -= 1
            best[column], shortlist[column] = evidence[index], entities[index]
    for column in range(first, size):
        columns[shortlist[column]] = column


@compile_serial
def collect_path_evidence(
    graph: AdjacencyIndex, edges: Any, max_length: int, min_mass: float,
    table_offsets: Any, keys: Any, precisions: Any, is_candidate: Any,
    shortlists: Any, features: Any,
) -> None:  # fmt: skip
    """Complete `shortlists` by path evidence, and fill `features` (query, column, length, kind)."""
    paths, bundle_precisions = allocate_paths(), np.empty((MAX_PATHS, 2), np.float32)
    ends, _, starts, types, masses, _ = paths
    evidence, reached = np.zeros(len(is_candidate), np.float32), np.empty(MAX_PATHS, np.int64)
    columns = np.full(len(is_candidate), -1, np.int16)
    for query, edge in enumerate(edges):
        offsets, num_reached = walk_paths(graph, edge, max_length, min_mass, paths), 0
        first_slot = table_offsets[edge[1]]
        relation_keys = keys[first_slot : table_offsets[edge[1] + 1]]
        for bundle in range(1, offsets[-1]):
            slot = first_slot + find_slot(relation_keys, types[bundle])
            by_mass, by_count = precisions[slot, 0], precisions[slot, 1]
            bundle_precisions[bundle, 0], bundle_precisions[bundle, 1] = by_mass, by_count
            for path in range(starts[bundle], starts[bundle + 1] if by_mass > 0 else 0):
                reached[num_reached] = ends[path]
                num_reached += evidence[ends[path]] == 0
                evidence[ends[path]] += by_mass * masses[bundle]
        for answer in get_neighbours(graph, edge[0], edge[1]):
            evidence[answer] *= answer == edge[2]
        entities = reached[:num_reached]
        extend_shortlist(
            shortlists[query], entities, evidence[entities] * is_candidate[entities], columns
        )
        evidence[entities] = 0
        for length in range(max_length):
            for bundle in range(offsets[length + 1], offsets[length + 2]):
                mass = masses[bundle]
                by_mass, by_count = bundle_precisions[bundle, 0], bundle_precisions[bundle, 1]
                for path in range(starts[bundle], starts[bundle + 1]):
                    column = columns[ends[path]]
                    if column >= 0:
                        cell = features[query, column, length]
                        cell[0] += 1
                        cell[1] += mass
                        cell[2] += by_mass * mass
                        cell[3] = max(cell[3], by_mass * mass)
                        cell[4] = max(cell[4], by_mass)
                        cell[5] += by_count
                        cell[6] = max(cell[6], by_count)
        for entity in shortlists[query]:
            columns[max(entity, 0)] = -1
