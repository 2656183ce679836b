"""Runs around a user's model class, a model trained elsewhere, and a user's DGL graph."""

import dgl
import pytest
import torch

import dglke_sub as ks
from dglke_sub import models

from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"subsampling": "none"}


@pytest.fixture(autouse=True)
def restore_registry():
    registered = dict(models.MODELS)
    yield
    models.MODELS.clear()
    models.MODELS.update(registered)


def define_model(name, sign=1, head_sign=-1):
    def query(self, anchor, relation, side):
        return anchor + (sign if side == ks.TAIL else head_sign) * relation

    return type(name, (ks.Model,), {"distance": ks.L1, "query": query})


def interrupt(validation):
    raise KeyboardInterrupt


@pytest.mark.parametrize("model_class", [ks.RotatE, ks.HAKE, ks.TransE, ks.ComplEx])
def test_wrapped_model_keeps_its_scores(synthetic_kg, tmp_path, model_class):
    model = model_class(
        synthetic_kg.relations, dim=4, entities=synthetic_kg.num_entities, gamma=2.5
    )
    model.add_reciprocals()
    run = ks.Run(model, synthetic_kg, ks.Settings())
    run.save(tmp_path)
    loaded = ks.load_run(tmp_path, "cpu")
    assert (loaded.settings.gamma, loaded.settings.model) == (2.5, model_class.__name__)
    assert loaded.score(synthetic_kg.get_named_triples("test")) == run.score(
        synthetic_kg.get_named_triples("test")
    )


def test_save_refuses_a_model_that_would_load_with_other_scores(synthetic_kg, tmp_path):
    class Scaled(ks.TransE):
        def __init__(self, *arguments, scale=1.0):
            super().__init__(*arguments)
            self.scale = scale

        def query(self, anchor, relation, side):
            return self.scale * anchor + relation

    cases = [
        (
            Scaled(synthetic_kg.relations, 4, synthetic_kg.entities, scale=2.0),
            "not in its state_dict",
        ),
        (ks.TransE(synthetic_kg.relations, 4, synthetic_kg.entities[::-1]), "entities differ"),
        (
            ks.TransE([f"_{r}" for r in synthetic_kg.relations], 4, synthetic_kg.entities),
            "relations differ",
        ),
        (ks.TransE(synthetic_kg.relations, 4), "cannot be rebuilt"),
    ]
    for model, message in cases:
        with pytest.raises(ks.InputError, match=message):
            ks.Run(model, synthetic_kg, ks.Settings(model=type(model).__name__, dim=4)).save(
                tmp_path
            )
    assert not list(tmp_path.iterdir())


def test_report_does_not_label_a_wrapped_model_mix(synthetic_kg, tmp_path):
    model = ks.RotatE(synthetic_kg.relations, 4, synthetic_kg.entities)
    ks.Run(model, synthetic_kg, ks.Settings(dim=4)).save(tmp_path / "mine")
    ks.write_report([tmp_path / "mine"], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert '<td class="text">mine<' in page
    assert "MIX freq" not in page and "Preset fast" not in page


@pytest.mark.parametrize("name", ["TransE", "TRANSE"])
def test_class_cannot_replace_a_built_in_model(synthetic_kg, tmp_path, name):
    expected = ks.train(synthetic_kg, "TransE", out=tmp_path, **SETTINGS).score(
        synthetic_kg.get_named_triples("test")
    )
    model_class = define_model(name, sign=-1)
    assert ks.load_run(tmp_path).score(synthetic_kg.get_named_triples("test")) == expected
    with pytest.raises(ks.InputError, match="rename the class"):
        ks.train(synthetic_kg, model_class, **SETTINGS)
    with pytest.raises(ks.InputError, match="rename the class"):
        model = model_class(synthetic_kg.relations, 4, synthetic_kg.entities)
        ks.Run(model, synthetic_kg, ks.Settings()).save(tmp_path / "wrapped")


@pytest.mark.parametrize("change", [{"sign": 1.1}, {"head_sign": 1}])
def test_redefined_class_loads_only_if_its_scores_are_equal(synthetic_kg, tmp_path, change):
    run = ks.train(synthetic_kg, define_model("Mine"), out=tmp_path, **SETTINGS)
    define_model("Mine", **change)
    with pytest.raises(ks.InputError, match="Mine gives other scores"):
        ks.load_run(tmp_path)
    define_model("Mine")
    assert ks.load_run(tmp_path).score(synthetic_kg.get_named_triples("test")) == run.score(
        synthetic_kg.get_named_triples("test")
    )


def test_redefined_class_cannot_resume(synthetic_kg, tmp_path):
    settings = SETTINGS | {"checkpoint_every": 5, "validate_every": 5, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        ks.train(synthetic_kg, define_model("Mine"), on_validation=interrupt, **settings)
    with pytest.raises(ks.InputError, match="Mine gives other scores"):
        ks.train(synthetic_kg, define_model("Mine", sign=-1), resume=True, **settings)
    assert (
        ks.train(synthetic_kg, define_model("Mine"), resume=True, **settings).resumed_from_step == 5
    )


def test_embeddings_follow_nodes_after_remove_nodes(synthetic_kg, synthetic_run):
    g = dgl.remove_nodes(synthetic_kg.graph, torch.tensor([0, 2]), "person")
    rows = synthetic_run.model.entity_embedding.cpu()[synthetic_kg.schema.node_slices["person"]]
    actual = synthetic_run.add_embeddings(g).nodes["person"].data["h"]
    assert torch.equal(actual, torch.cat([rows[1:2], rows[3:]]))


@pytest.mark.parametrize("names", [None, list("abcd")])
def test_added_or_reordered_nodes_get_no_other_entitys_row(names):
    g = dgl.graph(([0, 1, 2, 3], [1, 2, 3, 0]))
    kg = ks.KnowledgeGraph.from_dgl(g, names)
    run = ks.train(kg, "TransE", holdout=0, **SETTINGS)
    for named_graph in (kg.graph, g) if names else (kg.graph,):
        replaced = dgl.add_nodes(dgl.remove_nodes(named_graph, torch.tensor([0])), 1)
        reordered = dgl.node_subgraph(named_graph, torch.tensor([3, 2, 1, 0]))
        for changed_graph in (replaced, reordered):
            with pytest.raises(ks.InputError, match="nodes without names"):
                run.add_embeddings(changed_graph)


def test_wrapped_model_matches_nodes_by_the_runs_names():
    rows = [("a", "r", "b"), ("b", "r", "c")]
    kg = ks.KnowledgeGraph.from_triples(rows)
    other = ks.KnowledgeGraph.from_dgl(dgl.graph(([0, 1], [1, 2])), kg.entities[::-1])
    run = ks.Run(ks.TransE(["r"], 2, entities=3), kg, ks.Settings(model="TransE", dim=2))
    actual = run.add_embeddings(other.graph).ndata["h"]
    assert torch.equal(actual, run.model.entity_embedding.flip(0))
