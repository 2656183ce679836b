"""A file with a text for each entity."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph
from ..tables.reader import read_table
from ..tables.roles import (
    ReadOptions,
    Roles,
    find_named_columns,
    is_index_name,
    normalize_column_name,
)
from ..tables.values import format_name


def _resolve_name(cell: str, entities: Collection[str]) -> str:
    return cell if cell in entities else cell.removeprefix("<").removesuffix(">")


def _find_name_column(
    path: Any,
    header: list[str],
    columns: list[list[str]],
    entities: Collection[str],
    allow_new: bool,
) -> int:
    match_counts = [len({cell for cell in column if cell in entities}) for column in columns]
    if allow_new and not max(match_counts):
        named = find_named_columns(list(map(normalize_column_name, header)), "name")
        return named[0][0] if named else int(len(header) > 2 and is_index_name(header[0]))
    if not max(match_counts):
        raise InputError(
            f"{path} names no entity of the graph, such as {next(iter(entities))!r}; "
            "each line needs a name in the same letter case, a tab and a text"
        )
    candidates = [i for i, count in enumerate(match_counts) if 2 * count >= max(match_counts)]
    # An index column matches as well if the entities are numbered.
    index_columns = [
        i for i, cell in enumerate(header) if is_index_name(cell) and cell.lower() != "id"
    ]
    candidates = [i for i in candidates if i not in index_columns] or candidates
    best = max(candidates, key=match_counts.__getitem__)
    is_numeric = all(cell.isdecimal() for cell in columns[best] if cell in entities)
    for other in candidates:
        if columns[other] != columns[best] and (
            is_numeric or match_counts[other] == match_counts[best]
        ):
            first, second = sorted((best + 1, other + 1))
            raise InputError(f"{path}: columns {first} and {second} could both be the names")
    return best


def read_entity_texts(
    path: Path,
    entities: Collection[str],
    encoding: str = "utf-8",
    delimiter: str | None = None,
    allow_new: bool = False,
) -> dict[str, str]:
    """The column of `entities` holds the names, and the others their texts.

    With `allow_new`, all names may be unknown; their column is then the first, or has a usual name.
    """
    roles = Roles(
        ("name", "text"), allow_empty=True, free_text=True, known_names=entities, select_all=True
    )
    table = read_table(path, roles, ReadOptions(None, encoding, delimiter, prefix="text_"))
    if not len(table):
        raise InputError(f"{table.source or path} holds no text")
    cells = list(table.columns.to_pydict().values())
    names = [[_resolve_name(cell, entities) for cell in column] for column in cells]
    index = _find_name_column(
        table.source, list(table.column_names.values()), names, entities, allow_new
    )
    texts: dict[str, dict[str, None]] = {}
    for name, *row in zip(names[index], *cells, strict=True):
        parts = [cell for cell in row[:index] if not cell.isdecimal()] + row[index + 1 :]
        if any(parts):
            texts.setdefault(name, {})[", ".join(filter(None, parts))] = None
    return {name: " ".join(parts) for name, parts in texts.items()}


def load_entity_texts(
    source: Any, kg: KnowledgeGraph, allow_new: bool = False, **options: Any
) -> dict[str, str]:
    """Return the texts of a file, a DataFrame or a mapping, under the names that `kg` uses.

    Names that `kg` lacks keep their spelling. `options` are those of `read_entity_texts`.
    """
    if isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        source = source if hasattr(source, "columns") else Path(source).expanduser()
        source = read_entity_texts(source, kg.entity_ids, allow_new=allow_new, **options)
    elif not hasattr(source, "items"):
        raise InputError("`entity_text` takes a file, a DataFrame or a mapping of names to texts")
    texts = {}
    for key, text in source.items():
        if isinstance(text, str) and text.strip() and (name := format_name(key)):
            texts[kg.entities[entity] if (entity := kg.find_entity(name)) >= 0 else name] = text
    return texts
