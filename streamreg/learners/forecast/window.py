"""A series' labels as running totals, so that the mean over any stretch of steps is one difference.

A stretch is given by its age and its width: age 0 is the newest label. A missing label is filled in
from older ones alone, so a forecast from an earlier origin knows nothing of what came after that.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Struct, inlined, kernel, summing
from streamreg.compiled.simd import scratch
from streamreg.learners.forecast.series import BLOCKS, KNOWN, STEPS, SUM, Series
from streamreg.learners.forecast.steps import calendar_seasons

PADDING = 192  # steps before the first label, which are taken to be like the first few
FILL_RATE = 0.3
LONGEST_PERIOD, COMPARED = 128, 256  # of a season that is searched for, and the steps that show it
CLEARLY = 0.85  # of the calendar's misfit, what such a season must stay under


class Window(Struct):
    is_open: bool
    size: int  # the steps that it covers
    recent: int  # those that are single
    short: int  # its seasons, or 0
    long: int
    level: float  # which the totals leave out, to keep their precision
    values: Floats
    known: Floats  # 1 for a label, and 0 for one that was filled in
    totals: Floats
    ready: int  # how many of those are filled in
    block: int
    open_steps: int  # between the single steps and the first block
    blocks: int
    block_totals: Floats
    oldest: float  # the value before the first label

    def __init__(self, places: int) -> None:
        self.values, self.known, self.block_totals = np.zeros((3, places + 1))
        self.totals = np.zeros(places + PADDING + 1)

    @kernel
    def open(self, series: Series, which: int) -> None:
        if self.is_open:
            return
        head, labels = series.head(), series.labels[which]
        self.is_open, self.size, self.block = True, int(head.size), series.block()
        self.short, self.long = int(head.short), int(head.long)
        self.recent = recent = min(self.size, series.recent())
        if _take(labels[:recent], self.values, self.known):
            self._fill_gaps((head.low + head.high) / 2)
        self.level, self.blocks, self.open_steps = self.values[0], 0, 0
        values, totals, total = self.values, self.totals, 0.0
        for age in range(np.uint64(recent)):
            total += values[age] - self.level
            totals[age + np.uint64(1)] = total
        first = min(recent, max(self.short, 8))
        self.oldest, self.ready = (total - totals[recent - first]) / first, recent
        self.block_totals[0] = total
        if self.size > recent:
            self._add_blocks(labels[recent:])
        else:
            for n in range(1, PADDING + 1):
                totals[recent + n] = total + n * self.oldest
            self.ready += PADDING

    @inlined
    def total(self, age: int, width: int) -> float:
        """Of a stretch, less the level at each step."""
        if age + width <= self.ready:
            return self.totals[np.uint64(age + width)] - self.totals[np.uint64(age)]
        return self._far_total(age, width)

    @kernel
    def _far_total(self, age: int, width: int) -> float:
        """By the mean over at least a block, which draws a line from each block to the next."""
        wider = max(self.block - width, 0) / 2
        return (self._until(age + width + wider) - self._until(age - wider)) / (
            1 + 2 * wider / width
        )

    @inlined
    def _until(self, age: float) -> float:
        totals, past = self.block_totals, age - self.recent - self.open_steps
        if age <= self.recent:
            return self.totals[max(int(age), 0)]
        if past < 0:
            return totals[0] + past / self.open_steps * (totals[0] - self.totals[self.recent])
        n = min(int(past / self.block), self.blocks)
        slope = (totals[n + 1] - totals[n]) / self.block if n < self.blocks else self.oldest
        return totals[n] + (past - n * self.block) * slope

    @kernel
    def _add_blocks(self, older: Floats) -> None:
        self.open_steps, totals = int(older[STEPS]), self.block_totals
        self.blocks = min(
            (self.size - self.recent - self.open_steps) // self.block, len(older) - BLOCKS
        )
        mean = older[SUM] / older[KNOWN] - self.level if older[KNOWN] else self.oldest
        totals[0] += self.open_steps * mean
        for n in range(self.blocks):
            mean = mean if math.isnan(older[BLOCKS + n]) else older[BLOCKS + n] - self.level
            totals[n + 1] = totals[n] + self.block * mean
        self.oldest = mean

    @kernel
    def _fill_gaps(self, otherwise: float) -> None:
        """As a season before, moved as the labels since then have; or else as the latest labels."""
        values, season, level, move = self.values, self.short, math.nan, 0.0
        has_phase = scratch(self.recent)  # whether that phase of the season has had a label
        for age in range(self.recent - 1, -1, -1):
            before = age + season if season and age + season < self.recent else age
            has_phase[age] = self.known[age] or (before > age and has_phase[before] > 0)
            if self.known[age]:
                level = level + FILL_RATE * (values[age] - level) if level == level else values[age]
                if before > age and has_phase[before]:
                    move += FILL_RATE * (values[age] - values[before] - move)
            else:
                values[age] = (
                    values[before] + move * self.known[before] if has_phase[age] else level
                )
        values[0] = otherwise if math.isnan(values[0]) else values[0]
        for age in range(1, self.recent):  # before the first label
            values[age] = values[age - 1] if math.isnan(values[age]) else values[age]

    @kernel
    def find_seasons(self, step: float) -> tuple[int, int]:
        """The calendar's, and any other period at which the series clearly repeats itself.

        That is found as YIN finds a pitch: by a misfit well below that of all shorter periods.
        """
        short, long = calendar_seasons(step)
        values = self.values[: min(self.recent, COMPARED + LONGEST_PERIOD)]
        longest, half = min(len(values) // 3, LONGEST_PERIOD), len(values) // 2
        misfits, total, found, least = scratch(LONGEST_PERIOD + 1), 0.0, 0, math.inf
        slope = (self.total(0, half) - self.total(half, half)) / half**2 if half else 0.0
        for period in range(1, longest + 1):
            misfits[period] = _misfit(values, period, slope)
            total += misfits[period]
            is_dip = misfits[period] < (CLEARLY - 2 / math.sqrt(len(values))) * total / period
            if is_dip and misfits[period] < least * (0.9 if period > found + 1 else 1.0):
                found, least = period, misfits[period]
        if not found or (0 < short <= longest and least >= CLEARLY * misfits[short]):
            return short, long
        return (min(found, short), max(found, short)) if short else (found, 0)


@summing
def _take(labels: Floats, values: Floats, known: Floats) -> float:
    """Returns how many are missing."""
    missing = 0.0
    for age in range(np.uint64(len(labels))):
        values[age], known[age] = labels[age], labels[age] == labels[age]
        missing += 1 - known[age]
    return missing


@summing
def _misfit(values: Floats, period: int, slope: float) -> float:
    total, older = 0.0, values[period:]
    for age in range(np.uint64(len(older))):
        total += abs(values[age] - older[age] - period * slope)
    return total / len(older)
