"""Overlapping host work on one item with device work on the adjacent items."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_background(
    function: Callable[[Item], Result], items: Iterable[Item], is_overlapped: bool
) -> Iterator[tuple[Item, Result]]:
    """Yield each item with its result, in order.

    With `is_overlapped`, a worker thread applies `function` to item n while the calling thread
    consumes item n - 1 and produces item n + 1.
    """
    if not is_overlapped:
        yield from ((item, function(item)) for item in items)
        return
    with ThreadPoolExecutor(1) as executor:
        previous = None
        for item in items:
            current = item, executor.submit(function, item)
            if previous:
                yield previous[0], previous[1].result()
            previous = current
        if previous:
            yield previous[0], previous[1].result()
