"""Corrections to a score from independent Gaussian weights, at a cost in proportion to those used.

They serve categories and words, a key's own slopes, numbers too many for a full covariance, and the
leaves of trees. A weight is a pair: its mean, and the share of its prior variance that is gone. A
row of weights has a pair for each score, so that a blank row is zeros.
"""

from numpy import uintp  # an unsigned index needs no check for negatives

from streamreg.compiled import Floats, Ints, inlined, kernel
from streamreg.compiled.simd import scratch
from streamreg.learners.auto.likelihood import WILDEST, match, temper
from streamreg.learners.common.kalman import clip

# Where a layer's weights are, and how they learn: the first pair's column, the columns from one
# score's pair to the next, the prior variance, and the share of it that each use brings back.
Layer = tuple[int, int, float, float]


@inlined
def slowed(layer: Layer, delay: float) -> Layer:
    """Weights that chased labels so late would always be a delay behind."""
    first, stride, prior, drift = layer
    return first, stride, prior, drift / (1 + delay)


@kernel
def correct(
    weights: Floats,
    rows: Ints,
    values: Floats,
    layer: Layer,
    family: int,
    unit: float,
    scores: Floats,
    doubts: Floats,
) -> None:
    """Add the rows' weights, times `values` and `unit`, to the scores."""
    first, stride, prior, _ = layer
    if len(scores) == 1:  # the usual case, in registers
        shift, doubt = 0.0, 0.0
        for j in range(len(rows)):
            row = weights[uintp(rows[j])]
            shift += values[j] * row[uintp(first)]
            doubt += values[j] ** 2 * (1 - row[uintp(first + 1)])
        scores[0], doubts[0] = scores[0] + unit * shift, doubt
    else:
        for k in range(len(scores)):
            doubts[k] = 0.0
        for j in range(len(rows)):
            row, x = weights[rows[j]], values[j]
            for k in range(len(scores)):
                scores[k] += x * row[uintp(first + k * stride)]
                doubts[k] += x * x * (1 - row[uintp(first + k * stride + 1)])
    for k in range(len(scores)):
        doubts[k] *= prior
        scores[k] *= temper(family, doubts[k])


@kernel
def learn_correction(
    weights: Floats,
    rows: Ints,
    values: Floats,
    layer: Layer,
    family: int,
    unit: float,
    scores: Floats,
    doubts: Floats,
    y: float,
) -> None:
    """`scores` and `doubts` are as `correct` left them."""
    first, stride, prior, drift = layer
    steps, shrinks = scratch(len(scores)), scratch(len(scores))
    match(family, scores, doubts, unit, y, steps, shrinks)
    for k in range(len(scores)):
        steps[k], shrinks[k] = prior * clip(steps[k], WILDEST), prior * shrinks[k]
    for j in range(len(rows)):
        row, x = weights[uintp(rows[j])], values[j]
        for k in range(len(scores)):
            at = uintp(first + k * stride)
            left = 1 - row[at + uintp(1)]
            row[at] += left * x * steps[k]
            row[at + uintp(1)] = (1 - drift) * (1 - left * (1 - left * x * x * shrinks[k]))
