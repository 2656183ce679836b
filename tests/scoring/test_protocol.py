"""A Scorer with no embedding table, through everything that takes one."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.evaluation.evaluator import RankEvaluator
from dglke_sub.scoring.embedding_scorer import EmbeddingScorer
from dglke_sub.subsampling.sub_model_scores import score_edges

from support.data import SMALL_TRAIN_SETTINGS

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_scorer.py"
Popularity = runpy.run_path(str(EXAMPLE))["Popularity"]


@pytest.fixture
def run(synthetic_kg):
    return ks.Run(Popularity(synthetic_kg), synthetic_kg)


def create_altered_run(kg, alter_block):
    class Altered(Popularity):
        def score_candidates(self, queries, side):
            return (alter_block(*block) for block in super().score_candidates(queries, side))

    return ks.Run(Altered(kg), kg)


def test_ranks_match_naive_count_among_fitting_types(run):
    kg = run.kg
    known = {triple for split in kg.splits for triple in kg.get_named_triples(split)}
    counts = Counter((r, t) for _, r, t in kg.get_named_triples())
    expected = []
    for h, r, t in kg.get_named_triples("test"):
        types = {etype[2] for etype in kg.schema.edge_types if etype[1] == r}
        names = [name for ntype in types for name in kg.entities[kg.schema.node_slices[ntype]]]
        signs = np.sign([counts[r, n] - counts[r, t] for n in names if (h, r, n) not in known])
        expected.append(1 + (signs + 1).sum() / 2)
    assert run.evaluate().ranks[:, ks.TAIL].tolist() == expected


def test_predictions_are_filtered_and_agree_with_triple_scores(typed_kg):
    run = ks.Run(Popularity(typed_kg), typed_kg)
    assert [p.tail for p in run.predict("Drug::aspirin", "treats")] == ["Disease::diabetes"]
    assert [p.relation for p in run.predict("Drug::insulin", tail="Disease::fever")] == ["treats"]
    predictions = run.predict("Drug::aspirin", "treats", include_known=True)
    assert len(predictions) == 3
    assert [p.score for p in predictions] == sorted(run.score([p[:3] for p in predictions]))[::-1]


def test_compare_and_sub_model_pass_take_scorer(run, synthetic_run):
    kg = run.kg
    [row] = ks.compare([run, synthetic_run])
    assert row["metrics"]["mrr"]["baseline"] == run.evaluate().mrr
    expected = torch.tensor(run.score(kg.get_named_triples()))
    assert torch.equal(score_edges(kg.graph, run.scorer), expected[kg.edge_to_train_index])
    other = ks.KnowledgeGraph.from_triples(kg.get_named_triples()[::-1])
    assert torch.equal(score_edges(other.graph, run), expected.flip(0)[other.edge_to_train_index])
    trained = ks.train(kg, subsampling="mbs", sub_model=run, **SMALL_TRAIN_SETTINGS)
    assert torch.equal(trained.sub_scores, expected[kg.edge_to_train_index])


def test_sampled_candidates_are_filtered_after_scoring(synthetic_run):
    kg = synthetic_run.kg
    evaluator = RankEvaluator(kg, kg.valid[:20], num_sampled_candidates=3)
    sampled_scorer = EmbeddingScorer(synthetic_run.model, kg.schema, evaluator.candidate_mask)
    expected = evaluator.compute_ranks(sampled_scorer)
    assert np.array_equal(evaluator.compute_ranks(synthetic_run.scorer), expected)


@pytest.mark.parametrize(
    "convert", [torch.Tensor.long, torch.Tensor.numpy, torch.Tensor.requires_grad_]
)
def test_scores_are_converted_to_float_tensors(run, convert):
    altered = create_altered_run(run.kg, lambda rows, ids, scores: (rows, ids, convert(scores)))
    assert np.array_equal(altered.evaluate().ranks, run.evaluate().ranks)


@pytest.mark.parametrize(
    ("alter_block", "message"),
    [
        (lambda rows, ids, scores: (rows[1:], ids, scores[1:]), "in one block"),
        (lambda rows, ids, scores: (rows, ids[::2], scores[:, ::2]), "lacks some"),
        (lambda rows, ids, scores: (rows, ids[::-1], scores), "ascending order"),
        (lambda rows, ids, scores: (rows, ids, scores[:, 1:]), "shape"),
        (lambda rows, ids, scores: (rows, ids, scores * torch.nan), "NaN"),
    ],
)
def test_invalid_blocks_are_rejected(synthetic_kg, alter_block, message):
    run = create_altered_run(synthetic_kg, alter_block)
    with pytest.raises(ks.InputError, match=message):
        run.evaluate()
    with pytest.raises(ks.InputError, match=message):
        run.predict(*synthetic_kg.get_named_triples()[0][:2])


def test_methods_that_need_embeddings_reject_scorer(run, tmp_path):
    for method, argument in (("save", tmp_path / "run"), ("export", tmp_path), ("similar", "a")):
        with pytest.raises(ks.InputError, match=f"{method} needs a Model"):
            getattr(run, method)(argument)
    with pytest.raises(ks.InputError, match="expected a Model or a Scorer"):
        ks.Run(object(), run.kg)
