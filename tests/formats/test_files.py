"""A file as people save it gives the result of a clean one, or says why it cannot."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import resource
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from streamreg import fit, replay, subscribe
from streamreg.errors import InputError
from streamreg.file_producer import FileProducer
from streamreg.formats import blocks, header, rows
from streamreg.formats.source import Source
from tests.support.pipeline import linear, read_lines, run

TOWNS = ["Zürich", 'St. "Anne", Kent', "NA"]
RECORDS = [
    {
        "town": TOWNS[i % 3],
        "a": None if i == 5 else r["a"],
        "b": round(3000 * r["b"], 2),
        "open": i % 2 == 0,
        "y": round(r["y"], 4),
    }
    for i, r in enumerate(linear(40))
]


def table(delimiter=",", spell=str, names=tuple(RECORDS[0]), **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", **dialect)
    writer.writerow(names)
    writer.writerows([spell(v) if type(v) is float else v for v in r.values()] for r in RECORDS)
    return text.getvalue()


def swapped(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def stored(kind, frame=None, **options):
    frame = pl.DataFrame(RECORDS) if frame is None else frame
    getattr(frame, f"write_{kind}")(content := io.BytesIO(), **options)
    return content.getvalue()


CLEAN, LINES = table(), "".join(json.dumps(record) + "\n" for record in RECORDS)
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
CONTAINERS = {
    "parquet": stored("parquet"),
    "feather": stored("ipc", compression="lz4"),
    "workbook": stored("excel", position="B3"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(LINES.encode()),
    "zstd": blocks.zstd.compress(CLEAN[:99].encode()) + blocks.zstd.compress(CLEAN[99:].encode()),
    "utf-16": CLEAN.encode("utf-16"),
    "gzipped utf-16": gzip.compress(("\ufeff" + LINES).encode("utf-16-be")),
    "json array": json.dumps(RECORDS).encode(),
    "indented json array": ("\ufeff" + json.dumps(RECORDS, indent=1)).encode(),
}
VARIANTS |= CONTAINERS


@pytest.fixture
def replayed(tmp_path):
    def replayed(content, **options):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"target": "y", "model": "ridge"} | options
        replay(tmp_path / "input", tmp_path, overwrite=True, **options)
        return [read_lines(tmp_path / f"{name}.jsonl") for name in ("predictions", "rejected")]

    return replayed


@pytest.fixture(params=[97, blocks.BLOCK_BYTES], ids=["small blocks", "one block"])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", request.param)
    monkeypatch.setattr("streamreg.formats.tables.HEAD_LINES", 12)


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


@pytest.mark.parametrize("kind", [pl.Float32, pl.Float64])
def test_parquets_floats_mean_what_they_do_in_json(kind, replayed):
    values = [0.1, float("inf"), None, -2.7]
    x = pl.Series("x", values, dtype=kind)
    shapes = [
        (pl.col("x"), lambda v: v),
        (pl.struct(a=pl.concat_list("x")).alias("x"), lambda v: {"a": [v]}),
    ]
    for shape, nest in shapes:
        x.to_frame().select(shape, y=pl.lit(1)).write_parquet(content := io.BytesIO())
        predictions, (rejection,) = replayed(content.getvalue())
        lines = "".join(json.dumps({"x": nest(v), "y": 1}) + "\n" for v in values)
        assert predictions == replayed(lines)[0] and "is beyond" in rejection["reason"]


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


def means(predictions):
    return [prediction["mean"] for prediction in predictions]


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_parts(folder, numbers):
    folder.mkdir(exist_ok=True)
    (folder / "_SUCCESS").touch()
    for n in numbers:
        pl.DataFrame(RECORDS)[2 * n : 2 * n + 2].write_parquet(folder / f"part-{n}.parquet")


@pytest.mark.parametrize("name", [*CONTAINERS, "folder"])
def test_every_container_can_be_produced_fitted_and_resumed(name, tmp_path):
    path, options = tmp_path / "input", {"target": "y", "model": "ridge"}
    write_parts(path, range(20)) if name == "folder" else path.write_bytes(CONTAINERS[name])
    assert fit(path, tmp_path / "fit", **options)["learned"] == 40
    assert replay(path, tmp_path / "again", resume=tmp_path / "fit")["learned"] == 40
    broker = str(tmp_path / "broker.db")
    FileProducer(str(path)).send("t", threading.Event(), lambda *_: None, broker=broker)
    sent = list(subscribe("t", broker=broker, until_idle=True))
    assert run(sent, model="ridge").predictions == run(RECORDS, model="ridge").predictions


def test_a_workbook_is_read_from_the_sheet_with_the_target_and_keeps_every_digit(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_row(0, 0, ["Notes"])
        book.add_worksheet()
        cells = ["y", 1.234, 1.25e-11, "2,5", 7]
        book.add_worksheet().write_column(2, 1, cells)
    with Source(tmp_path / "a.xlsx", header.Expected("y")) as source:
        (batch,) = source.batches()
    assert batch.column("y").numbers.tolist() == [1.234, 1.25e-11, 2.5, 7]
    assert batch.lines.tolist() == [4, 5, 6, 7]


def test_a_folder_that_has_grown_is_resumed_at_its_new_files(tmp_path):
    write_parts(folder := tmp_path / "parts", range(9))
    replay(folder, tmp_path / "first", target="y", model="ridge")
    write_parts(folder, range(9, 20))
    replay(folder, tmp_path / "second", resume=tmp_path / "first")
    expected = means(run(RECORDS, model="ridge").predictions)[18:]
    assert means(read_lines(tmp_path / "second" / "predictions.jsonl")) == expected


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


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
def test_typed_columns_mean_what_they_do_in_json(kind, replayed):
    start, typed, plain = datetime(2026, 1, 1), [], []
    for i in range(12):
        span, moment = timedelta(seconds=1.5 * i * i), start + timedelta(hours=i**3, seconds=i / 4)
        both = {"id": 2**60 + i if i else None, "n": i % 3 or None, "tags": ["a"] * (i % 2), "y": i}
        typed.append({"span": span, "at": moment, "utc": moment.replace(tzinfo=UTC)} | both)
        typed[-1] |= {"day": date(2026, 1, 1 + i), "in": {"span": span}, "cost": Decimal(i) / 4}
        plain.append({"span": 1.5 * i * i, "at": str(moment), "utc": f"{moment}Z"} | both)
        plain[-1] |= {"day": f"2026-01-{1 + i:02}", "in": {"span": 1.5 * i * i}, "cost": i / 4}
    options = {"id": "id", "timezone": "Asia/Tokyo"}
    expected = replayed(as_lines(plain), **options)
    assert len(expected[0]) == 12
    assert replayed(stored(kind, pl.DataFrame(typed)), **options) == expected


def test_a_parquet_categorical_of_digits_is_a_category(replayed):
    frame = pl.DataFrame({"zip": [10115, 7, 10115, 7], "y": ["1", "2", "1", "3"]})
    expected = replayed(stored("parquet", frame), categorical="zip")
    assert replayed(stored("parquet", frame.cast(pl.String).cast(pl.Categorical))) == expected
    note = json.dumps({"columns": [{"field_name": "zip", "pandas_type": "categorical"}]})
    assert replayed(stored("parquet", frame, metadata={"pandas": note})) == expected
    assert replayed(stored("parquet", frame)) != expected


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_columns_that_are_left_out_do_not_count(kind, replayed, caplog):
    narrow = pl.DataFrame({"x": [1, None, 3], "y": [2, None, 6]})
    wide = stored(kind, narrow.with_columns(**{f"emb.{i}": 0.5 for i in range(5000)}))
    expected = replayed(as_lines(narrow.to_dicts()))
    assert replayed(wide, ignore="emb") == replayed(wide, features="x") == expected
    assert "no record has had" not in caplog.text
    with pytest.raises(InputError, match="limit of 4096 columns"):
        replayed(wide)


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
        (range(20250120, 20250101, -1), {}, "sorted newest first"),
        ([*range(9)] * 5, {}, None),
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
