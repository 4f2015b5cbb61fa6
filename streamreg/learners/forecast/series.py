"""One key's labels, each in the place of its step, the newest first. A step without one is NaN.

A second label for a step replaces the first, and a late one fills its place. Where the steps are so
short that a week of them would not fit, the older half of the places hold means over half an hour.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Record, Struct, inlined, kernel, vectorised
from streamreg.compiled.records import placed, record_type, width
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy, fill
from streamreg.learners.forecast.steps import MINUTE, SPACING, observe_gap

HEAD = record_type(
    *("count", "size"),  # of its labels, and of the steps that it remembers
    *("time", "moment", "grid"),  # of its newest label: local, in UTC, and its step's
    "previous",  # the local time of the label that came last
    *("low", "high"),
    *("suspect_time", "suspect_label", "suspect"),
    *("short", "long"),  # its seasons, in steps, or 0
    *("lead", "is_tested"),  # steps since its backtest's latest forecast, and whether that holds
)
WIDTH = width(HEAD) + width(SPACING)
RAW, ADJUSTED = range(2)  # the labels as they came, and without the effects of the fields
NONE, FAR_AHEAD, FAR_BEHIND, WILD_VALUE = range(4)  # why a label is suspect
PLACES, BLOCK_SECONDS, LEAST_STEP = 768, 30 * MINUTE, 16 * MINUTE
SUM, KNOWN, STEPS, BLOCKS = range(4)  # after the recent places: the open block, and then the others
STRAYS = 3  # labels that may all have a wrong date
WILD, TRUSTED, FAR = 10.0, 8, 64  # ranges beyond its range; after so many labels; steps from it


def places_for(horizon: int) -> int:
    return max(PLACES, 4 * horizon)


class Series(Struct):
    horizon: int
    numbers: Floats
    labels: Floats  # RAW and, if there are fields, ADJUSTED × places
    _head: Record  # these two stand for their types
    _spacing: Record

    def __init__(self, horizon: int) -> None:
        self.horizon, self.numbers, self.labels = horizon, np.zeros(WIDTH), np.zeros((1, 1))
        self._head, self._spacing = np.zeros((), HEAD), np.zeros((), SPACING)

    @inlined
    def head(self) -> Record:
        return placed(self._head, self.numbers, 0)

    @inlined
    def spacing(self) -> Record:
        return placed(self._spacing, self.numbers, _SPACING)

    @inlined
    def block(self) -> int:
        """The steps in one, or 1 if there are none."""
        step = self.spacing().step
        return int(min(BLOCK_SECONDS / step + 0.5, 1e6)) if 0 < step < LEAST_STEP else 1

    @inlined
    def recent(self) -> int:
        """How many places hold single steps."""
        return self.labels.shape[1] // (1 if self.block() == 1 else 2)

    @inlined
    def lead(self, time: float) -> int:
        """The steps from its newest label to that time."""
        head, step = self.head(), self.spacing().step
        if math.isnan(time) or not (head.count and step):
            return 1
        return int(min(max(np.floor((time - head.grid) / step + 0.5), -1e12), 1e12))

    @kernel
    def admit(self, time: float, moment: float, label: float, usual_step: float) -> int:
        """Find the label's place, and return its age there: −1 if it has none.

        A date may be wrong. So one far ahead waits for a second near it, and a few that the labels
        since have left far ahead are dropped.
        """
        head, spacing = self.head(), self.spacing()
        if not head.count:
            head.time = head.grid = head.previous = time
            head.low = head.high = label
            head.moment, head.size, spacing.step = moment, 1, usual_step
        gap, step, block, recent = (
            abs(time - head.previous),
            spacing.step,
            self.block(),
            self.recent(),
        )
        if gap and (observe_gap(spacing, gap) or block != self.block()):
            self._regrid(step, min(int(head.size), recent))
        head.previous, lead = time, self.lead(time) if head.count and spacing.step else 0
        far = max(2 * self.horizon, FAR)
        doubt = FAR_AHEAD if lead > far else FAR_BEHIND * self._has_few_newer(-lead)
        is_again = doubt == head.suspect and abs(time - head.suspect_time) <= far * spacing.step
        if doubt and not is_again:
            head.suspect, head.suspect_time, head.suspect_label = doubt, time, label
            return -1
        if doubt == FAR_BEHIND:
            self._go_back(time, moment, -lead)
        elif lead > 0:
            self._go_to(time, moment, lead)
        elif lead == 0 and moment > head.moment:  # as in the hour that the clocks repeat
            head.time, head.moment = time, moment
        if doubt or head.suspect == FAR_BEHIND:  # which was then only late
            self._put(-self.lead(head.suspect_time), head.suspect_label)
        head.count += 1
        head.suspect *= head.suspect == WILD_VALUE
        return -self.lead(time) if spacing.step else 0

    @kernel
    def screen(self, time: float, label: float) -> float:
        """A label far outside the others' range is NaN, unless the next one is out there too."""
        head = self.head()
        reach, is_confirmed = head.high - head.low, head.suspect == WILD_VALUE
        is_wild = not head.low - WILD * reach <= label <= head.high + WILD * reach
        head.suspect = NONE
        if is_wild and is_confirmed:
            self._put(-self.lead(head.suspect_time), head.suspect_label)
        elif is_wild and reach and head.count > TRUSTED:
            head.suspect, head.suspect_time, head.suspect_label = WILD_VALUE, time, label
            # So that such labels are let in, if they keep coming.
            head.high += reach * (label > head.high)
            return math.nan
        # The range forgets as the places do.
        fading = reach / self.labels.shape[1]
        head.low = min(head.low + fading * (head.low != 0), label)
        head.high = max(head.high - fading, label)
        return label

    @inlined
    def keep(self, age: int, label: float, adjusted: float) -> None:
        if 0 <= age < self.recent():
            self.labels[-1, age], self.labels[RAW, age] = adjusted, label
            self.head().size = max(self.head().size, age + 1)

    @inlined
    def _put(self, age: int, label: float) -> None:
        self.keep(age, label, label)

    @kernel
    def _go_to(self, time: float, moment: float, steps: int) -> None:
        head, block, recent = self.head(), self.block(), self.recent()
        most = recent + (self.labels.shape[1] - recent - BLOCKS) * block * (block > 1)
        for labels in self.labels:
            if steps >= most:
                fill(labels, math.nan)
                continue
            for age in range(min(int(head.size), recent) - 1, recent - 1 - steps, -1):
                if block > 1:
                    _fold(labels[recent:], labels[age] if age >= 0 else math.nan, block)
            _shift(labels[: min(int(head.size) + steps, recent)], steps)
        head.size = 1 if steps >= most else min(head.size + steps, most)
        grid = head.grid + steps * self.spacing().step
        # Towards the labels, since a clock may drift.
        head.grid = time if steps >= most else grid + (time - grid) / 8
        head.time, head.moment, head.lead = time, moment, head.lead + steps

    @inlined
    def _has_few_newer(self, age: int) -> bool:
        newer = 0
        for label in self.labels[RAW, : min(age, self.recent()) if age > TRUSTED else 0]:
            newer += not math.isnan(label)
        return age > TRUSTED and newer <= STRAYS

    @kernel
    def _go_back(self, time: float, moment: float, steps: int) -> None:
        head = self.head()
        size = max(min(int(head.size), self.recent()) - steps, 0)
        for labels in self.labels:
            for age in range(len(labels)):
                labels[age] = labels[age + steps] if age < size else math.nan
        head.size, head.is_tested = max(size, 1), 0
        head.time, head.moment, head.grid = time, moment, time

    @kernel
    def _regrid(self, earlier: float, size: int) -> None:
        """The recent labels to the places of a new step."""
        head, step, old = self.head(), self.spacing().step, scratch(self.labels.shape[1])
        head.size, head.grid, head.is_tested, head.short, head.long = 1, head.time, 0, 0, 0
        for labels in self.labels:
            copy(old, labels)
            fill(labels, math.nan)
            for age in range(size - 1, -1, -1):
                place = age * earlier / step
                if place < self.recent() - 1 and not math.isnan(old[age]):
                    labels[int(place + 0.5)] = old[age]
                    head.size = max(head.size, int(place + 0.5) + 1)


_SPACING = width(HEAD)


@vectorised
def _shift(labels: Floats, steps: int) -> None:
    kept = scratch(len(labels))
    copy(kept, labels)
    fill(labels[:steps], math.nan)
    copy(labels[steps:], kept[: max(len(labels) - steps, 0)])


@inlined
def _fold(older: Floats, label: float, block: int) -> None:
    """Add a step to the open block, and close that when it is full."""
    if math.isnan(older[STEPS]):
        fill(older[:BLOCKS], 0.0)
    older[STEPS] += 1
    if not math.isnan(label):
        older[SUM], older[KNOWN] = older[SUM] + label, older[KNOWN] + 1
    if older[STEPS] == block:
        _shift(older[BLOCKS:], 1)
        older[BLOCKS] = older[SUM] / older[KNOWN]
        fill(older[:BLOCKS], 0.0)
