"""How much each sample counts: read from its record, and as the learners take it.

To an exact model a weight is a count of samples. The others take it relative to the usual weight,
so that its unit does not matter.
"""

import numpy as np

from streamreg import limits
from streamreg.compiled import Flags, Floats, Saved, Struct, kernel
from streamreg.data import column as marks
from streamreg.data.batch import Batch
from streamreg.features.fields import blame
from streamreg.learners.base import LEARN

_MEMORY = 100_000  # samples, of the usual weight
_MOST_RELATIVE = 1000.0


def read(batch: Batch, field: str, faults: dict[int, str]) -> Floats:
    """NaN where a record has none. Adds to `faults`."""
    column, name = batch.column(field), f"the weight {field!r}"
    blame(faults, column.marks >= marks.TEXT, f"{name} is not a number")
    blame(faults, column.numbers < 0, f"{name} is negative")
    blame(faults, column.numbers > limits.WEIGHT, f"{name} is beyond {limits.WEIGHT:g}")
    return column.numbers


class UsualWeight(Struct):
    count: Saved[float]
    mean: Saved[float]

    @kernel
    def divide(self, weights: Floats, flags: Flags) -> None:
        """In place. One wild weight must not make all later samples count for nothing."""
        for i in range(len(flags)):
            if flags[i] & LEARN:
                self.count = min(self.count + 1, _MEMORY)
                most = min(self.count**2, _MOST_RELATIVE) * self.mean or np.inf
                weight = min(weights[i], most)
                self.mean += (weight - self.mean) / self.count
                weights[i] = max(weight / self.mean, 1e-30)
