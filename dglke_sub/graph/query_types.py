"""Queries whose node types do not fit their relation. Training never scores such triples."""

import numpy as np

from ..sides import ANCHOR_COLUMN, ANSWER_COLUMN, SIDE_NAMES, SIDES
from .knowledge_graph import KnowledgeGraph
from .schema import Ids


def describe_type_mismatches(kg: KnowledgeGraph, queries: Ids) -> dict[int, str]:
    """Return a message for each mismatched row of `queries`, in which -1 is the part to predict."""
    schema, type_names, messages = kg.schema, list(kg.schema.node_counts), {}
    node_types = schema.get_node_types(queries)
    complete_rows = np.flatnonzero((queries >= 0).all(axis=1))
    for row in complete_rows[~schema.has_edge_type(queries[complete_rows])].tolist():
        head, relation, tail = queries[row].tolist()
        names = kg.entities[head], kg.relations[relation], kg.entities[tail]
        head_type, tail_type = (type_names[index] for index in node_types[row, ::2])
        messages[row] = (
            f"cannot score {names}: {names[1]!r} never joins a head of type {head_type!r} "
            f"to a tail of type {tail_type!r}"
        )
    for side in SIDES:
        anchor_sets, column = schema.candidate_sets[1 - side], ANCHOR_COLUMN[side]
        set_indices = anchor_sets.candidate_set_index[queries[:, 1]]
        sizes = np.diff(anchor_sets.type_starts)[set_indices, node_types[:, column]]
        for row in np.flatnonzero((queries[:, ANSWER_COLUMN[side]] < 0) & (sizes == 0)).tolist():
            anchor, relation = kg.entities[queries[row, column]], kg.relations[queries[row, 1]]
            messages[row] = (
                f"{anchor!r} has the type {type_names[node_types[row, column]]!r}, "
                f"which is never a {SIDE_NAMES[1 - side]} of {relation!r}"
            )
    return dict(sorted(messages.items()))
