"""Context by action: each trait of a candidate has a line in the context, and their sum is a score.

A trait is the candidate's id, one of its features, or ANY, which all have. So a candidate that is
new starts from its features. There are three such models, from cautious to bold, which differ in
their priors and their drift. They learn by assumed-density filtering.

A trait's covariance is kept as G, the part of the prior that is gone, so a blank row is zeros.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamreg import hashing
from streamreg.compiled import Floats, Ints, Saved, Struct, inlined, kernel
from streamreg.compiled.records import as_matrix
from streamreg.compiled.simd import add_outer, add_rows, dot_run, scratch
from streamreg.compiled.vectors import add_scaled, clear
from streamreg.learners.bandit.context import Context
from streamreg.learners.common.table import HEADROOM, WORTH, Table, combine

ANY, MOST_TRAITS, EXPERTS = 1, 64, 3
# Each expert's prior variances: of a trait's own effect, of its slope on a number, and of its pair
# with a token. Then the shares of those that come back: of the first with every label of the
# stream, and of all with each of the trait's own.
EFFECT, SLOPE, PAIR, AGEING, DRIFT = range(5)
IN_LOG_ODDS = np.array(
    [(1, 3e-3, 3e-3, 1e-6, 1e-5), (1, 0.3, 0.3, 1e-6, 1e-4), (2, 2, 6, 3e-4, 3e-3)]
)
IN_NOISES = np.array(
    [(0.1, 1e-3, 1e-3, 1e-6, 1e-5), (1, 0.1, 0.1, 1e-6, 1e-4), (1, 1, 1, 3e-4, 3e-3)]
)
OF_ANY = 16.0  # times the prior of an effect
LAST, LINES = WORTH + 1, WORTH + 2  # in a trait's row: the count at its last label, and the rest
IMPORTANCE_RATE, _ROOM = 1e-3, 4


class Lines(Struct):
    traits: Saved[Table]  # each expert's weights, and then each one's G
    pairs: Saved[Table]  # of a trait and a token: each expert's weight, and its G
    effects: Saved[Floats]  # the running mean square of each feature's
    priors: Floats
    context: Context
    # Of the candidate that is being learned.
    rows: Ints
    gains: Floats  # traits × experts × inputs

    def __init__(self, context: Context) -> None:
        self.context, self.priors, self.effects = context, IN_LOG_ODDS, np.zeros(len(context.kinds))
        self.traits, self.pairs = Table(_width(context.dense), _ROOM), Table(2 + 2 * EXPERTS, _ROOM)
        self.rows = np.zeros(MOST_TRAITS, np.int64)
        self.gains = np.zeros((MOST_TRAITS, EXPERTS, context.dense))

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Also the state of one that had fewer numbers."""
        old, now = arrays["traits.rows"], self.context.dense
        if (then := next(n for n in range(now + 1) if _width(n) == old.shape[1])) < now:
            head, weights, gone = np.split(old, [LINES, LINES + EXPERTS * then], axis=1)
            more, still = (0, now - then), (0, 0)
            weights = np.pad(weights.reshape(-1, then), (still, more))
            gone = np.pad(gone.reshape(-1, then, then), (still, more, more))
            old = np.hstack([part.reshape(len(old), -1) for part in (head, weights, gone)])
        super().load({**arrays, "traits.rows": old})

    @kernel
    def add_scores(self, trait: int, size: float, scores: Floats) -> None:
        """Each expert's."""
        context, place = self.context, self.traits.find(trait)
        weights = as_matrix(self.traits.rows[place, LINES:], self.context.dense)
        z = context.z[: context.dense]
        for e in range(EXPERTS if place else 0):
            scores[e] += size * dot_run(weights[e], z)
        for token in context.tokens[: context.count if place else 0]:
            hashing.expect(self.pairs.index, combine(trait, token))
        for n in range(context.count if place else 0):
            pair = self.pairs.rows[self.pairs.find(combine(trait, context.tokens[n]))]
            for e in range(EXPERTS):
                scores[e] += size * context.sizes[n] * pair[2 + e]

    @kernel
    def add_variances(self, trait: int, size: float, gains: Floats, variances: Floats) -> None:
        """Also sets each expert's gain, in units of its prior."""
        context, place, scaled = self.context, self.traits.find(trait), scratch(self.context.dense)
        lines = as_matrix(self.traits.rows[place, LINES:], self.context.dense)
        for e in range(EXPERTS):
            slope = size * math.sqrt(self.priors[e, SLOPE])
            for j in range(len(scaled)):
                scaled[j] = -slope * context.z[j]
            scaled[0] = -size * self._effect_scale(trait, e)
            clear(gains[e])
            add_rows(gains[e], scaled, lines[self._gone(e)])
            add_scaled(gains[e], -1.0, scaled)
            variances[e] += max(-dot_run(gains[e], scaled), 0.0)
        for n in range(context.count):
            pair = self.pairs.rows[self.pairs.find(combine(trait, context.tokens[n]))]
            for e in range(EXPERTS):
                left = self.priors[e, PAIR] * (1 - pair[2 + EXPERTS + e])
                variances[e] += (size * context.sizes[n]) ** 2 * left

    @kernel
    def measure(
        self, traits: Ints, sizes: Floats, count: float, means: Floats, doubts: Floats
    ) -> None:
        """Before `learn`: each expert's score of a candidate, and its variance."""
        for t, trait in enumerate(traits):
            self.rows[t] = place = self.traits.claim(trait)
            row = self.traits.rows[place]
            for e in range(EXPERTS):  # an effect may have changed while it was not being tried
                gone = as_matrix(row[LINES:], self.context.dense)[self._gone(e)]
                kept = math.exp((row[LAST] - count) * self.priors[e, AGEING])
                for j in range(len(gone)):
                    gone[0, j] *= kept
                    gone[j, 0] *= kept
            row[WORTH], row[LAST] = row[WORTH] + 1, count
            self.add_scores(trait, sizes[t], means)
            self.add_variances(trait, sizes[t], self.gains[t], doubts)

    @kernel
    def learn(self, traits: Ints, sizes: Floats, steps: Floats, shrinks: Floats) -> None:
        """A weight of variance v and input x moves by v·x·step, and v falls by (v·x)²·shrink."""
        context, room = self.context, HEADROOM - 1
        for t, trait in enumerate(traits):
            weights = as_matrix(self.traits.rows[self.rows[t], LINES:], self.context.dense)
            for e in range(EXPERTS):
                gain, kept = self.gains[t, e], 1 - self.priors[e, DRIFT]
                weights[e, 0] += steps[e] * self._effect_scale(trait, e) * gain[0]
                add_scaled(weights[e, 1:], steps[e] * math.sqrt(self.priors[e, SLOPE]), gain[1:])
                add_outer(weights[self._gone(e)], kept, kept * shrinks[e], gain, gain)
            for n in range(min(context.count, room)):
                pair = self.pairs.rows[self.pairs.claim(combine(trait, context.tokens[n]))]
                pair[WORTH], room = pair[WORTH] + 1, room - 1
                for e in range(EXPERTS):
                    x, left = sizes[t] * context.sizes[n], 1 - pair[2 + EXPERTS + e]
                    pull = self.priors[e, PAIR] * left * x
                    pair[2 + e] += steps[e] * pull
                    gone = 1 - left * (1 - pull * x * shrinks[e])
                    pair[2 + EXPERTS + e] = (1 - self.priors[e, DRIFT]) * gone

    @kernel
    def credit(self, traits: Ints, sizes: Floats, e: int) -> None:
        """Note what each feature of the context added to this expert's score."""
        context, parts = self.context, scratch(len(self.effects))
        clear(parts)
        for t, trait in enumerate(traits):
            weights = as_matrix(self.traits.rows[self.rows[t], LINES:], self.context.dense)[e]
            for j in range(1, len(weights)):
                parts[context.features[j - 1]] += sizes[t] * weights[j] * context.z[j]
            for n in range(context.count):
                pair = self.pairs.rows[self.pairs.find(combine(trait, context.tokens[n]))]
                parts[context.sources[n]] += sizes[t] * context.sizes[n] * pair[2 + e]
        for j, part in enumerate(parts):
            self.effects[j] += IMPORTANCE_RATE * (part**2 - self.effects[j])

    @inlined
    def _effect_scale(self, trait: int, e: int) -> float:
        return math.sqrt(self.priors[e, EFFECT] * (OF_ANY if trait == ANY else 1.0))

    @inlined
    def _gone(self, e: int) -> slice:
        """Where an expert's G is among a trait's lines, after all the weights."""
        return slice(EXPERTS + e * self.context.dense, EXPERTS + (e + 1) * self.context.dense)


def _width(inputs: int) -> int:
    return LINES + EXPERTS * inputs * (1 + inputs)
