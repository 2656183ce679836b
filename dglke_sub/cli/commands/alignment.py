"""The commands `align` and `match`."""

import time
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import dglke_sub as ks

from ...errors import InputError
from ...settings import ALIGN_FIELDS, FIELDS
from ..formatting import format_predictions, format_table, tabulate_rows
from ..hints import format_command
from ..options import (
    AddCommand,
    CommandResult,
    add_data_options,
    add_field_options,
    get_overrides,
    load_graph,
)


def add_commands(add_command: AddCommand) -> None:
    parser = add_command(
        "align", run_align, "Train a text encoder, on the graph's topology, to match relations."
    )
    add_data_options(parser, "?")
    add = parser.add_argument
    add("--entity-text", metavar="FILE", help="a name, a tab and a text on each line")
    edge_text_help = "rows of head, relation, tail and sentence, or FewRel's JSON; needs no DATA"
    add("--edge-text", metavar="FILE", help=edge_text_help)
    add("--out", metavar="DIR", required=True, help="a new directory for the aligner")
    for name in ("encoding", "delimiter"):
        add(f"--text-{name}", metavar="TEXT", help=f"--{name} for the file of texts")
    add_field_options(parser.add_argument_group("settings"), ALIGN_FIELDS.values())

    parser = add_command(
        "match", run_match, "Find the relation between two texts, and the most similar edges."
    )
    add = parser.add_argument
    add("aligner", metavar="ALIGNER", help="the directory that align wrote")
    for part in ("head", "tail"):
        add(f"--{part}", metavar="TEXT", help=f"the {part}'s text")
    add("--sentence", metavar="TEXT", help="with <e1>head</e1> and <e2>tail</e2>")
    add("-k", type=int, default=5, metavar="N", help="relations, and edges, to list (default 5)")
    add("--encoder", metavar="NAME", help="the encoder's new path, if it has moved")
    add_field_options(parser, [FIELDS["device"]])


def run_align(args: Namespace) -> CommandResult:
    start_time = time.monotonic()
    if args.data is None and args.edge_text is None:
        raise InputError("give DATA with --entity-text, or --edge-text")
    aligner = ks.align(
        None if args.data in (None, args.edge_text) else load_graph(args),
        **get_overrides(args, ("entity_text", "edge_text", "text_encoding", "text_delimiter")),
        **get_overrides(args, ("out", *ALIGN_FIELDS)),
    )
    result = {"aligner": args.out, **aligner.result, "seconds": time.monotonic() - start_time}
    result["settings"] = asdict(aligner.settings)
    hint = format_command("match", "--help")
    return result, f"{_format_alignment(result)}\nNext: {hint}"


def run_match(args: Namespace) -> CommandResult:
    aligner = ks.load_aligner(args.aligner, **get_overrides(args, ("device", "encoder")))
    query = get_overrides(args, ("head", "tail", "sentence", "k"))
    relations, text = tabulate_rows(("relation", "share"), aligner.relations(**query))
    edges = aligner.similar_edges(**query)
    result = {"relations": relations, "edges": [edge._asdict() for edge in edges]}
    return result, f"{text}\n\n{format_predictions(edges)}"


def _format_alignment(result: Mapping[str, Any]) -> str:
    kept = f"step {result['best_step']:,}" if result["best_step"] else "the untrained state"
    text = f"Aligned with the {result['settings']['view']} view, and kept {kept}."
    if not result["episodes"]:
        return f"{text}\nThere is no accuracy: that needs held-out edges of several relations."
    labels = {
        "accuracy_before": "text, before",
        "accuracy_after": "text, after",
        "topology": "topology",
        "combined": "text before, with topology",
    }
    rows = ((label, result[key]) for key, label in labels.items() if result[key] is not None)
    return f"{text}\n" + format_table(("similarity", f"{result['ways']}-way 1-shot accuracy"), rows)
