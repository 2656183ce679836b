"""Paths and their precisions, against enumeration in plain Python."""

import numpy as np
import pytest
import torch

from dglke_sub.graph.adjacency import AdjacencyIndex
from dglke_sub.reranking import path_kernels
from dglke_sub.reranking.graph_features import GraphFeatures, decode_direct_precision
from dglke_sub.reranking.path_types import mine_path_types


def create_triples(seed, num_entities=12, num_relations=2, size=40):
    bounds = num_entities, num_relations, num_entities
    return np.unique(np.random.default_rng(seed).integers(bounds, size=(size, 3)), axis=0)


def enumerate_paths(triples, anchor, max_length, num_relations=2):
    """Return the sorted (length, end, mass) of each path."""
    edges = {*map(tuple, triples), *((t, r + num_relations, h) for h, r, t in triples)}
    paths, frontier = [], [(anchor, -1, 1.0)]
    for length in range(1, max_length + 1):
        frontier = [
            (end, entity, mass / sum(edge[:2] == (entity, relation) for edge in edges))
            for entity, previous, mass in frontier
            for start, relation, end in edges
            if start == entity and end != previous
        ]
        paths += [(length, end, mass) for end, _, mass in frontier]
    return sorted(paths)


@pytest.mark.parametrize("seed", range(5))
def test_walk_with_a_hidden_edge_equals_enumeration_without_it(seed):
    triples = create_triples(seed)
    graph, buffers = AdjacencyIndex.from_triples(triples, 12, 2), path_kernels.allocate_paths()
    offsets = path_kernels.walk_paths(graph, triples[7], 3, 1e-9, buffers)
    ends, _, starts, _, masses, _ = buffers
    actual = sorted(
        (length, end, masses[bundle])
        for length in (1, 2, 3)
        for bundle in range(offsets[length], offsets[length + 1])
        for end in ends[starts[bundle] : starts[bundle + 1]]
    )
    expected = enumerate_paths(np.delete(triples, 7, axis=0), triples[7, 0], 3)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def compute_features(triples, path_types, edge, num_entities):
    graph = AdjacencyIndex.from_triples(triples, num_entities, 2)
    shortlist, is_candidate = np.arange(num_entities)[None], np.ones(num_entities, bool)
    return GraphFeatures(graph, path_types).compute(np.array([edge]), shortlist, is_candidate)[0]


def test_a_known_edge_is_no_evidence_for_itself():
    triples = np.array([(i, 0, i + 1) for i in range(0, 40, 2)])  # Disjoint edges.
    path_types = mine_path_types(AdjacencyIndex.from_triples(triples, 40, 2), seed=0)
    hidden = compute_features(triples, path_types, (0, 0, 1), 40)
    absent = compute_features(triples[1:], path_types, (0, 0, -1), 40)
    torch.testing.assert_close(hidden[1], absent[1])


def test_direct_precision_is_the_mirrored_fraction():
    forward = np.array([(i, 0, i + 1) for i in range(0, 1000, 2)])
    triples = np.concatenate([forward, forward[:250, ::-1]])  # 500 of 750 edges have a mirror.
    path_types = mine_path_types(AdjacencyIndex.from_triples(triples, 1000, 2), seed=0)
    precisions = decode_direct_precision(compute_features(triples, path_types, (999, 0, -1), 1000))
    # Mining hides known edges alone, so it sees each mirror that exists and none that is missing.
    assert precisions[998] > 0.9
    assert precisions.count_nonzero() == 1


def test_a_hub_does_not_exceed_the_path_buffer():
    spokes = np.arange(1, 100_001)
    triples = np.stack([spokes, spokes % 2, 0 * spokes], axis=1)
    graph = AdjacencyIndex.from_triples(triples, 100_001, 2)
    features = GraphFeatures(graph, mine_path_types(graph, seed=0))
    edges, shortlists = np.array([[0, 2, -1], [5, 0, -1]]), np.array([[1, 3, -1], [0, 7, -1]])
    assert features.compute(edges, shortlists, np.ones(100_001, bool)).isfinite().all()
