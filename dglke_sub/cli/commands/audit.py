"""The command `audit`."""

from argparse import Namespace

import dglke_sub as ks

from ..formatting import format_table
from ..options import AddCommand, CommandResult

_NUM_LISTED_EDGES = 20


def add_commands(add_command: AddCommand) -> None:
    parser = add_command("audit", run_audit, "List the training edges with the least support.")
    add = parser.add_argument
    add("run", metavar="RUN", help="a run's directory")
    k_help = f"the number of edges (default {_NUM_LISTED_EDGES}; all for --out)"
    add("-k", type=int, metavar="N", help=k_help)
    add("--out", metavar="FILE", help="write the edges as .csv, .tsv or .parquet")
    add("--relations", metavar="NAME", nargs="+", action="extend", help="list only these")
    add("--threads", type=int, default=0, metavar="N", help="CPU threads (default: all)")


def run_audit(args: Namespace) -> CommandResult:
    k = _NUM_LISTED_EDGES if args.k is None and args.out is None else args.k
    edges = ks.audit(args.run, k, args.out, relations=args.relations or (), threads=args.threads)
    is_preview = args.out and not (args.json and args.k)
    rows = (edges[:_NUM_LISTED_EDGES] if is_preview else edges).to_dicts()
    if not rows:
        return rows, "Those relations have no training edges."
    text = format_table(list(rows[0]), (list(row.values()) for row in rows))
    if args.out:
        text += f"\n\nWrote {len(edges):,} edges to {args.out}."
    return rows, text
