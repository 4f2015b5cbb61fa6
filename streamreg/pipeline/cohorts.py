"""Which of a summary's scores each prediction counts in, by what the model knew when it made it."""

import math

import numpy as np

from streamreg.compiled import Flags, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.learners.common.table import combine

# A prediction is of the WARM_UP, made before any label was learned, or else of the WORKING model.
# One of the latter may also be the FIRST of its id.
WORKING, WARM_UP, FIRST = 1, 2, 4
_TIMES = 256


class Cohorts(Struct):
    learned: int
    warm_up_end: Saved[int]  # the number of the first record that is past it
    label_times: Saved[Ints]  # hashes of the event times of recent samples
    sizes: Saved[Ints]  # how many samples have had each set of cohorts
    timed: Saved[int]  # predictions that had a time
    same_time: Saved[int]  # those of them that followed a label of that very time

    def __init__(self, learned: int) -> None:
        self.learned, self.label_times = learned, np.zeros(_TIMES, np.int64)
        self.sizes = np.zeros(2 * FIRST, np.int64)

    @kernel
    def assign(self, heads: Records, flags: Flags, by_key: bool, cohorts: Flags) -> None:
        """Go through a run's samples, and give the cohorts of each that is learned.

        `by_key` says that a prediction knows only the labels of its own key.
        """
        count, is_first = 0, True
        for i, own in enumerate(flags):
            if own & PREDICT and not self.learned:
                self.warm_up_end = heads[i].record + 1
            if not math.isnan(heads[i].time):
                self._see_time(heads[i], own, by_key)
            if own & LEARN:
                is_early = heads[i].record < self.warm_up_end
                cohorts[count] = WARM_UP if is_early else WORKING | FIRST * is_first
                self.sizes[cohorts[count]] += 1
                count, is_first = count + 1, not own & AGAIN
                self.learned += 1

    @inlined
    def _see_time(self, head: Record, flags: int, by_key: bool) -> None:
        hashed = combine(head.key if by_key else 1, int(head.time * 1e6))
        if flags & PREDICT:
            self.timed += 1
            self.same_time += self.label_times[hashed % _TIMES] == hashed
        if flags & LEARN:
            self.label_times[hashed % _TIMES] = hashed
