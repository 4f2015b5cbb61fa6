"""Takes each record and each sample past the gauges, and stops where any is raised or cleared."""

import math
from typing import NamedTuple

from streamreg.compiled import Flags, Floats, Ints, Record, Records, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.compiled.vectors import copy
from streamreg.features.values import Heads
from streamreg.learners.base import LEARN, PREDICT
from streamreg.pipeline.alerts import fields as f
from streamreg.pipeline.alerts.fields import Panel
from streamreg.pipeline.alerts.gauge import CALM, STRIKES, WINDOW, watch_share, watch_values

UNWATCHED, PLAIN, LABELLED, REJECTED = range(4)  # what became of a record
# `time` is the latest event time. The marks stand for the sets of gauges that are raised.
STREAM = record_type(
    "records", "rejected", "time", "first_time", "last_label", "feature_mark", "label_mark"
)
OF_RECORDS, OF_FEATURES, OF_LABELS = range(3)  # windows: with late labels, each kind has its pace
# Something that goes on for a while: records without a label, or samples with one and the same.
RUN = record_type("length", "longest", "ends", "raised", "time")
GAP, SAME = range(2)
# Whether a target's errors are no smaller than the baseline's: in the long run, and of late.
DUEL = record_type("windows", "lost", "strikes", "calm", "is_slow", "is_sudden", "ratio")

_LEAST_RUN, _FIRST_RUN, _RUN_ENDS = 2.0 * WINDOW, 1000.0, 30
_LEAST_PATIENCE, _MOST_PATIENCE, _WEEK = 32.0, 16384.0, 7 * 86400.0
_YOUNG_WINDOWS, _DUEL_WINDOWS = 4, 32


class Watch(NamedTuple):
    stream: Records
    began: Floats  # when the last windows of each kind did, the earliest first
    features: Panel
    labels: Panel  # a field for each target
    rejections: Records
    runs: Records
    errors: Records  # by target, as are the rest
    window: Floats  # the losses of the window under way
    duels: Records
    losses: Floats  # × the window's and the long run's × two measures × ours and each rule's


class Taught(NamedTuple):
    """The samples of a run of records, with the labels and losses of those that were learned."""

    heads: Heads
    rows: Ints
    flags: Flags
    codes: Ints
    numbers: Floats
    labels: Floats
    kind: int  # of the labels, as fields
    ours: Floats  # two measures × samples × targets. The gauge of errors reads the first
    rules: Floats  # the same for each


@kernel
def advance(watch: Watch, fates: Flags, times: Floats, taught: Taught, at: Ints) -> bool:
    """From the record, sample and label in `at`, which moves on. Says whether anything changed."""
    stream, features, has_changed = watch.stream[0], watch.features, False
    while at[0] < len(fates) and not has_changed:
        i = at[0]
        at[0] += 1
        if fates[i] != UNWATCHED:
            has_changed = _count_record(watch, fates[i], times[i])
        while at[1] < len(taught.rows) and taught.rows[at[1]] == i:
            head, flags = taught.heads[at[1]], taught.flags[at[1]]
            at[1] += 1
            if flags & PREDICT and fates[i] != UNWATCHED:
                cells = slice(head.first, head.last)
                if features.registers[f.ROW] == 0:
                    _begin_window(watch.began[OF_FEATURES], stream.time)
                f.add_cells(features, taught.codes[cells], taught.numbers[cells])
                features.registers[f.ROW] += 1
                if features.registers[f.ROW] == WINDOW:
                    mark = f.close_window(features, _patience(stream, features)) % 2**52
                    has_changed |= mark != stream.feature_mark
                    stream.feature_mark = mark
            if flags & LEARN:
                has_changed |= _count_label(watch, taught, at[2])
                at[2] += 1
    return has_changed


@inlined
def _begin_window(began: Floats, time: float) -> None:
    copy(began, began[1:])
    began[-1] = time


@inlined
def _patience(stream: Record, panel: Panel) -> float:
    """The windows after which a change is the norm: a quarter of the stream's age, or a week."""
    windows, weeks = panel.registers[f.WINDOWS], (stream.time - stream.first_time) / _WEEK
    return min(max(windows / (weeks if weeks > 4 else 4.0), _LEAST_PATIENCE), _MOST_PATIENCE)


@inlined
def _count_record(watch: Watch, fate: int, time: float) -> bool:
    stream, gauge, gap = watch.stream[0], watch.rejections[0], watch.runs[GAP]
    if not math.isnan(time):
        stream.time = time
        stream.first_time = time if math.isnan(stream.first_time) else stream.first_time
    if stream.records % WINDOW == 0:
        _begin_window(watch.began[OF_RECORDS], stream.time)
    stream.records, stream.rejected = stream.records + 1, stream.rejected + (fate == REJECTED)
    before = gauge.raised, gap.raised
    if stream.records % WINDOW == 0:
        watch_share(gauge, int(stream.rejected), WINDOW, (0.0, 0.08, 0.0, 0.0, 1.0), math.inf)
        stream.rejected = 0.0
    _extend(gap, fate != LABELLED, math.inf, stream.time)
    return before != (gauge.raised, gap.raised)


@inlined
def _extend(run: Record, goes_on: bool, first_limit: float, time: float) -> None:
    """A run is raised at thrice the longest so far, which says little until many have ended."""
    limit = max(3 * run.longest, _LEAST_RUN if run.ends >= _RUN_ENDS else first_limit)
    if goes_on:
        run.length += 1
        run.raised = run.length > limit
    else:
        run.longest, run.ends = max(run.longest, min(run.length, limit)), run.ends + 1
        run.length, run.raised, run.time = 0.0, 0.0, time


@kernel
def _count_label(watch: Watch, taught: Taught, n: int) -> bool:
    stream, panel, same = watch.stream[0], watch.labels, watch.runs[SAME]
    row, was_same = panel.registers[f.ROW], same.raised
    if row == 0:
        _begin_window(watch.began[OF_LABELS], stream.time)
    _extend(same, taught.labels[n, 0] == stream.last_label, _FIRST_RUN, stream.time)
    stream.last_label = taught.labels[n, 0]
    for t in range(len(watch.errors)):
        panel.kinds[t, row], panel.values[t, row] = taught.kind, taught.labels[n, t]
        watch.window[t, row] = taught.ours[0, n, t]
        for m in range(2):
            watch.losses[t, 0, m, 0] += taught.ours[m, n, t]
            for rule in range(len(taught.rules)):
                watch.losses[t, 0, m, 1 + rule] += taught.rules[rule, m, n, t]
    panel.registers[f.ROW] += 1
    if panel.registers[f.ROW] < WINDOW:
        return was_same != same.raised
    patience = _patience(stream, panel)
    mark = f.close_window(panel, patience)
    for t in range(len(watch.errors)):
        if panel.registers[f.WINDOWS] > _YOUNG_WINDOWS:
            watch_values(watch.errors[t], watch.window[t], (8.0, 0.0, 0.75, 0.25, 1.0), patience)
        is_lost = _duel(watch.duels[t], watch.losses[t], 1 + len(taught.rules))
        mark = (5 * mark + (watch.errors[t].raised > 0) + 2 * is_lost) % 2**48
        for r in range(WINDOW):
            watch.window[t, r] = 0.0
    has_changed, stream.label_mark = mark != stream.label_mark, mark
    return has_changed or was_same != same.raised


@inlined
def _duel(duel: Record, losses: Floats, parties: int) -> bool:
    duel.windows += 1
    rate, latest = max(1 / duel.windows, 1 / _DUEL_WINDOWS), _ratio(losses[0], parties)
    for m in range(2):
        for who in range(parties):
            if duel.windows > _YOUNG_WINDOWS and losses[0, m, who] < 1e200:
                losses[1, m, who] += rate * (losses[0, m, who] - losses[1, m, who])
            losses[0, m, who] = 0.0
    if duel.windows < _DUEL_WINDOWS / 2:
        return False
    lasting = _ratio(losses[1], parties)
    duel.is_slow = duel.windows >= _DUEL_WINDOWS and lasting >= (0.97 if duel.is_slow else 1.02)
    duel.strikes, duel.calm = (duel.strikes + 1, 0.0) if latest >= 0.9 else (0.0, duel.calm + 1)
    if duel.is_sudden:
        duel.is_sudden = duel.calm < CALM
    else:  # only a model that has hardly ever lost a window can be said to have lost suddenly
        duel.is_sudden = (
            duel.strikes >= STRIKES and duel.lost <= 1 + duel.windows / 200 and lasting < 0.7
        )
        duel.lost += latest >= 0.9
    duel.ratio = latest if duel.is_sudden else lasting
    return bool(duel.is_slow or duel.is_sudden)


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
