"""Texts in the second stage, with a tiny random encoder."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.errors import InputError
from dglke_sub.graph.adjacency import AdjacencyIndex
from dglke_sub.pipeline import second_stage
from dglke_sub.text.text_scorer import TextScorer
from dglke_sub.text.text_training import train_text_model

from support.data import SMALL_TRAIN_SETTINGS, write_rows

pytest.importorskip("transformers")

ENCODER = Path(__file__).parents[1] / "stored/encoder"
SETTINGS = SMALL_TRAIN_SETTINGS | {"rerank": None, "model": "DistMult", "subsampling": "none"}

# Only its text tells an item's category. The last item has no text.
CATEGORIES = np.random.default_rng(0).integers(30, size=240).tolist()
TRIPLES = [(f"item{index}", "is_a", f"c{category}") for index, category in enumerate(CATEGORIES)]
TEXTS = {head: f"{head[4:]}, a kind of {tail}" for head, _, tail in TRIPLES[:-1]}
TEXTS |= {tail: tail for _, _, tail in TRIPLES}
KG = ks.KnowledgeGraph.from_triples(TRIPLES[80:], TRIPLES[:60], TRIPLES[60:80])


@pytest.fixture(scope="module", autouse=True)
def isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("DGLKE_SUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def run_path(tmp_path_factory):
    """The run is interrupted before its second stage, and resumed without the texts."""
    path = tmp_path_factory.mktemp("text") / "run"
    text_path = write_rows(path.with_name("texts.tsv"), TEXTS.items())
    with pytest.MonkeyPatch.context() as monkeypatch, pytest.raises(KeyboardInterrupt):
        monkeypatch.setattr(second_stage, "_fit_second_stage", raise_interrupt)
        ks.train(KG, out=path, entity_text=text_path, encoder=ENCODER, **SETTINGS)
    ks.train(KG, out=path, resume=True, progress=False)
    return path


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def test_text_ranks_what_the_graph_cannot_and_needs_no_encoder(run_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    run = ks.load_run(run_path).with_entity_text(TEXTS)
    metrics = run.evaluate(baseline=False)
    assert metrics.by_side["tail"].mrr > 0.7 > 2 * metrics.embedding.mrr
    assert len(run.predict(TRIPLES[-1][0], "is_a", include_known=True)) == 10
    assert not (run_path / "texts.safetensors").exists()


def test_entity_with_only_a_text_gets_predictions(cli, run_path, tmp_path):
    """The random encoder leaves some answers out of the shortlist. Chance would find 1 in 30."""
    pairs = [(f"new{index}", f"c{index}") for index in range(30)]
    texts = [(f"9{tail[1:]}, a kind of {tail}", head) for head, tail in pairs]
    text_path = write_rows(tmp_path / "new.csv", [("text", "name"), *texts], ";")
    queries = [(h, "is_a", "?") for h, _ in pairs] + [("?", "is_a", t) for _, t in pairs]
    query_path = write_rows(tmp_path / "queries.tsv", queries)
    rows = cli("predict", run_path, "--entity-text", text_path, "--queries", query_path, "-k", 1)
    is_correct = [(row["head"], row["tail"]) in pairs for row in rows]
    assert sum(is_correct[:30]) >= 20
    assert sum(is_correct[30:]) >= 10
    assert not any("untrained" in row for row in rows)


def test_predict_takes_text_delimiter_and_encoding(cli, run_path, tmp_path):
    (path := tmp_path / "new.csv").write_text("zoé;9, a kind of c7\n", "latin-1")
    flags = "--entity-text", path, "--text-delimiter", ";", "--text-encoding", "latin-1"
    [row] = cli("predict", run_path, "--head", "zoé", "--relation", "is_a", "-k", 1, *flags)
    options = {"entity_text": path, "text_delimiter": ";", "text_encoding": "latin-1"}
    assert ks.load_run(run_path).predict("zoé", "is_a", **options)[0].tail == row["tail"]


def test_compare_lists_texts_among_the_differing_settings(run_path):
    run = ks.load_run(run_path)
    edited, plain = run.with_entity_text({"c7": "c8"}), replace(run, second_stage=None)
    first, second = (record["settings"] for record in ks.compare([run, edited, plain]))
    assert (list(first), list(second)) == (["entity_text"], ["entity_text", "encoder"])
    assert second["entity_text"]["baseline"].startswith(f"{len(TEXTS)} texts")
    with pytest.raises(ks.InputError, match="differ in entity_text"):
        ks.compare([[run, edited], plain])


def test_missing_extra_is_reported_before_training(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="pip install"):
        ks.train(KG, out=tmp_path / "run", entity_text=TEXTS, **SETTINGS)
    assert not (tmp_path / "run").exists()


def test_inconsistent_keywords_are_refused(run_path, synthetic_run):
    ks.train(KG, out=run_path, resume=True, entity_text=TEXTS, encoder=ENCODER)
    with pytest.raises(InputError, match="changed `entity_text`"):
        ks.train(KG, out=run_path, resume=True, entity_text=TEXTS | {"c7": "other"})
    with pytest.raises(InputError, match="needs `rerank`"):
        ks.train(KG, entity_text=TEXTS, rerank=False)
    with pytest.raises(InputError, match="trained without text"):
        synthetic_run.with_entity_text(TEXTS)


def test_text_network_reads_only_training_triples(run_path):
    model = ks.load_run(run_path).second_stage.text_model
    other = train_text_model(KG.replace_splits({"train": KG.train}), model.texts)
    torch.testing.assert_close(other.network.state_dict(), model.network.state_dict())


@pytest.mark.parametrize("side", [ks.TAIL, ks.HEAD])
def test_known_edge_is_scored_as_if_it_were_absent(run_path, side):
    model = ks.load_run(run_path).second_stage.text_model
    graphs = (AdjacencyIndex.from_triples(t, KG.num_entities, 1) for t in (KG.train, KG.train[1:]))
    scorers, triple = [TextScorer(model, KG.entities, graph) for graph in graphs], KG.train[:1]
    scores = [scorer.score_triples(triple, side)[0] for scorer in scorers]
    answer = triple[0, 2 if side == ks.TAIL else 0]
    scores += [next(s.score_candidates(triple, side)).scores[0, answer] for s in scorers]
    assert torch.stack(scores).tolist() == pytest.approx([float(scores[0])] * 4, abs=1e-3)
