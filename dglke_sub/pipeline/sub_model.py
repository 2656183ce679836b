"""The sub-model's score of each edge, from a model that is trained first or passed in."""

import hashlib
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from ..errors import InputError
from ..graph.edge_features import map_edges
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import MODELS
from ..presets.resolution import resolve_sub_model_settings
from ..runs.loading import load_run
from ..runs.run_directory import RunDirectory
from ..settings import MACHINE_SETTINGS
from ..subsampling.sub_model_scores import score_edges
from .job import Job


def add_sub_scores(job: Job, cache_directory: str | Path | None = None) -> None:
    """Train the sub-model and set `job.sub_scores`, if the job needs and lacks them."""
    start_time = time.monotonic()
    if job.settings.needs_sub_model and job.sub_scores is None:
        settings = resolve_sub_model_settings(job.kg, job.settings)
        sub_job = Job(job.kg, settings, job.context, progress=job.progress, is_sub_model=True)
        with ExitStack() as stack:
            if cache_directory:
                identity = repr((job.kg.compute_hash(), settings.get_result_settings())).encode()
                digest = hashlib.sha256(identity).hexdigest()[:8]
                path = Path(cache_directory, f"{settings.model}-{settings.subsampling}-{digest}")
                path.parent.mkdir(parents=True, exist_ok=True)
                # Blocks while another job trains the same sub-model.
                stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
                open_auxiliary_directory(sub_job, RunDirectory(path))
            elif job.directory:
                open_auxiliary_directory(sub_job, RunDirectory(job.directory.sub_model_path))
            sub_run = sub_job.load_finished_run() or sub_job.save_run(sub_job.train_model())
        job.sub_scores = score_edges(job.kg.graph, sub_run, job.context)
        if job.directory and job.context.is_main_process:
            job.directory.write_sub_scores(job.sub_scores)
    job.history["sub_model_seconds"] = time.monotonic() - start_time


def open_auxiliary_directory(sub_job: Job, directory: RunDirectory) -> None:
    """An auxiliary job that has started keeps its stored settings."""
    directory.path.mkdir(exist_ok=True)
    if directory.manifest_path.exists():
        machine_settings = {name: getattr(sub_job.settings, name) for name in MACHINE_SETTINGS}
        sub_job.settings = replace(directory.read_settings(), **machine_settings)
        sub_job.directory = directory
    else:
        sub_job.write_inputs(directory)


def load_sub_model(path: str, device: str) -> Any:
    """Open a run, or an aligner's scored triples."""
    if not Path(path).exists():
        raise InputError(f"the sub-model {path} is no run, and none of {', '.join(sorted(MODELS))}")
    if (directory := RunDirectory(path)).aligner_manifest_path.exists():
        return directory.read_scored_triples()
    return load_run(path, device)


def score_training_edges(source_kg: KnowledgeGraph, kg: KnowledgeGraph, sub_model: Any) -> Tensor:
    """Score the edges of `source_kg`, and select those that are training edges of `kg`."""
    scores = score_edges(source_kg.graph, sub_model)
    return scores if kg is source_kg else scores[torch.from_numpy(map_edges(source_kg, kg)[0])]
