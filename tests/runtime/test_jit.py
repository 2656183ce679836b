"""The kernel cache of an installed package."""

import importlib.util
import sys

import pytest
from filelock import FileLock, Timeout

from dglke_sub.runtime import jit

KERNEL_SOURCE = """
from dglke_sub.runtime.jit import compile_serial

@compile_serial
def increment(value):
    return value + 1
"""


@pytest.fixture
def compile_kernel(tmp_path, monkeypatch):
    """Import a module with one kernel from `tmp_path/package`, and return the called kernel."""
    source = tmp_path / "package" / "kernel.py"
    source.parent.mkdir()
    source.write_text(KERNEL_SOURCE)
    for name in ("NUMBA_CACHE_DIR", "DGLKE_SUB_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def import_and_call():
        spec = importlib.util.spec_from_file_location("kernel", source)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        assert module.increment(1) == 2
        return module.increment

    return import_and_call


@pytest.mark.parametrize("variable", ["HOME", "DGLKE_SUB_CACHE", "NUMBA_CACHE_DIR"])
def test_kernels_are_cached_outside_the_package(compile_kernel, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "cache"))
    assert not compile_kernel().stats.cache_hits
    (index_file,) = tmp_path.rglob("*.nbi")
    assert index_file.is_relative_to(tmp_path / "cache")
    assert compile_kernel().stats.cache_hits


def test_compilation_holds_a_lock_and_survives_its_timeout(compile_kernel, tmp_path, monkeypatch):
    save_overload, lock_paths = jit._KernelCache.save_overload, []

    def check_lock_and_save(cache, *arguments):
        lock_paths.extend(tmp_path.rglob("*.lock"))
        with pytest.raises(Timeout):
            FileLock(lock_paths[0]).acquire(timeout=0)
        save_overload(cache, *arguments)

    monkeypatch.setattr(jit._KernelCache, "save_overload", check_lock_and_save)
    compile_kernel()
    monkeypatch.setattr(jit, "_LOCK_TIMEOUT_SECONDS", 0)
    with FileLock(lock_paths[0]):  # As if a suspended process held it.
        assert compile_kernel().stats.cache_hits


def test_kernels_compile_without_a_writable_directory(compile_kernel, tmp_path):
    # Regular files block both directories, also for root, which ignores permissions.
    (tmp_path / "package/__pycache__").touch()
    (tmp_path / "home").touch()
    assert not compile_kernel().stats.cache_hits
    assert not list(tmp_path.rglob("*.nbi"))


def test_kernels_compile_without_a_home_directory(compile_kernel, tmp_path, monkeypatch):
    monkeypatch.delenv("HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    compile_kernel()
    assert not list(tmp_path.rglob("*.nbi"))
