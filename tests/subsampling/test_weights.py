import math

import dgl
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dglke_sub as ks
from dglke_sub.graph.homogeneous import get_feature

from support.data import SMALL_TRAIN_SETTINGS


@pytest.fixture
def g():
    """a -> x, a -> y, b -> y."""
    return dgl.heterograph({("n", "r", "n"): ([0, 0, 1], [2, 3, 3])})


def normalize_to_unit_mean(values):
    return np.array(values) / np.mean(values, axis=0)


def assert_weights_equal(g, positive, negative):
    for name, expected in (("pos_weight", positive), ("neg_weight", negative)):
        np.testing.assert_allclose(
            g.edata[name], np.broadcast_to(expected.reshape(3, -1), (3, 2)), rtol=1e-5
        )


def test_weights_match_expected_values(g):
    ks.add_counts(g)
    assert g.edata["count"].tolist() == [[2, 1], [2, 2], [1, 2]]
    cbs = (
        normalize_to_unit_mean(np.array([4.5, 5, 4.5]) ** -0.5),
        normalize_to_unit_mean(np.array([[5, 4], [5, 5], [4, 5]]) ** -0.5),
    )

    ks.add_model_frequencies(g, {"r": [0, math.log(2), math.log(3)]})
    np.testing.assert_allclose(g.edata["log_freq"].exp(), [0.5, 1, 1.5], rtol=1e-6)
    query = np.array([[1.5, 0.5], [1.5, 2.5], [1.5, 2.5]])
    np.testing.assert_allclose(g.edata["log_query_freq"].exp(), query, rtol=1e-6)
    mbs = (
        normalize_to_unit_mean(np.array([0.5, 1, 1.5]) ** -2.0),
        normalize_to_unit_mean(query**-2.0),
    )

    mix = [0.25 * by_model + 0.75 * by_count for by_model, by_count in zip(mbs, cbs, strict=True)]
    for method, (triple, query) in {"cbs": cbs, "mbs": mbs, "mix": mix}.items():
        for variant, expected in {
            "base": (triple, triple),
            "freq": (triple, query),
            "uniq": (query, query),
        }.items():
            ks.add_weights(g, method, variant, alpha=2, mix=0.25)
            assert_weights_equal(g, *expected)
    ks.add_weights(g, "none")
    assert_weights_equal(g, np.ones(3), np.ones(3))
    assert ks.effective_sample_size(g) == {"pos_weight": 1, "neg_weight": 1}


def test_smoothing_zero_gives_the_papers_equation(g):
    ks.add_weights(g, "cbs", "base", smoothing=0)
    expected = normalize_to_unit_mean(np.array([1.5, 2, 1.5]) ** -0.5)
    assert_weights_equal(g, expected, expected)


def test_huge_scores_do_not_overflow(g):
    ks.add_model_frequencies(g, {"r": [-500.0, 0.0, 900.0]})
    ks.add_weights(g, "mbs", alpha=2)
    assert g.edata["pos_weight"][:, 0].tolist() == [3, 0, 0]
    assert g.edata["neg_weight"].isfinite().all()
    assert ks.effective_sample_size(g)["pos_weight"] == pytest.approx(1 / 3)


def test_relation_has_one_set_of_counts_across_edge_types(typed_kg):
    ks.add_counts(g := typed_kg.graph)
    assert g.edges["Drug", "interacts", "Drug"].data["count"].tolist() == [[2, 1]]
    assert g.edges["Drug", "interacts", "Gene"].data["count"].tolist() == [[2, 1], [1, 1]]


@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.sampled_from("pqr"), st.integers(0, 5)),
        min_size=1,
        unique=True,
    )
)
def test_counts_are_numbers_of_answers(triples):
    kg = ks.KnowledgeGraph.from_triples(triples)
    ks.add_counts(kg.graph)
    expected = [
        [sum(o[:2] == t[:2] for o in triples), sum(o[1:] == t[1:] for o in triples)]
        for t in triples
    ]
    assert get_feature(kg.graph, "count").tolist() == [
        expected[row] for row in kg.edge_to_train_index
    ]


def test_weights_accept_int32_graph_with_empty_edge_type():
    g = dgl.heterograph(
        {("a", "r", "b"): ([0, 0], [0, 1]), ("b", "s", "a"): ([], [])}, idtype=torch.int32
    )
    ks.add_model_frequencies(g, ks.DistMult(g.etypes, dim=3, entities=g.num_nodes()))
    ks.add_weights(g, "mix")
    assert g.edges["s"].data["pos_weight"].shape == (0, 2)
    assert g.edges["r"].data["pos_weight"].mean() == pytest.approx(1)


def test_run_is_matched_by_names(synthetic_kg, synthetic_run):
    triples = synthetic_kg.get_named_triples()[::-1]
    shuffled = ks.KnowledgeGraph.from_triples(triples)
    ks.add_model_frequencies(shuffled.graph, synthetic_run)
    expected = torch.tensor(synthetic_run.score(triples)).log_softmax(0) + math.log(len(triples))
    torch.testing.assert_close(
        get_feature(shuffled.graph, "log_freq"),
        expected[shuffled.edge_to_train_index],
        atol=1e-4,
        rtol=0,
    )


def test_run_is_never_matched_by_row_number(g):
    named = ks.KnowledgeGraph.from_triples([("3", "r", "1"), ("3", "r", "0"), ("2", "r", "0")])
    run = ks.train(named, subsampling="none", holdout=0, **SMALL_TRAIN_SETTINGS)
    with pytest.raises(ks.InputError, match="no names"):
        ks.add_model_frequencies(g, run)


@pytest.mark.parametrize(
    ("sub_model", "message"),
    [
        ({"r": [1.0]}, "3 edges but 1 scores"),
        ({"r": [0, 1, math.nan]}, "NaN"),
        ({"q": []}, "do not fit"),
        (7, "not a int"),
    ],
)
def test_invalid_sub_models_are_rejected(g, sub_model, message):
    with pytest.raises(ks.InputError, match=message):
        ks.add_model_frequencies(g, sub_model)


def test_invalid_arguments_are_rejected(g, typed_kg, synthetic_run):
    with pytest.raises(ks.InputError, match=r"another graph.*aspirin"):
        ks.add_model_frequencies(typed_kg.graph, synthetic_run)
    with pytest.raises(ks.InputError, match="add_model_frequencies"):
        ks.add_weights(g, "mbs")
    with pytest.raises(ks.InputError, match="mix must be"):
        ks.add_weights(g, "mix", mix=1.5)
