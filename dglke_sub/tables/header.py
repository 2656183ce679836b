"""The only detection of header rows."""

import logging
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from .batches import Batch, match_values
from .roles import (
    COLUMN_NAMES,
    ReadOptions,
    Roles,
    is_index_name,
    match_column_names,
    normalize_column_name,
    parse_columns,
)

log = logging.getLogger(__name__)

Record = tuple[int, list[str]]
"""A line number and its cells."""

MEASURE_NAME = re.compile(r".*(weight|score|confidence|probability|rating|count|timestamp)")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_MAX_TITLE_ROWS = 30
_AMBIGUOUS_NAMES = ("type", "label", "rel", "r", "p", "interaction", "kind")
"""Names of a relation column that are also common as relations."""


def find_column(header: list[str] | None, column_count: int, selector: object) -> int | None:
    """Return the index of the column that `selector` gives by name, or by position from 1."""
    if selector is None:
        return None
    for normalize in (str, lambda name: name.casefold().lstrip("# ")):
        if (name := normalize(str(selector))) in (names := list(map(normalize, header or ()))):
            return names.index(name)
    return int(name) - 1 if name.isdecimal() and 0 < int(name) <= column_count else None


def contains_selectors(header: list[str], selectors: list[str]) -> bool:
    """Whether `selectors` are names, and all of them are in `header`."""
    has_names = not all(map(str.isdecimal, selectors))
    return has_names and all(find_column(header, 0, name) is not None for name in selectors)


def is_row_index(values: list[str]) -> bool:
    is_numeric = all(value.isdecimal() and len(value) < 20 for value in values)
    return is_numeric and all(int(a) < int(b) for a, b in pairwise(values))


def _is_header(cells: list[str], below: list[list[str]], roles: Roles, is_topmost: bool) -> bool:
    named = {role: groups[0][0] for role, groups in match_column_names(cells, roles).items()}
    names = list(map(normalize_column_name, cells))
    below = [row for row in below if row and set(row) != set(cells)]
    indices = [named["relation"]] if "relation" in named else range(len(cells))
    recurs = any(
        row[i : i + 1] == [cells[i]]
        for i in indices
        if cells[i] and i not in (named.get("head"), named.get("tail"))
        for row in below
    )
    if len(set(named.values())) == len(roles.required):
        return max(len(names[i]) for i in named.values()) > 1 or (is_topmost and not recurs)
    if not is_topmost or recurs or any(cell in roles.known_names for cell in cells):
        return False
    numbers = [re.sub(r"(?i)^(?:column|col|v|_c)?[\W_]*", "", cell) for cell in cells if cell]
    if len(numbers) > 1 and numbers in ([str(i + n) for i in range(len(numbers))] for n in (0, 1)):
        return any(not cell.isdecimal() for row in below[:1] for cell in row)
    if any(map(NUMBER.fullmatch, cells)):
        return False
    if len(named) >= max(1, min(2, len(roles.required) - 1)):
        return True
    if "relation" in named and names[named["relation"]] not in _AMBIGUOUS_NAMES:
        return True
    if below and (pair := re.fullmatch(r"([a-z]{3,})[1a] \1[2b]", " ".join(names))):
        return not any(cell.lower().startswith(pair[1]) for row in below for cell in row)
    has_index = (len(cells) > 3 and is_index_name(cells[0])) or (len(cells) == 3 and not cells[0])
    measures = (i for i, name in enumerate(names) if MEASURE_NAME.fullmatch(name))
    has_measure = any(all(NUMBER.fullmatch(r[i]) for r in below if r[i:]) for i in measures)
    return bool(below) and (has_measure or (has_index and is_row_index([r[0] for r in below])))


def find_layout(
    path: Path, sample: list[Record], roles: Roles, options: ReadOptions
) -> tuple[list[str] | None, int, int]:
    """Return the header, the line on which the records start, and their number of columns."""
    lines, rows = [line for line, _ in sample], [[c.strip() for c in cells] for _, cells in sample]
    widths = [len(row) for row in rows if not row[0].startswith("# ")] or [len(rows[0])]
    width = max(widths, key=lambda width: (width > 1, widths.count(width), width))
    # Excel's `sep=;`, and the number of records that OpenKE writes, are neither header nor title.
    has_count = width > 1 and len(rows[0]) == 1 and rows[0][0].isdecimal()
    start = int(has_count or rows[0][0].lower().startswith("sep="))
    selectors, full_rows, index = parse_columns(options.columns), list[int](), None
    value_selectors = [[str(selector)] for selector in options.get_value_selectors().values()]
    for i, row in enumerate(rows[:_MAX_TITLE_ROWS] if options.header is not False else ()):
        is_comment = row[0].startswith("# ") or (row[0] == "#" and len(row) > width)
        if i < start or (is_comment and len(row) != width):
            continue
        below = rows[i + 1 :]
        has_unnamed_index = len(row) > 1 and {len(r) for r in below} == {len(row) + 1}
        if has_unnamed_index and not is_comment and is_row_index([r[0] for r in below]):
            row = rows[i] = ["", *row]  # R writes no name for its index.
        is_topmost = not full_rows and len(row) >= max(width - 1, min(width, len(roles.required)))
        is_named = any(contains_selectors(row, s) for s in (selectors, *value_selectors))
        if is_named or _is_header(row, below, roles, is_topmost):
            index = i
            break
        full_rows += [i] * (len(row) >= width and not is_comment)
        if len(full_rows) > 1:  # One such row may be a title with delimiters, but two are records.
            break
    if index is None and options.header and full_rows and not has_count:
        index = full_rows[0]
    if index is None:
        widths = [len(row) for row in rows[start:] if not row[0].startswith("#")] or [width]
        if roles.free_text:  # Unquoted delimiters split a text, and titles are narrow.
            min_width = len(roles.required) - bool(roles.omissible)
            width = min((count for count in widths if count >= min_width), default=min_width)
            start = next((i for i, row in enumerate(rows) if len(row) >= width), start)
        elif roles.allow_empty or (width == 2 and 3 in widths):
            width = max(width, len(roles.required))
        return None, [*lines, lines[-1] + 1][start], width
    if index > start:
        log.warning("%s: the header is on line %d; skipped the lines above.", path, lines[index])
    return rows[index], [*lines, lines[-1] + 1][index + 1], len(rows[index])


def find_later_headers(
    batch: Batch, header: list[str] | None, columns: dict[str, Any], roles: Roles
) -> dict[int, list[str]]:
    """Find the headers within concatenated files, by row. `columns` holds the text by role."""
    header_names = set(map(normalize_column_name, header or ()))
    all_names = header_names.union(*(group for r in roles.required for group in COLUMN_NAMES[r]))
    alternatives = "|".join("[ _.-]*".join(name[:50]) for name in all_names if name)
    pattern = rf"(?i)^(?:[ _#~]*|.*:)(?:{alternatives})(?:\(.*\))?$"
    candidates = np.ones(len(batch.line_numbers), bool)
    keys = [c for role, c in columns.items() if role in roles.required or roles.select_all]
    for column in sorted(keys, key=lambda column: len(column.dictionary)):
        if candidates.any():
            candidates &= match_values(column, pc.match_substring_regex, pattern)
    headers = {}
    for index in np.flatnonzero(candidates).tolist():
        cells = [str(column[index].as_py() or "").strip("\ufeff ") for column in batch.columns]
        if set(map(normalize_column_name, cells)) != header_names:
            named = match_column_names(cells, roles)
            names = [normalize_column_name(cells[groups[0][0]]) for groups in named.values()]
            if len(set(names)) < len(roles.required) or min(map(len, names)) < 2:
                continue
            if not header and set(names) & set(_AMBIGUOUS_NAMES):
                continue
        headers[index] = cells
    return headers
