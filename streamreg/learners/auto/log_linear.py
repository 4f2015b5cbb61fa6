"""A positive mean as a product: one factor from some numbers, and one for each token of the row.

The logs of the factors are Gaussian weights. A label teaches by its ratio to the mean, so a small
key learns as quickly as a large one. Each field's prior is learned from its tokens' weights.
"""

import math

import numpy as np

from streamreg.compiled import Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.records import placed, record_type
from streamreg.learners.auto.filters import Filters
from streamreg.learners.auto.layer import Below, Row
from streamreg.learners.auto.layers.target_encoding import FACTOR, TargetEncoding
from streamreg.learners.base import SOURCE_SHIFT, Kind
from streamreg.learners.common.kalman import clip

# A prior's variance is the mean square of its weights, over how well they are determined (MacKay).
PRIOR = record_type("squares", "determined")
OF_KEY, OF_CALENDAR, OF_FEATURES = range(3)  # among the priors
PRIOR_TOKENS, PRIOR_MEMORY = 5.0, 1000.0  # what the first guess counts for, and the most
DRIFT = 2e-3  # of a token's variance, at each use
MOST_NUMBERS, MOST_TOKENS = 32, 64
WIDEST, LARGEST = 10.0, 40.0  # variance of a weight, and log of a mean


class LogLinear(Struct):
    filters: Saved[Filters]
    priors: Saved[Records]
    encoding: TargetEncoding
    column: int  # of its weights, in the table of tokens
    numbers: Ints  # the features that are
    own: int  # inputs that the owner fills in, after the intercept
    _factor: Record
    # Of the row at hand.
    log_mean: float
    variance: float

    def __init__(self, stack: Below, column: int, own: int, prior: float, key_prior: float) -> None:
        kinds, self.encoding = stack.job.kinds, stack[TargetEncoding]
        self.numbers = np.flatnonzero(np.isin(kinds, (Kind.NUMBER, Kind.TIME)))[:MOST_NUMBERS]
        self.column, self.own, self._factor = column, own, np.zeros((), FACTOR)
        inputs = np.ones(1 + own + len(self.numbers))
        self.filters = Filters(np.array([(prior, 0.0, 0.0)]), 1, inputs)
        self.priors = np.zeros(OF_FEATURES + len(kinds), PRIOR)
        self.priors[:] = PRIOR_TOKENS * prior, PRIOR_TOKENS
        self.priors["squares"][OF_KEY] = PRIOR_TOKENS * key_prior

    @kernel
    def predict(self, row: Row) -> None:
        filters = self.filters
        for n, j in enumerate(self.numbers):
            filters.x[1 + self.own + n] = self.encoding.number(row, j)
        filters.predict(row)
        log_mean, variance = filters.scores[0, 0], filters.leverages[0]
        for c in range(1, min(len(row.places), MOST_TOKENS)):
            factor = self._at(row.places[c])
            log_mean += factor.mean
            variance += factor.variance or _variance(self.priors[self._source(row, c)])
        self.log_mean, self.variance = clip(log_mean, LARGEST), variance

    @inlined
    def learn_ratio(self, row: Row, ratio: float, noise: float, first: int) -> None:
        """From a label's ratio to the mean, whose variance is `noise`, as a gamma prior would."""
        noise /= row.weight
        change = (noise + ratio * self.variance) / (noise + self.variance)
        if ratio < change < 0.5:  # that prior's tail is far too thin on this side
            change = min(_fall(ratio, noise, self.variance), change)
        information = ratio / change / noise
        shrink = information / (1 + information * self.variance)
        self.learn(row, math.log(change) / self.variance, shrink, 0.0, first)

    @kernel
    def learn(self, row: Row, step: float, shrink: float, bend: float, first: int) -> None:
        """A weight of variance v moves by v·step / (1 + v·bend), and v falls by v²·shrink.

        The tokens before `first` stay as they are.
        """
        step, shrink = self.filters.weight * step, self.filters.weight * shrink
        self.filters.nudge(0, step / (1 + bend * self.filters.leverages[0]), shrink)
        self.filters.observe()
        for c in range(first, min(len(row.places), MOST_TOKENS)):
            factor, prior = self._at(row.places[c]), self.priors[self._source(row, c)]
            before = factor.variance or _variance(prior)
            after = before * max(1 - shrink * before, 1e-9)
            factor.mean += step * before / (1 + bend * before)
            factor.variance = after * (1 + DRIFT * (after < _variance(prior)))
            # Each time that its variance halves, so that a common token has little more say.
            if math.frexp(after)[1] < math.frexp(before)[1]:
                kept = min(PRIOR_MEMORY / prior.determined, 1.0)
                determined = max(1 - after / _variance(prior), 0.0)
                prior.squares = kept * prior.squares + factor.mean**2
                prior.determined = kept * prior.determined + determined

    @inlined
    def drift(self, variance: float) -> None:
        """Of the intercept."""
        self.filters.p[0, 0, 0] += variance

    @inlined
    def loosen_key(self, row: Row, variance: float) -> None:
        if self.encoding.keyed:
            factor = self._at(row.places[1])
            factor.variance = max(factor.variance, min(variance, _variance(self.priors[OF_KEY])))

    @inlined
    def _at(self, place: int) -> Record:
        return placed(self._factor, self.encoding.table.rows[np.uintp(place)], self.column)

    @inlined
    def _source(self, row: Row, c: int) -> int:
        if c >= row.first_own:
            return OF_FEATURES + (row.tokens[c - row.first_own] >> SOURCE_SHIFT)
        return OF_KEY if c == 1 and self.encoding.keyed else OF_CALENDAR


@kernel
def _fall(ratio: float, noise: float, variance: float) -> float:
    """The change of the mean under a log-normal prior, by Newton's method from the label itself."""
    mode, curvature = math.log(max(ratio, 1e-12)), 0.0
    for _ in range(8):
        pull = ratio * math.exp(-mode) / noise
        curvature = pull + 1 / variance
        mode += clip((pull - 1 / noise - mode / variance - 0.5) / curvature, 4.0)
    return math.exp(mode + 0.5 / curvature)


@inlined
def _variance(prior: Record) -> float:
    return min(max(prior.squares / prior.determined, 1e-12), WIDEST)
