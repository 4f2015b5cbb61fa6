"""A fast level for each key and for the stream, which takes a burst so that no other layer has to.

A label is a surprise only if no settled expert saw it coming. Those glimpse the labels that are
held back, so once they have found the field that announces a burst, it is a burst no longer.
"""

import math

import numpy as np

from streamreg.compiled import Record, Saved, inlined, kernel
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.frame import Frame
from streamreg.learners.auto.layers.ratios import Ratios
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import bursts
from streamreg.learners.common.bursts import HABITS, MODEL, SHORTEST, YOUNG

SELDOM_ZERO = 0.9  # a chance that the label is not zero
WILD_MISS = 100.0


class Bursts(NumberLayer):
    key_habits: Saved[Record]
    stream_habits: Saved[Record]
    witness: Saved[int]  # the last key that spoke for the stream: one key alone cannot
    frame: Frame
    tally: Tally
    ratios: Ratios
    # Of the label at hand, as the levels see it.
    is_evidence: bool
    y: float
    mean: float
    unit: float
    miss: float

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.key_habits, self.stream_habits = np.zeros((), HABITS), np.zeros((), HABITS)
        self.frame, self.tally, self.ratios = stack[Frame], stack[Tally], stack[Ratios]

    @inlined
    def predict(self, row: Row) -> None:
        key, stream, clock = self.frame.key(row), self.frame.stream, self.tally.clock
        origin, gain, stretch = bursts.answer(key, clock, row.usual_delay)
        outer = stream.origin, stream.scale, stream.scale
        if key.leader == MODEL:  # or the key's own rule has the last word
            outer = bursts.answer(stream, clock, row.usual_delay)
        row.answer_origin, row.gain = outer[0] + outer[1] * origin, outer[1] * gain
        row.stretch, row.is_led = outer[2] * stretch, key.leader != MODEL or stream.leader != MODEL

    @kernel
    def judge(self, row: Row) -> None:
        key, stream = self.frame.key(row), self.frame.stream
        self._measure(row)
        if stream.leader != MODEL and key.length and key.began > stream.began - SHORTEST:
            bursts.end(key)  # it was only the first to show the stream's
        if not row.is_again:
            self._follow(row, key, stream)
        is_stuck = bursts.is_stuck(stream, self.stream_habits)
        is_stuck &= bursts.repeats(stream, row.y, abs(row.scale) * row.key_unit)
        is_stuck |= bursts.is_stuck(key, self.key_habits)
        row.pull = 0.0 if is_stuck else bursts.pull(max(key.length, stream.length), row.count)
        row.pull *= row.has_scale
        clock = self.tally.clock
        is_explained = bursts.is_explained(key, clock) or bursts.is_explained(stream, clock)
        # One wild label that is learned sets the filters chasing, and then no rule can fit.
        is_explained |= 0 < max(key.length, stream.length) <= SHORTEST and row.miss > WILD_MISS
        row.is_explained = row.has_scale and (is_stuck or is_explained)
        row.calm_label = bursts.unburst(key if key.length else stream, row.label, row.steady)
        has_zeros = row.zeros > 1 - SELDOM_ZERO
        if key.length:
            bursts.settle_if_lasting(key, self.key_habits, self.tally.key(row).count, has_zeros)
        elif stream.length:
            bursts.settle_if_lasting(stream, self.stream_habits, row.count, has_zeros)

    @inlined
    def _measure(self, row: Row) -> None:
        """Where zeros are usual, a label is judged by its size, and a zero is no evidence."""
        ratios, base = self.ratios, row.experts[self.base, 0]
        chance = ratios.chance if ratios.is_awake else 1.0
        other = chance * ratios.size if ratios.is_awake else base
        row.least_error = _distance(row.label, base, row.steady, other)
        self.y, self.mean, self.unit = chance * row.label, base, row.key_unit
        self.is_evidence, log_miss, most = row.y != 0 or chance > SELDOM_ZERO, 0.0, math.inf
        if ratios.is_awake and row.label * other >= 0:
            spread = math.sqrt(ratios.noise + ratios.sizes.variance)
            self.unit = max(abs(other) * spread, chance * row.key_unit / 100)
            self.mean = base if chance > SELDOM_ZERO else other
            nearest = base if abs(base) < abs(other) and base * other > 0 else other
            log_miss = bursts.log_miss(self.y, nearest, spread * abs(nearest))
            if ratios.is_young() and abs(self.y) > abs(other) > 0:  # it may be off by a factor
                most = math.log(self.y / other) ** 2 / ratios.sizes.variance
        miss = min(_distance(self.y, base, row.steady, other) / self.unit, 1e50) ** 2
        self.miss = min(miss, most)
        row.miss = max(self.miss, log_miss) * self.is_evidence

    @inlined
    def _follow(self, row: Row, key: Record, stream: Record) -> None:
        as_it_came = row.y, abs(row.scale) * row.key_unit, self.tally.clock
        bursts.count_repeat(key, self.key_habits, *as_it_came)
        if key.length or stream.leader == MODEL:
            self._show(row, key, self.key_habits, 0.0, 1.0)
        if (row.identity != self.witness or stream.leader != MODEL) and not key.length:
            self.witness = row.identity
            bursts.count_repeat(stream, self.stream_habits, *as_it_came)
            self._show(row, stream, self.stream_habits, key.origin, key.scale)

    @kernel
    def _show(self, row: Row, burst: Record, habits: Record, origin: float, scale: float) -> None:
        counts = row.has_scale and row.count > YOUNG
        counts = counts and (self.is_evidence or bursts.is_stuck(burst, habits))
        if counts and bursts.notice(burst, habits, row.miss):
            y, mean = origin + scale * self.y, origin + scale * self.mean
            unit = abs(scale) * self.unit
            bursts.follow(burst, habits, y, mean, unit, self.miss, self.tally.clock)


@inlined
def _distance(y: float, base: float, line: float, ratios: float) -> float:
    return min(abs(y - base), abs(y - line), abs(y - ratios))
