"""Two forests of boosted trees: one on what the base gets wrong, and one on the label itself.

Each leaf is a basis function, whose weight goes on learning row by row. So refits can be rare.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, Saved, inlined, kernel, vectorised
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy, fill
from streamreg.learners.auto import refit
from streamreg.learners.auto.correction import Correction
from streamreg.learners.auto.layer import BLOCK, SPAN_MARGIN, Below, Layer, Owner, Row
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.auto.layers.tree_inputs import TreeInputs, head_columns
from streamreg.learners.auto.refit import Forests, Schedule

LAST = int(head_columns("history")[0])  # the column of the key's last label
LEAF_DRIFT = 1e-3
QUICK_RATE, LONG_RATE = 1e-3, 5e-5


class Trees(Layer):
    EXPERTS = 2
    ONLY_TO_LEARN = "inputs", "outcomes"

    forests: Saved[Forests]
    schedule: Saved[Schedule]
    # The window for the next fit. An outcome is the label, its unit and the base's scores.
    inputs: Saved[Floats]
    outcomes: Saved[Floats]
    recorded: Saved[int]
    on_base: Correction
    on_label: Correction
    tally: Tally
    source: TreeInputs
    # For the rows of a block.
    by_column: Floats
    found: Flags  # trees × rows
    leaves: Ints  # of one row
    ones: Floats

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self._likelihood, self._scores = stack.job.likelihood, stack.job.scores
        self.tally, self.source = stack[Tally], stack[TreeInputs]
        self.on_base = Correction(self._scores, drift=LEAF_DRIFT)
        self.on_label = Correction(self._scores, drift=LEAF_DRIFT)
        columns = int(self.source.columns[-1])
        self.inputs, self.outcomes = np.zeros((0, columns)), np.zeros((0, 2 + self._scores))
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
        for j in range(len(forests.fill) if len(forests.columns) else 0):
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
        forests, leaves, found, place = self.forests, self.leaves, self.found, np.uintp(row.place)
        depth, base = forests.columns.shape[1], row.experts[self.base, : row.active()]
        for t in range(len(leaves)):
            leaves[t] = (t << depth) + found[t, place]
        self.on_base.choose(forests.leaves, leaves[: forests.on_base], self.ones, row.unit)
        self.on_label.choose(forests.leaves, leaves[forests.on_base :], self.ones, row.unit)
        copy(self.on_base.scores, base)
        copy(self.on_label.scores, base)
        if len(leaves) > forests.on_base:
            self.on_label.unit = forests.unit
            fill(self.on_label.scores, forests.start)
        for n, forest in enumerate((self.on_base, self.on_label)):
            forest.predict(row)
            row.vote(self.first + n, forest.scores, SPAN_MARGIN)
        row.lacking = 0.0
        # No leaf is for a key's first label, unless the trees have met many such.
        if len(leaves) and not self.tally.context(row).age and forests.fill[LAST] > -math.inf:
            for n in range(self.EXPERTS if row.is_voting else 0):
                copy(row.experts[self.first + n], base)
        for j in range(1, len(row.phi) if len(leaves) else 0):
            if math.isnan(row.phi[j]):
                self._do_without(row, self.source.columns[j])

    @kernel
    def _do_without(self, row: Row, column: int) -> None:
        """If its value was hardly ever missing, no leaf is for that, so the base has more say."""
        forests = self.forests
        if column >= len(forests.fill):
            return
        row.lacking += 2 * forests.gains[0, column]  # what small steps gain is twice their sum
        for n in range(self.EXPERTS if row.is_voting and forests.fill[column] > -math.inf else 0):
            scores, total = row.experts[self.first + n], 0.0
            for gain in forests.gains[n]:
                total += gain
            share = forests.gains[n, column] / total if total else 0.0
            for k in range(row.active()):
                scores[k] += share * (row.experts[self.base, k] - scores[k])

    @kernel
    def learn(self, row: Row) -> None:
        self.on_base.learn(row)
        self.on_label.learn(row)
        schedule, expected, loss = self.schedule, scratch(row.active()), 0.0
        row.likelihood.expect(row.scores[: row.active()], expected)
        for k in range(row.active()):
            loss += (row.likelihood.outcome(row.label, k) - expected[k]) ** 2
        schedule.quick_loss += max(1 / (row.count + 1), QUICK_RATE) * (loss - schedule.quick_loss)
        schedule.long_loss += max(1 / (row.count + 1), LONG_RATE) * (loss - schedule.long_loss)
        if row.count >= schedule.recording_from:
            outcome = self.outcomes[self.recorded]
            outcome[0], outcome[1] = row.label, row.unit
            copy(outcome[2:], row.experts[self.base, : row.active()])
            copy(self.inputs[self.recorded], self.source.matrix[row.place])
            self.recorded += 1

    @inlined
    def is_due(self) -> bool:
        return self.tally.count >= self.schedule.due

    def prepare(self) -> None:
        """Room in the window up to the next fit, and any fit that was under way at a restart."""
        schedule = self.schedule
        to_come = max(schedule.start - max(self.tally.count, schedule.recording_from), 0)
        if (rows := self.recorded + int(to_come)) > len(self.inputs):
            self._keep(slice(self.recorded), rows)
        if schedule.adoption and not self.fit:
            self.fit = self._start_fit()

    def attend(self, stack: Below) -> None:
        schedule, count = self.schedule, self.tally.count
        if count < schedule.due:
            return
        if count == schedule.adoption and self.fit:
            (forests := Forests(self._scores)).load(self.fit.result().state())
            self.fit, schedule.adoption, schedule.adopted = None, 0, count
            self._adopt(forests)
        elif schedule.finds_idle(count, stack.tree_share):
            self._adopt(Forests(self._scores))
        if count == schedule.start:
            self._keep(slice(max(self.recorded - schedule.window, 0), self.recorded))
            schedule.begin_fit(count, self.inputs.shape, self.tally.scores)
            self.fit = self._start_fit()
        schedule.plan(count)
        self.source.recording_from = schedule.recording_from
        if schedule.recording_from > count and not schedule.adoption:
            self._keep(slice(0))  # the next fit will use none, and they are most of the state

    def begin_again(self) -> None:
        """With no trees, and a fit after the next label."""
        self.fit, self.schedule.adoption, self.schedule.start = None, 0, self.tally.count + 1
        self.schedule.plan(self.tally.count)
        self._adopt(Forests(self._scores))

    def importance(self, stack: Below) -> Iterator[tuple[Owner, float]]:
        gains = stack.tree_share * self.forests.gains.sum(axis=0)
        return zip(self.source.owners(), gains, strict=False)

    def _adopt(self, forests: Forests) -> None:
        self.forests, trees = forests, len(forests.columns)
        self.found, self.leaves = np.zeros((trees, BLOCK), np.uint8), np.zeros(trees, np.int64)
        self.ones, self.source.has_trees = np.ones(trees), trees > 0
        self.source.recording_from = self.schedule.recording_from
        prior = self._likelihood.pick(number=0.1, yes_no=0.3, classes=2.0)  # of a row's leaves
        self.on_base.prior = prior / max(forests.on_base, 1)
        self.on_label.prior = prior / max(trees - forests.on_base, 1)

    def _keep(self, rows: slice, room: int = 0) -> None:
        """In new arrays, since a fit may still be reading the old ones."""
        for name in self.ONLY_TO_LEARN:
            kept = getattr(self, name)[rows]
            setattr(self, name, window := np.zeros((max(room, len(kept)), kept.shape[1])))
            window[: len(kept)], self.recorded = kept, len(kept)

    def _start_fit(self) -> refit.Fit:
        """From rows that nothing writes to: the window only grows until the next fit."""
        rows, columns, scores = self.schedule.rows, self.schedule.columns, self.schedule.scores
        window = self.inputs[:rows, :columns], self.outcomes[:rows, : 2 + scores]
        return refit.Fit(self._likelihood, *window)
