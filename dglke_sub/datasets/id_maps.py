"""The files beside the triples: maps from ids to names, and node types."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.reader import read_table
from ..tables.roles import ReadOptions, Roles


def read_id_map(
    path: Path, encoding: str, name_first: bool = False, known_names: Collection[str] = ()
) -> dict[int, str]:
    """Read rows of an id and a name, in either order. The result is sorted by id.

    Where names are numbers too, the ids are the column that counts from 0. If both do,
    `name_first` decides.
    """
    aliases = {"label": "name", "relation": "name"}
    roles = Roles(("id", "name"), aliases=aliases, free_text=True, known_names=known_names)
    table = read_table(path, roles, ReadOptions(encoding=encoding))
    columns = [table.columns[role].cast(pa.string()).to_pylist() for role in roles.required]
    orders = [columns[::-1], columns] if name_first else [columns, columns[::-1]]
    candidates = [
        dict(sorted(zip(map(int, ids), names, strict=True)))
        for ids, names in ([columns] if table.column_names else orders)
        if all(cell.isdecimal() and len(cell) < 100 for cell in ids)
    ]
    if not candidates:
        ids = max(columns, key=lambda cells: sum(map(str.isdecimal, cells)))
        index = next((i for i, cell in enumerate(ids) if not cell.isdecimal()), 0)
        raise table.create_error(index, "expected an integer id and a name")
    if not (maps := [names for names in candidates if len(set(names.values())) == len(table)]):
        raise InputError(f"{path}: an id or a name occurs twice")
    return min(maps, key=lambda names: max(names, default=0))


def apply_id_map(
    tables: dict[str, Any],
    roles: Sequence[str],
    names: Mapping[int, str],
    path: Path,
    prefer_ids: bool,
) -> bool:
    """Check the `roles` columns against an id map. If they hold its ids, replace them by its names.

    Returns whether they held ids. `prefer_ids` decides where each cell is both an id and a name.
    """
    name_array, id_array = (pa.array(v, pa.string()) for v in (names.values(), map(str, names)))
    chunks = [c for table in tables.values() for role in roles for c in table[role].chunks]
    used = [chunk.dictionary.take(pc.unique(chunk.indices)) for chunk in chunks]
    cells = pc.unique(pa.chunked_array(used, pa.string()))
    not_names, not_ids = (
        cells.filter(pc.invert(pc.is_in(cells, a))) for a in (name_array, id_array)
    )
    if not len(not_names) and (len(not_ids) or not prefer_ids):
        return False
    if len(not_ids):
        name = min(not_names, not_ids, key=len)[0].as_py()
        raise InputError(f"the triples name {name!r}, which {path} lacks")
    for split, table in tables.items():
        for role in roles:
            indices = pc.index_in(table[role].cast(pa.string()), id_array).combine_chunks()
            column = pa.DictionaryArray.from_arrays(indices, name_array)
            tables[split] = table = table.set_column(table.column_names.index(role), role, column)
    return True


def read_node_types(path: Path, encoding: str, known_names: Collection[str]) -> dict[str, str]:
    """Read rows of a name and its type. With more columns, a header must say which they are."""
    roles = Roles(("name", "type"), known_names=known_names)
    table, types = read_table(path, roles, ReadOptions(encoding=encoding)), dict[str, str]()
    columns = (table.columns[role].cast(pa.string()).to_pylist() for role in roles.required)
    for index, (name, node_type) in enumerate(zip(*columns, strict=True)):
        if types.setdefault(name, node_type) != node_type:
            problem = f"{name!r} has two types, {types[name]!r} and {node_type!r}"
            raise table.create_error(index, problem)
    return types
