import copy
import math

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.kernels.pairwise import Pools
from dglke_sub.presets.resolution import get_resolved_settings
from dglke_sub.runs.model_factory import create_model
from dglke_sub.training.step import Step

from support.assertions import have_equal_parameters
from support.data import MODEL_NAMES, SMALL_TRAIN_SETTINGS


def test_sigmoid_loss_matches_expected_value():
    ids, mask = torch.zeros(2).long(), torch.tensor([[True, True, False], [True, False, False]])
    weights = torch.tensor([3.0, 1.0]), torch.tensor([1.0, 1.0])
    batch = ks.Batch(0, ids, ids, ids, ids, Pools(mask.long()), mask, *weights)
    log_3 = math.log(3)
    positive, negative = torch.tensor([0, -log_3]), torch.tensor([[0, log_3, 9], [0, 9, 9]])
    positives = 0.75 * math.log(2) + 0.25 * math.log(4)
    for temperature, hard_weight in ((1, 0.75), (0, 0.5)):
        negatives = ((1 - hard_weight) * math.log(2) + hard_weight * math.log(4) + math.log(2)) / 2
        loss = ks.sigmoid_loss(positive, negative, batch, temperature)
        assert loss.item() == pytest.approx((positives + negatives) / 2)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_paper_steps_equal_autograd_with_torchs_adam(synthetic_kg, name):
    overrides = {
        "model": name,
        "preset": "paper",
        "dim": 17,
        "steps": 6,
        "gamma": 6.0,
        "lr": 1e-3,
        "regularization": 1e-4,
    }
    settings = get_resolved_settings(synthetic_kg, overrides)
    model = create_model(synthetic_kg, settings)
    reference, step = copy.deepcopy(model), Step(model, settings)
    ks.add_weights(g := synthetic_kg.graph.local_var(), "cbs")
    sampler, table = ks.EdgeSampler(g, 9, "independent"), reference.entity_embedding
    for step_index in range(6):
        if step_index % 3 == 0:  # Halfway, the rate drops tenfold and Adam restarts.
            adam = torch.optim.Adam(reference.parameters(), lr=1e-4 if step_index else 1e-3)
        batch = sampler.sample_step_batch(
            np.arange(step_index, len(synthetic_kg.train), 20), step_index
        )
        positives, negatives = batch.get_triples(), batch.get_triples(batch.negatives)
        s, s_j = (
            reference.score_embeddings(table[x[..., 0]], x[..., 1], table[x[..., 2]])
            for x in (positives, negatives)
        )
        a, b, log_sigmoid = batch.pos_weight, batch.neg_weight, torch.nn.functional.logsigmoid
        per_example = (s_j.detach().softmax(1) * log_sigmoid(-s_j)).sum(1) * batch.mask[:, 0]
        loss = -((a * log_sigmoid(s)).sum() / a.sum() + (b * per_example).sum() / b.sum()) / 2
        loss = loss + 1e-4 * (
            table.abs().pow(3).sum() + reference.relation_embedding.abs().pow(3).sum()
        )
        adam.zero_grad()
        loss.backward()
        adam.step()
        assert step(batch, step_index).item() == pytest.approx(loss.item(), rel=1e-4)
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert (actual - expected).abs().mean() < 1e-6


@pytest.mark.parametrize("optimizer", ["rows", "lean"])
def test_inactive_rows_are_unchanged(synthetic_kg, optimizer):
    settings = ks.Settings(optimizer=optimizer, regularization=0.1, dim=4)
    model = create_model(synthetic_kg, settings)
    before = model.entity_embedding.detach().clone()
    batch = ks.EdgeSampler(synthetic_kg.graph, 3).sample_step_batch(np.array([500, 900]), 0)
    Step(model, settings)(batch, 0)
    changed = set((model.entity_embedding != before).any(1).nonzero().flatten().tolist())
    positives = {*batch.anchors.tolist(), *batch.answers.tolist()}
    assert positives <= changed <= positives | set(batch.negatives.flatten().tolist())


@pytest.mark.parametrize(
    "options", [{}, {"negative_mode": "independent", "optimizer": "dense"}, {"optimizer": "rows"}]
)
def test_training_is_deterministic_for_a_seed(synthetic_kg, options):
    first, repeated, other = (
        ks.train(synthetic_kg, seed=seed, **SMALL_TRAIN_SETTINGS, **options) for seed in (1, 1, 2)
    )
    assert have_equal_parameters(first, repeated)
    assert not have_equal_parameters(first, other)


def test_training_preserves_global_state(synthetic_kg):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    kg = ks.KnowledgeGraph.from_triples(
        synthetic_kg.get_named_triples(), synthetic_kg.get_named_triples("valid")
    )
    ks.train(kg, threads=2 if threads == 1 else 1, **SMALL_TRAIN_SETTINGS | {"steps": 2})
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
    assert not kg.graph.edges["knows"].data


@pytest.mark.parametrize("on_disk", [False, True])
def test_validation_keeps_the_best_model(synthetic_kg, tmp_path, on_disk):
    run = ks.train(
        synthetic_kg,
        subsampling="none",
        out=tmp_path if on_disk else None,
        **SMALL_TRAIN_SETTINGS | {"steps": 40, "lr": 1.0, "validate_every": 2},
    )
    best = max(run.history["validations"], key=lambda entry: entry["mrr"])
    assert run.history["best_step"] == best["step"] < 40
    assert run.evaluate("valid").mrr == best["mrr"]
    assert (
        ks.train(synthetic_kg, validate_every=0, **SMALL_TRAIN_SETTINGS).history["best_step"] == 20
    )
