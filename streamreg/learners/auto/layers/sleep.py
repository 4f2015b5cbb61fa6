"""When the costly layers sleep: while the blend would do as well without them.

A layer wakes for a new trial when the errors rise, or else when the stream is four times as old.
"""

import math
from typing import Any

from streamreg.compiled import Saved, inlined
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.layer import Below, Layer, Row, Sleeper
from streamreg.learners.auto.layers.blend import FinalBlend, Mix
from streamreg.learners.auto.layers.tally import Tally

REVIEW = 4096  # labels between looks at what each layer saves, and at drift
LEAST_GAIN = 0.002  # the share of the loss that a layer must save, for all that can be told
KEPT = 0.875  # of the evidence, from one review to the next
LONGEST_SLEEP = 1 << 21
QUICK_RATE, LONG_RATE, DRIFT = 1e-3, 5e-5, 1.5


class Sleep(Layer):
    due: Saved[float]  # the count at the next review
    quick_loss: Saved[float]  # the blend's mean squared error
    long_loss: Saved[float]
    sleepers: tuple[Any, ...]
    mix: Mix
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.sleepers = tuple(one for one in stack.layers.values() if isinstance(one, Sleeper))
        self.mix, self.tally, self.due = stack[FinalBlend].mix, stack[Tally], REVIEW

    @inlined
    def learn(self: Any, row: Row) -> None:
        expected, loss = scratch(row.active()), 0.0
        row.likelihood.expect(row.scores[: row.active()], expected)
        for k in range(row.active()):
            loss += (row.likelihood.outcome(row.label, k) - expected[k]) ** 2
        self.quick_loss += max(1 / (row.count + 1), QUICK_RATE) * (loss - self.quick_loss)
        self.long_loss += max(1 / (row.count + 1), LONG_RATE) * (loss - self.long_loss)
        if self.sleepers.is_awake():  # any of them
            self.sleepers.weigh(row, self.mix, self.mix.loss_without(row, 0, 0))

    @inlined
    def is_due(self) -> bool:
        return self.tally.count >= self.due

    def attend(self, stack: Below) -> None:
        if (count := self.tally.count) >= self.due:
            self.due = count + REVIEW
            self._review(count)
        for layer in self.sleepers:
            if layer.is_asleep and count >= layer.until and layer.is_ready:
                self._turn(layer, count + layer.TRIAL)
                layer.wake()

    def _review(self, count: float) -> None:
        """One falls asleep at a time, since two that say the same would each seem useless."""
        awake = [layer for layer in self.sleepers if not layer.is_asleep]
        needed = [layer.leans_on for layer in awake]
        tried = (layer for layer in awake if count >= layer.until and layer not in needed)
        # Less while the errors are falling, or the large ones of its youth would decide.
        kept = min(KEPT, 2 * self.quick_loss / (self.long_loss or 1.0))
        if self.quick_loss > DRIFT * self.long_loss:
            for layer in self.sleepers:
                layer.rouse(count)
        elif useless := next(filter(_is_useless, tried), None):
            self._turn(useless, count + min(3 * count, LONGEST_SLEEP))
            useless.fall_asleep()
            kept = 0.0
        for layer in self.sleepers:
            layer.gain, layer.loss = kept * layer.gain, kept * layer.loss
            layer.square *= kept**2

    def _turn(self, layer: Sleeper, until: float) -> None:
        layer.is_asleep, layer.until = not layer.is_asleep, until
        self.mix.retire(layer)


def _is_useless(layer: Sleeper) -> bool:
    return layer.gain + math.sqrt(layer.square) <= LEAST_GAIN * layer.loss
