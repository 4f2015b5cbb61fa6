"""Naive Bayes over the samples that went well: how typical a record's tokens are of an action's.

One success of one action is then evidence against the others, as it is not for the lines.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Saved, Struct, kernel
from streamreg.learners.bandit.context import Context
from streamreg.learners.common.table import WORTH, Table, combine

SMOOTHING = 0.3
_ALL = 1  # in place of an action, or of a token


class Successes(Struct):
    table: Saved[Table]  # by action and token. A row's worth is its successes
    context: Context
    _of_tokens: Floats  # those of all actions, for the record at hand

    def __init__(self, context: Context) -> None:
        self.context, self.table = context, Table(2)
        self._of_tokens = np.zeros(len(context.tokens))

    @kernel
    def open(self) -> None:
        for n in range(self.context.worded):
            self._of_tokens[n] = self._count(_ALL, self.context.tokens[n])

    @kernel
    def log_ratio(self, action: int) -> float:
        context, total, own = self.context, 0.0, self._count(action, _ALL)
        share = (own + SMOOTHING) / (self._count(_ALL, _ALL) + 1)
        for n in range(context.worded):
            if self._of_tokens[n]:
                found = self._count(action, context.tokens[n]) if own else 0.0
                ratio = (found + SMOOTHING) / (share * self._of_tokens[n] + SMOOTHING)
                total += context.sizes[n] ** 2 * math.log(ratio)
        return total

    @kernel
    def add(self, action: int, success: float) -> None:
        for n in range(-1, self.context.worded if success else -1):
            for whose in action, _ALL:
                place = self.table.claim(_key(whose, self.context.tokens[n] if n >= 0 else _ALL))
                self.table.rows[place, WORTH] += success

    @kernel
    def _count(self, action: int, token: int) -> float:
        return self.table.rows[self.table.find(_key(action, token)), WORTH]


@kernel
def _key(action: int, token: int) -> int:
    return combine(combine(action, 0), token)
