"""What all keys share, as the part "model". Its large arrays may go beside it, as deltas."""

from collections.abc import Mapping
from typing import Any

from streamreg.learners.base import Arrays
from streamreg.learners.common.table import Table
from streamreg.pipeline.engine import Engine
from streamreg.state import deltas, serialization
from streamreg.state.deltas import DeltaWriter, Series

PART = "model"
PARTS = PART, *deltas.NAMES  # all that a model may need, whatever the key
_SHARED, _LAGS = "shared/", "lags"
_LARGE_BYTES = 1 << 17


def pack(engine: Engine, *, to_learn: bool, writer: DeltaWriter | None = None) -> dict[str, bytes]:
    """With a writer, large arrays cost only what has changed since it last wrote."""
    known, own = engine.vocabulary.saved()
    arrays, parts = {**own, **_arrays(engine, to_learn)}, dict[str, bytes]()
    header = {"settings": engine.settings, "type": engine.target.name, "vocabulary": known}
    header |= {"generation": engine.store.generation, "classes": engine.target.classes}
    header |= {"revision": engine.revision} if engine.revision else {}
    large = [name for name, a in arrays.items() if a.nbytes > _LARGE_BYTES and a.itemsize == 8]
    if writer and large:
        header["deltas"], parts = writer.write({name: arrays.pop(name) for name in large})
    return parts | {PART: serialization.pack(header, arrays)}


def unpack(store: Mapping[str, bytes]) -> tuple[dict[str, Any], Arrays]:
    header, arrays = serialization.unpack(store[PART]) if PART in store else ({}, {})
    return header, arrays | deltas.read(store, Series(*header.get("deltas", (0, 0))))


def restore(engine: Engine, arrays: Arrays) -> None:
    shared = {n.removeprefix(_SHARED): a for n, a in arrays.items() if n.startswith(_SHARED)}
    if shared:
        engine.store.shared = engine.learner.restored_shared(shared)
    if _LAGS in arrays:
        engine.lags = Table.of(arrays[_LAGS])


def expected_bytes(engine: Engine, writer: DeltaWriter) -> int:
    """Of the next checkpoint, going by the last."""
    sizes = [array.nbytes for array in _arrays(engine, to_learn=True).values()]
    large = sum(size for size in sizes if size > _LARGE_BYTES)
    return engine.vocabulary.saved_bytes + sum(sizes) - large + (writer.last_bytes or large)


def _arrays(engine: Engine, to_learn: bool) -> Arrays:
    shared = engine.learner.saved_shared(engine.store.shared, to_learn)
    lags = {_LAGS: engine.lags.saved()} if to_learn or engine.learner.summarises else {}
    return {_SHARED + name: shared[name] for name in sorted(shared)} | lags
