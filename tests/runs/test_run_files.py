"""Stored files under damage, mix-ups, overwriting, umasks and closed pipes."""

import csv
import errno
import io
import os
import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch

import dglke_sub as ks
from dglke_sub.runs.weights_file import write_weights
from dglke_sub.runtime.process_group import DistributedContext

from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SETTINGS = SMALL_TRAIN_SETTINGS | {
    "model": "RotatE",
    "sub_steps": 2,
    "checkpoint_every": 5,
    "validate_every": 5,
}
FINISHED_FILES = ["model.safetensors", "triples.safetensors", "sub_scores.safetensors"]


def interrupt_at_step_10(validation):
    if validation["step"] == 10:
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def run_directories(tmp_path_factory):
    """Two finished and two unfinished runs. All their files have equal shapes."""
    root = tmp_path_factory.mktemp("runs")
    for seed in (0, 1):
        rows = [(f"{seed}-{i}", "r", f"{seed}-{(i * (3 + 4 * seed) + 1) % 40}") for i in range(40)]
        kg = ks.KnowledgeGraph.from_triples(rows[2:], rows[:1], rows[1:2])
        run = ks.train(kg, out=root / f"finished{seed}", seed=seed, **SETTINGS)
        with pytest.raises(KeyboardInterrupt):
            out = root / f"unfinished{seed}"
            ks.train(kg, out=out, init_from=run, on_validation=interrupt_at_step_10, **SETTINGS)
    return root


@pytest.fixture
def runs(run_directories, tmp_path):
    return shutil.copytree(run_directories, tmp_path / "runs")


@pytest.fixture
def aligner(tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.chdir(STORED_DIRECTORY)
    return ks.load_aligner(STORED_DIRECTORY / "version_2/aligner", "cpu")


def zero_tail(path, byte_count=64):
    with path.open("rb+") as file:
        file.seek(-byte_count, os.SEEK_END)
        file.write(bytes(byte_count))


@pytest.mark.parametrize("name", [*FINISHED_FILES, "names.json", "history.json", "run.json"])
def test_file_of_another_run_is_refused(runs, name):
    shutil.copy(runs / "finished1" / name, runs / "finished0")
    with pytest.raises(ks.InputError, match="from another run") as error:
        ks.load_run(runs / "finished0")
    assert name in str(error.value)


@pytest.mark.parametrize("name", FINISHED_FILES)
def test_zeroed_tail_is_refused(runs, name):
    zero_tail(runs / "finished0" / name)
    with pytest.raises(ks.InputError, match=f"{name} is truncated or damaged"):
        ks.load_run(runs / "finished0")


@pytest.mark.parametrize("fault", ["replaced", "zeroed"])
@pytest.mark.parametrize("stem", ["checkpoint", "start"])
def test_resume_refuses_a_bad_file(runs, stem, fault):
    kg, name = ks.load_run(runs / "finished0").kg, f"{stem}.safetensors"
    if fault == "replaced":
        shutil.copy(runs / "unfinished1" / name, runs / "unfinished0")
    else:
        zero_tail(runs / "unfinished0" / name)
    with pytest.raises(ks.InputError, match=name):
        ks.train(kg, out=runs / "unfinished0", resume=True, progress=False)


def test_resume_refuses_the_sub_model_of_another_graph(runs):
    shutil.copytree(
        runs / "finished1/sub_model", runs / "unfinished0/sub_model", dirs_exist_ok=True
    )
    kg = ks.load_run(runs / "finished0").kg
    with pytest.raises(ks.InputError, match=r"sub_model.*from another run"):
        ks.train(kg, out=runs / "unfinished0", resume=True, progress=False)


def test_model_of_an_older_format_version_is_refused(tmp_path):
    source = STORED_DIRECTORY / "version_2/softmax_run"
    ks.load_run(source).save(tmp_path)
    shutil.copy(source / "model.safetensors", tmp_path)
    with pytest.raises(ks.InputError, match="from another run"):
        ks.load_run(tmp_path)


@pytest.mark.parametrize("stem", ["aligner", "triple_scores", "triples"])
def test_damaged_aligner_is_refused(aligner, tmp_path, stem):
    aligner.save(tmp_path / "aligner")
    zero_tail(tmp_path / f"aligner/{stem}.safetensors")
    with pytest.raises(ks.InputError, match=f"{stem}.safetensors is truncated or damaged"):
        ks.load_aligner(tmp_path / "aligner")


@pytest.mark.parametrize("worker_count", [1, 2])
@pytest.mark.parametrize("state", ["finished", "unfinished"])
def test_loaded_run_is_independent_of_its_files(runs, monkeypatch, state, worker_count):
    workers = DistributedContext(0, worker_count)
    monkeypatch.setattr("dglke_sub.runs.loading.get_distributed_context", lambda: workers)
    run = ks.load_run(runs / f"{state}0", "cpu")
    expected = run.score(run.kg.get_named_triples()), run.sub_scores.tolist()
    for path in (runs / f"{state}0").glob("*.safetensors"):
        zero_tail(path, path.stat().st_size)
    assert (run.score(run.kg.get_named_triples()), run.sub_scores.tolist()) == expected


def test_loaded_aligner_is_independent_of_its_files(aligner, tmp_path):
    aligner.save(tmp_path / "aligner")
    loaded = ks.load_aligner(tmp_path / "aligner", "cpu")
    for path in tmp_path.glob("aligner/*.safetensors"):
        zero_tail(path, path.stat().st_size)
    assert torch.equal(loaded.scores, aligner.scores)
    assert loaded.relations("a 1", "b 2") == aligner.relations("a 1", "b 2")


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
def test_files_follow_the_umask(synthetic_kg, aligner, tmp_path, umask):
    aligner.settings = replace(aligner.settings, fine_tune=True)  # This saves the encoder too.
    previous_umask = os.umask(umask)
    try:
        ks.train(synthetic_kg, out=tmp_path / "run", **SETTINGS).export(tmp_path / "export")
        aligner.save(tmp_path / "aligner")
    finally:
        os.umask(previous_umask)
    paths = list(tmp_path.rglob("[!.]*"))
    assert tmp_path / "aligner/encoder/model.safetensors" in paths
    for path in paths:
        expected_mode = (0o777 if path.is_dir() else 0o666) & ~umask
        assert stat.S_IMODE(path.stat().st_mode) == expected_mode, path


@pytest.mark.parametrize("writer", ["export", "aligner"])
def test_existing_empty_directory_is_kept(synthetic_run, aligner, tmp_path, monkeypatch, writer):
    tmp_path.chmod(0o2750)
    before = tmp_path.stat()
    monkeypatch.chdir(tmp_path)
    (synthetic_run.export if writer == "export" else aligner.save)(".")
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)
    assert {"model.json", "aligner.json"} & set(os.listdir())
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("method", ["export", "save"])
def test_root_of_a_new_file_system_counts_as_empty(synthetic_run, tmp_path, method):
    (tmp_path / "lost+found").mkdir()
    getattr(synthetic_run, method)(tmp_path)
    assert list(tmp_path.glob("model.*")) and (tmp_path / "lost+found").is_dir()


def test_failed_export_leaves_the_directory_empty(synthetic_run, tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr("pyarrow.parquet.write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        synthetic_run.export(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("suffix", "delimiter"), [("tsv", "\t"), ("csv", ",")])
def test_weights_file_round_trips_names_and_escapes_formulas(tmp_path, suffix, delimiter):
    safe_names = [
        '"quoted',
        'a "b" c',
        '5"',
        '"=x"',
        "tab\tand\nline",
        "-1",
        "+2.5e3",
        "-",
        "(+)-x",
    ]
    formulas = ["=1+1", "+A1", "-A1", "-1+A1", "+1-555-0100", "@x", "- 2", '=a"b', "'=1+1"]
    names = [*safe_names, "a,b", *formulas]
    kg = ks.KnowledgeGraph.from_triples([(name, "r", "x") for name in names])
    write_weights(kg, ks.edge_weights(kg, subsampling="cbs"), path := tmp_path / f"w.{suffix}")
    expected = [*safe_names, "a,b", *(f"'{name}" for name in formulas)]
    with path.open(newline="", encoding="utf-8") as file:
        assert [row["head"] for row in csv.DictReader(file, delimiter=delimiter)] == expected
    table = pandas.read_csv(path, sep=delimiter)
    assert table["head"].tolist() == expected
    assert np.isfinite(table["neg_weight_head"]).all()


def test_training_survives_a_closed_pipe(synthetic_kg_directory, tmp_path):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = (
        sys.executable,
        "-m",
        "dglke_sub",
        "train",
        synthetic_kg_directory,
        "--out",
        tmp_path / "run",
    )
    process = subprocess.run([*command, *SMALL_TRAIN_FLAGS], stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert ks.load_run(tmp_path / "run").history["steps"] == 20
    assert process.returncode == 1  # The summary could not be printed.


def test_training_survives_a_full_log_file(synthetic_kg, monkeypatch):
    class FullFile(io.StringIO):
        def write(self, text):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys, "stderr", FullFile())
    assert (
        ks.train(
            synthetic_kg, subsampling="cbs", **SMALL_TRAIN_SETTINGS | {"progress": True}
        ).history["steps"]
        == 20
    )
