"""The commands `import` and `export`."""

from argparse import Namespace

import dglke_sub as ks

from ..options import (
    READING_OPTIONS,
    AddCommand,
    CommandResult,
    add_read_options,
    add_run_options,
    get_overrides,
)


def add_commands(add_command: AddCommand) -> None:
    parser = add_command(
        "import", run_import, "Make a run of a model trained by the paper's code or DGL-KE."
    )
    add = parser.add_argument
    add("source_directory", metavar="DIR", help="that program's output")
    add("--data", metavar="DATA", required=True, help="the directory it was trained on")
    add("--out", metavar="RUN", required=True)
    add_read_options(parser)

    parser = add_command(
        "export", run_export, "Write the embeddings as NumPy arrays and Parquet, with names."
    )
    add_run_options(parser)
    parser.add_argument("--out", metavar="DIR", required=True)


def run_import(args: Namespace) -> CommandResult:
    run = ks.import_run(args.source_directory, args.data, **get_overrides(args, READING_OPTIONS))
    run.save(args.out)
    result = {"run": args.out, "model": run.settings.model, "dim": run.settings.dim}
    return result, f"Imported {run.settings.model} at dim {run.settings.dim} into {args.out}."


def run_export(args: Namespace) -> CommandResult:
    run = ks.load_run(args.run, args.device)
    run.export(args.out)
    entities, relations = run.kg.num_entities, run.kg.num_relations
    text = f"Wrote {entities:,} entities and {relations:,} relations to {args.out}."
    return {"folder": args.out, "entities": entities, "relations": relations}, text
