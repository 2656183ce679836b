"""`train` and `edge_weights`: the stages of a run, in order."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph, require_graph
from ..presets.resolution import apply_subsampling_defaults
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..runtime.devices import choose_device, enable_training, translate_cuda_oom
from ..runtime.jit import limit_threads
from ..runtime.process_group import get_distributed_context
from .entity_text import TextInput
from .keywords import split_keywords
from .preparation import create_job
from .refit import refit_run
from .resume import resume_job
from .second_stage import add_second_stage
from .sub_model import add_sub_scores
from .weighting import build_weighted_graph, restore_zero_weight_edges

log = logging.getLogger(__name__)


@translate_cuda_oom()
@enable_training()
def train(
    kg: KnowledgeGraph,
    model: Any = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    config: str | Path | None = None,
    display_names: Any = None,
    entity_text: Any = None,
    encoder: str | Path | None = None,
    text_encoding: str = "utf-8",
    text_delimiter: str | None = None,
    progress: bool = True,
    sub_model_cache: str | Path | None = None,
    on_validation: Callable[[dict[str, float]], None] | None = None,
    **settings: Any,
) -> Run:
    """Train a model, and first its sub-model if the subsampling needs one.

    If `kg.graph` has the edge features "pos_weight" or "neg_weight", they replace subsampling.
    If `kg` was read with `edge_weight`, each triple's weight multiplies both of them.

    Args:
        model: A model's name, or a subclass of `Model`. Without it, the preset chooses,
            and a second stage reranks its answers.
        out: A directory for the run and its checkpoints. Without it, nothing is written.
        resume: Resume the run in `out`, if there is one.
        config: A TOML or JSON file of settings. Keywords override it.
        display_names: A file, DataFrame or mapping with readable names of entities. They are
            stored with the run, output shows them beside the ids, and queries accept either.
        entity_text: A file, DataFrame or mapping with texts of entities, for the second stage.
        encoder: The Hugging Face model that encodes them, by name or directory.
        text_encoding, text_delimiter: Those of the file `entity_text`.
        sub_model_cache: A directory in which runs share their sub-models, so each trains once.
        on_validation: Called with each validation's step and metrics.
        settings: Any field of `Settings`. `sub_model` may also be a Run, a model, an aligner or
            {edge type: scores} for `kg.graph`, and `init_from` a Run. `subsampling` may be a
            function that writes "pos_weight" and "neg_weight" on the DGL graph that it receives.
    """
    require_graph(kg)
    if display_names is not None:
        from ..graph.entity_tables import add_display_names

        kg = add_display_names(kg, display_names)
    text_input = TextInput(entity_text, encoder, text_encoding, text_delimiter)
    settings = text_input.add_implied_settings(settings)
    overrides, objects = split_keywords(settings | {"model": model}, config)
    directory = None if out is None else RunDirectory(out)
    context = get_distributed_context()
    if resume and not directory:
        raise InputError("`resume` needs the run's directory as `out`")
    if context.is_distributed and (not directory or sub_model_cache):
        raise InputError("several workers need a directory as `out`, and no `sub_model_cache`")
    with ExitStack() as stack:
        if directory:
            context.run_on_main_process(lambda: stack.enter_context(directory.acquire_lock(resume)))
        if directory and context.all_gather_object(directory.manifest_path.exists())[0]:
            job = resume_job(kg, overrides, objects, directory, context)
            first_job = job.earlier_fit or job
            first_job.texts = text_input.restore(job.kg, first_job.directory or directory)
        else:
            job = create_job(kg, overrides, objects, context)
            first_job = job.earlier_fit or job
            first_job.texts = text_input.encode(job.kg, job.settings, progress)
            job.write_inputs(directory)
        context.check_devices(choose_device(job.settings.device))
        job.progress = first_job.progress = progress and context.is_main_process
        stack.enter_context(limit_threads(job.settings.threads))
        if not (run := first_job.load_finished_run()):
            add_sub_scores(first_job, sub_model_cache)
            run = first_job.save_run(first_job.train_model(on_validation))
        run = add_second_stage(first_job, run)
        return refit_run(job, run, sub_model_cache) if job.earlier_fit else run


@translate_cuda_oom()
@enable_training()
def edge_weights(
    kg: KnowledgeGraph, *, config: str | Path | None = None, progress: bool = True, **settings: Any
) -> Any:
    """Return a view of `kg.graph` with the weights that `train` would use (default: for RotatE)."""
    require_graph(kg)
    overrides, objects = split_keywords(settings, config)
    overrides = overrides.exclude(["refit"])
    if overrides.get("symmetric"):
        raise InputError("`symmetric` adds edges that kg.graph lacks; only train and tune take it")
    job = create_job(kg, apply_subsampling_defaults(overrides), objects, keep_splits=True)
    job.progress, is_uniform = progress, job.settings.subsampling == "none"
    if is_uniform and not ("subsampling" in overrides or job.settings.edge_weights_hash):
        log.warning("Under the softmax, all weights are 1 unless you set `subsampling`.")
    with limit_threads(job.settings.threads):
        add_sub_scores(job)
        g = build_weighted_graph(job.kg, job.settings, job.sub_scores)
    return restore_zero_weight_edges(kg, job.kg, g)
