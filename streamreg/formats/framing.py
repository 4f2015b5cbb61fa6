"""Confluent's framing: which schema a message was written under, and the reader of that schema.

A frame is a zero byte and a 4-byte id, or a one and a 16-byte GUID in a header. Schemas travel with
the messages, in states, commit logs and recordings, so that reading again needs no registry.
"""

import importlib
import uuid
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from streamreg.errors import InputError, SettingsError
from streamreg.formats import json_records
from streamreg.message import Headers, Message

VALUE_HEADER, KEY_HEADER = "__value_schema_id", "__key_schema_id"
FILE = "file"  # in place of an id, for `--schema`
_FRAME_BYTES = {b"\0": 5, b"\1": 17}
_NAMES = {"avro": "Avro", "protobuf": "Protobuf"}


class WriterSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    """Whole, with all that it refers to."""

    kind: str  # avro, protobuf or json; unusable, and then the text says why; or a verdict below
    text: str = ""
    message: str | None = None  # for Protobuf without a frame


Schemas = Mapping[str, WriterSchema]  # by id
Reader = Callable[..., Any]
Targets = tuple[tuple[str, ...], ...]  # their names, for each row that a message may hold
# What a topic's 8-byte keys are, of those that seem to have some schema's id.
INTEGERS, FRAMES = WriterSchema("integers"), WriterSchema("frames")


def verdict_name(topic: str, identity: str) -> str:
    """Where among the schemas the verdict on such keys is kept."""
    return f"{topic}-key/{identity}"


def bundled(kind: str, sources: Mapping[str, str], message: str | None = None) -> WriterSchema:
    """`sources` has the texts by name, the schema's own last."""
    if kind == "json":
        return WriterSchema(kind)
    if kind not in _NAMES:
        return WriterSchema("unusable", f"it is of the type {kind}")
    library = library_of(kind)
    try:
        text = library.bundle(sources if kind == "protobuf" else list(sources.values()))
        reader_of(schema := WriterSchema(kind, text, message))
    except Exception as error:  # whatever a library makes of a text from elsewhere
        return WriterSchema("unusable", f"it is not valid {_NAMES[kind]}: {error}")
    return schema


def read_schema_file(named: str) -> WriterSchema:
    """A .proto file, with `#Name` if it has several messages; or an Avro or JSON schema."""
    file, _, message = named.rpartition("#") if ".proto#" in named else (named, "", "")
    if file.endswith(".proto"):
        schema = bundled("protobuf", library_of("protobuf").sources_of(Path(file)), message)
    else:
        text = Path(file).read_text(encoding="utf-8-sig")
        schema = bundled(
            "json" if '"properties"' in text and '"fields"' not in text else "avro", {file: text}
        )
    if schema.kind == "unusable":
        raise SettingsError(f"cannot use --schema {named}: {schema.text}")
    return schema


def unframed(content: bytes, headers: Headers, header: str) -> tuple[str | None, bytes]:
    """The schema's id, if there is a frame, and the payload."""
    frame = dict(headers).get(header) if headers else None
    whole = frame + content if frame else content
    size = _FRAME_BYTES.get(whole[:1], 0) if frame or whole[:1] == b"\0" else 0
    return (_id(whole[1:size]), whole[size:]) if 0 < size <= len(whole) else (None, content)


def ids_in(messages: Iterable[Message]) -> dict[str, Message]:
    """Those of the values, each with one of its messages."""
    ids = {}
    for message in messages:
        if (value := message.value) and (message.headers or not value[0]):
            ids[unframed(value, message.headers, VALUE_HEADER)[0]] = message
    return {identity: message for identity, message in ids.items() if identity}


def may_be_long(key: bytes, payload: bytes) -> bool:
    """Whether the frame that was found may be the high bytes of an integer."""
    return len(key) == 8 > len(payload)


def read_value(content: bytes, headers: Headers, schemas: Schemas, absent: Targets = ()) -> Any:
    """JSON's text, or else the record, or else the InputError that says why there is none.

    Fields that are expected to be `absent` are not given Protobuf's implicit zeros.
    """
    identity, payload = unframed(content, headers, VALUE_HEADER)
    if schema := schemas.get(identity or ""):
        return _record(schema, payload, f"schema {identity}", absent)
    is_json = payload.lstrip().startswith(b"{")
    if (schema := schemas.get(FILE)) and not (is_json and json_records.is_object(payload)):
        record = _record(schema, content, "--schema", absent)
        if identity and isinstance(record, InputError):  # it may have been framed after all
            indexes = payload.startswith(b"\0") and schema.kind == "protobuf"
            return _record(schema, payload[indexes:], "--schema", absent)
        return record
    if identity is None or (is_json and json_records.is_object(payload)):
        return payload
    return InputError(
        f"the message is Avro or Protobuf with the schema id {identity}, which is not known:"
        " --schema-registry must name the registry that its producer uses"
    )


@lru_cache(maxsize=1024)
def reader_of(schema: WriterSchema) -> Reader:
    if schema.kind == "avro":
        return library_of("avro").reader(schema.text)
    if schema.kind == "protobuf":
        return library_of("protobuf").Reader(schema.text, schema.message)
    return msgspec.json.decode


def _record(schema: WriterSchema, payload: bytes, name: str, absent: Targets) -> Any:
    if schema.kind == "json":
        return payload
    if schema.kind == "unusable":
        return InputError(f"{name} cannot be used: {schema.text}")
    read = reader_of(schema)
    try:
        record = read(payload, absent) if schema.kind == "protobuf" else read(payload)
    except Exception:  # whatever a library makes of bytes from elsewhere
        return InputError(f"the message is not valid {_NAMES[schema.kind]} under {name}")
    return record if type(record) is dict else InputError(f"{name} is not of a record")


@lru_cache(maxsize=1 << 12)
def _id(frame: bytes) -> str:
    return str(int.from_bytes(frame) if len(frame) == 4 else uuid.UUID(bytes=frame))


def library_of(kind: str) -> ModuleType:
    try:
        return importlib.import_module(f"streamreg.formats.{kind}")
    except ModuleNotFoundError:
        raise SettingsError(
            f"reading {_NAMES[kind]} needs the schemas extra: pip install 'streamreg[schemas]'"
        ) from None
