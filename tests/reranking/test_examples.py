"""Which splits count as holding out whole pairs."""

import numpy as np
import pytest

import dglke_sub as ks
from dglke_sub.reranking.examples import split_linked_triples


@pytest.mark.parametrize(("num_mirrored", "is_separated"), [(50, True), (2, False)])
def test_held_out_pairs_are_separated_if_as_frequent_as_in_training(num_mirrored, is_separated):
    kg = ks.KnowledgeGraph.from_triples([(f"a{i}", "r", f"b{i}") for i in range(300)])
    forward = kg.train
    train = np.concatenate([forward[:200], forward[:100, ::-1]])
    held_out = np.concatenate([forward[200:], forward[200 : 200 + num_mirrored, ::-1]])
    linked = split_linked_triples(train, held_out, kg.schema, np.random.default_rng(0))
    assert (linked and len(linked[0])) == (num_mirrored if is_separated else None)
