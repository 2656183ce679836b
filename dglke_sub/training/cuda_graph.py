"""Training steps as replays of one CUDA graph for each side."""

import logging
import pickle
import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from ..sides import SIDES
from .step_inputs import StaticStep

log = logging.getLogger(__name__)

_NUM_WARM_UP_STEPS = 4
"""The first two compile kernels and allocate buffers, and the others are checked for obstacles."""


def get_host_state(model: nn.Module) -> dict[str, object]:
    """Return the host-side values that a replay would not update, by their description."""
    state: dict[str, object] = {
        "Python's random generator": random.getstate(),
        "NumPy's random generator": pickle.dumps(np.random.get_state()),
    }
    for prefix, module in model.named_modules(prefix=type(model).__name__):
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                state[f"{prefix}.{name}"] = value.data_ptr(), value.is_cpu and value._version
            elif isinstance(value, list | dict):
                state[f"{prefix}.{name}"] = len(value)
            elif isinstance(value, int | float | str | np.number):
                state[f"{prefix}.{name}"] = repr(value)
    return state


@contextmanager
def record_host_state_changes(model: nn.Module, obstacles: list[str]) -> Iterator[None]:
    before, rng_state = get_host_state(model), torch.get_rng_state()
    yield
    if not torch.equal(rng_state, torch.get_rng_state()):
        obstacles.append("the step changes torch's CPU random generator")
    after = get_host_state(model)
    obstacles += [f"the step changes {name}" for name in after if after[name] != before.get(name)]


@contextmanager
def _record_synchronizations(obstacles: list[str]) -> Iterator[None]:
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    obstacles += [
        f"{record.filename}, line {record.lineno}, waits for the GPU"
        for record in records
        if "called a synchronizing" in str(record.message)
    ]


class CapturedStep:
    """Runs consecutive steps, on CUDA graphs unless the warm-up steps show an obstacle.

    Obstacles are found before capturing, because a failed capture can leave CUDA unusable.
    """

    def __init__(self, static_step: StaticStep) -> None:
        self.static_step, self.device = static_step, static_step.device
        self.obstacles: list[str] = []
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._num_eager_steps = 0
        self._training_stream = torch.cuda.Stream(self.device)
        # With priority, sampling's small kernels need not wait for the end of a large one.
        self._sampling_stream = torch.cuda.Stream(self.device, priority=-1)

    def __call__(self, step_index: int) -> Tensor:
        with torch.cuda.device(self.device):
            if self._num_eager_steps == _NUM_WARM_UP_STEPS and not self._graphs:
                self._capture_graphs()
            self.static_step.load_inputs(step_index)
            if not self._graphs:
                return self._run_eagerly(step_index % 2)
            graph, loss = self._graphs[step_index % 2]
            graph.replay()
            return loss.clone()

    def _launch_step(self, side: int) -> Tensor:
        self._sampling_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._sampling_stream):
            self.static_step.sample_next_batch(side)
        loss = self.static_step.train_on_side(side)
        torch.cuda.current_stream().wait_stream(self._sampling_stream)
        return loss

    def _run_eagerly(self, side: int) -> Tensor:
        self._num_eager_steps += 1
        self._training_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._training_stream):
            if len(SIDES) < self._num_eager_steps <= _NUM_WARM_UP_STEPS:
                with (
                    record_host_state_changes(self.static_step.step.model, self.obstacles),
                    record_host_state_changes(self.static_step.step.loss, self.obstacles),
                    _record_synchronizations(self.obstacles),
                ):
                    loss = self._launch_step(side)
            else:
                loss = self._launch_step(side)
        torch.cuda.current_stream().wait_stream(self._training_stream)
        return loss

    def _capture_graphs(self) -> None:
        if self.obstacles:
            log.warning("Training without CUDA graphs, which is slower: %s.", self.obstacles[0])
            return
        pool = torch.cuda.graph_pool_handle()  # The graphs alternate, so they can share memory.
        for side in SIDES:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool, self._training_stream, "thread_local"):
                loss = self._launch_step(side)
            self._graphs[side] = graph, loss
