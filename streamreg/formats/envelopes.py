"""Records inside the envelopes of Kafka Connect's JSON converter and of Debezium."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from streamreg.data.batch import CORRECTION, DELETE, RECORD, REPEAT, Batch, field_of
from streamreg.errors import InputError
from streamreg.formats import json_records, logical
from streamreg.formats.json_records import Row

Convert = Callable[[Any], Any]
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,4}[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]=|==)")


class _Connect(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw  # the same in most messages, and so parsed once
    payload: Any


_connect = msgspec.json.Decoder(_Connect).decode


def unwrap(
    rows: Sequence[Row], shell: Batch, envelope: str, target: str
) -> tuple[list[Row], Batch]:
    """A record that is in no envelope stays as it is, as labels from elsewhere would be."""
    roles = np.full(len(rows), RECORD, np.uint8) if shell.roles is None else shell.roles.copy()
    records, notes = list[Row](), shell.notes
    for place, row in enumerate(rows):
        try:
            record = payload_of(row) if isinstance(row, bytes) else row
            if envelope == "debezium" and isinstance(record, dict) and _is_change(record):
                record, role = _changed_row(record, target)
                roles[place] = role or roles[place]
        except InputError as error:
            record = error
        records.append(record if isinstance(record, dict | InputError) else json_records.NO_OBJECT)
    if isinstance(records[0], dict):
        notes += tuple(
            f"{name!r} looks like a decimal without its schema, and cannot be read as a number:"
            " set the connector's decimal.handling.mode to double, or enable schemas"
            for name, value in records[0].items()
            if isinstance(value, str) and _BASE64.fullmatch(value)
        )
    return records, replace(shell, roles=roles, notes=notes)


def payload_of(text: bytes) -> Any:
    """What is inside Connect's envelope, with its logical types read; or else the object."""
    try:
        wrapped = _connect(json_records.within_limit(text))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return json_records.parse(text)
    try:
        convert = _converter_of(bytes(wrapped.schema))
        return (
            convert(wrapped.payload) if convert and wrapped.payload is not None else wrapped.payload
        )
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError("the envelope's payload does not fit its schema") from None


def _is_change(record: dict[str, Any]) -> bool:
    return "op" in record and ("after" in record or "before" in record or "source" in record)


def _changed_row(change: dict[str, Any], target: str) -> tuple[Row, int]:
    """The row as it is now, and whether it had its label before. Not all sources say."""
    before, after = change.get("before"), change.get("after")
    if change["op"] in ("d", "t", "m"):  # a delete, a truncation, or a message
        return {}, DELETE
    if isinstance(after, str):  # as MongoDB's connector writes it
        after = json_records.parse(after.encode())
    if not isinstance(after, dict):
        raise InputError("the change has no row in 'after'")
    earlier = field_of(before, target) if isinstance(before, dict) else None
    if earlier is None or (label := field_of(after, target)) is None:
        return after, RECORD
    return after, REPEAT if label == earlier else CORRECTION


@lru_cache(maxsize=256)
def _converter_of(schema: bytes) -> Convert | None:
    return _converter(msgspec.json.decode(schema) or {})


def _converter(schema: dict[str, Any]) -> Convert | None:
    """None where the values need nothing."""
    if (name := schema.get("name")) in logical.COUNTED:
        return logical.COUNTED[name]
    if name == logical.DECIMAL:
        scale = int(schema["parameters"]["scale"])
        return lambda value: _decimal(value, scale)
    if name == logical.VARIABLE_DECIMAL:
        return lambda parts: _decimal(parts["value"], parts["scale"])
    if "items" in schema and (each := _converter(schema["items"])):
        return lambda items: [None if item is None else each(item) for item in items]
    if "values" in schema and (of_value := _converter(schema["values"])):
        return lambda pairs: {k: v if v is None else of_value(v) for k, v in dict(pairs).items()}
    fields = {f["field"]: convert for f in schema.get("fields", ()) if (convert := _converter(f))}
    if not fields:
        return None
    return lambda record: (
        record
        | {
            name: convert(value)
            for name, convert in fields.items()
            if (value := record.get(name)) is not None
        }
    )


def _decimal(value: str | float, scale: int) -> float:
    """With decimal.format=numeric it is a number already."""
    return logical.decimal(base64.b64decode(value), scale) if isinstance(value, str) else value
