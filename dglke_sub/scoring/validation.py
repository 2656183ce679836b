"""Calls to any `Scorer`, with its results checked against the protocol."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DivergedError, InputError
from ..graph.schema import Ids, Schema
from ..runtime.process_group import SINGLE_PROCESS, DistributedContext
from .protocol import ScoreBlock, Scorer


def get_shard_context(scorer: Scorer) -> DistributedContext:
    """Return the ranks among which the candidates of `scorer` are divided."""
    return getattr(scorer, "distributed_context", SINGLE_PROCESS)


def get_score_device(scorer: Scorer) -> torch.device:
    """Return the device on which the second stage processes the blocks of `scorer`."""
    return getattr(scorer, "score_device", torch.device("cpu"))


def require_finite(scores: Tensor) -> Tensor:
    if not scores.sum().isfinite():
        raise DivergedError(
            "the model gives scores that are NaN or infinite; train it with a lower `lr`"
        )
    return scores


def _convert_scores(scorer: Scorer, scores: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return `scores` as a contiguous float32 or float64 tensor without gradient."""
    scores = torch.as_tensor(scores).detach()
    if scores.shape != shape:
        name = type(scorer).__name__
        raise InputError(f"{name} gave scores of shape {tuple(scores.shape)}; expected {shape}")
    return (scores if scores.dtype == torch.float32 else scores.double()).contiguous()


def compute_triple_scores(scorer: Scorer, triples: Ids, side: int) -> Tensor:
    """Return `scorer.score_triples` on the CPU. An empty array is not passed to `scorer`."""
    scores = scorer.score_triples(triples, side) if len(triples) else torch.empty(0)
    return _convert_scores(scorer, scores, (len(triples),)).cpu()


def iterate_score_blocks(
    scorer: Scorer,
    schema: Schema,
    queries: Ids,
    side: int,
    candidate_mask: NDArray[np.bool_] | None = None,
    check_finite: bool = False,
) -> Iterator[ScoreBlock]:
    """Yield the blocks of `scorer`, with -inf for the entities that are not a query's candidates.

    The candidates are the entities in `candidate_mask` whose type the relation has on `side`.

    Raises:
        InputError: A query or a candidate is missing, which would falsify the ranks.
    """
    name, context = type(scorer).__name__, get_shard_context(scorer)
    candidate_sets, block_counts = schema.candidate_sets[side], np.zeros(len(queries), int)
    has_type = np.diff(candidate_sets.type_starts) > 0
    type_sizes = np.diff(schema.type_offsets)
    if candidate_mask is not None:
        type_sizes = np.diff(np.flatnonzero(candidate_mask).searchsorted(schema.type_offsets))
    previous_candidates = None
    for indices, candidates, scores in (
        scorer.score_candidates(queries, side) if len(queries) else ()
    ):
        indices, candidates = np.asarray(indices), np.asarray(candidates)
        if candidates is not previous_candidates:  # Consecutive blocks usually share the array.
            if (candidates[1:] <= candidates[:-1]).any():
                raise InputError(f"{name} gave candidates that are not in ascending order")
            previous_candidates, type_starts = (
                candidates,
                candidates.searchsorted(schema.type_offsets),
            )
            excluded = np.flatnonzero([] if candidate_mask is None else ~candidate_mask[candidates])
            sizes = np.diff(type_starts - excluded.searchsorted(type_starts))
        is_required = has_type[candidate_sets.candidate_set_index[queries[indices, 1]]]
        if not context.is_distributed and (is_required & (sizes < type_sizes)).any():
            raise InputError(f"{name} gave a block that lacks some of its queries' candidates")
        scores = _convert_scores(scorer, scores, (len(indices), len(candidates)))
        if check_finite:
            require_finite(scores)
        mask_node_types(scores, type_starts, is_required)
        if len(excluded):
            scores[:, excluded] = -torch.inf
        np.add.at(block_counts, indices, 1)
        yield ScoreBlock(indices, candidates, scores)
    if (block_counts != 1).any():
        raise InputError(f"{name} must yield each of the {len(queries):,} queries in one block")


def mask_node_types(scores: Tensor, type_starts: Ids, is_allowed: NDArray[np.bool_]) -> None:
    """Set scores to -inf where `is_allowed[row, node type]` is false.

    The columns of node type t are `type_starts[t]:type_starts[t + 1]`.
    """
    for node_type in np.flatnonzero(~is_allowed.all(axis=0) & (np.diff(type_starts) > 0)):
        columns = slice(*type_starts[node_type : node_type + 2])
        scores[np.flatnonzero(~is_allowed[:, node_type]), columns] = -torch.inf
