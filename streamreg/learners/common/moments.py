"""A number's running mean and variance, for weights that are not restated when those move.

Nothing here branches, so that a loop over a wide row is vectorised.
"""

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
    z = clip((x - own.mean) / math.sqrt(own.variance), MOST_SCALES)
    return z if (x == x) & (own.variance > 0) & (own.count > 2) else 0.0


@inlined
def track(own: Record, x: float, least_rate: float) -> None:
    reach = WILD * math.sqrt(own.variance) if (own.count > 4) & (own.variance > 0) else math.inf
    gap = clip(x - own.mean, reach) if x == x else 0.0
    rate = max(1 / (own.count + 1), least_rate) if x == x else 0.0
    own.count, own.mean = own.count + (x == x), own.mean + rate * gap
    own.variance = (1 - rate) * (own.variance + rate * gap**2)
