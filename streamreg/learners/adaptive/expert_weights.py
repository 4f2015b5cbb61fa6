"""How a key's answer is shared among three experts.

They are the pool (one model of all keys), the pool moved by the key's offset, and the key's own
model. A share is exp(−loss). The loss is the key's own, discounted, plus what other keys lost at
the same age: that is how a young key knows whether keys are alike.
"""

import math

import numpy as np

from streamreg.compiled import Floats, inlined, kernel
from streamreg.learners.common.calibration import AGES, age_of

POOLED, MOVED, OWN = range(3)
EXPERTS = 3

DISCOUNT = 0.95
COHORT_ROWS = 30.0  # how many of a key's own rows the experience of its cohort is worth
COHORT_RATE = 0.005


def blank_cohorts(*shape: int) -> Floats:
    """For each age, each expert's mean loss, and then the count of labels behind those."""
    return np.zeros((*shape, AGES, EXPERTS + 1))


def shares_of(labels: float, losses: Floats, cohorts: Floats) -> Floats:
    shares = np.empty(EXPERTS)
    share_out(labels, losses, cohorts, shares)
    return shares


@kernel
def share_out(labels: float, losses: Floats, cohorts: Floats, shares: Floats) -> None:
    cohort, least, total = cohorts[age_of(labels)], math.inf, 0.0
    for k in range(EXPERTS):
        shares[k] = losses[k] + COHORT_ROWS * cohort[k] if labels > 0 or k == POOLED else math.inf
        least = min(least, shares[k])
    for k in range(EXPERTS):
        shares[k] = math.exp(least - shares[k])
        total += shares[k]
    for k in range(EXPERTS):
        shares[k] /= total


@inlined
def charge(losses: Floats, cohorts: Floats, age: int, new: Floats, weight: float) -> None:
    """Add one label's losses to its key's, and to those of the key's age at the prediction."""
    if age == 0:  # only the pool had anything to say
        return
    cohort = cohorts[age]
    cohort[EXPERTS] += 1
    rate = max(1 / (cohort[EXPERTS] + COHORT_ROWS), COHORT_RATE)
    for k in range(EXPERTS):
        losses[k] = DISCOUNT * losses[k] + weight * new[k]
        cohort[k] += rate * (weight * new[k] - cohort[k])
