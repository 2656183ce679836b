"""The `raw` directory of an Open Graph Benchmark download."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import InputError
from ..graph.encoding import DEFAULT_TYPE, EncodedGraph, build_from_ids
from ..graph.schema import Schema
from ..graph.triple_tables import DEFAULT_RELATION
from ..tables.reader import Table, read_table
from ..tables.roles import ReadOptions, Roles

log = logging.getLogger(__name__)


def find_ogb_directory(directory: Path) -> Path | None:
    for raw in (directory, directory / "raw"):
        if any(raw.glob("num-node-list.csv*")) or any(raw.glob("num-node-dict.csv*")):
            return raw
    return None


def _read_csv(directory: Path, stem: str) -> Table:
    """Read a file of OGB, with the column numbers as roles."""
    if (path := next(directory.glob(f"{stem}.csv*"), None)) is None:
        raise InputError(f"{directory} has OGB's layout, but lacks {stem}.csv.gz")
    roles = Roles((), select_all=True)
    return read_table(path, roles, ReadOptions(delimiter=",", header=False))


def _read_integers(directory: Path, stem: str, column_count: int) -> Any:
    try:
        columns = _read_csv(directory, stem).columns
        return [
            columns[str(i)].cast(pa.string()).cast(pa.int64()).to_numpy()
            for i in range(column_count)
        ]
    except (pa.ArrowInvalid, KeyError) as error:
        problem = f"must hold {column_count} integers a line"
        raise InputError(f"{directory / stem}.csv.gz {problem}") from error


def read_ogb(raw: Path) -> EncodedGraph:
    """Node ids are kept, and named as `from_dgl` names them."""
    if any(raw.glob("num-node-dict.csv*")):
        columns = _read_csv(raw, "num-node-dict").columns.to_pydict().values()
        if not all(len(column) == 2 and column[1].isdecimal() for column in columns):
            raise InputError(f"{raw}/num-node-dict.csv.gz must hold node types above their counts")
        node_counts = {node_type: int(count) for node_type, count in sorted(columns)}
        paths = sorted(raw.glob("relations/*___*___*"))
        directories = {path: path.name.split("___") for path in paths}
    else:
        if len(counts := _read_integers(raw, "num-node-list", 1)[0]) != 1:
            raise InputError(f"{raw} holds {len(counts):,} graphs; link prediction needs one")
        node_counts = {DEFAULT_TYPE: int(counts[0])}
        directories = {raw: [DEFAULT_TYPE, "", DEFAULT_TYPE]}
    nodes, relations, parts = Schema(node_counts, []).node_slices, list[str](), []
    for directory, (source, relation, target) in directories.items():
        heads, tails = _read_integers(directory, "edge", 2)
        names, relation_ids = [relation or DEFAULT_RELATION], np.zeros(len(heads), np.int64)
        if not relation and any(directory.glob("edge_reltype.csv*")):
            (edge_types,) = _read_integers(raw, "edge_reltype", 1)
            values, relation_ids = np.unique(edge_types, return_inverse=True)
            names = list(map(str, values))
        if len(relation_ids) != len(heads) or any(
            ids.min() < 0 or ids.max() >= node_counts.get(node_type, 0)
            for ids, node_type in ((heads, source), (tails, target))
        ):
            raise InputError(f"the edges in {directory} do not fit OGB's counts of nodes and edges")
        offsets = nodes[source].start, len(relations), nodes[target].start
        parts.append(np.stack([heads, relation_ids, tails], axis=1) + offsets)
        relations += names
    if not parts:
        raise InputError(f"the graph is empty: {raw} has no directory relations/A___r___B")
    if (split_directory := raw.resolve().parent / "split").is_dir():
        log.warning(
            "%s is not read, since it holds pickles, so `train` draws other splits. To keep OGB's, "
            "pass its get_edge_split() to KnowledgeGraph.from_triples.",
            split_directory,
        )
    return build_from_ids(None, node_counts, relations, {"train": np.concatenate(parts)}, {})
