"""The filter of events: only answers of the same time are left out of a ranking."""

import numpy as np

from ..graph.adjacency import AdjacencyIndex
from ..graph.events import Events, Times
from ..graph.knowledge_graph import KnowledgeGraph
from ..graph.schema import Ids


def build_event_filter(
    kg: KnowledgeGraph, triples: Ids, times: Times
) -> tuple[AdjacencyIndex, Ids]:
    """Index the events of `kg` at `times`, with one relation id for each relation and time.

    Returns:
        The index, and `triples` with its relation ids.
    """
    events = Events.concatenate(part[np.isin(part.times, times)] for part in kg.events.values())
    rows = np.concatenate([triples, events.triples])
    time_indices = np.unique(np.concatenate([times, events.times]), return_inverse=True)[1]
    keys, rows[:, 1] = np.unique(time_indices * kg.num_relations + rows[:, 1], return_inverse=True)
    return AdjacencyIndex.from_triples(rows, kg.num_entities, len(keys)), rows[: len(triples)]
