"""Held-out triples that an `init_from` or `sub_model` run was trained on."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.splits import match_pairs
from ..runs.run import Run
from ..scoring.precomputed_scorer import ScoredTriples

log = logging.getLogger(__name__)


def _build_learned_graph(run: Run | ScoredTriples) -> KnowledgeGraph:
    """The run's training triples, with those that leaked into it from its own earlier runs."""
    kg, leaked_indices = run.kg, getattr(run, "history", {}).get("leaked_indices", {})
    leaked = [kg.splits[split][indices] for split, indices in leaked_indices.items()]
    return KnowledgeGraph(kg.entities, kg.schema, {"train": np.concatenate([kg.train, *leaked])})


def _find_last_learned_time(run: Run | ScoredTriples) -> float:
    events, leaked_indices = run.kg.events, getattr(run, "history", {}).get("leaked_indices", {})
    leaked = (events[split].times[indices].max() for split, indices in leaked_indices.items())
    return float(max([events["train"].times[-1], *leaked]))


def _find_leaked_indices(kg: KnowledgeGraph, earlier_runs: Iterable[Any]) -> dict[str, list[int]]:
    """Return the leaked rows of each held-out split that has any.

    A triple leaks if an earlier run trained on it, or on its entity pair while `kg.train` does
    not have that pair. An event leaks if an earlier run trained on events of its time or later.
    Sub-models that have no graph are ignored.
    """
    runs = [run for run in earlier_runs if isinstance(run, Run | ScoredTriples)]
    event_runs = [run for run in runs if kg.events and run.kg.events]
    graphs = [_build_learned_graph(run) for run in runs if not (kg.events and run.kg.events)]
    leaked_indices = {}
    for split in ("valid", "test"):
        triples = kg.splits[split]
        is_leaked = np.zeros(len(triples), bool)
        for run in event_runs:
            is_leaked |= kg.events[split].times <= _find_last_learned_time(run)
        for earlier_kg in graphs:
            is_new_pair = ~match_pairs(kg, triples, kg, "train")
            is_leaked |= match_pairs(kg, triples, earlier_kg, "train") & is_new_pair
            learned_triples = kg.remap_triples(earlier_kg, earlier_kg.train)
            learned_keys = kg.schema.compute_triple_keys(learned_triples)
            is_leaked |= np.isin(kg.schema.compute_triple_keys(triples), learned_keys)
        if is_leaked.any():
            leaked_indices[split] = np.flatnonzero(is_leaked).tolist()
    return leaked_indices


def select_fit(kg: KnowledgeGraph, run: Any) -> Any:
    """Return `run`, or its earlier fit if its `refit` trained on held-out triples of `kg`."""
    if not (isinstance(run, Run) and run.earlier_fit and _find_leaked_indices(kg, [run])):
        return run
    log.warning("The given run was refitted on held-out triples, so its earlier fit is used.")
    return run.earlier_fit


def find_leaked_indices(kg: KnowledgeGraph, earlier_runs: Iterable[Any]) -> dict[str, list[int]]:
    """Return the leaked rows of each held-out split that has any, and warn about them."""
    leaked_indices = _find_leaked_indices(kg, earlier_runs)
    if count := sum(map(len, leaked_indices.values())):
        log.warning(
            f"The earlier run trained on {count:,} of the held-out triples or on their entity "
            "pairs, which may inflate the result."
        )
    return leaked_indices
