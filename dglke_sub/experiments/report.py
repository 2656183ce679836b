"""One self-contained HTML page about runs or a study."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..errors import InputError, match_choice
from ..graph.knowledge_graph import SPLITS
from ..runs.loading import load_run
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from ..storage.atomic_files import write_atomically
from ..subsampling.sub_model_scores import score_edges
from . import figures
from .comparison import compute_paired_interval, compute_wilcoxon_p
from .run_groups import (
    DatasetResults,
    SeedGroup,
    collect_results,
    format_method_name,
    format_sub_model_name,
)
from .study_directory import StudyDirectory

log = logging.getLogger(__name__)

METRIC_NAMES = ("mrr", "hits@1", "hits@3", "hits@10")
_GENERATOR_TAG = b'<meta name="generator" content="dglke_sub">'
_CACHED_SUB_MODEL_NAME = re.compile(r"\w+-(?:none|cbs)-[0-9a-f]{8}")
"""The name that `train` gives to a run in its `sub_model_cache`."""


def _is_sub_model(path: Path) -> bool:
    """Whether `path` is a run's sub-model or earlier fit, or in a cache named `sub_models`."""
    if path.parent.name == "sub_models":
        return bool(_CACHED_SUB_MODEL_NAME.fullmatch(path.name))
    parent = RunDirectory(path.parent)
    return (
        path in (parent.sub_model_path, parent.earlier_fit_path) and parent.manifest_path.exists()
    )


def _find_directories(path: Path) -> Iterator[RunDirectory | StudyDirectory]:
    """Of a tuning study, only the best run counts: the others must not be judged on test."""
    if (run := RunDirectory(path)).model_path.exists():
        yield run
    elif (study := StudyDirectory(path)).contains_study():
        yield study
        yield from _find_directories(study.best_run_path)
    elif path.is_dir():
        for child in sorted(path.glob("[!.]*")):
            if not _is_sub_model(child):
                yield from _find_directories(child)


def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None


def _compute_gain(group: SeedGroup, baseline: SeedGroup | None) -> tuple[float, ...] | None:
    """The difference in MRR, its interval and its p-value."""
    if baseline is None or baseline is group:
        return None
    gains = group.compute_reciprocal_ranks() - baseline.compute_reciprocal_ranks()
    return gains.mean(), *compute_paired_interval(gains), compute_wilcoxon_p(gains)


def _build_row(group: SeedGroup, groups: list[SeedGroup]) -> dict[str, Any]:
    settings, summaries = group.settings, [metrics.compute_summary() for metrics in group.metrics]
    weights_hash = "" if settings.has_weight_function else settings.edge_weights_hash
    cbs_settings = replace(settings, subsampling="cbs", edge_weights_hash=weights_hash)
    cbs_name = format_method_name(cbs_settings)
    cbs = next((other for other in groups if format_method_name(other.settings) == cbs_name), None)
    has_sub_model = settings.needs_sub_model
    shows_cbs = (has_sub_model or settings.has_weight_function) and cbs is not groups[0]
    return {
        "method": group.method,
        "seeds": len(summaries),
        "metrics": [compute_mean_and_std([s[name] for s in summaries]) for name in METRIC_NAMES],
        "gain": _compute_gain(group, groups[0]),
        "gain_on_cbs": _compute_gain(group, cbs if shows_cbs else None),
        "sub_model": format_sub_model_name(settings) if has_sub_model else "",
        "alpha": settings.alpha if has_sub_model else "",
        "mix": settings.mix if settings.subsampling == "mix" else "",
    }


def _build_model_section(results: DatasetResults, model_label: str) -> dict[str, Any]:
    groups, plots = results.groups[model_label], {"Learning curves": figures.plot_learning_curves}
    if any(group.settings.has_weights for group in groups):
        plots["Weights"] = figures.plot_weight_distributions
    if len(groups) > 1:
        plots["Gain by query frequency"] = figures.plot_gain_by_frequency
    if any(group.reliability for group in groups):
        plots["Reliability of the probabilities"] = figures.plot_reliability
    leaked_counts = (m.leakage_counts.get("in_earlier_run", 0) for g in groups for m in g.metrics)
    return {
        "settings": groups[0].settings,
        "imported": groups[0].is_external,
        "differences": results.get_setting_differences(model_label),
        "leaked_count": max(leaked_counts),
        "baseline": groups[0].method,
        "rows": [_build_row(group, groups) for group in groups],
        "figures": {title: figures.render_figure(plot, groups) for title, plot in plots.items()},
    }


def _build_graph_section(results: DatasetResults) -> dict[str, Any]:
    plots = {
        "MRR with and without subsampling": figures.plot_mrr_by_method,
        "The parts of queries seen once": figures.plot_queries_seen_once,
        "The rarest queries under CBS and MBS": figures.plot_rarest_queries,
    }
    return {
        "kg": results.kg,
        "figures": {title: figures.render_figure(plot, results) for title, plot in plots.items()},
        "groups": {label: _build_model_section(results, label) for label in results.groups},
    }


def _find_sources(
    sources: Sequence[Run | str | Path],
) -> tuple[dict[str, Run | Path], dict[str, StudyDirectory]]:
    """Return the runs and the studies by name. A name omits the paths' common prefix."""
    runs: dict[str, Run | Path] = {}
    directories: dict[Path, RunDirectory | StudyDirectory] = {}
    for number, source in enumerate(sources, 1):
        if isinstance(source, Run):
            runs[f"run {number}"] = source
            continue
        found = {d.path.resolve(): d for d in _find_directories(Path(source))}
        if not any(isinstance(directory, RunDirectory) for directory in found.values()):
            raise InputError(f"{source} holds no finished run")
        directories |= found
    root = os.path.commonpath([path.parent for path in directories] or [Path()])
    by_name = {str(path.relative_to(root)): directory for path, directory in directories.items()}
    runs |= {name: d.path for name, d in by_name.items() if isinstance(d, RunDirectory)}
    return runs, {name: d for name, d in by_name.items() if isinstance(d, StudyDirectory)}


def write_report(sources: Sequence[Run | str | Path], out: str | Path, split: str = "test") -> int:
    """Write one HTML page about runs, directories of runs or studies. Returns the run count."""
    out = Path(out)
    if out.exists() and not (out.is_file() and _GENERATOR_TAG in out.read_bytes()[:400]):
        raise InputError(f"{out} exists and is no report; choose another name")
    runs, studies = _find_sources(sources)
    split, unevaluated_names = match_choice("split", split, SPLITS), []

    refit_names: list[str] = []

    def open_evaluable_runs() -> Iterator[tuple[str, Run]]:
        for name, source in runs.items():
            run = source if isinstance(source, Run) else load_run(source)
            if (fit := run.get_evaluated_fit(split)) is not run:
                refit_names.append(name)
            if len(fit.kg.splits[split]):
                yield name, fit
            else:
                log.warning("%s has no %s triples, so the report only lists it.", name, split)
                unevaluated_names.append(name)

    results_by_hash = collect_results(open_evaluable_runs(), split)
    for study in studies.values():
        for model_path in sorted(study.sub_models_path.glob("[!.]*/model.safetensors")):
            sub_run = load_run(model_path.parent)
            if results := results_by_hash.get(sub_run.kg.compute_hash()):
                name = f"{sub_run.settings.model} ({sub_run.settings.subsampling})"
                results.sub_scores[name] = score_edges(sub_run.kg.graph, sub_run)

    template_source = Path(__file__).with_suffix(".html").read_text("utf-8")
    page = jinja2.Template(template_source, autoescape=True).render(
        split=split,
        unevaluated_names=unevaluated_names,
        refit_names=refit_names,
        sections=[_build_graph_section(results) for results in results_by_hash.values()],
        studies={name: study.read_trials() for name, study in studies.items()},
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(out) as partial:
        partial.write_text(page, "utf-8")
    return len(runs)
