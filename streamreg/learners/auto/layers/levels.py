"""Two more experts: the forests, plus what they last and lately got wrong on this key."""

from streamreg.compiled import inlined
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import SPAN_MARGIN, Below, Layer, Row
from streamreg.learners.auto.layers.trees import Trees

RATE = 0.1


class Levels(Layer):
    EXPERTS = 2
    KEY = record_type("last", "slow")  # these stay 0, unless the label is a number

    trees: Trees

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.trees = stack[Trees]

    @inlined
    def predict(self, row: Row) -> None:
        key, forests = self.key(row), row.experts[self.trees.first :]
        for k in range(row.active() if row.is_voting else 0):
            mean = (forests[0, k] + forests[1, k]) / 2
            row.experts[self.first, k] = row.clamp(mean + key.last, SPAN_MARGIN)
            row.experts[self.first + 1, k] = row.clamp(mean + key.slow, SPAN_MARGIN)

    @inlined
    def learn(self, row: Row) -> None:
        if row.likelihood.is_number and not row.is_again:
            key, forests = self.key(row), row.experts[self.trees.first :]
            key.last = row.label - (forests[0, 0] + forests[1, 0]) / 2
            key.slow += RATE * (key.last - key.slow)
