"""The trainer's sequence of batches, as a torchdata node."""

from typing import Any

import numpy as np
from torchdata.nodes import BaseNode

from ..graph.schema import Ids
from .batch import Batch
from .edge_sampler import EdgeSampler


class BatchStream(BaseNode[Batch]):
    """Infinite batches whose sides alternate. Each side iterates over all edges, shuffled.

    A batch depends on the seed and the step alone, so the step is the only state.
    """

    def __init__(self, sampler: EdgeSampler, batch_size: int, start: int = 0) -> None:
        super().__init__()
        self.sampler, self.num_edges = sampler, len(sampler.triples)
        self.batch_size = min(batch_size, self.num_edges)
        self.start_step = self.step = start
        self._permutations: dict[int, tuple[int, Ids]] = {}

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self.step = initial_state["step"] if initial_state else self.start_step

    def get_state(self) -> dict[str, Any]:
        return {"step": self.step}

    def close(self) -> None:
        """Free the graph's arrays, which torchdata's Loader would keep alive in a cycle."""
        del self.sampler, self._permutations

    def next(self) -> Batch:
        self.step += 1
        return self.sampler.sample_step_batch(self.get_edge_ids(self.step - 1), self.step - 1)

    def get_edge_ids(self, step: int) -> Ids:
        side_step, side = divmod(step, 2)
        epoch, start = divmod(side_step * self.batch_size, self.num_edges)
        eids = self._get_permutation(side, epoch)[start : start + self.batch_size]
        if num_missing := self.batch_size - len(eids):
            eids = np.concatenate([eids, self._get_permutation(side, epoch + 1)[:num_missing]])
        return eids

    def _get_permutation(self, side: int, epoch: int) -> Ids:
        if side not in self._permutations or self._permutations[side][0] != epoch:
            generator = np.random.default_rng([self.sampler.seed, side, epoch])
            self._permutations[side] = epoch, generator.permutation(self.num_edges)
        return self._permutations[side][1]
