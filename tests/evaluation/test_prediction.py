"""What `predict` leaves out, marks and refuses."""

import pickle

import pytest
import torch

import dglke_sub as ks
from dglke_sub.cli import formatting
from dglke_sub.runs.model_factory import create_model


def create_run(train, test=None):
    """An untrained TransE whose relations are zero, so an entity is its own nearest answer."""
    kg = ks.KnowledgeGraph.from_triples(train, test=test)
    settings = ks.Settings(model="TransE", dim=4)
    model = create_model(kg, settings)
    torch.nn.init.zeros_(model.relation_embedding)
    return ks.Run(model, kg, settings)


def predict_names(run, *query, **options):
    column = query.index(None)
    return {prediction[column] for prediction in run.predict(*query, k=100, **options)}


@pytest.mark.parametrize("include_known", [False, True])
def test_self_loop_is_predicted_only_for_relation_that_has_one(include_known):
    run = create_run([("a", "cites", "b"), ("c", "likes", "c"), ("b", "likes", "d")])
    for relation, expected in (("cites", False), ("likes", True)):
        for query in (("a", relation, None), (None, relation, "a")):
            assert ("a" in predict_names(run, *query, include_known=include_known)) == expected
    assert predict_names(run, "a", None, "a", include_known=include_known) == {"likes"}


def test_ranking_keeps_self_loops_and_reverses_as_candidates():
    run = create_run([("b", "r", "a"), ("c", "r", "b")], test=[("a", "r", "c")])
    positions = {"a": 0.0, "b": 1.0, "c": 3.0}
    run.model.entity_embedding.data = torch.tensor([[positions[e]] * 4 for e in run.kg.entities])
    assert run.evaluate().ranks.tolist() == [[3, 3]]
    assert predict_names(run, "a", "r", None) == set()


def test_reverse_of_known_edge_is_left_out_unless_relation_has_both_directions():
    one_way = [("a", "resembles", "b"), ("c", "resembles", "d")]
    two_way = [("a", "follows", "b"), ("c", "follows", "d"), ("d", "follows", "c")]
    run = create_run(one_way + two_way, test=[("c", "resembles", "b")])
    assert predict_names(run, "b", "resembles", None) == {"d"}
    assert predict_names(run, None, "resembles", "a") == {"c", "d"}
    assert predict_names(run, "b", "follows", None) == {"a", "c", "d"}
    assert predict_names(run, "b", None, "a") == {"follows"}
    assert predict_names(run, "b", "resembles", None, include_known=True) == {"a", "c", "d"}


def test_self_loop_does_not_count_as_both_directions():
    run = create_run([("a", "r", "b"), ("c", "r", "c")])
    assert predict_names(run, "b", "r", None) == {"b", "c"}


@pytest.mark.parametrize(("mirrored_count", "is_filtered"), [(1, True), (4, True), (12, False)])
def test_few_mirrored_pairs_keep_reverses_filtered(mirrored_count, is_filtered):
    chain = [(str(i), "r", str(i + 1)) for i in range(250)]
    run = create_run(chain + [triple[::-1] for triple in chain[:mirrored_count]])
    tails = {prediction.tail for prediction in run.predict("101", "r", k=1000)}
    assert ("100" not in tails) == is_filtered


@pytest.mark.parametrize(
    ("degree", "loop_count", "is_filtered"),
    [(3, 1, True), (3, 4, True), (3, 9, False), (10, 9, True), (10, 12, False)],
)
def test_few_self_loops_keep_self_loops_filtered(degree, loop_count, is_filtered):
    edges = [(i, "r", (i + offset) % 90) for i in range(90) for offset in range(1, degree + 1)]
    run = create_run(edges + [(i, "r", i) for i in range(loop_count)])
    assert ("50" not in predict_names(run, "50", "r", None)) == is_filtered
    assert (run.predict("50", tail="50") == []) == is_filtered
    assert "0" in predict_names(run, "0", "r", None, include_known=True)


def test_type_mismatch_names_every_query():
    run = create_run([(f"Drug::{i}", "targets", f"Gene::{i}") for i in range(2)])
    valid, reverse = ("Drug::0", "targets", None), ("Gene::0", "targets", "Drug::0")
    message = (
        r"3 of 4 queries.*\nquery 1: .*never a head.*\nquery 3: .*never joins.*\nquery 4: .*tail"
    )
    with pytest.raises(ks.InputError, match=message):
        run.predict_many([(*reverse[:2], None), valid, reverse, (None, *reverse[1:])])


def test_types_that_relation_never_joins_are_refused_and_never_predicted():
    run = create_run(
        [(f"Drug::{i}", "targets", f"Gene::{i}") for i in range(2)]
        + [(f"Virus::{i}", "targets", f"Organ::{i}") for i in range(2)]
    )
    assert predict_names(run, "Drug::0", "targets", None) == {"Gene::1"}
    assert predict_names(run, None, "targets", "Organ::0") == {"Virus::1"}
    for triple in (("Drug::0", "targets", "Organ::0"), ("Gene::0", "targets", "Drug::0")):
        with pytest.raises(ks.InputError, match="'targets' never joins a head of type"):
            run.score([("Drug::0", "targets", "Gene::1"), triple])
        with pytest.raises(ks.InputError, match="'targets' never joins a head of type"):
            run.predict(*triple)


@pytest.fixture
def partly_trained_run():
    return create_run(
        [("a", "r", "b"), ("c", "r", "d")], test=[("new", "r", "b"), ("a", "untrained", "b")]
    )


def test_untrained_names_are_never_answers(partly_trained_run):
    run = partly_trained_run
    assert predict_names(run, "a", "r", None) == {"c", "d"}
    assert predict_names(run, None, "r", "d") == {"a", "b"}
    assert predict_names(run, "a", None, "d") == {"r"}
    assert {name for name, _ in run.similar("a")} == {"b", "c", "d"}
    with pytest.raises(ks.InputError, match="'new' has no training triple"):
        run.similar("new")


def test_query_with_untrained_name_is_marked(partly_trained_run, cli, tmp_path, caplog):
    run = partly_trained_run
    queries = [("new", "r", None), ("a", "r", None), ("a", "untrained", "new")]
    marked, unmarked, scored = (answers[0] for answers in run.predict_many(queries))
    assert (marked.untrained, unmarked.untrained) == (("new",), ())
    assert scored.untrained == ("untrained", "new")
    assert len(marked) == 4
    assert pickle.loads(pickle.dumps(marked)).untrained == ("new",)
    assert formatting.format_predictions([marked]).split()[4::5] == ["untrained", "new"]

    caplog.clear()
    run.score([("new", "r", "b")])
    assert "such as 'new'" in caplog.text
    run.save(tmp_path / "run")
    [answer] = cli("predict", tmp_path / "run", "--head", "new", "--relation", "r", "-k", 1)
    assert answer["untrained"] == ["new"]
