"""A table's lines as well-formed rows, so that one bad row costs that row alone.

Lines with no quotes and the right number of delimiters pass untouched, and unread by Python.
"""

import csv
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamreg import limits
from streamreg.compiled import Ints
from streamreg.formats.blocks import Block
from streamreg.formats.header import Header
from streamreg.formats.json_records import NOT_UTF8, TOO_LARGE
from streamreg.formats.survey import survey

csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))

_TOTALS = (b"total", b"totals", b"grand total", b"sum")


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


def mend(blocks: Iterable[Block], header: Header) -> Iterator[Rows]:
    carried = Block(0, b"")
    for block in blocks:
        if carried.content:
            block = Block(carried.first_line, carried.content + block.content)
        rows, carried = _mend_block(block, header, last=False)
        yield rows
    if carried.content:
        yield _mend_block(carried, header, last=True)[0]


def _totals_line(content: bytes, spans: Ints, header: Header) -> int | None:
    """The last line that holds anything, if it looks like a spreadsheet's totals."""
    blank = f'{header.delimiter}" \t'.encode()
    for line in reversed(range(len(spans))):
        if text := content[spans[line, 0] : spans[line, 1]].strip(blank):
            first = text.partition(header.delimiter.encode())[0]
            return line if first.strip(b'": ').lower() in _TOTALS else None
    return None


def _mend_block(block: Block, header: Header, last: bool) -> tuple[Rows, Block]:
    content = block.content
    ends, suspects = survey(content, header)
    spans = np.column_stack([np.concatenate([[0], ends + 1])[:-1], ends])
    begins_row = np.ones(len(ends), bool)
    pieces, faults, copied, carried = [], {}, 0, Block(0, b"")
    lengths = ends - spans[:, 0]
    suspects |= (lengths > limits.RECORD_BYTES) | (lengths == 0)
    if (totals := _totals_line(content, spans, header)) is not None:
        suspects[totals] = True
    for line in np.flatnonzero(suspects).tolist():
        if not begins_row[line]:
            continue
        start = spans[line, 0]
        try:
            if line == totals and not last:
                raise _Unfinished
            cells, count, fault = _read_row(content, spans[line:], header, last)
            if line == totals:
                cells, fault = [], "the last row holds totals"
        except _Unfinished:
            begins_row[line:] = False
            carried, content = Block(block.first_line + line, content[start:]), content[:start]
            break
        if fault:
            faults[line] = fault
        begins_row[line + 1 : line + count] = False
        spans[line, 1] = ends[line + count - 1]
        pieces += [content[copied:start], _written(cells, header)]
        copied = spans[line, 1]
    if not pieces and not carried.content:
        return Rows(content, {}, block.first_line + np.arange(len(ends)), content, spans), carried
    row_of = np.cumsum(begins_row) - 1
    by_row = {int(row_of[line]): fault for line, fault in faults.items()}
    lines = block.first_line + np.flatnonzero(begins_row)
    mended = b"".join([*pieces, memoryview(content)[copied:]])
    return Rows(mended, by_row, lines, content, spans[begins_row]), carried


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
    reader = csv.reader(
        lines(),
        delimiter=header.delimiter,
        quotechar=header.quote,
        skipinitialspace=True,
        strict=True,
    )
    try:
        cells = next(reader)
    except (csv.Error, UnicodeDecodeError, OverflowError) as error:
        fault = {UnicodeDecodeError: NOT_UTF8, OverflowError: TOO_LARGE}.get(type(error))
        return [], 1, fault if fault and not reader.line_num else "the row has a stray quote"
    if "".join(cells[width:]).strip() or (len(cells) < width and "".join(cells).strip()):
        return [], 1, f"the row has {len(cells)} cells, and the header has {width}"
    return cells[:width], reader.line_num, None


def _written(cells: list[str], header: Header) -> bytes:
    padded = cells + [""] * (len(header.names) - len(cells))
    quoted = f'"{header.delimiter}"'.join([cell.replace('"', '""') for cell in padded])
    return f'"{quoted}"'.encode()
