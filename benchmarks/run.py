"""Run the paper's study, and write its tables as Markdown, CSV and LaTeX.

Finished cells are skipped and interrupted ones resume, so the command can be repeated, and
several copies of it can share one output directory.
"""

import argparse
import csv
import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from graphs import add_data_option, locate_graph
from published import PUBLISHED, SETTINGS

import dglke_sub as ks
from dglke_sub.experiments.report import METRIC_NAMES, compute_mean_and_std
from dglke_sub.settings import SUBSAMPLING_METHODS, Settings, read_config, validate_settings
from dglke_sub.storage.atomic_files import read_json, write_json

DATASETS = ("FB15k-237", "WN18RR", "YAGO3-10")
MODELS = ("RotatE", "TransE", "HAKE", "ComplEx", "DistMult")
_TUNED_SETTING_NAMES = ("sub_model", "sub_subsampling", "alpha", "mix")


def tune_settings(
    kg: ks.KnowledgeGraph, study_directory: Path, settings: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings that the paper's selection chooses for MIX, and thereby for MBS."""
    best = ks.tune(kg, study_directory, **settings | {"subsampling": "mix"})["best"]
    return {name: value for name, value in best["settings"].items() if name in _TUNED_SETTING_NAMES}


def check_or_record_identity(record_path: Path, identity: dict[str, Any], description: str) -> None:
    """Cells of other settings or of another graph must not end up in one table."""
    record_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(record_path.parent / ".lock"):
        if not record_path.exists():
            write_json(record_path, identity)
    if (stored := read_json(record_path)) != json.loads(json.dumps(identity)):
        raise ks.InputError(
            f"{record_path.parent} holds a study with other {description}: {stored}"
        )


def run_cells(args: argparse.Namespace, data: str, common_settings: dict[str, Any]) -> None:
    kg, name = ks.load(locate_graph(data, args.data, args.out)), Path(data).name
    check_or_record_identity(
        args.out / name / "graph.json", {"digest": kg.compute_hash()}, f"triples than {data}"
    )
    selected_weightings = [
        (m, v) for m, v in SETTINGS if m in args.methods and (m == "none" or v in args.variants)
    ]
    for seed, model, (method, variant) in itertools.product(
        args.seeds, args.models, selected_weightings
    ):
        model_directory = args.out / name / model
        run_directory = model_directory / f"{method}-{variant}-seed{seed}"
        if (result := run_directory.with_suffix(".json")).exists():
            continue
        model_directory.mkdir(parents=True, exist_ok=True)
        settings = common_settings | {"model": model, "variant": variant}
        try:
            with FileLock(run_directory.with_suffix(".lock"), timeout=0):
                if args.tune and method in ("mbs", "mix"):
                    settings |= tune_settings(
                        kg, args.out / ".tuning" / name / f"{model}-{variant}", settings
                    )
                settings |= {"subsampling": method, "seed": seed}
                cache_directory = args.out / name / "sub_models"
                run = ks.train(
                    kg,
                    out=run_directory,
                    resume=True,
                    sub_model_cache=cache_directory,
                    progress=False,
                    **settings,
                )
                metrics = {
                    split: run.evaluate(split).compute_summary() for split in ("valid", "test")
                }
                metadata = {
                    "data": name,
                    "settings": run.settings.get_result_settings(),
                    "seconds": run.history["seconds"],
                }
                write_json(result, metadata | metrics)
                print(
                    f"{run_directory}: validation MRR {metrics['valid']['mrr']:.4f}",
                    file=sys.stderr,
                )
        except Timeout:
            continue  # Another copy of this command has that cell.
        except ks.DivergedError as error:
            print(f"{run_directory}: {error}", file=sys.stderr)


def build_table_rows(out: Path) -> list[dict[str, Any]]:
    """One row for each data set, model and setting that has a finished seed."""
    cells = defaultdict(list)
    for result in map(read_json, sorted(out.glob("*/*/*-seed*.json"))):
        # A preset can change between invocations, so group by all settings but the seed.
        s = Settings(**validate_settings(result["settings"] | {"seed": 0}))
        index = SETTINGS.index((s.subsampling, s.variant))
        cells[result["data"], s.model, index, s].append(result)
    rows = []
    for (data, model, index, s), results in sorted(cells.items(), key=lambda cell: cell[0][:3]):
        method, variant = SETTINGS[index]
        row = {
            "data": data,
            "model": model,
            "preset": s.preset,
            "loss": s.loss,
            "method": method,
            "variant": "" if method == "none" else variant,
        }
        row["seeds"] = len(results)
        for metric in METRIC_NAMES:
            mean, deviation = compute_mean_and_std([100 * r["test"][metric] for r in results])
            row[metric], row[f"{metric}_sd"] = (
                round(mean, 1),
                None if deviation is None else round(deviation, 1),
            )
            row[f"{metric}_published"] = (
                PUBLISHED[data, model][metric][index] if (data, model) in PUBLISHED else None
            )
        applicable_names = _TUNED_SETTING_NAMES[: {"mbs": 3, "mix": 4}.get(method, 0)]
        rows.append(
            row
            | {
                name: getattr(s, name) if name in applicable_names else None
                for name in _TUNED_SETTING_NAMES
            }
        )
    return rows


def _format_cells(row: dict[str, Any], plus_minus: str) -> list[str]:
    def format_metric(metric: str) -> str:
        deviation, published = row[f"{metric}_sd"], row[f"{metric}_published"]
        deviation_text = "" if deviation is None else f" {plus_minus} {deviation}"
        return f"{row[metric]}{deviation_text}" + (f" ({published})" if published else "")

    method = "none" if row["method"] == "none" else f"{row['method'].upper()} {row['variant']}"
    sub_model = f"{row['sub_model']} ({row['sub_subsampling']})" if row["sub_model"] else ""
    weights = ("" if row[name] is None else str(row[name]) for name in ("alpha", "mix"))
    model = row["model"] + " (softmax)" * (row["loss"] == "softmax")
    return [
        model,
        method,
        str(row["seeds"]),
        *map(format_metric, METRIC_NAMES),
        sub_model,
        *weights,
    ]


def write_tables(out: Path) -> str:
    if not (rows := build_table_rows(out)):
        return "No cell has finished."
    with (out / "results.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    header = [
        "Model",
        "Subsampling",
        "Seeds",
        "MRR",
        "Hits@1",
        "Hits@3",
        "Hits@10",
        "Sub-model",
        "Alpha",
        "Mix",
    ]
    markdown, latex = [], []
    for data, group in itertools.groupby(rows, lambda row: row["data"]):
        body = list(group)
        note = (
            f"test metrics in percent under the {body[0]['preset']} preset, "
            "with the standard deviation over seeds (and the published mean)"
        )
        lines = [header, ["---"] * len(header), *(_format_cells(row, "±") for row in body)]
        markdown += [f"{data}: {note}.\n", *("| " + " | ".join(line) + " |" for line in lines), ""]
        caption = "".join(c if c.isalnum() or c in "-." else " " for c in data)
        latex += [
            r"\begin{table*}\centering\small",
            rf"\caption{{{caption}: {note}.}}",
            r"\begin{tabular}{llrrrrrlrr}\hline",
            " & ".join(header) + r" \\ \hline",
            *(" & ".join(_format_cells(row, r"$\pm$")) + r" \\" for row in body),
            r"\hline\end{tabular}\end{table*}",
        ]
    (out / "results.tex").write_text("\n".join(latex) + "\n", "utf-8")
    (out / "results.md").write_text("\n".join(markdown), "utf-8")
    return "\n".join(markdown)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    add_data_option(parser)
    parser.add_argument("--datasets", nargs="*", default=DATASETS, help="names or paths")
    parser.add_argument("--models", nargs="+", choices=(*MODELS, "RESCAL"), default=MODELS)
    parser.add_argument(
        "--methods", nargs="+", choices=SUBSAMPLING_METHODS, default=SUBSAMPLING_METHODS
    )
    parser.add_argument(
        "--variants", nargs="+", choices=(variants := ("base", "freq", "uniq")), default=variants
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    parser.add_argument("--preset", choices=("fast", "best", "paper"), help="default: fast")
    parser.add_argument("--config", help="further settings for every cell")
    parser.add_argument(
        "--tune", action="store_true", help="select the sub-model, alpha and mix anew"
    )
    parser.add_argument("--device", default="auto")
    args = parser.parse_args(argv)
    try:
        common_settings = {"preset": "fast"} | (read_config(args.config) if args.config else {})
        common_settings |= validate_settings({"preset": args.preset})
        check_or_record_identity(
            args.out / "study.json", common_settings | {"tune": args.tune}, "settings"
        )
        for data in args.datasets:
            run_cells(args, data, common_settings | {"device": args.device})
    except (ks.InputError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    print(write_tables(args.out))


if __name__ == "__main__":
    main()
