"""Which rows a table has had, long after the index has forgotten them, in bounded memory.

It is a ring of Bloom filters. Only the newest is written to, so a checkpoint saves just that one.
A mistake can only take a new row for an old one: about 2 in 100,000 when all are full.
"""

import numpy as np

from streamreg.compiled import Bools, Ints, Saved, Struct, inlined, kernel

FILTERS, IDS_IN_A_FILTER = 64, 1 << 18
_BITS_FOR_AN_ID, _PROBES = 32, 16


class Seen(Struct):
    filters: Ints
    unsaved: Bools
    added: Saved[int]
    has_forgotten: Saved[bool]

    def __init__(self, filters: int = FILTERS, ids: int = IDS_IN_A_FILTER) -> None:
        # Zeros take no memory until they are written.
        self.filters = np.zeros((filters, ids * _BITS_FOR_AN_ID // 64), np.int64)
        self.unsaved = np.zeros(filters, bool)

    @inlined
    def _capacity(self) -> int:
        return self.filters.shape[1] * 64 // _BITS_FOR_AN_ID

    @kernel
    def in_use(self) -> int:
        return min(-(-self.added // self._capacity()), len(self.filters))

    @kernel
    def has(self, identity: int) -> bool:
        for number in range(self.in_use()):
            probe = 0
            while probe < _PROBES:
                bit = self._bit(identity, probe)
                if not self.filters[number, bit >> 6] >> (bit & 63) & 1:
                    break
                probe += 1
            if probe == _PROBES:
                return True
        return False

    @kernel
    def add(self, identity: int) -> None:
        turn, within = divmod(self.added, self._capacity())
        number = turn % len(self.filters)
        if turn >= len(self.filters) and not within:
            self._empty(number)
            self.has_forgotten = True
        for probe in range(_PROBES):
            bit = self._bit(identity, probe)
            self.filters[number, bit >> 6] |= 1 << (bit & 63)
        self.unsaved[number], self.added = True, self.added + 1

    @kernel
    def clear(self) -> None:
        for number in range(self.in_use()):
            self._empty(number)
        self.added, self.has_forgotten = 0, False

    @inlined
    def _empty(self, number: int) -> None:
        for word in range(self.filters.shape[1]):
            self.filters[number, word] = 0
        self.unsaved[number] = True

    @inlined
    def _bit(self, identity: int, probe: int) -> int:
        """An id is a hash already, and its two halves give all the probes."""
        return (identity + probe * (identity >> 32 | 1)) & (64 * self.filters.shape[1] - 1)
