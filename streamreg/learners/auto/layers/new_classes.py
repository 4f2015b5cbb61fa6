"""A class's first label gives it a score. It teaches nothing else, as it had no score to mend."""

from streamreg.compiled import inlined
from streamreg.learners.auto.layer import Below, Job, Layer, Row
from streamreg.learners.auto.layers.tally import Tally


class NewClasses(Layer):
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally = stack[Tally]

    @classmethod
    def suits(cls, job: Job) -> bool:
        return job.likelihood.has_classes

    @inlined
    def judge(self, row: Row) -> None:
        if row.y >= row.classes:
            self.tally.classes, row.is_held = int(row.y) + 1, True
            self.tally.key(row).count += 1
