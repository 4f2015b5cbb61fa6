"""When the costly layers sleep: while the blend would do as well without them.

A layer wakes for a new trial when the errors rise, or else when the stream is four times as old.
"""

import math
from typing import Any

from streamreg.compiled import Saved, inlined
from streamreg.learners.auto.layer import Below, Layer, Row, Sleeper
from streamreg.learners.auto.layers.blend import FinalBlend, Mix
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.trees import Trees
from streamreg.learners.auto.refit import REVIEW

LEAST_GAIN = 0.002  # the share of the loss that a layer must save, for all that can be told
KEPT = 0.875  # of the evidence, from one review to the next
LONGEST_SLEEP = 16  # in trials


class Sleep(Layer):
    due: Saved[float]  # the count at the next review
    sleepers: tuple[Any, ...]
    mix: Mix
    tally: Tally

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.sleepers = tuple(one for one in stack.layers.values() if isinstance(one, Sleeper))
        self.mix, self.tally, self.due = stack[FinalBlend].mix, stack[Tally], REVIEW

    @inlined
    def learn(self: Any, row: Row) -> None:
        if self.sleepers.is_awake():  # any of them
            self.sleepers.weigh(row, self.mix, self.mix.loss_without(row, 0, 0))

    @inlined
    def is_due(self) -> bool:
        return self.tally.count >= self.due

    def attend(self, stack: Below) -> None:
        if (count := self.tally.count) < self.due:
            return
        self.due, has_drifted = count + REVIEW, stack[Trees].schedule.has_drifted
        needed = [layer.leans_on for layer in self.sleepers if not layer.is_asleep]
        for layer in self.sleepers:
            is_over = count >= layer.until
            if layer.is_asleep and (is_over or has_drifted):
                self._turn(layer, count + layer.TRIAL)
            elif is_over and layer not in needed and _is_useless(layer):
                self._turn(layer, count + min(3 * count, LONGEST_SLEEP * layer.TRIAL))
                layer.fall_asleep()
            layer.gain, layer.loss = KEPT * layer.gain, KEPT * layer.loss
            layer.square *= KEPT**2

    def _turn(self, layer: Sleeper, until: float) -> None:
        layer.is_asleep, layer.until = not layer.is_asleep, until
        layer.gain = layer.square = layer.loss = 0.0
        self.mix.retire(layer)


def _is_useless(layer: Sleeper) -> bool:
    return layer.gain + math.sqrt(layer.square) <= LEAST_GAIN * layer.loss
