"""The loop that takes events through a series, the effects of its fields, rules and a network.

No record waits for its label. Each label is learned as if it had been forecast from an origin drawn
within the horizon, and so is one of the series' earlier ones.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamreg.compiled import Floats, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import copy
from streamreg.learners.base import AGAIN, LEARN, PLAN, PREDICT
from streamreg.learners.common.calibration import ABSOLUTE_TO_STD
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import combine
from streamreg.learners.forecast import backtest as kept
from streamreg.learners.forecast import network as net
from streamreg.learners.forecast.backtest import Backtest
from streamreg.learners.forecast.effects import Effects
from streamreg.learners.forecast.network import Network
from streamreg.learners.forecast.rules import Rules
from streamreg.learners.forecast.series import ADJUSTED, RAW, TRUSTED, WILD, Series, places_for
from streamreg.learners.forecast.steps import DAY
from streamreg.learners.forecast.window import Window

OUTPUTS = "mean", "lead", "std", "lower", "upper"  # and then the quantiles
MEAN, LEAD, STD, BOUNDS = range(4)
MATURE = 50_000  # labels, beyond which the network learns from an ever smaller share
AVERAGING = 64  # labels between updates of the mean, which is over about the last twentieth
RATE, YOUNG_SERIES = 0.01, 16
SEASONS_REVIEW = 64  # labels of a series, at most, between searches for its seasons
MOST_WIDENING = 10.0


class Models(NamedTuple):
    """By slot."""

    numbers: Floats
    labels: Floats
    kept: Floats  # the backtest's forecast
    own: Floats  # what the effects know of it
    plans: Floats


class Forecaster(Struct):
    network: Saved[Network]  # which answers: a running mean of the one that learns, so steadier
    learner: Saved[Network]
    effects: Saved[Effects]
    backtest: Saved[Backtest]
    count: Saved[int]
    replaced: Saved[int]  # labels that took the place of another value
    usual_step: Saved[float]
    has_negatives: Saved[bool]
    # For a series that says too little: the first labels' mean and mean distance from that, and by
    # how much a flat series moves, as a share of its level or, from zero, outright.
    first_mean: Saved[float]
    first_spread: Saved[float]
    move_share: Saved[float] = 0.25
    move: Saved[float]
    moves: Saved[float]
    horizon: int
    series: Series
    raw: Window
    adjusted: Window
    rules: Rules
    _no_fields: Floats

    def __init__(self, horizon: int, effects: Effects, backtest: Backtest) -> None:
        self.horizon, self.effects, self.backtest = horizon, effects, backtest
        self.network, self.series, self.rules = Network.pretrained(), Series(horizon), Rules()
        self.raw, self.adjusted = Window(places_for(horizon)), Window(places_for(horizon))
        self.learner, self._no_fields = Network.pretrained(), np.zeros(0)

    @kernel
    def walk(self, models: Models, events: Any, start: int) -> int:
        """From `start` to the end, or until the effects need room. Says where."""
        for i in range(start, len(events.flags)):
            flags, time, moment = events.flags[i], events.sparse.times[i], events.sparse.moments[i]
            self._open(models, events.slots[i])
            step = self.series.spacing().step or self.usual_step
            self.effects.gather(events.phi[i], time, step)
            if flags & PREDICT:
                self._forecast(time, events.out[i])
                events.out[i, LEAD] = self._lead(time, moment)
            if flags & PLAN:
                head = self.series.head()
                self.effects.plan(time, step, head.time if head.count else -math.inf)
            if flags & (LEARN | AGAIN) == LEARN:
                self._learn(time, moment, events.targets[i, 0])
                if self.effects.table.is_tight():
                    return i + 1
        return len(events.flags)

    @kernel
    def ahead(self, models: Models, slot: int, times: Floats, out: Floats) -> None:
        """A series' forecasts for these local times, with the fields that were sent ahead."""
        self._open(models, slot)
        for n, time in enumerate(times):
            self.effects.gather(self._no_fields, time, self.series.spacing().step)
            self._forecast(time, out[n])
            out[n, LEAD] = n + 1

    @inlined
    def _open(self, models: Models, slot: int) -> None:
        self.series.numbers, self.series.labels = models.numbers[slot], models.labels[slot]
        self.effects.own, self.effects.plans = models.own[slot], models.plans[slot]
        self.backtest.kept = models.kept[slot]
        self.raw.is_open = self.adjusted.is_open = False

    @inlined
    def _lead(self, time: float, moment: float) -> float:
        """Within a day, steps are counted in UTC, as the clocks may repeat an hour or skip one."""
        head, step = self.series.head(), self.series.spacing().step
        is_short = head.count and 0 < step < DAY and not math.isnan(moment)
        return self.series.lead(head.time + moment - head.moment if is_short else time)

    @kernel
    def _forecast(self, time: float, out: Floats) -> None:
        """With the fields that have been gathered."""
        series, rules, network, backtest = self.series, self.rules, self.network, self.backtest
        lead, effects = series.lead(time), self.effects
        effects.predict()
        window = self._window(effects.explains)
        if not series.head().count:
            self._guess(out)
            return
        # A step that is not ahead is forecast from the labels before it, if there are any.
        origin, lead = (1 - lead, 1) if 0 < 1 - lead < window.recent else (0, max(abs(lead), 1))
        near, widening = self._within_horizon(window, lead)
        self._describe(window, origin, near)
        network.predict(rules, time, series.spacing().step)
        network.sort()
        shift, gain = self._affine(effects.effect + effects.carried * effects.explains)
        mean, floor = network.outputs[net.MEAN], self._floor()
        centre, unit = shift + gain * (rules.base + rules.unit * mean), gain * rules.unit * widening
        for n in range(len(backtest.levels)):
            score = backtest.score(near, n)
            if n > 2:  # calibration must not make them cross
                score = max(score, backtest.score(near, n - 1))
            out[BOUNDS + n] = max(centre + unit * (network.quantile(score) - mean), floor)
            out[BOUNDS + n] = max(out[BOUNDS + n], out[BOUNDS + n - 1] if n > 2 else floor)
        centre += backtest.bias(near) * (out[BOUNDS + 1] - out[BOUNDS]) / widening
        out[MEAN], out[STD] = max(centre, floor), unit * network.std()
        out[BOUNDS], out[BOUNDS + 1] = min(out[BOUNDS], out[MEAN]), max(out[BOUNDS + 1], out[MEAN])

    @inlined
    def _within_horizon(self, window: Window, lead: int) -> tuple[int, float]:
        """A lead in the same phase of the season, and how a random walk would spread from there."""
        if lead <= self.horizon:
            return lead, 1.0
        season = window.short if 0 < window.short <= window.size else 1
        near = lead - -(-(lead - self.horizon) // season) * season
        near += season * (near < 1)
        return near, min(math.sqrt(lead / min(near, self.horizon)), MOST_WIDENING)

    @inlined
    def _guess(self, out: Floats) -> None:
        """For a series with no earlier label, from the first labels of the others."""
        out[MEAN], out[STD] = self.first_mean, ABSOLUTE_TO_STD * self.first_spread or math.nan
        for n, score in enumerate(self.backtest.scores):
            out[BOUNDS + n] = out[MEAN] + score * out[STD]
            if out[BOUNDS + n] < 0 and not self.has_negatives:
                out[BOUNDS + n] = 0.0

    @inlined
    def _window(self, is_adjusted: bool) -> Window:
        window = self.adjusted if is_adjusted else self.raw
        if self.series.head().count:
            window.open(self.series, ADJUSTED if is_adjusted else RAW)
        return window

    @inlined
    def _describe(self, window: Window, origin: int, lead: int) -> None:
        guess = self.move_share * abs(window.values[origin]) or self.move
        self.rules.describe(window, origin, lead, guess)

    @inlined
    def _floor(self) -> float:
        head = self.series.head()
        is_signed = head.low < 0 or (self.has_negatives and head.count < YOUNG_SERIES)
        return -math.inf if is_signed else 0.0

    @inlined
    def _affine(self, effect: float) -> tuple[float, float]:
        """What an effect adds to a label, and what it multiplies that by."""
        head = self.series.head()
        return (
            (effect * (head.high - head.low) / 4, 1.0) if head.low < 0 else (0.0, math.exp(effect))
        )

    @kernel
    def _learn(self, time: float, moment: float, label: float) -> None:
        series, head, effects = self.series, self.series.head(), self.effects
        lead = series.lead(time)
        self.count, self.has_negatives = self.count + 1, self.has_negatives or label < 0
        if not head.count:
            self._learn_first(label)
        if len(effects.x):
            effects.predict()
        shift, gain = self._affine(effects.effect + effects.carried)
        error, noise = 0.0, 0.0
        if len(effects.x) and head.count and 0 < lead <= self.horizon:
            error, noise = self._miss(lead, label)
        if head.count and series.spacing().step:
            self._teach(lead, label, (label - shift) / gain)
        step, before = series.spacing().step, head.lead
        age = series.admit(time, moment, label, self.usual_step)
        if age < 0:
            return
        if head.is_tested and before < head.lead <= self.horizon:
            self.backtest.judge(int(head.lead), label, self._floor())
        if age < series.recent():
            self.replaced += series.labels[RAW, age] != label and not math.isnan(
                series.labels[RAW, age]
            )
        label = series.screen(time, label)
        series.keep(age, label, (label - shift) / gain)
        if len(effects.x):
            if noise:
                effects.learn(error, noise, self.backtest.series)
            effects.observe()
        self.raw.is_open = self.adjusted.is_open = False
        if series.spacing().step:
            self._review(step != series.spacing().step)

    @inlined
    def _learn_first(self, label: float) -> None:
        self.backtest.series += 1
        rate, gap = max(1 / self.backtest.series, RATE), label - self.first_mean
        gap = (
            clip(gap, WILD * self.first_spread)
            if self.backtest.series > TRUSTED and self.first_spread
            else gap
        )
        self.first_mean += rate * gap
        self.first_spread += rate * (abs(gap) - self.first_spread)

    @kernel
    def _miss(self, lead: int, label: float) -> tuple[float, float]:
        """The error of the rules with the effects, as an effect, and its variance or else 0."""
        rules, effects, head = self.rules, self.effects, self.series.head()
        self._describe(self._window(True), 0, lead)
        shift, gain = self._affine(effects.effect + effects.carried)
        mean = shift + gain * rules.base
        scale = (head.high - head.low) / 4 if head.low < 0 else mean
        if scale > 1e-3 * gain * rules.unit and not rules.is_flat:
            error = (label - mean) / scale
            noise = (ABSOLUTE_TO_STD * gain * rules.unit / scale) ** 2
            return error if error < 1 else 1 + math.log(error), noise * (1 + 8 / head.count)
        return 0.0, 0.0

    @kernel
    def _teach(self, lead: int, raw: float, adjusted: float) -> None:
        """The network, on a label that is not yet in the series and on one that is."""
        head, step, rules = self.series.head(), self.series.spacing().step, self.rules
        for turn in range(2):
            draw = combine(self.count, turn << 60)
            if (combine(draw, 0) / 2**52) ** 2 * self.count > MATURE:
                continue
            is_adjusted = self.effects.explains and draw & 1 == 1
            window = self._window(is_adjusted)
            age, label = -lead, adjusted if is_adjusted else raw
            if turn:
                age = (draw >> 1 & 0xFFFFFF) % window.recent
                label = window.values[age] if window.known[age] else math.nan
            first, last = max(-age, 1), min(self.horizon, window.recent - 1 - age)
            if first > last or math.isnan(label):
                continue
            # Near leads are asked for most, and differ most from each other.
            share = ((draw >> 25) / (1 << 27)) ** 1.5
            own = first + int(share * (last + 1 - first))
            self._describe(window, age + own, own)
            if rules.is_flat and not turn:
                self._learn_move(window.values[age + own], label)
            self.learner.predict(rules, head.grid - age * step, step)
            self.learner.learn(rules, label)
        if self.count % AVERAGING == 0:
            self.network.approach(self.learner, AVERAGING / (AVERAGING + self.count / 20))

    @inlined
    def _learn_move(self, level: float, label: float) -> None:
        if label != level and level:
            self.move_share += RATE * (min(abs(label / level - 1), 4.0) - self.move_share)
        elif label != level:
            self.moves += 1
            size = min(abs(label), 10 * self.move or math.inf)
            self.move += max(1 / self.moves, RATE) * (size - self.move)

    @kernel
    def _review(self, has_new_step: bool) -> None:
        """Its seasons now and then, and a new forecast for the backtest if the last has run out."""
        series, head, step = self.series, self.series.head(), self.series.spacing().step
        count = int(head.count)
        if (
            has_new_step
            or count < 4
            or count % (8 if count < SEASONS_REVIEW else SEASONS_REVIEW) == 0
        ):
            head.short, head.long = self._window(False).find_seasons(step)
            self.raw.is_open = False
        if series.spacing().support > 2:
            self.usual_step = step
        # After a pause at random, or each lead would always fall in the same phase of a season.
        draw = combine(self.count, 2 << 60)
        is_due = (
            head.lead >= self.horizon + draw % 2 if head.is_tested else draw % self.horizon == 0
        )
        if is_due and count > 1:
            head.lead, head.is_tested = 0, 1
            for n, forecast in enumerate(self.backtest.kept):
                self._keep(head.grid + (n + 1) * step, n + 1, forecast)

    @kernel
    def _keep(self, time: float, lead: int, forecast: Floats) -> None:
        out = scratch(BOUNDS + len(self.backtest.levels))
        self.effects.gather(self._no_fields, time, self.series.spacing().step)
        self._forecast(time, out)
        if self.effects.explains:
            self._describe(self._window(False), 0, lead)
        forecast[kept.MEAN], forecast[kept.NAIVE] = out[MEAN], self.rules.naive
        forecast[kept.NAIVE_ERROR] = self.rules.naive_error
        copy(forecast[kept.BOUNDS :], out[BOUNDS:])
