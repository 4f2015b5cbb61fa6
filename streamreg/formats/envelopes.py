"""Records inside the envelopes of Kafka Connect's JSON converter and of Debezium."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from streamreg.data.batch import CORRECTION, DELETE, RECORD, REPEAT, TOMBSTONE, Batch, field_of
from streamreg.errors import InputError
from streamreg.features import changes
from streamreg.formats import json_records, logical
from streamreg.formats.json_records import Row
from streamreg.settings import TIMESTAMP

Convert = Callable[[Any], Any]
Roles = Mapping[str, str]  # the fields that are no features, each with the option that names it


class _Connect(msgspec.Struct, forbid_unknown_fields=True):
    schema: msgspec.Raw  # the same in most messages, and so parsed once
    payload: Any


_connect = msgspec.json.Decoder(_Connect).decode


def unwrap(
    rows: Sequence[Row], shell: Batch, envelope: str, named: Roles, keys: Sequence[Any]
) -> tuple[list[Row], Batch]:
    """A record that is in no envelope stays as it is, as labels from elsewhere would be."""
    roles = np.full(len(rows), RECORD, np.uint8) if shell.roles is None else shell.roles.copy()
    records = list[Row]()
    identity = next((field for field, option in named.items() if option == "id"), "")
    for place, (row, key) in enumerate(zip(rows, keys or [None] * len(rows), strict=True)):
        try:
            record = payload_of(row) if isinstance(row, bytes) else row
            if envelope == "debezium" and isinstance(record, dict):
                if roles[place] == TOMBSTONE:  # which may be all that tells of a delete
                    record = {changes.OP: "d"}
                elif _is_change(record):
                    record, role = _flattened(record, named, identity)
                    roles[place] = role or roles[place]
                if isinstance(key, dict) and identity in key:
                    record.setdefault(identity, key[identity])
                    if len(key) == 1:
                        record[changes.ID_IS_KEY] = 1
        except InputError as error:
            record = error
        records.append(record if isinstance(record, dict | InputError) else json_records.NO_OBJECT)
    return records, replace(shell, roles=roles)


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


def _flattened(change: dict[str, Any], named: Roles, identity: str) -> tuple[dict[str, Any], int]:
    """The row with its change, and whether it had its label before. Not all sources say."""
    op, source = change["op"], change.get("source")
    before, after = _row(change.get("before")), _row(change.get("after"))
    about = {changes.OP: op}
    if isinstance(source, dict):
        about |= {changes.MICROS: source.get("ts_us"), changes.MILLIS: source.get("ts_ms")}
    if op == "m":  # a message, of no table
        return {}, DELETE
    if op in ("d", "t"):
        gone = field_of(before or {}, identity)
        return about if gone is None else about | {identity: gone}, RECORD
    if after is None:
        raise InputError("the change has no row in 'after'")
    targets = [field for field, option in named.items() if option == "target"]
    if not (before and targets) or (label := field_of(after, targets[0])) is None:
        return after | about, RECORD
    if (earlier := field_of(before, targets[0])) is not None:
        return after | about, REPEAT if label == earlier else CORRECTION
    if _can_be_learned(before, after, named):
        # It is no update then, but the row as it was before its label, with that label.
        return before | {name: after[name] for name in targets} | about | {changes.OP: None}, RECORD
    return after | about, RECORD


def _row(side: Any) -> dict[str, Any] | None:
    if isinstance(side, str):  # as MongoDB's connector writes it
        return json_records.parse(side.encode())
    return side if isinstance(side, dict) else None


def _can_be_learned(before: dict[str, Any], after: dict[str, Any], named: Roles) -> bool:
    """Whether `before` is the whole row, and not just its key, with the id, key and time of now."""
    had = [
        before.get(name) is not None
        for name, value in after.items()
        if value is not None and name not in named
    ]
    return 2 * sum(had) >= len(had) and all(
        field in after
        if option == "target"
        else field != TIMESTAMP and field_of(before, field) == field_of(after, field)
        for field, option in named.items()
    )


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
    if schema.get("type") == "bytes":
        return base64.b64decode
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
