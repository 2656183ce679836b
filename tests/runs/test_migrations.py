"""Directories that earlier releases wrote: version 1 by b1ad067, and version 2 by fb38d1c.

Only absolute paths were edited out. `scores.json` holds what that release computed from them.
"""

import json
import shutil
from pathlib import Path

import pytest

import dglke_sub as ks
from dglke_sub.settings import AlignSettings

from support.data import TYPED_TRIPLES

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


@pytest.fixture
def typed_kg():
    return ks.KnowledgeGraph.from_triples(
        TYPED_TRIPLES, [("Drug::ibuprofen", "treats", "Disease::headache")]
    )


def copy_stored_version(version, tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / f"version_{version}", tmp_path / "stored")
    return directory, json.loads((directory / "scores.json").read_text())


@pytest.fixture(params=[1, 2])
def stored_version(request, tmp_path):
    return copy_stored_version(request.param, tmp_path)


@pytest.fixture
def change_defaults(monkeypatch):
    """Give other defaults to the settings that version 1 lacks, as a later release might."""
    changes = {"loss": "softmax", "reciprocal": True, "relation_prediction": 1.0}
    defaults = vars(ks.Settings()) | changes | {"precision": "bfloat16"}
    monkeypatch.setattr(ks.Settings.__init__, "__defaults__", tuple(defaults.values()))


def test_run_opens_and_resumes(stored_version, typed_kg):
    directory, scores = stored_version
    for name in ("run", "run/sub_model"):
        assert ks.load_run(directory / name).score(TYPED_TRIPLES) == pytest.approx(
            scores[name], abs=1e-5
        )
    run = ks.train(typed_kg, out=directory / "run", resume=True, progress=False)
    assert run.resumed_from_step == 2
    assert run.score(TYPED_TRIPLES) == pytest.approx(scores["finished"], abs=1e-3)
    assert ks.load_run(directory / "run").score(TYPED_TRIPLES) == run.score(TYPED_TRIPLES)


def test_reciprocal_run_opens_and_saves_in_the_current_version(tmp_path):
    directory, scores = copy_stored_version(2, tmp_path)
    ks.load_run(directory / "softmax_run").save(tmp_path / "copy")
    for path in (directory / "softmax_run", tmp_path / "copy"):
        assert ks.load_run(path).score(TYPED_TRIPLES) == pytest.approx(
            scores["softmax_run"], abs=1e-5
        )


def test_tune_resumes_stored_study(stored_version, typed_kg):
    directory, scores = stored_version
    result = ks.tune(typed_kg, directory / "study", progress=False, **scores["study"])
    assert [trial["mrr"] for trial in result["trials"]] == scores["trials"]
    assert not list(directory.glob("study/earlier-*"))


def test_resumed_study_keeps_its_sampled_splits(tmp_path, monkeypatch):
    directory, scores = copy_stored_version(2, tmp_path)
    rows = [(str(i), r, str((i * 7 + k) % 12)) for i in range(12) for k in (1, 2) for r in "pq"]
    study, settings = directory / "drawn_study", scores["drawn_study"] | {"progress": False}
    expected_test_triples, split = (
        ks.load_run(study / "best").kg.get_named_triples("test"),
        ks.KnowledgeGraph.split,
    )

    def split_with_another_seed(kg, fraction, relations, seed, *arguments, **keywords):
        return split(kg, fraction, relations, seed + 1, *arguments, **keywords)

    monkeypatch.setattr(ks.KnowledgeGraph, "split", split_with_another_seed)
    result = ks.tune(ks.KnowledgeGraph.from_triples(rows), study, **settings)
    assert [trial["mrr"] for trial in result["trials"]] == scores["drawn_trials"]
    assert ks.load_run(result["run"]).kg.get_named_triples("test") == expected_test_triples
    with pytest.raises(ks.InputError, match="another data"):
        ks.tune(ks.KnowledgeGraph.from_triples(rows[1:]), study, **settings)


def test_study_that_ignored_a_holdout_of_0_keeps_its_splits(stored_version, typed_kg):
    directory, scores = stored_version
    journal = directory / "study/study.log"
    journal.write_text(journal.read_text().replace('"holdout":0.05', '"holdout":0.0'))
    result = ks.tune(typed_kg, directory / "study", progress=False, **scores["study"])
    assert ks.load_run(result["run"]).kg.get_named_triples("valid") == typed_kg.get_named_triples(
        "valid"
    )


def test_aligner_opens(stored_version):
    pytest.importorskip("transformers")
    directory, scores = stored_version
    aligner = ks.load_aligner(directory / "aligner", "cpu", encoder=STORED_DIRECTORY / "encoder")
    assert aligner.scores[:8].tolist() == scores["aligner"]["triple_scores"]
    # The encoder runs in bfloat16 where the processor has it.
    expected = pytest.approx(scores["aligner"]["relations"], abs=0.05)
    assert dict(aligner.relations("a 1", "b 2")) == expected
    assert aligner.settings.steps == 2 != AlignSettings().steps


def test_changed_defaults_do_not_reinterpret_a_run(stored_version, change_defaults):
    directory, scores = stored_version
    run = ks.load_run(directory / "run")
    assert (run.settings.loss, run.settings.precision) == ("sigmoid", "float32")
    assert run.score(TYPED_TRIPLES) == pytest.approx(scores["run"], abs=1e-5)


def test_changed_defaults_do_not_reinterpret_a_study(stored_version, typed_kg, change_defaults):
    directory, scores = stored_version
    result = ks.tune(typed_kg, directory / "study", progress=False, **scores["study"])
    settings = ks.load_run(result["run"]).settings
    assert (settings.loss, settings.reciprocal) == ("sigmoid", False)


@pytest.mark.parametrize(("name", "setting"), [("run", "gamma"), ("aligner", "margin")])
def test_missing_setting_does_not_get_its_default(stored_version, name, setting):
    path = stored_version[0] / name / f"{name}.json"
    manifest = json.loads(path.read_text())
    del manifest["settings"][setting]
    path.write_text(json.dumps(manifest))
    with pytest.raises(ks.InputError, match=f"lacks the setting {setting}"):
        getattr(ks, f"load_{name}")(path.parent)


def test_study_of_a_newer_version_is_refused(stored_version, typed_kg):
    directory, scores = stored_version
    journal = directory / "study/study.log"
    journal.write_text(
        journal.read_text().replace('"identity":{', '"identity":{"format_version":99,')
    )
    with pytest.raises(ks.InputError, match="newer format version 99"):
        ks.tune(typed_kg, directory / "study", progress=False, **scores["study"])
