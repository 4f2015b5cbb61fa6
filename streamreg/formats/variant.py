"""Parquet's Variant encoding, which Confluent's Protobuf type holds, as JSON's values.

See VariantEncoding.md in apache/parquet-format.
"""

import struct
import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from streamreg.formats import logical

_PRIMITIVE, _SHORT_TEXT, _OBJECT, _ARRAY = range(4)
Convert = Callable[[bytes], Any]


def read(metadata: bytes, value: bytes) -> Any:
    if not value:
        return None
    width = (metadata[0] >> 6) + 1
    (count,), rest = _numbers(metadata[1:], 1, width)
    offsets, texts = _numbers(rest, count + 1, width)
    if offsets != sorted(offsets):
        raise ValueError("a variant's names overlap")
    return _value(value, [texts[start:end].decode() for start, end in pairwise(offsets)])


def _value(content: bytes, names: Sequence[str]) -> Any:
    (header, kind), rest = divmod(content[0], 4), content[1:]
    if kind == _PRIMITIVE:
        return _PRIMITIVES[header](rest)
    if kind == _SHORT_TEXT:
        return _first(header, rest).decode()
    is_large = header & (16 if kind == _OBJECT else 4)
    (count,), rest = _numbers(rest, 1, 4 if is_large else 1)
    ids, rest = _numbers(rest, count * (kind == _OBJECT), (header >> 2 & 3) + 1)
    offsets, rest = _numbers(rest, count + 1, (header & 3) + 1)
    ends = dict(pairwise(sorted(set(offsets))))
    if len(ends) < count:  # or a few bytes could unfold without limit
        raise ValueError("a variant's values overlap")
    values = [_value(rest[start : ends[start]], names) for start in offsets[:-1]]
    return values if kind == _ARRAY else {names[n]: v for n, v in zip(ids, values, strict=True)}


def _numbers(content: bytes, count: int, width: int) -> tuple[list[int], bytes]:
    """So many from the start, and what follows them."""
    own = _first(count * width, content)
    numbers = [int.from_bytes(own[at : at + width], "little") for at in range(0, len(own), width)]
    return numbers, content[len(own) :]


def _first(size: int, content: bytes) -> bytes:
    if len(content) < size:
        raise ValueError("a variant is cut short")
    return content[:size]


def _sized(content: bytes) -> bytes:
    (size,), rest = _numbers(content, 1, 4)
    return _first(size, rest)


def _packed(code: str, convert: Callable[[Any], Any] = lambda number: number) -> Convert:
    return lambda content: convert(struct.unpack_from(f"<{code}", content)[0])


def _decimal(size: int) -> Convert:
    return lambda content: logical.decimal(_first(size, content[1:])[::-1], content[0])


def _counted(name: str) -> Convert:
    return _packed("i" if name == "date" else "q", logical.COUNTED[name])


_PRIMITIVES: list[Convert] = [  # in the order of their type ids
    lambda _: None,
    lambda _: True,
    lambda _: False,
    *map(_packed, "bhiqd"),
    *map(_decimal, (4, 8, 16)),
    *map(_counted, ("date", "timestamp-micros", "local-timestamp-micros")),
    _packed("f", logical.single),
    _sized,
    lambda content: _sized(content).decode(),
    *map(_counted, ("time-micros", "timestamp-nanos", "local-timestamp-nanos")),
    lambda content: str(uuid.UUID(bytes=content[:16])),
]
