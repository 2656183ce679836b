"""Numba compilation, cached on disk, and the thread count that Numba and torch share."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import torch
from filelock import FileLock
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from ..errors import InputError
from .cache import get_cache_directory

# Numba checks only the file of a cached function for changes, not the files that emit its
# loops. Their digest in the cache's name keeps an upgraded checkout from running old code.
_PACKAGE = Path(__file__).parents[1]
_EMITTER_FILES = [
    *sorted(_PACKAGE.glob("kernels/cpu/*.py")),
    _PACKAGE / "reranking/path_kernels.py",
]
_EMITTER_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _EMITTER_FILES))).hexdigest()[:8]

# With OpenMP, Numba and torch use one pool of threads instead of competing for the cores.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    vars(numba.config)["THREADING_LAYER_PRIORITY"] = ["omp", "tbb", "workqueue"]

_IMPORT_PID = os.getpid()
_LOCK_TIMEOUT_SECONDS = 60
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


class _KernelCacheLocator(caching.UserWideCacheLocator):
    """Locates the cache outside the package, with a subdirectory for each installation.

    Numba's default is the package's `__pycache__`. pip does not uninstall those files, and the
    directory that remains shadows a later editable install as a namespace package.
    """

    def __init__(self, function: Any, source_path: str) -> None:
        self._py_file, self._lineno = source_path, function.__code__.co_firstlineno
        root = os.environ.get("NUMBA_CACHE_DIR") or get_cache_directory() / "kernels"
        self._cache_path = str(Path(root, self.get_suitable_cache_subpath(source_path)).absolute())

    @classmethod
    def from_function(cls, function: Any, source_path: str) -> "_KernelCacheLocator":
        """Unlike Numba's locators, accept a read-only directory: its kernels still load."""
        return cls(function, source_path)


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_KernelCacheLocator,)


class _KernelCache(caching.FunctionCache):
    _impl_class: Any = _KernelCacheImpl

    def _guard_against_spurious_io_errors(self) -> Any:
        """Treat an unreadable cache as a miss, and skip a write that fails."""
        return suppress(OSError)


def _serialize_compilation(dispatcher: Any) -> None:
    """Make a process wait for another that compiles the same kernel, and then load the result.

    Numba does not lock its cache, so without this both would compile, and race to write it.
    """
    compile_signature, cache = dispatcher.compile, dispatcher._cache
    path = Path(cache.cache_path, f"{cache._impl.filename_base}.lock")

    def compile_with_lock(signature: Any) -> Any:
        # Callers lock before their callees, and Numba's own lock comes first: no cycle can form.
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # Read-only, timed out, or no flock.
                stack.enter_context(FileLock(path, timeout=_LOCK_TIMEOUT_SECONDS))
            return compile_signature(signature)

    dispatcher.compile = compile_with_lock


def _compile_kernel(function: Any, parallel: bool) -> Callable[..., Any]:
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ += f"_{'parallel' if parallel else 'serial'}_{_EMITTER_HASH}"
    dispatcher: Any = numba.njit(nogil=True, parallel=parallel, **_OPTIONS)(copy)
    with suppress(InputError):  # Without a cache directory, each process compiles.
        dispatcher._cache = _KernelCache(copy)
        _serialize_compilation(dispatcher)
    return dispatcher


def compile_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a helper of other kernels into them. It must not allocate or return an array.

    It keeps no reference counts, whose atomic operations would dominate a short helper.
    """
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def compile_serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile for one thread."""
    return _compile_kernel(function, parallel=False)


def compile_parallel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with `prange` spread over as many threads as torch uses."""
    parallel_kernel = _compile_kernel(function, parallel=True)
    serial_kernel = compile_serial(function)

    def call_kernel(*arguments: Any) -> Any:
        if os.getpid() != _IMPORT_PID:  # OpenMP's pool does not survive a fork.
            return serial_kernel(*arguments)
        num_threads = torch.get_num_threads()
        numba.set_num_threads(min(num_threads, vars(numba.config)["NUMBA_NUM_THREADS"]))
        try:
            return parallel_kernel(*arguments)
        finally:
            # Starting Numba's pool overwrites the OpenMP setting that torch reads.
            if torch.get_num_threads() != num_threads:
                torch.set_num_threads(num_threads)

    return call_kernel


@contextmanager
def limit_threads(num_threads: int | None) -> Iterator[None]:
    """Run the block on `num_threads` threads, or on torch's current number."""
    previous = torch.get_num_threads()
    limit = min(num_threads, os.cpu_count() or num_threads) if num_threads else previous
    torch.set_num_threads(limit)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def map_in_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`map` on as many threads as torch uses, for functions that spend their time in kernels."""
    if min(len(items), torch.get_num_threads()) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return list(executor.map(function, items))
