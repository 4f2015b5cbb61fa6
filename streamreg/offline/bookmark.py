"""How far a state has read each file, so that resuming on one learns no record twice."""

import hashlib
import zlib
from collections.abc import Iterator

import msgspec

from streamreg.data.batch import Batch
from streamreg.errors import InputError
from streamreg.formats.source import Source
from streamreg.state import offsets, serialization

PART = "input"
_SAMPLED_BYTES = 1 << 20
_FILES_REMEMBERED = 100


class _Mark(msgspec.Struct):
    size: int
    digest: str
    records: int
    last_checksum: int  # of the last record read, which a writer may not have finished


class Bookmark:
    """Starts at zero, unless the source was read before, or is such a file with more added."""

    def __init__(self, store: serialization.Store, source: Source) -> None:
        self._store, self._source = store, source
        saved = serialization.unpack(store[PART])[0]["files"] if PART in store else []
        self._marks = msgspec.convert(saved, list[_Mark])
        self._offsets = offsets.load(store)
        matching = filter(self._matches, self._marks)
        self._start = max(matching, key=lambda mark: mark.records, default=_Mark(0, "", 0, 0))
        self.records, self._last_checksum = self._start.records, self._start.last_checksum

    def unread(self) -> Iterator[Batch]:
        skip, has_lines = self._start.records, self._source.kind != "columnar"
        for batch in self._source.batches():
            if (
                has_lines
                and 0 < skip <= batch.size
                and _checksum(batch, skip - 1) != self._start.last_checksum
            ):
                raise InputError(
                    f"record {self._start.records} was only half written when the state read it:"
                    " replay the file from its start, or from an earlier state"
                )
            if batch.size > skip:
                yield batch[skip:]
            skip = max(skip - batch.size, 0)

    def move_past(self, batch: Batch) -> None:
        self.records += batch.size
        self._offsets |= offsets.last_in(batch)
        self._last_checksum = _checksum(batch, batch.size - 1)

    def save(self) -> None:
        offsets.save(self._store, self._offsets)
        path, size = self._source.path, self._source.size
        if path and size:
            mark = _Mark(size, _digest(self._source, size), self.records, self._last_checksum)
            marks = [*(other for other in self._marks if other.digest != mark.digest), mark]
            self._store[PART] = serialization.pack({"files": marks[-_FILES_REMEMBERED:]}, {})

    def _matches(self, mark: _Mark) -> bool:
        path, size = self._source.path, self._source.size
        return bool(
            path and size and mark.size <= size and mark.digest == _digest(self._source, mark.size)
        )


def _checksum(batch: Batch, row: int) -> int:
    return zlib.crc32(batch.source(row))


def _digest(source: Source, size: int) -> str:
    """Of the two ends of the file's first `size` bytes."""
    sampled = min(size, _SAMPLED_BYTES)
    ends = source.bytes_at(0, sampled) + source.bytes_at(size - sampled, sampled)
    return hashlib.sha256(ends).hexdigest()
