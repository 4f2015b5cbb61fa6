"""Keys that only look framed, a registry that lags, and labels that only look given."""

import json
import random
import threading
import time

import pytest

from streamreg.audit.verify import verify
from streamreg.formats import framing
from streamreg.formats.metadata import key_of
from streamreg.message import Message, Outgoing
from streamreg.runtime import registry
from streamreg.runtime.registry import RegistryDown, SchemaSource
from streamreg.runtime.worker import Worker
from tests.formats.test_binary import CAR_TEXT, avro, framed, in_avro
from tests.runtime.test_registry import answers
from tests.support import trips
from tests.support.broker_tools import eventually, send
from tests.support.command import streamreg
from tests.support.pipeline import read_lines
from tests.support.registry_server import StandIn, web_service
from tests.support.workers import bayes, embedded_only, published, running, work

ROWS = trips.trips(80)[:40]
LONG = '"long"'


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(registry, "_PAUSES", (0.01, 0.01))
    with web_service(own := StandIn()) as own.url:
        yield own


def keys_read(stand_in, keys, topic="in", value=b"{}", source=None):
    sent = [Message(topic, 0, n, 0, key, value) for n, key in enumerate(keys)]
    schemas = (source or SchemaSource(stand_in.url)).needed(sent, {}, keys=True)
    return [key_of(message, schemas) for message in sent]


def test_integer_keys_stay_integers_whatever_schema_they_seem_to_name(broker, topic, stand_in):
    stand_in.add(1, f"{topic}-value", "{}", "JSON")
    stand_in.add(2, "users-key", LONG)
    stand_in.add(3, "users-value", "{}", "JSON")
    draw = random.Random(0)
    ids = [17380401, 0x01313233, int.from_bytes(framed(2, avro(LONG, 70_000))), 0x03313233, 5, -5]
    ids += [draw.getrandbits(draw.randrange(25, 63)) for _ in range(300)]
    broker.create(topic)
    value = framed(1, b'{"x": 1, "y": 2}')
    send(broker, [Outgoing(topic, value, number.to_bytes(8, signed=True)) for number in ids])
    work(broker, topic, bayes(id="_key"), schemas=SchemaSource(stand_in.url))
    assert [each["id"] for each in published(broker, f"{topic}-w.predictions")] == ids
    assert len(stand_in.asked) < 30
    assert verify(broker, f"{topic}-w").difference is None


@pytest.mark.parametrize("subject", ["in-key", "com.shop.OrderKey", "source-key"])
def test_framed_keys_of_eight_bytes_stay_framed(subject, stand_in):
    stand_in.add(1, "source-value", "{}", "JSON")
    stand_in.add(2, "users-key", LONG)
    stand_in.add(2, subject, LONG)
    numbers = [70_000, 5, 8191, 8192, 2**40]
    keys = [framed(2, avro(LONG, number)) for number in numbers]
    assert keys_read(stand_in, keys, value=framed(1, b"{}")) == numbers


def test_a_verdict_on_keys_outlives_the_registry(stand_in):
    stand_in.add(2, "users-key", LONG)
    key = framed(2, avro(LONG, 70_000))
    sent = [Message(topic, 0, 0, 0, key, b"{}") for topic in ("users", "in")]
    (later := SchemaSource()).remember(SchemaSource(stand_in.url).needed(sent, {}, keys=True))
    assert keys_read(stand_in, [key], "users", source=later) == [70_000]
    assert keys_read(stand_in, [key], "in", source=later) == [int.from_bytes(key)]


def test_binary_keys_that_begin_with_a_zero_are_not_waited_for(stand_in):
    draw = random.Random(0)
    keys = [b"\0" + draw.randbytes(15) for _ in range(200)]
    assert len({*keys_read(stand_in, keys)}) == 200 and len(stand_in.asked) < 10


@pytest.mark.parametrize("number", [5, 70_000])
def test_a_keys_schema_is_waited_for(number, stand_in):
    stand_in.add(2, "in-key", LONG)
    stand_in.lacks, source = (lambda path: "ids/2" in path), SchemaSource(stand_in.url)
    keys = [framed(2, avro(LONG, number))]
    with pytest.raises(RegistryDown, match="schema 2"):
        keys_read(stand_in, keys, source=source)
    stand_in.lacks = lambda path: False
    assert keys_read(stand_in, keys, source=source) == [number]


def add_trips(stand_in, topic):
    stand_in.add(9, "fleet.Car", CAR_TEXT)
    stand_in.add(10, f"{topic}-value", trips.avro_schema(False), references=["fleet.Car"])
    return [framed(10, in_avro(row)) for row in ROWS]


@pytest.mark.parametrize("lacked", ["ids/10", "fleet.Car"])
def test_no_record_is_lost_to_a_registry_that_lags(lacked, broker, topic, stand_in):
    values = [*map(trips.as_json, ROWS[:5]), *add_trips(stand_in, topic)[5:]]
    for name, sent in (topic, values), (f"{topic}-json", map(trips.as_json, ROWS)):
        broker.create(name)
        send(broker, [Outgoing(name, value) for value in sent])
    stand_in.lacks, settings = (lambda path: lacked in path), bayes(target="minutes", time="at")
    worker = Worker(broker, f"{topic}-w", topic, settings, schemas=SchemaSource(stand_in.url))
    with running(worker, until_idle=True) as summary:
        eventually(lambda: "schema 10 yet" in (worker.status.waiting_for or ""))
        stand_in.lacks = lambda path: False
        assert summary.result(120)["rejected"] == 0
    work(broker, f"{topic}-json", settings)
    found, plain = (published(broker, f"{topic}{end}-w.predictions") for end in ("", "-json"))
    assert answers(found) == answers(plain)
    verdict = verify(broker, f"{topic}-w")
    assert (verdict.difference, verdict.predictions) == (None, len(ROWS))


def test_a_recording_waits_in_place(stand_in):
    sent = [Message("in", 0, 0, 0, None, add_trips(stand_in, "in")[0])]
    stand_in.lacks, source = (lambda path: len(stand_in.asked) < 40), SchemaSource(stand_in.url)
    source.stop = threading.Event()
    assert source.needed(sent, {}, keys=True)["10"].kind == "avro"


@embedded_only
def test_a_schema_that_came_too_late_serves_from_then_on(broker, topic, stand_in, monkeypatch):
    monkeypatch.setattr(registry, "LAG_SECONDS", 0)
    monkeypatch.setattr(registry, "_UNKNOWN_SECONDS", 0)
    values, source = add_trips(stand_in, topic), SchemaSource(stand_in.url)
    broker.create(topic)
    for lacks, sent in (True, [trips.as_json(ROWS[1]), *values[:10]]), (False, values[10:]):
        stand_in.lacks = lambda path, lacks=lacks: lacks and "fleet.Car" in path
        send(broker, [Outgoing(topic, value) for value in sent])
        summary = work(broker, topic, bayes(target="minutes"), "w", schemas=source)
    assert (summary["rejected"], summary["predicted"]) == (10, 31)
    verdict = verify(broker, "w")
    assert (verdict.difference, verdict.predictions) == (None, 31)


def test_a_schema_that_was_saved_as_unusable_is_asked_for_again(stand_in):
    sent = [Message("in", 0, 0, 0, None, add_trips(stand_in, "in")[0])]
    had = {"10": framing.WriterSchema("unusable", "the registry lacks it")}
    (source := SchemaSource(stand_in.url)).remember(had)
    assert source.needed(sent, had, keys=False)["10"].kind == "avro"


def test_many_ids_of_no_schema_cost_one_wait(stand_in, monkeypatch):
    source, now = SchemaSource(stand_in.url), [1000.0]
    monkeypatch.setattr(registry, "time", type("", (), {"monotonic": lambda: now[0], "sleep": id}))
    sent = [Message("in", 0, 0, 0, None, framed(number, b"x")) for number in range(100, 120)]
    with pytest.raises(RegistryDown):
        source.needed(sent[:10], {}, keys=False)
    now[0] += registry.LAG_SECONDS
    assert source.needed(sent, {}, keys=False) == {}


def test_features_whose_type_has_the_target_wait_for_their_labels(
    broker, broker_options, topic, stand_in, tmp_path
):
    text = 'syntax = "proto3"; message Trip { int64 id = 1; double km = 2; double y = 3; }'
    stand_in.add(1, f"{topic}-value", text, "PROTOBUF")
    kind, labels = trips.message_class(text, "Trip"), f"{topic}-labels"
    rows = [{"id": n, "km": n % 7 * 1.5, "y": n % 7 * 3.0} for n in range(1, 61)]

    now = int(1000 * time.time())

    def job(name, write):
        for each in name, f"{name}-labels":
            broker.create(each)
        for start in range(0, 60, 20):
            for end, field, when in ("", "km", 0), ("-labels", "y", 1):
                own = [write({"id": r["id"], field: r[field]}) for r in rows[start : start + 20]]
                stamp = now + start + when
                send(broker, [Outgoing(name + end, value, timestamp=stamp) for value in own])
        options = {"labels": f"{name}-labels", "schemas": SchemaSource(stand_in.url)}
        summary = work(broker, name, bayes(id="id"), **options)
        return summary, answers(published(broker, f"{name}-w.predictions"))

    summary, found = job(topic, lambda row: framed(1, b"\0" + kind(**row).SerializeToString()))
    assert (summary["learned"], summary["labels_corrected"], summary["predicted"]) == (60, 0, 60)
    assert found == job(f"{topic}-json", lambda row: json.dumps(row).encode())[1]
    assert verify(broker, f"{topic}-w").difference is None
    if "client" not in broker_options:
        recording, address = tmp_path / "trips.rec", broker_options["address"]
        sources = topic, "--labels", labels, "--broker", address, "--schema-registry", stand_in.url
        streamreg("record", *sources, "--out", recording, "--until-idle")
        options = "--target=y", "--id=id", "--model=bayes"
        streamreg("replay", recording, "--out", tmp_path / "out", *options)
        assert answers(read_lines(tmp_path / "out" / "predictions.jsonl")) == found
