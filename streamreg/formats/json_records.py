"""JSON objects to batches. A record that cannot be decoded costs that record alone."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from streamreg import limits
from streamreg.batch import Batch
from streamreg.errors import InputError

TOO_LARGE = f"the record is larger than {limits.RECORD_BYTES >> 20} MiB"
NOT_UTF8 = "the record is not UTF-8"

_decode = msgspec.json.Decoder(dict[str, Any]).decode


def decode(texts: Sequence[bytes], shell: Batch) -> Iterator[Batch]:
    """`shell` says where the texts came from, and gets their columns and faults."""
    records, faults = [], dict(shell.faults)
    for row, text in enumerate(texts):
        try:
            records.append(parse(text))
        except InputError as error:
            records.append({})
            faults.setdefault(row, str(error))
    return replace(shell, faults=faults).holding(records)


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
