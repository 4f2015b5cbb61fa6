"""A record without its candidates: standardised numbers, and tokens that each have a size."""

import math

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Records, Saved, Struct, inlined, kernel
from streamreg.learners.base import SOURCE_SHIFT, Events, Kind
from streamreg.learners.common.moments import MOMENTS, standardised, track
from streamreg.learners.common.table import combine

MOST_DENSE, MOST_NUMBERS, MOST_TOKENS = 32, 256, 256  # later numbers count as tokens
FULL_TOKENS = 8  # more than so many are scaled down, to the size of so many
MOMENT_RATE, HOUR, DAY = 1e-4, 3600.0, 86400.0
_OF_KEY, _OF_HOUR, _OF_WEEKDAY, _OF_NUMBER = (n << 32 for n in range(1, 5))  # salts


class Context(Struct):
    moments: Saved[Records]
    features: Ints  # that are numbers
    kinds: Ints
    keyed: bool
    dense: int  # the first of `z`, which have a full covariance
    # Of the record at hand.
    z: Floats  # 1, and then the numbers
    count: int
    worded: int  # the first so many tokens are of its categories and words
    tokens: Ints
    sizes: Floats
    sources: Ints  # the feature of each token

    def __init__(self, kinds: Ints, keyed: bool) -> None:
        self.kinds, self.keyed = kinds, keyed
        self.features = np.flatnonzero(~np.isin(kinds, (Kind.INTERCEPT, Kind.CATEGORY)))
        self.features = self.features[:MOST_NUMBERS]
        self.moments, self.z = (
            np.zeros(len(self.features), MOMENTS),
            np.ones(1 + len(self.features)),
        )
        self.dense, room = min(len(self.z), 1 + MOST_DENSE), MOST_TOKENS + MOST_NUMBERS + 3
        (self.tokens, self.sources), self.sizes = np.zeros((2, room), np.int64), np.zeros(room)

    @kernel
    def read(self, events: Events, i: int) -> None:
        sparse, self.count = events.sparse, 0
        assert sparse is not None
        for token in sparse.hashes[i, :MOST_TOKENS]:
            if token:
                self._add(token & hashing.FLOAT_BITS, 1.0, token >> SOURCE_SHIFT)
        self.worded = self.count
        for n in range(self.count if self.count > FULL_TOKENS else 0):
            self.sizes[n] = math.sqrt(FULL_TOKENS / self.count)
        if self.keyed:
            self._add(combine(sparse.keys[i], _OF_KEY), 1.0, 0)
        if not math.isnan(sparse.times[i]):
            self._add(combine(int(sparse.times[i] // HOUR % 24), _OF_HOUR), 1.0, 0)
            self._add(combine(int(sparse.times[i] // DAY % 7), _OF_WEEKDAY), 1.0, 0)
        for n, j in enumerate(self.features):
            self.z[1 + n] = standardised(self.moments[n], self._number(events, i, j))
            if 1 + n >= self.dense and self.z[1 + n]:
                size = self.z[1 + n] * math.sqrt(FULL_TOKENS / len(self.z))
                self._add(combine(n, _OF_NUMBER), size, j)

    @kernel
    def observe(self, events: Events, i: int) -> None:
        for n, j in enumerate(self.features):
            track(self.moments[n], self._number(events, i, j), MOMENT_RATE)

    @inlined
    def _number(self, events: Events, i: int, j: int) -> float:
        """A time is taken as how long before or after the event it is, which does not drift."""
        now = events.sparse.times[i]  # type: ignore[union-attr]
        is_relative = self.kinds[j] == Kind.TIME and not math.isnan(now)
        return events.phi[i, j] - now / DAY if is_relative else events.phi[i, j]

    @inlined
    def _add(self, token: int, size: float, source: int) -> None:
        n, self.count = self.count, self.count + 1
        self.tokens[n], self.sizes[n], self.sources[n] = token, size, source
