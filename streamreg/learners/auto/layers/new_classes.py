"""A class's first label gives it a score. It teaches nothing else, as it had no score to mend."""

from streamreg.compiled import inlined
from streamreg.learners.auto.layer import Below, Layer, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.likelihood import Likelihood


class NewClasses(Layer):
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally = stack[Tally]

    @classmethod
    def suits(cls, likelihood: Likelihood) -> bool:
        return likelihood.has_classes

    @inlined
    def judge(self, row: Row) -> None:
        if row.y >= row.classes:
            self.tally.classes, row.is_held = int(row.y) + 1, True
            self.tally.key(row).count += 1
