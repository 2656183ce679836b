"""A Scorer of one graph, applied to the entities of another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError
from ..graph.schema import Ids, Schema
from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN
from .protocol import ScoreBlock, Scorer
from .validation import compute_triple_scores, get_score_device, iterate_score_blocks

_MAX_SCORES_PER_BLOCK = 1 << 23


@dataclass(frozen=True, eq=False)
class MappedScorer:
    """Candidates that `scorer` lacks come last, and the candidates of such an anchor all tie.

    `schema` and `source_schema`, which is that of `scorer`, have the same edge types.
    """

    scorer: Scorer
    source_schema: Schema
    schema: Schema
    source_ids: Ids
    """The id that `scorer` has for each entity of `schema`, or -1."""
    known_entities: NDArray[np.bool_]
    """The entities whose scores carry information."""
    refused_names: Sequence[str] | None = None
    """All entities' names, if a prediction for one that `scorer` lacks is an error."""

    @property
    def score_device(self) -> torch.device:
        return get_score_device(self.scorer)

    def _map_entities(self, entities: Ids, is_prediction: bool) -> Ids:
        ids = self.source_ids[entities]
        if is_prediction and self.refused_names and len(unknown := entities[ids < 0]):
            raise create_new_entity_error(self.refused_names[unknown[0]])
        return ids

    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        answers, source_queries = queries[:, ANSWER_COLUMN[side]], queries.copy()
        anchors = self._map_entities(queries[:, ANCHOR_COLUMN[side]], bool((answers < 0).all()))
        source_queries[:, ANCHOR_COLUMN[side]] = anchors
        source_queries[:, ANSWER_COLUMN[side]] = np.where(answers < 0, -1, self.source_ids[answers])
        sets = self.schema.candidate_sets[side]
        set_indices = sets.candidate_set_index[queries[:, 1]]
        for set_index in np.unique(set_indices).tolist():
            candidates, in_set = sets.get_members(set_index), set_indices == set_index
            size = max(1, _MAX_SCORES_PER_BLOCK // max(1, len(candidates)))
            rows = np.flatnonzero(in_set & (anchors < 0))
            for indices in (rows[start : start + size] for start in range(0, len(rows), size)):
                yield ScoreBlock(indices, candidates, torch.zeros(len(indices), len(candidates)))
            rows, ids = np.flatnonzero(in_set & (anchors >= 0)), self.source_ids[candidates]
            blocks = iterate_score_blocks(
                self.scorer, self.source_schema, source_queries[rows], side
            )
            for block in blocks:
                yield ScoreBlock(rows[block.query_indices], candidates, _select_columns(block, ids))

    def score_triples(self, triples: Ids, side: int) -> Tensor:
        """A triple with an entity that `scorer` lacks gets the score 0."""
        triples = triples.copy()
        triples[:, ::2] = self._map_entities(triples[:, ::2], is_prediction=True)
        rows, scores = np.flatnonzero((triples >= 0).all(axis=1)), torch.zeros(len(triples))
        scores[rows] = compute_triple_scores(self.scorer, triples[rows], side).float()
        return scores


def _select_columns(block: ScoreBlock, entities: Ids) -> Tensor:
    """Return the scores of `entities`. Each -1 gets less than the lowest score of its row."""
    columns = torch.from_numpy(block.candidates.searchsorted(entities)).to(block.scores.device)
    scores = block.scores.index_select(1, columns)
    if len(unknown := np.flatnonzero(entities < 0)):
        scores[:, unknown] = torch.inf
        scores[:, unknown] = scores.amin(1, keepdim=True).nan_to_num(posinf=0.0) - 1
    return scores


def create_new_entity_error(name: str) -> InputError:
    return InputError(
        f"{name!r} is new, so the run has no embedding for it, and only a second stage can do "
        "without one; fit one with the command or function rerank"
    )
