"""The errors that a user can cause, and the checks that raise them."""

import difflib
import heapq
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Bad data, a bad setting or a bad run directory. The message names the cause."""


class DivergedError(InputError):
    """Training or scoring produced NaN, infinite or exploding values."""


class SignalInterrupt(KeyboardInterrupt):
    """A signal ended the work."""

    def __init__(self, signal: int, message: str = "stopped") -> None:
        super().__init__(message)
        self.signal = signal


def match_choice(description: str, value: object, options: Collection[str]) -> str:
    """Return the option that `value` spells, in any letter case."""
    for option in options:
        if option.lower() == str(value).lower():
            return option
    raise InputError(f"unknown {description} {value!r}; choose from {', '.join(options)}")


def create_unknown_name_error(description: str, name: str, names: Iterable[str]) -> InputError:
    """Build the error for a name that is not among `names`, with the closest ones."""
    query = name.strip().casefold()
    trigrams = {query[i : i + 3] for i in range(max(1, min(len(query), 200) - 2))}

    def count_shared_trigrams(other: str) -> tuple[int, int]:
        folded = other.casefold()
        return sum(trigram in folded for trigram in trigrams), -abs(len(folded) - len(query))

    def compute_similarity(other: str) -> float:
        folded = other.casefold()
        ratio = difflib.SequenceMatcher(None, query, folded).ratio()
        return ratio + (0.6 if query and query in folded else 0.0)

    # difflib takes a minute over a million names, so shared trigrams pick its candidates.
    shortlist = heapq.nlargest(300, names, key=count_shared_trigrams)
    closest = heapq.nlargest(3, shortlist, key=compute_similarity)
    suggestions = [repr(other) for other in closest if compute_similarity(other) >= 0.6]
    hint = f"; did you mean {' or '.join(suggestions)}?" if suggestions else ""
    return InputError(f"unknown {description} {name!r}{hint}")
