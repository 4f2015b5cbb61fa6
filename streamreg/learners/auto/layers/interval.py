"""The answer for a number, in the user's units, with an interval that is calibrated on the stream.

A late label is held against today's calibration, so that no delay is in that loop to make it swing.
One slow loop then widens all intervals until those that were issued cover their share.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Record, Records, Saved, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common import calibration as c
from streamreg.learners.common import quantiles
from streamreg.learners.common.calibration import AGES, LABELS, age_of

# Young keys, the lowest predictions and the highest are each calibrated apart, as a group.
GROUPS = AGES + 2
# The doubt is the variance that rare events have put into the bias.
GROUP = record_type("value", "count", "bias", "unit", "skew", "doubt")
END_SHARE, END_ROWS, END_AGE, END_RATE = 0.12, 300, 1, 0.03
EVENTS, GROWTH = 20.0, 2.0
SLACK_ROWS, MOST_SLACK = 100.0, 3.0
LOWER, UPPER, QUANTILES = 2, 3, 4  # in a prediction


class Interval(NumberLayer):
    CONTEXT = record_type("group")

    groups: Saved[Records]
    offsets: Saved[Floats]  # of each group's quantiles
    low_end: Saved[float]
    high_end: Saved[float]
    slack: Saved[float]  # the log of the factor for late labels
    seen: Saved[Record]
    level: float
    levels: Floats  # of the quantiles
    keyed: bool
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.level, self.keyed, self.tally = stack.job.level, stack.job.keyed, stack[Tally]
        self.groups, self.seen = np.zeros(GROUPS, GROUP), np.zeros((), LABELS)
        self.groups["value"] = c.normal_reach(self.level)
        self.levels = np.array(stack.job.quantiles, float)
        self.offsets = quantiles.of_normal(stack.job.quantiles, GROUPS)

    @kernel
    def predict(self, row: Row) -> None:
        context = self.context(row)
        if row.is_fresh:
            context.group = self._group(row)
        if row.predicts:
            group, floor = self.groups[int(context.group)], c.floor_of(self.seen)
            mean = max(row.answer_origin + row.gain * self._mean(row, group), floor)
            std = row.stretch * row.std * math.exp(self.slack)
            c.write_interval(group, group, mean, std, floor, row.out, 0, 1)
            offsets = self.offsets[int(context.group)]
            quantiles.write(offsets, mean, std, floor, row.out[QUANTILES:], 1)

    @inlined
    def learn(self, row: Row) -> None:
        group, error = self.groups[int(self.context(row).group)], self._calibrate(row)
        weight = min(EVENTS * (1 - row.zeros), 1.0)  # rare events take longer to show a bias
        kept, before = 1 - weight * c.bias_rate(group.count), group.bias
        unit = max(_unit(row), row.zeros * row.unit)  # a key that has had only zeros seems small
        c.learn_bias(group, group.count, weight * row.weight * error / row.scale, unit, GROWTH)
        group.doubt = kept**2 * group.doubt + (1 - weight) * (group.bias - before) ** 2
        self._learn_ends(row)
        c.see_label(self.seen, row.y)

    @inlined
    def glimpse(self, row: Row) -> None:
        if row.has_scale and not row.is_explained:  # an outlier is a miss all the same
            self._calibrate(row)
        c.see_label(self.seen, row.y)

    @kernel
    def _calibrate(self, row: Row) -> float:
        """Returns the error, in the user's units."""
        number = int(self.context(row).group)
        group = self.groups[number]
        error = row.y - max(row.origin + row.scale * self._mean(row, group), c.floor_of(self.seen))
        score, group.count = error / (abs(row.scale) * row.std), group.count + 1
        c.steer(group, group, score, self.level, row.weight)
        quantiles.learn(self.offsets[number], self.levels, score, group.count, row.weight)
        if row.delay and not math.isnan(row.issued[LOWER]):
            is_missed = not row.issued[LOWER] <= row.y <= row.issued[UPPER]
            step = row.weight * (is_missed - (1 - self.level)) / (row.usual_delay + SLACK_ROWS)
            self.slack = min(max(self.slack + step, 0.0), MOST_SLACK)
        return error

    @inlined
    def _mean(self, row: Row, group: Record) -> float:
        """The bias is shrunk as James and Stein would, so that one rare label does not make one."""
        if not (row.has_scale and group.bias**2 > group.doubt):
            return row.mean
        return row.mean + (1 - group.doubt / group.bias**2) * c.bias_of(group, _unit(row) ** 2)

    @inlined
    def _group(self, row: Row) -> int:
        age = age_of(self.tally.context(row).age) if self.keyed else AGES - 1
        if age < END_AGE or row.count < END_ROWS or self.low_end <= row.mean <= self.high_end:
            return age
        return AGES + (row.mean > self.high_end)

    @inlined
    def _learn_ends(self, row: Row) -> None:
        if row.count < 2:
            self.low_end = self.high_end = row.mean
        step = row.overall * max(10 / math.sqrt(row.count + 10), END_RATE)
        self.low_end += step * (END_SHARE - (row.mean < self.low_end))
        self.high_end -= step * (END_SHARE - (row.mean > self.high_end))


@inlined
def _unit(row: Row) -> float:
    """Of the bias. It must shrink as the errors do, or the first errors would stay in it."""
    return min(row.own_unit, 2 * row.std)
