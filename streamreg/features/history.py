"""What each key's labels were when a record is predicted: the simple rules that a model must beat.

They are the mean, the last label, and the label at the same minute a day and a week before. The
last two are also inputs of `auto`. A label that answers several predictions counts once.
"""

import math

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, Records, Struct, inlined, kernel
from streamreg.compiled.vectors import copy, fill
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.learners.common.table import WORTH, Table, combine

RULES = "mean", "last label", "a day ago", "a week ago"
MEAN, LAST, DAY_AGO, WEEK_AGO = range(len(RULES))
# A key's tally: its samples, their losses, the weighted sum of each target, its last of each, and
# at the end what the weight in those sums is short of the samples: some share their label.
VERSION, LOSS, SUMS, SHORT = 0, 1, 2, -1
# A row of the table of lags is for one minute of the week. It has the latest such minute that had
# labels, their count, the minute before that, and then both minutes' means of each target.
MINUTE, COUNT, EARLIER, MEANS = range(WORTH, WORTH + 4)
_DAY, _WEEK = 1440, 7 * 1440


def blank_tally(targets: int) -> Floats:
    return np.zeros((1, SUMS + 2 * targets + 1))


def blank_lags(targets: int) -> Table:
    return Table(MEANS + 2 * targets)


class History(Struct):
    """Some events, and the keys' history that they read and advance."""

    tallies: Floats  # by slot
    lags: Table
    averages: bool  # whether labels that share a minute are averaged
    flags: Flags
    slots: Ints
    origins: Ints
    keys: Ints
    times: Floats  # local
    targets: Floats
    heads: Records
    # What it fills: for each prediction, and for each event as of its prediction.
    versions: Ints
    rules: Floats
    issued_lags: Floats
    _done: int

    @kernel
    def advance_tallies(self) -> None:
        count, tallies, targets = self.targets.shape[1], self.tallies, self.targets
        for i, flags in enumerate(self.flags):
            tally, rules = tallies[self.slots[i]], self.rules[i]
            if flags & PREDICT:
                self.versions[i] = tally[VERSION]
                fill(rules, math.nan)
                labels = tally[VERSION] - tally[SHORT]
                for k in range(count if labels > 0 else 0):
                    rules[MEAN * count + k] = tally[SUMS + k] / labels
                    rules[LAST * count + k] = tally[SUMS + count + k]
            if flags & LEARN:
                tally[VERSION] += 1
            if flags & AGAIN:
                tally[SHORT] += 1
            elif flags & LEARN:
                tally[SHORT] += 1 - self.heads[i].weight
                for k, y in enumerate(targets[i]):
                    tally[SUMS + k] += self.heads[i].weight * y
                    tally[SUMS + count + k] = y

    @kernel
    def advance_lags(self) -> bool:
        """After the tallies. Says whether it must be called again, once the table has room."""
        count = self.targets.shape[1]
        for i in range(self._done, len(self.flags)):
            key, minute, rules = self.keys[i], self.times[i] // 60, self.rules[i]
            if self.flags[i] & PREDICT and not math.isnan(minute):
                self._recall(key, minute - _DAY, rules[DAY_AGO * count : WEEK_AGO * count])
                self._recall(key, minute - _WEEK, rules[WEEK_AGO * count :])
            if self.issued_lags.shape[1]:
                copy(self.issued_lags[i], self.rules[self.origins[i], DAY_AGO * count :])
            if self.flags[i] & (LEARN | AGAIN) == LEARN and not math.isnan(minute):
                row = self.lags.rows[self.lags.claim(_place(key, minute))]
                _remember(row, minute, self.targets[i], self.averages)
                if self.lags.is_tight():
                    self._done = i + 1
                    return True
        self._done = 0
        return False

    @kernel
    def _recall(self, key: int, minute: float, found: Floats) -> None:
        row = self.lags.rows[self.lags.find(_place(key, minute))]
        if row[COUNT] and (row[MINUTE] == minute or row[EARLIER] == minute):
            first = MEANS if row[MINUTE] == minute else MEANS + len(found)
            copy(found, row[first : first + len(found)])


@inlined
def _place(key: int, minute: float) -> int:
    return combine(key, int(minute % _WEEK))


@inlined
def _remember(row: Floats, minute: float, y: Floats, averages: bool) -> None:
    if row[COUNT] and minute < row[MINUTE] < minute + 520 * _WEEK:  # further on is a wrong date
        return
    if not row[COUNT] or minute != row[MINUTE]:
        row[EARLIER], row[MINUTE], row[COUNT] = row[MINUTE] if row[COUNT] else math.nan, minute, 0.0
        copy(row[MEANS + len(y) :], row[MEANS : MEANS + len(y)])
    row[COUNT] += 1
    for k in range(len(y)):
        is_first = row[COUNT] == 1 or not averages
        row[MEANS + k] = y[k] if is_first else row[MEANS + k] + (y[k] - row[MEANS + k]) / row[COUNT]
