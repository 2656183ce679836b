"""`refit`: a second fit on every split, which keeps the first for its held-out metrics."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..runs.run import Run
from .job import Job
from .sub_model import add_sub_scores

log = logging.getLogger(__name__)


def attach_earlier_fit(run: Run, earlier_fit: Run, other_runs: Sequence[Run]) -> Run:
    """Return `run` with the second stage of `earlier_fit`, over its model and `other_runs`."""
    if stage := earlier_fit.second_stage:
        scorers = [replace(each, second_stage=None).scorer for each in (run, *other_runs)]
        stage = replace(stage, kg=run.kg, scorers=[*scorers, *stage.scorers[len(scorers) :]])
    return replace(run, earlier_fit=earlier_fit, second_stage=stage, other_runs=tuple(other_runs))


def refit_run(job: Job, earlier_fit: Run, sub_model_cache: str | Path | None) -> Run:
    """Train `job`, whose graph has no held-out triples, up to the step that `earlier_fit` kept."""
    job.last_step = earlier_fit.history["best_step"]
    if not (run := job.load_finished_run()):
        message = "Training again on all %s triples, up to step %s."
        log.info(message, f"{len(job.kg.train):,}", f"{job.last_step:,}")
        add_sub_scores(job, sub_model_cache)
        run = job.save_run(job.train_model())
    directory = job.directory
    if directory and directory.second_stage_path.exists():
        return run
    run = attach_earlier_fit(run, earlier_fit, earlier_fit.other_runs)
    job.context.barrier()  # All workers have checked for the file.
    if job.settings.rerank and directory and job.context.is_main_process:
        run.write_second_stage(directory)
    job.context.barrier()
    return run
