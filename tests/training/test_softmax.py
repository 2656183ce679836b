"""The softmax loss, relation prediction and the regularizers, against plain torch."""

import copy
import json
import math

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.kernels import TORCH_BACKEND
from dglke_sub.kernels.pairwise import Pools
from dglke_sub.presets.resolution import get_resolved_settings
from dglke_sub.runs.model_factory import create_model
from dglke_sub.training import step as step_module

from support.assertions import assert_close_scaled
from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS, TYPED_TRIPLES


def test_softmax_loss_matches_expected_value():
    ids, mask = torch.zeros(2).long(), torch.tensor([[True, True, False], [False] * 3])
    pools = Pools(torch.zeros(1, 3).long(), ids, log_weights=torch.tensor([[2.0, 1, 1]]).log())
    batch = ks.Batch(0, ids, ids, ids, ids, pools, mask, torch.tensor([3.0, 1.0]), torch.rand(2))
    negative = torch.tensor([[0, math.log(5), 9], [9, 9, 9]], requires_grad=True)
    loss = ks.softmax_loss(torch.zeros(2), negative, batch)
    assert loss.item() == pytest.approx(0.75 * math.log(1 + 2 + 5))
    loss.backward()
    assert_close_scaled(negative.grad, 0.75 * torch.tensor([[2 / 8, 5 / 8, 0], [0, 0, 0]]))


def compute_reference_loss(model, kg, batch, settings):
    """The loss over all candidates of the relation's node types."""
    table, relations, side = model.entity_embedding, batch.relations, batch.side
    anchors, answers = table[batch.anchors], table[batch.answers]
    scores = model.build_queries(anchors, relations, side) @ table.T
    candidates = kg.schema.candidate_sets[side]
    is_candidate = torch.zeros(scores.shape, dtype=torch.bool)
    for i, relation in enumerate(relations):
        is_candidate[i, candidates.get_members(candidates.candidate_set_index[relation])] = True
    entropy = torch.nn.CrossEntropyLoss(reduction="none")
    losses = entropy(scores.masked_fill(~is_candidate, -torch.inf), batch.answers)

    relation_ids = relations + side * kg.num_relations * settings.reciprocal
    if settings.relation_prediction:
        sides = (0, 1) if settings.reciprocal else (side,)
        relation_scores = [
            (model.build_queries(anchors, torch.full_like(relation_ids, r), s) * answers).sum(1)
            for s in sides
            for r in range(kg.num_relations)
        ]
        losses = losses + settings.relation_prediction * entropy(
            torch.stack(relation_scores, 1), relation_ids
        )
    if settings.regularize == "n3":
        rows = anchors, model.relation_embedding[relation_ids], answers
        penalty = sum(x.view(len(x), -1, model.dim).norm(dim=1).pow(3).sum(1) for x in rows)
    else:
        rows = anchors, model.build_queries(anchors, relations, side), answers
        penalty = sum(x.square().sum(1) for x in rows)
    return (losses + settings.regularization * penalty) @ batch.pos_weight / batch.pos_weight.sum()


@pytest.mark.parametrize("use_numba", [True, False])
@pytest.mark.parametrize(
    "overrides",
    [
        {"model": "ComplEx", "regularize": "n3", "relation_prediction": 2.0},
        {"model": "ComplEx", "regularize": "dura", "relation_prediction": 1.0, "reciprocal": False},
        {"model": "DistMult", "regularize": "n3", "relation_prediction": 0.5},
        {"model": "RESCAL", "regularize": "dura"},
        {"model": "RESCAL", "regularize": "dura", "reciprocal": False},
    ],
)
def test_steps_equal_autograd_with_torchs_adam(synthetic_kg, monkeypatch, overrides, use_numba):
    if not use_numba:
        monkeypatch.setattr("dglke_sub.kernels._load_backend", lambda _: TORCH_BACKEND)
    monkeypatch.setattr(step_module, "MAX_SCORES_PER_CHUNK", 3000)
    exact_settings = {
        "loss": "softmax",
        "optimizer": "dense",
        "precision": "float32",
        "gradient_samples": 0,
    }
    settings = get_resolved_settings(
        synthetic_kg, exact_settings | {"dim": 17, "gamma": 6.0, "lr": 1e-3} | overrides
    )
    model = create_model(synthetic_kg, settings)
    reference, step = copy.deepcopy(model), step_module.Step(model, settings)
    groups = [{"params": [p]} for p in reference.parameters()]
    groups[1]["lr"] = 1e-3 * model.relation_lr_scale
    adam = torch.optim.Adam(groups, lr=1e-3)
    ks.add_weights(g := synthetic_kg.graph.local_var(), "cbs")
    sampler = ks.EdgeSampler(g, mode="all", loss="softmax")
    for step_index in range(4):
        batch = sampler.sample_step_batch(
            np.arange(step_index, len(synthetic_kg.train), 20), step_index
        )
        adam.zero_grad()
        (loss := compute_reference_loss(reference, synthetic_kg, batch, settings)).backward()
        adam.step()
        assert step(batch, step_index).item() == pytest.approx(loss.item(), rel=1e-4)
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert (actual - expected).abs().mean() < 1e-6


def test_heads_are_predicted_by_the_exported_reciprocal_rows(
    cli, synthetic_kg, synthetic_kg_directory, tmp_path
):
    run, export_directory = tmp_path / "run", tmp_path / "out"
    flags = "--preset", "best", "--model", "distmult", *SMALL_TRAIN_FLAGS
    cli("train", synthetic_kg_directory, "--out", run, *flags)
    cli("export", run, "--out", export_directory)

    def get_embedding(prefix, name):
        names = json.loads((export_directory / f"{prefix}.json").read_text())
        return np.load(export_directory / f"{prefix}.npy")[names.index(name)]

    head, relation, tail = synthetic_kg.get_named_triples()[0]
    for flag, name, prefix in (("--head", head, ""), ("--tail", tail, "reciprocal_")):
        [best] = cli("predict", run, flag, name, "--relation", relation, "-k", 1)
        pair = get_embedding("entities", best["head"]) * get_embedding("entities", best["tail"])
        assert best["score"] == pytest.approx(
            pair @ get_embedding(f"{prefix}relations", relation), abs=1e-5
        )


def test_warm_start_keeps_reciprocal_embeddings():
    source_run = ks.train(
        ks.KnowledgeGraph.from_triples(TYPED_TRIPLES), "RESCAL", holdout=0, **SMALL_TRAIN_SETTINGS
    )
    extended_kg = ks.KnowledgeGraph.from_triples(
        [("Gene::new", "blocks", "Gene::INSR"), *TYPED_TRIPLES]
    )
    run = ks.train(extended_kg, init_from=source_run, lr=1e-12, steps=1, holdout=0, progress=False)
    query = {"relation": "treats", "tail": "Disease::fever", "include_known": True}
    assert run.settings.loss == "softmax"
    scores = (
        [answer.score for answer in candidate_run.predict(**query)]
        for candidate_run in (run, source_run)
    )
    assert next(scores) == pytest.approx(next(scores), abs=1e-6)
