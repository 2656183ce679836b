from dglke_sub.graph.id_mapping import map_ids
from dglke_sub.graph.schema import Schema


def test_map_ids_marks_missing_names():
    assert map_ids(["c", "x", "a"], ["a", "b", "c"]).tolist() == [2, -1, 0]
    assert map_ids([], ["a"]).tolist() == []


def test_type_prefix_is_optional_only_within_its_type():
    schema = Schema({"Drug": 1, "Gene": 1}, [("Drug", "r", "Gene")])
    prefixed, unprefixed = ["Drug::a", "Gene::a"], ["a", "b"]
    assert map_ids(prefixed, unprefixed, (schema, schema)).tolist() == [0, -1]
    assert map_ids(unprefixed, prefixed, (schema, schema)).tolist() == [0, -1]
