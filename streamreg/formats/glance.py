"""Short stretches from all over an input, which show its order at a small part of the cost."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np

from streamreg import limits
from streamreg.compiled import Ints
from streamreg.formats import blocks
from streamreg.formats.tables import HEAD_LINES

ROWS = 128  # of a stretch, roughly
_STRETCHES, _STRETCHES_A_CHUNK = 64, 32
_LINE = re.compile(rb"[^\r\n]*[\r\n]+")


def stretches(size: int, length: int = ROWS, count: int = _STRETCHES) -> Ints:
    """Which pieces of this length to read: at random, since a stride may be in step with a key."""
    pieces = -(-size // length)
    return np.sort(np.random.default_rng(0).choice(pieces, min(pieces, count), replace=False))


def at_file(file: io.BufferedReader, encoding: str | None) -> Iterator[bytes]:
    """As `blocks.text_of` has it. Plain text is not read but where it is looked at."""
    if not blocks.is_plain(file, encoding):
        yield from at_text(blocks.text_of(file, encoding))
        return
    head, length = _head(file.read(limits.RECORD_BYTES))
    yield head
    yield from _lines(file, len(head), length, _STRETCHES)


def at_text(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The start, which shows how a table is written, and then whole lines."""
    first, chunks = b"", iter(chunks)
    for chunk in chunks:
        if len(first := first + chunk) >= limits.RECORD_BYTES:
            break
    head, length = _head(first[: limits.RECORD_BYTES])
    yield head
    for chunk in chain([first[len(head) :]], chunks):
        yield from _lines(io.BytesIO(chunk), 0, length, _STRETCHES_A_CHUNK)


def _head(text: bytes) -> tuple[bytes, int]:
    """The first lines, and the bytes of a stretch of such lines."""
    end = 0
    for _ in range(HEAD_LINES):
        if line := _LINE.match(text, end):
            end = line.end()
    return text[: end or None], max(end * ROWS // HEAD_LINES, ROWS)


def _lines(file: IO[bytes], start: int, length: int, count: int) -> Iterator[bytes]:
    """As one chunk, since each chunk is parsed apart. The lines that a stretch cuts are dropped."""
    found = []
    for piece in stretches(file.seek(0, io.SEEK_END) - start, length, count).tolist():
        file.seek(start + piece * length)
        found += file.read(length).splitlines(keepends=True)[1:-1]
    yield b"".join(found)
