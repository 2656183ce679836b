"""Files of the sentences that edges were read from."""

import json
import logging
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError
from ..tables.reader import read_table
from ..tables.roles import ReadOptions, Roles
from ..tables.streams import get_format_suffix, read_blocks
from ..text.passages import Passage, locate_mentions, mark_mentions, remove_entity_tags

log = logging.getLogger(__name__)

NO_RELATION = "unlabelled"
_ROLES = Roles(
    ("head", "relation", "tail", "sentence"),
    omissible=("relation",),
    aliases={"e1": "head", "e2": "tail", "class": "label"},
    free_text=True,
)


class Sentence(NamedTuple):
    head: str
    relation: str
    tail: str
    passage: Passage


def read_sentences(
    path: Path, encoding: str = "utf-8", delimiter: str | None = None
) -> list[Sentence]:
    options = ReadOptions(None, encoding, delimiter, prefix="text_")
    if get_format_suffix(path) == ".json":
        return _read_fewrel(path, options)
    table = read_table(path, _ROLES, options)
    columns = table.columns.to_pydict()
    rows = list(zip(*(columns[role] for role in _ROLES.required if role in columns), strict=True))
    if "relation" in columns and not table.column_names:
        sample = [(remove_entity_tags(row[3]), row[0], row[1], row[2]) for row in rows[:50]]
        second, third = (sum(bool(locate_mentions(*r[:2], r[i])) for r in sample) for i in (2, 3))
        if second > third and 2 * third < len(sample):
            raise table.create_error(0, "column 2 seems to hold tails, not relations; add a header")
    try:
        return parse_sentence_rows(rows)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def parse_sentence_rows(rows: Iterable[Sequence[str]]) -> list[Sentence]:
    """From rows of (head, relation, tail, sentence), or of (head, tail, sentence)."""
    sentences, unmatched = [], []
    for row in rows:
        if len(row) not in (3, 4) or not all(row[:-1]):
            problem = f"expected a head, a relation (if known), a tail and a sentence, not {row}"
            raise InputError(problem[:300])
        head, *relation, tail, text = map(str, row)
        if passage := locate_mentions(text, head, tail):
            sentences.append(Sentence(head, "".join(relation) or NO_RELATION, tail, passage))
        else:
            unmatched.append(f"{head!r} and {tail!r} in {text[:60]!r}")
    advice = "tag them as <e1>head</e1> and <e2>tail</e2>"
    if not sentences:
        raise InputError(f"no sentence holds the names of its head and its tail; {advice}")
    if unmatched:
        message = "Left out %s sentences whose head or tail cannot be found, such as %s; %s."
        log.warning(message, f"{len(unmatched):,}", unmatched[0], advice)
    return sentences


def _read_fewrel(path: Path, options: ReadOptions) -> list[Sentence]:
    """{relation: [{"tokens": [...], "h": [name, id, [[positions]]], "t": ...}]}."""

    def parse_sentence(relation: str, item: Any) -> Sentence:
        starts = [0, *accumulate(len(token) + 1 for token in item["tokens"])]
        endpoints = item["h"], item["t"]
        head, tail = ((starts[min(e[2][0])], starts[max(e[2][0]) + 1] - 1) for e in endpoints)
        passage = mark_mentions(" ".join(item["tokens"]), head, tail)
        return Sentence(str(endpoints[0][1]), relation, str(endpoints[1][1]), passage)

    data = "".join(text for _, text in read_blocks(path, options))
    try:
        return [parse_sentence(r, item) for r, items in json.loads(data).items() for item in items]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not in FewRel's format ({error!r:.200})") from error
