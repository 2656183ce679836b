"""Parquet files, checked against the limit on expansion before and while they are decoded."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..errors import InputError
from .batches import Batch
from .roles import ReadOptions
from .streams import COMPRESSIONS, check_expansion, open_bytes

_BATCH_ROWS = 1 << 20


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Batch]:
    try:
        source = _decompress(path) if path.suffix.lower() in COMPRESSIONS else path
        metadata = pyarrow.parquet.read_metadata(source)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(i) for group in groups for i in range(metadata.num_columns)]
        check_expansion(path, sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks))
        # A dictionary keeps one copy of a repeated name. Arrow builds none from the delta
        # encodings, so the batch size bounds what they can expand to between two checks.
        delta = {c.path_in_schema for c in chunks if any("BYTE_ARRAY" in e for e in c.encodings)}
        names = {chunk.path_in_schema for chunk in chunks} - delta
        batch_size = np.clip(path.stat().st_size // 64, 64, _BATCH_ROWS) if delta else _BATCH_ROWS
        row_count = byte_count = 0
        with pyarrow.parquet.ParquetFile(source, read_dictionary=sorted(names)) as file:
            for batch in file.iter_batches(int(batch_size)):
                check_expansion(path, byte_count := byte_count + batch.nbytes)
                row_numbers = np.arange(len(batch)) + row_count + 1
                yield Batch(batch.schema.names, batch.columns, row_numbers, str(path), "row")
                row_count += len(batch)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or is no Parquet file: {error}") from error


def _decompress(path: Path) -> pa.Buffer:
    data = bytearray()
    with open_bytes(path) as stream:
        while block := stream.read(1 << 24):
            data += block
            check_expansion(path, len(data))
    return pa.py_buffer(data)
