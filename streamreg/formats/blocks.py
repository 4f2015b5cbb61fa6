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
from numba.core import types

from streamreg import limits
from streamreg.compiled import Ints, kernel
from streamreg.errors import InputError, SettingsError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 8 << 20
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

memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


class Lines(NamedTuple):
    first_line: int  # counting from 1
    content: bytes  # UTF-8, with every line ending in \n
    spans: Ints  # each line's start and end

    @classmethod
    def of(cls, first_line: int, content: bytes) -> "Lines":
        ends = _places(content, NEWLINE)
        return cls(first_line, content, np.column_stack([np.append(0, ends + 1)[:-1], ends]))

    def lines(self) -> list[bytes]:
        return self.content.split(b"\n")[:-1]


def text_of(file: io.BufferedReader, encoding: str | None) -> Iterator[bytes]:
    """The file's text as UTF-8, in chunks that end anywhere."""
    chunks = _inflated(file)
    first = next(chunks, b"")
    encoding = encoding or ("utf-16" if first.startswith(_UTF16) else None)
    return _as_utf8(chain([first], chunks), encoding) if encoding else chain([first], chunks)


def is_plain(file: io.BufferedReader, encoding: str | None) -> bool:
    """Whether the file's bytes are its text."""
    start = file.peek(10)
    return not (encoding or start.startswith(_UTF16) or re.match(b"|".join(_COMPRESSIONS), start))


def blocks(chunks: Iterable[bytes]) -> Iterator[Lines]:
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
        whole = chunk if end == len(chunk) else memoryview(chunk)[:end]  # either way, no copy
        content, rest = rest + whole, chunk[end:]
        block = Lines.of(line, content.removeprefix(codecs.BOM_UTF8) if line == 1 else content)
        line += len(block.spans)
        yield block
    if rest:
        yield Lines.of(line, rest.removeprefix(codecs.BOM_UTF8) + b"\n")


def _places(content: bytes, byte: int) -> Ints:
    """Where the byte stands. Several times faster than NumPy's way, and free of the GIL."""
    address, size = np.frombuffer(content, np.uint8).ctypes.data, len(content)
    places = np.empty(size // 16, np.int64)
    while (count := _find(address, size, byte, places)) > len(places):
        places = np.empty(count, np.int64)
    return places[:count]


@kernel
def _find(address: int, size: int, byte: int, places: Ints) -> int:
    """The count of all places, of which as many are noted as fit."""
    count, at = 0, memchr(address, byte, size)
    while at:
        if count < len(places):
            places[count] = at - address
        count, at = count + 1, memchr(at + 1, byte, address + size - at - 1)
    return count


def _inflated(file: io.BufferedReader) -> Iterator[bytes]:
    for magic, (name, library) in _COMPRESSIONS.items():
        if re.match(magic, file.peek(10)):
            try:
                with library.open(file) as inflating:
                    yield from iter(lambda: inflating.read(BLOCK_BYTES), b"")
            except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise InputError(f"the {name} file is truncated or damaged: {error}") from None
            return
    yield from iter(lambda: _to_line_end(file), b"") if file.seekable() else _arrived(file)


def _to_line_end(file: io.BufferedReader) -> bytes:
    """A chunk that ends with a line is a block as it is, and need not be copied."""
    start = file.tell()
    file.seek(start + BLOCK_BYTES)
    more = len(file.readline(BLOCK_BYTES))
    file.seek(start)
    return file.read(BLOCK_BYTES + more)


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
        yield _without_returns(rest) if b"\r" in rest else rest


def _without_returns(text: bytes) -> bytes:
    following = np.frombuffer(text, np.uint8).take(_places(text, ord("\r")) + 1, mode="clip")
    if (following == NEWLINE).all():  # as Windows writes, and one byte is the quickest to drop
        return text.replace(b"\r", b"")
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
