from itertools import product

import pytest

import dglke_sub as ks
from dglke_sub.presets.resolution import get_resolved_settings, resolve_sub_model_settings


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "softmax"},
        {"model": "RESCAL", "negatives": 32},
        {"preset": "best", "model": "ComplEx"},
    ],
)
def test_softmax_presets_learn(synthetic_kg, settings):
    run = ks.train(synthetic_kg, steps=400, progress=False, **settings)
    assert (run.settings.loss, run.model.reciprocal) == ("softmax", True)
    assert run.evaluate().mrr > 0.4  # Untrained: 0.12


@pytest.mark.parametrize(
    ("overrides", "model", "loss", "subsampling"),
    [
        ({}, "ComplEx", "softmax", "none"),
        ({"subsampling": "cbs"}, "ComplEx", "softmax", "cbs"),
        ({"alpha": 0.3}, "ComplEx", "softmax", "mix"),
        ({"model": "ComplEx"}, "ComplEx", "sigmoid", "mix"),
        ({"model": "DistMult", "preset": "best"}, "DistMult", "softmax", "none"),
        ({"model": "HAKE", "preset": "best"}, "HAKE", "sigmoid", "mix"),
        ({"negative_mode": "independent"}, "RotatE", "sigmoid", "mix"),
        ({"loss": "sigmoid"}, "RotatE", "sigmoid", "mix"),
        ({"preset": "paper"}, "RotatE", "sigmoid", "mix"),
    ],
)
def test_presets_select_expected_model_and_loss(overrides, model, loss, subsampling):
    kg = ks.KnowledgeGraph.from_triples([(i, "r", j) for i in range(20) for j in range(i)])
    settings = get_resolved_settings(kg, overrides)
    assert (settings.model, settings.loss, settings.subsampling) == (model, loss, subsampling)
    assert resolve_sub_model_settings(kg, settings).loss == "sigmoid"


@pytest.mark.parametrize(
    ("entities", "neighbours", "relations", "model"),
    [
        (20_000, 2, 3, "RESCAL"),
        (20_000, 2, 50, "RotatE"),
        (20_000, 4, 3, "RotatE"),
        (99, 2, 3, "RotatE"),
    ],
)
def test_default_model_depends_on_sparse_graph_statistics(entities, neighbours, relations, model):
    edges = product(range(entities), range(1, 1 + neighbours))
    kg = ks.KnowledgeGraph.from_triples([(i, i % relations, (i + j) % entities) for i, j in edges])
    assert get_resolved_settings(kg, {}).model == model
    best = get_resolved_settings(kg, {"preset": "best"})
    expected = ("HAKE", "RESCAL") if model == "RESCAL" else (model, "ComplEx")
    assert (best.model, *best.rerank_models) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "RotatE", "relation_prediction": 1}, "ComplEx and DistMult can"),
        ({"model": "RotatE", "negative_mode": "all"}, "shared or independent"),
        ({"loss": "softmax", "negative_mode": "independent"}, "shared or all"),
        ({"model": "RESCAL", "dim": 10**5}, "GB are available"),
    ],
)
def test_invalid_softmax_settings_are_rejected(synthetic_kg, settings, message):
    with pytest.raises(ks.InputError, match=message):
        ks.train(synthetic_kg, **settings)
