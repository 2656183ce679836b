"""Runs on events: what they may see, how they are ranked, and what they forecast."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.cli.main import main
from dglke_sub.reranking.event_features import EventFeatures
from dglke_sub.scoring.baseline_scorer import BaselineScorer

from support.assertions import have_equal_parameters
from support.data import SMALL_TRAIN_SETTINGS, write_rows

SETTINGS = SMALL_TRAIN_SETTINGS | {"model": "DistMult", "subsampling": "none", "holdout": 0.1}
SETTINGS |= {"steps": 6, "validate_every": 2}
NUM_PEOPLE, NUM_DAYS = 40, 20


def generate_rows(seed=0):
    """Each person calls one partner daily. The partners change once, on day 13."""
    partners = np.random.default_rng(seed).integers(NUM_PEOPLE, size=(2, NUM_PEOPLE))
    return [
        (f"p{person}", "calls", f"p{partners[int(day >= 13), person]}", day)
        for day in range(NUM_DAYS)
        for person in range(NUM_PEOPLE)
    ]


def read_events(*splits):
    return ks.KnowledgeGraph.from_triples(*splits, time_column=4)


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("events") / "run"
    ks.train(read_events(generate_rows()), out=path, **SETTINGS | {"rerank": True})
    return path


def test_test_events_change_nothing_fitted(run_path):
    test_start = (NUM_DAYS - 2) * NUM_PEOPLE
    rows = generate_rows(seed=1)[test_start:] + generate_rows()[:test_start]
    run, other = ks.load_run(run_path), ks.train(read_events(rows), **SETTINGS | {"rerank": True})
    assert not np.array_equal(run.kg.test, other.kg.test)
    assert have_equal_parameters(run, other)
    for name, tensor in run.second_stage.tensors.items():
        assert other.second_stage.tensors[name].equal(tensor), name
    assert np.array_equal(run.evaluate("valid").ranks, other.evaluate("valid").ranks)
    scores = [
        r.second_stage.get_reranker("test").score_triples(run.kg.test, 0) for r in (run, other)
    ]
    assert scores[0].equal(scores[1])


def test_second_stage_prefers_recent_partner_to_frequent_one(run_path):
    run = ks.load_run(run_path)
    metrics = run.evaluate()
    assert metrics.by_side["tail"].mrr > 0.9 > metrics.baseline.by_side["tail"].mrr
    head, relation, tail, _ = generate_rows()[-1]
    assert run.predict(head, relation)[0].tail == tail
    best = run.predict(relation=relation, k=1)[0]
    assert (best.head, relation, best.tail) in run.kg.get_named_triples("test")


def test_ranking_filters_only_answers_of_same_time():
    train = [("a", "r", tail, time) for time, tail in enumerate("bbbccd")]
    test = [("a", "r", "c", 8), ("a", "r", "b", 9), ("a", "r", "d", 9), ("a", "r", "e", 9)]
    kg = read_events(train, None, test)
    metrics = ks.Run(BaselineScorer(kg.schema, kg.get_history("test")), kg).evaluate()
    assert metrics.ranks[:3, 0].tolist() == [2, 1, 2]
    assert {name: m.num_queries for name, m in metrics.by_novelty.items()} == {
        "repeated": 6,
        "new": 2,
    }
    assert "in_train" not in metrics.leakage_counts


def test_features_count_triples_on_both_sides():
    kg = read_events([("a", "r", "b", 1), ("a", "r", "b", 2), ("a", "r", "c", 3)])
    features = EventFeatures(kg.events["train"], kg.schema)
    by_tail = features.compute(np.array([[0, 0, -1]]), np.array([[1, 2, 0]]))[0]
    by_head = features.compute(np.array([[1, 1, -1]]), np.array([[0]]))[0]
    assert by_tail.shape == (3, features.num_features)
    assert by_tail[:, 0].exp().round().tolist() == [2, 1, 0]
    assert by_tail[:, 4].argsort().tolist() == [1, 0, 2]
    assert by_head[0, :5].equal(by_tail[0, :5])


def test_extra_events_update_forecast(run_path):
    rows = [(h, r, t, day + 7) for h, r, t, day in generate_rows(seed=1)[-7 * NUM_PEOPLE :]]
    run = ks.load_run(run_path).with_extra_edges(rows, time_column=4)
    answers = run.predict_many([(head, relation, None) for head, relation, *_ in rows[-20:]], k=1)
    assert (
        np.mean([best.tail == row[2] for [best], row in zip(answers, rows[-20:], strict=True)])
        > 0.7
    )


def test_evaluate_reads_times_of_graph(run_path, tmp_path):
    rows = generate_rows(seed=1)
    graph = write_rows(tmp_path / "graph.tsv", [map(str, row) for row in rows[:-NUM_PEOPLE]])
    test = write_rows(tmp_path / "test.tsv", [map(str, row) for row in rows[-NUM_PEOPLE:]])
    metrics = ks.load_run(run_path).evaluate(graph=graph, test=test, time_column=4, baseline=False)
    assert metrics.num_queries == 2 * NUM_PEOPLE


def test_resume_refuses_changed_times(run_path):
    rows = generate_rows()
    assert ks.train(read_events(rows[::-1]), out=run_path, resume=True).resumed_from_step == 6
    with pytest.raises(ks.InputError, match="the times of the train events differ"):
        ks.train(read_events([(*row[:3], 2 * row[3]) for row in rows]), out=run_path, resume=True)
    with pytest.raises(ks.InputError, match="with `time_column`"):
        ks.train(ks.KnowledgeGraph.from_triples([r[:3] for r in rows]), out=run_path, resume=True)


def test_warm_start_leaks_by_time_and_not_by_triple():
    rows = generate_rows()
    earlier = ks.train(read_events(rows[: 15 * NUM_PEOPLE]), refit=True, **SETTINGS)
    assert earlier.kg.events["train"].times[-1] == 14
    assert (
        "leaked_indices" not in ks.train(read_events(rows), init_from=earlier, **SETTINGS).history
    )
    later = ks.train(read_events(rows), **SETTINGS | {"holdout": 0})
    run = ks.train(read_events(rows), init_from=later, **SETTINGS)
    assert len(run.history["leaked_indices"]["test"]) == len(run.kg.test)


def test_commands_of_events_page_run(test_data_directory, tmp_path, monkeypatch, capsys):
    source = (test_data_directory / "data/wild/icews14.tsv.gz").read_bytes()
    header, *lines = gzip.decompress(source).splitlines(keepends=True)
    lines = [line for line in lines if line.startswith(b"China\t")][::8]
    monkeypatch.chdir(tmp_path)
    Path("icews14.tsv.gz").write_bytes(gzip.compress(b"".join([header, *lines])))
    page = (Path(__file__).parents[2] / "docs/events.md").read_text("utf-8")
    for command in re.findall(r"(?m)^\$ dglke-sub (.*)", page):
        flags = ["--dim", "8", "--steps", "10"] * command.startswith("train")
        assert main(shlex.split(command) + flags) == 0, command
    output = capsys.readouterr().out
    assert "new, counting baseline" in output
    assert "probability" in output
