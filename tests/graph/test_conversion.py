"""What DGL and networkx graphs carry is used or reported."""

import dgl
import networkx as nx
import pytest
import torch

import dglke_sub as ks

Graph = ks.KnowledgeGraph


def create_cycle(**features):
    g = dgl.graph(([0, 1, 2], [1, 2, 0]))
    g.edata.update({name: torch.tensor(values) for name, values in features.items()})
    return g


def get_relations(kg, split="train"):
    return [relation for _, relation, _ in kg.get_named_triples(split)]


@pytest.mark.parametrize("name", ["reltype", "edge_type", "rel_type", "type", "label"])
def test_dgl_relation_features(name):
    assert get_relations(Graph.from_dgl(create_cycle(**{name: [[5], [2], [5]]}))) == ["5", "2", "5"]


def test_dgl_unusual_feature_is_reported_and_can_be_selected(caplog):
    g = create_cycle(how=[5, 2, 5])
    assert Graph.from_dgl(g).num_relations == 1
    assert "['how']" in caplog.text
    assert Graph.from_dgl(g, relation="how").relations == ["2", "5"]


def test_dgl_labels_and_masks():
    g = create_cycle(etype=[1, 2, 3], label=[1, 0, 1], train_mask=[1, 1, 0], valid_mask=[0, 0, 1])
    kg = Graph.from_dgl(g)
    assert (get_relations(kg), get_relations(kg, "valid")) == (["1"], ["3"])


def test_dgl_edge_in_two_masks_is_held_out_and_reported(caplog):
    assert len(Graph.from_dgl(create_cycle(train_mask=[1, 1, 1], test_mask=[0, 0, 1])).train) == 2
    assert "1 edges are marked both for training and as held out" in caplog.text


def test_dgl_edge_type_without_a_weight_feature_gets_ones():
    g = dgl.heterograph({("n", "r", "n"): ([0], [1]), ("n", "s", "n"): ([1], [2])})
    g.edges["r"].data["pos_weight"] = torch.tensor([3.0])
    weights = Graph.from_dgl(g).graph.edata["pos_weight"]
    assert [values.tolist() for values in weights.values()] == [[[3, 3]], [[1, 1]]]


def test_dgl_homogeneous_node_types(caplog):
    edges = {("drug", "treats", "disease"): ([0, 1], [0, 0]), ("drug", "binds", "gene"): ([1], [2])}
    g = dgl.to_homogeneous(dgl.heterograph(edges))
    kg = Graph.from_dgl(g)
    assert (kg.schema.node_counts, kg.num_relations) == ({"0": 1, "1": 2, "2": 3}, 2)
    assert kg.train[:, ::2].tolist() == torch.stack(g.edges(), 1).tolist()
    g.ndata["_TYPE"] = g.ndata["_TYPE"].flip(0)
    assert len(Graph.from_dgl(g).schema.node_counts) == 1
    assert "'_TYPE' are ignored" in caplog.text


def test_dgl_names_count_within_a_type():
    g = dgl.heterograph({("drug", "hits", "gene"): ([0, 1], [1, 0])})
    kg = Graph.from_dgl(g, {"drug": ["0", "1"], "gene": ["0", "x"]})
    assert kg.get_named_triples() == [("drug::0", "hits", "x"), ("1", "hits", "gene::0")]
    with pytest.raises(ks.InputError, match="different names"):
        Graph.from_dgl(g, {"drug": ["0", "0"], "gene": ["a", "b"]})


def test_networkx_attributes():
    graph = nx.DiGraph()
    graph.add_nodes_from([("a", {"kind": "drug"}), ("b", {"kind": "gene"})])
    graph.add_edge("a", "b", interaction="binds")
    graph.add_edge("b", "a", interaction="binds", negated=True)
    graph.add_edge("b", "b", interaction="binds", test_mask=True)
    kg = Graph.from_networkx(graph)
    assert (kg.get_named_triples(), kg.get_named_triples("test")) == (
        [("a", "binds", "b")],
        [("b", "binds", "b")],
    )
    assert kg.schema.node_counts == {"drug": 1, "gene": 1}


def test_networkx_keys_that_are_edge_ids(caplog):
    graph = nx.MultiDiGraph([(i, i + 1, f"e{i}") for i in range(6)])
    assert Graph.from_networkx(graph).relations == ["edge"]
    assert 'relation="key"' in caplog.text
    assert Graph.from_networkx(graph, relation="key").num_relations == 6
