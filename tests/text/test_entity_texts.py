import pytest

import dglke_sub as ks
from dglke_sub.text.entity_texts import read_entity_texts

from support.data import write_rows


@pytest.mark.parametrize(
    "content",
    [
        "a\tfirst, one\nb\tsecond\n",
        "\ufeffMy texts\r\n\r\nName\tDescription\r\na\tfirst, one\r\n\r\nb\tsecond\r\n",
        'name,text\na,"first, one"\nb,second\n',
        ";TEXT;Entity\n0;first, one;a\n1;second;b\n",
        'a\t"first, one"\nb\tsecond\n',
        "a;first, one\nb;second\n",
        "a,first, one\nb,second\n",
    ],
)
def test_read_entity_texts_accepts_csv_dialects(tmp_path, content):
    (path := tmp_path / "texts.txt").write_text(content, "utf-8", newline="")
    assert read_entity_texts(path, {"a", "b"}) == {"a": "first, one", "b": "second"}


def test_row_numbers_are_not_names_and_a_text_may_span_lines(tmp_path):
    path, entities = tmp_path / "texts.txt", {"0", "1", "2", "3"}
    path.write_text(",id,text\n0,2,two\n1,3,three\n2,9,nine\n")
    assert read_entity_texts(path, entities) == {"2": "two", "3": "three", "9": "nine"}
    path.write_text("0,2,two\n1,3,three\n2,9,nine\n")
    with pytest.raises(ks.InputError, match="columns 1 and 2"):
        read_entity_texts(path, entities)
    path.write_text('9\tnine\n2\t"two\nlines"\n3\tthree\n')
    assert read_entity_texts(path, entities) == {"9": "nine", "2": "two\nlines", "3": "three"}


@pytest.mark.parametrize("delimiter", "\t,")
def test_unmatched_quote_does_not_merge_lines(tmp_path, delimiter):
    texts = {"a": '"Open quote', "b": "plain", "c": 'a nail of 5"', "d": "x" * 200_000}
    path = write_rows(tmp_path / "texts.txt", texts.items(), delimiter)
    assert read_entity_texts(path, set(texts)) == texts
