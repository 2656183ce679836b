"""Queries: triples with `?` or nothing in place of the part to predict."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..graph.encoding import TYPE_SEPARATOR
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.query_types import describe_type_mismatches
from ..tables.reader import read_table
from ..tables.roles import TRIPLE, TYPE_ROLES, ReadOptions, Roles


def read_queries(
    source: Path | Any, kg: KnowledgeGraph, options: ReadOptions | None = None
) -> list[tuple[str | None, ...]]:
    """Read a file or a DataFrame. Two cells alone ask for the tail, unless a header differs.

    Raises:
        InputError: Lists each name that `kg` lacks, or else each type mismatch, with its line.
    """
    known_names = {*kg.entities, *kg.relations}
    roles = Roles(TRIPLE, TRIPLE[::-1], TYPE_ROLES, allow_empty=True, known_names=known_names)
    table = read_table(source, roles, options)
    if isinstance(source, Path) and not len(table):
        raise InputError(f"{source} has no queries")
    if not isinstance(source, Path) and len(table) < len(source):
        raise InputError("the table has blank rows or repeated headers, which get no answer")
    queries, problems = [], list[str]()
    ids = np.full((len(table), 3), -1)
    for index, row in enumerate(table.columns.to_pylist()):
        query = {role: name for role in TRIPLE if (name := row.get(role, "")) not in ("", "?")}
        if len(query) < 2:
            problem = f"expected a triple with at most one ?, but found {list(row.values())}"
            raise table.create_error(index, problem)
        for role, name in query.items():
            if (node_type := row.get(f"{role}_type")) and kg.find_entity(name) < 0:
                query[role] = name = f"{node_type}{TYPE_SEPARATOR}{name}"
            find_id = kg.find_relation if role == "relation" else kg.find_entity
            ids[index, TRIPLE.index(role)] = name_id = find_id(name)
            if name_id < 0:  # Each suggestion scans all names, so only the first few get one.
                error = kg.create_name_error(role, name, suggest=len(problems) < 3)
                problems.append(f"{table.locate_row(index)}: {error}")
        queries.append(tuple(query.get(role) for role in TRIPLE))
    if problems and ids[0].max() < 0 and isinstance(source, Path) and not table.column_names:
        problems.append("If the first row is a header, pass `header=True`.")
    mismatches = {} if problems else describe_type_mismatches(kg, ids)
    problems += [f"{table.locate_row(index)}: {text}" for index, text in mismatches.items()]
    if problems:
        raise InputError("\n".join(problems))
    return queries
