"""Users' models: parameters in a distance, the two sides of a query, and `options`."""

import pytest
import torch

import dglke_sub as ks
from dglke_sub.kernels import pairwise

from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"subsampling": "none", "steps": 4}


class LearnedMetric(ks.Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.metric = torch.nn.Parameter(torch.ones(self.dim))
        self.unused = torch.nn.Parameter(torch.ones(1))
        self.distance = ks.Distance(lambda q, c: ((q - c) * self.metric).norm(dim=-1))

    def query(self, anchor, relation, side):
        return anchor + relation if side == ks.TAIL else anchor - relation


class SideIgnoring(ks.Model):
    distance = ks.L1

    def query(self, anchor, relation, side):
        return anchor + relation


@pytest.mark.parametrize("negative_mode", ["shared", "independent"])
def test_distance_parameter_gets_the_gradient_of_plain_torch(typed_kg, monkeypatch, negative_mode):
    monkeypatch.setattr(pairwise, "_CHUNK_ELEMENTS", 16)
    model = LearnedMetric(typed_kg.relations, 4, typed_kg.entities)
    batch = ks.EdgeSampler(typed_kg.graph, 6, negative_mode).sample(None, torch.arange(3))
    positive, negative = model(batch, model.entity_embedding * 1)
    actual = torch.autograd.grad(
        positive.sum() + negative.square().sum(), [*model.parameters()], allow_unused=True
    )

    rows = model.entity_embedding
    queries = model.build_queries(rows[batch.anchors], batch.relations, batch.side)
    positive = model.gamma - model.distance.function(queries, rows[batch.answers])
    candidates = rows[batch.pools.get_ids_per_query()]
    negative = model.gamma - model.distance.function(queries[:, None], candidates)
    expected = torch.autograd.grad(
        positive.sum() + negative.square().sum(), [*model.parameters()], allow_unused=True
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("gradient_samples", [0, 2])
def test_distance_parameter_trains_and_is_stored(synthetic_kg, tmp_path, gradient_samples):
    settings = SETTINGS | {"gradient_samples": gradient_samples, "out": tmp_path}
    model = ks.train(synthetic_kg, LearnedMetric, **settings).model
    assert (model.metric != 1).all()
    assert model.unused == 1
    assert torch.equal(ks.load_run(tmp_path, "cpu").model.metric, model.metric.cpu())


@pytest.mark.parametrize(
    ("model_class", "reciprocal", "expects_warning"),
    [(SideIgnoring, False, True), (SideIgnoring, True, False), (LearnedMetric, False, False)],
)
def test_sides_that_disagree_are_reported(
    synthetic_kg, caplog, model_class, reciprocal, expects_warning
):
    ks.train(synthetic_kg, model_class, reciprocal=reciprocal, **SETTINGS)
    assert ("scores the same triple differently" in caplog.text) == expects_warning


@pytest.mark.parametrize("base_class", [ks.Model, ks.Loss])
def test_option_that_is_no_setting_is_refused_at_definition(base_class):
    with pytest.raises(ks.InputError, match=r"Scaled.options .* class attribute .*margin = "):
        type("Scaled", (base_class,), {"options": ("margin",)})
    with pytest.raises(ks.InputError, match="must be a tuple"):
        type("Scaled", (base_class,), {"options": "temperature"})
