import re
from dataclasses import replace

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.experiments.run_groups import collect_results

from support.data import SMALL_TRAIN_SETTINGS


def test_report_is_self_contained_and_escapes_html(synthetic_kg, tmp_path):
    for seed in (0, 1):
        for method in ("none", "mix"):
            ks.train(
                synthetic_kg,
                subsampling=method,
                seed=seed,
                out=tmp_path / f"runs/{method}{seed}",
                **SMALL_TRAIN_SETTINGS,
            )
    ks.tune(
        synthetic_kg,
        study := tmp_path / "<script>",
        minutes=1e-9,
        **SMALL_TRAIN_SETTINGS | {"steps": 8},
    )
    assert ks.write_report([tmp_path / "runs", study], tmp_path / "r.html") == 5
    page = (tmp_path / "r.html").read_text()
    mean = np.mean([ks.load_run(tmp_path / f"runs/mix{seed}").evaluate().mrr for seed in (0, 1)])
    assert f"<td>{100 * mean:.1f} <span" in page
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 8
    assert "<script" not in page
    assert "http" not in page.replace("base64,", "\0").split("\0")[0]
    with pytest.raises(ks.InputError, match="no report"):
        ks.write_report([study], study / "config.json")


def test_report_contrasts_a_sub_model_with_counts(synthetic_kg, synthetic_run, tmp_path):
    unweighted_run, mix_run = (
        ks.train(synthetic_kg, subsampling=method, **SMALL_TRAIN_SETTINGS)
        for method in ("none", "mbs")
    )
    ks.write_report([unweighted_run, synthetic_run, mix_run], page := tmp_path / "r.html")
    [contrast] = ks.compare([synthetic_run, mix_run])
    low, high = contrast["metrics"]["mrr"]["interval"]
    assert "On CBS" in page.read_text()
    assert f"({100 * low:+.1f} to {100 * high:+.1f})" in page.read_text().split("MBS freq")[-1]


def test_report_averages_only_over_seeds(synthetic_kg, synthetic_run, tmp_path):
    for name in ("a", "copy of a"):
        synthetic_run.save(tmp_path / "runs" / name)
    for seed in (0, 1):
        sub_model = ks.train(synthetic_kg, subsampling="none", seed=seed, **SMALL_TRAIN_SETTINGS)
        ks.train(
            synthetic_kg,
            subsampling="mbs",
            sub_model=sub_model,
            out=tmp_path / f"runs/m{seed}",
            **SMALL_TRAIN_SETTINGS,
        )
    ks.train(
        synthetic_kg,
        subsampling="cbs",
        temperature=0.25,
        out=tmp_path / "runs/warm",
        **SMALL_TRAIN_SETTINGS,
    )
    ks.write_report([tmp_path / "runs"], tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert re.findall(r'<td class="text">(.+)<td>(\d+)\n', page) == [
        ("CBS freq", "1"),
        ("MBS freq", "1"),
        ("MBS freq (m1)", "1"),
        ("CBS freq", "1"),
    ]
    assert "Unlike the first of this model: temperature=0.25" in page


def test_report_groups_imported_runs_separately(synthetic_kg, synthetic_run):
    other = ks.train(synthetic_kg, subsampling="none", **SMALL_TRAIN_SETTINGS)
    runs = {
        name: replace(run, settings=synthetic_run.settings, history={"imported": {}})
        for name, run in (("one", synthetic_run), ("two", other))
    }
    [results] = collect_results(runs.items(), "test").values()
    assert [group.method for group in results.groups["RotatE"]] == ["one", "two"]


def test_report_labels_a_graphs_own_weights():
    kg = ks.synthetic_graph(people=150)
    runs = [ks.train(kg, subsampling="none", **SMALL_TRAIN_SETTINGS)]
    ks.add_weights(kg.graph, "cbs")
    [results] = collect_results(
        enumerate([ks.train(kg, **SMALL_TRAIN_SETTINGS), *runs]), "test"
    ).values()
    assert [group.method for group in results.groups["RotatE"]] == ["none", "own weights"]


def test_report_skips_only_real_sub_models(synthetic_kg, synthetic_run, tmp_path):
    def interrupt(validation):
        raise KeyboardInterrupt

    runs = tmp_path / "runs"
    for name in ("sub_model", "sub_model_ablation", "sub_models/mine"):
        synthetic_run.save(runs / name)
    settings = SMALL_TRAIN_SETTINGS | {
        "subsampling": "mbs",
        "sub_steps": 2,
        "on_validation": interrupt,
    }
    for name, cache in (("unfinished", None), ("cached", runs / "sub_models")):
        with pytest.raises(KeyboardInterrupt):
            ks.train(synthetic_kg, out=runs / name, sub_model_cache=cache, **settings)
    assert len(list(runs.rglob("model.safetensors"))) == 5
    assert ks.write_report([runs], tmp_path / "r.html") == 3


def test_report_lists_a_run_without_held_out_triples(synthetic_kg, synthetic_run, tmp_path):
    synthetic_run.save(tmp_path / "runs/evaluated")
    kg = ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples())
    ks.train(kg, out=tmp_path / "runs/final", holdout=0, subsampling="none", **SMALL_TRAIN_SETTINGS)
    assert ks.write_report([tmp_path / "runs"], tmp_path / "r.html") == 2
    page = (tmp_path / "r.html").read_text()
    assert "for lack of test triples: final." in page and "CBS freq" in page
    assert ks.write_report([tmp_path / "runs/final"], tmp_path / "r.html") == 1
