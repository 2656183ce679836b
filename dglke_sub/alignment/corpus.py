"""The samples of alignment: edges that carry text."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..graph.knowledge_graph import SPLITS, KnowledgeGraph
from ..graph.schema import Ids
from ..text.passages import Passage, create_single_span_passage
from .sentences import NO_RELATION, Sentence

log = logging.getLogger(__name__)

_HOLDOUT_FRACTION = 0.1


@dataclass
class Corpus:
    kg: KnowledgeGraph
    passages: list[Passage]
    triple_indices: Ids
    """Each sample's row of `kg.concatenate_splits()`, in rising order."""
    span_indices: Ids
    """(samples, 2): the spans of its head and its tail, indexed over all passages."""

    def __post_init__(self) -> None:
        self.triples = self.kg.concatenate_splits()[self.triple_indices]
        bounds = np.cumsum([len(self.kg.train), len(self.kg.valid)])
        parts = np.split(np.arange(len(self.triples)), self.triple_indices.searchsorted(bounds))
        self.splits = dict(zip(SPLITS, parts, strict=True))


def build_entity_text_corpus(kg: KnowledgeGraph, texts: Mapping[str, str]) -> Corpus:
    """A sample for each triple whose head and tail both have a text."""
    if unknown := [name for name in texts if name not in kg.entity_ids]:
        message = "Ignored the texts of %s names that the graph lacks, such as %r; case matters."
        log.warning(message, f"{len(unknown):,}", unknown[0])
    text_ids, entity_spans = dict[str, int](), np.full(kg.num_entities, -1)
    for entity, text in enumerate(map(texts.get, kg.entities)):
        if isinstance(text, str) and text.strip():
            entity_spans[entity] = text_ids.setdefault(text, len(text_ids))
    spans = entity_spans[kg.concatenate_splits()[:, ::2]]
    rows = np.flatnonzero((spans >= 0).all(axis=1))
    if len(missing := np.flatnonzero(entity_spans < 0)):
        message = "%s entities have no text, such as %r; their %s edges count only as neighbours."
        edge_count = f"{len(spans) - len(rows):,}"
        log.warning(message, f"{len(missing):,}", kg.entities[missing[0]], edge_count)
    return Corpus(kg, list(map(create_single_span_passage, text_ids)), rows, spans[rows])


def build_sentence_graph(sentences: Sequence[Sentence], seed: int) -> KnowledgeGraph:
    """The sentences' own graph. All edges between two entities fall in the same split."""
    triples = list(dict.fromkeys(sentence[:3] for sentence in sentences))
    pairs = sorted({(min(h, t), max(h, t)) for h, _, t in triples})
    if len(pairs) < 5:
        raise InputError(f"alignment needs sentences on five pairs of entities, not {len(pairs)}")
    ranks = np.random.default_rng(seed).permutation(len(pairs))
    codes = ranks // max(1, round(_HOLDOUT_FRACTION * len(pairs)))
    split_codes = dict(zip(pairs, np.minimum(codes, 2).tolist(), strict=True))
    test, valid, train = (
        [(h, r, t) for h, r, t in triples if split_codes[min(h, t), max(h, t)] == code]
        for code in range(3)
    )
    return KnowledgeGraph.from_triples(train, valid, test, columns="hrt", types="none")


def build_sentence_corpus(kg: KnowledgeGraph, sentences: Sequence[Sentence]) -> Corpus:
    """A sample for each sentence of a triple of the graph."""
    triples = [triple for split in SPLITS for triple in kg.get_named_triples(split)]
    row_ids = {triple: row for row, triple in reversed(list(enumerate(triples)))}
    row_ids = {(h, NO_RELATION, t): row for (h, _, t), row in row_ids.items()} | row_ids
    samples = sorted({(row_ids[s[:3]], s.passage) for s in sentences if s[:3] in row_ids})
    if unknown := [s[:3] for s in sentences if s[:3] not in row_ids]:
        if not samples:
            raise InputError(f"no sentence is about an edge of the graph; it lacks {unknown[0]}")
        message = "Ignored %s sentences about edges that the graph lacks, such as %s."
        log.warning(message, f"{len(unknown):,}", unknown[0])
    rows = np.array([row for row, _ in samples], np.int64)
    if missing_count := len(triples) - len(np.unique(rows)):
        log.warning(
            "%s edges have no sentence; they count only as neighbours.", f"{missing_count:,}"
        )
    span_indices = np.arange(2 * len(rows)).reshape(-1, 2)
    return Corpus(kg, [passage for _, passage in samples], rows, span_indices)
