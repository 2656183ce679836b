"""The commands that describe a graph: `inspect` and `weights`."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dglke_sub as ks

from ...settings import FIELDS
from ..formatting import format_largest_rows, format_table
from ..options import (
    AddCommand,
    CommandResult,
    add_data_options,
    add_setting_options,
    get_overrides,
    load_graph,
)

_WEIGHT_SETTINGS = (
    "model preset subsampling variant alpha mix smoothing sub_model sub_subsampling sub_dim "
    "sub_steps dim steps seed device threads"
)


def add_commands(add_command: AddCommand) -> None:
    parser = add_command("inspect", run_inspect, "Show a graph's sizes, types, sparsity and leaks.")
    add_data_options(parser)

    parser = add_command(
        "weights", run_weights, "Write each training triple's subsampling weights."
    )
    add_data_options(parser)
    parser.add_argument("--out", metavar="FILE", required=True, help=".tsv or .csv")
    add_setting_options(parser, _WEIGHT_SETTINGS.split())


def run_inspect(args: Namespace) -> CommandResult:
    statistics = ks.inspect(load_graph(args))
    return statistics, _format_graph_statistics(statistics)


def run_weights(args: Namespace) -> CommandResult:
    from ...runs.weights_file import check_replaceable, write_weights

    check_replaceable(out := Path(args.out))
    kg = load_graph(args)
    g = ks.edge_weights(kg, config=args.config, **get_overrides(args, FIELDS))
    write_weights(kg, g, out)
    sizes = ks.effective_sample_size(g)
    text = (
        f"Wrote the weights of {len(kg.train):,} triples to {out}.\n"
        f"Effective sample size: {sizes['pos_weight']:.3g} for positives, "
        f"{sizes['neg_weight']:.3g} for negatives."
    )
    return {"file": args.out, "triples": len(kg.train), "effective_sample_size": sizes}, text


def _format_graph_statistics(statistics: Mapping[str, Any]) -> str:
    overview = (
        "{entities:,} entities, {relations:,} relations, {triples:,} distinct triples "
        "({train:,} train, {valid:,} valid, {test:,} test)\n"
        "Mean degree {mean_degree:.1f}; "
        "{queries_seen_once:.1%} of the {queries:,} training queries are seen once\n"
        "Components: {components:,}, the largest with {largest_component:,} entities"
    )
    parts = [overview.format_map(statistics)]
    if len(statistics["node_types"]) > 1:
        parts.append(format_table(("node type", "entities"), statistics["node_types"].items()))
    if statistics["valid"] or statistics["test"]:
        labels = {
            "unseen": "with an entity that training lacks",
            "in_train": "also in training",
            "inverse_in_train": "whose inverse is in training",
            "reversed_in_train": "reversed in training, by any relation",
        }
        valid, test = statistics["held_out"]["valid"], statistics["held_out"]["test"]
        rows = ((label, valid[key], test[key]) for key, label in labels.items())
        parts.append(format_table(("held-out triples", "valid", "test"), rows))
    columns = ("train", "valid", "test", "tails_per_head", "heads_per_tail", "cardinality")
    parts.append(format_largest_rows("relation", statistics["per_relation"], columns, "train"))
    return "\n\n".join(parts)
