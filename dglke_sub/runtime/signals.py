"""Stopping at the end of a step, so that a checkpoint can be written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .process_group import DistributedContext

_POLL_INTERVAL_SECONDS = 1.0
"""Far below the 30 seconds after which torchrun kills a worker that it has sent SIGTERM."""


@contextmanager
def defer_stop_signals(is_enabled: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in the yielded list. A second signal interrupts at once."""
    received: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(signal_number)

    is_enabled = is_enabled and threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_enabled else ()
    previous = {n: signal.signal(n, handle_signal) for n in signal_numbers}
    try:
        yield received
    finally:
        for signal_number, handler in previous.items():
            signal.signal(signal_number, handler)


class StopPoller:
    """Tells all workers at the same step that one of them has received a signal.

    A poll is a collective operation, so workers must agree on its step. Each poll fixes the
    next one from the slowest worker's step time, about `_POLL_INTERVAL_SECONDS` later.
    """

    def __init__(self, signals: list[int], context: DistributedContext, step: int) -> None:
        self.signals, self.distributed_context = signals, context
        self._last_step, self._last_time, self._interval = step, time.monotonic(), 1

    def poll(self, step: int) -> bool:
        """Return whether to stop after `step`."""
        if not self.distributed_context.is_distributed:
            return bool(self.signals)
        if step < self._last_step + self._interval:
            return False
        now = time.monotonic()
        state = bool(self.signals), now - self._last_time
        states = self.distributed_context.all_gather_object(state)
        stop_requested, seconds = map(max, zip(*states, strict=True))
        steps_per_poll = int(self._interval * _POLL_INTERVAL_SECONDS / max(seconds, 1e-6))
        self._interval = max(1, min(steps_per_poll, 2 * self._interval))
        self._last_step, self._last_time = step, now
        return bool(stop_requested)
