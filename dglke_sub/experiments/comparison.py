"""Whether runs differ by more than the choice of test triples and of seeds explains."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..errors import InputError
from ..evaluation.metrics import PER_QUERY_METRICS
from ..graph.id_mapping import map_ids
from ..runs.loading import load_run
from ..runs.run import Run
from ..runs.run_directory import RunDirectory
from .run_groups import get_seeded_settings
from .study_directory import StudyDirectory

log = logging.getLogger(__name__)

Ranks = NDArray[np.float64]
RunSource = Run | str | Path
_NUM_RESAMPLES = 2000
_MAX_SAMPLES_PER_BATCH = 1 << 18


def compute_paired_interval(differences: NDArray[np.float64]) -> list[float]:
    """The 95% bootstrap interval of the mean. A triple's two queries are resampled together."""
    means = differences.mean(axis=1)
    if np.ptp(means) == 0:  # Includes a single triple, which `stats.bootstrap` rejects.
        return [float(means[0])] * 2
    options = {"n_resamples": _NUM_RESAMPLES, "batch": max(1, _MAX_SAMPLES_PER_BATCH // len(means))}
    result = stats.bootstrap(
        (means,), np.mean, method="percentile", random_state=np.random.default_rng(0), **options
    )
    return [float(bound) for bound in result.confidence_interval]


def compute_wilcoxon_p(differences: NDArray[np.float64]) -> float:
    """Two-sided. Queries without a difference are left out."""
    changed = differences[differences != 0]
    return float(stats.wilcoxon(changed).pvalue) if len(changed) else 1.0


def compute_seed_interval(before: NDArray[np.float64], after: NDArray[np.float64]) -> list[float]:
    """The 95% interval of the difference in means of two arrays (seed, triple).

    Seeds and triples are crossed random effects. The seeds' variance gets a t quantile with
    Satterthwaite's degrees of freedom. A single seed is assumed to vary as the other group's do.
    """
    differences, components = after.mean(0) - before.mean(0), []
    num_triples, groups = len(differences), (before, after)
    if num_triples < 2:
        raise InputError("an interval over seeds and triples needs at least two triples")
    for values, other in (groups, groups[::-1]):
        if (num_seeds := len(values)) > 1:
            residuals = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
            # The seeds' means also vary by their residuals, which `differences` already has.
            noise = np.square(residuals).sum() / ((num_seeds - 1) * (num_triples - 1) * num_triples)
            variance = max(0.0, values.mean(1).var(ddof=1) - noise)
            components.append((variance * (1 / num_seeds + (len(other) == 1)), num_seeds - 1))
    square = stats.t.ppf(0.975, num_triples - 1) ** 2 * differences.var(ddof=1) / num_triples
    if (seed_variance := sum(variance for variance, _ in components)) > 0:
        degrees = 1 / sum((v / seed_variance) ** 2 / count for v, count in components)
        square += stats.t.ppf(0.975, degrees) ** 2 * seed_variance
    return [float(differences.mean() + sign * np.sqrt(square)) for sign in (-1, 1)]


def _compare_ranks(baseline: Ranks, ranks: Ranks) -> dict[str, Any]:
    """Both have the shape (seed, triple, side)."""
    metrics, has_seeds = {}, len(baseline) + len(ranks) > 2
    for name, metric in PER_QUERY_METRICS.items():
        before, after = metric(baseline), metric(ranks)
        differences = after.mean(0) - before.mean(0)
        metrics[name] = {
            "baseline": float(before.mean()),
            "value": float(after.mean()),
            "difference": float(differences.mean()),
            "interval": compute_seed_interval(before.mean(2), after.mean(2))
            if has_seeds
            else compute_paired_interval(differences),
        }
    p_value = None if has_seeds else compute_wilcoxon_p(1 / ranks - 1 / baseline)
    counts = {"queries": ranks[0].size, "seeds": len(ranks), "baseline_seeds": len(baseline)}
    return counts | {"metrics": metrics, "wilcoxon_p": p_value}


class _Result(NamedTuple):
    """What a comparison keeps of a run, so that only one is in memory at a time."""

    name: str
    settings: dict[str, Any]
    seeded_settings: tuple[str, ...]
    node_counts: dict[str, int]
    triples: list[tuple[Any, ...]]
    """By name; an event also has its time."""
    ranks: Ranks
    is_earlier_fit: bool


def _describe_texts(run: Run) -> dict[str, str]:
    """Return `entity_text` and `encoder`, which are keywords of `train` but not settings."""
    if not (run.second_stage and (model := run.second_stage.text_model)):
        return {"entity_text": "", "encoder": ""}
    texts = model.texts
    digest = hashlib.sha256(json.dumps(texts.texts, sort_keys=True).encode()).hexdigest()
    return {
        "entity_text": f"{len(texts.texts):,} texts (hash {digest[:8]})",
        "encoder": f"{Path(texts.encoder_name).name} (hash {texts.encoder_hash[:8]})",
    }


def _evaluate_run(name: str, source: RunSource, split: str) -> _Result:
    run = source if isinstance(source, Run) else load_run(source)
    metrics = run.evaluate(split, baseline=False)
    assert metrics.triples
    settings = run.settings.get_result_settings()
    if run.is_external:  # Of a run that other code trained, only the model is known.
        settings = {"model": settings["model"]}
    settings |= _describe_texts(run)
    seeded_settings, triples = get_seeded_settings(run.settings), metrics.triples.to_rows()
    return _Result(
        name,
        settings,
        seeded_settings,
        run.kg.schema.node_counts,
        triples,
        metrics.ranks,
        metrics.is_earlier_fit,
    )


def _find_setting_differences(
    baseline: _Result, result: _Result, ignore_seed: bool
) -> dict[str, dict[str, Any]]:
    before, after = baseline.settings, result.settings
    ignored_names = baseline.seeded_settings if ignore_seed else ()
    names = (name for name in before if name in after and name not in ignored_names)
    return {n: {"baseline": before[n], "value": after[n]} for n in names if before[n] != after[n]}


def _align_ranks(first: _Result, result: _Result, split: str) -> Ranks:
    if unmatched := set(first.triples) ^ set(result.triples):
        raise InputError(
            f"{first.name} and {result.name} are evaluated on different queries: "
            f"{len(unmatched):,} {split} triples, such as {min(unmatched)}, are in only one"
        )
    if result.node_counts != first.node_counts:
        log.warning("%s ranks among other entities or types than %s does.", result.name, first.name)
    return result.ranks[map_ids(first.triples, result.triples)]


def _evaluate_group(members: dict[str, RunSource], split: str) -> _Result:
    """Return the first member's result, with `ranks` of the shape (seed, triple, side)."""
    results = (_evaluate_run(name, source, split) for name, source in members.items())
    first = next(results)
    by_seed = [(first.settings.get("seed"), first.ranks)]
    for result in results:
        if differences := _find_setting_differences(first, result, ignore_seed=True):
            raise InputError(
                f"the runs of a group may differ only in their seed, but {first.name} and "
                f"{result.name} differ in {', '.join(differences)}"
            )
        seed, ranks = result.settings.get("seed"), _align_ranks(first, result, split)
        if any(seed == s and (s is not None or np.array_equal(ranks, r)) for s, r in by_seed):
            raise InputError(f"{result.name} repeats a seed or a run of its group; give each once")
        by_seed.append((seed, ranks))
    return first._replace(ranks=np.stack([ranks for _, ranks in by_seed]))


def _expand_directory(source: RunSource) -> list[RunSource]:
    """Return the runs in a directory of runs, and otherwise `source` itself."""
    if isinstance(source, Run):
        return [source]
    path = Path(source).expanduser()
    if RunDirectory(path).manifest_path.exists() or StudyDirectory(path).contains_study():
        return [source]
    children = sorted(path.glob("[!.]*"))
    return [child for child in children if RunDirectory(child).manifest_path.exists()] or [source]


def _find_members(
    source: RunSource | Sequence[RunSource], number: int
) -> tuple[str, dict[str, RunSource]]:
    """Return the name of a run or a group, and its runs by name."""
    if isinstance(source, Run):
        return f"run {number}", {f"run {number}": source}
    sources = [source] if isinstance(source, str | os.PathLike) else source
    names, members = [], list[tuple[str, RunSource]]()
    for index, each in enumerate(sources, 1):
        names.append(f"run {number}.{index}" if isinstance(each, Run) else str(each))
        members += [(names[-1] if m is each else str(m), m) for m in _expand_directory(each)]
    if not members or len(dict(members)) < len(members):
        raise InputError(f"group {number} must have at least one run, and each run once")
    return ", ".join(names), dict(members)


def compare(
    runs: Sequence[RunSource | Sequence[RunSource]], split: str = "test"
) -> list[dict[str, Any]]:
    """Compare each later run, or group of seeds, with the first, query by query.

    `runs` holds run directories or `Run` objects; `Run(scorer, kg)` makes one of any Scorer.
    A list or a directory of runs that differ only in their seed is a group. With a group, the
    intervals cover the sampling of seeds and of triples, and "wilcoxon_p" is None; between
    single runs, the intervals and the test cover only that of triples.
    Each record's "settings" has the settings that differ, with their "baseline" and "value".
    "earlier_fits" names the runs with `refit`, whose figures are those of their earlier fit.
    """
    if isinstance(runs, str | os.PathLike) or len(runs) < 2:
        raise InputError("compare needs at least two runs or groups")
    (baseline_name, members), *groups = (_find_members(s, i) for i, s in enumerate(runs, 1))
    baseline, records = _evaluate_group(members, split), []
    for name, members in groups:
        result = _evaluate_group(members, split)
        by_triple = result._replace(ranks=result.ranks.swapaxes(0, 1))
        ranks = _align_ranks(baseline, by_triple, split).swapaxes(0, 1)
        has_seeds = len(ranks) + len(baseline.ranks) > 2
        record = {
            "run": name,
            "subsampling": result.settings.get("subsampling"),
            "baseline": baseline_name,
            "baseline_subsampling": baseline.settings.get("subsampling"),
            "settings": _find_setting_differences(baseline, result, ignore_seed=has_seeds),
        }
        if refits := [
            n for n, r in ((baseline_name, baseline), (name, result)) if r.is_earlier_fit
        ]:
            record["earlier_fits"] = refits
        records.append(record | _compare_ranks(baseline.ranks, ranks))
    return records
