"""Write reference.md from the settings, the argument parser and the exported names."""

import argparse
import ast
import dataclasses
import inspect
import itertools
import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import dglke_sub as ks
from dglke_sub.cli.arguments import build_parser
from dglke_sub.settings import ALIGN_FIELDS, DERIVED_SETTINGS, FIELDS

REFERENCE_PATH = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Look up a [setting](#settings), a [command](#commands) or a name of the [Python API](#python-api).
`python docs/generate_reference.py` generates this page from the source."""
SETTINGS_INTRODUCTION = """## Settings

A setting is a keyword of `ks.train`, a key of a config file, and a flag with hyphens:
`batch_size` is `--batch-size`. The [preset](training.md#presets) chooses those that you leave out,
and a run's `run.json` lists its values."""


def format_table(header: Iterable[str], records: Iterable[Iterable[str]]) -> str:
    columns = list(header)
    lines = [columns, ["---"] * len(columns), *records]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def format_allowed_values(field: dataclasses.Field[Any]) -> str:
    if choices := field.metadata["choices"]:
        return ", ".join(f"`{choice}`" for choice in choices)
    if field.type not in (int, float):
        return {bool: "boolean", str: "text"}.get(field.type, "list of names")
    minimum, maximum = field.metadata["range"]
    lower_bound = "> 0" if minimum == math.ulp(0.0) else f"≥ {minimum}"
    return f"{field.type.__name__} {lower_bound}" + f", ≤ {maximum}" * (maximum < 1e18)


def generate_settings() -> Iterator[str]:
    def describe_field(field: dataclasses.Field[Any]) -> list[str]:
        return [f"`{field.name}`", format_allowed_values(field), field.metadata["help"]]

    header = "Setting", "Values", "Meaning"
    yield SETTINGS_INTRODUCTION
    fields = [field for name, field in FIELDS.items() if name not in DERIVED_SETTINGS]
    yield format_table(header, map(describe_field, fields))
    yield "### Settings of `align`"
    records = [[*describe_field(field), f"`{field.default}`"] for field in ALIGN_FIELDS.values()]
    yield format_table([*header, "Default"], records)


def describe_argument(action: argparse.Action) -> tuple[str, str]:
    name = ", ".join(action.option_strings)
    if action.nargs != 0:
        name += f" {action.metavar or action.dest.upper()}" + "..." * (action.nargs == "+")
    notes = [action.help, "required" if action.required and action.option_strings else None]
    if action.default and "default" not in (action.help or ""):
        notes.append(f"default: {action.default}")
    return f"`{name.strip()}`", "; ".join(filter(None, notes)).replace("<", "&lt;")


def generate_commands() -> Iterator[str]:
    # argparse has no public API for listing a parser's arguments.
    parsers = build_parser()._subparsers._group_actions[0].choices
    arguments, settings = {}, {}
    for command, parser in parsers.items():
        fields = ALIGN_FIELDS if command == "align" else FIELDS
        actions = [action for action in parser._actions if action.dest != "help"]
        arguments[command] = [describe_argument(a) for a in actions if a.dest not in fields]
        settings[command] = [f"`{action.dest}`" for action in actions if action.dest in fields]
    shared = {}
    for record in dict.fromkeys(record for records in arguments.values() for record in records):
        commands = [command for command in parsers if record in arguments[command]]
        if len(commands) > 3:
            shared[record] = "all" if len(commands) == len(parsers) else ", ".join(commands)
    yield "## Commands"
    records = [[*record, commands] for record, commands in shared.items()]
    yield format_table(("Shared argument", "Meaning", "Commands"), records)
    for command, parser in parsers.items():
        yield f"### `dglke-sub {command}`"
        yield parser.description
        if records := [record for record in arguments[command] if record not in shared]:
            yield format_table(("Argument", "Meaning"), records)
        if command == "align":
            yield "It takes [its own settings](#settings-of-align)."
        elif len(settings[command]) == len(FIELDS) - len(DERIVED_SETTINGS):
            yield "It takes all [settings](#settings)."
        elif settings[command]:
            yield f"[Settings](#settings): {', '.join(settings[command])}."


def format_signature(function: Any) -> str:
    """Omit annotations, and the object addresses that make a default's repr vary."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return re.sub(r"=<.*?>", "=...", str(inspect.Signature(parameters)))


def format_docstring(docstring: str | None) -> str:
    """Turn the indented entries of `Args:` and similar sections into Markdown lists."""
    text = inspect.cleandoc(docstring or "")
    text = re.sub(r"(?m)^    (\*{0,2}\w+(?:, \w+)*): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {8}(?=\S)", "  ", text)


def find_attribute_docstrings(cls: type) -> dict[str, str | None]:
    """Return each annotated or documented attribute's docstring, which Python discards."""
    statements = ast.parse(inspect.getsource(cls)).body[0].body
    docstrings = {}
    for statement, following in itertools.pairwise([*statements, None]):
        is_documented = isinstance(following, ast.Expr)
        if isinstance(statement, ast.AnnAssign):
            docstrings[statement.target.id] = following.value.value if is_documented else None
        elif isinstance(statement, ast.Assign) and is_documented:
            docstrings[statement.targets[0].id] = following.value.value
    return docstrings


def generate_class(name: str, cls: type) -> Iterator[str]:
    yield f"### `ks.{name}`"
    if cls is ks.Settings:
        yield f"{format_docstring(cls.__doc__)} Its fields are the [settings](#settings)."
        return
    if inspect.isfunction(vars(cls).get("__init__")) and Protocol not in cls.__bases__:
        yield f"`{name}{format_signature(cls.__init__)}`"
    yield format_docstring(cls.__doc__)
    if issubclass(cls, ks.Model) and cls is not ks.Model:
        return  # Its members implement those of Model.
    docstrings = find_attribute_docstrings(cls)
    for member_name, member in vars(cls).items():
        if isinstance(member, property | cached_property):
            docstrings[member_name] = member.__doc__
        elif inspect.isroutine(member) and not member_name.startswith("_"):
            method = getattr(cls, member_name)
            docstrings[member_name + format_signature(method)] = method.__doc__
    entries = []
    for member_name, docstring in docstrings.items():
        if not member_name.startswith("_"):
            description = textwrap.indent(format_docstring(docstring), "  ").lstrip()
            entries.append(f"- **`{member_name}`** {description}".rstrip())
    yield "\n".join(entries)


def generate_python_api() -> Iterator[str]:
    yield "## Python API"
    exports = {name: getattr(ks, name) for name in sorted(ks.__all__, key=str.lower)}
    functions = {name: value for name, value in exports.items() if inspect.isfunction(value)}
    classes = {name: value for name, value in exports.items() if inspect.isclass(value)}
    constants = ", ".join(f"`ks.{name}`" for name in exports if name not in functions | classes)
    yield f"After `import dglke_sub as ks`. The [constants](extending.md#a-model) are {constants}."
    for name, function in functions.items():
        yield f"### `ks.{name}`"
        yield f"`{name}{format_signature(function)}`"
        yield format_docstring(function.__doc__)
    for name, cls in classes.items():
        yield from generate_class(name, cls)


def generate_reference() -> str:
    blocks = INTRODUCTION, *generate_settings(), *generate_commands(), *generate_python_api()
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8")
