"""A convex mix of experts, by exponentiated gradient. It never leaves the range of what they say.

A mix's state is each expert's weight, and last the running square of the gradients.
"""

import math

import numpy as np

from streamreg.compiled import Floats, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.likelihood import expect, outcome

RATE = 2.0
SHARE = 5e-4  # of the weight, spread evenly at each label, so that an expert can always come back


def blank_mix(experts: int) -> Floats:
    return np.r_[np.full(experts, 1 / experts), 0.0]


@kernel
def mix(state: Floats, said: Floats, scores: Floats) -> None:
    """`said` is experts × scores."""
    for k in range(len(scores)):
        scores[k] = said[0, k]  # as differences, so that experts who agree are quoted exactly
        for e in range(1, len(said)):
            scores[k] += state[e] * (said[e, k] - said[0, k])


@kernel
def learn_mix(
    state: Floats, said: Floats, active: int, family: int, unit: float, y: float, delay: float
) -> None:
    """`delay` counts the labels since the prediction: the more, the less this one says of now."""
    scores, errors, gradients = scratch(active), scratch(active), scratch(len(said))
    mix(state, said, scores)
    expect(family, scores, errors)
    for k in range(active):
        errors[k] = (outcome(family, y, k) - errors[k]) / unit
    steepest, total = 0.0, 0.0
    for e in range(len(said)):
        gradients[e] = 0.0
        for k in range(active):
            gradients[e] += errors[k] * ((said[e, k] - scores[k]) / unit)
        steepest = max(steepest, min(gradients[e] ** 2, 1e200))
    if steepest < 1e-20:
        return
    share = SHARE / (1 + delay)
    state[-1] = (1 - share) * state[-1] + steepest
    rate = RATE / math.sqrt(state[-1] * math.sqrt(1 + delay))
    for e in range(len(said)):
        state[e] *= math.exp(min(rate * gradients[e], RATE))
        total += state[e]
    for e in range(len(said)):
        state[e] = (1 - share) * state[e] / total + share / len(said)
