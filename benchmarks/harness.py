"""Runs each measurement in a fresh process, so that threads and peak memory are its own."""

import importlib
import json
import logging
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any


def run_process(command: Sequence[Any], threads: int) -> dict[str, Any]:
    """Return a command's output, wall time in seconds and peak memory in GB."""
    thread_limits = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), str(threads)
    )
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start_time = time.perf_counter()
        environment = os.environ | thread_limits | {"DGLBACKEND": "pytorch"}
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start_time, status
        output.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{errors.read()[-2000:]}")
        return {"output": output.read(), "wall": seconds, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def read_process_gigabytes(field: str) -> float:
    """Read a memory field of /proc/self/status, such as VmHWM (the peak resident size)."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9


def _get_python_command(world_size: int) -> list[Any]:
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        world_size,
        "--master-addr=127.0.0.1",
    )
    return [sys.executable, *(torchrun if world_size > 1 else ())]


def measure_in_subprocess(
    function: str, threads: int, world_size: int = 1, **arguments: Any
) -> dict[str, Any]:
    """Call `module.function(**arguments)` in new processes. It returns a dictionary."""
    result = run_process(
        [*_get_python_command(world_size), __file__, function, json.dumps(arguments)], threads
    )
    return json.loads(result.pop("output").splitlines()[-1]) | result


def run_cli(*arguments: Any, threads: int, world_size: int = 1) -> dict[str, Any]:
    """Run `dglke-sub` with these arguments."""
    return run_process([*_get_python_command(world_size), "-m", "dglke_sub", *arguments], threads)


def measure_median_seconds(
    function: Callable[[int], Any], num_warm_up_calls: int = 2, min_seconds: float = 2.0
) -> float:
    """The median time of `function(i)`, over at least two calls and about `min_seconds` seconds."""
    for i in range(num_warm_up_calls):
        function(i)
    times: list[float] = []
    while len(times) < 2 or sum(times) < min_seconds:
        start_time = time.perf_counter()
        function(num_warm_up_calls + len(times))
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def measure_on_device(
    device: str, function: Callable[[int], Any], repeat: int = 1, **options: Any
) -> dict[str, Any]:
    """Time `function` on a device. A GPU is synchronised once every `repeat` calls."""
    import torch

    if device == "cpu":
        return {"seconds": measure_median_seconds(function, **options)}

    def call_repeatedly(i: int) -> None:
        for j in range(repeat):
            function(i * repeat + j)
        torch.cuda.synchronize()

    torch.cuda.reset_peak_memory_stats()
    seconds = measure_median_seconds(call_repeatedly, **options | {"min_seconds": 0.5}) / repeat
    return {"seconds": seconds, "device_gb": torch.cuda.max_memory_allocated() / 1e9}


def print_table(title: str, rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Print Markdown, a row as soon as it is measured, and return the rows."""
    print(f"\n### {title}\n", flush=True)
    printed_rows: list[dict[str, Any]] = []
    for row in rows:
        if not printed_rows:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(map(_format_cell, row.values())) + " |", flush=True)
        printed_rows.append(row)
    return printed_rows


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    module, name = sys.argv[1].rsplit(".", 1)
    result = getattr(importlib.import_module(module), name)(**json.loads(sys.argv[2]))
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result))
