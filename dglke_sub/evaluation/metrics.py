"""Metrics of filtered ranks, overall and broken down."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.named_triples import DISPLAY_COLUMNS, NamedTriples
from ..graph.schema import Ids, count_occurrences
from ..scoring.protocol import Scorer
from ..sides import SIDE_NAMES, SIDES
from .evaluator import RankEvaluator

log = logging.getLogger(__name__)

RANK_COLUMNS = ("head", "relation", "tail", "side", "rank")
OPTIONAL_RANK_COLUMNS = (*DISPLAY_COLUMNS, "time", "embedding_rank", "baseline_rank")
_FREQUENCY_BINS = {"0": 0, "1": 1, "2-3": 2, "4-9": 4, "10-99": 10, "100+": 100}
_NOVELTY_LABELS = ("repeated", "new")
_LEAKAGE_MESSAGES = {
    "unseen": " name an entity that training lacks; they count too",
    "unscorable": " have an unknown entity, or types that their relation never joins; they rank "
    "last",
    "in_valid": " are also validation triples, by which the run was selected",
    "in_train": " are also training triples; they inflate the result",
    "in_earlier_run": ", or their entity pairs, were training data of the `init_from` or "
    "`sub_model` run; they may inflate the result",
}


def _compute_hit_indicators(k: int, ranks: NDArray[np.float64]) -> NDArray[np.float64]:
    return (ranks <= k).astype(float)


PER_QUERY_METRICS: dict[str, Callable[[NDArray[np.float64]], NDArray[np.float64]]] = {
    "mrr": np.reciprocal,
    "mr": np.asarray,
    **{f"hits@{k}": partial(_compute_hit_indicators, k) for k in (1, 3, 10)},
}
"""Each metric is the mean of one of these functions of the ranks."""


@dataclass(frozen=True, eq=False)
class Metrics:
    """Filtered metrics over both sides, as fractions. `metrics["hits@10"]` works too."""

    ranks: NDArray[np.float64]
    """One for each query; (triples, 2) for a whole split."""
    by_side: dict[str, Metrics] = field(default_factory=dict)
    by_relation: dict[str, Metrics] = field(default_factory=dict)
    by_frequency: dict[str, Metrics] = field(default_factory=dict)
    """By the number of answers that the query has in training."""
    by_novelty: dict[str, Metrics] = field(default_factory=dict)
    """Of events: "repeated" if the triple occurred in an earlier split, and otherwise "new"."""
    leakage_counts: dict[str, int] = field(default_factory=dict)
    """How many triples have an unseen entity, or leak from training."""
    embedding: Metrics | None = None
    """If a second stage ranked, the metrics of the embedding alone."""
    baseline: Metrics | None = None
    """The metrics of counting rules, which need no training."""
    classification: dict[str, Any] = field(default_factory=dict)
    """With false triples: "auroc", "auprc", "accuracy", and how they were obtained."""
    triples: NamedTriples | None = None
    """The triple of each row of `ranks`, except in the breakdowns."""
    is_earlier_fit: bool = False
    """Whether these are of the fit before `refit`, since the final model trained on the triples."""

    @property
    def num_queries(self) -> int:
        """Two for each triple."""
        return self.ranks.size

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank."""
        return self.compute_summary()["mrr"]

    @property
    def mr(self) -> float:
        """The mean rank."""
        return self.compute_summary()["mr"]

    def compute_hits(self, k: int) -> float:
        """Return the fraction of queries whose rank is at most `k`."""
        return float(_compute_hit_indicators(k, self.ranks).mean())

    def compute_summary(self) -> dict[str, float]:
        """Return MRR, MR, Hits@1, 3 and 10, and the number of queries."""
        means = {name: float(f(self.ranks).mean()) for name, f in PER_QUERY_METRICS.items()}
        return means | {"queries": self.num_queries}

    def to_dict(self) -> dict[str, Any]:
        """Return the summary, the leakage counts and each group's summary, as in JSON output."""
        names = "by_side", "by_relation", "by_frequency", *["by_novelty"] * bool(self.by_novelty)
        groups = {
            name: {label: group.compute_summary() for label, group in getattr(self, name).items()}
            for name in names
        }
        groups |= {name: metrics.to_dict() for name, metrics in self._get_references().items()}
        label = {"is_earlier_fit": True} if self.is_earlier_fit else {}
        return self.compute_summary() | label | self.classification | self.leakage_counts | groups

    def _get_references(self) -> dict[str, Metrics]:
        references = {"embedding": self.embedding, "baseline": self.baseline}
        return {name: metrics for name, metrics in references.items() if metrics}

    def _to_columns(self) -> dict[str, Any]:
        from ..tables.writer import take_names

        if self.triples is None:
            raise InputError("a breakdown has no table; select rows of the whole evaluation's")
        rows, sides = np.divmod(np.arange(self.num_queries), len(SIDES))
        columns = self.triples.select_rows(rows).to_columns()
        columns |= {"side": take_names(SIDE_NAMES, sides), "rank": self.ranks.ravel()}
        return columns | {f"{n}_rank": m.ranks.ravel() for n, m in self._get_references().items()}

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each query: its triple, side predicted and rank."""
        from ..tables.writer import create_dataframe

        return create_dataframe(self._to_columns())

    def save(self, path: str | Path) -> None:
        """Write the table of `to_pandas` as CSV, TSV or Parquet."""
        from ..tables.writer import write_table

        write_table(path, self._to_columns(), OPTIONAL_RANK_COLUMNS)

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def __repr__(self) -> str:
        values = (f"{name}={value:.6g}" for name, value in self.compute_summary().items())
        return f"Metrics({', '.join(values)}{', of the earlier fit' * self.is_earlier_fit})"


def compute_validation_metrics(evaluator: RankEvaluator, scorer: Scorer) -> dict[str, float]:
    """Metrics among a sample of the candidates get names of their own, such as `sampled_mrr`."""
    summary = Metrics(evaluator.compute_ranks(scorer)).compute_summary()
    if evaluator.candidate_mask is None:
        return summary
    sampled = {f"sampled_{name}": summary.pop(name) for name in PER_QUERY_METRICS}
    return sampled | summary | {"candidates": int(evaluator.candidate_mask.sum())}


def get_validation_mrr(entry: Mapping[str, float]) -> tuple[float, str]:
    """An entry's MRR, and its description with the value."""
    if "mrr" in entry:
        return entry["mrr"], f"MRR {entry['mrr']:.4f}"
    mrr = entry["sampled_mrr"]
    return mrr, f"sampled MRR {mrr:.4f} (among {entry['candidates']:,} entities)"


def _compute_group_metrics(
    ranks: NDArray[np.float64], groups: Ids, labels: Sequence[str]
) -> dict[str, Metrics]:
    groups = np.broadcast_to(groups, ranks.shape).ravel()
    sorted_ranks = ranks.ravel()[np.argsort(groups, kind="stable")]
    by_label = zip(labels, np.split(sorted_ranks, np.cumsum(np.bincount(groups))), strict=False)
    return {label: Metrics(group_ranks) for label, group_ranks in by_label if len(group_ranks)}


def _count_leakage(
    kg: KnowledgeGraph, triples: Ids, split: str, leaked: Mapping[str, Ids], num_unscorable: int
) -> dict[str, int]:
    counts = kg.count_leakage(triples) if split != "train" else {}
    if kg.events:  # An event that repeats a triple is no leak.
        counts.pop("in_train", None)
    if num_unscorable:
        counts["unscorable"] = num_unscorable
    for name, rows in leaked.items():
        if triple_count := int((kg.schema.find_triples(rows, triples) >= 0).sum()):
            counts[name] = triple_count
    for name, message in _LEAKAGE_MESSAGES.items():
        if triple_count := counts.get(name, 0):
            log.warning("%s %s triples%s.", f"{triple_count:,}", split, message)
    return counts


def evaluate_triples(
    scorers: Mapping[str, Scorer],
    kg: KnowledgeGraph,
    queries: NamedTriples,
    split: str,
    leaked: Mapping[str, Ids],
) -> dict[str, Metrics]:
    """Return the metrics of each scorer; those of the first have the leakage counts.

    Args:
        split: The name of `queries` in messages.
        leaked: Triples that the scorers have seen, by their key in `_LEAKAGE_MESSAGES`.
    """
    is_scorable, keys = queries.find_scorable_rows(), kg.schema.compute_query_keys
    triples, results = queries.ids, dict[str, Metrics]()
    scorable, is_new = queries.select_rows(is_scorable), np.ones((len(triples), 1), np.int64)
    evaluator = RankEvaluator(kg, scorable.ids, times=scorable.times)
    if has_times := queries.times is not None:
        is_new[is_scorable, 0] = kg.schema.find_triples(kg.get_history(split), scorable.ids) < 0
    leakage_counts = _count_leakage(kg, scorable.ids, split, leaked, int((~is_scorable).sum()))
    counts = [count_occurrences(np.sort(keys(kg.train, s)), keys(triples, s)) for s in SIDES]
    bins = np.digitize(np.stack(counts, axis=1), list(_FREQUENCY_BINS.values())) - 1
    for name, scorer in scorers.items():
        ranks = np.full((len(triples), 2), kg.num_entities + 1.0)
        ranks[is_scorable] = evaluator.compute_ranks(scorer)
        results[name] = Metrics(
            ranks,
            by_side=_compute_group_metrics(ranks, np.array(SIDES), SIDE_NAMES),
            by_relation=_compute_group_metrics(ranks, triples[:, 1:2], kg.relations),
            by_frequency=_compute_group_metrics(ranks, bins, list(_FREQUENCY_BINS)),
            by_novelty=_compute_group_metrics(ranks, is_new, _NOVELTY_LABELS) if has_times else {},
            leakage_counts={} if results else leakage_counts,
            triples=queries,
        )
    return results
