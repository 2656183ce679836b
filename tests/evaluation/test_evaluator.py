import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.evaluation.evaluator import RankEvaluator
from dglke_sub.runs.model_factory import create_model

from support.data import MODEL_NAMES, SMALL_TRAIN_SETTINGS, TYPED_TRIPLES, write_rows


def create_one_dimensional_run(positions, train, valid=None, test=None):
    """TransE in one dimension, where every relation means "one step to the right"."""
    kg = ks.KnowledgeGraph.from_triples(train, valid, test)
    settings = ks.Settings(model="TransE", dim=1)
    model = create_model(kg, settings)
    model.entity_embedding.data = torch.tensor([[float(positions[name])] for name in kg.entities])
    model.relation_embedding.data.fill_(1)
    return ks.Run(model, kg, settings)


def test_ranks_filter_every_split_and_keep_unseen_entities(caplog):
    positions = {"a": 0, "b": 1, "c": 1.1, "d": 1.2, "new": 1.5, "tie": 0.5}
    run = create_one_dimensional_run(
        positions, [("a", "r", "b"), ("d", "s", "tie")], [("a", "r", "c")], [("a", "r", "new")]
    )
    metrics = run.evaluate("test")
    # Tail: b and c are filtered, d is closer, and tie is as close. Head: tie is closer, b as close.
    assert metrics.ranks.tolist() == [[2.5, 2.5]]
    assert metrics.compute_summary() == {
        "mrr": 0.4,
        "mr": 2.5,
        "hits@1": 0,
        "hits@3": 1,
        "hits@10": 1,
        "queries": 2,
    }
    assert (metrics.mrr, metrics.mr, metrics["hits@3"]) == (0.4, 2.5, 1)
    assert metrics["unseen"] == 1
    assert "training lacks" in caplog.text
    assert {label: part.num_queries for label, part in metrics.by_frequency.items()} == {
        "0": 1,
        "1": 1,
    }


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_equal_embeddings_give_mean_rank(model):
    kg = ks.KnowledgeGraph.from_triples([(i, "r", i + 1) for i in range(98)], test=[(0, "s", 5)])
    run = ks.Run(create_model(kg, settings := ks.Settings(model=model, dim=17)), kg, settings)
    run.model.entity_embedding.data.fill_(0.3)
    assert run.evaluate().mr == 50


@pytest.mark.parametrize("entity", ["a", "b", "c"])
def test_nan_embedding_raises_error(entity):
    run = create_one_dimensional_run(
        {"a": 0, "b": 1, "c": 2} | {entity: "nan"}, [("b", "r", "c")], test=[("a", "r", "b")]
    )
    with pytest.raises(ks.DivergedError):
        run.evaluate()
    with pytest.raises(ks.DivergedError):
        run.predict("a", "r")


def test_ranks_match_a_naive_count_in_blocks_of_any_size(synthetic_run, monkeypatch):
    kg = synthetic_run.kg
    known = {triple for split in kg.splits for triple in kg.get_named_triples(split)}
    expected = []
    for h, r, t in kg.get_named_triples("test"):
        expected.append([])
        for column in (2, 0):
            types = {etype[column] for etype in kg.schema.edge_types if etype[1] == r}
            names = [name for ntype in types for name in kg.entities[kg.schema.node_slices[ntype]]]
            negatives = [
                x for x in (((h, r, n) if column else (n, r, t)) for n in names) if x not in known
            ]
            answer_score, *others = synthetic_run.score([(h, r, t), *negatives])
            expected[-1].append(1 + sum(score > answer_score for score in others))
    assert synthetic_run.evaluate().ranks.tolist() == expected
    for name in ("_CPU_BLOCK_LIMITS", "_GPU_BLOCK_LIMITS"):
        monkeypatch.setattr(f"dglke_sub.scoring.embedding_scorer.{name}", (1 << 23, 3))
    assert synthetic_run.evaluate().ranks.tolist() == expected


def test_group_metrics_average_to_overall_metrics(synthetic_run):
    metrics = synthetic_run.evaluate()
    for parts in (metrics.by_side, metrics.by_relation, metrics.by_frequency):
        assert sum(part.mrr * part.num_queries for part in parts.values()) == pytest.approx(
            metrics.mrr * metrics.num_queries
        )
    assert synthetic_run.evaluate(relations=["knows"]).mrr == metrics.by_relation["knows"].mrr


@pytest.fixture(scope="module")
def run():
    return ks.train(
        ks.KnowledgeGraph.from_triples(TYPED_TRIPLES), holdout=0, **SMALL_TRAIN_SETTINGS
    )


def test_predictions_fit_the_types_and_leave_out_known_triples(run):
    assert [p.tail for p in run.predict("Drug::aspirin", "treats")] == ["Disease::diabetes"]
    assert [p.head for p in run.predict(relation="treats", tail="Disease::fever")] == [
        "Drug::insulin"
    ]
    assert [p.relation for p in run.predict("Drug::insulin", tail="Disease::fever")] == ["treats"]
    assert run.predict("Drug::aspirin", tail="Disease::fever") == []
    predictions = run.predict("Drug::aspirin", "treats", include_known=True)
    scores = [p.score for p in predictions]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)
    np.testing.assert_allclose(scores, run.score([p[:3] for p in predictions]), atol=1e-5)
    with pytest.raises(ks.InputError, match="never a head of 'treats'"):
        run.predict("Gene::INSR", "treats")


def test_similar_entities_share_the_type(run):
    run.model.entity_embedding.data[run.kg.get_entity_id("Drug::insulin")] = (
        2 * run.model.entity_embedding.data[run.kg.get_entity_id("Drug::aspirin")]
    )
    similar = run.similar("Drug::aspirin")
    assert [name for name, _ in similar] == ["Drug::insulin", "Drug::ibuprofen"]
    assert similar[0][1] == pytest.approx(1)


@pytest.mark.parametrize("misspelled_name", ["Drug::asprin", "aspirin", "DRUG::ASPIRIN"])
def test_misspelled_name_gets_suggestions(run, misspelled_name):
    with pytest.raises(ks.InputError, match=r"(did you mean|needs its type:) 'Drug::aspirin'"):
        run.predict(misspelled_name, "treats")


def test_predict_reads_query_file(run, cli, tmp_path):
    run.save(tmp_path / "run")
    rows = [
        ("Drug::aspirin", "treats", "?"),
        ("", "treats", "Disease::fever"),
        ("Drug::insulin", "?", "Disease::fever"),
        TYPED_TRIPLES[0],
    ]
    expected = [
        ("Drug::aspirin", "treats", "Disease::diabetes"),
        *[("Drug::insulin", "treats", "Disease::fever")] * 2,
        TYPED_TRIPLES[0],
    ]
    files = (
        write_rows(tmp_path / "q.tsv", rows),
        write_rows(
            tmp_path / "q.csv", [row[::-1] for row in [("Head", "Relation", "Tail"), *rows]], ";"
        ),
    )
    for file in files:
        answers = cli("predict", tmp_path / "run", "--queries", file)
        assert [(a["head"], a["relation"], a["tail"]) for a in answers] == expected
        assert [a["query"] for a in answers] == [1, 2, 3, 4]
    file = write_rows(tmp_path / "bad.tsv", [rows[0], ("?", "treats", "?")])
    assert "line 2" in cli("predict", tmp_path / "run", "--queries", file, expect_error=True)


def test_sampled_validation_is_labelled_and_ranks_among_its_sample(synthetic_kg):
    run = ks.train(
        synthetic_kg, subsampling="none", validation_candidates=3, **SMALL_TRAIN_SETTINGS
    )
    entry = next(e for e in run.history["validations"] if e["step"] == run.history["best_step"])
    assert "mrr" not in entry
    assert entry["candidates"] < synthetic_kg.num_entities
    assert entry["sampled_mrr"] > run.evaluate("valid").mrr

    evaluator = RankEvaluator(synthetic_kg, synthetic_kg.valid, 3)
    head, relation, tail = synthetic_kg.get_named_triples("valid")[0]
    answer_score = run.score([(head, relation, tail)])[0]
    better = [p.tail for p in run.predict(head, relation, k=10_000) if p.score > answer_score]
    assert evaluator.compute_ranks(run.scorer)[0, 0] == 1 + sum(
        evaluator.candidate_mask[synthetic_kg.get_entity_id(t)] for t in better
    )
    unsampled = ks.train(
        synthetic_kg, subsampling="none", validation_candidates=10_000, **SMALL_TRAIN_SETTINGS
    )
    assert "mrr" in unsampled.history["validations"][0]


def test_leakage_from_earlier_run_is_reported(synthetic_run, caplog):
    kg = synthetic_run.kg
    run = ks.Run(synthetic_run.model, kg, history={"leaked_indices": {"test": [0, 1]}})
    assert run.evaluate()["in_earlier_run"] == 2
    assert "2 test triples, or their entity pairs" in caplog.text
    other_relation = kg.relations[np.setdiff1d(kg.test[:, 1], kg.test[:2, 1])[0]]
    for metrics in (run.evaluate("valid"), run.evaluate(relations=[other_relation])):
        assert "in_earlier_run" not in metrics.leakage_counts
