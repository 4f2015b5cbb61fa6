"""The same trips as JSON, Avro, Protobuf and Debezium, each from its own makers' serializer."""

import base64
import json
import random
import tempfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path

import grpc_tools
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

START = datetime(2026, 3, 1, tzinfo=UTC)


def trips(count, seed=0):
    """From the middle on they have `rain`, as after a change of schema. Some lack `minutes`."""
    draw, rows = random.Random(seed), []
    for n in range(count):
        km, zone = round(draw.uniform(0, 20), 1) * (n % 9 > 0), draw.choice(["NORTH", "SOUTH"])
        row = {
            "id": n,
            "at": START + timedelta(minutes=7 * n, milliseconds=n),
            "km": km,
            "fare": Decimal(draw.randrange(-50, 9000)) / 100,
            "zone": zone,
            "car": {"seats": draw.randrange(0, 7), "note": draw.choice(["a\nb", "é", "x"])},
            "minutes": round(3 + 2 * km + draw.gauss(0, 1), 2) if n % 5 else None,
        }
        rows.append(row | ({"rain": draw.random() < 0.5} if n >= count // 2 else {}))
    return rows


def as_json(row):
    plain = row | {"at": row["at"].replace(tzinfo=None).isoformat() + "Z"}
    return json.dumps(plain | {"fare": float(row["fare"])}).encode()


CAR = {
    "type": "record",
    "name": "Car",
    "namespace": "fleet",
    "fields": [{"name": "seats", "type": "int"}, {"name": "note", "type": "string"}],
}


def avro_schema(has_rain, car="fleet.Car"):
    types = {
        "id": "long",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "km": "float",
        "fare": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "zone": {"type": "enum", "name": "Zone", "symbols": ["NORTH", "SOUTH"]},
        "car": car,
        "minutes": ["null", "double"],
    } | ({"rain": ["null", "boolean"]} if has_rain else {})
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return json.dumps({"type": "record", "name": "Trip", "fields": fields})


CAR_PROTO = 'syntax = "proto3"; package fleet; message Car { int32 seats = 1; string note = 2; }'


def trip_proto(has_rain):
    return f"""syntax = "proto3";
        import "google/protobuf/timestamp.proto";
        import "car.proto";
        message Unused {{ int32 n = 1; }}
        message Trip {{
          enum Zone {{ NORTH = 0; SOUTH = 1; }}
          int64 id = 1; google.protobuf.Timestamp at = 2; float km = 3; double fare = 4;
          Zone zone = 5; fleet.Car car = 6; optional double minutes = 7;
          {"bool rain = 8;" * has_rain}
        }}"""


@cache
def message_class(text, name):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "car.proto").write_text(CAR_PROTO)
        Path(folder, "trip.proto").write_text(text)
        known, out = Path(grpc_tools.__file__).with_name("_proto"), Path(folder, "out")
        options = [f"-I{folder}", f"-I{known}", "--include_imports", f"--descriptor_set_out={out}"]
        assert protoc.main(["protoc", *options, "trip.proto"]) == 0
        pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file:
            pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def as_protobuf(row):
    at = {"seconds": int(row["at"].timestamp()), "nanos": 1000 * row["at"].microsecond}
    kind = message_class(trip_proto("rain" in row), "Trip")
    return kind(**row | {"at": at, "fare": float(row["fare"])})


def connect_decimal(number, scale=2):
    return base64.b64encode(int(number * 10**scale).to_bytes(4, signed=True)).decode()


def connect_day(day):
    return (day - date(1970, 1, 1)).days


def change(op, before=None, after=None):
    """As Debezium writes it through Connect's JSON converter."""
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = [
        {"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"},
        {"field": "fare", "type": "bytes"} | decimal,
        {"field": "km", "type": "double"},
    ]
    sides = [{"field": side, "type": "struct", "fields": columns} for side in ("before", "after")]

    def side(row):
        at = row and round(row["at"].timestamp() * 1000)
        return row and row | {"at": at, "fare": connect_decimal(row["fare"])}

    payload = {"before": side(before), "after": side(after), "op": op, "ts_ms": 5, "source": {}}
    return json.dumps({"schema": {"type": "struct", "fields": sides}, "payload": payload}).encode()


def primary_key(row):
    schema = {"type": "struct", "fields": [{"field": "id", "type": "int64"}]}
    return json.dumps({"schema": schema, "payload": {"id": row["id"]}}).encode()
