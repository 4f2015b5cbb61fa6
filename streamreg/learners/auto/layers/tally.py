"""How many labels the stream and each key have had, their means, and how late they come."""

from streamreg.compiled import Saved, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, Layer, Row, shrunk

KEY_MEAN_RATE, DELAY_RATE = 0.002, 0.002


class Tally(Layer):
    KEY = record_type("count", "mean")
    CONTEXT = record_type("clock", "age")  # the stream's clock, and the key's count

    clock: Saved[float]  # counts all labels
    count: Saved[float]  # those that were learned
    mean: Saved[float]
    delay: Saved[float]
    classes: Saved[int]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.mean = stack.job.likelihood.pick(number=0.0, yes_no=0.5, classes=0.0)

    @property
    def scores(self) -> int:
        return max(self.classes, 1)

    @inlined
    def is_stale(self, row: Row) -> bool:
        """A prediction older than most of what has been learned says nothing of today's experts."""
        return self.clock > 2 * self.context(row).clock

    @inlined
    def key_mean(self, row: Row) -> float:
        key = self.key(row)
        return shrunk(key.count, key.mean, self.mean, 1.0)

    @inlined
    def predict(self, row: Row) -> None:
        context = self.context(row)
        if row.is_fresh:
            context.clock, context.age = self.clock, self.key(row).count
        row.count, row.classes, row.delay = self.count, self.classes, self.clock - context.clock
        row.usual_delay = self.delay

    @inlined
    def judge(self, row: Row) -> None:
        self.clock += 1
        self.delay += max(1 / self.clock, DELAY_RATE) * (row.delay - self.delay)

    @inlined
    def learn(self, row: Row) -> None:
        self.count += 1
        if not row.is_again:
            key = self.key(row)
            self.mean += (row.label - self.mean) / (self.count + 1)
            key.count += 1
            key.mean += max(1 / key.count, KEY_MEAN_RATE) * (row.label - key.mean)
