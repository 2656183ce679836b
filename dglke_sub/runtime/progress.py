"""A progress bar with the remaining time, or periodic lines where there is no terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from .streams import STDERR

ProgressCallback = Callable[[int, str], None]
"""Takes the number of completed steps and a short status."""

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def show_progress_bar(
    label: str, start_step: int, num_steps: int, is_enabled: bool
) -> Iterator[ProgressCallback]:
    if not is_enabled:
        yield lambda step, status: None
    elif STDERR.isatty() or "ipykernel" in sys.modules:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[status]}", markup=False),
        )
        with progress.Progress(*columns, console=Console(file=STDERR), refresh_per_second=2) as bar:
            task = bar.add_task(label, total=num_steps, completed=start_step, status="")
            yield lambda step, status: bar.update(task, completed=step, status=status)
    else:
        start_time = print_time = time.monotonic()

        def report_progress(step: int, status: str) -> None:
            nonlocal print_time
            now = time.monotonic()
            if now - print_time >= _SECONDS_BETWEEN_LINES or step == num_steps:
                seconds_per_step = (now - start_time) / (step - start_step)
                remaining = timedelta(seconds=round(seconds_per_step * (num_steps - step)))
                print(f"{label}: step {step}/{num_steps}, {status}, {remaining} left", file=STDERR)
                print_time = now

        yield report_progress
