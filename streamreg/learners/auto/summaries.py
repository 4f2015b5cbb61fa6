"""What earlier labels say of a row: the mean label of each category, and its key's history.

Only labels that have been learned are in them, so they cannot leak. A category is one input,
however many values it has.
"""

import math
from typing import NamedTuple

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Record, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto import layout as at
from streamreg.learners.auto.layout import Layout
from streamreg.learners.auto.likelihood import LOGISTIC, SOFTMAX
from streamreg.learners.base import Kind
from streamreg.learners.common.table import FIRST, WORTH, Table, claim, combine, find

KEY = record_type(
    *("world", "count", "mean", "lag1", "lag2", "lag3", "fast", "slow", "time"),
    *("variance", "residual", "held", "error", "last_level", "slow_level", "recent_error"),
    "last_held",
)
# A row of the table of values has their count, their mean label, their recent error, and then their
# sparse weights. One of the table of seasons has a count, the usual label and the usual step.
COUNT, MEAN, RECENT_ERROR, WEIGHTS = WORTH, FIRST, FIRST + 1, FIRST + 2
USUAL_STEP, SEASON_WIDTH = FIRST + 1, FIRST + 2

PRIOR_ROWS = 5.0  # that the overall mean counts for, in a value's
MEAN_RATE, USUAL_RATE, STEP_RATE, FAST_RATE, SLOW_RATE = 0.002, 0.25, 0.1, 0.3, 0.04
ERROR_RATE = 0.1
MOST_TOKENS = 1024
BIAS, OF_KEY, OF_CALENDAR, OF_LAST_CLASS = 1, 2, 3, 8  # salts
_HOUR, _DAY, _YEAR = 3600.0, 86400.0, 365.2425 * 86400


class Tokens(NamedTuple):
    """Room for a row's entries in the table of values: bias, key, calendar, and the rest."""

    hashes: Ints
    rows: Ints
    values: Floats

    @classmethod
    def room(cls) -> "Tokens":
        size = MOST_TOKENS + 8
        return cls(np.zeros(size, np.int64), np.zeros(size, np.int64), np.ones(size))


@inlined
def _season(key: int, time: float, n: int) -> int:
    """The hash of the key's half hour of the day or of the week, or of its week of the year."""
    period, slot = (_DAY, 1800.0) if n == 0 else (7 * _DAY, 1800.0) if n == 1 else (_YEAR, 7 * _DAY)
    return combine(key, int(time % period / slot) * at.SEASONS + n)


@inlined
def _calendar(time: float, n: int) -> float:
    """The hour of the day, the day of the week from Monday, or the month, with fractions."""
    if n == 0:
        return time % _DAY / _HOUR
    return (time // _DAY + 3) % 7 if n == 1 else time % _YEAR / _YEAR * 12


@inlined
def link(family: int, mean: float) -> float:
    """A mean label on the scale of the scores."""
    return math.log((mean + 1e-3) / (1.001 - mean)) if family == LOGISTIC else mean


@inlined
def shrunk(count: float, mean: float, prior: float, rows: float) -> float:
    return prior + (mean - prior) * count / (count + rows)


@kernel
def key_input(family: int, stream: Record, key: Record) -> float:
    return link(family, shrunk(key.count, key.mean, stream.mean, 1.0))


@kernel
def recall(
    layout: Layout,
    seasons: Table,
    key: Record,
    previous: Floats,
    identity: int,
    time: float,
    lags: Floats,
    phi: Floats,
    note: Floats,
) -> None:
    """Note the key's history as it is now. What is not known is NaN."""
    history = note[at.NOTED_HISTORY : at.NOTED_CHANGES]
    for j in range(at.NOTED_HISTORY, at.NOTED_EXPERTS):
        note[j] = math.nan
    for j, lag in enumerate((key.lag1, key.lag2, key.lag3)):
        if key.count > j:
            history[at.LAG1 + j] = lag
    if key.count:
        history[at.FAST], history[at.SLOW] = key.fast, key.slow
        for c, j in enumerate(layout.changing):
            note[at.NOTED_CHANGES + c] = phi[j] - previous[c]
    if math.isnan(time):
        return
    history[at.DAY_AGO], history[at.WEEK_AGO] = lags[0], lags[1]
    if key.count:
        history[at.SINCE] = math.log1p(abs(time - key.time) / _HOUR)
    for n in range(at.SEASONS):
        row = seasons.rows[find(seasons, _season(identity, time, n))]
        history[at.STEP + n] = shrunk(row[COUNT], row[USUAL_STEP], 0.0, 1.0)
        if row[COUNT]:
            history[at.USUAL + n] = row[MEAN]


@kernel
def recall_errors(layout: Layout, values: Table, phi: Floats, note: Floats) -> None:
    """In the place of a change, each category has the recent error on its value."""
    for c, j in enumerate(layout.changing):
        if layout.kinds[j] == Kind.CATEGORY:
            row = values.rows[0 if math.isnan(phi[j]) else find(values, int(phi[j]))]
            note[at.NOTED_CHANGES + c] = row[RECENT_ERROR] * note[at.UNIT]


@kernel
def learn_errors(values: Table, tokens: Tokens, count: int, missed: float) -> None:
    for j in range(count):
        row = values.rows[tokens.rows[j]]
        row[RECENT_ERROR] += ERROR_RATE * (missed - row[RECENT_ERROR])


@kernel
def list_tokens(
    layout: Layout,
    values: Table,
    identity: int,
    time: float,
    last_class: float,
    cells: Ints,
    tokens: Tokens,
) -> int:
    """Find the row's entries in the table of values, and count them."""
    tokens.hashes[0], count = combine(0, BIAS), 1
    if layout.keyed:
        tokens.hashes[count] = combine(identity, OF_KEY << 32)
        count += 1
    for n in range(0 if math.isnan(time) else at.CALENDAR):
        tokens.hashes[count] = combine(int(_calendar(time, n)) << 8, OF_CALENDAR + n)
        count += 1
    if not math.isnan(last_class):
        tokens.hashes[count] = combine(int(last_class) << 8, OF_LAST_CLASS)
        count += 1
    for cell in cells[:MOST_TOKENS]:
        if not cell:
            break
        tokens.hashes[count] = cell & hashing.FLOAT_BITS
        count += 1
    for j in range(count):
        hashing.expect(values.index, tokens.hashes[j])
    for j in range(count):
        tokens.rows[j] = find(values, tokens.hashes[j])
    return count


@kernel
def describe(
    layout: Layout,
    values: Table,
    tokens: Tokens,
    family: int,
    stream: Record,
    key: Record,
    time: float,
    phi: Floats,
    x: Floats,
    tree: Floats,
) -> None:
    """Fill in the plain filters' inputs x, and the trees' that do not come from the history."""
    overall, has_means = stream.mean, family != SOFTMAX
    centre, column = link(family, overall), 1
    for j in range(at.T_FEATURES):
        tree[j] = math.nan
    if layout.keyed:
        tree[at.T_KEY] = tokens.rows[1]
        tree[at.T_KEY_MEAN] = shrunk(key.count, key.mean, overall, 1.0) if has_means else math.nan
        x[column] = key_input(family, stream, key) if has_means else math.nan
        column += 1
    for n in range(at.CALENDAR if layout.timed else 0):
        x[column + n] = math.nan
        if not math.isnan(time):
            row = values.rows[tokens.rows[column + n]]
            tree[at.T_HOUR + n] = _calendar(time, n)
            if has_means:
                tree[at.T_CALENDAR + n] = shrunk(row[COUNT], row[MEAN], overall, PRIOR_ROWS)
                x[column + n] = link(family, tree[at.T_CALENDAR + n]) - centre
    for j in range(1, len(phi)):
        value, column = phi[j], layout.tree_columns[j]
        if layout.kinds[j] == Kind.CATEGORY:
            place = 0 if math.isnan(value) else find(values, int(value))
            row = values.rows[place]
            # The mean number of a class means little, but trees can tell values apart by it.
            mean = shrunk(row[COUNT], row[MEAN], overall, PRIOR_ROWS)
            tree[column], tree[column + 1] = mean, row[COUNT] / (stream.count + 1)
            tree[column + 2] = place if place else math.nan
            value = link(family, mean) - centre if has_means else math.nan
        else:
            if layout.kinds[j] == Kind.TIME and layout.timed:
                value -= time / _DAY  # how long before or after the event, which does not drift
            tree[column] = value
        if j <= at.MOST_LINEAR:
            x[layout.head + j - 1] = value


@kernel
def learn_means(values: Table, tokens: Tokens, count: int, y: float) -> None:
    """Also gives each new token a row."""
    for j in range(count):
        if not tokens.rows[j]:
            tokens.rows[j] = claim(values, tokens.hashes[j])
        row = values.rows[tokens.rows[j]]
        row[COUNT] += 1
        row[MEAN] += max(1 / row[COUNT], MEAN_RATE / 4) * (y - row[MEAN])


@kernel
def learn_history(
    layout: Layout,
    seasons: Table,
    key: Record,
    previous: Floats,
    identity: int,
    time: float,
    phi: Floats,
    last: float,
    y: float,
    believed: float,
) -> None:
    """`last` is the last label as of the prediction. What is soon forgotten takes y as it is."""
    for n in range(0 if math.isnan(time) else at.SEASONS):
        row = seasons.rows[claim(seasons, _season(identity, time, n))]
        row[COUNT] += 1
        row[MEAN] += max(1 / row[COUNT], USUAL_RATE) * (believed - row[MEAN])
        step = 0.0 if math.isnan(last) else believed - last
        row[USUAL_STEP] += max(1 / row[COUNT], STEP_RATE) * (step - row[USUAL_STEP])
    key.count += 1
    key.mean += max(1 / key.count, MEAN_RATE) * (believed - key.mean)
    key.slow += max(1 / key.count, SLOW_RATE) * (believed - key.slow)
    key.fast += max(1 / key.count, FAST_RATE) * (y - key.fast)
    key.lag1, key.lag2, key.lag3, key.time = y, key.lag1, key.lag2, time
    for c, j in enumerate(layout.changing):
        previous[c] = phi[j]
