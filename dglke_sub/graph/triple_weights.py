"""The weight of each triple, as `edge_weight` reads it from a column or an edge attribute."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..tables.times import DECIMAL_NUMBER
from .schema import Ids, Weights


def parse_weights(
    column: Any, is_used: Any, create_error: Callable[[int, str], InputError]
) -> Weights:
    """Convert an Arrow column to float32. Only the rows in the mask `is_used` must be valid."""
    texts = column.cast(pa.string()).fill_null("")
    numbers = pc.if_else(pc.match_substring_regex(texts, DECIMAL_NUMBER), texts, "nan")
    weights: Weights = np.array(numbers.cast(pa.float32()))
    for index in np.flatnonzero(is_used & ~(np.isfinite(weights) & (weights >= 0)))[:1].tolist():
        problem = f"`edge_weight` must be a finite number >= 0, not {texts[index].as_py()!r}"
        raise create_error(index, problem)
    return weights


def merge_duplicate_weights(keys: Ids, weights: Weights) -> Weights:
    """Return the largest weight of each distinct key, in order of first appearance."""
    groups = pa.table({"key": keys, "weight": weights, "row": np.arange(len(keys))}).group_by("key")
    merged = groups.aggregate([("weight", "max"), ("row", "min")]).sort_by("row_min")
    return np.array(merged["weight_max"], np.float32)
