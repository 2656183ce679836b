"""From a file, a directory of splits or a data set's name to a KnowledgeGraph."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.encoding import NO_TYPES, TYPE_SEPARATOR, NodeTypeSpec, encode_tables
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.triple_tables import find_special_names, read_splits
from ..tables.roles import VALUE_OPTIONS, Columns, ReadOptions
from .directories import find_id_maps, find_split_files, has_name_first
from .download import DATASETS, download_dataset
from .id_maps import apply_id_map, read_id_map, read_node_types
from .ogb import find_ogb_directory, read_ogb


def load(
    data: str | os.PathLike[str],
    *,
    columns: Columns = None,
    types: NodeTypeSpec | os.PathLike[str] = None,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: bool | None = None,
    edge_weight: str | int | None = None,
    time_column: str | int | None = None,
) -> KnowledgeGraph:
    """Read a directory of splits, one file, or a public data set by its name.

    Args:
        columns: The head, relation and tail columns, and optionally the two type columns, by name
            or by position from 1. An order such as "htr" works too, and so do the head and the
            tail alone for a graph of one relation.
        types: A file or mapping of names and types, the separator after a type prefix, or
            "none". By default type columns and `Type::` prefixes are recognised.
        delimiter, header: Override what is detected in a text file.
        edge_weight: The column, by name or position, whose numbers become `triple_weights`.
        time_column: The column, by name or position, of dates, timestamps or numbers. Rows become
            `events`, of which `train` holds out the latest.
    """
    path = _locate_data(data)
    options = ReadOptions(
        columns, encoding, delimiter, header, edge_weight, time_column=time_column
    )
    if not path.is_dir():
        return read_graph({"train": path}, {}, options, types)
    if raw_directory := find_ogb_directory(path):
        for option in map(VALUE_OPTIONS.get, options.get_value_selectors()):
            raise InputError(f"{path} has OGB's layout, which has no column for `{option}`")
        return KnowledgeGraph(*read_ogb(raw_directory))
    return read_graph(find_split_files(path), find_id_maps(path), options, types)


def read_graph(
    files: Mapping[str, Path],
    id_maps: Mapping[str, Path],
    options: ReadOptions,
    types: NodeTypeSpec | os.PathLike[str] = None,
) -> KnowledgeGraph:
    """`files` has a path for each split, and `id_maps` may for "entities" and "relations"."""
    train, format_name = files["train"], str(options.columns).lower()
    is_openke = bool(id_maps) and "2id." in train.name.lower()
    if is_openke and not options.columns:
        options = replace(options, columns="htr")
    tables = read_splits(files, options, read_types=types is None, has_id_maps=bool(id_maps))
    if "train" not in tables:
        raise InputError(f"the graph is empty: {train} has no training triples")
    known_names = find_special_names(tables.values() if id_maps or types else ())
    is_numeric = all(tables["train"][role][0].as_py().isdecimal() for role in ("head", "relation"))
    has_ids = is_openke or train.suffix == ".del" or format_name.startswith("udd_")
    order = {}
    for key, roles in (("relations", ("relation",)), ("entities", ("head", "tail"))):
        # Only the `.dict` maps also serve triples of names. Entities may have numbers for names,
        # but beside relation ids they are ids too.
        if (path := id_maps.get(key)) and (
            ".dict" in path.name.lower() or (is_numeric and not format_name.startswith("raw_"))
        ):
            name_first = has_name_first(path, options.columns)
            names = read_id_map(path, options.encoding, name_first, known_names)
            has_ids = apply_id_map(tables, roles, names, path, has_ids) or has_ids
            order[key] = list(names.values())
    types = _resolve_types(types, options.encoding, known_names)
    return KnowledgeGraph(*encode_tables(tables, types, **order))


def _locate_data(data: str | os.PathLike[str]) -> Path:
    if not isinstance(data, str | os.PathLike):
        advice = f"for a {type(data).__name__}, see KnowledgeGraph.from_triples"
        raise InputError(f"load takes a path; {advice}")
    if (text := os.fspath(data)) and (path := Path(data).expanduser()).exists():
        return path
    for name in (name for name in DATASETS if name.lower() == text.lower()):
        return download_dataset(name)
    raise InputError(f"{text!r} is no file, no directory and none of {', '.join(DATASETS)}")


def _resolve_types(
    types: NodeTypeSpec | os.PathLike[str], encoding: str, known_names: Any
) -> NodeTypeSpec:
    if types is None or isinstance(types, Mapping):
        return types
    text = os.fspath(types)
    if Path(text).is_file():
        return read_node_types(Path(text), encoding, known_names)
    if text.lower() in (NO_TYPES, "prefix"):
        return NO_TYPES if text.lower() == NO_TYPES else TYPE_SEPARATOR
    if not text or any(map(str.isalnum, text)):
        raise InputError(f"`types={text!r}` is no file, no separator such as '::', and not 'none'")
    return text
