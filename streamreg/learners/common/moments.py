"""A number's running mean and variance, for weights that are not restated when those move."""

import math

from streamreg.compiled import Record, inlined
from streamreg.compiled.records import record_type
from streamreg.learners.common.kalman import clip
from streamreg.learners.common.scaler import WILD

MOMENTS = record_type("count", "mean", "variance")
MOST_SCALES = 5.0


@inlined
def standardised(own: Record, x: float) -> float:
    """0 for a missing number."""
    if math.isnan(x) or not (own.variance > 0 and own.count > 2):
        return 0.0
    return clip((x - own.mean) / math.sqrt(own.variance), MOST_SCALES)


@inlined
def track(own: Record, x: float, least_rate: float) -> None:
    gap = x - own.mean
    if not math.isnan(gap):
        if own.count > 4 and own.variance:
            gap = clip(gap, WILD * math.sqrt(own.variance))
        rate = max(1 / (own.count + 1), least_rate)
        own.count, own.mean = own.count + 1, own.mean + rate * gap
        own.variance = (1 - rate) * (own.variance + rate * gap**2)
