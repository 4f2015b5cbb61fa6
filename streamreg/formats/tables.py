"""Delimited text, as people save it, to batches."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import chain

import msgspec
import numpy as np
import polars as pl

from streamreg import limits
from streamreg.data.batch import Batch
from streamreg.data.column import ABSENT, Column, floats, gaps
from streamreg.features.fields import covers
from streamreg.formats import decimals, header, rows
from streamreg.formats.blocks import Lines
from streamreg.formats.header import Expected, Header

HEAD_LINES = 200  # that decide the header, the delimiter and the decimal mark
_VERBATIM = "verbatim"  # in place of a decimal mark
_MOST_FAILURES = 8  # of reading a block as numbers, after which a table is taken to be untidy


def read(blocks: Iterator[Lines], expected: Expected, decimal: str | None) -> Iterator[Batch]:
    """Raises at once if the header does not suit; the rows are read as they are asked for."""
    start = b""
    for block in blocks:
        start += block.content
        if start.count(b"\n") >= HEAD_LINES or len(start) >= limits.RECORD_BYTES:
            break
    head = start[: limits.RECORD_BYTES].split(b"\n", HEAD_LINES)[:-1]
    lines = [line.decode(errors="replace") + "\n" for line in head]
    found = header.find(lines, expected)
    sample = list(found.reader(lines[found.end :]))
    full = [row for row in sample if len(row) == len(found.names)]
    if full and full[0] is sample[0] and header.are_units(full[0], full[1:]):
        found = found._replace(has_units=True)
    numeric = [expected.wanted(n) and not covers(expected.verbatim, n) for n in found.names]
    whole = [
        [cell if is_numeric else "" for cell, is_numeric in zip(row, numeric, strict=True)]
        for row in full
    ]
    shown = (
        [decimal] * len(numeric) if decimal else decimals.marks(whole, found.names, found.delimiter)
    )
    marks = [
        mark if is_numeric else _VERBATIM for mark, is_numeric in zip(shown, numeric, strict=True)
    ]
    body = chain([Lines.of(found.end + 1, start.split(b"\n", found.end)[-1])], blocks)
    read = [c for c, name in enumerate(found.names) if name and expected.wanted(name)]
    unread = header.unread(found.names, expected)
    filled = (mended for mended in rows.mend(body, found) if len(mended.lines))
    parser = _Parser(found, {c: marks[c] for c in read})
    return (_batch(mended, found, parser.columns(mended), unread) for mended in filled)


def as_json(batch: Batch, is_spelt: Callable[[str], bool]) -> list[bytes]:
    """A table's rows. A column of numbers is quicker to write and to read if it is not spelt."""
    literals, pieces = {}, []
    for c, (name, column) in enumerate(batch.columns.items()):
        if is_spelt(name) or not (np.isfinite(column.numbers) | (column.marks == ABSENT)).all():
            literals[str(c)] = column.literals()
        else:
            numbers = pl.Series(column.numbers, nan_to_null=True)
            literals[str(c)] = numbers.cast(pl.String).fill_null("null")
        opening = f"{',' if c else '{'}{msgspec.json.encode(name).decode()}:"
        pieces += [pl.lit(opening), pl.col(str(c))]
    objects = pl.DataFrame(literals).select(pl.concat_str(*pieces, pl.lit("}")).cast(pl.Binary))
    lines = objects.to_series().to_list()
    for row in batch.faults:
        lines[row] = batch.source(row)
    return lines


class _Parser:
    """Reads a column as numbers, until it holds anything else or its spelling is asked for.

    That decides only the cost: what polars reads as a number is the same number as text.
    """

    def __init__(self, found: Header, marks: Mapping[int, str | None]) -> None:
        """`marks` has the columns to read."""
        self._found, self._marks, self._failures = found, marks, 0
        self._as_text = {c for c, mark in marks.items() if mark in (",", _VERBATIM)}

    def columns(self, mended: rows.Rows) -> dict[str, Column]:
        typed = [c for c in self._marks if c not in self._as_text]
        as_text = cache(partial(self._frame, mended.content, ()))
        try:
            frame = self._frame(mended.content, set(typed))
        except pl.exceptions.ComputeError:
            frame, typed, self._failures = as_text(), [], self._failures + 1
            if self._failures == _MOST_FAILURES:
                self._as_text.update(self._marks)
        columns = self._numbers(frame, typed, as_text) if typed else {}
        for c in self._marks.keys() - columns.keys():
            columns[c] = self._from_text(c, as_text() if c in typed else frame)
        return {self._found.names[c]: columns[c] for c in self._marks}

    def _frame(self, content: bytes, typed: Collection[int]) -> pl.DataFrame:
        found = self._found
        return pl.read_csv(
            content,
            has_header=False,
            separator=found.delimiter,
            quote_char=found.quote,
            columns=list(self._marks) or [0],
            schema={
                str(c): pl.Float64 if c in typed else pl.String for c in range(len(found.names))
            },
        )

    def _numbers(
        self, frame: pl.DataFrame, typed: Sequence[int], as_text: Callable[[], pl.DataFrame]
    ) -> dict[int, Column]:
        """Without the columns that have the word NaN, which is no empty cell."""

        def spelling(c: int) -> pl.Series | None:
            self._as_text.add(c)
            return self._from_text(c, as_text()).texts

        frame = frame[[str(c) for c in typed]]
        numbers = frame.to_numpy(order="fortran").T
        marks, empty = gaps(numbers), frame.null_count().row(0)
        return {
            c: Column(numbers[n], marks[n], partial(spelling, c))
            for n, c in enumerate(typed)
            if np.count_nonzero(marks[n]) == empty[n]
        }

    def _from_text(self, c: int, frame: pl.DataFrame) -> Column:
        texts, mark = frame[str(c)], self._marks[c]
        if mark == ",":
            return Column.of_texts(decimals.rewrite(texts, mark))
        if (
            c not in self._as_text
            and (floats(texts).fill_nan(None).is_null() & (texts != "")).any()
        ):
            self._as_text.add(c)
        rewrite = None if mark == _VERBATIM else partial(decimals.rewrite, mark=mark)
        return Column.of_texts(texts, rewrite)


def _batch(
    mended: rows.Rows, found: Header, read: Mapping[str, Column], unread: Sequence[str]
) -> Batch:
    size = len(mended.lines)
    columns = dict.fromkeys(unread, Batch(size, {}).column("")) | dict(read)
    blank = np.ones(size, bool)
    blank[list(mended.faults)] = False
    for column in read.values():
        blank &= column.marks == ABSENT
        if not blank.any():
            break
    if len(read) < sum(map(bool, found.names)):  # the columns that were not read may be filled
        empty = f"{found.delimiter}{found.quote} \t".encode()
        blank[blank] = [not mended.source(int(row)).strip(empty) for row in np.flatnonzero(blank)]
    if not blank.any():
        return Batch(size, columns, mended.source, mended.faults, lines=mended.lines)
    kept, row_of = np.flatnonzero(~blank), np.cumsum(~blank) - 1
    return Batch(
        len(kept),
        {name: column[kept] for name, column in columns.items()},
        lambda row: mended.source(kept[row]),
        {int(row_of[row]): fault for row, fault in mended.faults.items()},
        lines=mended.lines[kept],
    )
