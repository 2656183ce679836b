"""Saving, resuming, importing and exporting."""

import json
import shutil

import numpy as np
import pyarrow.parquet
import pytest
import torch

import dglke_sub as ks
from dglke_sub.runs.run_directory import RunDirectory

from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS, read_directory_files, write_rows


def test_moved_run_predicts_without_its_data(synthetic_kg_directory, tmp_path, cli):
    before = read_directory_files(synthetic_kg_directory)
    cli("train", synthetic_kg_directory, "--out", tmp_path / "run", *SMALL_TRAIN_FLAGS)
    assert read_directory_files(synthetic_kg_directory) == before
    query = (
        "--head",
        ks.load(synthetic_kg_directory).get_named_triples()[0][0],
        "--relation",
        "city_in",
    )
    expected = cli("evaluate", tmp_path / "run"), cli("predict", tmp_path / "run", *query)
    shutil.rmtree(synthetic_kg_directory)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert (cli("evaluate", moved), cli("predict", moved, *query)) == expected


@pytest.mark.parametrize(
    "name", ["run.json", "names.json", "triples.safetensors", "model.safetensors", "history.json"]
)
def test_error_names_truncated_file(synthetic_run, tmp_path, name):
    synthetic_run.save(tmp_path / "run")
    path = tmp_path / "run" / name
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ks.InputError, match=f"{name} is truncated"):
        ks.load_run(tmp_path / "run")
    path.unlink()
    with pytest.raises(ks.InputError, match=name):
        ks.load_run(tmp_path / "run")


def test_newer_format_is_refused(synthetic_run, tmp_path):
    synthetic_run.save(tmp_path / "run")
    (tmp_path / "run/run.json").write_text('{"format_version": 99}')
    with pytest.raises(ks.InputError, match="newer format version 99"):
        ks.load_run(tmp_path / "run")


def test_existing_files_are_not_overwritten(
    synthetic_kg, synthetic_run, synthetic_kg_directory, tmp_path
):
    synthetic_run.save(tmp_path / "run")
    before = read_directory_files(tmp_path)
    for out in (tmp_path / "run", synthetic_kg_directory, synthetic_kg_directory / "train.txt"):
        for write in (
            synthetic_run.save,
            synthetic_run.export,
            lambda out: ks.train(synthetic_kg, out=out),
        ):
            with pytest.raises(ks.InputError, match="choose another"):
                write(out)
    with pytest.raises(ks.InputError, match="choose another"):
        ks.train(synthetic_kg, out=synthetic_kg_directory, resume=True)
    assert read_directory_files(tmp_path) == before


def test_lock_rejects_second_writer(synthetic_kg, tmp_path):
    with (
        RunDirectory(tmp_path / "run").acquire_lock(),
        pytest.raises(ks.InputError, match="another process"),
    ):
        ks.train(synthetic_kg, out=tmp_path / "run", resume=True, **SMALL_TRAIN_SETTINGS)


def assert_names_round_trip(names, kg, tmp_path):
    ks.train(kg, out=tmp_path / "run", **SMALL_TRAIN_SETTINGS)
    run = ks.load_run(tmp_path / "run")
    run.export(tmp_path / "out")
    table = pyarrow.parquet.read_table(tmp_path / "out/entities.parquet").to_pydict()
    assert sorted(table["name"]) == sorted(names)
    assert table["name"] == json.loads((tmp_path / "out/entities.json").read_text("utf-8"))
    assert np.array_equal(table["embedding"], np.load(tmp_path / "out/entities.npy"))
    answers = run.predict(names[0], kg.relations[0], k=len(names), include_known=True)
    assert sorted(answer.tail for answer in answers) == sorted(names[1:])  # No self-loop.


def test_names_round_trip_through_training_prediction_and_export(tmp_path):
    names = [
        "007",
        "7",
        "nan",
        "NA",
        "null",
        "None",
        "<http://a.org/x.y>",
        "Łódź, PL",
        "[b]x",
        "=1+1",
    ]
    rows = [(a, "next", b) for a, b in zip(names, names[::-1], strict=True)]
    assert_names_round_trip(names, ks.load(write_rows(tmp_path / "g.tsv", rows)), tmp_path)


def test_yago_names_round_trip(test_data_directory, tmp_path):
    path = test_data_directory / "data/YAGO3-10-partial/valid.txt"
    names = {
        name for line in path.read_text("utf-8").splitlines() for name in line.split("\t")[::2]
    }
    assert_names_round_trip(sorted(names), ks.load(path), tmp_path)


def test_add_embeddings_matches_nodes_by_name(synthetic_kg, synthetic_run):
    other = ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples()[::-7])
    rows = [synthetic_kg.get_entity_id(name) for name in other.entities]
    assert torch.equal(
        synthetic_run.add_embeddings(other.graph).ndata["h"],
        synthetic_run.model.entity_embedding[rows],
    )


@pytest.mark.parametrize(
    ("name", "value"), [("gamma", 1.0), ("model", "DistMult"), ("lr", 0.5), ("threads", 3)]
)
def test_editing_a_setting_that_changes_scores_is_refused(synthetic_run, tmp_path, name, value):
    synthetic_run.save(tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    manifest["settings"][name] = value
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    if name in ("gamma", "model"):
        with pytest.raises(ks.InputError, match="was edited in"):
            ks.load_run(tmp_path)
    else:
        assert getattr(ks.load_run(tmp_path).settings, name) == value


def test_export_marks_untrained_rows(tmp_path, caplog):
    kg = ks.KnowledgeGraph.from_triples(
        [("a", "r", "b"), ("b", "r", "c")], test=[("a", "s", "new")]
    )
    ks.train(kg, subsampling="none", **SMALL_TRAIN_SETTINGS).export(tmp_path)
    for stem, expected in (("entities", "new"), ("relations", "s")):
        rows = pyarrow.parquet.read_table(tmp_path / f"{stem}.parquet").to_pylist()
        assert [row["name"] for row in rows if not row["trained"]] == [expected]
        assert f"1 {stem} have no training triple" in caplog.text
