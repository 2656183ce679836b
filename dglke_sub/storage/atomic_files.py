"""Atomic writes of files and directories, and errors that name a damaged file."""

import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from ..errors import InputError

PARTIAL_SUFFIX = ".partial"


def _create_file(path: Path) -> int:
    """Create an empty file, and return the mode that the umask or a default ACL gave it."""
    path.unlink(missing_ok=True)
    path.touch()
    return stat.S_IMODE(path.stat().st_mode)


def _set_mode(path: Path, mode: int) -> None:
    """safetensors writes its files with mode 0600. Some file systems refuse any `chmod`."""
    if stat.S_IMODE(path.stat().st_mode) != mode:
        path.chmod(mode)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to. It replaces `path` once it is complete and synced."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        mode = _create_file(partial)
        yield partial
        _set_mode(partial, mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise OSError(f"cannot write {path}: {reason}; what was saved before is intact") from error
    finally:
        with suppress(OSError):  # On a read-only file system, this would hide the first error.
            partial.unlink()


def list_entries(directory: Path) -> list[Path]:
    """The entries that make `directory` non-empty.

    A new file system's `lost+found` and the temporary directories of `create_directory_atomically`
    do not count.
    """
    return [
        entry
        for entry in directory.iterdir()
        if not (
            entry.is_dir() and (entry.name == "lost+found" or entry.match(f".*{PARTIAL_SUFFIX}"))
        )
    ]


def check_directory_unused(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or list_entries(directory)):
        raise InputError(f"{directory} exists and is not an empty directory; choose another")
    if not (nearest := next(filter(Path.exists, directory.absolute().parents))).is_dir():
        raise InputError(f"cannot make {directory}: {nearest} is a file")


@contextmanager
def create_directory_atomically(directory: Path, manifest_name: str) -> Iterator[Path]:
    """Yield a temporary directory to fill, and then give its content to `directory`.

    A new `directory` appears by one rename. An existing empty one is kept, with its mode and owner,
    and receives the entry `manifest_name` last.
    """
    check_directory_unused(directory)
    directory = directory.resolve()
    existed = directory.exists()
    temporary_name = f".{directory.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}"
    temporary_directory = (directory if existed else directory.parent) / temporary_name
    temporary_directory.mkdir(parents=True)
    try:
        mode = _create_file(temporary_directory / manifest_name)
        yield temporary_directory
        for path in filter(Path.is_file, temporary_directory.rglob("*")):
            _set_mode(path, mode)
        if existed:
            check_directory_unused(directory)
            entries = sorted(temporary_directory.iterdir(), key=lambda e: e.name == manifest_name)
            for entry in entries:
                entry.rename(directory / entry.name)
        else:
            temporary_directory.replace(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    with write_atomically(path) as partial:
        partial.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


@contextmanager
def translate_read_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Report invalid content and missing keys as an InputError that names `path`.

    Args:
        error_types: Further exceptions by which a call in the block reports invalid content.
    """
    error_types = (SafetensorError, ValueError, KeyError, *error_types)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing, so the run is incomplete") from error
    except error_types as error:
        raise InputError(f"{path} is truncated or damaged ({str(error)[:200]})") from error


def read_json(path: Path) -> Any:
    with translate_read_errors(path):
        return json.loads(path.read_text(encoding="utf-8"))
