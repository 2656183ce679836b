"""The flags that several commands share, and their values."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from dataclasses import Field
from typing import Any

import dglke_sub as ks

from ..settings import DERIVED_SETTINGS, FIELDS, AlignSettings

CommandResult = tuple[Any, str]
"""A command's result twice: as a JSON value and as text."""
AddCommand = Callable[[str, Callable[[Namespace], CommandResult], str], ArgumentParser]
"""Takes a command's name, function and description, and returns its parser."""

READING_OPTIONS = (
    "columns",
    "types",
    "encoding",
    "delimiter",
    "header",
    "edge_weight",
    "time_column",
)
TEXT_OPTIONS = ("entity_text", "encoder", "text_encoding", "text_delimiter")
_DATA_HELP = "a directory of splits, one file, or WN18RR, FB15k-237, YAGO3-10, CoDEx-S, -M or -L"


def add_data_options(parser: ArgumentParser, nargs: Any = None) -> None:
    parser.add_argument("data", metavar="DATA", nargs=nargs, help=_DATA_HELP)
    add_read_options(parser)


def add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's directory")
    parser.add_argument("--device", default="auto", help=FIELDS["device"].metadata["help"])


def add_split_option(parser: ArgumentParser) -> None:
    parser.add_argument("--split", default="test", metavar="{train,valid,test}")


def add_read_options(parser: ArgumentParser, reads_graph: bool = True) -> None:
    add = parser.add_argument_group("reading the data").add_argument
    columns = "HEAD[,RELATION],TAIL[,HEAD_TYPE,TAIL_TYPE] by name or position, or an order like htr"
    add("--columns", "--format", help=columns)
    add("--header", action=BooleanOptionalAction, help="whether there is a header row")
    if reads_graph:
        add("--edge-weight", metavar="COLUMN", help="multiplies each triple's subsampling weights")
        add("--time-column", metavar="COLUMN", help="dates or numbers; the latest are held out")
        add("--types", help="a file of names and types, a prefix's separator such as ::, or none")
    add("--encoding", help="of text files (default utf-8)")
    add("--delimiter", help="one character, tab or space (default: detected)")


def add_text_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("texts of entities, for the second stage").add_argument
    add("--entity-text", metavar="FILE", help="a name, a tab and a text on each line")
    add("--encoder", metavar="NAME", help=f"a Hugging Face model (default {AlignSettings.encoder})")
    for name in ("encoding", "delimiter"):
        add(f"--text-{name}", metavar="TEXT", help=f"the {name} of the file of texts")


def add_setting_options(parser: ArgumentParser, names: Iterable[str]) -> None:
    group = parser.add_argument_group("settings (the preset chooses those left out)")
    group.add_argument(
        "--config", metavar="FILE", help="TOML or JSON settings; flags override them"
    )
    add_field_options(group, (FIELDS[name] for name in names if name not in DERIVED_SETTINGS))


def add_field_options(group: Any, settings: Iterable[Field[Any]]) -> None:
    for setting in settings:
        options: dict[str, Any] = {"metavar": "NAME", "nargs": "+", "action": "extend"}
        if choices := setting.metadata["choices"]:
            options = {"metavar": "{" + ",".join(choices) + "}"}
        elif setting.type is bool:
            options = {"action": BooleanOptionalAction}
        elif setting.type in (int, float, str):
            options = {"type": setting.type, "metavar": "NAME" if setting.type is str else "N"}
        flag = "--" + setting.name.replace("_", "-")
        group.add_argument(flag, help=setting.metadata["help"], **options)


def get_overrides(args: Namespace, names: Any) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def load_graph(args: Namespace) -> "ks.KnowledgeGraph":
    return ks.load(args.data, **get_overrides(args, READING_OPTIONS))
