"""An Optuna study whose trials are resumable runs, shared by any number of workers."""

import json
import logging
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import optuna
from filelock import BaseFileLock, FileLock, Timeout
from optuna.trial import FrozenTrial, Trial, TrialState

from ..errors import DivergedError, InputError
from ..evaluation.metrics import get_validation_mrr
from ..graph.knowledge_graph import KnowledgeGraph
from ..pipeline.api import train
from ..pipeline.keywords import split_keywords
from ..pipeline.preparation import create_job
from ..pipeline.weight_function import WeightFunction
from ..runs.migrations import FORMAT_VERSION, migrate_study_identity
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..training.losses import get_loss_class
from .journal import open_journal
from .study_directory import StudyDirectory

log = logging.getLogger(__name__)

Overrides = dict[str, Any]
SEARCH_SPACE: dict[str, tuple[Any, ...]] = {
    "sub_model": ("ComplEx", "DistMult", "TransE", "RotatE", "HAKE"),
    "sub_subsampling": ("none", "cbs"),
    "alpha": (2.0, 1.0, 0.5, 0.1, 0.05, 0.01),
    "mix": (0.1, 0.3, 0.5, 0.7, 0.9),
}
_PENDING_STATES = TrialState.WAITING, TrialState.RUNNING
_GRACE_SECONDS = 60
_TRIAL_TIMEOUT_FACTOR = 5
"""A trial on another machine counts as abandoned after this many times the longest so far."""


class _DeadlineExceeded(Exception):
    pass


class TrialRunner:
    """A trial's user attribute "settings" holds what it changes in the common `settings`.

    `identity` has the settings that all trials share, and the digest of the data.
    """

    def __init__(
        self,
        kg: KnowledgeGraph,
        directory: StudyDirectory,
        overrides: Overrides,
        identity: Overrides,
        storage: str | None,
        prune: bool,
        progress: bool,
    ) -> None:
        self.kg, self.directory, self.overrides, self.progress = kg, directory, overrides, progress
        self.uses_database, self.deadline = bool(storage), float("inf")
        self.weight_function: WeightFunction | None = None
        """The function that `overrides["subsampling"]` names, if any."""
        identity = json.loads(json.dumps(identity))
        with FileLock(directory.lock_path):
            self._open_study(storage, identity)
        stored = migrate_study_identity(self.study.user_attrs["identity"], directory.path)
        stored = dict.fromkeys(SEARCH_SPACE) | json.loads(json.dumps(stored))
        # The trials stay comparable even if this release draws other splits from the same data.
        is_same_graph = identity["data"] == stored["data"]
        self.stored_kg = None if is_same_graph else directory.find_graph(stored["data"], kg)
        if self.stored_kg:
            identity["data"] = stored["data"]
        # Before version 3, a holdout of 0 left given splits as they were.
        stored["holdout"] = stored["holdout"] or identity["holdout"]
        differing = {name: stored[name] for name in identity if identity[name] != stored[name]}
        if changed := [n for n in differing if n in ("data", "edge_weights_hash", *overrides)]:
            raise InputError(
                f"this study began with another {', '.join(changed)}; "
                f"choose another {'`storage` and ' * bool(storage)}`out`"
            )
        # Values from the preset stay as they were when the study began.
        self.settings, self.steps = differing | overrides, stored["steps"]
        # Under the softmax, the ranks are poor until the learning rate has nearly fallen to zero.
        if prune and get_loss_class(stored["loss"]).family != "softmax":
            # From its second half on, a trial stops if it is in the worst quarter.
            self.study.pruner = optuna.pruners.PercentilePruner(
                75, n_startup_trials=4, n_warmup_steps=self.steps // 2
            )

    def _open_study(self, url: str | None, identity: Overrides) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        storage = url or open_journal(self.directory.journal_path)
        try:
            self.storage = optuna.storages.get_storage(storage)
        except Exception as error:  # Each database driver has exception types of its own.
            raise InputError(f"cannot open `storage`: {str(error)[:200]}") from error
        self.study = optuna.create_study(
            storage=self.storage,
            study_name="dglke_sub",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.NopPruner(),
        )
        if "identity" not in self.study.user_attrs:
            if self.directory.trials_path.exists():
                raise InputError(
                    f"the study in {self.directory.path} began with another storage; "
                    "pass that one as `storage`, or choose another `out`"
                )
            self.study.set_user_attr("identity", identity | {"format_version": FORMAT_VERSION})

    def get_trials(self, *states: TrialState) -> list[FrozenTrial]:
        trials = self.study.get_trials(deepcopy=False, states=states or None)
        return [trial for trial in trials if "settings" in trial.user_attrs]

    def _is_eligible(self, overrides: Overrides) -> bool:
        """Whether a trial has the user's settings. The selection of MIX also runs MBS trials."""
        return all(self.overrides.get(name, value) == value for name, value in overrides.items())

    def get_best_trial(self, grid: Sequence[Overrides] | None = None) -> FrozenTrial | None:
        is_candidate = self._is_eligible if grid is None else grid.__contains__
        complete_trials = self.get_trials(TrialState.COMPLETE)
        candidates = [t for t in complete_trials if is_candidate(t.user_attrs["settings"])]
        return max(candidates, key=lambda trial: trial.value or 0, default=None)

    def enqueue_trials(self, grid: Sequence[Overrides]) -> None:
        with FileLock(self.directory.lock_path):
            for overrides in grid:
                if overrides not in [trial.user_attrs["settings"] for trial in self.get_trials()]:
                    self.study.enqueue_trial({}, user_attrs={"settings": overrides})

    def run_grid(self, grid: Sequence[Overrides]) -> None:
        """Work until every point of `grid` has ended, here or in another worker."""
        self.enqueue_trials(grid)
        while any(t.user_attrs["settings"] in grid for t in self.get_trials(*_PENDING_STATES)):
            if not self.run_pending_trial():
                time.sleep(1)

    def run_pending_trial(self) -> bool:
        """Run one waiting or abandoned trial, if there is one."""
        for trial in self.get_trials(*_PENDING_STATES):
            try:
                lock = self._create_trial_lock(trial.number).acquire(timeout=0)
            except Timeout:
                continue
            with lock:
                trial_id = self._get_trial_id(trial.number)
                if self._acquire_trial(self.storage.get_trial(trial_id), trial_id):
                    self._run_trial(Trial(self.study, trial_id))
                    return True
        return False

    def run_suggested_trial(self, suggest: Callable[[Trial], Overrides]) -> None:
        with FileLock(self.directory.lock_path):
            trial = self.study.ask()
        with self._create_trial_lock(trial.number):
            if "settings" not in trial.user_attrs:
                trial.set_user_attr("settings", suggest(trial))
            self._run_trial(trial)

    def _get_trial_id(self, number: int) -> int:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return self.storage.get_trial_id_from_study_id_trial_number(study_id, number)

    def _get_trial_path(self, number: int) -> Path:
        self.directory.trials_path.mkdir(exist_ok=True)
        return self.directory.trials_path / str(number)

    def _create_trial_lock(self, number: int) -> BaseFileLock:
        return FileLock(self._get_trial_path(number).with_suffix(".lock"))

    def _acquire_trial(self, trial: FrozenTrial, trial_id: int) -> bool:
        """The caller holds the trial's lock, so no worker with this directory is running it."""
        if trial.state == TrialState.WAITING:
            return self.storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        if trial.state != TrialState.RUNNING or trial.datetime_start is None:
            return False
        # A journal's workers all share the directory, and a trial's run shows where it began.
        if not self.uses_database or self._get_trial_path(trial.number).exists():
            return True
        durations = [t.duration.total_seconds() for t in self.get_trials() if t.duration]
        age = (datetime.now() - trial.datetime_start).total_seconds()
        if "folder" not in trial.user_attrs:  # Its worker has yet to set it, or has died.
            return age > _GRACE_SECONDS
        timeout = _GRACE_SECONDS + _TRIAL_TIMEOUT_FACTOR * max(durations, default=float("inf"))
        return age > timeout or trial.user_attrs["folder"] == str(self.directory.path)

    def train_trial(self, number: int, overrides: Overrides, **options: Any) -> Run:
        directory = RunDirectory(self._get_trial_path(number))
        keywords = self.settings | overrides
        if self.weight_function and keywords["subsampling"] == self.overrides["subsampling"]:
            keywords["subsampling"] = self.weight_function
        if self.stored_kg and not directory.manifest_path.exists():
            with directory.acquire_lock():
                job = create_job(self.stored_kg, *split_keywords(keywords, None), keep_splits=True)
                job.write_inputs(directory)
        return train(
            self.kg,
            out=directory.path,
            resume=True,
            progress=self.progress,
            sub_model_cache=self.directory.sub_models_path,
            **options,
            **keywords,
        )

    def _run_trial(self, trial: Trial) -> None:
        # Two machines can get the same trial: an overdue one, or any in SQLite (no row locks).
        # One that passes the deadline stays RUNNING, and the next worker resumes it.
        with suppress(optuna.exceptions.UpdateFinishedTrialError, _DeadlineExceeded):
            self._run_trial_to_completion(trial)

    def _run_trial_to_completion(self, trial: Trial) -> None:
        def report_validation(validation: dict[str, float]) -> None:
            step, trial_id = int(validation["step"]), self._get_trial_id(trial.number)
            if step not in self.storage.get_trial(trial_id).intermediate_values:
                trial.report(get_validation_mrr(validation)[0], step)
            is_first_candidate = self.get_best_trial() is None and self._is_eligible(overrides)
            if step == self.steps or is_first_candidate:
                return
            if time.monotonic() > self.deadline:
                raise _DeadlineExceeded
            if trial.should_prune():
                raise optuna.TrialPruned

        self._get_trial_path(trial.number).mkdir(exist_ok=True)
        trial.set_user_attr("folder", str(self.directory.path))
        overrides, value = trial.user_attrs["settings"], None
        log.info("Trial %d: %s", trial.number, overrides)
        try:
            run = self.train_trial(trial.number, overrides, on_validation=report_validation)
            state, value = TrialState.COMPLETE, run.evaluate("valid", baseline=False).mrr
        except optuna.TrialPruned:
            state = TrialState.PRUNED
        except DivergedError as error:
            log.warning("Trial %d failed: %s", trial.number, error)
            trial.set_user_attr("error", str(error))
            state = TrialState.FAIL
        self.study.tell(trial, value, state, skip_if_finished=True)
        # The settings and scores stay in the study; only the best trial keeps its parameters.
        ended_trials = self.get_trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)
        best_trial = self.get_best_trial()
        for other in ended_trials:
            if best_trial is None or other.number != best_trial.number:
                shutil.rmtree(self._get_trial_path(other.number), ignore_errors=True)
