import dgl
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dglke_sub as ks
from dglke_sub.graph.homogeneous import get_feature
from dglke_sub.sampling.batch_stream import BatchStream
from dglke_sub.sides import TAIL

from support.gpu import create_torch_sampler

MODES = ["shared", "independent"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(CPU affinity|worker processes|fork)")


def sample_all_edges(kg, step, negatives=64, mode="shared"):
    sampler = ks.EdgeSampler(kg.graph, negatives, mode, nearby_negatives=3)
    return sampler.sample_step_batch(np.arange(len(kg.train)), step)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.sampled_from("pq"), st.integers(0, 30)),
        min_size=1,
        max_size=90,
        unique=True,
    ),
    st.sampled_from(MODES),
    st.sampled_from([1, 2, 7, 64]),
    st.integers(0, 9),
)
def test_exactly_the_training_answers_are_masked(triples, mode, negatives, step):
    kg = ks.KnowledgeGraph.from_triples(
        triples, types={i: "odd" if i % 2 else "even" for i in range(31)}
    )
    batch, train_triples = (
        sample_all_edges(kg, step, negatives, mode),
        set(map(tuple, kg.train.tolist())),
    )
    expected_mask = [
        [tuple(triple) not in train_triples for triple in row]
        for row in batch.get_triples(batch.negatives).tolist()
    ]
    assert batch.mask.tolist() == expected_mask
    assert set(map(tuple, batch.get_triples().tolist())) == train_triples


@pytest.mark.parametrize("mode", MODES)
def test_negatives_have_the_relations_candidate_types(typed_kg, mode):
    expected_types = {
        "treats": ({"Disease"}, {"Drug"}),
        "interacts": ({"Drug", "Gene"}, {"Drug"}),
        "causes": ({"Disease"}, {"Gene"}),
    }
    for side in (ks.TAIL, ks.HEAD):
        batch = sample_all_edges(typed_kg, side, mode=mode)
        for relation, negatives in zip(batch.relations, batch.negatives, strict=True):
            assert {typed_kg.entities[n].split("::")[0] for n in negatives} == expected_types[
                typed_kg.relations[relation]
            ][side]


@pytest.mark.parametrize("mode", MODES)
def test_negatives_are_uniform(mode):
    kg = ks.KnowledgeGraph.from_triples(
        [(0, "r", 3), (0, "r", 7), *((i, "s", i) for i in range(10))]
    )
    sampler, counts = ks.EdgeSampler(kg.graph, 7, mode), np.zeros(10)
    for step in range(0, 3000, 2):
        batch = sampler.sample_step_batch(np.array([0]), step)
        np.add.at(counts, [int(kg.entities[n]) for n in batch.negatives[batch.mask]], 1)
    assert counts[3] == counts[7] == 0
    np.testing.assert_allclose(np.delete(counts, [3, 7]) / counts.sum(), 1 / 8, rtol=0.1)


@pytest.mark.parametrize("mode", MODES)
def test_sampling_terminates_without_valid_negatives(mode):
    kg = ks.KnowledgeGraph.from_triples([(h, "r", t) for h in "ab" for t in "ab"])
    assert not sample_all_edges(kg, 0, mode=mode).mask.any()
    run = ks.train(kg, negative_mode=mode, steps=4, holdout=0, progress=False)
    assert np.isfinite(run.score(kg.get_named_triples())).all()


def test_independent_negatives_skip_the_answers_of_a_hub():
    triples = [("hub", "r" if i % 5 else "s", f"e{i}") for i in range(100)]
    kg = ks.KnowledgeGraph.from_triples(triples)
    samplers = (
        ks.EdgeSampler(kg.graph, 64, "independent"),
        create_torch_sampler("cpu", kg.graph, 64, "independent"),
    )
    actual, expected = (sampler.sample_step_batch(np.arange(100), TAIL) for sampler in samplers)
    assert torch.equal(actual.negatives, expected.negatives)


@pytest.mark.parametrize("side", [0, 1])
def test_importance_samplers_agree(typed_kg, side):
    g, edge_ids = typed_kg.graph, np.arange(len(typed_kg.train))
    samplers = (
        ks.EdgeSampler(g, 19, loss="softmax"),
        create_torch_sampler("cpu", g, 19, loss="softmax"),
    )
    actual, expected = (sampler.sample_step_batch(edge_ids, side) for sampler in samplers)
    assert torch.equal(actual.negatives, expected.negatives)
    assert torch.equal(actual.mask, expected.mask)
    weights = (b.pools.log_weights[b.pools.pool_index] for b in (actual, expected))
    torch.testing.assert_close(*weights)


def test_nearby_negatives_lie_within_three_edges():
    kg = ks.KnowledgeGraph.from_triples([(i, "next", i + 1) for i in range(30)])
    batch = ks.EdgeSampler(kg.graph, 1, nearby_negatives=200).sample_step_batch(np.array([10]), 0)
    assert {int(kg.entities[n]) for n in batch.random_walk_negatives[0]} == set(range(7, 14))
    assert {int(kg.entities[n]) for n in batch.negatives[~batch.mask]} == {11}


@pytest.mark.parametrize("by_type", [False, True])
@pytest.mark.parametrize("num_workers", [0, 2])
def test_sampler_works_in_dgl_data_loader(synthetic_kg, by_type, num_workers):
    ks.add_weights(g := synthetic_kg.graph.local_var(), "cbs")
    eids = (
        {e: torch.arange(g.num_edges(e)) for e in g.canonical_etypes}
        if by_type
        else torch.arange(g.num_edges())
    )
    loader = dgl.dataloading.DataLoader(
        g,
        eids,
        ks.EdgeSampler(g, negatives=5),
        batch_size=100,
        shuffle=True,
        num_workers=num_workers,
    )
    batches = list(loader)
    assert sorted(torch.cat([batch.eids for batch in batches]).tolist()) == list(
        range(g.num_edges())
    )
    assert {batch.side for batch in batches} == {ks.TAIL, ks.HEAD}
    for batch in batches:
        assert np.array_equal(
            batch.get_triples(), synthetic_kg.train[synthetic_kg.edge_to_train_index[batch.eids]]
        )
        assert torch.equal(batch.neg_weight, get_feature(g, "neg_weight")[batch.eids, batch.side])
        assert torch.equal(batch.pos_weight, get_feature(g, "pos_weight")[batch.eids, batch.side])


@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_pair_graphs_match_batch(typed_kg, side):
    batch = ks.EdgeSampler(typed_kg.graph, 6, pair_graphs=True).sample_step_batch(
        np.arange(8), side
    )
    nodes = typed_kg.schema.node_slices

    def get_edges(g):
        return sorted(
            [
                h + nodes[etype[0]].start,
                typed_kg.get_relation_id(etype[1]),
                t + nodes[etype[2]].start,
            ]
            for etype in g.canonical_etypes
            for h, t in torch.stack(g.edges(etype=etype), dim=1).tolist()
        )

    assert get_edges(batch.pos_graph) == sorted(batch.get_triples().tolist())
    assert get_edges(batch.neg_graph) == sorted(
        batch.get_triples(batch.negatives)[batch.mask].tolist()
    )
    assert torch.equal(
        get_feature(batch.neg_graph, "example").bincount(minlength=8), batch.mask.sum(1)
    )


def test_batch_depends_only_on_seed_and_step(synthetic_kg):
    def create_stream(seed, start):
        return BatchStream(ks.EdgeSampler(synthetic_kg.graph, 8, seed=seed), 400, start)

    batches = [batch for batch, _ in zip(create_stream(3, 0), range(12), strict=False)]
    assert [batch.side for batch in batches[:4]] == [0, 1, 0, 1]
    assert torch.equal(next(create_stream(3, 11)).negatives, batches[11].negatives)
    assert torch.equal(next(create_stream(3, 11)).eids, batches[11].eids)
    assert not torch.equal(next(create_stream(4, 11)).eids, batches[11].eids)
    first_epoch = torch.cat([batch.eids for batch in batches[::2]])[: len(synthetic_kg.train)]
    assert len(first_epoch.unique()) == len(synthetic_kg.train)
    assert batches[0].to("meta").negatives.is_meta
