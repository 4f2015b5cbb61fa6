"""Large arrays as a series of parts, each with only the rows that changed since the one before.

The first part of a series has every row that is not zero. When the later ones have grown as large
as it, a new series starts under the same names, so the parts that exist stay few.
"""

import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from streamreg.errors import StateError
from streamreg.state import serialization
from streamreg.state.serialization import Store

NAMES = tuple(f"delta-{number}" for number in range(64))

Arrays = dict[str, np.ndarray]


class Series(NamedTuple):
    """What a reader needs, to put the arrays together."""

    checksum: int  # of the first part
    parts: int


class DeltaWriter:
    def __init__(self) -> None:
        self.last_bytes = 0
        self._written: Arrays = {}
        self._series, self._room = Series(0, 0), 0

    def write(self, arrays: Mapping[str, np.ndarray]) -> tuple[Series, dict[str, bytes]]:
        """The part that brings a reader up to these arrays."""
        if self._room <= 0 or self._series.parts == len(NAMES):
            self._written, self._series = {}, Series(0, 0)
        changes = {}
        for name, array in arrays.items():
            rows, before = _rows(array), _fitted(self._written.get(name), array.shape, array.dtype)
            places = np.flatnonzero(
                (rows.view(np.int64) != _rows(before).view(np.int64)).any(axis=1)
            )
            changes[f"{name}:places"], changes[f"{name}:rows"] = places, rows[places]
            _rows(before)[places], self._written[name] = changes[f"{name}:rows"], before
        self._written = {name: self._written[name] for name in arrays}
        checksum, number = self._series
        shapes = {name: array.shape for name, array in arrays.items()}
        part = serialization.pack({"follows": checksum, "shapes": shapes}, changes)
        self._series = Series(checksum if number else zlib.crc32(part), number + 1)
        self._room, self.last_bytes = self._room - len(part) if number else len(part), len(part)
        return self._series, {NAMES[number]: part}


def read(store: Mapping[str, bytes], series: Series) -> Arrays:
    arrays: Arrays = {}
    for number in range(series.parts):
        if (part := store.get(NAMES[number])) is None:
            raise StateError("the state is damaged: a part is missing")
        header, changes = serialization.unpack(part)
        if series.checksum != (header["follows"] if number else zlib.crc32(part)):
            raise StateError("the state is damaged: its parts are of different ages")
        before, arrays = arrays, {}
        for name, shape in header["shapes"].items():
            rows = changes[f"{name}:rows"]
            arrays[name] = _fitted(before.get(name), tuple(shape), rows.dtype)
            _rows(arrays[name])[changes[f"{name}:places"]] = rows
    return arrays


def discard(store: Store) -> None:
    for name in NAMES:
        store.pop(name, None)


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)


def _fitted(array: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The array cut or padded to this length, or zeros if its rows had another shape."""
    if array is not None and array.shape == shape:
        return array
    fitted = np.zeros(shape, dtype)
    if array is not None and array.shape[1:] == shape[1:]:
        fitted[: len(array)] = array[: len(fitted)]
    return fitted
