"""Gauges on fields: whether each comes, of what kind its values are, and where they lie."""

import math
from typing import NamedTuple

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Records, inlined, kernel
from streamreg.features.values import CATEGORY, KIND, NUMBER, UNKNOWN
from streamreg.pipeline.alerts.gauge import WINDOW, watch_share, watch_values

# A field's gauges: the share of records that have it; of its values, the share of numbers and that
# of repeats; the numbers, and the logarithms of their sizes; and how unusual its categories are.
PRESENCE, NUMERIC, REPEATS, LEVEL, SIZE, NOVELTY, GAUGES = range(7)
CODE, BORN, SEEN, CATEGORIES = range(4)  # a row of `Panel.fields`
COUNT, ROW, WINDOWS, ADMITTED = range(4)  # `Panel.registers`
ABSENT, IS_NUMBER, IS_CATEGORY, IS_OTHER = range(4)
BUCKETS = 256
_WARM_UP, _LATE_WARM_UP = 8.0, 32.0


class Panel(NamedTuple):
    """The first COUNT rows are in use, and their cells of the window under way up to ROW."""

    registers: Ints
    fields: Ints
    kinds: Ints
    values: Floats
    gauges: Records
    buckets: Floats  # how often each field's categories have come, by hash
    table: Ints  # from a field's code to its row
    scratch: Floats


@inlined
def add_cells(panel: Panel, codes: Ints, numbers: Floats) -> None:
    registers = panel.registers
    row = np.uint64(registers[ROW])
    for c in range(len(codes)):
        kind, code = codes[c] & KIND, codes[c] & ~KIND
        field = hashing.get(panel.table, code)
        if field < 0 and registers[COUNT] < len(panel.fields):
            field = _admit(panel, code)
        if field >= 0 and kind != UNKNOWN and not panel.kinds[np.uint64(field), row]:
            panel.values[np.uint64(field), row] = numbers[c]
            panel.kinds[np.uint64(field), row] = (
                IS_NUMBER if kind == NUMBER else IS_CATEGORY if kind == CATEGORY else IS_OTHER
            )


@kernel
def _admit(panel: Panel, code: int) -> int:
    field, registers = panel.registers[COUNT], panel.registers
    registers[COUNT], registers[ADMITTED] = field + 1, registers[ADMITTED] + 1
    panel.fields[field, CODE], panel.fields[field, BORN] = code, registers[WINDOWS]
    hashing.put(panel.table, code, field)
    return field


@kernel
def close_window(panel: Panel, patience: float) -> int:
    """Returns a number that changes whenever the set of raised gauges does."""
    registers, mark = panel.registers, 0
    for field in range(registers[COUNT] - 1, -1, -1):
        came = _watch(panel, field, patience)
        panel.fields[field, SEEN] += came
        if not came and panel.fields[field, SEEN] <= 2:  # lest strays take up all the room
            _evict(panel, field)
            continue
        for g in range(GAUGES):
            if panel.gauges[field, g].raised:
                mark ^= panel.fields[field, CODE] + g
    registers[ROW], registers[WINDOWS] = 0, registers[WINDOWS] + 1
    return mark


@inlined
def _watch(panel: Panel, field: int, patience: float) -> int:
    """Returns how many values the field had."""
    kinds, values, gauges = panel.kinds[field], panel.values[field], panel.gauges[field]
    levels, sizes, surprises = panel.scratch[0], panel.scratch[1], panel.scratch[2]
    buckets, known = panel.buckets[field], panel.fields[field, CATEGORIES]
    present, numbers, nonzero, categories, repeats, last = 0, 0, 0, 0, 0, math.nan
    for r in range(WINDOW):
        value = values[r]
        if kinds[r] == IS_NUMBER:
            levels[np.uint64(numbers)], sizes[np.uint64(nonzero)] = value, _log2(abs(value))
            numbers, nonzero = numbers + 1, nonzero + (value != 0)
        elif kinds[r] == IS_CATEGORY:
            surprises[categories] = _log2((known + 1.0) / (buckets[_bucket(value)] + 0.5))
            categories += 1
        if kinds[r]:
            present, repeats, last = present + 1, repeats + (value == last), value
    # A field that began late may be one that comes in spells.
    warm_up = _LATE_WARM_UP if panel.fields[field, BORN] > 1 else 2.0
    watch_share(gauges[PRESENCE], present, WINDOW, (warm_up, 0.2, 0.0, 0.25, -1.0), patience)
    watch_share(gauges[NUMERIC], numbers, present, (warm_up, 0.2, 0.0, 0.25, 0.0), patience)
    warm_up = max(warm_up, _WARM_UP)
    watch_share(gauges[REPEATS], repeats, present, (warm_up, 0.4, 0.0, 0.25, 1.0), patience)
    watch_values(gauges[LEVEL], levels[:numbers], (warm_up, 0.0, 1e-9, 0.25, 0.0), patience)
    watch_values(gauges[SIZE], sizes[:nonzero], (warm_up, 1.0, 0.0, 0.25, 0.0), patience)
    categories *= known >= 2 * WINDOW
    watch_values(gauges[NOVELTY], surprises[:categories], (warm_up, 1.0, 0.0, 0.25, 0.0), patience)
    learns = not (gauges[NOVELTY].strikes or gauges[NOVELTY].raised)
    for r in range(WINDOW):
        if kinds[r] == IS_CATEGORY and learns:
            buckets[_bucket(values[r])] += 1
            panel.fields[field, CATEGORIES] += 1
        kinds[r], values[r] = ABSENT, 0.0
    return present


@kernel
def _evict(panel: Panel, field: int) -> None:
    """The last takes its place. Its window has been closed, and the evicted one has no past."""
    last = panel.registers[COUNT] - 1
    hashing.remove(panel.table, panel.fields[field, CODE])
    if field < last:
        hashing.put(panel.table, panel.fields[last, CODE], field)
    for j in range(panel.fields.shape[1]):
        panel.fields[field, j], panel.fields[last, j] = panel.fields[last, j] * (field < last), 0
    for j in range(BUCKETS):
        panel.buckets[field, j], panel.buckets[last, j] = panel.buckets[last, j] * (field < last), 0
    for g in range(GAUGES):
        panel.gauges[field, g] = panel.gauges[last, g]
        panel.gauges[last, g] = panel.gauges[len(panel.fields), g]  # a spare row, always blank
    panel.registers[COUNT] = last


@inlined
def _bucket(hashed: float) -> int:
    return int(hashed) % BUCKETS


@inlined
def _log2(size: float) -> float:
    """To within 0.09, from the bits alone."""
    return np.float64(size).view(np.int64) / 2.0**52 - 1023
