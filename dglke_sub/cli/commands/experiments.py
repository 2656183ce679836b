"""The commands over several runs: `tune`, `compare` and `report`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import dglke_sub as ks

from ...settings import FIELDS
from ..formatting import format_table
from ..options import (
    AddCommand,
    CommandResult,
    add_data_options,
    add_setting_options,
    add_split_option,
    get_overrides,
    load_graph,
)


def add_commands(add_command: AddCommand) -> None:
    parser = add_command("tune", run_tune, "Choose the subsampling on validation MRR.")
    add_data_options(parser)
    add = parser.add_argument
    add("--out", metavar="DIR", required=True, help="the study; an existing one is resumed")
    add("--minutes", type=float, help="search for this long instead of the paper's selection")
    add("--storage", metavar="URL", help="an Optuna storage that several machines share")
    add("--no-prune", action="store_true", help="train every trial to the end")
    add_setting_options(parser, FIELDS)

    parser = add_command("compare", run_compare, "Test whether runs differ from the first.")
    add_split_option(parser)
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="*", help="a run, or a directory of runs that differ in seed")
    group_help = "runs that differ in seed, or their directory; repeat it, after any RUN"
    add("--group", metavar="RUN", nargs="+", action="append", default=[], help=group_help)

    parser = add_command("report", run_report, "Write one HTML page about runs or a study.")
    add_split_option(parser)
    parser.add_argument("runs", metavar="RUN_OR_STUDY", nargs="+")
    parser.add_argument("--out", metavar="FILE.html", default="report.html")


def run_tune(args: Namespace) -> CommandResult:
    overrides = get_overrides(args, ("minutes", "storage", "config", *FIELDS))
    result = ks.tune(load_graph(args), args.out, prune=not args.no_prune, **overrides)
    return result, _format_study(result)


def run_compare(args: Namespace) -> CommandResult:
    rows = ks.compare([*args.runs, *args.group], args.split)
    return rows, _format_comparison(rows)


def run_report(args: Namespace) -> CommandResult:
    run_count = ks.write_report(args.runs, args.out, args.split)
    return {
        "file": args.out,
        "runs": run_count,
    }, f"Wrote a report on {run_count} runs to {args.out}."


def _format_study(result: Mapping[str, Any]) -> str:
    def format_settings(settings: Mapping[str, Any]) -> str:
        return " ".join(f"{name}={value}" for name, value in settings.items())

    rows = []
    for trial in result["trials"]:
        mrr = f"{trial['mrr']:.4f}" if trial["mrr"] else ""
        rows.append((trial["number"], trial["state"], mrr, format_settings(trial["settings"])))
    return (
        f"{format_table(('trial', 'state', 'valid MRR', 'settings'), rows)}\n\n"
        f"Best: trial {result['best']['number']}, {format_settings(result['best']['settings'])}.\n"
        f"Its run is {result['run']}, and `train --config` takes {result['config']}."
    )


def _format_comparison(records: Sequence[Mapping[str, Any]]) -> str:
    header, parts = ("metric", "first", "this", "difference", "95% from", "to"), []
    for record in records:
        rows = (
            (name, metric["baseline"], metric["value"], metric["difference"], *metric["interval"])
            for name, metric in record["metrics"].items()
        )
        run, baseline = (
            f"{record[name]} (subsampling {record[key]})" if record[key] else record[name]
            for name, key in (("run", "subsampling"), ("baseline", "baseline_subsampling"))
        )
        settings = record["settings"].items()
        changes = [f"{name}={v['value']!r} (first: {v['baseline']!r})" for name, v in settings]
        coverage = (
            f"The intervals cover the choice of triples and of seeds ({record['seeds']} against "
            f"{record['baseline_seeds']})."
        )
        if record["wilcoxon_p"] is not None:
            coverage = (
                f"Wilcoxon signed-rank test on reciprocal ranks: p = {record['wilcoxon_p']:.2g}\n"
                "Both cover the choice of triples only; to cover seeds too, pass each --group."
            )
        if names := record.get("earlier_fits"):
            coverage += f"\nThe figures of {' and '.join(names)} are of the fit before --refit."
        parts.append(
            f"{run} against {baseline}, on {record['queries']:,} queries\n"
            f"Settings that differ: {', '.join(changes) or 'none'}\n"
            f"{format_table(header, rows)}\n{coverage}"
        )
    return "\n\n".join(parts)
