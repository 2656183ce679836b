"""The public interface of alignment, with a tiny random encoder."""

import json
import shutil

import numpy as np
import pytest
import torch

import dglke_sub as ks
from dglke_sub.alignment.sentences import read_sentences
from dglke_sub.text.passages import locate_mentions

from support.data import SMALL_TRAIN_SETTINGS, TYPED_TRIPLES, write_rows

transformers = pytest.importorskip("transformers")

LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"
SMALL_ALIGN_SETTINGS = {"steps": 40, "batch_size": 16, "lr": 0.02, "progress": False}


def write_encoder(directory, seed):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "@", "#", *LETTERS]
    tokens += [f"##{letter}" for letter in LETTERS]
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=128,
    )
    torch.manual_seed(seed)
    transformers.BertModel(config).save_pretrained(directory)
    (directory / "vocab.txt").write_text("\n".join(tokens))
    return directory


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"), 0)


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DGLKE_SUB_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def entity_texts(synthetic_kg):
    """An entity's type, spelt with a letter of its own, and its number."""
    types = synthetic_kg.schema.get_node_types(np.arange(synthetic_kg.num_entities))
    return {name: f"{LETTERS[types[i]] * 2} {i}" for i, name in enumerate(synthetic_kg.entities)}


def test_align_match_and_train_from_the_command(
    cli, synthetic_kg, synthetic_kg_directory, entity_texts, encoder_directory, tmp_path
):
    file, out = write_rows(tmp_path / "texts.tsv", entity_texts.items()), tmp_path / "aligner"
    arguments = (
        "align",
        synthetic_kg_directory,
        "--entity-text",
        file,
        "--encoder",
        encoder_directory,
        "--lr",
        0.02,
    )
    arguments += "--steps", 100, "--batch-size", 16
    result = cli(*arguments, "--out", out)
    assert result["settings"]["view"] == "histogram"
    assert 0.2 < result["accuracy_before"] <= result["accuracy_after"] <= 1
    assert len(list((tmp_path / "cache/vectors").glob("*.safetensors"))) == 1
    assert "not an empty directory" in cli(*arguments, "--out", out, expect_error=True)
    assert cli(*arguments, "--out", tmp_path / "again")["validations"] == result["validations"]

    head, relation, tail = synthetic_kg.get_named_triples()[0]
    answer = cli("match", out, "--head", entity_texts[head], "--tail", entity_texts[tail])
    assert answer["relations"][0]["relation"] == relation
    expected = {"head": head, "relation": relation, "tail": tail, "score": 1}
    assert answer["edges"][0] == pytest.approx(expected, abs=1e-3)
    assert "one for the tail" in cli("match", out, "--head", "alone", expect_error=True)
    assert "is not an aligner" in cli(
        "match", tmp_path, "--head", "a", "--tail", "b", expect_error=True
    )

    from_directory, from_object = (
        ks.train(
            synthetic_kg, subsampling="mbs", alpha=1, sub_model=sub_model, **SMALL_TRAIN_SETTINGS
        )
        for sub_model in (out, ks.load_aligner(out))
    )
    baseline = ks.train(synthetic_kg, subsampling="none", **SMALL_TRAIN_SETTINGS)
    assert from_directory.evaluate().mrr == from_object.evaluate().mrr != baseline.evaluate().mrr
    with pytest.raises(ks.InputError, match="another graph"):
        ks.train(
            ks.KnowledgeGraph.from_triples(TYPED_TRIPLES), sub_model=out, **SMALL_TRAIN_SETTINGS
        )


@pytest.mark.parametrize("view", ["wasserstein", "gcn"])
def test_sentences_without_labels_align_by_the_loss(synthetic_kg, encoder_directory, view):
    rows = [
        (h, t, f"<e1>{h}</e1> {r} <e2>{t}</e2>")
        for h, r, t in synthetic_kg.get_named_triples()[::4]
    ]
    aligner = ks.align(edge_text=rows, encoder=encoder_directory, view=view, **SMALL_ALIGN_SETTINGS)
    assert aligner.result["accuracy_after"] is None
    assert len(aligner.result["validations"]) > 1
    assert aligner.similar_edges(sentence=rows[3][2])[0][:3:2] == rows[3][:2]
    with pytest.raises(ks.InputError, match="<e1>"):
        aligner.relations(sentence="no tags here")


def test_fine_tuned_aligner_saves_its_encoder(
    synthetic_kg, entity_texts, encoder_directory, tmp_path
):
    encoder_copy = shutil.copytree(encoder_directory, tmp_path / "moving")
    tuned, frozen = (
        ks.align(
            synthetic_kg,
            entity_texts,
            encoder=encoder_copy,
            fine_tune=fine_tune,
            out=tmp_path / f"{fine_tune}",
            **SMALL_ALIGN_SETTINGS,
        )
        for fine_tune in (True, False)
    )
    assert tuned.result["best_step"]
    assert tuned.encoder.compute_hash() != frozen.encoder.compute_hash()
    shutil.rmtree(encoder_copy)
    assert ks.load_aligner(tmp_path / "True").relations("a", "b") == tuned.relations("a", "b")
    with pytest.raises(ks.InputError, match="cannot load the encoder"):
        ks.load_aligner(tmp_path / "False")
    with pytest.raises(ks.InputError, match="is not the encoder"):
        ks.load_aligner(tmp_path / "False", encoder=write_encoder(tmp_path / "other", 1))
    relocated = ks.load_aligner(tmp_path / "False", encoder=encoder_directory)
    assert relocated.relations("a", "b") == frozen.relations("a", "b")


def test_align_reports_missing_input(encoder_directory, caplog, tmp_path):
    kg = ks.KnowledgeGraph.from_triples([*TYPED_TRIPLES, ("Drug::x", "treats", "Disease::y")])
    texts = {name: name for name in kg.entities if name != "Gene::PTGS1"} | {"Mars": "a planet"}
    aligner = ks.align(kg, texts, encoder=encoder_directory, **SMALL_ALIGN_SETTINGS)
    for notice in ("'Mars'", "no text, such as 'Gene::PTGS1'", "touch no other edge", "Too few"):
        assert notice in caplog.text
    assert aligner.scores.isfinite().all()
    assert aligner.relations("a " * 300, "b") == aligner.relations("a " * 400, "b")
    with pytest.raises(ks.InputError, match="cannot load the encoder"):
        ks.align(kg, texts, encoder=tmp_path)
    with pytest.raises(ks.InputError, match="names no entity"):
        ks.align(
            kg,
            write_rows(tmp_path / "texts.tsv", [("Mars", "a planet")]),
            encoder=encoder_directory,
        )


@pytest.mark.parametrize(
    "content",
    [
        "head,tail,relation,sentences\nAda,Rome,in,{0}\nBo,Oslo,in,{1}\n",
        ",e1,e2,class,context,sentence\n0,Ada,Rome,in,x,{0}\n1,Bo,Oslo,in,y,{1}\n",
        "My sentences\n\n1\tAda\tin\tRome\t{0}\n2\tBo\tin\tOslo\t{1}\n",
        "Ada,in,Rome,{0}\nBo,in,Oslo,{1}\n",
    ],
)
def test_read_sentences_accepts_csv_dialects(tmp_path, content):
    texts = "<e1>Ada</e1> is in <e2>Rome</e2>, a city", "<e1>Bo</e1> is in <e2>Oslo</e2>"
    (path := tmp_path / "sentences.txt").write_text(content.format(*texts))
    first, second = map(locate_mentions, texts)
    assert read_sentences(path) == [("Ada", "in", "Rome", first), ("Bo", "in", "Oslo", second)]
    write_rows(path, [("Ada", "Rome", "r1", texts[0]), ("Bo", "Oslo", "r1", texts[1])])
    with pytest.raises(ks.InputError, match="add a header"):
        read_sentences(path)


def test_sentence_formats_give_equal_results(tmp_path):
    tokens = ["Ada", "King", "was", "born", "in", "London"]
    item = {"tokens": tokens, "h": ["ada king", "Q1", [[0, 1]]], "t": ["london", "Q2", [[5]]]}
    (tmp_path / "fewrel.json").write_text(json.dumps({"P19": [item]}))
    tagged = "<e1>Ada King</e1> was born in <e2>London</e2>"
    write_rows(tmp_path / "plain.tsv", [("Q1", "P19", "Q2", tagged)])
    rows = [("Sentence", "Object", "Subject", "Relation"), (tagged, "Q2", "Q1", "P19")]
    write_rows(tmp_path / "headed.csv", rows, ";")
    first, *others = (read_sentences(path, "utf-8") for path in sorted(tmp_path.iterdir()))
    assert others == [first, first]
    passage = first[0].passage
    assert [passage.text[slice(*span)].strip() for span in passage.spans] == [
        "@ Ada King @",
        "# London #",
    ]
    assert locate_mentions(" ".join(tokens), "Person::ada_king", "LONDON") == passage
    assert locate_mentions(" ".join(tokens), "Ada", "Paris") is None
    assert locate_mentions("Léa met L in Ys", "L", "Ys") == locate_mentions(
        "Léa met <e1>L</e1> in <e2>Ys</e2>"
    )
    (tmp_path / "fewrel.json").write_text("[1]")
    with pytest.raises(ks.InputError, match="FewRel's format"):
        read_sentences(tmp_path / "fewrel.json", "utf-8")
