"""Directories as other tools write them, id maps and node types."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import dglke_sub as ks

TYPED_TRIPLES = [
    ("Drug::aspirin", "treats", "Disease::headache"),
    ("Drug::ibuprofen", "treats", "Disease::fever"),
    ("Drug::aspirin", "interacts", "Gene::PTGS1"),
    ("Drug::insulin", "interacts", "Gene::INSR"),
    ("Gene::INSR", "causes", "Disease::diabetes"),
]


def join_rows(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def write_rows(path, rows, delimiter="\t"):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = join_rows(rows, delimiter).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


@pytest.fixture
def load_text(tmp_path):
    def load(content, **options):
        (tmp_path / "graph.txt").write_text(content, "utf-8")
        return ks.load(tmp_path / "graph.txt", **options)

    return load


def test_unusual_header_in_every_split_needs_the_header_option(tmp_path):
    rows = [(f"d{i}", f"g{i % 3}", "binds") for i in range(30)]
    for split, part in (("train", rows[:25]), ("test", rows[25:])):
        write_rows(tmp_path / f"{split}.csv", [("drug", "gene", "how"), *part], ",")
    with pytest.raises(ks.InputError, match="header=False"):
        ks.load(tmp_path, columns="1,3,2")
    assert ks.load(tmp_path, columns="1,3,2", header=True).get_named_triples()[0] == (
        "d0",
        "binds",
        "g0",
    )
    assert len(ks.load(tmp_path, columns="1,3,2", header=False).train) == 26


def test_types_from_prefixes_columns_and_files(load_text, tmp_path):
    expected = {"Disease": 3, "Drug": 3, "Gene": 2}
    assert load_text(join_rows(TYPED_TRIPLES)).schema.node_counts == expected
    assert load_text(join_rows(TYPED_TRIPLES), types="none").schema.node_counts == {"entity": 8}
    assert (
        load_text(join_rows(TYPED_TRIPLES).replace("::", "/"), types="/").schema.node_counts
        == expected
    )
    rows = [(*h.split("::"), r, *t.split("::")) for h, r, t in TYPED_TRIPLES]
    assert (
        load_text(
            join_rows([("Head Type", "head", "type", "tail_type", "tail"), *rows])
        ).schema.node_counts
        == expected
    )
    node_types = sorted({pair for row in rows for pair in (row[1::-1], row[:2:-1])})
    untyped = join_rows([(row[1], row[2], row[4]) for row in rows])
    for table in (node_types, [("kind", "id"), *(pair[::-1] for pair in node_types)]):
        assert (
            load_text(untyped, types=write_rows(tmp_path / "t.csv", table, ",")).schema.node_counts
            == expected
        )
    with pytest.raises(ks.InputError, match="'INSR' gets no type"):
        load_text(untyped, types=write_rows(tmp_path / "t.tsv", node_types[1:]))


def test_one_name_with_two_types_is_two_entities(load_text):
    kg = load_text(
        "head,relation,tail,head_type,tail_type\n1,causes,1,gene,disease\n2,causes,1,gene,disease\n"
    )
    assert kg.get_named_triples() == [
        ("gene::1", "causes", "disease::1"),
        ("2", "causes", "disease::1"),
    ]


def test_directory_with_dictionaries(tmp_path):
    (tmp_path / "Train.txt.gz").write_bytes(gzip.compress(b"5\tr\t9\r\n"))
    write_rows(tmp_path / "dev.csv", [("9", "r", "5")], ",")
    write_rows(tmp_path / "entities.dict", [("1", "5"), ("0", "9"), ("2", "lonely")])
    write_rows(tmp_path / "relations.dict", [("0", "unused"), ("1", "r")])
    kg = ks.load(tmp_path)
    assert (kg.entities, kg.relations) == (["9", "5", "lonely"], ["r", "unused"])
    assert (kg.train.tolist(), kg.valid.tolist(), kg.graph.num_nodes()) == (
        [[1, 0, 0]],
        [[0, 0, 1]],
        3,
    )
    write_rows(tmp_path / "test.txt", [("9", "r", "stranger")])
    with pytest.raises(ks.InputError, match=r"'stranger', which .*entities\.dict lacks"):
        ks.load(tmp_path)
    write_rows(tmp_path / "test.csv", [])
    with pytest.raises(ks.InputError, match="keep one"):
        ks.load(tmp_path)


def test_dglke_integer_format(tmp_path):
    write_rows(tmp_path / "train.tsv", [("0", "1", "0"), ("2", "0", "0")])
    write_rows(tmp_path / "entities.tsv", [("a", "0"), ("b", "1"), ("c", "2")])
    write_rows(tmp_path / "relations.tsv", [("0", "likes")], "|")
    assert ks.load(tmp_path, columns="udd_htr").get_named_triples() == [
        ("a", "likes", "b"),
        ("c", "likes", "a"),
    ]
    write_rows(tmp_path / "entities.tsv", [("0", "2"), ("1", "0"), ("2", "1")])
    assert ks.load(tmp_path, columns="udd_htr").get_named_triples()[0] == ("1", "likes", "2")
    assert ks.load(tmp_path, columns="htr").get_named_triples()[0] == ("2", "likes", "0")


def test_public_data(test_data_directory):
    from dglke_sub.presets.paper import identify_dataset

    sizes = {
        "WN18RR": (40_943, 11, 86_835),
        "FB15k-237": (14_541, 237, 272_115),
        "CoDEx-S": (2_034, 42, 32_888),
    }
    for name, expected in sizes.items():
        kg = ks.load(test_data_directory / "data" / name)
        assert (kg.num_entities, kg.num_relations, len(kg.train)) == expected
        assert identify_dataset(kg) == (None if name == "CoDEx-S" else name)
    hetionet = ks.load(test_data_directory / "data/wild/hetionet-edges-5k.sif.gz")
    assert (len(hetionet.train), hetionet.num_relations, len(hetionet.graph.ntypes)) == (
        99_676,
        24,
        11,
    )
    assert (
        len(ks.load(test_data_directory / "data/wild/aifb_stripped.nt.gz").train) == 29_043 - 8_705
    )


def test_a_name_without_a_prefix_keeps_the_other_types(load_text, caplog):
    kg = load_text(join_rows([*TYPED_TRIPLES, ("Drug::aspirin", "treats", "gout")]))
    assert kg.schema.node_counts == {"Disease": 3, "Drug": 3, "Gene": 2, "entity": 1}
    assert "such as 'gout'" in caplog.text


def test_splits_agree_on_quotes(tmp_path):
    write_rows(tmp_path / "train.tsv", [('"Al"_Y', "sang", '"Hi,_you"')])
    write_rows(tmp_path / "test.tsv", [("Bo", "sang", '"Hi,_you"')])
    assert ks.load(tmp_path).num_entities == 3


def test_openke_and_libkge(tmp_path):
    names = ["New York", "# 1", "b"]
    write_rows(tmp_path / "openke/entity2id.txt", [(3,), ("New York", 0), ("2", 1), ("b", 2)])
    write_rows(tmp_path / "openke/relation2id.txt", [(2,), ("1", 0), ("0", 1)])
    write_rows(tmp_path / "openke/train2id.txt", [(1,), (0, 2, 1)], " ")
    write_rows(tmp_path / "openke/test2id.txt", [(1,), (1, 0, 0)], " ")
    kg = ks.load(tmp_path / "openke")
    assert kg.get_named_triples() + kg.get_named_triples("test") == [
        ("New York", "0", "b"),
        ("2", "1", "New York"),
    ]
    write_rows(tmp_path / "libkge/entity_ids.del", enumerate(names))
    write_rows(tmp_path / "libkge/relation_ids.del", enumerate("pq"))
    write_rows(tmp_path / "libkge/train.del", [(0, 1, 1)])
    assert ks.load(tmp_path / "libkge").get_named_triples() == [("New York", "q", "# 1")]


@pytest.mark.parametrize("pattern", ["drkg_{}.tsv", "freebase_mtr100-{}.txt", "{}_triples.csv.gz"])
def test_split_files_with_a_prefix_or_suffix(tmp_path, pattern):
    for split in ("train", "dev", "test"):
        write_rows(tmp_path / pattern.format(split), [("a", "r", split)])
    kg = ks.load(tmp_path)
    assert [kg.get_named_triples(split)[0][2] for split in kg.splits] == ["train", "dev", "test"]


def test_part_files_and_partitions(tmp_path):
    frame = pd.DataFrame(TYPED_TRIPLES, columns=["src", "relation", "dst"])
    frame.to_parquet(tmp_path / "train.parquet", partition_cols=["relation"])
    (tmp_path / "train.parquet/_SUCCESS").touch()
    for number in range(2):
        write_rows(
            tmp_path / f"test/part-0000{number}.csv", [frame.columns, TYPED_TRIPLES[number]], ","
        )
    kg = ks.load(tmp_path)
    assert (sorted(kg.get_named_triples()), kg.get_named_triples("test")) == (
        sorted(TYPED_TRIPLES),
        TYPED_TRIPLES[:2],
    )
    assert len(ks.load(tmp_path / "train.parquet").train) == 5


def test_ogb(tmp_path):
    files = {
        "one/raw/num-node-list": [(4,)],
        "one/raw/edge": [(0, 1), (2, 0)],
        "one/raw/edge_reltype": [(10,), (9,)],
        "two/raw/num-node-dict": [("gene", "drug"), (3, 2)],
        "two/raw/relations/drug___binds___gene/edge": [(1, 2)],
    }
    for name, rows in files.items():
        write_rows(tmp_path / f"{name}.csv.gz", rows, ",")
    kg = ks.load(tmp_path / "one")
    assert (kg.num_entities, kg.get_named_triples()) == (4, [("0", "10", "1"), ("2", "9", "0")])
    kg = ks.load(tmp_path / "two/raw")
    assert (kg.num_entities, kg.get_named_triples()) == (5, [("drug::1", "binds", "gene::2")])
    write_rows(tmp_path / "two/raw/relations/drug___binds___gene/edge.csv.gz", [(2, 2)], ",")
    with pytest.raises(ks.InputError, match="do not fit"):
        ks.load(tmp_path / "two")


def test_import_uses_the_maps_and_files_that_dglke_recorded(tmp_path):
    write_rows(tmp_path / "e.map", [("1", 0), ("2", 1), ("0", 2)])
    write_rows(tmp_path / "r.map", [("likes", 0)])
    write_rows(tmp_path / "edges.txt", [(0, 2, 0)])
    config = {"model_name": "DistMult", "hidden_dim": 1, "gamma": 1.0, "format": "udd_htr"}
    config |= {
        "emap_file": "e.map",
        "rmap_file": "r.map",
        "data_files": ["e.map", "r.map", "edges.txt"],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.save(tmp_path / "x_DistMult_entity.npy", np.array([[2.0], [3.0], [5.0]]))
    np.save(tmp_path / "x_DistMult_relation.npy", np.array([[7.0]]))
    run = ks.import_run(tmp_path, tmp_path)
    assert run.kg.get_named_triples() == [("1", "likes", "0")]
    assert run.score([("1", "likes", "0"), ("1", "likes", "2")]) == pytest.approx([70, 42])
