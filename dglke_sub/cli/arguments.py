"""The parser of all commands."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import NoReturn

from .. import __version__
from .commands import alignment, audit, data, evaluate, experiments, interchange, predict, train
from .flags import get_flags
from .options import CommandResult

_COMMAND_MODULES = train, evaluate, predict, audit, data, interchange, experiments, alignment


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def build_parser() -> ArgumentParser:
    parser = _Parser("dglke-sub", description="Predict the missing links of a knowledge graph.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, handler: Callable[[Namespace], CommandResult], text: str
    ) -> ArgumentParser:
        command = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.set_defaults(handler=handler)
        add = command.add_argument
        add("--json", action="store_true", help="print the result as one JSON value")
        plugin_help = "first run this file, which defines models, losses or weightings"
        add("--plugin", metavar="FILE.py", action="append", default=[], help=plugin_help)
        return command

    for module in _COMMAND_MODULES:
        module.add_commands(add_command)
    train_flags = get_flags(subparsers.choices["train"])
    for command in subparsers.choices.values():  # A message of any command may advise how to train.
        command.set_defaults(flags=get_flags(command) | train_flags)
    return parser
