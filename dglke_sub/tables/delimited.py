"""Delimited text. Arrow parses each block; `csv` takes over where a line is irregular."""

import csv
import logging
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as pa_csv

from ..errors import InputError
from .batches import SAMPLE_ROWS, Batch, create_line_error
from .dialect import detect_delimiter, detect_quoting, has_regular_quotes, normalize_escapes
from .header import Record, find_layout
from .roles import ReadOptions, Roles, match_column_names
from .streams import MAX_COLUMNS, MAX_LINE_CHARACTERS, get_format_suffix, read_blocks

log = logging.getLogger(__name__)

_BATCH_CELLS = 300_000
_N_TRIPLE = re.compile(r"(<\S*>|_:\S+)\s+<\S*>\s+\S.*\s\.\s*")
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class DelimitedFile:
    """Iterating yields the batches of records below the header, without comments."""

    def __init__(self, path: Path, roles: Roles, options: ReadOptions) -> None:
        self.path, self.roles, self.options = path, roles, options
        self.quoted: bool | None = None
        self.skipped_lines: list[int] = []

    def __iter__(self) -> Iterator[Batch]:
        blocks = (block for block in read_blocks(self.path, self.options) if not block[1].isspace())
        if (first_block := next(blocks, None)) is None:
            return
        line, text = first_block
        lines = [m[0] for m in islice(re.finditer(r"\t*\S.*", text), SAMPLE_ROWS)]
        if _N_TRIPLE.fullmatch(lines[-1]) and not self.options.columns:
            raise InputError(f"{self.path} holds N-Triples or N-Quads; rename it to .nt or .nq")
        self.delimiter = detect_delimiter(self.path, lines, self.roles, self.options)
        text = normalize_escapes(text, self.delimiter)
        if not (sample := list(islice(self._parse_records(line, text), SAMPLE_ROWS))):
            return
        for n in (n for n, cells in sample if len(cells) > MAX_COLUMNS):
            raise create_line_error(self.path, n, f"beyond the limit of {MAX_COLUMNS:,} columns")
        self.is_sif = get_format_suffix(self.path) == ".sif" and not self.options.columns
        self.header, start, self.width = find_layout(self.path, sample, self.roles, self.options)
        self.is_sif &= not self.header or len(self.header) == 3
        self.width = 3 if self.is_sif else self.width
        self.joins_surplus = self.roles.free_text and (
            not self.header
            or self.roles.select_all
            or self.roles.required[-1] in match_column_names(self.header[-1:], self.roles)
        )
        body = start, text.split("\n", start - line)[-1]
        rest = ((line, normalize_escapes(text, self.delimiter)) for line, text in blocks)
        for line, text in chain([body], rest):
            batch = self._parse_with_arrow(line, text)
            yield from [batch] if batch else self._parse_irregular_block(line, text)
        if self.skipped_lines:
            label = "comments or nodes without edges" if self.is_sif else "comments"
            message = "%s: skipped %d %s, the first on line %d. Indent a row that is no comment."
            log.warning(message, self.path, len(self.skipped_lines), label, self.skipped_lines[0])

    def _is_quoted(self, text: str) -> bool:
        """The first block with a quote decides for the file."""
        if self.quoted is None and '"' in text:
            self.quoted = detect_quoting(text, self.delimiter, self.roles.known_names)
        return bool(self.quoted) and '"' in text

    def _parse_with_arrow(self, first_line: int, text: str) -> Batch | None:
        """Return None unless each line is one record of the expected width."""
        quoted = self._is_quoted(text)
        if quoted and not has_regular_quotes(text, self.delimiter, multiline=False):
            return None
        names = list(map(str, range(self.width)))
        types = dict.fromkeys(names, pa.string())
        syntax = {"delimiter": self.delimiter, "quote_char": quoted and '"'}
        try:
            table = pa_csv.read_csv(
                pa.py_buffer(text.encode()),
                pa_csv.ReadOptions(column_names=names),
                pa_csv.ParseOptions(**syntax, ignore_empty_lines=False),
                pa_csv.ConvertOptions(check_utf8=False, column_types=types),
            )
        except pa.ArrowInvalid:
            return None
        marked = table.filter(pc.starts_with(table[0], "#"))
        is_comment = pc.match_substring_regex(marked[0], "^#( |$)")
        if pc.any(pc.or_(is_comment, pc.equal(marked[-1], ""))).as_py():
            return None
        columns = [column.combine_chunks() for column in table.columns]
        return Batch(self.header, columns, np.arange(len(table)) + first_line, str(self.path))

    def _parse_records(self, first_line: int, text: str) -> Iterator[Record]:
        """Yield the records that are not blank, without empty cells at the end."""
        quoted, lines, index = self._is_quoted(text), text.split("\n"), 0
        while index < len(lines):
            line, line_count = lines[index], 1
            cells = line.split(None if self.delimiter == " " else self.delimiter)
            if quoted and '"' in line and not line.startswith("# "):
                if parsed := self._parse_quoted(lines, index):
                    cells, line_count = parsed
                elif self.delimiter != "\t" and not self.roles.free_text:
                    problem = "a stray quote; close it, or double it within a quoted name"
                    raise create_line_error(self.path, first_line + index, problem)
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield first_line + index, cells
            index += line_count

    def _parse_quoted(self, lines: list[str], start: int) -> tuple[list[str], int] | None:
        """Return a record and its number of lines, or None if it has a stray quote."""
        rest = (lines[index].rstrip(" ") + "\n" for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            return None
        for line in (line for cell in cells for line in cell.split("\n")[1:]):
            inner_cells = line.split(self.delimiter)
            if self.roles.free_text and self.roles.known_names and self.delimiter != "\t":
                is_record = inner_cells[1:] and inner_cells[0] in self.roles.known_names
            else:
                is_record = len(inner_cells) >= max(2, len(cells)) and inner_cells[1][:1] != " "
            if is_record:
                return None
        return cells, reader.line_num

    def _parse_irregular_block(self, first_line: int, text: str) -> Iterator[Batch]:
        """A line that starts with "# " is a comment, unless its first cell is a name elsewhere."""
        records, lines = self._parse_records(first_line, text), text.split("\n")
        while chunk := dict(islice(records, _BATCH_CELLS // self.width)):
            comments = {n for n in chunk if lines[n - first_line].startswith("# ")}
            names = {cell for n in chunk.keys() - comments for cell in chunk[n][1:]}
            comments = {n for n in comments if chunk[n][0] not in names}
            rows = [(n, row) for n in chunk for row in self._fit_record(n, chunk[n], n in comments)]
            if rows:
                line_numbers, cells = zip(*rows, strict=True)
                columns = [pa.array(column, pa.string()) for column in zip(*cells, strict=True)]
                yield Batch(self.header, columns, np.array(line_numbers), str(self.path))

    def _fit_record(self, line: int, cells: list[str], is_comment: bool) -> list[list[str]]:
        """Return the rows of `width` cells that a record stands for."""
        width, first = self.width, cells[0].lstrip()
        min_width = 0 if self.roles.allow_empty else min(width, len(self.roles.required))
        is_comment |= first.startswith("#") and not max(2, min_width) <= len(cells) <= width
        if is_comment and first not in self.roles.known_names:
            self.skipped_lines.append(line)
            return []
        if self.is_sif and len(cells) != 2:
            self.skipped_lines += [line] * (len(cells) == 1)
            return [[*cells[:2], target] for target in cells[2:] if target.strip()]
        if len(cells) > width and self.joins_surplus:
            separator = self.delimiter.replace("\t", ", ")
            return [[*cells[: width - 1], separator.join(cells[width - 1 :])]]
        if not min_width <= len(cells) <= width:
            problem = f"expected {width} columns, but found {len(cells)}: {cells}"
            raise create_line_error(self.path, line, problem)
        return [cells + [""] * (width - len(cells))]
