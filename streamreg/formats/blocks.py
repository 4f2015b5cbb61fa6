"""A byte stream as blocks of whole lines, in bounded memory."""

import bz2
import codecs
import gzip
import io
import lzma
import queue
import re
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Flags, kernel
from streamreg.errors import InputError, SettingsError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 4 << 20
NEWLINE = ord("\n")
# A recording spells a message of the largest size in up to six times its bytes.
_LONGEST_LINE = 8 * limits.RECORD_BYTES
_COMPRESSIONS: dict[bytes, tuple[str, Any]] = {
    rb"\x1f\x8b": ("gzip", gzip),
    rb"BZh[1-9](1AY&SY|\x17rE8P)": ("bzip2", bz2),
    rb"\xfd7zXZ\x00": ("xz", lzma),
    rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": ("zstd", zstd),
}
_UTF16 = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_PIPE_READS, _PAUSE = 64, 0.005  # that may wait in memory; seconds of quiet that end a block


class Block(NamedTuple):
    first_line: int  # counting from 1
    content: bytes  # UTF-8, with every line ending in \n

    def lines(self) -> list[bytes]:
        return self.content.split(b"\n")[:-1]


def text_of(file: io.BufferedReader, encoding: str | None) -> Iterator[bytes]:
    """The file's text as UTF-8, in chunks that end anywhere."""
    chunks = _inflated(file)
    first = next(chunks, b"")
    encoding = encoding or ("utf-16" if first.startswith(_UTF16) else None)
    return _as_utf8(chain([first], chunks), encoding) if encoding else chain([first], chunks)


def blocks(chunks: Iterable[bytes]) -> Iterator[Block]:
    """A line far past the size limit is cut short, leaving enough to reject it."""
    line, rest = 1, b""
    for chunk in _unix_lines(chunks):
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


@kernel
def _count_newlines(octets: Flags) -> int:
    count = np.int32(0)  # narrow, so that a vector instruction takes many bytes at once
    for j in range(len(octets)):
        count = np.int32(count + (octets[j] == np.uint8(NEWLINE)))
    return int(count)


def _inflated(file: io.BufferedReader) -> Iterator[bytes]:
    for magic, (name, library) in _COMPRESSIONS.items():
        if re.match(magic, file.peek(10)):
            try:
                with library.open(file) as inflating:
                    yield from iter(lambda: inflating.read(BLOCK_BYTES), b"")
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise InputError(f"the {name} file is truncated or damaged: {error}") from None
            return
    yield from iter(lambda: file.read(BLOCK_BYTES), b"") if file.seekable() else _arrived(file)


def _arrived(pipe: io.BufferedReader) -> Iterator[bytes]:
    """What has come so far: a quiet stream must not wait for a full block."""
    pieces: queue.Queue[bytes | OSError] = queue.Queue(_PIPE_READS)

    def pump() -> None:
        try:
            while piece := pipe.read1(BLOCK_BYTES // _PIPE_READS + 1):
                pieces.put(piece)
            pieces.put(b"")
        except OSError as error:
            pieces.put(error)

    threading.Thread(target=pump, daemon=True).start()
    ended = False
    while not ended:
        chunk = bytearray()
        with suppress(queue.Empty):
            while not ended and len(chunk) < BLOCK_BYTES:
                if isinstance(piece := pieces.get(timeout=_PAUSE if chunk else None), OSError):
                    raise piece
                chunk += piece
                ended = not piece
        yield bytes(chunk)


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
