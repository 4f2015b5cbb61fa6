"""A table is replayed in the order of its times, and a stream in its own."""

import gzip
import io
import os
import threading
from datetime import date, timedelta

import fastavro
import numpy as np
import polars as pl
import pytest

from streamreg import replay
from streamreg.errors import InputError
from streamreg.formats import blocks
from streamreg.offline import disorder, run
from streamreg.offline.disorder import Disorder
from streamreg.offline.sorter import Sorter
from tests.support.files import as_lines, stored
from tests.support.pipeline import read_lines, with_late_labels

OPTIONS = {"target": "y", "time": "day", "key": "shop", "model": "ridge"}


def sales(days, shops=4):
    """By day."""
    random = np.random.default_rng(0)
    return [
        {"day": str(date(2020, 1, 1) + timedelta(day)), "shop": f"0{shop}", "kind": "ab"[day % 2]}
        | {"x": round(random.normal(), 3), "y": round(day + random.normal(), 3)}
        for day in range(days)
        for shop in range(shops)
    ]


def by(records, *fields):
    return sorted(records, key=lambda record: [record[field] for field in fields])


def csv(records):
    return stored("csv", pl.DataFrame(records))


def avro(records):
    kinds = {str: "string", float: "double"}
    fields = [{"name": name, "type": kinds[type(value)]} for name, value in records[0].items()]
    fastavro.writer(
        file := io.BytesIO(), {"type": "record", "name": "R", "fields": fields}, records
    )
    return file.getvalue()


def day_first(records):
    return [r | {"day": f"{date.fromisoformat(r['day']):%d/%m/%Y}"} for r in records]


WRITERS = {
    "csv": csv,
    "european csv": lambda rows: csv(day_first(rows)).replace(b",", b";").replace(b".", b","),
    "gzip": lambda rows: gzip.compress(csv(rows)),
    "json lines": lambda rows: as_lines(day_first(rows)).encode(),
    "json array": lambda rows: pl.DataFrame(rows).write_json().encode(),
    "parquet": lambda rows: stored(
        "parquet", pl.DataFrame(rows).with_columns(pl.col("day").str.to_date())
    ),
    "workbook": lambda rows: stored("excel", pl.DataFrame(rows)),
    "avro": avro,
}
SALES = sales(60)


@pytest.fixture
def replayed(tmp_path):
    def replayed(content, out="out", **options):
        (tmp_path / "input").write_bytes(content)
        summary = replay(tmp_path / "input", tmp_path / out, overwrite=True, **OPTIONS | options)
        return summary, read_lines(tmp_path / out / "predictions.jsonl")

    return replayed


def without_rows(predictions):
    return [prediction | {"row": None} for prediction in predictions]


@pytest.mark.parametrize("form", WRITERS)
def test_sales_by_shop_give_the_result_of_sales_by_day(form, replayed, caplog):
    summary, expected = replayed(WRITERS[form](SALES), delay="3d")
    assert "sorted" not in caplog.text
    found, predictions = replayed(WRITERS[form](table := by(SALES, "shop")), delay="3d")
    assert found == summary | {"sorted_by": "day"} and "sorted" in caplog.text
    assert without_rows(predictions) == without_rows(expected)
    assert [table[prediction["row"] - 1] for prediction in predictions] == SALES


@pytest.mark.parametrize("form", ["csv", "gzip", "json lines", "parquet", "avro"])
@pytest.mark.slow
def test_a_long_file_whose_start_is_in_order_is_sorted(form, replayed):
    summary, predictions = replayed(WRITERS[form](by(sales(12_000, shops=2), "shop")))
    assert [p["row"] for p in predictions[:4]] == [1, 12_001, 2, 12_002]
    assert summary["learned"] == 24_000


def shuffled(records, reach):
    places = np.arange(len(records)) + np.random.default_rng(1).uniform(0, reach, len(records))
    return [records[i] for i in np.argsort(places)]


def asked_ahead(records, days, with_ids):
    """Each day's labels, and then requests for all the days to come."""
    named = [record | ({"id": i} if with_ids else {}) for i, record in enumerate(records)]
    days_of = [named[start : start + 4] for start in range(0, len(named), 4)]
    return [
        row
        for n, today in enumerate(days_of)
        for row in today + [r | {"y": None} for day in days_of[n + 1 : n + days] for r in day]
    ]


def answered_late(records):
    """Whole rows again, with their first dates, after delays as long as the stream."""
    named = [record | {"id": i} for i, record in enumerate(records)]
    due = np.arange(len(named)) + np.random.default_rng(2).uniform(0, len(named), len(named))
    events = [*enumerate(r | {"y": None} for r in named), *zip(due, named, strict=True)]
    return [record for _, record in sorted(events, key=lambda event: event[0])]


YEARS = sales(1100)
TABLES = {
    "newest first": SALES[::-1],
    "shuffled": shuffled(SALES, 10_000),
    "halves swapped": SALES[120:] + SALES[:120],
    "monthly exports by shop": sorted(YEARS, key=lambda r: (r["day"][:7], r["shop"])),
    "many shops of three days": by(sales(3, shops=80), "shop"),
    "with a day to forecast": by(SALES[:-4] + [r | {"y": None} for r in SALES[-4:]], "shop"),
    "with ids": [r | {"id": i} for i, r in enumerate(by(SALES, "shop"))],
}
STREAMS = {
    "small disorder": shuffled(SALES, 12),
    "a wrong date": [SALES[0] | {"day": "2099-01-01"}, *SALES[1:]],
    "forecasts": asked_ahead(SALES, 28, with_ids=False),
    "forecasts with ids": asked_ahead(SALES, 28, with_ids=True),
    "labels alone": with_late_labels(SALES, 100),
    "labels with their first dates": answered_late(SALES),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_sorted(name, replayed):
    options = {"id": "id"} if "id" in TABLES[name][0] else {}
    _, expected = replayed(as_lines(by(TABLES[name], "day")).encode(), **options)
    _, predictions = replayed(as_lines(TABLES[name]).encode(), **options)
    assert without_rows(predictions) == without_rows(expected)


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_keeps_its_order(name, replayed):
    options = {"id": "id"} if "id" in STREAMS[name][0] else {}
    summary, predictions = replayed(as_lines(STREAMS[name]).encode(), **options)
    rows = [prediction["row"] for prediction in predictions]
    assert rows == sorted(rows) and len(rows) >= len(SALES) and "sorted_by" not in summary


def test_a_table_keeps_its_order_if_asked(replayed):
    _, predictions = replayed(csv(by(SALES, "shop")), keep_order=True)
    assert [prediction["row"] for prediction in predictions] == [*range(1, 241)]


def test_a_file_in_order_is_read_once(replayed, monkeypatch):
    monkeypatch.delattr("streamreg.formats.source.Input.again")
    assert replayed(csv(YEARS))[0]["learned"] == len(YEARS)


def test_rejections_point_at_the_users_own_lines(replayed, tmp_path):
    lines = csv(by(SALES, "shop")).decode().splitlines()
    bad = {
        70: "2020-01-09,01",
        130: "soon,02,a,1,2",
        190: '2020-01-02,03,a,1,"x"',
        245: "Total,,,,9",
    }
    for line, text in bad.items():
        lines.insert(line - 1, text)
    assert replayed("\n".join(lines).encode())[0]["learned"] == 240
    rejections = read_lines(tmp_path / "out" / "rejected.jsonl")
    assert {r["line"]: r["record"] for r in rejections} == bad
    assert all(r["row"] == r["line"] - 1 for r in rejections)


def test_a_pipe_is_said_to_be_unsorted(tmp_path, caplog):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[csv(by(SALES, "shop"))]).start()
    summary = replay(pipe, tmp_path / "out", **OPTIONS)
    assert "a pipe cannot be sorted" in summary["warning"] and summary["warning"] in caplog.text


def test_disorder_is_measured_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(disorder, "_MOST_RECORDS", 1000)
    table, stream, random = Disorder(), Disorder(), np.random.default_rng(0)
    for _ in range(100):
        table.add(np.arange(500.0), np.ones(500, bool), np.zeros(500, np.int64))
        ids = np.tile(random.integers(1, 2**62, 250), 2)
        stream.add(random.random(500), np.arange(500) >= 250, ids)
    assert table.level > 10 and stream.level == 0
    assert 400 < sum(map(len, table._pieces)) <= 1000


class Killed(BaseException):
    pass


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def stopping(monkeypatch):
    """Options that end a run of small blocks after so many records."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(run, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(run, "WORK_PER_CHECKPOINT", 0)

    def stopping(after, is_killed=False):
        def progress(records, _):
            if records >= after and is_killed:
                raise Killed
            if records >= after:
                stop.set()

        return {"stop": (stop := threading.Event()), "progress": progress}

    return stopping


@pytest.mark.parametrize("after", [1, 100, 235])
def test_a_sorted_replay_is_resumed_as_if_undisturbed(after, replayed, stopping, tmp_path):
    replayed(content := csv(by(SALES, "shop")), out="whole")
    with pytest.raises(Killed):
        replayed(content, **stopping(after, is_killed=True))
    replayed(content, resume=tmp_path / "out", **stopping(30))
    replayed(content, resume=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_stop_while_sorting_leaves_the_order_open(replayed, stopping, tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.formats.tables.HEAD_LINES", 12)
    _, expected = replayed(content := csv(by(SALES, "shop")), out="whole")
    with monkeypatch.context() as patch:
        stop = threading.Event()
        patch.setattr(Sorter, "_add", lambda *_: stop.set())
        assert replayed(content, stop=stop)[0]["records"] == 0
    assert replayed(content, resume=tmp_path / "out")[1] == expected


@pytest.mark.parametrize("first_order", ["day", "shop"])
@pytest.mark.parametrize("after", [50, 1000])
def test_rows_that_are_added_are_sorted_among_themselves(
    first_order, after, replayed, stopping, tmp_path
):
    table = by(SALES[:160], first_order) + by(SALES[160:], "shop")
    replayed(csv(table[:160]), **stopping(after))
    replayed(csv(table), resume=tmp_path / "out", **stopping(20))
    _, predictions = replayed(csv(table), resume=tmp_path / "out")
    assert [table[prediction["row"] - 1] for prediction in predictions] == SALES


def test_a_sorted_file_may_not_grow_within_its_last_line(replayed, tmp_path):
    replayed(content := csv(by(SALES, "shop")).rstrip())
    with pytest.raises(InputError, match="record 240 was only half written"):
        replayed(content + b"5\n", resume=tmp_path / "out")
