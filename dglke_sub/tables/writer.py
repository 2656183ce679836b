"""`write_table`: the one writer of result tables, as CSV, TSV or Parquet."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from ..errors import InputError
from ..storage.atomic_files import write_atomically
from .values import FORMULA

log = logging.getLogger(__name__)

Columns = Mapping[str, Any]
"""Lists, NumPy arrays or Arrow arrays by column name. None is an empty cell."""

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_CHUNK_ROWS = 100_000


def take_names(names: Sequence[str], ids: Any) -> Any:
    """Return the column `names[ids]`, without a copy of the name for each row."""
    return pa.DictionaryArray.from_arrays(pa.array(ids), pa.array(names, pa.string()))


def create_dataframe(columns: Columns) -> Any:
    """Return `columns` as a pandas DataFrame."""
    try:
        import pandas  # noqa: F401
    except ImportError as error:
        raise InputError("a DataFrame needs pandas; run: pip install pandas") from error
    return _create_arrow_table(columns).to_pandas()


def _create_arrow_table(columns: Columns) -> Any:
    table = pa.table(dict(columns))
    fields = [f.with_type(pa.string()) if _is_text(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))


def _is_text(arrow_type: Any) -> bool:
    return arrow_type in (pa.string(), pa.null()) or pa.types.is_dictionary(arrow_type)


def _read_header(path: Path) -> list[str]:
    with path.open("rb") as file:
        line = file.readline(1 << 16)
    if line.startswith(b"PAR1"):
        try:
            return pyarrow.parquet.read_schema(path).names
        except pa.ArrowException:
            return []
    return re.split("[,\t]", line.decode("utf-8-sig", "replace").rstrip("\r\n"))


def check_replaceable(path: Path, names: Sequence[str], optional: Collection[str] = ()) -> None:
    """Refuse an existing `path` unless it is an earlier result, since it could be the user's data.

    Args:
        names: The columns that every such result has, in order.
        optional: Further columns that it may have.
    """
    if path.is_file():
        header = [name for name in _read_header(path) if name in names or name not in optional]
        if header == list(names) or not path.stat().st_size:
            return
    if path.exists():
        raise InputError(f"{path} exists and is not an earlier result of this kind; choose another")


def check_output_path(
    path: str | Path, names: Sequence[str], optional: Collection[str] = ()
) -> Path:
    """Check the suffix and call `check_replaceable`. Call it before the work that fills a table."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in (*_DELIMITERS, *_PARQUET_SUFFIXES):
        raise InputError(f"cannot write {path}: the name must end in .csv, .tsv or .parquet")
    check_replaceable(path, names, optional)
    return path


def write_table(path: str | Path, columns: Columns, optional: Collection[str] = ()) -> None:
    """Write atomically, in the format of the suffix of `path`.

    Args:
        optional: The columns that an earlier result at `path` may have or lack.
    """
    path = check_output_path(path, [name for name in columns if name not in optional], optional)
    if delimiter := _DELIMITERS.get(path.suffix.lower()):
        write_delimited(path, columns, delimiter, mark_encoding=delimiter == ",")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as partial:
        pyarrow.parquet.write_table(_create_arrow_table(columns), partial)


def _escape_text(column: Any, delimiter: str) -> tuple[Any, set[str]]:
    """Quote cells as RFC 4180 does, and put an apostrophe before formulas, which it returns too."""
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string()).dictionary_encode()
    names = column.dictionary.to_pylist()
    formulas = set(filter(FORMULA.match, names))
    cells = ("'" + name if name in formulas else name for name in names)
    # Spreadsheets may also split a line at commas, semicolons or tabs, whatever its delimiter.
    needs_quotes = re.compile(f'["\r\n{delimiter}]|[,;\t]\\s*[-+=@]').search
    quoted = ['"' + cell.replace('"', '""') + '"' if needs_quotes(cell) else cell for cell in cells]
    return take_names(quoted, column.indices), formulas


def write_delimited(
    path: Path, columns: Columns, delimiter: str, mark_encoding: bool = False
) -> None:
    """With `mark_encoding`, text beyond ASCII gets the byte order mark that Excel needs."""
    arrays, formulas, is_ascii = [], set[str](), True
    for column in pa.table(dict(columns)).columns:
        if _is_text((array := column.combine_chunks()).type):
            array, column_formulas = _escape_text(array, delimiter)
            formulas |= column_formulas
            is_ascii &= pc.all(pc.string_is_ascii(array.dictionary), min_count=0).as_py()
        arrays.append(array)
    if formulas:
        message = "%d names look like spreadsheet formulas, and were written after an apostrophe."
        log.warning(message, len(formulas))
    encoding = "utf-8-sig" if mark_encoding and not is_ascii else "utf-8"
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        write_atomically(path) as partial,
        partial.open("w", encoding=encoding, newline="") as file,
    ):
        file.write(delimiter.join(columns) + "\n")
        for start in range(0, len(arrays[0]), _CHUNK_ROWS):
            cells = (array[start : start + _CHUNK_ROWS].cast(pa.string()) for array in arrays)
            lines = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
            file.write("\n".join(lines.to_pylist()) + "\n")
