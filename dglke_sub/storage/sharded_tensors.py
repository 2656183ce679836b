"""Selecting a worker's shard of the entity table, and gathering the shards for one file."""

import json
from collections.abc import Iterator, Mapping

from torch import Tensor

from ..runtime.process_group import DistributedContext

_CHUNK_FLOATS = 1 << 22


def _is_sharded(name: str) -> bool:
    """The entity table, and Adam's moments of it."""
    return name.rpartition(".")[2] == "entity_embedding"


def select_local_shard(
    state: Mapping[str, Tensor], context: DistributedContext
) -> dict[str, Tensor]:
    return {n: context.select_local_rows(t) if _is_sharded(n) else t for n, t in state.items()}


def extend_safetensors_header(content: bytes, shapes: Mapping[str, tuple[int, int]]) -> bytes:
    """A safetensors file, with float32 tables added to its header. Their bytes must follow.

    The library can write only what is in memory all offset once.
    """
    end = 8 + int.from_bytes(content[:8], "little")
    header, offset = json.loads(content[8:end]), len(content) - end
    for name, shape in shapes.items():
        offsets = offset, (offset := offset + 4 * shape[0] * shape[1])
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + content[end:]


def gather_shards(
    shard: Tensor, num_entities: int, context: DistributedContext
) -> Iterator[Tensor]:
    """The whole table in order, for the main process. The other workers get empty chunks."""
    world_size = context.world_size
    chunk_rows = max(1, _CHUNK_FLOATS // (shard.shape[1] * world_size))
    for start in range(0, num_entities, chunk_rows * world_size):
        stop = (
            min(num_entities, start + chunk_rows * world_size) if context.is_main_process else start
        )
        rows = shard[start // world_size :][:chunk_rows].cpu()
        sizes = [len(range(start + rank, stop, world_size)) for rank in range(world_size)]
        received, chunk = rows.new_empty(2, stop - start, shard.shape[1])
        context.all_to_all(rows, [len(rows)] + [0] * (world_size - 1), received, sizes)
        for rank, part in enumerate(received.split(sizes)):
            chunk[rank::world_size] = part
        yield chunk
