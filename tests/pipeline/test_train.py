import numpy as np
import pytest
import torch

import dglke_sub as ks

from support.data import MODEL_NAMES, SMALL_TRAIN_SETTINGS, TYPED_TRIPLES


@pytest.mark.parametrize("model", MODEL_NAMES)
def test_every_model_learns_with_default_settings(synthetic_kg, model):
    run = ks.train(synthetic_kg, model, progress=False)
    assert run.evaluate().mrr > 0.4  # Untrained: 0.12
    assert 0 < run.history["effective_sample_size"]["pos_weight"] < 1


def test_sub_model_accepts_name_run_directory_or_scores(synthetic_kg, tmp_path):
    by_name = ks.train(
        synthetic_kg, sub_model="distmult", out=tmp_path / "run", **SMALL_TRAIN_SETTINGS
    )
    sub = ks.load_run(tmp_path / "run/sub_model")
    assert sub.settings.model == "DistMult"
    g = sub.add_embeddings()
    for etype in g.canonical_etypes:
        g.apply_edges(sub.model.edge_score(etype), etype=etype)
    for sub_model in (sub, tmp_path / "run/sub_model", g.edata["score"]):
        run = ks.train(synthetic_kg, sub_model=sub_model, **SMALL_TRAIN_SETTINGS)
        torch.testing.assert_close(
            run.model.entity_embedding, by_name.model.entity_embedding, atol=1e-4, rtol=0
        )


def test_sub_model_scores_are_remapped_after_splitting(synthetic_kg):
    unsplit_kg = ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples())
    sub = ks.train(unsplit_kg, subsampling="none", **SMALL_TRAIN_SETTINGS)
    runs = [
        ks.train(kg, sub_model=sub, **SMALL_TRAIN_SETTINGS)
        for kg in (unsplit_kg, unsplit_kg.split())
    ]
    torch.testing.assert_close(*(run.model.entity_embedding for run in runs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", ["TransE", "ComplEx"])
def test_divergence_raises_and_removes_run_directory(synthetic_kg, model, tmp_path):
    with pytest.raises(ks.DivergedError, match="`lr`"):
        ks.train(synthetic_kg, model, lr=1e9, out=tmp_path / "run", **SMALL_TRAIN_SETTINGS)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "TransX"}, "unknown model"),
        ({"subsampling": "some"}, "none, cbs, mbs, mix"),
        ({"step": 3}, "did you mean 'steps'"),
        ({"dim": 0}, "dim must be"),
        ({"dim": 2.5}, "whole number"),
        ({"lr": float("nan")}, "lr must be"),
        ({"sub_model": "Nothing"}, "no run, and none of"),
        ({"dim": 10**9}, "GB are available"),
        ({"negatives": 10**10}, "GB are available"),
    ],
)
def test_invalid_settings_are_rejected(synthetic_kg, settings, message):
    with pytest.raises(ks.InputError, match=message):
        ks.train(synthetic_kg, **settings)


def test_warm_start_matches_entities_by_name():
    source_run = ks.train(
        ks.KnowledgeGraph.from_triples(TYPED_TRIPLES), "HAKE", holdout=0, **SMALL_TRAIN_SETTINGS
    )
    grown = ks.KnowledgeGraph.from_triples(
        [("Drug::new", "blocks", "Gene::new"), *TYPED_TRIPLES[::-1]]
    )
    run = ks.train(grown, init_from=source_run, lr=1e-12, steps=1, holdout=0, progress=False)
    np.testing.assert_allclose(run.score(TYPED_TRIPLES), source_run.score(TYPED_TRIPLES), atol=1e-6)
    with pytest.raises(ks.InputError, match="dim was 8 and is now 9"):
        ks.train(grown, init_from=source_run, dim=9)


def test_warm_start_never_holds_out_source_training_triples(synthetic_kg):
    source_run = ks.train(
        ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples()[:700]),
        **SMALL_TRAIN_SETTINGS,
    )
    run = ks.train(
        ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples()),
        init_from=source_run,
        **SMALL_TRAIN_SETTINGS,
    )
    assert len(run.kg.test)
    assert not set(run.kg.get_named_triples("test") + run.kg.get_named_triples("valid")) & set(
        source_run.kg.get_named_triples()
    )
