"""The regressions on similar entities, against dense linear algebra."""

import numpy as np
import pytest

from dglke_sub.graph.adjacency import AdjacencyIndex
from dglke_sub.reranking import regression
from dglke_sub.reranking.graph_features import GraphFeatures
from dglke_sub.reranking.regression import RegressionFeatures, fit_entity_regressions

NUM_ENTITIES = 30


def fit_regressions(num_triples):
    bounds = NUM_ENTITIES, 2, NUM_ENTITIES
    triples = np.random.default_rng(0).integers(bounds, size=(num_triples, 3))
    graph = AdjacencyIndex.from_triples(triples, NUM_ENTITIES, 2)
    return graph, fit_entity_regressions(GraphFeatures(graph, None))


@pytest.fixture(scope="module")
def fitted():
    return fit_regressions(600)


def to_matrix(regressions):
    size = len(regressions.regressors)
    matrix = np.zeros((size, size))
    np.add.at(matrix, (np.arange(size)[:, None], regressions[0]), regressions[1])
    return matrix


def to_adjacency(graph):
    """Return an array of shape (anchor, directed relation, answer)."""
    adjacency = np.zeros((NUM_ENTITIES, 4, NUM_ENTITIES))
    adjacency[*graph.get_edges(np.arange(len(graph.neighbours))).T] = 1
    return adjacency


def test_weights_equal_the_closed_form_where_every_entity_is_a_regressor(fitted):
    graph, regressions = fitted
    contexts = to_adjacency(graph).reshape(NUM_ENTITIES, -1)
    gram = contexts * contexts.sum(0).clip(1) ** regression._SIZE_EXPONENT @ contexts.T
    inverse = np.linalg.inv(gram + regression._PENALTY * np.eye(NUM_ENTITIES))
    expected = np.eye(NUM_ENTITIES) - inverse / inverse.diagonal()[:, None]
    np.testing.assert_allclose(to_matrix(regressions), expected, atol=1e-5)


def test_estimates_are_weighted_sums_of_the_edges_other_than_the_hidden_one(fitted):
    graph, regressions = fitted
    edges, weights = graph.get_edges(np.arange(0, 900, 100)), to_matrix(regressions)
    shortlists = np.tile([*range(NUM_ENTITIES), -1], (len(edges), 1))
    features = RegressionFeatures(graph, regressions).compute(edges, shortlists)
    estimates = features[..., :2].sinh() / 100
    for (anchor, relation, hidden), actual in zip(edges, estimates, strict=True):
        adjacency = to_adjacency(graph)[:, relation]
        adjacency[anchor, hidden] = 0
        expected = np.stack([weights[anchor] @ adjacency, weights @ adjacency[anchor]], 1)
        np.testing.assert_allclose(actual, [*expected, (0, 0)], atol=1e-5)


def test_remapping_keeps_the_weights_between_the_shared_entities(fitted):
    source_ids = np.array([7, -1, 3, 0, 29])
    is_shared = source_ids >= 0
    expected = to_matrix(fitted[1])[np.ix_(source_ids, source_ids)] * np.outer(is_shared, is_shared)
    np.testing.assert_allclose(to_matrix(fitted[1].remap_entities(source_ids)), expected)


def test_a_sparse_graph_has_no_regressions():
    assert fit_regressions(60)[1] is None
