"""The first labels, which give the errors a scale, and the bound on each later one."""

import math

import numpy as np

from streamreg.compiled import Record, Saved, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import tail
from streamreg.learners.common.scaler import COLUMN, settle

KNOWN = 4  # labels, before which a key has no scale of its own
OWN_USUAL = 2.0  # since a record's own unit is only a guess


class Outliers(NumberLayer):
    KEY = record_type("was_held")

    start: Saved[Record]  # the labels, until they have a scale
    peak: Saved[float]  # of the errors
    own_peak: Saved[float]  # and of each in its record's own unit
    was_held: Saved[bool]  # the last label
    tally: Tally
    scale: Scale
    line: Line
    autoregression: Autoregression

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.start = np.zeros((), COLUMN)
        self.tally, self.scale = stack[Tally], stack[Scale]
        self.line, self.autoregression = stack[Line], stack[Autoregression]

    @inlined
    def judge(self, row: Row) -> None:
        if self.start.scale == 0:
            self._settle(row.label)
        key, own = self.key(row), math.sqrt(row.miss) * (self.tally.key(row).count >= KNOWN)
        row.is_held = not row.has_scale or row.is_explained
        if not row.is_held:
            size, about = row.least_error, (row.y, row.count, key.was_held > 0 or self.was_held)
            row.is_held = size > tail.bound(self.peak, row.overall)
            row.is_held |= own > tail.bound(self.own_peak, OWN_USUAL)
            self.peak = tail.next_peak(self.peak, size, row.overall, *about)
            self.own_peak = tail.next_peak(self.own_peak, own, OWN_USUAL, *about)
        key.was_held = self.was_held = row.is_held and row.has_scale

    @inlined
    def _settle(self, y: float) -> None:
        """The first few labels set the level of the filters."""
        start, scale = self.start, self.scale
        settle(start, y)
        self.tally.mean = scale.low = scale.high = start.centre
        scale.variance, self.peak = start.scale**2, start.scale
        self.line.filters.anchor(start.centre)
        self.autoregression.filters.anchor(start.centre)
