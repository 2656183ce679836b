"""Each query's best candidates by the scorers and by paths, with their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.schema import Ids, Schema
from ..scoring.protocol import ScoreBlock, Scorer
from ..scoring.validation import get_score_device, iterate_score_blocks
from .background import map_in_background
from .graph_features import GraphFeatures
from .prior_scorer import PriorScorer
from .ranker import RankerNetwork

_NUM_BY_OTHER_SCORER = 20
_NUM_SCORE_FEATURES = 5
_MAX_QUERIES_PER_BLOCK = 256


class FeatureExtractor(Protocol):
    """With `allows_repeats`, `propose_candidates(edges)` may add lists of (query, entity or -1)."""

    @property
    def num_features(self) -> int: ...

    def compute(self, edges: Ids, entities: Ids) -> Tensor:
        """Return (query, column, feature) for the `edges` and `entities` of `Shortlists`."""


class Shortlists(NamedTuple):
    """The shortlists of one block of queries. Only `block` and `features` may be on a GPU."""

    block: ScoreBlock
    """The first scorer's scores, with -inf for the candidates that are excluded."""
    edges: Ids
    """(anchor, directed relation, hidden answer or -1) of each query."""
    entities: Ids
    """(query, column), with -1 for an unused column. The first scorer's best come first."""
    scores: Tensor
    """The first scorer's scores of `entities`, with -inf for an unused column."""
    graph_scores: Tensor
    """Likewise, those of the graph ranker. Until that is fitted, the evidence of the paths."""
    other_scores: Tensor
    """Likewise, those of the further scorers, with shape (query, column, scorer)."""
    features: Tensor
    """(query, column, feature). Those of `GraphFeatures` come first."""


class _Selection(NamedTuple):
    """A block of queries before its shortlists have features."""

    block: ScoreBlock
    edges: Ids
    answers: Ids
    all_scores: list[Tensor]
    """Each scorer's scores of the block's candidates, on that scorer's device."""
    best: list[tuple[Tensor, Tensor]]
    """Each scorer's highest scores and their columns, on the host."""


def get_known_entities(scorer: Scorer) -> NDArray[np.bool_] | None:
    """Return the entities about which `scorer` has information; None for all."""
    return getattr(scorer, "known_entities", None)


def _count_shortlisted(scorer: Scorer) -> int:
    """Return how many candidates `scorer` adds to those of the earlier scorers."""
    return getattr(scorer, "num_shortlisted", _NUM_BY_OTHER_SCORER)


def _compute_score_features(scores: Tensor, best_scores: Tensor) -> Tensor:
    """`best_scores` are each query's highest scores among all candidates, in falling order."""
    # A floor keeps unused columns and outliers from setting the features' scale.
    highest, is_scored = best_scores[:, :1].nan_to_num(neginf=0.0), scores.isfinite()
    floor = best_scores.where(best_scores.isfinite(), highest).amin(1, keepdim=True) - 10
    scores, best_scores = scores.maximum(floor), best_scores.maximum(floor)
    ranks = torch.searchsorted(-best_scores, -scores)
    parts = scores, scores - highest, scores - best_scores.logsumexp(1, True), ranks.log1p()
    return torch.stack([*parts, is_scored], 2) * is_scored[..., None]


@dataclass(frozen=True, eq=False)
class ShortlistBuilder:
    schema: Schema
    graph_features: GraphFeatures
    scorers: Sequence[Scorer]
    """The first also orders the candidates outside the shortlist."""
    graph_ranker: RankerNetwork | None = None
    """Scores `graph_features` alone. Its scores are further features."""
    extractors: Sequence[FeatureExtractor] = ()
    allows_repeats: bool = False
    """Whether the answers that the graph has are candidates too, with no edge hidden."""
    includes_answers: bool = False
    """Whether a query's own answer joins its shortlist."""

    @property
    def graph(self) -> AdjacencyIndex:
        return self.graph_features.graph

    @property
    def device(self) -> torch.device:
        """Where the features are stored and the networks run."""
        return self.graph_ranker.device if self.graph_ranker else torch.device("cpu")

    @property
    def has_embedding(self) -> bool:
        return not isinstance(self.scorers[0], PriorScorer)

    @property
    def num_by_first_scorer(self) -> int:
        return 80 if self.has_embedding else 24

    @property
    def num_columns(self) -> int:
        num_by_paths = 30 if self.has_embedding else 56
        num_by_others = sum(map(_count_shortlisted, self.scorers[1:]))
        num_by_others += _NUM_BY_OTHER_SCORER * self.allows_repeats
        return self.num_by_first_scorer + num_by_others + num_by_paths

    @property
    def num_features(self) -> int:
        num_extracted = self.graph_features.num_features + sum(
            e.num_features for e in self.extractors
        )
        return num_extracted + _NUM_SCORE_FEATURES * len(self.scorers) + 2

    @cached_property
    def _unknown_entities(self) -> list[Ids]:
        masks = map(get_known_entities, self.scorers)
        return [np.flatnonzero([] if mask is None else ~mask) for mask in masks]

    def build(self, queries: Ids, side: int) -> Iterator[Shortlists]:
        """A query whose answer column holds an edge of the graph is judged without that edge."""
        selections = self._select_candidates(queries, side)
        is_overlapped = self.device.type != "cpu"  # On a CPU, all steps share the same cores.
        for selection, result in map_in_background(
            self._extract_features, selections, is_overlapped
        ):
            yield self._add_scores(selection, *result)

    def _score_block(self, scorer: Scorer, block: ScoreBlock, queries: Ids, side: int) -> Tensor:
        """Return the scores of a further `scorer` for the queries and candidates of `block`."""
        aligned_scores = torch.empty(block.scores.shape, device=get_score_device(scorer))
        for other in self._iterate_blocks(scorer, queries[block.query_indices], side):
            scores = other.scores
            if not np.array_equal(other.candidates, block.candidates):
                columns = other.candidates.searchsorted(block.candidates)
                scores = scores[:, columns.clip(max=len(other.candidates) - 1)]
                is_missing = ~np.isin(block.candidates, other.candidates)
                scores[:, np.flatnonzero(is_missing)] = -torch.inf
            aligned_scores[other.query_indices] = scores
        return aligned_scores

    def _iterate_blocks(self, scorer: Scorer, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        for block in iterate_score_blocks(scorer, self.schema, queries, side, check_finite=True):
            for start in range(0, len(block.scores), _MAX_QUERIES_PER_BLOCK):
                rows = slice(start, start + _MAX_QUERIES_PER_BLOCK)
                scores = block.scores[rows].to(get_score_device(scorer), torch.float32)
                yield ScoreBlock(block.query_indices[rows], block.candidates, scores)

    def _exclude_candidates(self, block: ScoreBlock, edges: Ids, all_scores: list[Tensor]) -> None:
        """Exclude known answers other than the hidden one, and what each scorer does not know."""
        rows, answers = self.graph.find_answers(edges[:, 0], edges[:, 1])
        is_excluded = (answers != edges[rows, 2]) & (not self.allows_repeats)
        known_indices = block.find_indices(rows[is_excluded], answers[is_excluded])
        for scores, unknown in zip(all_scores, self._unknown_entities, strict=True):
            scores[known_indices] = -torch.inf
            if len(unknown):
                scores[np.flatnonzero(np.isin(edges[:, 0], unknown))] = -torch.inf
                scores[:, block.find_indices(unknown, unknown)[1]] = -torch.inf

    def _select_candidates(self, queries: Ids, side: int) -> Iterator[_Selection]:
        """The first step: score all candidates and take the best, on each scorer's device."""
        all_edges = to_directed_edges(queries, side, self.graph.num_relations)
        sizes = [max(self.num_by_first_scorer, _count_shortlisted(s)) for s in self.scorers]
        for block in self._iterate_blocks(self.scorers[0], queries, side):
            all_scores, edges = [block.scores], all_edges[block.query_indices]
            all_scores += (self._score_block(s, block, queries, side) for s in self.scorers[1:])
            answers = edges[:, 2].copy()
            edges[~self.graph.contains(edges) | self.allows_repeats, 2] = -1
            self._exclude_candidates(block, edges, all_scores)
            tops = (s.topk(min(k, s.shape[1])) for s, k in zip(all_scores, sizes, strict=True))
            best = [(top.values.cpu(), top.indices.cpu()) for top in tops]
            yield _Selection(block, edges, answers, all_scores, best)

    def _extract_features(self, selection: _Selection) -> tuple[Ids, list[Tensor]]:
        """The second step, on the host: return the shortlists and each extractor's features."""
        block, edges, answers, _, best = selection
        entities = self._merge_best_candidates(block, edges, best)
        if self.includes_answers:
            rows = np.flatnonzero((entities != answers[:, None]).all(1))
            entities[rows, (entities[rows] >= 0).sum(1)] = answers[rows]
        is_candidate = np.zeros(self.graph.num_entities, bool)
        is_candidate[block.candidates] = True
        is_candidate[self._unknown_entities[0]] = False
        parts = [self.graph_features.compute(edges, entities, is_candidate)]
        return entities, parts + [each.compute(edges, entities) for each in self.extractors]

    def _add_scores(self, selection: _Selection, entities: Ids, parts: list[Tensor]) -> Shortlists:
        """The third step: gather the shortlists' scores, and run the graph ranker."""
        block, edges, _, all_scores, best = selection
        columns = block.candidates.searchsorted(entities).clip(max=len(block.candidates) - 1)
        is_unused = torch.from_numpy(block.candidates[columns] != entities)
        selected = [s.gather(1, torch.from_numpy(columns).to(s.device)).cpu() for s in all_scores]
        is_unused |= selected[0].isinf()
        selected = [scores.masked_fill_(is_unused, -torch.inf) for scores in selected]
        graph_scores = self.graph_features.sum_path_evidence(parts[0])
        features = parts[0].to(self.device)
        if self.graph_ranker:
            with torch.no_grad():
                graph_scores = self.graph_ranker(features, torch.from_numpy(edges[:, 1])).cpu()
            graph_scores.masked_fill_(is_unused, -torch.inf)
            log_shares = graph_scores.clamp_min(-1e4).log_softmax(1)
            others = [torch.stack([graph_scores, log_shares], 2).clamp_min(-15)]
            others += map(_compute_score_features, selected, [values for values, _ in best])
            features = torch.cat([features, torch.cat(others + parts[1:], 2).to(self.device)], 2)
        scores = selected[0], graph_scores, torch.stack(selected, 2)[..., 1:]
        return Shortlists(block, edges, entities, *scores, features)

    def _merge_best_candidates(
        self, block: ScoreBlock, edges: Ids, best: Sequence[tuple[Tensor, Tensor]]
    ) -> Ids:
        """Return the distinct candidates of the scorers, followed by -1 for the free columns."""
        merged = np.empty((len(block.scores), 0), np.int64)
        lists = [np.where(s.isfinite(), block.candidates[c.numpy()], -1) for s, c in best]
        limits = [None, *map(_count_shortlisted, self.scorers[1:])]
        for extractor in self.extractors if self.allows_repeats else ():
            if propose_candidates := getattr(extractor, "propose_candidates", None):
                lists += (proposals := propose_candidates(edges))
                limits += [_NUM_BY_OTHER_SCORER // len(proposals)] * len(proposals)
        for entities, limit in zip(lists, limits, strict=True):
            if limit:
                entities[(entities[:, :, None] == merged[:, None]).any(2)] = -1
                entities = _move_unused_last(entities)[:, :limit]
            merged = _move_unused_last(np.hstack([merged, entities]))
        padding = (0, 0), (0, self.num_columns - merged.shape[1])
        return np.pad(merged, padding, constant_values=-1)


def _move_unused_last(entities: Ids) -> Ids:
    return np.take_along_axis(entities, np.argsort(entities < 0, axis=1, kind="stable"), 1)
