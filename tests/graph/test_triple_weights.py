"""`edge_weight` in each reader, and the weights through duplicates, splits and reverse edges."""

import dgl
import networkx as nx
import pandas as pd
import pytest
import torch

import dglke_sub as ks
from dglke_sub.graph.symmetry import add_reverse_edges

Graph = ks.KnowledgeGraph
ROWS = [("b", "s", "a", 0.5), ("a", "r", "c", 0), ("b", "s", "a", 2), ("c", "r", "b", 1e20)]
EXPECTED = {("b", "s", "a"): 2, ("a", "r", "c"): 0, ("c", "r", "b"): pytest.approx(1e20)}


def get_weights(kg, *splits):
    return {
        triple: weight
        for split in splits or kg.splits
        for triple, weight in zip(
            kg.get_named_triples(split), kg.triple_weights[split], strict=True
        )
    }


@pytest.mark.parametrize(
    ("header", "edge_weight"),
    [("head relation tail label", "label"), ("drug effect disease Sure", "sure"), ("", "4")],
)
def test_files_and_dataframes(tmp_path, header, edge_weight):
    frame = pd.DataFrame(ROWS, columns=header.split() or None)
    frame.to_csv(path := tmp_path / "g.csv", index=False, header=bool(header))
    assert get_weights(ks.load(path, edge_weight=edge_weight)) == EXPECTED
    assert get_weights(Graph.from_triples(frame, edge_weight=edge_weight)) == EXPECTED
    with pytest.raises(ks.InputError, match="`edge_weight='other'` is no name or position"):
        ks.load(path, edge_weight="other")


def test_rows_and_graph_objects():
    kg = Graph.from_triples(ROWS, edge_weight=4)
    assert get_weights(kg) == EXPECTED
    assert get_weights(Graph.from_networkx(kg.to_networkx(), edge_weight="weight")) == EXPECTED
    kg = Graph.from_networkx(nx.Graph([("a", "b", {"w": 3})]), edge_weight="w")
    assert get_weights(kg) == {("a", "edge", "b"): 3, ("b", "edge", "a"): 3}
    g = dgl.graph(([0, 1, 0], [1, 2, 1]))
    g.edata["w"] = torch.tensor([1, 2, 3])
    kg = Graph.from_dgl(g, test={"_E": ([2], [0])}, edge_weight="w")
    assert [weights.tolist() for weights in kg.triple_weights.values()] == [[3, 2], [], [1]]
    g.edata["w"][1] = -2
    with pytest.raises(ks.InputError, match=r"edge 1: .* not '-2'"):
        Graph.from_dgl(g, edge_weight="w")


@pytest.mark.parametrize("value", ["-1", "inf", "nan", "", "high", "1e39"])
def test_invalid_weight_is_refused_with_its_line(tmp_path, value):
    (path := tmp_path / "g.csv").write_text(f"source,target,w\na,b,1\n\nb,c,{value}\n")
    with pytest.raises(ks.InputError, match=f"line 4: `edge_weight` .* not '{value}'"):
        ks.load(path, edge_weight="w")


def test_held_out_files_need_no_weights_and_training_needs_a_positive_one(tmp_path):
    (tmp_path / "train.tsv").write_text("a\tr\tb\t0.5\n")
    (tmp_path / "test.tsv").write_text("b\tr\ta\n")
    kg = ks.load(tmp_path, edge_weight=4).merge_splits()
    assert get_weights(kg, "train") == {("a", "r", "b"): 0.5, ("b", "r", "a"): 1}
    with pytest.raises(ks.InputError, match="0 for every training triple"):
        Graph.from_triples([("a", "r", "b", 0)], edge_weight=4)


def test_weights_follow_triples_through_reverse_edges_and_splits():
    rows = [(str(h), "r", str(t), h * t % 5) for h in range(20) for t in range(h)]
    kg = add_reverse_edges(Graph.from_triples(rows, edge_weight=4), ["r"]).split(0.2)
    assert len(get_weights(kg)) == 2 * len(rows)
    assert all(w == int(h) * int(t) % 5 for (h, _, t), w in get_weights(kg).items())
    assert min(get_weights(kg, "valid", "test").values()) > 0
