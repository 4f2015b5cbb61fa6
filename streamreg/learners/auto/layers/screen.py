"""Which labels of a number to believe, and whether the stream is still the one that was learned.

Every layer learns from what this lets through, so a bad label reaches no summary and no refit.
While labels are held back, the latest of them stand in for the model's answer.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Record, Records, Saved, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import BLOCK, Below, Job, NumberLayer, Row
from streamreg.learners.auto.layers.autoregression import Autoregression
from streamreg.learners.auto.layers.line import Line
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.spread import Spread
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import quarantine
from streamreg.learners.common.calibration import LABELS, see_label
from streamreg.learners.common.noise import NOISE, TAIL, believe, track
from streamreg.learners.common.scaler import COLUMN, settle

IGNORED, NEW_REGIME = -1.0, -2.0  # in place of a robust weight
COLLAPSE, QUICK_RATE, LONG_RATE = 0.05, 0.02, 2e-4
USUAL_SPAN = 15.0  # mean deviations
HELD_RATE = 0.3
# As of a row: the labels seen, as LABELS has them; and what stands in for its answer, if anything.
VIEW = record_type("count", "lowest", "stand_in", "stand_in_variance")


class Screen(NumberLayer):
    KEY = record_type("held", "last_held")  # the mean of the labels that are held, and the last
    CONTEXT = record_type("is_held")

    start: Saved[Record]  # the labels, until they have a scale
    noise: Saved[Record]  # of the errors, in units of each key's own scale
    tail: Saved[Record]
    quarantine: Saved[Record]
    seen: Saved[Record]
    quick_mean: Saved[float]
    quick_size: Saved[float]
    long_size: Saved[float]
    held_variance: Saved[float]
    held_lead: Saved[float]  # by how much the last of them has predicted better than their mean
    has_ended: bool  # the regime
    views: Records  # for each row of a block
    tally: Tally
    scale: Scale
    line: Line
    autoregression: Autoregression
    spread: Spread

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.start, self.noise, self.tail = (np.zeros((), kind) for kind in (COLUMN, NOISE, TAIL))
        self.quarantine, self.seen = np.zeros((), quarantine.QUARANTINE), np.zeros((), LABELS)
        self.views, self.tally, self.scale = np.zeros(BLOCK, VIEW), stack[Tally], stack[Scale]
        self.line, self.autoregression = stack[Line], stack[Autoregression]
        self.spread = stack[Spread]

    @classmethod
    def blank_key(cls, job: Job) -> Floats:
        return np.array([np.nan, 0.0])

    @inlined
    def predict(self, row: Row) -> None:
        key, context, view = self.key(row), self.context(row), self.views[row.place]
        if row.is_fresh:
            context.is_held = min(self.quarantine.length, 1.0)
        view.count, view.lowest, view.stand_in = self.seen.count, self.seen.lowest, math.nan
        if row.predicts and context.is_held and not math.isnan(key.held):
            view.stand_in = key.last_held if self.held_lead > 0 else key.held
            view.stand_in_variance = self.held_variance

    @kernel
    def judge(self, row: Row) -> None:
        if self.start.scale == 0:
            self._settle(row.y)
            row.robust_weight = IGNORED
        else:
            row.robust_weight = self._weigh(row) if self.spread.context(row).noise > 0 else IGNORED
        self.has_ended = row.robust_weight == NEW_REGIME
        if row.robust_weight != 1:
            row.label = row.experts[self.base, 0] + max(row.robust_weight, 0.0) * row.error
            row.recent_label = min(max(row.y, min(row.low, row.label)), max(row.high, row.label))
        self._hold(self.key(row), row.y, row.robust_weight < 0)
        see_label(self.seen, row.y)

    @inlined
    def is_due(self) -> bool:
        return self.has_ended

    def attend(self, stack: Below) -> None:
        if self.has_ended:
            stack.begin()
            tally, scale, screen = stack[Tally], stack[Scale], stack[Screen]
            tally.clock = tally.born = self.tally.clock
            tally.regime = self.tally.regime + 1
            tally.mean = scale.low = scale.high = self.quarantine["last"]
            screen.quarantine, screen.seen = self.quarantine, self.seen

    @inlined
    def _settle(self, y: float) -> None:
        """The first few labels set the level of the filters."""
        start, scale = self.start, self.scale
        settle(start, y)
        quarantine.is_stuck(self.quarantine, y, 0.0)
        self.tally.mean = scale.low = scale.high = start.centre
        scale.variance = start.scale**2
        self.line.filters.anchor(start.centre)
        self.autoregression.filters.anchor(start.centre)
        self.spread.noise.variance = self.noise.variance = 1.0 * (start.scale > 0)

    @inlined
    def _weigh(self, row: Row) -> float:
        """The label's weight, or IGNORED while labels are grossly off or stuck, or NEW_REGIME."""
        span = row.high - row.low  # which heavy tails stretch far beyond the usual labels
        span = min(span, max(span / 4, USUAL_SPAN * self.long_size))
        is_large = abs(row.error) > max(span, quarantine.LARGE * row.unit)
        verdict = quarantine.hold(self.quarantine, row.y, is_large, row.count)
        if verdict == quarantine.HELD:
            self.tail.pending = 0.0
            return IGNORED
        if verdict == quarantine.CHANGED:
            return NEW_REGIME
        if row.count > quarantine.YOUNG:
            self.noise.alarm = 0.0
        error = row.error / row.unit
        weight = believe(self.tail, error, math.sqrt(track(self.noise, error)), row.count)
        return NEW_REGIME if weight == 1 and self._has_collapsed(row) else weight

    @inlined
    def _has_collapsed(self, row: Row) -> bool:
        """Whether the labels have varied far less than they used to, for longer than ever."""
        self.quick_mean += max(1 / (row.count + 1), QUICK_RATE) * (row.y - self.quick_mean)
        size = abs(row.y - self.quick_mean)
        self.quick_size += QUICK_RATE * (size - self.quick_size)
        self.long_size += max(1 / (row.count + 1), LONG_RATE) * (size - self.long_size)
        is_calm = self.quick_size < COLLAPSE * self.long_size
        return not self.quarantine.repeats and quarantine.is_unheard_of(self.quarantine, is_calm)

    @inlined
    def _hold(self, key: Record, y: float, is_ignored: bool) -> None:
        if not is_ignored:
            key.held, self.held_variance = math.nan, 0.0
        elif math.isnan(key.held):
            key.held = key.last_held = y
        else:
            lead = abs(y - key.held) - abs(y - key.last_held)
            self.held_variance += HELD_RATE * ((y - key.held) ** 2 - self.held_variance)
            self.held_lead += HELD_RATE * (lead - self.held_lead)
            key.held, key.last_held = key.held + HELD_RATE * (y - key.held), y
