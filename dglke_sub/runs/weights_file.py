"""The training triples and their weights as a TSV or CSV file."""

from pathlib import Path
from typing import Any

import numpy as np

from ..graph.homogeneous import get_feature
from ..graph.knowledge_graph import KnowledgeGraph
from ..sides import SIDE_NAMES, SIDES
from ..tables import writer

_WEIGHT_COLUMNS = [(name, side) for side in SIDES for name in ("pos_weight", "neg_weight")]
_COLUMN_NAMES = ["head", "relation", "tail", *(f"{n}_{SIDE_NAMES[s]}" for n, s in _WEIGHT_COLUMNS)]


def check_replaceable(path: Path) -> None:
    writer.check_replaceable(path, _COLUMN_NAMES)


def write_weights(kg: KnowledgeGraph, g: Any, path: Path) -> None:
    """Write the rows in the order of the training file: with commas to a .csv, otherwise tabs."""
    weights = np.empty((len(_WEIGHT_COLUMNS), len(kg.train)), np.float32)
    for column, (name, side) in zip(weights, _WEIGHT_COLUMNS, strict=True):
        column[kg.edge_to_train_index] = get_feature(g, name)[:, side].numpy()
    names = map(writer.take_names, (kg.entities, kg.relations, kg.entities), kg.train.T)
    columns = dict(zip(_COLUMN_NAMES, (*names, *weights), strict=True))
    writer.write_delimited(path, columns, "," if path.suffix.lower() == ".csv" else "\t")
