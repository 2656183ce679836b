"""Resuming a run, after checking that it has its original settings and data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..graph.edge_features import compute_weights_hash, copy_edge_weights, get_edge_weights
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.symmetry import add_reverse_edges
from ..presets.resolution import MergedSettings
from ..runs.run_directory import RunDirectory
from ..runtime.process_group import DistributedContext
from ..settings import DERIVED_SETTINGS, MACHINE_SETTINGS
from ..storage.tensor_files import load_tensors
from .job import Job, check_shared_directory
from .leakage import select_fit
from .preparation import merge_given_splits
from .sub_model import score_training_edges
from .weight_function import apply_weight_function
from .weighting import drop_zero_weight_triples


def resume_job(
    source_kg: KnowledgeGraph,
    overrides: MergedSettings,
    objects: dict[str, Any],
    directory: RunDirectory,
    context: DistributedContext,
) -> Job:
    """Restore the job in `directory`. Settings that `overrides` lacks keep their stored values."""
    check_shared_directory(directory, context)
    settings = directory.read_settings()
    # The GPU that the run began on may be absent.
    settings = replace(settings, device="cpu" if settings.device == "cpu" else "auto")
    settings = replace(settings, **{n: overrides[n] for n in MACHINE_SETTINGS if n in overrides})
    if changes := settings.describe_changes(overrides.exclude(DERIVED_SETTINGS)):
        raise InputError(f"cannot resume with changed settings: {changes}")
    job = Job(directory.read_graph(), settings, context, directory)
    if not source_kg.display_names.items() <= job.kg.display_names.items():
        raise InputError(
            "cannot resume with changed `display_names`; omit it to use the stored ones"
        )
    job.sub_scores, job.history = directory.read_sub_scores(), directory.read_initial_history()
    if directory.initial_state_path.exists():
        job.initial_state_dict = load_tensors(directory.initial_state_path)[0]
    if settings.refit:  # The earlier fit has the splits, so it checks the data.
        earlier_directory = RunDirectory(directory.earlier_fit_path)
        overrides = overrides.exclude(["refit"])
        job.earlier_fit = resume_job(source_kg, overrides, objects, earlier_directory, context)
    else:
        _check_same_inputs(job, source_kg, objects)
    job.check_memory()
    return job


def _check_same_inputs(job: Job, source_kg: KnowledgeGraph, objects: dict[str, Any]) -> None:
    settings = job.settings
    if not job.kg.has_splits:
        source_kg = merge_given_splits(source_kg, settings)
    kg = drop_zero_weight_triples(add_reverse_edges(source_kg, settings.symmetric))
    check_same_data(job.kg, kg)
    _check_same_weights(job.kg, kg)
    if function := objects.get("subsampling"):
        unweighted_kg = job.kg.replace_splits(job.kg.splits)
        weighted_kg = apply_weight_function(function, source_kg, unweighted_kg, settings.seed)
        if compute_weights_hash(weighted_kg) != compute_weights_hash(job.kg):
            raise InputError(
                f"cannot resume: {settings.subsampling} now writes other weights; "
                "omit `subsampling` to use the stored ones"
            )
    if job.sub_scores is not None and "sub_model" in objects:
        scores = score_training_edges(source_kg, job.kg, select_fit(job.kg, objects["sub_model"]))
        if not torch.allclose(scores.float(), job.sub_scores.float(), atol=1e-4):
            raise InputError("cannot resume with a changed sub-model: its scores differ")


def _create_data_error(difference: str) -> InputError:
    return InputError(f"cannot resume with changed data: {difference}")


def check_same_data(stored_kg: KnowledgeGraph, kg: KnowledgeGraph) -> None:
    """Compare by name, so the row order may differ. `stored_kg` may have drawn its splits."""
    for attribute in ("entities", "relations"):
        stored_names, names = set(getattr(stored_kg, attribute)), set(getattr(kg, attribute))
        if differing := names - stored_names or stored_names - names:
            change = "new" if min(differing) in names else "gone"
            raise _create_data_error(f"the {attribute} differ ({min(differing)!r} is {change})")
    if stored_kg.schema != kg.schema or any(
        set(stored_kg.entities[nodes]) != set(kg.entities[nodes])
        for nodes in kg.schema.node_slices.values()
    ):
        raise _create_data_error("the node types differ")
    if bool(stored_kg.events) != bool(kg.events):
        preposition = "with" if stored_kg.events else "without"
        raise _create_data_error(f"the run read its data {preposition} `time_column`")
    if kg.events:
        _check_same_events(stored_kg if kg.has_splits else stored_kg.merge_splits(), kg)
        return
    splits = stored_kg.splits if kg.has_splits else {"train": stored_kg.concatenate_splits()}
    for split, triples in splits.items():
        stored_keys = np.sort(kg.schema.compute_triple_keys(triples))
        keys = np.sort(kg.schema.compute_triple_keys(stored_kg.remap_triples(kg, kg.splits[split])))
        if not np.array_equal(stored_keys, keys):
            added, gone = len(np.setdiff1d(keys, stored_keys)), len(np.setdiff1d(stored_keys, keys))
            difference = f"{added:,} {split} triples are new and {gone:,} are gone"
            if stored_kg.triple_weights and not kg.triple_weights:
                difference += "; the run read its data with `edge_weight`"
            raise _create_data_error(difference)


def _check_same_events(stored_kg: KnowledgeGraph, kg: KnowledgeGraph) -> None:
    for split, stored in stored_kg.events.items():
        events = kg.events[split]
        events = replace(events, triples=stored_kg.remap_triples(kg, events.triples))
        events = events.deduplicate(kg.schema)
        for name in ("triples", "times", *["weights"] * bool(kg.triple_weights)):
            if not np.array_equal(getattr(events, name), getattr(stored, name)):
                raise _create_data_error(f"the {name} of the {split} events differ")


def _check_same_weights(stored_kg: KnowledgeGraph, kg: KnowledgeGraph) -> None:
    """Weights that `kg` has must equal the stored ones. The others keep their stored values."""
    if not (kg.triple_weights or get_edge_weights(kg)):
        return
    # In the stored order, and without the triples that the run has held out.
    ordered_kg = kg.replace_splits({"train": kg.remap_triples(stored_kg, stored_kg.train)})
    weights, stored_weights = (g.triple_weights.get("train", ()) for g in (ordered_kg, stored_kg))
    if kg.triple_weights and not kg.events and not np.array_equal(weights, stored_weights):
        raise _create_data_error("the weights from `edge_weight` differ")
    copy_edge_weights(kg, ordered_kg)
    if get_edge_weights(kg) and compute_weights_hash(ordered_kg) != compute_weights_hash(stored_kg):
        raise _create_data_error("pos_weight or neg_weight differ")
