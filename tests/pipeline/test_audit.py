"""`audit` and its evidence."""

import csv

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.evaluation.edge_support import compute_support_features
from dglke_sub.pipeline import audit
from dglke_sub.runtime.jit import limit_threads

WRONG_TRIPLE = ("person0", "citizen_of", "country1")


@pytest.fixture(scope="module")
def kg():
    rows = [(f"city{i}", "in", f"country{i % 4}") for i in range(12)]
    for i in range(120):
        rows.append((f"person{i}", "lives_in", f"city{i % 12}"))
        rows.append((f"person{i}", "speaks", f"language{i % 4}"))
        rows.append((f"person{i}", "citizen_of", f"country{i % 4}") if i else WRONG_TRIPLE)
    return ks.KnowledgeGraph.from_triples(rows[:-2], rows[-2:])


@pytest.mark.parametrize("symmetric", [[], [1]])
def test_edge_is_no_evidence_for_itself(symmetric):
    kg = ks.KnowledgeGraph.from_triples([("a", "r", "b"), ("c", "s", "d"), ("e", "s", "f")])
    assert not compute_support_features(kg.schema, kg.train, symmetric).any()


def test_features_follow_their_rows(kg):
    order = np.random.default_rng(0).permutation(len(kg.train))
    expected = compute_support_features(kg.schema, kg.train)[order]
    assert compute_support_features(kg.schema, kg.train[order]) == pytest.approx(expected)
    assert compute_support_features(kg.schema, kg.train, rows=order[:9]) == pytest.approx(
        expected[:9]
    )


def test_features_do_not_depend_on_the_thread_count(kg):
    with limit_threads(1):
        expected = compute_support_features(kg.schema, kg.train)
    with limit_threads(2):
        assert np.array_equal(compute_support_features(kg.schema, kg.train), expected)


def test_command_lists_planted_error_first(kg, tmp_path, cli):
    settings = ks.Settings(rerank=False)
    ks.Run(ks.TransE(kg.relations, 4, kg.entities), kg, settings).save(run := tmp_path / "run")
    rows = cli("audit", run, "--out", out := tmp_path / "audit.csv")
    assert tuple(rows[0].values())[:3] == WRONG_TRIPLE
    records = list(csv.DictReader(out.read_text().splitlines()))
    assert sorted(tuple(r.values())[:3] for r in records) == sorted(kg.get_named_triples())
    support = [float(record["support"]) for record in records]
    assert support == sorted(support) and support[0] < 0 < np.median(support)
    assert "-k must be" in cli("audit", run, "-k", 0, expect_error=True)
    out.write_text("head,relation,tail\n")
    assert "not an earlier result" in cli("audit", run, "--out", out, expect_error=True)


def test_symmetric_edges_are_listed_once(kg, monkeypatch):
    monkeypatch.setattr(audit, "_MAX_ROUNDS", 1)
    rows = [(f"person{i}", "knows", f"person{i + 12}") for i in range(20)]
    kg = ks.KnowledgeGraph.from_triples(kg.get_named_triples() + rows + [r[::-1] for r in rows])
    run = ks.Run(ks.TransE(kg.relations, 4, kg.entities), kg, ks.Settings(symmetric=("knows",)))
    edges = ks.audit(run, k=30, relations=["knows"], progress=False)
    assert len(edges) == 20 and edges[-1] == list(edges)[-1]
    assert {frozenset(edge[:3]) for edge in edges} == set(map(frozenset, rows))


def test_single_edge_is_refused():
    kg = ks.KnowledgeGraph.from_triples([("a", "r", "a")])
    with pytest.raises(ks.InputError, match="too small"):
        ks.audit(kg, progress=False)
