"""What a window of one field's values holds: its numbers, its commonest value, and strange ones."""

import math

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg.compiled import Flags, Floats, Record, inlined, kernel, summing, vectorised
from streamreg.compiled.records import record_type
from streamreg.pipeline.alerts.gauge import WINDOW, inner_range

ABSENT, IS_NUMBER, IS_CATEGORY, IS_OTHER = range(4)
# The range of the numbers so far, and that which will hold once the stream is calm.
RANGE = record_type("windows", "low", "high", "next_low", "next_high")
# Of the latest window that was unusual, for an alert to quote.
SIGHT = record_type("variance", "mode", "strangest")
TALLY_BITS = 12
# Past a range, a number is strange and then wild: by so many of its widths, or for an amount, at
# such a share of the least.
_STRANGE, _WILD = (0.25, 1 / 2), (2.5, 1 / 16)
_MIX = np.uint64(0x9E3779B97F4A7C15)


@vectorised
def sort_out(kinds: Flags, values: Floats, levels: Floats, sizes: Floats) -> tuple[int, int, int]:
    """Fill in a window's numbers and their logarithms. Counts values, numbers and categories."""
    present, numbers, categories = 0, 0, 0
    for r in range(WINDOW):
        kind, value = kinds[r], values[r]
        levels[r] = value if kind == IS_NUMBER else math.nan
        sizes[r] = log2(abs(value)) if (kind == IS_NUMBER) & (value != 0) else math.nan
        present, numbers = present + (kind != ABSENT), numbers + (kind == IS_NUMBER)
        categories += kind == IS_CATEGORY
    return present, numbers, categories


@kernel
def mode(kinds: Flags, values: Floats, tally: Flags) -> tuple[float, int]:
    """The commonest value, and how often it came again. The tally is blank before and after."""
    most = 0
    for r in range(uintp(WINDOW)):
        place = _place(values[r])
        tally[place] += kinds[r] != ABSENT
        most = max(most, WINDOW * int(tally[place]) + int(np.int64(r)))
    for r in range(uintp(WINDOW)):
        tally[_place(values[r])] = 0
    return values[most % WINDOW], max(most // WINDOW - 1, 0)


@inlined
def count_strange(known: Record, levels: Floats) -> tuple[int, int]:
    """How many numbers are strange, and how many wild. The range is readied to take them in."""
    if _outside(levels, known.next_low, known.next_high) > 1 or not known.windows:
        low, high = inner_range(levels)
        if low <= high and known.windows:
            known.next_low, known.next_high = min(known.next_low, low), max(known.next_high, high)
        elif low <= high:
            known.next_low, known.next_high = known.low, known.high = low, high
            known.windows = 1
    strange = _outside(levels, *_bounds(known, _STRANGE))
    return strange, strange and _outside(levels, *_bounds(known, _WILD))


@inlined
def widen(known: Record, low: float, high: float) -> None:
    if known.windows > 1:
        known.low, known.high = low, high
    known.windows += known.windows > 0


@kernel
def note(sight: Record, known: Record, levels: Floats, commonest: float) -> None:
    count, total, squares, furthest = 0, 0.0, 0.0, 0.0
    for level in levels:
        if not math.isnan(level):
            count, total = count + 1, total + level
    for level in levels:
        if not math.isnan(level):
            squares += (level - total / count) ** 2 / count
        if known.low - level > furthest or level - known.high > furthest:
            sight.strangest, furthest = level, abs(level - min(max(level, known.low), known.high))
    sight.variance, sight.mode = squares, commonest


@inlined
def log2(size: float) -> float:
    """To within 0.09, from the bits alone."""
    return np.int32(np.float64(size).view(np.int64) >> 32) / 2.0**20 - 1023


@inlined
def _bounds(known: Record, limits: tuple[float, float]) -> tuple[float, float]:
    reach = limits[0] * (known.high - known.low) + 1e-9 * abs(known.high)
    least = known.low - reach
    return max(least, limits[1] * known.low) if known.low >= 0 else least, known.high + reach


@summing
def _outside(levels: Floats, least: float, most: float) -> int:
    count = 0
    for r in range(uintp(WINDOW)):
        count += (levels[r] < least) | (levels[r] > most)
    return count


@inlined
def _place(value: float) -> uintp:
    return uintp(np.float64(value).view(np.uint64) * _MIX >> np.uint64(64 - TALLY_BITS))
