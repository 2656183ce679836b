"""The commands that fit a run: `demo`, `train` and `rerank`."""

import time
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import dglke_sub as ks

from ...settings import FIELDS
from ..hints import suggest_next_command
from ..options import (
    TEXT_OPTIONS,
    AddCommand,
    CommandResult,
    add_data_options,
    add_field_options,
    add_setting_options,
    add_text_options,
    get_overrides,
    load_graph,
)


def add_commands(add_command: AddCommand) -> None:
    parser = add_command(
        "demo", run_demo, "Compare none, CBS, MBS and MIX on a built-in synthetic graph."
    )
    parser.add_argument("--out", metavar="DIR", help="keep the runs and their report here")

    parser = add_command("train", run_train, "Train a model, and its sub-model if it needs one.")
    add_data_options(parser)
    add = parser.add_argument
    add("--out", metavar="RUN", required=True, help="a new directory for the run")
    add("--resume", action="store_true", help="resume the run in that directory")
    add("--display-names", metavar="FILE", help="a table of entities and their readable names")
    add_text_options(parser)
    add_setting_options(parser, FIELDS)

    parser = add_command(
        "rerank", run_rerank, "Fit a second stage over finished or imported runs of one graph."
    )
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="the most accurate first")
    add("--out", metavar="NEW", required=True, help="a new directory for the result")
    add_text_options(parser)
    add_field_options(parser, [FIELDS["device"], FIELDS["threads"]])


def run_demo(args: Namespace) -> CommandResult:
    from ..demo import train_demo_runs

    return train_demo_runs(Path(args.out) if args.out else None)


def run_train(args: Namespace) -> CommandResult:
    from ...evaluation.metrics import get_validation_mrr

    start_time = time.monotonic()
    kg = load_graph(args)
    if args.display_names is not None:
        from ...graph.entity_tables import add_display_names

        kg = add_display_names(kg, args.display_names, **get_overrides(args, ["encoding"]))
    run = ks.train(kg, **get_overrides(args, ("out", "resume", "config", *TEXT_OPTIONS, *FIELDS)))
    history, settings, seconds = run.history, run.settings, time.monotonic() - start_time
    validations = (run.earlier_fit or run).history.get("validations", ())
    best = next((entry for entry in validations if entry["step"] == history["best_step"]), None)
    result = {
        "run": args.out,
        "resumed_from_step": run.resumed_from_step,
        **{name: history.get(name) for name in ("steps", "best_step", "effective_sample_size")},
        "valid": best,
        **({"valid_is_earlier_fit": True} if run.earlier_fit else {}),
        "seconds": seconds,
        "settings": asdict(settings),
        "setting_sources": history.get("setting_sources", {}),
    }
    recipe = (
        f"{settings.model} with the {settings.loss} loss and subsampling {settings.subsampling}"
    )
    text = f"Trained {recipe} in {seconds:.0f} s.\n"
    if best:
        text += f"Kept step {best['step']:,}, with validation {get_validation_mrr(best)[1]}"
        text += " for the embedding alone.\n" if run.second_stage else ".\n"
    if run.earlier_fit:
        text += (
            f"Then trained again on all {len(run.kg.train):,} triples. Predictions use this fit; "
            "held-out metrics are those of the earlier one.\n"
        )
    return _describe_second_stage(run, args, result, text)


def run_rerank(args: Namespace) -> CommandResult:
    run = ks.rerank(
        args.runs, args.out, **get_overrides(args, ("device", "threads", *TEXT_OPTIONS))
    )
    return _describe_second_stage(run, args, {"run": args.out}, "")


def _describe_second_stage(
    run: "ks.Run", args: Namespace, result: dict[str, Any], text: str
) -> CommandResult:
    """Complete a new run's result, up to the next command."""
    if run.second_stage:
        result["second_stage"] = summary = run.second_stage.metadata["summary"]
        order = "reorders the best answers" if summary["uses_ranker"] else "keeps their order"
        text += f"The second stage gives predictions a probability, and {order}.\n"
    return (
        result,
        f"{text}Next: {suggest_next_command((run.earlier_fit or run).kg, args.out, args.plugin)}",
    )
