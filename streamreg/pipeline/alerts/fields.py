"""Gauges on fields: whether each comes, of what kind its values are, and where they lie."""

import math
from collections.abc import Mapping

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg import hashing
from streamreg.compiled import (
    Floats,
    Ints,
    Records,
    Saved,
    Struct,
    inlined,
    kernel,
    vectorised,
)
from streamreg.compiled.vectors import clear, copy, fill
from streamreg.features.block import CATEGORY, KIND, NUMBER, UNKNOWN, Block
from streamreg.pipeline.alerts.gauge import GAUGE, WINDOW, Rule, Terms, watch_share, watch_values

# A field's gauges: the share of records that have it; of its values, the share of numbers and that
# of repeats; the numbers, and the logarithms of their sizes; and how unusual its categories are.
PRESENCE, NUMERIC, REPEATS, LEVEL, SIZE, NOVELTY, GAUGES = range(7)
_PRESENCE, _NUMERIC, _REPEATS = Rule(0.2, side=-1.0), Rule(0.2), Rule(0.4, side=1.0)
_LEVEL, _LOGARITHM = Rule(relative=1e-9), Rule(1.0)
FIELD = np.dtype([(name, np.int64) for name in ("code", "born", "seen", "categories")])
_PLAN = np.dtype([(name, np.int64) for name in ("place", "kind")])
NO_SHAPE = -1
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
    plan: Records  # for each cell of rows that have this shape and so many cells
    shape: int
    cells: int
    scratch: Floats

    def __init__(self, size: int) -> None:
        self.fields, self.gauges = np.zeros(size + 1, FIELD), np.zeros((size + 1, GAUGES), GAUGE)
        self.kinds, self.values = np.zeros((size, WINDOW), np.int64), np.zeros((size, WINDOW))
        self.buckets, self.scratch = np.zeros((size, BUCKETS)), np.zeros((3, WINDOW))
        self.plan = np.zeros(0, _PLAN)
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
                mark ^= field.code + g if gauge.raised else 0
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
        present, numbers, categories = _sort_out(kinds, values, levels, sizes)
        repeats, last = 0, math.nan
        for r in range(WINDOW):
            if kinds[r]:
                repeats, last = repeats + (values[r] == last), values[r]
        surprises = surprises[: WINDOW if categories and field.categories >= 2 * WINDOW else 0]
        for r in range(len(surprises)):
            rarity = (field.categories + 1.0) / (buckets[_bucket(values[r])] + 0.5)
            surprises[r] = _log2(rarity) if kinds[r] == IS_CATEGORY else math.nan
        # A field that began late may be one that comes in spells.
        quick = Terms(_LATE_WARM_UP if field.born > 1 else _SHORT_WARM_UP, patience)
        slow = Terms(max(quick.warm_up, _WARM_UP), patience)
        watch_share(gauges[PRESENCE], present, WINDOW, _PRESENCE, quick)
        watch_share(gauges[NUMERIC], numbers, present, _NUMERIC, quick)
        watch_share(gauges[REPEATS], repeats, present, _REPEATS, slow)
        watch_values(gauges[LEVEL], levels, _LEVEL, slow)
        watch_values(gauges[SIZE], sizes, _LOGARITHM, slow)
        watch_values(gauges[NOVELTY], surprises, _LOGARITHM, slow)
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
        copy(self.buckets[place], self.buckets[last])
        clear(self.buckets[last])
        for g in range(GAUGES):
            self.gauges[place, g], self.gauges[last, g] = self.gauges[last, g], self.gauges[-1, g]


@vectorised
def _sort_out(kinds: Ints, values: Floats, levels: Floats, sizes: Floats) -> tuple[int, int, int]:
    """Fill in a window's numbers and their logarithms. Counts values, numbers and categories."""
    present, numbers, categories = 0, 0, 0
    for r in range(WINDOW):
        kind, value = kinds[r], values[r]
        levels[r] = value if kind == IS_NUMBER else math.nan
        sizes[r] = _log2(abs(value)) if (kind == IS_NUMBER) & (value != 0) else math.nan
        present, numbers = present + (kind != ABSENT), numbers + (kind == IS_NUMBER)
        categories += kind == IS_CATEGORY
    return present, numbers, categories


@inlined
def _bucket(hashed: float) -> int:
    return int(hashed) % BUCKETS


@inlined
def _log2(size: float) -> float:
    """To within 0.09, from the bits alone."""
    return np.int32(np.float64(size).view(np.int64) >> 32) / 2.0**20 - 1023
