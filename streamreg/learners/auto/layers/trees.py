"""Boosted trees on what the base gets wrong. The layer also fits and walks those on the label.

Each leaf is a basis function, whose weight goes on learning row by row. So refits can be rare.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, Saved, inlined, kernel, vectorised
from streamreg.compiled.vectors import copy, fill, total_of
from streamreg.learners.auto import refit
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import BLOCK, SPAN_MARGIN, Below, Layer, Owner, Row, Sleeper
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.tree_inputs import TreeInputs, head_columns
from streamreg.learners.auto.refit import Forests, Schedule

LAST = int(head_columns("history")[0])  # the column of the key's last label
LEAF_DRIFT = 1e-3
# Once this many labels show that neither forest helps the base, fits are rarer and have only one.
TELLING, LEAST_SAVED, LEAST_SAY = 1000, 0.003, 0.1


class Trees(Sleeper):
    PRIOR, TRIAL = 1.0, 1 << 13
    ONLY_TO_LEARN = "inputs", "outcomes"

    forests: Saved[Forests]
    schedule: Saved[Schedule]
    label_from: Saved[float]  # the count from which a fit includes the forest on the label
    # The window for the next fit. An outcome is the label, its unit and weight, and the base.
    inputs: Saved[Floats]
    outcomes: Saved[Floats]
    recorded: Saved[int]
    forest: Correction
    prior: float  # the variance of the sum of a row's leaves
    tally: Tally
    source: TreeInputs
    # For the rows of a block.
    asked: Ints  # the columns that any tree asks about
    by_column: Floats
    found: Flags  # trees × rows
    leaves: Ints  # of one row
    ones: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self._likelihood, self._scores = stack.job.likelihood, stack.job.scores
        self.tally, self.source = stack[Tally], stack[TreeInputs]
        self.forest = Correction(self._scores, drift=LEAF_DRIFT)
        self.prior = self._likelihood.pick(number=0.1, yes_no=0.3, classes=2.0)
        columns = int(self.source.columns[-1])
        self.inputs, self.outcomes = np.zeros((0, columns)), np.zeros((0, 3 + self._scores))
        self.by_column, self.schedule = np.zeros((columns, BLOCK)), Schedule(columns, self._scores)
        self.fit: refit.Fit | None = None
        self._adopt(Forests(self._scores))

    def state(self) -> dict[str, np.ndarray]:
        window = {name: getattr(self, name)[: self.recorded] for name in self.ONLY_TO_LEARN}
        return super().state() | window

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        if "inputs" in arrays:
            self.inputs[:, arrays["inputs"].shape[1] :] = np.nan  # of features that came later
        self._adopt(self.forests)

    def inherit(self, narrow: Layer) -> None:
        assert isinstance(narrow, Trees)
        super().inherit(narrow)
        self.fit = narrow.fit

    @vectorised
    def survey(self, rows: int) -> None:
        """Each question is put to all of the rows at once."""
        forests, inputs = self.forests, self.source.matrix
        for j in self.asked:
            values = self.by_column[j]
            for r in range(rows):
                values[r] = forests.fill[j] if math.isnan(inputs[r, j]) else inputs[r, j]
        for t, columns in enumerate(forests.columns):
            leaves = self.found[t, :rows]
            fill(leaves, 0)
            for d, column in enumerate(columns):
                values, threshold = self.by_column[column], forests.thresholds[t, d]
                for r in range(len(leaves)):
                    leaves[r] = np.uint8(2) * leaves[r] + np.uint8(values[r] > threshold)

    @kernel
    def predict(self, row: Row) -> None:
        row.lacking = 0.0
        if self.is_asleep:
            self.abstain(row)
            return
        forests, leaves, found, place = self.forests, self.leaves, self.found, np.uintp(row.place)
        depth = forests.columns.shape[1]
        for t in range(len(leaves)):
            leaves[t] = (t << depth) + found[t, place]
        self.choose(row, self.forest, leaves[: forests.on_base])
        self.vote(row, self.forest, 0)

    @inlined
    def choose(self, row: Row, forest: Correction, leaves: Ints) -> None:
        """As a correction to the base."""
        forest.choose(self.forests.leaves, leaves, self.ones, row.unit)
        forest.prior = self.prior / max(len(leaves), 1)
        copy(forest.scores, row.experts[self.base, : row.active()])

    @kernel
    def vote(self, row: Row, forest: Correction, n: int) -> None:
        """As the first forest or the second. Where no leaf is for a row, the base has more say."""
        forests, scores = self.forests, row.experts[self.first + n]
        forest.predict(row)
        row.vote(self.first + n, forest.scores, SPAN_MARGIN)
        if not len(forest.rows):
            return
        kept, total = 1.0, 0.0
        # No leaf is for a key's first label, unless the trees have met many such.
        if not self.tally.context(row).age and forests.fill[LAST] > -math.inf:
            kept = 0.0
        for j in range(1, len(row.phi)):
            column = self.source.columns[j]
            if math.isnan(row.phi[j]) and column < len(forests.fill):
                gain = forests.gains[n, column]
                row.lacking += 2 * gain * (n == 0)  # what small steps gain is twice their sum
                if gain and forests.fill[column] > -math.inf:  # it was hardly ever missing
                    total = total or total_of(forests.gains[n])
                    kept *= 1 - gain / total
        for k in range(row.active() if row.is_voting and kept < 1 else 0):
            scores[k] = row.experts[self.base, k] + kept * (scores[k] - row.experts[self.base, k])

    @kernel
    def learn(self, row: Row) -> None:
        if not self.is_asleep:
            self.forest.learn(row)
        if row.count >= self.schedule.recording_from:
            outcome = self.outcomes[self.recorded]
            outcome[0], outcome[1], outcome[2] = row.label, row.unit, row.weight
            copy(outcome[3:], row.experts[self.base, : row.active()])
            copy(self.inputs[self.recorded], self.source.matrix[row.place])
            self.recorded += 1

    @inlined
    def is_due(self) -> bool:
        return self.tally.count >= self.schedule.due

    def prepare(self) -> None:
        """Room in the window up to the next fit, and any fit that was under way at a restart."""
        schedule = self.schedule
        to_come = max(schedule.start - max(self.tally.count, schedule.recording_from), 0)
        rows = self.recorded + int(to_come) * (schedule.recording_from < schedule.due)
        for name in self.ONLY_TO_LEARN if rows > len(self.inputs) else ():
            kept = getattr(self, name)[: self.recorded]  # a fit may still be reading these
            setattr(self, name, window := np.zeros((rows, kept.shape[1])))
            window[: len(kept)] = kept
        if schedule.adoption and not self.fit:
            self.fit = self._start_fit()

    def attend(self, stack: Below) -> None:
        schedule, count = self.schedule, self.tally.count
        if count < schedule.due:
            return
        if count == schedule.adoption and self.fit:
            (forests := Forests(self._scores)).load((fitted := self.fit.result()).state())
            self.fit, schedule.adoption = None, 0
            if count >= TELLING and fitted.saved < LEAST_SAVED and stack.label_share < LEAST_SAY:
                schedule.put_off(count)
                self.label_from = max(self.label_from, schedule.start + 1)
            self._adopt(forests)
        if count == schedule.start:
            latest = slice(max(self.recorded - schedule.window, 0), self.recorded)
            self.inputs, self.outcomes = self.inputs[latest], self.outcomes[latest]
            self.recorded = len(self.inputs)
            # If the base leaves nothing to be found, trees on the label could at best repeat it.
            schedule.has_label = count >= self.label_from and not self.is_asleep
            schedule.begin_fit(count, self.inputs.shape, self.tally.scores)
            self.fit = self._start_fit()
        self._plan()

    @property
    def is_ready(self) -> bool:
        return len(self.forests.columns) > 0

    def fall_asleep(self) -> None:
        self.begin_again(self.until)

    def wake(self) -> None:
        self._plan()

    def rouse(self, count: float) -> None:
        super().rouse(count)
        if not self.schedule.adoption:
            self.schedule.start = min(self.schedule.start, count + self.schedule.window // 4)
            self._plan()

    def begin_again(self, start: float) -> None:
        """With no trees, until a fit at that count."""
        self.fit, self.schedule.adoption, self.schedule.start = None, 0, start
        self._adopt(Forests(self._scores))
        self._plan()

    def do_without_label(self, until: float) -> None:
        self.label_from = until
        self.forests.drop_label()
        self._adopt(self.forests)

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        gains = stack.tree_share * self.forests.gains.sum(axis=0)
        return zip(self.source.owners(), gains, strict=False)

    def _adopt(self, forests: Forests) -> None:
        self.forests, trees = forests, len(forests.columns)
        self.found, self.leaves = np.zeros((trees, BLOCK), np.uint8), np.zeros(trees, np.int64)
        self.ones, self.source.has_trees = np.ones(trees), trees > 0
        self.source.recording_from = self.schedule.recording_from
        self.asked = np.unique(forests.columns)

    def _plan(self) -> None:
        (schedule := self.schedule).plan(self.is_asleep)
        self.source.recording_from = schedule.recording_from
        if schedule.recording_from > self.tally.count and not schedule.adoption:
            # The next fit will use none of the rows, and they are most of the state.
            self.inputs, self.outcomes = self.inputs[:0].copy(), self.outcomes[:0].copy()
            self.recorded = 0

    def _start_fit(self) -> refit.Fit:
        """From rows that nothing writes to: the window only grows until the next fit."""
        rows, columns, scores = self.schedule.rows, self.schedule.columns, self.schedule.scores
        window = self.inputs[:rows, :columns], self.outcomes[:rows, : 3 + scores]
        return refit.Fit(self._likelihood, window, self.schedule.has_label)
