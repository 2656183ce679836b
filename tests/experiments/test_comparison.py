"""`compare` and `report`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import dglke_sub as ks
from dglke_sub.experiments.comparison import compute_paired_interval, compute_seed_interval

from support.data import SMALL_TRAIN_SETTINGS


def test_compare_pairs_queries_by_name(synthetic_kg, synthetic_run):
    reordered = ks.KnowledgeGraph.from_triples(
        *(synthetic_kg.get_named_triples(split)[::-1] for split in synthetic_kg.splits),
        types={
            name: ntype
            for ntype, nodes in synthetic_kg.schema.node_slices.items()
            for name in synthetic_kg.entities[nodes]
        },
    )
    better = ks.train(reordered, subsampling="cbs", progress=False, steps=200, rerank=False)
    same, different = ks.compare([synthetic_run, synthetic_run, better])
    assert same["settings"] == {}
    assert different["settings"]["steps"] == {
        "baseline": synthetic_run.settings.steps,
        "value": 200,
    }
    assert "subsampling" not in different["settings"]
    assert (same["wilcoxon_p"], same["metrics"]["mrr"]["interval"]) == (1, [0, 0])
    gains = (1 / better.evaluate().ranks[::-1] - 1 / synthetic_run.evaluate().ranks).ravel()
    assert different["wilcoxon_p"] == pytest.approx(stats.wilcoxon(gains[gains != 0]).pvalue)
    low, high = different["metrics"]["mrr"]["interval"]
    assert 0 < low < gains.mean() < high


def test_bootstrap_interval_has_expected_width():
    differences = np.random.default_rng(0).normal(size=(2500, 1)).repeat(2, axis=1)
    low, high = compute_paired_interval(differences)
    assert high - low == pytest.approx(2 * 1.96 / 50, rel=0.1)


def test_compare_refuses_different_queries(synthetic_kg, synthetic_run, tmp_path, cli):
    synthetic_run.save(tmp_path / "a")
    ks.train(
        ks.KnowledgeGraph.from_triples(synthetic_kg.get_named_triples()),
        out=tmp_path / "b",
        **SMALL_TRAIN_SETTINGS,
    )
    assert "different queries" in cli("compare", tmp_path / "a", tmp_path / "b", expect_error=True)
    assert "at least two" in cli("compare", tmp_path / "a", expect_error=True)


@pytest.mark.parametrize(("seed_counts", "seed_std"), [((3, 3), 0), ((3, 3), 0.5), ((1, 4), 0.5)])
def test_seed_interval_has_nominal_coverage(seed_counts, seed_std):
    rng = np.random.default_rng(0)

    def sample_group(size):
        seed_effects = rng.normal(0, seed_std, (size, 1))
        return seed_effects + rng.normal(size=50) + rng.normal(size=(size, 50))

    intervals = [compute_seed_interval(*map(sample_group, seed_counts)) for _ in range(300)]
    assert 0.92 < np.mean([low < 0 < high for low, high in intervals]) < 0.99


def test_compare_takes_groups_of_seeds(synthetic_kg, synthetic_run, tmp_path, cli):
    other = ks.train(synthetic_kg, subsampling="cbs", seed=1, **SMALL_TRAIN_SETTINGS)
    renamed = replace(other, settings=replace(other.settings, subsampling="none"))
    paths = [tmp_path / name for name in ("cbs/0", "cbs/1", "none")]
    for run, path in zip((synthetic_run, other, renamed), paths, strict=True):
        run.save(path)
    [record] = cli("compare", paths[2], "--group", *paths[:2])
    mrr, values = record["metrics"]["mrr"], [run.evaluate().mrr for run in (synthetic_run, other)]
    assert (mrr["baseline"], mrr["value"]) == pytest.approx((values[1], np.mean(values)))
    assert (record["seeds"], record["baseline_seeds"], record["wilcoxon_p"]) == (2, 1, None)
    assert list(record["settings"]) == ["subsampling"]
    assert ks.compare([renamed, tmp_path / "cbs"])[0]["metrics"] == record["metrics"]
    assert cli("compare", paths[2], "--group", tmp_path / "cbs")[0]["metrics"] == record["metrics"]
    with pytest.raises(ks.InputError, match="each run once"):
        ks.compare([renamed, [tmp_path / "cbs", paths[0]]])
    for group, message in ([other, renamed], "differ in subsampling"), ([other] * 2, "repeats"):
        with pytest.raises(ks.InputError, match=message):
            ks.compare([group, other])
