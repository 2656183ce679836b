"""Dialects, headers, comments and encodings of delimited text."""

import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dglke_sub as ks
from dglke_sub.tables import streams

TRIPLES = [
    ("nan", "is", "NA"),
    ("null", "is", "None"),
    ("007", "near", "7"),
    ("New York", "near", "Zürich"),
]
HEADER = ("head", "relation", "tail")
UNUSUAL_HEADER_FILE = "drug,effect,disease\n" + "".join(f"d{i},cures,x{i}\n" for i in range(30))


def join_rows(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def write_csv(rows, **options):
    csv.writer(buffer := io.StringIO(), **options).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def load_text(tmp_path):
    def load(content, name="graph.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return ks.load(tmp_path / name, **options)

    return load


EQUIVALENT_FILES = {
    "tabs": join_rows(TRIPLES),
    "crlf": join_rows(TRIPLES, end="\r\n"),
    "cr": join_rows(TRIPLES, end="\r"),
    "no last newline": join_rows(TRIPLES)[:-1],
    "commas": join_rows(TRIPLES, ","),
    "commas and spaces": join_rows(TRIPLES, ", "),
    "semicolons": join_rows([HEADER, *TRIPLES], ";"),
    "pipes": join_rows(TRIPLES, " | "),
    "spaces": write_csv(TRIPLES, delimiter=" "),
    "bom": "\ufeff" + join_rows([HEADER, *TRIPLES], ","),
    "blank rows": "\n"
    + join_rows(TRIPLES[:2], ",")
    + ",,\n  \n"
    + join_rows(TRIPLES[2:], ",")
    + "\n\n",
    "empty columns": join_rows([("", *row, "", "") for row in [HEADER, *TRIPLES]], ","),
    "title": "My graph\nExported 1 May, 2026, by Sam\n\n" + join_rows([HEADER, *TRIPLES], ","),
    "excel hint": "sep=;\n" + join_rows(TRIPLES, ";"),
    "comments": "# by Sam\n" + join_rows(TRIPLES[:1]) + "# more\n" + join_rows(TRIPLES[1:]),
    "other names": join_rows([(" Subject", "PREDICATE", "Object "), *TRIPLES]),
    "other order": join_rows([("Target", "source", "type"), *((t, h, r) for h, r, t in TRIPLES)]),
    "one unusual name": join_rows([("source", "verb", "target"), *TRIPLES]),
    "two unusual names": join_rows([("drug", "relation", "disease"), *TRIPLES]),
    "more columns": join_rows(
        [(*HEADER, "source"), *((*row, "a book") for row in TRIPLES[:3]), TRIPLES[3]]
    ),
    "pandas index": pd.DataFrame(TRIPLES, columns=HEADER).to_csv(),
    "pandas default header": pd.DataFrame(TRIPLES).to_csv(),
    "index without header": pd.DataFrame(TRIPLES).to_csv(header=False),
    "provenance": join_rows(
        [
            ("subject_id", "predicate", "object_id", "source", "start", "end"),
            *((*row, "a", "1", "2") for row in TRIPLES),
        ]
    ),
    "numbered header": pd.DataFrame(TRIPLES).to_csv(index=False),
    "r": write_csv(
        [HEADER, *((str(i), *row) for i, row in enumerate(TRIPLES))],
        delimiter="\t",
        quoting=csv.QUOTE_ALL,
    ),
    "quoted": write_csv([HEADER, *TRIPLES], quoting=csv.QUOTE_ALL),
    "count line": "4\n" + join_rows(TRIPLES),
    "commented header": join_rows([("# head", "relation", "tail"), *TRIPLES]),
    "joined: comment": join_rows([*TRIPLES[:2], ("# May 1", " 2026", " Sam"), *TRIPLES[2:]], ","),
    "joined: bom": join_rows(TRIPLES[:2]) + "\ufeff" + join_rows(TRIPLES[2:]),
    "joined: late header": join_rows([*TRIPLES[:2], HEADER, *TRIPLES[2:]]),
    "joined: other order": join_rows(
        [
            HEADER,
            *TRIPLES[:2],
            ("\ufeffObject", "Predicate", "Subject"),
            *(t[::-1] for t in TRIPLES[2:]),
        ]
    ),
    "spark header": join_rows([("_c0", "_c1", "_c2"), *TRIPLES] * 2, ","),
    "cypher header": join_rows([("n.name", "type(r)", "m.name"), *TRIPLES], ", "),
    "wikidata header": join_rows([("item", "property", "value"), *TRIPLES], ","),
    "german header": join_rows([("Subjekt", "Prädikat", "Objekt"), *TRIPLES], ";"),
    "commented-out row": join_rows([*TRIPLES[:2], ("# nan", "is", "7"), *TRIPLES[2:]]),
    "comment between spaces": write_csv([*TRIPLES, ("#", "second", "part")], delimiter=" "),
    "node rows": "_id,_labels,_start,_type,_end\n0,:City,,,\n"
    + join_rows([("", "", *row) for row in TRIPLES], ","),
    "repeated header": join_rows([HEADER, *TRIPLES[:2], HEADER, *TRIPLES[2:]]),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_dialects_give_the_same_graph(load_text, variant):
    assert load_text(EQUIVALENT_FILES[variant]).get_named_triples() == TRIPLES


def test_blocks_keep_line_numbers_quoted_cells_and_later_headers(load_text, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 64)
    triples = [(f"h{i}", "r", f"t{i}") for i in range(60)]
    rows = [
        (*HEADER, "note"),
        *((*t, "two\nlines" * (i % 7 == 0)) for i, t in enumerate(triples[:30])),
    ]
    rows += [("note", *HEADER[::-1]), *(("", *triple[::-1]) for triple in triples[30:])]
    assert load_text(write_csv(rows)).get_named_triples() == triples
    with pytest.raises(ks.InputError, match="line 68: the head is empty"):
        load_text(write_csv([*rows, ("x", "t", "r", "")]))


def test_sif_has_several_targets(load_text, caplog):
    for delimiter in "\t ":
        rows = [("a", "pp", "b", "c", "d"), ("alone",), ("b", "pd", "c", "d")]
        kg = load_text(join_rows(rows, delimiter), "net.sif")
        assert ["".join(triple) for triple in kg.get_named_triples()] == [
            "appb",
            "appc",
            "appd",
            "bpdc",
            "bpdd",
        ]
    assert "nodes without edges, the first on line 2" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (join_rows([HEADER]), "empty"),
        (join_rows([*TRIPLES, ("a", "b")]), "line 5: expected 3 columns, but found 2"),
        (join_rows([("a b c",), *TRIPLES]), "line 1: expected 3 columns"),
        (join_rows([*TRIPLES, ("a", "b", "c", "d")]), "line 5: expected 3 columns, but found 4"),
        ("\n" + join_rows([*TRIPLES, ("a", "", "c")]), "line 6: the relation is empty"),
        (join_rows([(*row, "0.5") for row in TRIPLES]), "4 columns and no usual header"),
        (join_rows([*TRIPLES, ('"open', "r", "x"), *TRIPLES], ","), "line 5: a stray quote"),
        (
            join_rows([("source", "target", "type", "label"), ("a", "b", "c", "d")]),
            "could both be the relation",
        ),
        ("drug,target,source\na,b,DrugBank\n", "'source' follows the tail.*columns"),
        (UNUSUAL_HEADER_FILE * 2, "line 1: this row looks like a header"),
        ("drug,how,gene\nd1,binds,g1\nd2,blocks,g2\n", "line 1: this row looks like a header"),
        ('<x:a> <x:r> <x:b> .\n<x:a> <x:name> "A b"@en .\n', "rename it to .nt"),
        ("a,b;c,d;e\n", "`delimiter`"),
        ("subject,predicate,target,source\na,r,b,c\n", "could be the head or the tail"),
        ("a\nb\n", "line 1: 1 columns and no usual header"),
        ("a," * 20_000, "line 1: beyond the limit of 10,000 columns"),
        ("a,1 likes b\nc,2 likes d\n", "`delimiter`"),
        ("a\tr\tb\nc\tr\0\td\n", "line 2: found a NUL byte"),
        ('a,r,b\n"c\nd",r,e\n', "line 2: a name spans several lines"),
        ('a,r,b\nc,r,"d\ne,r,f\ng,r,5"\n', "line 2: a stray quote"),
        (join_rows([HEADER, ("x" * 200_000, "r", '"y"')], ","), "line 2: the head is beyond"),
        (join_rows([(f"r{i % 2}", f"e{i}", f"e{i + 1}") for i in range(9)]), "columns='2,1,3'"),
        (join_rows([(f"p{i}", f"p{i + 1}", f"{i}00") for i in range(9)]), "columns='1,2'` if"),
        (join_rows([(str(i), str(i + 50), f"0.{i}") for i in range(9)]), "columns='1,2'` if"),
        (join_rows([("drug", "gene"), *((f"d{i}", f"g{i}") for i in range(30))]), "header=True"),
        (join_rows([(f"drug{i}", f"gene{i}", "binds") for i in range(9)]), "columns='1,3,2'"),
        (
            join_rows(
                [("drug", "effect", "disease"), *((f"d{i}", "cures", f"x{i}") for i in range(30))]
            ),
            "looks like a header",
        ),
        (join_rows([(f"e{i}", f"e{i + 1}", "next") for i in range(9)]), "columns='1,3,2'"),
        (join_rows(TRIPLES).encode("cp1252"), "line 4: .*`encoding`"),
        (join_rows(TRIPLES).encode("utf-16"), "`encoding`"),
        (join_rows([("x" * 20_000, "r", "y")]), "limit of 10,000 bytes"),
        (join_rows([("a", f"r{i}", "a") for i in range(20_001)]), "limit of 20,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusal_names_the_cause(load_text, content, message):
    with pytest.raises(ks.InputError, match=message):
        load_text(content)


def test_options_resolve_ambiguity(load_text):
    assert (
        load_text(join_rows(TRIPLES).encode("utf-16"), encoding="utf-16").get_named_triples()
        == TRIPLES
    )
    rows = [(t, "1", h, r) for h, r, t in TRIPLES]
    assert load_text(join_rows(rows), columns="3,4,1").get_named_triples() == TRIPLES
    assert (
        load_text(join_rows([("B", "n", "A", "how"), *rows]), columns="a,how,b").get_named_triples()
        == TRIPLES
    )
    for order in ("htr", "raw_udd_htr", "head,tail,relation"):
        assert (
            load_text(
                join_rows([(h, t, r) for h, r, t in TRIPLES]), columns=order
            ).get_named_triples()
            == TRIPLES
        )
    assert load_text("a,b;c,d;e\n", delimiter=";").get_named_triples() == [("a,b", "c,d", "e")]
    with pytest.raises(ks.InputError, match="neither names"):
        load_text(join_rows(TRIPLES), columns="x,y,z")


def test_triples_that_resemble_a_header_are_kept(load_text):
    rows = [("source", "type", "concept"), ("sink", "type", "concept"), ("#tag", "label", "object")]
    assert load_text(join_rows(rows)).get_named_triples() == rows


def test_rows_that_resemble_headers_or_comments_are_kept(load_text):
    rows = [*TRIPLES, ("subject", "type", "object"), ("# of beds", "is", "7")]
    assert load_text(join_rows(rows).replace("#", " #")).get_named_triples() == rows
    rows.append(("ward", "has", "# of beds"))
    assert load_text(join_rows(rows)).get_named_triples() == rows
    assert len(load_text('head,relation,tail,note\n#ai,r,x,\nb,r,"y",z\n').train) == 2
    assert load_text('"Hi, you"\tr\tHi, you\n').num_entities == 2


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("drug\tgene\n1\ta\tb\n2\tb\tc\n", {}),
        ("from\tto\n1\ta\tb\n2\tb\tc\n", {"header": True, "columns": "2,3"}),
        (",drug,gene\n0,a,b\n1,b,c\n", {}),
        ("a b {}\nb c {}\n", {}),
        ("a\tb\t7\t-1\nb\tc\t8\t-1\n", {"columns": "1,2"}),
        ("#node1\tnode2\tnode1_id\na\tb\tx\nb\tc\ty\n", {"columns": "node1,node2"}),
    ],
)
def test_exported_edge_lists(load_text, content, options):
    expected = [("a", "edge", "b"), ("b", "edge", "c")]
    assert load_text(content, **options).get_named_triples() == expected


@pytest.mark.parametrize("delimiter", ",\t ")
def test_quotes_escaped_with_a_backslash(load_text, delimiter):
    rows = [('"a"', '"r"', r'"c \"q\", d\\"')]
    kg = load_text(join_rows([*rows, *[('"a"', '"r"', f'"{name}"') for name in "xy"]], delimiter))
    assert kg.get_named_triples()[0] == ("a", "r", 'c "q", d\\')


def test_suspicious_rows_are_reported_with_their_line(load_text, caplog):
    load_text("head,relation,tail\n" + UNUSUAL_HEADER_FILE + "d1,cures,\\N\n")
    assert "line 2: ['drug', 'effect', 'disease'] shares no name" in caplog.text
    assert r"line 33: the tail '\\N' is read as a name" in caplog.text


def test_quotes_between_tabs(load_text):
    rows = [
        ('"Weird_Al"_Yankovic', "sang", '"Heroes"'),
        ("Paris,_Texas", "in", "<http://a.org/x.y>"),
    ]
    assert load_text(join_rows(rows)).get_named_triples() == rows
    assert load_text(write_csv(rows, delimiter="\t")).get_named_triples() == rows
    assert load_text(join_rows([("Bowie", "sang", '"Heroes"')])).get_named_triples() == [
        ("Bowie", "sang", '"Heroes"')
    ]


NAMES = (
    st.text("ab ,;\"'|é#0", min_size=1, max_size=6)
    .map(str.strip)
    .filter(lambda n: n and not n.startswith("# "))
)


@given(
    st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=8, unique=True),
    st.sampled_from(",;\t"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("csv") / "graph.csv"
    path.write_bytes(write_csv([HEADER, *rows], delimiter=delimiter).encode())
    assert ks.load(path).get_named_triples() == rows


def test_duplicates_are_dropped_and_reported(load_text, caplog):
    assert load_text(join_rows([TRIPLES[0], *TRIPLES, TRIPLES[0]])).get_named_triples() == TRIPLES
    assert "Dropped 2 duplicate" in caplog.text


def test_confusable_names_stay_distinct_and_are_reported(load_text, caplog):
    kg = load_text(join_rows([("Zu\u0308rich", "near", "Bern"), ("Zürich", "Near", "Bern")]))
    assert (kg.num_entities, kg.num_relations) == (3, 2)
    assert "'near' and 'Near'" in caplog.text
    assert "2 entities differ" in caplog.text


def test_gzip_and_parquet(load_text):
    compressed = gzip.compress(join_rows(TRIPLES).encode())
    assert load_text(compressed, "g.TSV.GZ").get_named_triples() == TRIPLES
    assert (
        load_text(
            pd.DataFrame(TRIPLES, columns=HEADER)[list(HEADER[::-1])].to_parquet(), "g.parquet"
        ).get_named_triples()
        == TRIPLES
    )
    for content, name, message in (
        (compressed[:-9], "g.gz", "gzip"),
        (b"PAR1", "g.parquet", "g.parquet"),
        (b"PK", "g.xlsx", "save it as"),
    ):
        with pytest.raises(ks.InputError, match=message):
            load_text(content, name)


def test_rdf(load_text, caplog):
    kg = load_text(
        '<http://a.org/x.y> <http://a.org/p> _:b .\n_:b <http://a.org/name> "B"@en .\n', "g.nt"
    )
    assert kg.get_named_triples() == [("http://a.org/x.y", "http://a.org/p", "_:b")]
    assert kg.get_entity_id("<http://a.org/x.y>") == 0
    assert "skipped 1 triples" in caplog.text
    turtle = gzip.compress(b"@prefix : <http://a.org/> . :x :p :y , [ :q :z ] ; :n 4 .")
    assert (
        load_text(turtle, "g.ttl.gz").get_named_triples()
        == load_text(turtle, "g.ttl.gz").get_named_triples()
    )
    assert len(load_text(turtle, "g.ttl.gz").train) == 3
    with pytest.raises(ks.InputError, match="line 1"):
        load_text("<http://a.org/x> oops\n", "g.nt")


def test_rdf_names_do_not_depend_on_the_location(load_text):
    turtle = "@prefix : <#> . <a> :p <./b> , <http://a.org/New York> ."
    assert load_text(turtle, "g.ttl").get_named_triples() == [
        ("a", "#p", "b"),
        ("a", "#p", "http://a.org/New York"),
    ]
    assert load_text("<x:a> <x:p> <x:b> <x:g> .\n", "g.nq").get_named_triples() == [
        ("x:a", "x:p", "x:b")
    ]
    with pytest.raises(ks.InputError, match="lacks its closing bracket"):
        load_text("<x:a <x:b> <x:p> <x:c> .\n", "g.nt")
    with pytest.raises(ks.InputError, match=r"line 1: .*`encoding`"):
        load_text("<x:a> <x:p> <x:é> .\n".encode("cp1252"), "g.nt")
