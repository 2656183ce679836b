"""The second stage through `train`, `rerank` and a run's directory."""

import shutil

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.evaluation.reliability import compute_reliability
from dglke_sub.reranking.calibration import Calibrator, compute_calibration_inputs

from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {
    "subsampling": "none",
    "rerank": None,
}  # None leaves the default.


@pytest.fixture(scope="module")
def kg():
    return ks.synthetic_graph(people=400)


@pytest.fixture(scope="module")
def run_directory(kg, tmp_path_factory):
    directory = tmp_path_factory.mktemp("reranked") / "run"
    ks.train(kg, out=directory, **SETTINGS | {"dim": 16, "steps": 150})
    return directory


@pytest.fixture(scope="module")
def run(run_directory):
    return ks.load_run(run_directory)


def get_test_queries(kg):
    return [(head, relation, None) for head, relation, _ in kg.get_named_triples("test")]


def test_only_an_unnamed_model_gets_a_second_stage(synthetic_kg, run):
    assert run.settings.rerank
    named = ks.train(synthetic_kg, "RotatE", **SETTINGS)
    assert named.second_stage is None
    assert named.predict(*get_test_queries(synthetic_kg)[0])[0].probability is None


def test_second_stage_beats_its_embedding(run):
    metrics = run.evaluate("test")
    assert metrics.mrr > metrics.embedding.mrr + 0.05
    assert metrics["embedding"]["mrr"] == ks.Run(run.model, run.kg).evaluate("test").mrr


def test_probabilities_match_the_frequency_of_held_out_answers(run, tmp_path):
    reliability = compute_reliability(run.second_stage.get_reranker("test"), run.kg, "test")
    assert reliability.expected_calibration_error < 0.03
    hit_count = (run.evaluate("test").ranks == 1).sum()
    assert reliability.answer_counts.sum() >= hit_count > 0
    ks.write_report([run], tmp_path / "report.html")
    assert "Reliability of the probabilities" in (tmp_path / "report.html").read_text("utf-8")


def test_implausible_candidates_do_not_share_a_certainty():
    scores = torch.tensor([[-12.0, -40.0], [3.0, -40.0]])
    log_odds = Calibrator(1)(*compute_calibration_inputs(scores, torch.zeros(2)), [0, 0]).detach()
    assert log_odds[0, 0].sigmoid() < 0.001 < 0.9 < log_odds[1, 0].sigmoid()


def test_predict_and_score_agree_and_include_known_triples(run, kg):
    head, relation, tail = kg.get_named_triples("train")[0]
    predictions = run.predict(head, relation, k=kg.num_entities, include_known=True)
    assert (head, relation, tail) in [prediction[:3] for prediction in predictions]
    scores = torch.tensor([prediction.score for prediction in predictions])
    assert run.score(p[:3] for p in predictions) == pytest.approx(scores.tolist(), abs=1e-3)
    assert [p.probability for p in predictions] == pytest.approx(scores.sigmoid().tolist())


def test_stage_resumed_with_other_test_triples_has_identical_parameters(run, kg, tmp_path, caplog):
    """One fit serves two checks: no leak of test triples, and resuming without training."""
    rng = np.random.default_rng(0)
    other_test = kg.test.copy()
    for relation in np.unique(kg.test[:, 1]):  # Permuting within a relation keeps the node types.
        rows = np.flatnonzero(kg.test[:, 1] == relation)
        other_test[rows, 2] = kg.test[rng.permutation(rows), 2]
    other_kg = kg.replace_splits(kg.splits | {"test": other_test[::2]})
    ks.Run(run.model, other_kg, run.settings, run.history).save(directory := tmp_path / "run")
    (directory / "second_stage.safetensors").unlink()
    assert ks.load_run(directory).second_stage is None
    assert "lacks its second stage" in caplog.text
    resumed = ks.train(other_kg, out=directory, resume=True, progress=False)
    assert resumed.resumed_from_step == run.settings.steps
    refitted = ks.load_run(directory).second_stage
    torch.testing.assert_close(refitted.tensors, run.second_stage.tensors, rtol=0, atol=0)
    assert refitted.metadata == run.second_stage.metadata


def test_validation_ranks_come_from_networks_not_fitted_on_them(monkeypatch):
    """On random edges, only a network that had fitted a query could rank it above chance."""
    monkeypatch.setattr("dglke_sub.reranking.fitting._is_better_order", lambda *arguments: True)
    triples = np.random.default_rng(0).integers((100, 30, 100), size=(1500, 3)).tolist()
    random_run = ks.train(ks.KnowledgeGraph.from_triples(triples), holdout=0.2, **SETTINGS)
    fitted = (
        ks.Run(random_run.second_stage.get_reranker("test"), random_run.kg).evaluate("valid").mrr
    )
    assert random_run.evaluate("valid").mrr < 0.07 < fitted  # Chance is 0.052.


def test_a_ranker_that_gains_nothing_keeps_the_embeddings_order(caplog):
    triples = np.random.default_rng(0).integers((12, 2, 12), size=(50, 3)).tolist()
    small_run = ks.train(ks.KnowledgeGraph.from_triples(triples), **SETTINGS)
    assert "keeps the embedding's order" in caplog.text
    queries = get_test_queries(small_run.kg)
    actual, expected = (
        [[p.tail for p in row] for row in each.predict_many(queries)]
        for each in (small_run, ks.Run(small_run.model, small_run.kg))
    )
    assert actual == expected
    assert 0 < small_run.predict(*queries[0])[0].probability < 1


def test_missing_mirrors_are_predicted_although_splits_hold_out_both_directions():
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.unique(np.sort(rng.integers(400, size=(1600, 2))), axis=0))
    triples = [(f"e{a}", "knows", f"e{b}") for a, b in pairs if a != b]
    unmirrored = triples[: len(triples) // 20]
    triples += [(tail, relation, head) for head, relation, tail in triples[len(unmirrored) :]]
    mirror_run = ks.train(ks.KnowledgeGraph.from_triples(triples), **SETTINGS)
    unmirrored = sorted({*unmirrored} & {*mirror_run.kg.get_named_triples("train")})
    answers = mirror_run.predict_many([(tail, "knows", None) for *_, tail in unmirrored], k=3)
    hits = [t[0] in [p.tail for p in row] for t, row in zip(unmirrored, answers, strict=True)]
    assert np.mean(hits) >= 0.9


def test_without_a_validation_split_an_own_split_is_used(kg, tmp_path):
    unsplit_run = ks.train(kg, holdout=0, out=tmp_path / "run", **SETTINGS)
    assert unsplit_run.second_stage.metadata["summary"]["uses_ranker"]
    assert len(unsplit_run.second_stage.reranker.builder.graph.neighbours) == 2 * len(
        kg.concatenate_splits()
    )
    assert not (tmp_path / "run" / "held_out_run").exists()


def test_a_graph_with_nothing_to_hold_out_has_no_second_stage(tmp_path, caplog):
    ks.train(ks.KnowledgeGraph.from_triples([("a", "r", "b")]), out=tmp_path / "run", **SETTINGS)
    assert "no second stage" in caplog.text
    caplog.clear()
    assert ks.load_run(tmp_path / "run").second_stage is None
    assert not caplog.text


def test_rerank_combines_runs_into_a_self_contained_one(kg, run_directory, tmp_path, cli):
    ks.train(kg, "TransE", out=tmp_path / "other", **SETTINGS)
    result = cli("rerank", run_directory, tmp_path / "other", "--out", tmp_path / "both")
    assert result["second_stage"]["uses_ranker"]
    shutil.rmtree(tmp_path / "other")
    metrics = cli("evaluate", tmp_path / "both")
    assert metrics["mrr"] > metrics["embedding"]["mrr"]
    head, relation, _ = get_test_queries(kg)[0]
    rows = cli("predict", tmp_path / "both", "--head", head, "--relation", relation)
    assert 0 < rows[0]["probability"] < 1
    shutil.rmtree(other := tmp_path / "both" / "other_runs" / "0")
    ks.train(kg, "TransE", out=other, seed=1, **SETTINGS)
    assert "from another run" in cli("evaluate", tmp_path / "both", expect_error=True)


def test_rerank_refuses_runs_of_other_data(run, synthetic_run):
    with pytest.raises(ks.InputError, match="other entities or training triples"):
        ks.rerank([run, synthetic_run])


def test_further_models_are_trained_and_stored_with_the_run(synthetic_kg, tmp_path):
    options = SETTINGS | {"holdout": 0, "rerank_models": ["TransE"], "out": tmp_path / "run"}
    trained_run, loaded_run = ks.train(synthetic_kg, **options), ks.load_run(tmp_path / "run")
    assert [other.settings.model for other in loaded_run.other_runs] == ["TransE"]
    query = *loaded_run.kg.get_named_triples("train")[0][:2], None
    assert loaded_run.predict(*query) == trained_run.predict(*query)
    with pytest.raises(ks.InputError, match="need `rerank`"):
        ks.train(synthetic_kg, **SETTINGS | {"rerank_models": ["TransE"], "rerank": False})
