"""Takes each record and each sample past the gauges, and stops where any is raised or cleared."""

import math

import numpy as np
from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg import limits
from streamreg.compiled import Flags, Floats, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.compiled.vectors import clear, copy
from streamreg.features.block import Block
from streamreg.features.history import RULES
from streamreg.learners.base import AGAIN, LEARN, PREDICT
from streamreg.pipeline.alerts.fields import Panel
from streamreg.pipeline.alerts.gauge import (
    CALM,
    GAUGE,
    STRIKES,
    WINDOW,
    Rule,
    Terms,
    watch_share,
    watch_values,
)
from streamreg.pipeline.alerts.sequential import (
    CORRECTIONS,
    DEARTH,
    RUN,
    extend,
    watch_yeses,
    weigh,
)
from streamreg.pipeline.alerts.values import IS_NUMBER

UNWATCHED, PLAIN, LABELLED, REJECTED = range(4)  # what became of a record
OF_RECORDS, OF_FEATURES, OF_LABELS = range(3)  # windows: with late labels, each kind has its pace
# Whether a target's errors are no smaller than the baseline's: in the long run, and of late.
DUEL = record_type("windows", "lost", "strikes", "calm", "is_slow", "is_sudden", "ratio", "flips")

_FIRST_RUN = 20_000.0  # of equal labels: a yes that is not so rare would have come
_LEAST_PATIENCE, _MOST_PATIENCE, _WEEK = 32.0, 16384.0, 7 * 86400.0
# Labels that differ from the one before. Where those are rare, errors say little without a few.
_ERROR_FLIPS, _DUEL_FLIPS = 4, 8
_YOUNG_WINDOWS, _ERROR_WARM_UP, _DUEL_WINDOWS, _DUEL_MEMORY = 4, 8.0, 32, 128
# A label that changes from the usual value counts for 1 towards `corrections`, and these against.
_FROM_ANOTHER_VALUE, _LABELS_VARY = -3.0, -0.1
_REJECTIONS, _ERRORS = Rule(0.08, share=0.0, side=1.0), Rule(relative=0.75, side=1.0)


class Seen(Struct):
    """A run of records and its samples, with the labels and losses of those that were learned."""

    fates: Flags
    overturns: Ints
    times: Floats
    block: Block
    rows: Ints
    flags: Flags
    labels: Floats
    kind: int  # of the labels, as fields
    ours: Floats  # two measures × samples × targets. The gauge of errors reads the first
    rules: Floats  # the same for each
    weights: Floats
    # The next of each to be watched.
    record: int
    sample: int
    label: int


class Watch(Struct):
    records: Saved[int]
    rejected: Saved[int]  # in the window under way
    time: Saved[float] = math.nan  # the latest event's
    first_time: Saved[float] = math.nan
    last_label: Saved[float] = math.nan
    began: Saved[Floats]  # when the last windows of each kind did, the earliest first
    features: Saved[Panel]
    rejections: Saved[Record]
    gap: Saved[Record]
    same: Saved[Record]
    flips: Saved[float]  # of the labels, before the window under way
    dearth: Saved[Record]
    corrections: Saved[Record]
    predicted: Saved[int]  # the latest record that was
    lag: Saved[float]  # how many records usually come between a prediction and its label
    labels: Saved[Panel]  # a field for each target
    errors: Saved[Records]  # by target, as are the rest
    window: Saved[Floats]  # the losses of the window under way
    duels: Saved[Records]
    losses: Saved[Floats]  # × the window's and the long run's × two measures × ours and each rule's

    def __init__(self, targets: int) -> None:
        self.began, self.features = np.full((3, STRIKES + 1), np.nan), Panel(limits.FEATURES)
        self.rejections, self.gap = np.zeros((), GAUGE), np.zeros((), RUN)
        self.corrections = np.zeros((), CORRECTIONS)
        self.forget_labels(targets)

    def forget_labels(self, targets: int) -> None:
        self.labels, self.same = Panel(targets), np.zeros((), RUN)
        self.flips, self.dearth = 0.0, np.zeros((), DEARTH)
        self.labels.count, self.labels.fields["code"][:-1] = targets, 1000 * np.r_[1 : targets + 1]
        self.errors, self.window = np.zeros(targets, GAUGE), np.zeros((targets, WINDOW))
        self.duels, self.losses = np.zeros(targets, DUEL), np.zeros((targets, 2, 2, 1 + len(RULES)))

    @kernel
    def advance(self, seen: Seen) -> bool:
        """To the end of the run, or of a record that changes anything. Says whether one did."""
        has_changed = False
        while seen.record < len(seen.fates) and not has_changed:
            is_watched = seen.fates[seen.record] != UNWATCHED
            if is_watched:
                has_changed = self._count_record(seen.fates[seen.record], seen.times[seen.record])
            if seen.overturns[seen.record]:
                is_alike = seen.overturns[seen.record] > 0
                has_changed |= self._weigh_corrections(1.0 if is_alike else _FROM_ANOTHER_VALUE)
            while seen.sample < len(seen.rows) and seen.rows[seen.sample] == seen.record:
                if seen.flags[seen.sample] & PREDICT and is_watched:
                    has_changed |= self._count_features(seen.block, seen.sample)
                if seen.flags[seen.sample] & (LEARN | AGAIN) == LEARN:
                    has_changed |= self._count_label(seen, seen.label)
                seen.label += seen.flags[seen.sample] & LEARN != 0
                seen.sample += 1
            seen.record += 1
        return has_changed

    @inlined
    def _count_record(self, fate: int, time: float) -> bool:
        if not math.isnan(time):
            self.time = time
            self.first_time = time if math.isnan(self.first_time) else self.first_time
        if self.records % WINDOW == 0:
            self._begin_window(OF_RECORDS)
        self.records, self.rejected = self.records + 1, self.rejected + (fate == REJECTED)
        were_rejected, had_stopped = self.rejections.raised, self.gap.raised
        if self.records % WINDOW == 0:
            watch_share(
                self.rejections, self.rejected, WINDOW, _REJECTIONS, Terms(0.0, math.inf, False)
            )
            self.rejected = 0
        extend(self.gap, fate != LABELLED, math.inf, self.time)
        return were_rejected != self.rejections.raised or had_stopped != self.gap.raised

    @inlined
    def _count_features(self, block: Block, i: int) -> bool:
        panel, before = self.features, self.features.mark
        if panel.row == 0:
            self._begin_window(OF_FEATURES)
        self.predicted = block.heads[i].record
        panel.add(block.heads[i].first_code, *block.row(i))
        panel.row += 1
        if panel.row == WINDOW:
            panel.mark = panel.close_window(self._patience(panel)) % 2**52
        return panel.mark != before

    @inlined
    def _count_label(self, seen: Seen, n: int) -> bool:
        panel, mark, was_same = self.labels, self.labels.mark, self.same.raised
        if panel.row == 0:
            self._begin_window(OF_LABELS)
        is_same = seen.labels[n, 0] == self.last_label
        extend(self.same, is_same, _FIRST_RUN, self.time)
        has_cleared = (
            self.corrections.evidence > 0 and not is_same and self._weigh_corrections(_LABELS_VARY)
        )
        self.last_label, was_dearth = seen.labels[n, 0], self.dearth.raised > 0
        if seen.kind == IS_NUMBER:
            patience = WINDOW * self._patience(panel) if was_dearth else math.inf
            watch_yeses(self.dearth, self.last_label != 0, self.time, patience)
        self.lag += (self.predicted - seen.block.heads[seen.sample].record - self.lag) / WINDOW
        row, losses, ours, rules = uintp(panel.row), self.losses, seen.ours, seen.rules
        for t in range(uintp(len(losses))):
            panel.kinds[t, row], panel.values[t, row] = seen.kind, seen.labels[n, t]
            self.window[t, row] = ours[0, n, t]
            for m in range(2):
                losses[t, 0, m, 0] += seen.weights[n] * ours[m, n, t]
                for rule in range(uintp(len(rules))):
                    losses[t, 0, m, rule + uintp(1)] += seen.weights[n] * rules[rule, m, n, t]
        panel.row += 1
        if panel.row == WINDOW:
            self._close_labels(1 + len(seen.rules))
        has_changed = was_same != self.same.raised or was_dearth != (self.dearth.raised > 0)
        return mark != panel.mark or has_changed or has_cleared

    @kernel
    def _weigh_corrections(self, weight: float) -> bool:
        was_raised = self.corrections.raised
        weigh(self.corrections, weight, self.time)
        return self.corrections.raised != was_raised

    @kernel
    def _close_labels(self, parties: int) -> None:
        terms = Terms(_ERROR_WARM_UP, self._patience(self.labels), False)
        mark, flips = self.labels.close_window(terms.patience), self.same.ends - self.flips
        self.flips = self.same.ends
        for t, errors in enumerate(self.errors):
            if self.labels.windows > _YOUNG_WINDOWS and (flips >= _ERROR_FLIPS or errors.raised):
                watch_values(errors, self.window[t], _ERRORS, terms)
            else:
                errors.strain = 0.0
            duel = self.duels[t]
            if self.same.ends >= duel.flips + _DUEL_FLIPS or self.same.raised:
                duel.flips = self.same.ends
                _duel(duel, self.losses[t], parties)
            is_lost = bool(duel.is_slow or duel.is_sudden)
            mark = (9 * mark + (errors.raised > 0) + 2 * is_lost + 4 * (errors.strain > 0)) % 2**48
            clear(self.window[t])
        self.labels.mark = mark

    @kernel
    def _begin_window(self, kind: int) -> None:
        copy(self.began[kind], self.began[kind, 1:])
        self.began[kind, -1] = self.time

    @kernel
    def _patience(self, panel: Panel) -> float:
        """The windows after which a change is the norm: a quarter of those so far, or a week."""
        weeks = (self.time - self.first_time) / _WEEK
        windows = panel.windows / (weeks if weeks > 4 else 4.0)
        return min(max(windows, _LEAST_PATIENCE), _MOST_PATIENCE)


@inlined
def _duel(duel: Record, losses: Floats, parties: int) -> None:
    duel.windows += 1
    rate, latest = max(1 / duel.windows, 1 / _DUEL_MEMORY), _ratio(losses[0], parties)
    for m in range(2):
        for who in range(parties):
            if duel.windows > _YOUNG_WINDOWS and losses[0, m, who] < 1e200:
                losses[1, m, who] += rate * (losses[0, m, who] - losses[1, m, who])
            losses[0, m, who] = 0.0
    if duel.windows < _DUEL_WINDOWS / 2:
        return
    lasting = _ratio(losses[1], parties)
    duel.is_slow = duel.windows >= _DUEL_WINDOWS and lasting >= (1.0 if duel.is_slow else 1.1)
    duel.strikes, duel.calm = (duel.strikes + 1, 0.0) if latest >= 0.9 else (0.0, duel.calm + 1)
    if duel.is_sudden:
        duel.is_sudden = duel.calm < CALM
    else:  # only a model that has hardly ever lost a window can be said to have lost suddenly
        has_led = duel.windows >= _DUEL_WINDOWS and duel.lost <= 1 + duel.windows / 200
        duel.is_sudden = duel.strikes >= STRIKES and has_led and lasting < 0.7
        duel.lost += latest >= 0.9
    duel.ratio = latest if duel.is_sudden else lasting


@inlined
def _ratio(losses: Floats, parties: int) -> float:
    """Ours over the best rule's, by the measure that is kinder to us."""
    ratio = math.inf
    for m in range(2):
        best = math.inf
        for who in range(1, parties):
            best = min(best, losses[m, who])
        ratio = min(ratio, losses[m, 0] / best if best > 0 else 0.0)
    return ratio
