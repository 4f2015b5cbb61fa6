"""Large batches are decoded by their shape, and small ones a record at a time."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.data.batch import Batch, everything
from streamreg.errors import InputError
from streamreg.formats import json_records, json_shape

NAMES = st.sampled_from(["x", "n", "word", "new", "tags", "a.b", "a", 'q"', "é", "", "w" * 300])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(),
    st.sampled_from([2**53, 2**53 + 1, -(2**64), 10**400, "3.5", "NA", " 7 "]),
    st.text(max_size=3),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("bc"), inner),
    max_leaves=4,
)
ODD = st.one_of(
    st.dictionaries(NAMES, VALUES).map(lambda record: json.dumps(record).encode()),
    st.sampled_from([b'{"x":-0}', b'{"x":1,"x":2}', b'{"x":1e999}', b'{"word":"\xff"}', b"[]"]),
    st.binary(max_size=6),
)


def decoded(texts, wanted=everything):
    """What each record means: its fault, and its cells that are not absent."""
    (batch,) = json_records.decode(texts, Batch(len(texts), {}), wanted)
    cells = [{} for _ in texts]
    for name, column in batch.columns.items():
        spelt = column.names().to_list(), column.literals().cast(str).to_list()
        parts = zip(*spelt, map(repr, column.numbers.tolist()), column.marks, strict=True)
        for row, cell in zip(cells, parts, strict=True):
            row |= {name: cell} if cell[0] is not None and wanted(name) else {}
    return [(batch.faults.get(row), cells[row]) for row in range(len(texts))]


def usual(count):
    numbers = np.random.default_rng(0).normal(size=count).tolist()
    records = ({"x": x, "n": n, "word": f"w{n % 3}"} for n, x in enumerate(numbers))
    return [json.dumps(record).encode() for record in records]


def nested(count):
    records = (
        {
            "x": n,
            "a": {"b": n / 2, "c": {"b": "w"}} if n % 5 else None,
            "tags": ["t", n, "u"][: n % 4],
        }
        for n in range(count)
    )
    return [json.dumps(record).encode() for record in records]


def parsed(text):
    """As a binary format or an envelope gives it."""
    try:
        return json_records.parse(text)
    except InputError as error:
        return error


@pytest.mark.parametrize("records", [usual, nested])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.dictionaries(st.integers(0, 299), ODD, max_size=8), st.booleans(), NAMES)
def test_a_record_means_the_same_in_a_large_batch_as_in_a_small_one(records, odd, as_text, unread):
    texts = [odd.get(row, text) for row, text in enumerate(records(300))]
    rows, wanted = texts if as_text else list(map(parsed, texts)), unread.__ne__
    small = [row for n in range(0, 300, 75) for row in decoded(texts[n : n + 75], wanted)]
    assert decoded(rows, wanted) == small


def test_nested_records_need_no_general_way():
    texts = nested(300)
    shape, _ = json_shape.shape_of(list(map(json.loads, texts[:8])), everything)
    columns, misfits = shape.read(texts)
    assert not misfits and columns.keys() == {"x", "a.b", "a.c.b", "tags.0", "tags.1", "tags.2"}


def test_only_the_records_that_differ_are_left_to_the_general_way():
    texts = usual(600)
    texts[1], texts[300], texts[599] = b'{"x":"oops"}', b"{", b'{"x":1,"new":2}'
    columns, misfits = json_shape.shape_of([json.loads(texts[0])], everything)[0].read(texts)
    assert misfits == [1, 300, 599] and columns["n"].numbers[598] == 598
