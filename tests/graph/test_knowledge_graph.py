import dgl
import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dglke_sub as ks

from support.data import SMALL_TRAIN_SETTINGS, TYPED_TRIPLES

Graph = ks.KnowledgeGraph


def test_graph_property_is_dgl_heterograph(typed_kg):
    g = typed_kg.graph
    assert g.ntypes == ["Disease", "Drug", "Gene"]
    assert typed_kg.relations == ["causes", "interacts", "treats"]
    assert g.num_edges(("Drug", "interacts", "Gene")) == 2
    assert sorted(Graph.from_dgl(g).get_named_triples()) == sorted(TYPED_TRIPLES)


def test_from_dgl_keeps_ids_and_isolated_nodes():
    g = dgl.heterograph({("user", "likes", "film"): ([0, 1], [1, 1])}, {"user": 3, "film": 2})
    kg = Graph.from_dgl(g, test={"likes": ([2], [0])})
    assert (kg.get_named_triples(), kg.get_named_triples("test")) == (
        [("user::0", "likes", "film::1"), ("user::1", "likes", "film::1")],
        [("user::2", "likes", "film::0")],
    )
    assert Graph.from_dgl(g, {"user": "abc", "film": "xy"}).get_named_triples()[0] == (
        "a",
        "likes",
        "y",
    )
    with pytest.raises(ks.InputError, match="3 'user' nodes"):
        Graph.from_dgl(g, {"user": "ab", "film": "xy"})
    with pytest.raises(ks.InputError, match="do not fit"):
        Graph.from_dgl(g, test={"likes": ([9], [0])})


def test_from_dgl_accepts_unsorted_types(typed_kg):
    for g in (typed_kg.graph["treats"], dgl.reverse(typed_kg.graph)):
        names = {ntype: typed_kg.entities[typed_kg.schema.node_slices[ntype]] for ntype in g.ntypes}
        kg = Graph.from_dgl(g, names)
        assert set(kg.get_named_triples()) <= {
            *TYPED_TRIPLES,
            *(triple[::-1] for triple in TYPED_TRIPLES),
        }
        run = ks.train(kg, holdout=0, **SMALL_TRAIN_SETTINGS)
        for graph in (g, kg.graph):
            ks.add_model_frequencies(graph, run)
        assert torch.equal(
            g.edges["treats"].data["log_freq"], kg.graph.edges["treats"].data["log_freq"]
        )
        batch = ks.EdgeSampler(g).sample_step_batch(np.arange(g.num_edges()), 0)
        assert np.array_equal(batch.get_triples(), kg.train)
        positive, _ = run.model(batch, run.add_embeddings(g).ndata["h"])
        np.testing.assert_allclose(positive.detach(), run.score(kg.get_named_triples()), atol=1e-4)


def test_from_dgl_reads_relations_and_splits_from_features():
    g = dgl.graph(([0, 1, 2], [1, 2, 0]))
    g.edata.update(etype=torch.tensor([10, 2, 10]), test_mask=torch.tensor([False, False, True]))
    kg = Graph.from_dgl(g)
    assert (kg.get_named_triples(), kg.get_named_triples("test")) == (
        [("0", "10", "1"), ("1", "2", "2")],
        [("2", "10", "0")],
    )


def test_a_triple_is_held_out_with_its_inverse(synthetic_kg):
    inverses = [
        (t, "employs", h) for h, r, t in synthetic_kg.get_named_triples() if r == "works_at"
    ]
    kg = Graph.from_triples(synthetic_kg.get_named_triples() + inverses).split(
        0.2, relations=["works_at"]
    )
    assert len(kg.test) > 20
    assert ks.inspect(kg)["held_out"]["test"]["reversed_in_train"] == 0


def test_from_triples_accepts_tables():
    frame = pd.DataFrame(
        {
            "Object": [7, "x"],
            "weight": [0.1, 0.2],
            "subject": [1, 2],
            "predicate": pd.Categorical(["r", "r"]),
        }
    )
    assert Graph.from_triples(frame).get_named_triples() == [("1", "r", "7"), ("2", "r", "x")]
    assert Graph.from_triples(pd.DataFrame(TYPED_TRIPLES)).get_named_triples() == TYPED_TRIPLES
    indexed = pd.DataFrame([(i, *row) for i, row in enumerate(TYPED_TRIPLES)])
    assert Graph.from_triples(indexed, columns=[1, 2, 3]).get_named_triples() == TYPED_TRIPLES
    assert Graph.from_triples(np.array(TYPED_TRIPLES)).get_named_triples() == TYPED_TRIPLES
    table = pa.table({"a": ["x"], "b": ["y"], "c": ["r"]})
    assert Graph.from_triples(table, columns=["a", "c", "b"]).get_named_triples() == [
        ("x", "r", "y")
    ]
    for invalid, message in (
        ([("a", "r", None)], "row 1 has no tail"),
        (["abc"], "not a .head"),
        ([], "empty"),
    ):
        with pytest.raises(ks.InputError, match=message):
            Graph.from_triples(invalid)
    with pytest.raises(ks.InputError, match="keep_default_na"):
        Graph.from_triples(pd.DataFrame([("a", "r", "b"), ("a", "r", float("nan"))]))


def test_networkx_round_trip(synthetic_kg):
    restored = Graph.from_networkx(synthetic_kg.to_networkx())
    assert (restored.entities, restored.schema) == (synthetic_kg.entities, synthetic_kg.schema)
    for split in synthetic_kg.splits:
        assert sorted(restored.get_named_triples(split)) == sorted(
            synthetic_kg.get_named_triples(split)
        )
    undirected = nx.Graph([(1, 2, {"label": "near"})])
    assert Graph.from_networkx(undirected).get_named_triples() == [
        ("1", "near", "2"),
        ("2", "near", "1"),
    ]
    assert Graph.from_networkx(nx.MultiDiGraph([("a", "b", "key")])).get_named_triples() == [
        ("a", "key", "b")
    ]


@given(
    st.lists(
        st.tuples(st.integers(0, 7), st.sampled_from("pq"), st.integers(0, 7)),
        min_size=1,
        max_size=80,
        unique=True,
    )
)
def test_splits_keep_every_entity_and_leak_nothing(triples):
    unsplit_kg = Graph.from_triples(triples)
    kg = unsplit_kg.split(0.3)
    assert sorted(kg.concatenate_splits().tolist()) == sorted(unsplit_kg.train.tolist())
    assert len(np.unique(kg.train[:, ::2])) == kg.num_entities
    assert len(np.unique(kg.train[:, 1])) == kg.num_relations
    assert not {
        triple[::-1] for triple in kg.get_named_triples("test") + kg.get_named_triples("valid")
    } & set(kg.get_named_triples())


def test_splits_are_seeded_and_may_come_from_one_relation(synthetic_kg):
    unsplit_kg = Graph.from_triples(synthetic_kg.get_named_triples())
    assert unsplit_kg.split(seed=1).get_named_triples("test") == unsplit_kg.split(
        seed=1
    ).get_named_triples("test")
    assert unsplit_kg.split(seed=1).get_named_triples("test") != unsplit_kg.split(
        seed=2
    ).get_named_triples("test")
    assert len(unsplit_kg.split().test) == pytest.approx(0.05 * len(unsplit_kg.train), abs=2)
    run = ks.train(
        unsplit_kg, holdout_relations=["speaks"], subsampling="none", **SMALL_TRAIN_SETTINGS
    )
    assert list(run.evaluate().by_relation) == ["speaks"]


def test_disjoint_edges_cannot_be_split(caplog):
    run = ks.train(
        Graph.from_triples([(f"a{i}", "r", f"b{i}") for i in range(5)]), **SMALL_TRAIN_SETTINGS
    )
    assert len(run.kg.train) == 5
    assert "Nothing could be held out" in caplog.text
    with pytest.raises(ks.InputError, match="no test triples"):
        run.evaluate()


def test_inspect_reports_graph_statistics():
    train = [
        ("a", "parent", "b"),
        ("a", "parent", "c"),
        ("b", "child", "a"),
        ("c", "child", "a"),
        ("x", "likes", "y"),
    ]
    train += [(f"p{i}", "parent", f"c{i}") for i in range(6)] + [
        (f"c{i}", "child", f"p{i}") for i in range(5)
    ]
    test = [("c5", "child", "p5"), ("y", "likes", "x"), ("a", "parent", "b"), ("new", "likes", "y")]
    statistics = ks.inspect(Graph.from_triples(train, test=test))
    assert (statistics["entities"], statistics["relations"], statistics["triples"]) == (18, 3, 19)
    assert (statistics["components"], statistics["largest_component"]) == (9, 3)
    assert statistics["queries_seen_once"] == 28 / 30
    assert statistics["held_out"]["test"] == {
        "unseen": 1,
        "in_train": 1,
        "reversed_in_train": 3,
        "inverse_in_train": 2,
    }
    small = ks.inspect(Graph.from_triples(train[:5]))["per_relation"]
    assert [small[r]["cardinality"] for r in ("parent", "child", "likes")] == ["1-N", "N-1", "1-1"]
