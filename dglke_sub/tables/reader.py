"""`read_table`: the one reader of triples, queries, node types, id maps and texts."""

import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .batches import SAMPLE_ROWS, Batch, encode_as_text, match_values, repeat_text
from .columns import select_columns
from .header import contains_selectors, find_column, find_later_headers
from .roles import (
    TRIPLE,
    TYPE_ROLES,
    VALUE_OPTIONS,
    ReadOptions,
    Roles,
    is_index_name,
    parse_columns,
)
from .sources import read_batches
from .times import format_times, is_time_column
from .values import format_name, unescape_formula

log = logging.getLogger(__name__)

MAX_NAME_BYTES = 10_000
MAX_DISTINCT_VALUES = {"relation": 20_000, "head_type": 1_000, "tail_type": 1_000}
_TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())
_RESULT_COLUMNS = ({"head", "rank"}, {"entity", "rank"}, {"head", "support"}, {"pos_weight_head"})
"""A header with all columns of one set is that of `write_delimited`, which escapes formulas."""


class Table:
    """The result of `read_table`.

    Attributes:
        columns: An Arrow table with a dictionary-encoded text column for each role found.
        column_names: The header's name for each role; empty for a table without a header.
        source: The name of the first file, for messages.
        unread_time_column: The name or position of a column that seems to hold times, if any.
    """

    unread_time_column: str | int | None = None

    def __init__(self, batches: list[Batch], roles: Roles, column_names: dict[str, str]) -> None:
        found = dict.fromkeys(role for batch in batches for role in batch.header or ())
        chunks: dict[str, list[Any]] = {role: [] for role in found or roles.required}
        for batch in batches:
            by_role = dict(zip(batch.header or (), batch.columns, strict=True))
            for role in found:
                chunks[role].append(by_role.get(role) or repeat_text("", len(batch.line_numbers)))
        self.columns = pa.table({r: pa.chunked_array(c, _TEXT_TYPE) for r, c in chunks.items()})
        self.column_names, self.source = column_names, batches[0].source if batches else ""
        self._origins = [batch._replace(columns=[]) for batch in batches]

    def __len__(self) -> int:
        return len(self.columns)

    def __contains__(self, role: str) -> bool:
        return role in self.columns.column_names

    def locate_row(self, index: int) -> str:
        """Return the file and the line of the row at `index`, as in "g.csv, line 7"."""
        for origin in self._origins:
            if index < len(origin.line_numbers):
                break
            index -= len(origin.line_numbers)
        return origin.locate_row(index)

    def create_error(self, index: int, problem: str) -> InputError:
        return InputError(f"{self.locate_row(index)}: {problem:.600}")


def read_table(source: Any, roles: Roles, options: ReadOptions | None = None) -> Table:
    """Read the columns that have `roles` from a file, a directory of part files or a DataFrame.

    Cells lose the spaces around them. Blank rows, comments and repeated headers are skipped.

    Raises:
        InputError: The input is ambiguous, malformed or beyond a limit. The message names the
            file, the line or column, and the option that settles it.
    """
    reader = _RoleReader(roles, options or ReadOptions())
    table = Table(list(reader.read_source(source)), roles, reader.names)
    table.unread_time_column = reader.unread_time_column
    if reader.ignored_names:
        used = ", ".join(f"{name!r} as the {role}" for role, name in reader.names.items())
        advice = " (`columns` changes this)" * (roles.required == TRIPLE)
        message = "%s: read %s; ignored %.300s%s."
        log.warning(message, table.source or "the table", used, [*reader.ignored_names], advice)
    return table


def _sample_values(column: Any) -> list[Any]:
    sample = column[:SAMPLE_ROWS]  # Python's datetime has no nanoseconds.
    return (
        format_times(sample).cast(pa.string()) if pa.types.is_temporal(sample.type) else sample
    ).to_pylist()


def _unescape_formulas(column: Any) -> Any:
    if not match_values(column, pc.starts_with, "'", byte=b"'").any():
        return column
    names = list(map(unescape_formula, column.dictionary.to_pylist()))
    return pa.DictionaryArray.from_arrays(column.indices, names)


class _RoleReader:
    """Turns raw batches into validated batches of text whose header holds roles."""

    def __init__(self, roles: Roles, options: ReadOptions) -> None:
        self.roles, self.options = roles, options
        self.names, self.ignored_names = dict[str, str](), dict[str, None]()
        self.unread_time_column: str | int | None = None

    def read_source(self, source: Any) -> Iterator[Batch]:
        layout = None
        for batch in read_batches(source, self.roles, self.options):
            if not len(batch.line_numbers):
                continue
            if layout != (layout := (batch.source, batch.header)):
                self._select_columns(batch, batch.header)
            columns, headers = self._encode_columns(batch), {}
            if self.options.header is not False:
                headers = find_later_headers(batch, self.header, columns, self.roles)
            keep, start = np.ones(len(batch.line_numbers), bool), 0
            keep[list(headers)] = False
            for index, header in headers.items():
                if header != self.header:
                    log.warning("%s is another header.", batch.locate_row(index))
                    yield from self._validate_rows(batch.slice(start, index), keep[start:index])
                    self._select_columns(batch.slice(start := index + 1), header)
            yield from self._validate_rows(batch.slice(start), keep[start:], not start and columns)

    def _select_columns(self, batch: Batch, header: list[str] | None) -> None:
        selectors = parse_columns(self.options.columns)
        value_selectors, values = self.options.get_value_selectors(), {}
        for role, selector in value_selectors.items():
            if (index := find_column(header, len(batch.columns), selector)) is not None:
                values[role] = index
        selected_names = [*self.names.values()][: len(selectors)]
        if header and batch.unit == "row" and all(map(str.isdecimal, header)):
            if set(selectors) <= set(header):  # pandas' default labels, which are not positions
                selectors = [str(header.index(selector) + 1) for selector in selectors]
            header = None
        elif header and contains_selectors(header, selected_names):
            selectors = selected_names  # A later header may permute the selected columns.
        cells = (map(format_name, _sample_values(column)) for column in batch.columns)
        rows = [list(map(str.strip, row)) for row in zip(*cells, strict=True)]
        rows = [row for row in rows if any(row) and row != header]
        sample = [[row[i] for row in rows] or [""] for i in range(len(batch.columns))]
        try:
            for role in sorted(value_selectors.keys() - {*values, *self.roles.optional}):
                found = header or f"{len(sample)} columns without a header"
                option = f"{VALUE_OPTIONS[role]}={value_selectors[role]!r}"
                raise InputError(f"`{option}` is no name or position in {found}")
            self.positions = select_columns(header, sample, self.roles, selectors, values)
        except InputError as error:
            location = f"{batch.source}, header" if header else batch.locate_row(0)
            raise InputError(f"{location}: {error}") from error
        self.header = header
        for index, name in enumerate(header or ()):
            if index not in self.positions.values() and not is_index_name(name):
                self.ignored_names[name] = None
        for index in set(range(len(sample))) - {
            i for r, i in self.positions.items() if r != "relation"
        }:
            if is_time_column(header[index] if header else "", sample[index]):
                self.unread_time_column = header[index] if header else index + 1
        self.names |= {role: header[i] for role, i in self.positions.items() if header}

    def _encode_columns(self, batch: Batch) -> dict[str, Any]:
        columns = {}
        for role, index in self.positions.items():
            if pa.types.is_floating((column := batch.columns[index]).type) and role == "weight":
                column = column.cast(pa.string())
            elif role == "time":
                column = format_times(column)
            try:
                columns[role] = encode_as_text(column, deduplicate=role not in ("head", "tail"))
            except InputError as error:
                name = self.names.get(role, index + 1)
                raise InputError(f"{batch.source}, column {name!r}: {error}") from error
        if batch.unit == "line" and any(c.issubset(self.header or ()) for c in _RESULT_COLUMNS):
            columns = {role: _unescape_formulas(column) for role, column in columns.items()}
        # Neo4j's `:START_ID(Drug)` gives all heads the type `Drug`.
        names = " ".join(self.names.get(role, "") for role in ("head", "tail"))
        id_spaces = re.findall(r"(?i):\w+_ID\((.+?)\)", names)
        if len(id_spaces) == 2 and "head_type" in self.roles.optional:
            for role, id_space in zip(TYPE_ROLES, id_spaces, strict=True):
                columns.setdefault(role, repeat_text(id_space, len(batch.line_numbers)))
        return columns

    def _validate_rows(self, batch: Batch, keep: Any, columns: Any = None) -> Iterator[Batch]:
        """Yield the rows in `keep` that are not blank, or raise at the first invalid one."""
        columns, roles = columns or self._encode_columns(batch), self.roles
        is_empty = {role: match_values(column, pc.equal, "") for role, column in columns.items()}
        key_roles = [role for role in columns if role in roles.required or roles.select_all]
        keep = keep & ~np.all([is_empty[role] for role in key_roles], axis=0)
        for role in (role for role in columns if role in (*roles.required, *TYPE_ROLES)):
            for problem, mask in self._find_problems(
                role, columns[role], is_empty[role], batch.unit
            ):
                for index in np.flatnonzero(mask & keep)[:1]:
                    raise InputError(f"{batch.locate_row(index)}: {problem}")
        if len(lines := batch.line_numbers[keep]):
            lines = range(lines[0], lines[-1] + 1) if lines[-1] - lines[0] < len(lines) else lines
            arrays = [column if keep.all() else column.filter(keep) for column in columns.values()]
            yield batch._replace(header=list(columns), columns=arrays, line_numbers=lines)

    def _find_problems(self, role: str, column: Any, is_empty: Any, unit: str) -> Iterator[Any]:
        """Yield each possible problem of a column of names, with the mask of its rows."""
        if not self.roles.allow_empty:
            advice = " (pandas reads names such as NA as missing, unless keep_default_na=False)"
            yield f"the {role} is empty" + advice * (unit == "row"), is_empty
        if not self.roles.free_text:
            is_long = match_values(
                column, lambda v: pc.greater(pc.binary_length(v), MAX_NAME_BYTES)
            )
            yield f"the {role} is beyond the limit of {MAX_NAME_BYTES:,} bytes", is_long
        if not self.roles.free_text and unit == "line":
            has_break = match_values(column, pc.match_substring, "\n", byte=b"\n")
            yield "a name spans several lines; is a quote left open?", has_break
        if len(column.dictionary) > (limit := MAX_DISTINCT_VALUES.get(role, np.inf)):
            problem = f"beyond the limit of {limit:,} different values for the {role}; "
            ranks = column.indices.dictionary_encode().indices.to_numpy()
            yield problem + "if it is in another column, pass `columns`", ranks >= limit
