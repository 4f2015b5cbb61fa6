"""What each key's labels were when a record is predicted: the simple rules that a model must beat.

They are the mean, the last label, and the label at the same minute a day and a week before. The
last two are also inputs of `auto`.
"""

import math

from streamreg.compiled import Floats, Ints, inlined, kernel
from streamreg.learners.base import LEARN, PREDICT, Events
from streamreg.learners.common.table import FIRST, WORTH, Table, claim, combine, find, is_tight

RULES = "mean", "last label", "a day ago", "a week ago"
MEAN, LAST, DAY_AGO, WEEK_AGO = range(len(RULES))
# A key's tally: its samples, their losses, the sum of each target, and then its last of each.
VERSION, LOSS, SUMS = range(3)
# A row of the table of lags is for one minute of the week. It has the latest such minute that had
# labels, their count, the minute before that, and then both minutes' means of each target.
MINUTE, COUNT, EARLIER, MEANS = WORTH, FIRST, FIRST + 1, FIRST + 2
_DAY, _WEEK = 1440, 7 * 1440


def blank_lags(targets: int) -> Table:
    return Table.blank(MEANS + 2 * targets)


@kernel
def advance(
    events: Events,
    keys: Ints,
    times: Floats,
    averages: bool,
    tallies: Floats,
    lags: Table,
    results: tuple[Ints, Floats, Floats],
    start: int,
) -> int:
    """Fill in each prediction's version and rules, and each event's lags as they were issued.

    Labels that share a minute are averaged, if that `averages`. Returns where it stopped: at the
    end, or once the table needs room.
    """
    versions, rules, issued_lags = results
    count = events.targets.shape[1]
    for i in range(start, len(events.flags)):
        tally, y, minute = tallies[events.slots[i]], events.targets[i], times[i] // 60
        if events.flags[i] & PREDICT:
            versions[i], seen = tally[VERSION], tally[VERSION] > 0
            for k in range(count):
                rules[i, MEAN * count + k] = tally[SUMS + k] / tally[VERSION] if seen else math.nan
                rules[i, LAST * count + k] = tally[SUMS + count + k] if seen else math.nan
            _recall(lags, keys[i], minute - _DAY, rules[i, DAY_AGO * count : WEEK_AGO * count])
            _recall(lags, keys[i], minute - _WEEK, rules[i, WEEK_AGO * count :])
        for k in range(issued_lags.shape[1]):
            issued_lags[i, k] = rules[events.origins[i], DAY_AGO * count + k]
        if events.flags[i] & LEARN:
            tally[VERSION] += 1
            for k in range(count):
                tally[SUMS + k] += y[k]
                tally[SUMS + count + k] = y[k]
            if not math.isnan(minute):
                _remember(lags.rows[claim(lags, _place(keys[i], minute))], minute, y, averages)
                if is_tight(lags):
                    return i + 1
    return len(events.flags)


@inlined
def _place(key: int, minute: float) -> int:
    return combine(key, int(minute % _WEEK))


@inlined
def _recall(lags: Table, key: int, minute: float, found: Floats) -> None:
    row = lags.rows[0 if math.isnan(minute) else find(lags, _place(key, minute))]
    for k in range(len(found)):
        is_latest, is_earlier = row[MINUTE] == minute, row[EARLIER] == minute
        value = row[MEANS + k] if is_latest else row[MEANS + len(found) + k]
        found[k] = value if row[COUNT] and (is_latest or is_earlier) else math.nan


@inlined
def _remember(row: Floats, minute: float, y: Floats, averages: bool) -> None:
    if row[COUNT] and minute < row[MINUTE] < minute + 520 * _WEEK:  # further on is a wrong date
        return
    if not row[COUNT] or minute != row[MINUTE]:
        row[EARLIER], row[MINUTE], row[COUNT] = row[MINUTE] if row[COUNT] else math.nan, minute, 0.0
        for k in range(len(y)):
            row[MEANS + len(y) + k] = row[MEANS + k]
    row[COUNT] += 1
    for k in range(len(y)):
        is_first = row[COUNT] == 1 or not averages
        row[MEANS + k] = y[k] if is_first else row[MEANS + k] + (y[k] - row[MEANS + k]) / row[COUNT]
