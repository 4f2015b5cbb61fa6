"""How far a state has read each file, so that resuming on one learns no record twice."""

import hashlib
import zlib
from collections.abc import Iterator
from pathlib import Path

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
        skip = self._start.records
        for batch in self._source.batches():
            if 0 < skip <= batch.size and _checksum(batch, skip - 1) != self._start.last_checksum:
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
            mark = _Mark(size, _digest(path, size), self.records, self._last_checksum)
            marks = [*(other for other in self._marks if other.digest != mark.digest), mark]
            self._store[PART] = serialization.pack({"files": marks[-_FILES_REMEMBERED:]}, {})

    def _matches(self, mark: _Mark) -> bool:
        path, size = self._source.path, self._source.size
        return bool(path and size and mark.size <= size and mark.digest == _digest(path, mark.size))


def _checksum(batch: Batch, row: int) -> int:
    return zlib.crc32(batch.source(row))


def _digest(path: Path, size: int) -> str:
    """Of the two ends of the file's first `size` bytes."""
    sampled = min(size, _SAMPLED_BYTES)
    with path.open("rb") as file:
        start = file.read(sampled)
        file.seek(size - sampled)
        return hashlib.sha256(start + file.read(sampled)).hexdigest()
