"""Choosing the subsampling on validation MRR: the paper's selection, or a timed search."""

import itertools
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from optuna.trial import FrozenTrial, Trial

from ..errors import InputError
from ..graph.edge_features import get_edge_weights
from ..graph.knowledge_graph import KnowledgeGraph
from ..pipeline.keywords import split_keywords
from ..pipeline.preparation import create_job
from ..presets.resolution import apply_subsampling_defaults
from ..storage.atomic_files import write_json
from .study_directory import StudyDirectory
from .trial_runner import SEARCH_SPACE, Overrides, TrialRunner

_BASELINES = [{"subsampling": "none"}, {"subsampling": "cbs"}]


def _run_paper_selection(runner: TrialRunner) -> None:
    """Select the sub-model, then alpha, then mix; each stage starts from the previous winner."""
    overrides = runner.overrides

    def run_stage(base: Overrides, *names: str) -> Overrides:
        axes = [[overrides[name]] if name in overrides else SEARCH_SPACE[name] for name in names]
        grid = [base | dict(zip(names, point, strict=True)) for point in itertools.product(*axes)]
        runner.run_grid(grid)
        best_trial = runner.get_best_trial(grid)
        return best_trial.user_attrs["settings"] if best_trial else grid[0]

    if "subsampling" not in overrides:
        runner.run_grid(_BASELINES)
    mbs = {"subsampling": "mbs", "alpha": overrides.get("alpha", 0.5)}
    mbs = run_stage(run_stage(mbs, "sub_model", "sub_subsampling"), "alpha")
    if overrides.get("subsampling") != "mbs":
        run_stage(mbs | {"subsampling": "mix"}, "mix")


def _run_timed_search(runner: TrialRunner, lr: float, minutes: float) -> None:
    """Run the preset and the baselines, then search the weights and the learning rate."""
    overrides = runner.overrides
    base = {"subsampling": overrides.get("subsampling", "mix")}

    def suggest_overrides(trial: Trial) -> Overrides:
        space = {
            "sub_model": lambda name: trial.suggest_categorical(name, SEARCH_SPACE[name]),
            "sub_subsampling": lambda name: trial.suggest_categorical(name, SEARCH_SPACE[name]),
            "alpha": lambda name: round(trial.suggest_float(name, 0.01, 2, log=True), 3),
            "mix": lambda name: round(trial.suggest_float(name, 0, 1), 2),
            "lr": lambda name: float(f"{trial.suggest_float(name, lr / 3, lr * 3, log=True):.3g}"),
        }
        names = ["lr"] if runner.weight_function else space
        return base | {name: space[name](name) for name in names if name not in overrides}

    runner.deadline = time.monotonic() + 60 * minutes
    runner.enqueue_trials([base, *([] if "subsampling" in overrides else _BASELINES)])
    runner.run_pending_trial()
    while time.monotonic() < runner.deadline:
        if not runner.run_pending_trial():
            runner.run_suggested_trial(suggest_overrides)


def _describe_trial(trial: FrozenTrial) -> dict[str, Any]:
    state = trial.state.name.lower().replace("fail", "failed").replace("running", "unfinished")
    mrr = trial.value if state == "complete" else None
    attributes = {name: trial.user_attrs.get(name) for name in ("settings", "error")}
    return {"number": trial.number, "state": state, "mrr": mrr, **attributes}


def tune(
    kg: KnowledgeGraph,
    out: str | Path,
    *,
    minutes: float | None = None,
    storage: str | None = None,
    prune: bool = True,
    config: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Run a study in `out`, or resume it. Several processes may do so at once.

    Args:
        minutes: Search for about this long. Without it, run the paper's selection.
        storage: An Optuna storage URL, for workers that do not share `out`.
        prune: Stop trials that lag at a validation in their second half.
        settings: As for `train`. A setting that is given is not tuned. A function as
            `subsampling` is tried beside none and CBS.

    Returns:
        The trials, the best of them, and the paths of its run and its config file.
    """
    overrides, objects = split_keywords(settings, config)
    function = objects.get("subsampling")
    if objects.keys() - {"subsampling"} or overrides.get("subsampling") in ("none", "cbs"):
        raise InputError("tune chooses among MBS and MIX settings, and takes runs as directories")
    if overrides.get("refit"):
        raise InputError("tune takes no `refit`; pass it to train with the study's `config`")
    if minutes is not None and not minutes > 0:
        raise InputError(f"`minutes` must be above 0, not {minutes}")
    overrides = apply_subsampling_defaults(overrides)
    job = create_job(kg, overrides, objects)
    if not len(job.kg.valid):
        raise InputError("tune needs validation triples, and this data has none")
    if get_edge_weights(kg):
        raise InputError("tune chooses edge weights; delete the graph's pos_weight and neg_weight")
    (directory := StudyDirectory(Path(out).resolve())).initialize()

    resolved, tuned_names = job.settings.get_result_settings(), SEARCH_SPACE.keys() - overrides
    identity = {name: value for name, value in resolved.items() if name not in tuned_names}
    identity["data"] = job.kg.compute_hash()
    runner = TrialRunner(kg, directory, overrides, identity, storage, prune, progress)
    if function:  # Only the learning rate is left to search.
        runner.weight_function = function
        runner.run_grid([*_BASELINES, {"subsampling": overrides["subsampling"]}])
    elif minutes is None:
        _run_paper_selection(runner)
    if minutes is not None:
        _run_timed_search(runner, runner.settings.get("lr", job.settings.lr), minutes)

    with FileLock(directory.lock_path):
        summary: dict[str, Any] = {"trials": list(map(_describe_trial, runner.get_trials()))}
        write_json(directory.summary_path, summary)
        if (best := runner.get_best_trial()) is None:
            raise InputError(f"no trial finished; see {directory.summary_path}, and lower `lr`")
        # If another machine ran the best trial, this trains it again.
        directory.save_best_run(runner.train_trial(best.number, best.user_attrs["settings"]))
    unresolved = StudyDirectory(Path(out))
    paths = {"run": str(unresolved.best_run_path), "config": str(unresolved.config_path)}
    return summary | {"best": _describe_trial(best)} | paths
