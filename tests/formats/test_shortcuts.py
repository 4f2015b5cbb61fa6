"""Each quick way to read a column gives what the general way does."""

import json
import re
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg.data import frames
from streamreg.data.batch import Batch, everything
from streamreg.data.column import Column, read_text
from streamreg.data.times import Clock
from streamreg.errors import InputError
from streamreg.features.block import Spellings
from streamreg.features.fields import Field, Reading
from streamreg.formats import blocks, json_records, tables
from streamreg.formats.header import Expected
from streamreg.formats.source import Source

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)

NUMBERS = ["1", "007", "1.50", "3.0", "-0", "+1", "1.", ".5", "1e5", "2.0260131E7", "20260131", ""]
NUMBERS += [" 1", "\t2.5", " 1.234", " ", "inf", "-Infinity", "1e999", "9007199254740993"]
WORDS = ["1 ", "nan", " NaN", "-nan", "NA", "\\N", "-", "TRUE", "1,5", "1,234.5", "1 000", "$5"]
WORDS += ["3-", "(3)", "0x10", "1_0", "1e", "１", "1\u00a0", "1\n", "a b", "so a b c d e f", "?!"]
WORDS += ["2026-01-31", "2026-01-31T09:30:00Z", "2026-02-30", "31 Dec 2026", "1e60"]
FIELDS = [Field("x", kind) for kind in ("number", "time", "category", "text")]
FIELDS += [
    Field("x", finds_text=True, clock=Clock(zone="Europe/London")),
    Field("x", "time", clock=Clock(zone="America/New_York"), is_local=True),
    Field("x", clock=Clock("%Y-%d-%m")),
]


def meanings(column, fields=()):
    """All that can be asked of each cell."""
    literals = column.literals().cast(pl.String)
    parts = [column.marks.tolist(), map(repr, column.numbers.tolist()), column.names(), literals]
    for field in fields:
        field.read(column, reading := Reading())
        cells = [[reading.faults.get(row)] for row in range(len(column.marks))]
        found = [(c, range(len(n)), n) for c, n in zip(reading.codes, reading.numbers, strict=True)]
        hashes = np.nan_to_num(np.concatenate([[0], *(n for *_, n in found + reading.words)]))
        spelt = Spellings(reading.spellings).find(hashes[abs(hashes) < 2**53].astype(np.int64))
        for code, rows, numbers in found + reading.words:
            for row, number in zip(rows, numbers.tolist(), strict=True):
                cells[row] += [(code, number, spelt.get(number))] if number == number else []
        parts.append(cells)
    return list(zip(*parts, strict=True))


def read_table(path, fields=()):
    """Every block is decoded before any spelling is asked for."""
    try:
        with Source(path, Expected("y")) as source:
            batches = list(source.batches())
    except InputError as error:
        return str(error)
    return [
        (batch.lines.tolist(), batch.faults, [meanings(c, fields) for c in batch.columns.values()])
        for batch in batches
    ]


def written(cell, quoted):
    return f'"{cell}"' if quoted or re.search("[,\n]", cell) else cell


def cells_of(texts):
    return st.builds(written, texts, st.booleans())


numbers = st.sampled_from(NUMBERS) | st.floats(allow_nan=False).map(repr)
unfriendly = st.sampled_from(WORDS) | st.text("019.e+- \tnaif", max_size=4)


@seeded
@given(
    st.lists(st.tuples(cells_of(numbers), cells_of(numbers)), min_size=4, max_size=12),
    st.dictionaries(st.integers(0, 11), cells_of(unfriendly), max_size=2),
    st.sampled_from(",;"),
    st.sampled_from([40, 10_000]),
)
def test_a_cell_read_as_a_number_means_what_its_text_does(
    tmp_path_factory, rows, odd, delimiter, size
):
    lines = [("x", "y"), ("0.5", "1"), *((odd.get(n, x), y) for n, (x, y) in enumerate(rows))]
    path = tmp_path_factory.getbasetemp() / "typed.csv"
    path.write_text("".join(delimiter.join(line) + "\n" for line in lines), encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", size)
        patch.setattr(tables, "HEAD_LINES", 2)
        typed = read_table(path, FIELDS[:3])
        frame = tables._Parser._frame
        patch.setattr(tables._Parser, "_frame", lambda self, content, _: frame(self, content, ()))
        patch.setattr(tables._Parser, "_numbers", lambda *_: {})
        assert typed == read_table(path, FIELDS[:3])


@pytest.fixture
def parses(monkeypatch):
    """The columns that each call of polars read as text."""
    calls, read_csv = [], pl.read_csv

    def noting(content, schema, **options):
        calls.append([int(c) for c, kind in schema.items() if kind == pl.String])
        return read_csv(content, schema=schema, **options)

    monkeypatch.setattr(pl, "read_csv", noting)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2000)
    return calls


@pytest.mark.parametrize("cell", ["NA", "nan", "\\N", "1 ", "007"])
def test_only_the_first_block_is_parsed_twice_for_a_column_that_needs_text(cell, parses, tmp_path):
    (tmp_path / "a.csv").write_text("a,b,y\n" + f"1.5,{cell},2\n" * 1000)
    with Source(tmp_path / "a.csv", Expected("y")) as source:
        names = [batch.column("b").names()[0] for batch in source.batches()]
    assert set(names) == {None if cell == "\\N" else cell.strip()}
    assert parses == [[], [0, 1, 2]] + [[1]] * (len(names) - 1)


def test_a_wide_table_with_scattered_words_is_soon_read_as_text_alone(parses, tmp_path):
    rows = [["NA" if c == row // 10 else "1" for c in range(100)] for row in range(1000)]
    lines = [[*(f"x{c}" for c in range(99)), "y"], *rows]
    (tmp_path / "a.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    with Source(tmp_path / "a.csv", Expected("y")) as source:
        count = len(list(source.batches()))
    assert count > 50 and len(parses) == count + tables._MOST_FAILURES


def test_a_batch_that_is_cut_row_by_row_keeps_its_spellings(tmp_path):
    (tmp_path / "a.csv").write_text("y\n" + "".join(f"0{n}\n" for n in range(3000)))
    with Source(tmp_path / "a.csv", Expected("y")) as source:
        (batch,) = source.batches()
    column = batch.column("y")
    for _ in range(2999):
        column = column[1:]
    assert column.names().to_list() == ["02999"]


@seeded
@given(st.lists(unfriendly | st.text("1.,e$%€()-− \u00a0nNaA#/", max_size=5), min_size=1))
def test_a_column_of_text_is_read_as_each_text_is(texts):
    column = Column.of_texts(pl.Series(texts))
    np.testing.assert_equal(
        [*zip(column.marks, column.numbers, strict=True)], [*map(read_text, texts)]
    )


@pytest.mark.parametrize("rows", [slice(None), slice(5, 9), np.array([7, 3, 1500])])
@pytest.mark.parametrize("first", ["2026-01-31", "NA"])
@pytest.mark.parametrize("categorical", [False, True])
def test_repeated_cells_mean_what_each_does_alone(rows, first, categorical):
    cells = [*NUMBERS, *WORDS, None, "01/02/2026"]
    texts = [first, *(cells[n] for n in np.random.default_rng(0).integers(len(cells), size=2000))]
    repeated = replace(Column.of_texts(pl.Series(texts)), categorical=categorical)
    marks, values = zip(*(read_text(text or "") for text in texts), strict=True)
    each = Column(np.array(values), np.array(marks, np.uint8), pl.Series(texts), None, categorical)
    assert repeated.distinct and not each.distinct
    assert meanings(repeated[rows], FIELDS) == meanings(each[rows], FIELDS)


START = datetime(2026, 10, 25)  # a night on which London's clocks go back
TIMES = [START + timedelta(minutes=31 * n, microseconds=n % 3) for n in range(9)]
TIMES += [None, datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime(2026, 1, 2)]
NANOSECONDS = np.array([-1, 1, 1_800_000_000_123_456_789, "NaT"], "datetime64[ns]")


@pytest.mark.parametrize(
    "series",
    [
        pl.Series(TIMES),
        pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kathmandu"),
        pl.Series(TIMES).dt.date(),
        pl.Series([date(1, 1, 1), date(9999, 12, 31)]),
        pl.Series(NANOSECONDS),
        pl.Series([None], dtype=pl.Datetime),
        pd.Series(TIMES),
        pd.Series(TIMES).dt.tz_localize(UTC).dt.tz_convert("Europe/London"),
        pd.Series(NANOSECONDS),
        NANOSECONDS,
    ],
)
def test_typed_times_mean_what_their_text_does(series):
    as_text = replace(frames._of_objects(series), moments=None)
    assert meanings(frames.column_of(series), FIELDS) == meanings(as_text, FIELDS)


def test_a_stored_time_is_not_spelt_unless_it_is_a_name(tmp_path):
    pl.DataFrame({"x": TIMES, "y": 1}).write_parquet(tmp_path / "a.parquet")
    with Source(tmp_path / "a.parquet", Expected("y")) as source:
        (batch,) = source.batches()
    unspelt = replace(batch.column("x"), written=lambda: pytest.fail("it was spelt"))
    Field("x").read(unspelt, reading := Reading())
    assert reading.numbers[0][0] * 86400 == Clock().read(unspelt)[0] == 1792886400
    assert batch.column("x").names()[0] == json.loads(batch.source(0))["x"] == str(START)


def test_structs_mean_what_nested_records_do():
    inner = [{"n": 2**60, "t": START, "l": ["a"]}, None, {"n": None, "t": None, "l": []}]
    records = [{"s": {"a": 0.5, "b": True, "c": "7", "in": each}} for each in inner] + [{"s": None}]
    coded = pl.col("s").struct.with_fields(pl.field("c").cast(pl.Categorical))
    (quick,) = frames.batches(pl.DataFrame(records).with_columns(coded), everything)
    (general,) = Batch(len(records), {}).flattening(records, everything)
    for name in quick.columns.keys() | general.columns:
        assert meanings(quick.column(name), FIELDS) == meanings(general.column(name), FIELDS)
    (clashing,) = frames.batches(pl.DataFrame({"s": [{"a": 1}], "s.a": [2]}), everything)
    assert "two fields" in clashing.faults[0]


@pytest.mark.parametrize(
    "odd",
    [
        [b'{"x":1}{"x":2}'],
        [b'{"x":1} {"x":2}', b'{"x":1,"s":"}', b'{"}'],
        [b'{"x":1}{"x":2}', b'{"x":', b"3}"],
        [b'{"x":"a"}', b"{}", b'{"s":"\xff"}'],
    ],
)
def test_json_lines_that_are_read_together_are_each_a_record(odd, tmp_path):
    lines = [b'{"x":%d,"s":"a"}' % n for n in range(1000)]
    lines[301 : 301 + len(odd)] = odd
    (tmp_path / "a.jsonl").write_bytes(b"\n".join(lines))
    with Source(tmp_path / "a.jsonl", Expected("x")) as source:
        together = list(source.batches())
    (each,) = json_records.decode(lines, Batch(len(lines), {}), everything)
    assert together[0].faults.keys() == each.faults.keys()
    assert [m for batch in together for m in meanings(batch.column("x"))] == meanings(
        each.column("x")
    )
