"""One quick pass over a block of a table: where its rows end, and how far polars can be trusted.

Polars pads a short row and lets a stray quote swallow lines, both without a word.
"""

import numpy as np

from streamreg import limits
from streamreg.compiled import Bools, Flags, Ints, inlined, kernel, vectorised
from streamreg.formats.blocks import Lines, memchr
from streamreg.formats.header import Header

_LINE = np.dtype([("delimiters", "i4"), ("quoted", "?"), ("wide", "?"), ("sound", "?")], align=True)


class Survey:
    def __init__(self, block: Lines, header: Header) -> None:
        octets, spans = np.frombuffer(block.content, np.uint8), block.spans
        form, width = (ord(header.delimiter), ord(header.quote)), len(header.names)
        lines, sizes = np.empty(len(spans), _LINE), spans[:, 1] - spans[:, 0]
        _tally(octets, spans, *form, lines)
        lines["sound"] = ~lines["wide"] | (lines["wide"].any() and _is_utf8(block.content))
        fits = (lines["delimiters"] == width - 1) & (sizes > 0) & (sizes <= limits.RECORD_BYTES)
        self.begins_row = np.ones(len(spans), bool)
        self._is_plain = (fits & lines["sound"] & ~lines["quoted"]).all()
        self._found = octets, spans, lines, *form, width, self.begins_row

    def next_suspect(self, line: int, stop: int) -> int:
        """Pass over rows as RFC 4180 has them, in UTF-8 and of the header's width.

        A row of several lines is suspect if most of those could be rows themselves.
        """
        # Most tables are plain throughout, and never have the larger kernel compiled.
        return stop if self._is_plain else _next_suspect(line, stop, *self._found)


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


@vectorised
def _tally(octets: Flags, spans: Ints, delimiter: int, quote: int, lines: np.ndarray) -> None:
    for line in range(len(spans)):
        # Narrow types, so that a vector instruction takes many bytes at once.
        found, quoted, bits = np.int32(0), False, np.uint8(0)
        for j in range(np.uint64(spans[line, 0]), np.uint64(spans[line, 1])):
            found = np.int32(found + (octets[j] == np.uint8(delimiter)))
            quoted |= octets[j] == np.uint8(quote)
            bits |= octets[j]
        lines[line].delimiters, lines[line].quoted, lines[line].wide = found, quoted, bits > 127


@kernel
def _next_suspect(
    line: int,
    stop: int,
    octets: Flags,
    spans: Ints,
    lines: np.ndarray,
    delimiter: int,
    quote: int,
    width: int,
    begins_row: Bools,
) -> int:
    while line < stop:
        last, cells, is_open, like_rows, filled = line, 1, False, 0, 0
        while True:
            text, found = octets[spans[last, 0] : spans[last, 1]], lines[last].delimiters
            like_rows, filled = like_rows + (found == width - 1), filled + (len(text) > 0)
            enclosed = 0
            if is_open or lines[last].quoted:
                enclosed, is_open = _inside_quotes(text, delimiter, quote, is_open)
            size = spans[last, 1] - spans[line, 0]
            if enclosed < 0 or not lines[last].sound or not 0 < size <= limits.RECORD_BYTES:
                return line
            cells += found - enclosed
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
def _inside_quotes(text: Flags, delimiter: int, quote: int, is_open: bool) -> tuple[int, bool]:
    """The quoted delimiters, or -1 if a quote is out of place, and whether a cell is left open."""
    found, j, address = 0, 0, np.intp(text.ctypes.data)
    while j < len(text):
        if text[j] == quote:
            beside = j + 1 if is_open else j - 1
            if 0 <= beside < len(text) and text[beside] != delimiter and text[beside] != quote:
                return -1, False
            is_open, j = not is_open, j + 1
        elif is_open:
            found, j = found + (text[j] == delimiter), j + 1
        else:
            at = memchr(address + j, quote, len(text) - j)
            j = at - address if at else len(text)
    return found, is_open
