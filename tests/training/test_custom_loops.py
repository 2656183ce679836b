"""The sampler, the losses and `train` inside a user's torch and DGL code."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

import dglke_sub as ks

from support.data import SMALL_TRAIN_SETTINGS


def test_data_loader_workers_sample_different_negatives(synthetic_kg, monkeypatch):
    negatives = []
    for worker_id in range(3):  # torch seeds its workers with consecutive integers.
        worker = SimpleNamespace(id=worker_id, seed=1234 + worker_id)
        monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda worker=worker: worker)
        sampler = ks.EdgeSampler(synthetic_kg.graph, 32, "independent")
        batches = [sampler.sample(synthetic_kg.graph, torch.arange(8)) for _ in range(4)]
        assert sorted(batch.side for batch in batches[:2]) == [ks.TAIL, ks.HEAD]
        negatives += [batch.negatives for batch in batches]
    assert not any(torch.equal(*pair) for pair in itertools.combinations(negatives, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("loss", ["sigmoid", "softmax"])
def test_losses_keep_float32_precision_under_autocast(synthetic_kg, dtype, loss):
    batch = ks.EdgeSampler(synthetic_kg.graph, 64, loss=loss).sample(
        synthetic_kg.graph, torch.arange(200)
    )
    generator, results = torch.Generator().manual_seed(0), []
    scores = (20 * torch.randn(200, 65, generator=generator)).to(dtype)
    for context, inputs in (
        (torch.autocast("cpu", dtype), scores),
        (nullcontext(), scores.float()),
    ):
        inputs = inputs.clone().requires_grad_()
        with context:
            value = getattr(ks, f"{loss}_loss")(inputs[:, 0], inputs[:, 1:], batch)
        results.append((value, torch.autograd.grad(value, inputs)[0].to(dtype)))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("model_class", [ks.RotatE, ks.ComplEx, ks.RESCAL])
def test_half_precision_encoder_output_is_scored_in_float32(synthetic_kg, model_class):
    torch.manual_seed(0)
    model = model_class(synthetic_kg.relations, 16)
    batch = ks.EdgeSampler(synthetic_kg.graph, 8).sample(synthetic_kg.graph, torch.arange(50))
    encoder = torch.nn.Linear(4, 16 * model.entity_parts)
    with torch.autocast("cpu", torch.float16):
        rows = 300 * encoder(torch.randn(synthetic_kg.num_entities, 4))
        loss = ks.sigmoid_loss(*model(batch, rows), batch)
    loss.backward()
    assert encoder.weight.grad.isfinite().all()
    expected = ks.sigmoid_loss(*model(batch, rows.float()), batch)
    assert loss.item() == pytest.approx(expected.item(), rel=2e-3)


@pytest.mark.parametrize(
    "create_context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_train_ignores_the_callers_autograd_and_autocast_modes(synthetic_kg, create_context):
    expected = ks.train(synthetic_kg, "RESCAL", **SMALL_TRAIN_SETTINGS)
    with create_context():
        actual = ks.train(synthetic_kg, "RESCAL", **SMALL_TRAIN_SETTINGS)
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict())
