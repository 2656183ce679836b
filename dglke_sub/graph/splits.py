"""Drawing validation and test triples from a graph that has none."""

import logging

import numpy as np
from numpy.typing import NDArray

from .knowledge_graph import SPLITS, KnowledgeGraph
from .schema import Ids, Schema

log = logging.getLogger(__name__)

MAX_HOLDOUT_TRIPLES = 10_000
"""Triples in each drawn split. More would cost training data and add little certainty."""
_MIN_OVERLAP_FRACTION = 0.02
"""A relation overlaps others if this fraction of its triples share their entity pair with one."""
_MIN_VALIDATION_TRIPLES = 30
"""A warm start that leaves fewer gets no validation split: selection on it would be noise."""

_TRAIN, _VALID, _TEST = range(3)
_UNASSIGNED = 3


def compute_split_size(holdout_fraction: float, triple_count: int) -> int:
    return min(MAX_HOLDOUT_TRIPLES, max(1, round(holdout_fraction * triple_count)))


def group_dependent_triples(triples: Ids, schema: Schema) -> Ids:
    """Return a group index for each triple. Triples of one group reveal each other.

    A triple is grouped with its own reverse. If its relation overlaps others (as a duplicate, a
    sub-relation or an inverse, even a partial one), it is grouped with every triple between the
    same two entities.
    """
    relations, endpoints = triples[:, 1], np.sort(triples[:, ::2], axis=1)
    pairs, pair_index = np.unique(compute_pair_keys(endpoints, schema), return_inverse=True)
    num_relations = len(schema.relations)
    first_relation = np.full(len(pairs), num_relations)
    np.minimum.at(first_relation, pair_index, relations)
    has_several_relations = np.zeros(len(pairs), bool)
    has_several_relations[pair_index[relations != first_relation[pair_index]]] = True

    overlap_counts = np.bincount(relations, has_several_relations[pair_index], num_relations)
    triple_counts = np.bincount(relations, minlength=num_relations)
    is_overlapping = overlap_counts >= _MIN_OVERLAP_FRACTION * triple_counts
    is_one_group = np.zeros(len(pairs), bool)
    is_one_group[pair_index[is_overlapping[relations]]] = True

    labels = np.where(is_one_group[pair_index], first_relation[pair_index], relations)
    keys = schema.compute_triple_keys(np.stack([endpoints[:, 0], labels, endpoints[:, 1]], axis=1))
    return np.unique(keys, return_inverse=True)[1]


def _order_removable_groups(
    triples: Ids, groups: Ids, is_candidate: NDArray[np.bool_], schema: Schema, seed: int
) -> Ids:
    """Shuffle the candidate groups, and drop the last one of each entity and each relation."""
    num_groups = len(is_candidate)
    ranks = np.random.default_rng(seed).permutation(num_groups) + num_groups * ~is_candidate
    last_of_entity = np.full(schema.num_entities, -1)
    last_of_relation = np.full(len(schema.relations), -1)
    for column, last in enumerate((last_of_entity, last_of_relation, last_of_entity)):
        np.maximum.at(last, triples[:, column], ranks[groups])
    is_required = np.isin(ranks, np.concatenate([last_of_entity, last_of_relation]))
    removable = np.flatnonzero(is_candidate & ~is_required)
    return removable[np.argsort(ranks[removable])]


def match_pairs(
    kg: KnowledgeGraph, triples: Ids, earlier_kg: KnowledgeGraph, split: str
) -> NDArray[np.bool_]:
    """Whether `split` of `earlier_kg` joins each triple's entities, in any relation and order."""
    endpoints = kg.map_entities(earlier_kg)[earlier_kg.splits[split][:, ::2]]
    earlier_keys = compute_pair_keys(endpoints[(endpoints >= 0).all(axis=1)], kg.schema)
    return np.isin(compute_pair_keys(triples[:, ::2], kg.schema), earlier_keys)


def compute_pair_keys(endpoints: Ids, schema: Schema) -> Ids:
    """Return one integer for each row of two entities, whatever their order."""
    return np.minimum(*endpoints.T) * schema.num_entities + np.maximum(*endpoints.T)


def sample_splits(
    kg: KnowledgeGraph,
    holdout_fraction: float,
    seed: int,
    is_eligible: NDArray[np.bool_],
    earlier_kg: KnowledgeGraph | None,
) -> dict[str, Ids]:
    """Move `holdout_fraction` of the eligible triples to each of valid and test, in whole groups.

    A triple of `earlier_kg` keeps its split, and the rest of its group joins it. Other groups take
    the split that their entity pair has there, so none is held out that an earlier run trained on
    in reverse or under another name. Drawing never takes a triple of weight 0, or the last
    training triple of an entity or a relation.
    """
    triples, schema = kg.train, kg.schema
    has_weight = kg.triple_weights.get("train", True) > 0
    is_eligible = is_eligible & has_weight
    groups = group_dependent_triples(triples, schema)
    group_splits = np.full(groups.max() + 1, _UNASSIGNED, np.int8)
    fixed = np.full(len(triples), _UNASSIGNED, np.int8)
    if earlier_kg is not None:
        for code in (_TEST, _VALID, _TRAIN):  # Of conflicting splits, the last one wins.
            is_match = match_pairs(kg, triples, earlier_kg, SPLITS[code])
            group_splits[groups[is_match & (is_eligible | (code == _TRAIN))]] = code
        for code in (_TEST, _VALID, _TRAIN):
            earlier = kg.remap_triples(earlier_kg, earlier_kg.splits[SPLITS[code]])
            is_match = schema.find_triples(earlier, triples) >= 0
            fixed[is_match] = group_splits[groups[is_match]] = code
    has_fixed_train, has_fixed_valid = ((group_splits == code).any() for code in (_TRAIN, _VALID))

    def assign_triples() -> NDArray[np.int8]:
        codes = np.where(fixed == _UNASSIGNED, group_splits[groups], fixed)
        return np.where(codes == _UNASSIGNED, np.int8(_TRAIN), codes)

    is_training = assign_triples() == _TRAIN
    sizes = np.bincount(groups[is_eligible], minlength=len(group_splits))
    sizes[group_splits != _UNASSIGNED] = 0
    is_learned = is_training & has_weight
    removable = _order_removable_groups(
        triples[is_learned], groups[is_learned], sizes > 0, schema, seed
    )
    capacity = 2 * MAX_HOLDOUT_TRIPLES - int((~is_training).sum())
    draw_count = min(2 * compute_split_size(holdout_fraction, int(sizes.sum())), capacity)
    group_count = int(np.cumsum(sizes[removable]).searchsorted(draw_count, side="right"))
    drawn = removable[: max(2, group_count) if is_training.all() else group_count]
    group_splits[drawn[::2]], group_splits[drawn[1::2]] = _TEST, _VALID

    codes = assign_triples()
    usual_size = compute_split_size(holdout_fraction, int(is_eligible.sum()))
    valid_count = np.count_nonzero(codes == _VALID)
    if has_fixed_train and 2 * valid_count < usual_size:
        log.warning(
            "The splits are smaller than the usual %s triples each, because the training "
            "triples of the earlier run cannot be held out.",
            f"{usual_size:,}",
        )
        if valid_count < _MIN_VALIDATION_TRIPLES and not has_fixed_valid:
            codes[codes == _VALID] = _TEST
            log.warning("Too few triples remain for validation, so the last model is kept.")
    elif not codes.any():
        log.warning(
            "Nothing could be held out: each eligible triple is needed to keep one of its "
            "entities or its relation in training."
        )
    return {split: triples[codes == code] for code, split in enumerate(SPLITS)}
