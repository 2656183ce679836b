import errno
import os
import signal

import pytest

import dglke_sub as ks
from dglke_sub.storage import tensor_files
from dglke_sub.training.step import Step

from support.assertions import have_equal_parameters
from support.data import SMALL_TRAIN_FLAGS, SMALL_TRAIN_SETTINGS, read_directory_files

SETTINGS = SMALL_TRAIN_SETTINGS | {"sub_steps": 10, "validate_every": 3, "checkpoint_every": 4}


@pytest.fixture
def schedule_at_step(monkeypatch):
    """Do something once, during the n-th training step from now. The sub-model's count too."""

    def schedule_action(number, action):
        original, calls = Step.__call__, iter(range(1, 10**6))

        def step(*arguments):
            if next(calls) == number:
                action()
            return original(*arguments)

        monkeypatch.setattr(Step, "__call__", step)

    return schedule_action


def raise_system_exit():
    raise SystemExit


@pytest.mark.parametrize(("call", "step"), [(2, 0), (7, 0), (12, 0), (16, 4), (30, 16)])
@pytest.mark.parametrize(
    "options", [{}, {"preset": "paper", "model": "HAKE"}, {"model": "RESCAL", "subsampling": "mix"}]
)
def test_resumed_run_matches_uninterrupted_run(
    synthetic_kg, tmp_path, schedule_at_step, call, step, options
):
    unbroken = ks.train(synthetic_kg, **SETTINGS, **options)
    schedule_at_step(call, raise_system_exit)
    with pytest.raises(SystemExit):
        ks.train(synthetic_kg, out=tmp_path / "run", **SETTINGS, **options)
    resumed = ks.train(synthetic_kg, out=tmp_path / "run", resume=True, progress=False)
    assert resumed.resumed_from_step == step
    assert have_equal_parameters(resumed, unbroken)
    assert have_equal_parameters(ks.load_run(tmp_path / "run"), unbroken)
    assert ks.train(synthetic_kg, out=tmp_path / "run", resume=True).resumed_from_step == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_checkpoint_and_prints_resume_command(
    synthetic_kg_directory, tmp_path, cli, schedule_at_step, number
):
    command = (
        "train",
        synthetic_kg_directory,
        "--out",
        tmp_path / "my run",
        "--subsampling",
        "cbs",
        *SMALL_TRAIN_FLAGS,
    )
    schedule_at_step(7, lambda: os.kill(os.getpid(), number))
    message = cli(*command, expect_error=True)
    assert "step 7 of RotatE is saved" in message
    assert f"'{tmp_path}/my run'" in message
    assert message.endswith("--resume\n")
    assert cli("evaluate", tmp_path / "my run")["queries"] > 0
    assert cli(*command, "--resume")["resumed_from_step"] == 7


def test_signal_during_the_last_validation_is_not_lost(synthetic_kg, tmp_path):
    def stop(validation):
        if validation["step"] == 20:
            os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        ks.train(synthetic_kg, out=tmp_path, on_validation=stop, **SMALL_TRAIN_SETTINGS)
    steps = [
        entry["step"]
        for entry in ks.train(synthetic_kg, out=tmp_path, resume=True).history["validations"]
    ]
    assert steps == [5, 10, 15, 20]


def test_resume_error_names_changed_input(synthetic_kg, tmp_path):
    triples, out = synthetic_kg.get_named_triples(), tmp_path / "run"
    ks.train(ks.KnowledgeGraph.from_triples(triples), out=out, **SMALL_TRAIN_SETTINGS)
    before = read_directory_files(out)
    cases = [
        (triples, {"dim": 9}, "dim was 8 and is now 9"),
        (triples, {"model": "transe"}, "model was 'RotatE' and is now 'TransE'"),
        (triples[:-1], {}, "0 train triples are new and 1 are gone"),
        ([*triples, ("Zed", "knows", "Zoe")], {}, "'Zed' is new"),
    ]
    for changed_triples, settings, message in cases:
        with pytest.raises(ks.InputError, match=message):
            ks.train(
                ks.KnowledgeGraph.from_triples(changed_triples), out=out, resume=True, **settings
            )
    ks.train(
        ks.KnowledgeGraph.from_triples(triples[::-1]),
        out=out,
        resume=True,
        threads=1,
        **SMALL_TRAIN_SETTINGS,
    )
    assert read_directory_files(out) == before


def test_full_disk_keeps_last_checkpoint(synthetic_kg, tmp_path, schedule_at_step, monkeypatch):
    def write_truncated_file(_tensors, path, _metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    schedule_at_step(
        20, lambda: monkeypatch.setattr(tensor_files, "save_file", write_truncated_file)
    )
    with pytest.raises(OSError, match="No space left"):
        ks.train(synthetic_kg, out=tmp_path / "run", **SETTINGS)
    monkeypatch.undo()
    assert not list(tmp_path.rglob("*.partial"))
    resumed = ks.train(synthetic_kg, out=tmp_path / "run", resume=True, **SETTINGS)
    assert resumed.resumed_from_step == 8
    assert have_equal_parameters(resumed, ks.train(synthetic_kg, **SETTINGS))


def test_model_is_saved_before_a_failing_validation(synthetic_kg, tmp_path, monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(
            "dglke_sub.evaluation.evaluator.RankEvaluator.compute_ranks", raise_memory_error
        )
        ks.train(
            synthetic_kg,
            out=tmp_path / "run",
            subsampling="cbs",
            validate_every=100,
            **SMALL_TRAIN_SETTINGS,
        )
    assert ks.load_run(tmp_path / "run").history["steps"] == 20
    resumed = ks.train(synthetic_kg, out=tmp_path / "run", resume=True)
    assert [entry["step"] for entry in resumed.history["validations"]] == [20]
