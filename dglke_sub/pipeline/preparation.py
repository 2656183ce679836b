"""A new job: its graph with splits and reverse edges, its settings, and its inputs from runs."""

import copy
import logging
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..graph.display_names import DisplayNames
from ..graph.edge_features import get_edge_weights
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.symmetry import add_reverse_edges
from ..models import MODELS, Model
from ..presets.resolution import MergedSettings, SettingSource, resolve_settings
from ..runs.loading import load_run
from ..runs.run import Run
from ..runtime.process_group import SINGLE_PROCESS, DistributedContext
from ..settings import DERIVED_SETTINGS, SUBSAMPLING_METHODS, Settings
from .job import Job
from .leakage import find_leaked_indices, select_fit
from .sub_model import load_sub_model, score_training_edges
from .warm_start import build_initial_state, get_inherited_settings
from .weight_function import WeightFunction, apply_weight_function
from .weighting import compute_edge_weights_hash, drop_zero_weight_triples

log = logging.getLogger(__name__)


def create_job(
    source_kg: KnowledgeGraph,
    overrides: MergedSettings,
    objects: dict[str, Any],
    context: DistributedContext = SINGLE_PROCESS,
    keep_splits: bool = False,
) -> Job:
    """Build a job from the result of `split_keywords`. With `keep_splits`, draw and merge none."""
    source_run, sub_model = objects.get("init_from"), objects.get("sub_model")
    if source_run is None and overrides.get("init_from"):
        source_run = load_run(overrides["init_from"], "cpu")
    if source_run is not None:
        if not (isinstance(source_run, Run) and isinstance(source_run.model, Model)):
            raise InputError("`init_from` takes the Run of an embedding model, or its directory")
        inherited = get_inherited_settings(source_run, source_kg, overrides)
        overrides = overrides.merge(SettingSource.INIT_FROM, inherited)
        if names := source_run.kg.display_names:
            source_kg = copy.copy(source_kg)
            source_kg.display_names = DisplayNames(names | source_kg.display_names)

    if keep_splits:
        kg = drop_zero_weight_triples(source_kg)
    else:
        source_kg = merge_given_splits(source_kg, requested := Settings(**overrides))
        kg = drop_zero_weight_triples(add_reverse_edges(source_kg, requested.symmetric))
        kg = _draw_splits(
            kg, requested, (source_run.earlier_fit or source_run).kg if source_run else None
        )
    if function := objects.get("subsampling"):
        kg = apply_weight_function(function, source_kg, kg, overrides.get("seed", Settings.seed))

    settings, sources = resolve_settings(kg, _merge_graph_weights(kg, overrides))
    job = Job(kg, settings, context, history={"setting_sources": sources})
    if settings.has_weight_function and not function:
        raise InputError(
            f"unknown subsampling {settings.subsampling!r}; choose from "
            f"{', '.join(SUBSAMPLING_METHODS)}, pass a function in Python, or load the plugin "
            "that defines it"
        )
    if get_edge_weights(kg) and not function:
        if settings.subsampling != "none":
            raise InputError(
                f"`subsampling={settings.subsampling!r}` would replace the graph's own pos_weight "
                "and neg_weight; omit the subsampling settings, or delete those edge features"
            )
        log.warning("Using the graph's own edge weights instead of subsampling.")

    if settings.needs_sub_model and settings.sub_model not in MODELS:
        if sub_model is None:
            sub_model = load_sub_model(settings.sub_model, settings.device)
    elif "sub_model" in overrides and not settings.needs_sub_model:
        log.warning("Subsampling %s uses no sub-model.", settings.subsampling)
        sub_model = None
    if settings.refit and not kg.has_splits:
        raise InputError("no triple is held out, so the first fit trains on all; omit `refit`")
    if settings.refit and source_kg.has_splits:
        _check_mergeable(source_kg, "`refit`")
    _add_inputs_from_runs(job, source_kg, source_run, sub_model)
    if settings.refit:
        source_kg = source_kg.merge_splits() if source_kg.has_splits else source_kg
        job = _create_refit_job(job, source_kg, function)
        _add_inputs_from_runs(job, source_kg, source_run, sub_model)
    return job


def _add_inputs_from_runs(
    job: Job, source_kg: KnowledgeGraph, source_run: Run | None, sub_model: Any
) -> None:
    kg, settings = job.kg, job.settings
    source_run, sub_model = select_fit(kg, source_run), select_fit(kg, sub_model)
    if settings.needs_sub_model and sub_model is not None:
        job.sub_scores = score_training_edges(source_kg, kg, sub_model)
    job.check_memory()
    if source_run:
        job.initial_state_dict = build_initial_state(source_run, kg, settings)
    if leaked_indices := find_leaked_indices(kg, (source_run, sub_model)):
        job.history["leaked_indices"] = leaked_indices
    _check_workers_agree(job)


def _create_refit_job(
    first_job: Job, merged_kg: KnowledgeGraph, function: WeightFunction | None
) -> Job:
    """Return a job on `merged_kg` that follows `first_job`, with its settings."""
    settings = first_job.settings
    kg = drop_zero_weight_triples(add_reverse_edges(merged_kg, settings.symmetric))
    if function:
        kg = apply_weight_function(function, merged_kg, kg, settings.seed)
    earlier_fit = replace(first_job, settings=replace(settings, refit=False))
    settings = replace(settings, edge_weights_hash=compute_edge_weights_hash(kg))
    history = {"setting_sources": first_job.history["setting_sources"]}
    return Job(kg, settings, first_job.context, history=history, earlier_fit=earlier_fit)


def _check_mergeable(kg: KnowledgeGraph, cause: str) -> None:
    if get_edge_weights(kg):
        raise InputError(
            f"{cause} also trains on the valid and test triples, which have no pos_weight or "
            "neg_weight; omit it, or put all triples in one graph"
        )


def merge_given_splits(kg: KnowledgeGraph, settings: Settings) -> KnowledgeGraph:
    """With `holdout=0`, move the data's own validation and test triples into training."""
    if settings.holdout or not kg.has_splits:
        return kg
    _check_mergeable(kg, "`holdout=0`")
    log.warning(
        f"`holdout=0`: training also on the {len(kg.valid):,} valid and {len(kg.test):,} test "
        "triples, so none remain to evaluate."
    )
    return kg.merge_splits()


def _draw_splits(
    kg: KnowledgeGraph, settings: Settings, earlier_kg: KnowledgeGraph | None
) -> KnowledgeGraph:
    """Hold out triples if `kg` has no splits. Those of `earlier_kg` keep their splits."""
    holdout, seed = settings.holdout, settings.split_seed
    if settings.holdout_relations and not holdout:
        raise InputError("`holdout_relations` needs a `holdout` above 0; omit one of them")
    if settings.holdout_relations or (holdout and not kg.has_splits):
        kg = kg.split(holdout, settings.holdout_relations, seed, earlier_kg)
        if kg.events:
            message = "Held out the latest events: %s for validation (%s) and %s for test (%s)."
            held_out = kg.events["valid"], kg.events["test"]
            log.warning(
                message, *(v for e in held_out for v in (f"{len(e):,}", e.describe_period()))
            )
        elif kg.has_splits:
            message = "The data has no splits: held out %s triples for validation and %s for test."
            log.warning(message, f"{len(kg.valid):,}", f"{len(kg.test):,}")
        return kg
    if kg.has_splits and (holdout, seed) != (Settings.holdout, Settings.split_seed):
        log.warning("The data has its own splits, so `holdout` and `split_seed` have no effect.")
    if len(kg.test) and not len(kg.valid):
        log.warning("The data has test triples but none for validation, so the last model is kept.")
    return kg


def _merge_graph_weights(kg: KnowledgeGraph, overrides: MergedSettings) -> MergedSettings:
    """Record the weights' hash. Weight features replace the preset's subsampling."""
    weights_hash = compute_edge_weights_hash(kg)
    if overrides.get("edge_weights_hash") and not weights_hash:
        log.warning("The config's run had edge weights of its own, and this graph has none.")
    values = {"edge_weights_hash": weights_hash} if weights_hash else {}
    if get_edge_weights(kg):
        values["subsampling"] = "none"
    return overrides.exclude(DERIVED_SETTINGS).merge(SettingSource.GRAPH, values)


def _check_workers_agree(job: Job) -> None:
    if job.context.is_distributed:
        identity = {"data": job.kg.compute_hash(), **job.settings.get_result_settings()}
        first, *others = job.context.all_gather_object(identity)
        if differing := [name for name in first for other in others if other[name] != first[name]]:
            raise InputError(f"the workers were not all given the same {differing[0]}")
