"""A run's directory: its files, their checksums, and the writer's lock."""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..errors import DivergedError, InputError
from ..graph.edge_features import get_edge_weights
from ..graph.events import Events
from ..graph.homogeneous import set_feature
from ..graph.knowledge_graph import SPLITS, KnowledgeGraph
from ..graph.schema import Schema
from ..scoring.precomputed_scorer import ScoredTriples
from ..settings import ALIGN_FIELDS, FIELDS, SCORE_SETTINGS, Fields, Settings, validate_settings
from ..storage.atomic_files import (
    PARTIAL_SUFFIX,
    list_entries,
    read_json,
    translate_read_errors,
    write_json,
)
from ..storage.checksums import compute_checksum
from ..storage.tensor_files import (
    load_tensors,
    read_checksum,
    read_metadata,
    read_tensors,
    write_tensors,
)
from .migrations import (
    ALIGNER_MIGRATIONS,
    FORMAT_VERSION,
    RUN_MIGRATIONS,
    Migrations,
    check_format_version,
    migrate_settings,
)

_EVENT_ARRAYS = ("triples", "times", "weights")


class RunDirectory:
    """The manifest is the last of the inputs to be written, and the model the last output.

    Only the second stage follows the model, so that it resumes without training again.

    The manifest holds the inputs' checksums and a random `run_id`, which each later tensor file
    repeats. The model's notes hold the checksum of the history.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path).expanduser()
        self.lock_path = path / ".lock"
        self.names_path = path / "names.json"
        self.triples_path = path / "triples.safetensors"
        self.edge_weights_path = path / "edge_weights.safetensors"
        self.events_path = path / "events.safetensors"
        self.initial_state_path = path / "start.safetensors"
        self.sub_scores_path = path / "sub_scores.safetensors"
        self.texts_path = path / "texts.safetensors"
        self.manifest_path = path / "run.json"
        self.sub_model_path = path / "sub_model"
        self.checkpoint_path = path / "checkpoint.safetensors"
        self.best_model_path = path / "best.safetensors"
        self.history_path = path / "history.json"
        self.model_path = path / "model.safetensors"
        self.second_stage_path = path / "second_stage.safetensors"
        self.other_runs_path = path / "other_runs"
        self.held_out_run_path = path / "held_out_run"
        self.earlier_fit_path = path / "earlier_fit"
        # An aligner's directory has these two instead, beside the same graph files.
        self.aligner_manifest_path = path / "aligner.json"
        self.triple_scores_path = path / "triple_scores.safetensors"
        self._graph_paths = (
            self.names_path,
            self.triples_path,
            self.edge_weights_path,
            self.events_path,
        )
        optional_paths = self.initial_state_path, self.sub_scores_path, self.texts_path
        self._input_paths = self.manifest_path, *self._graph_paths, *optional_paths

    def has_progress(self) -> bool:
        """Whether deleting the directory would lose any training."""
        if self.model_path.exists() or self.checkpoint_path.exists():
            return True
        nested_paths = filter(Path.is_dir, (self.sub_model_path, self.earlier_fit_path))
        return any(RunDirectory(path).has_progress() for path in nested_paths)

    def has_foreign_files(self) -> bool:
        """Whether the directory holds more than `Run.save` writes."""
        run_paths = {self.lock_path, *self._input_paths, self.history_path, self.model_path}
        run_paths |= {self.second_stage_path, self.other_runs_path, self.earlier_fit_path}
        return self.path.exists() and not run_paths.issuperset(self.path.iterdir())

    def check_available(self, resume: bool = False) -> None:
        """Refuse a path that holds anything but the leftovers of a run that never started."""
        if self.manifest_path.exists():
            if not resume:
                advice = "" if self.model_path.exists() else "continue it with `resume=True`, or "
                raise InputError(f"{self.path} already holds a run; {advice}choose another `out`")
        elif self.path.exists():
            leftovers = [self.lock_path, *self._input_paths] * self.lock_path.exists()
            if leftovers and not self.has_progress():
                leftovers.append(self.earlier_fit_path)
            if not self.path.is_dir() or not all(
                entry in leftovers or self._is_stale_temporary_file(entry)
                for entry in list_entries(self.path)
            ):
                message = f"{self.path} exists and is not an empty directory; choose another"
                raise InputError(message)

    def _is_stale_temporary_file(self, entry: Path) -> bool:
        """Whether a killed writer left this file behind. safetensors names its own `.tmpXXXXXX`."""
        outputs = self.checkpoint_path, self.best_model_path, self.history_path, self.model_path
        paths = *self._input_paths, *outputs, self.second_stage_path
        names = [path.name + PARTIAL_SUFFIX for path in paths]
        return self.lock_path.exists() and (entry.name in names or entry.match(".tmp??????"))

    @contextmanager
    def acquire_lock(self, resume: bool = False) -> Iterator[None]:
        """Be the only writer. A new run that fails before it saves any progress is removed."""
        from filelock import FileLock, Timeout

        if not self.manifest_path.exists():
            self.check_available()
        elif resume:
            self.read_settings()
        existed = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.lock_path, timeout=0).acquire()
        except Timeout as error:
            raise InputError(f"another process is writing to {self.path}") from error
        with lock:
            self.check_available(resume)
            is_new = not self.manifest_path.exists()
            if is_new:
                shutil.rmtree(self.earlier_fit_path, ignore_errors=True)
            earlier_fit = RunDirectory(self.earlier_fit_path)
            paths = self.path, self.sub_model_path, earlier_fit.path, earlier_fit.sub_model_path
            for entry in [entry for path in paths for entry in path.glob("*")]:
                if self._is_stale_temporary_file(entry) or (is_new and entry in self._input_paths):
                    entry.unlink()
            try:
                yield
            except Exception as error:
                saved_paths = (
                    self.checkpoint_path,
                    earlier_fit.checkpoint_path,
                    earlier_fit.model_path,
                )
                diverged = isinstance(error, DivergedError) and not any(
                    map(Path.exists, saved_paths)
                )
                if is_new and (diverged or not self.has_progress()):
                    self._remove_files(keep_directory=existed)
                raise

    def remove_checkpoints(self) -> None:
        """Remove what a finished run no longer needs."""
        for path in (self.checkpoint_path, self.best_model_path, self.initial_state_path):
            path.unlink(missing_ok=True)

    def _remove_files(self, keep_directory: bool) -> None:
        for path in (self.sub_model_path, self.earlier_fit_path):
            shutil.rmtree(path, ignore_errors=True)
        for path in (*self._input_paths, self.best_model_path, self.history_path, self.lock_path):
            path.unlink(missing_ok=True)
        if not keep_directory and not any(self.path.iterdir()):
            self.path.rmdir()

    def write_sub_scores(self, scores: torch.Tensor) -> None:
        write_tensors(self.sub_scores_path, {"scores": scores}, run_id=self.read_run_id())

    def read_sub_scores(self) -> torch.Tensor | None:
        path = self.sub_scores_path
        return load_tensors(path)[0]["scores"] if path.exists() else None

    def write_inputs(
        self,
        kg: KnowledgeGraph,
        settings: Settings,
        sub_scores: torch.Tensor | None,
        initial_history: dict[str, Any] | None = None,
    ) -> None:
        run_id = uuid.uuid4().hex
        if sub_scores is not None:
            write_tensors(self.sub_scores_path, {"scores": sub_scores}, run_id=run_id)
        self.write_graph(kg)
        content = {"run_id": run_id, "settings": vars(settings), "history": initial_history or {}}
        content["settings_checksum"] = _compute_settings_checksum(settings)
        self.write_manifest(self.manifest_path, content, [self.initial_state_path])

    def write_graph(self, kg: KnowledgeGraph) -> None:
        names: dict[str, Any] = {"node_types": kg.schema.node_counts}
        names["edge_types"] = kg.schema.edge_types
        names |= {"display_names": kg.display_names} if kg.display_names else {}
        write_json(self.names_path, names | {"entities": kg.entities}, indent=None)
        dtype = torch.int32 if kg.num_entities < 2**31 else torch.int64
        splits = {split: torch.from_numpy(ids).to(dtype) for split, ids in kg.splits.items()}
        write_tensors(self.triples_path, splits)
        weights = {split: torch.from_numpy(array) for split, array in kg.triple_weights.items()}
        if weights := weights | get_edge_weights(kg):
            write_tensors(self.edge_weights_path, {n: w.clone() for n, w in weights.items()})
        if kg.events:
            events = Events.concatenate(kg.events.values())
            arrays = {name: torch.from_numpy(getattr(events, name)) for name in _EVENT_ARRAYS}
            notes = {"has_dates": events.has_dates, "sizes": list(map(len, kg.events.values()))}
            write_tensors(self.events_path, arrays, notes)

    def write_manifest(self, file: Path, content: dict[str, Any], inputs: Iterable[Path]) -> None:
        """Write `content` with the checksums of the graph's files and of the existing `inputs`."""
        header = {"format_version": FORMAT_VERSION, "written_by": f"dglke_sub {__version__}"}
        paths = filter(Path.exists, (*self._graph_paths, *inputs))
        checksums = {path.name: read_checksum(path) for path in paths}
        write_json(file, header | content | {"checksums": checksums})

    def _read_manifest(
        self, file: Path, description: str, migrations: Migrations, fields: Fields
    ) -> dict[str, Any]:
        """Read a manifest, migrate its settings, and compare the inputs with its checksums."""
        if not file.is_file():
            raise InputError(f"{self.path} is not {description}: it has no {file.name}")
        manifest = read_json(file)
        with translate_read_errors(file, TypeError):
            check_format_version(version := manifest["format_version"], self.path)
            settings = migrate_settings(manifest["settings"], version, migrations)
            settings = validate_settings(settings, fields)
            if missing := fields.keys() - settings.keys():
                raise ValueError(f"it lacks the setting {min(missing)}")
            checksums = dict(manifest["checksums"]) if version >= 3 else {}
        if self.model_path.exists():  # A finished run has deleted its initial state.
            checksums.pop(self.initial_state_path.name, None)
        for path in filter(Path.exists, (self.edge_weights_path, self.events_path)):
            check_same_run(path.name in checksums, path, file)
        for name, checksum in checksums.items():
            check_same_run(read_checksum(self.path / name) == checksum, self.path / name, file)
        return {**manifest, "settings": settings}

    def read_run_id(self) -> str | None:
        """None for a run that began in format version 1 or 2."""
        return read_json(self.manifest_path).get("run_id")

    def read_initial_history(self) -> dict[str, Any]:
        return read_json(self.manifest_path).get("history", {})

    def read_settings(self) -> Settings:
        """Read the settings, and check that the directory's files belong to one run."""
        file = self.manifest_path
        manifest = self._read_manifest(file, "a run", RUN_MIGRATIONS, FIELDS)
        settings, is_finished = Settings(**manifest["settings"]), self.model_path.exists()
        if manifest.get("settings_checksum") not in (None, _compute_settings_checksum(settings)):
            raise InputError(
                f"one of {', '.join(SCORE_SETTINGS)} was edited in {file}, which would change the "
                "scores; restore the value, and edit a copy of the file to use it as `config`"
            )
        outputs = [self.model_path] if is_finished else [self.checkpoint_path, self.best_model_path]
        for path in filter(Path.exists, (self.sub_scores_path, self.second_stage_path, *outputs)):
            check_same_run(read_metadata(path).get("run_id") == manifest.get("run_id"), path, file)
        if not is_finished and "checksums" in manifest:  # Resuming would use the sub-model.
            for path in filter(Path.exists, RunDirectory(self.sub_model_path)._graph_paths):
                checksum = manifest["checksums"].get(path.name)
                check_same_run(read_checksum(path) == checksum, path, file)
        return settings

    def write_history(self, history: dict[str, Any]) -> dict[str, Any]:
        """Write the history, and return the notes of the model's file."""
        write_json(self.history_path, history)
        return {"history_checksum": read_checksum(self.history_path)}

    def read_history(self, model_notes: dict[str, Any] | None) -> Any:
        if model_notes:
            is_equal = read_checksum(self.history_path) == model_notes["history_checksum"]
            check_same_run(is_equal, self.history_path, self.model_path)
        return read_json(self.history_path)

    def read_aligner_manifest(self) -> dict[str, Any]:
        return self._read_manifest(
            self.aligner_manifest_path, "an aligner", ALIGNER_MIGRATIONS, ALIGN_FIELDS
        )

    def read_scored_triples(self) -> ScoredTriples:
        self.read_aligner_manifest()
        kg, (tensors, _) = self.read_graph(), load_tensors(self.triple_scores_path)
        with translate_read_errors(self.triple_scores_path, RuntimeError):
            return ScoredTriples(kg, tensors["scores"].view(len(kg.concatenate_splits())))

    def read_graph(self) -> KnowledgeGraph:
        names, (splits, _) = read_json(self.names_path), read_tensors(self.triples_path)
        with translate_read_errors(self.names_path, TypeError):
            schema = Schema(names["node_types"], [(s, r, t) for s, r, t in names["edge_types"]])
            if len(names["entities"]) != schema.num_entities:
                raise ValueError("it has the wrong number of names")
        with translate_read_errors(self.triples_path):
            limits = torch.tensor([schema.num_entities, len(schema.relations), schema.num_entities])
            if any(((rows < 0) | (rows >= limits)).any() for rows in splits.values()):
                raise ValueError("an id has no name")
        triples = {split: t.to(torch.int64, copy=True).numpy() for split, t in splits.items()}
        path = self.edge_weights_path
        weights = load_tensors(path)[0] if path.exists() else {}
        triple_weights = {split: weights.pop(split).numpy() for split in splits.keys() & weights}
        kg = KnowledgeGraph(names["entities"], schema, triples, triple_weights, self._read_events())
        kg.display_names.update(names.get("display_names", ()))
        for name, feature in weights.items():
            set_feature(kg.graph, name, feature)
        return kg

    def _read_events(self) -> dict[str, Events]:
        if not self.events_path.exists():
            return {}
        tensors, notes = load_tensors(self.events_path)
        arrays = {name: tensors[name].numpy() for name in _EVENT_ARRAYS}
        events = Events(**arrays, has_dates=notes["has_dates"])
        bounds = pairwise(accumulate(notes["sizes"], initial=0))
        return {
            split: events[start:stop] for split, (start, stop) in zip(SPLITS, bounds, strict=True)
        }


def _compute_settings_checksum(settings: Settings) -> str:
    values = validate_settings({name: getattr(settings, name) for name in SCORE_SETTINGS})
    return compute_checksum(repr(values).encode())


def check_same_run(belongs: bool, path: Path, reference: Path) -> None:
    if not belongs:
        raise InputError(
            f"{path} is truncated, damaged or from another run: it does not match {reference.name}"
        )
