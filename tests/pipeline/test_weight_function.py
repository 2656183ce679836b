"""A function as `subsampling`."""

import runpy
from functools import partial, wraps
from pathlib import Path

import dgl
import pytest
import torch

import dglke_sub as ks
from dglke_sub.cli.main import main
from dglke_sub.models.registry import PLUGIN_FUNCTIONS
from dglke_sub.pipeline.weight_function import get_function_name

from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"model": "RotatE", "steps": 10, "validate_every": 2}
EXAMPLE_PATH = Path(__file__).parents[2] / "examples/new_weighting.py"


def write_random_weights(g, scale=1):
    for etype in g.canonical_etypes:
        g.edges[etype].data["pos_weight"] = 1 + scale * torch.rand(g.num_edges(etype))


def test_function_trains_like_the_built_in_method(synthetic_kg):
    run = ks.train(synthetic_kg, subsampling=partial(ks.add_weights, method="cbs"), **SETTINGS)
    expected = ks.train(synthetic_kg, subsampling="cbs", **SETTINGS)
    assert torch.equal(run.model.entity_embedding, expected.model.entity_embedding)
    assert run.settings.subsampling == "add_weights(method='cbs')"


def test_function_reads_features_of_training_edges_only():
    def multiply_features(g):
        g.apply_edges(dgl.function.u_mul_e("scale", "tail", "pos_weight"))

    heads = torch.arange(200) % 50
    kg = ks.KnowledgeGraph.from_dgl(dgl.graph((heads, (heads + 1 + torch.arange(200) // 50) % 50)))
    kg.graph.ndata["scale"], kg.graph.edata["tail"] = torch.arange(50.0), kg.graph.edges()[1] + 1.0
    g = ks.train(kg, subsampling=multiply_features, **SETTINGS).kg.graph
    heads, tails = g.edges()
    assert g.num_edges() == 180
    assert torch.equal(g.edata["pos_weight"][:, 0], heads * (tails + 1.0))
    assert "pos_weight" not in kg.graph.edata


def test_invalid_functions_are_refused(synthetic_kg):
    def mix(g):
        write_random_weights(g)

    for function, message in (
        (mix, "name of a built-in subsampling"),
        (lambda g: None, "must write the edge feature"),
        (partial(write_random_weights, scale=-9), "non-negative"),
    ):
        with pytest.raises(ks.InputError, match=message):
            ks.train(synthetic_kg, subsampling=function, **SETTINGS)


def test_resume_needs_no_function_and_refuses_a_changed_one(synthetic_kg, tmp_path):
    def interrupt(validation):
        if validation["step"] == 6:
            raise KeyboardInterrupt

    settings = SETTINGS | {"subsampling": write_random_weights, "checkpoint_every": 2}
    with pytest.raises(KeyboardInterrupt):
        ks.train(synthetic_kg, out=tmp_path, on_validation=interrupt, **settings)
    resume = partial(ks.train, synthetic_kg, out=tmp_path, resume=True, progress=False)
    with pytest.raises(ks.InputError, match="now writes other weights"):
        resume(subsampling=wraps(write_random_weights)(lambda g: write_random_weights(g, 2)))
    expected = ks.train(synthetic_kg, **settings).model.entity_embedding
    assert torch.equal(resume().model.entity_embedding, expected)
    assert resume(subsampling=write_random_weights).resumed_from_step == 10
    with pytest.raises(ks.InputError, match="pass a function in Python"):
        ks.train(synthetic_kg, config=tmp_path / "run.json")


def test_tune_compare_and_report_show_the_name(synthetic_kg, synthetic_run, tmp_path, capsys):
    function = runpy.run_path(str(EXAMPLE_PATH))["inverse_degree"]
    result = ks.tune(synthetic_kg, tmp_path / "study", subsampling=function, **SETTINGS)
    methods = [trial["settings"]["subsampling"] for trial in result["trials"]]
    assert methods == ["none", "cbs", "inverse_degree"]
    assert ks.load_run(result["run"]).history["effective_sample_size"]["pos_weight"] < 1
    synthetic_run.save(tmp_path / "cbs")
    assert main(["compare", str(tmp_path / "cbs"), result["run"]]) == 0
    assert "(subsampling inverse_degree) against" in capsys.readouterr().out
    ks.write_report([tmp_path], tmp_path / "report.html")
    assert '<td class="text">inverse_degree<td>1' in (tmp_path / "report.html").read_text()


def test_report_separates_partials_with_different_arguments(synthetic_kg, tmp_path):
    runs = [
        ks.train(
            synthetic_kg, subsampling=partial(write_random_weights, scale=n), seed=n, **SETTINGS
        )
        for n in (1, 2)
    ]
    ks.write_report(runs, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f">write_random_weights(scale={n})<td>1" in page for n in (1, 2))


def test_name_of_partial_is_short_and_depends_only_on_values():
    def get_name(value):
        return get_function_name(partial(write_random_weights, scale=value))

    ones, changed = torch.ones(5000), torch.ones(5000).index_fill(0, torch.tensor(2500), 2)
    assert get_name(ones) == get_name(ones.clone()) != get_name(changed)
    assert len(get_name(ones)) < 40
    assert get_name(write_random_weights) == (
        "write_random_weights(scale=<function write_random_weights>)"
    )


def test_function_of_a_plugin_is_found_by_name(synthetic_kg_directory, tmp_path, cli, request):
    request.addfinalizer(PLUGIN_FUNCTIONS.clear)
    words = "train", synthetic_kg_directory, "--out", tmp_path / "run", "--steps", 2, "--dim", 4
    words += "--subsampling", "inverse_degree"
    assert "unknown subsampling" in cli(*words, expect_error=True)
    cli(*words, "--plugin", EXAMPLE_PATH)
    run = ks.load_run(tmp_path / "run")
    assert run.settings.subsampling == "inverse_degree"
    assert run.history["effective_sample_size"]["pos_weight"] < 1
