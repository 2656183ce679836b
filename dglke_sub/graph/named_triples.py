"""Triples with their names: read for evaluation against a graph, or written as a table."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .events import Times
from .knowledge_graph import KnowledgeGraph
from .schema import Ids, Schema

if TYPE_CHECKING:
    from ..tables.reader import Table
    from ..tables.roles import ReadOptions

log = logging.getLogger(__name__)

DISPLAY_COLUMNS = ("head_name", "tail_name")


@dataclass(frozen=True, eq=False)
class NamedTriples:
    """Unlike a graph, it holds no other triples, so a result can keep it."""

    ids: Ids
    entities: Sequence[str]
    """Those of the graph, followed by the names that it lacks."""
    schema: Schema
    display_names: Mapping[str, str]
    times: Times | None = None
    """Those of held-out events; infinite for triples that were given without a time."""
    has_dates: bool = False

    @classmethod
    def from_split(cls, kg: KnowledgeGraph, split: str) -> NamedTriples:
        times, has_dates = kg.get_times(split), bool(kg.events and kg.events[split].has_dates)
        return cls(kg.splits[split], kg.entities, kg.schema, kg.display_names, times, has_dates)

    def select_rows(self, rows: Any) -> NamedTriples:
        times = None if self.times is None else self.times[rows]
        return replace(self, ids=self.ids[rows], times=times)

    def find_scorable_rows(self) -> NDArray[np.bool_]:
        """Whether the graph has each triple's entities, and its relation joins their types."""
        is_scorable = np.maximum(self.ids[:, 0], self.ids[:, 2]) < self.schema.num_entities
        is_scorable[is_scorable] = self.schema.has_edge_type(self.ids[is_scorable])
        return is_scorable

    def to_rows(self) -> list[tuple[Any, ...]]:
        """Return each (head, relation, tail) by name; an event also has its time."""
        entities, relations = self.entities, self.schema.relations
        rows = [(entities[h], relations[r], entities[t]) for h, r, t in self.ids.tolist()]
        if self.times is None:
            return list(rows)
        return [(*row, time) for row, time in zip(rows, self.times.tolist(), strict=True)]

    def to_columns(self) -> dict[str, Any]:
        """Return the columns head, relation and tail, and `DISPLAY_COLUMNS` if there are any."""
        from ..tables.writer import take_names

        heads, relations, tails = self.ids.T
        columns = {
            "head": take_names(self.entities, heads),
            "relation": take_names(self.schema.relations, relations),
            "tail": take_names(self.entities, tails),
        }
        if self.display_names:
            names = [self.display_names.get(name, "") for name in self.entities]
            columns |= {
                "head_name": take_names(names, heads),
                "tail_name": take_names(names, tails),
            }
        if self.times is not None and np.isfinite(self.times).all():
            dates = self.times.round().astype("datetime64[s]") if self.has_dates else None
            columns["time"] = self.times if dates is None else dates
        return columns


def _read_triple_table(source: Any, kg: KnowledgeGraph, options: ReadOptions) -> Table:
    import pyarrow as pa

    from ..tables.reader import read_table
    from ..tables.roles import TRIPLE, TYPE_ROLES, Roles
    from ..tables.values import format_name
    from .edge_markers import MARKER_ROLES

    if isinstance(source, str | os.PathLike):
        if not (source := Path(source).expanduser()).exists():
            raise InputError(f"{source} does not exist")
    elif not hasattr(source, "columns"):
        rows = list(source)
        for number, row in enumerate(rows, 1):
            if isinstance(row, str | Mapping) or not hasattr(row, "__len__") or len(row) != 3:
                raise InputError(f"row {number} is no (head, relation, tail) triple: {row!r:.80}")
        source = pa.table({n: [format_name(row[i]) for row in rows] for i, n in enumerate(TRIPLE)})
    omissible = ("relation",) * (kg.num_relations == 1)
    known_names = {*kg.entities, *kg.relations}
    roles = Roles(TRIPLE, omissible, (*TYPE_ROLES, *MARKER_ROLES), known_names=known_names)
    return read_table(source, roles, options)


def _select_marked_rows(table: Table, are_true: bool, split: str) -> NDArray[np.bool_]:
    """A label column may mark true and false triples, and a split column those of other splits."""
    from ..tables.roles import FALSE_VALUES, TRUE_VALUES
    from .edge_markers import assign_splits

    columns, is_false = table.columns, np.zeros(len(table), bool)
    if not are_true:
        for role, values in (("label", FALSE_VALUES), ("negated", TRUE_VALUES)):
            if role in table:
                is_false |= [cell.lower() in values for cell in columns[role].to_pylist()]
        columns = columns.drop_columns([r for r in ("label", "negated", "qualifier") if r in table])
    masks = assign_splits(columns, table.column_names, table.source, table.create_error, split)
    return masks[split] & is_false if is_false.any() else masks[split]


def read_named_triples(
    source: Any, kg: KnowledgeGraph, options: ReadOptions, are_true: bool, split: str = "test"
) -> NamedTriples:
    """Read the distinct triples of a path, a DataFrame or (head, relation, tail) rows.

    Raises:
        InputError: A relation is unknown, or an entity of a false triple, or one of every triple.
    """
    table = _read_triple_table(source, kg, options)
    rows = np.flatnonzero(_select_marked_rows(table, are_true, split) if len(table) else [])
    if not len(rows):
        raise InputError(f"{table.source or 'the table'} has no {split} triples")
    ids, new_ids = np.zeros((len(rows), 3), np.int64), dict[str, int]()
    for column, role in enumerate(("head", "relation", "tail")):
        if role not in table:
            continue
        columns = table.columns.select([r for r in (role, f"{role}_type") if r in table])
        keys = list(zip(*columns.take(rows).to_pydict().values(), strict=True))
        found = {key: _find_name(kg, role, *key) for key in dict.fromkeys(keys)}
        for key in (key for key, name_id in found.items() if name_id < 0):
            if role == "relation" or not are_true:
                error = kg.create_name_error(role, key[0])
                raise table.create_error(rows[keys.index(key)], str(error))
            name = key[0] if "::" in key[0] else "::".join(key[::-1])
            found[key] = new_ids.setdefault(name, kg.num_entities + len(new_ids))
        ids[:, column] = [found[key] for key in keys]
    if (ids[:, ::2] >= kg.num_entities).any(axis=1).all():
        error = kg.create_name_error("entity", next(iter(new_ids)))
        raise InputError(
            f"every triple of {table.source} names an entity that the run lacks ({error}); "
            "if they belong to another graph, pass it as `graph`"
        )
    times, has_dates = np.full(len(ids), np.inf), False
    if "time" in table:
        times, has_dates = _read_times(table, rows, kg, split)
    first_rows = np.sort(np.unique(np.column_stack([ids, times]), axis=0, return_index=True)[1])
    if repeat_count := len(ids) - len(first_rows):
        log.warning("%s: %s repeated triples count once.", table.source, f"{repeat_count:,}")
    names = [*kg.entities, *new_ids], kg.schema, kg.display_names
    triples = NamedTriples(ids, *names, times if kg.events else None, has_dates)
    return triples.select_rows(first_rows)


def _read_times(table: Table, rows: Ids, kg: KnowledgeGraph, split: str) -> tuple[Times, bool]:
    from ..tables.times import TimeParser

    if not kg.events:
        raise InputError("`time_column` is for a run that was trained with it")
    parser, history = TimeParser(), kg.get_earlier_events(split)
    is_used = np.bincount(rows, minlength=len(table)) > 0
    times = parser.parse_column(table.columns["time"], is_used, table.create_error).to_numpy()[rows]
    times = times.astype(np.int64) / 1e6 if parser.has_dates else times
    if parser.has_dates != history.has_dates or times.min() <= history.times[-1]:
        problem = f"the run has seen the events of {history.describe_period()}; give later ones"
        raise table.create_error(rows[times.argmin()], problem)
    return times, history.has_dates


def _find_name(kg: KnowledgeGraph, role: str, name: str, node_type: str = "") -> int:
    if role == "relation":
        return kg.find_relation(name)
    if node_type and (entity := kg.find_entity(f"{node_type}::{name}")) >= 0:
        return entity
    return kg.find_entity(name)
