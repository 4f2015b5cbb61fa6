"""A forecast described for the network, by simple rules and by how well each has done of late.

Each rule is applied at the origin, and at the same lead from the latest origins whose outcomes are
known. The rules with the least errors make a base forecast, whose own error is the unit of all the
inputs. So a series that follows one rule exactly gets that rule, and one network suits all scales.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Struct, inlined, kernel, summing, vectorised
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import clear, fill
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import RESOLUTION
from streamreg.learners.forecast.window import Window

LANES = 48  # earlier origins
FADED = np.cumprod(np.r_[1.0, np.full(LANES - 1, 0.98)])  # their weights
WIDTHS = 1, 3, 7, 28, 112  # of the plain means
PLAIN, SEASONAL = len(WIDTHS) + 2, 8  # rules: without a season, and for each of the two
RULES = PLAIN + 2 * SEASONAL
INPUTS = 2 * RULES + 22
MOST_SEASONS, PRIOR_LANES = 8, 2.0
LAST_LABELS = 28  # that give the range and the share of zeros


class Rules(Struct):
    # What `describe` finds.
    base: float
    unit: float
    is_flat: bool  # whether the labels have not varied, so that the unit is only a guess
    naive: float  # seasonal naive's forecast,
    naive_error: float  # and its mean absolute error
    inputs: Floats
    # Of the forecast at hand.
    origin: int  # the age of the newest label that it knows
    lead: int
    count: int  # of the lanes in use
    lanes: Floats  # rules × earlier origins, and then the origin itself. Less the window's level
    valid: Floats  # how many lanes of each rule have the labels that it needs; −1 if it is not used
    errors: Floats
    weights: Floats  # of the lanes
    spare: Floats

    def __init__(self) -> None:
        self.inputs, self.lanes = np.zeros(INPUTS), np.zeros((RULES, LANES + 8))
        self.valid, self.errors = np.zeros((2, RULES))
        self.weights = np.zeros(LANES)
        self.spare = np.zeros((3, LANES + 8))

    @vectorised
    def describe(self, window: Window, origin: int, lead: int, guessed_unit: float) -> None:
        size = window.size - origin
        self.origin, self.lead = origin, lead
        self.count = max(min(LANES, size - lead, window.recent - origin), 0)
        self._apply_plain(window, size)
        for n, season in enumerate((window.short, window.long)):
            self._apply_seasonal(window, size, season, PLAIN + n * SEASONAL)
        outcomes, values = self.spare[0], window.values[origin : window.recent]
        spread = _deviation(values[:LANES])
        weights, known, level = self.weights, window.known[origin:], window.level
        for j in range(np.uint64(self.count)):
            outcomes[j], weights[j] = values[j] - level, FADED[j] * known[j]
        self._blend(outcomes, spread)
        self.is_flat = not spread
        if self.is_flat:
            self.unit = 4 * _deviation(values) or guessed_unit
        self.unit = max(self.unit, RESOLUTION)
        naive = PLAIN if self.valid[PLAIN] >= 0 else 0
        self.naive, self.naive_error = window.level + self.lanes[naive, LANES], self.errors[naive]
        self._write_rules()
        self._write_series(window, size, spread)
        self.base += window.level

    @vectorised
    def _mean(
        self, window: Window, lanes: Floats, age: int, width: int, times: int, season: int
    ) -> None:
        """Over so many stretches, each a season before the last. Ages count from each origin."""
        sums, own, scale = scratch(LANES), 0.0, 1 / (times * width)
        for j in range(LANES):
            sums[j] = 0.0
        for k in range(times):
            start = self.origin + age + k * season
            own, start = own + window.total(start, width), start + self.lead
            if start + width + LANES <= window.ready:
                newer, older = window.totals[start:], window.totals[start + width :]
                for j in range(LANES):
                    sums[j] += older[j] - newer[j]
            else:
                for j in range(self.count):
                    sums[j] += window.total(start + j, width)
        for j in range(LANES):
            lanes[j] = scale * sums[j]
        lanes[LANES] = scale * own

    @kernel
    def _apply_plain(self, window: Window, size: int) -> None:
        lanes, width = self.lanes, min(max(window.short, 8), max(size // 2, 1))
        for n in range(len(WIDTHS)):
            self._mean(window, lanes[n], 0, min(WIDTHS[n], size), 1, 0)
        level, trend = lanes[PLAIN - 2], lanes[PLAIN - 1]
        self._mean(window, level, 0, width, 1, 0)
        self._mean(window, trend, width, width, 1, 0)
        slope = min(self.lead / width + 0.5, 3.0) / 2  # damped
        _combine(trend, level, slope, level, trend)
        fill(self.valid[:PLAIN], self.count)

    @kernel
    def _apply_seasonal(self, window: Window, size: int, season: int, first: int) -> None:
        back = -(-self.lead // max(season, 1)) * season
        same, lanes = back - self.lead, self.lanes[first:]
        if not season or same >= size:
            fill(self.valid[first : first + SEASONAL], -1.0)
            return
        fill(self.valid[first : first + SEASONAL], max(min(size - back, self.count), 0))
        seasons = min((size - 1 - same) // season + 1, MOST_SEASONS)
        few, then, now = min(seasons, 3), self.spare[1], self.spare[2]
        # The last season, the last few, and all: as they were, and moved as the series has since.
        self._mean(window, lanes[0], same, 1, 1, season)
        self._mean(window, then, back, 1, 1, season)
        _combine(lanes[1], lanes[0], 1.0, self.lanes[0], then)
        width = max(min(window.short, size - back), 1)
        self._mean(window, now, 0, width, 1, 0)
        self._mean(window, then, back, width, 1, season)
        _combine(lanes[2], lanes[0], 1.0, now, then)
        self._mean(window, lanes[3], same, 1, few, season)
        self._mean(window, then, back, min(WIDTHS[2], size), few, season)
        _combine(lanes[3], lanes[3], 1.0, self.lanes[2], then)
        self._mean(window, lanes[4], same, 1, seasons, season)
        self._mean(window, then, back, 1, seasons, season)
        _combine(lanes[5], lanes[4], 1.0, self.lanes[0], then)
        self._mean(window, now, 0, min(season, size), 1, 0)
        self._mean(window, then, back - season // 2, seasons * season, 1, 0)
        _combine(lanes[6], lanes[4], 1.0, now, then)
        _scale(lanes[7], lanes[4], window.level, now, then)

    @summing
    def _blend(self, outcomes: Floats, spread: float) -> None:
        errors, base, least, total = self.errors, self.spare[1], math.inf, 0.0
        prior, _ = _mean_error(self.lanes[3], outcomes, self.weights[: self.count], spread)
        for n in range(RULES):
            if self.valid[n] >= 0:
                weights = self.weights[: int(self.valid[n])]
                # A rule that does far better than the plain mean must not be held back by that.
                error, weight = _mean_error(self.lanes[n], outcomes, weights, prior)
                errors[n] = error + (prior - error) * min((PRIOR_LANES / (weight + 1)) ** 2, 1.0)
                errors[n] = max(errors[n], 0.01 * spread, RESOLUTION)
                least = min(least, errors[n])
        clear(base)
        for n in range(RULES):
            if self.valid[n] >= 0:
                weight = (least / errors[n]) ** 6
                _add_scaled(base, weight, self.lanes[n])
                total += weight
        for j in range(LANES + 1):
            base[j] /= total
        error, _ = _mean_error(base, outcomes, self.weights[: self.count], least)
        self.base, self.unit = base[LANES], (min(error, 2 * least) + least) / 2

    @vectorised
    def _write_rules(self) -> None:
        inputs, per_unit = self.inputs, 1 / self.unit
        for n in range(RULES):
            trust, is_used = min(self.unit / self.errors[n], 2.0), self.valid[n] >= 0
            gap = _squash((self.lanes[n, LANES] - self.base) * per_unit)
            inputs[n] = trust * gap if is_used else 0.0
            inputs[RULES + n] = 2 * trust - 1 if is_used else 0.0

    @summing
    def _write_series(self, window: Window, size: int, spread: float) -> None:
        x, per_unit, base = self.inputs[2 * RULES :], 1 / self.unit, self.base + window.level
        values = window.values[self.origin : min(self.origin + LAST_LABELS, window.recent)]
        low, high, zeros, since, below = math.inf, -math.inf, 0.0, len(values), 0.0
        for age in range(len(values) - 1, -1, -1):
            low, high = min(low, values[age]), max(high, values[age])
            zeros, below = zeros + (values[age] == 0), below + (values[age] < base)
            since = age if values[age] else since
        x[0], x[1] = _squash((low - base) * per_unit) / 2, _squash((high - base) * per_unit) / 2
        x[2], x[3], x[4] = 2 * zeros / len(values), since / 14, 4 * below / len(values) - 2
        x[5] = 2 / (1 + max(base, 0.0) * per_unit / 2) if low >= 0 else 0.0
        x[6] = _squash((values[min(1, len(values) - 1)] - base) * per_unit) / 2
        # The base's own errors: the latest few, and the shape of all.
        misses, outcomes = self.spare[1], self.spare[0]
        late = bias = late_bias = skew = square = weight = 0.0
        weights = self.weights
        for j in range(np.uint64(self.count)):
            miss, own = _squash((outcomes[j] - misses[j]) * per_unit), weights[j]
            bias, skew = bias + own * miss, skew + own * miss * abs(miss)
            square, weight = square + own * miss**2, weight + own
            own *= j < 6
            late, late_bias = late + own * (abs(miss) - 0.7), late_bias + own * miss
        x[7], x[8] = late / 3, late_bias / 4
        x[9], x[10], x[11] = 2 * bias / (weight + 4), skew / (weight + 4), square / (weight + 4)
        x[12], x[13] = 2 / self.lead, math.log(self.lead) / 2 - 1
        x[14], x[15] = 4 / (2 + weight), math.log(min(size, 768)) / 2 - 2
        x[16], x[17] = self.is_flat, 4 / (2 + max(self.valid[PLAIN], 0.0))
        x[18] = clip(math.log((spread + RESOLUTION) * per_unit), 4.0) * (not self.is_flat) / 2
        x[19] = min(size / window.short, 8.0) / 4 - 1 if window.short else -1.0
        x[20], x[21] = self.lead / (self.lead + window.short + 1), 1.0


@inlined
def _squash(x: float) -> float:
    """Nearly x while that is small, and never beyond ±6."""
    return 6 * x / (6 + abs(x))


@vectorised
def _add_scaled(lanes: Floats, weight: float, others: Floats) -> None:
    for j in range(LANES + 8):
        lanes[j] += weight * others[j]


@vectorised
def _combine(lanes: Floats, start: Floats, weight: float, now: Floats, then: Floats) -> None:
    for j in range(LANES + 8):
        lanes[j] = start[j] + weight * (now[j] - then[j])


@vectorised
def _scale(lanes: Floats, start: Floats, level: float, now: Floats, then: Floats) -> None:
    """As `_combine`, but by a ratio, where the labels are positive."""
    for j in range(LANES + 8):
        share = (start[j] + level) / (then[j] + level) if then[j] + level > 0 else 1.0
        lanes[j] = start[j] + min(max(share, 0.0), 8.0) * (now[j] - then[j])


@summing
def _mean_error(
    lanes: Floats, outcomes: Floats, weights: Floats, otherwise: float
) -> tuple[float, float]:
    """And the sum of the weights."""
    total, weight = 0.0, 0.0
    for j in range(np.uint64(len(weights))):
        total, weight = total + weights[j] * abs(outcomes[j] - lanes[j]), weight + weights[j]
    return total / weight if weight else otherwise, weight


@summing
def _deviation(values: Floats) -> float:
    """The mean distance from their mean. It is exactly 0 if they are all alike."""
    centre, total = 0.0, 0.0
    for j in range(np.uint64(len(values))):
        centre += values[j] - values[0]
    for j in range(np.uint64(len(values))):
        total += abs(values[j] - values[0] - centre / len(values))
    return total / len(values)
