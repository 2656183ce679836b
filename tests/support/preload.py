"""What the fork server of `processes.py` imports. It must start no thread pool."""

import importlib

from numba.core.registry import cpu_target

for name in ("cli.main", "experiments.tuning", "kernels.cpu.backend", "pipeline.api"):
    importlib.import_module(f"dglke_sub.{name}")
cpu_target.target_context.refresh()  # Imports Numba's implementations of NumPy.
