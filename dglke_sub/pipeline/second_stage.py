"""Fitting the second stage: at the end of `train`, or over finished runs."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..graph.knowledge_graph import SPLITS, KnowledgeGraph
from ..presets.resolution import resolve_further_model_settings
from ..runs.loading import load_run
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..runs.second_stage import (
    SecondStage,
    add_text_evidence,
    collect_evidence,
    compute_split_rates,
)
from ..runtime.devices import enable_training, translate_cuda_oom
from ..runtime.jit import limit_threads
from ..runtime.process_group import SINGLE_PROCESS
from ..scoring.embedding_scorer import create_scorer
from ..settings import Settings
from .entity_text import TextInput
from .job import Job
from .refit import attach_earlier_fit
from .sub_model import open_auxiliary_directory

log = logging.getLogger(__name__)


def _train_auxiliary_run(job: Job, kg: KnowledgeGraph, settings: Settings, name: str) -> Run:
    """Train or resume a model in a subdirectory that lasts until the second stage is stored."""
    auxiliary_job = Job(kg, settings, job.context, progress=job.progress, is_sub_model=True)
    if job.directory:
        job.directory.held_out_run_path.mkdir(exist_ok=True)
        open_auxiliary_directory(
            auxiliary_job, RunDirectory(job.directory.held_out_run_path / name)
        )
    return auxiliary_job.load_finished_run() or auxiliary_job.save_run(auxiliary_job.train_model())


def _train_on_own_split(job: Job, runs: Sequence[Run]) -> list[Run] | None:
    """Train each model again on part of the training triples; None if none can be held out.

    Ranker and calibration need scores of triples that the models have not seen. Half of the steps
    give scores like those of the runs themselves.
    """
    log.warning("Without a validation split, the second stage trains a model on its own split.")
    if job.kg.events and len(np.unique(job.kg.events["train"].times)) < len(SPLITS):
        return None
    kg = job.kg.replace_splits({"train": job.kg.train}).split(seed=job.settings.split_seed)
    kg = kg.replace_splits({"train": kg.train, "valid": np.concatenate([kg.valid, kg.test])})
    if not len(kg.valid):
        return None
    if any(run.is_external for run in runs):
        raise InputError("the second stage of an imported or external model needs a valid split")
    auxiliary_runs = []
    for index, run in enumerate(runs):
        has_own_weights = run.settings.needs_sub_model or run.settings.has_weight_function
        settings = replace(
            run.settings,
            subsampling="cbs" if has_own_weights else run.settings.subsampling,
            steps=max(1, run.settings.steps // 2),
            validate_every=0,
            rerank=False,
            rerank_models=(),
            device=job.settings.device,
        )
        auxiliary_runs.append(_train_auxiliary_run(job, kg, settings, f"own_split_{index}"))
    return auxiliary_runs


def _fit_second_stage(job: Job, runs: Sequence[Run]) -> SecondStage | None:
    from ..reranking.fitting import fit_reranker
    from ..text.text_training import train_text_model

    fitting_runs = runs if len(job.kg.valid) else _train_on_own_split(job, runs)
    if fitting_runs is None:
        log.warning("No triple can be held out, so there is no second stage and no probability.")
        return None
    kg, seed = fitting_runs[0].kg, job.settings.seed
    scorers = [create_scorer(run.model, kg.schema) for run in fitting_runs]
    text_model = train_text_model(kg, job.texts, seed, job.progress) if job.texts else None
    scorers, evidence = add_text_evidence(text_model, kg, scorers, collect_evidence(kg, "valid"))
    # Test events come after the validation period, so none is among its negatives.
    splits = evidence, kg.valid, len(job.kg.test) > 0 and not kg.events
    reranker = fit_reranker(scorers, kg.schema, *splits, seed, job.progress)
    scorers = [create_scorer(run.model, job.kg.schema) for run in runs]
    state = reranker.state_dict()
    state = text_model.add_to_state(*state) if text_model else state
    return SecondStage(job.kg, scorers, *state, compute_split_rates(job.kg))


def add_second_stage(job: Job, run: Run) -> Run:
    """Fit and store the second stage, if the finished `run` needs and lacks it.

    Every worker computes the same fit, so that none waits in a collective for its duration.
    """
    directory = job.directory
    if not job.settings.rerank or (directory and directory.second_stage_path.exists()):
        return run
    other_runs = []
    for index, model in enumerate(job.settings.rerank_models):
        settings = resolve_further_model_settings(job.kg, job.settings, model)
        other_runs.append(_train_auxiliary_run(job, job.kg, settings, f"further_{index}"))
    stage = _fit_second_stage(job, [run, *other_runs])
    run = replace(run, second_stage=stage, other_runs=tuple(other_runs))
    job.context.barrier()  # All workers have checked for the file, and read the auxiliary run.
    if directory and job.context.is_main_process:
        shutil.rmtree(directory.other_runs_path, ignore_errors=True)  # Of an interrupted write.
        run.write_second_stage(directory)
        directory.texts_path.unlink(missing_ok=True)
        shutil.rmtree(directory.held_out_run_path, ignore_errors=True)
    job.context.barrier()
    return run


def _has_same_ids_and_training_data(first: KnowledgeGraph, other: KnowledgeGraph) -> bool:
    if (first.entities, first.schema) != (other.entities, other.schema):
        return False
    keys = [np.sort(first.schema.compute_triple_keys(kg.train)) for kg in (first, other)]
    return np.array_equal(keys[0], keys[1])


def _remove_second_stage(run: Run) -> Run:
    settings = replace(run.settings, rerank=False, rerank_models=(), refit=False)
    return replace(run, settings=settings, second_stage=None, other_runs=(), earlier_fit=None)


@translate_cuda_oom()
@enable_training()
def rerank(
    runs: Run | str | Path | Sequence[Run | str | Path],
    out: str | Path | None = None,
    *,
    entity_text: Any = None,
    encoder: str | Path | None = None,
    text_encoding: str = "utf-8",
    text_delimiter: str | None = None,
    device: str | torch.device = "auto",
    threads: int = 0,
    progress: bool = True,
) -> Run:
    """Fit a second stage over finished or imported runs of one graph.

    Args:
        runs: Runs or their directories. The first gives the embedding, the splits and the order of
            candidates outside the shortlist, so it should be the most accurate. Of runs with
            `refit`, the earlier fits serve for fitting, and the final models for predictions.
        out: A new directory for the result, which includes copies of the runs.
        entity_text, encoder, text_encoding, text_delimiter: As for `train`. Without
            `entity_text`, the texts of the first run are used, if it has any.
        device: Where to open the runs that are directories.
        threads: CPU threads; 0 leaves torch's number.
    """
    text_input = TextInput(entity_text, encoder, text_encoding, text_delimiter)
    if out is not None:
        RunDirectory(out).check_available()
    sources = [runs] if isinstance(runs, Run | str | Path) else list(runs)
    if not sources:
        raise InputError("`runs` is empty")
    given = [source if isinstance(source, Run) else load_run(source, device) for source in sources]
    first, *others = loaded = [run.earlier_fit or run for run in given]
    for source, run in zip(sources, loaded, strict=True):
        if run.trained_run:
            raise InputError(
                "rerank takes runs as they were trained, without `graph` or `extra_edges`"
            )
        if not _has_same_ids_and_training_data(first.kg, run.kg):
            raise InputError(
                f"{source} has other entities or training triples than {sources[0]}; "
                "train all runs on the same data, with the same `holdout` and `split_seed`"
            )
        if run.history.get("leaked_indices", {}).get("valid"):
            raise InputError(
                f"{source} started from, or was weighted by, a run that trained on its validation "
                "triples, so the second stage would learn to trust it blindly"
            )
    settings = replace(first.settings, rerank=True, rerank_models=())
    job = Job(first.kg, replace(settings, device=str(device)), SINGLE_PROCESS, progress=progress)
    job.texts = text_input.encode(job.kg, replace(job.settings, threads=threads), progress)
    if not job.texts and first.second_stage and first.second_stage.text_model:
        job.texts = first.second_stage.text_model.texts
    with limit_threads(threads):
        second_stage = _fit_second_stage(job, loaded)
    other_runs = tuple(map(_remove_second_stage, others))
    run = replace(first, settings=settings, second_stage=second_stage, other_runs=other_runs)
    if given[0].earlier_fit:
        final_run = replace(given[0], settings=replace(given[0].settings, rerank=True))
        run = attach_earlier_fit(final_run, run, list(map(_remove_second_stage, given[1:])))
    if out is not None:
        run.save(out)
    return run
