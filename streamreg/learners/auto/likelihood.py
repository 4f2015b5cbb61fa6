"""How scores meet a label. Every layer works on scores: a number, a logit, or one a class."""

import math

from streamreg.compiled import Floats, inlined, kernel
from streamreg.learners.common.kalman import clip

GAUSSIAN, LOGISTIC, SOFTMAX = range(3)
SURE = 30.0  # no logit is larger
WILDEST = 25.0  # nor any error, in units


@inlined
def temper(family: int, doubt: float) -> float:
    """MacKay's factor: a score of this variance predicts as a smaller, certain one does."""
    return 1.0 if family == GAUSSIAN else 1 / math.sqrt(1 + math.pi / 8 * doubt)


@kernel
def expect(family: int, scores: Floats, means: Floats) -> None:
    """The number, or the probabilities."""
    if family == SOFTMAX:
        top, total = -math.inf, 0.0
        for score in scores:
            top = max(top, score)
        for k in range(len(scores)):
            means[k] = math.exp(max(scores[k] - top, -SURE))
            total += means[k]
        for k in range(len(scores)):
            means[k] /= total
    else:
        means[0] = scores[0] if family == GAUSSIAN else 1 / (1 + math.exp(-clip(scores[0], SURE)))


@inlined
def outcome(family: int, y: float, k: int) -> float:
    """What `expect` should have given for score k."""
    return 1.0 * (y == k) if family == SOFTMAX else y


@kernel
def match(
    family: int,
    scores: Floats,
    doubts: Floats,
    unit: float,
    y: float,
    steps: Floats,
    shrinks: Floats,
) -> None:
    """Assumed-density filtering, for tempered scores whose variances were `doubts`.

    A weight of variance v and input x moves by v·x·step, in units, and v falls by (v·x)²·shrink.
    """
    if family == GAUSSIAN:
        shrinks[0] = 1 / (1 + doubts[0])
        steps[0] = shrinks[0] * (y - scores[0]) / unit
        return
    expect(family, scores, steps)
    for k in range(len(scores)):
        p, factor = steps[k], temper(family, doubts[k])
        steps[k], shrinks[k] = factor * (outcome(family, y, k) - p), factor**2 * p * (1 - p)
