"""Drawn splits, warm starts, `holdout=0` and symmetric relations."""

import numpy as np
import pytest

import dglke_sub as ks

SETTINGS = {"dim": 8, "steps": 4, "subsampling": "none", "progress": False, "rerank": False}
create_graph = ks.KnowledgeGraph.from_triples


def sample_pairs(count, num_entities=200):
    """Random edges, no two of which join the same two entities."""
    rng = np.random.default_rng(0)
    pairs = rng.permutation(np.transpose(np.triu_indices(num_entities, 1)))[:count]
    return [(f"n{head}", f"n{tail}") for head, tail in rng.permuted(pairs, axis=1)]


def sample_triples(count):
    return [(head, "r", tail) for head, tail in sample_pairs(count)]


def get_pairs(kg, split):
    return {frozenset(triple[::2]) for triple in kg.get_named_triples(split)}


def assert_no_pair_in_two_splits(kg):
    train, valid, test = (get_pairs(kg, split) for split in ("train", "valid", "test"))
    assert valid
    assert test
    assert not train & valid | train & test | valid & test


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("fraction", "num_relations"), [(1, 1), (0.75, 1), (0.2, 1), (1, 100)])
def test_duplicates_and_inverses_are_held_out_together(direction, fraction, num_relations):
    start = 1000 - int(fraction * 1000)
    copies = [
        (head, f"copy{i % num_relations}", tail)[::direction]
        for i, (head, tail) in enumerate(sample_pairs(start + 1000)[start:])
    ]
    unrelated = [(f"n{i}", "other", f"m{i}") for i in range(200)]
    kg = create_graph(sample_triples(1000) + copies + unrelated)
    assert_no_pair_in_two_splits(kg.split(0.1))
    assert_no_pair_in_two_splits(kg.split(0.1, relations=["r"]))


def test_rare_coincidence_does_not_hold_out_another_relation():
    pairs = sample_pairs(2000)
    others = [(head, "other", tail) for head, tail in pairs[990:]]
    kg = create_graph(sample_triples(1000) + others).split(0.45, relations=["r"])
    assert {
        relation for _, relation, _ in kg.get_named_triples("valid") + kg.get_named_triples("test")
    } == {"r"}


@pytest.mark.parametrize("case", ["leak-synonym", "leak-partial-inverse"])
def test_random_edges_with_copies_score_near_chance(test_data_directory, case):
    run = ks.train(
        ks.load(test_data_directory / "cases" / case / "g.tsv"), steps=300, progress=False
    )
    assert run.evaluate().mrr < 0.15


@pytest.mark.parametrize(("new_count", "expected_size"), [(0, 45), (10, 45), (600, 75)])
def test_init_from_keeps_each_triple_in_its_split(new_count, expected_size):
    triples = sample_triples(900 + new_count)
    old = ks.train(create_graph(triples[:900]), **SETTINGS)
    run = ks.train(create_graph(triples[::-1]), init_from=old, split_seed=3, **SETTINGS)
    for split in ("train", "valid", "test"):
        assert set(old.kg.get_named_triples(split)) <= set(run.kg.get_named_triples(split))
    assert [len(run.kg.valid), len(run.kg.test)] == pytest.approx([expected_size] * 2, abs=1)


def test_init_from_holds_out_new_inverse_of_held_out_triple():
    triples = sample_triples(900)
    old = ks.train(create_graph(triples), **SETTINGS)
    inverses = [(tail, "inverse", head) for head, _, tail in triples]
    run = ks.train(create_graph(triples + inverses), init_from=old, **SETTINGS)
    assert_no_pair_in_two_splits(run.kg)
    assert len(run.kg.test) == 2 * len(old.kg.test)


@pytest.mark.parametrize(("relation", "direction"), [("r", -1), ("renamed", 1), ("renamed", -1)])
def test_reversed_or_renamed_triples_keep_the_split_of_their_pair(relation, direction):
    triples = sample_triples(900)
    earlier_kg = create_graph(triples).split()
    triples[::2] = [(head, relation, tail)[::direction] for head, _, tail in triples[::2]]
    kg = create_graph(triples).split(seed=1, earlier_kg=earlier_kg)
    assert all(get_pairs(kg, split) == get_pairs(earlier_kg, split) for split in kg.splits)


def test_init_from_never_validates_on_a_few_new_triples(caplog):
    triples = sample_triples(920)
    old = ks.train(create_graph(triples[:900]), holdout=0, **SETTINGS)
    run = ks.train(create_graph(triples), init_from=old, **SETTINGS)
    assert (len(run.kg.valid), len(run.kg.test), run.history["validations"]) == (0, 2, [])
    assert "smaller than the usual 46 triples" in caplog.text


def test_holdout_zero_trains_on_given_splits(tmp_path):
    triples = sample_triples(300)
    kg = create_graph(triples[:200], triples[200:250], triples[240:])
    sub_model = ks.train(kg, **SETTINGS)
    settings = SETTINGS | {"subsampling": "mix", "sub_model": sub_model, "holdout": 0}
    for _ in range(2):
        run = ks.train(kg, out=tmp_path / "run", resume=True, **settings)
        assert run.kg.get_named_triples() == triples
        assert not run.kg.has_splits
    assert ks.edge_weights(kg, subsampling="cbs").num_edges() == 200


def test_holdout_without_effect_is_reported(caplog):
    triples = sample_triples(300)
    ks.train(create_graph(triples[:200], triples[200:]), holdout=0.2, **SETTINGS)
    assert "`holdout` and `split_seed` have no effect" in caplog.text


def test_symmetric_relation_trains_in_both_directions(cli, tmp_path):
    triples = sample_triples(600) + [(f"n{i}", "next", f"n{i + 1}") for i in range(100)]
    (data := tmp_path / "g.tsv").write_text("".join("\t".join(row) + "\n" for row in triples))
    flags = ["--out", tmp_path / "run", "--dim", 8, "--steps", 4, "--resume", "--no-rerank"]
    assert cli("train", data, *flags, "--symmetric", "r")["settings"]["symmetric"] == ["r"]
    assert cli("train", data, *flags)["resumed_from_step"] == 4
    run = ks.load_run(tmp_path / "run")
    assert len(run.kg.concatenate_splits()) == 2 * 600 + 100
    for split in ("train", "valid", "test"):
        undirected = {triple for triple in run.kg.get_named_triples(split) if triple[1] == "r"}
        assert undirected == {triple[::-1] for triple in undirected} != set()
    assert ks.train(ks.load(data), init_from=run, **SETTINGS).settings.symmetric == ("r",)
    with pytest.raises(ks.InputError, match="unknown relation 'nxt'"):
        ks.train(ks.load(data), symmetric="nxt", **SETTINGS)


def test_symmetric_relation_joins_types_both_ways_and_never_trains_on_test_triple(caplog):
    train = [("Drug::a", "binds", "Gene::x"), ("Drug::b", "binds", "Gene::y")]
    kg = create_graph(train, test=[train[0][::-1], ("Drug::a", "binds", "Gene::y")])
    run = ks.train(kg, symmetric=["binds"], **SETTINGS)
    assert run.kg.get_named_triples() == [*train, train[1][::-1]]
    assert len(run.kg.test) == 3
    assert "1 test triples of symmetric relations are training triples in reverse" in caplog.text

    scores = {"binds": [1.0, 2.0]}
    settings = SETTINGS | {"subsampling": "mbs", "sub_model": scores, "holdout": 0}
    run = ks.train(create_graph(train), symmetric=["binds"], **settings)
    assert run.sub_scores.tolist() == [1, 2, 1, 2]
    assert [answer.tail for answer in run.predict("Gene::x", "binds")] == ["Drug::b"]


def test_synthetic_graph_refuses_more_people_than_it_has_names():
    with pytest.raises(ks.InputError, match="from 1 to 1,920"):
        ks.synthetic_graph(people=1921)
