"""JSON Lines: one object on each line, whose keys are the column names."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from .batches import Batch, create_line_error, to_arrow_array
from .roles import ReadOptions
from .streams import MAX_COLUMNS, read_blocks

_BATCH_RECORDS = 20_000


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Arrow's parser would rewrite names that look like dates, and refuse ids of mixed types."""
    records, keys = _parse_records(path, options), dict[str, None]()
    while chunk := dict(islice(records, _BATCH_RECORDS)):
        keys |= {key: None for record in chunk.values() for key in record}
        if len(keys) > MAX_COLUMNS:
            raise create_line_error(path, max(chunk), f"beyond the limit of {MAX_COLUMNS:,} keys")
        columns = [to_arrow_array([record.get(key) for record in chunk.values()]) for key in keys]
        yield Batch(list(keys), columns, np.array(list(chunk)), str(path))


def _parse_records(path: Path, options: ReadOptions) -> Iterator[tuple[int, dict[str, Any]]]:
    for first_line, text in read_blocks(path, options):
        for number, line in enumerate(text.split("\n"), first_line):
            if line.strip() and not line.startswith(("#", "//")):
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    record = None
                if not isinstance(record, dict):
                    problem = f"expected one JSON object on each line, but found {line[:80]!r}"
                    raise create_line_error(path, number, problem)
                yield number, record
