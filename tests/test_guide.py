"""The commands of docs/guide.md run, on a small part of its graph."""

import csv
import gzip
import re
import shlex
from pathlib import Path

from dglke_sub.cli.main import main

from support.data import write_rows

GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text("utf-8")
SMALL_FLAGS = ["--dim", "8", "--steps", "20", "--batch-size", "64", "--negatives", "16"]
SMALL_FLAGS += ["--sub-steps", "5"]


def write_small_inputs(source):
    """Keep the treatments, the resemblances of the guide's compounds, and a few of other edges."""
    header, *rows = (line.split("\t") for line in gzip.decompress(source).decode().splitlines())
    names = dict(re.findall(r"(\w+::\S+)\s{2,}([A-Za-z]+)\s", GUIDE))
    rows = [
        row
        for index, row in enumerate(rows)
        if index % 500 == 0
        or (row[1] in ("CtD", "CrC") and (index % 16 == 0 or names.keys() & row))
    ]
    text = "".join("\t".join(row) + "\n" for row in [header, *rows])
    Path("hetionet-edges-5k.sif.gz").write_bytes(gzip.compress(text.encode()))
    nodes = [[entity, name, entity.split("::")[0]] for entity, name in names.items()]
    write_rows(Path("nodes.tsv"), [["id", "name", "kind"], *nodes])


def test_guide_goes_from_edge_list_to_spreadsheet(test_data_directory, tmp_path, monkeypatch):
    source = (test_data_directory / "data/wild/hetionet-edges-5k.sif.gz").read_bytes()
    monkeypatch.chdir(tmp_path)
    write_small_inputs(source)
    for command, output in re.findall(r"(?m)^\$ (.*)\n((?:[^$`].*\n)*)", GUIDE):
        program, *arguments = shlex.split(command)
        if program == "cat":
            Path(*arguments).write_text(output)
        else:
            assert program == "dglke-sub"
            assert main(arguments + SMALL_FLAGS * (arguments[0] == "train")) == 0, command
    rows = list(csv.DictReader(Path("treatments.csv").read_text("utf-8").splitlines()))
    probabilities = [float(row["probability"]) for row in rows]
    assert len(rows) == 100
    assert 1 > probabilities[0] > 0
    assert probabilities == sorted(probabilities, reverse=True)
    assert any(row["tail_name"] == "hypertension" for row in rows)
    assert any("-CtD->" in row["explanations"] for row in rows)
