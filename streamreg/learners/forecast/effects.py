"""What a step's fields do to its label, such as a price or a promotion, and the fields of the steps
that are yet to come.

An effect multiplies a series that is never negative, and adds to any other. It is a sum of Gaussian
weights, on each field's distance from what has lately been usual for the series. So a field that
never changes for a series has none. The weights are shared, and each series has a slope of its own.

The weights of a slow field can track any passing error, and so seem to explain it. So a field has a
say only as far as it has lowered the errors of steps that its weights had not yet seen.
"""

import math

import numpy as np

from streamreg.compiled import Floats, Ints, Record, Records, Saved, Struct, inlined, kernel
from streamreg.compiled.records import placed, record_type, width
from streamreg.compiled.vectors import fill
from streamreg.learners.base import Kind
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.table import Table, combine
from streamreg.learners.forecast.steps import DAY

MOST_FIELDS = 32
# A number is taken as it is, by its log, by its square, and by whether it is missing.
VALUE, LOG, SQUARE, MISSING, TERMS = range(5)
# `gone` is a share of the prior variance. `earlier` is the mean before the labels of its `time`.
WEIGHT = record_type("hash", "count", "mean", "gone", "time", "earlier")
# Of a field, over all series. A term's scale is the mean square of its distances, over their mean.
FIELD = record_type(
    *("count", "centre", "has_zero", "missing", "importance"),
    *(("sizes", TERMS), ("squares", TERMS)),
    # The error that it saved at the latest time, and before. Series err together, so each time is
    # one observation.
    *("time", "saving", "saved", "saved_squares", "trust"),
)
# For one series. What the moves of its usual values have taken out of the effect is `carried`.
OWN = record_type("count", ("usual", TERMS), "carried", "slope", "gone", "last")
PRIORS, OWN_PRIOR, VALUE_PRIOR = (0.05, 0.02, 0.01, 0.05), 0.003, 0.1
USUAL_RATE, RATE, DRIFT = 0.05, 1e-3, 1e-4
MOST_SCALES, MOST_EFFECT, OUTLIER = 5.0, 5.0, 4.0
EVIDENCE = 1.5  # standard errors of a saving, from which trust grows to 1 at one more
LACKING = 0.2  # of the importance, what a step's fields may lack and still explain the history


class Effects(Struct):
    table: Saved[Table]
    fields: Saved[Records]
    kinds: Ints  # of the fields
    _weight: Record
    _own: Record
    # Of the series at hand.
    own: Floats  # fields × OWN
    plans: Floats  # the local time and then each field × places
    # Of the step at hand.
    time: float
    x: Floats
    offered: Floats  # by field: its effect, if it were trusted
    effect: float  # against what is usual
    carried: float
    withheld: float  # for want of trust, or since it rests on labels of this very time
    variance: float
    explains: bool  # whether the fields that matter are known
    terms: Floats  # fields × terms: each as it is,
    distances: Floats  # and in its scale from the usual
    hashes: Ints

    def __init__(self, kinds: Ints) -> None:
        self.kinds = kinds[1 : 1 + MOST_FIELDS].copy()
        count, self.table = len(self.kinds), Table(width(WEIGHT))
        self.fields, (self.x, self.offered) = np.zeros(count, FIELD), np.zeros((2, count))
        self._weight, self._own = np.zeros((), WEIGHT), np.zeros((), OWN)
        self.own, self.plans = np.zeros((2, 0, 0))
        self.terms, self.distances = np.zeros((2, count, TERMS))
        self.hashes = np.zeros((count, TERMS), np.int64)

    @kernel
    def gather(self, phi: Floats, time: float, step: float) -> None:
        """A step's fields: these, and for any that they lack, those that were sent ahead."""
        place, self.time = self._find_plan(time, step), time
        for j in range(len(self.x)):
            self.x[j] = phi[1 + j] if len(phi) else math.nan
            if self.kinds[j] == Kind.TIME:
                self.x[j] -= time / DAY
            if math.isnan(self.x[j]) and place >= 0:
                self.x[j] = self.plans[1 + j, place]

    @kernel
    def plan(self, time: float, step: float, now: float) -> None:
        """Keep the gathered fields, in place of a step that is past or else of the furthest."""
        times, place = self.plans[0], self._find_plan(time, step)
        if place < 0 and len(times):
            place = 0
            for n in range(len(times)):
                if not times[n] > now:
                    place = n
                    break
                place = n if times[n] > times[place] else place
            if times[place] > now and times[place] < time:
                return
        for j in range(len(self.x)):
            times[place], self.plans[1 + j, place] = time, self.x[j]

    @kernel
    def predict(self) -> None:
        self.effect = self.carried = self.withheld = self.variance = 0.0
        lacking, total = 0.0, 0.0
        for j, field in enumerate(self.fields):
            own = self._of(j)
            self._find_terms(j, field, own)
            total, self.carried = total + field.importance, self.carried + own.carried
            lacking += math.isnan(self.x[j]) * field.importance * (1 - field.missing)
            for t in range(TERMS):
                if self.hashes[j, t]:
                    weight, z = self._at(self.table.find(self.hashes[j, t])), self.distances[j, t]
                    self.variance += self._prior(j, t) * (1 - weight.gone) * z**2
                    self.withheld += (weight.mean - self._known(weight)) * z
            self.offered[j] = self._effect_of(j, own)
            self.effect += field.trust * self.offered[j]
            self.withheld += (1 - field.trust) * self.offered[j]
            if self.kinds[j] != Kind.CATEGORY:
                self.variance += OWN_PRIOR * (1 - own.gone) * self.distances[j, VALUE] ** 2
        self.effect = clip(self.effect, MOST_EFFECT)
        self.explains = total > 0 and lacking <= LACKING * total

    @kernel
    def learn(self, error: float, noise: float, series: float) -> None:
        """From the error of a forecast with this effect. `noise` is the rest of its variance."""
        total = noise + self.variance
        step = clip(error - self.withheld, OUTLIER * math.sqrt(total)) / total
        for j, field in enumerate(self.fields):
            without = error + field.trust * self.offered[j]
            self._judge(field, (abs(without) - abs(without - self.offered[j])) / math.sqrt(total))
            for t in range(TERMS):
                if self.hashes[j, t] and self.distances[j, t]:
                    weight = self._at(self.table.claim(self.hashes[j, t]))
                    if self.kinds[j] == Kind.CATEGORY and not weight.count:
                        weight.mean = self._of(j).usual[VALUE]
                    if self.time != weight.time:
                        weight.time, weight.earlier = self.time, weight.mean
                    weight.count += 1
                    moved = _update(
                        self._prior(j, t), weight.gone, self.distances[j, t], step, total
                    )
                    weight.mean, weight.gone = (
                        weight.mean + moved[0],
                        (1 - DRIFT / series) * moved[1],
                    )
            if self.kinds[j] != Kind.CATEGORY:
                own = self._of(j)
                moved = _update(OWN_PRIOR, own.gone, self.distances[j, VALUE], step, total)
                own.slope, own.gone = own.slope + moved[0], (1 - DRIFT) * moved[1]

    @kernel
    def observe(self) -> None:
        """Move what is usual towards this step's fields."""
        for j, field in enumerate(self.fields):
            own, x = self._of(j), self.x[j]
            field.count, own.count = field.count + 1, own.count + 1
            effect, rate = self.offered[j], max(1 / field.count, RATE)
            field.importance += rate * ((field.trust * effect) ** 2 - field.importance)
            field.missing += rate * (math.isnan(x) - field.missing)
            pace = max(1 / own.count, USUAL_RATE)
            own.carried = clip(own.carried + pace * field.trust * effect, MOST_EFFECT)
            if self.kinds[j] == Kind.CATEGORY:
                own.usual[VALUE] += pace * effect
                own.usual[MISSING] += pace * (self._changes(j, own) - own.usual[MISSING])
                own.last = self.hashes[j, VALUE]
                continue
            if not math.isnan(x):
                field.has_zero = field.has_zero or x <= 0
                field.centre = field.centre or x
            for t in range(TERMS):
                distance = self.terms[j, t] - own.usual[t]
                if math.isnan(own.usual[t]) or own.count == 1:
                    own.usual[t] = self.terms[j, t]
                elif not math.isnan(distance):
                    if field.sizes[t]:
                        distance = clip(
                            distance, 4 * MOST_SCALES * field.squares[t] / field.sizes[t]
                        )
                    own.usual[t] += pace * distance
                    field.sizes[t] += rate * (abs(distance) - field.sizes[t])
                    field.squares[t] += rate * (distance**2 - field.squares[t])

    @inlined
    def _find_terms(self, j: int, field: Record, own: Record) -> None:
        x, terms, distances, hashes = self.x[j], self.terms[j], self.distances[j], self.hashes[j]
        fill(distances, 0.0)
        fill(hashes, 0)
        if self.kinds[j] == Kind.CATEGORY:
            hashes[VALUE] = combine(0 if math.isnan(x) else int(x), j)
            distances[VALUE] = max(self._changes(j, own), min(2 * own.usual[MISSING], 1.0))
            return
        terms[VALUE], terms[SQUARE], terms[MISSING] = x, (x - field.centre) ** 2, math.isnan(x)
        terms[LOG] = math.log(x) if x > 0 and not field.has_zero else math.nan
        for t in range(TERMS if own.count else 0):
            distance, hashes[t] = terms[t] - own.usual[t], combine(t, (j + 1) << 32)
            if distance and not math.isnan(distance):
                scale = field.squares[t] / field.sizes[t] if field.squares[t] else abs(distance)
                distances[t] = clip(distance / scale, MOST_SCALES)

    @inlined
    def _effect_of(self, j: int, own: Record) -> float:
        if self.kinds[j] == Kind.CATEGORY:
            weight = self._at(self.table.find(self.hashes[j, VALUE]))
            return (self._known(weight) - own.usual[VALUE]) * (
                weight.count * self.distances[j, VALUE] > 0
            )
        effect = own.slope * self.distances[j, VALUE]
        for t in range(TERMS):
            if self.distances[j, t]:
                weight = self._at(self.table.find(self.hashes[j, t]))
                effect += self._known(weight) * self.distances[j, t]
        return effect

    @inlined
    def _known(self, weight: Record) -> float:
        """A forecast could not have seen the labels of its own time, so no effect does."""
        return weight.earlier if weight.time == self.time else weight.mean

    @inlined
    def _judge(self, field: Record, saving: float) -> None:
        if self.time != field.time:
            field.saved = (1 - RATE) * field.saved + field.saving
            field.saved_squares = (1 - RATE) ** 2 * field.saved_squares + field.saving**2
            evidence = field.saved / math.sqrt(field.saved_squares or 1.0)
            field.time, field.saving = self.time, 0.0
            field.trust = min(max(evidence - EVIDENCE, 0.0), 1.0)
        field.saving += saving

    @inlined
    def _changes(self, j: int, own: Record) -> float:
        """Whether a category has another value than at the series' last label."""
        return 1.0 * (own.count > 0 and self.hashes[j, VALUE] != own.last)

    @inlined
    def _find_plan(self, time: float, step: float) -> int:
        for n, planned in enumerate(self.plans[0]):
            if abs(planned - time) <= 0.45 * step:
                return n
        return -1

    @inlined
    def _prior(self, j: int, term: int) -> float:
        return VALUE_PRIOR if self.kinds[j] == Kind.CATEGORY else PRIORS[term]

    @inlined
    def _of(self, j: int) -> Record:
        return placed(self._own, self.own[j], 0)

    @inlined
    def _at(self, place: int) -> Record:
        return placed(self._weight, self.table.rows[place], 0)


@inlined
def _update(prior: float, gone: float, z: float, step: float, total: float) -> tuple[float, float]:
    """The change in a weight's mean, and the share of its prior variance that is then gone."""
    variance = prior * (1 - gone)
    return variance * z * step, 1 - (1 - gone) * (1 - variance * z**2 / total)
