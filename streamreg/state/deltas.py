"""Arrays as a series of parts, each with only the numbers that changed since the one before.

The first part of a series has every number that is not zero. When the later ones have outgrown it,
a new series starts under the same names, so reading costs a few times the arrays at most.

A number has an address: that of its array, plus its place there. An array keeps its address while
it only gains rows. A part has runs of addresses, and the bits that flipped at each. Those are
stored byte by byte, since the leading bytes of a small change are zeros, which then compress away.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Ints
from streamreg.errors import StateError
from streamreg.state import serialization
from streamreg.state.serialization import Store

NAMES = tuple(f"delta-{number}" for number in range(4096))
_PLACE_BITS, _FEW_WORDS = 32, 64

Arrays = dict[str, np.ndarray]


class Series(NamedTuple):
    """What a reader needs, to put the arrays together."""

    checksum: int  # of the first part
    parts: int


class _Layout(NamedTuple):
    number: int  # the leading bits of its addresses
    kind: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class DeltaWriter:
    """A series ends when its later parts are `growth` times as large as its first."""

    _series: Series
    _layouts: dict[str, _Layout]
    _words: dict[int, Ints]  # as the reader has them, by the array's number

    def __init__(self, growth: int = 1) -> None:
        self.last_bytes, self._growth, self._room = 0, growth, 0
        self._start_series()

    def write(self, arrays: Mapping[str, np.ndarray]) -> tuple[Series, dict[str, bytes]]:
        """The part that brings a reader up to these arrays."""
        if self._room <= 0 or self._series.parts == len(NAMES):
            self._start_series()
        before = self._layouts
        self._layouts = {name: self._lay_out(name, array) for name, array in arrays.items()}
        news = {n: self._layouts.get(n) for n in before | self._layouts}
        news = {n: layout for n, layout in news.items() if layout != before.get(n)}
        edges, flips = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        written, self._words = self._words, {}
        for name, (number, kind, _) in sorted(self._layouts.items(), key=lambda pair: pair[1]):
            words = np.asarray(arrays[name], f"{kind}8").ravel().view(np.int64)
            old = self._words[number] = _padded(written.get(number), len(words))
            if changes := _catch_up(old, words):
                edges.append(changes[0] + (number << _PLACE_BITS))
                flips.append(changes[1])
        checksum, count = self._series
        steps: np.ndarray = np.diff(np.concatenate(edges), prepend=0)
        body = {"steps": _by_byte(steps), "flips": _by_byte(np.concatenate(flips))}
        part = serialization.pack({"follows": checksum, "layouts": news}, body)
        self._series = Series(checksum if count else zlib.crc32(part), count + 1)
        self._room = self._room - len(part) if count else self._growth * len(part)
        self.last_bytes = len(part)
        return self._series, {NAMES[count]: part}

    def _start_series(self) -> None:
        self._series, self._numbered, self._layouts, self._words = Series(0, 0), 0, {}, {}

    def _lay_out(self, name: str, array: np.ndarray) -> _Layout:
        kind, shape, old = array.dtype.kind, array.shape, self._layouts.get(name)
        if old and (old.kind, old.shape[1:]) == (kind, shape[1:]) and old.size <= array.size:
            return _Layout(old.number, kind, shape)
        self._numbered += 1
        return _Layout(self._numbered, kind, shape)


def read(store: Mapping[str, bytes], series: Series) -> Arrays:
    parts = list(unpacked(store, series))
    latest = {name: layout for header, _ in parts for name, layout in header["layouts"].items()}
    layouts = {name: _Layout(*layout) for name, layout in latest.items() if layout}
    # All lie in one vector, so that a part takes a few calls however many arrays it touches.
    starts, end = np.full(max((n for n, _, _ in layouts.values()), default=0) + 2, -1), 0
    for layout in layouts.values():
        starts[layout.number], end = end, end + layout.size
    words = np.zeros(end, np.int64)
    for _, changes in parts:
        first, after = np.cumsum(_by_word(changes["steps"])).reshape(-1, 2).T
        lengths, flips = after - first, _by_word(changes["flips"])
        bases = starts.take(first >> _PLACE_BITS, mode="clip")
        places = np.repeat(bases + after % (1 << _PLACE_BITS) - np.cumsum(lengths), lengths)
        places += np.arange(len(flips))
        if (bases < 0).any():  # of an array that has since been replaced
            is_kept = np.repeat(bases >= 0, lengths)
            places, flips = places[is_kept], flips[is_kept]
        words[places] ^= flips
    return {
        name: words[starts[at.number] :][: at.size].view(f"{at.kind}8").reshape(at.shape).copy()
        for name, at in layouts.items()
    }


def discard(store: Store) -> None:
    for name in takewhile(store.__contains__, NAMES):
        del store[name]


def unpacked(store: Mapping[str, bytes], series: Series) -> Iterator[tuple[dict[str, Any], Arrays]]:
    for count in range(series.parts):
        if (part := store.get(NAMES[count])) is None:
            raise StateError("the state is damaged: a part is missing")
        header, changes = serialization.unpack(part)
        if series.checksum != (header["follows"] if count else zlib.crc32(part)):
            raise StateError("the state is damaged: its parts are of different ages")
        yield header, changes


def _catch_up(old: Ints, words: Ints) -> tuple[Ints, Ints] | None:
    """Make `old` equal. Returns where runs of changes start and stop, and the bits that flipped."""
    if len(words) <= _FEW_WORDS:  # most arrays, and not worth a search
        if words.tobytes() == old.tobytes():
            return None
        flips, old[:] = words ^ old, words
        return np.array([0, len(words)]), flips
    differs = np.zeros(len(words) + 2, bool)
    if not (changed := np.not_equal(words, old, out=differs[1:-1])).any():
        return None
    flips = (fresh := words[changed]) ^ old[changed]
    old[changed] = fresh
    return np.flatnonzero(differs[1:] != differs[:-1]), flips


def _padded(words: Ints | None, length: int) -> Ints:
    if words is None:
        return np.zeros(length, np.int64)
    return words if len(words) == length else np.pad(words, (0, length - len(words)))


def _by_byte(words: Ints) -> Ints:
    return words.view(np.uint8).reshape(-1, 8).T.ravel().view(np.int64)


def _by_word(planes: Ints) -> Ints:
    return planes.view(np.uint8).reshape(8, -1).T.ravel().view(np.int64)
