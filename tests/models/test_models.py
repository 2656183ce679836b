"""One contract for every model, against the documented formulas."""

import json

import numpy as np
import pytest
import torch

import dglke_sub as ks

from support.data import MODEL_NAMES, SMALL_TRAIN_SETTINGS
from support.reference_scores import compute_reference_scores


@pytest.fixture(scope="module", params=[*MODEL_NAMES, "RESCAL"])
def run(request, synthetic_kg):
    run = ks.train(
        synthetic_kg,
        request.param.lower(),
        loss="sigmoid",
        subsampling="none",
        **SMALL_TRAIN_SETTINGS,
    )
    # Wide enough to reach both of HAKE's clips.
    run.model.relation_embedding.data.normal_(generator=torch.Generator().manual_seed(0))
    return run


def test_exported_arrays_reproduce_scores(run, tmp_path):
    run.export(tmp_path / "out")
    entities, relations = (
        dict(
            zip(
                json.loads((tmp_path / f"out/{table}.json").read_text()),
                np.load(tmp_path / f"out/{table}.npy"),
                strict=True,
            )
        )
        for table in ("entities", "relations")
    )
    constants, triples = (
        json.loads((tmp_path / "out/model.json").read_text()),
        run.kg.get_named_triples("test"),
    )
    expected = [
        compute_reference_scores(entities[h], relations[r], entities[t], **constants)
        for h, r, t in triples
    ]
    np.testing.assert_allclose(run.score(triples), expected, atol=1e-4)


@pytest.mark.parametrize("mode", ["shared", "independent"])
def test_every_path_and_side_gives_one_score(run, mode):
    model, table = run.model, run.model.entity_embedding
    sampler = ks.EdgeSampler(run.kg.graph, negatives=7, mode=mode, nearby_negatives=2)
    for side in (ks.TAIL, ks.HEAD):
        batch = sampler.sample_step_batch(np.arange(0, len(run.kg.train), 31), side)
        triples = batch.get_triples(torch.cat([batch.answers[:, None], batch.negatives], dim=1))
        unfused = model.score_embeddings(
            table[triples[..., 0]], triples[..., 1], table[triples[..., 2]]
        )
        positive, negative = model(batch)
        fused = torch.cat([positive[:, None], negative], dim=1)
        torch.testing.assert_close(fused, unfused, atol=1e-4, rtol=1e-4)
        gradients = (
            torch.autograd.grad(s.sum(), list(model.parameters())) for s in (fused, unfused)
        )
        for actual, expected in zip(*gradients, strict=True):
            torch.testing.assert_close(
                actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max())
            )
        positives = batch.get_triples().numpy()
        torch.testing.assert_close(
            run.scorer.score_triples(positives, side), unfused[:, 0], atol=1e-4, rtol=1e-4
        )
        for rows, candidates, scores in run.scorer.score_candidates(positives, side):
            ranked = scores[
                np.arange(len(rows)), candidates.searchsorted(batch.answers.numpy()[rows])
            ]
            torch.testing.assert_close(ranked, unfused[rows, 0], atol=1e-4, rtol=1e-4)


def test_model_is_a_dgl_message_function(run):
    g, etype = run.add_embeddings(run.kg.graph.local_var()), ("person", "works_at", "firm")
    g.apply_edges(run.model.edge_score(etype), etype=etype)
    expected = run.score(
        [triple for triple in run.kg.get_named_triples() if triple[1] == "works_at"]
    )
    np.testing.assert_allclose(g.edges[etype].data["score"].detach(), expected, atol=1e-5)


def test_scores_match_expected_values():
    one = torch.tensor([0])
    transe = ks.TransE(["r"], dim=2, gamma=5)
    transe.relation_embedding.data = torch.tensor([[1.0, -1.0]])
    assert (
        transe.score_embeddings(torch.tensor([[1.0, 2.0]]), one, torch.tensor([[0.0, 4.0]])).item()
        == 0
    )
    rotate = ks.RotatE(["r"], dim=1, gamma=6)
    rotate.relation_embedding.data.fill_(rotate.rho / 2)  # A quarter turn takes 3 to 3i.
    score = rotate.score_embeddings(torch.tensor([[3.0, 0.0]]), one, torch.tensor([[4.0, 0.0]]))
    assert score.item() == pytest.approx(6 - 5)


def test_dropout_is_seeded_and_off_outside_training(synthetic_kg):
    class Noisy(ks.TransE):
        def query(self, anchor, relation, side):
            return torch.nn.functional.dropout(anchor, training=self.training) + relation

    first, second = (
        ks.train(synthetic_kg, Noisy, subsampling="none", **SMALL_TRAIN_SETTINGS) for _ in range(2)
    )
    assert first.evaluate().mrr == first.evaluate().mrr == second.evaluate().mrr


def test_custom_distance_trains_saves_and_ranks(synthetic_kg, tmp_path):
    class Euclid(ks.TransE):
        distance = ks.Distance(lambda queries, candidates: (queries - candidates).norm(dim=-1))

    run = ks.train(
        synthetic_kg,
        Euclid,
        subsampling="cbs",
        out=tmp_path / "run",
        **SMALL_TRAIN_SETTINGS | {"steps": 300, "gamma": 1, "lr": 0.03},
    )
    assert run.evaluate().mrr > 0.3
    assert ks.load_run(tmp_path / "run").evaluate().mrr == run.evaluate().mrr


@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("relation_form", "transform_relations"),
        ("fold", "build_indexed_queries"),
        ("finish", "convert_to_scores"),
        ("vectors", "get_similarity_vectors"),
        ("relation_rate", "relation_lr_scale"),
    ],
)
def test_override_of_renamed_member_is_rejected(old_name, new_name):
    members = {old_name: getattr(ks.Model, new_name)}
    for bases, namespace in (((), members), ((type("Mixin", (), members),), {})):
        with pytest.raises(TypeError, match=f"Model.{old_name} is now Model.{new_name}"):
            type("Outdated", (*bases, ks.TransE), namespace)
