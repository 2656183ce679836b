"""Result tables as files."""

import csv

import numpy as np
import pyarrow.parquet
import pytest

import dglke_sub as ks
from dglke_sub.tables.writer import create_dataframe, take_names, write_table

from support.data import SMALL_TRAIN_SETTINGS, write_rows

NAMES = ['a,"b"', "=SUM(A1)", "x;=1", "-1.5", "Zürich\tHB"]
COLUMNS = {
    "rank": np.arange(1, 6),
    "head": take_names(NAMES, np.arange(5)),
    "note": ["n", None, "@x", "", "a\nb"],
    "score": [0.25, None, -1.0, 2.5, 3.0],
}


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".TSV", "\t")])
def test_text_file_quotes_names_and_escapes_formulas(tmp_path, suffix, delimiter):
    write_table(path := tmp_path / "new" / f"table{suffix}", COLUMNS)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == list(COLUMNS)
    assert [row[1] for row in rows] == [NAMES[0], "'=SUM(A1)", *NAMES[2:]]
    assert [row[2] for row in rows] == ["n", "", "'@x", "", "a\nb"]
    assert [row[3] for row in rows[:3]] == ["0.25", "", "-1"]
    assert b'"x;=1"' in path.read_bytes()
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") == (suffix == ".csv")


def test_parquet_file_and_dataframe_keep_exact_names(tmp_path):
    write_table(path := tmp_path / "table.parquet", COLUMNS)
    assert pyarrow.parquet.read_table(path)["head"].to_pylist() == NAMES
    pytest.importorskip("pandas")
    assert create_dataframe(COLUMNS)["head"].tolist() == NAMES


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_only_earlier_result_is_replaced(tmp_path, suffix):
    write_table(path := tmp_path / f"table{suffix}", COLUMNS)
    write_table(path, {"rank": [], "head": [], "score": []}, optional=["note"])
    content = path.read_bytes()
    with pytest.raises(ks.InputError, match="not an earlier result"):
        write_table(path, {"head": ["a"], "score": [1.0]})
    assert path.read_bytes() == content
    with pytest.raises(ks.InputError, match="must end in"):
        write_table(tmp_path / "table.xlsx", COLUMNS)


def test_escaped_names_of_every_result_read_back(tmp_path, cli):
    names = ["=p1", "'=p1", "@p2", "-a, b", "'s", "+1", "plain"]
    triples = [(head, "=r", names[(i + 1) % 7]) for i, head in enumerate(names)]
    kg = ks.load(data := write_rows(tmp_path / "graph.tsv", triples))
    assert kg.get_named_triples() == triples
    run = ks.train(kg, model="DistMult", subsampling="none", holdout=0, **SMALL_TRAIN_SETTINGS)
    run.save(run_path := tmp_path / "run")
    expected = run.predict_many(triples, out=(predictions := tmp_path / "predictions.csv"))
    run.evaluate("train", ranks=tmp_path / "ranks.csv")
    cli("weights", data, "--subsampling", "cbs", "--out", tmp_path / "weights.tsv")
    cli("audit", run_path, "--out", tmp_path / "audit.tsv")
    for name in ("predictions.csv", "ranks.csv", "weights.tsv", "audit.tsv"):
        assert set(ks.load(tmp_path / name).get_named_triples()) == set(triples), name
    assert cli("predict", run_path, "--queries", predictions) == [
        row.to_dict() | {"query": number} for number, [row] in enumerate(expected, 1)
    ]
    assert run.with_extra_edges(predictions).kg.entities == kg.entities
    rows = cli("predict", run_path, "--similar", "plain", "--out", similar := tmp_path / "s.csv")
    assert cli("predict", run_path, "--similar", "plain", "--candidates", similar) == rows
    # Without the header of a result, the exact name comes first.
    copied = write_rows(tmp_path / "copied.tsv", [("'@p2", "'=r", "'=p1"), ("''=p1", "'=r", "=p1")])
    rows = cli("predict", run_path, "--queries", copied)
    assert [(row["head"], row["tail"]) for row in rows] == [("@p2", "'=p1"), ("'=p1", "=p1")]
