"""The knowledge graph: names, a DGL heterograph of the training edges, and held-out triples."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..errors import InputError, create_unknown_name_error, match_choice
from ..tables.values import unescape_formula
from .display_names import DisplayNames
from .edge_features import copy_dgl_edge_weights, copy_edge_weights
from .events import Events, Times, assign_events, derive_splits, split_by_time
from .homogeneous import set_entity_names
from .id_mapping import map_ids
from .schema import Ids, Schema, Weights, count_occurrences

if TYPE_CHECKING:
    from .encoding import NodeTypeSpec

SPLITS: tuple[str, ...] = ("train", "valid", "test")


class KnowledgeGraph:
    """Named entities and relations, and distinct triples in three splits.

    `train`, `valid` and `test` hold (head, relation, tail) rows that index `entities` and
    `relations`. Use `load` or a `from_` method to make one. `triple_weights` is empty, or after
    reading with `edge_weight` holds a weight for each row of each split.

    `events` is empty, or after reading with `time_column` holds each split's triples with their
    times. `valid` and `test` then have a row for each event, so they may repeat a triple.
    """

    def __init__(
        self,
        entities: list[str],
        schema: Schema,
        splits: Mapping[str, Ids],
        triple_weights: Mapping[str, Weights] | None = None,
        events: Mapping[str, Events] | None = None,
    ) -> None:
        self.entities, self.schema = entities, schema
        self.display_names = DisplayNames()
        self.splits = {split: splits.get(split, np.empty((0, 3), np.int64)) for split in SPLITS}
        self.train, self.valid, self.test = self.splits.values()
        self.triple_weights = {
            split: triple_weights.get(split, np.ones(len(triples), np.float32))
            for split, triples in self.splits.items()
            if triple_weights
        }
        self.events = {split: events.get(split, events["train"][:0]) for split in SPLITS if events}

    # Converters are imported on use: a run that only predicts needs neither Arrow nor DGL.

    @classmethod
    def from_triples(
        cls,
        train: Any,
        valid: Any = None,
        test: Any = None,
        *,
        columns: Sequence[str | int] | str | None = None,
        types: NodeTypeSpec = None,
        edge_weight: str | int | None = None,
        time_column: str | int | None = None,
    ) -> KnowledgeGraph:
        """Each split is a sequence of (head, relation, tail), a DataFrame or an Arrow table.

        `edge_weight` and `time_column` are the name, or the position from 1, of a column of
        weights and of times.
        """
        from ..tables.roles import ReadOptions
        from .conversion import encode_triples

        splits = dict(zip(SPLITS, (train, valid, test), strict=True))
        options = ReadOptions(columns, edge_weight=edge_weight, time_column=time_column)
        return cls(*encode_triples(splits, options, types))

    @classmethod
    def from_dgl(
        cls,
        g: Any,
        names: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
        valid: Any = None,
        test: Any = None,
        relation: str | None = None,
        edge_weight: str | None = None,
    ) -> KnowledgeGraph:
        """Take a DGL graph's edges as training triples, and keep its node ids and types.

        `names` has a name for each node, by node type; `g` keeps them, so that runs can be
        matched to it. `valid` and `test` are DGL graphs on the same nodes, or dictionaries from
        edge type to (sources, targets). The edge features "etype", "val_mask" and "test_mask"
        of DGL's own data sets are understood, and "pos_weight" and "neg_weight" are kept.
        `relation` names the edge feature with the relations, if its name is unusual, and
        `edge_weight` the one with the triples' weights.
        """
        from .conversion import encode_dgl

        held_out = {"valid": valid, "test": test}
        encoded, train_edge_ids = encode_dgl(g, names, held_out, relation, edge_weight)
        copy_dgl_edge_weights(g, kg := cls(*encoded), train_edge_ids)
        return kg

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        relation: str | None = None,
        node_type: str | None = None,
        edge_weight: str | None = None,
    ) -> KnowledgeGraph:
        """`relation` and `node_type` name the edge and node attributes, if they are unusual.

        `edge_weight` names the edge attribute with the triples' weights.
        """
        from .conversion import encode_networkx

        return cls(*encode_networkx(graph, relation, node_type, edge_weight))

    def to_networkx(self) -> Any:
        """A MultiDiGraph whose nodes have a `type`, and whose edges a `relation` and a `split`."""
        import networkx

        graph = networkx.MultiDiGraph()
        for ntype, nodes in self.schema.node_slices.items():
            graph.add_nodes_from(self.entities[nodes], type=ntype)
        for split in SPLITS:
            for index, (head, relation, tail) in enumerate(self.get_named_triples(split)):
                key = graph.add_edge(head, tail, relation=relation, split=split)
                if self.triple_weights:
                    graph[head][tail][key]["weight"] = float(self.triple_weights[split][index])
        return graph

    @property
    def relations(self) -> list[str]:
        return self.schema.relations

    @property
    def num_entities(self) -> int:
        return len(self.entities)

    @property
    def num_relations(self) -> int:
        return len(self.relations)

    @property
    def has_splits(self) -> bool:
        return bool(len(self.valid) or len(self.test))

    @cached_property
    def edge_to_train_index(self) -> Ids:
        """The row of `train` behind each edge of `graph`, edge type by edge type."""
        # NumPy sorts 16-bit keys in linear time, and the limit on edge types lets them fit.
        return np.argsort(self.schema.get_edge_types(self.train).astype(np.uint16), kind="stable")

    @cached_property
    def graph(self) -> Any:
        """The training edges as a DGL heterograph."""
        import dgl

        schema = self.schema
        sizes = np.bincount(schema.get_edge_types(self.train), minlength=len(schema.edge_types))
        heads, tails = (
            torch.from_numpy(self.train[:, column][self.edge_to_train_index]).split(sizes.tolist())
            for column in (0, 2)
        )
        starts = {ntype: nodes.start for ntype, nodes in schema.node_slices.items()}
        edges = {
            etype: (h.sub_(starts[etype[0]]), t.sub_(starts[etype[2]]))
            for etype, h, t in zip(schema.edge_types, heads, tails, strict=True)
        }
        g = dgl.heterograph(edges, num_nodes_dict=schema.node_counts)
        set_entity_names(g, self.entities)
        return g

    @cached_property
    def entity_ids(self) -> dict[str, int]:
        return dict(zip(self.entities, range(len(self.entities)), strict=True))

    def find_entity(self, name: str) -> int:
        """Return the id of `name`, or -1. `Type::name` and display names are found too."""
        if (entity := _find_id(name, self.entity_ids)) < 0:
            node_type, _, bare_name = name.partition("::")
            entity = self.entity_ids.get(bare_name, -1)
            nodes = self.schema.node_slices.get(node_type, slice(0, 0))
            if not nodes.start <= entity < nodes.stop:
                return self.display_names.find_entity(self, name)
        return entity

    def find_relation(self, name: str) -> int:
        return _find_id(name, self.schema.relation_ids)

    def get_entity_id(self, name: str) -> int:
        if (entity := self.find_entity(str(name))) < 0:
            raise self.create_name_error("entity", str(name))
        return entity

    def get_relation_id(self, name: str) -> int:
        if (relation := self.find_relation(str(name))) < 0:
            raise self.create_name_error("relation", str(name))
        return relation

    def create_name_error(self, role: str, name: str, suggest: bool = True) -> InputError:
        """The error for an unknown relation or entity. `suggest` searches for similar names."""
        if role == "relation":
            return create_unknown_name_error(role, name, self.relations if suggest else ())
        if typed := [
            n for t in self.schema.node_counts if (n := f"{t}::{name}") in self.entity_ids
        ]:
            return InputError(f"entity {name!r} needs its type: {' or '.join(map(repr, typed))}")
        return self.display_names.create_name_error(self, name, suggest)

    def map_entities(self, other: KnowledgeGraph) -> Ids:
        """Return the id here of each entity of `other`, or -1."""
        return map_ids(other.entities, self.entities, (other.schema, self.schema))

    def get_relation_ids(self, names: Iterable[str]) -> list[int]:
        return list(map(self.get_relation_id, [names] if isinstance(names, str) else names))

    def get_named_triples(self, split: str = "train") -> list[tuple[str, str, str]]:
        """The triples of a split, by name."""
        rows = self.splits[match_choice("split", split, SPLITS)].tolist()
        return [(self.entities[h], self.relations[r], self.entities[t]) for h, r, t in rows]

    def compute_hash(self) -> str:
        """Equal for graphs with the same names, types and splits, in the same order."""
        metadata = self.entities, self.schema, len(self.valid), len(self.test)
        digest = hashlib.sha256(repr(metadata).encode())
        digest.update(self.concatenate_splits().tobytes())
        for events in self.events.values():
            digest.update(events.triples.tobytes() + events.times.tobytes())
        return digest.hexdigest()[:16]

    def concatenate_splits(self) -> Ids:
        return np.concatenate(list(self.splits.values()))

    def get_times(self, split: str, rows: Any = slice(None)) -> Times | None:
        """The times of `rows` of a held-out split of events; None for any other split."""
        return self.events[split].times[rows] if self.events and split != "train" else None

    def get_earlier_events(self, split: str) -> Events:
        """The events of the splits before `split`; for `train`, its own."""
        count = max(1, SPLITS.index(match_choice("split", split, SPLITS)))
        return Events.concatenate(self.events[name] for name in SPLITS[:count])

    def get_history(self, split: str) -> Ids:
        """The evidence for ranking `split`: `train`, or a row for each earlier event."""
        return self.get_earlier_events(split).triples if self.events else self.train

    @cached_property
    def is_trained_entity(self) -> NDArray[np.bool_]:
        """Whether each entity has a training triple."""
        is_trained = np.zeros(self.num_entities, bool)
        is_trained[self.train[:, ::2]] = True
        return is_trained

    @cached_property
    def is_trained_relation(self) -> NDArray[np.bool_]:
        """Whether each relation has a training triple."""
        return np.bincount(self.train[:, 1], minlength=self.num_relations) > 0

    def count_leakage(self, triples: Ids) -> dict[str, int]:
        """Count the triples with an entity that training lacks, and those that training holds."""
        train_keys = np.sort(self.schema.compute_triple_keys(self.train))
        in_train = count_occurrences(train_keys, self.schema.compute_triple_keys(triples))
        is_unseen = ~self.is_trained_entity[triples[:, ::2]].all(axis=1)
        return {"unseen": int(is_unseen.sum()), "in_train": int(in_train.sum())}

    def remap_triples(self, other: KnowledgeGraph, triples: Ids) -> Ids:
        """Translate triples of `other` by name, and leave out those with a name unknown here."""
        rows = np.empty_like(triples)
        rows[:, ::2] = self.map_entities(other)[triples[:, ::2]]
        rows[:, 1] = map_ids(other.relations, self.relations)[triples[:, 1]]
        return rows[(rows >= 0).all(axis=1)]

    def split(
        self,
        holdout_fraction: float = 0.05,
        relations: Iterable[str] = (),
        seed: int = 0,
        earlier_kg: KnowledgeGraph | None = None,
    ) -> KnowledgeGraph:
        """Hold out `holdout_fraction` of the triples for validation, and as many for test.

        With `relations`, only their triples are drawn. A triple takes its duplicates and inverses
        with it, and every entity keeps a training triple. `earlier_kg` is the graph of a run to
        start from: its triples, and other triples between the same entities, keep its splits.
        Of `events`, the latest are held out instead.
        """
        from .splits import compute_split_size, sample_splits

        if self.has_splits:
            raise InputError("cannot hold out triples: the data already has its own splits")
        if not 0 < holdout_fraction < 0.5:
            raise InputError(f"the holdout fraction must be in (0, 0.5), not {holdout_fraction}")
        relation_ids = self.get_relation_ids(relations)
        if not self.events:
            is_eligible = np.isin(self.train[:, 1], relation_ids or range(self.num_relations))
            kg = self.replace_splits(
                sample_splits(self, holdout_fraction, seed, is_eligible, earlier_kg)
            )
        elif relation_ids:
            raise InputError(
                "`time_column` holds out the latest events of all relations; omit "
                "`holdout_relations`, and select relations when you evaluate"
            )
        else:
            size = compute_split_size(holdout_fraction, len(self.events["train"]))
            kg = self.replace_events(split_by_time(self.events["train"], size))
        copy_edge_weights(self, kg)
        return kg

    def merge_splits(self) -> KnowledgeGraph:
        """Return a graph whose training triples are the distinct triples of all splits."""
        if self.events:
            return self.replace_events({"train": Events.concatenate(self.events.values())})
        triples = self.concatenate_splits()
        rows = np.sort(np.unique(self.schema.compute_triple_keys(triples), return_index=True)[1])
        return self.replace_splits({"train": triples[rows]})

    def replace_splits(
        self, splits: Mapping[str, Ids], schema: Schema | None = None
    ) -> KnowledgeGraph:
        """Return a graph of `splits`, whose triples or their reverses keep their weights here."""
        weights = {}
        if self.triple_weights:
            all_triples = self.concatenate_splits()
            all_weights = np.concatenate(list(self.triple_weights.values()))
            for split, triples in splits.items():
                rows = self.schema.find_triples(all_triples, triples)
                rows[rows < 0] = self.schema.find_triples(all_triples, triples[rows < 0, ::-1])
                weights[split] = all_weights[rows]
        kg = KnowledgeGraph(self.entities, schema or self.schema, splits, weights)
        kg.display_names = self.display_names
        if self.events:
            kg.events = assign_events(self.events, self.splits, kg.splits, self.schema)
        return kg

    def replace_events(
        self, events: Mapping[str, Events], schema: Schema | None = None
    ) -> KnowledgeGraph:
        """Return a graph of the `events` of each split."""
        splits, weights = derive_splits(events, self.schema)
        weights = weights if self.triple_weights else {}
        kg = KnowledgeGraph(self.entities, schema or self.schema, splits, weights, events)
        kg.display_names = self.display_names
        return kg

    def __repr__(self) -> str:
        sizes = " / ".join(f"{len(triples):,}" for triples in self.splits.values())
        return (
            f"KnowledgeGraph({self.num_entities:,} entities, {self.num_relations:,} relations, "
            f"{sizes} train / valid / test triples)"
        )


def require_graph(kg: Any) -> KnowledgeGraph:
    if not isinstance(kg, KnowledgeGraph):
        advice = "make one with load or KnowledgeGraph.from_..."
        raise InputError(f"expected a KnowledgeGraph, not a {type(kg).__name__}; {advice}")
    return kg


def _find_id(name: str, ids: Mapping[str, int]) -> int:
    """An IRI is found with or without its angle brackets, and a formula with its apostrophe."""
    if name not in ids:
        name = unescape_formula(name).removeprefix("<").removesuffix(">")
    return ids.get(name, -1)
