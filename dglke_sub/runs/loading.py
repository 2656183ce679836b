"""Opening a run directory."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..models import MODELS
from ..models.embeddings import EntityShard
from ..models.score_probe import check_score_probe
from ..runtime.devices import choose_device
from ..runtime.process_group import DistributedContext, get_distributed_context
from ..storage.atomic_files import translate_read_errors
from ..storage.tensor_files import (
    load_tensors,
    map_tensor_snapshot,
    read_checksum,
    read_tensors,
)
from .model_factory import (
    assign_state_dict,
    construct_model,
)
from .run import Run
from .run_directory import RunDirectory, check_same_run
from .second_stage import SecondStage, compute_split_rates

log = logging.getLogger(__name__)


def load_run(path: str | Path, device: str | torch.device = "auto") -> Run:
    """Open a run directory. An unfinished run gives the model of its last checkpoint."""
    run = open_run(directory := RunDirectory(path), None, device)
    if run.settings.rerank and not directory.second_stage_path.exists():
        log.warning(
            "%s lacks its second stage, so it uses the embedding alone; see `resume`.", path
        )
    return run


def _load_parameters(
    path: Path, context: DistributedContext, prefix: str = ""
) -> tuple[dict[str, Tensor], Any]:
    """Return a snapshot of the tensors whose names start with `prefix`, and the metadata."""
    if context.is_distributed:  # The table may be larger than one rank's memory.
        tensors, metadata = map_tensor_snapshot(path, context.local_world_size)
    elif prefix:  # Copying only these leaves the optimizer's state out of memory.
        tensors, metadata = read_tensors(path)
        tensors = {name: t.clone() for name, t in tensors.items() if name.startswith(prefix)}
    else:
        tensors, metadata = load_tensors(path)
    return {k.removeprefix(prefix): t for k, t in tensors.items() if k.startswith(prefix)}, metadata


def open_run(directory: RunDirectory, kg: KnowledgeGraph | None, device: str | torch.device) -> Run:
    """`kg` is the graph of `directory`, if the caller has already read it."""
    path, settings, context = directory.path, directory.read_settings(), get_distributed_context()
    if settings.model not in MODELS:
        raise InputError(
            f"{path} uses the model {settings.model}; import its class before loading the run, "
            "or load its file as a `plugin`"
        )
    kg = kg or directory.read_graph()
    if (file := directory.model_path).exists():
        state_dict, metadata = _load_parameters(file, context)
        history = directory.read_history(metadata)
    elif (file := directory.checkpoint_path).exists():
        state_dict, history = _load_parameters(file, context, prefix="model.")
        log.warning("%s is unfinished: using its checkpoint of step %s.", path, history["steps"])
    else:
        name = directory.model_path.name
        raise InputError(f"{path} has no {name} and no checkpoint; train it with `resume`")
    model = construct_model(MODELS[settings.model], kg, settings, EntityShard(0))
    with translate_read_errors(file, RuntimeError):  # load_state_dict: a key or a shape differs.
        assign_state_dict(model, state_dict)
    check_score_probe(file, model)
    if context.is_distributed:
        settings = replace(settings, device=str(device))
    else:
        model.to(choose_device(device))
    run = Run(model, kg, settings, history, sub_scores=directory.read_sub_scores())
    if settings.refit:
        run.earlier_fit = open_run(
            earlier := RunDirectory(directory.earlier_fit_path), None, device
        )
        is_same_run = run.earlier_fit.kg.entities == kg.entities
        is_same_run &= run.earlier_fit.settings.is_earlier_fit_of(settings)
        check_same_run(is_same_run, earlier.path, directory.manifest_path)
    return _add_stored_second_stage(run, directory, device)


def _add_stored_second_stage(run: Run, directory: RunDirectory, device: str | torch.device) -> Run:
    if not directory.second_stage_path.exists():
        return run
    (tensors, metadata), other_runs = load_tensors(directory.second_stage_path), []
    for index, checksum in enumerate(metadata["other_model_checksums"]):
        other = RunDirectory(directory.other_runs_path / str(index))
        is_equal = read_checksum(other.model_path) == checksum
        check_same_run(is_equal, other.model_path, directory.second_stage_path)
        other_runs.append(open_run(other, None, device))
    scorers = [each.scorer for each in (run, *other_runs)]
    rates = compute_split_rates((run.earlier_fit or run).kg)
    stage = metadata["reranker"] and SecondStage(
        run.kg, scorers, tensors, metadata["reranker"], rates
    )
    return replace(run, second_stage=stage, other_runs=tuple(other_runs))
