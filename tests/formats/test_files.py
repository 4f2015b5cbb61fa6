"""A file as people save it gives the result of a clean one, or says why it cannot."""

import csv
import gzip
import json
import os
import resource
import unicodedata
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg import replay
from streamreg.errors import InputError
from streamreg.formats import blocks, header, rows
from streamreg.formats.source import Source
from tests.support.files import (
    CLEAN,
    CONTAINERS,
    LINES,
    RECORDS,
    as_lines,
    means,
    stored,
    swapped,
    table,
)
from tests.support.pipeline import read_lines


def full_width(number):
    return "".join(chr(ord(sign) + 0xFEE0) for sign in str(number))


VARIANTS = {
    "semicolons": table(";"),
    "tabs": table("\t"),
    "bars": table("|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "decimal commas": table(";", lambda v: str(v).replace(".", ",")),
    "quoted decimal commas": table(",", lambda v: str(v).replace(".", ",")),
    "thousands": table(",", "{:,}".format),
    "european thousands": table(";", swapped),
    "padded cells": table(";", " {} ".format),
    "a space after each comma": "".join(
        ", ".join(f'"{c.replace(chr(34), 2 * chr(34))}"' if "," in c else c for c in row) + "\n"
        for row in csv.reader(CLEAN.splitlines())
    ),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "full-width digits": table(spell=full_width),
    "full-width decimal commas": table(";", lambda v: full_width(swapped(v))),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": "Sales, by town\nexported today\n\n" + table(";"),
    "header in another case": table(names=[" Town", "A ", "B", "OPEN", " Y "]),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "index column": "".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines(True))),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": LINES,
    "json lines from windows": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "single quotes": table(quotechar="'", quoting=csv.QUOTE_ALL),
    "pandas' index": "".join(
        f"{i or 'Unnamed: 0'},{line}" for i, line in enumerate(CLEAN.splitlines(True))
    ),
    "pandas' index in parquet": stored(
        "parquet", pl.DataFrame(RECORDS).with_row_index("__index_level_0__")
    ),
}
VARIANTS |= CONTAINERS


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_result_of_the_clean_file(name, replayed, any_blocks):
    clean = replayed(CLEAN)
    assert (len(clean[0]), clean[1]) == (40, [])
    assert replayed(VARIANTS[name]) == clean


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_read_when_it_is_named(encoding, replayed):
    assert replayed(CLEAN.encode(encoding), encoding=encoding) == replayed(CLEAN)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"x,1,2", "3 cells, and the header has 5"),
        (b"x,1,2,True,4,5", "6 cells"),
        (b'"x,1,2,True,4', "stray quote"),
        (b"\xff,1,2,True,4", "not UTF-8"),
        (b"x,1,2,True,four", "'y' is not a number"),
        (b"x" * (9 << 20) + b",1,2,True,4", "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_bad_row_costs_that_row_alone(row, reason, replayed, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", max(len(row) // 20, 61))
    lines = CLEAN.encode().splitlines(True)
    predictions, (rejection,) = replayed(b"".join([*lines[:20], row + b"\n", *lines[20:]]))
    assert (rejection["line"], rejection["row"]) == (21, 20) and reason in rejection["reason"]
    assert [p["mean"] for p in predictions] == [p["mean"] for p in replayed(CLEAN)[0]]


@pytest.mark.parametrize(
    "units", [",m,kg,,min", "text,[m],(kg/m³),yes/no,%", "-,°C,,,", ",,,,€", ",-,-,,-"]
)
def test_a_row_of_units_is_not_learned(units, replayed, any_blocks):
    predictions, (rejection,) = replayed(CLEAN.replace("\n", f"\n{units}\n", 1))
    assert (rejection["line"], rejection["reason"]) == (2, "the row under the header holds units")
    assert means(predictions) == means(replayed(CLEAN)[0])


@pytest.mark.parametrize("first", ["Zürich,unknown,,,", "Bern,unknown,,,3", "Bern,NA,,,"])
def test_a_first_row_that_is_only_odd_is_a_record(first, replayed):
    predictions, rejections = replayed(CLEAN.replace("\n", f"\n{first}\n", 1))
    assert (len(predictions), rejections) == (41, [])


def test_totals_are_not_learned_but_only_the_last_row_can_be_totals(replayed, any_blocks):
    total = "Total,1,2,,4\n"
    predictions, (rejection,) = replayed(CLEAN + 30 * total + ",,,,\n")
    assert (len(predictions), rejection["reason"]) == (40 + 29, "the last row holds totals")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1,234;5\n", "1,234 in column 'x' .* --decimal"),
        ("x;y\n1.234;5\n", "--decimal"),
        ('tags,x,y\n"1,2",1.250,2.500\n', "1.250 in column 'x' .* --decimal"),
        ("x,y\n1,a\n2,b\n3,\n", "nothing could be learned; the first rejection: the target"),
        ("x,x,y\n1,2,3\n", "2 columns named 'x'"),
        ("size,yy\n1,2\n", "no column 'y', which --target names; the nearest is 'yy'"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("größe,y\n1,2\n".encode("cp1252"), "not UTF-8.*--encoding, such as cp1252"),
        ("x,y\ngrün,2\n".encode("cp1252"), "not UTF-8.*--encoding, such as cp1252"),
        ('{"x":"grün","y":2}\n'.encode("cp1252"), "not UTF-8.*--encoding, such as cp1252"),
        *(
            (pd.DataFrame(RECORDS * times).to_json(**options), 'orient="records", lines=True')
            for options in ({}, {"indent": 1}, {"orient": "split"}, {"orient": "index"})
            for times in (1, 900)
        ),
        (json.dumps(RECORDS)[:-9], "begins as a JSON array"),
        *((CONTAINERS[name][:-30], "truncated") for name in ("bzip2", "xz", "zstd")),
        (CONTAINERS["workbook"][:-300], "damaged workbook"),
        (CONTAINERS["feather"][:-30], "Feather"),
        ("d,y\n01/02/2026,1\n02/02/2026,2\n", "'d' .* could swap.*--time-format"),
        ("d,y\n01/02/2026,1\n13/02/2026,2\n02/13/2026,2\n", "--time-format"),
        (gzip.compress(CLEAN.encode())[:-30], "truncated"),
        (stored("parquet")[:-30], "Parquet"),
        ("x,y\n1,a\n2,b\n", "every record was rejected; the first: the target 'y' is not a number"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_with_certainty_says_why(content, message, replayed):
    with pytest.raises(InputError, match=message):
        replayed(content)


@pytest.mark.parametrize(("mark", "x"), [(",", 1.234), (".", 1234)])
def test_a_named_decimal_mark_settles_the_doubt(mark, x, replayed):
    predictions, _ = replayed("x;y\n1,234;1\n1;\n", decimal=mark, model="ols", intercept=False)
    assert predictions[1]["mean"] == pytest.approx(1 / x)


cells = st.text(st.sampled_from("ab1,;\"\n\\' é"), min_size=1, max_size=6).map(lambda t: f"<{t}>")


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.integers(3, 50),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, written, delimiter, size):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("x", "y"), *written])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", size)
        patch.setattr("streamreg.formats.tables.HEAD_LINES", 2)
        with Source(path, header.Expected("y")) as source:
            columns = [(b.column("x").names(), b.column("y").names()) for b in source.batches()]
    assert [row for x, y in columns for row in zip(x, y, strict=True)] == written


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([b"", b"x,y\n", b"x,y\n1,2\n", b"{}\n"]),
    st.binary(max_size=30) | st.text('xy1,;"\n\r\0 {', max_size=30).map(str.encode),
)
def test_no_bytes_crash_the_reader(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "arbitrary"
    path.write_bytes(start + rest)
    try:
        with Source(path, header.Expected("y")) as source:
            for batch in source.batches():
                assert all(len(c.numbers) == batch.size for c in batch.columns.values())
                assert len(batch.lines) == batch.size
    except InputError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("written", ["192.168.100.200", "1.200.300", "555 123 456", "1,200"])
def test_a_key_or_a_category_that_could_be_a_grouped_number_stays_as_written(
    delimiter, written, tmp_path
):
    mark = "," if delimiter == ";" else "."
    rows = [delimiter.join([f'"{written}"'] * 2 + [f"{i}{mark}5"]) for i in range(5)]
    (tmp_path / "a.csv").write_text("\n".join([delimiter.join("kcy"), *rows]))
    replay(
        tmp_path / "a.csv", tmp_path / "out", target="y", key="k", categorical="c", model="ridge"
    )
    (weights,) = read_lines(tmp_path / "out" / "weights.jsonl")
    assert (weights["key"], list(weights["weights"])) == (written, ["intercept", f"c={written}"])


def test_addresses_are_categories_with_no_option(tmp_path):
    (tmp_path / "a.csv").write_text("ip,y\n192.168.100.200,2\n172.116.100.201,3\n")
    replay(tmp_path / "a.csv", tmp_path / "out", target="y", model="ridge")
    assert "ip=192.168.100.200" in read_lines(tmp_path / "out" / "weights.jsonl")[0]["weights"]


@pytest.mark.parametrize("gap", [1, 2, 300])
@pytest.mark.parametrize("closed_in", [0, 1])
def test_two_stray_quotes_swallow_no_rows(gap, closed_in, replayed, any_blocks):
    cells = [["tv", "big", str(i), str(2 * i)] for i in range(500)]
    cells[100][0], cells[100 + gap][closed_in] = '"big one', 'tv 55"'
    predictions, (rejection,) = replayed("a,b,x,y\n" + "\n".join(map(",".join, cells)))
    assert (len(predictions), rejection["line"]) == (499, 102) and "quote" in rejection["reason"]


def test_a_well_formed_quoted_table_is_not_read_by_python(replayed, monkeypatch):
    monkeypatch.delattr(rows, "_read_row")
    content = table(quoting=csv.QUOTE_ALL).replace("Kent", "\nKent,\n\nEngland")
    predictions, rejections = replayed(content)
    assert (len(predictions), predictions[-1]["row"], rejections) == (40, 40, [])


def test_a_first_cell_that_looks_like_compression_is_text(replayed):
    assert len(replayed("f,y\nx^2,1\nx^3,2\n")[0]) == 2


@pytest.mark.parametrize(
    ("delimiter", "written", "numbers"),
    [
        (",", ["$1,200", "-$3", "12%"], [1200, -3, 0.12]),
        (",", ["$1,200.50", "$1.250", "(£3,000)"], [1200.5, 1.25, -3000]),
        (";", ["€1.200", "€3,50", "1,125%"], [1200, 3.5, 0.01125]),
        (";", ["(1.200)", "3,5-", "−1,125"], [-1200, -3.5, -1.125]),
        (";", ["1.200 €", "3.50 €", "1,125 €"], [1.2, 3.5, 1125]),
    ],
)
def test_amounts_follow_their_columns_decimal_mark(delimiter, written, numbers, tmp_path):
    lines = [f"x{delimiter}y", *(f'"{cell}"{delimiter}1' for cell in written)]
    (tmp_path / "a.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    with Source(tmp_path / "a.csv", header.Expected("y")) as source:
        assert next(source.batches()).column("x").numbers.tolist() == numbers


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"])
@pytest.mark.parametrize("options", [{}, {"time": "t", "delay": "2d", "basis": "calendar:t"}])
def test_a_files_own_dates_settle_the_order_however_late(form, options, replayed, any_blocks):
    def records(form, count=60):
        moments = (datetime(2026, 2, 1) + timedelta(hours=5 * i) for i in range(count))
        return [{"t": moment.strftime(form), "y": i} for i, moment in enumerate(moments)]

    expected = replayed(as_lines(records("%Y-%m-%dT%H:%M")), **options)
    assert replayed(as_lines(records(form)), **options) == expected
    assert replayed(stored("csv", pl.DataFrame(records(form))), **options) == expected
    with pytest.raises(InputError, match="--time-format"):
        replayed(as_lines(records(form, 30)), **options)
    told = replayed(as_lines(records(form, 30)), time_format=form, **options)
    assert told == [expected[0][:30], []]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (range(20089, 20099), {}, "--time-format days"),
        (range(20089, 20099), {"time_format": "days"}, None),
        ([*range(45)], {}, None),
    ],
)
def test_doubtful_times_are_named(times, options, message, replayed, caplog):
    replayed("t,x,y\n" + "".join(f"{t},1,2\n" for t in times), time="t", **options)
    said = [text for text in caplog.messages if "'t'" in text]
    assert [message in text for text in said] == ([True] if message else [])


def test_a_file_and_a_quiet_pipe_are_read_with_1100_files_open(replayed, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
    try:
        assert len(replayed(CLEAN)[0]) == 40
        os.mkfifo(pipe := tmp_path / "pipe")
        held.append(os.open(pipe, os.O_RDWR))
        os.write(held[-1], b'{"y":1}\n')
        with Source(pipe, header.Expected("y")) as source:
            assert next(source.batches()).size == 1
    finally:
        for descriptor in held:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
