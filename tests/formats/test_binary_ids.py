"""Ids that are bytes have one spelling, whichever format brings them."""

import base64
import io
import json
import random
import uuid

import fastavro
import pandas as pd
import polars as pl
import pytest

import streamreg
from streamreg.formats import framing
from streamreg.message import Message
from tests.support import trips
from tests.support.pipeline import encoded, read_lines, run_messages

DRAW = random.Random(0)
# Those that differ only where they are no UTF-8, or in spaces at their ends, are easily confused.
IDS = [DRAW.randbytes(16) for _ in range(150)] + [n.to_bytes(16) for n in range(120, 140)]
IDS += [b"\xff\x01a", b"\xfe\x01a", b"\ta\n", b"\na\t"]
SPELT = [str(uuid.UUID(bytes=i)) if len(i) == 16 else f"0x{i.hex()}" for i in IDS]
FIELDS = [{"name": "id", "type": "bytes"}, {"name": "x", "type": "double"}]
AVRO = {"type": "record", "name": "Row", "fields": FIELDS}
PROTO = 'syntax = "proto3"; message Row { bytes id = 1; double x = 2; }'


def avro(identity):
    fastavro.schemaless_writer(stream := io.BytesIO(), AVRO, {"id": identity, "x": 1})
    return None, stream.getvalue()


def protobuf(identity):
    return None, trips.message_class(PROTO, "Row")(id=identity, x=1).SerializeToString()


def connect(identity):
    schema = {"type": "struct", "fields": [{"field": "id", "type": "bytes"}]}
    payload = {"id": base64.b64encode(identity).decode(), "x": 1}
    return None, encoded({"schema": schema, "payload": payload})


def raw_key(identity):
    return identity, b'{"x": 1}'


@pytest.mark.parametrize("write", [avro, protobuf, connect, raw_key])
def test_a_label_is_joined_by_the_id_that_was_published(write):
    schema = {
        avro: lambda: framing.bundled("avro", {"row": json.dumps(AVRO)}),
        protobuf: lambda: framing.bundled("protobuf", {"row.proto": PROTO}, "Row"),
    }.get(write)
    field = "_key" if write is raw_key else "id"
    sent = [Message("in", 0, n, 0, *write(identity)) for n, identity in enumerate(IDS)]
    labels = [encoded({field: name, "y": n}) for n, name in enumerate(SPELT)]
    sent += [Message("labels", 0, n, 0, None, label) for n, label in enumerate(labels)]
    options = {"id": field, "model": "bayes", "envelope": "connect" if write is connect else None}
    found = run_messages(sent, schema and {framing.FILE: schema()}, scored=True, **options)
    assert [prediction["id"] for prediction in found.predictions] == SPELT
    assert [(line["id"], line["label"]) for line in found.scored] == [
        (s, n) for n, s in enumerate(SPELT)
    ]


@pytest.mark.parametrize("source", ["parquet", "polars", "pandas"])
def test_a_table_spells_them_alike(source, tmp_path):
    columns = {"id": IDS, "x": [1.0] * len(IDS), "y": [2.0] * len(IDS)}
    table = pd.DataFrame(columns) if source == "pandas" else pl.DataFrame(columns)
    if source == "parquet":
        table.write_parquet(file := tmp_path / "rows.parquet")
        table = file
    streamreg.replay(table, tmp_path / "out", target="y", id="id", model="bayes")
    assert [line["id"] for line in read_lines(tmp_path / "out/predictions.jsonl")] == SPELT
