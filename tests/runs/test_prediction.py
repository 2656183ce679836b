"""A relation's best pairs, candidates, explanations and tables, with and without a second stage."""

import csv
import inspect
from dataclasses import replace

import numpy as np
import pandas
import pytest

import dglke_sub as ks
from dglke_sub.cli.main import main
from dglke_sub.evaluation import prediction_pairs
from dglke_sub.graph.entity_tables import add_display_names
from dglke_sub.runs.model_factory import create_model

from support.data import write_rows

PEOPLE = [f"person{i}" for i in range(120)]
MISSING = {(f"person{i}", "citizen_of", f"country{i % 12 % 6}") for i in range(0, 120, 10)}
DISPLAY_NAMES = {"person0": "Ada", "person10": "=Bob", "country0": "Österreich"}


@pytest.fixture(scope="module")
def reranked_run():
    """Everyone is a citizen of one country, that of their city. `MISSING` is in no split."""
    triples = [(f"city{i}", "in", f"country{i % 6}") for i in range(12)]
    triples += [(person, "born_in", f"city{i % 12}") for i, person in enumerate(PEOPLE)]
    triples += [(person, "knows", PEOPLE[(7 * i + 1) % 120]) for i, person in enumerate(PEOPLE)]
    triples += [(b, "knows", a) for a, relation, b in triples if relation == "knows"]
    citizenships = [(person, "citizen_of", f"country{i % 6}") for i, person in enumerate(PEOPLE)]
    citizenships = [triple for triple in citizenships if triple not in MISSING]
    valid = [triple for i, triple in enumerate(citizenships) if i % 7 < 2]
    kg = ks.KnowledgeGraph.from_triples(triples + sorted({*citizenships} - {*valid}), valid)
    kg, settings = add_display_names(kg, DISPLAY_NAMES), ks.Settings(model="DistMult", dim=8)
    return ks.rerank(ks.Run(create_model(kg, settings), kg, settings), progress=False)


@pytest.fixture(params=["reranked", "embedding"])
def run(request, reranked_run):
    return reranked_run if request.param == "reranked" else replace(reranked_run, second_stage=None)


def get_triples(predictions):
    return [prediction[:3] for prediction in predictions]


def test_best_pairs_are_those_whose_heads_lack_an_answer(reranked_run):
    predictions = reranked_run.predict(relation="citizen_of", k=60)
    assert set(get_triples(predictions[: len(MISSING)])) == MISSING
    assert predictions[-1].probability < 0.01 < predictions[len(MISSING) - 1].probability


def test_best_pairs_are_new_sorted_and_list_a_symmetric_pair_once(run):
    predictions = run.predict(relation="knows", k=200)
    known = {frozenset(triple[::2]) for triple in run.kg.get_named_triples() if "knows" in triple}
    pairs = {frozenset(triple[::2]) for triple in get_triples(predictions)}
    assert len(pairs - known) == 200
    assert {len(pair) for pair in pairs} == {2}
    assert (np.diff([prediction.score for prediction in predictions]) <= 0).all()
    assert (predictions[0].probability is None) == (run.second_stage is None)


def test_search_for_best_pairs_equals_scoring_every_pair(run, monkeypatch):
    expected = run.predict(relation="citizen_of", k=run.kg.num_entities**2)[:10]
    monkeypatch.setattr(prediction_pairs, "_ANCHORS_PER_BATCH", 16)
    actual = run.predict(relation="citizen_of")
    assert [p.score for p in actual] == pytest.approx([p.score for p in expected], abs=1e-4)


def test_best_pairs_have_only_the_relations_types(typed_kg):
    settings = ks.Settings(model="DistMult", dim=4)
    typed_run = ks.Run(create_model(typed_kg, settings), typed_kg, settings)
    pairs = {p[:3:2] for p in typed_run.predict(relation="treats", k=100)}
    assert len(pairs) == 3 * 3 - 4
    candidates = ["Drug::insulin", "Disease::fever", "Gene::INSR"]
    [best] = typed_run.predict(relation="treats", candidates=candidates)
    assert best[:3] == ("Drug::insulin", "treats", "Disease::fever")
    with pytest.raises(ks.InputError, match="none of the `candidates`"):
        typed_run.predict(relation="treats", candidates=["Gene::INSR"])
    with pytest.raises(ks.InputError, match="none of the `candidates`"):
        typed_run.predict("Drug::insulin", "treats", candidates=["Gene::INSR"])


@pytest.mark.parametrize("include_known", [False, True])
def test_candidates_keep_their_order_and_scores(run, include_known):
    query, candidates = (None, "citizen_of", "country0"), PEOPLE[::4]
    everything = run.predict(*query, k=1000, include_known=include_known)
    expected = [prediction for prediction in everything if prediction.head in candidates][:5]
    for source in (candidates, pandas.DataFrame({"person": candidates})):
        assert run.predict(*query, 5, include_known, candidates=source) == expected
    with pytest.raises(ks.InputError, match="must leave out its head or tail"):
        run.predict("person0", None, "country0", candidates=candidates)


def test_candidates_restrict_the_end_of_pairs_at_which_they_occur(run):
    candidates = PEOPLE[:25]
    everything = run.predict(relation="citizen_of", k=run.kg.num_entities**2)
    expected = [prediction for prediction in everything if prediction.head in candidates][:5]
    actual = run.predict(relation="citizen_of", k=5, candidates=candidates)
    assert get_triples(actual) == get_triples(expected)


@pytest.mark.parametrize("is_head_query", [False, True])
def test_explanation_is_a_path_of_true_edges_from_head_to_tail(run, is_head_query):
    if is_head_query:
        options = {"relation": "citizen_of", "tail": "country0", "candidates": ["person0"]}
    else:
        options = {"head": "Ada", "relation": "citizen_of", "candidates": ["country0"]}
    [prediction] = run.predict(explain=True, **options)
    edges = {*run.kg.get_named_triples(), *run.kg.get_named_triples("valid")}
    assert all(edges.issuperset(explanation.edges) for explanation in prediction.explanations)
    best = prediction.explanations[0]
    assert best.edges == (("person0", "born_in", "city0"), ("city0", "in", "country0"))
    assert best.text == "Ada -born_in-> city0 -in-> Österreich"
    assert 0 < best.precision <= 1
    assert len(prediction) == 4


def test_known_triple_does_not_explain_itself_and_unsupported_one_has_no_path(reranked_run):
    [known] = reranked_run.predict("person0", "knows", "person1", explain=True)
    assert known.explanations[0].edges == (("person1", "knows", "person0"),)
    assert known.explanations[0].text == "Ada <-knows- person1"
    assert not any(known[:3] in explanation.edges for explanation in known.explanations)
    [unsupported] = reranked_run.predict("country0", "citizen_of", "city1", explain=True)
    assert unsupported.explanations == ()


def test_predictions_convert_to_dataframe_and_parquet(run, tmp_path):
    queries = pandas.DataFrame({"head": ["Ada", "person20"], "relation": "citizen_of"})
    answers = run.predict_many(queries, k=2, out=tmp_path / "answers.parquet")
    table = answers.to_pandas()
    assert table[["query", "rank"]].to_numpy().tolist() == [[1, 1], [1, 2], [2, 1], [2, 2]]
    assert table["head_name"].tolist() == ["Ada", "Ada", "person20", "person20"]
    assert table["score"].tolist() == [p.score for rows in answers for p in rows]
    assert table.equals(pandas.read_parquet(tmp_path / "answers.parquet"))


def test_command_writes_spreadsheet_and_never_replaces_input(reranked_run, cli, tmp_path, capsys):
    reranked_run.save(tmp_path / "run")
    candidates = write_rows(tmp_path / "people.csv", [["ada"], ["person10"]])
    command = ["predict", tmp_path / "run", "--relation", "citizen_of", "--candidates", candidates]
    command += ["-k", 2, "--explain", "--out"]
    records = cli(*command, out := tmp_path / "best.csv")
    assert {(r["head"], r["head_name"]) for r in records} == {*list(DISPLAY_NAMES.items())[:2]}
    assert records[0]["explanations"][0]["edges"][0][:2] == [records[0]["head"], "born_in"]
    assert main([*map(str, command), str(out)]) == 0
    assert "\n    Ada -born_in-> city0 -in-> Österreich (holds " in capsys.readouterr().out
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [float(row["probability"]) for row in rows] == [r["probability"] for r in records]
    assert {row["explanations"].split()[0] for row in rows} == {"Ada", "'=Bob"}
    assert "would replace" in cli(*command, candidates, expect_error=True)
    data = write_rows(tmp_path / "data.tsv", [["head", "relation", "tail", "score"]])
    assert "not an earlier result" in cli(*command, data, expect_error=True)


def test_command_and_keyword_add_extra_edges(reranked_run, cli, tmp_path):
    reranked_run.save(tmp_path / "run")
    edges = write_rows(tmp_path / "edges.tsv", [["new", "born_in", "city3"]])
    query = "--head", "new", "--relation", "citizen_of"
    [record] = cli("predict", tmp_path / "run", *query, "--extra-edges", edges, "-k", 1)
    [prediction] = reranked_run.predict("new", "citizen_of", k=1, extra_edges=edges)
    assert record == prediction.to_dict()


def test_signatures_list_the_shared_keywords_and_reject_others(synthetic_run):
    for method in (synthetic_run.predict, synthetic_run.predict_many):
        parameters = inspect.signature(method).parameters
        assert (parameters["explain"].default, parameters["graph"].default) == (False, None)
    with pytest.raises(TypeError, match="'candidate'"):
        synthetic_run.predict_many([], candidate=[])
