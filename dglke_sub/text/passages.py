"""Texts with the spans of an edge's head and tail."""

import re
from typing import NamedTuple

from ..graph.encoding import TYPE_SEPARATOR

Span = tuple[int, int]

_CONTEXT_CHARACTERS = 200
"""Characters kept on each side of an entity, so that no encoder's length limit cuts it off."""
_ENTITY_TAG = re.compile(r"</?e([12])>", re.IGNORECASE)
_ENTITY_MARKERS = "@", "#"
"""Markers in the encoder's vocabulary work without fine-tuning, unlike new tokens."""


class Passage(NamedTuple):
    text: str
    spans: tuple[Span, ...]
    """Each gets a vector: an entity's entire text, or a sentence's head and tail."""


def create_single_span_passage(text: str) -> Passage:
    return Passage(text, ((0, len(text)),))


def mark_mentions(sentence: str, head: Span, tail: Span) -> Passage:
    """Insert markers around the head and the tail, which may overlap."""
    # At equal offsets, a closing marker precedes an opening one.
    offsets = sorted((s[i], not i, role) for role, s in enumerate((head, tail)) for i in (0, 1))
    text, cursor, bounds = "", max(0, offsets[0][0] - _CONTEXT_CHARACTERS), {}
    for offset, is_start, role in offsets:
        between = sentence[cursor:offset]
        if len(between) > 2 * _CONTEXT_CHARACTERS:
            between = f"{between[:_CONTEXT_CHARACTERS]} ... {between[-_CONTEXT_CHARACTERS:]}"
        text = f"{text}{between} {_ENTITY_MARKERS[role]} "
        bounds[role, is_start], cursor = len(text) - 1 - is_start, offset
    spans = tuple((bounds[role, True], bounds[role, False]) for role in (0, 1))
    return Passage(text + sentence[cursor : cursor + _CONTEXT_CHARACTERS], spans)


def remove_entity_tags(sentence: str) -> str:
    return _ENTITY_TAG.sub("", sentence)


def locate_mentions(
    sentence: str, head: str | None = None, tail: str | None = None
) -> Passage | None:
    """Mark the head and the tail at the tags `<e1>` and `<e2>`, or else at their names."""
    tags: dict[str, list[int]] = {"1": [], "2": []}
    removed_count = 0
    for tag in _ENTITY_TAG.finditer(sentence):
        tags[tag[1]].append(tag.start() - removed_count)
        removed_count += len(tag[0])
    sentence = remove_entity_tags(sentence)
    if all(len(offsets) == 2 and offsets[0] < offsets[1] for offsets in tags.values()):
        return mark_mentions(sentence, *((start, stop) for start, stop in tags.values()))
    if not (head and tail):
        return None
    pairs = [(a, b) for a in _find_mentions(sentence, head) for b in _find_mentions(sentence, tail)]
    disjoint = [(a, b) for a, b in pairs if a[1] <= b[0] or b[1] <= a[0]]
    return mark_mentions(sentence, *(disjoint or pairs)[0]) if pairs else None


def _find_mentions(sentence: str, name: str) -> list[Span]:
    """The first eight spans of `name`, in any letter case and without its type."""
    words = re.split(r"[\s_]+", name.rpartition(TYPE_SEPARATOR)[2] or name)
    # Whole words come first. Some scripts join a name to its endings, or put no spaces at all.
    for letter in (r"[^\W_]", "[a-z0-9]"):
        pattern = rf"(?<!{letter})" + r"[\s_]+".join(map(re.escape, words)) + rf"(?!{letter})"
        if spans := [match.span() for match in re.finditer(pattern, sentence, re.IGNORECASE)]:
            break
    return spans[:8]
