"""One table of cases through every format, random dialects, and the limits on input."""

import csv
import io
import random
import re
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import dglke_sub as ks
from dglke_sub.tables.parquet import read_parquet
from dglke_sub.tables.reader import read_table
from dglke_sub.tables.roles import ReadOptions, Roles

ABC = "a r b|b s c"
# Name: the table, the keywords, and the triples of train / valid / test or the error's pattern.
CASES = {
    "other order": ("object,subject,predicate|b,a,r|c,b,s", {}, ABC),
    "spaces": ("head,relation,tail|a ,r, b|b\xa0,s ,c", {}, ABC),
    "blank row": ("head,relation,tail|a,r,b|,,|b,s,c", {}, ABC),
    "second header": ("head,relation,tail|a,r,b|tail,relation,head|c,s,b", {}, ABC),
    "second header, selected": ("u,v,w|a,r,b|w,v,u|c,s,b", {"columns": "u,v,w"}, ABC),
    "edge id": ("relationship_id,type,start_id,end_id|0,r,a,b|1,s,b,c", {}, ABC),
    "empty candidate": ("subject,relation,predicate,object|a,,r,b|b,,s,c", {}, ABC),
    "two candidates": (
        "head,type,label,tail|a,r,s,b",
        {},
        re.compile("'type' and 'label' could both.*columns"),
    ),
    "two candidates, selected": (
        "head,type,label,tail|a,r,x,b|b,s,y,c",
        {"columns": "head,type,tail"},
        ABC,
    ),
    "two columns": ("source,target|a,b", {}, "a edge b"),
    "numbered pair": ("gene1,gene2|a,b", {}, "a edge b"),
    "score": ("p1,p2,combined_score|a,b,150|b,c,900", {}, "a edge b|b edge c"),
    "year": ("source,target,year|a,b,1999", {}, re.compile("holds the relation.*HEAD,TAIL")),
    "year, selected": ("source,target,year|a,b,1999", {"columns": "source,target"}, "a edge b"),
    "label": ("head,relation,tail,label|a,r,b,1|b,s,c,1|c,r,z,0", {}, ABC),
    "late label": ("head,relation,tail,label|" + "a,r,b,1|" * 300 + "c,r,z,-1", {}, "a r b"),
    "label, selected": ("u,v,w,Label|c,r,z,False|a,r,b,True|b,s,c,True", {"columns": "u,v,w"}, ABC),
    "label of pairs": ("source,target,label|a,b,1|a,z,0", {}, "a edge b"),
    "label of text": ("head,relation,tail,label|a,r,b,one|b,s,c,two", {}, ABC),
    "unclear label": (
        "head,relation,tail,label|a,r,b,1|a,r,c,0|a,r,d,2",
        {},
        re.compile("'label' holds '2'"),
    ),
    "negated": ("subject,predicate,object,negated|a,r,b,|a,r,z,True|b,s,c,False", {}, ABC),
    "qualifier": ("head,relation,tail,qualifier|a,r,b,|a,r,z,NOT|b,s,c,notable", {}, ABC),
    "qualifier as relation": ("subject,qualifier,object|a,r,b|a,NOT r,z|b,s,c", {}, ABC),
    "direction": (
        "Source,Target,Type,Label|a,b,Undirected,r|b,c,Directed,s",
        {},
        ABC + "|b r a",
    ),
    "IRIs": ("?s,?p,?o|<x:a>,<x:r>,<x:b>|x:b,x:r,x:a", {}, "x:a x:r x:b|x:b x:r x:a"),
    "split": ("head,relation,tail,fold|c,r,a,Test|a,r,b,train|b,s,c,dev", {}, "a r b/b s c/c r a"),
    "unclear split": ("head,relation,tail,split|a,r,b,0", {}, re.compile("'split' holds '0'")),
    "masks": (
        "head,relation,tail,train_mask,test_mask|a,r,b,1,0|b,s,c,0,1|z,r,z,0,0",
        {},
        "a r b//b s c",
    ),
    "id spaces": (":START_ID(D),:END_ID(G),:TYPE|1,1,r", {}, "D::1 r G::1"),
    "id spaces, untyped": (":START_ID(D),:END_ID(G),:TYPE|1,1,r", {"types": "none"}, "1 r 1"),
    "type columns": ("relation,x_id,x_type,x_name,y_id,y_type|r,1,D,n,1,G", {}, "D::1 r G::1"),
    "type columns, swapped": (
        "head,head_type,rel,tail,tail_type|1,D,r,1,G",
        {"columns": "tail,rel,head"},
        "G::1 r D::1",
    ),
    "empty cell": (
        "head,relation,tail|a,r,b|a,r,",
        {},
        re.compile("(line 3|row 2|line 2): the tail is empty"),
    ),
    "long name": (
        "head,relation,tail|a,r," + "x" * 10_001,
        {},
        re.compile("limit of 10,000 bytes"),
    ),
}


def load_in_format(text, file_format, directory, **options):
    path = directory / f"graph.{file_format}"
    frame = pd.read_csv(io.StringIO(text))  # With pandas' types: integers, booleans and NaN
    if file_format == "DataFrame":
        return ks.KnowledgeGraph.from_triples(frame, **options)
    if file_format == "parquet":
        frame.to_parquet(path)
    elif file_format == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        path.write_text(text.replace(",", "\t" if file_format == "tsv" else ","), "utf-8")
    return ks.load(path, **options)


@pytest.mark.parametrize("file_format", ["csv", "tsv", "parquet", "jsonl", "DataFrame"])
@pytest.mark.parametrize("case", CASES)
def test_formats_agree(case, file_format, tmp_path):
    table, options, expected = CASES[case]
    arguments = table.replace("|", "\n"), file_format, tmp_path
    if isinstance(expected, re.Pattern):
        with pytest.raises(ks.InputError, match=expected):
            load_in_format(*arguments, **options)
        return
    kg = load_in_format(*arguments, **options)
    actual = "/".join("|".join(map(" ".join, kg.get_named_triples(split))) for split in kg.splits)
    assert actual.rstrip("/") == expected
    assert set(kg.entities) == {
        name for s in kg.splits for t in kg.get_named_triples(s) for name in t[::2]
    }


@pytest.mark.parametrize("seed", range(80))
def test_random_graph_in_random_dialect_round_trips(seed, tmp_path):
    rng = random.Random(seed)

    def generate_names(count):
        pieces = [*"ab,;|'\"é#0.", "x y", "東", "NA", "007"]
        return ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(count)]

    entities, relations = generate_names(12), generate_names(3)
    triples = [tuple(map(rng.choice, (entities, relations, entities))) for _ in range(40)]
    triples = list(dict.fromkeys(triples))
    names = rng.choice(["head relation tail", "Subject Predicate Object", "SRC edge_type DST"])
    has_note = rng.random() < 0.3
    buffer, line_end = io.StringIO(), rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(
        buffer, delimiter=rng.choice("\t,;|"), quoting=quoting, lineterminator=line_end
    )
    buffer.write(rng.choice(["", "\ufeff", f"My graph{line_end * 2}", f"# by Sam{line_end}"]))
    for index, triple in enumerate(triples):
        if index == 0 or rng.random() < 0.03:  # As when files are concatenated
            order = rng.sample(range(3), 3)
            writer.writerow([*(names.split()[i] for i in order), *["note"] * has_note])
        writer.writerow([*(triple[i] for i in order), *[rng.choice(["", "a, b"])] * has_note])
        buffer.write(line_end * (rng.random() < 0.05))
    encoding, suffix = rng.choice(["utf-8", "utf-16"]), rng.choice(["", ".gz", ".bz2", ".zst"])
    with pa.output_stream(path := tmp_path / f"graph.txt{suffix}") as stream:
        stream.write(buffer.getvalue().encode(encoding))
    assert ks.load(path, encoding=encoding).get_named_triples() == triples


def test_float_ids_are_integers(tmp_path, caplog):
    frame = pd.DataFrame({"head": [10**10 + 3], "relation": ["r"], "tail": [1e10 + 3]})
    assert ks.KnowledgeGraph.from_triples(frame).entities == ["10000000003"]
    frame.to_csv(tmp_path / "graph.csv")
    assert ks.load(tmp_path / "graph.csv").num_entities == 2
    assert "1 pairs of names differ only by a trailing .0" in caplog.text
    with pytest.raises(ks.InputError, match=r"column 'tail'.*too large to be exact"):
        ks.KnowledgeGraph.from_triples(frame.assign(tail=1e17))


def test_sparql_results_skip_literals(tmp_path, caplog):
    (path := tmp_path / "g.tsv").write_text('<x:a>\t<x:r>\t<x:b>\n<x:a>\t<x:name>\t"A"@en\n')
    assert ks.load(path).get_named_triples() == [("x:a", "x:r", "x:b")]
    assert "skipped 1 triples whose object is a literal" in caplog.text


def test_named_index_is_a_column():
    frame = pd.DataFrame({"head": ["a"], "relation": ["r"], "tail": ["b"]}).set_index("relation")
    assert ks.KnowledgeGraph.from_triples(frame).get_named_triples() == [("a", "r", "b")]


def test_json_lines_keep_names_and_find_late_keys(tmp_path, monkeypatch):
    monkeypatch.setattr("dglke_sub.tables.json_lines._BATCH_RECORDS", 1)
    lines = [
        '{"s": {"id": 7}, "p": "r", "o": "2020-01-01"}',
        "",
        '{"o": "x", "s": "y", "p": "r", "negated": true}',
    ]
    (path := tmp_path / "graph.jsonl").write_text("\n".join(lines))
    assert ks.load(path).get_named_triples() == [("7", "r", "2020-01-01")]
    for line, message in (
        ("[1]", "line 4"),
        ('{"s": {"x": 1}, "p": "r", "o": "x"}', "column 's'"),
    ):
        path.write_text("\n".join([*lines, line]))
        with pytest.raises(ks.InputError, match=message):
            ks.load(path)


def test_a_single_column_of_names(tmp_path):
    (path := tmp_path / "candidates.txt").write_text("Entity\nParis, Texas\n\nRome\n")
    assert read_table(path, Roles(("name",))).columns.to_pydict() == {
        "name": ["Paris, Texas", "Rome"]
    }


@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY"])
def test_parquet_is_refused_before_it_expands(tmp_path, encoding):
    names = pa.DictionaryArray.from_arrays(np.zeros(2_000, np.int32), ["x" * 20_000])
    table = pa.table({"head": names.cast(pa.string()), "tail": ["t"] * len(names)})
    options = {"compression": "zstd", "use_dictionary": not encoding, "column_encoding": encoding}
    pyarrow.parquet.write_table(table, path := tmp_path / "graph.parquet", **options)
    assert next(read_parquet(path, ReadOptions())).columns[0].nbytes < table.nbytes / 4
    with pytest.raises(ks.InputError, match="row 1: the head is beyond the limit"):
        ks.load(path)


@pytest.mark.parametrize(("megabytes", "message"), [(20, "line 1: beyond"), (500, "500 times")])
def test_compressed_text_is_refused_while_it_expands(tmp_path, megabytes, message):
    with pa.output_stream(path := tmp_path / "graph.tsv.zst") as stream:
        for _ in range(megabytes):
            stream.write(b"x" * 10**6)
    tracemalloc.start()
    try:
        with pytest.raises(ks.InputError, match=message):
            ks.load(path)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_ignored_columns_are_named(tmp_path, caplog):
    table = pa.table({"u": pa.array(["a"], pa.string_view()), "v": ["b"], "vector": [[0.5]]})
    assert ks.KnowledgeGraph.from_triples(table, columns="u,v").get_named_triples() == [
        ("a", "edge", "b")
    ]
    assert "ignored ['vector']" in caplog.text
    (path := tmp_path / "graph.tsv").write_text("a\tr\tb\t0\n")
    assert len(ks.load(path, columns="1,2,3").train) == 1
    assert "an extra column holds '0'" in caplog.text
