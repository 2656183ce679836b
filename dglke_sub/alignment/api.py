"""From a graph and its texts to an aligner."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..graph.knowledge_graph import KnowledgeGraph, require_graph
from ..runtime.devices import translate_cuda_oom
from ..runtime.jit import limit_threads
from ..settings import ALIGN_FIELDS, AlignSettings, validate_settings
from ..storage.atomic_files import check_directory_unused
from ..text.encoder import TextEncoder, resolve_encoder_name
from ..text.entity_texts import load_entity_texts
from .aligner import Aligner
from .corpus import Corpus, build_entity_text_corpus, build_sentence_corpus, build_sentence_graph
from .edges import EdgeVectors, compute_log_soft_counts
from .episodes import compute_episode_accuracy, compute_similarities, sample_episodes
from .sentences import parse_sentence_rows, read_sentences
from .text_view import TextView
from .topology_views import GCNView, HistogramView, TopologyView, WassersteinView
from .training import AlignTrainer

DEFAULT_STEPS = {"histogram": 2000, "wasserstein": 400, "gcn": 400}
_TOPOLOGY_WEIGHTS = (0.0, *(2.0**power for power in range(-5, 5)))


def build_corpus(
    kg: KnowledgeGraph | None, entity_text: Any, edge_text: Any, split_seed: int = 0, **options: Any
) -> Corpus:
    if (entity_text is None) == (edge_text is None):
        raise InputError("pass either `entity_text` or `edge_text`")
    if kg is not None or edge_text is None:
        kg = require_graph(kg)
        kg = kg if kg.has_splits else kg.split(seed=split_seed)
        if entity_text is not None:
            return build_entity_text_corpus(kg, load_entity_texts(entity_text, kg, **options))
    if isinstance(edge_text, str | os.PathLike):
        sentences = read_sentences(Path(edge_text).expanduser(), **options)
    else:
        sentences = parse_sentence_rows(edge_text)
    return build_sentence_corpus(kg or build_sentence_graph(sentences, split_seed), sentences)


def create_topology_view(
    corpus: Corpus, embeddings: Tensor, settings: AlignSettings
) -> TopologyView:
    if settings.view == "histogram":
        return HistogramView(corpus)
    view_class = GCNView if settings.view == "gcn" else WassersteinView
    return view_class(corpus, embeddings, settings.neighbours)


def train_and_evaluate(trainer: AlignTrainer, corpus: Corpus, progress: bool) -> dict[str, Any]:
    """Train, and measure each similarity on the test episodes before and after."""
    valid, test = trainer.valid_episodes, sample_episodes(corpus.triples, corpus.splits["test"])
    names = "accuracy_before", "accuracy_after", "topology", "combined", "topology_weight"
    result: dict[str, Any] = dict.fromkeys(names) | {"episodes": len(test)}
    if not len(test):
        return result | trainer.train_views(progress)
    views = trainer.text_view, trainer.topology_view
    ling, topo = (compute_similarities(view, test) for view in views)
    result["accuracy_before"], result["topology"] = map(_compute_accuracy, (ling, topo))
    result["ways"] = test.shape[1] - 1
    if len(valid):
        valid_ling, valid_topo = (compute_similarities(view, valid) for view in views)
        weight = max(
            _TOPOLOGY_WEIGHTS, key=lambda w: _compute_accuracy(valid_ling + w * valid_topo)
        )
        result |= {"combined": _compute_accuracy(ling + weight * topo), "topology_weight": weight}
    result |= trainer.train_views(progress)
    return result | {"accuracy_after": _compute_accuracy(compute_similarities(views[0], test))}


def _compute_accuracy(scores: Tensor) -> float:
    return float(compute_episode_accuracy(scores).mean())


@translate_cuda_oom()
def align(
    kg: KnowledgeGraph | None = None,
    entity_text: Mapping[str, str] | str | Path | None = None,
    *,
    edge_text: Iterable[Sequence[str]] | str | Path | None = None,
    out: str | Path | None = None,
    text_encoding: str = "utf-8",
    text_delimiter: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Aligner:
    """Train a text encoder so that its edge similarities match those of the graph's topology.

    Args:
        kg: The graph. With `edge_text` it is optional, and defaults to the sentences' triples.
        entity_text: A text for each entity's name, or a file of them.
        edge_text: Rows of (head, relation, tail, sentence), or a file of them.
        out: A new directory for the aligner.
        settings: Any field of `AlignSettings`.
    """
    config = AlignSettings(**validate_settings(settings, ALIGN_FIELDS))
    if out is not None:
        check_directory_unused(Path(out).expanduser())
    options = {"encoding": text_encoding, "delimiter": text_delimiter}
    corpus = build_corpus(kg, entity_text, edge_text, config.split_seed, **options)
    if len(corpus.splits["train"]) < 3:
        raise InputError("alignment needs at least three training edges with text")
    if config.view == "auto":
        config = replace(config, view="histogram" if corpus.kg.num_relations > 1 else "wasserstein")
    if not config.steps:
        config = replace(config, steps=200 if config.fine_tune else DEFAULT_STEPS[config.view])
    config = replace(config, encoder=resolve_encoder_name(config.encoder))

    with limit_threads(config.threads):
        encoder, span_indices = TextEncoder(config.encoder, config.device), corpus.span_indices
        embeddings = encoder.encode_with_cache(corpus.passages, progress)
        trained_encoder = encoder if config.fine_tune else None
        text = TextView(embeddings, span_indices, trained_encoder, corpus.passages)
        topology = create_topology_view(corpus, embeddings, config)
        result = train_and_evaluate(AlignTrainer(text, topology, corpus, config), corpus, progress)
        if config.fine_tune:
            with torch.no_grad():
                embeddings = encoder(corpus.passages, progress)
        vectors = EdgeVectors(text.projection, embeddings, span_indices)
        scores = compute_log_soft_counts(vectors, corpus)
    aligner = Aligner(
        corpus.kg, scores, config, result, encoder, text.projection,
        embeddings, corpus.triple_indices, span_indices, edge_text is not None,
    )  # fmt: skip
    if out is not None:
        aligner.save(out)
    return aligner
