"""The graphs to measure on."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

GRAPHS = ("UMLS", "WN18RR", "FB15k-237", "YAGO-shaped")
_RELATIVE_PATHS = {"UMLS": "reference/data", "Hetionet": "data/wild/hetionet-edges-5k.sif.gz"}
_YAGO_SPLIT_SIZES = {"train": 1_079_040, "valid": 5_000, "test": 5_000}


def _sample_skewed_ids(rng: np.random.Generator, num_ids: int, num_samples: int) -> np.ndarray:
    permutation = np.random.default_rng(num_ids).permutation(num_ids)
    return permutation[(num_ids * rng.random(num_samples) ** 3).astype(int)]


def generate_graph(
    num_triples: int, num_relations: int = 200, num_valid: int = 5000, hub_degree: int = 0
) -> Any:
    """Return a KnowledgeGraph of about `num_triples` distinct random triples, 20 per entity.

    Entity 0 is the head of `hub_degree` further triples, in as few relations as possible.
    """
    from dglke_sub import KnowledgeGraph
    from dglke_sub.graph.schema import Schema

    rng, num_entities = np.random.default_rng(0), num_triples // 20
    shape = num_entities, num_relations, num_entities
    keys = np.zeros(num_triples, np.int64)
    for num_ids in shape:
        keys = keys * num_ids + _sample_skewed_ids(rng, num_ids, num_triples)
    keys = np.append(keys, np.arange(hub_degree))
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    rng.shuffle(keys)
    triples = np.stack(np.unravel_index(keys, shape), axis=1)
    edge_types = [("entity", f"relation_{i:04}", "entity") for i in range(num_relations)]
    names = [f"entity_{i}" for i in range(num_entities)]
    splits = {"train": triples[num_valid:], "valid": triples[:num_valid]}
    return KnowledgeGraph(names, Schema({"entity": num_entities}, edge_types), splits)


def write_generated_triples(
    path: Path, num_triples: int, num_entities: int, num_relations: int, seed: int = 0
) -> Path:
    """Write random named triples with skewed degrees. They serve for timing, not for accuracy."""
    rng = np.random.default_rng(seed)

    def create_names(prefix: str, num_ids: int) -> pa.Array:
        ids = pa.array(_sample_skewed_ids(rng, num_ids, num_triples))
        return pc.binary_join_element_wise(prefix, ids.cast(pa.string()), "_")

    columns = {
        "head": create_names("entity", num_entities),
        "relation": create_names("relation", num_relations),
        "tail": create_names("entity", num_entities),
    }
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(pa.table(columns), path, options)
    return path


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="the data sets' directory (default: download)")


def locate_graph(name: str, data_directory: Path | None, temporary_directory: Path) -> str:
    """Return the graph's path under `data_directory` if it exists, and otherwise `name`."""
    if name == "YAGO-shaped":
        if not (directory := temporary_directory / name).exists():
            for seed, (split, num_triples) in enumerate(_YAGO_SPLIT_SIZES.items()):
                write_generated_triples(directory / f"{split}.txt", num_triples, 123_182, 37, seed)
        return str(directory)
    if data_directory is None:
        return name
    paths = [
        data_directory / path for path in (name, f"data/{name}", _RELATIVE_PATHS.get(name, name))
    ]
    return str(next(filter(Path.exists, paths), name))
