"""Parquet, Feather, Avro files and workbooks mean what their JSON would."""

import io
import json
import os
import threading
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import fastavro
import polars as pl
import pytest
import xlsxwriter

from streamreg import fit, replay, subscribe
from streamreg.errors import InputError
from streamreg.file_producer import FileProducer
from streamreg.formats import header
from streamreg.formats.source import Source
from tests.support.files import CLEAN, CONTAINERS, RECORDS, as_lines, means, stored
from tests.support.pipeline import read_lines, run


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


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
def test_bytes_and_maps_mean_what_they_do_in_json(kind, replayed):
    ids = [uuid.UUID(int=i * 0x0123456789ABCDEF0123456789ABCDEF) for i in range(12)]
    codes = [(b"plain", "plain"), (b"\xff\x01", "0xff01"), (b"\xfe\x01", "0xfe01")] * 4
    counts = [{i % 3: 1.5 * i, 7: 2.0} if i % 4 else None for i in range(12)]
    frame = pl.DataFrame(
        {"id": [u.bytes for u in ids], "code": [c for c, _ in codes], "y": range(12)}
    )
    frame = frame.with_columns(n=pl.Series(counts, dtype=pl.Map(pl.Int32, pl.Float64)))
    plain = [
        {"id": str(u), "code": code, "n": n, "y": y}
        for y, (u, (_, code), n) in enumerate(zip(ids, codes, counts, strict=True))
    ]
    expected = replayed(as_lines(plain), id="id")
    assert [p["id"] for p in expected[0]] == list(map(str, ids))
    assert replayed(stored(kind, frame), id="id") == expected


def test_a_rejected_row_with_a_map_of_integers_is_written_out(replayed):
    n = pl.Series([{1: "a"}, {2: "b"}], dtype=pl.Map(pl.Int64, pl.String))
    _, (rejection,) = replayed(stored("parquet", pl.DataFrame({"n": n, "y": [1.0, 1e60]})))
    assert json.loads(rejection["record"]) == {"n": {"2": "b"}, "y": 1e60}


def test_int96_holds_every_year():
    """Polars cannot write INT96: the sample is pyarrow's, with no Arrow schema, as Spark's are."""
    with Source(Path(__file__).parents[1] / "samples" / "int96.parquet", header.Expected()) as file:
        (batch,) = file.batches()
    written = ["9999-12-31 23:59:59", "2020-01-01 01:02:03.000456", "0001-01-01 00:00:00"]
    assert batch.column("c").names().to_list() == written


def test_a_time_of_infinity_is_missing(replayed):
    ends = pl.Series([2**63 - 1, 86_400_000_000, 1 - 2**63]).cast(pl.Datetime("us"))
    plain = [{"end": end, "y": y} for y, end in enumerate([None, "1970-01-02", None])]
    frame = pl.DataFrame({"end": ends, "y": range(3)})
    assert replayed(stored("parquet", frame)) == replayed(as_lines(plain))


def test_a_partitioned_folder_adds_its_field(tmp_path):
    frame = pl.DataFrame({"at": pl.Series([1, 2, 3, 4]).cast(pl.Datetime("ns")), "y": range(4)})
    for year in 2025, 2026:
        (folder := tmp_path / "table" / f"year={year}").mkdir(parents=True)
        frame.write_parquet(folder / "part.parquet")
    summary = replay(tmp_path / "table", tmp_path / "out", target="y", model="ridge")
    assert (summary["learned"], summary["fields"]) == (8, {"at": "time", "year": "number"})


def workbook(sheets, hidden=()):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        for name, records in sheets.items():
            sheet = book.add_worksheet(name)
            for n, row in enumerate([records[0], *(record.values() for record in records)]):
                sheet.write_row(n, 0, list(row))
            if name in hidden:
                sheet.hide()
    return content.getvalue()


def test_sheets_with_the_same_columns_are_one_table_and_others_are_named(replayed, caplog):
    reordered = [dict(reversed(record.items())) for record in RECORDS[25:]]
    sheets = {"Notes": [{"about": "sales"}], "Jan": RECORDS[:9], "Feb": RECORDS[9:25]}
    sheets |= {"Totals": [{"month": "Jan", "y": 99}], "Copy": RECORDS[:9], "Mar": reordered}
    assert replayed(workbook(sheets, hidden=["Copy"])) == replayed(CLEAN)
    (said,) = [message for message in caplog.messages if "workbook" in message]
    assert "reading 'Jan', 'Feb', 'Mar'" in said and "not 'Notes', 'Totals', 'Copy'" in said


AVRO_TYPES = {
    "id": {"type": "fixed", "name": "Id", "size": 16},
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "cost": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    "x": ["null", "float"],
    "tags": {"type": "array", "items": "string"},
    "y": "double",
}


def avro_file(records, **options):
    fields = [{"name": name, "type": kind} for name, kind in AVRO_TYPES.items()]
    schema = {"type": "record", "name": "Trip", "fields": fields}
    fastavro.writer(content := io.BytesIO(), schema, records, sync_interval=200, **options)
    return content.getvalue()


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_an_avro_file_means_what_its_json_does(codec, replayed):
    typed, plain = [], []
    for i in range(30):
        identity, at = uuid.UUID(int=255 - i), datetime(2026, 1, 1 + i, tzinfo=UTC)
        both = {"x": i / 10 if i % 4 else None, "tags": ["a", "b"][: i % 3], "y": i / 3}
        typed.append({"id": identity.bytes, "at": at, "cost": Decimal(i) / 4} | both)
        plain.append({"id": str(identity), "at": at.isoformat(), "cost": i / 4} | both)
    expected = replayed(as_lines(plain), id="id", time="at")
    assert len(expected[0]) == 30
    content = avro_file(typed, codec=codec)
    assert replayed(content, id="id", time="at") == expected
    with pytest.raises(InputError, match="Avro file is truncated"):
        replayed(content[:-25])


def test_an_avro_file_in_a_pipe_is_refused_by_name(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[avro_file([])]).start()
    with pytest.raises(InputError, match="Avro cannot be read from standard input"):
        Source(pipe, header.Expected("y"))
