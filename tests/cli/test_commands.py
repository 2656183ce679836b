import os
import shutil
import subprocess
import sys

import pytest

from support.data import SMALL_TRAIN_FLAGS, TYPED_TRIPLES, write_rows

SHORT_DEMO_SCRIPT = """
import runpy
from dglke_sub.cli import demo
train, short = demo.train, {"mix": {"steps": 10, "sub_steps": 10}}
demo.train = lambda kg, **options: train(kg, **options | short.get(options["subsampling"], {}))
runpy.run_module("dglke_sub", run_name="__main__")
"""


def run_python(*words, **environment):
    process = subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_demo_reuses_cached_kernels_in_second_process(cli, tmp_path):
    result = cli("demo", "--out", tmp_path / "demo")
    assert list(result["metrics"]) == ["none", "cbs", "mbs", "mix"]
    assert all(metrics["mrr"] > 0.5 for metrics in result["metrics"].values())
    assert cli("evaluate", tmp_path / "demo/mix")["mrr"] == result["metrics"]["mix"]["mrr"]
    (tmp_path / "home").mkdir()
    # The second process continues the directory, and trains MIX again, briefly.
    shutil.rmtree(tmp_path / "demo/mix")
    words = "-c", SHORT_DEMO_SCRIPT, "demo", "--out", str(tmp_path / "demo")
    output = run_python(*words, NUMBA_DEBUG_CACHE="1", HOME=str(tmp_path / "home"))
    assert "synthetic" in output
    assert "data loaded from" in output
    assert "data saved to" not in output
    assert not (tmp_path / "home/.dgl").exists()


def test_help_and_predict_import_only_what_they_need(synthetic_run, tmp_path):
    synthetic_run.save(tmp_path / "run")
    script = "import sys; from dglke_sub.cli.main import *; {}; print(*sys.modules)"
    assert "torch" not in run_python("-c", script.format("build_parser().format_help()")).split()
    head, relation, _ = synthetic_run.kg.get_named_triples()[0]
    words = ["predict", str(tmp_path / "run"), "--head", head, "--relation", relation]
    assert not {"dgl", "numba", "pyarrow"} & set(
        run_python("-c", script.format(f"main({words})")).split()
    )


def test_commands_train_and_predict_from_one_file(cli, tmp_path, capsys):
    from dglke_sub.cli.main import main

    data, run = write_rows(tmp_path / "g.csv", TYPED_TRIPLES, ";"), tmp_path / "run"
    assert cli("inspect", data)["triples"] == 8
    (config := tmp_path / "c.toml").write_text('model = "distmult"\ndim = 5\nbatch-size = 4\n')
    result = cli(
        "train", data, "--out", run, "--config", config, "--dim", 6, "--steps", 9, "--holdout", 0
    )
    assert result["resumed_from_step"] == 0
    assert [result["settings"][name] for name in ("model", "dim", "batch_size")] == [
        "DistMult",
        6,
        4,
    ]
    repeated = cli("train", data, "--out", tmp_path / "again", "--config", run / "run.json")
    assert repeated["settings"] == result["settings"]
    [answer] = cli("predict", run, "--head", "Drug::aspirin", "--relation", "treats")
    assert list(answer) == ["head", "relation", "tail", "score"]
    assert len(cli("predict", run, "--similar", "Drug::aspirin", "-k", 1)) == 1
    assert cli("export", run, "--out", tmp_path / "arrays")["entities"] == 8
    for words, shown in (
        (["inspect", data], "seen once"),
        (["evaluate", run, "--split", "train"], "hits@10"),
    ):
        assert main(list(map(str, words))) == 0
        assert shown in capsys.readouterr().out


def test_weights_command_writes_tsv(cli, tmp_path):
    rows = [("a", "r", "x"), ("=cmd()", "q", "-1"), ("a", "r", "y")]
    data, out = write_rows(tmp_path / "g.tsv", rows), tmp_path / "w.tsv"
    for _ in range(2):
        cli(
            "weights",
            data,
            "--out",
            out,
            "--subsampling",
            "cbs",
            "--variant",
            "uniq",
            "--smoothing",
            0,
        )
    header, *lines = (line.split("\t") for line in out.read_text().splitlines())
    assert header[3:] == [
        "pos_weight_tail",
        "neg_weight_tail",
        "pos_weight_head",
        "neg_weight_head",
    ]
    assert [line[:3] for line in lines] == [
        ["a", "r", "x"],
        ["'=cmd()", "q", "-1"],
        ["a", "r", "y"],
    ]
    assert [float(value) for value in lines[1][3:]] == pytest.approx(
        [3 / (1 + 2**0.5)] * 2 + [1, 1]
    )
    assert "choose another" in cli("weights", data, "--out", data, expect_error=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("inspect nowhere", "no file, no directory"),
        ("inspect .", "no training file"),
        ("inspect data --encoding klingon", "unknown encoding"),
        ("train data --out new --model Nope", "unknown model 'Nope'"),
        ("train data --out new --steps many", "invalid int"),
        ("train data --out new --steps -1", "steps must be"),
        ("train data --out new --config missing.toml", "missing.toml"),
        ("train data --out new --sub-model data", "is not a run"),
        ("evaluate data", "is not a run"),
        ("evaluate run --split other", "unknown split"),
        ("predict run --head Nobody --relation knows", "unknown entity 'Nobody'"),
        ("predict run --head Nobody", "at least two"),
        ("predict run", "give either"),
        ("import data --data data --out new", "no config.json"),
    ],
)
def test_invalid_arguments_give_short_error(
    cli, synthetic_run, synthetic_kg_directory, tmp_path, monkeypatch, words, message
):
    monkeypatch.chdir(tmp_path)
    synthetic_kg_directory.rename("data")
    synthetic_run.save("run")
    error = cli(*words.split(), expect_error=True)
    assert message in error
    assert len(error) < 300
    assert not (tmp_path / "new").exists()


def test_paper_preset_runs_on_any_graph(cli, synthetic_kg_directory, tmp_path):
    result = cli(
        "train",
        synthetic_kg_directory,
        "--out",
        tmp_path / "run",
        "--preset",
        "paper",
        *SMALL_TRAIN_FLAGS,
    )
    assert result["settings"]["negative_mode"] == "independent"
    assert result["valid"]["step"] == 20
