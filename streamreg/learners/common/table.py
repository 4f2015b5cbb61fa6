"""Rows of numbers by hash, for kernels: a dictionary that is bounded in size.

Rows lie in the order in which they came, so the same insertions give the same bytes. Row 0 is
blank, and stands for every hash that has none.
"""

from collections.abc import Mapping

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Struct, inlined

HASH, WORTH = range(2)  # a row's first columns. When the table is full, the least worthy go.
HEADROOM = 2048  # rows that may be added before `is_tight` is asked again
_MOST_BYTES = 64 << 20


class Table(Struct):
    index: Ints
    rows: Floats
    size: int  # the rows in use

    def __init__(self, width: int, room: int = 1) -> None:
        """`room` is its bound, as a multiple of the usual one."""
        self._room = room
        self._hold(np.zeros((1, width)))

    def state(self) -> dict[str, np.ndarray]:
        return {"rows": self.rows[: self.size]}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        if (rows := arrays.get("rows")) is not None:
            lacking = self.rows.shape[1] - rows.shape[1]
            self._hold(np.pad(rows, ((0, 0), (0, lacking))) if lacking else rows)

    def make_room(self) -> None:
        if self.size + HEADROOM > len(self.rows):
            self._hold(self.rows[: self.size])

    @inlined
    def is_tight(self) -> bool:
        """Whether it is time for `make_room`."""
        return self.size + HEADROOM > len(self.rows)

    @inlined
    def find(self, hashed: int) -> int:
        return max(hashing.get(self.index, hashed), 0)

    @inlined
    def claim(self, hashed: int) -> int:
        """The hash's row, added if need be."""
        row = self.find(hashed)
        if not row:
            row = self.size
            self.size += 1
            self.rows[row, HASH] = hashed
            hashing.put(self.index, hashed, row)
        return row

    def _hold(self, rows: Floats) -> None:
        """With room to grow. If there are too many rows, the worthier half stays."""
        most = max(self._room * _MOST_BYTES // rows[0].nbytes, 4 * HEADROOM)
        if len(rows) > most:
            ranked = np.argsort(rows[1:, WORTH], kind="stable") + 1  # of equals, the older go
            rows = rows[np.sort(np.r_[0, ranked[-most // 2 :]])]
        self.rows = np.zeros((min(2 * len(rows), most) + HEADROOM, rows.shape[1]))
        self.rows[: len(rows)], self.size = rows, len(rows)
        hashes = rows[1:, HASH].astype(np.int64)
        self.index = hashing.table_of(hashes, np.arange(1, len(rows)), len(self.rows))


@inlined
def combine(hashed: int, other: int) -> int:
    """A hash of both, that a float holds exactly and that is never 0."""
    mixed = (np.uint64(hashed) + np.uint64(other)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return max(int(np.int64(mixed >> np.uint64(12))), 1)
