"""Tables with a row for each entity: display names, and lists of candidates."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..tables.reader import Table, read_table
from ..tables.roles import ReadOptions, Roles, is_index_name, normalize_column_name
from ..tables.values import format_name
from .display_names import DisplayNames
from .knowledge_graph import KnowledgeGraph
from .schema import Ids

log = logging.getLogger(__name__)

_DISPLAY_COLUMN_NAMES = ("displayname", "name", "preferredname", "label", "title", "symbol")
_MAX_LISTED_PROBLEMS = 20


def _read_entity_table(
    source: Any, kg: KnowledgeGraph, encoding: str, may_be_list: bool = False
) -> tuple[Table, list[list[str]], int, Ids]:
    """Return the table, its columns, the index of the entities' column, and their ids or -1."""
    source = Path(source).expanduser() if isinstance(source, str | os.PathLike) else source
    names = {*kg.entities, *kg.display_names.values()}
    list_roles = Roles(("name",), allow_empty=True, known_names=names, select_all=True)
    table_roles = replace(list_roles, required=("name", "text"), free_text=True)
    # A list's lines are split only at tabs, so that its names may hold commas.
    for roles in [list_roles] * may_be_list + [table_roles]:
        if not len(table := read_table(source, roles, ReadOptions(encoding=encoding))):
            raise InputError(f"{table.source or source} has no rows")
        columns = list(table.columns.to_pydict().values())
        ids = np.array([list(map(kg.find_entity, column)) for column in columns])
        if (ids >= 0).any():
            break
    counts = np.array([len(np.unique(row[row >= 0])) for row in ids])
    if not counts.any():
        raise InputError(f"{table.source} names no entity of the graph, such as {kg.entities[0]!r}")
    indices = np.flatnonzero(2 * counts >= counts.max()).tolist()
    # A column of row numbers matches as well if the entities are numbered.
    header = table.column_names.values()
    numberings = [
        i for i, name in enumerate(header) if is_index_name(name) and name.lower() != "id"
    ]
    indices = [i for i in indices if i not in numberings] or indices
    best = max(indices, key=counts.__getitem__)
    for other in indices:
        is_conflict = (ids[other] != ids[best]) & (ids[other] >= 0) & (ids[best] >= 0)
        if 2 * is_conflict.sum() > counts[other]:
            first, second = sorted((best + 1, other + 1))
            raise InputError(f"{table.source}: columns {first} and {second} both hold entities")
    return table, columns, best, ids[best]


def _find_display_column(table: Table, columns: list[list[str]], id_column: int) -> int:
    others = [i for i, column in enumerate(columns) if i != id_column and any(column)]
    header = [normalize_column_name(name) for name in table.column_names.values()]
    if len(others) > 1 and header:
        others = [i for i in others if not is_index_name(header[i])]
        for matches in (str.__eq__, str.endswith):
            for name in _DISPLAY_COLUMN_NAMES:
                if len(named := [i for i in others if matches(header[i], name)]) == 1:
                    return named[0]
    if len(others) != 1:
        raise InputError(
            f"{table.source}: cannot tell which column holds the display names; give two columns, "
            "the entity and its name, or a header that calls one column `name`"
        )
    return others[0]


def add_display_names(kg: KnowledgeGraph, source: Any, encoding: str = "utf-8") -> KnowledgeGraph:
    """Return a shallow copy of `kg` with further display names; other entities' rows are skipped.

    Args:
        source: A file or DataFrame with a column of entities and one of names, or a mapping.
    """
    (bare_kg := copy.copy(kg)).display_names = DisplayNames()
    if isinstance(source, Mapping) or getattr(source, "ndim", 0) == 1:
        ids: Iterable[int] = (bare_kg.find_entity(format_name(key)) for key, _ in source.items())
        cells = [format_name(value) for _, value in source.items()]
    else:
        table, columns, index, ids = _read_entity_table(source, bare_kg, encoding)
        cells = columns[_find_display_column(table, columns, index)]
    names: dict[str, str] = {}
    for entity, cell in zip(ids, cells, strict=True):
        if entity >= 0 and cell:  # Later rows of an entity are taken for its synonyms.
            names.setdefault(kg.entities[entity], cell)
    if not names:
        raise InputError(
            f"`display_names` names no entity of the graph, such as {kg.entities[0]!r}"
        )
    log.info("Read display names for %s of %s entities.", f"{len(names):,}", f"{kg.num_entities:,}")
    bare_kg.display_names = DisplayNames(kg.display_names | names)
    return bare_kg


def read_candidates(source: Any, kg: KnowledgeGraph, encoding: str = "utf-8") -> Ids:
    """Return the ids of the entities in a file or a DataFrame, whose other columns are ignored.

    Raises:
        InputError: Lists the names that `kg` lacks, with their lines.
    """
    table, columns, index, ids = _read_entity_table(source, kg, encoding, may_be_list=True)
    rows = [row for row in np.flatnonzero(ids < 0).tolist() if columns[index][row]]
    if rows[:1] == [0] and not table.column_names:
        log.warning("%s: took %r for a header.", table.locate_row(0), columns[index][rows.pop(0)])
    problems = [
        f"{table.locate_row(row)}: {kg.create_name_error('entity', columns[index][row], i < 3)}"
        for i, row in enumerate(rows[:_MAX_LISTED_PROBLEMS])
    ]
    if problems:
        raise InputError(
            "\n".join([f"{len(rows):,} of the `candidates` are not found:", *problems])
        )
    return ids[ids >= 0]
