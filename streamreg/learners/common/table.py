"""Rows of numbers by hash, for kernels: a dictionary that is bounded in size.

Rows lie in the order in which they came, so the same insertions give the same bytes. Row 0 is
blank, and stands for every hash that has none.
"""

from typing import NamedTuple

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, inlined

HASH, WORTH, FIRST = range(3)  # a row's columns. When the table is full, the least worthy go.
HEADROOM = 2048  # rows that may be added before `is_tight` is asked again
_MOST_BYTES = 64 << 20


class Table(NamedTuple):
    index: Ints  # type: ignore[assignment]
    rows: Floats
    size: Ints  # one number: the rows in use

    @classmethod
    def of(cls, rows: Floats) -> "Table":
        """With room to grow. If there are too many rows, the worthier half stays."""
        most = max(_MOST_BYTES // rows[0].nbytes, 4 * HEADROOM)
        if len(rows) > most:
            ranked = np.argsort(rows[1:, WORTH], kind="stable") + 1  # of equals, the older go
            rows = rows[np.sort(np.r_[0, ranked[-most // 2 :]])]
        roomy = np.zeros((min(2 * len(rows), most) + HEADROOM, rows.shape[1]))
        roomy[: len(rows)] = rows
        index = hashing.table_of(
            rows[1:, HASH].astype(np.int64), np.arange(1, len(rows)), len(roomy)
        )
        return cls(index, roomy, np.array([len(rows)]))

    @classmethod
    def blank(cls, width: int) -> "Table":
        return cls.of(np.zeros((1, width)))

    def saved(self) -> Floats:
        return self.rows[: self.size[0]]

    def with_room(self) -> "Table":
        return Table.of(self.saved()) if self.size[0] + HEADROOM > len(self.rows) else self


@inlined
def is_tight(table: Table) -> bool:
    """Whether it is time for `with_room`."""
    return table.size[0] + HEADROOM > len(table.rows)


@inlined
def find(table: Table, hashed: int) -> int:
    return max(hashing.get(table.index, hashed), 0)


@inlined
def claim(table: Table, hashed: int) -> int:
    """The hash's row, added if need be."""
    row = find(table, hashed)
    if not row:
        row = table.size[0]
        table.size[0] += 1
        table.rows[row, HASH] = hashed
        hashing.put(table.index, hashed, row)
    return row


@inlined
def combine(hashed: int, other: int) -> int:
    """A hash of both, that a float holds exactly and that is never 0."""
    mixed = (np.uint64(hashed) + np.uint64(other)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return max(int(np.int64(mixed >> np.uint64(12))), 1)
