"""benchmarks/run.py on a tiny graph."""

import csv
import importlib
import json
from pathlib import Path

import numpy as np
import pytest

import dglke_sub as ks

from support.data import SMALL_TRAIN_SETTINGS


@pytest.fixture
def run_study(monkeypatch, tmp_path, synthetic_kg_directory):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    (config := tmp_path / "c.json").write_text(
        json.dumps({k: v for k, v in SMALL_TRAIN_SETTINGS.items() if k != "progress"})
    )
    # The name selects the published values.
    data = synthetic_kg_directory.rename(tmp_path / "WN18RR")

    def run_script(*arguments):
        paths = "--out", tmp_path / "study", "--datasets", data, "--config", config
        importlib.import_module("run").main(
            list(map(str, (*paths, "--models", "TransE", *arguments)))
        )
        with (tmp_path / "study/results.csv").open() as file:
            return list(csv.DictReader(file))

    return run_script


def test_grid_writes_tables_and_skips_finished_runs(run_study, tmp_path, monkeypatch):
    rows = run_study("--seeds", 0, 1)
    assert len(rows) == 10
    row = next(row for row in rows if (row["method"], row["variant"]) == ("cbs", "freq"))
    mrrs = [
        100 * ks.load_run(tmp_path / f"study/WN18RR/TransE/cbs-freq-seed{s}").evaluate().mrr
        for s in (0, 1)
    ]
    assert (float(row["mrr"]), float(row["mrr_sd"])) == (
        round(np.mean(mrrs), 1),
        round(np.std(mrrs, ddof=1), 1),
    )
    assert row["mrr_published"] == "23.0"
    assert f"{row['mrr']} ± {row['mrr_sd']} (23.0)" in (tmp_path / "study/results.md").read_text(
        "utf-8"
    )
    assert (tmp_path / "study/results.tex").read_text("utf-8").count(r"\\") == 11
    assert len(list(tmp_path.glob("study/WN18RR/sub_models/[!.]*"))) == 2

    monkeypatch.setattr(ks, "train", None, raising=False)
    assert run_study("--seeds", 0, 1) == rows
    with pytest.raises(SystemExit, match="holds a study"):
        run_study("--preset", "paper")


def test_runs_with_other_settings_are_not_averaged(run_study, tmp_path):
    arguments = "--methods", "mix", "--variants", "freq", "--seeds", 0, 1
    [row] = run_study(*arguments)
    result = json.loads((path := tmp_path / "study/WN18RR/TransE/mix-freq-seed1.json").read_text())
    result["settings"]["alpha"] = 0.07
    path.write_text(json.dumps(result))
    assert [(r["seeds"], r["alpha"]) for r in run_study(*arguments)] == [
        ("1", row["alpha"]),
        ("1", "0.07"),
    ]


def test_grid_uses_tuned_settings(run_study, tmp_path):
    [row] = run_study("--tune", "--methods", "mix", "--variants", "uniq", "--seeds", 0)
    trials = json.loads((tmp_path / "study/.tuning/WN18RR/TransE-uniq/trials.json").read_text())[
        "trials"
    ]
    mix_trials = [trial for trial in trials if trial["mrr"] and "mix" in trial["settings"]]
    best = max(mix_trials, key=lambda trial: trial["mrr"])["settings"]
    assert (row["sub_model"], float(row["alpha"]), float(row["mix"])) == (
        best["sub_model"],
        best["alpha"],
        best["mix"],
    )


def test_another_graph_of_the_same_name_is_rejected(run_study, tmp_path):
    run_study(*(arguments := ("--methods", "none", "--seeds", 0)))
    train = tmp_path / "WN18RR/train.txt"
    train.write_text("".join(train.read_text().splitlines(keepends=True)[1:]))
    with pytest.raises(SystemExit, match="other triples"):
        run_study(*arguments)


def test_a_config_can_name_the_preset(run_study, tmp_path):
    config = tmp_path / "c.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"preset": "best"}))
    assert run_study("--methods", "none", "--seeds", 0)[0]["preset"] == "best"
    assert "under the best preset" in (tmp_path / "study/results.md").read_text("utf-8")
