"""A recording: JSON Lines, with a header and then each message, byte for byte."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from streamreg.errors import InputError
from streamreg.formats.blocks import Block
from streamreg.message import Message

FORMAT = 1
MARK = b'{"streamreg_recording":'

_T = TypeVar("_T")


class _Header(msgspec.Struct):
    streamreg_recording: int
    topics: list[str] = []
    labels: list[str] = []


class _Binary(msgspec.Struct):
    base64: bytes


class _Line(msgspec.Struct):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: str | _Binary | None
    value: str | _Binary | None


def header_line(topics: Sequence[str], labels: Sequence[str]) -> bytes:
    return msgspec.json.encode(_Header(FORMAT, list(topics), list(labels))) + b"\n"


def message_lines(messages: Iterable[Message]) -> bytes:
    lines = [_Line(*m[:4], _spelt(m.key), _spelt(m.value)) for m in messages]
    return msgspec.json.Encoder().encode_lines(lines)


def label_topics(start: bytes) -> list[str]:
    """Also refuses a format that this release cannot read."""
    header = _decoded(start.partition(b"\n")[0], _Header, 1)
    if header.streamreg_recording > FORMAT:
        raise InputError(
            f"the recording has format {header.streamreg_recording}, from a newer streamreg"
        )
    return header.labels


def messages(blocks: Iterable[Block]) -> Iterator[list[Message]]:
    for block in blocks:
        numbered = enumerate(block.lines(), block.first_line)
        lines = [_decoded(text, _Line, n) for n, text in numbered if n > 1 and text.strip()]
        yield [
            Message(m.topic, m.partition, m.offset, m.timestamp, _bytes(m.key), _bytes(m.value))
            for m in lines
        ]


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
