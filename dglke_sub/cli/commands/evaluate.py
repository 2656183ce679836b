"""The command `evaluate`."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import dglke_sub as ks

from ..formatting import format_metrics, format_table
from ..options import (
    AddCommand,
    CommandResult,
    add_read_options,
    add_run_options,
    add_split_option,
    get_overrides,
)

_KEYWORDS = ("relations", "test", "graph", "false_triples", "ranks")
_READING_OPTIONS = ("columns", "types", "encoding", "delimiter", "header", "time_column")
_REFERENCE_LABELS = {"embedding": "embedding alone", "baseline": "counting baseline"}
_EARLIER_FIT_NOTE = "Metrics of the earlier fit; the final model was also trained on these triples."


def add_commands(add_command: AddCommand) -> None:
    parser = add_command(
        "evaluate", run_evaluate, "Rank held-out triples and report filtered metrics."
    )
    add_run_options(parser)
    add_split_option(parser)
    add = parser.add_argument
    add("--relations", metavar="NAME", nargs="+", action="extend", help="evaluate only these")
    add("--test", metavar="FILE", help="evaluate these triples instead of the test split")
    add("--graph", metavar="FILE", help="rank in this graph, which has the run's relations")
    add("--types", help="the node types of --graph, as for train")
    add("--time-column", metavar="COLUMN", help="of --test and --graph, for a run on events")
    false_help = "a file, or a directory with valid and test; adds AUROC, AUPRC and accuracy"
    add("--false-triples", metavar="PATH", help=false_help)
    add("--ranks", metavar="FILE", help="write each query's rank as .csv, .tsv or .parquet")
    add("--no-baseline", action="store_true", help="do not rank with counting rules too")
    add_read_options(parser, reads_graph=False)


def run_evaluate(args: Namespace) -> CommandResult:
    run = ks.load_run(args.run, args.device)
    keywords = get_overrides(args, (*_KEYWORDS, *_READING_OPTIONS))
    result = run.evaluate(args.split, baseline=not args.no_baseline, **keywords).to_dict()
    text = _format_evaluation(args.split.lower(), result)
    if args.ranks:
        text += f"\n\nWrote the ranks of {result['queries']:,} queries to {args.ranks}."
    return result, text


def _format_classification(rows: Mapping[str, Mapping[str, Any]]) -> str:
    columns, result = ("auroc", "auprc", "accuracy"), next(iter(rows.values()))
    records = ([name, *(row[column] for column in columns)] for name, row in rows.items())
    return (
        f"{format_table(('true or false', *columns), records)}\n"
        f"{result['true_triples']:,} true and {result['false_triples']:,} false triples, "
        f"with thresholds from {result['thresholds']}."
    )


def _format_evaluation(split: str, result: Mapping[str, Any]) -> str:
    overall = {split: result}
    overall |= {f"{split}, {v}": result[k] for k, v in _REFERENCE_LABELS.items() if k in result}
    breakdowns = {
        "events": {
            novelty + name.removeprefix(split): metrics["by_novelty"][novelty]
            for novelty in result.get("by_novelty", ())
            for name, metrics in overall.items()
        },
        "side predicted": result["by_side"],
        "answers in training": result["by_frequency"],
        "relation": result["by_relation"],
    }
    parts = [_EARLIER_FIT_NOTE] if result.get("is_earlier_fit") else []
    parts += [format_metrics("split", overall)]
    parts += [_format_classification(overall)] if "auroc" in result else []
    parts += [format_metrics(title, rows) for title, rows in breakdowns.items() if rows]
    return "\n\n".join(parts)
