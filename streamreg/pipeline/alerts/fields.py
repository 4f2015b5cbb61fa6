"""Gauges on fields: whether each comes, of what kind its values are, and where they lie."""

import math
from collections.abc import Mapping

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg import hashing
from streamreg.compiled import Flags, Floats, Ints, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.vectors import clear, copy, fill
from streamreg.features.block import CATEGORY, KIND, NUMBER, UNKNOWN, Block
from streamreg.pipeline.alerts import values as v
from streamreg.pipeline.alerts.gauge import GAUGE, WINDOW, Rule, Terms, watch_share, watch_values
from streamreg.pipeline.alerts.values import ABSENT, IS_CATEGORY, IS_NUMBER, IS_OTHER

# A field's gauges: the share of records that have it; of its values, the share of numbers and that
# of the commonest; the numbers, and the logarithms of their sizes; how unusual its categories are;
# and the shares of values that are unlike any before, and of numbers that are wildly so.
PRESENCE, NUMERIC, MODE, LEVEL, SIZE, NOVELTY, STRANGE, WILD, GAUGES = range(9)
_PRESENCE, _NUMERIC = Rule(0.2, side=-1.0), Rule(0.2)
_LEVEL, _LOGARITHM, _SOME = Rule(relative=1e-9), Rule(1.0), Rule(0.035, share=0.0, side=1.0)
FIELD = np.dtype([(name, np.int64) for name in ("code", "born", "seen", "categories", "alerts")])
_PLAN = np.dtype([(name, np.int64) for name in ("place", "kind")])
NO_SHAPE = -1
BUCKETS = 256
_SHORT_WARM_UP, _WARM_UP, _LATE_WARM_UP = 2.0, 8.0, 32.0
_BY_FIELD = "fields", "kinds", "values", "gauges", "ranges", "sights"


class Panel(Struct):
    count: Saved[int]  # of the fields in use
    row: Saved[int]  # of the window under way
    windows: Saved[int]
    mark: Saved[int]  # changes whenever the set of raised gauges does
    fields: Saved[Records]
    kinds: Saved[Flags]
    values: Saved[Floats]
    gauges: Saved[Records]
    ranges: Saved[Records]
    sights: Saved[Records]
    buckets: Floats  # how often each field's categories have come, by hash
    admitted: int
    table: Ints  # from a field's code to its place
    plan: Records  # for each cell of rows that have this shape and so many cells
    shape: int
    cells: int
    scratch: Floats
    tally: Flags

    def __init__(self, size: int) -> None:
        self.fields, self.gauges = np.zeros(size + 1, FIELD), np.zeros((size + 1, GAUGES), GAUGE)
        self.kinds, self.values = np.zeros((size, WINDOW), np.uint8), np.zeros((size, WINDOW))
        self.buckets, self.scratch = np.zeros((size, BUCKETS)), np.zeros((3, WINDOW))
        self.ranges, self.sights = np.zeros(size + 1, v.RANGE), np.zeros(size + 1, v.SIGHT)
        self.plan, self.tally = np.zeros(0, _PLAN), np.zeros(1 << v.TALLY_BITS, np.uint8)
        self.load({})

    @property
    def codes(self) -> Ints:
        return self.fields["code"][: self.count].copy()

    def state(self) -> dict[str, np.ndarray]:
        arrays = {n: a[: self.count] if n in _BY_FIELD else a for n, a in super().state().items()}
        return arrays | {"buckets": self.buckets[np.flatnonzero(self.fields["categories"])]}

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        self.buckets[np.flatnonzero(self.fields["categories"])] = arrays.get("buckets", 0)
        self.table = hashing.table_of(self.codes, np.arange(self.count), len(self.kinds))

    def expect(self, block: Block) -> None:
        self.plan, self.shape = np.empty(block.heads["cells"].max(initial=0), _PLAN), NO_SHAPE

    @inlined
    def add(self, shape: int, codes: Ints, numbers: Floats) -> None:
        """A record's cells, to the row under way."""
        if shape != self.shape or len(codes) != self.cells:
            self._make_plan(shape, codes, numbers)
        row, plan, kinds, values = uintp(self.row), self.plan, self.kinds, self.values
        for c in range(uintp(len(codes))):
            place, kind = uintp(plan[c].place), plan[c].kind
            if kind and not math.isnan(numbers[c]) and not kinds[place, row]:
                kinds[place, row], values[place, row] = kind, numbers[c]

    @kernel
    def close_window(self, patience: float) -> int:
        """Returns a number that changes whenever the set of raised gauges does."""
        mark = 0
        for place in range(self.count - 1, -1, -1):
            field, came = self.fields[place], self._watch(place, patience)
            field.seen += came
            if not came and field.seen <= 2:  # lest strays take up all the room
                self._evict(place)
                continue
            for g, gauge in enumerate(self.gauges[place]):
                mark += (field.code * (2 * g + 1) + g) * (gauge.raised != 0)
        self.row, self.windows = 0, self.windows + 1
        return mark

    @kernel
    def _make_plan(self, shape: int, codes: Ints, numbers: Floats) -> None:
        """A field is admitted with its first value, if there is room."""
        self.shape, self.cells = shape, len(codes)
        for c, code in enumerate(codes):
            planned, kind, place = self.plan[c], code & KIND, hashing.get(self.table, code & ~KIND)
            if place < 0 and self.count < len(self.kinds) and math.isnan(numbers[c]):
                self.shape = NO_SHAPE  # so that the next row is looked at too
            elif place < 0 and self.count < len(self.kinds):
                place, self.count, self.admitted = self.count, self.count + 1, self.admitted + 1
                self.fields[place].code, self.fields[place].born = code & ~KIND, self.windows
                hashing.put(self.table, code & ~KIND, place)
            is_watched = place >= 0 and kind != UNKNOWN
            watched = IS_NUMBER if kind == NUMBER else IS_CATEGORY if kind == CATEGORY else IS_OTHER
            planned.place, planned.kind = place, watched if is_watched else ABSENT

    @inlined
    def _watch(self, place: int, patience: float) -> int:
        """Returns how many values the field had."""
        field, gauges, buckets = self.fields[place], self.gauges[place], self.buckets[place]
        kinds, values = self.kinds[place], self.values[place]
        levels, sizes, surprises = self.scratch[0], self.scratch[1], self.scratch[2]
        present, numbers, categories = v.sort_out(kinds, values, levels, sizes)
        commonest, repeats = v.mode(kinds, values, self.tally)
        known = self.ranges[place]
        low, high = known.next_low, known.next_high  # this window may hold the start of a fault
        strange, wild = v.count_strange(known, levels) if numbers else (0, 0)
        surprises = surprises[: WINDOW if categories and field.categories >= 2 * WINDOW else 0]
        for r in range(len(surprises)):
            earlier, is_category = buckets[_bucket(values[r])], kinds[r] == IS_CATEGORY
            rarity = (field.categories + 1.0) / (earlier + 0.5)
            surprises[r] = v.log2(rarity) if is_category else math.nan
            strange += is_category and not earlier
        # A field that began late may be one that comes in spells.
        warm_up, is_harmless = _LATE_WARM_UP if field.born > 1 else _SHORT_WARM_UP, not field.alerts
        quick = Terms(warm_up, patience, is_harmless)
        slow = Terms(max(warm_up, _WARM_UP), patience, is_harmless)
        watch_share(gauges[PRESENCE], present, WINDOW, _PRESENCE, quick)
        watch_share(gauges[NUMERIC], numbers, present, _NUMERIC, quick)
        watch_share(gauges[MODE], repeats, present - 1, _SOME, slow)
        watch_values(gauges[LEVEL], levels, _LEVEL, slow)
        watch_values(gauges[SIZE], sizes, _LOGARITHM, slow)
        watch_values(gauges[NOVELTY], surprises, _LOGARITHM, slow)
        # At first, every value is new.
        if field.seen >= WINDOW * slow.warm_up / 2 and (len(surprises) or not categories):
            terms = Terms(slow.warm_up / 2, patience, False)
            watch_share(gauges[STRANGE], strange, present, _SOME, terms)
        # Wild numbers are never usual, so that gauge has nothing to learn. The range has.
        if (known.windows > 2 * _WARM_UP and known.high > known.low) or gauges[WILD].raised:
            watch_share(gauges[WILD], wild, numbers, _SOME, Terms(0.0, patience, False))
        is_calm = True
        for gauge in gauges:
            is_calm &= not (gauge.strikes or gauge.raised)
        if is_calm:
            v.widen(known, low, high)
        else:
            v.note(self.sights[place], known, levels, commonest)
        if field.alerts:  # what a fault brought is to be strange again when it comes back
            known.next_low, known.next_high = known.low, known.high
            known.windows *= gauges[STRANGE].count > 0  # unless it has become the norm
        if categories and not (gauges[NOVELTY].strikes or gauges[NOVELTY].raised):
            field.categories += categories
            for r, kind in enumerate(kinds):
                if kind == IS_CATEGORY:
                    buckets[_bucket(values[r])] += 1
        fill(kinds, ABSENT)
        clear(values)
        return present

    @inlined
    def _evict(self, place: int) -> None:
        """The last takes its place. Its window has been closed, and the evicted one has no past."""
        last, self.shape = self.count - 1, NO_SHAPE
        self.count = last
        hashing.remove(self.table, self.fields[place].code)
        if place < last:
            hashing.put(self.table, self.fields[last].code, place)
        self.fields[place], self.fields[last] = self.fields[last], self.fields[-1]
        self.ranges[place], self.ranges[last] = self.ranges[last], self.ranges[-1]
        self.sights[place], self.sights[last] = self.sights[last], self.sights[-1]
        copy(self.buckets[place], self.buckets[last])
        clear(self.buckets[last])
        for g in range(GAUGES):
            self.gauges[place, g], self.gauges[last, g] = self.gauges[last, g], self.gauges[-1, g]


@inlined
def _bucket(hashed: float) -> int:
    return int(hashed) % BUCKETS
