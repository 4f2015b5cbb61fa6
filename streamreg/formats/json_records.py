"""JSON objects to batches. A record that cannot be decoded costs that record alone."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from streamreg import limits
from streamreg.data.batch import Batch, Wanted
from streamreg.errors import InputError
from streamreg.formats.json_shape import shape_of

TOO_LARGE = f"the record is larger than {limits.RECORD_BYTES >> 20} MiB"
NOT_UTF8 = "the record is not UTF-8"
NAME_THE_ENCODING = ": name the file's --encoding, such as cp1252"

_WORTH_A_SHAPE, _SAMPLE = 100, 16  # records
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def decode(texts: Sequence[bytes], shell: Batch, wanted: Wanted) -> Iterator[Batch]:
    """`shell` says where the texts came from, and gets their columns and faults."""
    if len(texts) >= _WORTH_A_SHAPE and (batch := _by_shape(texts, shell, wanted)):
        return iter([batch])
    return _one_by_one(texts, shell, wanted)


def _one_by_one(texts: Sequence[bytes], shell: Batch, wanted: Wanted) -> Iterator[Batch]:
    records, faults = _parse_each(texts)
    return replace(shell, faults=faults | dict(shell.faults)).holding(records, wanted)


def _by_shape(texts: Sequence[bytes], shell: Batch, wanted: Wanted) -> Batch | None:
    """None if the records differ too much for that."""
    shape = shape_of(sample := _parse_each(texts[:: len(texts) // _SAMPLE | 1])[0])
    if not shape or max(map(len, texts)) > limits.RECORD_BYTES:
        return None
    most = 4 * sorted(map(len, sample))[len(sample) // 2] + 8  # columns, or most cells are gaps
    if len(shape.numbers + shape.others) > most:
        return None
    columns, misfits = shape.read(texts)
    if not misfits:
        return replace(shell, columns=columns)
    rest = next(_one_by_one([texts[row] for row in misfits], Batch(len(misfits), {}), wanted))
    if rest.size < len(misfits) or len(columns.keys() | rest.columns) > most:
        return None
    for name, column in rest.columns.items():
        columns[name] = (columns.get(name) or shell.column(name)).merged(np.array(misfits), column)
    faults = {misfits[row]: fault for row, fault in rest.faults.items()}
    return replace(shell, columns=columns, faults=faults | dict(shell.faults))


def _parse_each(texts: Sequence[bytes]) -> tuple[list[dict[str, Any]], dict[int, str]]:
    records, faults = [], {}
    for row, text in enumerate(texts):
        try:
            records.append(parse(text))
        except InputError as error:
            records.append({})
            faults[row] = str(error)
    return records, faults


def parse(text: bytes) -> dict[str, Any]:
    if len(text) > limits.RECORD_BYTES:
        raise InputError(TOO_LARGE)
    try:
        return _decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return _parse_loosely(text)


def _parse_loosely(text: bytes) -> dict[str, Any]:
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
    if not isinstance(record, dict):
        raise InputError("the record is not a JSON object")
    return record
