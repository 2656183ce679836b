"""Columns of dates, timestamps or numbers as times."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .roles import normalize_column_name

DECIMAL_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTH_NUMBERS = {
    n: str(i + 1) for i, name in enumerate(_MONTH_NAMES.split()) for n in (name, name[:3])
}
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0[1-9]|1[0-2])", r"(?:19|20)\d\d"
_COMPACT_DATE = rf"^({_YEAR})({_MONTH})([0-3]\d)$"
_COMPACT_YEAR_LAST = rf"^(?:{_DAY}{_MONTH}|(?:0?[1-9]|1[0-2])[0-3]\d){_YEAR}$"
_CLOCK = (
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?"
    r"(?P<half>am|pm)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_DATE = (
    r"^(?P<first>\d{1,4}|[a-z]{3,9})[-/. ](?P<middle>\d\d?|[a-z]{3,9})"
    rf"(?:(?:, |[-/. ])(?P<last>\d{{1,4}}))?{_CLOCK}$"
)
_TIME_NAME = re.compile(
    r"(event|start|end|pub|publication|created?|unix)?(date|time|datetime|year|day|hour)s?"
    r"|.*timestamp|ts|when|month|week|(created|updated|occurred)(at|on)"
)
_DATE_VALUE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T ]\d.*)?")

CreateError = Callable[[int, str], InputError]


def is_time_column(name: str, sample: list[str]) -> bool:
    """Whether a column's name or its first values suggest times."""
    if not (values := [value for value in sample if value]):
        return False
    has_time_name = _TIME_NAME.fullmatch(normalize_column_name(name)) and re.search(
        r"\d", values[0]
    )
    return bool(has_time_name) or all(map(_DATE_VALUE.fullmatch, values))


def format_times(column: Any) -> Any:
    """Convert an Arrow array whose type `encode_as_text` would refuse or localise."""
    if isinstance(column, pa.ExtensionArray):  # pandas' Period
        return column.storage
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp(column.type.unit))
    if pa.types.is_duration(column.type):
        return column.cast(pa.int64())
    return column.cast(pa.string()) if pa.types.is_floating(column.type) else column


def _match_pattern(texts: Any, pattern: str) -> Any:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _convert_numbers(texts: Any) -> Any:
    """Return 0 for an empty text, a month's number for its name, and NaN for another word."""
    names, numbers = pa.array(["", *_MONTH_NUMBERS]), pa.array(["0", *_MONTH_NUMBERS.values()])
    texts = pc.coalesce(numbers.take(pc.index_in(texts, names)), texts)
    texts = pc.if_else(pc.match_substring_regex(texts, DECIMAL_NUMBER), texts, "nan")
    return np.array(texts.cast(pa.float64()))


class TimeParser:
    """Parses the tables of one graph. The first fixes the kind of time and the day's position."""

    def __init__(self) -> None:
        self.has_dates: bool | None = None
        self.is_day_first: bool | None = None

    def parse_column(self, column: Any, is_used: Any, create_error: CreateError) -> Any:
        """Convert a column of text to timestamps or float64. Only rows in `is_used` are read."""
        rows = np.flatnonzero(is_used)
        encoded = column.cast(pa.string()).take(rows).combine_chunks().dictionary_encode()
        texts, indices = encoded.dictionary, encoded.indices.to_numpy()

        def refuse_values(is_invalid: Any, problem: str) -> None:
            for index in np.flatnonzero(is_invalid[indices])[:1]:
                value = texts[indices[index]].as_py()
                raise create_error(rows[index], f"`time_column` holds {value!r}, {problem}")

        times = np.zeros(len(is_used))
        if len(rows):
            times[rows] = self._parse_values(pc.utf8_lower(texts), refuse_values)[indices]
        return pa.array((times * 1e6).round().astype("datetime64[us]") if self.has_dates else times)

    def _parse_values(self, texts: Any, refuse_values: Callable[[Any, str], None]) -> Any:
        refuse_values(_match_pattern(texts, "^$"), "but each event needs a time")
        if self.has_dates is not False and _match_pattern(texts, _COMPACT_DATE).all():
            texts = pc.replace_substring_regex(texts, _COMPACT_DATE, r"\1-\2-\3")
        is_number = _match_pattern(texts, DECIMAL_NUMBER)
        if self.has_dates is None:
            self.has_dates = not is_number[0]
        advice = "but the first time is a " + ("date" if self.has_dates else "number")
        refuse_values(is_number == self.has_dates, advice)
        if self.has_dates:
            return self._parse_dates(texts, refuse_values)
        if (is_date := _match_pattern(texts, _COMPACT_YEAR_LAST)).all():
            refuse_values(is_date, "which may be a date with its year last; write it as 2014-12-31")
        refuse_values(~np.isfinite(numbers := _convert_numbers(texts)), "which is not finite")
        return numbers

    def _parse_dates(self, texts: Any, refuse_values: Callable[[Any, str], None]) -> Any:
        """Return seconds since 1970. A time without an offset is taken as UTC."""
        problem = "which is no number and no date such as 2014-12-31 or 2014-12-31T23:59:00Z"
        refuse_values(~_match_pattern(texts, _DATE), problem)
        parts = pc.extract_regex(texts, _DATE)

        def match_part(name: str, pattern: str) -> Any:
            return _match_pattern(parts.field(name), pattern)

        names = "first", "middle", "last", "hour", "minute", "second", "zone_hour", "zone_minute"
        first, middle, last, hour, minute, second, zone_hour, zone_minute = (
            _convert_numbers(parts.field(name)) for name in names
        )
        refuse_values(np.isnan(first + middle), problem)
        is_year_first = match_part("first", r"^\d{4}$")
        refuse_values(
            ~is_year_first & ~match_part("last", r"\d{4}"), "whose year needs four digits"
        )
        is_day_first = match_part("middle", "[a-z]")
        is_numeric = ~(is_year_first | is_day_first | match_part("first", "[a-z]"))
        if (
            self.is_day_first is None
            and (is_known := is_numeric & (np.fmax(first, middle) > 12)).any()
        ):
            self.is_day_first = bool(first[is_known][0] > 12)
        if self.is_day_first is None:
            ambiguity = "and no date shows whether the day or the month is first; write 2014-12-31"
            refuse_values(is_numeric & (first != middle), ambiguity)
        is_day_first |= is_numeric & bool(self.is_day_first)

        year = np.where(is_year_first, first, last)
        month = np.where(is_year_first | is_day_first, middle, first)
        day = np.where(is_day_first, first, middle)
        day = np.where(is_year_first, last + match_part("last", "^$"), day)
        order = "the day" if self.is_day_first else "the month"
        refuse_values(is_numeric & (month > 12), f"but other dates have {order} first")
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1).astype(np.int64)
        is_valid = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
        refuse_values(
            ~is_valid | (hour > 24) | (minute > 59) | (second >= 61), "which does not exist"
        )
        hour = np.where(match_part("half", "m"), hour % 12 + 12 * match_part("half", "p"), hour)
        offset = np.where(match_part("sign", "-"), -1, 1) * (60 * zone_hour + zone_minute)
        return ((24 * days.astype(np.int64) + hour) * 60 + minute - offset) * 60 + second
