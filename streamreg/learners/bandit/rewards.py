"""The expected reward of a candidate: the lines' score, corrected by samples like the record.

While every reward has been 0 or 1, scores are log odds. The experts share the score by their recent
losses, and one small Kalman filter learns how far to trust that and each correction.
"""

import math
from collections.abc import Mapping

import numpy as np

from streamreg.compiled import Floats, Ints, Saved, Struct, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.compiled.vectors import add_scaled, clear, dot
from streamreg.learners.bandit.context import Context
from streamreg.learners.bandit.decision import NOTES
from streamreg.learners.bandit.lines import ANY, EXPERTS, IN_NOISES, Lines
from streamreg.learners.bandit.neighbours import REACHES, Neighbours
from streamreg.learners.bandit.successes import Successes
from streamreg.learners.common.kalman import clip, project, update

# The notes that wait for a reward: each expert's score; and the filter's inputs. Those
# are their blend, naive Bayes, the candidate's own neighbours, and its rivals' neighbours.
BLEND, TYPICAL, OWN, RIVALS = EXPERTS, EXPERTS + 1, EXPERTS + 2, NOTES - REACHES
PRIOR_NEIGHBOURS, FIRST_TRUST, TRUST_PRIOR, TRUST_DRIFT = (0.3, 1.0), 0.25, 0.1, 1e-5
LOSS_RATE, MOST_LOSS, DECISIVENESS = 0.002, 20.0, 0.2
RATE, GROWTH, SURE = 1e-3, 10.0, 30.0  # a reward is within GROWTH times the furthest before it


class Rewards(Struct):
    lines: Saved[Lines]
    neighbours: Saved[Neighbours]
    successes: Saved[Successes]
    count: Saved[float]
    mean: Saved[float]
    variance: Saved[float]
    noise: Saved[float]  # the mean squared error
    reach: Saved[float]  # the furthest that a reward has been from the mean
    is_binary: Saved[bool] = True
    origin: Saved[float]  # otherwise, the lines' score is origin + unit · their sum
    unit: Saved[float] = 1.0
    losses: Saved[Floats]
    trust: Saved[Floats]  # the filter's mean
    doubt: Saved[Floats]
    context: Context
    # Of the record at hand.
    shares: Floats
    tempers: Floats
    common: Floats  # the scores of ANY
    _gains: Floats

    def __init__(self, context: Context) -> None:
        self.context, self.lines = context, Lines(context)
        self.neighbours, self.successes = Neighbours(len(context.features)), Successes(context)
        self.losses, self.shares, self.tempers, self.common = np.zeros((4, EXPERTS))
        self._gains = np.zeros((EXPERTS, context.dense))
        self._distrust()

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().load(arrays)
        self.lines.priors = self.lines.priors if self.is_binary else IN_NOISES

    def take_numbers(self, first: float) -> None:
        """From log odds to rewards of any size, by the slope at the mean reward."""
        if not self.reach:  # all have been alike, so the lines hold nothing but their level
            self.lines, self.noise = Lines(self.context), 0.0
            self.origin = self.mean if self.count else first
        else:
            p = (self.count * self.mean + 0.5) / (self.count + 1)
            self.unit = p * (1 - p)
            self.origin = p - self.unit * math.log(p / (1 - p))
        self.is_binary, self.lines.priors = False, IN_NOISES
        self._distrust()

    def _distrust(self) -> None:
        self.trust, self.doubt = np.zeros(NOTES - BLEND), np.eye(NOTES - BLEND)
        self.trust[OWN - BLEND : RIVALS - BLEND] = FIRST_TRUST

    @kernel
    def open(self) -> None:
        """Once the context has been read."""
        clear(self.common)
        clear(self.tempers)
        self.lines.add_scores(ANY, 1.0, self.common)
        if self.is_binary:
            self.lines.add_variances(ANY, 1.0, self._gains, self.tempers)
        least, total = min(self.losses[0], self.losses[1], self.losses[2]), 0.0
        for e in range(EXPERTS):
            self.tempers[e] = _temper(2 * self.tempers[e])  # as if a candidate's were the same
            self.shares[e] = math.exp(DECISIVENESS * (least - self.losses[e]))
            total += self.shares[e]
        for e in range(EXPERTS):
            self.shares[e] /= total
        self.successes.open()
        self.neighbours.search(self.context.z[1:])

    @kernel
    def estimate(self, action: int, notes: Floats) -> tuple[float, float]:
        """From its traits' scores, in `notes`. Also how unlike its samples the record is."""
        for e in range(EXPERTS):
            notes[e] = self.origin + self.unit * self.tempers[e] * (self.common[e] + notes[e])
        blend = dot(self.shares, notes)
        line, usual = self._expected(blend), 0.0 if self.is_binary else self.mean
        notes[BLEND], slope, weight = blend - usual, 4.0 if self.is_binary else 1.0, 0.0
        unit = 1.0 if self.is_binary else math.sqrt(self.variance) / 4
        notes[TYPICAL] = unit * self.successes.log_ratio(action)
        for reach in range(REACHES):
            weight, total = self.neighbours.evidence(action, reach)
            everyone, all_rewards = self.neighbours.evidence(0, reach)
            rivals = all_rewards - total - usual * (everyone - weight)
            notes[OWN + reach] = (
                slope * (total - weight * line) / (weight + PRIOR_NEIGHBOURS[reach])
            )
            notes[RIVALS + reach] = slope * rivals / (everyone + PRIOR_NEIGHBOURS[reach])
        trusted = min(max(self.trust[OWN - BLEND] + self.trust[OWN - BLEND + 1], 0.0), 1.0)
        novelty = trusted / (1 + weight) if self.neighbours.found else 0.0
        return self._expected(blend + dot(self.trust, notes[BLEND:NOTES])), novelty

    @kernel
    def learn(self, action: int, traits: Ints, sizes: Floats, reward: float, notes: Floats) -> None:
        """`notes` are those of its estimate, or empty."""
        if self.reach:
            reward = self.mean + clip(reward - self.mean, GROWTH * self.reach)
        if len(notes):
            self._judge(reward, notes)
        means, doubts = scratch(EXPERTS), scratch(EXPERTS)
        clear(means)
        clear(doubts)
        self.lines.measure(traits, sizes, self.count, means, doubts)
        steps, shrinks, best = scratch(EXPERTS), scratch(EXPERTS), 0
        for e in range(EXPERTS):
            best = e if self.losses[e] < self.losses[best] else best
            if self.is_binary:
                temper = _temper(doubts[e])
                p = self._expected(temper * means[e])
                steps[e], shrinks[e] = temper * (reward - p), temper**2 * p * (1 - p)
            else:
                shrinks[e] = 1 / (1 + doubts[e])
                steps[e] = shrinks[e] * ((reward - self.origin) / self.unit - means[e])
        if self.count % 4 == 0:  # enough to measure by
            self.lines.credit(traits, sizes, best)
        self.lines.learn(traits, sizes, steps, shrinks)
        self.neighbours.add(self.context.z[1:], action, reward)
        gap, rate = reward - self.mean, max(1 / (self.count + 1), RATE)
        self.reach = max(self.reach, abs(gap)) if self.count else 0.0
        self.successes.add(
            action, reward if self.is_binary else max(gap, 0) / (self.reach or np.inf)
        )
        self.count, self.mean = self.count + 1, self.mean + rate * gap
        self.variance = (1 - rate) * (self.variance + rate * gap**2)

    @inlined
    def _judge(self, reward: float, notes: Floats) -> None:
        """The experts and the filter, by what they said in time."""
        inputs, gain = notes[BLEND:NOTES], scratch(NOTES - BLEND)
        usual = 0.0 if self.is_binary else self.mean
        said = self._expected(usual + inputs[0] + dot(self.trust, inputs))
        self.noise += max(2 / (self.count + 2), 2 * RATE) * ((reward - said) ** 2 - self.noise)
        noise = 1.0 if self.is_binary else self.noise
        for e in range(EXPERTS if noise else 0):
            loss, own = 0.0, self._expected(notes[e])
            if self.is_binary:
                loss = -math.log(own if reward else 1 - own)
            else:
                loss = (reward - own) ** 2 / (2 * noise)
            self.losses[e] += min(loss, MOST_LOSS) - LOSS_RATE * self.losses[e]
        if noise and self.count > 3:
            curvature = said * (1 - said) if self.is_binary else 1.0
            leverage = TRUST_PRIOR * project(self.doubt, inputs, gain)
            step = TRUST_PRIOR / (noise + curvature * leverage)
            add_scaled(self.trust, step * (reward - said), gain)
            update(self.doubt, gain, step * curvature, (1.0, TRUST_DRIFT, TRUST_DRIFT))

    @inlined
    def _expected(self, score: float) -> float:
        return 1 / (1 + math.exp(-clip(score, SURE))) if self.is_binary else score


@inlined
def _temper(variance: float) -> float:
    """MacKay's factor: log odds of this variance predict as smaller, certain ones do."""
    return 1 / math.sqrt(1 + math.pi / 8 * variance)
