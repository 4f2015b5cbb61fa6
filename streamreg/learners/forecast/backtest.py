"""A rolling backtest, which gives the scores by lead and keeps the quantiles calibrated.

Whenever a series' last forecast has run out, it makes and keeps a new one. So each label meets one
forecast, which was really made so far ahead, by the model as it was then.
"""

import math
from statistics import NormalDist

import numpy as np

from streamreg.compiled import Floats, Saved, Struct, inlined, kernel
from streamreg.learners.common.calibration import ABSOLUTE_TO_STD
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import RESOLUTION

# A forecast that is kept. Its bounds and then its quantiles follow.
MEAN, NAIVE, NAIVE_ERROR, BOUNDS = range(4)
# The sums for each lead: ours, and then the same for seasonal naive.
COUNT, SQUARES, ABSOLUTES, PINBALL, COVERED, MEASURES = range(6)
RANGES = 12  # of leads that are calibrated together: 1, 2 to 3, 4 to 7, and so on
NEAR_FLOOR, MOST_BIAS, MOST_WIDTHS = 0.1, 0.2, 50.0  # of the interval's width
PRIOR_FORECASTS, PATIENCE, MOST_SHIFT = 150.0, 3.0, 1.0


class Backtest(Struct):
    sums: Saved[Floats]  # leads × whose × measures
    shifts: Saved[Floats]  # ranges × levels, of the normal scores
    biases: Saved[Floats]  # of the means, by range, as shares of the interval's width
    width: Saved[float]  # the running mean of that
    series: Saved[float]  # how many there have been
    levels: Floats  # of the bounds, and then of the quantiles
    scores: Floats
    kept: Floats  # the forecast of the series at hand, by lead

    def __init__(self, horizon: int, level: float, quantiles: tuple[float, ...]) -> None:
        self.levels = np.array([(1 - level) / 2, (1 + level) / 2, *quantiles])
        self.scores = np.array([NormalDist().inv_cdf(level) for level in self.levels])
        self.sums, self.kept = np.zeros((horizon, 2, MEASURES)), np.zeros((0, 0))
        self.shifts, self.biases = np.zeros((RANGES, len(self.levels))), np.zeros(RANGES)

    @inlined
    def score(self, lead: int, n: int) -> float:
        """The normal score at which to read the network's quantiles, for level n."""
        return self.scores[n] + self.shifts[_range(lead), n]

    @inlined
    def bias(self, lead: int) -> float:
        return self.biases[_range(lead)]

    @kernel
    def judge(self, lead: int, label: float, floor: float) -> None:
        kept, (ours, naive) = self.kept[lead - 1], self.sums[lead - 1]
        _add(ours, label - kept[MEAN])
        _add(naive, label - kept[NAIVE])
        ours[COVERED] += kept[BOUNDS] <= label <= kept[BOUNDS + 1]
        std, quantiles = ABSOLUTE_TO_STD * kept[NAIVE_ERROR], len(self.levels) - 2
        naive[COVERED] += abs(label - kept[NAIVE]) <= self.scores[1] * std
        for n in range(2, len(self.levels)):
            theirs = max(kept[NAIVE] + self.scores[n] * std, floor)
            ours[PINBALL] += _pinball(self.levels[n], label - kept[BOUNDS + n]) / quantiles
            naive[PINBALL] += _pinball(self.levels[n], label - theirs) / quantiles
        self._calibrate(lead, label, kept[MEAN], kept[BOUNDS:], floor)

    @inlined
    def _calibrate(
        self, lead: int, label: float, mean: float, issued: Floats, floor: float
    ) -> None:
        """Every series has a forecast under way, so the steps are small enough for all of those."""
        own = _range(lead)
        leads = min(1 << own, len(self.sums) + 1 - (1 << own))
        rate = 1 / (leads * (PRIOR_FORECASTS + PATIENCE * self.series))
        # Each series counts by its size, as it does in a sum of the means.
        width = issued[1] - issued[0]
        self.width = max(self.width + rate * (width - self.width), rate * width, RESOLUTION)
        step = rate * clip(label - mean, MOST_WIDTHS * width) / self.width
        self.biases[own] = clip(self.biases[own] + clip(step, MOST_BIAS / 10), MOST_BIAS)
        # Labels that tie at the floor say nothing of a quantile that lies there too.
        least = floor + NEAR_FLOOR * width
        for n, level in enumerate(self.levels):
            slope = (level - (label < issued[n])) * (issued[n] > least)
            step = (
                rate * slope * math.sqrt(2 * math.pi) * math.exp(min(self.scores[n] ** 2 / 2, 3.0))
            )
            self.shifts[own, n] = clip(self.shifts[own, n] + step, MOST_SHIFT)


@inlined
def _range(lead: int) -> int:
    return min(math.frexp(lead)[1], RANGES) - 1


@inlined
def _add(sums: Floats, error: float) -> None:
    sums[COUNT], sums[SQUARES] = sums[COUNT] + 1, sums[SQUARES] + error**2
    sums[ABSOLUTES] += abs(error)


@inlined
def _pinball(level: float, error: float) -> float:
    return max(level * error, (level - 1) * error)
