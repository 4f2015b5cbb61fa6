"""One quick pass over a block of a table: where its rows end, and how far polars can be trusted.

Polars pads a short row and lets a stray quote swallow lines, both without a word.
"""

from typing import Any

import numpy as np
from numba.core import types

from streamreg import limits
from streamreg.compiled import Bools, Flags, Ints, inlined, kernel
from streamreg.formats.blocks import NEWLINE, count_lines

_memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


def line_spans(content: bytes) -> Ints:
    """Each line's start and end."""
    octets, spans = np.frombuffer(content, np.uint8), np.empty((count_lines(content), 2), np.int64)
    _find_lines(octets.ctypes.data, len(octets), spans)
    return spans


@kernel
def _find_lines(address: int, size: int, spans: Ints) -> None:
    start = 0
    for line in range(len(spans)):
        end = _memchr(address + start, NEWLINE, size - start) - address
        spans[line, 0], spans[line, 1], start = start, end, end + 1


@kernel
def next_suspect(
    octets: Flags,
    spans: Ints,
    line: int,
    stop: int,
    delimiter: int,
    quote: int,
    width: int,
    highest: int,
    begins_row: Bools,
) -> int:
    """Pass over rows as RFC 4180 has them, of `width` cells and with no byte above `highest`.

    A row of several lines is suspect if most of those could be rows themselves.
    """
    while line < stop:
        last, cells, is_open, like_rows, filled = line, 1, False, 0, 0
        while True:
            text = octets[spans[last, 0] : spans[last, 1]]
            # Narrow types, so that a vector instruction takes many bytes at once.
            found, quoted, bits = np.int32(0), False, np.uint8(0)
            for j in range(len(text)):
                found = np.int32(found + (text[j] == np.uint8(delimiter)))
                quoted |= text[j] == np.uint8(quote)
                bits |= text[j]
            like_rows, filled = like_rows + (found == width - 1), filled + (len(text) > 0)
            delimiters = 0 if is_open else int(found)
            if quoted:
                delimiters, is_open = _outside_quotes(text, delimiter, quote, is_open)
            size = spans[last, 1] - spans[line, 0]
            if delimiters < 0 or bits > highest or not 0 < size <= limits.RECORD_BYTES:
                return line
            cells += delimiters
            if not is_open:
                break
            last += 1
            if last == stop or cells > width:
                return line
        if cells != width or (last > line and 2 * like_rows > filled):
            return line
        for joined in range(line + 1, last + 1):
            begins_row[joined] = False
        line = last + 1
    return line


@inlined
def _outside_quotes(text: Flags, delimiter: int, quote: int, is_open: bool) -> tuple[int, bool]:
    """The line's delimiters, or -1 if a quote is out of place, and whether a cell is left open."""
    found = 0
    for j in range(len(text)):
        if text[j] == quote:
            beside = j + 1 if is_open else j - 1
            if 0 <= beside < len(text) and text[beside] != delimiter and text[beside] != quote:
                return -1, False
            is_open = not is_open
        elif text[j] == delimiter and not is_open:
            found += 1
    return found, is_open
