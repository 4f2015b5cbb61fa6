"""A byte stream as blocks of whole lines, in bounded memory."""

import codecs
import gzip
import io
import select
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Flags, lean_kernel
from streamreg.errors import InputError, SettingsError

BLOCK_BYTES = 4 << 20
NEWLINE = ord("\n")
# A recording spells a message of the largest size in up to six times its bytes.
_LONGEST_LINE = 8 * limits.RECORD_BYTES
_GZIP = b"\x1f\x8b"


class Block(NamedTuple):
    first_line: int  # counting from 1
    content: bytes  # UTF-8, with every line ending in \n

    def lines(self) -> list[bytes]:
        return self.content.split(b"\n")[:-1]


def blocks(file: io.BufferedReader, encoding: str | None) -> Iterator[Block]:
    """A line far past the size limit is cut short, leaving enough to reject it."""
    chunks = _inflated(file) if file.peek(2).startswith(_GZIP) else _available(file)
    line, rest = 1, b""
    for chunk in _unix_lines(_as_utf8(chunks, encoding) if encoding else chunks):
        end = chunk.rfind(b"\n") + 1
        if len(rest) >= _LONGEST_LINE:
            skipped = chunk.find(b"\n") if end else len(chunk)
            chunk, end = chunk[skipped:], max(end - skipped, 0)
        if not end:
            rest = (rest + chunk)[:_LONGEST_LINE]
            continue
        content, rest = rest + memoryview(chunk)[:end], chunk[end:]
        yield Block(line, content.removeprefix(codecs.BOM_UTF8) if line == 1 else content)
        line += count_lines(content)
    if rest:
        yield Block(line, rest.removeprefix(codecs.BOM_UTF8) + b"\n")


def count_lines(content: bytes) -> int:
    """Several times faster than `bytes.count`, and free of the GIL."""
    return _count_newlines(np.frombuffer(content, np.uint8))


@lean_kernel
def _count_newlines(octets: Flags) -> int:
    count = np.int32(0)  # narrow, so that a vector instruction takes many bytes at once
    for j in range(len(octets)):
        count = np.int32(count + (octets[j] == np.uint8(NEWLINE)))
    return int(count)


def _available(file: io.BufferedReader) -> Iterator[bytes]:
    """From a pipe, what has arrived: a quiet stream must not wait for a full block."""
    while chunk := file.read1(BLOCK_BYTES):
        pieces, size = [chunk], len(chunk)
        while size < BLOCK_BYTES and select.select([file], [], [], 0.005)[0] and pieces[-1]:
            pieces.append(file.read1(BLOCK_BYTES - size))
            size += len(pieces[-1])
        yield b"".join(pieces)


def _inflated(file: io.BufferedReader) -> Iterator[bytes]:
    try:
        with gzip.open(file) as inflating:
            while chunk := inflating.read(BLOCK_BYTES):
                yield chunk
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"the gzip file is truncated or damaged: {error}") from None


def _as_utf8(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    try:
        yield from codecs.iterencode(codecs.iterdecode(chunks, encoding), "utf-8")
    except LookupError:
        raise SettingsError(f"no --encoding {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(f"the input is not {encoding}: {error}") from None


def _unix_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    after_return = False
    for chunk in chunks:
        rest = chunk.removeprefix(b"\n") if after_return else chunk
        after_return = chunk.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in rest else rest
