"""`evaluate` with other triples, another graph, false triples and a file of ranks."""

import csv

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.evaluation import classification
from dglke_sub.evaluation.classification import compute_curve_areas
from dglke_sub.scoring.baseline_scorer import BaselineScorer

from support.data import write_rows


class TableScorer:
    def __init__(self, table):
        self.table = torch.as_tensor(table)

    def score_candidates(self, queries, side):
        heads, relations, tails = queries.T
        scores = self.table[:, relations, tails].T if side else self.table[heads, relations]
        yield ks.ScoreBlock(np.arange(len(queries)), np.arange(len(self.table)), scores)

    def score_triples(self, triples, side):
        return self.table[tuple(triples.T)]


@pytest.fixture(scope="module")
def random_data():
    """A run whose scores tell true from false only with a threshold for each relation."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(np.array(list(np.ndindex(30, 2, 30))))[:1000]
    rows = [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in ids]
    kg = ks.KnowledgeGraph.from_triples(rows[:400], rows[400:550], rows[550:700])
    table = rng.random((30, 2, 30)) + np.array([0, 10])[:, None]
    table[tuple(kg.concatenate_splits().T)] += 2
    return ks.Run(TableScorer(table), kg), {"valid": rows[700:850], "test": rows[850:]}


def test_curve_areas_match_definitions():
    scores, labels = np.array([3, 2, 2, 1, -np.inf]), np.array([1, 0, 1, 0, 1], bool)
    expected = {"auroc": (2 + 1.5 + 0) / 6, "auprc": (1 + 2 / 3 + 3 / 5) / 3}
    assert compute_curve_areas(scores, labels) == pytest.approx(expected)


def test_thresholds_are_per_relation_and_from_validation(random_data, tmp_path):
    run, false_triples = random_data
    for split, rows in false_triples.items():
        write_rows(tmp_path / f"{split}_negatives.txt", rows)
        write_rows(tmp_path / f"{split}.txt", run.kg.get_named_triples(split))
    result = run.evaluate(false_triples=tmp_path).to_dict()
    assert result["accuracy"] > 0.93 and result["auroc"] > 0.98 and result["auprc"] > 0.98
    assert (result["thresholds"], result["false_triples"]) == ("validation", 150)
    assert 0.35 < result["baseline"]["auroc"] < 0.65
    # Fitted on test, the classifier would learn that the classes are swapped.
    kg = ks.KnowledgeGraph.from_triples(*map(run.kg.get_named_triples, ("train", "valid")))
    swapped = false_triples | {"test": run.kg.get_named_triples("test")}
    metrics = ks.Run(run.model, kg).evaluate(test=false_triples["test"], false_triples=swapped)
    assert metrics["accuracy"] == pytest.approx(1 - result["accuracy"])


@pytest.mark.parametrize("split", ["valid", "test"])
def test_single_file_is_never_classified_in_sample(random_data, split, monkeypatch):
    run, false_triples = random_data
    fit_classifier, overlaps = classification.fit_classifier, []

    def record_overlap(fitted_features, *arguments):
        classify = fit_classifier(fitted_features, *arguments)

        def classify_and_record(features, relations):
            overlaps.extend(np.isin(features[:, 0], fitted_features[:, 0]))
            return classify(features, relations)

        return classify_and_record

    monkeypatch.setattr(classification, "fit_classifier", record_overlap)
    metrics = run.evaluate(split, false_triples=false_triples["test"], baseline=False)
    assert overlaps == [False] * 300
    assert metrics["thresholds"] == "cross-validation" and metrics["accuracy"] > 0.9


def test_false_triples_are_checked(random_data, tmp_path, caplog):
    run, false_triples = random_data
    rows = [*false_triples["test"][:9], run.kg.get_named_triples()[0]]
    assert run.evaluate(false_triples=rows, baseline=False)["false_triples"] == 9
    assert "1 false test triples are known to be true" in caplog.text
    with pytest.raises(ks.InputError, match="row 2: unknown entity 'x'"):
        run.evaluate(false_triples=[rows[0], ("e1", "r0", "x")])
    with pytest.raises(ks.InputError, match="not known to be true"):
        run.evaluate(false_triples=rows[9:])
    with pytest.raises(ks.InputError, match=r"such as test\.txt"):
        run.evaluate(false_triples=tmp_path)


def test_labelled_file_gives_both_classes(random_data, tmp_path):
    run, false_triples = random_data
    rows = [("head", "relation", "tail", "label"), *((*row, "0") for row in false_triples["test"])]
    rows += [(*row, "1") for row in run.kg.get_named_triples("test")]
    path = write_rows(tmp_path / "labelled.csv", rows, ",")
    actual = run.evaluate(test=path, false_triples=path, baseline=False)
    expected = run.evaluate(false_triples=false_triples["test"], baseline=False)
    assert actual.to_dict() == expected.to_dict()


def test_other_test_triples_filter_each_other(random_data):
    run, kg = random_data[0], random_data[0].kg
    rows = kg.get_named_triples("test")
    without_test = ks.Run(run.model, kg.replace_splits({"train": kg.train, "valid": kg.valid}))
    metrics = without_test.evaluate(test=[*rows, rows[0], ("new", "r0", "e1")])
    assert metrics.ranks.tolist() == [*run.evaluate().ranks.tolist(), [31, 31]]
    assert metrics["unscorable"] == 1
    assert run.evaluate(test=kg.get_named_triples("valid")[:3] + rows)["in_valid"] == 3
    for triple, message in (("e1", "r9", "e2"), "unknown relation"), (("a", "r0", "b"), "`graph`"):
        with pytest.raises(ks.InputError, match=message):
            run.evaluate(test=[triple])


def test_command_ranks_in_another_graph_and_writes_ranks(synthetic_run, tmp_path, cli):
    synthetic_run.save(tmp_path / "run")
    kg, ranks_path = synthetic_run.kg, tmp_path / "ranks.csv"
    graph = write_rows(tmp_path / "g.txt", kg.get_named_triples() + kg.get_named_triples("valid"))
    test = write_rows(tmp_path / "t.tsv", rows := kg.get_named_triples("test"))
    command = "evaluate", tmp_path / "run", "--graph", graph, "--test", test, "--ranks"
    result, expected = cli(*command, ranks_path), synthetic_run.evaluate()
    assert result["mrr"] == pytest.approx(expected.mrr)
    records = list(csv.DictReader(ranks_path.read_text().splitlines()))
    assert [float(record["rank"]) for record in records] == expected.ranks.ravel().tolist()
    assert list(records[3].values())[:4] == [*rows[1], "head"]
    assert np.mean([1 / float(record["baseline_rank"]) for record in records]) == pytest.approx(
        result["baseline"]["mrr"]
    )
    assert "not an earlier result" in cli(*command, test, expect_error=True)
    assert "--test" in cli(*command[:4], expect_error=True)


def test_other_test_events_are_filtered_by_time(tmp_path):
    rows = [("a", "r", tail, str(time)) for time, tail in enumerate("bbcbcd")]
    rows.append(("a", "r", "b", "5"))
    kg = ks.KnowledgeGraph.from_triples(rows[:3], rows[3:4], rows[4:], time_column=4)
    run = ks.Run(BaselineScorer(kg.schema, kg.get_history("test")), kg)
    expected = run.evaluate()
    assert expected.ranks[:, ks.TAIL].tolist() == [2, 1, 2.5]
    assert {name: m.num_queries for name, m in expected.by_novelty.items()} == {
        "repeated": 4,
        "new": 2,
    }
    path = write_rows(tmp_path / "later.tsv", [("head", "relation", "tail", "day"), *rows[4:]])
    actual = run.evaluate(test=path, time_column="day", ranks=tmp_path / "ranks.tsv")
    assert actual.to_dict()["mrr"] == pytest.approx(expected.mrr)
    assert (tmp_path / "ranks.tsv").read_text().splitlines()[1] == "a\tr\tc\t4\ttail\t2\t2"
    with pytest.raises(ks.InputError, match="line 1: the run has seen the events of 0 to 3"):
        run.evaluate(test=write_rows(path, rows[3:]), time_column=4)
