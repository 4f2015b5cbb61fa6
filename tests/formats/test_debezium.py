"""What a real Debezium makes of a real PostgreSQL's changes."""

import hashlib
import json
import uuid
from contextlib import closing
from operator import attrgetter

import pytest

from streamreg.brokers import connect
from tests.support.broker_tools import read_all
from tests.support.command import streamreg
from tests.support.debezium_server import JSON, Debezium
from tests.support.pipeline import run_messages

LARGE = {  # by column: its type, and a value for the row n that is too large to lie in the row
    "words": ("text", "repeat('colour' || n % 3 || ' ', 400)"),
    "blob": ("bytea", "repeat('kind' || n % 2, 600)::bytea"),
    "document": ("jsonb", "to_jsonb(repeat('part' || n % 4 || ' ', 500))"),
    "pairs": ("hstore", "hstore('a', repeat('b' || n % 2 || ' ', 900))"),
    "tags": ("text[]", "ARRAY[repeat('t' || n % 3, 1500), 'all']"),
    "sizes": ("bigint[]", "array_fill(n % 5, ARRAY[300])"),
    "days": ("date[]", "array_fill('2026-01-01'::date + n, ARRAY[600])"),
    "owners": ("uuid[]", "array_fill(md5((n % 2)::text)::uuid, ARRAY[150])"),
}


def orders(numbers, km, minutes="NULL"):
    return f"""INSERT INTO orders SELECT decode(md5(n::text), 'hex'), n, {km}, 1234.56 + n,
        'infinity', '-infinity', 'infinity', {minutes} FROM generate_series({numbers}) n;"""


def notes(table):
    values = ", ".join(value for _, value in LARGE.values())
    return f"""INSERT INTO {table} SELECT n, 0, NULL, {values} FROM generate_series(1, 8) n;
        UPDATE {table} SET km = id WHERE id < 5; UPDATE {table} SET minutes = id WHERE id < 5;
        UPDATE {table} SET km = id WHERE id > 4; UPDATE {table} SET minutes = id WHERE id > 4;"""


SETUP = f"""
    CREATE EXTENSION hstore;
    CREATE TABLE orders (id bytea PRIMARY KEY, n int, km float8, fare numeric(9, 2),
        due timestamptz, since timestamp, until date, minutes float8);
    CREATE TABLE notes (id int PRIMARY KEY, km float8, minutes float8,
        {", ".join(f"{name} {kind}" for name, (kind, _) in LARGE.items())});
    {"".join(f"ALTER TABLE notes ALTER {name} SET STORAGE EXTERNAL;" for name in LARGE)}
    CREATE TABLE full_notes (LIKE notes INCLUDING ALL);
    ALTER TABLE full_notes REPLICA IDENTITY FULL;
    CREATE TABLE visits (km float8, minutes float8);
    ALTER TABLE visits REPLICA IDENTITY FULL;
    {orders("1, 10", km=1, minutes="100 + n")}
"""
# An order's km says which statement wrote it, and the hundreds of its label which did that.
BEFORE_THE_SNAPSHOT = f"""
    {orders("11, 40", km=2)}
    UPDATE orders SET km = 3 WHERE n BETWEEN 11 AND 15;
    UPDATE orders SET km = -1, minutes = 200 + n WHERE n BETWEEN 11 AND 20;
    UPDATE orders SET km = -2 WHERE n <= 20;
    DELETE FROM orders WHERE n BETWEEN 21 AND 25;
    {orders("21, 25", km=4)}
    UPDATE orders SET minutes = 300 + n WHERE n BETWEEN 21 AND 25;
    {notes("notes")} {notes("full_notes")}
    INSERT INTO visits VALUES (1, 2), (3, NULL);
    UPDATE visits SET km = -1, minutes = 4 WHERE km = 3;
    DELETE FROM visits;
"""
AFTER_IT = f"""
    UPDATE orders SET minutes = 400 + n WHERE n BETWEEN 26 AND 30;
    BEGIN;
    TRUNCATE orders; {orders("1, 5", km=5, minutes="500 + n")} {orders("31, 35", km=6)}
    COMMIT;
    UPDATE orders SET minutes = 600 + n WHERE n > 30;
"""
SAMPLES = sorted(
    (km, first + k)
    for km, first, count in (
        *((1, 101, 10), (2, 211, 10), (3, 211, 5), (4, 321, 5)),
        *((2, 426, 5), (5, 501, 5), (6, 631, 5)),
    )
    for k in range(count)
)
CONNECTORS = {
    "whole": {"skipped.operations": "none", "topic.creation.default.partitions": 3},
    "flat": {
        "table.include.list": "public.orders,public.signals",
        "transforms": "flatten",
        "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.flatten.delete.tombstone.handling.mode": "rewrite",
        "transforms.flatten.add.fields": "op",
        **{f"{part}.converter": JSON for part in ("key", "value")},
        **{f"{part}.converter.schemas.enable": "false" for part in ("key", "value")},
    },
}


@pytest.fixture(scope="module")
def messages(kafka):
    """By connector and table."""
    with closing(connect(kafka)) as broker, Debezium(kafka, SETUP, CONNECTORS) as debezium:

        def read(prefix, table):
            return read_all(broker, f"{prefix}.public.{table}")

        def wait_for(text, count):
            for prefix in CONNECTORS:
                debezium.wait_until(
                    lambda p=prefix: (
                        broker.describe([f"{p}.public.orders"])
                        and sum(text in (m.value or b"") for m in read(p, "orders")) >= count
                    )
                )

        debezium.sql(BEFORE_THE_SNAPSHOT)
        wait_for(b'"minutes":3', 5)
        debezium.snapshot_again("orders")
        wait_for(b'op":"r"', 50)
        debezium.sql(AFTER_IT)
        wait_for(b'"minutes":6', 5)
        tables = [("whole", table) for table in ("orders", "notes", "full_notes", "visits")]
        return {names: read(*names) for names in [*tables, ("flat", "orders")]}


def follow(sent, **options):
    usual = {"target": "minutes", "envelope": "debezium", "model": "bayes", "scored": True}
    return run_messages(sent, **usual | options)


def samples(scored, sent):
    at = {(message.partition, message.offset): message.value for message in sent}
    rows = (json.loads(at[line["partition"], line["offset"]]) for line in scored)
    kms = (row["payload"]["after"]["km"] if "payload" in row else row["km"] for row in rows)
    return sorted(zip(kms, (line["label"] for line in scored), strict=True))


@pytest.mark.parametrize(
    "order",
    [attrgetter("timestamp"), attrgetter("partition"), lambda message: -message.partition],
    ids=["as written", "partition by partition", "the last first"],
)
def test_each_row_is_learned_once_as_it_was_before_its_label(messages, order):
    sent = sorted(messages["whole", "orders"], key=order)
    found = follow(sent, batch=17, restore_at=[60])
    assert samples(found.scored, sent) == SAMPLES
    assert [found.summary[name] for name in ("waiting", "rejected", "deletes")] == [0, 0, 6]
    assert found.summary["fields"] == dict.fromkeys(("fare", "km", "n"), "number")
    assert not found.notices


def test_a_worker_publishes_binary_ids_as_the_database_can_join_them(messages, kafka, topic):
    job = f"--name={topic}", "--input=whole.public.orders", "--target=minutes", "--model=bayes"
    streamreg("run", *job, "--envelope=debezium", "--scored", f"--broker={kafka}", "--until-idle")
    with closing(connect(kafka)) as broker:
        scored = [json.loads(message.value) for message in read_all(broker, f"{topic}.scored")]
    assert samples(scored, messages["whole", "orders"]) == SAMPLES
    for line in scored:
        assert uuid.UUID(line["id"]).bytes == hashlib.md5(b"%d" % (line["label"] % 100)).digest()


@pytest.mark.parametrize("envelope", ["debezium", None])
def test_flattened_rows_without_schemas_or_truncates_teach_the_same(messages, envelope):
    found = follow(sent := messages["flat", "orders"], id="_key", envelope=envelope)
    assert samples(found.scored, sent) == SAMPLES
    assert not {"due", "since", "until"} & found.summary["fields"].keys()
    assert any("'fare' looks like a decimal" in notice for notice in found.notices)


def test_large_values_that_are_left_out_are_read_as_if_they_had_been_sent(messages):
    def payload(message):
        return json.loads(message.value)["payload"]

    lacking, whole = (
        sorted(messages["whole", table], key=lambda message: payload(message)["source"]["lsn"])
        for table in ("notes", "full_notes")
    )
    last = [payload(sent[-1])["after"] for sent in (lacking, whole)]
    assert {name for name in last[0] if last[0][name] != last[1][name]} == LARGE.keys()
    found, expected = (follow(sent, batch=5, model="auto") for sent in (lacking, whole))
    assert found.means() == expected.means() and len(set(found.means())) > 1
    assert found.summary == expected.summary


def test_a_table_without_a_key_is_learned(messages):
    sent = sorted(messages["whole", "visits"], key=attrgetter("timestamp"))
    found = follow(sent)
    assert sorted(line["label"] for line in found.scored) == [2, 4]
    assert {prediction["id"] for prediction in found.predictions} == {None}
    found.task.require_sound()
