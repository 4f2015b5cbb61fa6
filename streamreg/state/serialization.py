"""One part of a state: a JSON header and some arrays, versioned and checksummed.

magic (4) | format (2) | CRC-32 of the rest (4) | header length (4) | header | arrays
"""

import math
import struct
import zlib
from collections.abc import Mapping, MutableMapping
from typing import Any

import msgspec
import numpy as np

from streamreg.errors import StateError

FORMAT = 3
Store = MutableMapping[str, bytes]

_MAGIC = b"srgp"
_PREFIX = struct.Struct("<4sHII")


def pack(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    shapes = [(name, array.dtype.kind, array.shape) for name, array in arrays.items()]
    text = msgspec.json.encode([header, shapes])
    body = [np.ascontiguousarray(a, f"<{a.dtype.kind}8").ravel().data for a in arrays.values()]
    checksum = zlib.crc32(text)
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    return b"".join([_PREFIX.pack(_MAGIC, FORMAT, checksum, len(text)), text, *body])


def format_of(part: bytes) -> int:
    if len(part) < _PREFIX.size or not part.startswith(_MAGIC):
        raise StateError("the state is damaged: one of its parts is not streamreg's")
    if (version := _PREFIX.unpack_from(part)[1]) > FORMAT:
        raise StateError(f"the state has format {version}, from a newer streamreg: upgrade")
    return version


def array_bytes(part: bytes) -> int:
    return len(part) - _PREFIX.size - _PREFIX.unpack_from(part)[3]


def unpack(part: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    format_of(part)
    _, _, checksum, length = _PREFIX.unpack_from(part)
    if zlib.crc32(memoryview(part)[_PREFIX.size :]) != checksum:
        raise StateError("the state is damaged: a checksum does not match")
    at = _PREFIX.size + length
    header, shapes = msgspec.json.decode(part[_PREFIX.size : at])
    arrays = {}
    for name, kind, shape in shapes:
        arrays[name] = np.frombuffer(part, f"<{kind}8", math.prod(shape), at).reshape(shape).copy()
        at += arrays[name].nbytes
    return header, arrays
