"""A trained aligner: its queries and its stored format."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..evaluation.prediction import Prediction, check_top_k
from ..graph.schema import Ids
from ..runs.run_directory import RunDirectory
from ..scoring.precomputed_scorer import ScoredTriples
from ..settings import AlignSettings
from ..storage.atomic_files import create_directory_atomically, translate_read_errors
from ..storage.tensor_files import load_tensors, write_tensors
from ..text.encoder import TextEncoder
from ..text.passages import create_single_span_passage, locate_mentions
from .edges import TEMPERATURE, EdgeVectors
from .text_view import Projection

_TENSOR_FILE_NAME, _ENCODER_DIRECTORY_NAME = "aligner.safetensors", "encoder"


@dataclass(eq=False, repr=False)
class Aligner(ScoredTriples):
    """What `align` and `load_aligner` return. It can be the `sub_model` of `train`."""

    settings: AlignSettings
    result: dict[str, Any]
    """The accuracies, the validations, and the step that was kept."""
    encoder: TextEncoder
    projection: Projection
    span_embeddings: Tensor
    """The encoder's vector of each span."""
    triple_indices: Ids
    span_indices: Ids
    uses_sentences: bool

    @cached_property
    def _edge_vectors(self) -> EdgeVectors:
        return EdgeVectors(self.projection, self.span_embeddings, self.span_indices)

    @torch.no_grad()
    def encode_edge(
        self, head: str | None = None, tail: str | None = None, sentence: str | None = None
    ) -> Tensor:
        """An edge's aligned vector, from the texts of its endpoints or from its sentence.

        In a sentence, they are found by the tags `<e1>` and `<e2>`, or as `head` and `tail`.
        """
        if not self.uses_sentences:
            if sentence is not None or not (head and head.strip() and tail and tail.strip()):
                raise InputError("this aligner needs a text for the head and one for the tail")
            return self.projection(self.encoder([*map(create_single_span_passage, (head, tail))]))
        if not (passage := locate_mentions(sentence or "", head, tail)):
            expected = "<e1>head</e1> and <e2>tail</e2>, or the given `head` and `tail`"
            raise InputError(f"this aligner needs a `sentence` that contains {expected}")
        return self.projection(self.encoder([passage]))

    def _compute_cosines(self, k: int, *texts: str | None) -> tuple[Ids, Tensor]:
        check_top_k(k)
        samples = np.arange(len(self.triple_indices))
        cosines = self._edge_vectors.compute_cosines(samples, self.encode_edge(*texts))
        return self.kg.concatenate_splits()[self.triple_indices], cosines

    def relations(
        self,
        head: str | None = None,
        tail: str | None = None,
        k: int = 5,
        sentence: str | None = None,
    ) -> list[tuple[str, float]]:
        """The top `k` relations for these texts, each with its fraction of the similar edges."""
        triples, cosines = self._compute_cosines(k, head, tail, sentence)
        # At the soft count's temperature, large relations would rank first by size alone.
        votes = (cosines.double() * 4 / TEMPERATURE).softmax(0).numpy()
        fractions = np.bincount(triples[:, 1], votes)
        top = np.argsort(-fractions, kind="stable")[:k]
        return [(self.kg.relations[r], float(fractions[r])) for r in top if fractions[r]]

    def similar_edges(
        self,
        head: str | None = None,
        tail: str | None = None,
        k: int = 5,
        sentence: str | None = None,
    ) -> list[Prediction]:
        """The `k` known edges most similar to this one, with the cosine as their score."""
        triples, cosines = self._compute_cosines(k, head, tail, sentence)
        order = cosines.argsort(descending=True, stable=True).numpy()
        # An edge with several sentences is listed once, with the most similar.
        first_indices = np.unique(self.triple_indices[order], return_index=True)[1]
        top, names = order[np.sort(first_indices)[:k]], self.kg.entities
        rows = zip(triples[top].tolist(), cosines[top].tolist(), strict=True)
        return [Prediction(names[h], self.kg.relations[r], names[t], c) for (h, r, t), c in rows]

    def save(self, path: str | Path) -> None:
        """Write a new directory. It holds the encoder only if that was fine-tuned."""
        tensors = {"table": self.span_embeddings, **self.projection.state_dict()}
        tensors["rows"] = torch.from_numpy(self.triple_indices)
        tensors["slots"] = torch.from_numpy(self.span_indices)
        manifest = {
            "encoder_digest": self.encoder.compute_hash(),
            "of_sentences": self.uses_sentences,
            "settings": asdict(self.settings),
            "result": self.result,
        }
        manifest_path = RunDirectory(path).aligner_manifest_path
        with create_directory_atomically(manifest_path.parent, manifest_path.name) as temporary:
            directory = RunDirectory(temporary)
            directory.write_graph(self.kg)
            write_tensors(directory.triple_scores_path, {"scores": self.scores})
            write_tensors(temporary / _TENSOR_FILE_NAME, tensors)
            if self.settings.fine_tune:
                self.encoder.save(temporary / _ENCODER_DIRECTORY_NAME)
            files = [directory.triple_scores_path, temporary / _TENSOR_FILE_NAME]
            directory.write_manifest(directory.aligner_manifest_path, manifest, files)

    def __repr__(self) -> str:
        return f"Aligner({self.settings.encoder}, view={self.settings.view}, {self.kg})"


def load_aligner(
    path: str | Path, device: str = "auto", encoder: str | Path | None = None
) -> Aligner:
    """Open an aligner's directory. `encoder` is the encoder's new path, if it has moved."""
    directory = RunDirectory(path)
    manifest, tensor_path = directory.read_aligner_manifest(), directory.path / _TENSOR_FILE_NAME
    with translate_read_errors(directory.aligner_manifest_path, TypeError):
        settings, result = AlignSettings(**manifest["settings"]), manifest["result"]
        digest, uses_sentences = manifest["encoder_digest"], manifest["of_sentences"]
    default = directory.path / _ENCODER_DIRECTORY_NAME if settings.fine_tune else settings.encoder
    if (
        text_encoder := TextEncoder(name := str(encoder or default), device)
    ).compute_hash() != digest:
        raise InputError(f"{name!r} is not the encoder that {path} was aligned with")
    tensors, scored = load_tensors(tensor_path)[0], directory.read_scored_triples()
    with translate_read_errors(tensor_path, RuntimeError):
        embeddings = tensors.pop("table")
        triple_indices, span_indices = tensors.pop("rows").numpy(), tensors.pop("slots").numpy()
        projection = Projection(embeddings.shape[1])
        projection.load_state_dict(tensors)
    return Aligner(
        scored.kg, scored.scores, settings, result, text_encoder, projection,
        embeddings, triple_indices, span_indices, uses_sentences,
    )  # fmt: skip
