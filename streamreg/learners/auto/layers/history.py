"""What a key's labels were: the last few, running means, and what is usual in each season.

Only labels that have been learned are in it, so it cannot leak. What is not known is NaN.
"""

import math

import numpy as np

from streamreg.compiled import Record, Saved, inlined, kernel
from streamreg.compiled.records import floats, placed, record_type, width
from streamreg.compiled.vectors import fill
from streamreg.learners.auto.layer import SPAN_MARGIN, Below, Layer, Row, shrunk
from streamreg.learners.auto.layers.tally import Tally
from streamreg.learners.common.table import Table, combine

HOUR, DAY, YEAR = 3600.0, 86400.0, 365.2425 * 86400
SEASONS = 3  # the day, the week and the year
SEASON = record_type("hash", "count", "usual", "usual_step")
# Of the context's numbers, the first so many need no time, and so many are levels of the label.
UNTIMED, LEVELS = 5, 7 + SEASONS

USUAL_RATE, STEP_RATE, FAST_RATE, SLOW_RATE = 0.25, 0.1, 0.3, 0.04
ORDER_RATE, ORDER_TRIAL, ORDER_EVIDENCE = 1e-3, 200.0, 3.3


class History(Layer):
    KEY = record_type("last", "second", "third", "fast", "slow", "time")
    CONTEXT = record_type(
        *("last", "second", "third", "fast", "slow", "day_ago", "week_ago"),
        *(("usual", SEASONS), ("usual_step", SEASONS), "since"),
    )

    seasons: Saved[Table]
    together: Saved[float]  # the covariance of a key's labels with the ones before them
    apart: Saved[float]  # and their variance
    timed: bool
    tally: Tally
    _season: Record

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.timed, self.tally, self._season = stack.job.timed, stack[Tally], np.zeros((), SEASON)
        self.seasons = Table(width(SEASON))

    @inlined
    def is_ordered(self, row: Row) -> bool:
        """Whether history helps to predict a score."""
        evidence = abs(self.together) * math.sqrt(min(row.count, 2 / ORDER_RATE))
        helps = self.timed or row.count < ORDER_TRIAL or evidence > ORDER_EVIDENCE * self.apart
        return helps and not row.likelihood.has_classes

    @kernel
    def predict(self, row: Row) -> None:
        if not row.is_fresh:
            return
        key, context, count = self.key(row), self.context(row), self.tally.key(row).count
        fill(floats(context), math.nan)
        if count:
            context.last, context.fast, context.slow = key.last, key.fast, key.slow
            context.second = key.second if count > 1 else math.nan
            context.third = key.third if count > 2 else math.nan
        if math.isnan(row.time):
            return
        context.day_ago = _believed(row, row.lags[0], context.last)
        context.week_ago = _believed(row, row.lags[1], context.last)
        if count:
            context.since = math.log1p(abs(row.time - key.time) / HOUR)
        for n in range(SEASONS):
            season = self._at(self.seasons.find(_season(row, n)))
            context.usual_step[n] = shrunk(season.count, season.usual_step, 0.0, 1.0)
            if season.count:
                context.usual[n] = season.usual

    @kernel
    def learn(self, row: Row) -> None:
        if row.is_again:
            return
        key, tally, last, y = self.key(row), self.tally.key(row), self.context(row).last, row.label
        if not (math.isnan(last) or row.likelihood.has_classes):
            rate = max(1 / (row.count + 1), ORDER_RATE)
            self.together += rate * ((y - tally.mean) * (last - tally.mean) - self.together)
            self.apart += rate * ((y - tally.mean) ** 2 - self.apart)
        step = 0.0 if math.isnan(last) else y - last
        for n in range(0 if math.isnan(row.time) else SEASONS):
            season = self._at(self.seasons.claim(_season(row, n)))
            season.count += 1
            season.usual += max(1 / season.count, USUAL_RATE) * (y - season.usual)
            season.usual_step += max(1 / season.count, STEP_RATE) * (step - season.usual_step)
        key.slow += max(1 / (tally.count + 1), SLOW_RATE) * (y - key.slow)
        self._advance(row, y)

    @inlined
    def glimpse(self, row: Row) -> None:
        """A burst's labels stay out, so that the history is in order when it ends."""
        if not row.is_again:
            y = row.calm_label if row.has_scale else row.label
            self._advance(row, min(max(y, row.low), row.high))

    @inlined
    def is_due(self) -> bool:
        return self.seasons.is_tight()

    def attend(self, stack: Below) -> None:
        self.seasons.make_room()

    @inlined
    def _advance(self, row: Row, y: float) -> None:
        key = self.key(row)
        key.fast += max(1 / (self.tally.key(row).count + 1), FAST_RATE) * (y - key.fast)
        key.last, key.second, key.third, key.time = y, key.last, key.second, row.time

    @inlined
    def _at(self, place: int) -> Record:
        return placed(self._season, self.seasons.rows[place], 0)


@inlined
def within(time: float, period: float) -> float:
    """As `%`, which takes ten times as long."""
    return time - np.floor(time / period) * period


@inlined
def _season(row: Row, n: int) -> int:
    """The hash of the key's half hour of the day or of the week, or of its week of the year."""
    period, slot = (DAY, 1800.0) if n == 0 else (7 * DAY, 1800.0) if n == 1 else (YEAR, 7 * DAY)
    return combine(row.identity, int(within(row.time, period) / slot) * SEASONS + n)


@inlined
def _believed(row: Row, lag: float, last: float) -> float:
    """These come straight from the stream. For one that is missing or wild, the last stands in."""
    lag, reach = row.framed(lag), SPAN_MARGIN * (row.high - row.low)
    return lag if row.low - reach <= lag <= row.high + reach else last
