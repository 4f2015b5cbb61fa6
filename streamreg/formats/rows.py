"""A table's lines as well-formed rows, so that one bad row costs that row alone.

Rows that are well formed already, quoted or not, pass untouched and unread by Python.
"""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Ints
from streamreg.data.column import NUMBER, read_text
from streamreg.formats.blocks import Lines
from streamreg.formats.header import Header
from streamreg.formats.json_records import NAME_THE_ENCODING, NOT_UTF8, TOO_LARGE
from streamreg.formats.survey import Survey

csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))

_TOTALS = (b"total", b"totals", b"grand total", b"sum")
_STRAY = "the row has a stray quote"
_TOO_MANY_FOR_CHANCE = 5  # lines of one cell that each have a row's width


class Rows(NamedTuple):
    content: bytes  # every row has the header's width, and quotes as RFC 4180 has them
    faults: dict[int, str]  # these rows are empty in `content`
    lines: Ints  # where each row began in the file
    original: bytes
    spans: Ints  # of each row in `original`

    def source(self, row: int) -> bytes:
        return self.original[self.spans[row, 0] : self.spans[row, 1]]


class _Unfinished(Exception):
    """Only the next block can tell where the row ends, or whether it is the last."""


def mend(blocks: Iterable[Lines], header: Header) -> Iterator[Rows]:
    carried = None
    for block in blocks:
        if carried:
            block = Lines.of(carried.first_line, carried.content + block.content)
        rows, carried = _mend_block(block, header, last=False)
        yield rows
    if carried:
        yield _mend_block(carried, header, last=True)[0]


def _totals_line(content: bytes, spans: Ints, header: Header) -> int | None:
    """The last line that holds anything, if it looks like a spreadsheet's totals."""
    blank = f'{header.delimiter}" \t'.encode()
    for line in reversed(range(len(spans))):
        if text := content[spans[line, 0] : spans[line, 1]].strip(blank):
            first = text.partition(header.delimiter.encode())[0]
            return line if first.strip(b'": ').lower() in _TOTALS else None
    return None


def _mend_block(block: Lines, header: Header, last: bool) -> tuple[Rows, Lines | None]:
    content, spans, survey = block.content, block.spans, Survey(block, header)
    begins_row, totals = survey.begins_row, _totals_line(content, spans, header)
    pieces, faults, copied, carried = [], {}, 0, None
    line, units = 0, 0 if header.has_units and block.first_line == header.end + 1 else None
    while True:
        stop = len(spans) if totals is None or line > totals else totals
        # A first cell is quoted if it begins with x, or polars may take `x^2` for zlib.
        if line == units or (not line and content.startswith(b"x")):
            stop = 0
        if (line := survey.next_suspect(line, stop)) == len(spans):
            break
        start = spans[line, 0]
        try:
            if line == totals and not last:
                raise _Unfinished
            cells, count, fault = _read_row(content, spans[line:], header, last)
            if line == totals:
                cells, fault = [], "the last row holds totals"
            elif line == units:
                cells, fault = [], "the row under the header holds units"
        except _Unfinished:
            begins_row[line:] = False
            carried, content = Lines.of(block.first_line + line, content[start:]), content[:start]
            break
        if fault:
            faults[line] = fault
        begins_row[line + 1 : line + count] = False
        pieces += [content[copied:start], _written(cells, header)]
        copied, line = spans[line + count - 1, 1], line + count
    firsts = np.flatnonzero(begins_row)
    if len(firsts) < len(spans):
        starts = np.append(spans[firsts, 0], len(content))
        spans = np.column_stack([starts[:-1], starts[1:] - 1])
    by_row = {int(np.searchsorted(firsts, line)): fault for line, fault in faults.items()}
    mended = b"".join([*pieces, memoryview(content)[copied:]]) if pieces else content
    return Rows(mended, by_row, block.first_line + firsts, content, spans), carried


def _read_row(
    content: bytes, spans: Ints, header: Header, last: bool
) -> tuple[list[str], int, str | None]:
    """Its cells, its number of lines, and its fault. A faulty row is only its first line."""

    def lines() -> Iterator[str]:
        for start, end in spans:
            if end - spans[0, 0] > limits.RECORD_BYTES:
                raise OverflowError
            yield content[start : end + 1].decode()
        if not last:
            raise _Unfinished

    width = len(header.names)
    reader = header.reader(lines(), strict=True)
    try:
        cells = next(reader)
    except (csv.Error, UnicodeDecodeError, OverflowError) as error:
        faults = {UnicodeDecodeError: NOT_UTF8 + NAME_THE_ENCODING, OverflowError: TOO_LARGE}
        return [], 1, _STRAY if reader.line_num else faults.get(type(error), _STRAY)
    whole = content[spans[0, 0] : spans[reader.line_num - 1, 1]]
    if reader.line_num > 1 and _are_rows(whole.decode(), header):
        return [], 1, _STRAY
    if "".join(cells[width:]).strip() or (len(cells) < width and "".join(cells).strip()):
        return [], 1, f"the row has {len(cells)} cells, and the header has {width}"
    return cells[:width], reader.line_num, None


def _are_rows(text: str, header: Header) -> bool:
    """Whether these lines are rows that two stray quotes enclose, and not one long cell."""
    lines = [line.split(header.delimiter) for line in text.split("\n") if line]
    rows = [cells for cells in lines if len(cells) == len(header.names)]
    if 2 * len(rows) <= len(lines):
        return False
    return len(rows) >= _TOO_MANY_FOR_CHANCE or any(
        all(read_text(cell)[0] == NUMBER for cell in column) for column in zip(*rows, strict=True)
    )


def _written(cells: list[str], header: Header) -> bytes:
    padded, quote = cells + [""] * (len(header.names) - len(cells)), header.quote
    quoted = [quote + cell.replace(quote, 2 * quote) + quote for cell in padded]
    return header.delimiter.join(quoted).encode()
