"""JSON objects, as text or parsed, to batches. A record that is not one costs only itself."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import length_hint
from typing import Any

import msgspec
import numpy as np

from streamreg import limits
from streamreg.data.batch import Batch, Wanted
from streamreg.errors import InputError
from streamreg.formats.json_shape import ObjectLines, shape_of

TOO_LARGE = f"the record is larger than {limits.RECORD_BYTES >> 20} MiB"
NOT_UTF8 = "the record is not UTF-8"
NAME_THE_ENCODING = ": name the file's --encoding, such as cp1252"

NO_OBJECT = InputError("the record is not a JSON object")

Row = bytes | dict[str, Any] | InputError  # the last says why there is no record

_WORTH_A_SHAPE, _SAMPLE = 100, 16  # records
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def decode(rows: Sequence[Row], shell: Batch, wanted: Wanted) -> Iterator[Batch]:
    """`shell` says where the rows came from, and gets their columns and faults."""
    batch = _by_shape(rows, shell, wanted) if len(rows) >= _WORTH_A_SHAPE else None
    return iter([batch]) if batch else _one_by_one(rows, shell, wanted)


def _one_by_one(rows: Sequence[Row], shell: Batch, wanted: Wanted) -> Iterator[Batch]:
    records, faults = _parse_each(rows)
    return replace(shell, faults=faults | dict(shell.faults)).holding(records, wanted)


def _by_shape(rows: Sequence[Row], shell: Batch, wanted: Wanted) -> Batch | None:
    """None if the records differ too much for that."""
    found = shape_of(_parse_each(rows[:: len(rows) // _SAMPLE | 1])[0], wanted)
    if not found:
        return None
    if not isinstance(rows, ObjectLines) and max(map(length_hint, rows)) > limits.RECORD_BYTES:
        return None
    shape, most = found
    columns, misfits = shape.read(rows)
    if not misfits:
        return replace(shell, columns=columns)
    rest = next(_one_by_one([rows[row] for row in misfits], Batch(len(misfits), {}), wanted))
    if rest.size < len(misfits) or len(columns.keys() | rest.columns) > most:
        return None
    for name, column in rest.columns.items():
        columns[name] = (columns.get(name) or shell.column(name)).merged(np.array(misfits), column)
    faults = {misfits[row]: fault for row, fault in rest.faults.items()}
    return replace(shell, columns=columns, faults=faults | dict(shell.faults))


def _parse_each(rows: Sequence[Row]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    records, faults = [], {}
    for place, row in enumerate(rows):
        try:
            record = parse(row) if isinstance(row, bytes) else row
        except InputError as error:
            record = error
        if isinstance(record, InputError):
            record, faults[place] = {}, str(record)
        records.append(record)
    return records, faults


def parse(text: bytes) -> dict[str, Any]:
    try:
        return _decode(within_limit(text))
    except (ValueError, msgspec.DecodeError, RecursionError):
        record = loosely(within_limit(text))
    if not isinstance(record, dict):
        raise InputError(str(NO_OBJECT))
    return record


def within_limit(text: bytes) -> bytes:
    if len(text) > limits.RECORD_BYTES:
        raise InputError(TOO_LARGE)
    return text


def is_object(text: bytes) -> bool:
    try:
        parse(text)
    except InputError:
        return False
    return True


def loosely(text: bytes) -> Any:
    """Python's own parser takes the NaN and Infinity that Python writes, and 1e999."""
    try:
        record = json.loads(text.decode("utf-8-sig"))
        msgspec.json.encode(record)  # refuses half of a surrogate pair, which `json` lets by
    except UnicodeError:
        raise InputError(NOT_UTF8) from None
    except RecursionError:
        raise InputError(f"the record is nested more than {limits.NESTING} deep") from None
    except ValueError:
        raise InputError("the record is not valid JSON") from None
    return record
