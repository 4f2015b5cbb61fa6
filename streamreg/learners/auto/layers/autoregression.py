"""The line again, with the key's history and the latest changes among its inputs.

On a stream that has no order, it only repeats what the line says.
"""

import math
from collections.abc import Iterator

import numpy as np

from streamreg.compiled import Saved, inlined, kernel
from streamreg.compiled.records import floats, width
from streamreg.compiled.vectors import copy
from streamreg.learners.auto.filters import Filters, rates_for
from streamreg.learners.auto.layer import Below, Layer, Owner, Row
from streamreg.learners.auto.layers.changes import Changes
from streamreg.learners.auto.layers.history import LEVELS, UNTIMED, History
from streamreg.learners.auto.layers.line import REACH, Line
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import input_owners
from streamreg.learners.common.scaler import ABSURD


class Autoregression(Layer):
    EXPERTS = 2

    filters: Saved[Filters]
    lags: int  # how many of the history's numbers it takes
    is_awake: bool  # for the row at hand
    tally: Tally
    history: History
    changes: Changes
    line: Line

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally, self.history = stack[Tally], stack[History]
        self.changes, self.line = stack[Changes], stack[Line]
        self.lags = width(History.CONTEXT) if stack.job.timed else UNTIMED
        rates = rates_for(stack.job.likelihood)[: self.EXPERTS]
        self.filters = Filters(rates, 1, np.ones(len(self._owners(stack))))

    @kernel
    def predict(self, row: Row) -> None:
        self.is_awake, filters = self.history.is_ordered(row), self.line.filters
        if self.is_awake:
            filters = self.filters
            self._gather(row)
            filters.predict(row)
        for n in range(self.EXPERTS):
            row.vote(self.first + n, filters.scores[n], REACH)

    @inlined
    def learn(self, row: Row) -> None:
        if self.is_awake:
            self.filters.learn(row)

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        own = stack.shares[self.first : self.first + self.EXPERTS].sum()
        share = stack.rich_share * own * (not stack.job.likelihood.has_classes)
        squares = (1 - stack.top_share / 2) * share * self.filters.squares(1)
        return zip(self._owners(stack), squares, strict=True)

    def _owners(self, stack: Below) -> list[Owner]:
        return [0, *["target"] * self.lags, *self.changes.owners(), *input_owners(stack.job)[1:]]

    @inlined
    def _gather(self, row: Row) -> None:
        """Levels go in as their gaps from the last label, since they are nearly all the same."""
        x, usual = self.filters.x, self.tally.key_mean(row)
        history, changes = floats(self.history.context(row)), floats(self.changes.context(row))
        copy(x[1:], history[: self.lags])
        # A last label that passed for absurd would be dropped, and leave only the gaps from it.
        frame = self.filters.columns[1]
        reach = 0.99 * ABSURD * frame.scale or math.inf
        for j in range(1, 1 + min(self.lags, LEVELS)):
            level = usual if math.isnan(x[j]) else x[j]
            level = min(max(level, frame.centre - reach), frame.centre + reach)
            x[j] = level - (x[1] if j > 1 else 0.0)
        copy(x[1 + self.lags :], changes)
        copy(x[1 + self.lags + len(changes) :], self.line.filters.x[1:])
