"""Checksums that detect damaged and misplaced files. They do not detect deliberate changes."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_BYTES_PER_BLOCK = 1 << 24
"""Part of the stored format. zlib releases the GIL, so blocks are summed in parallel."""


def compute_checksum(content: bytes) -> str:
    """The CRC-32 of `content`, as eight hexadecimal digits."""
    return f"{zlib.crc32(content):08x}"


def compute_tensor_checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    """The checksum of `notes` and of the names, shapes and bytes of contiguous CPU `tensors`."""
    names = sorted(tensors)
    flat_tensors = (tensors[name].as_strided((tensors[name].numel(),), (1,)) for name in names)
    blocks = [
        block.numpy()
        for tensor in flat_tensors
        for block in tensor.view(torch.uint8).split(_BYTES_PER_BLOCK)
    ]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        block_checksums = list(pool.map(zlib.crc32, blocks))
    shapes = [(name, tuple(tensors[name].shape)) for name in names]
    return compute_checksum(f"{shapes}{block_checksums}{notes}".encode())
