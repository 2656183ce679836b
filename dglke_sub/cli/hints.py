"""Suggested commands that run as printed."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..graph.knowledge_graph import KnowledgeGraph

_PROGRAM = "dglke-sub"


def _get_program_words() -> list[str]:
    """How to start this installation again. Its environment need not be activated."""
    script = Path(sys.argv[0])
    if script.parts[-2:] == ("dglke_sub", "__main__.py"):
        return [sys.executable, "-m", "dglke_sub"]
    if script.stem != _PROGRAM:
        return [_PROGRAM]
    # `uv run` extends PATH for this process only.
    on_path = "UV_RUN_RECURSION_DEPTH" not in os.environ and shutil.which(_PROGRAM)
    is_same_script = on_path and Path(on_path).resolve().parent == script.resolve().parent
    return [_PROGRAM if is_same_script else sys.argv[0]]


def format_command(*words: str) -> str:
    """A shell command line that runs this program with the arguments `words`."""
    return shlex.join([*_get_program_words(), *words])


def _format_option(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def suggest_next_command(kg: "KnowledgeGraph", run_directory: str, plugins: list[str]) -> str:
    """After training: evaluate held-out triples, or predict for a training triple's query."""
    if run_directory.startswith("-"):
        run_directory = os.path.join(os.curdir, run_directory)
    run_words = run_directory, *(w for path in plugins for w in _format_option("--plugin", path))
    if len(kg.test):
        return format_command("evaluate", *run_words)
    for head_id, relation_id, _ in kg.train:
        head, relation = kg.entities[head_id], kg.relations[relation_id]
        if (head + relation).isprintable():
            options = *_format_option("--head", head), *_format_option("--relation", relation)
            return format_command("predict", *run_words, *options)
    return format_command("evaluate", *run_words, "--split", "train")
