"""Triples with times, as `time_column` reads them, and their splits by time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .schema import Ids, Schema, Weights

Times = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Events:
    """Rows of (head, relation, tail) in order of time. A triple may occur at several times."""

    triples: Ids
    times: Times
    weights: Weights
    """Each event's `edge_weight`, or 1."""
    has_dates: bool
    """Whether `times` are seconds since 1970 in UTC, and not plain numbers."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> Events:
        return Events(self.triples[rows], self.times[rows], self.weights[rows], self.has_dates)

    @staticmethod
    def concatenate(parts: Iterable[Events]) -> Events:
        *arrays, has_dates = zip(*(vars(part).values() for part in parts), strict=True)
        triples, times, weights = map(np.concatenate, arrays)
        return Events(triples, times, weights, has_dates[0])

    def deduplicate(self, schema: Schema) -> Events:
        """Sort by time and triple. Of equal events, keep the one with the largest weight."""
        keys = schema.compute_triple_keys(self.triples)
        order = np.lexsort((-self.weights, keys, self.times))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(keys[order]) != 0) | (np.diff(self.times[order]) != 0)
        return self[order[is_first]]

    def merge_repeats(self, schema: Schema) -> tuple[Ids, Weights]:
        """Return the distinct triples by first occurrence, each with its largest weight."""
        keys = schema.compute_triple_keys(self.triples)
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weights, order = np.zeros(len(first_rows), np.float32), np.argsort(first_rows)
        np.maximum.at(weights, inverse, self.weights)
        return self.triples[first_rows[order]], weights[order]

    def describe_period(self) -> str:
        """Return the first and the last time, as in "2014-11-25 to 2014-12-12"."""
        bounds = self.times[[0, -1]]
        if not self.has_dates:
            return " to ".join(f"{time:.15g}" for time in bounds)
        dates = (bounds * 1e6).round().astype("datetime64[us]")
        return " to ".join(np.datetime_as_string(dates, "auto"))


def derive_splits(
    events: Mapping[str, Events], schema: Schema
) -> tuple[dict[str, Ids], dict[str, Weights]]:
    """Return the triples and weights by split: distinct for training, else one for each event."""
    splits = {split: part.triples for split, part in events.items()}
    weights = {split: part.weights for split, part in events.items()}
    splits["train"], weights["train"] = events["train"].merge_repeats(schema)
    return splits, weights


def check_time_order(events: Mapping[str, Events]) -> None:
    """Refuse given splits whose periods overlap."""
    named = [(split, part) for split, part in events.items() if len(part)]
    for (earlier_split, earlier), (split, later) in pairwise(named):
        if later.times[0] <= earlier.times[-1]:
            raise InputError(
                f"the given splits are not in order of time: {earlier_split} spans "
                f"{earlier.describe_period()}, and {split} {later.describe_period()}; put all "
                "events in one file to hold out the latest, or omit `time_column`"
            )


def split_by_time(events: Events, split_size: int) -> dict[str, Events]:
    """Hold out the latest times, so that valid and test come closest to `split_size` events."""
    starts = np.unique(events.times, return_index=True)[1]
    if len(starts) < 3:
        raise InputError(
            f"`time_column` has {len(starts)} distinct values, and train, valid and test need one "
            "each; pass `holdout=0` to train on all events"
        )
    test_index = 2 + np.abs(len(events) - starts[2:] - split_size).argmin()
    test_start = starts[test_index]
    valid_start = starts[1 + np.abs(test_start - starts[1:test_index] - split_size).argmin()]
    return {
        "train": events[:valid_start],
        "valid": events[valid_start:test_start],
        "test": events[test_start:],
    }


def create_simultaneous_events(triples: Ids, time: float, has_dates: bool) -> Events:
    return Events(
        triples, np.full(len(triples), time), np.ones(len(triples), np.float32), has_dates
    )


def assign_events(
    events: Mapping[str, Events], old: Mapping[str, Ids], new: Mapping[str, Ids], schema: Schema
) -> dict[str, Events]:
    """Return the events of the splits `new`, given the `events` of the splits `old`.

    A training triple keeps its events, or occurs at the last training time. The triples of a
    changed held-out split share one time after all earlier splits.
    """
    result, time = {}, events["train"].times[-1]
    for split, triples in new.items():
        part = events[split]
        if not np.array_equal(triples, old[split]):
            if split == "train":
                part = part[schema.find_triples(triples, part.triples) >= 0]
                triples = triples[schema.find_triples(part.triples, triples) < 0]
            else:
                part, time = part[:0], np.nextafter(time, np.inf)
            part = Events.concatenate(
                [part, create_simultaneous_events(triples, time, part.has_dates)]
            )
        result[split], time = part, part.times.max(initial=time)
    return result
