"""The second stage as a Scorer over other Scorers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.schema import Ids, Schema
from ..scoring.protocol import ScoreBlock, Scorer
from ..scoring.validation import compute_triple_scores, get_score_device
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN
from .graph_features import GraphFeatures
from .path_types import PathTypes
from .prior_scorer import PriorScorer
from .ranker import RankerNetwork
from .regression import EntityRegressions, RegressionFeatures
from .shortlist import FeatureExtractor, ShortlistBuilder, get_known_entities
from .shortlist_model import ShortlistModel

TRANSDUCTIVE, INDUCTIVE = "transductive", "inductive"
"""The rankings with every scorer, and with only those that apply to new entities."""
_SUMMARY_KEYS = {TRANSDUCTIVE: "summary", INDUCTIVE: "inductive_summary"}
_PATH_TYPE_ARRAYS = PathTypes._fields[1:]
_EXCLUDED_SCORE = -1e9
"""Of known answers and of other node types. A Scorer's scores must be finite."""
_SHORTLIST_MARGIN = 0.01
"""The log-odds between a shortlist's last candidate and the best one outside it."""


class Evidence(NamedTuple):
    """What queries are answered from. `ShortlistBuilder` describes the last two."""

    triples: Ids
    extractors: Sequence[FeatureExtractor] = ()
    allows_repeats: bool = False


def create_builders(
    scorers: Sequence[Scorer],
    schema: Schema,
    evidence: Evidence,
    graph_features: GraphFeatures,
    graph_ranker: RankerNetwork,
    regressions: EntityRegressions | None,
) -> dict[str, ShortlistBuilder]:
    """Moves `graph_ranker` to the first scorer's device, which the other networks then take.

    A scorer with a true attribute `is_inductive` needs no training on an entity.
    """
    graph_ranker.to(get_score_device(scorers[0]) if scorers else "cpu")
    inductive_scorers = [s for s in scorers if getattr(s, "is_inductive", False)]
    by_name = {INDUCTIVE: [PriorScorer(graph_features.graph), *inductive_scorers]}
    by_name |= {TRANSDUCTIVE: list(scorers)} if scorers else {}
    builders = {
        name: ShortlistBuilder(schema, graph_features, each, graph_ranker, *evidence[1:])
        for name, each in by_name.items()
    }
    if regressions:  # Like an embedding, they have seen the training edges and no new entity.
        extractors = [*evidence.extractors, RegressionFeatures(graph_features.graph, regressions)]
        builders[TRANSDUCTIVE] = replace(builders[TRANSDUCTIVE], extractors=extractors)
    return builders


@dataclass(frozen=True)
class Reranker:
    """Its scores are the log-odds that a candidate is among the query's held-out answers.

    Candidates outside the shortlist follow it, in the first scorer's order. Where that scorer does
    not know the anchor or the candidate, the inductive ranking gives the score.
    """

    builders: Mapping[str, ShortlistBuilder]
    models: Mapping[str, ShortlistModel]
    regressions: EntityRegressions | None
    out_of_fold: bool = False
    """Score each query with the one network that was not fitted on it, instead of with all."""
    split_rates: tuple[float, float] = (0, 0)
    """See `adjust_to_test_size`. They are not fitted."""
    num_known_answers: int = 0
    """How many of a query's known answers to score, each without its edge. Others come last."""

    @property
    def builder(self) -> ShortlistBuilder:
        return self.builders.get(TRANSDUCTIVE, self.builders[INDUCTIVE])

    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        for block in self._score_unknown_answers(queries, side):
            if self.num_known_answers and not self.builder.allows_repeats:
                self._score_known_answers(block, queries[block.query_indices], side)
            yield block

    def score_triples(self, triples: Ids, side: int) -> Tensor:
        scores = torch.full((len(triples),), _EXCLUDED_SCORE)
        for block in self._score_unknown_answers(triples, side):
            answers = triples[block.query_indices, ANSWER_COLUMN[side]]
            rows, columns = block.find_indices(np.arange(len(answers)), answers)
            scores[block.query_indices[rows]] = block.scores[rows, columns].cpu()
        return scores

    def score_from_graph(self, triples: Ids, side: int) -> Tensor:
        """Like `score_triples`, but with no embedding, and with each answer in its shortlist."""
        builder = replace(self.builders[INDUCTIVE], includes_answers=True, allows_repeats=False)
        scores = torch.full((len(triples),), _EXCLUDED_SCORE)
        for shortlists in builder.build(triples, side):
            log_odds = self.models[INDUCTIVE](
                builder, shortlists, self.out_of_fold, self.split_rates
            )
            indices = shortlists.block.query_indices
            answers = triples[indices, ANSWER_COLUMN[side], None]
            rows, columns = np.nonzero(shortlists.entities == answers)
            scores[indices[rows]] = log_odds[rows, columns].clamp_min(_EXCLUDED_SCORE)
        return scores

    def _score_unknown_answers(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        is_known = get_known_entities(self.builder.scorers[0])
        if is_known is None:
            name = TRANSDUCTIVE if TRANSDUCTIVE in self.builders else INDUCTIVE
            yield from self._score_rows(name, queries, np.arange(len(queries)), side)
            return
        has_known_anchor = is_known[queries[:, ANCHOR_COLUMN[side]]]
        yield from self._score_rows(INDUCTIVE, queries, np.flatnonzero(~has_known_anchor), side)
        for block in self._score_rows(
            TRANSDUCTIVE, queries, np.flatnonzero(has_known_anchor), side
        ):
            if len(columns := np.flatnonzero(~is_known[block.candidates])):
                block_queries = queries[block.query_indices]
                for other in self._score_rows(
                    INDUCTIVE, block_queries, np.arange(len(block_queries)), side
                ):
                    scores = other.scores[:, block.candidates[columns]].to(block.scores.device)
                    block.scores[other.query_indices[:, None], columns] = scores
            yield block

    def _score_rows(self, name: str, queries: Ids, rows: Ids, side: int) -> Iterator[ScoreBlock]:
        builder = self.builders[name]
        for shortlists in builder.build(queries[rows], side):
            block = shortlists.block
            log_odds = self.models[name](builder, shortlists, self.out_of_fold, self.split_rates)
            is_used = log_odds.isfinite()
            # No candidate outside the shortlist scores above the first scorer's last one in it.
            first_scores = shortlists.scores[:, : builder.num_by_first_scorer]
            cutoff = first_scores.nan_to_num(neginf=torch.inf).amin(1, keepdim=True)
            lowest = log_odds.where(is_used, 0.0).amin(1, keepdim=True)
            shifts = cutoff.nan_to_num(posinf=0.0) - lowest + _SHORTLIST_MARGIN
            block.scores.sub_(shifts.to(block.scores.device)).clamp_min_(_EXCLUDED_SCORE)
            used_rows = is_used.nonzero()[:, 0].numpy()
            indices = block.find_indices(used_rows, shortlists.entities[is_used.numpy()])
            block.scores[indices] = log_odds[is_used].to(block.scores.device)
            yield block._replace(query_indices=rows[block.query_indices])

    def _score_known_answers(self, block: ScoreBlock, queries: Ids, side: int) -> None:
        graph = self.builder.graph
        rows, answers = graph.find_answers(
            *to_directed_edges(queries, side, graph.num_relations).T[:2]
        )
        triples = queries[rows]
        triples[:, ANSWER_COLUMN[side]] = answers
        selected = np.arange(len(rows))
        if len(rows) and np.bincount(rows).max() > self.num_known_answers:
            first_scores = compute_triple_scores(self.builder.scorers[0], triples, side).numpy()
            order = np.lexsort((-first_scores, rows))
            selected = order[selected - rows.searchsorted(rows) < self.num_known_answers]
        indices = block.find_indices(rows[selected], answers[selected])
        block.scores[indices] = self.score_triples(triples[selected], side).to(block.scores.device)

    def _join_modules(self) -> nn.Module:
        assert self.builder.graph_ranker
        return nn.ModuleDict({"graph_ranker": self.builder.graph_ranker, **self.models})

    def state_dict(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the fitted tensors on the host, and the values that go with them as JSON."""
        path_types = self.builder.graph_features.path_types
        tensors = {name: torch.from_numpy(getattr(path_types, name)) for name in _PATH_TYPE_ARRAYS}
        tensors |= self.regressions.state_dict() if self.regressions else {}
        summaries = {_SUMMARY_KEYS[name]: model.summary for name, model in self.models.items()}
        metadata = {"max_length": path_types.max_length, **summaries}
        tensors |= {name: t.cpu() for name, t in self._join_modules().state_dict().items()}
        return tensors, metadata

    @classmethod
    def from_state_dict(
        cls,
        scorers: Sequence[Scorer],
        schema: Schema,
        evidence: Evidence,
        tensors: Mapping[str, Tensor],
        metadata: Mapping[str, Any],
    ) -> Reranker:
        """`scorers` and the extractors of `evidence` correspond to those of the fit."""
        tensors, sizes = dict(tensors), (schema.num_entities, len(schema.relations))
        arrays = [tensors.pop(name).numpy() for name in _PATH_TYPE_ARRAYS]
        regressions = EntityRegressions.pop_from_state(tensors)
        graph = AdjacencyIndex.from_triples(evidence.triples, *sizes)
        features = GraphFeatures(graph, PathTypes(metadata["max_length"], *arrays))
        with torch.random.fork_rng(devices=[]):
            graph_ranker = RankerNetwork(features.num_features, 2 * graph.num_relations)
            builders = create_builders(
                scorers, schema, evidence, features, graph_ranker, regressions
            )
            models = {n: ShortlistModel(b, metadata[_SUMMARY_KEYS[n]]) for n, b in builders.items()}
        reranker = cls(builders, models, regressions)
        reranker._join_modules().load_state_dict(tensors)
        return reranker
