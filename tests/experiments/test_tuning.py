import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.presets.resolution import get_resolved_settings
from dglke_sub.training.trainer import Trainer

from support.assertions import have_equal_parameters
from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS
from support.processes import ForkedPython

SMALL_STUDY_SETTINGS = SMALL_TRAIN_SETTINGS | {
    "steps": 8,
    "sub_model": "DistMult",
    "sub_subsampling": "none",
}


@pytest.fixture
def trained_labels(monkeypatch):
    """The label of every model that gets trained."""
    labels, original = [], Trainer.train_model

    def train_model(self, label, show_progress):
        labels.append(label)
        original(self, label, show_progress)

    monkeypatch.setattr(Trainer, "train_model", train_model)
    return labels


def test_tune_runs_paper_selection(synthetic_kg_directory, tmp_path, cli, trained_labels):
    command = (
        "tune",
        synthetic_kg_directory,
        "--out",
        tmp_path / "study",
        "--no-prune",
        *SMALL_TRAIN_FLAGS,
    )
    result = cli(*command)
    trials = result["trials"]
    assert [t["settings"]["subsampling"] for t in trials] == ["none", "cbs"] + ["mbs"] * 15 + [
        "mix"
    ] * 5
    assert sum(label.startswith("sub-model") for label in trained_labels) == 10

    def get_best_settings(stage):
        return max(stage, key=lambda trial: trial["mrr"])["settings"]

    assert {t["settings"]["sub_model"] for t in trials[12:]} == {
        get_best_settings(trials[2:12])["sub_model"]
    }
    assert {t["settings"]["alpha"] for t in trials[17:]} == {
        get_best_settings(trials[2:17])["alpha"]
    }
    assert result["best"]["settings"] == get_best_settings(trials)
    assert cli("evaluate", result["run"], "--split", "valid")["mrr"] == result["best"]["mrr"]

    trained_labels.clear()
    assert cli(*command) == result
    assert not trained_labels
    assert "another dim;" in cli(*command, "--dim", 9, expect_error=True)
    cli("train", synthetic_kg_directory, "--out", tmp_path / "again", "--config", result["config"])
    assert have_equal_parameters(ks.load_run(tmp_path / "again"), ks.load_run(result["run"]))

    assert cli("report", tmp_path / "study", "--out", tmp_path / "r.html")["runs"] == 1
    assert "sub_model=HAKE" in (tmp_path / "r.html").read_text()


def test_tune_continues_after_divergence_and_interruption(synthetic_kg, tmp_path, monkeypatch):
    original, seen = Trainer.train_model, []

    def train_model(self, label, show_progress):
        seen.append(self.settings.alpha)
        if self.settings.alpha == 2:
            raise ks.DivergedError("training diverged")
        if self.settings.alpha == 1 and seen.count(1) == 1:
            raise KeyboardInterrupt
        original(self, label, show_progress)

    monkeypatch.setattr(Trainer, "train_model", train_model)
    with pytest.raises(KeyboardInterrupt):
        ks.tune(synthetic_kg, tmp_path, prune=False, **SMALL_STUDY_SETTINGS)
    trials = ks.tune(synthetic_kg, tmp_path, prune=False, **SMALL_STUDY_SETTINGS)["trials"]
    assert [t["state"] for t in trials] == ["complete"] * 3 + ["failed"] + ["complete"] * 9
    assert trials[3]["error"] == "training diverged"


def test_study_keeps_its_settings_when_the_preset_changes(synthetic_kg, tmp_path, monkeypatch):
    settings = SMALL_STUDY_SETTINGS | {"subsampling": "mbs", "prune": False}
    with monkeypatch.context() as patch:
        patch.setattr(ks.RotatE, "preset_lr", (0.02, 0.02))
        result = ks.tune(synthetic_kg, tmp_path, minutes=1e-9, **settings)
    stored_lr = ks.load_run(result["run"]).settings.lr
    learning_rates, original = set(), Trainer.train_model

    def train_model(self, label, show_progress):
        learning_rates.add(self.settings.lr)
        original(self, label, show_progress)

    monkeypatch.setattr(Trainer, "train_model", train_model)
    assert len(ks.tune(synthetic_kg, tmp_path, **settings)["trials"]) == 7
    preset_lr = get_resolved_settings(synthetic_kg, {"model": "RotatE", "dim": 8, "steps": 8}).lr
    assert learning_rates == {stored_lr} != {preset_lr}


def test_timed_search_prunes_and_keeps_given_settings(synthetic_kg, tmp_path, monkeypatch):
    clock = iter(np.arange(0, 1e6, 0.5))
    monkeypatch.setattr(
        "dglke_sub.experiments.tuning.time", type("Clock", (), {"monotonic": lambda: next(clock)})
    )
    monkeypatch.setattr(
        "dglke_sub.experiments.trial_runner.time", type("Clock", (), {"monotonic": lambda: 0})
    )
    trials = ks.tune(synthetic_kg, tmp_path, minutes=0.3, **SMALL_STUDY_SETTINGS)["trials"]
    assert [t["settings"]["subsampling"] for t in trials[:3]] == ["mix", "none", "cbs"]
    assert all(set(t["settings"]) == {"subsampling", "alpha", "mix", "lr"} for t in trials[3:])
    assert {t["state"] for t in trials} == {"complete", "pruned"}


@pytest.mark.parametrize("shared", ["directory", "database"])
def test_two_processes_share_a_study(synthetic_kg_directory, tmp_path, shared):
    command = ["-m", "dglke_sub", "tune", synthetic_kg_directory, "--json", "--threads", "1"]
    command += SMALL_TRAIN_FLAGS
    command += ["--sub-model", "DistMult", "--no-prune", "--out"]
    if shared == "directory":
        commands = [[*command, tmp_path / "study"]] * 2
    else:
        import optuna

        optuna.storages.RDBStorage(url := f"sqlite:///{tmp_path}/study.db")
        commands = [[*command, tmp_path / name, "--storage", url] for name in "ab"]
    workers = [ForkedPython(words) for words in commands]
    outputs = [worker.communicate() for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], outputs
    first, second = (json.loads(out) for out, _ in outputs)
    assert first["best"] == second["best"]
    assert len({json.dumps(t["settings"], sort_keys=True) for t in first["trials"]}) == 14
    if shared == "directory":  # SQLite may hand one trial to both workers.
        assert sum(err.count("Trial ") for _, err in outputs) == len(first["trials"])


FIXED_SEARCH_SETTINGS = SMALL_STUDY_SETTINGS | {"alpha": 0.5, "prune": False}


def test_tune_resumes_trial_after_deadline(synthetic_kg, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "dglke_sub.experiments.trial_runner.time", type("Clock", (), {"monotonic": lambda: np.inf})
    )
    ks.tune(synthetic_kg, tmp_path, minutes=1e-9, **FIXED_SEARCH_SETTINGS)
    trials = ks.tune(synthetic_kg, tmp_path, minutes=1e-9, **FIXED_SEARCH_SETTINGS)["trials"]
    assert [t["state"] for t in trials] == ["complete", "unfinished", "waiting"]
    assert {
        t["state"] for t in ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)["trials"]
    } == {"complete"}


def test_best_run_has_requested_subsampling(synthetic_kg, tmp_path, monkeypatch):
    def evaluate(run, split, baseline):
        return SimpleNamespace(
            mrr=0.9 if run.settings.subsampling == "mbs" else run.settings.mix / 2
        )

    monkeypatch.setattr(ks.Run, "evaluate", evaluate)
    settings = ks.load_run(
        ks.tune(synthetic_kg, tmp_path, subsampling="mix", **FIXED_SEARCH_SETTINGS)["run"]
    ).settings
    assert (settings.subsampling, settings.mix) == ("mix", 0.9)
    with pytest.raises(ks.InputError, match="another mix"):
        ks.tune(synthetic_kg, tmp_path, subsampling="mix", mix=0.5, **FIXED_SEARCH_SETTINGS)


@pytest.mark.parametrize("summary", ["", "[1]", '{"trials": [{"patient": 1}]}', "notes"])
def test_tune_rejects_non_study_directory(synthetic_kg, tmp_path, summary):
    (tmp_path / "trials.json").write_text(summary)
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(ks.InputError, match="neither empty nor a study"):
        ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == sorted([summary, "mine"])


@pytest.mark.parametrize("mine", ["best/notes.txt", "config.json", None])
def test_tune_archives_modified_best_run(synthetic_kg, tmp_path, monkeypatch, mine):
    def evaluate(run, split, baseline):
        return SimpleNamespace(mrr=0.9 if run.settings.subsampling == "none" else 0.1)

    monkeypatch.setattr(ks.Run, "evaluate", evaluate)
    ks.tune(synthetic_kg, tmp_path, minutes=1e-9, **FIXED_SEARCH_SETTINGS)
    if mine:
        (tmp_path / mine).write_text("steps = 7")
    result = ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)
    assert ks.load_run(result["run"]).settings.subsampling == "none"
    assert json.loads((tmp_path / "config.json").read_text())["subsampling"] == "none"
    assert (tmp_path / "earlier-1").exists() == bool(mine)
    if mine:
        assert (tmp_path / "earlier-1" / mine).read_text() == "steps = 7"
        (tmp_path / mine).write_text("steps = 9")
        ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)
        assert (tmp_path / mine).read_text() == "steps = 9"


def test_tune_rejects_changed_storage_url(synthetic_kg, tmp_path):
    ks.tune(synthetic_kg, tmp_path / "study", minutes=1e-9, **FIXED_SEARCH_SETTINGS)
    with pytest.raises(ks.InputError, match="another storage"):
        ks.tune(
            synthetic_kg,
            tmp_path / "study",
            storage=f"sqlite:///{tmp_path}/study.db",
            **FIXED_SEARCH_SETTINGS,
        )


def test_setting_of_the_softmax_chooses_that_loss(synthetic_kg, tmp_path):
    result = ks.tune(
        synthetic_kg, tmp_path, minutes=1e-9, negative_mode="all", **FIXED_SEARCH_SETTINGS
    )
    assert ks.load_run(result["run"]).settings.loss == "softmax"


@pytest.fixture
def forbid_waiting(monkeypatch):
    def fail(seconds):
        pytest.fail("tune waited for a worker that does not exist")

    monkeypatch.setattr(
        "dglke_sub.experiments.trial_runner.time",
        SimpleNamespace(sleep=fail, monotonic=time.monotonic),
    )


def interrupt_first_trial(kg, directory, monkeypatch, **options):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_model", interrupt)
        ks.tune(kg, directory, **options, **FIXED_SEARCH_SETTINGS)


@pytest.mark.parametrize("ending", [b"", b'{"op_code":0,"study_name":"dglke_sub"}\n' * 2])
def test_tune_resumes_after_a_partial_write(
    synthetic_kg, tmp_path, monkeypatch, forbid_waiting, ending
):
    interrupt_first_trial(synthetic_kg, tmp_path, monkeypatch)
    journal = tmp_path / "study.log"
    journal.write_bytes(journal.read_bytes()[:-10] + ending)
    assert {
        t["state"] for t in ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)["trials"]
    } == {"complete"}


def test_tune_keeps_the_records_after_a_damaged_one(synthetic_kg, tmp_path, monkeypatch):
    interrupt_first_trial(synthetic_kg, tmp_path, monkeypatch)
    journal = tmp_path / "study.log"
    journal.write_bytes(damaged := bytes(10) + journal.read_bytes()[10:])
    with pytest.raises(ks.InputError, match="damaged at byte 0"):
        ks.tune(synthetic_kg, tmp_path, **FIXED_SEARCH_SETTINGS)
    assert journal.read_bytes() == damaged


@pytest.mark.parametrize("uses_database", [False, True])
def test_tune_resumes_a_renamed_study(
    synthetic_kg, tmp_path, monkeypatch, forbid_waiting, uses_database
):
    storage = f"sqlite:///{tmp_path}/study.db" if uses_database else None
    interrupt_first_trial(synthetic_kg, tmp_path / "before", monkeypatch, storage=storage)
    directory = (tmp_path / "before").rename(tmp_path / "after")
    trials = ks.tune(synthetic_kg, directory, storage=storage, **FIXED_SEARCH_SETTINGS)["trials"]
    assert {trial["state"] for trial in trials} == {"complete"}
