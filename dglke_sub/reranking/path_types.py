"""How often each type of path leads to the answer of each relation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from ..runtime.jit import map_in_threads
from . import path_kernels

MIN_MASS = 0.002
"""A walk stops below this mass."""
_MAX_LENGTH = 6
_MAX_MEAN_PATHS = 12_000
"""Paths are as long as this mean number of them for each walk allows, and at least two steps."""
_MAX_MINED_EDGES = 100_000
_MAX_MINING_PATHS = 200_000_000
_PSEUDO_COUNTS = np.array([3.0, 10.0], np.float32)
"""Added to the denominators of the precisions by mass and by count."""
_NUM_EDGE_FOLDS = 4


class PathTypes(NamedTuple):
    """One hash table of path types for each directed relation."""

    max_length: int
    table_offsets: Ids
    keys: Ids
    precisions: NDArray[np.float32]
    """(slots, 2): the fraction of the mass, and of the paths, that reach a hidden answer."""


def assign_edge_folds(edges: Ids) -> Ids:
    """Edges between the same two entities share a fold."""
    return (edges[:, 0] + edges[:, 2]) * 2654435761 // 4096 % _NUM_EDGE_FOLDS


def _count_path_types(
    graph: AdjacencyIndex, edges: Ids, max_length: int, num_slots: int
) -> tuple[Ids, NDArray[np.float32], int]:
    keys, folds = np.zeros(num_slots, np.int64), assign_edge_folds(edges)
    totals = np.zeros((num_slots, _NUM_EDGE_FOLDS, 4), np.float32)
    num_paths = path_kernels.count_path_types(
        graph, edges, folds, max_length, MIN_MASS, keys, totals
    )
    return keys, totals, num_paths


def _choose_max_length(graph: AdjacencyIndex, rng: np.random.Generator) -> tuple[int, float]:
    """Return the length of paths, and their mean number in a walk."""
    edges = graph.get_edges(rng.integers(len(graph.neighbours), size=200))
    best = 0, 0.0
    for length in range(2, _MAX_LENGTH + 1):
        mean_paths = _count_path_types(graph, edges, length, 1)[2] / len(edges)
        if length > 2 and mean_paths > _MAX_MEAN_PATHS:
            break
        best = length, mean_paths
    return best


def _sample_edges_by_relation(
    graph: AdjacencyIndex, num_edges: float, rng: np.random.Generator
) -> list[Ids]:
    """Relations are sampled by the square root of their size, so that rare ones are covered."""
    relations = np.repeat(graph.group_relations, np.diff(graph.group_offsets))
    counts = np.bincount(relations, minlength=2 * graph.num_relations)
    rates = 2 * num_edges / np.sqrt(counts).sum() / np.sqrt(np.maximum(counts, 1))
    indices = np.flatnonzero(rng.random(len(relations), np.float32) < rates[relations])
    edges = graph.get_edges(rng.permutation(indices))
    edges = edges[np.argsort(edges[:, 1], kind="stable")]
    return np.split(edges, edges[:, 1].searchsorted(np.arange(1, len(counts))))


def _compute_precisions(totals: NDArray[np.float32]) -> NDArray[np.float32]:
    hits, trials = totals[..., :2], totals[..., 2:].clip(0) + _PSEUDO_COUNTS
    return np.where(hits[..., 1:2] > 1, hits.clip(0) / trials, np.float32(0))


def mine_path_types_by_fold(graph: AdjacencyIndex, seed: int) -> tuple[PathTypes, list[PathTypes]]:
    """Hide a sample of the edges in turn, and count the paths that lead to their answers.

    Also returns, for each fold of `assign_edge_folds`, the result without that fold's edges.
    """
    rng = np.random.default_rng(seed)
    max_length, mean_paths = _choose_max_length(graph, rng)
    num_edges = min(_MAX_MINED_EDGES, _MAX_MINING_PATHS / mean_paths)

    def mine_relation(edges: Ids) -> tuple[Ids, NDArray[np.float32]]:
        num_slots = 1 << min(19, int(len(edges) * mean_paths + 1).bit_length() + 1)
        keys, totals, _ = _count_path_types(graph, edges, max_length, num_slots)
        slots = np.flatnonzero(keys)
        slots = slots[totals[slots, :, 1].sum(1) > 1]  # One hit is mostly chance.
        table_keys = np.zeros(1 << (3 * len(slots) // 2).bit_length(), np.int64)
        table_totals = np.zeros((len(table_keys), *totals.shape[1:]), np.float32)
        table_totals[path_kernels.build_hash_table(keys[slots], table_keys)] = totals[slots]
        sums = table_totals.sum(1, keepdims=True)
        return table_keys, _compute_precisions(np.hstack([sums, sums - table_totals]))

    tables = map_in_threads(mine_relation, _sample_edges_by_relation(graph, num_edges, rng))
    offsets = np.cumsum([0, *(len(table[0]) for table in tables)])
    keys, precisions = map(np.concatenate, zip(*tables, strict=True))
    whole, *by_fold = (
        PathTypes(max_length, offsets, keys, np.ascontiguousarray(part))
        for part in precisions.swapaxes(0, 1)
    )
    return whole, by_fold


def mine_path_types(graph: AdjacencyIndex, seed: int) -> PathTypes:
    return mine_path_types_by_fold(graph, seed)[0]
