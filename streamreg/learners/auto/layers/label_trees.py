"""The forest on the label itself, and two experts that need both forests.

Those are the forests' mean, plus what it last and lately got wrong on this key.
"""

from streamreg.compiled import inlined
from streamreg.compiled.records import record_type
from streamreg.compiled.vectors import fill
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import SPAN_MARGIN, Below, Row, Sleeper
from streamreg.learners.auto.layers.trees import LEAF_DRIFT, Trees

RATE = 0.1


class LabelTrees(Sleeper):
    EXPERTS, PRIOR, TRIAL = 3, Trees.PRIOR, 1 << 12
    KEY = record_type("last", "slow")  # these stay 0, unless the label is a number

    trees: Trees
    forest: Correction

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.leans_on = self.trees = stack[Trees]
        self.forest = Correction(stack.job.scores, drift=LEAF_DRIFT)

    @inlined
    def predict(self, row: Row) -> None:
        if self.is_asleep:
            self.abstain(row)
            return
        trees, forests, key = self.trees, self.trees.forests, self.key(row)
        trees.choose(row, self.forest, trees.leaves[forests.on_base :])
        if len(self.forest.rows):
            self.forest.unit = forests.unit
            fill(self.forest.scores, forests.start)
        trees.vote(row, self.forest, 1)
        for k in range(row.active() if row.is_voting else 0):
            mean = self._mean(row, k)
            row.experts[self.first + 1, k] = row.clamp(mean + key.last, SPAN_MARGIN)
            row.experts[self.first + 2, k] = row.clamp(mean + key.slow, SPAN_MARGIN)

    @inlined
    def learn(self, row: Row) -> None:
        if not self.is_asleep:
            self.forest.learn(row)
        if row.likelihood.is_number and not row.is_again:
            key = self.key(row)
            key.last = row.label - self._mean(row, 0)
            key.slow += RATE * (key.last - key.slow)

    @property
    def is_ready(self) -> bool:
        return len(self.trees.forests.columns) > self.trees.forests.on_base

    def fall_asleep(self) -> None:
        self.trees.do_without_label(self.until)

    def rouse(self, count: float) -> None:
        super().rouse(count)
        self.trees.label_from = 0.0

    @inlined
    def _mean(self, row: Row, k: int) -> float:
        return (row.experts[self.trees.first, k] + row.experts[self.first, k]) / 2
