"""The paths that support a triple, from the walk and the path types of the second stage."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..evaluation.prediction_results import Explanation
from ..graph.adjacency import AdjacencyIndex, to_directed_edges
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids
from ..sides import TAIL
from .path_kernels import allocate_paths, find_slot, get_neighbours, walk_paths
from .path_types import MIN_MASS, PathTypes

MAX_EXPLANATIONS = 3


class _Path(NamedTuple):
    evidence: float
    precision: float
    entities: tuple[int, ...]
    """From the head to the tail."""
    relations: tuple[int, ...]
    """The directed relation of each step."""


class Explainer:
    """`graph` indexes the triples that count as evidence, with the ids of `kg`."""

    def __init__(self, kg: KnowledgeGraph, graph: AdjacencyIndex, path_types: PathTypes) -> None:
        self.kg, self.graph, self.path_types = kg, graph, path_types
        self._paths = allocate_paths()

    def explain(self, triple: Ids, sides: Sequence[int]) -> tuple[Explanation, ...]:
        """Return the paths with the most evidence in the walks from the anchors of `sides`."""
        paths = [path for side in sides for path in self._find_paths(triple, side)]
        distinct: dict[object, _Path] = {}
        for path in sorted(paths, reverse=True):
            distinct.setdefault((path.entities, path.relations), path)
        return tuple(map(self._describe_path, list(distinct.values())[:MAX_EXPLANATIONS]))

    def _find_paths(self, triple: Ids, side: int) -> Iterator[_Path]:
        graph, path_types = self.graph, self.path_types
        edge = to_directed_edges(triple[None], side, graph.num_relations)[0].copy()
        anchor, relation, answer = edge.tolist()
        if answer not in get_neighbours(graph, anchor, relation):
            edge[2] = -1  # Only an edge of the graph is hidden from its own evidence.
        offsets = walk_paths(graph, edge, path_types.max_length, MIN_MASS, self._paths)
        ends, _, starts, types, masses, origins = self._paths
        starts = starts[: offsets[-1] + 1]
        table = slice(*path_types.table_offsets[relation : relation + 2])
        keys, precisions = path_types.keys[table], path_types.precisions[table]
        indices = 1 + np.flatnonzero(ends[1 : starts[-1]] == answer)
        bundles = starts.searchsorted(indices, side="right") - 1
        by_mass, by_count = precisions[[find_slot(keys, key) for key in types[bundles]]].T
        evidence, path_count = by_mass * masses[bundles], 0
        for index in np.argsort(-evidence, kind="stable")[: np.count_nonzero(evidence)]:
            relations: list[int] = []
            entities, bundle = [answer], bundles[index]
            while bundle:
                parent, step = origins[bundle].tolist()
                entities, relations = [int(ends[parent]), *entities], [step, *relations]
                bundle = starts.searchsorted(parent, side="right") - 1
            if len(set(entities)) < len(entities) - (anchor == answer):
                continue  # A path with a cycle only repeats a shorter one.
            if side != TAIL:
                entities.reverse()
                count = graph.num_relations
                relations = [(step + count) % (2 * count) for step in relations[::-1]]
            yield _Path(evidence[index], float(by_count[index]), tuple(entities), tuple(relations))
            if (path_count := path_count + 1) == MAX_EXPLANATIONS:
                return

    def _describe_path(self, path: _Path) -> Explanation:
        kg, edges = self.kg, []
        names = [kg.entities[entity] for entity in path.entities]
        text = kg.display_names.get(names[0], names[0])
        for source, target, step in zip(names, names[1:], path.relations, strict=False):
            is_inverse, relation = step >= kg.num_relations, kg.relations[step % kg.num_relations]
            edges.append((target, relation, source) if is_inverse else (source, relation, target))
            arrow = f"<-{relation}-" if is_inverse else f"-{relation}->"
            text += f" {arrow} {kg.display_names.get(target, target)}"
        return Explanation(tuple(edges), path.precision, text)
