"""How good the issued predictions were, beside a naive one: the mean of the key's labels so far."""

import math
from typing import Any

import numpy as np

from streamreg.compiled import Flags, Floats, Ints, kernel
from streamreg.learners.base import LEARN, PREDICT, Learner
from streamreg.pipeline.bank import LOSS, SUMS, VERSION
from streamreg.pipeline.samples import Samples

# A row of `Scores.sums`, one per target. The loss is absolute error, or log loss for yes/no;
# the second measure is squared error, or being right.
COUNT, OURS, NAIVE, INTERVALS, COVERED, RECENT = 0, 1, 3, 5, 6, 7
RECENT_COUNT, RECENT_LOSS, RECENT_NAIVE, RECENT_INTERVALS, RECENT_COVERED = range(
    RECENT, RECENT + 5
)
BINS = 10
_RECENT_DECAY = 1 - 1 / 500
_LEAST_PROBABILITY = 1e-15


class Scores:
    def __init__(self, learner: Learner, saved: dict[str, np.ndarray]) -> None:
        self.binary, self.names = learner.binary, learner.settings.target
        self._lower = learner.outputs.index("lower") if "lower" in learner.outputs else -1
        self.sums = saved.get("sums", np.zeros((learner.targets, RECENT_COVERED + 1)))
        # By predicted probability: samples, the sum of probabilities, and how many were true.
        self.reliability = saved.get("reliability", np.zeros((BINS, 3)))

    @property
    def learned(self) -> int:
        return int(self.sums[0, COUNT])

    def saved(self) -> dict[str, np.ndarray]:
        return {"sums": self.sums, "reliability": self.reliability}

    def add(self, span: Samples, slots: Ints, tallies: Floats) -> Ints:
        """Score and count the learned samples. Returns the version that each sample met."""
        samples = span.flags, slots, span.origins, span.targets, span.out, span.naive
        return _add(*samples, self.binary, self._lower, tallies, self.sums, self.reliability)

    def summary(self) -> dict[str, Any]:
        def ratio(part: int, whole: int = COUNT, root: bool = False) -> Any:
            power = 0.5 if root else 1
            values = [
                (s[part] / s[whole]) ** power if s[whole] else None for s in self.sums.tolist()
            ]
            return values[0] if len(values) == 1 else dict(zip(self.names, values, strict=True))

        loss, second = ("log_loss", "accuracy") if self.binary else ("mae", "rmse")
        scores = {loss: ratio(OURS), second: ratio(OURS + 1, root=not self.binary)}
        naive = {loss: ratio(NAIVE), second: ratio(NAIVE + 1, root=not self.binary)}
        recent = {
            loss: ratio(RECENT_LOSS, RECENT_COUNT),
            "baseline": ratio(RECENT_NAIVE, RECENT_COUNT),
        }
        if self._lower >= 0:
            scores["coverage"] = ratio(COVERED, INTERVALS)
            recent["coverage"] = ratio(RECENT_COVERED, RECENT_INTERVALS)
        return scores | {"baseline": naive, "recent": recent}


@kernel
def _measures(prediction: float, target: float, binary: bool) -> tuple[float, float]:
    if binary:
        likelihood = prediction if target else 1 - prediction
        right = (prediction >= 0.5) == (target == 1)
        return -math.log(max(likelihood, _LEAST_PROBABILITY)), 1.0 * right
    error = abs(prediction - target)
    return error, error * error


@kernel
def _add(
    flags: Flags,
    slots: Ints,
    origins: Ints,
    targets: Floats,
    out: Floats,
    naive: Floats,
    binary: bool,
    lower: int,
    tallies: Floats,
    sums: Floats,
    reliability: Floats,
) -> Ints:
    versions = np.empty(len(flags), np.int64)
    count = targets.shape[1]
    for i in range(len(flags)):
        slot, issued = slots[i], origins[i]
        seen = tallies[slot, VERSION]
        versions[i] = seen
        if flags[i] & PREDICT:
            for k in range(count):
                total = tallies[slot, SUMS + k]
                naive[i, k] = (total + 1) / (seen + 2) if binary else total / max(seen, 1.0)
        if not flags[i] & LEARN:
            continue
        for k in range(count):
            target = targets[i, k]
            loss, second = _measures(out[issued, k], target, binary)
            naive_loss, naive_second = _measures(naive[issued, k], target, binary)
            bounded = lower >= 0 and not np.isnan(out[issued, lower * count + k])
            covered = bounded and (
                out[issued, lower * count + k] <= target <= out[issued, (lower + 1) * count + k]
            )
            added = (1.0, loss, second, naive_loss, naive_second, 1.0 * bounded, 1.0 * covered)
            for column in range(RECENT):
                sums[k, column] += added[column]
            recent = (1.0, loss, naive_loss, 1.0 * bounded, 1.0 * covered)
            for column in range(len(recent)):
                sums[k, RECENT + column] = _RECENT_DECAY * sums[k, RECENT + column] + recent[column]
            tallies[slot, LOSS] += loss / count
            tallies[slot, SUMS + k] += target
        tallies[slot, VERSION] += 1
        if binary:
            place = min(int(out[issued, 0] * BINS), BINS - 1)
            reliability[place, 0] += 1
            reliability[place, 1] += out[issued, 0]
            reliability[place, 2] += targets[i, 0]
    return versions
