"""Debezium, Kafka Connect, and a message's key, time and headers."""

import json
from datetime import date
from decimal import Decimal
from itertools import pairwise

import pytest

import streamreg
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message
from tests.support import trips
from tests.support.pipeline import encoded, linear, run_messages, write_lines

ROWS = [row for row in trips.trips(100) if row["minutes"] is not None]
OPTIONS = {"target": "minutes", "time": "at", "model": "bayes"}


def changes(*events, **options):
    """Each event is an op, a row before and a row after; or a row, for its tombstone."""
    sent = []
    for event in events:
        row = event if isinstance(event, dict) else event[2] or event[1]
        value = None if row is event else trips.change(*event)
        sent.append(Message("in", 0, len(sent), 0, trips.primary_key(row), value))
    return run_messages(sent, **{"envelope": "debezium"} | OPTIONS | options)


def life(row, says_before):
    created, moved = row | {"minutes": None, "km": 0.0}, row | {"minutes": None}
    paid, corrected = row | {"fare": Decimal(1)}, row | {"minutes": 1.0}
    states = [created, moved, row, paid, corrected]
    updates = [("u", old if says_before else None, new) for old, new in pairwise(states)]
    return [("c", None, created), *updates, ("d", corrected, None), row]


@pytest.mark.parametrize("says_before", [True, False])
def test_a_row_is_learned_as_it_was_each_time_that_it_was_predicted(says_before):
    found = changes(*(event for row in ROWS for event in life(row, says_before)), batch=11)
    stages = [stage for row in ROWS for stage in (row | {"km": 0.0}, row)]
    whole = [Message("in", 0, n, 0, None, trips.as_json(row)) for n, row in enumerate(stages)]
    plain = run_messages(whole, id="id", **OPTIONS)
    assert found.weights() == plain.weights()
    assert found.summary["learned"] == plain.summary["learned"] == 2 * len(ROWS)
    counted = ("labels_joined", "labels_repeated", "labels_corrected", "deletes", "tombstones")
    assert [found.summary[name] for name in counted] == [len(ROWS)] * 5
    assert (found.summary["predicted"], found.summary["rejected"]) == (2 * len(ROWS), 0)
    assert [p["id"] for p in found.predictions[::2]] == [row["id"] for row in ROWS]


def test_a_snapshots_row_is_not_learned_again_when_it_is_updated():
    summary = changes(*(("r", None, r) for r in ROWS), *(("u", None, r) for r in ROWS)).summary
    assert summary["learned"] == summary["labels_repeated"] == len(ROWS)


def test_a_row_from_before_the_job_is_learned_only_when_it_gets_its_label():
    a, b, c = ROWS[:3]
    events = ("u", a | {"minutes": None}, a), ("u", b, b), ("u", c | {"minutes": 0.5}, c)
    summary = changes(*events).summary
    assert [summary[n] for n in ("learned", "labels_repeated", "labels_corrected")] == [1, 1, 1]


def test_connects_logical_types_are_read_from_a_file_too(tmp_path):
    data = "org.apache.kafka.connect.data."
    fields = [
        {"field": "day", "type": "int32", "name": f"{data}Date"},
        {"field": "y", "type": "bytes", "name": f"{data}Decimal", "parameters": {"scale": "2"}},
    ]
    plain, wrapped = [], []
    for n in range(1, 29):
        day, y = date(2026, 2, n), Decimal(n * n - 300) / 100
        plain.append({"day": day.isoformat(), "y": float(y)})
        payload = {"day": trips.connect_day(day), "y": trips.connect_decimal(y)}
        wrapped.append({"schema": {"type": "struct", "fields": fields}, "payload": payload})
    for name, records, envelope in ("a", plain, None), ("b", wrapped, "connect"):
        file = write_lines(tmp_path / f"{name}.jsonl", records)
        streamreg.replay(file, tmp_path / name, target="y", model="bayes", envelope=envelope)
    assert len({(tmp_path / name / "predictions.jsonl").read_bytes() for name in "ab"}) == 1


@pytest.mark.parametrize(
    ("value", "option"),
    [
        (trips.change("c", None, ROWS[0]), "debezium"),
        (json.dumps(json.loads(trips.change("c", None, ROWS[0]))["payload"]).encode(), "debezium"),
        (b'{"schema": {"type": "struct"}, "payload": {"minutes": 1}}', "connect"),
    ],
    ids=["debezium", "without a schema", "connect"],
)
def test_an_envelope_is_recognised_and_its_option_suggested(value, option):
    found = run_messages([Message("in", 0, 0, 0, None, value)], **OPTIONS)
    assert any(f"add --envelope {option}" in notice for notice in found.notices)


@pytest.mark.parametrize(
    ("kind", "count"),
    [("NanoTimestamp", 2**63 - 1), ("MicroTimestamp", 9223372036825200000), ("Date", -622191234)],
)
def test_an_infinite_time_is_missing_under_its_schema(kind, count):
    schema = {"fields": [{"field": "until", "name": f"io.debezium.time.{kind}"}]}
    value = encoded({"schema": schema, "payload": {"until": count, "x": 1, "y": 2}})
    found = run_messages([Message("in", 0, 0, 0, None, value)], envelope="connect", model="bayes")
    assert list(found.summary["fields"]) == ["x"]


def test_a_decimal_that_has_lost_its_schema_is_pointed_out():
    value = json.dumps(json.loads(trips.change("c", None, ROWS[0]))["payload"]).encode()
    found = run_messages([Message("in", 0, 0, 0, b"1", value)], envelope="debezium", **OPTIONS)
    assert any("'fare' looks like a decimal" in notice for notice in found.notices)


@pytest.mark.parametrize(
    "value",
    [
        b'{"schema": null, "payload": 3}',
        b'{"schema": 7, "payload": {}}',
        b'{"op": "c", "after": null}',
        b'{"op": "c", "after": "{"}',
        trips.change("c", None, ROWS[0]).replace(b'"at": 1', b'"at": "soon", "was": 1'),
    ],
    ids=range(5),
)
def test_a_broken_envelope_is_one_bad_record(value):
    good = trips.change("c", None, ROWS[1])
    sent = [Message("in", 0, n, 0, b"%d" % n, v) for n, v in enumerate([value, good])]
    found = run_messages(sent, envelope="debezium", **OPTIONS)
    assert (list(found.reasons), found.summary["learned"]) == ([0], 1)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (b"trip-7", "trip-7"),
        (b"007", "007"),
        (b'"quoted"', "quoted"),
        (b'{"id": 7}', "7"),
        (b'{"b": 1, "a": "x"}', '{"a":"x","b":1}'),
        (b"{broken", "{broken"),
        ((7).to_bytes(8), "7"),
        ((-7).to_bytes(4, signed=True), "-7"),
        (b"\xff\0\1", "0xff0001"),
        (b'\0\0\0\0\1{"id": 7}', "7"),
        (None, None),
    ],
)
def test_a_key_is_read_whichever_serializer_wrote_it(key, name):
    (batch,) = decode([Message("in", 0, 0, 0, key, b"{}")], (), Decoding(named=["_key"]))
    assert batch.column("_key").names().item() == name


def test_metadata_serves_wherever_a_field_is_named_and_a_records_own_field_wins():
    inside, outside = [], []
    for n, record in enumerate(linear(200)):
        own = {"_key": f"k{n}", "_timestamp": 1_700_000_000_000 + n, "_header.shop": f"s{n % 3}"}
        inside.append(Message("in", 0, n, 5, b"no", encoded(record | own), (("shop", b"no"),)))
        headers = (("trace", b"%d" % n), ("shop", own["_header.shop"].encode()))
        bare = Message(
            "in", 0, n, own["_timestamp"], own["_key"].encode(), encoded(record), headers
        )
        outside.append(inside[-1] if n % 50 == 7 else bare)
    options = {"id": "_key", "time": "_timestamp", "key": "_header.shop", "model": "bayes"}
    found = run_messages(outside, **options)
    assert found.lines == run_messages(inside, **options).lines
    first = {"id": "k0", "key": "s0", "time": "2023-11-14T22:13:20Z"}
    assert first.items() <= found.predictions[0].items()
    assert list(run_messages(outside[:5], model="bayes").summary["fields"]) == ["a", "b"]
