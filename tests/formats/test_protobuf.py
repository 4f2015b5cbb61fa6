"""Protobuf as Confluent's registry and serializers have it."""

import base64
import json
import struct
import uuid
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry.confluent.type import variant_utils
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamreg.formats import framing, variant
from streamreg.formats.framing import FILE
from streamreg.formats.messages import Decoding, decode
from streamreg.message import Message
from streamreg.runtime.registry import Registry
from tests.support import trips
from tests.support.registry_server import StandIn, web_service

WRITTEN = """syntax = "proto3"; package shop;
    message Order {
      map<string, double> sizes = 1;
      message Note { string text = 1; }
      map<int32, Note> by_line = 2;
      message Item { double kg = 1; }
      message Twin { double g = 1; }
    }"""
# What the registry prints of a serializer's descriptor, unless it normalises it.
SPELT_OUT = """syntax = "proto3"; package shop;
    message Order {
      repeated .shop.Order.SizesEntry sizes = 1;
      repeated .shop.Order.ByLineEntry by_line = 2;
      message SizesEntry { option map_entry = true; string key = 1; double value = 2; }
      message Note { string text = 1; }
      message ByLineEntry { option map_entry = true; int32 key = 1; .shop.Order.Note value = 2; }
      message Item { double kg = 1; }
      message Twin { double g = 1; }
    }"""
ROWS = {
    "Order": {"sizes": {"a": 1.5}, "by_line": {7: {"text": "x"}}},
    "Order.Note": {"text": "fragile"},
    "Order.Item": {"kg": 2.5},
    "Order.Twin": {"g": 2.5},
}
WITH_ENTRIES = {"Order": [0], "Order.Note": [0, 1], "Order.Item": [0, 3], "Order.Twin": [0, 4]}
WITHOUT_ENTRIES = {"Order": [0], "Order.Note": [0, 0], "Order.Item": [0, 1], "Order.Twin": [0, 2]}


def serialized(text):
    """As the registry builds it: types are named, not linked, and `map<>` puts its entry last."""
    trips.message_class(WRITTEN, "shop.Order").DESCRIPTOR.file.CopyToProto(
        file := FileDescriptorProto()
    )
    (order,), file.name = file.message_type, "default"
    if text == WRITTEN:
        order.nested_type.sort(key=lambda nested: nested.options.map_entry)
    for field in (field for each in (order, *order.nested_type) for field in each.field):
        if field.type_name:
            field.ClearField("type")
            field.type_name = field.type_name.rpartition(".")[2]
    return base64.b64encode(file.SerializeToString()).decode()


def fetched(stand_in, number=1):
    with web_service(stand_in) as url:
        return framing.reader_of(Registry(url, {}).fetch(str(number), "orders-value"))


def assert_reads(read, name, indexes):
    content = trips.message_class(WRITTEN, f"shop.{name}")(**ROWS[name]).SerializeToString()
    found = read(bytes(2 * n for n in (len(indexes), *indexes)) + content)
    assert found == json.loads(json.dumps(ROWS[name]))


@pytest.mark.parametrize("has_descriptors", [True, False])
@pytest.mark.parametrize(
    ("text", "own", "other"),
    [(SPELT_OUT, WITH_ENTRIES, WITHOUT_ENTRIES), (WRITTEN, WITHOUT_ENTRIES, WITH_ENTRIES)],
    ids=["spelt out", "normalised"],
)
def test_maps_and_the_types_nested_after_them(text, own, other, has_descriptors):
    stand_in = StandIn()
    stand_in.add(1, "orders-value", text, "PROTOBUF", has_descriptors and serialized(text))
    read = fetched(stand_in)
    for name, indexes in own.items():
        assert_reads(read, name, indexes)
    # A writer that counts otherwise than the registry is understood by its message's shape.
    assert_reads(read, "Order.Note", other["Order.Note"])
    if text == SPELT_OUT:
        assert_reads(read, "Order.Item", other["Order.Item"])


def test_descriptors_are_preferred_to_text_that_only_the_registry_takes():
    stand_in = StandIn()
    stand_in.add(1, "orders-value", WRITTEN + "option (own) = 1;", "PROTOBUF", serialized(WRITTEN))
    assert_reads(fetched(stand_in), "Order", [0])


@pytest.mark.parametrize("is_old", [True, False])
def test_a_schema_and_its_references_are_found_in_their_context(is_old):
    text = 'syntax = "proto3"; import "order.proto"; message Box { shop.Order order = 1; }'
    stand_in = StandIn(is_old)
    stand_in.add(1, "other-value", '"string"')
    stand_in.add(1, ":.eu:orders-value", text, "PROTOBUF", references=["order.proto"])
    stand_in.add(2, ":.eu:order.proto", SPELT_OUT, "PROTOBUF", serialized(SPELT_OUT))
    order = trips.message_class(WRITTEN, "shop.Order")(sizes={"a": 1}).SerializeToString()
    assert fetched(stand_in)(b"\0\x0a%c%s" % (len(order), order)) == {"order": {"sizes": {"a": 1}}}


def test_rules_variants_and_both_paths_of_decimal_need_no_reference():
    text = """syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/variant.proto";
        import "confluent/type/decimal.proto"; import "confluent/types/decimal.proto";
        message M {
          option (confluent.message_meta) = { rules: [{ name: "r", expr: "true", sql: "1" }] };
          confluent.type.Variant extra = 1; confluent.type.Variant blank = 2;
        }"""
    made = variant_utils.parse_json('{"km": 2.5, "stops": ["a", 7]}')
    inner = b"\x0a%c%s\x12%c%s" % (len(made.metadata), made.metadata, len(made.value), made.value)
    read = framing.reader_of(framing.bundled("protobuf", {"m": text}, ""))
    assert read(b"\x0a%c%s\x12\0" % (len(inner), inner)) == {
        "extra": {"km": 2.5, "stops": ["a", 7]},
        "blank": None,
    }


def test_a_variant_holds_any_json():
    scalars = [None, True, False, -5, 300, -70_000, 2**40, 10**25, 0.1, "", "é", "long " * 20_000]
    value = {"z": scalars, "a": {f"field {n}": [n, {}, []] for n in range(300)}, "m": [0] * 300}
    made = variant_utils.parse_json(json.dumps(value))
    assert variant.read(made.metadata, made.value) == value


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("decimal", Decimal("-12.34"), -12.34),
        ("decimal", Decimal("12345678901.5"), 12345678901.5),
        ("float", 0.1, 0.1),
        ("binary", b"\0\xff", b"\0\xff"),
        ("uuid", uuid.UUID(int=10), str(uuid.UUID(int=10))),
        ("date", -1, "1969-12-31"),
        ("time", 90_500_000, 90.5),
        ("timestamp_tz", 10**6, "1970-01-01T00:00:01Z"),
        ("timestamp_ntz", 10**6, "1970-01-01T00:00:01"),
        ("timestamp_nanos_tz", 10**9, "1970-01-01T00:00:01Z"),
        ("timestamp_nanos_ntz", 10**9, "1970-01-01T00:00:01"),
    ],
)
def test_a_variants_own_types_read_as_json_would_spell_them(kind, given, expected):
    getattr(builder := variant_utils.VariantBuilder(), f"append_{kind}")(given)
    made = builder.build()
    assert variant.read(made.metadata, made.value) == expected


def test_a_small_variant_cannot_unfold_into_a_huge_one():
    value = b"\0"
    for _ in range(12):  # each level has the one below three times
        value = struct.pack("6B", 3, 3, 0, 0, 0, len(value)) + value
    with pytest.raises(ValueError, match="overlap"):
        variant.read(b"\1\0\0", value)


@pytest.mark.parametrize(
    ("targets", "given", "label"),
    [
        (["y"], {}, [None]),
        (["y"], {"y": 3}, ["3"]),
        (["late"], {}, [None]),
        (["grade"], {}, [None]),
        (["chosen"], {"chosen": 0}, ["0"]),
        (["outcome.y"], {"outcome": {"km": 1}}, [None]),
        (["y", "z"], {}, [None, None]),
        (["y", "z"], {"z": 1}, ["0", "1"]),
    ],
)
def test_beside_topics_of_labels_an_implicit_zero_is_no_label(targets, given, label, trip):
    kind, schemas = trip
    value = kind(id=1, **given).SerializeToString()
    sent = [Message(topic, 0, 0, 0, None, value) for topic in ("in", "labels")]
    decoding = Decoding(target=targets[0], id="id", roles=dict.fromkeys(targets, "target"))

    def labels(row, label_topics):
        (batch,) = decode(sent, label_topics, decoding, schemas)
        assert batch.column("km").has_value.all()
        columns = map(batch.column, targets)
        return [each.names()[row] if each.has_value[row] else None for each in columns]

    assert labels(0, ["labels"]) == label
    assert None not in labels(1, ["labels"]) + labels(0, [])


@pytest.fixture(scope="module")
def trip():
    text = """syntax = "proto3"; message M {
        enum Grade { LOW = 0; HIGH = 1; } int32 id = 1; double km = 2; double y = 3; float z = 4;
        bool late = 5; Grade grade = 6; optional double chosen = 7; M outcome = 8; }"""
    return trips.message_class(text, "M"), {FILE: framing.bundled("protobuf", {"m": text}, "")}
