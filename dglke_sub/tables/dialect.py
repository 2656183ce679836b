"""The only detection of a text file's delimiter and quoting."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .roles import ReadOptions, Roles, match_column_names

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_QUOTING_SAMPLE_CHARACTERS = 1 << 20


def detect_delimiter(path: Path, lines: list[str], roles: Roles, options: ReadOptions) -> str:
    """`lines` are the first lines of the file that are not blank."""
    if options.delimiter:
        delimiter = _DELIMITER_NAMES.get(options.delimiter, options.delimiter)
        if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
            problem = f"must be one character, 'tab' or 'space', not {delimiter!r}"
            raise InputError(f"`{options.prefix}delimiter` {problem}")
        return delimiter
    lines = [line[:10_000] for line in lines if not re.match(r"# |\d+$", line)] or lines
    min_width = len(roles.required) - (roles.free_text and bool(roles.omissible))

    def is_in_most_lines(delimiter: str) -> bool:
        return 2 * sum(delimiter in line.strip() for line in lines) > len(lines)

    def compute_fit(delimiter: str) -> tuple[bool, int, int]:
        """Whether it reveals a header, the known names it sets apart, the equally wide rows."""
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines]
        has_header = any(len(match_column_names(row, roles)) > 1 for row in rows[:20])
        known_count = sum(cell in roles.known_names for row in rows if row[1:] for cell in row)
        widths = Counter(len(row) for row in rows if len(row) >= min_width)
        return has_header, known_count, max(widths.values(), default=0)

    if is_in_most_lines("\t") or len(roles.required) == 1:
        return "\t"
    fits = {delimiter: compute_fit(delimiter) for delimiter in "\t,;|"}
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if not any(fits[best][:2]) and 2 * fits[best][2] < len(lines):
        best, second = next(filter(is_in_most_lines, ",;| "), best), " "
        is_ambiguous = best in ",;|" and compute_fit(" ")[2] == len(lines) > 1
    else:
        is_ambiguous = fits[best] == fits[second] and best != "\t"
    if is_ambiguous:
        problem = f"both {best!r} and {second!r} could separate the columns"
        raise InputError(f"{path}: {problem}; pass `{options.prefix}delimiter`")
    return best


def has_regular_quotes(text: str, delimiter: str, multiline: bool) -> bool:
    """Whether each quote in `text` encloses a whole cell or is doubled within one."""
    separator, excluded = rf"\x{ord(delimiter):02x}", "" if multiline else r"\n"
    pattern = rf'^(?:(?:"(?:[^"{excluded}]|"")*"|[^"\n{separator}]*)[\n{separator}])*$'
    return bool(pc.match_substring_regex(pa.scalar(text.encode()), pattern).as_py())


def normalize_escapes(text: str, delimiter: str) -> str:
    """Double the quotes that Spark and R escape with a backslash, if only that makes them CSV."""
    if '\\"' not in text or has_regular_quotes(text, delimiter, multiline=True):
        return text
    doubled = re.sub(r'\\(["\\])', lambda match: match[1].replace('"', '""'), text)
    return doubled if has_regular_quotes(doubled, delimiter, multiline=True) else text


def detect_quoting(text: str, delimiter: str, known_names: Collection[str]) -> bool:
    """Whether the quotes in `text` are CSV syntax, and not part of names.

    Between tabs they are syntax only if a program added them: it quotes every text, or just the
    cells with a quote, a delimiter or a line break. `"Weird_Al"_Yankovic` follows neither pattern.
    """
    if delimiter != "\t":
        return True
    if not has_regular_quotes(text, delimiter, multiline=True):
        return False
    start = text.rfind("\n", 0, max(0, text.index('"') - _QUOTING_SAMPLE_CHARACTERS // 2)) + 1
    lines = text[start : start + _QUOTING_SAMPLE_CHARACTERS].split("\n")[:-1]
    sample = "\n".join(line for line in lines if "\t" in line or '"' in line)  # without titles
    cells = set(re.findall(r'(?:"[^"]*")+|[^"\t\n]+', sample))
    quoted = {cell for cell in cells if cell.startswith('"')}
    contents, unquoted = {cell[1:-1] for cell in quoted}, cells - quoted
    if any(cell in known_names for cell in quoted):
        return False
    if any(cell in known_names for cell in contents):
        return True
    return not contents & unquoted and (
        all(re.search(r'[",;\t\n]', cell) for cell in contents)
        or all(re.fullmatch(r"(?i)[\d.e+-]+|true|false|na", cell) for cell in unquoted)
    )
