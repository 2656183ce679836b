"""Held-out triples that an earlier run was trained on."""

import pytest

import dglke_sub as ks

from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"model": "DistMult", "steps": 4}
ROWS = [(f"e{i % 60}", "r", f"e{(i % 60 + 1 + i // 60) % 60}") for i in range(300)]
REVERSED_ROWS = [(tail, "renamed", head) for head, _, tail in ROWS]


@pytest.fixture(scope="module")
def earlier_run():
    kg = ks.KnowledgeGraph.from_triples(ROWS)
    return ks.train(kg, subsampling="none", holdout=0.1, **SETTINGS)


def test_drawn_splits_avoid_entity_pairs_of_the_earlier_run(earlier_run):
    kg = ks.KnowledgeGraph.from_triples([*REVERSED_ROWS, ROWS[0]])
    run = ks.train(kg, init_from=earlier_run, subsampling="none", **SETTINGS)
    trained_pairs = {frozenset(triple[::2]) for triple in earlier_run.kg.get_named_triples()}
    held_out_pairs = {frozenset(triple[::2]) for triple in run.kg.get_named_triples("test")}
    assert held_out_pairs and not held_out_pairs & trained_pairs
    assert "leaked_indices" not in run.history


@pytest.mark.parametrize("keyword", ["init_from", "sub_model"])
def test_leakage_is_reported_with_the_metrics(earlier_run, keyword, tmp_path, caplog):
    def interrupt(validation):
        raise KeyboardInterrupt

    rows = earlier_run.kg.get_named_triples()
    test_rows = [rows[0], rows[1][::-1], *earlier_run.kg.get_named_triples("test")]
    kg = ks.KnowledgeGraph.from_triples(
        rows[2:], earlier_run.kg.get_named_triples("valid"), test_rows
    )
    out = tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        ks.train(kg, out=out, on_validation=interrupt, **{keyword: earlier_run}, **SETTINGS)
    run = ks.train(kg, out=out, resume=True, progress=False)
    assert run.history["leaked_indices"] == {"test": [0, 1]}
    caplog.clear()
    assert ks.load_run(out).evaluate().leakage_counts["in_earlier_run"] == 2
    assert "may inflate the result" in caplog.text
    later_run = ks.train(kg, init_from=run, subsampling="none", **SETTINGS)
    assert later_run.history["leaked_indices"] == {"test": [0, 1]}
    if keyword == "init_from":
        ks.write_report([out], tmp_path / "report.html")
        assert "Up to 2 test triples" in (tmp_path / "report.html").read_text()
