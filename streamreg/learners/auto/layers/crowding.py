"""A key that sends far more labels in a row than is usual, as a backfill does, is learned in part.

Otherwise all that the keys share would be fitted to that one.
"""

from streamreg.compiled import Saved, inlined
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.common.bursts import REPEAT_RATE, STUCK, STUCK_MARGIN

LEARNED = 8  # one label in so many


class Crowding(NumberLayer):
    identity: Saved[int]  # of the last label's key
    run: Saved[float]
    usual: Saved[float]  # the mean of that
    keyed: bool

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.keyed = stack.job.keyed

    @inlined
    def judge(self, row: Row) -> None:
        self.run, self.identity = (self.run + 1) * (row.identity == self.identity), row.identity
        self.usual += max(1 / (row.count + 1), REPEAT_RATE) * (self.run - self.usual)
        if self.keyed and self.run > STUCK + STUCK_MARGIN * self.usual and self.run % LEARNED:
            row.is_held, row.pull = True, 0.0
