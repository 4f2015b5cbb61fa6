"""How a key's answer is shared among three experts: all keys' model, that model moved by the
key's offset, and the key's own model.

An expert's share is exp(−loss). The loss is the key's own, discounted, plus what other keys
lost at the same age: that is how a young key knows whether keys are alike.
"""

import math

from streamreg.compiled import Floats
from streamreg.learners.adaptive_filter import inline

POOLED, MOVED, OWN = range(3)
EXPERTS = 3
AGES = 12

DISCOUNT = 0.98
COHORT_ROWS = 10.0  # how many of a key's own rows the experience of its cohort is worth
COHORT_RATE = 0.005


@inline
def age_of(labels: float) -> int:
    """0 for a new key, and one more each time its labels double."""
    return min(math.frexp(labels)[1], AGES - 1)


@inline
def share_out(labels: float, losses: Floats, cohorts: Floats, shares: Floats) -> None:
    """`cohorts` has a row for each age: each expert's mean loss, then the rows behind them."""
    cohort, least, total = cohorts[age_of(labels)], math.inf, 0.0
    for k in range(EXPERTS):
        shares[k] = losses[k] + COHORT_ROWS * cohort[k] if labels > 0 or k == POOLED else math.inf
        least = min(least, shares[k])
    for k in range(EXPERTS):
        shares[k] = math.exp(least - shares[k])
        total += shares[k]
    for k in range(EXPERTS):
        shares[k] /= total


@inline
def charge(losses: Floats, cohort: Floats, new: Floats) -> None:
    """Add one label's losses to those of its key and of the key's cohort."""
    cohort[EXPERTS] += 1
    rate = max(1 / (cohort[EXPERTS] + COHORT_ROWS), COHORT_RATE)
    for k in range(EXPERTS):
        losses[k] = DISCOUNT * losses[k] + new[k]
        cohort[k] += rate * (new[k] - cohort[k])
