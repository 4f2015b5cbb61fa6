"""The bound on one label's pull. It grows each time that it is passed.

Rare large errors are part of the mean, so the bound is beyond the largest that a stream is known to
bring. No run of zeros shrinks it.
"""

import math

from streamreg.compiled import inlined
from streamreg.learners.common.bursts import patience

OUTLIER = 3.1  # standard deviations, within which every error is believed
MARGIN = 1.7  # and so is one up to this many times the peak
GROWTH = 2.0  # the most that one error raises the peak, over the bound that it passed
ABSURD = 1.1e5  # times the bound: a code for "unknown", unless such errors come in a run
DECAY = 1e-4
REACH = 30.0  # the log of how far the bound grows within a burst's patience


@inlined
def bound(peak: float, usual: float) -> float:
    return max(OUTLIER * usual, MARGIN * peak)


@inlined
def next_peak(
    peak: float, size: float, usual: float, label: float, age: float, runs: bool
) -> float:
    """After an error of this size. A run of them may be a passing fault, so it counts for less."""
    limit = bound(peak, usual)
    if size > limit and runs:
        return min(limit / MARGIN * min(math.exp(REACH / patience(age)), GROWTH * MARGIN), size)
    if size < ABSURD * limit:
        peak = max(peak, min(size, GROWTH * limit))
    # A young model's errors say little of later ones.
    return peak * (1 - max(0.5 / (age + 1), DECAY)) if label else peak
