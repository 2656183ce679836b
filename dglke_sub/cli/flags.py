"""Shows the parameters that a library message names in backticks as command-line flags."""

import ast
import re
import shlex
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

_PARAMETER = re.compile(r"`(\w+)(?:=([^`]+))?`")


def get_flags(parser: ArgumentParser) -> set[str]:
    return {flag for action in parser._actions for flag in action.option_strings}


def replace_parameters(message: str, flags: set[str]) -> str:
    """Rewrite `name` as --name and `name=value` as --name value, if --name is in `flags`."""

    def format_flag(match: re.Match[str]) -> str:
        name = match[1].replace("_", "-")
        value: Any = match[2]
        with suppress(ValueError, SyntaxError):  # A placeholder such as N is not a literal.
            value = ast.literal_eval(value)
        flag = f"--no-{name}" if value is False else f"-{name}" if len(name) == 1 else f"--{name}"
        if flag not in flags:
            return match[0]
        if match[2] is None or isinstance(value, bool):
            return flag
        values = value if isinstance(value, list | tuple) else [value]
        separator = "," if name == "columns" else " "
        return f"{flag} {separator.join(shlex.quote(str(item)) for item in values)}"

    return _PARAMETER.sub(format_flag, message)
