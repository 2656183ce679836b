"""The whole method on the built-in graph."""

import tempfile
from pathlib import Path
from typing import Any

from ..datasets.synthetic import synthetic_graph
from ..experiments.report import write_report
from ..pipeline.api import train
from ..settings import SUBSAMPLING_METHODS
from . import formatting

_SETTINGS: dict[str, Any] = {"model": "RotatE", "dim": 64, "steps": 600, "progress": False}


def train_demo_runs(out: Path | None) -> tuple[Any, str]:
    kg = synthetic_graph()
    runs = {}
    for method in SUBSAMPLING_METHODS:
        directory = out / method if out else None
        runs[method] = train(kg, subsampling=method, out=directory, resume=bool(out), **_SETTINGS)
    report = (out or Path(tempfile.mkdtemp(prefix="dglke-sub-demo-"))) / "report.html"
    write_report(list(runs.values()), report)
    metrics = {method: run.evaluate("test").compute_summary() for method, run in runs.items()}

    # One held-out triple of each relation, with the best answer that training does not hold.
    examples, trained = [], set(kg.get_named_triples("train"))
    test_triples = {triple[1]: triple for triple in kg.get_named_triples("test")}
    for head, relation, tail in list(test_triples.values())[:6]:
        answers = runs["mix"].predict(head, relation, k=50, include_known=True)
        best = next(answer for answer in answers if answer[:3] not in trained)
        examples.append(best._asdict() | {"held_out_tail": tail})

    header = "head", "relation", "predicted", "score", "truth"
    text = (
        f"A synthetic graph: {kg.num_entities:,} entities, {kg.num_relations} relations, "
        f"{len(kg.train):,} training triples.\n\n"
        f"RotatE on the test triples (one seed, so small differences are noise):\n"
        f"{formatting.format_metrics('subsampling', metrics)}\n\n"
        f"What the MIX model predicts for triples that it never saw:\n"
        f"{formatting.format_table(header, (list(e.values()) for e in examples))}\n\n"
        f"Figures and significance tests: {report}"
    )
    result = {"graph": "synthetic", "metrics": metrics, "predictions": examples}
    return result | {"report": str(report)}, text
