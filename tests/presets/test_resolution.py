"""The merge of preset, implications, config file and keywords."""

import json
from dataclasses import asdict

import pytest
import torch

import dglke_sub as ks
from dglke_sub.cli.main import main
from dglke_sub.presets.resolution import get_resolved_settings, resolve_sub_model_settings

DENSE_TRIPLES = [(f"n{i}", "r", f"n{j}") for i in range(20) for j in range(i)]


@pytest.fixture(scope="module", params=["dense", "small", "large sparse"])
def kg(request):
    count = 99 if request.param == "small" else 15_000
    ring = [(i, i % 3, (i + j) % count) for i in range(count) for j in (1, 2)]
    return ks.KnowledgeGraph.from_triples(DENSE_TRIPLES if request.param == "dense" else ring)


def assert_restating_changes_nothing(kg, overrides):
    expected = get_resolved_settings(kg, overrides)
    values = asdict(expected)
    assert get_resolved_settings(kg, values) == expected
    if expected.loss == "softmax" and expected.model != "RESCAL" and expected.preset == "fast":
        del values["model"]  # A named model has its own default loss.
    for name, value in values.items():
        restated = {name: value}
        if name == "model":  # A named model has no second stage by default.
            restated["rerank"] = expected.rerank
        assert get_resolved_settings(kg, overrides | restated) == expected, name
    assert get_resolved_settings(kg, overrides | values) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"preset": "best"},
        {"preset": "paper"},
        {"preset": "paper", "model": "DistMult"},
        {"model": "RESCAL"},
        {"model": "ComplEx"},
        {"loss": "softmax", "steps": 20},
        {"negative_mode": "all"},
        {"relation_prediction": 1.0},
        {"gamma": 9.0},
        {"alpha": 0.3},
    ],
    ids=str,
)
def test_restating_resolved_value_changes_nothing(kg, overrides):
    assert_restating_changes_nothing(kg, overrides)


def test_restating_value_of_best_on_sparse_graph_changes_nothing(test_data_directory):
    assert_restating_changes_nothing(
        ks.load(test_data_directory / "data/WN18RR"), {"preset": "best"}
    )


@pytest.mark.parametrize(
    ("flags", "recipe", "expected_lines"),
    [
        ("--gamma 0 --variant freq", "ComplEx softmax none", []),
        (
            "--alpha 0.3 --variant freq",
            "ComplEx softmax mix",
            ["alpha=0.3 implies subsampling=mix."],
        ),
        (
            "--gamma 9 --alpha 0.3",
            "RotatE sigmoid mix",
            ["gamma=9.0 implies model=RotatE, loss=sigmoid, subsampling=mix."],
        ),
        (
            "--model ComplEx",
            "ComplEx sigmoid mix",
            ["model=ComplEx implies loss=sigmoid, subsampling=mix, rerank=False."],
        ),
    ],
)
def test_train_prints_implications(tmp_path, capsys, flags, recipe, expected_lines):
    (data := tmp_path / "g.tsv").write_text("".join("\t".join(t) + "\n" for t in DENSE_TRIPLES))
    words = ["train", str(data), "--out", str(tmp_path / "run"), "--steps", "4", "--json"]
    assert main([*words, *flags.split()]) == 0
    output = capsys.readouterr()
    settings = json.loads(output.out)["settings"]
    assert [settings[name] for name in ("model", "loss", "subsampling")] == recipe.split()
    assert [line for line in output.err.splitlines() if "implies" in line] == expected_lines


def test_history_records_source_of_each_setting(tmp_path):
    kg = ks.KnowledgeGraph.from_triples(DENSE_TRIPLES)
    source_run = ks.train(kg, dim=8, steps=2, rerank=False, progress=False)
    (config := tmp_path / "config.toml").write_text("steps = 9\nalpha = 0.3\n")
    run = ks.train(kg, init_from=source_run, config=config, steps=3, progress=False)
    expected = {
        "seed": (0, "default"),
        "optimizer": ("lean", "preset"),
        "subsampling": ("mix", "implied"),
        "dim": (8, "init_from"),
        "alpha": (0.3, "config"),
        "steps": (3, "keyword"),
    }
    sources = run.history["setting_sources"]
    assert {name: (getattr(run.settings, name), sources[name]) for name in expected} == expected
    assert sources.keys() == asdict(run.settings).keys()


@pytest.mark.parametrize(("preset", "cpu_interval"), [("fast", 1000), ("paper", 2000)])
def test_preset_checkpoints_less_often_on_gpu(monkeypatch, preset, cpu_interval):
    monkeypatch.setattr("dglke_sub.presets.resolution.choose_device", torch.device)
    kg, overrides = ks.KnowledgeGraph.from_triples(DENSE_TRIPLES), {"preset": preset}
    assert get_resolved_settings(kg, overrides | {"device": "cpu"}).checkpoint_every == cpu_interval
    settings = get_resolved_settings(kg, overrides | {"device": "cuda"})
    assert settings.checkpoint_every == 20 * cpu_interval
    assert resolve_sub_model_settings(kg, settings).checkpoint_every == 20 * cpu_interval
    assert (
        get_resolved_settings(kg, {"device": "cuda", "checkpoint_every": 7}).checkpoint_every == 7
    )
