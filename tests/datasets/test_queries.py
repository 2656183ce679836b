"""Queries from files, DataFrames, arrays and tensors, and names that count within a type."""

import pandas as pd
import pytest
import torch

import dglke_sub as ks
from dglke_sub.datasets.queries import read_queries

SETTINGS = {"dim": 8, "steps": 2, "holdout": 0, "subsampling": "none", "progress": False}
TRIPLES = [(i, 10 + i % 2, (i + 1) % 6) for i in range(6)]


@pytest.fixture(scope="module")
def run():
    return ks.train(ks.KnowledgeGraph.from_triples(torch.tensor(TRIPLES)), **SETTINGS)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0\t10\n?\t11\t2\n", [("0", "10", None), (None, "11", "2")]),
        (",10,1\n,11,2\n", [(None, "10", "1"), (None, "11", "2")]),
        ("My queries\n\ntail;relation\n1;10\n", [(None, "10", "1")]),
        ('# a note\n"0"\t"10"\t?\n', [("0", "10", None)]),
        ("head,relation,tail\n0,,1\n", [("0", None, "1")]),
    ],
)
def test_query_files(run, tmp_path, content, expected):
    (path := tmp_path / "queries.txt").write_text(content)
    assert read_queries(path, run.kg) == expected


def test_all_unknown_names_are_reported_with_their_lines(run, tmp_path):
    (path := tmp_path / "queries.tsv").write_text("0\t10\t?\nx\t10\t?\n\n1\ty\tz\n")
    pattern = "(?s)line 2: unknown entity 'x'.*line 4: unknown relation 'y'.*line 4: .* 'z'"
    with pytest.raises(ks.InputError, match=pattern):
        read_queries(path, run.kg)


def test_query_errors_name_the_header_option_the_typed_names_and_mismatched_lines(tmp_path):
    rows = [("user::3", "buys", "item::3"), ("user::4", "buys", "item::4")]
    kg, path = ks.KnowledgeGraph.from_triples(rows), tmp_path / "queries.csv"
    for content, pattern in (
        ("entity,link\nuser::3,buys\n", "pass `header=True`"),
        ("3,buys\n", "line 1: entity '3' needs its type: 'item::3' or 'user::3'"),
        ("item::3,buys\nuser::3,buys\nitem::4,buys\n", "(?s)csv, line 1: .*csv, line 3: "),
    ):
        path.write_text(content)
        with pytest.raises(ks.InputError, match=pattern):
            read_queries(path, kg)


def test_dataframes_arrays_and_tensors_equal_lists(run):
    frame = pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"])
    for triples in (frame, frame.iloc[:, ::-1], pd.DataFrame(TRIPLES), torch.tensor(TRIPLES)):
        assert run.score(triples) == run.score(TRIPLES)
    queries = [(0, 10, None), (None, 11, 2)]
    frame = pd.DataFrame(queries, columns=frame.columns)
    for table in (frame, frame.values, frame.convert_dtypes().values, torch.tensor(frame.values)):
        assert run.predict_many(table) == run.predict_many(queries)


def test_typed_names_match_whether_or_not_they_are_shared():
    columns = ["head", "relation", "tail", "head_type", "tail_type"]
    rows = [(1, "r", 1, "drug", "gene"), (1, "r", 7, "drug", "gene"), (7, "r", 1, "drug", "gene")]
    old, new = (
        ks.KnowledgeGraph.from_triples(pd.DataFrame(r, columns=columns)) for r in (rows[:2], rows)
    )
    assert old.get_entity_id("gene::7") == old.get_entity_id("7")
    assert [old.entities[i] if i >= 0 else None for i in old.map_entities(new)] == [
        "drug::1",
        None,
        "gene::1",
        "7",
    ]
    assert [new.entities[i] for i in new.map_entities(old)] == ["drug::1", "gene::1", "gene::7"]
    assert read_queries(pd.DataFrame(rows[2:], columns=columns), new) == [
        ("drug::7", "r", "gene::1")
    ]
