"""The batches of raw columns that each file format yields, and their conversion to text."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .values import format_name

SAMPLE_ROWS = 200
_ROW_INDICES = pa.array(np.arange(1 << 20, dtype=np.int32))
_TRIMMED_CHARACTERS = "\ufeff" + "".join(filter(str.isspace, map(chr, range(0x3001))))


class Batch(NamedTuple):
    header: list[str] | None
    columns: list[Any]
    line_numbers: Any
    """The number of each record in `source`, from 1, counted in `unit`: line, row or triple."""
    source: str
    unit: str = "line"

    def slice(self, start: int, stop: int | None = None) -> "Batch":
        columns = [column[start:stop] for column in self.columns]
        return self._replace(columns=columns, line_numbers=self.line_numbers[start:stop])

    def locate_row(self, index: int) -> str:
        return f"{self.source}, {self.unit} {self.line_numbers[index]}"


def create_line_error(source: object, line: int, problem: str, unit: str = "line") -> InputError:
    return InputError(f"{source}, {unit} {line}: {problem:.600}")


def to_arrow_array(values: Any) -> Any:
    """Convert a Series, an array or a list. Python objects of mixed types become names."""
    try:
        array = pa.array(values, from_pandas=True) if not hasattr(values, "type") else values
    except (pa.ArrowException, OverflowError):
        return pa.array(map(format_name, values), pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def encode_as_text(array: Any, trim: bool = True, deduplicate: bool = True) -> Any:
    """Return a dictionary array of strings, with "" for a missing value and "7" for 7.0.

    Without `deduplicate` the dictionary may repeat a string, which saves hashing it twice.
    """
    if pa.types.is_struct(array.type) and array.type.get_field_index("id") >= 0:
        array = pc.struct_field(array, "id")  # A node object, as in Neo4j's JSON export
    if pa.types.is_nested(array.type):
        raise InputError(f"it holds values of the type {array.type}, not names")
    if not deduplicate and array.type == pa.string() and len(array) <= len(_ROW_INDICES):
        values, indices = array, _ROW_INDICES[: len(array)]
    else:
        encoded = array.dictionary_encode()
        values, indices = encoded.dictionary, encoded.indices.cast(pa.int32())
    if pa.types.is_floating(values.type):
        precision = sys.float_info.mant_dig if values.type == pa.float64() else 24
        if (pc.max(pc.abs(values)).as_py() or 0) > 2**precision:
            raise InputError(f"its {values.type} values are too large to be exact; read it as text")
        values = pa.array(map(format_name, values.to_pylist()), pa.string())
    try:
        values = values.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(f"its {values.type} values are not text ({error})") from error
    if indices.null_count or pa.types.is_null(array.type):
        indices, values = indices.fill_null(len(values)), pa.concat_arrays([values, pa.array([""])])
    values = pc.utf8_trim(values, _TRIMMED_CHARACTERS) if trim else values
    return pa.DictionaryArray.from_arrays(indices, values.fill_null(""), safe=False)


def repeat_text(value: str, row_count: int) -> Any:
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [value])


def match_values(
    column: Any, predicate: Callable[..., Any], *arguments: Any, byte: bytes = b""
) -> Any:
    """Return the mask of the rows for which `predicate(value, *arguments)` holds.

    It runs on the dictionary of `column`, and only if that contains `byte`, which a match needs.
    """
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate(
            [match_values(c, predicate, *arguments, byte=byte) for c in column.chunks]
        )
    if not byte or byte in bytes(column.dictionary.buffers()[2] or b""):
        matches = predicate(column.dictionary, *arguments).to_numpy(zero_copy_only=False)
        if matches.any():
            return matches[column.indices.to_numpy()]
    return np.zeros(len(column), bool)
