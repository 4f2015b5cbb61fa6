"""An input's records in the order of their times, in bounded memory.

They wait as JSON in a temporary database, since JSON can say all that any format does. SQLite
sorts on disk, and its files vanish with the process.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice, repeat
from typing import Any, Self

import numpy as np
import polars as pl

from streamreg.data.batch import Batch
from streamreg.errors import StreamregError
from streamreg.features.schema import Schema
from streamreg.formats import blocks
from streamreg.formats.source import Input


class Sorter:
    def __init__(self, source: Input, schema: Schema, first: int) -> None:
        """`first` records of the source come before those that are added."""
        self._source, self._schema, self._first = source, schema, first
        self.end, self._latest, self._bytes = first, -np.inf, 0
        self._categorical: set[str] = set()
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("PRAGMA page_size = 65536; PRAGMA journal_mode = OFF")
        self._db.execute("CREATE TABLE records (seconds, place, line, fault, json, original)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.OperationalError):
            raise StreamregError(
                f"cannot sort the input in a temporary file, whose folder is $TMPDIR: {error}"
            ) from None

    def fill(self, batches: Iterable[Batch]) -> bytes:
        """Returns the last record as it came."""
        last = b""
        for batch in batches:
            self._add(batch)
            last = batch.source(batch.size - 1)
        return last

    def _add(self, batch: Batch) -> None:
        """A record without a time stays behind the one before it."""
        read = self._schema.clock.read(batch.column(self._schema.settings.time or ""))
        seconds = pl.Series(read, nan_to_null=True).forward_fill().fill_null(self._latest)
        lines = repeat(None) if batch.lines is None else batch.lines.tolist()
        texts, rows = self._source.as_json(batch, is_verbatim=False), range(batch.size)
        originals = map(batch.source, rows) if self._source.kind == "table" else repeat(None)
        columns = seconds.to_list(), count(self.end), lines, map(batch.faults.get, rows)
        records = zip(*columns, texts, originals, strict=False)
        self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", records)
        self._categorical |= {name for name, column in batch.columns.items() if column.categorical}
        self.end, self._latest = self.end + batch.size, seconds[-1]
        self._bytes += sum(map(len, texts))

    def batches(self, done: int) -> Iterator[Batch]:
        """Those after the first `done` of the source. Records of one time keep their order."""
        query = "SELECT place, line, fault, json, original FROM records ORDER BY seconds, place"
        # With an OFFSET, SQLite would sort by a B-tree, in ten times the time.
        found = islice(self._db.execute(query), done - self._first, None)
        size = blocks.BLOCK_BYTES * (self.end - self._first) // max(4 * self._bytes, 1) + 1
        while records := list(islice(found, size)):
            yield from self._decoded(records, done)
            done += len(records)

    def _decoded(self, records: Iterable[tuple[Any, ...]], done: int) -> Iterator[Batch]:
        places, lines, faults, texts, originals = zip(*records, strict=True)
        shell = Batch(
            len(places),
            {},
            lambda row: originals[row] or texts[row],
            {row: fault for row, fault in enumerate(faults) if fault},
            lines=None if lines[0] is None else np.array(lines),
            shifts=np.array(places) - np.arange(done, done + len(places)),
        )
        for batch in self._source.of_json(texts, shell):
            coded = self._categorical & batch.columns.keys()
            typed = {name: replace(batch.columns[name], categorical=True) for name in coded}
            yield replace(batch, columns={**batch.columns, **typed})
