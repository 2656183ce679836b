import json

import numpy as np
import pytest
import torch

import dglke_sub as ks

from support.data import write_rows


@pytest.fixture
def dglke_output(tmp_path):
    """Three entities and two relations of width 4, in DGL-KE's files."""
    write_rows(tmp_path / "data/train.txt", [("a", "p", "b"), ("b", "q", "c")])
    write_rows(tmp_path / "data/entities.tsv", [("0", "c"), ("1", "a"), ("2", "b")])
    write_rows(tmp_path / "data/relations.tsv", [("0", "q"), ("1", "p")])
    (tmp_path / "ckpt").mkdir()

    def write(config, relation_width=4):
        name, rng = config.get("model") or config["model_name"], np.random.default_rng(0)
        tables = {
            "entity": rng.normal(size=(3, 4)),
            "relation": rng.normal(size=(2, relation_width)),
        }
        for table_name, table in tables.items():
            np.save(tmp_path / f"ckpt/mine_{name}_{table_name}.npy", table.astype(np.float32))
        (tmp_path / "ckpt/config.json").write_text(json.dumps(config | {"gamma": 12.0}))
        return tables["entity"][1], tables["relation"][1], tables["entity"][2]

    return write


@pytest.mark.parametrize(
    ("config", "model", "width"),
    [
        ({"model": "TransE_l1", "emb_size": 4}, "TransE", 4),
        ({"model": "ComplEx", "emb_size": 4}, "ComplEx", 4),
        ({"model_name": "DistMult", "hidden_dim": 4}, "DistMult", 4),
        ({"model_name": "RotatE", "hidden_dim": 2}, "RotatE", 2),
    ],
)
def test_import_from_dglke(dglke_output, tmp_path, config, model, width):
    from support.reference_scores import compute_reference_scores

    expected = compute_reference_scores(
        *dglke_output(config, width), model, gamma=12, rho=14 / width
    )
    ks.import_run(tmp_path / "ckpt", tmp_path / "data").save(tmp_path / "run")
    assert ks.load_run(tmp_path / "run").score([("a", "p", "b")]) == pytest.approx(
        [expected], abs=1e-5
    )


@pytest.mark.parametrize("model", ["TransE", "TransE_l2", "TransR", "RESCAL"])
def test_other_dglke_models_are_refused_by_name(dglke_output, tmp_path, model):
    dglke_output({"model": model, "emb_size": 4})
    with pytest.raises(ks.InputError, match=f"cannot import the model {model}"):
        ks.import_run(tmp_path / "ckpt", tmp_path / "data")


def test_import_from_the_papers_code(dglke_output, tmp_path):
    h, r, t = dglke_output({"model": "TransE", "hidden_dim": 4})
    state = {
        f"{k}_embedding": torch.tensor(np.load(tmp_path / f"ckpt/mine_TransE_{k}.npy"))
        for k in ("entity", "relation")
    }
    torch.save({"model_state_dict": state}, tmp_path / "ckpt/checkpoint")
    run = ks.import_run(tmp_path / "ckpt", tmp_path / "data")
    assert run.score([("a", "p", "b")]) == pytest.approx([12 - np.abs(h + r - t).sum()], abs=1e-5)
    write_rows(tmp_path / "data/relations.tsv", [("0", "q"), ("1", "p"), ("2", "extra")])
    with pytest.raises(ks.InputError, match="is it other data"):
        ks.import_run(tmp_path / "ckpt", tmp_path / "data")
    (tmp_path / "ckpt/checkpoint").write_bytes(b"junk")
    with pytest.raises(ks.InputError, match="truncated or damaged"):
        ks.import_run(tmp_path / "ckpt", tmp_path / "data")
