"""The ranks, histories and weights of a report's runs, grouped by their settings."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..evaluation.metrics import Metrics
from ..evaluation.reliability import Reliability, compute_reliability
from ..graph.edge_features import WEIGHT_FEATURES
from ..graph.homogeneous import get_feature
from ..graph.knowledge_graph import KnowledgeGraph
from ..pipeline.weighting import build_weighted_graph
from ..runs.run import Run
from ..settings import SUBSAMPLING_METHODS, WEIGHT_SETTINGS, Settings

WEIGHT_BINS = np.geomspace(1 / 64, 64, 49)


def format_method_name(settings: Settings) -> str:
    if settings.has_weight_function:
        return settings.subsampling
    if settings.subsampling == "none":
        return "own weights" if settings.edge_weights_hash else "none"
    name = f"{settings.subsampling.upper()} {settings.variant}"
    return f"{name}, with edge weights" if settings.edge_weights_hash else name


def get_seeded_settings(settings: Settings) -> tuple[str, ...]:
    """The settings that differ between seeds; a function's weights may depend on the seed."""
    return ("seed", "edge_weights_hash") if settings.has_weight_function else ("seed",)


@dataclass
class SeedGroup:
    """The runs of one model and one subsampling that differ only in their seed."""

    settings: Settings
    weight_histogram: NDArray[np.float64]
    """The fraction of the first run's weights in each of `WEIGHT_BINS`."""
    method: str
    """The subsampling, with the run's name where that alone would be ambiguous."""
    is_external: bool
    """Whether other code trained the run."""
    method_index: int
    """The index of the subsampling among the built-in ones and then the report's functions."""
    reliability: Reliability | None = None
    """That of the first run, if it has a second stage."""
    seeds: list[int] = field(default_factory=list)
    metrics: list[Metrics] = field(default_factory=list)
    histories: list[dict[str, Any]] = field(default_factory=list)

    def compute_reciprocal_ranks(self) -> NDArray[np.float64]:
        """Averaged over the seeds."""
        return np.mean([1 / metrics.ranks for metrics in self.metrics], axis=0)


@dataclass
class DatasetResults:
    """The runs on one graph."""

    kg: KnowledgeGraph
    groups: dict[str, list[SeedGroup]] = field(default_factory=dict)
    """By model. Runs of one model that differ in more than subsampling get separate entries."""
    sub_scores: dict[str, Any] = field(default_factory=dict)
    _model_labels: dict[str, str] = field(default_factory=dict)
    _methods: list[str] = field(default_factory=lambda: list(SUBSAMPLING_METHODS))

    def add_run(self, name: str, run: Run, split: str) -> None:
        if run.is_external:  # Its weights are unknown, whatever its settings say.
            run = replace(run, settings=replace(run.settings, subsampling="none"))
        settings, metrics = run.settings, run.evaluate(split, baseline=False)
        groups = self.groups.setdefault(self._get_model_label(run), [])
        seeded = get_seeded_settings(settings)
        unseeded = _exclude_settings(settings, *seeded)
        matches = [g for g in groups if _exclude_settings(g.settings, *seeded) == unseeded]
        pairs = (pair for g in matches for pair in zip(g.seeds, g.metrics, strict=True))
        same_seed_ranks = [other.ranks for seed, other in pairs if seed == settings.seed]
        if any(np.array_equal(ranks, metrics.ranks) for ranks in same_seed_ranks):
            return  # A copy of a run counts once.
        # Two runs with one seed differ in something that their settings do not show.
        if same_seed_ranks or run.is_external or not matches:
            method = format_method_name(settings) + f" ({name})" * bool(same_seed_ranks)
            label = name if run.is_external else method
            if settings.subsampling not in self._methods:
                self._methods.append(settings.subsampling)
            index = self._methods.index(settings.subsampling)
            group = SeedGroup(
                settings, _compute_weight_histogram(run), label, run.is_external, index
            )
            if run.second_stage and split != "train":
                reranker = run.second_stage.get_reranker(split)
                group.reliability = compute_reliability(reranker, run.kg, split)
            groups.append(group)
            groups.sort(key=lambda g: (g.method_index, g.method))
        else:
            group = matches[0]
        group.seeds.append(settings.seed)
        group.metrics.append(metrics)
        group.histories.append(run.history)
        if run.sub_scores is not None:
            self.sub_scores.setdefault(format_sub_model_name(settings), run.sub_scores)

    def _get_model_label(self, run: Run) -> str:
        model_settings = [_get_model_settings(each.settings) for each in (run, *run.other_runs)]
        model, key = run.settings.model, repr((model_settings, run.is_external))
        count = sum(label.split(" ")[0] == model for label in self.groups)
        return self._model_labels.setdefault(key, f"{model} ({count + 1})" if count else model)

    def get_setting_differences(self, model_label: str) -> dict[str, Any]:
        """The settings in which an entry of `groups` differs from the first entry of its model."""
        settings = self.groups[model_label][0].settings
        first = _get_model_settings(self.groups[settings.model][0].settings)
        return {name: v for name, v in _get_model_settings(settings).items() if v != first[name]}


def _get_model_settings(settings: Settings) -> dict[str, Any]:
    return _exclude_settings(settings, "seed", "edge_weights_hash", *WEIGHT_SETTINGS)


def format_sub_model_name(settings: Settings) -> str:
    is_model_name = settings.sub_model.isidentifier()
    return f"{settings.sub_model} ({settings.sub_subsampling})" if is_model_name else "given"


def _exclude_settings(settings: Settings, *names: str) -> dict[str, Any]:
    return {name: v for name, v in settings.get_result_settings().items() if name not in names}


def _compute_weight_histogram(run: Run) -> NDArray[np.float64]:
    if run.settings.needs_sub_model and run.sub_scores is None:
        return np.zeros(len(WEIGHT_BINS) - 1)
    g = build_weighted_graph(run.kg, run.settings, run.sub_scores)
    weights = np.concatenate([get_feature(g, name).numpy().ravel() for name in WEIGHT_FEATURES])
    counts, _ = np.histogram(weights.clip(WEIGHT_BINS[0], WEIGHT_BINS[-1]), WEIGHT_BINS)
    return counts / len(weights)


def collect_results(runs: Iterable[tuple[str, Run]], split: str) -> dict[str, DatasetResults]:
    """Evaluate the runs one at a time, and group them by their graph's hash."""
    results: dict[str, DatasetResults] = {}
    for name, run in runs:
        results.setdefault(run.kg.compute_hash(), DatasetResults(run.kg)).add_run(name, run, split)
    return results
