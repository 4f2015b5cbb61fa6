"""Categories are the same however they were typed, and text has words in any script."""

import unicodedata

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.data.column import NUMBER, Column, Item, read_text
from streamreg.features import words
from streamreg.features.block import CATEGORY, KIND, WORD
from streamreg.features.fields import Field, Reading
from streamreg.hashing import hash_name
from tests.support.pipeline import run

FIELDS = [Field("x"), Field("x", finds_text=True), Field("x", "category"), Field("x", "text")]


def cells_in_batch(field, values):
    field.read(Column.of_values(values, set(map(type, values))), reading := Reading())
    cells = [[] for _ in values]
    found = [(c, range(len(n)), n) for c, n in zip(reading.codes, reading.numbers, strict=True)]
    for code, rows, numbers in found + reading.words:
        for row, number in zip(rows, numbers.tolist(), strict=True):
            cells[row] += [(code, number)] if number == number else []
    return list(map(tuple, cells))


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        (
            "north",
            [" north", "north  ", "\tnorth\u00a0", "\u2003north", "ｎｏｒｔｈ", "\ufeffnorth"],
        ),
        ("São Paulo", [unicodedata.normalize("NFD", "São Paulo"), " São  Paulo", "São\u00a0Paulo"]),
        ("a b c d e", [" a b c d e ", "a  b\nc d e"]),
        ("서울", [unicodedata.normalize("NFD", "서울")]),
        ("ガス", ["ｶﾞｽ", "カ\u3099ス"]),
        ("❤", ["❤\ufe0f"]),
        ("-12.5", ["－１２．５", "-١٢٫٥", "-१२.५", "\u200e-12.5"]),
    ],
)
def test_a_value_is_the_same_however_it_was_typed(field, clean, typed):
    expected = field.read_one(clean)
    assert expected
    assert cells_in_batch(field, typed) == [*map(field.read_one, typed)] == [expected] * len(typed)


def test_what_only_looks_like_digits_is_no_number():
    assert NUMBER not in {read_text(text)[0] for text in ("10²", "①", "½", "三")}


def test_ids_and_keys_stay_as_they_were_written():
    keys = ["Zürich", unicodedata.normalize("NFD", "Zürich"), "１２", "12", "a  b", "a b"]
    result = run([{"k": k, "id": k, "x": 1, "y": 1} for k in keys], model="ridge", key="k", id="id")
    assert [(p["key"], p["id"], p["version"]) for p in result.predictions] == [
        (k, k, 0) for k in keys
    ]
    assert all(result.task.model.keys.has(hash_name(key)) for key in keys)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great, great value :)", "great value :)"),
        ("pool|gym|spa", "pool gym spa"),
        ("很好吃，iPhone坏了", "很 好 吃 iphone 坏 了 很好 好吃 坏了"),
        ("ไม่ดี", "ไม่ ดี ไม่ดี"),
        ("ok👍🏽🇫🇷", "ok 👍 🏽 🇫🇷"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
    ],
)
def test_the_words_of_a_text(text, expected):
    assert sorted(words.of_text(text)) == sorted(expected.split())


@pytest.mark.parametrize(
    ("value", "kinds"),
    [
        *((code, {CATEGORY}) for code in ("SKU-12_a", "10.0.0.1", "a@b.c", ">50K", "C++", "男")),
        *((phrase, {CATEGORY, WORD}) for phrase in ("New York", "a;b", "新疆维吾尔自治区")),
        *((text, {WORD}) for text in ("a b c d e f", "这家店的菜很好吃，" * 3)),
    ],
)
def test_a_code_is_a_category_and_a_sentence_is_only_its_words(value, kinds):
    assert {code & KIND for code, _ in FIELDS[1].read_one(value)} == kinds


PIECES = [
    *"aB1 \t|,-.:)é",
    "e\u0301",
    "好",
    "好吃" * 6,
    "か",
    "ไ",
    "ม่",
    "😀",
    "\ufe0f",
    "\u200b",
    "\u200d",
]
PIECES += [*"１．Ｎａｅ％٣İ\x1c\u3000\u2003", "NA", "true", "ｶﾞ"]
texts = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(texts | texts.map(Item), min_size=1, max_size=12), st.sampled_from(FIELDS))
def test_a_batch_and_a_single_record_read_a_value_alike(values, field):
    assert cells_in_batch(field, values) == [*map(field.read_one, values)]


def test_repeated_texts_mean_what_each_does_alone():
    values = ["很好吃", " a|b", "e\u0301 😀", "x", "１２"] * 300
    assert Column.of_texts(pl.Series(values)).distinct
    assert cells_in_batch(FIELDS[1], values) == [*map(FIELDS[1].read_one, values)]


ENGLISH = ["the", "food", "came", "at", "noon", "and", "we", "ate", "it", "there", "today"]
# The filler, what decides for yes and for no, and what stands between words.
STREAMS = {
    "chinese": ([*"我们今天在这家店点了菜和汤"], ["不错", "好吃"], ["不好", "吃错"], ""),
    "japanese": (["これ", "は", "お店", "で", "した", "ラーメン"], ["おいしい"], ["おしい"], ""),
    "thai": (["อาหาร", "ร้าน", "นี้", "วันนี้", "มาก", "ครับ"], ["อร่อย", "ชอบ"], ["แย่", "ช้า"], ""),
    "emoji": (ENGLISH, ["😀", "❤️"], ["😡", "👎🏽"], " "),
    "bars": (ENGLISH, ["pool"], ["noisy"], "|"),
    "commas": (ENGLISH, ["pool"], ["noisy"], ","),
}


@pytest.mark.parametrize("name", STREAMS)
def test_auto_learns_text_that_spaces_do_not_part(name):
    (filler, yes, no, between), random, records = STREAMS[name], np.random.default_rng(0), []
    for y in (random.random(1200) < 0.5).tolist():
        parts = [*random.choice(filler, 8), random.choice(yes if y else no)]
        records.append({"text": between.join(random.permutation(parts)), "y": y})
    said = [p["probability"] > 0.5 for p in run(records).predictions]
    assert np.mean([s == r["y"] for s, r in zip(said, records, strict=True)][600:]) > 0.95
