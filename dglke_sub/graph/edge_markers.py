"""Columns that mark an edge as false or give its split, in files and in graph objects alike."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.roles import FALSE_VALUES, SPLIT_NAMES, TRUE_VALUES, normalize_column_name

log = logging.getLogger(__name__)

MARKER_ROLES = ("negated", "qualifier", "label", "split", *(f"{s}_mask" for s in SPLIT_NAMES))
_BOOLEANS = {"true": TRUE_VALUES, "false": FALSE_VALUES}


def assign_splits(
    columns: Any,
    column_names: Mapping[str, str],
    source: str,
    create_error: Callable[[int, str], InputError],
    default_split: str = "train",
) -> dict[str, Any]:
    """Return a mask of the rows of each split, from an Arrow table with a column for each role.

    A false row is in no split. An empty cell marks nothing.
    """
    if not set(MARKER_ROLES) & set(columns.column_names):
        return {split: np.full(len(columns), split == default_split) for split in SPLIT_NAMES}
    no_rows = np.zeros(len(columns), bool)

    def describe_column(role: str) -> str:
        return f"the column {column_names[role]!r}" if role in column_names else "an extra column"

    def parse_column(role: str, meanings: Mapping[str, Any] = _BOOLEANS) -> dict[str, Any]:
        if role not in columns.column_names:
            return dict.fromkeys(meanings, no_rows)
        name, values = column_names.get(role, ""), pc.utf8_lower(columns[role].cast(pa.string()))
        masks = {key: pc.is_in(values, pa.array(v)).to_numpy() for key, v in meanings.items()}
        is_known = np.any(list(masks.values()), axis=0)
        if role == "label" and not name and not masks["true"].any():
            is_known = no_rows  # A constant 0 or -1 is as likely a time or a weight.
        if not len(unknown := np.flatnonzero(~is_known & pc.not_equal(values, "").to_numpy())):
            return masks
        value, expected = values[unknown[0]].as_py(), " or ".join(meanings)
        problem = f"{describe_column(role)} holds {value!r}, which is not read as {expected}"
        is_explicit = normalize_column_name(name) in ("split", "negated")
        if is_explicit or (name and is_known.sum() > len(unknown)):
            raise create_error(unknown[0], f"{problem}; correct it, or rename the column")
        log.warning("%s: %s, so it is ignored.", source, problem)
        return dict.fromkeys(meanings, no_rows)

    dropped = {"label": parse_column("label")["false"], "negated": parse_column("negated")["true"]}
    if "qualifier" in columns.column_names:  # As in the annotation files of GO and HPO
        qualifiers = columns["qualifier"].cast(pa.string())
        dropped["qualifier"] = pc.match_substring_regex(qualifiers, r"(?i)^not\b").to_numpy()
    masks = {split: parse_column(f"{split}_mask") for split in SPLIT_NAMES}
    splits = {s: rows | masks[s]["true"] for s, rows in parse_column("split", SPLIT_NAMES).items()}
    if (is_shared := splits["train"] & (splits["valid"] | splits["test"])).any():
        message = "%s: %d edges are marked both for training and as held out; they are held out."
        log.warning(message, source, is_shared.sum())
        splits["train"] &= ~is_shared
    unassigned = ~np.any(list(splits.values()), axis=0)
    dropped["train_mask"] = unassigned & masks["train"]["false"]
    splits[default_split] |= unassigned
    for role, rows in dropped.items():
        if count := int(rows.sum()):
            meaning = "in no split" if role == "train_mask" else "false or negated"
            message = "%s: left out %s rows that %s marks as %s."
            log.warning(message, source, f"{count:,}", describe_column(role), meaning)
            splits = {split: mask & ~rows for split, mask in splits.items()}
    return splits
