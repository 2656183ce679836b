"""The best candidates of a block."""

import numpy as np
from numpy.typing import NDArray

from ..graph.schema import Ids
from .protocol import ScoreBlock


def select_candidates(block: ScoreBlock, entities: Ids) -> ScoreBlock:
    """Return the columns of `block` whose candidates are among `entities`."""
    columns = np.unique(block.find_indices(entities, entities)[1])
    return ScoreBlock(block.query_indices, block.candidates[columns], block.scores[:, columns])


def select_top_k(block: ScoreBlock, k: int) -> tuple[Ids, NDArray[np.floating]]:
    """Return the candidates and the scores of each row's `k` highest scores, best first.

    Both have shape (rows, min(k, candidates)). The candidate is -1 where the score is -inf.
    """
    top = block.scores.topk(min(k, len(block.candidates)))
    scores, columns = top.values.cpu().numpy(), top.indices.cpu().numpy()
    return np.where(scores > -np.inf, block.candidates[columns], -1), scores


def select_top_k_overall(
    block: ScoreBlock, k: int, threshold: float
) -> tuple[Ids, Ids, NDArray[np.floating]]:
    """Return the queries, candidates and scores of the `k` highest scores above `threshold`."""
    rows = (block.scores.amax(1) > threshold).nonzero()[:, 0]
    top = block.scores[rows].flatten().topk(min(k, len(rows) * len(block.candidates)))
    scores, indices = (part[top.values > threshold].cpu().numpy() for part in top)
    indices, columns = np.divmod(indices, len(block.candidates))
    return block.query_indices[rows.cpu().numpy()[indices]], block.candidates[columns], scores
