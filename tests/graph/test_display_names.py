"""Reading display names and candidates, and finding entities by either name."""

import pandas
import pytest

import dglke_sub as ks
from dglke_sub.graph.entity_tables import add_display_names, read_candidates

from support.data import SMALL_TRAIN_SETTINGS

NAMES = {"Drug::aspirin": "Acetylsalicylic acid, ASA", "Disease::fever": "Pyrexia"}


@pytest.mark.parametrize(
    "text",
    [
        "Drug::aspirin\tAcetylsalicylic acid, ASA\nDisease::fever\tPyrexia\nDrug::other\tx\n",
        'Drug::aspirin,"Acetylsalicylic acid, ASA"\r\n\r\nDisease::fever,Pyrexia\r\n',
        "Nodes\nkind;Name;ID\nD;Acetylsalicylic acid, ASA;Drug::aspirin\nD;Pyrexia;Disease::fever",
        "curie\tterm\nDrug::aspirin\tAcetylsalicylic acid, ASA\nDisease::fever\tPyrexia\n",
        "id\tname\tkind\nDrug::aspirin\tAcetylsalicylic acid, ASA\tD\nDisease::fever\tPyrexia\tD\n",
    ],
)
def test_file_layouts_give_same_display_names(typed_kg, tmp_path, text):
    (path := tmp_path / "names.txt").write_bytes(text.encode())
    assert add_display_names(typed_kg, path).display_names == NAMES
    assert typed_kg.display_names == {}


def test_mapping_series_and_dataframe_give_same_display_names(typed_kg):
    for source in (NAMES, pandas.Series(NAMES), pandas.Series(NAMES).reset_index()):
        assert add_display_names(typed_kg, source).display_names == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\tb\nc\td\n", "names no entity"), ("Drug::aspirin\tx\ty\n", "cannot tell which column")],
)
def test_unusable_display_names_are_refused(typed_kg, tmp_path, text, message):
    (path := tmp_path / "names.tsv").write_text(text)
    with pytest.raises(ks.InputError, match=message):
        add_display_names(typed_kg, path)


def test_entity_is_found_by_unambiguous_display_name(typed_kg):
    names = {"Drug::insulin": "Insulin", "Gene::INSR": "Insulin", "Disease::fever": "Pyrexia"}
    kg = add_display_names(typed_kg, names)
    assert kg.entities[kg.get_entity_id("PYREXIA")] == "Disease::fever"
    assert kg.entities[kg.get_entity_id("Gene::Insulin")] == "Gene::INSR"
    with pytest.raises(ks.InputError, match=r"of 2 entities.*'Drug::insulin', 'Gene::INSR'"):
        kg.get_entity_id("Insulin")
    with pytest.raises(ks.InputError, match="did you mean 'Pyrexia'"):
        kg.get_entity_id("Pirexia")


@pytest.mark.parametrize(
    "text",
    [
        "Drug::aspirin\nDrug::insulin\nDisease::fever\n",
        "my list\nAcetylsalicylic acid, ASA\n\nDrug::insulin\npyrexia",
        "name\nDrug::aspirin\nDrug::insulin\nPyrexia\n",
        "price,drug\n1,Drug::aspirin\n2,Drug::insulin\n3,Pyrexia\n",
    ],
)
def test_file_layouts_give_same_candidates(typed_kg, tmp_path, text):
    (path := tmp_path / "candidates.txt").write_text(text)
    ids = read_candidates(path, add_display_names(typed_kg, NAMES))
    expected = ["Drug::aspirin", "Drug::insulin", "Disease::fever"]
    assert [typed_kg.entities[i] for i in ids] == expected


def test_unknown_candidates_and_pairs_are_refused(typed_kg, tmp_path):
    (path := tmp_path / "candidates.txt").write_text("Drug::aspirin\nDrug::insuline\n")
    with pytest.raises(ks.InputError, match=r"line 2: unknown entity .* 'Drug::insulin'"):
        read_candidates(path, typed_kg)
    path.write_text("Drug::aspirin\tDisease::fever\nDrug::insulin\tDisease::headache\n")
    with pytest.raises(ks.InputError, match="columns 1 and 2 both hold entities"):
        read_candidates(path, typed_kg)


def test_run_stores_display_names_and_warm_start_inherits_them(typed_kg, tmp_path):
    settings = SMALL_TRAIN_SETTINGS | {"subsampling": "none", "steps": 1, "out": tmp_path / "run"}
    ks.train(typed_kg, "TransE", display_names=NAMES, **settings)
    assert ks.load_run(tmp_path / "run").kg.display_names == NAMES
    with pytest.raises(ks.InputError, match="changed `display_names`"):
        ks.train(typed_kg, resume=True, display_names={"Disease::fever": "Heat"}, **settings)
    run = ks.train(typed_kg, init_from=tmp_path / "run", **settings | {"out": None})
    assert run.kg.display_names == NAMES
