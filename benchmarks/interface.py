"""Time every command and every public function, on a small and a large graph. Prints Markdown.

The graphs are random, the runs briefly trained and the text encoder tiny, so only the times mean
anything. A command's time includes start-up and loading. `speed.py --sections startup` times the
first run after an installation.
"""

import argparse
import contextlib
import json
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from graphs import generate_graph
from harness import print_table, run_cli

import dglke_sub as ks
from dglke_sub.tables.writer import take_names, write_table

_SETTINGS = {"model": "ComplEx", "dim": 32, "steps": 50, "subsampling": "none", "validate_every": 0}
_ENCODER = Path(__file__).resolve().parents[1] / "tests/stored/encoder"
_NUM_HELD_OUT = 500
_MAX_REPEATED_SECONDS = 1

# Later lines use the results of earlier ones. The directory `out` is emptied before each.
STATEMENTS = """
kg = ks.load("data")
ks.synthetic_graph()
ks.inspect(kg)
triples = kg.get_named_triples()
ks.KnowledgeGraph.from_triples(triples).split()
g = ks.KnowledgeGraph.from_dgl(kg.graph).graph
ks.KnowledgeGraph.from_networkx(kg.to_networkx())
with ks.distributed(): ks.load_plugin("plugin.py")
plain = ks.train(kg, **settings)
other = ks.train(kg, **settings, seed=1, display_names="names.tsv")
ks.train(kg, **settings, refit=True)
ks.train(ks.load("events.tsv", time_column="time"), **settings)
ks.tune(kg, "out/study", minutes=1e-9, **settings | {"subsampling": "mix"})
ks.add_counts(g)
ks.add_model_frequencies(g, plain)
ks.add_weights(g, "mix")
ks.effective_sample_size(g)
ks.edge_weights(kg, subsampling="cbs")
batch = ks.EdgeSampler(g, negatives=256).sample(g, torch.arange(512))
ks.sigmoid_loss(*plain.model(batch), batch).backward()
batch = ks.EdgeSampler(g, negatives=256, loss="softmax").sample(g, torch.arange(512))
ks.softmax_loss(*plain.model(batch), batch).backward()
ks.triplet_loss(*torch.rand(4, 512))
ks.import_run("dglke", "data")
plain.export("out/arrays")
plain.add_embeddings()
plain.similar(head)
plain.predict(head, relation)
plain.predict(relation=relation, k=100)
plain.evaluate()
run = ks.rerank(plain)
run.save("run")
ks.load_run("run")
run.predict(head, relation)
run.predict(head, relation, candidates="candidates.tsv")
run.predict(head, relation, explain=True)
run.predict(head, relation, k=1000, out="out/predictions.csv")
run.predict(head, relation, extra_edges="extra.tsv")
run.predict(head, relation, graph="data/train.tsv")
run.predict(relation=relation, k=100)
run.predict_many([(h, r, None) for h, r, _ in triples[:500]])
run.score(triples[:500])
run.evaluate(test="data/test.tsv", ranks="out/ranks.csv")
run.evaluate(false_triples="false")
ks.audit(run, k=100)
ks.compare([[plain, other], run])
ks.write_report([plain, other, run], "out/report.html")
aligner = ks.align(kg, "names.tsv", encoder=encoder, steps=50)
aligner.save("saved_aligner")
ks.load_aligner("saved_aligner")
aligner.relations("a", "b"), aligner.similar_edges("a", "b")
"""
COMMANDS = """
inspect data
weights data --subsampling cbs --out out/weights.tsv
train data --config settings.json --out plain
tune data --config settings.json --subsampling mix --minutes 1e-9 --out out/study
import dglke --data data --out out/run
export plain --out out/arrays
rerank plain --out reranked
evaluate reranked
predict reranked --head {head} --relation {relation}
audit reranked
compare plain reranked
report plain reranked --out out/report.html
align data --entity-text names.tsv --encoder {encoder} --steps 50 --out aligner
match aligner --head a --tail b
demo --out out/demo
"""


def write_inputs(num_triples: int) -> dict[str, Any]:
    """Write the input files to the working directory, and return the variables of the lines."""
    kg = generate_graph(num_triples, num_relations=20, num_valid=2 * _NUM_HELD_OUT)
    rng = np.random.default_rng(0)

    def write_triples(path: str, triples: np.ndarray, entities: Any = kg.entities, **columns: Any):
        names = map(take_names, (entities, kg.relations, entities), triples.T)
        write_table(path, dict(zip(("head", "relation", "tail"), names, strict=True)) | columns)

    write_triples("data/train.tsv", kg.train)
    for split, triples in zip(("valid", "test"), np.split(kg.valid, 2), strict=True):
        write_triples(f"data/{split}.tsv", triples)
        false_triples = np.column_stack([triples[:, :2], rng.choice(kg.train[:, 0], len(triples))])
        is_false = kg.schema.find_triples(kg.concatenate_splits(), false_triples) < 0
        write_triples(f"false/{split}.tsv", false_triples[is_false])
    write_triples("events.tsv", kg.train, time=rng.integers(1000, size=len(kg.train)))
    write_triples("extra.tsv", kg.train[:1000], [n.replace("7", "x") for n in kg.entities])
    texts = [name.replace("_", " no. ") for name in kg.entities]
    write_table("names.tsv", {"id": kg.entities, "name": texts})
    write_table("candidates.tsv", {"id": [kg.entities[e] for e in kg.train[:200, 2]]})
    Path("dglke").mkdir()
    for table, stem in (("entities", "entity"), ("relations", "relation")):
        lines = [f"{index}\t{name}\n" for index, name in enumerate(getattr(kg, table))]
        Path(f"data/{table}.dict").write_text("".join(lines))
        np.save(f"dglke/data_DistMult_{stem}.npy", rng.random((len(lines), 32), np.float32))
    Path("dglke/config.json").write_text('{"model": "DistMult", "gamma": 12, "emb_size": 32}')
    Path("settings.json").write_text(json.dumps(_SETTINGS))
    Path("plugin.py").touch()
    relation = kg.relations[np.bincount(kg.train[:, 1]).argmax()]
    return {"head": kg.entities[kg.train[0, 0]], "relation": relation, "encoder": str(_ENCODER)}


def clear_output_directory() -> None:
    shutil.rmtree("out", ignore_errors=True)
    os.mkdir("out")


def measure_statements(variables: dict[str, Any], skip: str) -> Iterator[dict[str, Any]]:
    """Two calls may import modules, load kernels and fill caches, so a fast one runs thrice."""
    namespace = variables | {"ks": ks, "torch": torch, "settings": _SETTINGS}
    for statement in STATEMENTS.strip().splitlines():
        if re.search(skip, statement):
            continue
        times: list[float] = []
        for _ in range(1 if ".save(" in statement else 3):  # A stored run is never replaced.
            clear_output_directory()
            start_time, start_cpu_time = time.perf_counter(), time.process_time()
            exec(statement, namespace)
            times.append(time.perf_counter() - start_time)
            if (cpu_seconds := time.process_time() - start_cpu_time) > _MAX_REPEATED_SECONDS:
                break
        yield {
            "statement": f"`{statement}`".replace("|", "\\|"),
            "first call, s": times[0],
            "repeated, s": times[-1] if times[1:] else None,
            "last call, CPU s": cpu_seconds,
        }


def measure_commands(variables: dict[str, Any], skip: str, threads: int) -> Iterator[Any]:
    for line in COMMANDS.strip().splitlines():
        if not re.search(skip, line):
            clear_output_directory()
            result = run_cli(*(word.format(**variables) for word in line.split()), threads=threads)
            yield {"command": f"`{line}`", "s": result["wall"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, sizes in (("api", [20_000, 1_000_000]), ("commands", [20_000])):
        help_text = "the graphs' numbers of triples, or none (default: %(default)s)"
        parser.add_argument(f"--{name}", type=int, nargs="*", default=sizes, help=help_text)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--skip", default="^$", help="a regular expression, such as audit|tune")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(args.threads)
    for num_triples in sorted({*args.api, *args.commands}):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            variables, title = write_inputs(num_triples), f"{num_triples:,} triples"
            if num_triples in args.api:
                print_table(f"{title}: API", measure_statements(variables, args.skip))
            if num_triples in args.commands:
                rows = measure_commands(variables, args.skip, args.threads)
                print_table(f"{title}: commands", rows)


if __name__ == "__main__":
    main()
