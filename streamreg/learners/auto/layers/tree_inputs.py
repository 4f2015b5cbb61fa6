"""What the trees may ask about a row: all that the base knew of it, and the base's own score."""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, Record, inlined, kernel
from streamreg.compiled.records import floats, placed, record_type, width
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy, fill
from streamreg.learners.auto.layer import BLOCK, Below, Layer, Owner, Row
from streamreg.learners.auto.layers.changes import Changes
from streamreg.learners.auto.layers.history import LEVELS, History
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.target_encoding import CALENDAR, TargetEncoding, calendar
from streamreg.learners.auto.likelihood import WILDEST
from streamreg.learners.base import Kind
from streamreg.learners.common.kalman import clip

# The first columns. Each feature's follow.
HEAD = record_type(
    *("base", "residual", "key_mean", "key", ("calendar", CALENDAR), ("calendar_means", CALENDAR)),
    ("history", width(History.CONTEXT)),
    ("gaps", LEVELS),  # the history's levels less the base; or the first classes' probabilities
    ("changes", width(Changes.CONTEXT)),
)
OF_CATEGORY = 3  # columns: the value's mean label, its share, and its serial number


def head_columns(*names: str) -> Ints:
    places = np.arange(width(HEAD), dtype=float).view(HEAD)[0]
    return np.hstack([places[name] for name in names]).astype(np.int64)


class TreeInputs(Layer):
    KEY = CONTEXT = record_type("residual")  # the base's last error on the key, in units

    columns: Ints  # each feature's first, and last the number of all
    matrix: Floats  # for the rows of a block
    has_trees: bool
    recording_from: float  # the count from which rows go into the window of the next fit
    tally: Tally
    history: History
    encoding: TargetEncoding
    changes: Changes
    _head: Record

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.tally, self.history = stack[Tally], stack[History]
        self.encoding, self.changes = stack[TargetEncoding], stack[Changes]
        kinds, self._head = stack.job.kinds, np.zeros((), HEAD)
        widths = np.where(kinds == Kind.CATEGORY, OF_CATEGORY, kinds != Kind.INTERCEPT)
        self.columns = width(HEAD) + np.r_[0, np.cumsum(widths)]
        self.matrix = np.zeros((BLOCK, self.columns[-1]))

    def owners(self) -> list[Owner]:
        """Of the columns."""
        of_history = ["target"] * len(head_columns("history", "gaps"))
        head: list[Owner] = [0, "target", "key", "key", *["time"] * (2 * CALENDAR), *of_history]
        features = np.repeat(np.arange(len(self.columns) - 1), np.diff(self.columns))
        return [*head, *self.changes.owners(), *features.tolist()]

    @inlined
    def predict(self, row: Row) -> None:
        if row.is_fresh:
            self.context(row).residual = self.key(row).residual
        if self.has_trees or (row.has_label and row.count >= self.recording_from):
            self._describe_stream(row, placed(self._head, self.matrix[row.place], 0))
            self._describe_features(row, self.matrix[row.place])

    @inlined
    def learn(self, row: Row) -> None:
        if not (row.likelihood.has_classes or row.is_again):
            expected = scratch(1)
            row.likelihood.expect(row.experts[self.base], expected)
            self.key(row).residual = clip((row.label - expected[0]) / row.unit, WILDEST)

    @kernel
    def _describe_stream(self, row: Row, head: Record) -> None:
        encoding, history = self.encoding, floats(self.history.context(row))
        has_means, base = not row.likelihood.has_classes, row.experts[self.base, : row.active()]
        fill(floats(head), math.nan)
        copy(head.changes, floats(self.changes.context(row)))
        if encoding.keyed:
            head.key = encoding.value(encoding.rows[1]).serial
            head.key_mean = self.tally.key_mean(row) if has_means else math.nan
        for n in range(0 if math.isnan(row.time) else CALENDAR):
            head.calendar[n] = calendar(row.time, n)
            if has_means:
                head.calendar_means[n] = encoding.mean(encoding.rows[1 + encoding.keyed + n])
        if has_means:
            head.base, head.residual = base[0], self.context(row).residual
            copy(head.history, history)
            for j in range(LEVELS if row.likelihood.is_number else 0):
                head.gaps[j] = (history[j] - base[0]) / row.unit
        else:
            probabilities, head.history[0] = scratch(len(base)), history[0]
            row.likelihood.expect(base, probabilities)
            copy(head.gaps, probabilities[:LEVELS])

    @kernel
    def _describe_features(self, row: Row, inputs: Floats) -> None:
        encoding = self.encoding
        for j in range(1, len(row.phi)):
            column, place = self.columns[j], encoding.places[j]
            if encoding.kinds[j] == Kind.CATEGORY:
                # The mean number of a class means little, but trees can tell values apart by it.
                inputs[column] = encoding.means[j]
                inputs[column + 1] = encoding.value(place).count / (row.count + 1)
                inputs[column + 2] = encoding.value(place).serial or math.nan
            else:
                inputs[column] = encoding.number(row, j)
