"""A sparse linear model of each entity's edges from those of similar entities.

It is SLIM with feature selection (Ning and Karypis 2011) and a ridge penalty, in which a context
(relation, neighbour) takes the role of a user. Unlike a sum over similar entities, the regression
counts correlated evidence once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..graph.adjacency import AdjacencyIndex
from ..graph.schema import Ids
from ..runtime.jit import map_in_threads
from . import regression_kernels
from .graph_features import GraphFeatures

_NUM_REGRESSORS, _NUM_KEPT_REGRESSORS = 63, 32
_PENALTY, _SIZE_EXPONENT = 15.0, -0.25
"""A context's weight is its number of members to the power of `_SIZE_EXPONENT`."""
_MIN_CHUNK_ENTITIES, _MAX_CHUNKS = 1024, 128
"""Each chunk clears arrays of the graph's size, so more chunks would take quadratic time."""
_MIN_MEAN_DEGREE = 10


class EntityRegressions(NamedTuple):
    """A row for each entity. An unused entry has the weight 0."""

    regressors: NDArray[np.int32]
    regression_weights: NDArray[np.float32]

    @classmethod
    def pop_from_state(cls, tensors: dict[str, Tensor]) -> EntityRegressions | None:
        """Remove the entries of `state_dict` from `tensors`, if it has them."""
        arrays = [tensors.pop(name).numpy() for name in cls._fields if name in tensors]
        return cls(*arrays) if arrays else None

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array) for name, array in self._asdict().items()}

    def remap_entities(self, source_ids: Ids) -> EntityRegressions:
        """`source_ids` gives each entity of another graph its row here, or -1."""
        target_ids, is_mapped = np.full(len(self.regressors), -1, np.int32), source_ids >= 0
        target_ids[source_ids[is_mapped]] = np.flatnonzero(is_mapped)
        regressors = target_ids[self.regressors[source_ids]]
        is_kept = (regressors >= 0) & is_mapped[:, None]
        return EntityRegressions(regressors.clip(0), self.regression_weights[source_ids] * is_kept)


def fit_entity_regressions(features: GraphFeatures) -> EntityRegressions | None:
    """Return None for a sparse graph, whose entities share too few contexts."""
    graph, contexts = features.graph, features.reverse_groups
    if features.degrees.mean() < _MIN_MEAN_DEGREE:
        return None
    context_weights = np.diff(graph.group_offsets).astype(np.float32) ** _SIZE_EXPONENT
    shape = graph.num_entities, _NUM_KEPT_REGRESSORS
    result = EntityRegressions(np.empty(shape, np.int32), np.empty(shape, np.float32))

    def fit_chunk(entities: Ids) -> None:
        regressors = np.full((len(entities), _NUM_REGRESSORS), -1)
        regression_kernels.select_regressors(
            graph, contexts, features.degrees, entities, regressors
        )
        members = np.column_stack([entities, regressors])
        grams = torch.zeros(*members.shape, members.shape[1])
        regression_kernels.compute_gram_matrices(
            graph, contexts, context_weights, members, grams.numpy()
        )
        grams.diagonal(dim1=1, dim2=2).add_(_PENALTY)
        factors = torch.linalg.cholesky(grams[:, 1:, 1:])  # Reads the lower triangle.
        weights = torch.cholesky_solve(grams[:, 1:, :1], factors)[..., 0]
        kept = weights.abs().topk(_NUM_KEPT_REGRESSORS).indices.numpy()
        result.regressors[entities] = np.take_along_axis(regressors, kept, 1).clip(0)
        result.regression_weights[entities] = np.take_along_axis(weights.numpy(), kept, 1)

    entities = np.arange(graph.num_entities)
    size = max(_MIN_CHUNK_ENTITIES, len(entities) // _MAX_CHUNKS)
    map_in_threads(fit_chunk, np.split(entities, entities[size::size]))
    return result


@dataclass(frozen=True, eq=False)
class RegressionFeatures:
    """A `FeatureExtractor`: the estimates from the anchor and from the candidate, and their sum."""

    graph: AdjacencyIndex
    regressions: EntityRegressions
    num_features: int = 6

    def compute(self, edges: Ids, entities: Ids) -> Tensor:
        estimates = np.zeros((*entities.shape, 3), np.float32)
        regression_kernels.collect_regression_evidence(
            self.graph, *self.regressions, edges, entities, estimates
        )
        estimates[entities < 0] = 0
        estimates[..., 2] = estimates[..., 0] + estimates[..., 1]
        shares = estimates / (np.abs(estimates).max(1, keepdims=True) + 1e-6)
        return torch.from_numpy(np.concatenate([np.arcsinh(100 * estimates), shares], 2))
