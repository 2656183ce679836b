"""Agreeing on a stop between workers."""

from types import SimpleNamespace

import pytest

from dglke_sub.runtime import signals


@pytest.mark.parametrize("step_seconds", [0.001, 0.4, 5.0])
def test_workers_stop_within_two_seconds_or_one_step(monkeypatch, step_seconds):
    clock, polls, received = SimpleNamespace(now=0.0), [], []
    monkeypatch.setattr(signals, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def gather_states(state):
        polls.append(state)
        return [state, (bool(received), 0.0)]  # Only the other worker receives the signal.

    poller = signals.StopPoller(
        [], SimpleNamespace(is_distributed=True, all_gather_object=gather_states), 0
    )
    for step in range(1, 100_000):
        clock.now = step * step_seconds
        if clock.now > 20:
            received.append(15)
        if poller.poll(step):
            break
    assert 20 < clock.now <= 20 + max(2, step_seconds)
    assert len(polls) < 40
