"""`audit`: the training edges that the rest of the graph supports least."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..errors import InputError
from ..evaluation.edge_support import compute_support_features
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.named_triples import DISPLAY_COLUMNS, NamedTriples
from ..graph.schema import Ids, Schema, count_occurrences, find_unique_keys
from ..reranking.ranker import RankerNetwork
from ..runs.loading import load_run
from ..runs.run import Run
from ..runtime.devices import enable_training
from ..runtime.jit import limit_threads
from ..runtime.progress import show_progress_bar
from ..sides import ANSWER_COLUMN

log = logging.getLogger(__name__)

_CORRUPTED_SHARE = 0.08
"""Of the edges in one round. More would distort the evidence for the corrupted edges."""
_MAX_WRONG_EDGES, _TARGET_WRONG_EDGES, _MAX_ROUNDS = 50_000, 30_000, 12
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 256, 0.01, 0.1
_NUM_EPOCHS, _MIN_STEPS = 10, 30
_CHUNK_ROWS = 1 << 14


def _keep_one_direction(triples: Ids, symmetric: Sequence[int]) -> Ids:
    is_reversed = np.isin(triples[:, 1], symmetric) & (triples[:, 0] > triples[:, 2])
    return np.where(is_reversed[:, None], triples[:, ::-1], triples)


def _corrupt_triples(schema: Schema, triples: Ids, rows: Ids, rng: np.random.Generator) -> Ids:
    """Replace the head or the tail of `triples[rows]` by an entity of the same node type.

    Half of the replacements are uniform among the entities at that end of the edge type, a quarter
    follow their frequency there, and a quarter are uniform among all of the type.
    """
    corrupted, edge_types = triples[rows], schema.get_edge_types(triples)
    sides, kinds = rng.integers(2, size=len(rows)), rng.integers(4, size=len(rows))
    for side, column in enumerate(ANSWER_COLUMN):
        keys = np.sort(edge_types * schema.num_entities + triples[:, column])
        first_keys, offsets = edge_types[rows] * schema.num_entities, schema.type_offsets
        types = schema.get_node_types(triples[rows, column])
        entities = rng.integers(offsets[types], offsets[types + 1])
        for pool, is_selected in ((keys, kinds == 1), (find_unique_keys(keys), kinds > 1)):
            low, high = (pool.searchsorted(first_keys + n) for n in (0, schema.num_entities))
            entities[is_selected] = (pool[rng.integers(low, high)] - first_keys)[is_selected]
        corrupted[sides == side, column] = entities[sides == side]
    return corrupted


def _sample_examples(
    schema: Schema, triples: Ids, symmetric: Sequence[int], rng: np.random.Generator
) -> tuple[NDArray[np.float32], Ids, NDArray[np.bool_]]:
    """Corrupt a copy of the graph, and return (features, relations, is_wrong) of some edges.

    The intact edges come from that copy too, or the classifier would tell the two graphs apart.
    """
    size = min(int(np.ceil(_CORRUPTED_SHARE * len(triples))), _MAX_WRONG_EDGES)
    rows = rng.choice(len(triples), size, replace=False)
    wrong = _keep_one_direction(_corrupt_triples(schema, triples, rows, rng), symmetric)
    keys, indices = np.unique(schema.compute_triple_keys(wrong), return_index=True)
    indices = indices[count_occurrences(np.sort(schema.compute_triple_keys(triples)), keys) == 0]
    # Half of the wrong edges replace a true one, and the others are additional.
    kept = np.delete(triples, rows[indices[indices % 2 == 0]], axis=0)
    edges = np.concatenate([kept, wrong[indices]])
    rows = np.append(rng.permutation(len(kept))[: 3 * size], np.arange(len(kept), len(edges)))
    features = compute_support_features(schema, edges, symmetric, rows)
    return features, edges[rows, 1], rows >= len(kept)


def _fit_network(
    features: Tensor, relations: Tensor, is_wrong: Tensor, num_relations: int
) -> RankerNetwork:
    """Minimise the cross-entropy of intact against wrong edges, in equal numbers."""
    network = RankerNetwork(features.shape[1], num_relations)
    network.feature_means.copy_(features.mean(0))
    network.feature_scales.copy_(1 / (features.std(0, correction=0) + 0.1))
    classes = [mask.nonzero()[:, 0] for mask in (~is_wrong, is_wrong)]
    num_steps = max(_MIN_STEPS, _NUM_EPOCHS * len(classes[1]) // _BATCH_SIZE)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, num_steps)
    for _ in range(num_steps):
        rows = torch.cat([part[torch.randint(len(part), (_BATCH_SIZE,))] for part in classes])
        log_odds = network(features[rows, None], relations[rows])[:, 0]
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(log_odds, (~is_wrong[rows]).float()).backward()
        optimizer.step()
        schedule.step()
    return network


def _compute_support(
    schema: Schema, triples: Ids, symmetric: Sequence[int], seed: int, progress: bool
) -> NDArray[np.float32]:
    rng = np.random.default_rng(seed)
    num_rounds = min(
        _MAX_ROUNDS, int(np.ceil(_TARGET_WRONG_EDGES / _CORRUPTED_SHARE / len(triples)))
    )
    with show_progress_bar("audit", 0, num_rounds + 2, progress) as report:
        samples = []
        for index in range(num_rounds):
            samples.append(_sample_examples(schema, triples, symmetric, rng))
            report(index + 1, "evidence")
        features, relations, is_wrong = (
            torch.from_numpy(np.concatenate(parts)) for parts in zip(*samples, strict=True)
        )
        if is_wrong.all() or not is_wrong.any():
            raise InputError("the graph is too small or too dense to audit")
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = _fit_network(features, relations, is_wrong, len(schema.relations))
        report(num_rounds + 1, "support")
        features = torch.from_numpy(compute_support_features(schema, triples, symmetric))
        known = features, torch.tensor(triples[:, 1])
        with torch.no_grad():
            chunks = zip(*(part.split(_CHUNK_ROWS) for part in known), strict=True)
            support = torch.cat([network(f[:, None], r)[:, 0] for f, r in chunks])
        report(num_rounds + 2, "support")
    return support.numpy()


class AuditedEdge(NamedTuple):
    head: str
    relation: str
    tail: str
    support: float


class Audit(Sequence[AuditedEdge]):
    """Edges, least supported first. Each is (head, relation, tail, support).

    The support is the log-odds of a known edge against a corrupted one with the same evidence.
    """

    COLUMNS = ("head", "relation", "tail", "support")

    def __init__(self, triples: NamedTriples, support: NDArray[np.float32]) -> None:
        self._triples, self._support = triples, support

    def __len__(self) -> int:
        return len(self._support)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Audit(self._triples.select_rows(index), self._support[index])
        return next(iter(Audit(self._triples.select_rows([index]), self._support[[index]])))

    def __iter__(self) -> Iterator[AuditedEdge]:
        rows = zip(self._triples.to_rows(), self._support.tolist(), strict=True)
        return (AuditedEdge._make((*triple, support)) for triple, support in rows)

    def _to_columns(self) -> dict[str, Any]:
        return self._triples.to_columns() | {"support": self._support}

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows of the JSON output, with display names if the run has any."""
        import pyarrow

        return list(pyarrow.table(self._to_columns()).to_pylist())

    def to_pandas(self) -> Any:
        """Return a DataFrame with a row for each edge."""
        from ..tables.writer import create_dataframe

        return create_dataframe(self._to_columns())

    def save(self, path: str | Path) -> None:
        """Write the table of `to_pandas` as CSV, TSV or Parquet."""
        from ..tables.writer import write_table

        write_table(path, self._to_columns(), DISPLAY_COLUMNS)

    def __repr__(self) -> str:
        return f"Audit({len(self):,} edges, starting with {list(self[:3])})"


@enable_training()
def audit(
    run: Run | KnowledgeGraph | str | Path,
    k: int | None = None,
    out: str | Path | None = None,
    *,
    relations: Sequence[str] = (),
    threads: int = 0,
    progress: bool = True,
) -> Audit:
    """List the training edges that the other edges support least.

    The evidence is counted in all splits of the graph. The model is not used, since it has
    memorised the wrong edges too.

    Args:
        run: A run, its directory, or a graph.
        k: The number of edges; None for all.
        out: A CSV, TSV or Parquet file to write them to.
        relations: List only the edges of these relations.
        threads: CPU threads; 0 leaves torch's number.
    """
    if k is not None and (isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1):
        raise InputError(f"`k` must be a whole number of at least 1, not {k!r}")
    if out is not None:
        from ..tables.writer import check_output_path

        check_output_path(out, Audit.COLUMNS, DISPLAY_COLUMNS)
    if not isinstance(run, Run | KnowledgeGraph):
        run = load_run(run, "cpu")
    kg = run.kg if isinstance(run, Run) else run
    symmetric, seed = list[int](), 0
    if isinstance(run, Run):
        symmetric, seed = kg.get_relation_ids(run.settings.symmetric), run.settings.seed
    relation_ids = kg.get_relation_ids(relations) or range(kg.num_relations)
    triples = _keep_one_direction(kg.concatenate_splits(), symmetric)
    rows = np.unique(kg.schema.compute_triple_keys(triples), return_index=True)[1]
    triples = triples[rows]
    is_listed = (rows < len(kg.train)) & np.isin(triples[:, 1], relation_ids)
    with limit_threads(threads):
        support = _compute_support(kg.schema, triples, symmetric, seed, progress)
    order = np.argsort(support, kind="stable")
    order = order[is_listed[order]][:k]
    named = NamedTriples(triples[order], kg.entities, kg.schema, kg.display_names)
    result = Audit(named, support[order])
    if out is not None:
        result.save(out)
    return result
