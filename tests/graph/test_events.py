"""Events and their splits by time."""

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.graph.symmetry import add_reverse_edges

from support.data import write_rows

ROWS = [
    ("a", "meets", "b", 1),
    ("b", "meets", "c", 1),
    ("a", "meets", "b", 2),
    ("a", "meets", "b", 3),
    ("a", "meets", "c", 3),
    ("c", "meets", "d", 4),
    ("a", "meets", "b", 4),
    ("a", "meets", "b", 4),
]


def read_events(*splits):
    return ks.KnowledgeGraph.from_triples(*splits, time_column=4)


def test_split_holds_out_latest_whole_times():
    kg = read_events(ROWS[::-1]).split()
    assert [part.times.tolist() for part in kg.events.values()] == [[1, 1, 2], [3, 3], [4, 4]]
    assert kg.get_named_triples() == [("a", "meets", "b"), ("b", "meets", "c")]
    assert kg.get_named_triples("test") == [("a", "meets", "b"), ("c", "meets", "d")]
    assert [len(kg.get_history(split)) for split in ("valid", "test")] == [3, 5]
    assert kg.merge_splits().compute_hash() == read_events(ROWS).compute_hash()


def test_training_weight_ignores_later_events():
    rows = [(*row, row[3]) for row in ROWS]
    kg = ks.KnowledgeGraph.from_triples(rows, time_column=4, edge_weight=5).split()
    assert kg.triple_weights["train"].tolist() == [2, 1]


@pytest.mark.parametrize("option", ["time_column", "edge_weight"])
def test_numeric_column_is_read_with_types(option, tmp_path):
    path = write_rows(tmp_path / "events.tsv", [map(str, row) for row in ROWS])
    types_path = write_rows(tmp_path / "types.tsv", [(name, "person") for name in "abcd"])
    for types in (types_path, "none"):
        assert len(ks.load(path, types=types, **{option: 4}).train) == 4


def test_reverse_events_keep_their_time():
    kg = add_reverse_edges(read_events(ROWS).split(), ["meets"])
    assert kg.events["train"].times.tolist() == [1, 1, 1, 1, 2, 2]
    assert ("b", "meets", "a") in kg.get_named_triples("test")


def test_replaced_splits_keep_order_of_time():
    kg = read_events(ROWS).split()
    replaced = kg.replace_splits({"train": kg.train[:1], "test": kg.valid})
    assert replaced.events["train"].times.tolist() == [1, 2]
    assert np.array_equal(replaced.events["test"].triples, kg.valid)
    assert (replaced.events["test"].times > 2).all()


def test_splits_that_would_train_on_future_are_refused():
    assert len(read_events(ROWS[:3], ROWS[3:5]).valid) == 2
    with pytest.raises(ks.InputError, match="train spans 1 to 3, and valid 3 to 4"):
        read_events(ROWS[:4], ROWS[4:])
    with pytest.raises(ks.InputError, match="has 2 distinct values"):
        read_events(ROWS[:3]).split()
    with pytest.raises(ks.InputError, match="omit `holdout_relations`"):
        read_events(ROWS).split(relations=["meets"])
