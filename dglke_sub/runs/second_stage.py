"""A run's fitted second stage, as it is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..graph.events import Events
from ..graph.knowledge_graph import KnowledgeGraph
from ..scoring.protocol import Scorer

if TYPE_CHECKING:
    from ..reranking.reranker import Evidence, Reranker
    from ..text.text_model import TextModel


def collect_evidence(kg: KnowledgeGraph, split: str | None) -> Evidence:
    """Return what `split` is ranked from. Predictions, with None, use every split."""
    from ..reranking.event_features import EventFeatures
    from ..reranking.reranker import Evidence

    if not kg.events:
        return Evidence(kg.concatenate_splits() if split is None else kg.train)
    events = (
        Events.concatenate(kg.events.values()) if split is None else kg.get_earlier_events(split)
    )
    return Evidence(events.triples, [EventFeatures(events, kg.schema)], allows_repeats=True)


def compute_split_rates(kg: KnowledgeGraph) -> tuple[float, float]:
    """Return the validation and test triples for each training triple; zeros if incomparable."""
    if kg.events or not (len(kg.valid) and len(kg.test)):
        return 0, 0
    return len(kg.valid) / len(kg.train), len(kg.test) / len(kg.train)


def add_text_evidence(
    model: TextModel | None, kg: KnowledgeGraph, scorers: Sequence[Scorer], evidence: Evidence
) -> tuple[list[Scorer], Evidence]:
    """Append the scorer and the features of the texts, if there are any."""
    if model is None:
        return list(scorers), evidence
    from ..graph.adjacency import AdjacencyIndex
    from ..text.text_features import TextFeatures
    from ..text.text_scorer import TextScorer

    graph = AdjacencyIndex.from_triples(evidence.triples, kg.num_entities, kg.num_relations)
    scorer = TextScorer(model, kg.entities, graph, evidence.allows_repeats)
    extractors = [*evidence.extractors, TextFeatures(scorer)]
    return [*scorers, scorer], evidence._replace(extractors=extractors)


@dataclass(frozen=True, eq=False)
class SecondStage:
    """Builds each `Reranker` on first use, so that a run opens without indexing its graph."""

    kg: KnowledgeGraph
    scorers: Sequence[Scorer]
    tensors: dict[str, Tensor]
    metadata: dict[str, Any]
    """With `tensors`, the result of `Reranker.state_dict`."""
    split_rates: tuple[float, float]
    """Those of the graph on which it was fitted."""
    _rerankers: dict[str | None, Reranker] = field(default_factory=dict, init=False)

    @cached_property
    def text_model(self) -> TextModel | None:
        """Its tensors are those whose names start with "text."."""
        if "text" not in self.metadata:
            return None
        from ..text.text_model import TextModel

        return TextModel.from_state(self.tensors, self.metadata)

    @property
    def reranker(self) -> Reranker:
        """The reranker for predictions."""
        return self._build_reranker(None)

    def get_reranker(self, split: str) -> Reranker:
        """Return the reranker for evaluating `split`, on which its networks were not fitted."""
        split = str(split).lower()
        reranker = self._build_reranker(split if self.kg.events else "train")
        return replace(reranker, out_of_fold=split == "valid")

    def _build_reranker(self, split: str | None) -> Reranker:
        from ..reranking.reranker import Reranker

        if split not in self._rerankers:
            evidence = collect_evidence(self.kg, split)
            scorers, evidence = add_text_evidence(self.text_model, self.kg, self.scorers, evidence)
            arguments = scorers, self.kg.schema, evidence
            state = (
                {n: t for n, t in self.tensors.items() if not n.startswith("text.")},
                self.metadata,
            )
            reranker = Reranker.from_state_dict(*arguments, *state)
            self._rerankers[split] = replace(reranker, split_rates=self.split_rates)
        return self._rerankers[split]
