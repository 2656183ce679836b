"""Weights that `edge_weight` reads from a column."""

import csv

import pytest
import torch

import dglke_sub as ks

from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS, write_rows

ROWS = [
    (f"e{i % 40}", "pq"[i % 3 % 2], f"e{(i % 40 + 1 + i // 40) % 40}", str(1 + i % 4))
    for i in range(200)
]
SETTINGS = SMALL_TRAIN_SETTINGS | {"steps": 10, "checkpoint_every": 2, "validate_every": 2}


def create_graph(rows):
    return ks.KnowledgeGraph.from_triples(rows, edge_weight=4)


@pytest.mark.parametrize(
    "overrides",
    [
        {"model": "ComplEx", "loss": "sigmoid", "subsampling": "mix", "regularize": "batch"},
        {"model": "ComplEx", "loss": "softmax", "relation_prediction": 1.0},
    ],
)
def test_zero_weight_triples_do_not_affect_training(overrides):
    zero_weight_rows = [(f"e{i}", "p", f"e{i + 20}", "0") for i in range(20)]
    expected = ks.train(create_graph(ROWS), **overrides, **SETTINGS)
    run = ks.train(create_graph(ROWS + zero_weight_rows), **overrides, **SETTINGS)
    assert torch.equal(run.model.entity_embedding, expected.model.entity_embedding)
    unweighted = ks.train(create_graph([(*row[:3], "1") for row in ROWS]), **overrides, **SETTINGS)
    assert not torch.equal(run.model.entity_embedding, unweighted.model.entity_embedding)
    if run.settings.needs_sub_model:
        assert not torch.equal(run.sub_scores, unweighted.sub_scores)


def test_weights_command_multiplies_subsampling_weights(tmp_path, cli):
    def read_weights(rows, *flags):
        data, out = write_rows(tmp_path / "edges.tsv", rows), tmp_path / "weights.csv"
        cli("weights", data, "--out", out, "--subsampling", "cbs", *flags)
        records = list(csv.reader(out.read_text().splitlines()))[1:]
        return torch.tensor([list(map(float, record[3:])) for record in records])

    factors = torch.tensor([[float(row[3])] for row in ROWS])
    expected = read_weights([row[:3] for row in ROWS]) * factors
    actual = read_weights([("e0", "p", "e20", "0"), *ROWS], "--edge-weight", "4")
    torch.testing.assert_close(actual, torch.cat([torch.zeros(1, 4), expected]))


def test_resume_uses_stored_weights_and_refuses_others(tmp_path):
    def interrupt(validation):
        if validation["step"] == 6:
            raise KeyboardInterrupt

    settings = SETTINGS | {"model": "RotatE"}
    with pytest.raises(KeyboardInterrupt):
        ks.train(create_graph(ROWS), out=tmp_path, on_validation=interrupt, **settings)
    with pytest.raises(ks.InputError, match="`edge_weight` differ"):
        ks.train(create_graph([(*row[:3], "2") for row in ROWS]), out=tmp_path, resume=True)
    unweighted_kg = ks.KnowledgeGraph.from_triples([row[:3] for row in ROWS])
    resumed = ks.train(unweighted_kg, out=tmp_path, resume=True, progress=False)
    expected = ks.train(create_graph(ROWS), **settings)
    assert 0 < resumed.resumed_from_step < 10
    assert torch.equal(resumed.model.entity_embedding, expected.model.entity_embedding)
    assert ks.train(create_graph(ROWS[::-1]), out=tmp_path, resume=True).resumed_from_step == 10


def test_study_refuses_changed_weights(tmp_path, cli):
    flags = (
        "--subsampling mbs --alpha 1 --sub-model DistMult --sub-subsampling none --edge-weight 4"
    )
    data = write_rows(tmp_path / "edges.tsv", ROWS)
    words = "tune", data, "--out", tmp_path / "study", *flags.split(), *SMALL_TRAIN_FLAGS
    assert ks.load_run(cli(*words)["run"]).kg.triple_weights["train"].max() == 4
    write_rows(data, [(*row[:3], "2") for row in ROWS])
    assert "another edge_weights_hash" in cli(*words, expect_error=True)
