"""Reading and writing safetensors files with metadata and a checksum."""

import json
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from .atomic_files import translate_read_errors, write_atomically
from .checksums import compute_checksum, compute_tensor_checksum

log = logging.getLogger(__name__)


def encode_metadata(**values: Any) -> dict[str, str]:
    """Encode each value as JSON, since safetensors metadata holds only strings."""
    return {key: json.dumps(value) for key, value in values.items()}


def write_tensors(
    path: Path, tensors: Mapping[str, Tensor], notes: Any = None, **metadata: Any
) -> None:
    """`notes` is stored in the same file and under the same checksum, so both change together."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    checksum = compute_tensor_checksum(cpu_tensors, json.dumps(notes))
    with write_atomically(path) as partial:
        save_file(cpu_tensors, partial, encode_metadata(notes=notes, checksum=checksum, **metadata))


def read_metadata(path: Path) -> dict[str, Any]:
    """The metadata of a safetensors file, from its header alone."""
    with translate_read_errors(path), safe_open(path, "np") as file:
        return {key: json.loads(value) for key, value in (file.metadata() or {}).items()}


def read_checksum(path: Path) -> str | None:
    """A safetensors file's recorded checksum, which reading verifies, or any other file's own."""
    if path.suffix == ".safetensors":
        return read_metadata(path).get("checksum")
    with translate_read_errors(path):
        return compute_checksum(path.read_bytes())


def _read_verified_tensors(path: Path, backend: str) -> tuple[dict[str, Tensor], Any]:
    with safe_open(path, "pt", backend=backend) as file:
        tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        metadata = file.metadata() or {}
    # Files of format versions 1 and 2 have no checksum.
    if "checksum" in metadata and (
        json.loads(metadata["checksum"]) != compute_tensor_checksum(tensors, metadata["notes"])
    ):
        raise ValueError("its content does not match its checksum")
    return tensors, json.loads(metadata["notes"])


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Map a file's tensors into memory, and return them with its notes.

    They change if the file is overwritten, so copy from them at once, or use `load_tensors`.
    """
    with translate_read_errors(path):
        return _read_verified_tensors(path, "mmap")


def load_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """Like `read_tensors`, but copy the tensors into memory."""
    with translate_read_errors(path):
        return _read_verified_tensors(path, "pread")


def map_tensor_snapshot(path: Path, num_processes: int) -> tuple[dict[str, Tensor], Any]:
    """Like `read_tensors`, but map an unlinked copy, for a file that may be larger than memory.

    Args:
        num_processes: How many processes of this machine take such a copy at once.
    """
    with translate_read_errors(path), tempfile.TemporaryDirectory() as directory:
        if shutil.disk_usage(directory).free > 2 * num_processes * path.stat().st_size:
            return _read_verified_tensors(Path(shutil.copy(path, directory)), "mmap")
    log.warning("TMPDIR has no space for a copy of %s; do not overwrite it while in use.", path)
    return read_tensors(path)
