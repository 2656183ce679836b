"""A step whose varying inputs all lie in device buffers with fixed addresses."""

import numpy as np
import torch
from torch import Tensor

from ..sampling.batch import Batch
from ..sampling.batch_stream import BatchStream
from .step import Step


class StaticStep:
    """After `load_inputs`, the two other methods launch the same operations at every step.

    Step i trains on a batch that step i - 1 sampled, so sampling and training can overlap.
    """

    def __init__(self, step: Step, stream: BatchStream) -> None:
        self.step, self.stream, self.sampler = step, stream, stream.sampler
        self.device = self.sampler.device
        # One buffer means one copy a step. Two int64 entries hold four float32 coefficients.
        sizes = [2 * len(step.optimizers), 2, stream.batch_size]
        self._inputs = torch.zeros(sum(sizes), dtype=torch.int64, device=self.device)
        coefficients, self._next_keys, self._next_edge_ids = self._inputs.split(sizes)
        self._coefficients = coefficients.view(torch.float32).view(-1, 4)
        self._batches: dict[int, Batch] = {}
        self._store_batch(next(stream))

    def load_inputs(self, step_index: int) -> None:
        """Enqueue the copy of this step's inputs. Steps must be consecutive."""
        parts = (
            self.step.apply_schedule(step_index).ravel().view(np.int64),
            self.sampler.compute_keys(step_index + 1),
            self.stream.get_edge_ids(step_index + 1),
        )
        inputs = torch.from_numpy(np.concatenate(parts))
        # torch does not reuse pinned memory until the copy from it has run.
        self._inputs.copy_(inputs.pin_memory() if self._inputs.is_cuda else inputs, True)

    def sample_next_batch(self, side: int) -> None:
        """Sample the batch of the step that follows a step on `side`."""
        self._store_batch(self.sampler.sample_batch(self._next_edge_ids, 1 - side, self._next_keys))

    def train_on_side(self, side: int) -> Tensor:
        return self.step.train_on_batch(self._batches[side], self._coefficients)

    def _store_batch(self, batch: Batch) -> None:
        if batch.side not in self._batches:
            self._batches[batch.side] = batch.map_tensors(lambda t: t.new_empty(t.shape))
        buffers = self._batches[batch.side].get_tensors()
        for buffer, tensor in zip(buffers, batch.get_tensors(), strict=True):
            buffer.copy_(tensor)
