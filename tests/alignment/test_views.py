"""The parts of alignment, on synthetic vectors."""

import itertools

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance_nd

import dglke_sub as ks
from dglke_sub.alignment.api import create_topology_view, train_and_evaluate
from dglke_sub.alignment.corpus import build_entity_text_corpus
from dglke_sub.alignment.edges import TEMPERATURE, EdgeVectors, compute_log_soft_counts
from dglke_sub.alignment.episodes import compute_episode_accuracy, sample_episodes
from dglke_sub.alignment.loss import compute_batch_loss
from dglke_sub.alignment.neighbour_index import NeighbourIndex
from dglke_sub.alignment.text_view import Projection, TextView
from dglke_sub.alignment.topology_views import compute_wasserstein_distances
from dglke_sub.alignment.training import AlignTrainer
from dglke_sub.settings import AlignSettings

VIEWS = ["histogram", "wasserstein", "gcn"]


def create_corpus(kg):
    """Entity i has the span index i."""
    return build_entity_text_corpus(kg, {name: name for name in kg.entities})


def create_random_embeddings(row_count, dim=6):
    values = torch.randn(row_count, dim, generator=torch.manual_seed(0))
    return torch.nn.functional.normalize(values)


@pytest.fixture(scope="module")
def planted_signal_corpus():
    """Relation r links class r to class r + 1, which a weak component of the vectors encodes."""
    rng, class_count, class_size = np.random.default_rng(0), 6, 60
    relations = rng.integers(class_count, size=2500)
    heads, tails = (
        (relations + step) % class_count * class_size + rng.integers(class_size, size=2500)
        for step in (0, 1)
    )
    triples = [(f"{h}", f"r{r}", f"{t}") for h, r, t in zip(heads, relations, tails, strict=True)]
    kg = ks.KnowledgeGraph.from_triples(list(dict.fromkeys(triples))).split(0.15)
    signal = torch.eye(class_count)[[int(name) // class_size for name in kg.entities]]
    return create_corpus(kg), torch.cat(
        [0.3 * signal, create_random_embeddings(kg.num_entities, 10)], dim=1
    )


def run_alignment(corpus, embeddings, view="histogram", shuffled=False, steps=120):
    settings = AlignSettings(view=view, steps=steps, batch_size=24, lr=0.02, neighbours=3)
    text, topology = (
        TextView(embeddings, corpus.span_indices),
        create_topology_view(corpus, embeddings, settings),
    )
    if shuffled:
        topology.triples = np.random.default_rng(0).permutation(topology.triples)
    return train_and_evaluate(
        AlignTrainer(text, topology, corpus, settings), corpus, progress=False
    )


def test_triplet_loss_matches_expected_value_and_gradient():
    values = torch.tensor([0.8, 0.6, 0.3, 0.1], dtype=torch.float64, requires_grad=True)
    loss = ks.triplet_loss(*values, margin=1.0)
    assert loss.item() == pytest.approx(0.5)
    assert torch.autograd.grad(loss, values)[0].tolist() == pytest.approx([-0.6, -1.4, 0.6, 1.4])
    assert ks.triplet_loss(0.8, 0.6, 0.3, 0.1, margin=0.5).item() == pytest.approx(0, abs=1e-7)
    assert not torch.autograd.grad(ks.triplet_loss(*values, margin=0.2), values)[0].any()
    assert ks.triplet_loss(0.4, 0.4, 0.4, 0.4, margin=0.25).item() == 0.25


def test_batch_loss_counts_every_triplet_once():
    ling, topo = torch.rand(2, 5, 5, generator=torch.manual_seed(0))
    losses = [
        ks.triplet_loss(ling[a, b], topo[a, b], ling[a, c], topo[a, c], 0.1)
        for a, b, c in itertools.permutations(range(5), 3)
    ]
    assert compute_batch_loss(ling, topo, 0.1).item() == pytest.approx(np.mean(losses), rel=1e-5)


def test_neighbours_exclude_the_edge_its_inverse_and_parallel_edges():
    edges = np.array([[0, 0, 1], [1, 1, 0], [0, 2, 1], [0, 0, 2], [3, 1, 0], [1, 2, 4], [5, 0, 5]])
    index = NeighbourIndex(edges, 6)
    assert index.sample_neighbours(edges[:1], 3).tolist() == [[[3, 4, -1], [5, -1, -1]]]
    assert index.count_neighbours(edges[[0, 6]]).tolist() == [[2, 1], [0, 0]]
    for max_neighbours in (1, 2, 8):
        for edge, neighbours in zip(
            edges, index.sample_neighbours(edges, max_neighbours), strict=True
        ):
            assert all({*edges[n, ::2]} != {*edge[::2]} for n in neighbours[neighbours >= 0])


@pytest.mark.parametrize("view", VIEWS)
def test_views_exclude_target_and_held_out_edges(view):
    others = [("a", "p", "c"), ("d", "q", "a"), ("b", "p", "d"), ("c", "q", "d"), ("e", "p", "b")]

    def compute_edge_similarities(target_edges, held_out):
        kg = ks.KnowledgeGraph.from_triples(others + target_edges, held_out, [])
        embeddings = create_random_embeddings(5)[["abcde".index(name) for name in kg.entities]]
        topology = create_topology_view(create_corpus(kg), embeddings, AlignSettings(view=view))
        sample = np.array([kg.get_named_triples().index(target_edges[0])])
        if view == "wasserstein":
            return topology.get_text_vectors(topology.get_neighbours(sample)[..., :2])
        return topology.embed_samples(sample)

    parallels = [("a", "q", "b"), ("a", "p", "b"), ("b", "q", "a")]
    torch.testing.assert_close(
        compute_edge_similarities([("a", "p", "b")], []),
        compute_edge_similarities(parallels, [("a", "p", "e"), ("c", "q", "b")]),
    )


@pytest.mark.parametrize("shape", [(1, 4), (3, 3), (4, 6), (5, 2)])
def test_wasserstein_distance_is_exact(shape):
    left, right = create_random_embeddings(sum(shape)).double().split(shape)
    actual = compute_wasserstein_distances(torch.cdist(left, right)[None].numpy())
    assert actual[0] == pytest.approx(wasserstein_distance_nd(left, right))


def test_episodes_have_one_true_support_and_share_no_entity(planted_signal_corpus):
    corpus, _ = planted_signal_corpus
    episodes = sample_episodes(corpus.triples, corpus.splits["test"])
    assert episodes.shape == (5000, 6)
    assert np.isin(episodes, corpus.splits["test"]).all()
    for query, *supports in corpus.triples[episodes[:300]].tolist():
        assert [s[1] == query[1] for s in supports] == [True, False, False, False, False]
        assert len({s[1] for s in supports}) == 5
        assert not any({*query[::2]} & {*s[::2]} for s in supports)
    assert compute_episode_accuracy(torch.tensor([[2.0, 1, 0], [1, 1, 1], [0, 1, 0]])).tolist() == [
        1,
        1 / 3,
        0,
    ]


def test_planted_relation_signal_is_recovered(planted_signal_corpus):
    result = run_alignment(*planted_signal_corpus)
    assert result["accuracy_before"] < 0.4
    assert result["accuracy_after"] > 0.9
    assert result["combined"] > 0.9


def test_uninformative_topology_keeps_initial_state(planted_signal_corpus):
    corpus, embeddings = planted_signal_corpus
    amplified = embeddings * torch.tensor([3.0] * 6 + [1.0] * 10)
    result = run_alignment(corpus, amplified, shuffled=True)
    assert result["best_step"] == 0
    assert result["accuracy_after"] == result["accuracy_before"]


@pytest.mark.parametrize("view", VIEWS[1:])
def test_unsupervised_views_read_no_label(planted_signal_corpus, view):
    corpus, embeddings = planted_signal_corpus
    batch, settings = corpus.splits["train"][None, :12], AlignSettings(view=view)
    before = create_topology_view(corpus, embeddings, settings)(batch, batch)
    unlabelled = create_corpus(corpus.kg)
    unlabelled.triples[:, 1] = 0
    torch.testing.assert_close(
        create_topology_view(unlabelled, embeddings, settings)(batch, batch), before
    )
    assert before.std() > 0


def test_soft_counts_sum_over_the_other_training_edges_of_the_relation(planted_signal_corpus):
    corpus, embeddings = planted_signal_corpus
    projection, train_count = Projection(embeddings.shape[1]), len(corpus.kg.train)
    scores = compute_log_soft_counts(
        EdgeVectors(projection, embeddings, corpus.span_indices), corpus
    )
    vectors, relations = projection(embeddings[corpus.span_indices]).detach(), corpus.triples[:, 1]
    for row in (0, 700, train_count + 5):
        same_relation = np.flatnonzero(relations[:train_count] == relations[row])
        counts = (
            (vectors[same_relation[same_relation != row]] @ vectors[row] - 1) / TEMPERATURE
        ).exp()
        assert scores[row].item() == pytest.approx(counts.sum().log1p().item(), abs=1e-4)
