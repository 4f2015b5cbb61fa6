"""A message's key, time and headers as the fields `_key`, `_timestamp` and `_header.NAME`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamreg.data.batch import Batch, bytes_as_text, field_of, scalar
from streamreg.data.column import Column
from streamreg.formats import envelopes, framing
from streamreg.formats.framing import Schemas
from streamreg.message import Message
from streamreg.settings import HEADER, KEY, TIMESTAMP


def among(fields: Iterable[str]) -> tuple[str, ...]:
    return tuple(f for f in fields if f in (KEY, TIMESTAMP) or f.startswith((f"{KEY}.", HEADER)))


def key_of(message: Message, schemas: Schemas) -> Any:
    """An object or a scalar, whichever serializer wrote it."""
    if message.key is None:
        return None
    identity, payload = framing.unframed(message.key, message.headers, framing.KEY_HEADER)
    schema = schemas.get(identity or "")
    if identity and schema and framing.may_be_long(message.key, payload):
        schema = None if _is_long(message, identity, payload, schemas) else schema
    if schema and schema.kind in ("avro", "protobuf"):
        read = framing.reader_of(schema)
        with suppress(Exception):  # an integer may look like a frame
            return read(payload)
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        if payload.startswith(b"{") and len(payload) > 4:
            return envelopes.payload_of(payload)
        if schema or message.key.startswith(b'"'):
            return msgspec.json.decode(payload, type=str | int)
    return _plain(message.key)


def values_of(field: str, messages: Sequence[Message], keys: Sequence[Any]) -> list[Any]:
    if field == TIMESTAMP:
        return [message.timestamp if message.timestamp >= 0 else None for message in messages]
    if field.startswith(HEADER):
        found = (dict(message.headers).get(field.removeprefix(HEADER)) for message in messages)
        return [None if value is None else _plain(value) for value in found]
    return [_in_key(key, field.removeprefix(f"{KEY}.") if field != KEY else None) for key in keys]


def with_fields(batch: Batch, fields: dict[str, list[Any]]) -> Batch:
    """A record's own field of that name wins."""
    columns = dict(batch.columns)
    for name, values in fields.items():
        if name in columns:
            rows = np.flatnonzero(~columns[name].has_value)
            lacked = [values[row] for row in rows.tolist()]
            columns[name] = columns[name].merged(
                rows, Column.of_values(lacked, {*map(type, lacked)})
            )
        elif (types := set(map(type, values))) != {type(None)}:
            columns[name] = Column.of_values(values, types)
    return replace(batch, columns=columns)


def _is_long(message: Message, identity: str, payload: bytes, schemas: Schemas) -> bool:
    """Whether an 8-byte key only happens to begin with a known schema's id."""
    verdict = schemas.get(framing.verdict_name(message.topic, identity))
    of_value = framing.unframed(message.value or b"", message.headers, framing.VALUE_HEADER)[0]
    is_padded = schemas[identity].kind == "json" and payload != payload.strip()
    return verdict == framing.INTEGERS or identity == of_value or is_padded


def _in_key(key: Any, field: str | None) -> Any:
    """A key of one field is that field's value."""
    with suppress(ValueError, TypeError):
        if field is not None:
            return field_of(key, field) if isinstance(key, dict) else None
        if isinstance(key, dict) and len(key) == 1:
            (key,) = key.values()
        if isinstance(key, dict | list):
            return msgspec.json.encode(key, order="sorted").decode()
        return scalar(key)
    return None


def _plain(content: bytes) -> str | int:
    """Text; or what Kafka's integer serializers write; or else as a field of bytes is spelt."""
    with suppress(UnicodeError):
        if (text := content.decode()).isprintable():
            is_whole = text.isascii() and text.isdecimal() and len(text) < 19
            return int(text) if is_whole and str(int(text)) == text else text
    return (
        int.from_bytes(content, signed=True)
        if len(content) in (2, 4, 8)
        else bytes_as_text(content)
    )
