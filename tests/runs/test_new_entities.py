"""A run on further edges or on another graph."""

import pandas as pd
import pytest

import dglke_sub as ks
from dglke_sub.errors import InputError

from support.data import SMALL_TRAIN_SETTINGS, TYPED_TRIPLES, write_rows


@pytest.fixture(scope="module")
def reranked_run(synthetic_run):
    return ks.rerank(synthetic_run, progress=False)


@pytest.fixture(scope="module")
def typed_run():
    kg = ks.KnowledgeGraph.from_triples(TYPED_TRIPLES)
    return ks.train(kg, "DistMult", holdout=0, subsampling="none", **SMALL_TRAIN_SETTINGS)


def copy_graph(kg, rename=str):
    """The entities get other ids, since the rows are reversed."""
    splits = [kg.get_named_triples(split)[::-1] for split in kg.splits]
    return ks.KnowledgeGraph.from_triples(
        *([(rename(h), r, rename(t)) for h, r, t in rows] for rows in splits)
    )


def get_node_type(kg, name):
    return list(kg.schema.node_counts)[kg.schema.get_node_types(kg.get_entity_id(name))]


def test_renumbered_graph_gives_the_same_ranks(synthetic_run):
    other = synthetic_run.with_graph(copy_graph(synthetic_run.kg))
    assert other.kg.entities != synthetic_run.kg.entities
    assert other.evaluate().mrr == pytest.approx(synthetic_run.evaluate().mrr)
    triples = synthetic_run.kg.get_named_triples("test")[:5]
    assert other.score(triples) == pytest.approx(synthetic_run.score(triples))


def test_extra_edges_come_from_a_file_a_frame_or_triples(typed_run, tmp_path):
    rows = [("Drug::naproxen", "treats", "Disease::fever"), TYPED_TRIPLES[0]]
    path = write_rows(tmp_path / "extra.csv", [("source", "relation", "target"), *rows], ";")
    for edges in (rows, path, pd.DataFrame(rows, columns=["head", "relation", "tail"])):
        kg = typed_run.with_extra_edges(edges).kg
        assert kg.get_named_triples() == [*typed_run.kg.get_named_triples(), rows[0]]


@pytest.mark.parametrize(
    ("edge", "options", "node_type"),
    [
        (("Drug::insulin", "interacts", "Gene::IRS1"), {}, "Gene"),
        (("Drug::insulin", "treats", "coma"), {}, "Disease"),
        (
            ("Drug::insulin", "interacts", "IRS1"),
            {"types": {"IRS1": "Gene", "Drug::insulin": "Drug"}},
            "Gene",
        ),
    ],
)
def test_new_entity_gets_its_node_type(typed_run, edge, options, node_type):
    run = typed_run.with_extra_edges([edge], **options)
    assert get_node_type(run.kg, edge[2]) == node_type
    assert run.score(TYPED_TRIPLES) == pytest.approx(typed_run.score(TYPED_TRIPLES))


@pytest.mark.parametrize(
    ("edge", "message"),
    [
        (("Drug::insulin", "treat", "Disease::fever"), "unknown relation 'treat'.*'treats'"),
        (("Drug::insulin", "interacts", "IRS1"), "'IRS1' could have the type 'Drug' or 'Gene'"),
        (("Disease::fever", "treats", "Drug::insulin"), "never joins a head of type 'Disease'"),
        (("Disease::fever", "treats", "naproxen"), "'naproxen' gets no type"),
    ],
)
def test_edge_outside_the_schema_is_refused(typed_run, edge, message):
    with pytest.raises(InputError, match=message):
        typed_run.with_extra_edges([edge])


def test_type_columns_keep_equal_names_apart():
    columns = ["head", "relation", "tail", "head_type", "tail_type"]
    rows = [("a", "likes", "x", "User", "Item"), ("b", "likes", "y", "User", "Item")]
    kg = ks.KnowledgeGraph.from_triples(pd.DataFrame(rows, columns=columns))
    run = ks.Run(ks.DistMult(kg.relations, dim=4, entities=kg.entities), kg)
    extended = run.with_extra_edges(pd.DataFrame([("x", *rows[1][1:])], columns=columns))
    assert extended.kg.entities == ["x", "y", "a", "b", "User::x"]
    assert extended.model.source_ids.tolist() == [0, 1, 2, 3, -1]


def test_embedding_alone_refuses_new_entities_and_never_answers_with_them(typed_run):
    run = typed_run.with_extra_edges([("Drug::naproxen", "treats", "Disease::fever")])
    with pytest.raises(InputError, match=r"'Drug::naproxen' is new.*rerank"):
        run.predict("Drug::naproxen", "treats")
    heads = [p.head for p in run.predict(None, "treats", "Disease::diabetes")]
    assert sorted(heads) == ["Drug::aspirin", "Drug::ibuprofen"]
    with pytest.raises(InputError, match="is new"):
        typed_run.with_graph(copy_graph(typed_run.kg, lambda name: name + "2"))


def test_methods_of_the_embedding_are_refused(typed_run, tmp_path):
    run = typed_run.with_extra_edges([("Drug::naproxen", "treats", "Disease::fever")])
    for method, argument in ("save", tmp_path), ("export", tmp_path), ("similar", "Drug::aspirin"):
        with pytest.raises(InputError, match=f"{method} is only for the run as it was trained"):
            getattr(run, method)(argument)
    assert not any(tmp_path.iterdir())


def test_test_triples_that_the_run_was_trained_on_are_reported(synthetic_run):
    train = synthetic_run.kg.get_named_triples()
    run = synthetic_run.with_graph(ks.KnowledgeGraph.from_triples(train[7:], test=train[:7]))
    assert run.evaluate().leakage_counts["in_earlier_run"] == 7


def test_second_stage_ranks_a_graph_of_new_entities(reranked_run):
    run = reranked_run.with_graph(copy_graph(reranked_run.kg, lambda name: name + "2"))
    metrics = run.evaluate()
    assert metrics.mrr > max(5 * metrics.embedding.mrr, 0.8 * reranked_run.evaluate().mrr)


def test_new_entity_is_asked_about_and_is_an_answer(reranked_run):
    triples = reranked_run.kg.get_named_triples()
    city, _, country = next(triple for triple in triples if triple[1] == "city_in")
    run = reranked_run.with_extra_edges([("Zed", "lives_in", city), ("Zoe", "knows", "Zed")])
    assert "Zed" not in reranked_run.kg.entity_ids
    best = run.predict("Zed", "citizen_of")[0]
    assert best.tail == country
    assert 0.2 < best.probability < 1
    assert "Zed" in [p.head for p in run.predict(None, "citizen_of", country)]


def test_extra_events_join_the_split_of_their_period():
    splits = [("a", "r", "b", 1), ("b", "s", "c", 2)], [("a", "r", "b", 3)], [("a", "s", "c", 4)]
    kg = ks.KnowledgeGraph.from_triples(*splits, time_column=4)
    run = ks.Run(ks.DistMult(kg.relations, dim=4, entities=kg.entities), kg)
    run = run.with_extra_edges([("z", "s", "a", 2)], time_column=4).with_extra_edges(
        [("z", "r", "a")]
    )
    assert [events.times.tolist() for events in run.kg.events.values()] == [[1, 2, 2], [3], [4, 4]]
    with pytest.raises(InputError, match="needs a `time_column`"):
        run.with_graph([("a", "r", "b")])
