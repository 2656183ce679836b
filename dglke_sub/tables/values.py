"""Python values as names. This module imports no Arrow, so that prediction starts quickly."""

import re
from typing import Any

_NUMBER = r"[-+](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
FORMULA = re.compile(rf"(?!{_NUMBER}\Z)['\s]*[-+=@].", re.DOTALL)
"""A formula's first character with more after it, unless the name is a plain number. It also
matches after apostrophes, so that escaping cannot give two names one spelling."""


def format_name(value: Any) -> str:
    """Return "" for None, NaN and pandas' NA, and "7" for the float 7.0."""
    if hasattr(value, "item"):
        value = value.item()
    if value is None or type(value).__name__ == "NAType" or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_delimited` puts before a name that matches `FORMULA`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell
