"""The interface between a source of scores and evaluation, prediction and subsampling."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from ..graph.schema import Ids


class ScoreBlock(NamedTuple):
    """The scores of some queries against all of their candidates."""

    query_indices: Ids
    """The row of `queries` for each row of `scores`."""
    candidates: Ids
    """The entity id of each column of `scores`, in ascending order."""
    scores: Tensor
    """Shape (len(query_indices), len(candidates)). The consumer may overwrite it."""

    def find_indices(self, rows: Ids, entities: Ids) -> tuple[Ids, Ids]:
        """Return the index in `scores` of each (row, entity) whose entity is a candidate."""
        candidate_count = len(self.candidates)
        if candidate_count and self.candidates[-1] - self.candidates[0] == candidate_count - 1:
            columns = entities - self.candidates[0]
            is_candidate = (columns >= 0) & (columns < candidate_count)
        else:
            columns = self.candidates.searchsorted(entities)
            is_candidate = self.candidates.searchsorted(entities, side="right") > columns
        return rows[is_candidate], columns[is_candidate]


@runtime_checkable
class Scorer(Protocol):
    """Gives finite scores to triples; a higher score means a more plausible triple.

    Both methods take an int64 NumPy array of (head, relation, tail) rows, which index
    `kg.entities` and `kg.relations`, and `side`, which is `TAIL` or `HEAD`: the end to predict.
    """

    def score_candidates(self, queries: Ids, side: int) -> Iterator[ScoreBlock]:
        """Yield each query in exactly one block. The answer column of `queries` may be -1.

        A block has at least the entities of the types that its queries' relations have on `side`.
        The consumer filters out other types and known answers.
        """

    def score_triples(self, triples: Ids, side: int) -> Tensor:
        """Return each triple's score as an answer on `side`, with shape (len(triples),)."""
