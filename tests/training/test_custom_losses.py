"""Subclasses of `Loss`: training, storage by name, and errors."""

import pytest
import torch
from torch.nn.functional import softplus

import dglke_sub as ks
from dglke_sub.training import losses

from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"subsampling": "cbs", "steps": 4, "gradient_samples": 0}
PLUGIN = """
import dglke_sub as ks

class PluginLoss(ks.Loss):
    def forward(self, positive, negative, mask):
        return ((1 - positive[:, None] + negative).relu() * mask).mean(1) - 10
"""


@pytest.fixture(autouse=True)
def loss_registry(monkeypatch):
    monkeypatch.setattr(losses, "_LOSS_CLASSES", dict(losses._LOSS_CLASSES))
    return losses._LOSS_CLASSES


class TorchSigmoid(ks.Loss):
    options = ("temperature",)

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, positive, negative, mask):
        weights = (self.temperature * negative.detach()).masked_fill(~mask, -1e30).softmax(1) * mask
        return softplus(-positive) / 2, (weights * softplus(negative)).sum(1) / 2


class TorchSoftmax(ks.Loss):
    family = "softmax"

    def forward(self, positive, negative, mask):
        logits = torch.cat([positive[:, None], negative.masked_fill(~mask, -torch.inf)], dim=1)
        return logits.logsumexp(1) - positive


@pytest.mark.parametrize(
    ("loss_class", "options"),
    [
        (TorchSigmoid, {"model": "RotatE", "temperature": 0.3, "variant": "freq"}),
        (TorchSoftmax, {"model": "ComplEx", "precision": "float32", "nearby_negatives": 2}),
    ],
)
def test_torch_loss_trains_like_the_fused_loss(synthetic_kg, monkeypatch, loss_class, options):
    expected = ks.train(synthetic_kg, loss=loss_class.family, **SETTINGS, **options)
    monkeypatch.setattr("dglke_sub.training.step.MAX_SCORES_PER_CHUNK", 500)
    actual = ks.train(synthetic_kg, loss=loss_class, **SETTINGS, **options)
    assert vars(actual.settings) == vars(expected.settings) | {"loss": loss_class.__name__}
    torch.testing.assert_close(
        actual.history["losses"], expected.history["losses"], rtol=1e-4, atol=0
    )
    difference = actual.model.entity_embedding - expected.model.entity_embedding
    assert difference.abs().mean() < 1e-5


def test_run_opens_without_its_loss_class(cli, synthetic_kg_directory, tmp_path, loss_registry):
    plugin_path, run_directory = tmp_path / "plugin_loss.py", tmp_path / "run"
    plugin_path.write_text(PLUGIN)
    command = "train", synthetic_kg_directory, "--loss", "pluginloss", *SMALL_TRAIN_FLAGS
    cli(*command, "--out", run_directory, "--plugin", plugin_path, "--subsampling", "cbs")
    expected = cli("evaluate", run_directory)["mrr"]
    del loss_registry["pluginloss"]
    run = ks.load_run(run_directory)
    assert (run.settings.loss, run.evaluate("test").mrr) == ("PluginLoss", expected)
    assert "unknown loss" in cli(*command, "--out", tmp_path / "other", expect_error=True)


def test_masked_negatives_receive_no_gradient(typed_kg):
    class Unmasked(ks.Loss):
        def forward(self, positive, negative, mask):
            return negative.sum(1)

    batch = ks.EdgeSampler(typed_kg.graph, 8).sample(typed_kg.graph, torch.arange(8))
    scores = torch.zeros(8), torch.zeros(8, 8)
    _, grad_positive, grad_negative = Unmasked().compute_loss_and_gradients(*scores, batch, batch)
    assert not grad_positive.any() and not batch.mask.all()
    assert torch.equal(grad_negative != 0, batch.mask)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "must define forward"),
        ({"forward": lambda self, positive, *_: positive.mean()}, r"shape \(64,\)"),
        ({"forward": lambda self, positive, *_: positive.detach()}, "no gradient"),
        ({"parameters": lambda self: [torch.nn.Parameter(torch.ones(1))]}, "trainable"),
        ({"family": "hinge"}, "family"),
    ],
)
def test_invalid_loss_class_is_rejected(synthetic_kg, members, message):
    with pytest.raises(ks.InputError, match=message):
        ks.train(synthetic_kg, loss=type("Invalid", (ks.Loss,), members), **SETTINGS)


def test_loss_instance_and_built_in_name_are_rejected(synthetic_kg):
    with pytest.raises(ks.InputError, match="a name or a subclass"):
        ks.train(synthetic_kg, loss=TorchSoftmax(), **SETTINGS)
    with pytest.raises(ks.InputError, match="name of a built-in loss"):
        type("Softmax", (ks.Loss,), {})
