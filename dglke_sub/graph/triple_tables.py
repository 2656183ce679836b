"""Tables of triples: their roles, and the checks on columns whose order is only assumed."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..tables.batches import match_values, repeat_text
from ..tables.header import NUMBER
from ..tables.reader import Table, read_table
from ..tables.roles import TRIPLE, TYPE_ROLES, ReadOptions, Roles, match_column_names
from ..tables.times import TimeParser
from .edge_markers import MARKER_ROLES, assign_splits
from .triple_weights import parse_weights

log = logging.getLogger(__name__)

DEFAULT_RELATION = "edge"
_ROLES = Roles(TRIPLE, omissible=("relation",), optional=(*MARKER_ROLES, "direction"))
_REVERSED_ROLES = dict(zip(TRIPLE + TYPE_ROLES, TRIPLE[::-1] + TYPE_ROLES[::-1], strict=True))
_SAMPLE_ROWS = 5_000
_BRACKETED_IRI = r"^<(\w+:.*)>$"
_MAY_BE_SPLIT = ContextVar("may_be_split", default=True)


@contextmanager
def suppress_split_warning() -> Iterator[None]:
    """Read triples that are never split, so that an unread time column inflates no metric."""
    token = _MAY_BE_SPLIT.set(False)
    try:
        yield
    finally:
        _MAY_BE_SPLIT.reset(token)


def read_splits(
    sources: Mapping[str, Any], options: ReadOptions, read_types: bool, has_id_maps: bool = False
) -> dict[str, Any]:
    """Read a file or DataFrame for each split, and return the true triples of each split.

    A split column or mask overrides the source's split. Tables whose relations are IRIs in angle
    brackets are read as RDF, unless id maps fix the spelling of the names.
    """
    tables: dict[str, Table] = {}
    for split, source in sources.items():
        optional = TYPE_ROLES * read_types + _ROLES.optional + ("weight",) * (split != "train")
        known_names = find_special_names(table.columns for table in tables.values())
        roles = replace(_ROLES, optional=optional, known_names=known_names)
        if len(table := read_table(source, roles, options)):
            tables[split] = table
    relations = [t.columns["relation"] for t in tables.values() if "relation" in t]
    has_iris = any(_match_pattern(column, _BRACKETED_IRI, b"<").any() for column in relations)
    splits: dict[str, list[Any]] = {"train": [], "valid": [], "test": []}
    time_parser = TimeParser()
    for default_split, table in tables.items():
        has_unread_times = table.unread_time_column and "time" not in table
        if default_split == "train" and has_unread_times and _MAY_BE_SPLIT.get():
            log.warning(
                "%s: a column seems to hold times. A random split trains on events later than the "
                "held-out ones, which inflates the metrics; to hold out the latest, pass "
                "`time_column=%r`.",
                table.source,
                table.unread_time_column,
            )
        if not options.columns:
            _check_column_order(table)
        if default_split == "train" and isinstance(sources["train"], Path):
            _check_header_rows(table, [other.columns for other in tables.values()], options.header)
        columns, is_used = _select_triples(table, is_rdf=has_iris and not has_id_maps)
        masks = assign_splits(
            table.columns, table.column_names, table.source, table.create_error, default_split
        )
        is_used &= np.any(list(masks.values()), axis=0)
        if "time" in table:
            times = time_parser.parse_column(table.columns["time"], is_used, table.create_error)
            columns = columns.append_column("time", times)
        if "weight" in table:
            weights = parse_weights(table.columns["weight"], is_used, table.create_error)
            columns = columns.append_column("weight", pa.array(weights))
        for split, mask in masks.items():
            if (mask := mask & is_used).any():
                splits[split].append(columns if mask.all() else columns.filter(mask))
            if "direction" in table:  # Gephi's Type
                mask &= _match_pattern(table.columns["direction"], "(?i)undirected|mutual")
                names = [_REVERSED_ROLES.get(role, role) for role in columns.column_names]
                splits[split] += [columns.filter(mask).rename_columns(names)] * bool(mask.any())
    return {s: pa.concat_tables(t, promote_options="default") for s, t in splits.items() if t}


def _match_pattern(column: Any, pattern: str, byte: bytes = b"") -> Any:
    return match_values(column, pc.match_substring_regex, pattern, byte=byte)


def _select_triples(table: Table, is_rdf: bool) -> tuple[Any, Any]:
    """Return the columns of names and types, and the mask of the rows that join two entities."""
    columns = {role: table.columns[role] for role in TRIPLE + TYPE_ROLES if role in table}
    endpoints = [columns[role][0].as_py() for role in ("head", "tail")]
    if "relation" not in columns:
        message = "%s has no relation column, so each row, from %s on, has the relation %r."
        log.warning(message, table.source, " -> ".join(endpoints), DEFAULT_RELATION)
        if all(map(str.isdecimal, endpoints)):
            log.warning("Equal ids are one entity, unless head_type and tail_type differ.")
        columns["relation"] = pa.chunked_array([repeat_text(DEFAULT_RELATION, len(table))])
    for role in ("head", "tail"):
        is_null = match_values(columns[role], pc.is_in, pa.array(["NA", "\\N", "NULL"]), byte=b"N")
        if len(rows := np.flatnonzero(is_null)):
            message = "%s: the %s %r is read as a name, in %d rows. If it means missing, drop them."
            name = columns[role][rows[0]].as_py()
            log.warning(message, table.locate_row(rows[0]), role, name, len(rows))
    if not is_rdf:
        return pa.table(columns), np.ones(len(table), bool)
    if (is_literal := _match_pattern(columns["tail"], r'^".*"(@.+|\^\^.+)?$')).any():
        message = "%s: skipped %d triples whose object is a literal."
        log.warning(message, table.source, is_literal.sum())
    for role, column in columns.items():
        names = pc.replace_substring_regex(column.cast(pa.string()), _BRACKETED_IRI, r"\1")
        columns[role] = names.dictionary_encode()
    return pa.table(columns), ~is_literal


def find_special_names(tables: Iterable[Any]) -> Collection[str]:
    """Return the names that start like a quoted cell or a comment, for `Roles.known_names`."""
    return {
        name
        for table in tables
        for column in table.columns
        if pa.types.is_dictionary(column.type)  # Times and weights hold no names.
        for chunk in column.chunks
        for prefix in '"#'
        for name in chunk.dictionary.filter(pc.starts_with(chunk.dictionary, prefix)).to_pylist()
    }


def _check_column_order(table: Table) -> None:
    """Refuse a middle column that holds entities, unless a header calls it the relation."""
    named = match_column_names(list(table.column_names.values()), _ROLES)
    if "relation" in named or "relation" not in table:
        return
    if len(named) > 1:
        message = "%s: read %r as the relation; if it is none, pass `columns='HEAD,TAIL'`."
        log.warning(message, table.source, table.column_names["relation"])
        return
    step = -(-len(table) // _SAMPLE_ROWS)
    first, middle, last = (set(_sample_names(table.columns[role], step)) for role in TRIPLE)
    is_numeric = [all(map(NUMBER.fullmatch, names)) for names in (first, middle, last)]
    if all(is_numeric):  # Ids of entities and of relations overlap, so only their counts tell.
        is_swapped = len(middle) > max(4, 2 * len(last))
        joins_first = len(middle) > 4 and 2 * len(middle) > len(first) and bool(middle & first)
    else:
        is_swapped = len(middle) > (2 if len(middle & first) > 1 else 4) * len(last)
        is_swapped &= last.isdisjoint(first | middle)
        joins_first = 2 * len(middle & first) >= max(len(middle), 5)
    is_score = is_numeric[2] and any(re.search(r"[.,]\d*[1-9]", name) for name in last)
    is_score = (is_score and is_numeric[1]) or (
        is_numeric[2] and not is_numeric[0] and len(middle) > max(10, min(len(table), 500) // 4)
    )
    if is_swapped or is_score or (joins_first and 10 * len(last & (first | middle)) < len(last)):
        advice = "`columns='1,3,2'` if it is the relation, `columns='1,2'` if it is an attribute"
        problem = f"the last column does not look like the tail; pass {advice}, "
        raise table.create_error(0, problem + "or `columns='1,2,3'` if it is the tail")
    if 2 * len(middle & last) >= max(len(middle), 5) and first.isdisjoint(middle | last):
        problem = "the first column looks like the relation; pass `columns='2,1,3'` if it is, "
        raise table.create_error(0, problem + "or `columns='1,2,3'` if it is the head")


def _sample_names(column: Any, step: int) -> list[str]:
    chunks = (c.take(np.arange(0, len(c), step)).dictionary_decode() for c in column.chunks)
    return [name for chunk in chunks for name in chunk.to_pylist()]


def _check_header_rows(train: Table, tables: list[Any], header: bool | None) -> None:
    """Find headers with unusual names: rows none of whose names occurs in a different row.

    A first row of that kind is refused. A later one, which no option could settle, is reported.
    """
    columns = train.columns.select([role for role in TRIPLE if role in train])
    first, *sample = columns.slice(0, _SAMPLE_ROWS).to_pylist()
    sample = [row for row in sample if row != first]
    counted_roles = ["relation"] if "relation" in first else list(first)
    counts = Counter(row[role] for row in sample for role in counted_roles)
    # Where many values occur once, an isolated row is normal, unless it alone lacks digits.
    is_repetitive = len(train) >= 20 and 4 * list(counts.values()).count(1) <= len(counts)
    has_digits = [any(map(str.isdigit, "".join(row.values()))) for row in (first, *sample[:200])]
    is_distinct = is_repetitive or (len(sample) > 1 and all(has_digits[1:]) and not has_digits[0])
    if header is None and not train.column_names and is_distinct and _is_isolated(first, tables):
        advice = "pass `header=True` if it is, or `header=False` if it is not"
        raise train.create_error(0, f"this row looks like a header; {advice}")
    if header is False or "relation" not in first or not is_repetitive:
        return
    counts.clear()
    for chunk in columns["relation"].chunks:
        row_counts = np.bincount(chunk.indices.to_numpy()).tolist()
        counts.update(dict(zip(chunk.dictionary.to_pylist(), row_counts, strict=False)))
    for relation, _ in (+counts).most_common()[-3:]:
        index = match_values(columns["relation"], pc.equal, relation).argmax()
        if _is_isolated(row := columns.slice(index, 1).to_pylist()[0], tables):
            message = "%s: %s shares no name with another row. If it is a header, remove it."
            log.warning(message, train.locate_row(index), list(row.values()))


def _is_isolated(row: dict[str, str], tables: list[Any]) -> bool:
    """Whether the names in `row` occur only in copies of it."""
    for batch in (batch for table in tables for batch in table.to_batches() if len(batch)):
        roles = [role for role in row if role in batch.schema.names]
        is_copy = np.all([match_values(batch[r], pc.equal, row[r]) for r in roles], axis=0)
        for role in sorted(roles, key="relation".__ne__):
            names = [row[role]] if role == "relation" else [row["head"], row["tail"]]
            if (match_values(batch[role], pc.is_in, pa.array(names)) & ~is_copy).any():
                return False
    return True
