"""benchmarks/interface.py leaves out no command and no public function."""

import importlib
import inspect
from pathlib import Path

import dglke_sub as ks
from dglke_sub.cli.arguments import build_parser


def test_benchmark_has_every_command_and_function(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    interface, parser = importlib.import_module("interface"), build_parser()
    commands = [line.split() for line in interface.COMMANDS.strip().splitlines()]
    assert {words[0] for words in commands} == set(parser._subparsers._group_actions[0].choices)
    for words in commands:
        parser.parse_args(words)
    functions = [name for name in ks.__all__ if inspect.isfunction(getattr(ks, name))]
    assert [name for name in functions if f"ks.{name}(" not in interface.STATEMENTS] == []
