"""One quick pass over a block of a table: where its lines end, and which need a closer look."""

from typing import Any

import numpy as np
from numba.core import types

from streamreg.compiled import Bools, Flags, Ints, lean_kernel
from streamreg.formats.blocks import NEWLINE, count_lines
from streamreg.formats.header import Header

_QUOTE = ord('"')
_memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


def survey(content: bytes, header: Header) -> tuple[Ints, Bools]:
    """Each line's end, and whether it has a quote, a wrong number of cells or bad UTF-8."""
    octets, ends = np.frombuffer(content, np.uint8), np.empty(count_lines(content), np.int64)
    suspects, beyond_ascii = np.empty(len(ends), bool), np.empty(len(ends), bool)
    marks = ord(header.delimiter), ord(header.quote), len(header.names) - 1
    _survey(octets, octets.ctypes.data, *marks, ends, suspects, beyond_ascii)
    try:
        if beyond_ascii.any():
            content.decode()
    except UnicodeDecodeError:
        suspects |= beyond_ascii
    return ends, suspects


@lean_kernel
def _survey(
    octets: Flags,
    address: int,
    delimiter: int,
    quote: int,
    delimiters: int,
    ends: Ints,
    suspects: Bools,
    beyond_ascii: Bools,
) -> None:
    start = 0
    for line in range(len(ends)):
        ends[line] = _memchr(address + start, NEWLINE, len(octets) - start) - address
        text = octets[start : ends[line]]
        # Narrow types, so that a vector instruction takes many bytes at once.
        found, quoted, bits = np.int32(0), False, np.uint8(0)
        for j in range(len(text)):
            found = np.int32(found + (text[j] == np.uint8(delimiter)))
            quoted |= (text[j] == np.uint8(quote)) | (text[j] == np.uint8(_QUOTE))
            bits |= text[j]
        suspects[line], beyond_ascii[line] = quoted or found != delimiters, bits > 127
        start = ends[line] + 1
