"""What each card, user or device of one field has done lately, in a row of constant size.

A record is described by the records before it, and then moves its entity's row. Counts and sums
decay exponentially, so that at a steady pace each is that of its span.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamreg import hashing
from streamreg.compiled import Flags, Floats, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.prefetch import prefetch
from streamreg.compiled.records import placed, width
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import fill
from streamreg.features.block import CATEGORY, KIND, NUMBER, Block
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import Table

SPANS = 600.0, 3600.0, 86400.0, 30 * 86400.0  # in seconds, or without a clock in records
HOUR, DAY, OWN = 1, 2, len(SPANS)  # among those, and past them
ASKS, MOVES, TEACHES = 1, 2, 4  # what a sample does
LABELS = 3.0  # in an entity's quick mean of them. Its slow one is over the longest span
MOST_NUMBERS, MOST_CATEGORIES, ROOM = 16, 8, 4
# The columns of a description: those of the entity, and then those of each field that it follows.
OF_ENTITY, OF_NUMBER, OF_CATEGORY = len(SPANS) + 3, 3, 2

# An entity's row is its PACE, and then a USUAL for each number and a RECENT for each category.
PACE = np.dtype(
    [
        *((name, float) for name in ("hash", "tick", "time", "label_time")),
        *(("counts", "f4", len(SPANS)), ("quick", "f4"), ("slow", "f4")),
    ]
)
USUAL = np.dtype([(name, "f4") for name in ("mean", "count", "hour", "day")])
# Values, the latest first: each is a fingerprint, and the step of time in which it was first met.
RECENT = np.dtype([("values", "u4", 15), ("novelties", "f4")])
_STEP, _STEP_BITS, _FINGERPRINTS = 300.0, 20, 4095
FIELD = np.dtype([(name, np.int64) for name in ("code", "start", "column", "count", "negatives")])
_MEMORY, _FIELD_MEMORY = 500.0, 10_000.0
_LARGEST, _NEVER = 1e30, 365 * 86400.0
_RECENT = 16  # records, that tell the stream's time
_SETTLED = 32  # numbers, that show whether a field is an amount


class Entities(Struct):
    table: Saved[Table]
    fields: Saved[Records]  # that it follows
    ticks: Saved[float]  # records that have moved it
    times: Saved[Floats]  # of the latest of those, in a ring
    labels: Saved[float]
    mean: Saved[float]  # of those. An entity's own means are kept less this
    code: int  # of its own field
    timed: bool
    places: Ints  # from a cell's code to its field
    numbers_left: int
    categories_left: int
    wanted: int  # the code of a field to follow, for which the walk has stopped
    _pace: Record  # these three stand for their types
    _usual: Record
    _recent: Record

    def __init__(self, code: int, timed: bool) -> None:
        self.code, self.timed, self.fields = code, timed, np.zeros(0, FIELD)
        self._pace, self._usual, self._recent = (np.zeros((), t) for t in (PACE, USUAL, RECENT))
        self.table, self.times = Table(width(PACE), ROOM), np.full(_RECENT, -np.inf)
        self.follow([])

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.fields = self.fields[:0]
        self.follow(arrays["fields"].view(FIELD)["code"].ravel().tolist())
        super().load(arrays)

    def follow(self, codes: list[int]) -> None:
        """These fields too."""
        added = np.zeros(len(codes), FIELD)
        added["code"] = codes
        self.fields = fields = np.concatenate([self.fields, added])
        is_number = fields["code"] & KIND == NUMBER
        starts = np.cumsum(np.r_[width(PACE), np.where(is_number, width(USUAL), width(RECENT))])
        columns = np.cumsum(np.r_[OF_ENTITY, np.where(is_number, OF_NUMBER, OF_CATEGORY)])
        fields["start"], fields["column"], self.columns = starts[:-1], columns[:-1], columns[-1]
        narrow, self.table = self.table, Table(starts[-1], ROOM)
        self.table.load(narrow.state())
        self.places = hashing.table_of(fields["code"].copy(), np.arange(len(fields)), 64)
        self.numbers_left = MOST_NUMBERS - int(is_number.sum())
        self.categories_left, self.wanted = MOST_CATEGORIES - int((~is_number).sum()), 0

    @kernel
    def walk(self, block: Block, actions: Flags, start: int, out: Floats) -> int:
        """To the end, or until a field is `wanted` or the table is tight. Says where that is."""
        for i in range(start, len(actions)):
            self._expect(block, min(i + 2, len(actions) - 1), min(i + 4, len(actions) - 1))
            codes, numbers = block.row(i)
            if actions[i] & ASKS:
                self.see(codes, numbers, block.heads[i].time, actions[i] & MOVES != 0, out[i])
            if self.wanted:
                return i
            if actions[i] & TEACHES:
                time = self._time(block.heads[i].time)
                self._learn(self._identity(codes, numbers), block.labels[i, 0], time)
            if self.table.is_tight():
                return i + 1
        return len(actions)

    @kernel
    def see(self, codes: Ints, numbers: Floats, time: float, moves: bool, out: Floats) -> None:
        """Describe a record, unless it would move a field that is not yet followed."""
        identity, places = self._identity(codes, numbers), scratch(len(codes))
        fill(out, math.nan)
        for c, code in enumerate(codes):
            places[c] = -1 if math.isnan(numbers[c]) else hashing.get(self.places, code)
        for c in range(len(codes) if moves and identity else 0):
            if places[c] < 0 and not math.isnan(numbers[c]) and self.has_room_for(codes[c]):
                self.wanted = codes[c]
                return
        time = self._time(time)
        if moves:
            self.times[int(self.ticks) % _RECENT], self.ticks = time, self.ticks + 1
        if not identity:
            return
        row = self.table.rows[self.table.claim(identity) if moves else self.table.find(identity)]
        kept = scratch(2 * len(SPANS))
        self._see_pace(placed(self._pace, row, 0), time, moves, kept, out)
        for c, number in enumerate(numbers):
            if places[c] >= 0:
                field = self.fields[int(places[c])]
                if field.code & KIND == NUMBER:
                    usual = placed(self._usual, row, field.start)
                    _see_number(field, usual, number, moves, kept, out[field.column :])
                else:
                    recent = placed(self._recent, row, field.start)
                    _see_value(recent, int(number), time, moves, kept, out[field.column :])
        for field in self.fields[: len(self.fields) * moves]:
            self._decay(field, row, kept, out)

    @inlined
    def _expect(self, block: Block, near: int, far: int) -> None:
        """Have the memory of later rows fetched."""
        codes, numbers = block.row(far)
        hashing.expect(self.table.index, self._identity(codes, numbers))
        codes, numbers = block.row(near)
        prefetch((self.table.rows,), self.table.find(self._identity(codes, numbers)))

    @inlined
    def _time(self, given: float) -> float:
        return self.ticks if not self.timed else self._now() if math.isnan(given) else given

    @kernel
    def _now(self) -> float:
        """The newest of the latest times, unless it is a day past all the others."""
        newest, second = -math.inf, -math.inf
        for time in self.times:
            newest, second = max(newest, time), max(second, min(newest, time))
        if newest == -math.inf:
            return 0.0
        return second if newest - SPANS[DAY] > second > -math.inf else newest

    @inlined
    def _identity(self, codes: Ints, numbers: Floats) -> int:
        for c, code in enumerate(codes):
            if code & ~KIND == self.code and not math.isnan(numbers[c]):
                return int(numbers[c])
        return 0

    @inlined
    def _learn(self, identity: int, label: float, time: float) -> None:
        place, gap = self.table.find(identity), clip(label - self.mean, _LARGEST)
        if place and self.labels:
            pace = placed(self._pace, self.table.rows[place], 0)
            share = -math.expm1(-abs(time - pace.label_time) / SPANS[-1])
            pace.quick += (gap - pace.quick) / LABELS
            pace.slow += share * (gap - pace.slow) if pace.label_time else 0.0
            pace.label_time = time
        self.labels = min(self.labels + 1, _FIELD_MEMORY)
        self.mean += gap / self.labels

    @kernel
    def has_room_for(self, code: int) -> bool:
        if code & KIND == NUMBER:
            return self.numbers_left > 0
        return code & KIND == CATEGORY and code & ~KIND != self.code and self.categories_left > 0

    @inlined
    def _see_pace(self, pace: Record, time: float, moves: bool, kept: Floats, out: Floats) -> None:
        """For each span, `kept` gets the share that is left of the past, and then of this record.

        A late record fades itself. But a wrong date ahead must not stop an entity's clock.
        """
        gap = min(abs(time - pace.time), _NEVER) if pace.tick else _NEVER
        is_late = pace.tick > 0 and time < pace.time and pace.time <= self._now()
        for n in range(len(SPANS)):
            faded = math.exp(-gap / SPANS[n]) if gap < 30 * SPANS[n] else 0.0
            kept[n], kept[OWN + n] = (1.0, faded) if is_late else (faded, 1.0)
            count = kept[n] * pace.counts[n]
            out[n] = _log1p(count)
            if moves:
                pace.counts[n] = count + kept[OWN + n]
        out[len(SPANS)] = _log1p(gap)
        out[len(SPANS) + 1], out[len(SPANS) + 2] = pace.quick, pace.slow
        if moves:
            pace.tick, pace.time = self.ticks, pace.time if is_late else time

    @inlined
    def _decay(self, field: Record, row: Floats, kept: Floats, out: Floats) -> None:
        """The sums of a field that the record lacks."""
        if math.isnan(out[field.column]) and field.code & KIND == NUMBER:
            usual = placed(self._usual, row, field.start)
            usual.hour, usual.day = kept[HOUR] * usual.hour, kept[DAY] * usual.day
        elif math.isnan(out[field.column]):
            recent = placed(self._recent, row, field.start)
            recent.novelties = kept[DAY] * recent.novelties


@inlined
def _log1p(x: float) -> float:
    return math.log(1 + x) if x else 0.0


@inlined
def _stretched(x: float) -> float:
    """Its log is that of 1 + |x|, with the sign of x."""
    return 1 + x if x >= 0 else 1 / (1 - x)


@inlined
def _see_number(
    field: Record, usual: Record, number: float, moves: bool, kept: Floats, out: Floats
) -> None:
    """The log of its ratio to the entity's mean, or near 0 their gap; and an amount's sums."""
    hour, day = kept[HOUR] * usual.hour, kept[DAY] * usual.day
    out[0] = math.log(_stretched(number) / _stretched(usual.mean)) if usual.count else 0.0
    if field.count >= _SETTLED and 10 * field.negatives < field.count:
        out[1], out[2] = _log1p(hour), _log1p(day)
    if moves:
        number = clip(number, _LARGEST)
        usual.hour = hour + kept[OWN + HOUR] * max(number, 0.0)
        usual.day = day + kept[OWN + DAY] * max(number, 0.0)
        usual.count = min(usual.count + 1, _MEMORY)
        usual.mean += (number - usual.mean) / usual.count
        field.count, field.negatives = field.count + 1, field.negatives + (number < 0)


@inlined
def _see_value(
    recent: Record, hashed: int, time: float, moves: bool, kept: Floats, out: Floats
) -> None:
    """How long the entity has had it, which is 0 if it is new; and how many have lately been."""
    values, mask = recent.values, (1 << _STEP_BITS) - 1
    fingerprint, step = 1 + hashed % _FINGERPRINTS, int(time // _STEP) & mask
    place, novelties = 0, kept[DAY] * recent.novelties
    while place < len(values) - 1 and values[place] >> _STEP_BITS != fingerprint:
        place += 1
    is_new = values[place] >> _STEP_BITS != fingerprint
    steps = (step - int(values[place])) & mask
    out[0] = 0.0 if is_new else math.log(2 + min(steps, mask + 1 - steps))
    out[1] = _log1p(novelties)
    if moves:
        entry = fingerprint << _STEP_BITS | step if is_new else int(values[place])
        for n in range(place, 0, -1):
            values[n] = values[n - 1]
        values[0], recent.novelties = entry, novelties + kept[OWN + DAY] * is_new
