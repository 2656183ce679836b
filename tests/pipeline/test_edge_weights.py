"""Training on the weights that a graph already has."""

import dgl
import pytest
import torch

import dglke_sub as ks

SETTINGS = {"model": "RotatE", "dim": 8, "steps": 10, "batch_size": 64, "progress": False}


def create_dgl_graph():
    heads = torch.arange(240) % 60
    return dgl.graph((heads, (heads + 1 + torch.arange(240) // 60 + heads % 7) % 60))


def get_weights_by_edge(g):
    edges = zip(*(endpoints.tolist() for endpoints in g.edges()), strict=True)
    return dict(zip(edges, g.edata["pos_weight"].tolist(), strict=True))


@pytest.mark.parametrize("overrides", [{}, {"subsampling": "none"}])
@pytest.mark.parametrize("before_conversion", [False, True])
def test_train_uses_graph_weights(before_conversion, overrides):
    g = create_dgl_graph()
    expected = ks.train(ks.KnowledgeGraph.from_dgl(g), subsampling="cbs", holdout=0, **SETTINGS)
    if before_conversion:
        ks.add_weights(g, "cbs")
    kg = ks.KnowledgeGraph.from_dgl(g)
    if not before_conversion:
        ks.add_weights(kg.graph, "cbs")
    run = ks.train(kg, holdout=0, **SETTINGS, **overrides)
    assert torch.equal(run.model.entity_embedding, expected.model.entity_embedding)
    assert run.history["effective_sample_size"]["pos_weight"] < 1


def test_weights_follow_edges_through_masks_reversal_and_drawn_splits():
    g = create_dgl_graph()
    g.edata["pos_weight"] = torch.arange(480.0).view(240, 2)
    expected = get_weights_by_edge(g)
    expected |= {edge[::-1]: weights[::-1] for edge, weights in expected.items()}
    kg = ks.KnowledgeGraph.from_dgl(g)
    run = ks.train(kg, symmetric=kg.relations, **SETTINGS)
    assert 240 < len(run.kg.train) < 480
    assert get_weights_by_edge(run.kg.graph).items() <= expected.items()

    g.edata["test_mask"] = torch.arange(240) % 10 == 0
    masked = ks.KnowledgeGraph.from_dgl(g)
    assert get_weights_by_edge(masked.graph).items() < expected.items()
    with pytest.raises(ks.InputError, match="have no pos_weight"):
        ks.train(masked, holdout=0, **SETTINGS)


@pytest.mark.parametrize("overrides", [{"subsampling": "cbs"}, {"alpha": 0.3}])
def test_subsampling_never_replaces_graph_weights(overrides):
    kg = ks.KnowledgeGraph.from_dgl(create_dgl_graph())
    kg.graph.edata["neg_weight"] = torch.arange(240.0)
    with pytest.raises(ks.InputError, match="would replace the graph's own"):
        ks.train(kg, **SETTINGS, **overrides)


@pytest.mark.parametrize(
    "weights",
    [torch.zeros(240), torch.arange(240.0) - 1, torch.full((240,), torch.nan), torch.ones(240, 3)],
)
def test_invalid_weights_are_refused(weights):
    kg = ks.KnowledgeGraph.from_dgl(create_dgl_graph())
    kg.graph.edata["pos_weight"] = weights
    with pytest.raises(ks.InputError, match="the edge feature 'pos_weight' must"):
        ks.train(kg, **SETTINGS)


def test_edge_type_without_the_feature_gets_ones(typed_kg):
    typed_kg.graph.edges["treats"].data["pos_weight"] = torch.full((4,), 3.0)
    g = ks.edge_weights(typed_kg, progress=False)
    assert g.edges["treats"].data["pos_weight"].unique().tolist() == [3]
    assert g.edges["causes"].data["pos_weight"].unique().tolist() == [1]


def test_resume_uses_same_weights_and_refuses_others(tmp_path):
    def interrupt(validation):
        if validation["step"] == 6:
            raise KeyboardInterrupt

    kg = ks.KnowledgeGraph.from_dgl(create_dgl_graph())
    kg.graph.edata["pos_weight"] = weights = torch.arange(240.0)
    settings = SETTINGS | {"checkpoint_every": 2, "validate_every": 2}
    with pytest.raises(KeyboardInterrupt):
        ks.train(kg, out=tmp_path, on_validation=interrupt, **settings)
    kg.graph.edata["pos_weight"] = weights + 1
    with pytest.raises(ks.InputError, match="pos_weight or neg_weight differ"):
        ks.train(kg, out=tmp_path, resume=True, progress=False)
    kg.graph.edata["pos_weight"] = weights
    resumed, expected = ks.train(kg, out=tmp_path, resume=True), ks.train(kg, **settings)
    assert 0 < resumed.resumed_from_step < 10
    assert torch.equal(resumed.model.entity_embedding, expected.model.entity_embedding)
