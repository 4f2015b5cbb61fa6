"""Avro and Protobuf without a server. tests/runtime/test_registry.py has the real one."""

import io
import json
import random
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pytest

from streamreg.errors import SettingsError
from streamreg.formats import framing
from streamreg.formats.framing import FILE
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message
from tests.support import trips
from tests.support.pipeline import run_messages

ROWS = trips.trips(120)
CAR_TEXT = json.dumps(trips.CAR)
OPTIONS = {"target": "minutes", "time": "at", "ignore": "id", "model": "bayes"}


def avro(schema, value):
    fastavro.schemaless_writer(written := io.BytesIO(), json.loads(schema), value)
    return written.getvalue()


def framed(number, payload):
    return b"\0" + number.to_bytes(4) + payload


def in_avro(row):
    return avro(trips.avro_schema("rain" in row, trips.CAR), row)


def avro_schemas(first):
    texts = (trips.avro_schema(has_rain) for has_rain in (False, True))
    return {
        str(first + n): framing.bundled("avro", {"car": CAR_TEXT, "trip": text})
        for n, text in enumerate(texts)
    }


@pytest.fixture(scope="module")
def schemas():
    """The id 10 is a newline."""
    sources = [{"car.proto": trips.CAR_PROTO, "t": trips.trip_proto(rain)} for rain in (0, 1)]
    protobuf = {str(20 + n): framing.bundled("protobuf", each) for n, each in enumerate(sources)}
    return avro_schemas(10) | protobuf | {"30": framing.bundled("json", {})}


def predictions(values, schemas=None, **options):
    sent = [Message("in", 0, n, 0, None, v) for n, v in enumerate(values)]
    return run_messages(sent, schemas, **OPTIONS | options)


WRITERS = {
    "avro": lambda row: framed(10 + ("rain" in row), in_avro(row)),
    "protobuf": lambda row: framed(
        20 + ("rain" in row), b"\2\2" + trips.as_protobuf(row).SerializeToString()
    ),
    "json schema": lambda row: framed(30, trips.as_json(row)),
    "framed json of an unknown schema": lambda row: framed(2570, trips.as_json(row)),
}
WRITERS["all mixed"] = lambda row: [*WRITERS.values(), trips.as_json][row["id"] % 4](row)


@pytest.mark.parametrize("batch", [7, 1000])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_bits_of_json(writer, batch, schemas):
    found = predictions(map(WRITERS[writer], ROWS), schemas, batch=batch)
    assert found.lines == predictions(map(trips.as_json, ROWS)).lines
    assert found.summary["learned"] == 96 and "rain" in found.summary["fields"]


def test_the_id_may_be_in_a_header():
    guid, rows = uuid.uuid4(), ROWS[:50]
    headers = (("trace", None), ("__value_schema_id", b"\1" + guid.bytes))
    sent = [Message("in", 0, n, 0, None, in_avro(row), headers) for n, row in enumerate(rows)]
    assert framing.ids_in(sent).keys() == {str(guid)}
    found = run_messages(sent, {str(guid): avro_schemas(0)["0"]}, **OPTIONS)
    assert found.lines == predictions(map(trips.as_json, rows)).lines


@pytest.mark.parametrize("is_framed", [False, True])
@pytest.mark.parametrize("kind", ["avro", "protobuf"])
def test_a_schema_file_reads_messages_and_json_beside_them(kind, is_framed, tmp_path):
    (tmp_path / "car.proto").write_text(trips.CAR_PROTO)
    (tmp_path / "trip.proto").write_text(trips.trip_proto(False).replace("Unused", "Z"))
    (tmp_path / "trip.avsc").write_text("\ufeff" + trips.avro_schema(False, trips.CAR))
    file = tmp_path / ("trip.avsc" if kind == "avro" else "trip.proto#Trip")

    def write(row):
        payload = in_avro(row) if kind == "avro" else trips.as_protobuf(row).SerializeToString()
        return framed(7, b"\0" * (kind == "protobuf") + payload) if is_framed else payload

    values = [write(row) if row["id"] % 7 < 6 else trips.as_json(row) for row in ROWS[:50]]
    found = predictions(values, {FILE: framing.read_schema_file(str(file))})
    assert found.lines == predictions(map(trips.as_json, ROWS[:50])).lines


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.avsc", "{", "not valid Avro"),
        ("a.avsc", '{"type": "record", "name": "R", "fields": [{"name": "a", "type": "B"}]}', "B"),
        ("a.proto", 'syntax = "proto3"; message A { int32 a = }', "Expected field number"),
        ("a.proto", 'syntax = "proto3"; import "gone.proto";', "gone.proto, which is missing"),
        ("a.proto", 'syntax = "proto3"; message A {} message B {}', "FILE#B"),
    ],
)
def test_a_bad_schema_file_says_why(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(SettingsError, match=cause):
        framing.read_schema_file(str(tmp_path / name))


def test_an_unknown_id_names_the_option_and_keeps_the_bytes():
    (rejected,) = predictions([WRITERS["avro"](ROWS[3])]).rejected
    assert "schema id 10" in rejected["reason"] and "--schema-registry" in rejected["reason"]
    assert rejected["encoding"] == "base64"


@pytest.mark.parametrize("writer", ["avro", "protobuf"])
def test_damaged_messages_cost_only_themselves(writer, schemas):
    draw, values = random.Random(0), []
    for row in ROWS * 5:
        damaged = bytearray(WRITERS[writer](row | {"minutes": None}))
        for _ in range(draw.randrange(4)):
            damaged[draw.randrange(len(damaged))] = draw.randrange(256)
        values += [bytes(damaged[: draw.choice([None, draw.randrange(60)])]), WRITERS[writer](row)]
    found = predictions(values, schemas)
    assert len(found.rejected) > 200
    assert not {offset % 2 for offset in found.reasons} - {0}


def cells(value, schema):
    (batch,) = decode([Message("in", 0, 0, 0, None, value)], schemas={FILE: schema})
    assert not batch.faults
    return {name: c.names().item() for name, c in batch.columns.items() if c.has_value[0]}


def test_avros_logical_types_and_unions_read_as_json_would_spell_them():
    moment = datetime(2026, 1, 31, 9, 30, 0, 250_000, UTC)

    def of(kind, logical, **more):
        return {"type": kind, "logicalType": logical} | more

    parts = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    given = {
        "day": (of("int", "date"), date(1969, 12, 31), "1969-12-31"),
        "utc": (of("long", "timestamp-micros"), moment, "2026-01-31T09:30:00.250000Z"),
        "local": (of("long", "local-timestamp-millis"), 1000, "1970-01-01T00:00:01"),
        "clock": (of("int", "time-millis"), time(1, 0, 30), "3630"),
        "uuid": (of("string", "uuid"), uuid.UUID(int=10), str(uuid.UUID(int=10))),
        "long_id": (of("bytes", "decimal", precision=30), Decimal(10**25), str(10**25)),
        "fixed": (
            of("fixed", "decimal", name="F", size=4, precision=5, scale=3),
            Decimal("-1.5"),
            "-1.5",
        ),
        "either": (["null", "string", "float"], 0.1, "0.1"),
        "micros": (
            {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
            5,
            "1970-01-01T00:00:00.000005",
        ),
        "scaled": (
            {
                "type": "record",
                "name": "V",
                "fields": parts,
                "connect.name": "io.debezium.data.VariableScaleDecimal",
            },
            {"scale": 1, "value": b"\xff"},
            "-0.1",
        ),
    }
    fields = [{"name": name, "type": kind} for name, (kind, _, _) in given.items()]
    text = json.dumps({"type": "record", "name": "R", "fields": fields})
    value = avro(text, {name: value for name, (_, value, _) in given.items()})
    assert cells(value, framing.bundled("avro", {"r": text})) == {n: g[2] for n, g in given.items()}


def test_protobufs_zeros_maps_oneofs_and_well_known_types():
    text = """syntax = "proto3";
        import "google/protobuf/wrappers.proto"; import "google/protobuf/duration.proto";
        message M {
          int32 zero = 1; optional int32 absent = 2; map<string, float> sizes = 3;
          oneof payment { string card = 4; int32 cash = 5; } repeated M children = 6;
          google.protobuf.DoubleValue wrapped = 7; google.protobuf.Duration wait = 8;
        }"""
    message = trips.message_class(text, "M")(
        sizes={"b": 0.1}, cash=0, children=[{"zero": 2}], wrapped={}, wait={"seconds": 90}
    )
    assert cells(message.SerializeToString(), framing.bundled("protobuf", {"m": text}, "")) == {
        "zero": "0",
        "sizes.b": "0.1",
        "cash": "0",
        "children.0.zero": "2",
        "wrapped": "0",
        "wait": "90",
    }


def test_confluents_own_protobuf_types_need_no_reference():
    text = """syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message M { confluent.type.Decimal price = 1 [(confluent.field_meta) = {doc: "x"}]; }"""
    price = b"\x0a\x02\x04\xd2\x18\x02"  # 1234, at scale 2
    schema = framing.bundled("protobuf", {"m": text}, "")
    assert cells(b"\x0a\x06" + price, schema) == {"price": "12.34"}


def test_a_target_that_cannot_be_absent_is_pointed_out():
    text = 'syntax = "proto3"; message M { int32 id = 1; double x = 2; double minutes = 3; }'
    value = trips.message_class(text, "M")(id=1, x=2).SerializeToString()
    schemas = {FILE: framing.bundled("protobuf", {"m": text}, "")}
    sent, decoding = [Message("in", 0, 0, 0, None, value)], Decoding(target="minutes", id="id")
    assert "'minutes' is not `optional`" in next(decode(sent, (), decoding, schemas)).notes[0]
    assert not next(decode(sent, ["labels"], decoding, schemas)).notes
