"""The command `predict`."""

import logging
from argparse import Namespace
from pathlib import Path
from typing import Any

import dglke_sub as ks

from ...errors import InputError
from ..formatting import (
    format_predictions,
    tabulate_rows,
)
from ..options import (
    READING_OPTIONS,
    AddCommand,
    CommandResult,
    add_read_options,
    add_run_options,
    get_overrides,
)

log = logging.getLogger(__name__)

_INPUT_FILES = ("queries", "candidates", "extra_edges", "graph", "entity_text")
_MAX_PREVIEW_ROWS = 10
"""The rows that are printed when all go to a file."""
_QUERY_NOTICE = "Probabilities assume that the query has a missing answer."
_PAIR_NOTICE = "Probabilities estimate the chance of being held out, not of being true."


def add_commands(add_command: AddCommand) -> None:
    parser = add_command(
        "predict",
        run_predict,
        "Fill in a head, relation or tail, list a relation's best new pairs, score a triple, "
        "or list similar entities.",
    )
    add_run_options(parser)
    add = parser.add_argument
    for part in ("head", "relation", "tail"):
        add(f"--{part}", metavar="NAME")
    add("--queries", metavar="FILE", help="triples with ? for the part to fill in")
    add("--similar", metavar="NAME", help="list the entities most like this one")
    add("-k", type=int, default=10, metavar="N", help="answers for each query (default 10)")
    add("--include-known", action="store_true", help="also list triples of any split")
    add("--candidates", metavar="FILE", help="rank only the entities that this file lists")
    add("--explain", action="store_true", help="give the paths that support each prediction")
    add("--out", metavar="FILE", help="also write a table: .csv, .tsv or .parquet")
    add = parser.add_argument_group("without training again").add_argument
    add("--extra-edges", metavar="FILE", help="further edges, which may name new entities")
    add("--graph", metavar="FILE", help="another graph with the same relations, instead")
    add("--types", help="node types for these two: a file, a prefix's separator, or none")
    add("--time-column", metavar="COLUMN", help="of these two, if the run was trained on events")
    add("--entity-text", metavar="FILE", help="texts of entities, if the run was trained with text")
    add("--encoder", metavar="NAME", help="where the run's text encoder is now")
    add("--text-encoding", metavar="TEXT", help="of the file of texts (default: --encoding)")
    add("--text-delimiter", metavar="TEXT", help="of the file of texts (default: detected)")
    add_read_options(parser, reads_graph=False)


def _check_arguments(args: Namespace) -> None:
    has_query = (args.head, args.relation, args.tail) != (None,) * 3
    if has_query + (args.queries is not None) + (args.similar is not None) != 1:
        raise InputError(
            "give either --relation, or two or three of --head, --relation and --tail, "
            "or --queries, or --similar"
        )
    if args.explain and args.similar is not None:
        raise InputError("--similar compares embeddings, so it has no paths for --explain")
    if args.out is None:
        return
    out = Path(args.out).expanduser()
    for name, path in get_overrides(args, _INPUT_FILES).items():
        if out.exists() and (path := Path(path).expanduser()).exists() and out.samefile(path):
            raise InputError(f"`out` would replace the file of `{name}`; choose another")


def _load_run(args: Namespace) -> "ks.Run":
    run, options = ks.load_run(args.run, args.device), get_overrides(args, READING_OPTIONS)
    if args.graph is not None:
        run = run.with_graph(args.graph, **options)
    if args.extra_edges is not None:
        run = run.with_extra_edges(args.extra_edges, **options)
    if args.entity_text is not None:
        run = run.with_entity_text(
            args.entity_text,
            encoder=args.encoder,
            text_encoding=args.text_encoding or args.encoding or "utf-8",
            text_delimiter=args.text_delimiter,
        )
    return run


def _list_similar(run: "ks.Run", args: Namespace, candidates: list[str] | None) -> CommandResult:
    rows: list[Any] = run.similar(args.similar, args.k, candidates=candidates)
    header: tuple[str, ...] = ("entity", "similarity")
    if names := run.kg.display_names:
        header = "entity", "entity_name", "similarity"
        rows = [(entity, names.get(entity, entity), cosine) for entity, cosine in rows]
    if args.out is not None:
        from ...tables.writer import write_table

        columns = {name: [row[index] for row in rows] for index, name in enumerate(header)}
        write_table(args.out, {"rank": list(range(1, len(rows) + 1))} | columns, ["entity_name"])
    return tabulate_rows(header, rows)


def _read_queries(run: "ks.Run", args: Namespace) -> list[Any]:
    from ...datasets.queries import read_queries
    from ...tables.roles import ReadOptions

    options = get_overrides(args, ("columns", "encoding", "delimiter", "header"))
    return read_queries(Path(args.queries), run.kg, ReadOptions(**options))


def run_predict(args: Namespace) -> CommandResult:
    _check_arguments(args)
    run, candidates = _load_run(args), None
    if args.candidates is not None:
        from ...graph.entity_tables import read_candidates

        ids = read_candidates(args.candidates, run.kg, **get_overrides(args, ["encoding"]))
        candidates = [run.kg.entities[entity] for entity in ids]
    if args.similar is not None:
        return _list_similar(run, args, candidates)
    options = get_overrides(args, ("k", "include_known", "explain", "out"))
    options["candidates"] = candidates
    answers: list[list[ks.Prediction]]
    if args.queries is None:
        answers = [run.predict(args.head, args.relation, args.tail, **options)]
    else:
        answers = run.predict_many(_read_queries(run, args), **options)
    if args.json:
        return [
            row.to_dict() | ({"query": number} if args.queries else {})
            for number, rows in enumerate(answers, 1)
            for row in rows
        ], ""
    rows = [row for rows in answers for row in rows]
    if rows and run.second_stage:
        is_pair_query = (args.head, args.tail, args.queries) == (None,) * 3
        log.info(_PAIR_NOTICE if is_pair_query else _QUERY_NOTICE)
    if args.out is None:
        return None, format_predictions(rows)
    text = format_predictions(rows[:_MAX_PREVIEW_ROWS])
    return None, f"{text}\nWrote {len(rows):,} predictions to {args.out}."
