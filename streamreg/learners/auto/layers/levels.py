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
    def forget(self, row: Row) -> None:
        key = self.key(row)
        key.last = key.slow = 0.0

    @inlined
    def predict(self, row: Row) -> None:
        key, trees = self.key(row), self.trees
        for k in range(row.active() if row.is_voting else 0):
            mean = (trees.on_base.scores[k] + trees.on_label.scores[k]) / 2
            row.experts[self.first, k] = row.clamp(mean + key.last, SPAN_MARGIN)
            row.experts[self.first + 1, k] = row.clamp(mean + key.slow, SPAN_MARGIN)

    @inlined
    def learn(self, row: Row) -> None:
        if row.likelihood.is_number:
            key, forests = self.key(row), row.experts[self.trees.first :]
            key.last = row.label - (forests[0, 0] + forests[1, 0]) / 2
            key.slow += RATE * (key.last - key.slow)
