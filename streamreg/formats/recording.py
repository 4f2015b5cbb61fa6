"""A recording: JSON Lines, with a header and then each message, byte for byte.

A schema has a line of its own, before the first message that needs it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import msgspec

from streamreg.errors import InputError
from streamreg.formats.blocks import Lines
from streamreg.formats.framing import Schemas, WriterSchema
from streamreg.message import Message

FORMAT = 2
MARK = b'{"streamreg_recording":'
_SCHEMAS_MARK = b'{"schemas":'

_T = TypeVar("_T")


class _Header(msgspec.Struct):
    streamreg_recording: int
    topics: list[str] = []
    labels: list[str] = []


class _Schemas(msgspec.Struct):
    schemas: dict[str, WriterSchema]


class _Binary(msgspec.Struct):
    base64: bytes


class _Line(msgspec.Struct, omit_defaults=True):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: str | _Binary | None
    value: str | _Binary | None
    headers: list[tuple[str, str | _Binary | None]] = []

    def message(self) -> Message:
        place = self.topic, self.partition, self.offset, self.timestamp
        headers = tuple((name, _bytes(value)) for name, value in self.headers)
        return Message(*place, _bytes(self.key), _bytes(self.value), headers)


def header_line(topics: Sequence[str], labels: Sequence[str]) -> bytes:
    return msgspec.json.encode(_Header(FORMAT, list(topics), list(labels))) + b"\n"


def schema_line(schemas: Schemas) -> bytes:
    return msgspec.json.encode(_Schemas(dict(schemas))) + b"\n" if schemas else b""


def message_lines(messages: Iterable[Message]) -> bytes:
    lines = [
        _Line(*m[:4], _spelt(m.key), _spelt(m.value), [(n, _spelt(v)) for n, v in m.headers])
        for m in messages
    ]
    return msgspec.json.Encoder().encode_lines(lines)


def label_topics(start: bytes) -> list[str]:
    """Also refuses a format that this release cannot read."""
    header = _decoded(start.partition(b"\n")[0], _Header, 1)
    if header.streamreg_recording > FORMAT:
        raise InputError(
            f"the recording has format {header.streamreg_recording}, from a newer streamreg"
        )
    return header.labels


def messages(blocks: Iterable[Lines]) -> Iterator[tuple[list[Message], Schemas]]:
    """Runs of messages, each with all the schemas so far."""
    schemas: dict[str, WriterSchema] = {}
    for block in blocks:
        numbered = enumerate(block.lines(), block.first_line)
        lines = [(n, text) for n, text in numbered if n > 1 and text.strip()]
        for are_schemas, run in groupby(lines, lambda line: line[1].startswith(_SCHEMAS_MARK)):
            if are_schemas:
                for n, text in run:
                    schemas = schemas | _decoded(text, _Schemas, n).schemas
            else:
                yield [_decoded(text, _Line, n).message() for n, text in run], schemas


def _decoded(text: bytes, kind: type[_T], line: int) -> _T:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"line {line} of the recording is damaged: {error}") from None


def _spelt(content: bytes | None) -> str | _Binary | None:
    try:
        return None if content is None else content.decode()
    except UnicodeDecodeError as error:
        return _Binary(error.object)


def _bytes(spelt: str | _Binary | None) -> bytes | None:
    if isinstance(spelt, _Binary):
        return spelt.base64
    return None if spelt is None else spelt.encode()
