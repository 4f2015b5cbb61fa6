"""Gauges on fields: whether each comes, of what kind its values are, and where they lie."""

import math
from collections.abc import Mapping

import numpy as np

from streamreg import hashing, limits
from streamreg.compiled import Floats, Ints, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.vectors import clear, copy, fill
from streamreg.features.block import CATEGORY, KIND, NUMBER, UNKNOWN
from streamreg.pipeline.alerts.gauge import GAUGE, WINDOW, Rule, Terms, watch_share, watch_values

# A field's gauges: the share of records that have it; of its values, the share of numbers and that
# of repeats; the numbers, and the logarithms of their sizes; and how unusual its categories are.
PRESENCE, NUMERIC, REPEATS, LEVEL, SIZE, NOVELTY, GAUGES = range(7)
_PRESENCE, _NUMERIC, _REPEATS = Rule(0.2, side=-1.0), Rule(0.2), Rule(0.4, side=1.0)
_LEVEL, _LOGARITHM = Rule(relative=1e-9), Rule(1.0)
FIELD = np.dtype([(name, np.int64) for name in ("code", "born", "seen", "categories")])
ABSENT, IS_NUMBER, IS_CATEGORY, IS_OTHER = range(4)
BUCKETS = 256
_SHORT_WARM_UP, _WARM_UP, _LATE_WARM_UP = 2.0, 8.0, 32.0
_BY_FIELD = "fields", "kinds", "values", "gauges"


class Panel(Struct):
    count: Saved[int]  # of the fields in use
    row: Saved[int]  # of the window under way
    windows: Saved[int]
    mark: Saved[int]  # changes whenever the set of raised gauges does
    fields: Saved[Records]
    kinds: Saved[Ints]
    values: Saved[Floats]
    gauges: Saved[Records]
    buckets: Floats  # how often each field's categories have come, by hash
    admitted: int
    table: Ints  # from a field's code to its place
    plan: Ints  # the place of the field that was last at each place in a row
    scratch: Floats

    def __init__(self, size: int) -> None:
        self.fields, self.gauges = np.zeros(size + 1, FIELD), np.zeros((size + 1, GAUGES), GAUGE)
        self.kinds, self.values = np.zeros((size, WINDOW), np.int64), np.zeros((size, WINDOW))
        self.buckets, self.scratch = np.zeros((size, BUCKETS)), np.zeros((3, WINDOW + 1))
        self.plan = np.zeros(limits.FIELDS, np.int64)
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

    @inlined
    def add(self, codes: Ints, numbers: Floats) -> None:
        """A record's cells, to the row under way."""
        row, plan, kinds, values = np.uintp(self.row), self.plan, self.kinds, self.values
        for c in range(np.uintp(len(codes))):
            if math.isnan(numbers[c]):
                continue
            kind, code, at = codes[c] & KIND, codes[c] & ~KIND, c % np.uintp(limits.FIELDS)
            if self.fields[np.uintp(plan[at])].code != code:
                plan[at] = self._place_of(code)
            field = np.uintp(plan[at])
            if field < np.uintp(len(kinds)) and kind != UNKNOWN and not kinds[field, row]:
                values[field, row] = numbers[c]
                kinds[field, row] = (
                    IS_NUMBER if kind == NUMBER else IS_CATEGORY if kind == CATEGORY else IS_OTHER
                )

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
                mark ^= field.code + g if gauge.raised else 0
        self.row, self.windows = 0, self.windows + 1
        return mark

    @inlined
    def _place_of(self, code: int) -> int:
        """A new field is admitted, or else gets the place past the last, which is always blank."""
        place = hashing.get(self.table, code)
        if place < 0:
            place = self.count
            if place < len(self.kinds):
                self.count, self.admitted = place + 1, self.admitted + 1
                self.fields[place].code, self.fields[place].born = code, self.windows
                hashing.put(self.table, code, place)
        return place

    @inlined
    def _watch(self, place: int, patience: float) -> int:
        """Returns how many values the field had."""
        field, gauges, buckets = self.fields[place], self.gauges[place], self.buckets[place]
        kinds, values = self.kinds[place], self.values[place]
        levels, sizes, surprises = self.scratch[0], self.scratch[1], self.scratch[2]
        present, numbers, nonzero, categories, repeats, last = 0, 0, 0, 0, 0, math.nan
        for r in range(WINDOW):
            value = values[r]
            if kinds[r] == IS_NUMBER:
                levels[np.uintp(numbers)], sizes[np.uintp(nonzero)] = value, _log2(abs(value))
                numbers, nonzero = numbers + 1, nonzero + (value != 0)
            elif kinds[r] == IS_CATEGORY:
                rarity = (field.categories + 1.0) / (buckets[int(value) % BUCKETS] + 0.5)
                surprises[categories], categories = _log2(rarity), categories + 1
            if kinds[r]:
                present, repeats, last = present + 1, repeats + (value == last), value
        # A field that began late may be one that comes in spells.
        quick = Terms(_LATE_WARM_UP if field.born > 1 else _SHORT_WARM_UP, patience)
        slow, known = Terms(max(quick.warm_up, _WARM_UP), patience), field.categories >= 2 * WINDOW
        watch_share(gauges[PRESENCE], present, WINDOW, _PRESENCE, quick)
        watch_share(gauges[NUMERIC], numbers, present, _NUMERIC, quick)
        watch_share(gauges[REPEATS], repeats, present, _REPEATS, slow)
        watch_values(gauges[LEVEL], levels[:numbers], _LEVEL, slow)
        watch_values(gauges[SIZE], sizes[:nonzero], _LOGARITHM, slow)
        watch_values(gauges[NOVELTY], surprises[: categories * known], _LOGARITHM, slow)
        if categories and not (gauges[NOVELTY].strikes or gauges[NOVELTY].raised):
            field.categories += categories
            for r, kind in enumerate(kinds):
                if kind == IS_CATEGORY:
                    buckets[int(values[r]) % BUCKETS] += 1
        fill(kinds, ABSENT)
        clear(values)
        return present

    @inlined
    def _evict(self, place: int) -> None:
        """The last takes its place. Its window has been closed, and the evicted one has no past."""
        self.count = last = self.count - 1
        hashing.remove(self.table, self.fields[place].code)
        if place < last:
            hashing.put(self.table, self.fields[last].code, place)
        self.fields[place], self.fields[last] = self.fields[last], self.fields[-1]
        copy(self.buckets[place], self.buckets[last])
        clear(self.buckets[last])
        for g in range(GAUGES):
            self.gauges[place, g], self.gauges[last, g] = self.gauges[last, g], self.gauges[-1, g]


@inlined
def _log2(size: float) -> float:
    """To within 0.09, from the bits alone."""
    return np.float64(size).view(np.int64) / 2.0**52 - 1023
