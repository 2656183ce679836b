"""`refit` trains on every split, and only the earlier fit gives held-out figures."""

import shutil

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.pipeline import api, refit
from dglke_sub.runs.run_directory import RunDirectory
from dglke_sub.training.step import Step

from support.assertions import have_equal_parameters
from support.data import SMALL_TRAIN_SETTINGS

SETTINGS = SMALL_TRAIN_SETTINGS | {"steps": 8, "validate_every": 4, "checkpoint_every": 3}
SETTINGS |= {"model": "DistMult", "subsampling": "none"}


@pytest.fixture(scope="module")
def kg():
    return ks.synthetic_graph(people=30)


@pytest.fixture(scope="module")
def run_path(kg, tmp_path_factory):
    path = tmp_path_factory.mktemp("refit") / "run"
    ks.train(kg, out=path, refit=True, **SETTINGS | {"rerank": True})
    return path


def test_refit_trains_on_all_splits_and_keeps_earlier_second_stage(kg, run_path):
    run = ks.load_run(run_path)
    assert have_equal_parameters(run.earlier_fit, ks.train(kg, **SETTINGS))
    assert not run.kg.has_splits
    assert np.array_equal(run.kg.train, kg.concatenate_splits())
    assert run.second_stage.scorers[0].model is run.model
    for name, tensor in run.earlier_fit.second_stage.tensors.items():
        assert run.second_stage.tensors[name].equal(tensor)
    head, relation, tail = kg.get_named_triples("test")[0]
    predictions = run.predict(head, relation, k=kg.num_entities)
    assert tail not in [prediction.tail for prediction in predictions]
    assert 0 < predictions[0].probability < 1


def test_refit_stops_at_kept_step_of_full_schedule(kg, monkeypatch):
    monkeypatch.setattr(
        "dglke_sub.training.trainer.get_validation_mrr", lambda v: (-v.get("step", 8), "")
    )
    run = ks.train(kg, refit=True, **SETTINGS)
    assert run.earlier_fit.history["best_step"] == run.history["steps"] == 4
    same_data = ks.KnowledgeGraph(
        kg.entities, kg.schema, {"train": run.kg.train, "valid": kg.valid}
    )
    expected = ks.train(same_data, progress=False, **vars(run.earlier_fit.settings))
    assert have_equal_parameters(run, expected)


def test_held_out_metrics_are_labelled_as_earlier_fit(kg, run_path, cli):
    run, result = ks.load_run(run_path), cli("evaluate", run_path)
    assert result["is_earlier_fit"]
    assert result["mrr"] == run.earlier_fit.evaluate().mrr
    assert run.evaluate(test=kg.get_named_triples("test")[:3]).is_earlier_fit
    assert run.evaluate(graph=kg).is_earlier_fit
    assert not run.evaluate("train").is_earlier_fit
    unseen = run.predict(*kg.get_named_triples()[0][:2])[0]
    assert not run.evaluate(test=[(unseen.head, unseen.relation, unseen.tail)]).is_earlier_fit


def test_rerank_fits_on_earlier_fit(run_path, monkeypatch):
    source, fitted_runs = ks.load_run(run_path), []

    def record_fit(job, runs, *_):
        fitted_runs.extend(runs)
        return source.earlier_fit.second_stage

    monkeypatch.setattr("dglke_sub.pipeline.second_stage._fit_second_stage", record_fit)
    run = ks.rerank(source)
    assert fitted_runs == [source.earlier_fit]
    assert run.second_stage.scorers[0].model is source.model
    assert run.earlier_fit.model is source.earlier_fit.model


def test_compare_and_report_use_earlier_fit(run_path, tmp_path, monkeypatch):
    earlier_fit = ks.load_run(run_path).earlier_fit
    [record] = ks.compare([earlier_fit, run_path])
    assert record["earlier_fits"] == [str(run_path)]
    assert record["metrics"]["mrr"]["difference"] == 0
    monkeypatch.setattr("dglke_sub.experiments.figures.render_figure", lambda *_: "")
    assert ks.write_report([run_path], page := tmp_path / "report.html") == 1
    assert "those of the earlier fit: run" in page.read_text("utf-8")


def test_warm_start_uses_earlier_fit_unless_nothing_is_held_out(kg, run_path):
    source, settings = ks.load_run(run_path), SETTINGS | {"steps": 1, "validate_every": 0}
    for data in (kg, kg.merge_splits()):
        run = ks.train(data, init_from=run_path, **settings)
        assert "leaked_indices" not in run.history
        assert have_equal_parameters(run, ks.train(data, init_from=source.earlier_fit, **settings))
    run = ks.train(kg, init_from=run_path, holdout=0, **settings)
    from_earlier_fit = ks.train(kg, init_from=source.earlier_fit, holdout=0, **settings)
    assert not have_equal_parameters(run, from_earlier_fit)


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (RunDirectory, "write_inputs", 2),
        (Step, "__call__", 5),
        (api, "refit_run", 1),
        (Step, "__call__", 12),
        (refit, "attach_earlier_fit", 1),
    ],
)
def test_interrupted_refit_resumes_to_same_model(
    kg, run_path, tmp_path, monkeypatch, owner, name, call
):
    original, calls = getattr(owner, name), iter(range(1, 100))

    def exit_at_call(*arguments):
        if next(calls) == call:
            raise SystemExit
        return original(*arguments)

    monkeypatch.setattr(owner, name, exit_at_call)
    settings = SETTINGS | {"out": tmp_path / "run", "refit": True, "resume": True}
    with pytest.raises(SystemExit):
        ks.train(kg, **settings)
    resumed, expected = ks.train(kg, **settings), ks.load_run(run_path)
    assert have_equal_parameters(resumed, expected)
    assert have_equal_parameters(resumed.earlier_fit, expected.earlier_fit)


def test_saved_copy_keeps_earlier_fit_and_refuses_another(kg, run_path, tmp_path):
    ks.load_run(run_path).save(copy := tmp_path / "copy")
    assert have_equal_parameters(ks.load_run(copy).earlier_fit, ks.load_run(run_path).earlier_fit)
    shutil.rmtree(copy / "earlier_fit")
    ks.train(kg, out=copy / "earlier_fit", seed=1, **SETTINGS)
    with pytest.raises(ks.InputError, match="from another run"):
        ks.load_run(copy)


def test_refit_refuses_holdout_zero_and_changed_data(kg, run_path):
    with pytest.raises(ks.InputError, match="omit `refit`"):
        ks.train(kg, refit=True, holdout=0, **SETTINGS)
    with pytest.raises(ks.InputError, match="changed data"):
        ks.train(kg.replace_splits(kg.splits | {"test": kg.test[1:]}), out=run_path, resume=True)
