"""Each category as one number, however many values it has: the mean label of its value so far.

The key and the calendar are categories too. The layer finds a row's tokens in one table, in which
other layers also keep what they know of each, so that a token is looked up once.
"""

import math

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Record, Saved, inlined, kernel
from streamreg.compiled.records import placed, record_type, width
from streamreg.learners.auto.layer import BLOCK, Below, Job, Layer, Owner, Row, shrunk
from streamreg.learners.auto.layers.history import DAY, HOUR, YEAR, History, within
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.base import Kind
from streamreg.learners.common.table import Table, combine

# A token's row. Its serial number, unlike its place, outlasts the eviction of other rows.
VALUE = record_type("hash", "count", "mean", "recent_error", "serial")
EFFECTS = 4  # numbers that follow for each score: its random effects
FACTOR = record_type("mean", "variance")  # and for a number, one of these for each log-linear model
OF_CHANCE, OF_SIZE, OF_SPREAD, OF_RELATIVE, _END = (
    width(VALUE) + EFFECTS + n * width(FACTOR) for n in range(5)
)
CALENDAR = 3  # the hour, the weekday and the month
MOST_TOKENS, KEPT_MEANS = 1024, 8
PRIOR_ROWS = 5.0  # that the overall mean counts for, in a value's
MEAN_RATE = 5e-4
_BIAS, _OF_KEY, _OF_CALENDAR, _OF_LAST_CLASS = 1, 2, 3, 8  # salts


def input_owners(job: Job) -> list[Owner]:
    """Of the inputs of a line: the intercept, the key, the calendar, and the first features."""
    return [0, *["key"] * job.keyed, *["time"] * (CALENDAR * job.timed), *job.linear.tolist()]


class TargetEncoding(Layer):
    # Of the first categories, as they were when the row was predicted. Labels that came since,
    # such as those of the same card's other payments, would tell what no prediction can know.
    CONTEXT = record_type(("means", KEPT_MEANS))

    table: Saved[Table]
    serials: Saved[float]
    kinds: Ints
    categories: Ints  # the features that are
    linear: Ints  # and those that are inputs
    keyed: bool
    timed: bool
    head: int  # the inputs before the features'
    tally: Tally
    history: History
    _value: Record
    # Of the row at hand. Its tokens are the bias, the key, the calendar, and then its own.
    count: int
    hashes: Ints
    rows: Ints  # in the table
    found: Ints  # those of each row of a block
    places: Ints  # the same for each feature that is a category
    means: Floats  # and its value's mean
    inputs: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        job, self.tally, self.history = stack.job, stack[Tally], stack[History]
        effects_end = width(VALUE) + EFFECTS * job.scores
        self.table = Table(_END if job.likelihood.is_number else effects_end)
        self._value, self.found = np.zeros((), VALUE), np.zeros((BLOCK, MOST_TOKENS + 8), np.int64)
        self.kinds, self.categories = job.kinds, np.flatnonzero(job.kinds == Kind.CATEGORY)
        self.linear, self.keyed, self.timed = job.linear, job.keyed, job.timed
        self.head = 1 + job.keyed + CALENDAR * job.timed
        self.hashes, self.rows = np.zeros((2, MOST_TOKENS + 8), np.int64)
        self.means = np.zeros(len(job.kinds))
        self.places, self.inputs = np.zeros_like(job.kinds), np.ones(len(input_owners(job)))

    @inlined
    def value(self, place: int) -> Record:
        return placed(self._value, self.table.rows[np.uintp(place)], 0)

    @inlined
    def mean(self, place: int) -> float:
        value = self.value(place)
        return shrunk(value.count, value.mean, self.tally.mean, PRIOR_ROWS)

    @inlined
    def number(self, row: Row, j: int) -> float:
        """A time is taken as how long before or after the event it is, which does not drift."""
        is_relative = self.kinds[j] == Kind.TIME and self.timed
        return row.phi[j] - row.time / DAY if is_relative else row.phi[j]

    @kernel
    def predict(self, row: Row) -> None:
        self._find_tokens(row)
        kept = self.context(row).means
        for n, j in enumerate(self.categories):
            self.places[j] = 0 if math.isnan(row.phi[j]) else self.table.find(int(row.phi[j]))
            self.means[j] = self.mean(self.places[j])
            if n < KEPT_MEANS and row.is_fresh:
                kept[n] = self.means[j]
            elif n < KEPT_MEANS and kept[n]:  # or the feature is newer than the prediction
                self.means[j] = kept[n]
        x, likelihood = self.inputs, row.likelihood
        centre = likelihood.link(self.tally.mean)
        if self.keyed:
            x[1] = likelihood.link(self.tally.key_mean(row))
        for n in range(1 + self.keyed, self.head):
            is_dated = not math.isnan(row.time)
            x[n] = likelihood.link(self.mean(self.rows[n])) - centre if is_dated else math.nan
        for n, j in enumerate(self.linear):
            if self.kinds[j] == Kind.CATEGORY:
                x[self.head + n] = likelihood.link(self.means[j]) - centre
            else:
                x[self.head + n] = self.number(row, j)

    @kernel
    def claim(self) -> None:
        """Give each new token a row of the table."""
        for j in range(self.count):
            if not self.rows[j]:
                self.rows[j] = self.table.claim(self.hashes[j])
                value = self.value(self.rows[j])
                self.serials += not value.serial
                value.serial = value.serial or self.serials

    @inlined
    def learn(self, row: Row) -> None:
        self.claim()
        for place in self.rows[: 0 if row.is_again else self.count]:
            value = self.value(place)
            value.count += 1
            value.mean += max(1 / value.count, MEAN_RATE) * (row.label - value.mean)

    @inlined
    def is_due(self) -> bool:
        return self.table.is_tight()

    def attend(self, stack: Below) -> None:
        self.table.make_room()

    @inlined
    def _find_tokens(self, row: Row) -> None:
        self.count = 0
        self._add(combine(0, _BIAS))
        if self.keyed:
            self._add(combine(row.identity, _OF_KEY << 32))
        for n in range(0 if math.isnan(row.time) else CALENDAR):
            self._add(combine(int(calendar(row.time, n)) << 8, _OF_CALENDAR + n))
        last = self.history.context(row).last
        if row.likelihood.has_classes and not math.isnan(last):
            self._add(combine(int(last) << 8, _OF_LAST_CLASS))
        row.first_own = self.count
        for token in row.tokens[:MOST_TOKENS]:
            if not token:
                break
            self._add(token & hashing.FLOAT_BITS)
        self.rows = row.places = self.found[row.place, : self.count]
        for j in range(self.count):
            self.rows[j] = self.table.find(self.hashes[j])

    @inlined
    def _add(self, hashed: int) -> None:
        hashing.expect(self.table.index, hashed)
        self.hashes[self.count] = hashed
        self.count += 1


@inlined
def calendar(time: float, n: int) -> float:
    """The hour of the day, the day of the week from Monday, or the month, with fractions."""
    if n == 0:
        return within(time, DAY) / HOUR
    return within(np.floor(time / DAY) + 3, 7.0) if n == 1 else within(time, YEAR) / YEAR * 12
