"""What the model's own choices are worth, from the rewards of whichever actions were taken.

The estimate is doubly robust (Dudík, Langford and Li, 2011). For each sample it is the reward that
the model expected of its own policy, plus w times its error on the action that was taken. w is the
policy's chance of that action over the propensity. All of those were fixed before the reward came.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Any

import msgspec
import numpy as np

from streamreg.compiled import Floats, Record, Records, Saved, Struct, kernel
from streamreg.compiled.records import placed
from streamreg.learners.bandit.decision import DECISION
from streamreg.learners.base import LEARN
from streamreg.model.samples import Samples

_MOST_ACTIONS, _SHOWN_ACTIONS, OTHERS = 1000, 20, "(other)"
_MOST_UNTRIED, _DOUBT = 0.05, 3.0  # a share of the policy's choices; standard errors of that


class PolicyValue(Struct):
    rewards: Saved[float]  # how many have been learned, and their sum
    total: Saved[float]
    low: Saved[float] = math.inf
    high: Saved[float] = -math.inf
    drawn: Saved[float]  # those of an action that the job drew, and no record named
    overridden: Saved[float]  # those of another action than was decided
    # Of those samples that had a propensity.
    count: Saved[float]
    logged: Saved[float]
    mean: Saved[float]
    squares: Saved[float]
    weights: Saved[float]
    weight_squares: Saved[float]
    heaviest: Saved[float]
    _decision: Record

    def __init__(self, actions: dict[str, int]) -> None:
        self.actions = actions  # how often each was taken, by its JSON
        self._decision = np.zeros((), DECISION)

    def observe(self, samples: Samples, taken: Iterable[str]) -> None:
        """`taken` has the actions of those that were predicted."""
        block = samples.block[learned := np.flatnonzero(samples.flags & LEARN)]
        self._add(samples.out[samples.origins[learned]], block.heads, block.labels)
        for action in taken:
            has_room = action in self.actions or len(self.actions) < _MOST_ACTIONS
            action = action if has_room else f'"{OTHERS}"'
            self.actions[action] = self.actions.get(action, 0) + 1

    @kernel
    def _add(self, issued: Floats, heads: Records, rewards: Floats) -> None:
        for i, head in enumerate(heads):
            decision, reward = placed(self._decision, issued[i], 0), rewards[i, 0]
            self.rewards, self.total = self.rewards + 1, self.total + reward
            expected, mean = decision.expected, decision.mean
            # A model that had not met the rewards' range would only add noise. Any guess is fair.
            if not self.low <= expected <= self.high:
                expected = mean = self.total / self.rewards
            self.low, self.high = min(self.low, reward), max(self.high, reward)
            self.drawn += not head.action
            if head.action and head.action != decision.action:
                self.overridden += 1  # the policy's chance of that action has not been kept
            elif decision.propensity > 0:
                weight = decision.chance / decision.propensity
                gap = expected + weight * (reward - mean) - self.mean
                self.count, self.logged = self.count + 1, self.logged + reward
                self.mean += gap / self.count
                self.squares += gap**2 * (1 - 1 / self.count)
                self.weights, self.heaviest = self.weights + weight, max(self.heaviest, weight)
                self.weight_squares += weight**2

    def summary(self, level: float) -> dict[str, Any]:
        counts: dict[str, int] = {}
        for literal, count in sorted(self.actions.items(), key=lambda pair: -pair[1]):
            name = str(msgspec.json.decode(literal)) if len(counts) < _SHOWN_ACTIONS else OTHERS
            counts[name] = counts.get(name, 0) + count
        mean = self.total / self.rewards if self.rewards else None
        return {"mean_reward": mean, "actions": counts, "policy_value": self._value(level)}

    def _value(self, level: float) -> dict[str, Any]:
        n, found = self.count, dict.fromkeys(("estimate", "lower", "upper", "logged"))
        found["samples"] = int(n)
        if not n:
            return found | {"reason": "no reward has come for an action with a propensity"}
        found["logged"], usual = self.logged / n, self.weights / n
        if (overridden := self.overridden / self.rewards) > _MOST_UNTRIED:
            reason = f"{overridden:.0%} of the rewards are of another action than was decided"
            return found | {"reason": reason}
        if self.low == self.high:
            return found | {"reason": "every reward so far is the same"}
        # The weights have a mean of 1, less the share of the policy's choices that the log lacks.
        doubt = _DOUBT * math.sqrt(max(self.weight_squares / n - usual**2, 0.0) / n)
        if (untried := max(1 - usual - doubt, 0.0)) > _MOST_UNTRIED:
            reason = (
                f"the log never tried what the policy would do in {1 - usual:.0%} of the records"
            )
            return found | {"reason": reason}
        if usual - doubt > 1 + _MOST_UNTRIED:
            reason = "the propensities are too small for how often their actions were taken"
            return found | {"reason": reason}
        z, mean = NormalDist().inv_cdf((1 + level) / 2), min(max(self.mean, self.low), self.high)

        def reach(room: float) -> float:
            """As in Wilson's interval, it allows for a few more of the largest terms possible."""
            jump = z * z * max(self.heaviest, 1.0) * room / 2
            return (jump + math.sqrt(z * z * self.squares + jump**2)) / n + untried * room

        found["lower"] = max(mean - reach(mean - self.low), self.low)
        found["upper"] = min(mean + reach(self.high - mean), self.high)
        return found | {"estimate": mean}
