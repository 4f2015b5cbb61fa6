"""How far a state has read a file, so that resuming on that file learns no record twice."""

import hashlib
from pathlib import Path

from streamreg.formats.source import Source
from streamreg.pipeline import parts

PART = "input"
_SAMPLED_BYTES = 1 << 20


def records_read(store: parts.Store, source: Source) -> int:
    """Zero unless the source is the file that was read before, or that file with more added."""
    if PART not in store or not source.path or not source.size:
        return 0
    mark = parts.unpack(store[PART])[0]
    same = mark["bytes"] <= source.size and mark["digest"] == _digest(source.path, mark["bytes"])
    return mark["records"] if same else 0


def place(store: parts.Store, source: Source, records: int) -> None:
    if source.path and source.size:
        digest = _digest(source.path, source.size)
        store[PART] = parts.pack({"bytes": source.size, "digest": digest, "records": records}, {})


def _digest(path: Path, size: int) -> str:
    """Of the two ends of the file's first `size` bytes."""
    sampled = min(size, _SAMPLED_BYTES)
    with path.open("rb") as file:
        start = file.read(sampled)
        file.seek(size - sampled)
        return hashlib.sha256(start + file.read(sampled)).hexdigest()
