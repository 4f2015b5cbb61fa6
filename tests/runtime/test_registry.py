"""A real registry with Confluent's own serializers, and a stand-in for faults and credentials."""

import base64
import json
import signal
import ssl
import subprocess
import traceback
from contextlib import closing

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from streamreg.audit.verify import verify
from streamreg.brokers import connect
from streamreg.brokers.protocol import BrokerError
from streamreg.formats import framing
from streamreg.formats.metadata import key_of
from streamreg.message import Message, Outgoing
from streamreg.runtime.registry import Registry, SchemaSource
from streamreg.runtime.worker import Worker
from tests.formats.test_binary import CAR_TEXT, WRITERS
from tests.support import trips
from tests.support.broker_tools import eventually, send
from tests.support.command import command, streamreg
from tests.support.kafka_server import PASSWORD
from tests.support.pipeline import read_lines
from tests.support.registry_server import StandIn, web_service
from tests.support.workers import bayes, embedded_only, published, running, work

ROWS = trips.trips(400)
PLACES = "topic", "partition", "offset"


def serializer(kind, registry, topic):
    """From a row to a key and a value. It registers each schema when it first needs it."""
    client, made = SchemaRegistryClient({"url": registry}), {}
    if kind == "avro":
        client.register_schema(f"{topic}-car", Schema(CAR_TEXT, "AVRO"))

    def make(row):
        if kind == "avro":
            car = SchemaReference("fleet.Car", f"{topic}-car", 1)
            return AvroSerializer(client, Schema(trips.avro_schema("rain" in row), "AVRO", [car]))
        if kind == "protobuf":
            write = ProtobufSerializer(type(trips.as_protobuf(row)), client)
            return lambda row, context: write(trips.as_protobuf(row), context)
        draft = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
        write = JSONSerializer(json.dumps(draft | {"title": f"Trip{len(row)}"}), client)
        return lambda row, context: write(json.loads(trips.as_json(row)), context)

    def serialize(row):
        if kind == "debezium":
            return trips.primary_key(row), trips.change("c", None, row)
        if kind == "json":
            return None, trips.as_json(row)
        if len(row) not in made:
            made[len(row)] = make(row)
        return None, made[len(row)](row, SerializationContext(topic, "value"))

    return serialize


def answers(predictions):
    return [{n: v for n, v in p.items() if n not in PLACES} for p in predictions]


def test_every_format_gives_the_same_bits_through_a_kill_and_a_change_of_schema(
    kafka, registry, topic, tmp_path
):
    found, producer = {}, Producer({"bootstrap.servers": kafka})
    config = tmp_path / "config.toml"
    config.write_text(f'broker = "{kafka}"\n[kafka]\n"session.timeout.ms" = 2000\n')
    for kind in "json", "avro", "protobuf", "json-schema", "debezium":
        name, serialize = f"{topic}-{kind}", serializer(kind, registry, f"{topic}-{kind}")
        options = ["--target=minutes", "--time=at"]
        options += ["--envelope=debezium"] if kind == "debezium" else ["--id=id"]
        worker = ["run", f"--name={name}", f"--input={name}", f"--config={config}", *options]

        def produce(rows, name=name, serialize=serialize):
            for key, value in map(serialize, rows):
                producer.produce(name, value, key)
            assert not producer.flush(30)

        with closing(connect(kafka)) as broker:
            broker.create(name)
            produce(ROWS[:150])
            with subprocess.Popen(command(*worker, f"--schema-registry={registry}")) as killed:
                try:
                    eventually(lambda n=name: broker.describe([f"{n}.state"]))
                    eventually(lambda n=name: published(broker, f"{n}.predictions"), 240)
                finally:
                    killed.send_signal(signal.SIGKILL)
            produce(ROWS[150:200])
            streamreg(*worker, "--until-idle")  # the state has the schema
            produce(ROWS[200:])
            streamreg(*worker, "--until-idle", f"--schema-registry={registry}")
            found[kind] = answers(published(broker, f"{name}.predictions"))
            verdict = verify(broker, name)
        assert (verdict.difference, verdict.predictions) == (None, len(ROWS))
        assert found[kind] == found["json"], kind
    recording = tmp_path / "trips.rec"
    sources = f"{topic}-protobuf", f"--config={config}", f"--schema-registry={registry}"
    streamreg("record", *sources, "--out", recording, "--until-idle")
    streamreg("replay", recording, "--out", tmp_path / "out", *options[:2], "--id=id")
    assert answers(read_lines(tmp_path / "out" / "predictions.jsonl")) == found["json"]


def test_a_schema_registered_as_proto_text_is_compiled_with_its_references(registry, topic):
    client = SchemaRegistryClient({"url": registry})
    client.register_schema(f"{topic}/car", Schema(trips.CAR_PROTO, "PROTOBUF"))
    car = SchemaReference("car.proto", f"{topic}/car", 1)
    number = client.register_schema(topic, Schema(trips.trip_proto(True), "PROTOBUF", [car]))
    read = framing.reader_of(Registry(registry, {}).fetch(str(number)))
    assert read(b"\2\2" + trips.as_protobuf(ROWS[-1]).SerializeToString())["car"] == ROWS[-1]["car"]


def test_integer_keys_are_told_from_framed_ones_by_a_real_registry(registry, topic):
    client, source = SchemaRegistryClient({"url": registry}), SchemaSource(registry)
    write = AvroSerializer(client, json.dumps({"type": "long", "doc": topic}))
    key = write(70_000, SerializationContext(topic, "key"))
    sent = [Message(name, 0, 0, 0, key, b"{}") for name in (topic, f"{topic}-other")]
    schemas = source.needed(sent, {}, keys=True)
    assert len(key) == 8
    assert [key_of(message, schemas) for message in sent] == [70_000, int.from_bytes(key)]


def test_a_map_and_a_type_nested_after_it_come_through_a_real_registry(registry, topic):
    text = """syntax = "proto3"; message Outer { map<string, double> m = 1;
        message A { string a = 1; } message B { map<string, double> sizes = 1; double km = 2; } }"""
    kind, client = trips.message_class(text, "Outer.B"), SchemaRegistryClient({"url": registry})
    row = {"sizes": {"x": 1.5}, "km": 2.0}
    value = ProtobufSerializer(kind, client)(kind(**row), SerializationContext(topic, "value"))
    schemas = SchemaSource(registry).needed([Message(topic, 0, 0, 0, None, value)], {}, False)
    assert framing.read_value(value, (), schemas) == row


def test_an_unknown_id_is_told_from_a_wrong_url(registry):
    assert Registry(registry, {}).fetch("987654") is None
    with pytest.raises(BrokerError, match="check the URL"):
        Registry(f"{registry}/wrong", {}).fetch("1")


stand_in = StandIn(is_old=True)
stand_in.add(10, "trips-value", trips.avro_schema(False, trips.CAR))
stand_in.add(12, "broken-value", "{")


@embedded_only
def test_an_outage_is_waited_out_and_an_unknown_id_is_a_bad_record(broker, topic, monkeypatch):
    monkeypatch.setattr("streamreg.runtime.registry.LAG_SECONDS", 0.1)
    values = [WRITERS["avro"](row) for row in ROWS[:20]] + [b"\0\0\0\0\x0b", b"\0\0\0\0\x0c"]
    broker.create(topic)
    send(broker, [Outgoing(topic, value) for value in values])
    is_down, settings = [True], bayes(target="minutes")
    with web_service(lambda *request: (503, {}) if is_down[0] else stand_in(*request)) as url:
        worker = Worker(broker, "w", topic, settings, schemas=SchemaSource(url))
        with running(worker, until_idle=True) as summary:
            eventually(lambda: "the schema registry" in (worker.status.waiting_for or ""))
            is_down[0] = False
            assert summary.result(120)["predicted"] == 20
    unknown, broken = (rejection["reason"] for rejection in published(broker, "w.rejected"))
    assert "id 11, which is not known" in unknown and "schema 12 cannot be used" in broken
    send(broker, [Outgoing(topic, values[1])])
    assert work(broker, topic, settings, "w", schemas=SchemaSource(url))["predicted"] == 21
    assert verify(broker, "w").predictions == 21


@pytest.mark.parametrize("way", ["url", "property", "environment", "token", "oauth"])
def test_credentials_reach_the_registry_and_no_message(way, monkeypatch):
    basic = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
    accepted = [basic, f"Bearer {PASSWORD}"]

    def guarded(path, headers, body):
        if headers["Authorization"] not in accepted:
            return 401, {"message": headers["Authorization"]}
        return (200, {"access_token": PASSWORD}) if body else stand_in(path, headers, body)

    with web_service(guarded) as url:
        grant = {
            "issuer.endpoint.url": f"{url}/token",
            "client.id": "me",
            "client.secret": PASSWORD,
        }
        if way == "environment":
            monkeypatch.setenv("STREAMREG_REGISTRY_BASIC_AUTH_USER_INFO", f"me:{PASSWORD}")
        properties = {
            "property": {"basic.auth.user.info": f"me:{PASSWORD}"},
            "token": {"bearer.auth.token": PASSWORD},
            "oauth": {"bearer": {"auth": grant}},
        }.get(way, {})
        registry = Registry(
            url.replace("//", f"//me:{PASSWORD}@") if way == "url" else url, properties
        )
        assert registry.fetch("10").kind == "avro"
        accepted.clear()
        with pytest.raises(BrokerError, match="401: check the credentials") as refused:
            registry.fetch("10")
    assert PASSWORD not in "".join(traceback.format_exception(refused.value))


def test_tls_checks_the_registry_and_shows_a_client_certificate(kafka_server):
    files = {
        name: str(kafka_server.folder / name) for name in ("ca.pem", "client.pem", "client.key")
    }
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files["ca.pem"])
    tls.load_cert_chain(kafka_server.folder / "keystore.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    properties = {"ca.location": files["ca.pem"], "certificate.location": files["client.pem"]}
    properties |= {"key.location": files["client.key"], "key.password": PASSWORD}
    with web_service(stand_in, tls) as url:
        assert Registry(url, {"ssl": properties}).fetch("10").kind == "avro"
        with pytest.raises(BrokerError, match="TLS with the schema registry"):
            Registry(url, {}).fetch("10")
