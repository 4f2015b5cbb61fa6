"""The frame in which the other layers see labels: the stream's, and inside that each key's own.

It moves only when a burst has lasted, as after a change of unit. So all that was learned still
holds, trees included.
"""

from streamreg.compiled import Floats, Record, Saved, inlined
from streamreg.learners.auto.layer import Below, Job, NumberLayer, Row
from streamreg.learners.common import bursts
from streamreg.learners.common.bursts import BURST


class Frame(NumberLayer):
    KEY = BURST

    stream: Saved[Record]

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.stream = bursts.blank().view(BURST).reshape(())

    @classmethod
    def blank_key(cls, job: Job) -> Floats:
        return bursts.blank()

    @inlined
    def predict(self, row: Row) -> None:
        key, stream = self.key(row), self.stream
        row.origin, row.scale = stream.origin + stream.scale * key.origin, stream.scale * key.scale
        row.label = row.framed(row.y)
