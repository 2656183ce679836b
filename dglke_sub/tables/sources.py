"""The choice of a parser for a file, the part files of a directory, and tables in memory."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..errors import InputError
from .batches import Batch, to_arrow_array
from .delimited import DelimitedFile
from .json_lines import read_json_lines
from .parquet import read_parquet
from .rdf import read_rdf
from .roles import ReadOptions, Roles, is_index_name
from .streams import get_format_suffix

_PARSERS = {
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
    **dict.fromkeys((".nt", ".nq", ".ttl"), read_rdf),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
}


def find_part_files(directory: Path) -> list[Path]:
    """Find the files that Spark, Hive, Dask or Arrow wrote as one table, also in `key=value/`."""
    is_table = get_format_suffix(directory) in (".parquet", ".pq") or "=" in directory.name
    paths = []
    for path in sorted(directory.iterdir()):
        if path.is_dir():
            paths += find_part_files(path) if "=" in path.name else []
        elif re.match(r"[^._]" if is_table else r"part[-._]\d", path.name):
            paths.append(path)
    return paths


def read_batches(source: Any, roles: Roles, options: ReadOptions) -> Iterator[Batch]:
    if not isinstance(source, Path):
        yield _convert_table(source)
        return
    for path in find_part_files(source) if source.is_dir() else [source]:
        partition = dict(part.split("=", 1) for part in path.relative_to(source).parts[:-1])
        for batch in _parse_file(path, roles, options):
            values = [pa.repeat(unquote(v), len(batch.line_numbers)) for v in partition.values()]
            header = batch.header and [*batch.header, *partition]
            yield batch._replace(header=header, columns=[*batch.columns, *values])


def _parse_file(path: Path, roles: Roles, options: ReadOptions) -> Iterable[Batch]:
    if (suffix := get_format_suffix(path)) in (".zip", ".tar", ".tgz", ".7z", ".xz"):
        raise InputError(f"{path} is an archive; unpack it, and pass the file or directory in it")
    if suffix in (".xlsx", ".xls", ".ods", ".jsonld", ".xml", ".rdf", ".owl", ".graphml"):
        advice = "save it as CSV, TSV, Parquet, N-Triples or Turtle"
        raise InputError(f"{path}: {suffix} is not read; {advice}")
    parse = _PARSERS.get(suffix)
    return parse(path, options) if parse else DelimitedFile(path, roles, options)


def _convert_table(table: Any) -> Batch:
    """Convert an Arrow table, or a pandas or Polars DataFrame. A named index is a last column."""
    table = table.to_arrow() if hasattr(table, "to_arrow") else table
    if hasattr(table, "column_names"):
        columns = list(zip(table.column_names, table.columns, strict=True))
    else:
        levels = [n for n in table.index.names if n not in table and not is_index_name(n or "")]
        columns = [*table.items(), *((n, table.index.get_level_values(n)) for n in levels)]
    header, arrays = [str(name) for name, _ in columns], [to_arrow_array(c) for _, c in columns]
    return Batch(header, arrays, np.arange(len(table)) + 1, "the table", "row")
