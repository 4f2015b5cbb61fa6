"""How far a state has read each file, and in what order, so that resuming learns no record twice.

What is unread of a file is judged once, before its first record is learned. If its order is no
stream's, it becomes a stretch that is read sorted by time. `records` counts in that order.
"""

import hashlib
import logging
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from streamreg.data.batch import Batch
from streamreg.errors import InputError
from streamreg.features.schema import Schema
from streamreg.formats.source import Input
from streamreg.offline.disorder import Disorder
from streamreg.offline.sorter import Sorter
from streamreg.state import offsets, serialization

log = logging.getLogger(__name__)

PART = "input"
_SAMPLED_BYTES = 1 << 20
_FILES_REMEMBERED = 100
_SUSPECT = 0.5  # disorder at a glance, which may be wrong by so much
_END = sys.maxsize
_SORTING = (
    "the rows are far from the order of %r, which would show the model the future:"
    " they are taken sorted by it, and `row` in the results is each one's place in the input"
)


class _Stopped(Exception):
    """The run was told to stop before all the records to be sorted had been read."""


class _Order(msgspec.Struct, frozen=True):
    stretches: tuple[tuple[int, int], ...] = ()  # the first record and the end of each
    last_checksum: int = 0  # of the one that the last stretch has last in the file
    is_settled: bool = False  # for the whole file


class _Mark(msgspec.Struct):
    size: int
    digest: str
    records: int
    last_checksum: int  # of the last record read, which a writer may not have finished
    order: _Order = _Order()

    @property
    def last_known(self) -> tuple[int, int]:
        """How many of the file's first records were read or sorted, and the last one's checksum."""
        end = max((end for _, end in self.order.stretches), default=-1)
        if end >= self.records:
            return end, self.order.last_checksum
        return self.records, self.last_checksum


class Bookmark:
    """Starts at zero, unless the source was read before, or is such a file with more added."""

    def __init__(self, store: serialization.Store, source: Input) -> None:
        self._store, self._source = store, source
        saved = serialization.unpack(store[PART])[0]["files"] if PART in store else []
        self._marks = msgspec.convert(saved, list[_Mark])
        self._offsets = offsets.load(store)
        matching, blank = filter(self._matches, self._marks), _Mark(0, "", 0, 0)
        self._start = start = max(matching, key=lambda m: (m.records, m.size), default=blank)
        self.records, self._last_checksum = start.records, start.last_checksum
        # The reading thread replaces it whole, before it yields a record that it bears on.
        is_settled = start.order.is_settled and start.size == source.size
        self._order = msgspec.structs.replace(start.order, is_settled=is_settled)

    @property
    def is_sorted(self) -> bool:
        return any(self.records <= end for _, end in self._order.stretches)

    @property
    def share_read(self) -> float | None:
        if self.is_sorted:
            return self.records / self._order.stretches[-1][1]
        return self._source.share_read

    def unread(self, schema: Schema, may_sort: bool, stop: threading.Event) -> Iterator[Batch]:
        done, (known, _) = self._start.records, self._start.last_known
        with suppress(_Stopped):
            for first, end in self._order.stretches:
                if done < end:
                    with Sorter(self._source, schema, first) as sorter:
                        sorter.fill(self._again(first, end, stop))
                        yield from sorter.batches(max(done, first))
            if may_sort and not self._order.is_settled and self._is_table(known, schema, stop):
                log.warning(_SORTING, schema.settings.time)
                with Sorter(self._source, schema, known) as sorter:
                    last = sorter.fill(self._again(known, _END, stop))
                    unfinished = (each for each in self._order.stretches if done < each[1])
                    self._order = _Order((*unfinished, (known, sorter.end)), zlib.crc32(last), True)
                    yield from sorter.batches(known)
            else:
                self._order = msgspec.structs.replace(self._order, is_settled=True)
                yield from self._between(self._source.batches(), known, _END)

    def move_past(self, batch: Batch) -> None:
        self.records += batch.size
        self._offsets |= offsets.last_in(batch)
        self._last_checksum = _checksum(batch, batch.size - 1)

    def save(self) -> None:
        offsets.save(self._store, self._offsets)
        if self._source.path and (size := self._source.size):
            digest = _digest(self._source, size)
            mark = _Mark(size, digest, self.records, self._last_checksum, self._order)
            marks = [*(other for other in self._marks if other.digest != mark.digest), mark]
            self._store[PART] = serialization.pack({"files": marks[-_FILES_REMEMBERED:]}, {})

    def _is_table(self, first: int, schema: Schema, stop: threading.Event) -> bool:
        """A glance spares a file in order a second reading, but says little of its newest part."""
        is_suspect = first > 0 or Disorder.of(self._source.glance(), schema).level > _SUSPECT
        return is_suspect and Disorder.of(self._again(first, _END, stop), schema).level > 1

    def _again(self, first: int, end: int, stop: threading.Event) -> Iterator[Batch]:
        for batch in self._between(self._source.again(), first, end):
            if stop.is_set():
                raise _Stopped
            yield batch

    def _between(self, batches: Iterable[Batch], first: int, end: int) -> Iterator[Batch]:
        """Those of the file's records, in its own order."""
        (known, checksum), place = self._start.last_known, 0
        for batch in batches:
            if (
                self._source.kind != "columnar"
                and 0 < known - place <= batch.size
                and _checksum(batch, known - place - 1) != checksum
            ):
                raise InputError(
                    f"record {known} was only half written when the state read it:"
                    " replay the file from its start, or from an earlier state"
                )
            if rows := range(batch.size)[max(first - place, 0) : end - place]:
                yield batch[rows.start : rows.stop]
            if (place := place + batch.size) >= end:
                return

    def _matches(self, mark: _Mark) -> bool:
        path, size = self._source.path, self._source.size
        return bool(
            path and size and mark.size <= size and mark.digest == _digest(self._source, mark.size)
        )


def _checksum(batch: Batch, row: int) -> int:
    return zlib.crc32(batch.source(row))


def _digest(source: Input, size: int) -> str:
    """Of the two ends of the file's first `size` bytes."""
    sampled = min(size, _SAMPLED_BYTES)
    ends = source.bytes_at(0, sampled) + source.bytes_at(size - sampled, sampled)
    return hashlib.sha256(ends).hexdigest()
