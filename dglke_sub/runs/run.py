"""A trained model with its graph."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import InputError
from ..evaluation import prediction
from ..evaluation.prediction import Query
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Schema
from ..models import Model
from ..scoring.embedding_scorer import EmbeddingScorer, create_scorer, map_nodes_to_entities
from ..scoring.protocol import Scorer
from ..settings import Settings
from ..storage.tensor_files import (
    read_checksum,
    write_tensors,
)
from ..training.checkpoints import write_state_dict
from . import new_entities
from .entity_text import with_entity_text
from .evaluation import evaluate_run
from .model_factory import (
    check_loadable,
    describe_model,
)
from .prediction import encode_candidates, predict, predict_many
from .run_directory import RunDirectory
from .second_stage import SecondStage


@dataclass(eq=False, repr=False)
class Run:
    """What `train`, `load_run` and `import_run` return.

    It may also wrap a `Model` trained elsewhere, whose class, `dim`, `gamma` and `reciprocal` then
    replace those in `settings`, or any `Scorer`, which can evaluate, predict and score.
    """

    model: Any
    """A `Model` or a `Scorer`."""
    kg: KnowledgeGraph
    settings: Settings = field(default_factory=Settings)
    history: dict[str, Any] = field(default_factory=dict)
    """The losses, the validations, the step that was kept, and the effective sample size."""
    resumed_from_step: int = 0
    sub_scores: Tensor | None = None
    """The sub-model's score of each edge of `kg.graph`."""

    second_stage: SecondStage | None = None
    """If there is one, `score` and `predict` give log-odds, and predictions have a probability."""
    other_runs: tuple[Run, ...] = ()
    """The further runs whose scores the second stage reads."""
    trained_run: Run | None = None
    """The run that `with_extra_edges` or `with_graph` made this one from."""
    earlier_fit: Run | None = None
    """After `refit`, the run that held out triples. `kg` then has only training triples."""

    def __post_init__(self) -> None:
        create_scorer(self.model, self.kg.schema)  # Rejects any other type.
        if not self.trained_run:
            self.settings = describe_model(self.model, self.settings)

    @property
    def scorer(self) -> Scorer:
        """The source of the scores of `evaluate`, `predict` and `score`."""
        if self.second_stage:
            return self.second_stage.reranker
        return create_scorer(self.model, self.kg.schema)

    def _require_embeddings(self, method: str) -> Model:
        if self.trained_run:
            raise InputError(
                f"{method} is only for the run as it was trained: `extra_edges`, `graph` and "
                "`entity_text` change no embedding, and are not stored"
            )
        if not isinstance(self.model, Model):
            raise InputError(f"{method} needs a Model, but {self.settings.model} is only a Scorer")
        return self.model

    def get_evaluated_fit(self, split: str) -> Run:
        """Return the earlier fit for a split that only it held out, and otherwise this run."""
        return self.earlier_fit if self.earlier_fit and str(split).lower() != "train" else self

    @property
    def is_external(self) -> bool:
        """Whether other code trained the model, so that the training settings are placeholders."""
        return "steps" not in self.history

    evaluate = evaluate_run
    with_extra_edges = new_entities.with_extra_edges
    with_graph = new_entities.with_graph
    with_entity_text = with_entity_text
    predict = predict
    predict_many = predict_many

    def score(self, triples: Iterable[Query]) -> list[float]:
        """The score of each (head, relation, tail)."""
        return prediction.score_triples(self.scorer, self.kg, triples)

    def similar(
        self, entity: str, k: int = 10, *, candidates: Any = None
    ) -> list[tuple[str, float]]:
        """The most similar entities of the same type, with the cosine of their embeddings."""
        scorer = EmbeddingScorer(self._require_embeddings("similar"), self.kg.schema)
        ids = encode_candidates(self.kg, candidates)
        return prediction.find_similar_entities(scorer, self.kg, entity, k, ids)

    def add_embeddings(self, g: Any = None, feature: str = "h") -> Any:
        """Store the embeddings as a node feature of `g`, or of the run's graph, and return it."""
        g = self.kg.graph if g is None else g
        table = self._require_embeddings("add_embeddings").entity_embedding.detach().cpu()
        rows = map_nodes_to_entities(g, self.model, self.kg)
        if missing_count := int((rows < 0).sum()):
            raise InputError(f"the run has no embedding for {missing_count:,} of the graph's nodes")
        for ntype, nodes in Schema.from_graph(g).node_slices.items():
            g.nodes[ntype].data[feature] = table[rows[nodes]].to(g.device)
        return g

    def export(self, output_directory: str | Path) -> None:
        """Write the embeddings with their names, as NumPy arrays and as Parquet."""
        from .exporters import export_embeddings

        model = self._require_embeddings("export")
        export_embeddings(model, self.kg, Path(output_directory).expanduser())

    def save(self, path: str | Path) -> None:
        """Write a self-contained run directory. An existing one is never replaced."""
        run_directory, settings = RunDirectory(path), describe_model(self.model, self.settings)
        settings = replace(settings, refit=bool(self.earlier_fit))
        check_loadable(self._require_embeddings("save"), self.kg, settings)
        for run in self.other_runs:
            run._require_embeddings("save")
        with run_directory.acquire_lock():
            run_directory.write_inputs(self.kg, settings, self.sub_scores)
            if self.earlier_fit:
                self.earlier_fit.save(run_directory.earlier_fit_path)
            self.write_model_and_history(run_directory)
            if self.settings.rerank:
                self.write_second_stage(run_directory)

    def write_second_stage(self, run_directory: RunDirectory) -> None:
        """Without a second stage, the file records that none could be fitted."""
        checksums, stage = [], self.second_stage
        for index, run in enumerate(self.other_runs):
            run.save(path := run_directory.other_runs_path / str(index))
            checksums.append(read_checksum(RunDirectory(path).model_path))
        metadata = {"reranker": stage and stage.metadata, "other_model_checksums": checksums}
        tensors, run_id = stage.tensors if stage else {}, run_directory.read_run_id()
        write_tensors(run_directory.second_stage_path, tensors, metadata, run_id=run_id)

    def write_model_and_history(self, run_directory: RunDirectory) -> None:
        """Write the results of training. Every rank must call this."""
        model, path = self.model, run_directory.model_path
        is_main_process = model.distributed_context.is_main_process
        metadata = run_directory.write_history(self.history) if is_main_process else None
        write_state_dict(run_directory, path, model.state_dict(), model, metadata)

    def __repr__(self) -> str:
        training = "external" if self.is_external else f"subsampling={self.settings.subsampling}"
        stage = ", reranked" if self.second_stage else ""
        return f"Run({self.settings.model}, {training}{stage}, {self.kg})"
