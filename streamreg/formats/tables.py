"""Delimited text, as people save it, to batches."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import numpy as np
import polars as pl

from streamreg import limits
from streamreg.data.batch import Batch
from streamreg.data.column import ABSENT, Column
from streamreg.features.fields import covers
from streamreg.formats import decimals, header, rows
from streamreg.formats.blocks import Block
from streamreg.formats.header import Expected, Header

HEAD_LINES = 200  # that decide the header, the delimiter and the decimal mark
_VERBATIM = "verbatim"  # in place of a decimal mark


def read(blocks: Iterator[Block], expected: Expected, decimal: str | None) -> Iterator[Batch]:
    """Raises at once if the header does not suit; the rows are read as they are asked for."""
    start = b""
    for block in blocks:
        start += block.content
        if start.count(b"\n") >= HEAD_LINES or len(start) >= limits.RECORD_BYTES:
            break
    head = start[: limits.RECORD_BYTES].split(b"\n", HEAD_LINES)[:-1]
    lines = [line.decode(errors="replace") + "\n" for line in head]
    found = header.find(lines, expected)
    sample = csv.reader(lines[found.end :], delimiter=found.delimiter, quotechar=found.quote)
    numeric = [expected.wanted(n) and not covers(expected.verbatim, n) for n in found.names]
    whole = [
        [cell if is_numeric else "" for cell, is_numeric in zip(row, numeric, strict=True)]
        for row in sample
        if len(row) == len(found.names)
    ]
    shown = (
        [decimal] * len(numeric) if decimal else decimals.marks(whole, found.names, found.delimiter)
    )
    marks = [
        mark if is_numeric else _VERBATIM for mark, is_numeric in zip(shown, numeric, strict=True)
    ]
    body = chain([Block.of(found.end + 1, start.split(b"\n", found.end)[-1])], blocks)
    read = [c for c, name in enumerate(found.names) if name and expected.wanted(name)]
    unread = header.unread(found.names, expected)
    filled = (mended for mended in rows.mend(body, found) if len(mended.lines))
    return (_batch(mended, found, {c: marks[c] for c in read}, unread) for mended in filled)


def _batch(
    mended: rows.Rows, found: Header, marks: Mapping[int, str | None], unread: Sequence[str]
) -> Batch:
    """`marks` has the columns to read."""
    texts = pl.read_csv(
        mended.content,
        has_header=False,
        separator=found.delimiter,
        quote_char=found.quote,
        columns=list(marks) or [0],
        schema={str(c): pl.String for c in range(len(found.names))},
    )
    parsed = texts.cast(pl.Float64, strict=False)
    columns = dict.fromkeys(unread, Batch(texts.height, {}).column("")) | {
        found.names[c]: _column(texts[str(c)], parsed[str(c)], mark) for c, mark in marks.items()
    }
    blank = np.ones(texts.height, bool)
    blank[list(mended.faults)] = False
    for column in columns.values():
        blank &= column.marks == ABSENT
    if len(marks) < sum(map(bool, found.names)):  # the columns that were not read may be filled
        empty = f"{found.delimiter}{found.quote} \t".encode()
        blank[blank] = [not mended.source(int(row)).strip(empty) for row in np.flatnonzero(blank)]
    if not blank.any():
        return Batch(texts.height, columns, mended.source, mended.faults, lines=mended.lines)
    kept, row_of = np.flatnonzero(~blank), np.cumsum(~blank) - 1
    return Batch(
        len(kept),
        {name: column[kept] for name, column in columns.items()},
        lambda row: mended.source(kept[row]),
        {int(row_of[row]): fault for row, fault in mended.faults.items()},
        lines=mended.lines[kept],
    )


def _column(texts: pl.Series, parsed: pl.Series, mark: str | None) -> Column:
    if mark == ",":
        return Column.of_texts(decimals.rewrite(texts, mark))
    column = Column.of_texts(texts, parsed)
    if mark != _VERBATIM and parsed.null_count() > texts.null_count():
        worded = np.flatnonzero(parsed.is_null().to_numpy() & column.has_value)
        words = texts.gather(worded)
        if (rewritten := decimals.rewrite(words, mark)) is not words:
            return Column.of_texts(texts.clone().scatter(worded, rewritten))
    return column
