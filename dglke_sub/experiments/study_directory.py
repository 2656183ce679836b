"""A tuning study's directory: how it is recognised, and its best run and config."""

import itertools
import logging
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..pipeline.resume import check_same_data
from ..runs.migrations import RUN_MIGRATIONS, migrate_settings
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..settings import read_config
from ..storage.atomic_files import PARTIAL_SUFFIX, list_entries, read_json, write_json

log = logging.getLogger(__name__)

_TRIAL_KEYS = {"number", "state", "mrr", "settings", "error"}


class StudyDirectory:
    """The summary is the first file, and stays empty until a worker has ended."""

    def __init__(self, path: Path) -> None:
        self.path, self.summary_path = path, path / "trials.json"
        self.best_run_path, self.config_path = path / "best", path / "config.json"
        self.trials_path, self.sub_models_path = path / "trials", path / "sub_models"
        self.journal_path, self.lock_path = path / "study.log", path / ".lock"

    def read_trials(self) -> list[dict[str, Any]]:
        return read_json(self.summary_path)["trials"] if self.summary_path.stat().st_size else []

    def contains_study(self) -> bool:
        has_results = self.best_run_path.exists() or self.config_path.exists()
        try:
            trials = self.read_trials()
            return all(set(t) == _TRIAL_KEYS for t in trials) and bool(trials or not has_results)
        except (OSError, InputError, LookupError, TypeError):
            return False

    def initialize(self) -> None:
        names = {path.name for path in list_entries(self.path)} if self.path.is_dir() else set()
        in_use = self.path.is_file() or names - {self.summary_path.name + PARTIAL_SUFFIX}
        if in_use and not self.contains_study():
            raise InputError(f"{self.path} exists and is neither empty nor a study; choose another")
        self.path.mkdir(parents=True, exist_ok=True)
        self.summary_path.touch()

    def find_graph(self, digest: str, source: KnowledgeGraph) -> KnowledgeGraph | None:
        """The graph with `digest` from one of the study's runs, if it has the data of `source`."""
        for path in (self.best_run_path, *self.trials_path.glob("*")):
            if (run := RunDirectory(path)).manifest_path.exists():
                with suppress(InputError):
                    if (kg := run.read_graph()).compute_hash() == digest:
                        check_same_data(kg, source)
                        return kg
        return None

    def save_best_run(self, run: Run) -> None:
        """Replace the best run. Archive it if the user has added files or edited its config."""
        previous_run = RunDirectory(self.best_run_path)
        settings = run.settings.get_result_settings()
        is_finished = previous_run.model_path.exists()
        stored = previous_run.read_settings().get_result_settings() if is_finished else None
        if stored != settings:
            is_edited = self.config_path.exists() and not self._matches_config(stored)
            if is_edited or previous_run.has_foreign_files():
                self._archive_best_run()
            shutil.rmtree(self.best_run_path, ignore_errors=True)
            self.config_path.unlink(missing_ok=True)
            run.save(self.best_run_path)
        if not self.config_path.exists():
            write_json(self.config_path, settings)

    def _matches_config(self, settings: dict[str, Any] | None) -> bool:
        try:
            # A config of an older format version lacks the settings that were added since.
            config = read_config(self.config_path)
            return settings is not None and migrate_settings(config, 1, RUN_MIGRATIONS) == settings
        except InputError:
            return False

    def _archive_best_run(self) -> None:
        archive_paths = (self.path / f"earlier-{number}" for number in itertools.count(1))
        (archive_path := next(path for path in archive_paths if not path.exists())).mkdir()
        for path in filter(Path.exists, (self.best_run_path, self.config_path)):
            path.rename(archive_path / path.name)
        log.warning("The study has a new best run. The earlier one is now in %s.", archive_path)
