"""Named values of any size on a topic: compressed, checksummed and cut to fit messages.

A chunk's key is `NAME#INDEX`. Its value is the format, the number of chunks and the CRC-32 of
the whole compressed value, then its share of that value. A value's chunks are written in order, so
compaction always leaves the latest value whole, whatever it leaves of older ones.
"""

import struct
import zlib

from streamreg.brokers.protocol import MESSAGE_BYTES
from streamreg.errors import StateError
from streamreg.formats.blocks import zstd
from streamreg.message import Message, Outgoing, Partition

FORMAT = 3  # a value may span commits. Format 1 has zlib, a tenth as fast on weights as zstd
_HEADER = struct.Struct(">2sHII")
_MAGIC, _ZSTD_MAGIC = b"SR", b"\x28\xb5\x2f\xfd"


def value_bytes(room: int) -> int:
    """Of a message's `room`, what is left beside its key and any header."""
    return room - min(10_000, room // 8)


def split(
    partition: Partition, name: str, value: bytes, room: int = MESSAGE_BYTES
) -> list[Outgoing]:
    packed, size = zstd.compress(value, 1), value_bytes(room)
    starts = range(0, len(packed), size)
    header = _HEADER.pack(_MAGIC, FORMAT, len(starts), zlib.crc32(packed))
    return [
        _chunk(partition, name, index, header + packed[start : start + size])
        for index, start in enumerate(starts)
    ]


def is_chunk(value: bytes) -> bool:
    return len(value) >= _HEADER.size and value.startswith(_MAGIC)


def decompress(packed: bytes) -> bytes:
    """The value that `Assembler.add` returned still compressed."""
    return (zstd if packed.startswith(_ZSTD_MAGIC) else zlib).decompress(packed)


class ChunkWriter:
    """Writes values to a compacted partition, with a tombstone for each chunk that goes stale."""

    def __init__(self, partition: Partition, room: int = MESSAGE_BYTES) -> None:
        self._partition, self._room = partition, room
        self._long: dict[str, int] = {}  # chunks of each value that has several

    def track(self, name: str, chunks: int) -> None:
        """Record how many chunks the latest value of `name` has."""
        if chunks > 1:
            self._long[name] = chunks
        else:
            self._long.pop(name, None)

    def write(self, name: str, value: bytes) -> list[Outgoing]:
        chunks = split(self._partition, name, value, self._room)
        return chunks + self._trim(name, len(chunks))

    def erase(self, name: str) -> list[Outgoing]:
        return self._trim(name, 0)

    def _trim(self, name: str, chunks: int) -> list[Outgoing]:
        stale = range(chunks, self._long.get(name, 1))
        self.track(name, chunks)
        return [_chunk(self._partition, name, index, None) for index in stale]


class ChunkAssembler:
    """Puts the values of one partition together again."""

    def __init__(self) -> None:
        self._partial: dict[str, tuple[bytes, list[bytes]]] = {}

    @property
    def broken(self) -> list[str]:
        """Names whose latest value, as far as has been read, is incomplete or corrupt."""
        return sorted(self._partial)

    def chunks_of(self, broken: str) -> int:
        """How many its value would have if it were whole."""
        return _HEADER.unpack(self._partial[broken][0])[2]

    def add(self, message: Message) -> tuple[str, bytes | None, int] | None:
        """A name, its compressed value (None if erased) and its chunks, once the value is whole."""
        name, _, index = (message.key or b"").decode(errors="replace").rpartition("#")
        if message.value is None:
            if index != "0":
                return None
            self._partial.pop(name, None)
            return name, None, 0
        header = message.value[: _HEADER.size]
        count, checksum = _read_header(header, message)
        known, pieces = self._partial.get(name, (header, []))
        if index == "0" or known != header:
            pieces = []
        pieces.append(message.value[_HEADER.size :])
        if len(pieces) == count and zlib.crc32(packed := b"".join(pieces)) == checksum:
            self._partial.pop(name, None)
            return name, packed, count
        self._partial[name] = header, pieces
        return None


def _chunk(partition: Partition, name: str, index: int, value: bytes | None) -> Outgoing:
    return Outgoing(partition.topic, value, f"{name}#{index}".encode(), partition.number)


def _read_header(header: bytes, message: Message) -> tuple[int, int]:
    if not is_chunk(header):
        raise StateError(
            f"offset {message.offset} of {message.topic} was not written by streamreg:"
            " use another --name"
        )
    _, version, count, checksum = _HEADER.unpack(header)
    if version > FORMAT:
        raise StateError(
            f"{message.topic} has format {version}, and this release reads up to {FORMAT}:"
            " upgrade streamreg"
        )
    return count, checksum
