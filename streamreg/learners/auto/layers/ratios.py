"""An expert with a log link, for labels of one sign, such as amounts and counts.

As actuaries do, it multiplies the chance that a label is not zero by the size of those that are
not. The noise of a size is a learned power of its mean, as in Tweedie's family. So it measures each
error in the record's own scale.
"""

import math

from streamreg.compiled import Record, Saved, inlined, kernel
from streamreg.compiled.records import record_type
from streamreg.learners.auto.layer import Below, NumberLayer, Row
from streamreg.learners.auto.layers.line import REACH
from streamreg.learners.auto.layers.scale import Scale
from streamreg.learners.auto.layers.target_encoding import OF_CHANCE, OF_SIZE, TargetEncoding
from streamreg.learners.auto.log_linear import LogLinear
from streamreg.learners.common.bursts import LASTING
from streamreg.learners.common.scaler import RESOLUTION

REFUNDS = 0.05  # the largest share of the labels' size that may have the other sign
FEW_ZEROS = 0.03  # a share that is not worth a model, and that the start of an outage may bring
NOISE_RATE, KEY_RATE, LEVEL_DRIFT = 0.003, 0.03, 2**-20
LEAST_NOISE, MOST_NOISE = 1e-12, 4.0
FEW_SIZES = 4.0  # until so many, the chance is simply their share of the labels
ERRATIC, TRUSTED = 8.0, 100.0
OUTLIER = 5.0  # standard deviations, beyond which a label's pull grows no more


class Ratios(NumberLayer):
    EXPERTS, IN_OWN_SCALE = 1, True
    KEY = record_type("excess")  # of its noise over the usual, as a share of that

    chances: Saved[LogLinear]  # as odds
    sizes: Saved[LogLinear]  # as ratios to `level`
    level: Saved[float]  # the size of the first label, or else the labels' first scale
    count: Saved[float]
    # The variance of a size, over its square, is dispersion · (size / centre)^−power.
    dispersion: Saved[float]
    power: Saved[float]
    log_centre: Saved[float]
    scale: Scale
    encoding: TargetEncoding
    # Of the row at hand.
    is_awake: bool
    has_zeros: bool
    chance: float
    size: float
    noise: float

    def __init__(self, stack: Below) -> None:
        super().__init__(stack)
        self.scale, self.encoding, self.dispersion = stack[Scale], stack[TargetEncoding], 0.5
        self.chances = LogLinear(stack, OF_CHANCE, own=0, prior=0.1, key_prior=1.0)
        self.sizes = LogLinear(stack, OF_SIZE, own=0, prior=0.1, key_prior=1.0)

    @kernel
    def predict(self, row: Row) -> None:
        below, size = self.scale.below, self.scale.size
        self.is_awake = self.level > 0 and min(below, size - below) <= REFUNDS * size
        self.has_zeros, mean = self.scale.zeros > FEW_ZEROS, row.experts[self.base, 0]
        if self.is_awake:
            self.sizes.predict(row)
            self.size = math.copysign(self.level * math.exp(self.sizes.log_mean), size - 2 * below)
            self.chance = 1 - self.scale.zeros
            usual = self.dispersion * math.exp(self.power * (self.log_centre - self.sizes.log_mean))
            self.noise = usual * (1 + self.key(row).excess)
            if self.has_zeros:
                self.chances.predict(row)
                self.chance = 1 / (1 + math.exp(-self.chances.log_mean))
            spread = self.noise + self.sizes.variance + 1 - self.chance
            unit = max(abs(self.size) * math.sqrt(spread * self.chance), RESOLUTION)
            if self.count < TRUSTED:  # it takes over from the key's unit as it learns its noise
                unit = row.key_unit * (unit / row.key_unit) ** (self.count / TRUSTED)
            row.own_unit = unit
            mean = row.clamp(self.chance * self.size, REACH)
        if row.is_voting:
            row.experts[self.first, 0] = mean

    @kernel
    def learn(self, row: Row) -> None:
        self.level = self.level or abs(row.label) or row.overall
        odds = self.chances.filters
        if not self.has_zeros:  # so that the first few do not halve the mean
            odds.anchor(math.log(min(row.count + 1, 1 / FEW_ZEROS)))
        elif self.count < FEW_SIZES:  # or the filter would be sure long before it is low enough
            odds.anchor(math.log((self.count + 1) / (self.scale.blanks + 1)))
            odds.p[0, 0, 0] = max(odds.p[0, 0, 0], 1 / (self.count + 1))
        if not self.is_awake:
            return
        self.encoding.claim()
        if self.has_zeros:
            self._learn_chance(row, 1.0, 1)
        if row.y and row.label * self.size > 0:
            ratio, doubt = min(row.label / self.size, 1e100), self.sizes.variance
            # The error of a mean that is unsure is measured at the mean that the label suggests.
            change = max((self.noise + ratio * doubt) / (self.noise + doubt), 1.0)
            miss = abs(ratio - 1) / math.sqrt(change**2 * self.noise + change * doubt)
            limit = OUTLIER * (1 + math.sqrt(self.noise))
            self.sizes.learn_ratio(row, ratio, self.noise * max(miss / limit, 1.0), 1)
            if self.key(row).excess > ERRATIC:  # as likely on the move as noisy
                self.sizes.loosen_key(row, self.noise / ERRATIC)
            self.sizes.drift(LEVEL_DRIFT * self.noise)
            # A mean whose log is unsure explains far more of a ratio's spread than that variance.
            unsure = math.expm1(min(doubt, 20.0)) * (1 + self.noise)
            square = min((ratio - 1) ** 2 / (self.noise + unsure), limit**2)
            share = self.noise / (self.noise + unsure)
            self._learn_noise(self.key(row), (square - 1) * share**2)

    @inlined
    def glimpse(self, row: Row) -> None:
        """Only a field can announce a burst. So the key and the calendar learn nothing from it,
        unless a young stream meets a label that is large for it, but not for a key so unknown."""
        if not (self.is_awake and row.pull):
            return
        if self.is_young() and row.y and row.miss < OUTLIER**2 / 2 and not row.is_explained:
            self.learn(row)
            return
        self.encoding.claim()
        if row.y and row.label * self.size > 0:
            ratio = min(row.label / self.size, 1e100)
            miss = abs(ratio - 1) / math.sqrt(self.noise + self.sizes.variance)
            noise = self.noise * max(miss / row.pull, 1.0)
            self.sizes.learn_ratio(row, ratio, noise, row.first_own)
        if self.has_zeros and not row.is_explained:  # only its size was out of bounds
            self._learn_chance(row, 1.0, 1)
        elif self.has_zeros and not row.y:
            self._learn_chance(row, self.scale.zeros, row.first_own)

    @inlined
    def is_young(self) -> bool:
        """By its count of sizes: where those are rare, that lasts for very many labels."""
        return self.count < LASTING

    @inlined
    def _learn_chance(self, row: Row, weight: float, first: int) -> None:
        weight *= row.weight
        curvature = weight * self.chance * (1 - self.chance)
        damping = 1 + curvature * self.chances.variance
        step = weight * ((row.y != 0) - self.chance) / damping
        shrink = max(curvature / damping, abs(step) / (1 + abs(step) * self.chances.variance) / 2)
        # Each weight goes about as far as under a gamma prior, so that the mean chance stays true.
        self.chances.learn(row, step, shrink, abs(step) / 2, first)
        self.chances.drift(LEVEL_DRIFT)

    @inlined
    def _learn_noise(self, key: Record, surprise: float) -> None:
        self.count += 1
        rate, gap = max(2 / (self.count + 10), NOISE_RATE), self.sizes.log_mean - self.log_centre
        key.excess = min(max((1 + key.excess) * (1 + KEY_RATE * surprise) - 1, 0.0), 1e12)
        self.dispersion = min(max(self.dispersion * (1 + rate * surprise), LEAST_NOISE), MOST_NOISE)
        self.power = min(max(self.power - rate * surprise * gap / (2 + gap**2), 0.0), 1.0)
        self.log_centre += rate * gap
